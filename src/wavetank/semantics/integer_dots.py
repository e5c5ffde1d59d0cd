"""Sums over the elements of packed integers: dot products and absolute differences."""

from functools import reduce
from operator import add
from typing import NamedTuple

from wavetank.lanes import (
    I16,
    I32,
    U16,
    U32,
    Type,
    Value,
    dot_product,
    funnel_right,
    maximum,
    minimum,
    saturating_add,
    select,
)
from wavetank.semantics.execution import Execution
from wavetank.semantics.integer import elements, lanewise, pack, saturates
from wavetank.semantics.registry import family


def _accumulate(x: Execution, value: Value, addend: Value) -> Value:
    return saturating_add(value, addend) if x.field("clamp") else value + addend


@family(v_dot2_i32_i16=(I16, I32), v_dot2c_i32_i16=(I16, I32), v_dot2_u32_u16=(U16, U32))
def _dot2(short: Type, type: Type, x: Execution) -> None:
    def dot(a_low: Value, a_high: Value, b_low: Value, b_high: Value, addend: Value) -> Value:
        return a_low * b_low + a_high * b_high + addend

    halves = *x.packed(0, short), *x.packed(1, short)
    sources = [*(half.to(type) for half in halves), x.src(2, type)]
    x.write("vdst", saturates(dot, sources, type).to(type) if x.field("clamp") else dot(*sources))


def _write_dot(x: Execution, width: int, a_type: Type, b_type: Type, result: Type) -> None:
    total = dot_product(x.dwords("src0")[0].view(a_type), x.dwords("src1")[0].view(b_type), width)
    x.write("vdst", _accumulate(x, total.view(result), x.dwords("src2")[0].view(result)))


@family(v_dot4_i32_i8=(8, I32), v_dot4c_i32_i8=(8, I32), v_dot4_u32_u8=(8, U32))
@family(v_dot8_i32_i4=(4, I32), v_dot8c_i32_i4=(4, I32), v_dot8_u32_u4=(4, U32))
def _dot(width: int, type: Type, x: Execution) -> None:
    _write_dot(x, width, type, type, type)


@family(v_dot4_i32_iu8=8, v_dot8_i32_iu4=4)
def _mixed_dot(width: int, x: Execution) -> None:
    """Here neg_lo says which sources are signed."""
    a_type = I32 if x.field("neg_lo") & 1 else U32
    b_type = I32 if x.field("neg_lo") & 2 else U32
    _write_dot(x, width, a_type, b_type, I32)


class _Sad(NamedTuple):
    """A kind of sum of absolute differences."""

    width: int  # of an element, or for the quad forms of a sum
    masked: bool = False
    shift: int = 0  # of the sum, before it is accumulated


def _distance(a: Value, b: Value, *, width: int = 8, masked: bool = False) -> Value:
    """The masked forms leave out the elements whose reference, in `b`, is zero."""
    gaps = []
    for value, reference in zip(elements(a, width), elements(b, width), strict=True):
        gap = maximum(value, reference) - minimum(value, reference)
        gaps.append(select(reference == 0, 0, gap) if masked else gap)
    return reduce(add, gaps)


@family(
    v_sad_u8=_Sad(8),
    v_sad_u16=_Sad(16),
    v_sad_u32=_Sad(32),
    v_sad_hi_u8=_Sad(8, shift=16),
    v_msad_u8=_Sad(8, masked=True),
)
def _sad(kind: _Sad, x: Execution) -> None:
    distance = _distance(x.src(0, U32), x.src(1, U32), width=kind.width, masked=kind.masked)
    x.write("vdst", _accumulate(x, distance << kind.shift, x.src(2, U32)))


@family(
    v_qsad_pk_u16_u8=_Sad(16), v_mqsad_pk_u16_u8=_Sad(16, masked=True), v_mqsad_u32_u8=_Sad(32, masked=True)
)
def _quad_sad(kind: _Sad, x: Execution) -> None:
    """Compares the reference with four windows a byte apart, each of which has its own sum."""
    low, high = x.dwords("src0")
    addends = [addend for dword in x.dwords("src2") for addend in elements(dword, kind.width)]
    sums = [
        _accumulate(x, _distance(funnel_right(high, low, 8 * n), x.src(1, U32), masked=kind.masked), addend)
        for n, addend in enumerate(addends)
    ]
    if kind.width == 16:
        sums = [minimum(value, U16.greatest) for value in sums] if x.field("clamp") else sums
        sums = [pack(sums[:2], 16), pack(sums[2:], 16)]
    x.write_dwords("vdst", sums)


@lanewise(v_lerp_u8=U32)
def _average(a: Value, b: Value, rounding: Value) -> Value:
    """Of each pair of bytes, all four at once: their common bits, half the others, and the half left over."""
    return (a & b) + ((a ^ b) >> 1 & 0x7F7F7F7F) + ((a ^ b) & rounding & 0x01010101)
