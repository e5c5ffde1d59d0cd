"""Symbol and relocation tables.

Addresses are given as `Layout` places them, so they mean the same in linked and unlinked objects. A file that
has lost its section headers is read through its dynamic segment.
"""

import struct
from collections.abc import Iterator
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from wavetank.objects import elf
from wavetank.objects.elf import Elf, Section
from wavetank.objects.layout import Layout

# Tables can have a million rows, so each row is unpacked straight into the names that are listed here.
SYMBOL = struct.Struct("<IBBHQQ")  # Elf64_Sym: name_offset, info, other, section_number, value, size
RELA = struct.Struct("<QIIq")  # Elf64_Rela: offset, type, symbol_index, addend
REL = struct.Struct("<QII")  # Elf64_Rel: the same, with no addend
DYNAMIC = struct.Struct("<QQ")  # Elf64_Dyn: tag, value
INDEX = struct.Struct("<I")  # a section number that does not fit in a symbol
_name_offset_of = itemgetter(0)
_HASH_CHAINS = 4  # the offset in a hash table of the word that counts the symbols

DT_HASH = 4
DT_STRTAB = 5
DT_SYMTAB = 6
DT_RELA = 7
DT_RELASZ = 8
DT_STRSZ = 10

# A symbol's info has its kind (STT_) in the low four bits, and its binding (STB_) above.
_KIND_MASK = 0xF
_BINDING_SHIFT = 4
KINDS = {0: "label", 1: "object", 2: "function", 3: "section", 4: "file", 5: "object", 10: "kernel"}
BINDINGS = {0: "local", 1: "global", 2: "weak"}


class Symbol(NamedTuple):
    name: str
    address: int
    size: int
    kind: str  # label, object, function, section, file, kernel (code object v2 only) or other
    section: str | None
    defined: bool
    binding: str = "global"  # local, global, weak or other
    dynamic: bool = False  # in .dynsym, where the loader looks
    section_number: int = 0

    @property
    def absolute(self) -> bool:
        """A plain number, such as a register count, that does not move with the load address."""
        return self.section_number == elf.SHN_ABS


class Relocation(NamedTuple):
    address: int  # an offset into the section, where that section is not loaded
    type: int
    symbol: Symbol | None
    addend: int | None  # None if it is stored in the place itself


