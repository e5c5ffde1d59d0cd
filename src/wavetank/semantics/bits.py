"""Bit arithmetic that the scalar and the vector ALU share."""

from collections.abc import Iterator, Sequence

from wavetank.lanes import (
    I32,
    SIGNED,
    U32,
    UNSIGNED,
    Value,
    constant,
    funnel_right,
    leading_zeros,
    select,
    trailing_zeros,
)


def first_one(value: Value) -> Value:
    """Counting from the least significant bit, or -1."""
    return select(value == 0, -1, trailing_zeros(value).to(I32))


def last_one(value: Value) -> Value:
    """Counting from the most significant bit, or -1."""
    return select(value == 0, -1, leading_zeros(value).to(I32))


def last_unlike_sign(value: Value) -> Value:
    return last_one((value ^ value >> value.type.bits - 1).bits)


def low_ones(like: Value, count: Value) -> Value:
    """A mask of `count` bits, modulo the width."""
    return (like.like(1) << count) - 1


def extract(value: Value, first: Value, count: Value) -> Value:
    """`count` bits from bit `first` up, both modulo the width, extended as the value's type is."""
    count = count.bits & value.type.bits - 1
    if not value.type.signed:
        return value >> first & low_ones(value, count)
    # Shifts are modulo the width, so one by -count takes the field to the top, and the next extends its sign.
    return select(count == 0, 0, value >> first << -count >> -count)


def unpack_fields(dwords: Sequence[Value], size: int, count: int, start: int = 0) -> Iterator[Value]:
    """Fields of `size` bits, from bit `start` up and across dwords. Bits above each are left as they come."""
    for first in range(start, start + size * count, size):
        index, shift = divmod(first, 32)
        straddles = shift + size > 32
        yield funnel_right(dwords[index + 1], dwords[index], shift) if straddles else dwords[index] >> shift


def pack_fields(fields: Sequence[Value], size: int) -> list[Value]:
    """The dwords that hold these, from bit 0 up. Each must have no bits above its `size`."""
    dwords = [constant(0, U32)] * ((size * len(fields) + 31) // 32)
    for position, field in enumerate(fields):
        index, shift = divmod(position * size, 32)
        dwords[index] |= field << shift
        if shift + size > 32:
            dwords[index + 1] |= field >> 32 - shift
    return dwords


def widened(value: Value) -> Value:
    """Twice as many bits."""
    return value.to((SIGNED if value.type.signed else UNSIGNED)[2 * value.type.bits])


def high_product(a: Value, b: Value) -> Value:
    return ((widened(a) * widened(b)).bits >> 32).to(U32)


def add_with_carry(a: Value, b: Value, carry: Value) -> tuple[Value, Value]:
    partial = a + b
    total = partial + carry.to(U32)
    return total, (partial < a) | (total < partial)


def subtract_with_borrow(a: Value, b: Value, borrow: Value) -> tuple[Value, Value]:
    partial = a - b
    return partial - borrow.to(U32), (a < b) | borrow & (a == b)


def add(a: Value, b: Value) -> tuple[Value, Value]:
    """The sum, and the carry or, for signed values, the overflow."""
    total = a + b
    if a.type.signed:  # it overflows if its sign is unlike both of theirs
        return total, (total ^ a) & (total ^ b) < 0
    return total, total < a


def subtract(a: Value, b: Value) -> tuple[Value, Value]:
    """The difference, and the borrow or, for signed values, the overflow."""
    difference = a - b
    if a.type.signed:
        return difference, (a ^ b) & (a ^ difference) < 0
    return difference, a < b
