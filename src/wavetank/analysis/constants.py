"""What scalar registers are known to hold: numbers, and pointers as a base and an offset.

Each instruction's formula is evaluated with numbers, and with three abstract values: the low word of a
pointer, its high word, and the carry between the two. So a pointer is followed through whatever instructions
copy it or add to it. Compilers spill scalars to the lanes of VGPRs, so those lanes are followed too.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from wavetank.analysis.blocks import Block, Exit, Function
from wavetank.analysis.formulas import Formula, OneLane, ProgramCounter, Register, Returned, formulas
from wavetank.analysis.register_sets import SCALAR_REGISTERS, members
from wavetank.analysis.solver import solve
from wavetank.isa.instruction import SCALARS, Instruction, Kind, Operand
from wavetank.lanes import U32, Op, Value, split
from wavetank.lanes.evaluation import evaluate

CODE = "code"  # the base of addresses in the code object
LINK = "return address"

_WORD = 0xFFFF_FFFF
_DWORD_ALIGNED = _WORD & ~3  # every base is aligned at least so far
_MOST_LANES = 64


class Pointer(NamedTuple):
    base: str  # CODE, or the name of an entry register such as kernarg_segment_ptr
    offset: int


class _Low(Struct, frozen=True):
    """The low word of a pointer, which depends on only 32 bits of the offset."""

    base: str
    offset: int


class _High(Struct, frozen=True):
    base: str
    offset: int


class _Carry(Struct, frozen=True):
    """1 if a low word wraps on the way up to `end` from `distance` below it, and otherwise 0.

    That is both the carry of the addition and the borrow of the subtraction that goes back.
    """

    end: _Low
    distance: int


_Known = int | _Low | _High | _Carry
_Place = int | tuple[int, int]  # a scalar register, or a VGPR and one of its lanes
Table = Callable[[int], int | None]  # the code address that is stored at an address


class Constants:
    """The known values at one place. `step` moves it past an instruction."""

    __slots__ = ("_table", "known", "values")

    def __init__(self, table: Table, values: dict[_Place, _Known] | None = None, known: int = 0) -> None:
        self._table = table
        self.values = values or {}  # only `step` and its helpers change them, to keep `known` right
        self.known = known  # a set of registers that includes all that anything is known about

    @classmethod
    def of_pointers(cls, table: Table, pointers: Mapping[int, Pointer]) -> "Constants":
        """`pointers` are by the first register of their pairs."""
        state = cls(table)
        for first, pointer in pointers.items():
            low, high = _words(pointer)
            state._set(first, low)
            state._set(first + 1, high)
        return state

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constants) and self.values == other.values

    def number(self, operand: Operand) -> int | None:
        """The value of a 32-bit operand."""
        if operand.kind in (Kind.CONSTANT, Kind.LITERAL, Kind.NULL):
            return operand.value & _WORD
        value = self.values.get(operand.index) if operand.kind is Kind.SCALAR else None
        return value if isinstance(value, int) else None

    def pointer(self, operand: Operand) -> Pointer | None:
        """What a register pair points to."""
        if operand.kind is not Kind.SCALAR:
            return None
        return _pointer(self.values.get(operand.index), self.values.get(operand.index + 1))

    def takes(self, address: int, branch: Instruction) -> bool | None:
        """Whether a conditional branch is taken, if that is known."""
        condition = formulas[branch].condition
        holds = None if condition is None else self._evaluate(address, condition)
        return bool(holds) if isinstance(holds, int) else None

    def copy(self) -> "Constants":
        return Constants(self._table, self.values.copy(), self.known)

    def join(self, other: "Constants") -> "Constants":
        if self == other:
            return self
        common = dict(self.values.items() & other.values.items())
        return Constants(self._table, common, self.known & other.known)

    def after(self, block: Block) -> "Constants":
        """The values once a block, and any call that ends it, has run from these."""
        state = self.copy()
        for address, instruction in block:
            if instruction.writes & (state.known | SCALAR_REGISTERS) or instruction.merges:
                state.step(address, instruction)
        if block.exit is Exit.CALL:
            state.forget_in_call(block.callee.clobbers if block.callee else -1)
        return state

    def step(self, address: int, instruction: Instruction) -> None:
        if self._may_learn_from(instruction):
            self._apply(address, formulas[instruction], instruction.writes)
        elif "relative" in instruction.opcode.traits and instruction.writes & SCALAR_REGISTERS:
            # M0 may move the destination to any later scalar register.
            self._forget(instruction.writes | -instruction.writes & SCALAR_REGISTERS)
        elif instruction.writes & self.known:
            self._forget(instruction.writes)

    def _may_learn_from(self, instruction: Instruction) -> bool:
        """Tracing takes time, so it is spared for instructions whose results could not be known."""
        traits = instruction.opcode.traits
        if "smem" in traits:
            # Calls get their targets from tables in the code object.
            base = instruction.operands.get("saddr")
            pointer = self.pointer(base) if base else None
            return pointer is not None and pointer.base == CODE and instruction.writes.bit_count() == 2
        if "salu" not in traits and not traits >= {"valu", "cross_lane"}:
            return False
        # A callee may do as it likes with its return address.
        if not instruction.writes or "call" in traits or "relative" in traits:
            return False
        return bool(instruction.reads & self.known) or not instruction.reads & ~instruction.merges

    def _apply(self, address: int, formula: Formula, written: int) -> None:
        results: dict[_Place, _Known | None] = {
            register: self._evaluate(address, value)
            for register, value in formula.results.items()
            if register < SCALARS
        }
        if write := formula.lane_write:
            lane = self._evaluate(address, write.lane)
            if isinstance(lane, int):
                results[write.register, lane] = self._evaluate(address, write.value)
                written &= ~(1 << write.register)
        self._forget(written)
        for place, value in results.items():
            self._set(place, value)

    def _evaluate(self, address: int, value: Value) -> _Known | None:
        return evaluate(value, partial(self._external, address), _on_pointers)

    def _external(self, address: int, value: Value) -> _Known | None:
        if isinstance(value, Register):
            return self.values.get(value.index)
        if isinstance(value, ProgramCounter):
            return _words(Pointer(CODE, address))[value.word]
        if isinstance(value, OneLane):
            source, lane = value.args
            number = self._evaluate(address, lane)
            if isinstance(source, Register) and isinstance(number, int):
                return self.values.get((source.index, number))
        if isinstance(value, Returned):
            return self._loaded(address, value)
        return None

    def _loaded(self, address: int, result: Returned) -> _Known | None:
        """One word of a code address, if a scalar load fetches one from the code object."""
        match result.arguments:
            case [Value() as source]:  # a load from a buffer has its range too
                pointer = _pointer(*(self._evaluate(address, word) for word in split(source)))
                stored = self._table(pointer.offset) if pointer and pointer.base == CODE else None
                return None if stored is None else _words(Pointer(CODE, stored))[result.word]
        return None

    def _set(self, place: _Place, value: _Known | None) -> None:
        if value is None:
            self.values.pop(place, None)
        else:
            self.values[place] = value
            self.known |= 1 << _register(place)

    def _forget(self, registers: int) -> None:
        registers &= self.known
        self.known ^= registers
        for register in members(registers):
            if register < SCALARS:
                self.values.pop(register, None)
            else:
                for lane in range(_MOST_LANES):
                    self.values.pop((register, lane), None)

    def forget_in_call(self, clobbered: int) -> None:
        """Code addresses are kept: a program that calls one later has seen to it that they survive."""
        for place, value in list(self.values.items()):
            is_code = isinstance(value, _Low | _High) and value.base in (CODE, LINK)
            if clobbered >> _register(place) & 1 and not is_code:
                del self.values[place]


def _register(place: _Place) -> int:
    return place if isinstance(place, int) else place[0]


def _low(base: str, offset: int) -> _Low:
    return _Low(base, offset & _WORD)


def _high(base: str, offset: int) -> _High:
    """The offset wraps as a signed 64-bit number."""
    return _High(base, (offset + (1 << 63)) % (1 << 64) - (1 << 63))


def _words(pointer: Pointer) -> tuple[_Low, _High]:
    return _low(*pointer), _high(*pointer)


def _pointer(low: _Known | None, high: _Known | None) -> Pointer | None:
    if isinstance(high, _High) and low == _low(high.base, high.offset):
        return Pointer(high.base, high.offset)
    return None


def _on_pointers(value: Value, args: Sequence[_Known]) -> _Known | None:
    """What an operation gives when an argument is part of a pointer."""
    match value.op, args:
        case Op.VIEW, [part]:
            return part
        case (Op.CONVERT, [_Carry() as carry]) | (Op.NE, [_Carry() as carry, 0]):
            return carry
        case Op.CONVERT, [_High() as high] if value.type.bits in (16, 32):
            # Addresses have 48 bits. gfx12 code extends the program counter's after s_getpc.
            return high
        case Op.AND, [_Low() as low, mask] if mask == _DWORD_ALIGNED and low.offset % 4 == 0:
            return low
        case (Op.ADD, [int(number), part]) | (Op.ADD, [part, int(number)]):
            return _moved(part, number)
        case Op.SUB, [part, int(number)]:
            return _moved(part, -number)
        case Op.LT, [_Low() as low, bound] if value.args[0].type is U32:
            return _carry(low, bound)
        case Op.ADD, [_High(base, offset), _Carry(end, distance)] if end == _low(base, offset + distance):
            return _high(base, offset + distance)
        case Op.SUB, [_High(base, offset), _Carry(end, distance)] if end == _low(base, offset):
            return _high(base, offset - distance)
    return None


def _moved(part: _Known, number: int) -> _Known | None:
    if isinstance(part, _Low):
        return _low(part.base, part.offset + number)
    if isinstance(part, _High):
        return _high(part.base, part.offset + (number << 32))
    return None


def _carry(low: _Low, bound: _Known) -> _Carry | None:
    """`low < bound`. A sum has wrapped if it is below either of its terms."""
    if isinstance(bound, int):
        return _Carry(low, bound)
    if isinstance(bound, _Low) and bound.base == low.base:
        return _Carry(low, low.offset - bound.offset & _WORD)
    return None


def constants(function: Function, start: Constants) -> dict[Block, Constants]:
    """The values on entering each block. Copy one before stepping it."""

    def flow(block: Block, state: Constants) -> Iterator[tuple[Block, Constants]]:
        state = state.after(block)
        for successor in block.successors:
            yield successor, state

    return solve({function.entry: start}, flow, Constants.join) if function.entry else {}
