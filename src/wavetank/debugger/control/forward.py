"""Moves the dispatches forwards until there is a reason to stop.

In the past, history is replayed; at its end, new turns are taken. With a goal, such as the next line, the
goal's wave runs alone, and others run only while it waits for them.
"""

from enum import Enum, auto

from wavetank.debugger.control import gathering
from wavetank.debugger.control.motion import Motion, current_thread
from wavetank.debugger.control.stops import Reason, Stop
from wavetank.debugger.execution.dispatches import is_blocked
from wavetank.debugger.execution.inferior import Turn
from wavetank.debugger.execution.timeline import Run
from wavetank.debugger.inspection.threads import Thread
from wavetank.jit.runner import Event
from wavetank.jit.stops import NEVER
from wavetank.machine.dispatcher import BUDGET

_ALONE = 8 * BUDGET  # instructions that a stepped wave runs before the others may, in case it waits for them


class _Company(Enum):
    """Who runs during a step. It widens for as long as the stepped wave waits."""

    ALONE = auto()
    CLUSTER = auto()
    EVERYONE = auto()


class Forward:
    def __init__(self, motion: Motion) -> None:
        self._motion = motion
        self._inferior = motion.inferior
        self._timeline = motion.timeline
        self._goal = motion.goal
        goal = motion.goal
        stepping = bool(goal and (goal.marks or goal.count is not None))
        self._locked = bool(goal) and (motion.locking == "on" or (motion.locking == "step" and stepping))
        self._company = _Company.ALONE
        self._alone_until = self._timeline.clock + _ALONE

    def run(self) -> Stop:
        inferior = self._inferior
        timeline = self._timeline
        goal = self._goal
        self._motion.arm()
        last_pc = 0
        while not self._motion.interrupted.is_set():
            if timeline.in_past and self._locked and not self._is_next():
                inferior.diverge()
            outcome: tuple[Event, Run | Turn] | None
            if timeline.in_past:
                outcome = timeline.replay()
            elif stop := self._end_of_history():
                return stop
            elif goal is None:
                outcome = inferior.advance()
            elif (outcome := self._step(goal.thread)) and self._is_stuck(goal.thread, outcome[0]):
                return Stop(Reason.BLOCKED, self._motion.own)
            if outcome is None:
                continue
            event, run = outcome
            if event is Event.FAULT:
                self._motion.arm()
                continue
            watched = timeline.stops.requested or self._motion.traced
            if watched and (stop := self._motion.watch_hit(backwards=False, last_pc=last_pc)):
                return stop
            if event in (Event.AT_COUNT, Event.AT_MARK):
                thread = current_thread(run)
                if stop := self._arrived(thread, event):
                    return stop
                timeline.stops.passing = thread.id
                last_pc = thread.offset
            elif goal and not goal.thread.exists and not inferior.failure:
                reason = Reason.DISPATCH_END if goal.thread.dispatch.finished else Reason.WAVE_EXITED
                return Stop(reason, self._motion.own)
        return Stop(Reason.INTERRUPTED)

    def _end_of_history(self) -> Stop | None:
        """What has to be dealt with before anything more runs."""
        inferior = self._inferior
        if failure := inferior.failure:
            lanes = [] if failure.lane is None else [failure.lane]
            return Stop(Reason.ERROR, failure.thread, lanes, error=failure.shown)
        if any(dispatch.finished for dispatch in inferior.dispatches):
            return Stop(Reason.DISPATCH_END)
        if not inferior.dispatches or inferior.has_news():
            return Stop(Reason.DISPATCH_START)
        return None

    def _arrived(self, thread: Thread, event: Event) -> Stop | None:
        count = thread.instructions
        goal = self._goal
        if self._motion.is_parked(thread):
            if stop := self._motion.breakpoint_hit(thread, counts=True):
                return gathering.gather(self._motion, stop, thread)
            self._motion.passed[thread.id] = count
        mine = goal and thread.id == self._motion.own and count > self._motion.start
        if goal and mine and (event is Event.AT_COUNT or (thread.offset in goal.marks and goal.accepts())):
            return Stop(Reason.STEP, thread.id)
        return None

    # Stepping one wave

    @staticmethod
    def _all_but(thread: Thread) -> bytes:
        held = bytearray(b"\1" * thread.dispatch.width)
        held[thread.dispatch.place(thread.id)[1]] = 0
        return bytes(held)

    def _is_next(self) -> bool:
        """Whether history goes on with the goal's wave alone."""
        assert self._goal
        thread = self._goal.thread
        action = self._timeline.actions[self._timeline.index]
        if not isinstance(action, Run):
            return True
        return thread.started and (action.record, action.held) == (thread.record, self._all_but(thread))

    def _step(self, thread: Thread) -> tuple[Event, Turn] | None:
        """A wave steps alone for as long as it can, and has company only while it waits."""
        inferior = self._inferior
        dispatch = thread.dispatch
        record = inferior.start(dispatch, thread.id)
        wave = thread.wave
        released = wave if self._company is not _Company.ALONE and is_blocked(wave) else None
        if self._company is _Company.EVERYONE:
            outcome = inferior.advance(released)
        else:
            held = self._all_but(thread) if self._company is _Company.ALONE else bytes(dispatch.width)
            outcome = inferior.run_cluster(dispatch, record, held, NEVER, released)
        if released and not is_blocked(wave):
            self._company = _Company.ALONE
        elif outcome and not self._locked and self._needs_company(thread, outcome[0]):
            self._company = _Company.CLUSTER if self._company is _Company.ALONE else _Company.EVERYONE
            self._alone_until = self._timeline.clock + _ALONE
        return outcome

    def _needs_company(self, thread: Thread, event: Event) -> bool:
        if event is Event.PAUSED:
            return self._timeline.clock > self._alone_until
        return event is Event.SPINNING or (event is Event.BLOCKED and thread.exists)

    def _is_stuck(self, thread: Thread, event: Event) -> bool:
        """Whether it waits for waves that scheduler locking holds back."""
        return self._locked and event is not Event.PAUSED and self._needs_company(thread, event)
