"""Moves the addresses in DWARF. pyelftools reads the entries; it has no writer, so the rest is here.

Fields of a fixed size are overwritten in place. A LEB128 number may change its size, so those are collected
as cuts. Once they are applied, the lengths of units and the offsets into their sections are corrected.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from wavetank.objects import CodeObject
from wavetank.objects.debug import DebugInfo
from wavetank.objects.layout import Layout
from wavetank.objects.symbols import Tables
from wavetank.repair.changes import RefusedError
from wavetank.repair.splice import Cut, Moves, Placed, Rank, Splice

# Opcodes of a line program: the standard ones, and those that follow _EXTENDED and a length.
_EXTENDED = 0
_ADVANCE_PC = 2
_CONST_ADD_PC = 8
_FIXED_ADVANCE_PC = 9
_END_SEQUENCE = 1
_SET_ADDRESS = 2
_ENDS_SEQUENCE = bytes([_EXTENDED, 1, _END_SEQUENCE])
_LAST_SPECIAL = 255

_OP_ADDR = 3
_CIE_ID = 0xFFFF_FFFF  # in .debug_frame, marks an entry that has no addresses
_ALL_ONES = (1 << 64) - 1
_SIZES = {"DW_FORM_data1": 1, "DW_FORM_data2": 2, "DW_FORM_data4": 4, "DW_FORM_data8": 8}
_LOCATIONS = ("DW_AT_location", "DW_AT_frame_base")
_OFFSETS = {
    "DW_AT_stmt_list": ".debug_line",
    "DW_AT_rnglists_base": ".debug_rnglists",
    "DW_AT_loclists_base": ".debug_loclists",
}
# Version 5's kinds of entry. Location lists have one more in the middle.
_RANGE_KINDS = ("end", "basex", "startx_endx", "startx_length", "pair", "base", "start_end", "start_length")
_LOCATION_KINDS = (*_RANGE_KINDS[:5], "default", *_RANGE_KINDS[5:])


class _LineHeader(NamedTuple):
    """What it takes to step through a line program."""

    program: int  # where it starts
    unit: int  # bytes for each step of the address
    line_range: int
    first_special: int
    operands: list[int]  # how many each standard opcode has


class _Cursor:
    def __init__(self, data: bytearray, position: int = 0) -> None:
        self.data = data
        self.position = position

    def number(self, size: int) -> int:
        self.position += size
        if self.position > len(self.data):
            raise ValueError("a table is cut short")
        return int.from_bytes(self.data[self.position - size : self.position], "little")

    def skip(self, size: int) -> None:
        self.number(size)

    def leb(self) -> int:
        value = 0
        for shift in range(0, 128, 7):
            value |= ((byte := self.number(1)) & 127) << shift
            if byte < 128:
                return value
        raise ValueError("a number has no end")

    def put(self, size: int, value: int) -> None:
        """Replaces the number that was read last."""
        self.data[self.position - size : self.position] = value.to_bytes(size, "little")


def _leb(value: int) -> bytes:
    if value < 0:
        raise ValueError("addresses are out of order")
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _leb(value >> 7)


def _line_header(cursor: _Cursor) -> _LineHeader:
    version = cursor.number(2)
    if version > 4:
        cursor.skip(2)  # address_size and segment_selector_size
    length = cursor.number(4)
    program = cursor.position + length
    unit = cursor.number(1)
    if version > 3:
        cursor.skip(1)  # maximum_operations_per_instruction
    cursor.skip(2)  # default_is_stmt and line_base
    line_range = cursor.number(1)
    first_special = cursor.number(1)
    operands = [0, *(cursor.number(1) for _ in range(first_special - 1))]
    return _LineHeader(program, unit, line_range, first_special, operands)


def _units(data: bytearray) -> Iterator[tuple[_Cursor, int]]:
    """A cursor just past each unit's length, and the unit's end."""
    end = 0
    while end + 4 <= len(data):
        cursor = _Cursor(data, end)
        if (length := cursor.number(4)) == 0xFFFF_FFFF:
            raise ValueError("it is 64-bit DWARF")
        end = cursor.position + length
        if length:
            yield cursor, end


def move(
    code: CodeObject, sections: dict[str, bytearray], frames: list[tuple[Placed, bytearray]], moves: Moves
) -> None:
    """Changes `sections`, and the .eh_frame sections in `frames`, in place."""
    try:
        _Mover(sections, moves).run(code)
        for part, data in frames:
            _move_unwind_table(part, data, moves)
    except Exception as error:  # pyelftools meets damage with whatever exception comes first
        raise RefusedError(
            f"the debug information cannot be moved with the code ({error}); remove it with "
            "`llvm-strip --strip-debug`"
        ) from None


def _move_unwind_table(part: Placed, data: bytearray, moves: Moves) -> None:
    """LLVM writes each function's start here as four bytes, relative to themselves."""
    for cursor, _ in _units(data):
        if cursor.number(4):  # 0 marks a CIE, which has no addresses
            offset = cursor.position
            start = (part.section.address + offset + cursor.number(4)) % (1 << 32)
            cursor.put(4, (moves.moved(start) - part.address - offset) % (1 << 32))
            cursor.put(4, moves.moved(start + cursor.number(4), Rank.PADDING) - moves.moved(start))


