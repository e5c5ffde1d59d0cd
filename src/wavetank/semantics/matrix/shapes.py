"""Every matrix operation's shape and element types. `instructions.multiply` defines them all from these."""

from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import TypeAlias

from wavetank.semantics.floats.formats import BF8, BFLOAT, DOUBLE, FP4, FP8, HALF, SINGLE, Format


@dataclass(frozen=True, slots=True)
class Integer:
    bits: int
    signed: bool = True


Element: TypeAlias = Format | Integer

INT4 = Integer(4)
INT8 = Integer(8)
INT32 = Integer(32)
XF32 = Format("xf32", 32, 8, 10, 127)  # a single's bits, of which only the upper nineteen count


class Unit(Enum):
    MFMA = "mfma"
    WMMA = "wmma"


@dataclass(frozen=True, slots=True)
class Shape:
    """D = A B + C for each of `blocks` independent products, where A is m by k and B is k by n."""

    unit: Unit
    m: int
    n: int
    k: int
    blocks: int
    a: Element | None  # None where the instruction's fields choose
    b: Element | None
    c: Element
    d: Element
    sparse: bool  # A holds two of every four along k
    scaled: int  # how many along k share a scale, or 0

    @property
    def stored_k(self) -> int:
        """How many elements of each row A holds."""
        return self.k // 2 if self.sparse else self.k


def _shape(
    unit: Unit,
    m: int,
    n: int,
    k: int,
    a: Element | None,
    b: Element | None,
    d: Element,
    *,
    c: Element | None = None,
    blocks: int = 1,
    sparse: bool = False,
    scaled: int = 0,
) -> Shape:
    """C has D's type unless it is given."""
    return Shape(unit, m, n, k, blocks, a, b, c or d, d, sparse, scaled)


_mfma = partial(_shape, Unit.MFMA)
_smfmac = partial(_shape, Unit.MFMA, sparse=True)
_wmma = partial(_shape, Unit.WMMA)
_swmmac = partial(_shape, Unit.WMMA, sparse=True)

