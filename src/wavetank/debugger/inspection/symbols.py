"""What a code object says about its functions, lines and variables. Addresses here are the file's own."""

import itertools
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple

from wavetank.debugger.inspection.types import Type, described, name_of
from wavetank.findings import Error, InputError, Source
from wavetank.isa import printer
from wavetank.isa.decoder import MAX_SIZE, decoder
from wavetank.isa.instruction import Instruction
from wavetank.objects import CodeObject, names
from wavetank.objects.debug import Statement, function_name

VARIABLES = ("DW_TAG_variable", "DW_TAG_formal_parameter")
_TYPES = tuple(f"DW_TAG_{kind}" for kind in ("typedef", "structure_type", "class_type", "union_type"))
WRAPPED = "__clang_ocl_kern_imp_"  # clang makes an OpenCL kernel call this function, which has its body


class Scope(NamedTuple):
    """A function or an inlined call, and the line that it has reached."""

    name: str
    source: Source | None
    entry: Any = None  # in DWARF

    @property
    def line(self) -> tuple[object, ...]:
        return self.entry and self.entry.offset, self.source and (self.source.file, self.source.line)


@contextmanager
def reading_dwarf() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # pyelftools meets damage with whatever exception comes first
        raise InputError(f"the debug information is damaged ({type(error).__name__}: {error})") from None


def short(name: str) -> str:
    return names.without_parameters(name).removeprefix(WRAPPED)


def is_system(source: Source | None) -> bool:
    return source is not None and source.is_system


