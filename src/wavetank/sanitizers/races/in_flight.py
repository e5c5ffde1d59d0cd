"""Follows which of a wave's stores are still in flight.

Emulated memory is instant, but on hardware a store may land at any time until a wait covers it. So a wave
counts the operations that each of its queues has issued and completed, and lists its latest stores in a ring
for each of LDS and global memory. That serves two ends:

- A release through global memory covers the wave's accesses only up to its oldest store in flight.
- A store that is in flight at a barrier is recorded again, with the tick that follows the barrier.
"""

from dataclasses import dataclass

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import I32, U32, Value, constant, select
from wavetank.sanitizers.races.cells import Addresses
from wavetank.sanitizers.races.epochs import GROUP_SCOPE, IN_FLIGHT, fixed_bits_of, make_epoch, tick_of
from wavetank.sanitizers.races.slow_path import CheckLanes
from wavetank.sanitizers.state import QUEUES, STORES_IN_FLIGHT, wave_state
from wavetank.semantics.wave import Routine


@dataclass(frozen=True)
class Waited(Routine):
    """After a wait. Takes a queue, and how many of its operations may remain."""


def reset(f: Body) -> None:
    for counts in ("issued", "completed"):
        f.store(wave_state(f).address_of(counts), constant(0, U32), QUEUES)
    for in_lds in (True, False):
        ring = _ring(f, in_lds)
        ring.head = ring.tail


def current_epoch(f: Body, fixed_bits: Value) -> Value:
    state = wave_state(f)
    return make_epoch(state.number, state.tick, fixed_bits)


# Counts of operations. They may wrap, so they are compared by their difference.


def _issued(f: Body, queue: Value) -> Value:
    return wave_state(f).address_of("issued") + queue * 4


def _completed(f: Body, queue: Value) -> Value:
    return wave_state(f).address_of("completed") + queue * 4


def _is_later(count: Value, other: Value) -> Value:
    return (count - other).view(I32) > 0


def issue(f: Body, queue: Value) -> None:
    place = _issued(f, queue)
    f.store(place, f.load(place, U32) + 1)


@generates(Waited)
def _waited(f: Body, _: Waited, queue: Value, remaining: Value) -> None:
    completed = f.load(_completed(f, queue), U32)
    reached = f.load(_issued(f, queue), U32) - remaining
    f.store(_completed(f, queue), select(_is_later(reached, completed), reached, completed))


# The rings of stores


def _ring(f: Body, in_lds: bool) -> Record:
    return wave_state(f).follow("lds_stores" if in_lds else "global_stores")


def _store_at(ring: Record, position: Value) -> Record:
    return ring.item("stores", position % STORES_IN_FLIGHT)


def _is_in_flight(f: Body, store: Record) -> Value:
    return _is_later(store.number, f.load(_completed(f, store.queue), U32))


def _drop_completed(f: Body, ring: Record) -> None:
    """Moves the head on to the oldest store in flight."""
    with f.loop() as dropping:
        head = ring.head
        f.go_if(head == ring.tail, dropping.end)
        f.go_if(_is_in_flight(f, _store_at(ring, head)), dropping.end)
        ring.head = head + 1


def add(f: Body, in_lds: bool, size: int, epoch: Value, where: Addresses) -> None:
    """Lists the store that the wave is making. A full ring forgets its oldest."""
    state = wave_state(f)
    ring = _ring(f, in_lds)
    _drop_completed(f, ring)
    head, tail = ring.head, ring.tail
    ring.head = select(tail - head == STORES_IN_FLIGHT, head + 1, head)
    ring.tail = tail + 1

    queue = state.lds_queue if in_lds else state.global_queue
    store = _store_at(ring, tail)
    store.base = where.base
    store.mask = where.mask
    store.epoch = epoch
    store.size = size
    store.pc = f.wave.pc
    store.queue = queue
    store.number = f.load(_issued(f, queue), U32)
    f.store(store.address_of("offsets"), f.load(where.offsets, U32, f.size))


def released_tick(f: Body) -> Value:
    """The last tick that a release covers: before the present one, and before any global store in flight."""
    ring = _ring(f, in_lds=False)
    _drop_completed(f, ring)
    oldest = tick_of(_store_at(ring, ring.head).epoch)
    none_in_flight = (ring.head == ring.tail) | (oldest == 0)
    return select(none_in_flight, wave_state(f).tick, oldest) - 1


def record_again(f: Body, in_lds: bool) -> None:
    """After a barrier: a store that is still in flight might as well have been made now."""
    ring = _ring(f, in_lds)
    _drop_completed(f, ring)
    head = ring.head
    barrier_pc = f.wave.pc
    with f.count(ring.tail - head) as n:
        store = _store_at(ring, head + n)
        with f.when(_is_in_flight(f, store)):
            fixed_bits = fixed_bits_of(store.epoch)
            if in_lds:
                fixed_bits &= ~GROUP_SCOPE  # with IN_FLIGHT, it would mean ASYNC_COPY
            store.epoch = current_epoch(f, fixed_bits | IN_FLIGHT)
            f.wave.pc = store.pc
            where = Addresses(store.base, store.mask, store.address_of("offsets"))
            f.run_unobserved(CheckLanes(in_lds, writes=True, checks=False), store.epoch, *where, store.size)
    f.wave.pc = barrier_pc
