"""What one lane's registers hold along a run of instructions that has no other way in.

A value is worked out only when it is asked for, from the formula of the instruction that wrote it. It is a
number, a sum of unknowns, or the lane's bit of a mask. Sums are taken not to overflow.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from wavetank.analysis.blocks import Block, Exit
from wavetank.analysis.formulas import LANE_ID, Ballot, Register, formulas
from wavetank.analysis.modes import indexed
from wavetank.analysis.register_sets import EXEC_PAIR, VECTOR_REGISTERS
from wavetank.isa.instruction import Instruction
from wavetank.lanes import BOOL, Op, Value
from wavetank.lanes.evaluation import evaluate

_WORD = 0xFFFF_FFFF
_MOST_BLOCKS = 8
_DEEPEST = 12  # instructions that a value is followed back through


class Sum(Struct, frozen=True):
    """Each unknown is a register with the position of its last write, and has a factor."""

    factors: dict[tuple[int, int], int]
    constant: int = 0

    def plus(self, other: "Sum") -> "Sum":
        unknowns = self.factors.keys() | other.factors.keys()
        factors = {each: self.factors.get(each, 0) + other.factors.get(each, 0) for each in unknowns}
        left = {each: factor for each, factor in factors.items() if factor}
        return Sum(left, self.constant + other.constant)

    def times(self, number: int) -> "Sum":
        return Sum({each: factor * number for each, factor in self.factors.items()}, self.constant * number)


class _Mask(Struct, frozen=True):
    has_lane: bool


_Known = int | Sum | _Mask
_LANE = Sum({(-1, -1): 1})  # its number, which is in no register


class Given(NamedTuple):
    """That the lane is on at a position, and that a sum is in a range."""

    position: int
    sum: Sum
    least: int
    greatest: int


def steps_to(block: Block) -> list[tuple[int, Instruction]]:
    """The instructions of a block, with their addresses, after those that always run just before it."""
    steps = list(block)
    for _ in range(_MOST_BLOCKS):
        if block is block.function.entry or len(block.predecessors) != 1:
            break
        earlier = block.predecessors[0]
        if earlier.exit is not Exit.FLOW or any(indexed(each, earlier.mode) for each in earlier.instructions):
            break
        block = earlier
        steps = [*block, *steps]
    return steps


class Trail:
    """A position is an index into `steps`, and stands for the moment before that instruction."""

    def __init__(self, steps: Sequence[tuple[int, Instruction]], given: Given | None = None) -> None:
        self._instructions = [instruction for _, instruction in steps]
        self._given = given
        self._values: dict[tuple[int, int], _Known] = {}
        self._depth = 0

    def register(self, position: int, register: int) -> _Known:
        written = self._last_write(position, register)
        given = self._given
        if given and EXEC_PAIR >> register & 1 and written == self._last_write(given.position, register):
            return _Mask(has_lane=True)
        key = register, written
        if key not in self._values:
            result = self.result(written, register) if written >= 0 and self._depth < _DEEPEST else None
            self._values[key] = Sum({key: 1}) if result is None else result
        return self._values[key]

    def result(self, position: int, register: int) -> _Known | None:
        """What an instruction puts in a register."""
        value = formulas[self._instructions[position]].results.get(register)
        if value is None:
            return None
        self._depth += 1
        result = self._evaluate(position, value)
        self._depth -= 1
        return result

    def holds(self, position: int, condition: Value) -> bool | None:
        """Whether a condition in an instruction's formula holds in the lane, if that is known."""
        truth = self._evaluate(position, condition)
        return bool(truth) if isinstance(truth, int) else None

    def _last_write(self, position: int, register: int) -> int:
        """-1 if there is none. A change of EXEC counts for a VGPR, since the lane may have been off."""
        changes = 1 << register
        if changes & VECTOR_REGISTERS:
            changes |= EXEC_PAIR
        for earlier in reversed(range(position)):
            instruction = self._instructions[earlier]
            if instruction.writes & changes or "relative" in instruction.opcode.traits:
                return earlier
        return -1

    def _evaluate(self, position: int, value: Value) -> _Known | None:
        return evaluate(value, partial(self._external, position), self._combine)

    def _external(self, position: int, value: Value) -> _Known | None:
        if isinstance(value, Register):
            return self.register(position, value.index)
        if isinstance(value, Ballot):
            truth = self.holds(position, value.args[0])
            return None if truth is None else _Mask(truth)
        return _LANE if value is LANE_ID else None

    def _combine(self, value: Value, args: Sequence[_Known]) -> _Known | None:
        if args[0] is _LANE:  # a formula widens it, and cuts it to the size of the wave
            cuts_nothing = value.op is Op.AND and args[1] == value.type.bits - 1
            return _LANE if value.op is Op.CONVERT or cuts_nothing else None
        if any(isinstance(each, _Mask) for each in args):
            return _on_masks(value, args)
        if any(each.type.bits != 32 for each in value.args):
            return None
        sums = [each if isinstance(each, Sum) else _as_sum(each) for each in args]
        match value.op, sums:
            case Op.VIEW | Op.CONVERT, [only] if value.type.bits == 32:
                return only
            case Op.ADD, [first, second]:
                return first.plus(second)
            case Op.SUB, [first, second]:
                return first.plus(second.times(-1))
            case Op.MUL, [first, second] if not second.factors:
                return first.times(second.constant)
            case Op.SHL, [first, second] if not second.factors:
                return first.times(1 << (second.constant & 31))
            case Op.LT | Op.LE | Op.EQ | Op.NE, [first, second]:
                return self._compare(value, first, second)
        return None

    def _compare(self, comparison: Value, first: Sum, second: Sum) -> int | None:
        left = self._range(first)
        right = self._range(second)
        type = comparison.args[0].type
        if not (left and right) or min(left[0], right[0]) < type.least:
            return None
        if comparison.op in (Op.EQ, Op.NE):
            are_apart = left[-1] < right[0] or right[-1] < left[0]
            return int(comparison.op is Op.NE) if are_apart else None
        allowance = int(comparison.op is Op.LE)
        if left[-1] < right[0] + allowance:
            return 1
        return 0 if left[0] >= right[-1] + allowance else None

    def _range(self, wanted: Sum) -> range | None:
        """The values of a constant, or of an index from which the given sum could be made."""
        if not wanted.factors:
            return range(wanted.constant, wanted.constant + 1)
        given = self._given
        if not given:
            return None
        unknown, factor = next(iter(wanted.factors.items()))
        scale = given.sum.factors.get(unknown, 0) // factor if factor else 0
        rest = given.sum.plus(wanted.times(-scale))
        if not scale or rest.factors:
            return None
        ends = given.least - rest.constant, given.greatest - rest.constant
        low, high = ends if scale > 0 else reversed(ends)
        return range(-(-low // scale), high // scale + 1)


def _as_sum(number: _Known) -> Sum:
    """Adding a word with its top bit set is how code subtracts."""
    assert isinstance(number, int)
    return Sum({}, (number + (1 << 31) & _WORD) - (1 << 31))


def _on_masks(value: Value, args: Sequence[_Known]) -> _Known | None:
    """What an operation gives when an argument is a mask."""
    match value.op, args:
        case Op.VIEW | Op.LOW | Op.HIGH, [mask]:
            return mask
        case Op.JOIN, [low, high] if low == high:
            return low
        case Op.SHR, [_Mask(has_lane), count] if count is _LANE:
            return int(has_lane)  # formulas keep only the lowest bit of this
    if value.type is BOOL:
        return None
    bits = [_lane_bit(each, value.type.ones) for each in args]
    if value.op is Op.AND and False in bits:
        return _Mask(has_lane=False)
    if value.op is Op.OR and True in bits:
        return _Mask(has_lane=True)
    if None in bits or value.op not in (Op.AND, Op.OR, Op.XOR):
        return None
    return _Mask(bits[0] != bits[1] if value.op is Op.XOR else bool(bits[0]))


def _lane_bit(mask: _Known, ones: int) -> bool | None:
    if isinstance(mask, _Mask):
        return mask.has_lane
    return bool(mask) if mask in (0, ones) else None
