"""The dispatches of one run of the debugged program, and the driving of the engine's dispatcher.

The debugger takes turns just as the engine's own thread would: it picks a task, runs it and settles it. A
stop leaves the turn open, so that going on changes nothing, and the schedule is that of a run with one
thread. Only stepping one wave, starting a cluster early and changing the past depart from it.
"""

import ctypes
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wavetank.debugger.execution.dispatches import Dispatch, Write, is_blocked
from wavetank.debugger.execution.snapshots import Position
from wavetank.debugger.execution.timeline import Timeline
from wavetank.debugger.execution.traps import Mark, Traps
from wavetank.engine import Engine
from wavetank.findings import Error, InputError, KernelError, UnsupportedError
from wavetank.jit.records import Wave
from wavetank.jit.runner import Event
from wavetank.jit.stops import NEVER
from wavetank.machine import turns
from wavetank.machine.cluster import ClusterState
from wavetank.machine.dispatcher import Dispatcher
from wavetank.machine.residents import Residents, Task
from wavetank.machine.scheduler import CANCELLED
from wavetank.machine.services.hostcall import Hostcall

_NAP = 0.0005  # seconds, while no turn is due


class Turn(NamedTuple):
    dispatch: Dispatch
    record: ClusterState
    held: bytes  # a flag for each of the record's waves
    scheduled: bool  # by the dispatcher, and not by the user

    @property
    def task(self) -> Task:
        return Task(self.dispatch.job, self.record)


class Failure(NamedTuple):
    """What happens at the end of history."""

    dispatch: Dispatch
    shown: Error  # with the checks' findings
    error: Error  # that the dispatch ends with; it gets those findings as it ends
    thread: int
    lane: int | None = None
    deadlock: bool = False  # which ends all of the device's work


