"""Fixed places in the device's address space."""

from wavetank.lanes import U64, Value
from wavetank.semantics.wave import Wave

# A flat address in one of these apertures is an LDS or a private address.
SHARED_BASE = 0x1000_0000_0000_0000
PRIVATE_BASE = 0x2000_0000_0000_0000
# Where scratch memory appears to the buffer and global instructions of the workgroup that owns it.
SCRATCH_BASE = 0x7F_0000_0000
_WAVE_AND_LANE_BITS = 26

SPECIAL_SOURCES = {
    "shared_base": SHARED_BASE,
    "shared_limit": SHARED_BASE + 0xFFFF_FFFF,
    "private_base": PRIVATE_BASE,
    "private_limit": PRIVATE_BASE + 0xFFFF_FFFF,
}


def is_private(upper: Value) -> Value:
    """By a flat address's upper half, in whose low bits gfx1250 puts the wave's and the lane's number."""
    return upper >> _WAVE_AND_LANE_BITS == PRIVATE_BASE >> 32 + _WAVE_AND_LANE_BITS


def flat_scratch_base(wave: Wave) -> Value:
    """Where gfx1250 sees lane 0's stack. Twenty bits tell the wave from the others that run with it."""
    group = wave.state("cluster.index") * wave.state("cluster.group_count").to(U64)
    number = (group + wave.state("group.in_cluster").to(U64)) << 5 | wave.state("index").to(U64)
    return number.field(0, 20) << 32 | PRIVATE_BASE
