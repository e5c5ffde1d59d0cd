"""Arithmetic in one format, under the modes and output modifiers of one instruction."""

from dataclasses import dataclass, replace
from enum import Enum

from wavetank.lanes import F16, F32, F64, U32, Value, clip, copy_sign, fma, is_nan, select
from wavetank.semantics.execution import Execution
from wavetank.semantics.floats import rounding
from wavetank.semantics.floats.formats import (
    BFLOAT,
    DOUBLE,
    HALF,
    INFINITY,
    OF_HOST,
    SINGLE,
    Format,
    decode,
    encode,
    flush,
)
from wavetank.semantics.mode import DX10_CLAMP, FP16_OVERFLOW, IEEE, Rounding

_OUTPUT_FACTORS = (1, 2, 4, 0.5)


class Nans(Enum):
    """What a minimum or maximum makes of a NaN."""

    LOSE = "the other operand wins"
    LOSE_QUIETED = "the other operand wins, and two NaNs give a quiet one"
    SIGNALLING_WIN = "a signalling NaN wins and is quieted, and a quiet one loses"
    WIN = "any NaN wins and is quieted"


@dataclass(frozen=True, slots=True)
class Arithmetic:
    """Works on host floats, between `load` and `store`.

    For a 16-bit format, an operation gives an F32 that `store` will round just as it would the exact result.
    """

    format: Format
    rounding: Rounding = Rounding.NEAREST_EVEN
    flushes_inputs: bool = False
    flushes_outputs: bool = False
    saturates: bool = False  # overflow gives the greatest number
    factor: float = 1  # the output modifier
    clamps: bool = False
    clamps_nan: bool = True
    nans: Nans = Nans.SIGNALLING_WIN

    @classmethod
    def of(cls, x: Execution, format: Format) -> "Arithmetic":
        mode = x.mode
        bits = format.bits
        saturates = bits <= 16 and bool(mode & FP16_OVERFLOW)
        clamps = bool(x.field("clamp"))
        factor = _OUTPUT_FACTORS[x.field("omod")]
        if x.target.has("gfx12-insts"):  # which has no IEEE or DX10_CLAMP bit
            nans = Nans.LOSE_QUIETED
            clamps_nan = True
        else:
            nans = Nans.SIGNALLING_WIN if mode & IEEE else Nans.LOSE
            clamps_nan = bool(mode & DX10_CLAMP)
            factor = factor if mode.flushes_outputs(bits) and not mode & IEEE else 1
        if format not in (HALF, SINGLE, DOUBLE):
            return cls(format, saturates=saturates, clamps=clamps, clamps_nan=clamps_nan, nans=nans)
        flushes = mode.flushes_inputs(bits), mode.flushes_outputs(bits)
        return cls(format, mode.rounding(bits), *flushes, saturates, factor, clamps, clamps_nan, nans)

    @property
    def flushing(self) -> "Arithmetic":
        """For operations that have no denormals in any mode."""
        return replace(self, flushes_inputs=True, flushes_outputs=True)

    @property
    def without_factor(self) -> "Arithmetic":
        return replace(self, factor=1)

    @property
    def unmodified(self) -> "Arithmetic":
        return replace(self, factor=1, clamps=False)

    @property
    def nearest(self) -> "Arithmetic":
        return replace(self, rounding=Rounding.NEAREST_EVEN)

    def admit(self, bits: Value) -> Value:
        return flush(self.format, bits) if self.flushes_inputs else bits

    def load(self, bits: Value) -> Value:
        return decode(self.format, self.admit(bits))

    def store(self, value: Value) -> Value:
        """Modifies, clamps, rounds and flushes a result."""
        if self.factor != 1:
            value = self.mul(value, value.like(self.factor))
        if self.clamps:
            value = clip(value, 0, 1) if self.clamps_nan else select(is_nan(value), value, clip(value, 0, 1))
        bits = self._encode(value)
        if self.factor != 1:  # which flushes denormals, and negative zero too
            return select((bits & self.format.exponent) == 0, 0, bits)
        return flush(self.format, bits) if self.flushes_outputs else bits

    def store_bits(self, bits: Value) -> Value:
        """For a result that is one of the operands: it is neither rounded nor flushed."""
        if self.factor == 1 and not self.clamps:
            return bits
        return replace(self, flushes_outputs=False).store(decode(self.format, bits))

    def _encode(self, value: Value) -> Value:
        if self.format is not HALF or self.rounding is Rounding.NEAREST_EVEN:
            return encode(self.format, value, saturate=self.saturates)
        bits = rounding.narrow(value, F16, self.rounding).bits.to(U32)
        if self.saturates:  # step back from an infinity that only rounding made
            bits -= (((bits & HALF.magnitude) == HALF.exponent) & (abs(value) < INFINITY)).to(U32)
        return bits

    def narrow(self, value: Value) -> Value:
        """A result from an F64 that is exact or was rounded to odd."""
        return rounding.narrow(value, F32, self.rounding if self.format is SINGLE else None)

    @property
    def _is_native(self) -> bool:
        """Whether the host's sum and product will do. F32 has over twice the precision of a 16-bit format."""
        return self.rounding is Rounding.NEAREST_EVEN and not (self.format is BFLOAT and self.saturates)

    def add(self, a: Value, b: Value) -> Value:
        return a + b if self._is_native else self.fma(a, a.like(1), b)

    def sub(self, a: Value, b: Value) -> Value:
        return a - b if self._is_native else self.add(a, select(is_nan(b), b, -b))

    def mul(self, a: Value, b: Value) -> Value:
        if self._is_native or self.format is HALF:
            return a * b
        return self.fma(a, b, a.like(0.0 if self.rounding is Rounding.DOWN else -0.0))

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        nearest = fma(a, b, c)
        if self.format.bits >= 32 and self.rounding is Rounding.NEAREST_EVEN:
            return nearest
        if self.format is DOUBLE:
            result = rounding.redirect(nearest, rounding.fma_shortfall(a, b, c, nearest), self.rounding)
        elif self.format is HALF:
            result = rounding.odd_sum(a * b, c)
        else:
            result = self.narrow(rounding.odd_sum(a.to(F64) * b.to(F64), c.to(F64)))
        if self.rounding is Rounding.DOWN:  # where terms that cancel give negative zero
            opposite = fma(-a, b, -c).bits ^ OF_HOST[result.type].sign
            return select(result == 0, copy_sign(result, opposite.view(result.type)), result)
        return result

    def mad(self, a: Value, b: Value, c: Value) -> Value:
        """Unfused: the product is rounded and flushed."""
        return self.add(decode(self.format, self.unmodified.flushing.store(self.mul(a, b))), c)

    def ldexp(self, value: Value, exponent: Value) -> Value:
        if self.format is HALF:
            return value * rounding.power_of_two(clip(exponent, -64, 64), F32)
        if self.format is SINGLE:
            return self.narrow(value.to(F64) * rounding.power_of_two(clip(exponent, -512, 512), F64))
        nearest = rounding.ldexp(value, exponent)
        undone = rounding.ldexp(nearest, -clip(exponent, -4096, 4096))
        return rounding.redirect(nearest, abs(value) - abs(undone), self.rounding)
