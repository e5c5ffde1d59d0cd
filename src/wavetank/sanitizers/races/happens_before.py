"""Whether an earlier access is in order with the one that a wave is making."""

from dataclasses import dataclass

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import TRUE, U32, U64, Value, join, select
from wavetank.sanitizers.races import clocks
from wavetank.sanitizers.races.epochs import COPY, KIND, NARROW, OBSERVED, TICK, WAVE, Kind
from wavetank.sanitizers.state import FOREIGN, WRITTEN_BACK, Problem, device_state, dispatch_state, wave_state
from wavetank.semantics.wave import Routine

ORDERED, ALLOWED = 0, 1


@dataclass(frozen=True)
class Judge(Routine):
    """Takes the earlier epoch and the new one. Returns `ORDERED`, `ALLOWED` or a `Problem`."""

    in_lds: bool
    other_writes: bool
    writes: bool


def in_own_group(f: Body, number: Value) -> Value:
    return number - (wave_state(f).number - f.wave.index) < f.wave.follow("cluster").group_waves


def finished_before(f: Body, number: Value) -> tuple[Value, Value]:
    """Whether streams and events put a wave before this dispatch, and if not, where its dispatch ends."""
    dispatch = dispatch_state(f)
    before, end = f.variable(number < dispatch.first), f.variable(dispatch.last)
    with f.when(number < dispatch.first), f.count(dispatch.concurrent_count) as n:
        first, last = (f.load(dispatch.concurrent + n * 8 + offset, U32) for offset in (0, 4))
        with f.when(number - first < last - first):
            before.set(0)
            end.set(last)
    return before.get(), end.get()


@generates(Judge)
def _judge(f: Body, routine: Judge, other: Value, own: Value) -> None:
    state = wave_state(f)
    view = state.follow("view")
    number, tick = WAVE.of(other).to(U32), TICK.of(other).to(U32)
    place = number - view.first
    with f.when((number == state.number) | (tick == 0)):
        f.leave(ORDERED)
    clock = clocks.clock_of(other, place, view.count) if routine.in_lds else place
    with f.when(place < view.count), f.when(f.load(clocks.local(view, clock), U32) >= tick):
        f.leave(ORDERED)
    if routine.in_lds:
        with f.when(place >= view.count):  # of a cluster that had this LDS before
            f.leave(ORDERED)
        with (
            f.when((view.foreign != 0) & (other & COPY != COPY)),
            f.when(clocks.knows(f, view.address_of("seen"), number, tick, exactly=True)),
        ):
            f.leave(ORDERED)
        f.leave(select(_allowed(f, routine, other, own, TRUE), ALLOWED, number.like(Problem.UNORDERED)))

    before, end = finished_before(f, number)
    with f.when(before):
        f.leave(ORDERED)
    neighbours = in_own_group(f, number)
    allowed = _allowed(f, routine, other, own, neighbours)
    with f.when(view.foreign != 0):
        with f.when(clocks.knows(f, view.address_of("seen"), number, tick)):
            if routine.other_writes and not routine.writes:
                with f.when(~(allowed | neighbours)):
                    _check_caches(f, view, other, own)
            f.leave(ORDERED)
        # A flag from a later dispatch vouches for what came before it on its stream.
        dispatch = dispatch_state(f)
        with f.when(number - dispatch.first >= dispatch.last - dispatch.first), f.count(FOREIGN) as slot:
            known = (f.load(view.address_of("seen") + slot * 8, U64) >> 32).to(U32)
            with f.when(
                (known >= end) & (known - dispatch.first >= dispatch.last - dispatch.first) & (known > number)
            ):
                f.leave(ORDERED)
    f.leave(select(allowed, ALLOWED, number.like(Problem.UNORDERED)))


def _allowed(f: Body, routine: Judge, other: Value, own: Value, neighbours: Value) -> Value:
    """Atomics may meet each other. Where an atomic store looks like a plain one, they may meet that too."""
    unmarked = neighbours | (dispatch_state(f).unmarked_stores != 0)

    def atomic(epoch: Value) -> Value:
        return (KIND.of(epoch) != Kind.PLAIN) & (neighbours | (epoch & NARROW == 0))

    def expects_store(epoch: Value, writes: bool) -> Value:
        return atomic(epoch) & (KIND.of(epoch) == (Kind.EXCHANGE if writes else Kind.COHERENT))

    def plain_store(epoch: Value, writes: bool) -> Value:
        return unmarked & (KIND.of(epoch) == Kind.PLAIN) & writes

    return (
        atomic(other) & atomic(own)
        | plain_store(other, routine.other_writes) & expects_store(own, routine.writes)
        | plain_store(own, routine.writes) & expects_store(other, routine.other_writes)
        | (other & OBSERVED != 0)
    )


def _check_caches(f: Body, view: Record, other: Value, own: Value) -> None:
    """Order is not enough between workgroups: the data must leave one cache, and not be hidden by another."""
    number, tick = WAVE.of(other).to(U32), TICK.of(other).to(U32)

    def cached(epoch: Value) -> Value:
        return (KIND.of(epoch) == Kind.PLAIN) | (epoch & NARROW != 0)

    written_back = f.load(device_state(f).address_of("written_back") + number % WRITTEN_BACK * 8, U64)
    with f.when((dispatch_state(f).writes_back != 0) & cached(other) & (written_back < join(tick, number))):
        f.leave(Problem.NOT_WRITTEN_BACK)
    with f.when(cached(own) & ~clocks.knows(f, view.address_of("fresh"), number, tick)):
        # ROCm's own grid barrier invalidates before it waits, so an invalidation serves the next acquire too.
        state = wave_state(f)
        with f.when(state.invalidated == 0):
            f.leave(Problem.STALE)
        state.invalidated = 0
        clocks.refresh(f, view)
