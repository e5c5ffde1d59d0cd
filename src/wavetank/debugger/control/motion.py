"""Moves the dispatches forwards or backwards until there is a reason to stop.

Native code halts at every mark and watched access. This decides which of those halts the user asked for.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple

from wavetank.debugger.control.breakpoints import Breakpoint, Point, Watchpoint
from wavetank.debugger.control.goals import Goal
from wavetank.debugger.control.stops import Access, Reason, Stop
from wavetank.debugger.execution.dispatches import Dispatch, is_blocked
from wavetank.debugger.execution.inferior import Inferior, Turn
from wavetank.debugger.execution.snapshots import Position
from wavetank.debugger.execution.timeline import Run
from wavetank.debugger.execution.traps import Mark, Traps
from wavetank.debugger.inspection.conditions import lanes_where, native_conditions
from wavetank.debugger.inspection.frames import Frame, frames_of
from wavetank.debugger.inspection.names import Scene
from wavetank.debugger.inspection.threads import Thread
from wavetank.debugger.inspection.values import Value
from wavetank.findings import InputError
from wavetank.jit.records import Status
from wavetank.jit.runner import TURN, Event
from wavetank.jit.stops import NEVER, Condition
from wavetank.machine.cluster import ClusterState
from wavetank.machine.dispatcher import BUDGET
from wavetank.machine.loader import Executable

Locking = Literal["off", "replay", "step", "on"]
_ALONE = 8 * BUDGET  # instructions that a stepped wave runs before the others may, in case it waits for them
_GATHERED = 1024  # waves started at one stop; records for a whole device would cost more than most runs
_FIRST_WINDOW = 32  # instructions


class Hit(NamedTuple):
    position: Position
    stop: Stop
    key: object = None


class _Company(Enum):
    """Who runs during a step. It widens for as long as the stepped wave waits."""

    ALONE = auto()
    CLUSTER = auto()
    EVERYONE = auto()


def _mark(thread: Thread) -> Mark:
    return Mark(thread.dispatch.executable, thread.offset)


def _current(run: Run | Turn) -> Thread:
    return Thread(run.dispatch, run.dispatch.current_thread(run.record))


@dataclass
class Motion:
    """For one command."""

    inferior: Inferior
    points: Sequence[Point]
    scene: Callable[[Frame], Scene]  # for lane 0
    passed: dict[int, int]  # for each wave, the count at which it has been reported
    interrupted: threading.Event
    locking: Locking = "replay"
    goal: Goal | None = None

    def __post_init__(self) -> None:
        goal = self.goal
        self.timeline = self.inferior.timeline
        self._own = goal.thread.id if goal else 0
        self._start = goal.start if goal else 0
        self._goal_marks = (
            frozenset(Mark(goal.thread.dispatch.executable, at) for at in goal.marks) if goal else frozenset()
        )
        stepping = bool(goal and (goal.marks or goal.count is not None))
        self._locked = bool(goal) and (self.locking == "on" or (self.locking == "step" and stepping))
        self._company = _Company.ALONE
        self._alone_until = self.timeline.clock + _ALONE
        self._conditions: dict[Executable, list[Condition]] = defaultdict(list)
        self._without_conditions = set(self._goal_marks)  # marks for which none is to be added
        self._only = 0  # the one thread that all breakpoints are for, if any
        self._owners: list[Watchpoint] = []  # of each range
        self._traced: list[Watchpoint] = []
        self._breakpoints: dict[Mark, list[Breakpoint]] = {}
        for executable in {dispatch.executable for dispatch in self.inferior.dispatches}:
            for point in self.points:
                if point.enabled and isinstance(point, Breakpoint):
                    for offset in point.offsets_in(executable):
                        self._breakpoints.setdefault(Mark(executable, offset), []).append(point)

    def _thread(self, number: int) -> Thread:
        return Thread(self.inferior.dispatch_of(number) or self.inferior.dispatches[0], number)

    def _arm(self, *, counts: bool = True) -> None:
        watches = [
            each for each in self.points if isinstance(each, Watchpoint) and each.enabled and each.memory
        ]
        pairs = [(watch, span) for watch in watches if watch.address for span in watch.ranges()]
        self._owners = [watch for watch, _ in pairs]
        self._traced = [watch for watch in watches if not watch.address]
        traps = Traps(frozenset(self._breakpoints) | self._goal_marks, ranges=[span for _, span in pairs])
        traps.traced = self._traced[0].owner if self._traced else 0
        threads = {point.thread for points in self._breakpoints.values() for point in points}
        self._only = traps.marked = (threads.pop() or 0) if len(threads) == 1 else 0
        if goal := self.goal:
            traps.marked = 0 if self.locking == "off" else self._own
            if goal.count is not None and counts:
                traps.counted = self._own
                traps.count = goal.count
        self.timeline.traps.set(traps)
        self.timeline.traps.set_conditions(self._conditions)
        for watch in watches:
            watch.value = self._read(watch)

    # Judging a halt

    def _lanes(self, point: Point, thread: Thread, lanes: list[int], stop: Stop) -> list[int]:
        if point.thread not in (None, thread.id):
            return []
        lanes = lanes if point.lane is None else [lane for lane in lanes if lane == point.lane]
        try:
            if point.condition and lanes:
                return lanes_where(point.condition, self.scene(frames_of(thread)[0]), lanes)
        except InputError as error:
            stop.notes.append(f"Error in testing condition for breakpoint {point.number}:\n{error}")
        return lanes

    def _breakpoint_hit(self, thread: Thread, *, counts: bool) -> Stop | None:
        for point in self._breakpoints.get(_mark(thread), ()):
            stop, active = Stop(Reason.BREAKPOINT, thread.id, breakpoint=point), thread.active_lanes
            stop.lanes = self._lanes(point, thread, active, stop)
            # One at an address is about the instruction, which runs whether or not any lane is on.
            plain = point.is_address and not point.condition and point.lane is None
            if stop.lanes or (plain and point.thread in (None, thread.id)):
                if not point.ignore:
                    return stop
                if counts:
                    point.ignore, point.hits = point.ignore - 1, point.hits + 1
        self._hand_condition_over(thread)
        return None

    def _hand_condition_over(self, thread: Thread) -> None:
        """After a first miss, native code takes over what it can of the condition."""
        mark = _mark(thread)
        points = self._breakpoints.get(mark, ())
        if mark not in self._without_conditions and len(points) == 1 and (condition := points[0].condition):
            self._without_conditions.add(mark)
            self._conditions[mark.executable] += native_conditions(
                condition, self.scene(frames_of(thread)[0])
            )
            self.timeline.traps.set_conditions(self._conditions)

    def _read(self, watch: Watchpoint) -> Value | None:
        if watch.address:
            return watch.read()
        thread = self._thread(watch.owner)
        frames = frames_of(thread) if thread.exists else []
        frame = next((f for f in frames if (f.depth, f.nesting) == (watch.depth, watch.nesting)), None)
        if watch.expression.startswith("$") and frames:
            frame = frames[0]
        if frame is None or watch.memory is None:
            return None
        scene = self.scene(frame)
        scene.memory.chosen_lane = watch.memory.lane
        try:
            value = scene.evaluate(watch.expression)
            return Value(value.type, value.data, memory=scene.memory)
        except InputError:
            return None

    def _watch_hit(self, *, backwards: bool, last_pc: int) -> Stop | None:
        """Going backwards the question is who wrote a value, so a store counts even if it changed nothing."""
        stop, touched = Stop(Reason.WATCHPOINT), {}
        if self.timeline.stops.requested:
            self.timeline.stops.requested = 0
            for watch, span in zip(self._owners, self.timeline.traps.ranges, strict=True):
                if span.lanes:
                    touched[watch] = span.wave, span.lanes, span.pc, bool(span.wrote)
                    span.lanes = span.wrote = 0
        for watch in self._traced:
            touched[watch] = watch.owner, -1, last_pc, True
        for watch, (number, mask, pc, wrote) in touched.items():
            old, new = watch.value, self._read(watch)
            watch.value = new
            thread = self._thread(number)
            changed = bool(old and new and old.data != new.data)
            if watch.kind == "write" and not changed and not (backwards and watch.address):
                continue
            lanes = [lane for lane in thread.used_lanes if mask >> lane & 1]
            if watch.memory and (watch.address is None or watch.address.space == "private_lane"):
                lanes = [lane for lane in lanes if lane == watch.memory.lane]
            if watch.address and watch.owner and thread.depth < watch.depth:
                continue  # the frame has gone, and another has its place on the stack
            if lanes := self._lanes(watch, thread, lanes, stop):
                if watch.ignore and not backwards:
                    watch.ignore, watch.hits = watch.ignore - 1, watch.hits + 1
                    continue
                stop.thread, stop.lanes = number, lanes
                values = (new, old) if backwards else (old, new)
                stop.accesses.append(Access(watch, *values, thread.dispatch.base + pc, wrote))
        return stop if stop.accesses else None

    # Forwards

    def forward(self) -> Stop:
        inferior, timeline, goal = self.inferior, self.timeline, self.goal
        self._arm()
        last_pc = 0
        while not self.interrupted.is_set():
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
                return Stop(Reason.BLOCKED, self._own)
            if outcome is None:
                continue
            event, run = outcome
            if event is Event.FAULT:
                self._arm()
                continue
            watched = timeline.stops.requested or self._traced
            if watched and (stop := self._watch_hit(backwards=False, last_pc=last_pc)):
                return stop
            if event in (Event.AT_COUNT, Event.AT_MARK):
                thread = _current(run)
                if stop := self._arrived(thread, event):
                    return stop
                timeline.stops.passing = thread.id
                last_pc = thread.offset
            elif goal and not goal.thread.exists and not inferior.failure:
                reason = Reason.DISPATCH_END if goal.thread.dispatch.finished else Reason.WAVE_EXITED
                return Stop(reason, self._own)
        return Stop(Reason.INTERRUPTED)

    def _end_of_history(self) -> Stop | None:
        """What has to be dealt with before anything more runs."""
        inferior = self.inferior
        if failure := inferior.failure:
            lanes = [] if failure.lane is None else [failure.lane]
            return Stop(Reason.ERROR, failure.thread, lanes, error=failure.shown)
        if any(dispatch.finished for dispatch in inferior.dispatches):
            return Stop(Reason.DISPATCH_END)
        if not inferior.dispatches or inferior.has_news():
            return Stop(Reason.DISPATCH_START)
        return None

    def _arrived(self, thread: Thread, event: Event) -> Stop | None:
        count, goal = thread.instructions, self.goal
        if self._is_parked(thread):
            if stop := self._breakpoint_hit(thread, counts=True):
                return self._gather(stop, thread) if self._gathers(thread) else stop
            self.passed[thread.id] = count
        mine = goal and thread.id == self._own and count > self._start
        if goal and mine and (event is Event.AT_COUNT or (thread.offset in goal.marks and goal.accepts())):
            return Stop(Reason.STEP, thread.id)
        return None

    def _is_parked(self, thread: Thread) -> bool:
        """Whether it is at a breakpoint that it has not been reported at."""
        return _mark(thread) in self._breakpoints and self.passed.get(thread.id) != thread.instructions

    # Stepping one wave

    @staticmethod
    def _all_but(thread: Thread) -> bytes:
        held = bytearray(b"\1" * thread.dispatch.width)
        held[thread.dispatch.place(thread.id)[1]] = 0
        return bytes(held)

    def _is_next(self) -> bool:
        """Whether history goes on with the goal's wave alone."""
        assert self.goal
        thread = self.goal.thread
        action = self.timeline.actions[self.timeline.index]
        if not isinstance(action, Run):
            return True
        return thread.started and (action.record, action.held) == (thread.record, self._all_but(thread))

    def _step(self, thread: Thread) -> tuple[Event, Turn] | None:
        """A wave steps alone for as long as it can, and has company only while it waits."""
        inferior, dispatch = self.inferior, thread.dispatch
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
            self._alone_until = self.timeline.clock + _ALONE
        return outcome

    def _needs_company(self, thread: Thread, event: Event) -> bool:
        if event is Event.PAUSED:
            return self.timeline.clock > self._alone_until
        return event is Event.SPINNING or (event is Event.BLOCKED and thread.exists)

    def _is_stuck(self, thread: Thread, event: Event) -> bool:
        """Whether it waits for waves that scheduler locking holds back."""
        return self._locked and event is not Event.PAUSED and self._needs_company(thread, event)

    # Bringing other waves to a breakpoint

    def _gathers(self, thread: Thread) -> bool:
        """That changes the schedule, which would lose the race that a seed was chosen to show."""
        watching = self._owners or self._traced
        return not (
            self.goal or self._only or watching or self.timeline.in_past or thread.dispatch.job.plan.seed
        )

    def _gather(self, stop: Stop, first: Thread) -> Stop:
        """Lets the dispatch's other resident waves come to the breakpoint, as on hardware they would have."""
        inferior, dispatch = self.inferior, first.dispatch
        self.timeline.traps.set_conditions({})
        quota = dispatch.width * (2 * first.instructions + TURN)
        room = self.timeline.limit // 2 // first.record.memory.nbytes - len(dispatch.records)
        room = 0 if first.offset == dispatch.kernel.start else min(room, _GATHERED // dispatch.width)
        for _, record in sorted(dispatch.records.items()):
            self._bring(dispatch, record, quota)
        for _ in range(room):
            if dispatch.count_unstarted() and not (inferior.failure or self.interrupted.is_set()):
                self._bring(dispatch, inferior.start_next(dispatch), quota)
        if failure := inferior.failure:
            stop.notes.append(
                f"Meanwhile thread {failure.thread} has met an error, which the next move reports."
            )
        for number in dispatch.started_threads():
            if number >= stop.thread:
                break
            thread = Thread(dispatch, number)
            waits_here = self._is_parked(thread) and not thread.blocked
            if waits_here and (lower := self._breakpoint_hit(thread, counts=False)):
                return lower
        return stop

    def _bring(self, dispatch: Dispatch, record: ClusterState, quota: int) -> None:
        inferior, timeline = self.inferior, self.timeline
        numbered = enumerate(record.waves, dispatch.first_thread_of(record.header.index))
        held = bytearray(
            wave.status == Status.ENDED or self._is_parked(Thread(dispatch, number))
            for number, wave in numbered
        )
        end = timeline.clock + quota
        while not (all(held) or inferior.failure or self.interrupted.is_set()):
            event, turn = inferior.run_cluster(dispatch, record, bytes(held), end)
            if event is Event.AT_MARK:
                thread = _current(turn)
                if self._is_parked(thread):
                    held[record.header.turn] = 1
                else:
                    timeline.stops.passing = thread.id
            elif (
                event not in (Event.PAUSED, Event.AT_PAUSE) or timeline.clock >= end or not record.header.live
            ):
                break

    # Backwards

    def _epochs(self) -> Iterator[Position]:
        """Restores each snapshot in turn, the latest first, and gives the end of what follows it."""
        timeline = self.timeline
        timeline.settle()
        limit = timeline.position
        while not self.interrupted.is_set():
            earlier = [n for n, snapshot in enumerate(timeline.snapshots) if snapshot.position < limit]
            if not earlier:
                return
            timeline.restore(earlier[-1])
            start = timeline.position
            yield limit
            limit = start

    def _windows(self) -> Iterator[Position]:
        """Likewise, but by ever more of the goal's wave's instructions: what it looks for is usually near."""
        timeline, count, length = self.timeline, self._start, _FIRST_WINDOW
        limit = timeline.position
        while count and not self.interrupted.is_set():
            count, length = max(count - length, 0), 4 * length
            self.rewind(count)
            if (start := timeline.position) >= limit:
                return
            yield limit
            limit = start

    def _count(self) -> int:
        """Of the goal's wave, which has not ended. -1 before it has started."""
        wave = self._thread(self._own).dispatch.wave(self._own)
        return int(wave.instructions) if wave else -1

    def hits(self, key: Callable[[], object] = lambda: None) -> Iterator[Hit]:
        """The places where it would stop, from the latest back. The state between them is of no use."""
        timeline, goal = self.timeline, self.goal
        for limit in self._windows() if goal else self._epochs():
            self._arm(counts=False)
            found = []
            before, last_pc = timeline.position, 0
            while (outcome := timeline.replay(limit)) or self._traced:
                touched = timeline.stops.requested
                if (touched or self._traced) and (stop := self._watch_hit(backwards=True, last_pc=last_pc)):
                    found.append(
                        Hit(Position(timeline.index, timeline.clock - 1) if touched else before, stop)
                    )
                if outcome is None:
                    break
                if outcome[0] is Event.AT_MARK:
                    thread = _current(outcome[1])
                    timeline.stops.passing = thread.id
                    if self._traced and thread.id == self._traced[0].owner:
                        before, last_pc = timeline.position, thread.offset
                    if stop := self._breakpoint_hit(thread, counts=False):
                        found.append(Hit(timeline.position, stop))
                    elif goal and thread.id == self._own and thread.offset in goal.marks and goal.accepts():
                        found.append(Hit(timeline.position, Stop(Reason.STEP, thread.id), key()))
            yield from reversed(found)

    def backward(self, key: Callable[[], object] | None = None) -> Stop:
        """With `key`, it goes on for as long as the hits have the same one: to the start of a line."""
        chosen, origin = None, self.timeline.position
        for hit in self.hits(key or (lambda: None)):
            if chosen and (hit.key is None or hit.key != chosen.key):
                if hit.stop.reason is Reason.BREAKPOINT and hit.stop.thread == self._own:
                    self._go(hit.position)
                    chosen = hit if key and key() == chosen.key else chosen
                break
            chosen = hit
            if hit.key is None:
                break
        if chosen:
            self._go(chosen.position)
            return chosen.stop
        if self.interrupted.is_set():
            self._go(self.timeline.snapshots[-1].position)
            return Stop(Reason.INTERRUPTED)
        if self.goal:
            self._go(origin)
            self.rewind(0)
        else:
            self._go(self.timeline.snapshots[0].position)
        return Stop(Reason.HISTORY_START, self._own)

    def rewind(self, count: int) -> bool:
        """To the last moment at which the goal's wave had run `count` instructions, or as near as may be."""
        timeline, origin = self.timeline, self.timeline.position
        if not 0 <= count < self._count():
            return False
        for _ in self._epochs():
            if self._count() <= count:
                break
        reached = self._count() <= count
        timeline.traps.set(Traps(counted=self._own, count=count))
        while (outcome := timeline.replay(origin)) and outcome[0] is not Event.AT_COUNT:
            pass
        return reached

    def undo_last(self) -> Stop:
        """Back by one instruction, whichever wave ran it."""
        timeline = self.timeline
        timeline.settle()
        clock, start = timeline.clock, timeline.snapshots[0].position
        for index in range(start.action, timeline.length) if clock > start.clock else ():
            if isinstance(action := timeline.actions[index], Run) and action.end >= clock:
                self._go(Position(index, clock - 1))
                return Stop(Reason.STEP, _current(action).id)
        return Stop(Reason.HISTORY_START)

    def _go(self, position: Position) -> None:
        self.timeline.go_to(position)
