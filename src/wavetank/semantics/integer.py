"""The vector ALU's integer arithmetic.

Each operation is a function of its sources, under a decorator that names it and gives its types.
Sixteen-bit values are worked on as 32-bit ones, which is how their lanes sit in host vectors.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from wavetank.lanes import (
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    Type,
    Value,
    clip,
    maximum,
    minimum,
    saturating_add,
    saturating_sub,
    select,
    split,
)
from wavetank.semantics import bits
from wavetank.semantics.compares import holds
from wavetank.semantics.execution import Execution
from wavetank.semantics.registry import Decorator, defines, family, formula

Function: TypeAlias = Callable[..., Value]
Clamp: TypeAlias = Callable[[Function, Sequence[Value], Type], Value]  # the result when the clamp bit is set


def _promoted(value: Value) -> Value:
    return value.to(I32 if value.type.signed else U32) if value.type.bits < 32 else value


def saturates(function: Function, sources: Sequence[Value], result: Type) -> Value:
    """For a function whose exact result fits 64 bits."""
    wide = U64 if result is U32 else I64
    return clip(function(*(source.to(wide) for source in sources)), result.least, result.greatest)


def _rectifies(function: Function, sources: Sequence[Value], result: Type) -> Value:
    """For operations in which the clamp bit turns a negative result into zero."""
    return maximum(function(*sources), 0)


class Signature(NamedTuple):
    """The types of an operation whose result and sources do not all have the same."""

    result: Type
    sources: tuple[Type, ...]


def _evaluate(x: Execution, function: Function, clamp: Clamp | None, result: Type, *sources: Value) -> Value:
    promoted = list(map(_promoted, sources))
    if clamp and x.field("clamp"):
        return clamp(function, promoted, result).to(result)
    return function(*promoted).to(result)


def _apply(clamp: Clamp | None, function: Function, types: Type | Signature, x: Execution) -> None:
    result, sources = types if isinstance(types, Signature) else (types, types)
    x.write("vdst", _evaluate(x, function, clamp, result, *x.sources(sources)))


def _apply_to_halves(clamp: Clamp | None, function: Function, type: Type, x: Execution) -> None:
    lows, highs = zip(*(x.packed(position, type) for position in range(x.source_count)), strict=True)
    low = _evaluate(x, function, clamp, type, *lows)
    high = _evaluate(x, function, clamp, type, *highs)
    x.write_packed("vdst", low, high)


def lanewise(*, clamp: Clamp | None = None, **types: Type | Signature) -> Decorator:
    """Defines operations by a function of their sources. Without `clamp`, they ignore the clamp bit."""
    return formula(partial(_apply, clamp), types)


def pairwise(*, clamp: Clamp | None = None, **types: Type) -> Decorator:
    """The same for packed operations, which apply the function to the low halves and to the high halves."""
    return formula(partial(_apply_to_halves, clamp), types)


# Sums


def _limited_sum(type: Type, a: Value, b: Value) -> Value:
    """The sum, kept within the range of `type`. The values may have been promoted from it."""
    return saturating_add(a, b) if type.bits > 16 else clip(a + b, type.least, type.greatest)


def _limited_difference(type: Type, a: Value, b: Value) -> Value:
    return saturating_sub(a, b) if type is not I16 else clip(a - b, type.least, type.greatest)


@lanewise(
    v_add_i16=I16,
    v_add_u16=U16,
    v_add_i32=I32,
    v_add_u32=U32,
    v_add_nc_u16=U16,
    v_add_nc_u64=U64,
    clamp=lambda _, sources, type: _limited_sum(type, *sources),
)
@pairwise(v_pk_add_i16=I16, v_pk_add_u16=U16, clamp=lambda _, sources, type: _limited_sum(type, *sources))
def _add(a: Value, b: Value) -> Value:
    return a + b


@lanewise(
    v_sub_i16=I16,
    v_sub_u16=U16,
    v_sub_i32=I32,
    v_sub_u32=U32,
    v_sub_nc_u16=U16,
    v_sub_nc_u64=U64,
    clamp=lambda _, sources, type: _limited_difference(type, *sources),
)
@pairwise(
    v_pk_sub_i16=I16, v_pk_sub_u16=U16, clamp=lambda _, sources, type: _limited_difference(type, *sources)
)
def _subtract(a: Value, b: Value) -> Value:
    return a - b


@lanewise(
    v_subrev_u16=U16,
    v_subrev_u32=U32,
    clamp=lambda _, sources, type: _limited_difference(type, *reversed(sources)),
)
def _subtract_reversed(a: Value, b: Value) -> Value:
    return b - a


@lanewise(v_add3_u32=U32)
def _add_three(a: Value, b: Value, c: Value) -> Value:
    return a + b + c


@lanewise(v_xad_u32=U32)
def _xor_add(a: Value, b: Value, c: Value) -> Value:
    return (a ^ b) + c


@lanewise(v_add_lshl_u32=U32)
def _add_shift(a: Value, b: Value, count: Value) -> Value:
    return (a + b) << count


@lanewise(v_lshl_add_u32=U32)
def _shift_add(a: Value, count: Value, c: Value) -> Value:
    return (a << count) + c


@lanewise(v_lshl_add_u64=Signature(U64, (U64, U32, U64)))
def _shift_add_64(a: Value, count: Value, c: Value) -> Value:
    """Counts over four act as zero."""
    return (a << select(count & 7 > 4, 0, count & 7)) + c


def _write_with_carry(x: Execution, result: Value, carry: Value, clamped: int) -> None:
    """With the clamp bit, a carry out makes the result `clamped`."""
    x.write("vdst", select(carry, clamped, result) if x.field("clamp") else result)
    x.write_mask("sdst", carry)


@defines("v_add_co_u32")
def _add_carry_out(x: Execution) -> None:
    _write_with_carry(x, *bits.add(x.src(0, U32), x.src(1, U32)), clamped=U32.greatest)


@defines("v_addc_u32")
def _add_carry_in_and_out(x: Execution) -> None:
    total, carry = bits.add_with_carry(x.src(0, U32), x.src(1, U32), x.read_mask("src2"))
    _write_with_carry(x, total, carry, clamped=U32.greatest)


@family(v_sub_co_u32=("src0", "src1"), v_subrev_co_u32=("src1", "src0"))
def _subtract_borrow_out(minuend: str, subtrahend: str, x: Execution) -> None:
    _write_with_carry(x, *bits.subtract(x.read(minuend, U32), x.read(subtrahend, U32)), clamped=0)


@family(v_subb_u32=("src0", "src1"), v_subbrev_u32=("src1", "src0"))
def _subtract_borrow_in_and_out(minuend: str, subtrahend: str, x: Execution) -> None:
    a, b = x.read(minuend, U32), x.read(subtrahend, U32)
    _write_with_carry(x, *bits.subtract_with_borrow(a, b, x.read_mask("src2")), clamped=0)


# Products


@lanewise(v_mul_lo_i32=I32, v_mul_lo_u32=U32, v_mul_u64=U64)
@lanewise(v_mul_lo_u16=U16, clamp=saturates)
@pairwise(v_pk_mul_lo_u16=U16, clamp=saturates)
def _multiply(a: Value, b: Value) -> Value:
    return a * b


@lanewise(v_mul_hi_i32=I32, v_mul_hi_u32=U32)
def _multiply_high(a: Value, b: Value) -> Value:
    return bits.high_product(a, b)


@lanewise(v_mad_u32=U32)
@lanewise(
    v_mad_i16=I16,
    v_mad_u16=U16,
    v_mad_i32_i16=Signature(I32, (I16, I16, I32)),
    v_mad_u32_u16=Signature(U32, (U16, U16, U32)),
    clamp=saturates,
)
@pairwise(v_pk_mad_i16=I16, v_pk_mad_u16=U16, clamp=saturates)
def _multiply_add(a: Value, b: Value, c: Value) -> Value:
    return a * b + c


@lanewise(v_mul_i32_i24=I32, v_mul_u32_u24=U32, clamp=saturates)
def _multiply_24(a: Value, b: Value) -> Value:
    return a.field(0, 24) * b.field(0, 24)


@lanewise(v_mul_hi_i32_i24=I32, v_mul_hi_u32_u24=U32)
def _multiply_high_24(a: Value, b: Value) -> Value:
    return bits.high_product(a.field(0, 24), b.field(0, 24))


@lanewise(v_mad_i32_i24=I32, v_mad_u32_u24=U32, clamp=saturates)
def _multiply_add_24(a: Value, b: Value, c: Value) -> Value:
    return _multiply_24(a, b) + c


@family(v_mad_i64_i32=I32, v_mad_u64_u32=U32, v_mad_nc_i64_i32=I32, v_mad_nc_u64_u32=U32)
def _wide_multiply_add(type: Type, x: Execution) -> None:
    """The carry is bit 64 of the exact result, which for a signed one is its sign."""
    product = bits.widened(x.src(0, type)) * bits.widened(x.src(1, type))
    addend = x.src(2, product.type)
    total = product + addend
    x.write("vdst", saturating_add(product, addend) if x.field("clamp") else total)
    if "sdst" in x.operands:
        a, b, result = (split(value)[1].view(I32) for value in (product, addend, total))
        x.write_mask("sdst", (a & b | (a ^ b) & (result if type.signed else ~result)) < 0)


# Order


@lanewise(v_min_i16=I16, v_min_u16=U16, v_min_i32=I32, v_min_u32=U32)
@pairwise(v_pk_min_i16=I16, v_pk_min_u16=U16)
def _minimum(a: Value, b: Value) -> Value:
    return minimum(a, b)


@lanewise(v_min_i64=I64, v_min_u64=U64)
def _minimum_64(a: Value, b: Value) -> Value:
    return select(holds(operator.lt, a, b), a, b)


@lanewise(v_min3_i16=I16, v_min3_u16=U16, v_min3_i32=I32, v_min3_u32=U32)
@pairwise(v_pk_min3_i16=I16, v_pk_min3_u16=U16, clamp=_rectifies)
def _minimum_of_three(a: Value, b: Value, c: Value) -> Value:
    return minimum(minimum(a, b), c)


@lanewise(v_add_min_i32=I32, v_add_min_u32=U32, clamp=_rectifies)
def _add_minimum(a: Value, b: Value, c: Value) -> Value:
    return minimum(saturating_add(a, b), c)


@pairwise(v_pk_add_min_i16=I16, v_pk_add_min_u16=U16, clamp=_rectifies)
def _add_minimum_16(a: Value, b: Value, c: Value) -> Value:
    return minimum(_limited_sum(I16 if a.type.signed else U16, a, b), c)


@lanewise(v_max_i16=I16, v_max_u16=U16, v_max_i32=I32, v_max_u32=U32)
@pairwise(v_pk_max_i16=I16, v_pk_max_u16=U16)
def _maximum(a: Value, b: Value) -> Value:
    return maximum(a, b)


@lanewise(v_max_i64=I64, v_max_u64=U64)
def _maximum_64(a: Value, b: Value) -> Value:
    return select(holds(operator.lt, a, b), b, a)


@lanewise(v_max3_i16=I16, v_max3_u16=U16, v_max3_i32=I32, v_max3_u32=U32)
@pairwise(v_pk_max3_i16=I16, v_pk_max3_u16=U16, clamp=_rectifies)
def _maximum_of_three(a: Value, b: Value, c: Value) -> Value:
    return maximum(maximum(a, b), c)


@lanewise(v_add_max_i32=I32, v_add_max_u32=U32, clamp=_rectifies)
def _add_maximum(a: Value, b: Value, c: Value) -> Value:
    return maximum(saturating_add(a, b), c)


@pairwise(v_pk_add_max_i16=I16, v_pk_add_max_u16=U16, clamp=_rectifies)
def _add_maximum_16(a: Value, b: Value, c: Value) -> Value:
    return maximum(_limited_sum(I16 if a.type.signed else U16, a, b), c)


@lanewise(v_med3_i16=I16, v_med3_u16=U16, v_med3_i32=I32, v_med3_u32=U32)
def _median(a: Value, b: Value, c: Value) -> Value:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


@lanewise(v_maxmin_i32=I32, v_maxmin_u32=U32)
def _maximum_then_minimum(a: Value, b: Value, c: Value) -> Value:
    return minimum(maximum(a, b), c)


@lanewise(v_minmax_i32=I32, v_minmax_u32=U32)
def _minimum_then_maximum(a: Value, b: Value, c: Value) -> Value:
    return maximum(minimum(a, b), c)


# Conversions


def elements(word: Value, width: int) -> list[Value]:
    """The fields of a packed word, lowest first, extended as its type is."""
    return [word.field(first, width) for first in range(0, word.type.bits, width)]


def pack(values: Sequence[Value], width: int) -> Value:
    first, *others = (value.bits & (1 << width) - 1 for value in values)
    for position, value in enumerate(others, 1):
        first |= value << width * position
    return first


def _narrowed(type: Type, *values: Value) -> Value:
    return pack([clip(value, type.least, type.greatest) for value in values], type.bits)


_I4 = Type("i4", 4, signed=True)
_U4 = Type("u4", 4)


@lanewise(v_cvt_i32_i16=Signature(I32, (I16,)), v_cvt_u32_u16=Signature(U32, (U16,)))
def _extend(a: Value) -> Value:
    return a


@lanewise(v_cvt_pk_i16_i32=Signature(U32, (I32, I32)), v_cvt_pk_u16_u32=U32)
def _pack_16(a: Value, b: Value) -> Value:
    return _narrowed(I16 if a.type.signed else U16, a, b)


@lanewise(v_sat_pk_u8_i16=Signature(U16, (I32,)))
def _halves_to_bytes(a: Value) -> Value:
    return _narrowed(U8, *elements(a, 16))


@lanewise(v_sat_pk4_i4_i8=Signature(U16, (I32,)), v_sat_pk4_u4_u8=Signature(U16, (U32,)))
def _bytes_to_nibbles(a: Value) -> Value:
    return _narrowed(_I4 if a.type.signed else _U4, *elements(a, 8))


@lanewise(v_ashr_pk_i8_i32=Signature(U16, (I32, I32, U32)))
def _shift_to_signed_bytes(a: Value, b: Value, count: Value) -> Value:
    return _narrowed(I8, a >> count, b >> count)


@lanewise(v_ashr_pk_u8_i32=Signature(U16, (I32, I32, U32)))
def _shift_to_unsigned_bytes(a: Value, b: Value, count: Value) -> Value:
    return _narrowed(U8, a >> count, b >> count)
