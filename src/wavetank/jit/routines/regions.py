"""Finds the host memory behind a device address. Every global access goes through here."""

import ctypes
from dataclasses import dataclass

from wavetank.jit.records import CACHED_REGIONS, Failure, Record, Region
from wavetank.jit.routines.incidents import Note
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import U8, U32, U64, Value, constant, select
from wavetank.semantics.access import Fence, ScalarLoad
from wavetank.semantics.addresses import SCRATCH_BASE
from wavetank.semantics.wave import Routine

POLL_COST = 1 << 10  # instructions of its turn that a wave gives up by looking at what others may write


@dataclass(frozen=True)
class FindRegion(Routine):
    """Copies the region around an address to a cache slot, or empties the slot."""


@generates(FindRegion)
def _find_region(f: Body, _: FindRegion, address: Value, slot: Value) -> None:
    found = Record(f, slot, Region)
    cluster = f.wave.follow("cluster")
    for owner in (f.wave.follow("dispatch"), cluster):
        table = owner.regions
        low, high = f.variable(constant(0, U32)), f.variable(owner.region_count)
        with f.loop() as search:
            f.go_if(low.get() >= high.get(), search.end)
            middle = (low.get() + high.get()) >> 1
            region = Record(f, table + middle * ctypes.sizeof(Region), Region)
            start = region.start
            with f.when(address - start < region.size):
                region.seen_at, region.seen_by = address, f.wave.pc
                f.store(slot, f.load(region.place, U8, ctypes.sizeof(Region)))
                f.leave()
            low.set(select(address < start, low.get(), middle + 1))
            high.set(select(address < start, middle, high.get()))
    found.shadow = constant(0, U64)
    found.start, found.host = SCRATCH_BASE, f.wave.follow("group").scratch
    size = cluster.scratch_size.to(U64)
    found.size = found.writable_size = select(address - SCRATCH_BASE < size, size, 0)


def region_at(f: Body, address: Value) -> Record:
    """The region that holds an address. If none does, it has size 0."""
    slot = f.wave.follow("cluster").item("cache", f.wave.pc >> 2 & CACHED_REGIONS - 1)
    with f.when(address - slot.start >= slot.size, rare=True):
        f.run(FindRegion(), address, slot.place)
    return slot


def fail(f: Body, failure: Failure, address: Value, size: int, lane: Value | int, *, writes: bool) -> None:
    wave = f.wave
    wave.fault, wave.fault_detail, wave.fault_size = failure, address, size
    wave.fault_lane, wave.fault_writes = lane, writes
    f.leave(1)


def report(f: Body, failure: Failure, address: Value, size: int, lane: Value | int, *, writes: bool) -> None:
    """Like `fail`, for an access that hardware survives. The routine goes on, unless `halts` says not."""
    with f.when(f.wave.follow("dispatch").halts.bit(constant(failure, U32))):
        fail(f, failure, address, size, lane, writes=writes)
    lane = lane.to(U32) if isinstance(lane, Value) else constant(lane, U32)
    f.run_unobserved(
        Note(), constant(failure, U32), address.to(U64), constant(size, U32), lane, constant(writes, U32)
    )


@generates(ScalarLoad)
def _scalar_load(f: Body, load: ScalarLoad, address: Value, out: Value) -> None:
    region = region_at(f, address)
    offset, size = address - region.start, region.size
    source = region.host + offset
    if load.size < 4:
        f.store(out, constant(0, U32))
    with f.when((offset >= size) | (offset + load.size > size), rare=True):
        # Compilers widen a scalar load to its natural alignment, and a kernarg load further still.
        dispatch = f.wave.follow("dispatch")
        alignment = 1 << (load.size - 1).bit_length()
        padded = (region.start + size + alignment - 1) & -alignment
        end = select(region.start == dispatch.kernarg, dispatch.kernarg_end, padded)
        with f.when((offset >= size) | (address + load.size > end)):
            fail(f, Failure.GLOBAL, address, load.size, -1, writes=False)
        f.store(out, dispatch.pattern, -(-load.size // 4))
        with f.count((size - offset).to(U32)) as byte:
            f.store(out + byte, f.load(source + byte, U8))
        f.leave()
    f.store(out, f.load(source, U8, load.size))


@generates(Fence)
def _fence(f: Body, fence: Fence) -> None:
    f.statement("fence seq_cst")
    if fence.polls:
        cluster, limit = f.wave.follow("cluster"), f.wave.limit
        f.wave.limit = select(limit > POLL_COST, limit - POLL_COST, 0)
        cluster.polls = cluster.polls + 1
