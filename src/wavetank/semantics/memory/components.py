"""Buffer formats: where an element's components lie, and how each becomes a register's value.

The format is only known when the kernel runs. So it is looked up in a table of descriptions, every kind of
conversion is worked out, and `select` keeps the one that applies.
"""

from functools import cache

from wavetank.isa.immediates import DATA_FORMATS, NUMBER_FORMATS, unified_formats
from wavetank.lanes import (
    F32,
    I32,
    U32,
    U64,
    Value,
    clip,
    is_nan,
    lookup,
    maximum,
    minimum,
    round_even,
    select,
)
from wavetank.semantics.floats.arithmetic import Arithmetic
from wavetank.semantics.floats.formats import HALF, decode, encode
from wavetank.semantics.memory.resources import Dialect
from wavetank.semantics.mode import Rounding

_SNORM = NUMBER_FORMATS.index("SNORM")
_UINT = NUMBER_FORMATS.index("UINT")
_SINT = NUMBER_FORMATS.index("SINT")
_FLOAT = NUMBER_FORMATS.index("FLOAT")
_HALF_ONE = 0x3C00
_SINGLE_ONE = 0x3F80_0000
_TRUNCATING = Arithmetic(HALF, Rounding.TO_ZERO)


def _describe(data: str, number: str) -> int:
    """A byte for each component's width, then one for the size in bytes, and the number format."""
    if not data[0].isdigit():
        return 0
    widths = [int(width) for width in reversed(data.split("_"))]  # names start at the most significant
    fields = [*widths, *[0] * (4 - len(widths)), sum(widths) // 8, NUMBER_FORMATS.index(number)]
    return int.from_bytes(bytes(fields), "little")


@cache
def _descriptions(dialect: Dialect) -> list[int]:
    if dialect <= Dialect.VEGA:
        return [_describe(data, number) for data in DATA_FORMATS for number in NUMBER_FORMATS]
    known = unified_formats("gfx10" if dialect is Dialect.RDNA1 else "gfx11")
    return [*(_describe(*names) for names in known), 0]


class Element:
    """A format that is not known until the kernel runs. An invalid one has size 0."""

    def __init__(self, dialect: Dialect, typed: Value, described: Value, *, halves: bool) -> None:
        """`typed` is the instruction's format, or -1 to use the one that the descriptor has `described`."""
        # Before RDNA, an instruction has the data and number formats in the opposite order to a descriptor.
        own = (typed & 15) << 3 | typed >> 4 if dialect <= Dialect.VEGA else typed
        description = lookup(_descriptions(dialect), select(typed == -1, described.to(U32), own), U64)
        *self.widths, self.size, kind = (description.field(8 * n, 8).to(U32) for n in range(6))
        self._halves = halves
        self._float = kind == _FLOAT
        self._signed = kind.bit(0) & (kind != _FLOAT)
        self._integer = (kind == _UINT) | (kind == _SINT)
        self._normalised = kind <= _SNORM

    @property
    def one(self) -> Value:
        return select(self._integer, self.size.like(1), _HALF_ONE if self._halves else _SINGLE_ONE)

    def _greatest(self, width: Value) -> Value:
        return width.like(-1) >> 32 - width + self._signed.to(U32)

    @staticmethod
    def _to_half(width: Value) -> Value:
        """Floats of 10 and 11 bits are halves without the sign and the last bits."""
        return select(width < 16, 15 - width, 0)

    def unpack(self, bits: Value, width: Value) -> Value:
        """A register's value, from a component at the bottom of `bits`."""
        top = bits << 32 - width
        integer = select(self._signed, (top.view(I32) >> 32 - width).bits, top >> 32 - width)
        number = select(self._signed, integer.view(I32).to(F32), integer.to(F32))
        number = select(self._normalised, maximum(number / self._greatest(width).to(F32), -1), number)
        small = decode(HALF, integer << self._to_half(width))
        number = select(self._float, select(width == 32, bits.view(F32), small), number)
        if self._halves:
            narrowed = select(self._float, _TRUNCATING.store(number), encode(HALF, number))
            value = select(self._integer, integer & 0xFFFF, narrowed)
        else:
            value = select(self._integer, integer, number.bits)
        return select(width == 0, 0, value)

    def pack(self, value: Value, width: Value) -> Value:
        """A component, from a register's value. What does not fit is clamped."""
        integer = value
        number = value.view(F32)
        if self._halves:
            integer = select(self._signed, value.view(I32).field(0, 16).bits, value & 0xFFFF)
            number = decode(HALF, value)
        greatest = self._greatest(width)
        signed = clip(integer.view(I32), ~greatest.view(I32), greatest.view(I32))
        integer = select(self._signed, signed.bits, minimum(integer, greatest))

        limit = minimum(greatest, 1 << 24).to(F32)
        scaled = select(is_nan(number), 0, select(self._normalised, round_even(number * limit), number))
        least = select(self._signed, select(self._normalised, -limit, -limit - 1), 0)
        fixed = clip(scaled, least, limit).to(I32).bits

        half = _TRUNCATING.store(number)
        unsigned = select(half.bit(15) & ~is_nan(number), 0, half >> self._to_half(width))
        floating = select(width == 32, number.bits, select(width == 16, half, unsigned))
        bits = select(self._integer, integer, select(self._float, floating, fixed))
        return select(width == 0, 0, bits & width.like(-1) >> 32 - width)
