"""What each of a kernel's explicit arguments takes.

The metadata and the mangled name are asked first, then the debug information, and last the code itself.
"""

import re
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, partial

from wavetank.api import described, type_names
from wavetank.api.type_names import Number
from wavetank.api.usage import Usage, Use
from wavetank.findings import InputError
from wavetank.machine.loader import Executable
from wavetank.objects import Kernel
from wavetank.objects.producer import is_from_clang


class Takes(Enum):
    POINTER = "an array"
    LDS = "a number of bytes of LDS"
    FLOAT = "a floating-point number"
    INTEGER = "an integer"
    ANY_VALUE = "a number or bytes"


class Evidence:
    """What a kernel's code shows. It is read only when an argument needs that, and no earlier run has."""

    def __init__(self, executable: Executable, kernel: Kernel, pointers: set[int]) -> None:
        self._executable = executable
        self._kernel = kernel
        self._pointers = pointers

    @cached_property
    def uses(self) -> Usage:
        question = "argument usage", self._kernel.name, sorted(self._pointers)
        return self._executable.verdicts.answer(question, Usage, self._analyse)

    @cached_property
    def member_names(self) -> dict[int, list[str]]:
        """What the debug information adds about structs."""
        read = partial(described.member_names, self._executable.code, self._kernel)
        return self._executable.verdicts.answer(("members", self._kernel.name), dict[int, list[str]], read)

    def _analyse(self) -> Usage:
        from wavetank import analysis  # both take a while to import
        from wavetank.api.argument_use import Uses

        uses = Uses(analysis.graph(self._executable.code, self._kernel), self._pointers)
        return Usage(dict(uses.values), dict(uses.elements), uses.computes_floats)


@dataclass(frozen=True)
class Parameter:
    name: str  # as messages say it
    offset: int
    size: int
    takes: Takes
    type_name: str = ""
    align: int = 1  # of what an LDS pointer points to
    described: bool = False  # only the debug information gives its type
    shares_a_dword: bool = False  # with another argument
    compiled: bool = False  # clang made the kernel
    evidence: Evidence | None = None

    @cached_property
    def number(self) -> Number | None:
        """Its type, if that is known to be a number."""
        found = type_names.number(self.type_name)
        return found if found and found.size == self.size else None

    @cached_property
    def element(self) -> Number | None:
        """The numbers that it is known to point to."""
        return type_names.element(self.type_name)

    @cached_property
    def members(self) -> list[Number]:
        """The numbers in the struct that it is or points to. Empty unless all of them are known."""
        if not (self.evidence and self.type_name) or _is_known(self):
            return []
        found = [type_names.member(name) for name in self.evidence.member_names.get(self.offset, [])]
        return list(dict.fromkeys(filter(None, found))) if all(found) else []

    @cached_property
    def use(self) -> Use:
        if not self.evidence:
            return Use()
        dwords = range(self.offset - self.offset % 4, self.offset + self.size, 4)
        return Use.of_all([self.evidence.uses.values.get(offset, Use()) for offset in dwords])

    @cached_property
    def element_use(self) -> Use:
        return self.evidence.uses.elements.get(self.offset, Use()) if self.evidence else Use()

    @cached_property
    def used_as_float(self) -> bool:
        """Whether the code takes it for one float of its size, and for nothing else."""
        sizes = {type.size for type in self.use.floats}
        return self.size > 2 and sizes == {self.size} and not self.use.integer


_SIGNATURE_TYPES = (*type_names.BY_SHORT_NAME, "int", "long", "float", "double")
_POINTER_KINDS = ("global_buffer", "image", "sampler", "pipe", "queue")


def takes(type_name: str) -> Takes:
    if type_name.endswith(("*", "&")):
        return Takes.POINTER
    if number := type_names.number(type_name):
        return Takes.FLOAT if number.kind == "f" else Takes.INTEGER
    return Takes.ANY_VALUE


def parameters(kernel: Kernel) -> list[Parameter]:
    explicit = [argument for argument in kernel.arguments if not argument.hidden]
    declared = _declared_types(kernel.demangled)
    if len(declared) != len(explicit):
        declared = [""] * len(explicit)
    found = []
    for position, (argument, type_name) in enumerate(zip(explicit, declared, strict=True)):
        type_name = argument.type_name or type_name
        kind = Takes.POINTER if argument.kind in _POINTER_KINDS else takes(type_name)
        if argument.kind == "dynamic_shared_pointer":
            kind = Takes.LDS
        name = f"argument {position}" + (f" ({argument.name})" if argument.name else "")
        found.append(
            Parameter(name, argument.offset, argument.size, kind, type_name, argument.pointee_align or 16)
        )
    return found


def with_usage(parameters: list[Parameter], executable: Executable, kernel: Kernel) -> list[Parameter]:
    """Adds what the rest of the code object tells."""
    pointers = {parameter.offset for parameter in parameters if parameter.takes is Takes.POINTER}
    evidence = Evidence(executable, kernel, pointers)
    compiled = is_from_clang(executable.code)
    dwords = [parameter.offset // 4 for parameter in parameters]
    # A mangled name has no typedefs left to resolve.
    may_learn = kernel.demangled == kernel.name and not all(map(_is_known, parameters))
    type_by_offset = _described_types(executable, kernel) if may_learn and compiled else {}
    completed = []
    for parameter in parameters:
        more = replace(
            parameter,
            compiled=compiled,
            evidence=evidence,
            shares_a_dword=dwords.count(parameter.offset // 4) > 1,
        )
        if not _is_known(parameter) and (type_name := type_by_offset.get(parameter.offset)):
            kind = takes(type_name) if parameter.takes is Takes.ANY_VALUE else parameter.takes
            more = replace(more, type_name=type_name, takes=kind, described=True)
        completed.append(more)
    return completed


def _described_types(executable: Executable, kernel: Kernel) -> dict[int, str]:
    read = partial(described.type_names, executable.code, kernel)
    return executable.verdicts.answer(("described types", kernel.name), dict[int, str], read)


def _is_known(parameter: Parameter) -> bool:
    return bool(parameter.number or parameter.element) or type_names.points_to_anything(parameter.type_name)


def _declared_types(signature: str) -> list[str]:
    """The types in the last parentheses of a demangled name."""
    if not signature.endswith(")"):
        return []
    types: list[str] = []
    depth = 0
    end = len(signature) - 1
    for position in reversed(range(len(signature))):
        character = signature[position]
        depth += (character in ")>]") - (character in "(<[")
        if depth == 0 or (depth == 1 and character == ","):
            types.append(
                re.sub(
                    r" ?\b(const|volatile|restrict|__restrict)\b", "", signature[position + 1 : end]
                ).strip()
            )
            end = position
        if depth == 0:
            break
    return types[::-1]


def from_signature(signature: str) -> list[Parameter]:
    """Types such as `f32, ptr, ptr, i32`, each at its natural alignment."""
    found: list[Parameter] = []
    end = 0
    for position, name in enumerate(re.findall(r"[^\s,()]+", re.sub(r"\s+\*", "*", signature))):
        if name in ("ptr", "p") or "*" in name or name.endswith("]"):
            size = 8
            kind = Takes.POINTER
            name = name if name.endswith("*") else ""
        elif name in _SIGNATURE_TYPES and (number := type_names.number(name)):
            size = number.size
            kind = takes(name)
        else:
            known = ", ".join(_SIGNATURE_TYPES)
            raise InputError(f"unknown type {name!r} in the signature; use ptr or one of {known}")
        end += -end % size
        found.append(Parameter(f"argument {position}", end, size, kind, name))
        end += size
    return found
