"""Source lines and inlined calls, from DWARF.

pyelftools reads the units and their entries, and `line_table` the lines. An address is first traced to the
units whose spans hold it, so that a query into a large library reads only one unit's tables.
"""

import inspect
import io
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from pathlib import PurePosixPath, PureWindowsPath
from threading import RLock
from typing import Any, NamedTuple

from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo
from elftools.dwarf.enums import DW_FORM_raw2name

from wavetank.findings import Source
from wavetank.objects import elf, image, line_table
from wavetank.objects.compression import expand
from wavetank.objects.elf import Elf, Section
from wavetank.objects.names import demangle
from wavetank.objects.symbols import Tables

COMPRESSION = struct.Struct("<I4xQ8x")  # Elf64_Chdr: the method, counted from 1, and the size
_INLINED = "DW_TAG_inlined_subroutine"
SCOPES = ("DW_TAG_subprogram", _INLINED)
# Assembly with .loc directives has a line table but no unit that points to it. This is such a unit.
BARE_UNIT = {
    ".debug_abbrev": bytes([1, 0x11, 0, 0x10, 0x17, 0, 0, 0]),  # a compile unit with only DW_AT_stmt_list
    # Its length, DWARF version, abbreviations' offset and address size, and then that entry, for offset 0.
    ".debug_info": struct.pack("<IHIBBI", 12, 4, 0, 8, 1, 0),
}
REFERENCES = 8  # links to follow from a function's instance to its name

Span = tuple[int, int]
Line = tuple[str, int]  # with its file first
_start = itemgetter(0)  # of a span, a row or a statement


class Frame(NamedTuple):
    function: str | None
    source: Source


def expanded(file: Elf, section: Section) -> bytearray:
    stored = file.contents(section)
    if not section.flags & elf.SHF_COMPRESSED or len(stored) < COMPRESSION.size:
        return bytearray(stored)
    method, size = COMPRESSION.unpack_from(stored)
    return expand(method - 1, stored[COMPRESSION.size :], size).data


class Statement(NamedTuple):
    address: int
    source: Source
    ends_prologue: bool


class DebugInfo:
    """Lines only ever add to a report, so damaged DWARF gives a defect and fewer lines, never an error."""

    def __init__(self, file: Elf, tables: Tables) -> None:
        self._file = file
        self._tables = tables
        self._lock = RLock()  # pyelftools seeks in streams that all readers share

    def source(self, address: int) -> Source | None:
        with self._lock:
            return next(filter(None, (unit.source(address) for unit in self._units_at(address))), None)

    def lines(self, addresses: Sequence[int]) -> list[Line | None]:
        """The file and line of each of some ascending addresses, many times faster than `source` for each."""
        found: list[Line | None] = []
        with self._lock:
            while (done := len(found)) < len(addresses):
                first = addresses[done]
                edge = self._next_edge(first)
                # Up to that edge, the same units are asked.
                alike = addresses[done:] if edge is None else addresses[done : bisect_left(addresses, edge)]
                answers: list[Line | None] = [None] * len(alike)
                for unit in self._units_at(first):
                    answers = [old or new for old, new in zip(answers, unit.lines(alike), strict=True)]
                found += answers
        return found

    def _next_edge(self, address: int) -> int | None:
        """The next address at which a unit's span starts or ends."""
        index = bisect_right(self._spans, address, key=_start)
        edges = [start for start, _, _ in self._spans[index : index + 1]]
        edges += [end for _, end, _ in self._spans[index - 1 : index] if end > address]
        return min(edges, default=None)

    def frames(self, address: int) -> list[Frame]:
        with self._lock:
            return next(filter(None, (unit.frames(address) for unit in self._units_at(address))), [])

    def statements(self) -> list[Statement]:
        """Where the compiler recommends that a debugger stop."""
        with self._lock:
            return sorted((each for unit in self._units for each in unit.statements()), key=_start)

    def scopes(self) -> list[tuple[int, int, Any]]:
        """The start, end and entry of every function and inlined call, outer ones first."""
        with self._lock:
            return [scope for unit in self._units for scope in unit.scopes]

    def spans(self, die: Any) -> list[Span]:
        with self._lock:
            return list(self._unit_of(die).spans_of(die))

    def place(self, die: Any, kind: str) -> Source | None:
        """Where an entry is declared ("decl"), or where it is called ("call")."""
        with self._lock:
            return self._unit_of(die).place(die, kind)

    def _unit_of(self, die: Any) -> "_Unit":
        return next(unit for unit in self._units if unit.offset == die.cu.cu_offset)

    @cached_property
    def dwarf(self) -> Any:
        """pyelftools' view of the debug sections, decompressed and relocated."""
        sections = {s.name: s for s in self._file.sections if s.name.startswith(".debug_")}

        def descriptor(name: str) -> DebugSectionDescriptor | None:
            if name in BARE_UNIT and ".debug_info" not in sections:
                data = BARE_UNIT[name]
            elif name in sections:
                data = self._contents(sections[name])
            else:
                return None
            return DebugSectionDescriptor(io.BytesIO(data), name, 0, len(data), 0)

        # It takes one argument for each section, and new releases add to them.
        wanted = [name for name in inspect.signature(DWARFInfo).parameters if name.endswith("_sec")]
        config = DwarfConfig(little_endian=True, machine_arch="AMDGPU", default_address_size=8)
        return DWARFInfo(config, **{name: descriptor(f".{name.removesuffix('_sec')}") for name in wanted})

    def _contents(self, section: Section) -> bytes:
        data = expanded(self._file, section)
        image.relocate(data, self._tables.relocations_of(section), 0, {}, {})
        return bytes(data)

    @cached_property
    def _units(self) -> list["_Unit"]:
        units = []
        with _forgiving(self._file):
            for unit in self.dwarf.iter_CUs():
                units.append(_Unit(self._file, unit))
        return units

    @cached_property
    def _spans(self) -> list[tuple[int, int, "_Unit"]]:
        return sorted(((*span, unit) for unit in self._units for span in unit.spans), key=itemgetter(0, 1))

    @cached_property
    def _unbounded(self) -> list["_Unit"]:
        return [unit for unit in self._units if not unit.spans]

    def _units_at(self, address: int) -> Iterator["_Unit"]:
        index = bisect_right(self._spans, address, key=_start) - 1
        if index >= 0:
            _, end, unit = self._spans[index]
            if address < end:
                yield unit
        yield from self._unbounded


