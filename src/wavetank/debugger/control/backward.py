"""Moves the dispatches backwards, though they can only run forwards.

A stretch of history is replayed from a snapshot, and every place where it would have stopped is noted. The
last of those is the answer. If there is none, the stretch before it is tried.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from wavetank.debugger.control.motion import Motion, current_thread
from wavetank.debugger.control.stops import Reason, Stop
from wavetank.debugger.execution.snapshots import Position
from wavetank.debugger.execution.timeline import Run
from wavetank.debugger.execution.traps import Traps
from wavetank.jit.runner import Event

_FIRST_WINDOW = 32  # instructions


class Hit(NamedTuple):
    position: Position
    stop: Stop
    key: object = None


class Backward:
    def __init__(self, motion: Motion) -> None:
        self._motion = motion
        self._inferior = motion.inferior
        self._timeline = motion.timeline
        self._goal = motion.goal

    def _epochs(self) -> Iterator[Position]:
        """Restores each snapshot in turn, the latest first, and gives the end of what follows it."""
        timeline = self._timeline
        timeline.settle()
        limit = timeline.position
        while not self._motion.interrupted.is_set():
            earlier = [n for n, snapshot in enumerate(timeline.snapshots) if snapshot.position < limit]
            if not earlier:
                return
            timeline.restore(earlier[-1])
            start = timeline.position
            yield limit
            limit = start

    def _windows(self) -> Iterator[Position]:
        """Likewise, but by ever more of the goal's wave's instructions: what it looks for is usually near."""
        timeline = self._timeline
        count = self._motion.start
        length = _FIRST_WINDOW
        limit = timeline.position
        while count and not self._motion.interrupted.is_set():
            count = max(count - length, 0)
            length = 4 * length
            self.rewind(count)
            if (start := timeline.position) >= limit:
                return
            yield limit
            limit = start

    def _count(self) -> int:
        """Of the goal's wave, which has not ended. -1 before it has started."""
        wave = self._motion.thread_numbered(self._motion.own).dispatch.wave(self._motion.own)
        return int(wave.instructions) if wave else -1

    def hits(self, key: Callable[[], object] = lambda: None) -> Iterator[Hit]:
        """The places where it would stop, from the latest back. The state between them is of no use."""
        timeline = self._timeline
        goal = self._goal
        for limit in self._windows() if goal else self._epochs():
            self._motion.arm(counts=False)
            found = []
            before = timeline.position
            last_pc = 0
            while (outcome := timeline.replay(limit)) or self._motion.traced:
                touched = timeline.stops.requested
                if (touched or self._motion.traced) and (
                    stop := self._motion.watch_hit(backwards=True, last_pc=last_pc)
                ):
                    found.append(
                        Hit(Position(timeline.index, timeline.clock - 1) if touched else before, stop)
                    )
                if outcome is None:
                    break
                if outcome[0] is Event.AT_MARK:
                    thread = current_thread(outcome[1])
                    timeline.stops.passing = thread.id
                    if self._motion.traced and thread.id == self._motion.traced[0].owner:
                        before = timeline.position
                        last_pc = thread.offset
                    if stop := self._motion.breakpoint_hit(thread, counts=False):
                        found.append(Hit(timeline.position, stop))
                    elif (
                        goal
                        and thread.id == self._motion.own
                        and thread.offset in goal.marks
                        and goal.accepts()
                    ):
                        found.append(Hit(timeline.position, Stop(Reason.STEP, thread.id), key()))
            yield from reversed(found)

    def run(self, key: Callable[[], object] | None = None) -> Stop:
        """With `key`, it goes on for as long as the hits have the same one: to the start of a line."""
        chosen = None
        origin = self._timeline.position
        for hit in self.hits(key or (lambda: None)):
            if chosen and (hit.key is None or hit.key != chosen.key):
                if hit.stop.reason is Reason.BREAKPOINT and hit.stop.thread == self._motion.own:
                    self._timeline.go_to(hit.position)
                    chosen = hit if key and key() == chosen.key else chosen
                break
            chosen = hit
            if hit.key is None:
                break
        if chosen:
            self._timeline.go_to(chosen.position)
            return chosen.stop
        if self._motion.interrupted.is_set():
            self._timeline.go_to(self._timeline.snapshots[-1].position)
            return Stop(Reason.INTERRUPTED)
        if self._goal:
            self._timeline.go_to(origin)
            self.rewind(0)
        else:
            self._timeline.go_to(self._timeline.snapshots[0].position)
        return Stop(Reason.HISTORY_START, self._motion.own)

    def rewind(self, count: int) -> bool:
        """To the last moment at which the goal's wave had run `count` instructions, or as near as may be."""
        timeline = self._timeline
        origin = self._timeline.position
        if not 0 <= count < self._count():
            return False
        for _ in self._epochs():
            if self._count() <= count:
                break
        reached = self._count() <= count
        timeline.traps.set(Traps(counted=self._motion.own, count=count))
        while (outcome := timeline.replay(origin)) and outcome[0] is not Event.AT_COUNT:
            pass
        return reached

    def undo_last(self) -> Stop:
        """Back by one instruction, whichever wave ran it."""
        timeline = self._timeline
        timeline.settle()
        clock = timeline.clock
        start = timeline.snapshots[0].position
        if clock <= start.clock:
            return Stop(Reason.HISTORY_START)
        for index in range(start.action, timeline.length):
            if isinstance(action := timeline.actions[index], Run) and action.end >= clock:
                self._timeline.go_to(Position(index, clock - 1))
                return Stop(Reason.STEP, current_thread(action).id)
        return Stop(Reason.HISTORY_START)
