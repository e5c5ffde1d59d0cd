"""A stamp says who made an access, when and where, in 64 bits. Zero is no access.

Each word of memory has a cell of two: its last write and a read. A second reader that is unordered with the
first goes in `seconds`. When a word's bytes were written by different accesses, the cell has byte 0's stamp,
`splits` has the next two, and `seconds` has the last. That is at most ten bytes for each byte.

Atomics in global memory replace each other's stamps unchecked, so there `splits` keeps two earlier ones.

A stamp's lowest bits say which bytes of its word it covers. Until it is put on a word, they say which it
leaves out.
"""

from enum import IntEnum
from typing import NamedTuple, TypeVar

from wavetank.lanes import Value

Bits = TypeVar("Bits", Value, int)


class Field(NamedTuple):
    first: int
    width: int

    @property
    def limit(self) -> int:
        return (1 << self.width) - 1

    def of(self, stamp: Bits) -> Bits:
        return stamp >> self.first & self.limit


class Kind(IntEnum):
    PLAIN = 0
    COHERENT = 1  # a load or store that may be an atomic one
    UPDATE = 2
    EXCHANGE = 3  # an update that may be a lock's, and so may meet the plain store that releases it


BYTES = 0xF
KIND = Field(4, 2)
NARROW = 1 << 6  # coherent within its workgroup only
INITIAL = NARROW  # on a plain stamp in a read's place: a write that atomics have since replaced
LATE = 1 << 7  # still in flight at a barrier
APART = LATE  # on a read: the second is of another cluster
COPY = NARROW | LATE  # in LDS: by an asynchronous copy
OBSERVED = 1 << 8  # a write that a coherent load has seen, which makes it a flag
EXTRA = 1 << 9  # on a write: the word is split. On a read: there is a second
SITE = Field(10, 12)
TICK = Field(22, 18)  # 0 once a wave has run out of them; such an access counts as ordered
ENGINE = Field(22, 2)  # the low bits of a copy's tick
WAVE = Field(40, 24)

CELL, SECOND, SPLIT = 16, 8, 16  # bytes for each word


def share_bytes(one: Value, other: Value) -> Value:
    """A stamp with no bytes is of a compare-and-swap or its guess, and meets only whole words."""
    whole = (one & BYTES == BYTES) | (other & BYTES == BYTES)
    return (one & other & BYTES != 0) | whole & (one != 0) & (other != 0)