class _Unit:
    """One compilation unit. Its line table and its functions are each read on first use."""

    def __init__(self, file: Elf, unit: Any) -> None:
        self._file = file
        self._unit = unit
        self.offset = unit.cu_offset
        self._top = unit.get_top_DIE()
        self.spans = list(self.spans_of(self._top))

    def source(self, address: int) -> Source | None:
        index = bisect_right(self._rows, address, key=_start) - 1
        if index < 0:
            return None
        _, end, file, line, column = self._rows[index]
        return self._source(file, line, column) if address < end else None

    def place(self, die: Any, kind: str) -> Source | None:
        file, line, column = (_value(die, f"{kind}_{key}", 0) for key in ("file", "line", "column"))
        return self._source(file, line, column)

    def lines(self, addresses: Sequence[int]) -> list[Line | None]:
        """Walks the rows and the ascending addresses together."""
        rows = self._rows
        paths = self._paths
        first = max(bisect_right(rows, addresses[0], key=_start) - 1, 0)
        following = iter(rows[first : bisect_right(rows, addresses[-1], key=_start)])
        row = next(following, None)
        end = 0  # of the last row that has started
        line = None
        found: list[Line | None] = []
        for address in addresses:
            while row and row[0] <= address:
                _, end, file, number, _ = row
                line = (paths[file], number) if number > 0 and file in paths else None
                row = next(following, None)
            found.append(line if address < end else None)
        return found

    def frames(self, address: int) -> list[Frame]:
        source = self.source(address)
        frames = []
        with _forgiving(self._file):
            scopes = [die for start, end, die in self.scopes if start <= address < end]
            for die in reversed(scopes):
                if source:
                    frames.append(Frame(function_name(die), source))
                source = self.place(die, "call")
                if die.tag != _INLINED:
                    break
        return frames + ([Frame(None, source)] if source else [])

    def statements(self) -> Iterator[Statement]:
        with _forgiving(self._file):
            for address, file, line, column, statement, ends_prologue, _ in self._table():
                if (statement or ends_prologue) and (source := self._source(file, line, column)):
                    yield Statement(address, source, ends_prologue)

    def _table(self) -> Iterator[line_table.Row]:
        return line_table.rows(self._program) if self._program else iter(())

    def _source(self, file: int, line: int, column: int) -> Source | None:
        """Line 0 marks code that belongs to no line."""
        return Source(self._paths[file], line, column) if line > 0 and file in self._paths else None

    @cached_property
    def _program(self) -> Any:
        with _forgiving(self._file):
            _check_line_header(self._unit, _value(self._top, "stmt_list"))
            return self._unit.dwarfinfo.line_program_for_CU(self._unit)
        return None

    @cached_property
    def _paths(self) -> dict[int, str]:
        paths = {}
        with _forgiving(self._file):
            program = self._program
            folders = [elf.text(folder) for folder in program["include_directory"]]
            first = 0
            if program["version"] < 5:  # folder 0 and file 0 are implied
                folders.insert(0, elf.text(_value(self._top, "comp_dir", b"")))
                first = 1
            for number, entry in enumerate(program["file_entry"], first):
                folder = folders[entry.dir_index] if entry.dir_index else ""
                paths[number] = _joined(folders[0], folder, elf.text(entry.name))
        return paths

    @cached_property
    def _rows(self) -> list[tuple[int, int, int, int, int]]:
        """Start, end, file, line and column."""
        rows = []
        with _forgiving(self._file):
            for row, following in pairwise(self._table()):
                start, file, line, column, _, _, ends_sequence = row
                end = following[0]
                if start < end and not ends_sequence:
                    rows.append((start, end, file, line, column))
        return sorted(rows)

    @cached_property
    def scopes(self) -> list[tuple[int, int, Any]]:
        """Functions and inlined calls, outer ones before those inside them."""
        scopes: list[tuple[int, int, Any]] = []
        with _forgiving(self._file):
            for die in self._unit.iter_DIEs():
                if die.tag in SCOPES:
                    scopes += [(*span, die) for span in self.spans_of(die)]
        return scopes

    def spans_of(self, die: Any) -> Iterator[Span]:
        if "DW_AT_ranges" in die.attributes:
            base = _value(self._top, "low_pc", 0)
            lists = self._unit.dwarfinfo.range_lists()
            for entry in lists.get_range_list_at_offset(_value(die, "ranges"), self._unit):
                if hasattr(entry, "base_address"):
                    base = entry.base_address
                elif entry.begin_offset < entry.end_offset:
                    origin = 0 if entry.is_absolute else base
                    yield origin + entry.begin_offset, origin + entry.end_offset
        elif high := die.attributes.get("DW_AT_high_pc"):
            low = int(_value(die, "low_pc"))
            yield low, int(high.value) + (0 if high.form.startswith("DW_FORM_addr") else low)


