"""The loaded memory image of a code object, relocations applied."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from wavetank.findings import InputError
from wavetank.objects import limits
from wavetank.objects.layout import Layout, Segment
from wavetank.objects.symbols import Relocation, Symbol
from wavetank.rounding import round_up


class Kind(NamedTuple):
    """How a relocation computes its field: ((target + addend - place + bias) >> shift)."""

    size: int
    relative: bool = False
    shift: int = 0
    through_table: bool = False  # the target is the symbol's slot in the global offset table
    bias: int = 0


# LLVM's R_AMDGPU_ types.
R_NONE = 0
R_ABS32_LO = 1
R_ABS32_HI = 2
R_ABS64 = 3
R_REL32 = 4
R_REL64 = 5
R_ABS32 = 6
R_GOTPCREL = 7
R_GOTPCREL32_LO = 8
R_GOTPCREL32_HI = 9
R_REL32_LO = 10
R_REL32_HI = 11
R_RELATIVE64 = 13
R_REL16 = 14

KINDS = {
    R_ABS32_LO: Kind(4),
    R_ABS32_HI: Kind(4, shift=32),
    R_ABS64: Kind(8),
    R_REL32: Kind(4, relative=True),
    R_REL64: Kind(8, relative=True),
    R_ABS32: Kind(4),
    R_GOTPCREL: Kind(4, relative=True, through_table=True),
    R_GOTPCREL32_LO: Kind(4, relative=True, through_table=True),
    R_GOTPCREL32_HI: Kind(4, relative=True, shift=32, through_table=True),
    R_REL32_LO: Kind(4, relative=True),
    R_REL32_HI: Kind(4, relative=True, shift=32),
    R_RELATIVE64: Kind(8),
    R_REL16: Kind(2, relative=True, shift=2, bias=-4),
}
_SLOT = 8  # bytes of an entry of the global offset table


@dataclass(frozen=True, slots=True)
class Image:
    base: int
    data: bytearray  # indexed by the addresses in the file; the device sees `base + index`
    segments: tuple[Segment, ...]
    unresolved: tuple[str, ...]  # symbols that are used but not defined; they read as address 0


def load(layout: Layout, relocations: list[Relocation], base: int, externals: Mapping[str, int]) -> Image:
    segments = list(layout.segments)
    end = segments[-1].end if segments else 0
    # The linker builds the global offset table, so an unlinked object needs one added.
    indirect = dict.fromkeys(r.symbol for r in relocations if r.type in KINDS and KINDS[r.type].through_table)
    table = round_up(end, _SLOT)
    slots = {symbol: table + _SLOT * index for index, symbol in enumerate(indirect)}
    if slots:
        segments.append(Segment(table, _SLOT * len(slots), writable=False, executable=False))
        end = segments[-1].end
    if end > limits.IMAGE:
        raise InputError(f"the code object takes {end:,} bytes once loaded; the limit is {limits.IMAGE:,}")
    try:
        data = bytearray(end)
    except MemoryError:
        raise InputError(f"not enough memory for the {end:,} bytes of the loaded code object") from None
    for segment in layout.segments:
        stored = layout.stored(segment.address, segment.size)
        if len(stored) < min(segment.file_size, segment.size):
            raise InputError(f"the file ends inside the segment at address {segment.address:#x}")
        data[segment.address : segment.address + len(stored)] = stored
    unresolved = relocate(data, relocations, base, externals, slots)
    return Image(base, data, tuple(segments), unresolved)


def relocate(
    data: bytearray,
    relocations: Iterable[Relocation],
    base: int,
    externals: Mapping[str, int],
    slots: Mapping[Symbol | None, int],
) -> tuple[str, ...]:
    """Patches `data` in place, and returns the names that nothing defines."""
    unresolved: dict[str, None] = {}

    def value(symbol: Symbol | None) -> int:
        if symbol is None:
            return 0
        if symbol.defined:
            return symbol.address + (0 if symbol.absolute else base)
        if symbol.name not in externals and symbol.binding != "weak":
            unresolved[symbol.name] = None
        return externals.get(symbol.name, 0)

    def store(address: int, size: int, number: int) -> None:
        data[address : address + size] = (number % (1 << 8 * size)).to_bytes(size, "little")

    for symbol, slot in slots.items():
        store(slot, _SLOT, value(symbol))
    for relocation in relocations:
        address, number, symbol, addend = relocation
        if number == R_NONE:
            continue
        if problem := fault(relocation, len(data)):
            raise InputError(problem)
        kind = KINDS[number]
        if addend is None:
            addend = int.from_bytes(data[address : address + kind.size], "little")
        if number == R_RELATIVE64:
            target = base
        elif kind.through_table:
            target = base + slots.get(symbol, 0)
        else:
            target = value(symbol)
        place = base + address if kind.relative else 0
        store(address, kind.size, (target + addend - place + kind.bias) >> kind.shift)
    return tuple(unresolved)


def fault(relocation: Relocation, size: int) -> str | None:
    """Why a relocation cannot be applied to an image of `size` bytes."""
    if relocation.type == R_NONE:
        return None
    if relocation.type not in KINDS:
        return f"the relocation at {relocation.address:#x} has the unknown type {relocation.type}"
    if not 0 <= relocation.address <= size - KINDS[relocation.type].size:
        return f"the relocation at {relocation.address:#x} is outside the object"
    return None
