"""Stores in flight. Emulated memory is instant, but order counts only the stores that a wait has covered."""

from dataclasses import dataclass

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import I32, U32, U64, Value, select
from wavetank.sanitizers.races.epochs import LATE, NARROW, TICK, WAVE
from wavetank.sanitizers.races.slow_path import CheckLanes
from wavetank.sanitizers.state import PENDING, wave_state
from wavetank.semantics.wave import Routine


@dataclass(frozen=True)
class Waited(Routine):
    """Takes a queue, and how many of its operations may remain."""


def _ring(f: Body, in_lds: bool) -> Record:
    return wave_state(f).follow("lds_stores" if in_lds else "global_stores")


def _counter(f: Body, name: str, queue: Value) -> Value:
    return wave_state(f).address_of(name) + queue * 4


def issue(f: Body, queue: Value) -> None:
    f.store(_counter(f, "issued", queue), f.load(_counter(f, "issued", queue), U32) + 1)


def complete(f: Body, queue: Value, remaining: Value | int) -> None:
    done, reached = (
        f.load(_counter(f, "done", queue), U32),
        f.load(_counter(f, "issued", queue), U32) - remaining,
    )
    f.store(_counter(f, "done", queue), select((reached - done).view(I32) > 0, reached, done))


@generates(Waited)
def _waited(f: Body, _: Waited, queue: Value, remaining: Value) -> None:
    complete(f, queue, remaining)


def own_stamp(f: Body, site: Value) -> Value:
    state = wave_state(f)
    tick = state.tick
    return (
        state.number.to(U64) << WAVE.first | select(tick > TICK.limit, 0, tick).to(U64) << TICK.first | site
    )


def _in_flight(f: Body, store: Record) -> Value:
    return (store.number - f.load(_counter(f, "done", store.queue), U32)).view(I32) > 0


def _drop_finished(f: Body, ring: Record) -> None:
    with f.loop() as oldest:
        head = ring.head
        f.go_if(head == ring.tail, oldest.end)
        f.go_if(_in_flight(f, ring.item("stores", head % PENDING)), oldest.end)
        ring.head = head + 1


def add(f: Body, in_lds: bool, size: int, epoch: Value, base: Value, mask: Value, offsets: Value) -> None:
    state, ring = wave_state(f), _ring(f, in_lds)
    _drop_finished(f, ring)
    tail, queue = ring.tail, state.lds_queue if in_lds else state.global_queue
    ring.head, ring.tail = select(tail - ring.head == PENDING, ring.head + 1, ring.head), tail + 1
    store = ring.item("stores", tail % PENDING)
    store.base, store.mask, store.epoch, store.size, store.pc = base, mask, epoch, size, f.wave.pc
    store.queue, store.number = queue, f.load(_counter(f, "issued", queue), U32)
    f.store(store.address_of("offsets"), f.load(offsets, U32, f.size))


def released(f: Body) -> Value:
    """The wave's last tick before its oldest global store in flight, and before the present one."""
    ring = _ring(f, in_lds=False)
    _drop_finished(f, ring)
    oldest = TICK.of(ring.item("stores", ring.head % PENDING).epoch).to(U32)
    return select((ring.head == ring.tail) | (oldest == 0), wave_state(f).tick, oldest) - 1


def forget(f: Body, in_lds: bool) -> None:
    ring = _ring(f, in_lds)
    ring.head = ring.tail


def stamp_again(f: Body, in_lds: bool) -> None:
    """After a barrier: a store that is still in flight might as well have been made now."""
    ring = _ring(f, in_lds)
    _drop_finished(f, ring)
    head, pc = ring.head, f.wave.pc
    with f.count(ring.tail - head) as n:
        store = ring.item("stores", (head + n) % PENDING)
        with f.when(_in_flight(f, store)):
            site = store.epoch & (1 << TICK.first) - 1
            if in_lds:
                site &= ~NARROW  # with LATE, it would mean a copy
            store.epoch = own_stamp(f, site | LATE)
            f.wave.pc = store.pc
            where = store.base, store.mask, store.address_of("offsets")
            f.run_unobserved(CheckLanes(in_lds, True, checks=False), store.epoch, *where, store.size)
    f.wave.pc = pc
