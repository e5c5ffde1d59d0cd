"""Finds the host memory behind a device address. Every global access goes through here.

A cluster caches the region that each instruction used last. On a miss, a binary search goes through the
dispatch's own regions and then the device's.
"""

import ctypes
from dataclasses import dataclass

from wavetank.jit.records import CACHED_REGIONS, Failure, Record, Region
from wavetank.jit.routines.incidents import Note, Occurrence
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import POINTER, U8, U32, U64, Value, constant, maximum, select
from wavetank.semantics.access import Fence
from wavetank.semantics.addresses import SCRATCH_BASE
from wavetank.semantics.wave import Routine

POLL_COST = 1 << 10  # instructions of its turn that a wave gives up by looking at what others may write


@dataclass(frozen=True)
class FindRegion(Routine):
    """Copies a region that has any byte of a range to a cache slot, or empties the slot."""


@generates(FindRegion)
def _find_region(f: Body, _: FindRegion, address: Value, length: Value, slot: Value) -> None:
    cluster = f.wave.follow("cluster")
    last = address + length - 1
    for owner in (f.wave.follow("dispatch"), cluster):
        table = owner.regions
        low, high = f.variable(constant(0, U32)), f.variable(owner.region_count)
        with f.loop() as search:
            f.go_if(low.get() >= high.get(), search.end)
            middle = (low.get() + high.get()) >> 1
            region = Record(f, f.load(table + middle * ctypes.sizeof(ctypes.c_void_p), POINTER), Region)
            start = region.start
            size = region.size
            with f.when((start <= last) & (address < start + size) & (size != 0)):
                region.seen_at = maximum(address, start)
                region.seen_by = f.wave.pc
                f.store(slot, f.load(region.place, U8, ctypes.sizeof(Region)))
                f.leave()
            low.set(select(address < start, low.get(), middle + 1))
            high.set(select(address < start, middle, high.get()))
    # No table has it. It may still be in the workgroup's scratch, which a buffer descriptor can reach.
    f.store(slot, constant(0, U8), ctypes.sizeof(Region))
    size = cluster.scratch_size.to(U64)
    with f.when(address - SCRATCH_BASE < size):
        found = Record(f, slot, Region)
        found.start = SCRATCH_BASE
        found.host = f.wave.follow("group").scratch
        found.size = found.writable_size = found.fast_size = found.fast_writable_size = size


def region_at(f: Body, address: Value) -> Record:
    """The region that holds an address. If none does, it has size 0."""
    slot = f.wave.follow("cluster").item("cache", f.wave.pc >> 2 & CACHED_REGIONS - 1)
    with f.when(address - slot.start >= slot.size, rare=True):
        f.run(FindRegion(), address, constant(1, U64), slot.place)
    return slot


def fail(
    f: Body, failure: Failure | Value, address: Value, size: int, lane: Value | int, *, writes: bool
) -> None:
    """Records a fault in the wave, and returns from the routine."""
    wave = f.wave
    wave.fault = failure
    wave.fault_detail = address
    wave.fault_size = size
    wave.fault_lane = lane
    wave.fault_writes = writes
    f.leave(1)


def report(
    f: Body, failure: Failure | Value, address: Value, size: int, lane: Value | int, *, writes: bool
) -> None:
    """Like `fail`, for an access that hardware survives. The routine goes on, unless `halts` says not."""
    failure = failure if isinstance(failure, Value) else constant(failure, U32)
    with f.when(f.wave.follow("dispatch").halts.bit(failure)):
        fail(f, failure, address, size, lane, writes=writes)
    lane = lane.to(U32) if isinstance(lane, Value) else constant(lane, U32)
    occurrence = Occurrence(failure, address.to(U64), constant(size, U32), lane, constant(writes, U32))
    f.run_unobserved(Note(), *occurrence)


@generates(Fence)
def _fence(f: Body, fence: Fence) -> None:
    f.statement("fence seq_cst")
    if fence.polls:
        cluster = f.wave.follow("cluster")
        limit = f.wave.limit
        f.wave.limit = select(limit > POLL_COST, limit - POLL_COST, 0)
        cluster.polls = cluster.polls + 1
