"""Tells clusters that wait from clusters that work, and proves deadlock by a repeat of the whole state."""

import hashlib
import logging
import time
from collections import deque
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from wavetank.findings import Finding, KernelError
from wavetank.jit.runner import Event
from wavetank.machine import stuck
from wavetank.machine.memory import Mapping, Table

if TYPE_CHECKING:
    from wavetank.machine.scheduler import Scheduler, Task

_PATIENCE = 3.0  # seconds of nothing but spinning before a warning; never before an error
_SUSPECT = 8  # long turns with no cluster finishing, before registers are compared
_CHEAP = 1 << 16  # bytes
_REST = 0.002  # seconds between rounds while only the host can change anything


def _digest(parts: Iterable[bytes | memoryview]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()


class Cycle:
    """Finds a repeat in a sequence, in constant space (Brent's method)."""

    def __init__(self) -> None:
        self._saved: object = None
        self._count = 0

    def repeats(self, state: object) -> bool:
        if state == self._saved:
            return True
        self._count += 1
        if not self._count & self._count - 1:
            self._saved = state
        return False


class Watch:
    """While every resident cluster waits, they take turns in rounds, on one thread, in one order."""

    def __init__(self, scheduler: "Scheduler") -> None:
        self.resumed: set[Task] = set()  # running now, but last seen waiting
        self._scheduler = scheduler
        self._recent_states: dict[Task, deque[bytes]] = {}
        self._start_afresh()

    def progress(self) -> None:
        if self._rounds:
            self._start_afresh()

    def _start_afresh(self) -> None:
        self.rest = 0.0  # seconds before the next round is worth running
        self._turns_left = 0
        self._rounds = 0
        self._polled: list[bytes] = []
        self._round = hashlib.sha256()  # of each cluster's state after its turn
        self._registers, self._everything = Cycle(), Cycle()

    def observe(self, task: "Task", event: Event) -> bool:
        """Whether the cluster's turn shows that it is waiting for something."""
        self.resumed.discard(task)
        waits, finished = event in (Event.SPINNING, Event.BLOCKED), task.record.header.finished
        if event is not Event.PAUSED or finished or task.job.short_turns:
            self._recent_states.pop(task, None)
        elif task in self._recent_states or task.job.stalled_turns >= _SUSPECT:
            # A loop of plain loads gives no sign of polling, but comes back to the same registers.
            states, state = (
                self._recent_states.setdefault(task, deque(maxlen=256)),
                _digest(task.record.state()),
            )
            waits = state in states
            states.append(state)
        if finished or not waits:
            self.progress()
        elif self._rounds:
            self._round.update(_digest(task.record.state()))
        return waits

    def next_turn(self, hosts: Collection[int]) -> bool:
        """False if the waiting clusters have been failed instead, or should rest."""
        self.rest = 0.0
        if not self._turns_left:
            self._turns_left = len(self._scheduler.waiting)
            self._rounds += 1
            if self._rounds == 1:
                self._since, self._warned = time.monotonic(), False
            elif self._scheduler.host_may_act(hosts):
                self._everything, self._round, self.rest = Cycle(), hashlib.sha256(), _REST
                self._warn_in_time(bool(hosts))
                return False
            elif self._state_repeats():
                self._scheduler.fail_all(KernelError([stuck.deadlock(self._scheduler)]))
                return False
            else:
                self._warn_in_time()
        self._turns_left -= 1
        return True

    def _state_repeats(self) -> bool:
        registers, self._round = self._round.digest(), hashlib.sha256()
        # Only memory that waves have touched can matter. Much of it is read only once the registers repeat.
        touched = self._touched()
        polled = [bytes(mapping.contents()[offset : offset + 8]) for mapping, offset in touched.items()]
        if polled != self._polled:  # such as the count of a barrier that the grid keeps passing
            self._polled, self._since = polled, time.monotonic()
        if not self._registers.repeats(registers) and sum(mapping.size for mapping in touched) > _CHEAP:
            return False
        return self._everything.repeats((registers, [_digest([mapping.contents()]) for mapping in touched]))

    def _tables(self) -> list[Table]:
        return [self._scheduler.memory.table, *(job.table for job in self._scheduler.active)]

    def _touched(self) -> dict[Mapping, int]:
        """Since this was last asked, each with the last offset that was looked up in it."""
        touched = {}
        for table in self._tables():
            for index, mapping in enumerate(table.mappings):
                if mapping.writable and (region := table.region(index)).seen_at:
                    touched[mapping], region.seen_at = region.seen_at - mapping.start, 0
        return touched

    def _warn_in_time(self, wanted: bool = True) -> None:
        if wanted and not self._warned and time.monotonic() - self._since > _PATIENCE:
            self._warned = True
            job = self._scheduler.waiting[0].job
            if not any(finding.rule == stuck.NO_PROGRESS.id for finding in job.outcome.findings):
                for finding in job.plan.program.policy.review([stuck.no_progress(self._scheduler)]):
                    job.outcome.findings.append(finding)
                    logging.getLogger("wavetank").warning("%s", finding)

    def over_budget(self, task: "Task", budget: int) -> Finding:
        return stuck.over_budget(self._scheduler, task, budget)
