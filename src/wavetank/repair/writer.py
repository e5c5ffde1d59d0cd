"""Writes a shared object: the tables that a loader reads, around sections that have their addresses.

The file has the ELF header and the program headers, then the loader's tables, then the given sections, then
.dynamic and the tables that are not loaded, and last the section headers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from typing import NamedTuple

from wavetank.objects import elf, symbols
from wavetank.objects.elf import Header, ProgramHeader, Section
from wavetank.objects.symbols import DYNAMIC, RELA, SYMBOL, Relocation, Symbol
from wavetank.repair.changes import RefusedError
from wavetank.rounding import round_up

PAGE = 0x1000
SHT_PROGBITS = 1
SHT_HASH = 5
SHT_DYNAMIC = 6
SHT_INIT_ARRAY = 14
SHT_FINI_ARRAY = 15
PT_PHDR = 6
PF_R = 4
PROTECTED = 3  # STV_PROTECTED

_DT_NULL = 0
_DT_RELAENT = 9
_DT_SYMENT = 11
_DT_INIT_ARRAY = 25
_DT_FINI_ARRAY = 26
_DT_INIT_ARRAYSZ = 27
_DT_FINI_ARRAYSZ = 28
_ARRAY_TAGS = {
    SHT_INIT_ARRAY: (_DT_INIT_ARRAY, _DT_INIT_ARRAYSZ),
    SHT_FINI_ARRAY: (_DT_FINI_ARRAY, _DT_FINI_ARRAYSZ),
}
_TYPES = {"object": 1, "function": 2, "file": 4, "kernel": 10}
_BINDINGS = {name: number for number, name in symbols.BINDINGS.items()}
_NOTE, _DYNSYM, _HASH, _DYNSTR, _RELA = range(1, 6)  # section numbers
_LAST_SECTIONS = 4  # .dynamic, .symtab, .strtab and .shstrtab
_OTHER_SEGMENTS = 3  # PT_PHDR, PT_DYNAMIC and PT_NOTE
_OWN_LOADS = 2  # for the loader's tables, and for .dynamic
_HASH_BYTES = 8  # for each symbol: a bucket and a link of a chain
_SLACK = 48  # for the hash table's header, and for alignment

_Part = tuple[Section, bytes | bytearray]


class Note(NamedTuple):
    owner: str
    type: int
    body: bytes


class SymbolRow(NamedTuple):
    """Elf64_Sym."""

    name: int  # an offset in the string table
    info: int
    other: int
    section: int
    value: int
    size: int


def section(name: str, kind: int, **fields: int) -> Section:
    """With 0 in each field that is not given."""
    unset = {"number": 0, "flags": 0, "address": 0, "offset": 0, "size": 0}
    return Section(name=name, type=kind, **(unset | fields))


class _Strings:
    def __init__(self) -> None:
        self.data = bytearray(1)
        self._offsets = {"": 0}

    def add(self, text: str) -> int:
        if text not in self._offsets:
            self._offsets[text] = len(self.data)
            self.data += text.encode() + b"\0"
        return self._offsets[text]


@dataclass(slots=True)
class Contents:
    """Symbols refer to sections by the `number` that each has here, which need not be its place."""

    header: Header
    notes: Sequence[Note]
    symbols: Sequence[Symbol]  # those that are `dynamic` go in both tables
    visibility: Mapping[str, int]
    relocations: Sequence[Relocation] = ()
    sections: list[tuple[Section, bytearray]] = field(default_factory=list)  # loaded ones first, by address


def _headers_size(loaded_sections: int) -> int:
    """At the most, which is when each section needs a segment of its own."""
    return elf.HEADER.size + elf.SEGMENT.size * (loaded_sections + _OWN_LOADS + _OTHER_SEGMENTS)


def front_size(contents: Contents, sections: int, relocations: int) -> int:
    """The room that headers and tables need before the first section."""
    names = [symbol.name for symbol in contents.symbols if symbol.dynamic]
    size = _headers_size(sections) + len(_notes(contents.notes))
    size += (len(names) + 1) * (SYMBOL.size + _HASH_BYTES) + sum(len(name.encode()) + 1 for name in names)
    return size + relocations * RELA.size + _SLACK


def write(contents: Contents) -> bytes:
    loaded = [each for each, _ in contents.sections if each.flags & elf.SHF_ALLOC]
    first = _RELA + 1
    numbers = {each.number: number for number, (each, _) in enumerate(contents.sections, first)}
    if first + len(numbers) + _LAST_SECTIONS >= elf.SHN_LORESERVE:
        raise RefusedError(f"the object has {len(numbers):,} sections; link it with `ld.lld -shared`")
    ordered = sorted(contents.symbols, key=lambda symbol: symbol.binding != "local")  # as ELF requires

    parts: list[_Part] = []
    address = _headers_size(len(loaded))
    for each, data in _loader_tables(contents, [symbol for symbol in ordered if symbol.dynamic], numbers):
        address = round_up(address, each.alignment)
        parts.append((each._replace(flags=elf.SHF_ALLOC, address=address, size=len(data)), data))
        address += len(data)
    tags = _tags([each for each, _ in parts], loaded)
    parts += contents.sections

    dynamic = section(
        ".dynamic",
        SHT_DYNAMIC,
        flags=elf.SHF_ALLOC | elf.SHF_WRITE,
        address=round_up(max([address, *(each.address + each.size for each in loaded)]), PAGE),
        size=len(tags),
        link=_DYNSTR,
        alignment=8,
        entry_size=DYNAMIC.size,
    )
    dynamic_index = len(parts)
    parts.append((dynamic, tags))
    strtab = _Strings()
    strtab_number = len(parts) + 2  # sections count from 1, and .symtab comes first
    symtab = section(".symtab", elf.SHT_SYMTAB, link=strtab_number)
    parts.append(_symbol_table(symtab, ordered, strtab, numbers, contents.visibility))
    parts.append((section(".strtab", elf.SHT_STRTAB, alignment=1), strtab.data))
    names = _Strings()
    parts.append((section(".shstrtab", elf.SHT_STRTAB, alignment=1), names.data))
    for each, _ in parts:
        names.add(each.name)
    return _file(contents.header, parts, names, dynamic_index)


def _loader_tables(contents: Contents, exported: list[Symbol], numbers: dict[int, int]) -> list[_Part]:
    """In the order of their section numbers."""
    indices = {symbol.name: number for number, symbol in enumerate(exported, 1)}
    relocations = b"".join(
        RELA.pack(row.address, row.type, indices[row.symbol.name] if row.symbol else 0, row.addend)
        for row in contents.relocations
    )
    dynstr = _Strings()
    dynsym = section(".dynsym", elf.SHT_DYNSYM, link=_DYNSTR)
    hashes = section(".hash", SHT_HASH, link=_DYNSYM, alignment=4, entry_size=4)
    return [
        (section(".note", elf.SHT_NOTE, alignment=4), _notes(contents.notes)),
        _symbol_table(dynsym, exported, dynstr, numbers, contents.visibility),
        (hashes, _hash_table(list(indices), len(exported))),
        (section(".dynstr", elf.SHT_STRTAB, alignment=1), dynstr.data),
        (section(".rela.dyn", elf.SHT_RELA, link=_DYNSYM, alignment=8, entry_size=RELA.size), relocations),
    ]


def _symbol_table(
    table: Section,
    chosen: list[Symbol],
    strings: _Strings,
    numbers: dict[int, int],
    visibility: Mapping[str, int],
) -> _Part:
    rows = [SYMBOL.pack(*_symbol(each, strings, numbers, visibility)) for each in chosen]
    first_global = 1 + sum(each.binding == "local" for each in chosen)
    table = table._replace(info=first_global, alignment=8, entry_size=SYMBOL.size)
    return table, bytes(SYMBOL.size) + b"".join(rows)


def _segment(kind: int, flags: int, *, offset: int, address: int, size: int, alignment: int) -> ProgramHeader:
    return ProgramHeader(
        type=kind,
        flags=flags,
        offset=offset,
        address=address,
        physical_address=address,
        file_size=size,
        size=size,
        alignment=alignment,
    )


def _covering(kind: int, flags: int, each: Section) -> ProgramHeader:
    return _segment(
        kind, flags, offset=each.offset, address=each.address, size=each.size, alignment=each.alignment
    )


def _load(loads: list[ProgramHeader], each: Section, stored: int, file_size: int) -> int:
    """Puts a section in the last segment or in a new one, and gives its offset in the file.

    `stored` is how many of its bytes the file holds.
    """
    flags = PF_R
    if each.flags & elf.SHF_WRITE:
        flags |= elf.PF_W
    if each.flags & elf.SHF_EXECINSTR:
        flags |= elf.PF_X
    last = loads[-1]
    pages_apart = each.address // PAGE - (last.address + last.size - 1) // PAGE
    can_extend = flags == last.flags and pages_apart == 1 and last.file_size >= last.size
    # Sections that share a page share a segment, whatever their flags.
    if last.size and pages_apart > 0 and not can_extend:
        offset = file_size + (each.address - file_size) % PAGE
        last = _segment(elf.PT_LOAD, flags, offset=offset, address=each.address, size=0, alignment=PAGE)
        loads.append(last)
    start = each.address - last.address
    in_file = start + stored if stored else last.file_size
    loads[-1] = last._replace(flags=last.flags | flags, size=start + each.size, file_size=in_file)
    return last.offset + min(start, in_file)


def _file(header: Header, parts: list[_Part], names: _Strings, dynamic: int) -> bytes:
    """`dynamic` is the index of that section among the parts."""
    file = bytearray()
    sections = [each for each, _ in parts]
    loads = [_segment(elf.PT_LOAD, PF_R, offset=0, address=0, size=0, alignment=PAGE)]
    loaded_first = sorted(range(len(parts)), key=lambda index: not sections[index].flags & elf.SHF_ALLOC)
    for index in loaded_first:
        each, data = parts[index]
        if each.flags & elf.SHF_ALLOC:
            offset = _load(loads, each, len(data), len(file))
        else:
            offset = round_up(len(file), min(max(each.alignment, 1), PAGE))
            each = each._replace(size=len(data))
        file += bytes(max(offset - len(file), 0)) + data
        sections[index] = each._replace(offset=offset)

    size = elf.SEGMENT.size * (len(loads) + _OTHER_SEGMENTS)
    segments = [
        _segment(PT_PHDR, PF_R, offset=elf.HEADER.size, address=elf.HEADER.size, size=size, alignment=8),
        *loads,
        _covering(elf.PT_DYNAMIC, PF_R | elf.PF_W, sections[dynamic]),
        _covering(elf.PT_NOTE, PF_R, sections[_NOTE - 1]),
    ]
    file += bytes(-len(file) % 8)
    header = header._replace(
        type=elf.ET_DYN,
        entry=0,
        segments_offset=elf.HEADER.size,
        sections_offset=len(file),
        size=elf.HEADER.size,
        segment_entry_size=elf.SEGMENT.size,
        segment_count=len(segments),
        section_entry_size=elf.SECTION.size,
        section_count=len(sections) + 1,
        names_index=len(sections),
    )
    front = elf.HEADER.pack(*header) + b"".join(elf.SEGMENT.pack(*segment) for segment in segments)
    file[: len(front)] = front
    rows = (elf.SECTION.pack(*_section_header(each, names)) for each in sections)
    return bytes(file) + bytes(elf.SECTION.size) + b"".join(rows)


def _section_header(each: Section, names: _Strings) -> elf.SectionHeader:
    fields = each._asdict()
    del fields["number"]
    return elf.SectionHeader(name_offset=names.add(fields.pop("name")), **fields)


def _symbol(
    symbol: Symbol, strings: _Strings, numbers: dict[int, int], visibility: Mapping[str, int]
) -> SymbolRow:
    if symbol.absolute:
        number = elf.SHN_ABS
    elif symbol.defined:
        number = numbers[symbol.section_number]
    else:
        number = 0
    binding = _BINDINGS.get(symbol.binding, _BINDINGS["global"])
    return SymbolRow(
        name=strings.add(symbol.name),
        info=binding << 4 | _TYPES.get(symbol.kind, 0),
        other=visibility.get(symbol.name, 0),
        section=number,
        value=symbol.address % (1 << 64),
        size=symbol.size,
    )


def _notes(notes: Sequence[Note]) -> bytes:
    data = bytearray()
    for owner, kind, body in notes:
        name = owner.encode() + b"\0"
        header = elf.NoteHeader(name_size=len(name), data_size=len(body), type=kind)
        data += elf.NOTE.pack(*header) + name + bytes(-len(name) % 4)
        data += body + bytes(-len(body) % 4)
    return bytes(data)


def _elf_hash(name: str) -> int:
    """As the System V ABI defines it."""
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ ((value >> 24) & 0xF0)) & 0x0FFF_FFFF
    return value


def _hash_table(names: list[str], count: int) -> bytes:
    """With a bucket for each symbol."""
    buckets = [0] * (count + 1)
    chains = [0] * (count + 1)
    for number, name in enumerate(names, 1):
        bucket = _elf_hash(name) % len(buckets)
        chains[number] = buckets[bucket]
        buckets[bucket] = number
    words = [len(buckets), len(chains), *buckets, *chains]
    return b"".join(word.to_bytes(4, "little") for word in words)


def _tags(front: list[Section], loaded: list[Section]) -> bytes:
    """The contents of .dynamic."""
    _, dynsym, table, dynstr, rela = front
    tags = {symbols.DT_HASH: table.address, symbols.DT_SYMTAB: dynsym.address, _DT_SYMENT: SYMBOL.size}
    tags |= {symbols.DT_STRTAB: dynstr.address, symbols.DT_STRSZ: dynstr.size}
    if rela.size:
        tags |= {symbols.DT_RELA: rela.address, symbols.DT_RELASZ: rela.size, _DT_RELAENT: RELA.size}
    for each in loaded:
        if each.type in _ARRAY_TAGS:
            address_tag, size_tag = _ARRAY_TAGS[each.type]
            tags |= {address_tag: each.address, size_tag: each.size}
    tags[_DT_NULL] = 0
    return b"".join(starmap(DYNAMIC.pack, tags.items()))
