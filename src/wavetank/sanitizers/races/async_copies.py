"""Asynchronous copies to and from LDS, which have clocks of their own.

A copy runs beside its wave, so the wave's later accesses say nothing about it. Each of the wave's queues of
copies is treated as a thread, called an engine here. In LDS a copy's epoch has its number in that queue for a
tick, and a view knows how many of each engine's copies are over. A wave learns that of its own by waiting,
and passes it on with all else that it knows. A barrier object learns it from an arrival that follows them.
"""

from dataclasses import dataclass

from wavetank.isa.waits import Counters, Queue
from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import U32, U64, Value, maximum, minimum, select
from wavetank.sanitizers.races import clocks
from wavetank.sanitizers.races.epochs import COPY, ENGINE, TICK, WAVE
from wavetank.sanitizers.state import ENGINES, dispatch_state, group_state, wave_state
from wavetank.semantics.wave import Routine

ASYNC_LOADS, ASYNC_STORES, TENSORS = range(1, ENGINES + 1)  # 0 is the wave itself


def by_queue(counters: Counters) -> dict[Queue, int]:
    queues = (queue for queue in counters.queues if queue.counter in ("asynccnt", "tensorcnt"))
    return dict(zip(queues, (ASYNC_LOADS, ASYNC_STORES, TENSORS), strict=True))


@dataclass(frozen=True)
class Waited(Routine):
    """Takes an engine, and how many of its copies may remain."""


def _count(f: Body, engine: Value | int) -> Value:
    return wave_state(f).address_of("copies") + engine * 4


def issue(f: Body, engine: Value) -> None:
    f.store(_count(f, engine), f.load(_count(f, engine), U32) + 1)


def _tick(f: Body, engine: Value | int, remaining: Value | int = 0) -> Value:
    """That of the engine's latest copy but `remaining`."""
    issued = f.load(_count(f, engine), U32)
    return (issued - minimum(issued, remaining)) << ENGINE.width | engine


def stamp_of_copy(f: Body, site: Value) -> Value:
    state = wave_state(f)
    tick = _tick(f, state.engine)
    tick = select(tick > TICK.limit, 0, tick)
    return state.number.to(U64) << WAVE.first | tick.to(U64) << TICK.first | site | COPY


def complete(f: Body, view: Record, engine: Value | int, remaining: Value | int = 0) -> None:
    """Tells a view that this wave's copies are over."""
    place = clocks.local(view, wave_state(f).position + view.count * engine)
    f.store(place, maximum(f.load(place, U32), _tick(f, engine, remaining)))


@generates(Waited)
def _waited(f: Body, _: Waited, engine: Value, remaining: Value) -> None:
    complete(f, wave_state(f).follow("view"), engine, remaining)


def _at_barrier(f: Body, position: Value, engine: Value | int) -> Value:
    wave = position % f.wave.follow("cluster").group_waves
    return group_state(f).address_of("copies_at_barrier") + (wave * (ENGINES + 1) + engine) * 4


def note_barrier(f: Body) -> None:
    with f.when(dispatch_state(f).has_engines != 0):
        for engine in range(1, ENGINES + 1):
            f.store(_at_barrier(f, wave_state(f).position, engine), _tick(f, engine))


def passed_barrier(f: Body, epoch: Value) -> Value:
    """Whether a copy's wave has come to a barrier since it started the copy. It decides only the wording."""
    position = WAVE.of(epoch).to(U32) - wave_state(f).follow("view").first
    return f.load(_at_barrier(f, position, ENGINE.of(epoch).to(U32)), U32) >= TICK.of(epoch).to(U32)