class Symbols:
    def __init__(self, code: CodeObject) -> None:
        self.code, self.debug = code, code.debug
        self.scopes = cache(self._scopes)
        self.statements = cache(self._statements)
        self.variables = cache(self._variables)

    # Code

    def instruction(self, address: int, wave_size: int | None = None) -> Instruction | None:
        function = self.code.function_at(address)
        if function and function.name in self.code.kernels:
            wave_size = self.code.kernels[function.name].wave_size
        wave_size = wave_size or next((kernel.wave_size for kernel in self.code.kernels.values()), None)
        return decoder(self.code.target, wave_size).decode(self.code.read(address, MAX_SIZE))

    def instructions(self, start: int, stop: int) -> Iterator[tuple[int, str]]:
        while start < stop and (word := self.code.read(start, 4)):
            instruction = self.instruction(start)
            if instruction is None:
                yield start, f".long {int.from_bytes(word, 'little'):#010x}"
            else:
                target = instruction.branch_target(start)
                note = f"  #{self.label(target)}" if target is not None and self.label(target) else ""
                yield start, printer.text(instruction, self.code.target) + note
            start += instruction.size if instruction else 4

    def function_range(self, address: int) -> range:
        function = self.code.function_at(address)
        return range(function.address, function.address + function.size) if function else range(0)

    def label(self, address: int) -> str:
        function = self.code.function_at(address)
        if function is None:
            return ""
        distance = address - function.address
        return f" <{short(function.name)}{f'+{distance}' * bool(distance)}>"

    # Lines

    @cached_property
    def _nesting(self) -> tuple[list[int], list[list[Any]]]:
        """The addresses at which the functions and inlined calls around the code change, and those."""
        scopes = self.debug.scopes() if self.debug else []
        edges = sorted({edge for scope in scopes for edge in scope[:2]})
        chains: list[list[Any]] = [[] for _ in edges]
        for start, end, entry in scopes:
            for chain in chains[bisect_left(edges, start) : bisect_left(edges, end)]:
                if entry.tag == "DW_TAG_subprogram":
                    chain.clear()
                chain.append(entry)
        return edges, chains

    def _scopes(self, address: int) -> list[Scope]:
        """Outermost first. What was inlined from system headers counts as part of the line that called it."""
        edges, chains = self._nesting
        index = bisect_right(edges, address) - 1
        chain, source = chains[index] if index >= 0 else [], self.code.source(address)
        found: list[Scope] = []
        with reading_dwarf():
            for entry in reversed(chain):
                assert self.debug
                inlined = entry.tag != "DW_TAG_subprogram"
                header = is_system(source or self.debug.place(entry, "decl"))
                if found or not (inlined and header):
                    name = short(function_name(entry) or "??")
                    if not (
                        found and found[-1].name == name and WRAPPED in (function_name(found[-1].entry) or "")
                    ):
                        found.append(Scope(name, source, entry))
                source = self.debug.place(entry, "call")
        if not chain or chain[0].tag != "DW_TAG_subprogram":
            function = self.code.function_at(address)
            found.append(Scope(short(function.name) if function else "??", source))
        return found[::-1]

    @cached_property
    def _rows(self) -> list[Statement]:
        return self.debug.statements() if self.debug else []

    def body(self, start: int) -> int:
        """The first address after a function's prologue."""
        span = self.function_range(start)
        first = self._starts.get(start, start)
        rows = self._rows[bisect_left(self._rows, (first,)) : bisect_left(self._rows, (span.stop,))]
        return next((row.address for row in rows if row.ends_prologue), first)

    @cached_property
    def _starts(self) -> dict[int, int]:
        return {kernel.entry: kernel.start for kernel in self.code.kernels.values()}

    def _statements(self, span: range) -> dict[int, Source]:
        """Where stepping stops in a function: not in its prologue, nor in system headers."""
        rows = self._rows[
            bisect_left(self._rows, (self.body(span.start),)) : bisect_left(self._rows, (span.stop,))
        ]
        sources = {row.address: self.scopes(row.address)[-1].source for row in rows}
        found = {address: source for address, source in sources.items() if source and not is_system(source)}
        last = {(source.file, source.line): address for address, source in found.items()}
        for (address, source), (end, following) in itertools.pairwise(list(found.items())):
            early = following.line < source.line and last[source.file, source.line] > address
            if early and self._only_casts_lds(address, end):
                del found[address]
        return found

    def _only_casts_lds(self, start: int, stop: int) -> bool:
        """At -O0, a block makes a flat pointer to LDS at its first use, but under the line of its last."""
        listing = dict(self.instructions(start, stop))
        branches = any(
            (each := self.instruction(at)) and each.branch_target(at) is not None for at in listing
        )
        return not branches and any("src_shared_base" in text for text in listing.values())

    @cached_property
    def functions(self) -> list[range]:
        return [range(function.address, function.address + function.size) for function in self.code.functions]

    def files(self, name: str) -> set[str]:
        """Those that a user could mean by a name or a path."""
        wanted, known = PurePath(os.path.normpath(name)).parts, {row.source.file for row in self._rows}
        ends = {file for file in known if PurePath(os.path.normpath(file)).parts[-len(wanted) :] == wanted}
        return ends or {file for file in known if os.path.realpath(file) == os.path.realpath(name)}

    def at_line(self, files: set[str], line: int) -> list[int]:
        """The first address in each copy of a line, or of the next line that has code."""
        found: dict[int, dict[object, int]] = {}
        starts = {self.function_range(row.address).start for row in self._rows if row.source.file in files}
        for start in itertools.filterfalse(self._is_dead, starts):
            span = self.function_range(start)
            opening = self.scopes(start)[0].source
            if opening and opening.file in files and opening.line >= line and start != self.body(start):
                found.setdefault(opening.line, {})[start] = self.body(start)
            for address in self.statements(span):
                for scope in self.scopes(address):
                    if scope.source and scope.source.file in files and scope.source.line >= line:
                        copy = scope.entry.offset if scope.entry else start
                        found.setdefault(scope.source.line, {}).setdefault(copy, address)
        return sorted(set(found[min(found)].values())) if found else []

    def at_function(self, name: str) -> list[int]:
        """The start of its body, wherever it was inlined too."""
        known = {function.name: function.address for function in self.code.functions}
        starts = []
        for each in names.matching(name, known):
            only_calls = WRAPPED + each in known and self._has_calls and self._is_bare(known[each])
            starts.append(known[WRAPPED + each if only_calls else each])
        addresses = {self.body(start) for start in starts}
        firsts: dict[int, int] = {}
        for start, _, entry in self.debug.scopes() if self.debug and name not in self.code.kernels else ():
            if entry.tag != "DW_TAG_subprogram" and name_of(entry) == name.rpartition("::")[2]:
                firsts[entry.offset] = min(start, firsts.get(entry.offset, start))
        labels = (each.address for each in self.code.symbols if each.name == name and each.name not in known)
        in_code = [address for address in labels if self.code.function_at(address)]
        return sorted(itertools.filterfalse(self._is_dead, {*addresses, *firsts.values(), *in_code}))

    @cached_property
    def _has_calls(self) -> bool:
        listing = (
            self.instruction(at)
            for span in self.functions
            for at, _ in self.instructions(span.start, span.stop)
        )
        return any(each and "call" in each.opcode.traits for each in listing)

    def _is_bare(self, start: int) -> bool:
        """Whether a function has only its opening and closing lines, with nothing inlined."""
        span, (edges, chains) = self.function_range(start), self._nesting
        inlines = any(
            len(chain) > 1 for chain in chains[bisect_left(edges, start) : bisect_left(edges, span.stop)]
        )
        return not inlines and 0 < len({source.line for source in self.statements(span).values()}) <= 2

    def _is_dead(self, address: int) -> bool:
        """An OpenCL kernel's second body is, once it has been inlined into the first."""
        function = self.code.function_at(address)
        return bool(function and function.name.startswith(WRAPPED) and not self._has_calls)

    # Variables and types

    def _variables(self, entry: Any, address: int) -> list[Any]:
        """Those of a function that are in scope at an address, the innermost first."""
        assert self.debug
        with reading_dwarf():
            children = list(entry.iter_children())
            own = [child for child in children if child.tag in VARIABLES and name_of(child)]
            if "DW_AT_abstract_origin" in entry.attributes:  # it lists only those that have a place
                placed = {name_of(child) for child in own}
                declared = entry.get_DIE_from_attribute("DW_AT_abstract_origin").iter_children()
                own += [
                    each for each in declared if each.tag in VARIABLES and name_of(each) not in {*placed, ""}
                ]
            for child in children:
                if child.tag == "DW_TAG_lexical_block" and any(
                    a <= address < b for a, b in self.debug.spans(child)
                ):
                    return self._variables(child, address) + own
        return own

    @cached_property
    def _globals(self) -> tuple[dict[str, Any], dict[str, Any], dict[str, tuple[Any, int]]]:
        variables, types = {}, {}
        constants: dict[str, tuple[Any, int]] = {}
        with reading_dwarf():
            pending = [unit.get_top_DIE() for unit in self.debug.dwarf.iter_CUs()] if self.debug else []
            while pending:
                for child in pending.pop().iter_children():
                    if child.tag == "DW_TAG_namespace":
                        pending.append(child)
                    elif child.tag == VARIABLES[0] and "DW_AT_declaration" not in child.attributes:
                        variables[name_of(child)] = child
                    elif child.tag == "DW_TAG_enumeration_type":
                        types[name_of(child)] = child
                        constants |= {name: (child, n) for n, name in described(child).enumerators.items()}
                    elif child.tag in _TYPES and "DW_AT_declaration" not in child.attributes:
                        types[name_of(child)] = child
        return variables, types, constants

    @property
    def globals(self) -> dict[str, Any]:
        return self._globals[0]

    def type(self, name: str) -> Type | None:
        with reading_dwarf():
            return described(self._globals[1][name]) if name in self._globals[1] else None

    def enumerator(self, name: str) -> tuple[Type, int] | None:
        entry, number = self._globals[2].get(name, (None, 0))
        return (described(entry), number) if entry else None


@lru_cache(maxsize=64)
def symbols_of(code: CodeObject) -> Symbols:
    return Symbols(code)
