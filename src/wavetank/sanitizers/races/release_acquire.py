"""Order through flags in memory: a store or an atomic releases, and a coherent read of its value acquires.

The reader finds what to acquire from the epoch in the flag's cell. There are two ways, by what wrote it.

A store. Machine code does not say which stores are flags, so each leaves a *snapshot* of its wave's clock in
a hash table, under its epoch. Later stores displace it. A reader that finds it gone assumes the most that it
could have held.

An atomic update. Updates of one address form a release sequence: reading one acquires from all before it. So
they release into clocks that are found by address: a sync object for the wave's own workgroup (see
`sync_objects`), and in global memory a `FlagClock` for all others.

Cache write-backs and invalidations are noted here too, for `happens_before` to ask about.
"""

import ctypes
from dataclasses import dataclass
from typing import NamedTuple, Self

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import BOOL, FALSE, U32, U64, Value, constant, select
from wavetank.sanitizers.races import clocks, in_flight, sync_objects
from wavetank.sanitizers.races.cells import WORD, Cell, Cells, each_shadowed_lane, has_unseen_updates
from wavetank.sanitizers.races.epochs import (
    ASYNC_COPY,
    KIND,
    OBSERVED,
    SPLIT,
    Kind,
    has,
    is_plain,
    is_update,
    tick_of,
    wave_and_tick,
    wave_of,
)
from wavetank.sanitizers.races.happens_before import in_own_group, stream_order, write_back_slot
from wavetank.sanitizers.reporting import locked
from wavetank.sanitizers.state import (
    FLAG_CLOCKS,
    SNAPSHOTS,
    RemoteClock,
    SyncObject,
    device_state,
    dispatch_state,
    wave_state,
)
from wavetank.semantics.wave import Routine

_WAVE_STRIDE = 37  # spreads the snapshots of neighbouring waves, whose ticks are alike, over the table


@dataclass(frozen=True)
class ReleaseByStore(Routine):
    """Before a store. Takes its epoch, and leaves a snapshot under that."""

    # Whether it is most likely a store of data. These have a table of their own, so as to displace no flag.
    is_data: bool


@dataclass(frozen=True)
class ReleaseByUpdate(Routine):
    """Before an atomic update. Takes its base, mask and offsets."""

    in_lds: bool


@dataclass(frozen=True)
class Acquire(Routine):
    """After a coherent load, or an update that returns a value. Takes its base, mask and offsets."""

    in_lds: bool


@dataclass(frozen=True)
class Invalidate(Routine):
    """Before a cache invalidation."""


@dataclass(frozen=True)
class WriteBack(Routine):
    """Before a cache write-back."""


@dataclass(frozen=True)
class _AcquireFromStore(Routine):
    """Takes the epoch of a store, and acquires its snapshot."""


