"""Computes an integer value from what is known about its externals, without building any new nodes.

It extends the folding that is done as a graph is built. A caller may have abstract values of its own beside
numbers, such as pointers, and then says what operations do to those.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from wavetank.lanes.kinds import Op
from wavetank.lanes.types import Type
from wavetank.lanes.value import FOLD, Value

Abstract = TypeVar("Abstract")

# The ops that are not folded as a graph is built. Each takes the result's type, then its arguments' numbers.
_LATE_FOLD: dict[Op, Callable[..., int]] = {
    Op.VIEW: lambda type, a: a,
    Op.CONVERT: lambda type, a: a,
    Op.JOIN: lambda type, low, high: high << 32 | low,
    Op.LOW: lambda type, a: a,
    Op.HIGH: lambda type, a: a >> 32,
    Op.ABS: lambda type, a: abs(a),
    Op.MIN: lambda type, a, b: min(a, b),
    Op.MAX: lambda type, a, b: max(a, b),
    Op.COUNT_ONES: lambda type, a: (a & type.ones).bit_count(),
    Op.TRAILING_ZEROS: lambda type, a: (a & -a).bit_length() - 1 if a else type.bits,
}


def evaluate(
    value: Value,
    external: Callable[[Value], int | Abstract | None],
    combine: Callable[[Value, Sequence[int | Abstract]], int | Abstract | None] | None = None,
) -> int | Abstract | None:
    """A number in the range of the value's type, an abstract value, or None if it is unknown, as floats are.

    `external` evaluates an `External`. `combine` evaluates a node of which an argument is abstract.
    """
    if value.known is not None:
        return value.known
    op = value.op
    if op is Op.EXTERNAL:
        return external(value)
    if value.type.is_float:
        return None
    if op is Op.SELECT:
        condition, then, otherwise = value.args
        holds = evaluate(condition, external, combine)
        return evaluate(then if holds else otherwise, external, combine) if isinstance(holds, int) else None

    args = [evaluate(arg, external, combine) for arg in value.args]
    numbers = [arg for arg in args if isinstance(arg, int)]
    if len(numbers) == len(args):
        return _fold(op, value.type, numbers)
    if (decided := _decided_by_one(op, value.type, args)) is not None:
        return decided
    known = [arg for arg in args if arg is not None]
    return combine(value, known) if combine and len(known) == len(args) else None


def _fold(op: Op, type: Type, numbers: list[int]) -> int | None:
    if op in FOLD:
        return _wrapped(FOLD[op](*numbers), type)
    if op in _LATE_FOLD:
        return _wrapped(_LATE_FOLD[op](type, *numbers), type)
    return None


def _wrapped(number: int, type: Type) -> int:
    return (number - type.least & type.ones) + type.least


def _decided_by_one(op: Op, type: Type, args: Sequence[object]) -> int | None:
    """The result, if one argument settles it whatever the other is."""
    if op in (Op.AND, Op.MUL) and 0 in args:
        return 0
    if op in (Op.SHL, Op.SHR) and args[0] == 0:
        return 0
    if op is Op.OR and (ones := _wrapped(-1, type)) in args:
        return ones
    return None
