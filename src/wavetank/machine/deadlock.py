"""Tells clusters that wait from clusters that work, and decides what to do when all of them wait.

They then take turns in rounds, on one thread and in one order. After each round:

- If a wave read a clock, time may end the wait. The clocks skip ahead, and nothing can be proved.
- If the host or another device is at work, that may end it.
- Otherwise a return of all registers and memory to an earlier state proves a deadlock. Where other devices
  wait too, each must go through its own cycle while all the others stay in theirs.
"""

import ctypes
import hashlib
import logging
import time
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from wavetank.findings import KernelError
from wavetank.jit.runner import Event
from wavetank.machine import stuck
from wavetank.machine.memory import Mapping, Table
from wavetank.machine.residents import Residents, Task
from wavetank.rules.deadlock import DEADLOCK_NO_PROGRESS
from wavetank.semantics.clocks import TICKS_PER_SECOND

_PATIENCE = 3.0  # seconds of nothing but spinning before a warning; never before an error
_PATIENCE_WITH_HOST = 60.0  # likewise while the host may yet end the wait, as it does in sound programs
_FEWEST_QUIET_ROUNDS = 16  # too, since compiling can take all of that time in one round
_TIGHT_LOOP = 64  # instructions for each poll; a loop with more is doing work
_SUSPECT = 8  # long turns with no cluster finishing, before registers are compared
_CHEAP = 1 << 16  # bytes
_SHORTEST_REST = 20e-6  # seconds between rounds while only others can change anything; it grows
_LONGEST_REST = 0.002
_FIRST_SKIP = 100  # ticks
_SKIP_SHARE = 16  # each skip is this fraction of the wait so far, so no wait overshoots by more
_LONGEST_SKIP = 1 << 32  # ticks, so that an endless wait does not wrap the clocks
_SLOW_HOST = 4  # a time limit on the host's answer is this much longer, since its calls to us are slow


