"""The types of lane values."""

from dataclasses import dataclass, field


@dataclass(slots=True, eq=False)
class Type:
    """There is one object for each type, so they are compared with `is`."""

    name: str  # as mnemonics spell it
    bits: int
    signed: bool = False
    fraction_bits: int = 0  # floats only
    # These follow from the above. They are stored because tracing reads them for every node.
    is_float: bool = field(init=False)
    ones: int = field(init=False)  # every bit set
    least: int = field(init=False)  # the range of an integer
    greatest: int = field(init=False)

    def __post_init__(self) -> None:
        self.is_float = self.fraction_bits > 0
        self.ones = (1 << self.bits) - 1
        self.least = -(1 << self.bits - 1) if self.signed else 0
        self.greatest = self.ones + self.least

    def __repr__(self) -> str:
        return self.name


BOOL = Type("bool", 1)
U8, U16, U32, U64 = (Type(f"u{bits}", bits) for bits in (8, 16, 32, 64))
I8, I16, I32, I64 = (Type(f"i{bits}", bits, signed=True) for bits in (8, 16, 32, 64))
# F16 is for storage and for conversion to and from F32 only: hosts have no arithmetic on it.
F16 = Type("f16", 16, fraction_bits=10)
F32 = Type("f32", 32, fraction_bits=23)
F64 = Type("f64", 64, fraction_bits=52)
POINTER = Type("pointer", 64)  # a host address; only native routines see one

UNSIGNED = {t.bits: t for t in (U8, U16, U32, U64)}
SIGNED = {t.bits: t for t in (I8, I16, I32, I64)}
FLOAT = {t.bits: t for t in (F16, F32, F64)}