class FlagClock(NamedTuple):
    """The RemoteClock that the device keeps for an address. Addresses with the same hash share one."""

    place: Value
    number: Value  # in the table, and the key of its lock

    @classmethod
    def of_address(cls, f: Body, address: Value) -> Self:
        number = (address // WORD % FLAG_CLOCKS).to(U32)
        return cls(device_state(f).item("flag_clocks", number).place, number)

    @classmethod
    def at(cls, f: Body, place: Value) -> Self:
        offset = place.to(U64) - device_state(f).address_of("flag_clocks").to(U64)
        return cls(place, (offset // ctypes.sizeof(RemoteClock)).to(U32))

    def release(self, f: Body, released_tick: Value) -> None:
        with locked(f, self.number):
            clocks.release_to_remote(f, self.place, clocks.own_clock(f), wave_state(f).number, released_tick)

    def acquire(self, f: Body) -> None:
        clock = clocks.own_clock(f)
        clocks.enable_remote(f, clock)
        with locked(f, self.number):
            clocks.join_remote(f, clock.address_of("remote"), self.place)


# Stores


def _snapshot_slot(f: Body, epoch: Value, is_data: Value) -> tuple[Record, Value]:
    """Where a store's snapshot goes, and the key of its lock. Its tag is the store's wave and tick."""
    table = select(is_data, constant(SNAPSHOTS, U32), 0)
    number = table + (wave_of(epoch) * _WAVE_STRIDE + tick_of(epoch)) % SNAPSHOTS
    return device_state(f).item("snapshots", number), number


@generates(ReleaseByStore)
def _release_by_store(f: Body, routine: ReleaseByStore, epoch: Value) -> None:
    state = wave_state(f)
    clock = state.follow("clock")
    released = in_flight.released_tick(f)
    snapshot, lock = _snapshot_slot(f, epoch, constant(routine.is_data, BOOL))
    # For its own workgroup, the wave releases all that came before this store.
    f.store(clocks.local_entry(clock, state.position), state.tick - 1)
    with locked(f, lock):
        clocks.reset(f, snapshot, wave_and_tick(epoch), clock.first, clock.count)
        clocks.join_clock(f, snapshot, clock)
        snapshot.released = released


@generates(_AcquireFromStore)
def _acquire_from_store(f: Body, _: _AcquireFromStore, epoch: Value) -> None:
    clock = clocks.own_clock(f)
    number = wave_of(epoch)
    with f.when((number == wave_state(f).number) | stream_order(f, number).finished):
        f.leave()  # there is nothing to learn

    # The snapshot is in the table for flags, or else in that for data, or else gone.
    tag = wave_and_tick(epoch)
    among_flags, _lock = _snapshot_slot(f, epoch, is_data=FALSE)
    snapshot, lock = _snapshot_slot(f, epoch, is_data=among_flags.tag != tag)
    with locked(f, lock), f.block() as acquiring:
        found = snapshot.tag == tag
        with f.when(found & in_own_group(f, number)):
            clocks.join_clock(f, clock, snapshot)
            acquiring.leave()
        clocks.enable_remote(f, clock)
        with f.when(found):
            clocks.release_to_remote(f, clock.address_of("remote"), snapshot, number, snapshot.released)
            acquiring.leave()
        _assume_everything_released(f, clock, epoch)


def _assume_everything_released(f: Body, clock: Record, epoch: Value) -> None:
    """For a store whose snapshot is gone: its wave may have known of anything."""
    after_every_wave = clocks.pack_slot(device_state(f).next_wave, constant(0, U32))
    clocks.fill_remote(f, clock.address_of("remote"), after_every_wave)
    with f.when(in_own_group(f, wave_of(epoch))), f.count(clock.count) as position:
        clocks.advance(f, clocks.local_entry(clock, position), tick_of(epoch) - 1)


def _has_snapshot(f: Body, write: Value, in_lds: bool) -> Value:
    """Whether a cell's write is of a store that may have left one."""
    is_store = (tick_of(write) != 0) & ~is_update(write)
    if in_lds:  # where epochs are left over from earlier workgroups
        return is_store & in_own_group(f, wave_of(write)) & ~has(write, ASYNC_COPY)
    return is_store


# Updates, and reads of either kind of flag


def _write_of_byte(f: Body, cell: Cell, index: Value) -> Value:
    """Points to the epoch of the last write to one byte of a cell's word."""
    place = f.variable(cell.write)
    with f.when(has(f.load(cell.write, U64), SPLIT)):
        for byte, byte_write in enumerate(cell.byte_writes):
            place.set(select(index % WORD == byte, byte_write, place.get()))
    return place.get()


@generates(ReleaseByUpdate)
def _release_by_update(f: Body, routine: ReleaseByUpdate, base: Value, mask: Value, offsets: Value) -> None:
    released = in_flight.released_tick(f)
    last_index = f.variable(constant(-1, U64))
    address_count = f.variable(constant(0, U32))
    with (
        each_shadowed_lane(f, routine.in_lds, 1, base, mask, offsets) as (_, _, shadow, index, _),
        f.when(index != last_index.get()),
    ):
        last_index.set(index)
        address_count.set(address_count.get() + 1)
        cell = Cells(shadow).around(index)
        # The update is about to replace a store's epoch, so it carries on what that store released.
        write = f.load(_write_of_byte(f, cell, index), U64)
        with f.when(_has_snapshot(f, write, routine.in_lds)):
            f.run_unobserved(_AcquireFromStore(), write)
        if not routine.in_lds:
            _keep_replaced_update(f, cell)
            FlagClock.of_address(f, index).release(f, released)

    # Updates of several addresses are mostly sums, which would only fill the table of sync objects.
    sync_object = f.variable(sync_objects.shared(f).place)
    with f.when(address_count.get() == 1):
        sync_object.set(sync_objects.find(f, last_index.get(), create=True).place)
    published = Record(f, sync_object.get(), SyncObject).follow("published")
    clocks.release(f, published, wave_state(f).tick - 1)


def _keep_replaced_update(f: Body, cell: Cell) -> None:
    """Saves another wave's update that this one is about to replace, for later plain accesses to meet."""
    clock = clocks.own_clock(f)
    write = f.load(cell.write, U64)
    number = wave_of(write)
    with f.when(has_unseen_updates(write) & (number != wave_state(f).number)):
        in_cluster = number - clock.first < clock.count
        f.store(select(in_cluster, cell.replaced_local, cell.replaced_remote), write)


def _forget_replaced_updates(f: Body, cell: Cell) -> None:
    """Whoever reads an update's result has seen those before it."""
    with f.when(~has(f.load(cell.write, U64), SPLIT)):
        f.store(cell.replaced_remote, constant(0, U64))
        f.store(cell.replaced_local, constant(0, U64))


@generates(Acquire)
def _acquire(f: Body, routine: Acquire, base: Value, mask: Value, offsets: Value) -> None:
    state = wave_state(f)
    is_load = KIND.of(state.lds_site if routine.in_lds else state.site) == Kind.COHERENT
    # Lanes mostly read one address, or what one store wrote.
    last_index = f.variable(constant(-1, U64))
    last_store = f.variable(constant(0, U64))
    with (
        each_shadowed_lane(f, routine.in_lds, 1, base, mask, offsets) as (_, _, shadow, index, _),
        f.when(index != last_index.get()),
    ):
        last_index.set(index)
        cell = Cells(shadow).around(index)
        place = _write_of_byte(f, cell, index)
        write = f.load(place, U64)
        with f.when(is_load & _may_be_flag(f, write)):
            f.compare_and_swap(place, write, write | OBSERVED)
        with f.when(_has_snapshot(f, write, routine.in_lds) & (write != last_store.get())):
            last_store.set(write)
            f.run_unobserved(_AcquireFromStore(), write)
        with f.when(is_update(write)):
            sync_objects.acquire(f, index)
            if not routine.in_lds:
                _forget_replaced_updates(f, cell)
                FlagClock.of_address(f, index).acquire(f)


def _may_be_flag(f: Body, write: Value) -> Value:
    """Whether it is another wave's write, whose encoding does not rule out that it is an atomic one."""
    number = wave_of(write)
    stores_are_unmarked = in_own_group(f, number) | (dispatch_state(f).unmarked_stores != 0)
    may_be_atomic = ~is_plain(write) | stores_are_unmarked
    return may_be_atomic & (tick_of(write) != 0) & (number != wave_state(f).number)


# Caches


@generates(Invalidate)
def _invalidate(f: Body, _: Invalidate) -> None:
    clocks.make_visible(f, clocks.own_clock(f))
    wave_state(f).invalidated = 1


@generates(WriteBack)
def _write_back(f: Body, _: WriteBack) -> None:
    """It covers the wave's own stores, and those of its cluster that happen before it."""
    state = wave_state(f)
    clock = state.follow("clock")
    with f.count(clock.count) as position:
        number = clock.first + position
        tick = select(position == state.position, state.tick, clocks.local_tick(f, clock, position))
        clocks.advance(f, write_back_slot(f, number), clocks.pack_slot(number, tick))
