"""An epoch says who made an access, when, where and how, in 64 bits. Zero stands for no access.

It is FastTrack's pair of a thread and a time, packed with the details of ThreadSanitizer's shadow value:

    bits  40-63  22-39  10-21  6-9    4-5   0-3
          WAVE   TICK   SITE   flags  KIND  BYTES

The wave and the tick are on top, so epochs compare as those pairs do. The bits below them are known at
translation. There are more flags than bits: some mean one thing in a cell's write, and another in its read.
"""

from enum import IntEnum
from typing import NamedTuple, TypeVar

from wavetank.lanes import U32, U64, Value, select

Bits = TypeVar("Bits", Value, int)


class Field(NamedTuple):
    first: int
    width: int

    @property
    def limit(self) -> int:
        return (1 << self.width) - 1

    def of(self, packed: Bits) -> Bits:
        return packed >> self.first & self.limit


class Kind(IntEnum):
    PLAIN = 0
    COHERENT = 1  # a load or store that may be an atomic one
    UPDATE = 2  # an atomic read-modify-write
    EXCHANGE = 3  # an update that may take a lock, and so may meet the plain store that releases it


WAVE = Field(40, 24)
TICK = Field(22, 18)  # 0 once a wave has run out of them; such an access counts as ordered
COPY_QUEUE = Field(22, 2)  # the low bits of an asynchronous copy's tick
SITE = Field(10, 12)  # the instruction, as `Instrumenter` numbers them
KIND = Field(4, 2)

# In a cell, a bit for each byte of the word that the access covered. Until an epoch is put in a cell, the
# bits are those of the bytes that it leaves out, so that they are nearly always zero.
BYTES = 0xF

GROUP_SCOPE = 1 << 6  # the access is coherent only within its workgroup
IN_FLIGHT = 1 << 7  # a store that was still in flight at a barrier
ASYNC_COPY = GROUP_SCOPE | IN_FLIGHT  # both at once, in LDS: an asynchronous copy made the access

# In a cell's write only.
OBSERVED = 1 << 8  # a coherent load has seen it, which makes it a flag
SPLIT = 1 << 9  # the word's bytes were written by different accesses

# In a cell's read only.
INITIAL_WRITE = GROUP_SCOPE  # with Kind.PLAIN: this is no read, but the write that atomics have built on
READERS_APART = IN_FLIGHT  # the two readers are of different clusters
HAS_SECOND = SPLIT  # there is a second read


def make_epoch(wave: Value, tick: Value, fixed_bits: Value) -> Value:
    tick = select(tick > TICK.limit, 0, tick)
    return wave.to(U64) << WAVE.first | tick.to(U64) << TICK.first | fixed_bits


def fixed_bits_of(epoch: Value) -> Value:
    """All but the wave and the tick."""
    return epoch & (1 << TICK.first) - 1


def wave_of(epoch: Value) -> Value:
    return WAVE.of(epoch).to(U32)


def tick_of(epoch: Value) -> Value:
    return TICK.of(epoch).to(U32)


def wave_and_tick(epoch: Value) -> Value:
    return epoch >> TICK.first


def is_plain(epoch: Value) -> Value:
    return KIND.of(epoch) == Kind.PLAIN


def is_update(epoch: Value) -> Value:
    """Whether it is of an atomic read-modify-write, exchanges included."""
    return KIND.of(epoch) >= Kind.UPDATE


def has(epoch: Value, flag: int) -> Value:
    return epoch & flag == flag


def share_bytes(one: Value, other: Value) -> Value:
    """Whether two accesses to a word overlap.

    An epoch with no bytes is of a compare-and-swap that changes nothing, or of the load that made its guess.
    It overlaps only accesses to the whole word.
    """
    either_is_whole = has(one, BYTES) | has(other, BYTES)
    both_exist = (one != 0) & (other != 0)
    return (one & other & BYTES != 0) | (either_is_whole & both_exist)
