"""Where `__shared__` and `local` variables are.

LLVM gives them no location. Its way of packing them is repeated here, and believed only where the result
has the size of the kernel's LDS and no other choice of variables would explain that size differently.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from wavetank.debugger.inspection.symbols import FUNCTION, VARIABLE, WRAPPED, Symbols
from wavetank.debugger.inspection.types import Kind, Type, attribute, described, holder, name_of, type_of
from wavetank.findings import Source
from wavetank.findings.sources import source_line
from wavetank.objects.elf import text
from wavetank.rounding import round_up

UNPLACED = " (the compiler does not say where it is in LDS; try local#ADDRESS)"
_IN_LDS = re.compile(r"\b(__shared__|__local|local)\b")
_DYNAMIC = re.compile(r"\s*(?:extern\s+__shared__|__shared__\s+extern)\s+(.+?)(\w+)\s*\[\s*\]")
_ALIGNED = re.compile(r"(__align__|alignas|__attribute__)\s*\(.*\)")
_WIDEST = 16  # bytes in an LDS access. Variables are aligned for the widest that they could take.
_SPLITTABLE = 32  # bytes: the optimiser may break up an aggregate as small as this
_MOST_CHOICES = 2048
_DEEPEST_TYPE = 16  # typedefs and arrays around an element; damaged DWARF may have a cycle


class _Variable(NamedTuple):
    alignment: int
    natural: int  # the alignment of its type alone, to which the whole is padded
    size: int
    symbol: str
    entry: Any
    function: Any  # None at file scope


class _Layout(NamedTuple):
    end: int
    alignment: int
    places: dict[int, range]  # by the offset of each variable's entry


def _declaration(entry: Any, symbols: Symbols) -> str:
    """The source text that declares a variable, without comments."""
    source = symbols.debug and symbols.debug.place(holder(entry, "decl_line") or entry, "decl")
    if not source:
        return ""
    lines: list[str] = []
    for line in range(source.line, 0, -1):
        code = re.sub(r"//.*|/\*.*?(\*/|$)", "", source_line(replace(source, line=line)) or "").strip()
        if lines and not code.endswith(","):  # a list of names may run over several lines
            break
        lines.insert(0, code)
    return " ".join(lines)


def is_declared(entry: Any, symbols: Symbols) -> bool:
    """Whether a variable is in LDS. DWARF does not say, so this reads its declaration."""
    if entry.tag != VARIABLE or any(holder(entry, key) for key in ("location", "const_value")):
        return False
    statements = _declaration(entry, symbols).split(";")
    name = re.compile(rf"(?<![\w*])(?<!\* ){re.escape(name_of(entry))}\b")  # a pointer into LDS is not in it
    return any(_IN_LDS.search(each) and name.search(each.partition("=")[0]) for each in statements)


def _function_symbol(function: Any) -> str:
    return text(attribute(function, "linkage_name", b"")).removeprefix(WRAPPED) or name_of(function)


def _symbol(entry: Any, function: Any, symbols: Symbols) -> str:
    """As clang names it, since names break ties."""
    name = name_of(entry)
    if function is None:
        return text(attribute(entry, "linkage_name", b"")) or name
    outer = _function_symbol(function)
    if "__shared__" not in _declaration(entry, symbols):
        return f"{outer}.{name}"
    # The Itanium ABI's mangling of a function's static variable.
    encoding = outer.removeprefix("_Z") if outer.startswith("_Z") else f"{len(outer)}{outer}"
    return f"_ZZ{encoding}E{len(name)}{name}"


def _alignment(entry: Any, size: int) -> int:
    alignment = min(1 << (size - 1).bit_length(), _WIDEST)
    for _ in range(_DEEPEST_TYPE):
        alignment = max(alignment, attribute(entry, "alignment", 1))
        if entry.tag == "DW_TAG_pointer_type" or not (owner := holder(entry, "type")):
            break
        entry = owner.get_DIE_from_attribute("DW_AT_type")
        if attribute(entry, "GNU_vector"):
            alignment = max(alignment, described(entry).size)
    return alignment


@lru_cache(maxsize=16)
def _variables(symbols: Symbols) -> list[_Variable]:
    """All that are declared in LDS, in the order in which LLVM considers them."""
    found = []
    units = symbols.debug.dwarf.iter_CUs() if symbols.debug else ()
    pending = [(unit.get_top_DIE(), None) for unit in units]
    for parent, function in pending:
        for child in parent.iter_children():
            if child.tag in (FUNCTION, "DW_TAG_namespace", "DW_TAG_lexical_block"):
                pending.append((child, child if child.tag == FUNCTION else function))
            elif "DW_AT_name" in child.attributes and is_declared(child, symbols) and type_of(child).size:
                found.append(_variable(child, function, symbols))
    return sorted(found, key=lambda each: (-each.alignment, -each.size, each.symbol))


def _variable(entry: Any, function: Any, symbols: Symbols) -> _Variable:
    type = type_of(entry)
    symbol = _symbol(entry, function, symbols)
    return _Variable(
        _alignment(entry, type.size), _natural_alignment(type), type.size, symbol, entry, function
    )


def _packed(variables: Sequence[_Variable]) -> _Layout:
    """Whichever needs the least padding goes next."""
    remaining = list(variables)
    places = {}
    end = 0
    while remaining:
        starts = [round_up(end, each.alignment) for each in remaining]
        start = min(starts)
        chosen = remaining.pop(starts.index(start))
        end = start + chosen.size
        places[chosen.entry.offset] = range(start, end)
    return _Layout(end, max(each.natural for each in variables), places)


def _natural_alignment(type: Type) -> int:
    if type.kind is Kind.ARRAY:
        return _natural_alignment(type.target)
    if type.kind is Kind.STRUCT:
        return max((_natural_alignment(member.type) for member in type.members()), default=1)
    return max(type.size, 1)


def _reachable(symbols: Symbols, kernel: str) -> list[_Variable]:
    """Those at file scope, and those of the kernel and of functions that it may run."""
    code = symbols.code
    other_kernels = {each.entry for name, each in code.kernels.items() if name != kernel}
    other_kernels |= {each.address for each in code.functions if each.name.startswith(WRAPPED)}
    used = {kernel}
    for start, _, entry in symbols.debug.scopes() if symbols.debug else ():
        if symbols.function_range(start).start not in other_kernels:
            used.add(_function_symbol(entry))
    return [
        each for each in _variables(symbols) if not each.function or _function_symbol(each.function) in used
    ]


def _choices(variables: list[_Variable]) -> Iterator[tuple[_Variable, ...]]:
    """Any may be unused or optimised away. The largest sets come first."""
    for count in range(len(variables), 0, -1):
        yield from itertools.combinations(variables, count)


def _is_optimised(symbols: Symbols) -> bool:
    """Clang vouches for a function's call sites only when it optimises."""
    scopes = symbols.debug.scopes() if symbols.debug else ()
    attributes = {key for _, _, entry in scopes for key in entry.attributes}
    return any(key.endswith(("_all_calls", "_all_call_sites")) for key in attributes)