def _joined(*parts: str) -> str:
    """In the style of the system that the code was built on."""
    on_windows = any(PureWindowsPath(part).drive for part in parts)
    return str(PureWindowsPath(*parts) if on_windows else PurePosixPath(*parts))


def _check_line_header(unit: Any, offset: int | None) -> None:
    """Refuses folder and file entries that take no bytes: pyelftools would read billions of them."""
    if offset is None:
        return
    structs = unit.structs
    stream = unit.dwarfinfo.debug_line_sec.stream

    def number() -> int:
        return int(structs.Dwarf_uleb128("").parse_stream(stream))

    stream.seek(offset)
    structs.Dwarf_initial_length("").parse_stream(stream)
    version = int.from_bytes(stream.read(2), "little")
    if version < 5:
        return
    stream.read(7 + structs.dwarf_format // 8)  # up to the count of standard opcodes
    stream.read(max(stream.read(1)[0] - 1, 0))  # their lengths
    for _table in ("folders", "files"):
        # Pairs of a content type and a form describe the entries, which follow their count.
        codes = [number() for _ in range(2 * stream.read(1)[0])]
        forms = [structs.Dwarf_dw_form[DW_FORM_raw2name[code]] for code in codes[1::2]]
        for _ in range(number()):
            start = stream.tell()
            for form in forms:
                form.parse_stream(stream)
            if stream.tell() == start:
                raise ValueError("a line table's header has empty entries")


def _value(die: Any, name: str, default: object = None) -> Any:
    attribute = die.attributes.get(f"DW_AT_{name}")
    return attribute.value if attribute else default


def function_name(die: Any) -> str | None:
    for _ in range(REFERENCES):
        if name := _value(die, "linkage_name") or _value(die, "name"):
            return demangle(elf.text(name))
        link = next(
            (key for key in ("DW_AT_abstract_origin", "DW_AT_specification") if key in die.attributes), None
        )
        if link is None:
            break
        die = die.get_DIE_from_attribute(link)
    return None


@contextmanager
def _forgiving(file: Elf) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # pyelftools meets damage with whatever exception comes first
        file.defects.add("debug", f"the debug information is damaged ({type(error).__name__}: {error})")
