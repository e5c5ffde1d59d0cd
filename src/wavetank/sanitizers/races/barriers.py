"""Order through barriers, and their misuse."""

from dataclasses import dataclass

from wavetank.jit.records import Barrier, Record
from wavetank.jit.routines.barriers import PASSED, barrier_numbered
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import I32, U32, U64, Value, constant, select
from wavetank.sanitizers.races import async_copies, clocks, in_flight, release_acquire
from wavetank.sanitizers.reporting import leave_or_halt, locked, report_problem
from wavetank.sanitizers.state import (
    BARRIERS,
    ENGINES,
    FLAGS,
    Clock,
    GroupState,
    Problem,
    View,
    device_state,
    dispatch_state,
    wave_state,
)
from wavetank.sanitizers.undefined.marks import survey_lds
from wavetank.semantics.barriers import CLUSTER, WORKGROUP, Await, Signal
from wavetank.semantics.memory.global_sync import Action, Synchronise
from wavetank.semantics.wave import Routine


@dataclass(frozen=True)
class Ended(Routine):
    """An ended wave leaves the barrier, and its stores complete."""


@dataclass(frozen=True)
class _Arrive(Routine):
    """Takes a barrier's number."""


def _meeting(f: Body, number: Value, generation: Value) -> Record:
    state, of_cluster = wave_state(f), number == CLUSTER
    group = Record(f, select(of_cluster, state.first_group_state, state.group_state), GroupState)
    index = select(of_cluster, BARRIERS - 1, select(number.view(I32) > 0, number, 0))
    return group.item("meetings", 2 * index + (generation & 1))


def catch_up(f: Body) -> None:
    """Takes in what the barrier that the wave last waited at has gathered."""
    state = wave_state(f)
    view = state.follow("view")
    with f.when(state.joining.to(U64) != 0, rare=True):
        gathered = Record(f, state.joining, View)
        with f.when(gathered.tag == view.tag):
            clocks.merge(f, view, gathered)
        state.joining = constant(0, U64)
    with f.when(state.acquiring.to(U64) != 0, rare=True):
        first = device_state(f).address_of("flags").to(U64)
        release_acquire.take_in(
            f, state.acquiring, ((state.acquiring.to(U64) - first) // Clock.slots.size).to(U32) % FLAGS
        )
        state.acquiring = constant(0, U64)


@generates(_Arrive)
def _arrive(f: Body, _: _Arrive, number: Value) -> None:
    catch_up(f)
    survey_lds(f)
    state, barrier = wave_state(f), barrier_numbered(f, number)
    meeting, pc = _meeting(f, number, barrier.generation), f.wave.pc
    with f.when(number == WORKGROUP):
        with f.when((state.signalled == barrier.generation + 1) & (barrier.signalled != 0)):
            report_problem(f, Problem.SIGNALLED_TWICE, constant(0, U32))
        state.signalled = barrier.generation + 1
        meeting.pc = select(barrier.signalled == 0, pc, meeting.pc)
        with f.when(meeting.pc != pc):
            report_problem(f, Problem.DIFFERENT_BARRIERS, meeting.pc >> 2, other=meeting.pc)
    clocks.share(f, meeting.follow("view"), state.tick)
    async_copies.note_barrier(f)
    state.barrier_tick, state.tick = state.tick, state.tick + 1
    in_flight.stamp_again(f, in_lds=True)
    # Even where it orders them for the workgroup, they stay in flight: a flag for others must wait for them.
    with f.when((dispatch_state(f).barrier_orders_stores == 0) | (number == CLUSTER)):
        in_flight.stamp_again(f, in_lds=False)


def signal(f: Body, _: Signal, number: Value, *args: Value) -> None:
    with f.when((number == WORKGROUP) | (number == CLUSTER) | (number.view(I32) > 0)):
        f.run_unobserved(_Arrive(), number)
    f.proceed()
    leave_or_halt(f)


def wait(f: Body, routine: Await) -> None:
    state = wave_state(f)
    number = constant(routine.number, U32) if routine.number else f.wave.joined
    if routine.signals:
        f.run_unobserved(_Arrive(), number)
    catch_up(f)
    if routine.number == WORKGROUP:
        with f.when((state.signalled == 0) & (f.wave.follow("group").waves > 1)):
            report_problem(f, Problem.NOT_SIGNALLED, constant(0, U32))
        state.signalled = 0
    f.proceed()
    passed = f.load(f.wave.address_of("passed") + 4 * PASSED[routine.number], U32)
    with f.when(number != 0):
        state.joining = _meeting(f, number, passed - 1).address_of("view")
    leave_or_halt(f)


def synchronise(f: Body, routine: Synchronise, number: Value, *args: Value) -> None:
    """The barrier and the semaphores of a whole dispatch work as flags do."""
    catch_up(f)
    state, resource = wave_state(f), f.wave.follow("dispatch").item("global_syncs", number)
    generation = f.load(resource.place + Barrier.generation.offset, U32, volatile=True)
    clock, lock = release_acquire.flag_slot(f, (number * 2 + (generation & 1)).to(U64) * 4)
    state.tick = state.tick + 1
    released = in_flight.released(f)
    with locked(f, lock):
        clocks.export(f, clock, state.follow("view"), state.number, released)
    if routine.action in (Action.ARRIVE, Action.ACQUIRE):
        state.acquiring = clock
    f.leave(f.proceed())


@generates(Ended)
def _ended(f: Body, _: Ended) -> None:
    catch_up(f)
    for engine in range(1, ENGINES + 1):
        async_copies.complete(f, wave_state(f).follow("view"), engine)
    for number in (constant(WORKGROUP, U32), constant(CLUSTER, U32)):
        with f.when((number == WORKGROUP) | (f.wave.follow("group").cluster_id != 0)):
            meeting = _meeting(f, number, barrier_numbered(f, number).generation)
            clocks.share(f, meeting.follow("view"), wave_state(f).tick)