class Tables:
    """Reads each table when it is first wanted."""

    def __init__(self, file: Elf, layout: Layout) -> None:
        self._file = file
        self._layout = layout
        self._sections = file.sections or self._from_dynamic_segment()

    @cached_property
    def symbols(self) -> list[Symbol]:
        """Those of both tables, each once."""
        merged: dict[tuple[str, int, int], Symbol] = {}
        for table in self._tables.values():
            for symbol in table[1:]:  # the first is null
                key = symbol.name, symbol.address, symbol.section_number
                if symbol.dynamic or key not in merged:
                    merged[key] = symbol
        return list(merged.values())

    @cached_property
    def loaded_relocations(self) -> list[Relocation]:
        """What loading applies. A linked object may also keep relocations that the linker has applied."""
        layout = self._layout
        return [
            relocation
            for table in self._relocation_tables
            if self._is_dynamic(table) or (not layout.linked and table.info in layout.addresses)
            for relocation in self._relocations(table)
        ]

    def relocations_of(self, section: Section) -> list[Relocation]:
        """What an unlinked object still needs applied to a section that is not loaded."""
        tables = [] if self._layout.linked else self._relocation_tables
        return [row for table in tables if table.info == section.number for row in self._relocations(table)]

    def _is_dynamic(self, table: Section) -> bool:
        return self._layout.linked and bool(table.flags & elf.SHF_ALLOC or not table.info)

    @cached_property
    def _relocation_tables(self) -> list[Section]:
        tables = [section for section in self._sections if section.type in (elf.SHT_RELA, elf.SHT_REL)]
        return list(self._file.disjoint("relocation", tables))

    @cached_property
    def _tables(self) -> dict[int, list[Symbol]]:
        tables = {}
        for kind in (elf.SHT_DYNSYM, elf.SHT_SYMTAB):
            found = [section for section in self._sections if section.type == kind]
            if len(found) > 1:
                self._file.defects.add(
                    "symbol", f"{elf.label(found[1])} is a second symbol table of its kind"
                )
            if found:
                tables[found[0].number] = list(self._symbols(found[0]))
        return tables

    def _symbols(self, table: Section) -> Iterator[Symbol]:
        file = self._file
        rows = file.rows("symbol", table, SYMBOL)
        names = file.strings("symbol", self._strings_of(table), map(_name_offset_of, rows))
        wide_numbers = self._wide_numbers(table)
        dynamic = table.type == elf.SHT_DYNSYM
        for index, (_name_offset, info, _other, section_number, value, size) in enumerate(rows):
            in_section = 0 < section_number < elf.SHN_LORESERVE
            section = None
            if section_number == elf.SHN_XINDEX and index < len(wide_numbers):
                section = file.section(wide_numbers[index])
            elif in_section and file.sections:
                section = file.section(section_number)
                if section is None:
                    message = f"symbol {names[index]} is in section {section_number}, which is missing"
                    file.defects.add("symbol", message)
            yield Symbol(
                names[index],
                self._layout.address(section, value),
                size,
                KINDS.get(info & _KIND_MASK, "other"),
                section.name if section else None,
                in_section or section_number in (elf.SHN_ABS, elf.SHN_XINDEX),
                BINDINGS.get(info >> _BINDING_SHIFT, "other"),
                dynamic,
                section_number,
            )

    def _strings_of(self, table: Section) -> Section | None:
        strings = self._sections[table.link] if table.link < len(self._sections) else None
        if strings is None or strings.type != elf.SHT_STRTAB:
            self._file.defects.add("symbol", f"{elf.label(table)} is not linked to a string table")
        return strings

    def _wide_numbers(self, table: Section) -> list[int]:
        """Each symbol's section, in a file with too many sections for 16 bits."""
        for section in self._sections:
            if section.type == elf.SHT_SYMTAB_SHNDX and section.link == table.number:
                return [number for (number,) in self._file.rows("symbol", section, INDEX)]
        return []

    def _relocations(self, table: Section) -> Iterator[Relocation]:
        file = self._file
        symbols = self._tables.get(table.link, [])
        section = None if self._layout.linked else file.section(table.info)
        layout = RELA if table.type == elf.SHT_RELA else REL
        for offset, kind, symbol_index, *addend in file.rows("relocation", table, layout):
            if symbol_index and symbol_index >= len(symbols):
                file.defects.add("relocation", f"{elf.label(table)} refers to symbols that do not exist")
                continue
            symbol = symbols[symbol_index] if symbol_index else None
            yield Relocation(
                self._layout.address(section, offset), kind, symbol, addend[0] if addend else None
            )

    def _from_dynamic_segment(self) -> list[Section]:
        """Stand-ins for the section headers, which come last in a file and are the first to be cut off."""
        file = self._file
        layout = self._layout
        segment = next((s for s in file.program_headers if s.type == elf.PT_DYNAMIC), None)
        data = file.contents(segment) if segment else b""
        tags = dict(DYNAMIC.iter_unpack(data[: len(data) - len(data) % DYNAMIC.size]))
        if DT_HASH not in tags:
            return []
        count = int.from_bytes(layout.stored(tags[DT_HASH] + _HASH_CHAINS, 4), "little")
        sections: list[Section] = []
        # Symbols link to the first of these, and relocations to the second.
        for name, kind, tag, size, link in (
            (".dynstr", elf.SHT_STRTAB, DT_STRTAB, tags.get(DT_STRSZ, 0), 0),
            (".dynsym", elf.SHT_DYNSYM, DT_SYMTAB, count * SYMBOL.size, 0),
            (".rela.dyn", elf.SHT_RELA, DT_RELA, tags.get(DT_RELASZ, 0), 1),
        ):
            address = tags.get(tag, -1)
            home = layout.segment_at(address)
            offset = home.offset + address - home.address if home else len(file.data)
            sections.append(Section(len(sections), name, kind, elf.SHF_ALLOC, address, offset, size, link))
        return sections
