"""Order through memory: a store or an atomic releases what its wave knows, and a coherent read acquires it.

Machine code does not say which stores are flags, so each one leaves a snapshot of its wave's view, which a
reader finds by the epoch on the word. Atomics add theirs to a clock that is found by the address.
"""

from dataclasses import dataclass

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import BOOL, FALSE, TRUE, U32, U64, Value, constant, join, maximum, select
from wavetank.sanitizers.races import clocks, in_flight, sync_objects
from wavetank.sanitizers.races.epochs import COPY, EXTRA, KIND, OBSERVED, TICK, WAVE, Kind
from wavetank.sanitizers.races.happens_before import finished_before, in_own_group
from wavetank.sanitizers.races.slow_path import Cell, each_shadowed_lane
from wavetank.sanitizers.reporting import locked
from wavetank.sanitizers.state import (
    FLAGS,
    FOREIGN,
    SNAPSHOTS,
    WRITTEN_BACK,
    Point,
    device_state,
    dispatch_state,
    wave_state,
)
from wavetank.semantics.wave import Routine


@dataclass(frozen=True)
class Snapshot(Routine):
    """Takes the epoch of a store that is about to be made."""

    row: bool  # of data, most likely. These have their own table, so that they displace no flag


@dataclass(frozen=True)
class Release(Routine):
    """Before an atomic. Takes its base, mask and offsets."""

    in_lds: bool


@dataclass(frozen=True)
class Acquire(Routine):
    """After a coherent load, or an atomic that returns. Takes the same."""

    in_lds: bool


@dataclass(frozen=True)
class Invalidate(Routine):
    pass


@dataclass(frozen=True)
class WriteBack(Routine):
    pass


@dataclass(frozen=True)
class _FollowStore(Routine):
    """Takes the epoch of a store, and learns what its wave knew."""


def flag_slot(f: Body, key: Value) -> tuple[Value, Value]:
    """A clock that stands for an address, and its number, to lock."""
    number = ((key >> 2) % FLAGS).to(U32)
    return device_state(f).item("flags", number).place, number


def _snapshot_of(f: Body, epoch: Value, row: Value) -> tuple[Record, Value, Value]:
    tag = epoch >> TICK.first
    number = (WAVE.of(epoch) * 37 + TICK.of(epoch)).to(U32) % SNAPSHOTS + row.to(U32) * SNAPSHOTS
    return device_state(f).item("snapshots", number), number, tag


@generates(Snapshot)
def _snapshot(f: Body, routine: Snapshot, epoch: Value) -> None:
    state = wave_state(f)
    view, released = state.follow("view"), in_flight.released(f)
    snapshot, lock, tag = _snapshot_of(f, epoch, constant(routine.row, BOOL))
    f.store(clocks.local(view, state.position), state.tick - 1)
    with locked(f, lock):
        clocks.reset(f, snapshot, tag, view.first, view.count)
        clocks.merge(f, snapshot, view)
        snapshot.released = released


@generates(_FollowStore)
def _follow_store(f: Body, _: _FollowStore, epoch: Value) -> None:
    state, number = wave_state(f), WAVE.of(epoch).to(U32)
    view = state.follow("view")
    with f.when((number == state.number) | finished_before(f, number)[0]):
        f.leave()
    single, _lock, tag = _snapshot_of(f, epoch, FALSE)
    snapshot, lock, tag = _snapshot_of(f, epoch, single.tag != tag)
    with locked(f, lock), f.block() as done:
        with f.when((snapshot.tag == tag) & in_own_group(f, number)):
            clocks.merge(f, view, snapshot)
            done.leave()
        clocks.use_clocks(f, view)
        with f.when(snapshot.tag == tag):
            clocks.export(f, view.address_of("seen"), snapshot, number, snapshot.released)
            done.leave()
        # The snapshot is gone, so the wave may have known anything.
        everything = join(constant(0, U32), device_state(f).waves)
        with f.count(8 * FOREIGN, 8 * f.width) as byte:
            f.store(view.address_of("seen") + byte, everything, f.width)
        with f.when(in_own_group(f, number)), f.count(view.count) as place:
            known = f.load(clocks.local(view, place), U32)
            f.store(clocks.local(view, place), maximum(known, TICK.of(epoch).to(U32) - 1))


def _last_write(f: Body, shadow: Record, index: Value) -> Value:
    """The place of the epoch on a byte."""
    cell = Cell(shadow, index & ~3)
    place = f.variable(cell.write)
    with f.when(f.load(cell.write, U64) & EXTRA != 0):
        for n, other in enumerate(cell.by_byte):
            place.set(select(index & 3 == n, other, place.get()))
    return place.get()


def _follows_store(f: Body, epoch: Value, in_lds: bool) -> Value:
    # In LDS, stamps of earlier clusters mean nothing.
    current = in_own_group(f, WAVE.of(epoch).to(U32)) & (epoch & COPY != COPY) if in_lds else TRUE
    return (TICK.of(epoch) != 0) & (KIND.of(epoch) < Kind.UPDATE) & current