# Each row: m, n and k, then the types of A, B and D.
SHAPES = {
    "v_mfma_f32_32x32x1f32": _mfma(32, 32, 1, SINGLE, SINGLE, SINGLE, blocks=2),
    "v_mfma_f32_16x16x1f32": _mfma(16, 16, 1, SINGLE, SINGLE, SINGLE, blocks=4),
    "v_mfma_f32_4x4x1f32": _mfma(4, 4, 1, SINGLE, SINGLE, SINGLE, blocks=16),
    "v_mfma_f32_32x32x2f32": _mfma(32, 32, 2, SINGLE, SINGLE, SINGLE),
    "v_mfma_f32_16x16x4f32": _mfma(16, 16, 4, SINGLE, SINGLE, SINGLE),
    "v_mfma_f32_16x16x8xf32": _mfma(16, 16, 8, XF32, XF32, SINGLE),
    "v_mfma_f32_32x32x4xf32": _mfma(32, 32, 4, XF32, XF32, SINGLE),
    "v_mfma_f64_16x16x4f64": _mfma(16, 16, 4, DOUBLE, DOUBLE, DOUBLE),
    "v_mfma_f64_4x4x4f64": _mfma(4, 4, 4, DOUBLE, DOUBLE, DOUBLE, blocks=4),
    "v_mfma_f32_32x32x4f16": _mfma(32, 32, 4, HALF, HALF, SINGLE, blocks=2),
    "v_mfma_f32_32x32x4bf16_1k": _mfma(32, 32, 4, BFLOAT, BFLOAT, SINGLE, blocks=2),
    "v_mfma_f32_16x16x4f16": _mfma(16, 16, 4, HALF, HALF, SINGLE, blocks=4),
    "v_mfma_f32_16x16x4bf16_1k": _mfma(16, 16, 4, BFLOAT, BFLOAT, SINGLE, blocks=4),
    "v_mfma_f32_4x4x4f16": _mfma(4, 4, 4, HALF, HALF, SINGLE, blocks=16),
    "v_mfma_f32_4x4x4bf16_1k": _mfma(4, 4, 4, BFLOAT, BFLOAT, SINGLE, blocks=16),
    "v_mfma_f32_32x32x8f16": _mfma(32, 32, 8, HALF, HALF, SINGLE),
    "v_mfma_f32_32x32x8bf16_1k": _mfma(32, 32, 8, BFLOAT, BFLOAT, SINGLE),
    "v_mfma_f32_16x16x16f16": _mfma(16, 16, 16, HALF, HALF, SINGLE),
    "v_mfma_f32_16x16x16bf16_1k": _mfma(16, 16, 16, BFLOAT, BFLOAT, SINGLE),
    "v_mfma_f32_32x32x2bf16": _mfma(32, 32, 2, BFLOAT, BFLOAT, SINGLE, blocks=2),
    "v_mfma_f32_16x16x2bf16": _mfma(16, 16, 2, BFLOAT, BFLOAT, SINGLE, blocks=4),
    "v_mfma_f32_4x4x2bf16": _mfma(4, 4, 2, BFLOAT, BFLOAT, SINGLE, blocks=16),
    "v_mfma_f32_32x32x4bf16": _mfma(32, 32, 4, BFLOAT, BFLOAT, SINGLE),
    "v_mfma_f32_16x16x8bf16": _mfma(16, 16, 8, BFLOAT, BFLOAT, SINGLE),
    "v_mfma_i32_32x32x4i8": _mfma(32, 32, 4, INT8, INT8, INT32, blocks=2),
    "v_mfma_i32_16x16x4i8": _mfma(16, 16, 4, INT8, INT8, INT32, blocks=4),
    "v_mfma_i32_4x4x4i8": _mfma(4, 4, 4, INT8, INT8, INT32, blocks=16),
    "v_mfma_i32_32x32x8i8": _mfma(32, 32, 8, INT8, INT8, INT32),
    "v_mfma_i32_16x16x16i8": _mfma(16, 16, 16, INT8, INT8, INT32),
    "v_mfma_i32_32x32x16i8": _mfma(32, 32, 16, INT8, INT8, INT32),
    "v_mfma_i32_16x16x32i8": _mfma(16, 16, 32, INT8, INT8, INT32),
    "v_mfma_f32_32x32x16_f16": _mfma(32, 32, 16, HALF, HALF, SINGLE),
    "v_mfma_f32_32x32x16_bf16": _mfma(32, 32, 16, BFLOAT, BFLOAT, SINGLE),
    "v_mfma_f32_32x32x16_fp8_fp8": _mfma(32, 32, 16, FP8, FP8, SINGLE),
    "v_mfma_f32_32x32x16_fp8_bf8": _mfma(32, 32, 16, FP8, BF8, SINGLE),
    "v_mfma_f32_32x32x16_bf8_fp8": _mfma(32, 32, 16, BF8, FP8, SINGLE),
    "v_mfma_f32_32x32x16_bf8_bf8": _mfma(32, 32, 16, BF8, BF8, SINGLE),
    "v_mfma_f32_16x16x32_f16": _mfma(16, 16, 32, HALF, HALF, SINGLE),
    "v_mfma_f32_16x16x32_bf16": _mfma(16, 16, 32, BFLOAT, BFLOAT, SINGLE),
    "v_mfma_f32_16x16x32_fp8_fp8": _mfma(16, 16, 32, FP8, FP8, SINGLE),
    "v_mfma_f32_16x16x32_fp8_bf8": _mfma(16, 16, 32, FP8, BF8, SINGLE),
    "v_mfma_f32_16x16x32_bf8_fp8": _mfma(16, 16, 32, BF8, FP8, SINGLE),
    "v_mfma_f32_16x16x32_bf8_bf8": _mfma(16, 16, 32, BF8, BF8, SINGLE),
    "v_mfma_i32_32x32x32_i8": _mfma(32, 32, 32, INT8, INT8, INT32),
    "v_mfma_i32_16x16x64_i8": _mfma(16, 16, 64, INT8, INT8, INT32),
    "v_mfma_f32_32x32x64_f8f6f4": _mfma(32, 32, 64, None, None, SINGLE),
    "v_mfma_f32_16x16x128_f8f6f4": _mfma(16, 16, 128, None, None, SINGLE),
    "v_mfma_scale_f32_32x32x64_f8f6f4": _mfma(32, 32, 64, None, None, SINGLE, scaled=32),
    "v_mfma_scale_f32_16x16x128_f8f6f4": _mfma(16, 16, 128, None, None, SINGLE, scaled=32),
    "v_smfmac_f32_32x32x16_f16": _smfmac(32, 32, 16, HALF, HALF, SINGLE),
    "v_smfmac_f32_32x32x16_bf16": _smfmac(32, 32, 16, BFLOAT, BFLOAT, SINGLE),
    "v_smfmac_f32_16x16x32_f16": _smfmac(16, 16, 32, HALF, HALF, SINGLE),
    "v_smfmac_f32_16x16x32_bf16": _smfmac(16, 16, 32, BFLOAT, BFLOAT, SINGLE),
    "v_smfmac_f32_32x32x32_f16": _smfmac(32, 32, 32, HALF, HALF, SINGLE),
    "v_smfmac_f32_32x32x32_bf16": _smfmac(32, 32, 32, BFLOAT, BFLOAT, SINGLE),
    "v_smfmac_f32_16x16x64_f16": _smfmac(16, 16, 64, HALF, HALF, SINGLE),
    "v_smfmac_f32_16x16x64_bf16": _smfmac(16, 16, 64, BFLOAT, BFLOAT, SINGLE),
    "v_smfmac_f32_32x32x32_fp8_fp8": _smfmac(32, 32, 32, FP8, FP8, SINGLE),
    "v_smfmac_f32_32x32x32_fp8_bf8": _smfmac(32, 32, 32, FP8, BF8, SINGLE),
    "v_smfmac_f32_32x32x32_bf8_fp8": _smfmac(32, 32, 32, BF8, FP8, SINGLE),
    "v_smfmac_f32_32x32x32_bf8_bf8": _smfmac(32, 32, 32, BF8, BF8, SINGLE),
    "v_smfmac_f32_16x16x64_fp8_fp8": _smfmac(16, 16, 64, FP8, FP8, SINGLE),
    "v_smfmac_f32_16x16x64_fp8_bf8": _smfmac(16, 16, 64, FP8, BF8, SINGLE),
    "v_smfmac_f32_16x16x64_bf8_fp8": _smfmac(16, 16, 64, BF8, FP8, SINGLE),
    "v_smfmac_f32_16x16x64_bf8_bf8": _smfmac(16, 16, 64, BF8, BF8, SINGLE),
    "v_smfmac_f32_32x32x64_fp8_fp8": _smfmac(32, 32, 64, FP8, FP8, SINGLE),
    "v_smfmac_f32_32x32x64_fp8_bf8": _smfmac(32, 32, 64, FP8, BF8, SINGLE),
    "v_smfmac_f32_32x32x64_bf8_fp8": _smfmac(32, 32, 64, BF8, FP8, SINGLE),
    "v_smfmac_f32_32x32x64_bf8_bf8": _smfmac(32, 32, 64, BF8, BF8, SINGLE),
    "v_smfmac_f32_16x16x128_fp8_fp8": _smfmac(16, 16, 128, FP8, FP8, SINGLE),
    "v_smfmac_f32_16x16x128_fp8_bf8": _smfmac(16, 16, 128, FP8, BF8, SINGLE),
    "v_smfmac_f32_16x16x128_bf8_fp8": _smfmac(16, 16, 128, BF8, FP8, SINGLE),
    "v_smfmac_f32_16x16x128_bf8_bf8": _smfmac(16, 16, 128, BF8, BF8, SINGLE),
    "v_smfmac_i32_32x32x32_i8": _smfmac(32, 32, 32, INT8, INT8, INT32),
    "v_smfmac_i32_16x16x64_i8": _smfmac(16, 16, 64, INT8, INT8, INT32),
    "v_smfmac_i32_32x32x64_i8": _smfmac(32, 32, 64, INT8, INT8, INT32),
    "v_smfmac_i32_16x16x128_i8": _smfmac(16, 16, 128, INT8, INT8, INT32),
    "v_wmma_f32_16x16x4_f32": _wmma(16, 16, 4, SINGLE, SINGLE, SINGLE),
    "v_wmma_f32_16x16x16_f16": _wmma(16, 16, 16, HALF, HALF, SINGLE),
    "v_wmma_f16_16x16x16_f16": _wmma(16, 16, 16, HALF, HALF, HALF),
    "v_wmma_f32_16x16x32_f16": _wmma(16, 16, 32, HALF, HALF, SINGLE),
    "v_wmma_f16_16x16x32_f16": _wmma(16, 16, 32, HALF, HALF, HALF),
    "v_wmma_f32_16x16x16_bf16": _wmma(16, 16, 16, BFLOAT, BFLOAT, SINGLE),
    "v_wmma_bf16_16x16x16_bf16": _wmma(16, 16, 16, BFLOAT, BFLOAT, BFLOAT),
    "v_wmma_f32_16x16x32_bf16": _wmma(16, 16, 32, BFLOAT, BFLOAT, SINGLE),
    "v_wmma_bf16_16x16x32_bf16": _wmma(16, 16, 32, BFLOAT, BFLOAT, BFLOAT),
    "v_wmma_bf16f32_16x16x32_bf16": _wmma(16, 16, 32, BFLOAT, BFLOAT, BFLOAT, c=SINGLE),
    "v_wmma_f32_16x16x16_fp8_fp8": _wmma(16, 16, 16, FP8, FP8, SINGLE),
    "v_wmma_f32_16x16x16_fp8_bf8": _wmma(16, 16, 16, FP8, BF8, SINGLE),
    "v_wmma_f32_16x16x16_bf8_fp8": _wmma(16, 16, 16, BF8, FP8, SINGLE),
    "v_wmma_f32_16x16x16_bf8_bf8": _wmma(16, 16, 16, BF8, BF8, SINGLE),
    "v_wmma_f32_16x16x64_fp8_fp8": _wmma(16, 16, 64, FP8, FP8, SINGLE),
    "v_wmma_f16_16x16x64_fp8_fp8": _wmma(16, 16, 64, FP8, FP8, HALF),
    "v_wmma_f32_16x16x64_fp8_bf8": _wmma(16, 16, 64, FP8, BF8, SINGLE),
    "v_wmma_f16_16x16x64_fp8_bf8": _wmma(16, 16, 64, FP8, BF8, HALF),
    "v_wmma_f32_16x16x64_bf8_fp8": _wmma(16, 16, 64, BF8, FP8, SINGLE),
    "v_wmma_f16_16x16x64_bf8_fp8": _wmma(16, 16, 64, BF8, FP8, HALF),
    "v_wmma_f32_16x16x64_bf8_bf8": _wmma(16, 16, 64, BF8, BF8, SINGLE),
    "v_wmma_f16_16x16x64_bf8_bf8": _wmma(16, 16, 64, BF8, BF8, HALF),
    "v_wmma_f32_16x16x128_fp8_fp8": _wmma(16, 16, 128, FP8, FP8, SINGLE),
    "v_wmma_f16_16x16x128_fp8_fp8": _wmma(16, 16, 128, FP8, FP8, HALF),
    "v_wmma_f32_16x16x128_fp8_bf8": _wmma(16, 16, 128, FP8, BF8, SINGLE),
    "v_wmma_f16_16x16x128_fp8_bf8": _wmma(16, 16, 128, FP8, BF8, HALF),
    "v_wmma_f32_16x16x128_bf8_fp8": _wmma(16, 16, 128, BF8, FP8, SINGLE),
    "v_wmma_f16_16x16x128_bf8_fp8": _wmma(16, 16, 128, BF8, FP8, HALF),
    "v_wmma_f32_16x16x128_bf8_bf8": _wmma(16, 16, 128, BF8, BF8, SINGLE),
    "v_wmma_f16_16x16x128_bf8_bf8": _wmma(16, 16, 128, BF8, BF8, HALF),
    "v_wmma_i32_16x16x16_iu8": _wmma(16, 16, 16, INT8, INT8, INT32),
    "v_wmma_i32_16x16x64_iu8": _wmma(16, 16, 64, INT8, INT8, INT32),
    "v_wmma_i32_16x16x16_iu4": _wmma(16, 16, 16, INT4, INT4, INT32),
    "v_wmma_i32_16x16x32_iu4": _wmma(16, 16, 32, INT4, INT4, INT32),
    "v_wmma_f32_16x16x128_f8f6f4": _wmma(16, 16, 128, None, None, SINGLE),
    "v_wmma_f32_32x16x128_f4": _wmma(32, 16, 128, FP4, FP4, SINGLE),
    "v_wmma_scale_f32_16x16x128_f8f6f4": _wmma(16, 16, 128, None, None, SINGLE, scaled=32),
    "v_wmma_scale_f32_32x16x128_f4": _wmma(32, 16, 128, FP4, FP4, SINGLE, scaled=32),
    "v_wmma_scale16_f32_16x16x128_f8f6f4": _wmma(16, 16, 128, None, None, SINGLE, scaled=16),
    "v_wmma_scale16_f32_32x16x128_f4": _wmma(32, 16, 128, FP4, FP4, SINGLE, scaled=16),
    "v_swmmac_f32_16x16x32_f16": _swmmac(16, 16, 32, HALF, HALF, SINGLE),
    "v_swmmac_f16_16x16x32_f16": _swmmac(16, 16, 32, HALF, HALF, HALF),
    "v_swmmac_f32_16x16x64_f16": _swmmac(16, 16, 64, HALF, HALF, SINGLE),
    "v_swmmac_f16_16x16x64_f16": _swmmac(16, 16, 64, HALF, HALF, HALF),
    "v_swmmac_f32_16x16x32_bf16": _swmmac(16, 16, 32, BFLOAT, BFLOAT, SINGLE),
    "v_swmmac_bf16_16x16x32_bf16": _swmmac(16, 16, 32, BFLOAT, BFLOAT, BFLOAT),
    "v_swmmac_f32_16x16x64_bf16": _swmmac(16, 16, 64, BFLOAT, BFLOAT, SINGLE),
    "v_swmmac_bf16_16x16x64_bf16": _swmmac(16, 16, 64, BFLOAT, BFLOAT, BFLOAT),
    "v_swmmac_bf16f32_16x16x64_bf16": _swmmac(16, 16, 64, BFLOAT, BFLOAT, BFLOAT, c=SINGLE),
    "v_swmmac_f32_16x16x32_fp8_fp8": _swmmac(16, 16, 32, FP8, FP8, SINGLE),
    "v_swmmac_f32_16x16x32_fp8_bf8": _swmmac(16, 16, 32, FP8, BF8, SINGLE),
    "v_swmmac_f32_16x16x32_bf8_fp8": _swmmac(16, 16, 32, BF8, FP8, SINGLE),
    "v_swmmac_f32_16x16x32_bf8_bf8": _swmmac(16, 16, 32, BF8, BF8, SINGLE),
    "v_swmmac_f32_16x16x128_fp8_fp8": _swmmac(16, 16, 128, FP8, FP8, SINGLE),
    "v_swmmac_f16_16x16x128_fp8_fp8": _swmmac(16, 16, 128, FP8, FP8, HALF),
    "v_swmmac_f32_16x16x128_fp8_bf8": _swmmac(16, 16, 128, FP8, BF8, SINGLE),
    "v_swmmac_f16_16x16x128_fp8_bf8": _swmmac(16, 16, 128, FP8, BF8, HALF),
    "v_swmmac_f32_16x16x128_bf8_fp8": _swmmac(16, 16, 128, BF8, FP8, SINGLE),
    "v_swmmac_f16_16x16x128_bf8_fp8": _swmmac(16, 16, 128, BF8, FP8, HALF),
    "v_swmmac_f32_16x16x128_bf8_bf8": _swmmac(16, 16, 128, BF8, BF8, SINGLE),
    "v_swmmac_f16_16x16x128_bf8_bf8": _swmmac(16, 16, 128, BF8, BF8, HALF),
    "v_swmmac_i32_16x16x32_iu8": _swmmac(16, 16, 32, INT8, INT8, INT32),
    "v_swmmac_i32_16x16x128_iu8": _swmmac(16, 16, 128, INT8, INT8, INT32),
    "v_swmmac_i32_16x16x32_iu4": _swmmac(16, 16, 32, INT4, INT4, INT32),
    "v_swmmac_i32_16x16x64_iu4": _swmmac(16, 16, 64, INT4, INT4, INT32),
}
