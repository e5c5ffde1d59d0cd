"""The bits of the register sets that the wait analysis works with, beyond those of whole registers.

Memory that an operation has yet to write is tracked like a register. So is half of a VGPR.
"""

from wavetank.isa.halves import Halves
from wavetank.isa.instruction import AGPR_BIT, SCALARS, VGPR_BIT

# The last three scalar registers do not exist, so their bits are free.
LDS_STORE = 1 << (SCALARS - 1)  # an LDS store writes it, and a barrier reads it
# These say which counter an operation under xcnt is also on.
IS_LOAD = LDS_STORE >> 1
IS_STORE = LDS_STORE >> 2

_VGPR_COUNT = AGPR_BIT - VGPR_BIT
_AGPR_COUNT = 256
_VGPRS = ((1 << _VGPR_COUNT) - 1) << VGPR_BIT
# How far above a VGPR's own bit are the bits for its low half alone, and for its high half alone.
_LOW = AGPR_BIT + _AGPR_COUNT - VGPR_BIT
_HIGH = _LOW + _VGPR_COUNT
FIRST_COPY = VGPR_BIT + _HIGH + _VGPR_COUNT  # from here on, a bit for each instruction that copies into LDS

HALF_BITS = _VGPRS << _LOW | _VGPRS << _HIGH
VECTOR_BITS = (1 << FIRST_COPY) - (1 << VGPR_BIT)  # VGPRs, AGPRs and halves


def pending(written: Halves) -> int:
    """The bits for what a load has yet to write."""
    alone = written.partial & _VGPRS
    return written.registers & ~alone | (written.low & alone) << _LOW | (written.high & alone) << _HIGH


def touched(used: Halves) -> int:
    """All the bits that `pending` can give to a load of any of these halves."""
    return used.registers | (used.low & _VGPRS) << _LOW | (used.high & _VGPRS) << _HIGH


def whole(bits: int) -> int:
    """With each half replaced by its register."""
    return bits & ~HALF_BITS | (bits >> _LOW | bits >> _HIGH) & _VGPRS


def as_halves(bits: int) -> Halves:
    """The registers whose low half, and whose high half, is among these bits."""
    plain = bits & ~HALF_BITS
    return Halves(plain | bits >> _LOW & _VGPRS, plain | bits >> _HIGH & _VGPRS)
