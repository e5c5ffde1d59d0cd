"""Operations on vector clocks.

A clock with an entry for each of a device's waves would be far too large, so a `VectorClock` has two parts.
`local` is exact, and has a tick for each wave of one cluster, by its position there. `remote` is a
`RemoteClock` for all other waves: a small table in which a higher-numbered wave displaces a lower one. Most
kernels never synchronise between clusters, so that part is not even cleared until it is first needed.

Clocks that waves share are not cleared between clusters either. Each has a tag that says which cluster its
contents are of, and under another tag it counts as empty.
"""

import ctypes

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body
from wavetank.lanes import U32, U64, Value, constant, join, maximum, select
from wavetank.sanitizers.races.epochs import ASYNC_COPY, COPY_QUEUE, has
from wavetank.sanitizers.state import REMOTE_SLOTS, THREADS_PER_WAVE, RemoteClock, dispatch_state, wave_state

_TICK_SIZE = 4
_SLOT_SIZE = 8
_REMOTE_SIZE = ctypes.sizeof(RemoteClock)


def own_clock(f: Body) -> Record:
    return wave_state(f).follow("clock")


# Slots, each of which holds a wave's number and one of its ticks


def slot_at(slots: Value, number: Value, count: int = REMOTE_SLOTS) -> Value:
    """Points to a wave's slot in a table of `count`."""
    return slots + number % count * _SLOT_SIZE


def pack_slot(number: Value, tick: Value) -> Value:
    """The number is on top, so the greater of two slots is of the later wave, or else of the later tick."""
    return join(tick, number)


def wave_in_slot(slot: Value) -> Value:
    return (slot >> 32).to(U32)


def advance(f: Body, place: Value, value: Value) -> None:
    """Raises a slot or a tick to a value, unless it is already further on."""
    f.store(place, maximum(f.load(place, value.type), value))


# Remote clocks, which are passed as pointers


def covers(f: Body, remote: Value, number: Value, tick: Value, *, exactly: bool = False) -> Value:
    """Whether a wave's tick happens before the clock.

    A wave that has been displaced from its slot gets the benefit of the doubt, unless `exactly` is set.
    """
    slot = f.load(slot_at(remote, number), U64)
    covered = slot >= pack_slot(number, tick)
    return covered & (wave_in_slot(slot) == number) if exactly else covered


def join_remote(f: Body, into: Value, other: Value) -> None:
    with f.count(_REMOTE_SIZE, _SLOT_SIZE * f.width) as byte:
        f.store(into + byte, maximum(f.load(into + byte, U64, f.width), f.load(other + byte, U64, f.width)))


def fill_remote(f: Body, remote: Value, slot: Value) -> None:
    with f.count(_REMOTE_SIZE, _SLOT_SIZE * f.width) as byte:
        f.store(remote + byte, slot, f.width)


# Vector clocks


def local_entry(clock: Record, thread: Value) -> Value:
    """Points to a thread's tick. A wave's own thread is numbered by its position in the cluster."""
    return clock.address_of("local") + thread * _TICK_SIZE


def local_tick(f: Body, clock: Record, thread: Value) -> Value:
    return f.load(local_entry(clock, thread), U32)


def thread_in_lds(epoch: Value, position: Value, waves: Value) -> Value:
    """The thread that an epoch in LDS is of: that of the wave at `position`, or of one of its copy queues."""
    return position + select(has(epoch, ASYNC_COPY), COPY_QUEUE.of(epoch).to(U32) * waves, 0)


def _thread_count(f: Body, waves: Value) -> Value:
    return select(dispatch_state(f).has_async_copies != 0, waves * THREADS_PER_WAVE, waves)


def reset(f: Body, clock: Record, tag: Value, first: Value, count: Value) -> None:
    """Makes it an empty clock for the `count` waves from number `first`."""
    clock.tag = tag
    clock.first = first
    clock.count = count
    clock.has_remote = 0
    with f.count(_thread_count(f, count), f.width) as thread:
        f.store(local_entry(clock, thread), constant(0, U32), f.width)


def reset_if_stale(f: Body, clock: Record, current: Record) -> None:
    """Empties a shared clock that an earlier cluster left behind. `current` is any clock of this cluster."""
    with f.when(clock.tag != current.tag):
        reset(f, clock, current.tag, current.first, current.count)


def enable_remote(f: Body, clock: Record) -> None:
    with f.when(clock.has_remote == 0):
        clock.has_remote = 1
        for part in ("remote", "visible"):
            fill_remote(f, clock.address_of(part), constant(0, U64))


def make_visible(f: Body, clock: Record) -> None:
    """After a cache invalidation, no stale line can hide the writes that the clock covers."""
    with f.when(clock.has_remote != 0):
        join_remote(f, clock.address_of("visible"), clock.address_of("remote"))


def join_clock(f: Body, into: Record, other: Record) -> None:
    """Takes the greater of each entry. Both clocks are of one cluster."""
    with f.count(_thread_count(f, other.count), f.width) as thread:
        ours = f.load(local_entry(into, thread), U32, f.width)
        theirs = f.load(local_entry(other, thread), U32, f.width)
        f.store(local_entry(into, thread), maximum(ours, theirs))
    with f.when(other.has_remote != 0):
        enable_remote(f, into)
        for part in ("remote", "visible"):
            join_remote(f, into.address_of(part), other.address_of(part))


def acquire(f: Body, shared: Record) -> None:
    """Joins a clock that the cluster shares into the wave's own."""
    clock = own_clock(f)
    with f.when(shared.tag == clock.tag):
        join_clock(f, clock, shared)


def release(f: Body, shared: Record, tick: Value) -> None:
    """Joins the wave's clock, and its own accesses up to a tick, into a clock that the cluster shares."""
    state = wave_state(f)
    clock = state.follow("clock")
    reset_if_stale(f, shared, clock)
    join_clock(f, shared, clock)
    advance(f, local_entry(shared, state.position), tick)


def release_to_remote(f: Body, remote: Value, clock: Record, number: Value, released: Value) -> None:
    """Joins the clock of wave `number` into a remote one. Its own accesses go up to the tick `released`."""
    with f.count(clock.count) as position:
        other = clock.first + position
        tick = select(other == number, released, local_tick(f, clock, position))
        with f.when(tick != 0):
            advance(f, slot_at(remote, other), pack_slot(other, tick))
    with f.when(clock.has_remote != 0):
        join_remote(f, remote, clock.address_of("remote"))
