"""Multiply-adds and dot products whose sources are narrower than their arithmetic."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from wavetank.lanes import U32, Value, fma
from wavetank.semantics.execution import Execution
from wavetank.semantics.floats.approximations import note
from wavetank.semantics.floats.arithmetic import Arithmetic
from wavetank.semantics.floats.formats import BF8, BFLOAT, FP8, HALF, SINGLE, Format, decode
from wavetank.semantics.floats.operands import (
    apply_modifiers,
    packed_source,
    replace_part,
    source,
    write,
)
from wavetank.semantics.registry import family


def _with_abs_and_neg(x: Execution, position: int, bits: Value, format: Format) -> Value:
    """Where an operand is not a pair, neg_hi stands for abs."""
    absolute = bool(x.field("neg_hi") >> position & 1)
    negated = bool(x.field("neg_lo") >> position & 1)
    return apply_modifiers(bits, format, absolute=absolute, negated=negated)


class _Mix(NamedTuple):
    narrow: Format  # of the sources that are not single, and of a narrow result
    fused: bool = True
    half: int | None = None  # which half of the destination gets a narrow result; None for a single result


@family(
    v_fma_mix_f32=_Mix(HALF),
    v_fma_mix_f32_bf16=_Mix(BFLOAT),
    v_fma_mixlo_f16=_Mix(HALF, half=0),
    v_fma_mixlo_bf16=_Mix(BFLOAT, half=0),
    v_fma_mixhi_f16=_Mix(HALF, half=1),
    v_fma_mixhi_bf16=_Mix(BFLOAT, half=1),
    v_mad_mix_f32=_Mix(HALF, fused=False),
    v_mad_mixlo_f16=_Mix(HALF, fused=False, half=0),
    v_mad_mixhi_f16=_Mix(HALF, fused=False, half=1),
)
def _mix(kind: _Mix, x: Execution) -> None:
    """Each source is single, or either half of its register. A narrow result is rounded twice."""
    narrow, fused, half = kind

    def rules(format: Format) -> Arithmetic:
        return Arithmetic.of(x, format) if fused else Arithmetic.of(x, format).flushing

    def operand(position: int) -> Value:
        bits = x.dwords(f"src{position}")[0]
        format = SINGLE
        if x.field("op_sel_hi") >> position & 1:
            bits = bits >> 16 * (x.field("op_sel") >> position & 1)
            format = narrow
        return rules(format).load(_with_abs_and_neg(x, position, bits, format))

    a, b, c = map(operand, range(3))
    total = rules(SINGLE).fma(a, b, c) if fused else rules(SINGLE).mad(a, b, c)
    if half is None:
        write(x, rules(SINGLE).store(total), 32)
    else:
        replace_part(x, rules(narrow).store(total), 16, half)


def _dot(x: Execution, total: Value, a: Sequence[Value], b: Sequence[Value]) -> Value:
    note(x)
    for left, right in zip(a, b, strict=True):
        total = fma(left, right, total)
    return total


@family(
    v_dot2_f32_f16=(SINGLE, HALF),
    v_dot2_f32_bf16=(SINGLE, BFLOAT),
    v_dot2c_f32_f16=(SINGLE, HALF),
    v_dot2c_f32_bf16=(SINGLE, BFLOAT),
    v_dot2_f16_f16=(HALF, HALF),
    v_dot2_bf16_bf16=(BFLOAT, BFLOAT),
)
def _dot2(result: Format, format: Format, x: Execution) -> None:
    """No mode applies. The manuals say that CDNA flushes, but LLVM's hardware tests found only CDNA2 to."""
    is_cdna2 = x.target.has("gfx90a-insts") and not x.target.has("gfx940-insts")
    flushes = format is BFLOAT or is_cdna2
    factors = Arithmetic(format, flushes_inputs=flushes)
    modes = Arithmetic.of(x, result)
    clamps = modes.clamps and not x.target.has("gfx11-insts")
    sums = replace(modes.nearest, flushes_inputs=flushes, flushes_outputs=flushes, factor=1, clamps=clamps)
    a, b = ([factors.load(bits) for bits in packed_source(x, position, format)] for position in (0, 1))
    negated = bool(x.field("neg_lo") & 0b100)
    addend = apply_modifiers(source(x, 2, result), result, absolute=False, negated=negated)
    write(x, sums.store(_dot(x, sums.load(addend), a, b)), result.bits)


def _four_bytes(x: Execution, position: int, format: Format) -> list[Value]:
    return [decode(format, x.src(position, U32) >> first) for first in range(0, 32, 8)]


@family(
    v_dot4_f32_fp8_fp8=(FP8, FP8),
    v_dot4_f32_fp8_bf8=(FP8, BF8),
    v_dot4_f32_bf8_fp8=(BF8, FP8),
    v_dot4_f32_bf8_bf8=(BF8, BF8),
)
def _dot4(a_format: Format, b_format: Format, x: Execution) -> None:
    a, b = _four_bytes(x, 0, a_format), _four_bytes(x, 1, b_format)
    addend = _with_abs_and_neg(x, 2, x.dwords("src2")[0], SINGLE)
    write(x, _dot(x, decode(SINGLE, addend), a, b).bits, 32)
