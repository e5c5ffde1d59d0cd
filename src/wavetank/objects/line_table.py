"""Runs a DWARF line program. pyelftools reads its header, but takes twenty times as long over its rows."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

# The standard opcodes of DWARF 5, section 6.2.5.2, and the extended ones of 6.2.5.3.
EXTENDED = 0
COPY = 1
ADVANCE_PC = 2
ADVANCE_LINE = 3
SET_FILE = 4
SET_COLUMN = 5
NEGATE_STMT = 6
CONST_ADD_PC = 8
FIXED_ADVANCE_PC = 9
SET_PROLOGUE_END = 10

END_SEQUENCE = 1
SET_ADDRESS = 2

_LAST_OPCODE = 255

# Address, file, line, column, and whether it is a statement, ends the prologue and ends a sequence.
Row = tuple[int, int, int, int, bool, bool, bool]


def _number(stream: Iterator[int], signed: bool = False) -> int:
    """LEB128: seven bits in each byte, whose top bit says that more follow."""
    value = shift = 0
    for byte in stream:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value - (1 << shift) if signed and byte & 0x40 else value
        if shift > 128:
            break
    raise ValueError("a number in a line table has no end")


def _take(stream: Iterator[int], size: int) -> bytes:
    if len(data := bytes(islice(stream, size))) < size:
        raise ValueError("a line table is cut short")
    return data


def _advances(header: Any) -> list[tuple[int, int]]:
    """By opcode, how far a special one moves the address and the line. The standard ones have zeros."""
    advances = [(0, 0) for _ in range(header["opcode_base"])]
    for adjusted in range(_LAST_OPCODE + 1 - header["opcode_base"]):
        instructions, lines = divmod(adjusted, header["line_range"])
        advances.append((instructions * header["minimum_instruction_length"], header["line_base"] + lines))
    return advances


def rows(program: Any) -> Iterator[Row]:
    """Of a `LineProgram`, in its order. The state is in local variables, which are quickest."""
    header = program.header
    unit = header["minimum_instruction_length"]
    first_special = header["opcode_base"]
    advances = _advances(header)
    start = 0, 1, 1, 0, bool(header["default_is_stmt"]), False
    address, file, line, column, statement, ends_prologue = start
    program.stream.seek(program.program_start_offset)
    size = max(program.program_end_offset - program.program_start_offset, 0)
    data = program.stream.read(size)
    stream = iter(data)
    for opcode in stream:
        if opcode >= first_special or opcode == COPY:
            ahead, down = advances[opcode]
            address += ahead
            line += down
            yield address, file, line, column, statement, ends_prologue, False
            ends_prologue = False
        elif opcode == SET_COLUMN:
            column = _number(stream)
        elif opcode == ADVANCE_LINE:
            line += _number(stream, signed=True)
        elif opcode == SET_FILE:
            file = _number(stream)
        elif opcode == NEGATE_STMT:
            statement = not statement
        elif opcode == CONST_ADD_PC:
            ahead, _ = advances[_LAST_OPCODE]
            address += ahead
        elif opcode == ADVANCE_PC:
            address += _number(stream) * unit
        elif opcode == FIXED_ADVANCE_PC:
            address += int.from_bytes(_take(stream, 2), "little")
        elif opcode == SET_PROLOGUE_END:
            ends_prologue = True
        elif opcode == EXTENDED:
            extended = _take(stream, _number(stream))
            if extended[0] == SET_ADDRESS:
                address = int.from_bytes(extended[1:9], "little")
            elif extended[0] == END_SEQUENCE:
                yield address, file, line, column, False, False, True
                address, file, line, column, statement, ends_prologue = start
        else:  # one that tells us nothing, whose operands are skipped
            for _ in range(header["standard_opcode_lengths"][opcode - 1]):
                _number(stream)
    if len(data) < size:
        raise ValueError("a line table runs past the end of its section")
