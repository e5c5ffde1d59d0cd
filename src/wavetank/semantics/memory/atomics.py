"""What each atomic does to memory, whichever kind of instruction asks for it.

An update is a function from the old contents and the instruction's data to the new contents. The flat,
buffer, scalar and LDS modules name their atomic instructions, each with an `Atomic` made here.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from wavetank.lanes import SIGNED, Value, join, maximum, minimum, saturating_sub, select, split
from wavetank.semantics.access import Space
from wavetank.semantics.execution import Execution
from wavetank.semantics.floats.arithmetic import Arithmetic, Nans
from wavetank.semantics.floats.formats import DOUBLE, SINGLE, Format
from wavetank.semantics.floats.updates import FloatAdd, FloatCompareSwap, FloatPick

Update: TypeAlias = Callable[..., Value]


class Atomic(NamedTuple):
    size: int  # bytes
    update: Callable[[Execution, Space], Update]  # what floats do depends on the chip, the mode and the space


# Integers


def integer(bits: int, update: Update) -> Atomic:
    return Atomic(bits // 8, lambda x, space: update)


def _signed(value: Value) -> Value:
    return value.view(SIGNED[value.type.bits])


def swap(old: Value, data: Value) -> Value:
    return data


def compare_swap(old: Value, data: Value, expected: Value) -> Value:
    return select(old == expected, data, old)


def add(old: Value, data: Value) -> Value:
    return old + data


def subtract(old: Value, data: Value) -> Value:
    return old - data


def subtract_reversed(old: Value, data: Value) -> Value:
    return data - old


def subtract_clamped(old: Value, data: Value) -> Value:
    return saturating_sub(old, data)


def subtract_if_enough(old: Value, data: Value) -> Value:
    return select(old >= data, old - data, old)


def subtract_or_add(old: Value, less: Value, more: Value) -> Value:
    return select(old >= less, old - less, old + more)


def signed_min(old: Value, data: Value) -> Value:
    return minimum(_signed(old), _signed(data))


def signed_max(old: Value, data: Value) -> Value:
    return maximum(_signed(old), _signed(data))


def unsigned_min(old: Value, data: Value) -> Value:
    return minimum(old, data)


def unsigned_max(old: Value, data: Value) -> Value:
    return maximum(old, data)


def bit_and(old: Value, data: Value) -> Value:
    return old & data


def bit_or(old: Value, data: Value) -> Value:
    return old | data


def bit_xor(old: Value, data: Value) -> Value:
    return old ^ data


def mask_or(old: Value, mask: Value, data: Value) -> Value:
    return old & ~mask | data


def increment(old: Value, limit: Value) -> Value:
    return select(old >= limit, 0, old + 1)


def decrement(old: Value, limit: Value) -> Value:
    return select((old == 0) | (old > limit), limit, old - 1)


def ordered_add(old: Value, data: Value) -> Value:
    """The turn wraps at a limit that the graphics driver sets. Twelve bits are assumed."""
    turn, total = split(old)
    mine, amount = split(data)
    return select(turn == mine, join(turn + 1 & 0xFFF, total + amount), old)


# Floats


def _follows_mode(x: Execution, space: Space) -> bool:
    """Whether MODE's denormal bits apply. From gfx12 on, a flat atomic ignores them even in LDS."""
    if x.target.has("gfx12-insts"):
        return "ds" in x.instruction.opcode.traits
    return space is Space.LDS or x.target.has("gfx10-insts")


def float_add(format: Format) -> Atomic:
    def update(x: Execution, space: Space) -> Update:
        inputs = outputs = False
        if space is Space.LDS and _follows_mode(x, space) and format is not DOUBLE:
            inputs = x.mode.flushes_inputs(format.bits)
            outputs = x.mode.flushes_outputs(format.bits)
        elif format is SINGLE and not x.target.has("memory-atomic-fadd-f32-denormal-support"):
            inputs = outputs = True
        return FloatAdd(Arithmetic(format, flushes_inputs=inputs, flushes_outputs=outputs))

    return Atomic(max(format.bits // 8, 4), update)


def _comparing(x: Execution, space: Space, format: Format) -> Arithmetic:
    flushes = _follows_mode(x, space) and x.mode.flushes_inputs(format.bits)
    nans = Nans.LOSE_QUIETED if x.target.has("gfx12-insts") else Nans.SIGNALLING_WIN
    return Arithmetic(format, flushes_inputs=flushes, nans=nans)


def _float_pick(format: Format, *, greater: bool) -> Atomic:
    return Atomic(
        format.bits // 8,
        lambda x, space: FloatPick(_comparing(x, space, format), greater, x.target.has("gfx12-insts")),
    )


def float_min(format: Format) -> Atomic:
    return _float_pick(format, greater=False)


def float_max(format: Format) -> Atomic:
    return _float_pick(format, greater=True)


def float_compare_swap(format: Format) -> Atomic:
    return Atomic(format.bits // 8, lambda x, space: FloatCompareSwap(_comparing(x, space, format)))