class _Mover:
    def __init__(self, sections: dict[str, bytearray], moves: Moves) -> None:
        self._sections = defaultdict(bytearray, sections)
        self._moves = moves
        self._cuts: dict[str, list[Cut]] = defaultdict(list)
        self._pointers: list[tuple[int, str, int]] = []  # where .debug_info has an offset into which section
        self._lists: set[tuple[str, int]] = set()

    def start(self, address: int) -> int:
        """Linkers give discarded code addresses that are in no section."""
        return self._moves.moved(address) if self._moves.holds(address) else address

    def end(self, address: int) -> int:
        return self._moves.moved(address, Rank.PADDING) if self._moves.holds(address) else address

    def length(self, start: int, length: int) -> int:
        return self.end(start + length) - self.start(start) if length and self._moves.holds(start) else length

    def run(self, code: CodeObject) -> None:
        sections = self._sections
        if sections[".debug_info"]:
            for unit in DebugInfo(code.elf, Tables(code.elf, Layout(code.elf))).dwarf.iter_CUs():
                self._entries(unit)
        for cursor, end in _units(sections[".debug_line"]):
            self._lines(cursor, end)
        for cursor, end in _units(sections[".debug_addr"]):
            cursor.skip(4)  # the version, and the sizes of an address and of a segment
            while cursor.position < end:
                cursor.put(8, self.start(cursor.number(8)))
        for cursor, end in _units(sections[".debug_aranges"]):
            cursor.skip(12)  # the header and its padding
            while cursor.position < end:
                self._start_and_length(cursor)
        for cursor, _ in _units(sections[".debug_frame"]):
            if cursor.number(4) != _CIE_ID:
                self._start_and_length(cursor)
        for name, cuts in self._cuts.items():
            self._resize(name, Splice(cuts))

    def _start_and_length(self, cursor: _Cursor) -> None:
        cursor.put(8, self.start(start := cursor.number(8)))
        cursor.put(8, self.length(start, cursor.number(8)))

    def _resize(self, name: str, splice: Splice) -> None:
        data = self._sections[name]
        for cursor, end in _units(data):
            cursor.put(4, splice.moved(end) - splice.moved(cursor.position))
            if name != ".debug_line":
                cursor.skip(4)  # the version, and the sizes of an address and of a segment
                count = cursor.number(4)  # of the offsets of lists, which follow
                base = cursor.position
                for _ in range(count):
                    cursor.put(4, splice.moved(base + cursor.number(4)) - splice.moved(base))
        data[:] = splice.apply(data)
        for offset, section, value in self._pointers:
            if section == name:
                _Cursor(self._sections[".debug_info"], offset + 4).put(4, splice.moved(value))

    def _entries(self, unit: Any) -> None:
        info = self._sections[".debug_info"]
        top = unit.get_top_DIE().attributes
        base = top["DW_AT_low_pc"].value if "DW_AT_low_pc" in top else 0
        table = top["DW_AT_addr_base"].value if "DW_AT_addr_base" in top else 0
        for die in unit.iter_DIEs():
            for name, attribute in die.attributes.items():
                form = attribute.form
                value = attribute.value
                offset = attribute.offset
                if form == "DW_FORM_addr":
                    moved = self.end(value) if name == "DW_AT_high_pc" else self.start(value)
                    _Cursor(info, offset + 8).put(8, moved)
                elif name == "DW_AT_high_pc" and form in _SIZES:
                    length = self.length(die.attributes["DW_AT_low_pc"].value, value)
                    _Cursor(info, offset + _SIZES[form]).put(_SIZES[form], length)
                elif name in _OFFSETS:
                    self._pointers.append((offset, _OFFSETS[name], value))
                elif name in _LOCATIONS and isinstance(value, list):
                    if value[:1] == [_OP_ADDR] and form in ("DW_FORM_exprloc", "DW_FORM_block1"):
                        cursor = _Cursor(info, offset + 2)  # past the length and the opcode
                        cursor.put(8, self.start(cursor.number(8)))
                elif name == "DW_AT_ranges" or name in _LOCATIONS:
                    self._list(attribute, name != "DW_AT_ranges", unit["version"], base, table)

    def _list(self, attribute: Any, located: bool, version: int, base: int, table: int) -> None:
        """A list of ranges, or if `located` one with an expression after each range."""
        if version > 4:
            name = ".debug_loclists" if located else ".debug_rnglists"
        else:
            name = ".debug_loc" if located else ".debug_ranges"
        if attribute.form == "DW_FORM_sec_offset":
            self._pointers.append((attribute.offset, name, attribute.value))
        if (name, attribute.value) in self._lists:
            return
        self._lists.add((name, attribute.value))
        cursor = _Cursor(self._sections[name], attribute.value)
        if version > 4:
            self._new_list(name, cursor, base, table, located)
            return
        while (pair := (cursor.number(8), cursor.number(8))) != (0, 0):
            first, last = pair
            if first == _ALL_ONES:  # the second is a new base
                base = last
                cursor.put(8, self.start(base))
                continue
            first, last = self._pair(base, first, last)
            cursor.put(16, first | last << 64)
            if located:
                cursor.skip(cursor.number(2))

    def _pair(self, base: int, first: int, last: int) -> tuple[int, int]:
        """A range that is given as two offsets from a base."""
        start = self.start(base + first) - self.start(base)
        return start, start + self.length(base + first, last - first)

    def _new_list(self, name: str, cursor: _Cursor, base: int, table: int, located: bool) -> None:
        """A list as DWARF 5 writes it. `table` is where the unit's addresses start in .debug_addr."""

        def indexed() -> int:
            return _Cursor(self._sections[".debug_addr"], table + 8 * cursor.leb()).number(8)

        def replace(offset: int, data: bytes) -> None:
            self._cuts[name].append(Cut(offset, Rank.ITSELF, data, cursor.position - offset))

        while (kind := (_LOCATION_KINDS if located else _RANGE_KINDS)[cursor.number(1)]) != "end":
            offset = cursor.position
            start = 0
            if kind == "pair":
                replace(offset, b"".join(map(_leb, self._pair(base, cursor.leb(), cursor.leb()))))
            elif kind.startswith(("basex", "startx")):
                start = indexed()
            elif kind != "default":
                cursor.put(8, self.start(start := cursor.number(8)))
            if kind.startswith("base"):
                base = start
                continue
            if kind.endswith("_length"):
                replace(cursor.position, _leb(self.length(start, cursor.leb())))
            elif kind == "startx_endx":
                cursor.leb()
            elif kind == "start_end":
                cursor.put(8, self.end(cursor.number(8)))
            if located:
                cursor.skip(cursor.leb())

    def _lines(self, cursor: _Cursor, end: int) -> None:
        """Only the steps of the address change. Added instructions get the line of the one they are for."""
        program, unit, line_range, first_special, operands = _line_header(cursor)
        cursor.position = program
        address = 0  # as the old program has it
        written = 0  # as the new one does
        while (offset := cursor.position) < end:
            opcode = cursor.number(1)
            step = 0
            rest = b""  # what the opcode does besides stepping
            if opcode >= first_special:
                steps, line = divmod(opcode - first_special, line_range)
                step = steps * unit
                rest = bytes([first_special + line])
            elif opcode == _EXTENDED:
                length = cursor.leb()
                following = cursor.position + length
                extended = cursor.number(1)
                if extended == _SET_ADDRESS:
                    address = cursor.number(8)
                    written = self.start(address)
                    cursor.put(8, written)
                elif extended == _END_SEQUENCE:
                    address = written = 0
                cursor.position = following
            elif opcode == _ADVANCE_PC:
                step = cursor.leb() * unit
            elif opcode == _CONST_ADD_PC:
                step = (_LAST_SPECIAL - first_special) // line_range * unit
            elif opcode == _FIXED_ADVANCE_PC:
                step = cursor.number(2)
            else:
                for _ in range(operands[opcode]):
                    cursor.leb()
            if step:
                address += step
                ends = not rest and cursor.data.startswith(_ENDS_SEQUENCE, cursor.position)
                wanted = (self.end if ends else self.start)(address) - written
                if wanted != step and self._moves.holds(address - step):
                    data = bytes([_ADVANCE_PC]) + _leb(wanted // unit) + rest
                    self._cuts[".debug_line"].append(Cut(offset, Rank.ITSELF, data, cursor.position - offset))
                    step = wanted
                written += step