class Inferior:
    def __init__(self, engines: Sequence[Engine], ring: np.ndarray) -> None:
        """`engines` grows as the program starts to use devices."""
        self.timeline = Timeline(ring)
        self.failure: Failure | None = None
        self._engines = engines
        self._numbered = 0  # dispatches
        self._turn: Turn | None = None  # one that a stop has left open
        self._next_device = 0
        self._departed = False  # from the dispatchers' schedule, since they last knew the state
        # By action: a hostcall buffer, and how far it had been read before that action answered it.
        self._answers: dict[int, tuple[Hostcall, int]] = {}

    @property
    def dispatches(self) -> list[Dispatch]:
        return self.timeline.dispatches

    def dispatch_of(self, thread: int) -> Dispatch | None:
        return next((each for each in self.dispatches if thread in each.threads), None)

    @property
    def active(self) -> list[Dispatch]:
        """Those that the host still waits for."""
        return [dispatch for dispatch in self.dispatches if not dispatch.released]

    # Dispatches come and go

    def has_news(self) -> bool:
        """Whether the program has started a dispatch, or has cancelled one."""
        known = {dispatch.job for dispatch in self.active}
        return known != {job for engine in self._engines for job in engine.scheduler.residents.active}

    def catch_up(self) -> list[Dispatch]:
        """Takes that news in, at the end of history. Gives the new dispatches."""
        if not self.has_news():
            return []
        for dispatch in self.active:
            dispatch.released = dispatch.job.done
        dispatches = self.active
        known = {dispatch.job for dispatch in dispatches}
        for engine in list(self._engines):
            with engine.scheduler.lock:
                for job in engine.scheduler.residents.active:
                    if job not in known:
                        self._numbered += 1
                        first_thread = max((each.threads.stop for each in dispatches), default=1)
                        dispatches.append(Dispatch(job, engine, self, self._numbered, first_thread))
        self._keep(dispatches)
        return dispatches[len(known) :]

    def _keep(self, dispatches: list[Dispatch]) -> None:
        self.timeline.set_dispatches(dispatches)
        self._answers.clear()
        if self.failure and self.failure.dispatch not in dispatches:
            self.failure = None

    def release(self, dispatch: Dispatch, error: Error | None = None, *, keep_history: bool = False) -> None:
        """Gives a dispatch back to the host. With `keep_history`, the host must leave its memory alone."""
        job = dispatch.job
        scheduler = dispatch.engine.scheduler
        if self._turn and self._turn.dispatch is dispatch:
            self._close_turn()
        with scheduler.lock:
            job.outcome.instructions = dispatch.instructions
            job.error = job.error or error
            scheduler.dispatcher.drop(job)
            scheduler.finish(job)
        dispatch.released = True
        if keep_history:  # from here on, it has a device to itself
            dispatch.dispatcher = Dispatcher(Residents(scheduler.memory, active=[job]), scheduler.services)
            self._departed = True
        else:
            self._keep(self.active)

    def give_up(self, *, keep_history: bool) -> None:
        """Lets the failure take its course."""
        failure = self.failure
        assert failure
        engine = failure.dispatch.engine
        if failure.deadlock:
            self._close_turn()
            with engine.scheduler.lock:
                engine.scheduler.fail_all(failure.error)
        for dispatch in self.active:
            if dispatch is failure.dispatch or dispatch.job.done:
                self.release(dispatch, failure.error, keep_history=keep_history)

    def kill(self) -> None:
        """Ends all of the devices' work."""
        self._close_turn()
        for engine in list(self._engines):
            with engine.scheduler.lock:
                engine.scheduler.fail_all(CANCELLED)

    # Taking turns

    def advance(self, released: Wave | None = None) -> tuple[Event, Turn] | None:
        """Runs the turn that is due, as far as a stop. None if there is none for now.

        A pause follows as soon as the `released` wave's barrier completes.
        """
        if self._turn and not self._turn.scheduled:
            self._close_turn()
        turn = self._turn or self._pick()
        return (self._run(turn, released=released), turn) if turn else None

    def run_cluster(
        self, dispatch: Dispatch, record: ClusterState, held: bytes, pause: int, released: Wave | None = None
    ) -> tuple[Event, Turn]:
        """Runs a cluster out of its turn, but for the waves that are `held`."""
        turn = Turn(dispatch, record, held, scheduled=False)
        if turn != self._turn:
            self._close_turn()
            with dispatch.dispatcher.lock:
                dispatch.dispatcher.pick_out_of_turn(turn.task)
        self._departed = True
        return self._run(turn, pause=pause, released=released), turn

    def start_next(self, dispatch: Dispatch) -> ClusterState:
        """Starts a cluster ahead of its turn. The device must have room for it."""
        self._close_turn()
        dispatcher = dispatch.dispatcher
        job = dispatch.job
        with dispatcher.lock:
            if (task := dispatcher.admit(job)) is None:
                raise InputError(f"The workgroup cannot start: {job.error}")
            dispatcher.pick_out_of_turn(task)
        self._departed = True
        self._run(Turn(dispatch, task.record, bytes(dispatch.width), False), end=self.timeline.clock)
        self._close_turn()
        return task.record

    def start(self, dispatch: Dispatch, thread: int) -> ClusterState:
        cluster = dispatch.place(thread)[0]
        if cluster not in dispatch.records:
            self.diverge()
        while cluster not in dispatch.records:
            self.start_next(dispatch)
        return dispatch.records[cluster]

    def _dispatchers(self) -> list[Dispatcher]:
        return list(dict.fromkeys(dispatch.dispatcher for dispatch in self.dispatches))

    def _tasks(self, dispatcher: Dispatcher) -> Iterator[Task]:
        for dispatch in self.dispatches:
            if dispatch.dispatcher is dispatcher:
                yield from (Task(dispatch.job, record) for record in dispatch.records.values())

    def _tell_dispatchers(self) -> None:
        """Of the state as it now is. No turn is open."""
        for dispatch in self.dispatches:
            dispatch.job.outcome.instructions = dispatch.instructions
            if dispatch.released:
                dispatch.job.error = None
        for dispatcher in self._dispatchers():
            with dispatcher.lock:
                dispatcher.restart(self._tasks(dispatcher))
        self._departed = False

    def _pick(self) -> Turn | None:
        """Devices take turns too."""
        if self._departed:
            self._tell_dispatchers()
        dispatchers = self._dispatchers()
        for _ in dispatchers:
            self._next_device += 1
            dispatcher = dispatchers[self._next_device % len(dispatchers)]
            own = {each.job: each for each in self.dispatches if each.dispatcher is dispatcher}
            first = next(iter(own.values()))
            with dispatcher.lock:
                if list(own) != dispatcher.residents.active:
                    return None  # there is news
                settled = first.released or first.engine.scheduler.host_is_settled()
                task = dispatcher.pick() if settled else None
                deadlock = dispatcher.watch.take_deadlock()
            if task:
                return Turn(own[task.job], task.record, bytes(own[task.job].width), scheduled=True)
            if deadlock:
                stuck = next((each for each in own.values() if each.records), first)
                self.failure = Failure(stuck, deadlock, deadlock, _culprit(stuck), deadlock=True)
                return None
            for dispatch in own.values():
                if dispatch.job.error:
                    self._fail(dispatch, _culprit(dispatch))
                    return None
        time.sleep(max([_NAP, *(dispatcher.watch.rest for dispatcher in dispatchers)]))
        return None

    def _run(
        self, turn: Turn, *, end: int = NEVER, pause: int = NEVER, released: Wave | None = None
    ) -> Event:
        dispatch = turn.dispatch
        record = turn.record
        job = turn.dispatch.job
        self._turn = turn
        event = self.timeline.run(dispatch, record, turn.held, end=end, pause=pause, released=released)
        if event.is_stop:
            return event
        try:
            if self._serve(turn, event):
                return Event.AT_PAUSE
            turns.review(turn.task, event, dispatch.engine.memory)
        except Error as error:
            job.error = job.error or error
        self._close_turn(event)
        if job.error:
            self._fail(dispatch, dispatch.current_thread(record))
            if event is Event.FAULT:
                self._rewind_to_fault(turn)
        return event

    def _close_turn(self, event: Event = Event.AT_PAUSE) -> None:
        turn = self._turn
        self._turn = None
        if turn:
            with turn.dispatch.dispatcher.lock:
                turn.dispatch.dispatcher.settle(turn.task, event)

    def _serve(self, turn: Turn, event: Event) -> bool:
        """The host's answers go into history, so that a replay prints nothing twice."""
        timeline = self.timeline
        session = turn.dispatch.job.session
        if not (session and session.hostcall and session.has_calls):
            return False
        memory = turn.dispatch.engine.memory
        table = memory.table
        self._answers[timeline.length] = session.hostcall, session.hostcall.taken
        before = {host: ctypes.string_at(host, size) for host, size in session.hostcall.places_of_answers()}
        goes_on = turns.serve(turn.task, event)
        for host, old in before.items():
            new = ctypes.string_at(host, len(old))
            ctypes.memmove(host, old, len(old))
            timeline.write(Write(None, host, new))
        if memory.table is not table:  # the heap has changed, which cannot be undone
            timeline.forget()
        return goes_on

    # Errors

    def _fail(self, dispatch: Dispatch, thread: int) -> None:
        """Takes the job's error back, since the user may yet mend its cause."""
        job = dispatch.job
        assert job.error
        error = shown = job.error
        if not isinstance(error, KernelError | UnsupportedError) and not dispatch.released:
            self.release(dispatch)  # the program has ended it
            return
        job.error = None
        lane = None
        if isinstance(error, KernelError):
            plugins = dispatch.engine.scheduler.plugins if dispatch.checking else ()
            checked = job.policy.review(finding for plugin in plugins for finding in plugin.findings(job))
            errors = error.findings or [finding for finding in checked if finding.severity == "error"]
            shown = KernelError(errors)
            found = errors[0].details.get("lane") if errors else None
            lane = found if isinstance(found, int) else None
        self.failure = Failure(dispatch, shown, error, thread, lane)

    def _rewind_to_fault(self, turn: Turn) -> None:
        """The block has left its registers half written, so history is replayed to just before the fault."""
        timeline = self.timeline
        record = turn.record
        failure = self.failure
        wave = record.current
        timeline.settle()
        if not wave.instructions and wave.pc % 4:  # in the code that sets its first registers
            return
        if timeline.snapshots[-1].position >= timeline.position:
            return
        address = wave.pc
        timeline.go_to(Position(timeline.length - 1, timeline.clock))
        self.diverge()
        timeline.traps.set(Traps(frozenset([Mark(turn.dispatch.executable, address)])))
        record.begin_turn(NEVER, record.patience)
        while wave.pc != address and timeline.run(turn.dispatch, record, turn.held) is Event.AT_PAUSE:
            pass
        self.failure = failure

    # Changing things

    def diverge(self) -> None:
        """What happens from here on is new."""
        timeline = self.timeline
        if not timeline.in_past:
            return
        timeline.diverge()
        for index in sorted((index for index in self._answers if index >= timeline.length), reverse=True):
            buffer, taken = self._answers.pop(index)
            buffer.taken = taken
        if self._turn:
            self._turn.record.header.instructions = 0  # `_tell_dispatchers` gives the true count
            self._close_turn()
        self.failure = None
        self._tell_dispatchers()

    def write(self, write: Write) -> None:
        self.diverge()
        self.timeline.write(write)
        self.failure = None  # it may have mended the cause


def _culprit(dispatch: Dispatch) -> int:
    """A wave that spins, since that is what keeps those at barriers waiting. Failing that, the first."""
    waves = {thread: dispatch.wave(thread) for thread in dispatch.started_threads()}
    spinning = (thread for thread, wave in waves.items() if wave and not is_blocked(wave))
    return next(spinning, next(iter(waves), 0))