def _digest(parts: Iterable[bytes | memoryview]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()


def _accessed(tasks: Iterable[Task]) -> set[tuple[int, bytes]]:
    """Where each memory instruction went in the clusters' last turns, and what is there now."""
    return {
        (slot.seen_at, ctypes.string_at(slot.host + offset, min(slot.size - offset, 8)))
        for task in tasks
        for slot in task.record.header.cache
        if 0 <= (offset := slot.seen_at - slot.start) < slot.size
    }


class Cycle:
    """Finds a repeat in a sequence, in constant space (Brent's method)."""

    def __init__(self) -> None:
        self.laps = 0  # how often the sequence has come back to one state, without leaving the cycle
        self._saved: object = None
        self._steps = 0  # since the saved state
        self._allowed = 1  # steps, before a later state is saved in its place

    def repeats(self, state: object) -> bool:
        """Whether the sequence is in a cycle, with this as its next state."""
        self._steps += 1
        if state == self._saved:
            self.laps += 1
            self._allowed = self._steps
            self._steps = 0
        elif self._steps >= self._allowed:
            self.laps = 0
            self._saved = state
            self._allowed *= 2
            self._steps = 0
        return self.laps > 0


@dataclass
class _Round:
    """What the clusters did in one turn each."""

    registers: "hashlib._Hash" = field(default_factory=hashlib.sha256)  # their states after the turns
    instructions: int = 0
    polls: int = 0
    clock_readings: int = 0


class Outside(Protocol):
    """What is beyond a device, and could end a wait on it."""

    def host_may_act(self) -> bool:
        """Whether a host thread might yet write memory or launch a kernel."""

    def is_shared(self, polled: Collection[Mapping]) -> bool:
        """Whether another process can write any of this memory, if `host_may_act` does not cover that."""

    def peers(self, polled: Collection[Mapping]) -> Sequence["Watch"]:
        """Those of the other devices whose kernels could end a wait on this memory."""


class Nobody:
    """The outside of a device that has its dispatch to itself."""

    def host_may_act(self) -> bool:
        return False

    def is_shared(self, polled: Collection[Mapping]) -> bool:
        return False

    def peers(self, polled: Collection[Mapping]) -> Sequence["Watch"]:
        return ()


class Watch:
    def __init__(self, residents: Residents) -> None:
        self.residents = residents
        self.outside: Outside = Nobody()
        self.resumed: set[Task] = set()  # running now, but last seen waiting
        self._deadlock: KernelError | None = None
        self._recent_states: dict[Task, deque[bytes]] = {}
        self._start_afresh()

    @property
    def all_wait(self) -> bool:
        """Whether the device's kernels do nothing but wait. Other devices' threads ask this too."""
        residents = self.residents
        running = residents.running.copy()
        return bool(residents.waiting or running) and not residents.working and running <= self.resumed

    def take_deadlock(self) -> KernelError | None:
        """The one that has just been proved, if any."""
        deadlock = self._deadlock
        self._deadlock = None
        return deadlock

    def progress(self) -> None:
        if self._rounds:
            self._start_afresh()

    def _start_afresh(self) -> None:
        self.rest = 0.0  # seconds before the next round is worth running
        self.cycle = Cycle()  # of registers and memory together
        self._registers = Cycle()
        self._round = _Round()
        self._rounds = 0
        self._turns_left = 0
        self._polled: list[tuple[int, bytes]] = []
        self._quiet_rounds = 0  # since anything that the waves poll changed
        self._quiet_since = 0.0
        self._round_ended = 0.0
        self._skipped = 0  # ticks
        self._laps_seen: list[dict[Cycle, int]] = []
        self._accessed: set[tuple[int, bytes]] | None = None
        self._warned = False
        self._is_shared = False  # another process can write what the waves poll

    def observe(self, task: Task, event: Event) -> bool:
        """Whether the cluster's turn shows that it is waiting for something."""
        self.resumed.discard(task)
        job = task.job
        header = task.record.header
        printed = len(job.outcome.output) != job.output_seen
        job.output_seen = len(job.outcome.output)
        if event is Event.EXHAUSTED:
            self._recent_states.pop(task, None)
            self.progress()
            return False
        waits = event in (Event.SPINNING, Event.BLOCKED) and not printed
        if event is not Event.PAUSED or header.finished or printed or task.job.short_turns:
            self._recent_states.pop(task, None)
        elif task in self._recent_states or task.job.stalled_turns >= _SUSPECT:
            # A loop of plain loads gives no sign of polling, but comes back to the same registers.
            states = self._recent_states.setdefault(task, deque(maxlen=256))
            state = _digest(task.record.contents())
            waits = state in states
            states.append(state)
        if header.finished or not waits:
            self.progress()
        elif self._rounds:
            self._round.instructions += header.instructions
            self._round.polls += header.polls
            self._round.clock_readings += header.clock_readings
            if not self._round.clock_readings:
                self._round.registers.update(_digest(task.record.contents()))
        return waits

    def next_turn(self) -> bool:
        """False if the waiting clusters should rest instead, or can never go on."""
        self.rest = 0.0
        if not self._turns_left:
            self._turns_left = len(self.residents.waiting)
            self._rounds += 1
            if self._rounds == 1:
                self._quiet_since = self._round_ended = time.monotonic()
            elif not self._end_round():
                return False
        self._turns_left -= 1
        return True

    def _end_round(self) -> bool:
        hosts = self.residents.hosts
        ended = self._round
        self._round = _Round()
        touched = self._touched()
        self._note_changes(touched)
        peers = self.outside.peers(touched)
        peer_works = not all(peer.all_wait for peer in peers)
        # Waves that all stand at barriers run nothing, so nothing from outside can reach them.
        host_may_act = bool(ended.instructions) and (
            peer_works or self._is_shared or self.outside.host_may_act()
        )

        if ended.clock_readings or host_may_act:
            self.cycle = Cycle()
        elif self._state_repeats(ended, touched) and self._all_are_in_cycles(peers):
            self._is_shared = self.outside.is_shared(touched)  # asked only now, since that is slow
            if not self._is_shared:
                self._deadlock = KernelError([stuck.deadlock(self.residents)])
                return False

        # Nothing but time can end a wait on the clock alone, so a host that waits need not sit it out.
        skips = ended.clock_readings and ((hosts and not touched) or not (host_may_act or peers))
        if skips:
            self._skip_time(min(_FIRST_SKIP + self._skipped // _SKIP_SHARE, _LONGEST_SKIP))
        elif ended.clock_readings and not (touched and peer_works):
            ticks = int((time.monotonic() - self._round_ended) * TICKS_PER_SECOND)
            self._skip_time(ticks // _SLOW_HOST if touched else ticks)
        self._round_ended = time.monotonic()

        if peer_works or ended.instructions > _TIGHT_LOOP * ended.polls > 0:
            self._quiet_since = self._round_ended
        elif hosts:
            self._warn_after(_PATIENCE_WITH_HOST if host_may_act else _PATIENCE)
        if (host_may_act or peers) and not skips:
            self.rest = min(self._quiet_rounds * _SHORTEST_REST, _LONGEST_REST)
        return not self.rest and not any(job.error for job in self.residents.active)

    def _note_changes(self, touched: dict[Mapping, int]) -> None:
        """Such as the count of a barrier that the grid keeps passing, or a loop that moves through memory."""
        polled = [(offset, bytes(each.contents()[offset : offset + 8])) for each, offset in touched.items()]
        self._quiet_rounds += 1
        if polled != self._polled:
            self._polled = polled
            self._quiet_rounds = 0
            self._quiet_since = time.monotonic()

    def _skip_time(self, ticks: int) -> None:
        self._skipped += ticks
        for job in self.residents.active:
            job.dispatch.time_skipped += ticks

    def _state_repeats(self, ended: _Round, touched: Collection[Mapping]) -> bool:
        # Only memory that waves have touched can matter. Much of it is read only once the registers repeat.
        registers = ended.registers.digest()
        if not self._registers.repeats(registers) and sum(mapping.size for mapping in touched) > _CHEAP:
            self.cycle = Cycle()
            return False
        return self.cycle.repeats((registers, [_digest([mapping.contents()]) for mapping in touched]))

    def _all_are_in_cycles(self, peers: Sequence["Watch"]) -> bool:
        """Whether each device has made a whole lap, and then shown that it was still in its cycle."""
        if not peers:
            return True
        laps = {cycle: cycle.laps for cycle in (self.cycle, *(peer.cycle for peer in peers))}
        seen = self._laps_seen
        if not all(laps.values()) or (seen and any(laps.get(cycle, 0) < n for cycle, n in seen[-1].items())):
            seen.clear()
        elif not seen or all(laps[cycle] >= n + 2 for cycle, n in seen[-1].items()):
            seen.append(laps)
        return len(seen) > 2

    def _tables(self) -> list[Table]:
        return [self.residents.memory.table, *(job.table for job in self.residents.active)]

    def _touched(self) -> dict[Mapping, int]:
        """Since this was last asked, each with the last offset that was looked up in it."""
        touched = {}
        for table in self._tables():
            for index, mapping in enumerate(table.mappings):
                if (region := table.region(index)).seen_at and mapping.writable:
                    touched[mapping] = region.seen_at - mapping.start
                    region.seen_at = 0
        return touched

    def _warn_after(self, patience: float) -> None:
        quiet = time.monotonic() - self._quiet_since
        if self._warned or quiet <= patience / 2 or self._quiet_rounds < _FEWEST_QUIET_ROUNDS:
            self._accessed = None
            return
        residents = self.residents
        if self._accessed is None:
            self._accessed = _accessed(residents.waiting)
            return
        if quiet <= patience:
            return
        # A round looks at one place in each mapping. This closer look would cost too much to take as often.
        if _accessed(residents.waiting) != self._accessed:
            self._quiet_since = time.monotonic()
            return
        self._warned = True
        job = residents.waiting[0].job
        if not any(finding.rule == DEADLOCK_NO_PROGRESS.id for finding in job.outcome.findings):
            for finding in job.policy.review([stuck.no_progress(residents)]):
                job.outcome.findings.append(finding)
                logging.getLogger("wavetank").warning("%s", finding)
        if job.has_errors():  # which would otherwise never be told
            job.error = KernelError([])
