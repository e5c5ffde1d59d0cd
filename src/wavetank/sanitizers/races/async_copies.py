"""Asynchronous copies to and from LDS, which count as threads of their own.

A copy runs beside its wave, so the wave's later accesses say nothing about it. Each of the wave's copy queues
therefore has its own entry in a vector clock. A copy's epoch in LDS has its wave's number and the ASYNC_COPY
flag, and its tick holds the queue and the copy's number in that queue.

A wave learns that its own copies are over by waiting for them, and then releases that with the rest of its
clock. A barrier object learns it from an arrival that follows the copies.
"""

from dataclasses import dataclass
from enum import IntEnum

from wavetank.isa.waits import Counters, Queue
from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import U32, Value, constant, minimum
from wavetank.sanitizers.races import clocks
from wavetank.sanitizers.races.epochs import ASYNC_COPY, COPY_QUEUE, make_epoch, tick_of, wave_of
from wavetank.sanitizers.state import THREADS_PER_WAVE, dispatch_state, group_state, wave_state
from wavetank.semantics.wave import Routine

NO_COPY = 0  # in place of a copy queue: the wave itself makes the access


class CopyQueue(IntEnum):
    ASYNC_LOADS = 1
    ASYNC_STORES = 2
    TENSORS = 3


def copy_queues(counters: Counters) -> dict[Queue, CopyQueue]:
    """Those of the wait model's queues that hold copies."""
    queues = (queue for queue in counters.queues if queue.counter in ("asynccnt", "tensorcnt"))
    return dict(zip(queues, CopyQueue, strict=True))


@dataclass(frozen=True)
class Waited(Routine):
    """After a wait. Takes a copy queue, and how many of its copies may remain."""


def reset(f: Body) -> None:
    f.store(wave_state(f).address_of("copies_issued"), constant(0, U32), THREADS_PER_WAVE)
    note_barrier(f)


def _issued(f: Body, queue: Value | int) -> Value:
    return wave_state(f).address_of("copies_issued") + queue * 4


def issue(f: Body, queue: Value) -> None:
    """Counts a copy. `NO_COPY` has a count too, which nothing reads, so that no branch is needed."""
    place = _issued(f, queue)
    f.store(place, f.load(place, U32) + 1)


def _latest_tick(f: Body, queue: Value | int, remaining: Value | int = 0) -> Value:
    """The tick of the queue's latest copy, leaving out the last `remaining`."""
    issued = f.load(_issued(f, queue), U32)
    return (issued - minimum(issued, remaining)) << COPY_QUEUE.width | queue


def current_epoch(f: Body, fixed_bits: Value) -> Value:
    """That of the copy which the wave has just issued."""
    state = wave_state(f)
    return make_epoch(state.number, _latest_tick(f, state.copy_queue), fixed_bits | ASYNC_COPY)


def complete(f: Body, clock: Record, queue: Value | int, remaining: Value | int = 0) -> None:
    """Makes a clock cover the copies in one of this wave's queues, but for the last `remaining`."""
    thread = wave_state(f).position + clock.count * queue
    clocks.advance(f, clocks.local_entry(clock, thread), _latest_tick(f, queue, remaining))


@generates(Waited)
def _waited(f: Body, _: Waited, queue: Value, remaining: Value) -> None:
    complete(f, clocks.own_clock(f), queue, remaining)


# A report says whether a copy lacks a wait or a barrier. The rest of this module serves only that.


def _tick_at_barrier(f: Body, position: Value, queue: Value | int) -> Value:
    """Points to the queue's latest tick as its wave last arrived at a barrier."""
    wave = position % f.wave.follow("cluster").group_waves
    return group_state(f).address_of("copies_at_barrier") + (wave * THREADS_PER_WAVE + queue) * 4


def note_barrier(f: Body) -> None:
    with f.when(dispatch_state(f).has_async_copies != 0):
        for queue in CopyQueue:
            f.store(_tick_at_barrier(f, wave_state(f).position, queue), _latest_tick(f, queue))


def passed_barrier(f: Body, epoch: Value) -> Value:
    """Whether a copy's wave has arrived at a barrier since it issued the copy."""
    position = wave_of(epoch) - clocks.own_clock(f).first
    return f.load(_tick_at_barrier(f, position, COPY_QUEUE.of(epoch).to(U32)), U32) >= tick_of(epoch)
