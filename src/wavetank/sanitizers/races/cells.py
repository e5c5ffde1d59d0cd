"""Shadow cells: what is remembered of the accesses to each 4-byte word.

A cell has room for five epochs. They are spread over three arrays, so that the pages of the rarer ones are
seldom touched, and so cost no memory:

    array          usually                                if the word is SPLIT
    cells          the last write, and a read             byte 0's write, and a read
    extra_writes   two updates that later ones replaced   the writes of bytes 1 and 2
    second_reads   a read that is unordered with the      byte 3's write
                   first, if that one HAS_SECOND

FastTrack turns a word's read epoch into a whole vector clock once readers are unordered. Here two are kept.

Updates in global memory replace each other's epochs with no check of order. A later plain access must follow
all of them, so two of the replaced ones are kept: one from another cluster, and one from the same.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body
from wavetank.jit.routines.regions import region_at
from wavetank.jit.routines.transfer import each_lane
from wavetank.lanes import U32, U64, Value, select
from wavetank.sanitizers.races.epochs import (
    ASYNC_COPY,
    HAS_SECOND,
    IN_FLIGHT,
    INITIAL_WRITE,
    KIND,
    OBSERVED,
    SPLIT,
    Kind,
    has,
    is_plain,
    is_update,
    tick_of,
    wave_of,
)
from wavetank.sanitizers.state import Shadow, dispatch_state, group_state, wave_state

WORD = 4  # bytes of the kernel's memory that a cell stands for
EPOCH_SIZE = 8
# For each array of a `Shadow`, in the order of their memory, the bytes that it has for each word.
ARRAYS = {"cells": 2 * EPOCH_SIZE, "second_reads": EPOCH_SIZE, "extra_writes": 2 * EPOCH_SIZE}


class Cell(NamedTuple):
    """Pointers to a word's epochs."""

    write: Value
    read: Value
    second_read: Value
    replaced_remote: Value  # an update that one from another cluster replaced
    replaced_local: Value  # and one that its own cluster replaced

    @property
    def byte_writes(self) -> list[Value]:
        """Where a SPLIT word has the write of each byte."""
        return [self.write, self.replaced_remote, self.replaced_local, self.second_read]


class Cells:
    """The cells of one shadow. `cells[index]` takes the index of a word's first byte."""

    def __init__(self, shadow: Record) -> None:
        self._arrays: dict[str, Value] = {name: getattr(shadow, name) for name in ARRAYS}

    def __getitem__(self, index: Value) -> Cell:
        usual = self._entry("cells", index)
        extra = self._entry("extra_writes", index)
        return Cell(usual, usual + EPOCH_SIZE, self._entry("second_reads", index), extra, extra + EPOCH_SIZE)

    def around(self, index: Value) -> Cell:
        """The cell of the word that holds a byte."""
        return self[index & -WORD]

    def _entry(self, array: str, index: Value) -> Value:
        return self._arrays[array] + index * (ARRAYS[array] // WORD)


def has_unseen_updates(write: Value) -> Value:
    """Whether a cell's write is an update whose predecessors are kept, and no coherent load has seen it."""
    return is_update(write) & (write & (SPLIT | OBSERVED) == 0)


def must_follow_replaced(write: Value, own: Value) -> Value:
    """Whether an access must also be in order with the updates that the cell's write replaced."""
    return has_unseen_updates(write) & is_plain(own)


def read_after_write(f: Body, in_lds: bool, own: Value, write: Value, read: Value) -> Value:
    """What a cell's read becomes when the access `own` writes its word.

    Usually that is 0. But updates build on a plain write, such as the one that zeroes a counter, and each of
    them must be in order with it. So the first moves it to the read's place, and the others leave it there.
    """
    if in_lds:
        # A barrier has put any other write before the whole workgroup.
        state = wave_state(f)
        matters = (wave_of(write) == state.number) & (tick_of(write) > state.barrier_tick)
        matters &= ~has(write, ASYNC_COPY)
        read = select(has(read, ASYNC_COPY), 0, read)
        write &= ~IN_FLIGHT  # with INITIAL_WRITE, it would mean ASYNC_COPY
    else:
        matters = wave_of(write) >= dispatch_state(f).first_wave
    already_moved = select(is_plain(read) & has(read, INITIAL_WRITE), read, 0)
    initial_write = select(matters & is_plain(write), write | INITIAL_WRITE, already_moved)
    return select(KIND.of(own) == Kind.UPDATE, initial_write & ~HAS_SECOND, 0)


class Addresses(NamedTuple):
    """Where the lanes of an access go, as routines take it."""

    base: Value
    mask: Value  # the lanes that take part
    offsets: Value  # points to each lane's 32-bit offset from `base`

    def offset(self, f: Body, lane: Value | int) -> Value:
        return f.load(self.offsets + lane * 4, U32)


class ShadowedLane(NamedTuple):
    lane: Value
    address: Value  # as the kernel sees it
    shadow: Record
    shadow_index: Value
    host: Value  # points to the memory itself


@contextmanager
def each_shadowed_lane(
    f: Body, in_lds: bool, size: Value | int, base: Value, mask: Value, offsets: Value
) -> Iterator[ShadowedLane]:
    """Loops over the lanes of an access that are in bounds, in memory that has a shadow.

    An aligned dword need only start in bounds, as a widened atomic may, if the shadow reaches so far.
    """
    each = _each_lane_in_lds if in_lds else _each_lane_in_global_memory
    with each(f, size, Addresses(base, mask, offsets)) as lane:
        yield lane


@contextmanager
def _each_lane_in_lds(f: Body, size: Value | int, where: Addresses) -> Iterator[ShadowedLane]:
    shadow = group_state(f).follow("lds")
    limit = f.wave.lds_size.to(U64)
    lds = f.wave.lds
    with each_lane(f, where.mask) as lane, f.block() as this_lane:
        address = (where.base.to(U32) + where.offset(f, lane)).to(U64)
        with f.when(address + size > limit, rare=True):
            f.go_if(~_is_aligned_dword(address, size) | (address >= limit), this_lane.end)
        yield ShadowedLane(lane, address, shadow, address, lds + address)


@contextmanager
def _each_lane_in_global_memory(f: Body, size: Value | int, where: Addresses) -> Iterator[ShadowedLane]:
    with each_lane(f, where.mask) as lane, f.block() as this_lane:
        address = where.base + where.offset(f, lane).to(U64)
        region = region_at(f, address)
        offset = address - region.start
        shadow = Record(f, region.shadow, Shadow)
        f.go_if((region.size == 0) | (shadow.place.to(U64) == 0), this_lane.end)
        host = region.host + offset
        with f.when(offset + size > region.size, rare=True):
            beyond_shadow = host.to(U64) + WORD > shadow.end
            f.go_if(~_is_aligned_dword(address, size) | beyond_shadow, this_lane.end)
        yield ShadowedLane(lane, address, shadow, host.to(U64), host)


def _is_aligned_dword(address: Value, size: Value | int) -> Value:
    return (address % WORD == 0) & (size == WORD)
