"""Bytes with insertions and replacements, and where each old byte ends up."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from enum import IntEnum
from itertools import accumulate
from typing import NamedTuple, Protocol

from wavetank.objects.elf import Section


class Rank(IntEnum):
    """The order of what can come between two old bytes."""

    AFTER = 0  # belongs to what precedes
    PADDING = 1
    BEFORE = 2  # belongs to what follows
    ITSELF = 3


class Cut(NamedTuple):
    offset: int
    rank: Rank
    data: bytes
    removed: int = 0


class Splice:
    def __init__(self, cuts: Iterable[Cut] = ()) -> None:
        self.cuts = sorted(cuts)
        self._growth = [0, *accumulate(len(cut.data) - cut.removed for cut in self.cuts)]
        self.growth = self._growth[-1]

    def moved(self, offset: int, rank: Rank = Rank.BEFORE) -> int:
        """Where the part of this rank at an old offset now starts."""
        return offset + self._growth[bisect_left(self.cuts, (offset, rank))]

    def apply(self, data: bytes | bytearray | memoryview) -> bytearray:
        result = bytearray()
        position = 0
        for cut in self.cuts:
            result += data[position : cut.offset]
            result += cut.data
            position = cut.offset + cut.removed
        return result + data[position:]


class Mover(Protocol):
    def moved(self, address: int, rank: Rank = Rank.BEFORE, /) -> int:
        """By default where a branch must go. ITSELF is the instruction, and PADDING the end of a range."""


class Placed(NamedTuple):
    section: Section  # with its old address
    address: int
    splice: Splice

    def moved(self, address: int, rank: Rank = Rank.BEFORE) -> int:
        return self.address + self.splice.moved(address - self.section.address, rank)


class Moves:
    """The new address of everything in an object."""

    def __init__(self, parts: Iterable[Placed]) -> None:
        self.parts = sorted(parts, key=lambda part: (part.section.address, part.section.size))
        self._starts = [part.section.address for part in self.parts]

    def part(self, address: int) -> Placed:
        """An address between sections goes with the one before."""
        return self.parts[max(bisect_right(self._starts, address) - 1, 0)]

    def holds(self, address: int) -> bool:
        section = self.part(address).section
        return 0 <= address - section.address <= section.size

    def moved(self, address: int, rank: Rank = Rank.BEFORE) -> int:
        # The end of something lies in the section of its last byte.
        inside = address - 1 if rank < Rank.BEFORE else address
        return self.part(inside).moved(address, rank)

    @property
    def rigid(self) -> bool:
        """Whether every distance stays the same."""
        shifts = {part.address - part.section.address for part in self.parts}
        return len(shifts) < 2 and not any(part.splice.cuts for part in self.parts)
