"""The lane operations that have no Python operator."""

from collections.abc import Sequence

from wavetank.lanes.kinds import Op
from wavetank.lanes.types import BOOL, Type
from wavetank.lanes.value import DotProduct, Lookup, Number, Value, constant

TRUE, FALSE = constant(1, BOOL), constant(0, BOOL)
_ALL_PICK_ZERO = 0x8080_8080  # the top bit of each of four selectors


def select(condition: Value, then: Number, otherwise: Number) -> Value:
    """At least one of the two choices must be a Value, to give the type."""
    if condition.type is not BOOL:
        raise TypeError(f"cannot select on {condition.type}")
    model = then if isinstance(then, Value) else otherwise
    assert isinstance(model, Value)
    then, otherwise = model.like(then), model.like(otherwise)
    if (known := condition.known) is not None:
        return then if known else otherwise
    return Value(Op.SELECT, model.type, (condition, then, otherwise))


def _apply(op: Op, first: Value, *others: Number) -> Value:
    return Value(op, first.type, (first, *map(first.like, others)))


def minimum(a: Value, b: Number) -> Value:
    """For floats, `b` unless `a < b`: no rule for NaNs or signed zeros is built in."""
    return select(a < b, a, b) if a.type.is_float else _apply(Op.MIN, a, b)


def maximum(a: Value, b: Number) -> Value:
    """For floats, `b` unless `a > b`."""
    return select(a > b, a, b) if a.type.is_float else _apply(Op.MAX, a, b)


def clip(value: Value, least: Number, greatest: Number) -> Value:
    """A NaN gives `least`."""
    return minimum(maximum(value, least), greatest)


def saturating_add(a: Value, b: Number) -> Value:
    return _apply(Op.SATURATING_ADD, a, b)


def saturating_sub(a: Value, b: Number) -> Value:
    return _apply(Op.SATURATING_SUB, a, b)


def count_ones(value: Value) -> Value:
    return _apply(Op.COUNT_ONES, value)


def leading_zeros(value: Value) -> Value:
    return _apply(Op.LEADING_ZEROS, value)


def trailing_zeros(value: Value) -> Value:
    return _apply(Op.TRAILING_ZEROS, value)


def reverse_bits(value: Value) -> Value:
    return _apply(Op.REVERSE_BITS, value)


def funnel_right(upper: Value, lower: Value, count: Number) -> Value:
    """The lower half of the two joined and shifted right by `count` modulo the width."""
    return _apply(Op.FUNNEL_RIGHT, upper, lower, count)


def dot_product(a: Value, b: Value, bits: int) -> Value:
    """The I32 sum of the products of two dwords' 4- or 8-bit fields, each extended as its dword is."""
    return DotProduct(a, b, bits)


def pick_bytes(dword: Value, selectors: Number) -> Value:
    """Each byte of `selectors` names a byte of the U32 by its low two bits, or zero by its top bit."""
    selectors = dword.like(selectors)
    if dword.known == 0 or (selectors & _ALL_PICK_ZERO).known == _ALL_PICK_ZERO:
        return dword.like(0)
    return _apply(Op.PICK_BYTES, dword, selectors)


def fma(a: Value, b: Number, c: Number) -> Value:
    return _apply(Op.FMA, a, b, c)


def sqrt(value: Value) -> Value:
    return _apply(Op.SQRT, value)


def floor(value: Value) -> Value:
    return _apply(Op.FLOOR, value)


def ceil(value: Value) -> Value:
    return _apply(Op.CEIL, value)


def trunc(value: Value) -> Value:
    return _apply(Op.TRUNC, value)


def round_even(value: Value) -> Value:
    return _apply(Op.ROUND_EVEN, value)


def copy_sign(magnitude: Value, sign: Value) -> Value:
    return _apply(Op.COPY_SIGN, magnitude, sign)


def is_nan(value: Value) -> Value:
    return value != value


def lookup(table: Sequence[int], index: Value, type: Type) -> Value:
    """The bits `table[index]`, or the last entry past the end."""
    return Lookup(type, minimum(index.bits, len(table) - 1), tuple(table))