def _layouts_of_size(variables: list[_Variable], size: int, *, optimised: bool) -> list[_Layout]:
    """The layouts of all those choices of variables that would give a kernel this much LDS."""
    layouts = [_packed(each) for each in itertools.islice(_choices(variables), _MOST_CHOICES)]
    fitting = [each for each in layouts if round_up(each.end, each.alignment) == size]
    if not fitting:  # the size is also rounded up for dynamic LDS
        fitting = [each for each in layouts if size in (round_up(each.end, n) for n in (2, 4, 8, _WIDEST))]
    if optimised:
        return fitting
    # Padding can hide the loss of a small variable, but only an optimiser removes one that is used.
    longest = max((each.end for each in fitting), default=0)
    return [each for each in fitting if each.end == longest]


@lru_cache(maxsize=64)
def _offsets(symbols: Symbols, kernel: str) -> dict[int, int]:
    """The offset in LDS of each variable whose place is certain, by the offset of its entry."""
    code = symbols.code
    variables = _reachable(symbols, kernel)
    optimised = _is_optimised(symbols)
    layouts = _layouts_of_size(variables, code.kernels[kernel].lds_size, optimised=optimised)
    if not layouts:
        return {}
    likeliest, *others = layouts
    chosen = [each for each in variables if each.entry.offset in likeliest.places]

    # What several kernels reach through calls is packed apart, by rules that are not repeated here.
    any_shared = any(not each.function or _function_symbol(each.function) != kernel for each in chosen)
    if any_shared and len(chosen) > 1 and 1 < len(code.kernels) < len(code.functions):
        return {}

    # If an aggregate was broken up, its pieces went among the variables that are no larger than it.
    doubtful_size = max((each.size for each in chosen if optimised and _may_be_split(each)), default=0)
    return {
        entry: place.start
        for entry, place in likeliest.places.items()
        if len(place) > doubtful_size and all(other.places.get(entry) == place for other in others)
    }


def _may_be_split(variable: _Variable) -> bool:
    return variable.size <= _SPLITTABLE and type_of(variable.entry).kind in (Kind.ARRAY, Kind.STRUCT)


def offset(entry: Any, symbols: Symbols, kernel: str) -> int | None:
    return _offsets(symbols, kernel).get((holder(entry, "name") or entry).offset)


def dynamic_type(name: str, source: Source) -> str | None:
    """The element type of an `extern __shared__` array declared above a line. DWARF leaves those out."""
    for line in range(source.line, 0, -1):
        match = _DYNAMIC.match(source_line(replace(source, line=line)) or "")
        if match and match[2] == name:
            return _ALIGNED.sub("", match[1])
    return None