def _may_be_flag(f: Body, epoch: Value) -> Value:
    """Whether it is of another wave's write, whose encoding does not rule out that it is an atomic one."""
    number = WAVE.of(epoch).to(U32)
    unmarked = in_own_group(f, number) | (dispatch_state(f).unmarked_stores != 0)
    may_be_atomic = (KIND.of(epoch) != Kind.PLAIN) | unmarked
    return may_be_atomic & (TICK.of(epoch) != 0) & (number != wave_state(f).number)


def _keep_replaced(f: Body, cell: Cell) -> None:
    state, write = wave_state(f), f.load(cell.write, U64)
    number, view = WAVE.of(write).to(U32), state.follow("view")
    unseen = (KIND.of(write) >= Kind.UPDATE) & (write & (EXTRA | OBSERVED) == 0) & (number != state.number)
    with f.when(unseen):
        f.store(select(number - view.first < view.count, *reversed(cell.replaced)), write)


def _forget_replaced(f: Body, cell: Cell) -> None:
    """Whoever reads an atomic's result has seen those before it."""
    with f.when(f.load(cell.write, U64) & EXTRA == 0):
        f.store(cell.replaced[0], constant(0, U64), 2)


@generates(Release)
def _release(f: Body, routine: Release, base: Value, mask: Value, offsets: Value) -> None:
    state, released = wave_state(f), in_flight.released(f)
    view, last = state.follow("view"), f.variable(constant(-1, U64))
    addresses = f.variable(constant(0, U32))
    with (
        each_shadowed_lane(f, routine.in_lds, 1, base, mask, offsets) as (_, _, shadow, index, _),
        f.when(index != last.get()),
    ):
        last.set(index)
        addresses.set(addresses.get() + 1)
        # The atomic is about to replace a store's epoch, so it carries on what that store released.
        epoch = f.load(_last_write(f, shadow, index), U64)
        with f.when(_follows_store(f, epoch, routine.in_lds)):
            f.run_unobserved(_FollowStore(), epoch)
        if not routine.in_lds:
            _keep_replaced(f, Cell(shadow, index & ~3))
            clock, lock = flag_slot(f, index)
            with locked(f, lock):
                clocks.export(f, clock, view, state.number, released)
    # Scattered atomics are mostly sums, which would only fill the table.
    point = f.variable(sync_objects.shared(f).place)
    with f.when(addresses.get() == 1):
        point.set(sync_objects.at(f, last.get(), claims=True).place)
    clocks.share(f, Record(f, point.get(), Point).follow("published"), state.tick - 1)


@generates(Acquire)
def _acquire(f: Body, routine: Acquire, base: Value, mask: Value, offsets: Value) -> None:
    last, last_stamp = f.variable(constant(-1, U64)), f.variable(constant(0, U64))
    loads = KIND.of(wave_state(f).lds_site if routine.in_lds else wave_state(f).site) == Kind.COHERENT
    with (
        each_shadowed_lane(f, routine.in_lds, 1, base, mask, offsets) as (_, _, shadow, index, _),
        f.when(index != last.get()),
    ):
        last.set(index)
        place = _last_write(f, shadow, index)
        epoch = f.load(place, U64)
        with f.when(loads & _may_be_flag(f, epoch)):
            f.compare_and_swap(place, epoch, epoch | OBSERVED)
        with f.when(_follows_store(f, epoch, routine.in_lds) & (epoch != last_stamp.get())):
            last_stamp.set(epoch)
            f.run_unobserved(_FollowStore(), epoch)
        with f.when(KIND.of(epoch) >= Kind.UPDATE):
            sync_objects.acquire(f, index)
            if not routine.in_lds:
                _forget_replaced(f, Cell(shadow, index & ~3))
                take_in(f, *flag_slot(f, index))


def take_in(f: Body, clock: Value, lock: Value) -> None:
    view = wave_state(f).follow("view")
    clocks.use_clocks(f, view)
    with locked(f, lock):
        clocks.join_clock(f, view.address_of("seen"), clock)


@generates(Invalidate)
def _invalidate(f: Body, _: Invalidate) -> None:
    clocks.refresh(f, wave_state(f).follow("view"))
    wave_state(f).invalidated = 1


@generates(WriteBack)
def _write_back(f: Body, _: WriteBack) -> None:
    """It covers the wave's own stores, and those of its cluster that are in order before it."""
    state = wave_state(f)
    view = state.follow("view")
    with f.count(view.count) as place:
        number = view.first + place
        tick = select(place == state.position, state.tick, f.load(clocks.local(view, place), U32))
        slot = device_state(f).address_of("written_back") + number % WRITTEN_BACK * 8
        f.store(slot, maximum(f.load(slot, U64), join(tick, number)))
