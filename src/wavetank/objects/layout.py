"""Where each part of a code object lies in memory."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from wavetank.objects import elf
from wavetank.objects.elf import Elf, Section
from wavetank.rounding import round_up

_LEAST_ALIGNMENT = 4
_MOST_ALIGNMENT = 4096


class Segment(NamedTuple):
    """A stretch of the loaded object. What follows its bytes in the file is zero."""

    address: int
    size: int
    writable: bool
    executable: bool
    offset: int = 0
    file_size: int = 0

    @property
    def end(self) -> int:
        return self.address + self.size


class Layout:
    """Follows the program headers. Without them it follows the sections, placing any that have no address."""

    def __init__(self, file: Elf) -> None:
        self._file = file
        self.linked = file.header.type != elf.ET_REL
        loaded = [section for section in file.sections if section.flags & (elf.SHF_ALLOC | elf.SHF_EXECINSTR)]
        self.addresses = {section.number: section.address for section in loaded}
        segments = _from_program_headers(file) if self.linked else []
        if not segments:
            if not self.linked or _overlap(self._from_sections(loaded)):
                self._place(loaded)
            segments = self._from_sections(loaded)
        elif _overlap(segments):
            file.defects.add("segment", "loadable segments overlap in memory")
            segments = self._from_sections(loaded) or segments
        else:
            segments = sorted([*segments, *self._left_out(loaded, segments)])
        self.segments = _trimmed(segments)
        self._starts = [segment.address for segment in self.segments]

    def address(self, section: Section | None, value: int) -> int:
        """The address meant by a symbol's value or a relocation's offset."""
        if section is None or section.number not in self.addresses:
            return value
        return self.addresses[section.number] + value - (section.address if self.linked else 0)

    def segment_at(self, address: int) -> Segment | None:
        index = bisect_right(self._starts, address) - 1
        return self.segments[index] if index >= 0 and address < self.segments[index].end else None

    def stored(self, address: int, size: int) -> memoryview:
        """The part of a range that the file holds, from its start."""
        segment = self.segment_at(address)
        if segment is None:
            return self._file.data[:0]
        data = self._file.data[segment.offset : segment.offset + min(segment.file_size, segment.size)]
        return data[address - segment.address :][:size]

    def code_ranges(self) -> list[range]:
        code = [s for s in self._file.sections if s.flags & elf.SHF_EXECINSTR and s.number in self.addresses]
        segments = _trimmed(self._from_sections(code)) or [s for s in self.segments if s.executable]
        ranges = [range(s.address, s.address + len(self.stored(s.address, s.size))) for s in segments]
        # Headers can map the same bytes many times over, and every reader of code would pay for that.
        totals = list(accumulate(map(len, ranges)))
        sound = bisect_right(totals, len(self._file.data))  # how many fit in the file
        if sound < len(ranges):
            self._file.defects.add("section", "the code sections add up to more than the file")
        return [span for span in ranges[:sound] if span]

    def _left_out(self, sections: list[Section], segments: list[Segment]) -> Iterator[Segment]:
        """Sections that the program headers forget. Reading them lets checks go on to their contents."""
        ends = [segment.end for segment in segments]
        for section in self._from_sections([section for section in sections if section.file_size]):
            index = bisect_right(ends, section.address)
            if index == len(segments) or section.end <= segments[index].address:
                self._file.defects.add("segment", f"no segment loads the section at {section.address:#x}")
                yield section

    def _place(self, sections: list[Section]) -> None:
        # Code comes first, so that a lone .text has the addresses that llvm-objdump shows.
        end = 0
        for section in sorted(sections, key=lambda section: not section.flags & elf.SHF_EXECINSTR):
            self.addresses[section.number] = round_up(
                end, min(max(section.alignment, _LEAST_ALIGNMENT), _MOST_ALIGNMENT)
            )
            end = self.addresses[section.number] + section.size

    def _from_sections(self, sections: list[Section]) -> list[Segment]:
        return sorted(
            Segment(
                self.addresses[s.number],
                s.size,
                bool(s.flags & elf.SHF_WRITE),
                bool(s.flags & elf.SHF_EXECINSTR),
                s.offset,
                s.file_size,
            )
            for s in sections
            if s.size
        )


def _from_program_headers(file: Elf) -> list[Segment]:
    return sorted(
        Segment(s.address, s.size, bool(s.flags & elf.PF_W), bool(s.flags & elf.PF_X), s.offset, s.file_size)
        for s in file.program_headers
        if s.type == elf.PT_LOAD and s.size
    )


def _overlap(segments: list[Segment]) -> bool:
    return any(first.end > second.address for first, second in pairwise(segments))


def _trimmed(segments: list[Segment]) -> list[Segment]:
    """Each segment ends where the next begins, at the latest."""
    cut = [s._replace(size=min(s.size, after.address - s.address)) for s, after in pairwise(segments)]
    return [segment for segment in cut + segments[-1:] if segment.size]
