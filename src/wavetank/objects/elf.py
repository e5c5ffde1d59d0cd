"""A forgiving reader of 64-bit little-endian ELF: the file's own facts, and what is wrong with them.

pyelftools stops at the first damaged table, and importing it takes longer than reading most objects.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from wavetank.findings import InputError
from wavetank.objects import limits
from wavetank.rounding import round_up

MAGIC = b"\x7fELF"
IDENT = MAGIC + b"\x02\x01"  # 64 bits, little-endian
EM_AMDGPU = 224
ET_REL, ET_EXEC, ET_DYN = 1, 2, 3
PT_LOAD, PT_DYNAMIC, PT_NOTE = 1, 2, 4
PF_X, PF_W = 1, 2
SHT_NULL, SHT_SYMTAB, SHT_STRTAB, SHT_RELA = 0, 2, 3, 4
SHT_NOTE, SHT_NOBITS, SHT_REL, SHT_DYNSYM = 7, 8, 9, 11
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_COMPRESSED = 1, 2, 4, 0x800
SHN_LORESERVE, SHN_ABS, SHN_XINDEX = 0xFF00, 0xFFF1, 0xFFFF

HEADER = struct.Struct("<4s5B7xHHIQQQI6H")
SECTION = struct.Struct("<IIQQQQIIQQ")
SEGMENT = struct.Struct("<IIQQQQQQ")
NOTE = struct.Struct("<III")


class Defect(NamedTuple):
    """Damage that reading worked around."""

    part: str  # header, entry size, section, segment, note, symbol, relocation, metadata, descriptor or debug
    message: str
    kernel: str | None = None


class Defects:
    """Collects defects, each once."""

    def __init__(self) -> None:
        self._seen: dict[Defect, None] = {}

    def add(self, part: str, message: str, kernel: str | None = None) -> None:
        self._seen[Defect(part, message, kernel)] = None

    def __iter__(self) -> Iterator[Defect]:
        return iter(self._seen)


class Header(NamedTuple):
    magic: bytes
    elf_class: int
    encoding: int
    ident_version: int
    os_abi: int
    abi_version: int
    type: int
    machine: int
    version: int
    entry: int
    segments_offset: int
    sections_offset: int
    flags: int
    size: int
    segment_entry_size: int
    segment_count: int
    section_entry_size: int
    section_count: int
    names_index: int


class Section(NamedTuple):
    number: int
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int = 0
    info: int = 0
    alignment: int = 0
    entry_size: int = 0

    @property
    def file_size(self) -> int:
        return 0 if self.type in (SHT_NULL, SHT_NOBITS) else self.size


class ProgramHeader(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    size: int
    alignment: int


Area = TypeVar("Area", bound=Section | ProgramHeader)


class Note(NamedTuple):
    owner: str
    type: int
    offset: int  # of `data`, in the file
    data: memoryview


def text(data: bytes | memoryview) -> str:
    return str(data, "utf-8", "backslashreplace")


def is_amdgpu(data: memoryview) -> bool:
    return data[:4] == MAGIC and data[18:20] == EM_AMDGPU.to_bytes(2, "little")


class Elf:
    """Tables hold what could be read of them; `defects` grows as damage is met."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.data = memoryview(data)
        self.defects = Defects()
        if self.data[:4] != MAGIC:
            raise InputError("not an ELF file")
        if len(data) < HEADER.size:
            raise InputError(f"the ELF header is cut short at {len(data)} of {HEADER.size} bytes")
        self.header = Header(*HEADER.unpack_from(data))
        if self.data[: len(IDENT)] != IDENT:
            self.defects.add("header", "the ELF header does not say 64-bit little-endian")

    def contents(self, part: Section | ProgramHeader) -> memoryview:
        """As much of a section or segment as the file holds."""
        return self.data[part.offset : part.offset + part.file_size]

    @cached_property
    def program_headers(self) -> list[ProgramHeader]:
        header = self.header
        rows = self._table(
            "segment", SEGMENT, header.segments_offset, header.segment_count, header.segment_entry_size
        )
        segments = [ProgramHeader(*row) for row in rows]
        for number, segment in enumerate(segments):
            if segment.offset + segment.file_size > len(self.data):
                self.defects.add("segment", f"segment {number} runs past the end of the file")
            if segment.type == PT_LOAD and segment.file_size > segment.size:
                self.defects.add("segment", f"segment {number} is larger in the file than in memory")
        return segments

    @cached_property
    def _section_rows(self) -> list[tuple[int, ...]]:
        header = self.header
        count = header.section_count
        if not count and header.sections_offset:  # a count that needs more than 16 bits is in section 0
            first = self._table("section", SECTION, header.sections_offset, 1, header.section_entry_size)
            count = first[0][5] if first else 0
        return self._table("section", SECTION, header.sections_offset, count, header.section_entry_size)

    @cached_property
    def sections(self) -> list[Section]:
        rows = self._section_rows
        if not rows:
            return []
        index = rows[0][6] if self.header.names_index == SHN_XINDEX else self.header.names_index
        table = Section(index, "", *rows[index][1:]) if index < len(rows) else None
        names = self.strings("section", table, [row[0] for row in rows])
        sections = [Section(number, names[number], *row[1:]) for number, row in enumerate(rows)]
        for section in sections:
            if section.file_size and section.offset + section.size > len(self.data):
                self.defects.add("section", f"section {label(section)} runs past the end of the file")
        return sections

    def section(self, number: int) -> Section | None:
        return self.sections[number] if 0 < number < len(self.sections) else None

    @cached_property
    def notes(self) -> list[Note]:
        areas: Sequence[Section | ProgramHeader] = [s for s in self.sections if s.type == SHT_NOTE]
        areas = areas or [s for s in self.program_headers if s.type == PT_NOTE]
        return [note for area in self.disjoint("note", areas) for note in self._notes(area)]

    @property
    def extent(self) -> int:
        """Where the file ends by its own account, for an ELF that lies inside another file."""
        header = self.header
        ends = [HEADER.size, header.sections_offset + len(self._section_rows) * SECTION.size]
        ends.append(header.segments_offset + len(self.program_headers) * SEGMENT.size)
        parts: list[Section | ProgramHeader] = [*self.sections, *self.program_headers]
        ends += [part.offset + part.file_size for part in parts if part.file_size]
        return min(max(ends), len(self.data))

    def strings(self, part: str, table: Section | None, offsets: Iterable[int]) -> list[str]:
        """The names at `offsets` in a string table; empty where there is none."""
        data = bytes(self.contents(table)) if table else b""
        last = data.rfind(0)
        budget = limits.names(len(self.data))
        names = []
        for offset in offsets:
            end = offset
            if offset <= last:
                end = data.index(0, offset)
            elif offset:
                self.defects.add(part, f"some {part} names are not in their string table")
            budget -= end - offset
            if budget < 0:
                raise InputError(f"{part} names add up to more than {limits.names(len(self.data)):,} bytes")
            names.append(text(data[offset:end]))
        return names

    def rows(self, part: str, section: Section, layout: struct.Struct) -> list[tuple[int, ...]]:
        """The whole entries of a section that holds a table."""
        data = self.contents(section)
        if section.size % layout.size:
            self.defects.add(part, f"the size of {label(section)} is not a multiple of {layout.size}")
        return list(layout.iter_unpack(data[: len(data) - len(data) % layout.size]))

    def disjoint(self, part: str, areas: Iterable[Area]) -> Iterator[Area]:
        """In file order, leaving out overlaps: they would let a small file ask for endless work."""
        end = 0
        for area in sorted(areas, key=lambda area: area.offset):
            if area.offset < end and area.file_size:
                self.defects.add(part, f"two {part} areas overlap in the file")
            elif area.file_size:
                end = area.offset + area.file_size
                yield area

    def _table(
        self, part: str, layout: struct.Struct, offset: int, count: int, entry_size: int
    ) -> list[tuple[int, ...]]:
        if not count:
            return []
        if entry_size != layout.size:
            self.defects.add(
                "entry size", f"{part} headers are said to be {entry_size} bytes, not {layout.size}"
            )
        present = min(count, max(len(self.data) - offset, 0) // layout.size) if offset else 0
        if present < count:
            self.defects.add(part, f"only {present} of {count} {part} headers are in the file")
        return list(layout.iter_unpack(self.data[offset : offset + present * layout.size]))

    def _notes(self, area: Section | ProgramHeader) -> Iterator[Note]:
        data = self.contents(area)
        position = 0
        while position + NOTE.size <= len(data):
            name_size, size, kind = NOTE.unpack_from(data, position)
            name = position + NOTE.size
            start = round_up(name + name_size, 4)
            if start + size > len(data):
                self.defects.add("note", f"the note at offset {area.offset + position:#x} is cut short")
            if name_size and start <= len(data):
                owner = text(data[name : name + name_size]).rstrip("\0")
                yield Note(owner, kind, area.offset + start, data[start : start + size])
            position = round_up(start + size, 4)


def label(section: Section) -> str:
    return section.name or f"number {section.number}"
