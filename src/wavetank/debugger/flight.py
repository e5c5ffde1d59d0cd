"""One dispatch under the debugger: which cluster runs next, its faults and its calls to the host."""

import copy
import ctypes
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from wavetank.debugger.native import NEVER, Halt
from wavetank.debugger.timeline import Position, Run, Timeline, Traps, Write
from wavetank.findings import Error, KernelError
from wavetank.jit.records import Failure, Status, Wave
from wavetank.machine import bounds, faults, stuck
from wavetank.machine.cluster import ClusterState
from wavetank.machine.deadlock import Cycle, Watch, _digest
from wavetank.machine.job import Job
from wavetank.machine.scheduler import BUDGET, Scheduler, Task
from wavetank.machine.services import Session
from wavetank.sanitizers.monitor import Sanitizer

_LONG = 32  # slices with no cluster finishing, before others get a turn unasked
_PATIENCE = 5  # seconds of spinning, while another device's dispatch waits its turn


def is_blocked(wave: Wave) -> bool:
    return bool(
        wave.status == Status.WAITING and ctypes.c_uint32.from_address(wave.awaited).value == wave.ticket
    )


class Flight:
    """Clusters run oldest first, each as far as it can. One that has not run yet needs no record."""

    def __init__(self, job: Job, scheduler: Scheduler, number: int, ring: np.ndarray) -> None:
        self.job, self.scheduler, self.number = job, scheduler, number
        self.geometry, self.kernel = job.plan.geometry, job.plan.program.kernel
        self.base = job.plan.executable.base
        self.queue = next((q.number for q in scheduler.queues if q.packets and q.packets[0].work is job), 0)
        self.width = prod(self.geometry.layout.cluster) * self.geometry.layout.waves  # waves in a cluster
        self.everyone = bytes(self.width)
        self.error: Error | None = None  # what happens at the end of history
        self.guilty: tuple[int, int | None] = 0, None  # the wave and the lane
        self.landed = False  # the host has been told that it is over
        self.arrived: list[Job] = []  # the dispatches that every device has ready for the debugger
        if job.plan.service_slots and not job.arguments.as_written:
            job.session = Session(scheduler.services, job)
        if isinstance(scheduler.monitor, Sanitizer):
            scheduler.monitor.halts = job.plan.program.strict
        stopping = replace(job.plan.program.policy, stop_at_first_error=True)
        job.dispatch.halts = bounds.halting(stopping, job.plan.executable.code, job.plan.program)
        self.timeline = Timeline(job, scheduler.memory, ring)
        self._previews: dict[int, ClusterState] = {}
        self._slots: dict[int, int] | None = None
        self._answers: dict[int, int] = {}  # by action: how far the hostcall buffer had been read before it
        self.reschedule()
        self.admit()
        self.timeline.forget()

    # Who is resident

    @property
    def slots(self) -> dict[int, int]:
        """Of the clusters that have started and not ended, in order."""
        if self._slots is None:
            headers = enumerate(record.header for record in self.timeline.records)
            self._slots = dict(sorted((header.index, slot) for slot, header in headers if header.live))
        return self._slots

    def moved(self) -> None:
        self._slots = None

    @property
    def unstarted(self) -> range:
        """The clusters that the device has room for, though none of their waves has had a turn."""
        first = min(self.job.dispatch.next, self.geometry.clusters)
        return range(first, min(first + self.geometry.resident - len(self.slots), self.geometry.clusters))

    @property
    def finished(self) -> bool:
        return not self.slots and not self.unstarted

    def record(self, cluster: int) -> ClusterState | None:
        if cluster in self.slots:
            return self.timeline.records[self.slots[cluster]]
        if cluster not in self.unstarted:
            return None
        if cluster not in self._previews:
            self._previews[cluster] = self.timeline.preview(cluster)
        return self._previews[cluster]

    def wave(self, number: int) -> Wave | None:
        """If it has started and not ended."""
        cluster, position = divmod(number - 1, self.width)
        if (slot := self.slots.get(cluster)) is None:
            return None
        wave = self.timeline.records[slot].waves[position]
        return None if wave.status == Status.ENDED else wave

    def current(self, slot: int) -> int:
        header = self.timeline.records[slot].header
        return int(header.index * self.width + header.turn + 1)

    def admit(self) -> int:
        """Starts the next cluster."""
        timeline, slots = self.timeline, self.slots
        full = len(slots) == len(timeline.records)
        slot = timeline.free_slot(range(len(slots)) if full else set(slots.values()))
        self._previews.pop(self.job.dispatch.next, None)
        if timeline.run(Run(slot, self.everyone, True), end=timeline.control.clock) is Halt.FAULT:
            self._fault(slot, rewinds=False)
        slots[timeline.records[slot].header.index] = slot
        return slot

    def start(self, number: int) -> int:
        """The slot of a resident wave, which gets a record of its own if it has none."""
        cluster = (number - 1) // self.width
        if cluster not in self.slots:
            self.diverge()
        while cluster not in self.slots:
            self.admit()
        return self.slots[cluster]

    # Running

    def run(self, run: Run, pause: int, released: Wave | None = None) -> Halt:
        """Once, as far as a trap or a pause. Afterwards `error` may be set."""
        timeline, record = self.timeline, self.timeline.records[run.slot]
        index, budget = record.header.index, self.scheduler.instruction_budget
        awaited = ctypes.addressof(released) if released else None
        halt = timeline.run(run, pause=min(pause, NEVER if budget is None else budget + 1), released=awaited)
        if (not record.header.live or record.header.index != index) and self._slots is not None:
            self._slots.pop(index, None)
            if record.header.live:
                self._slots[record.header.index] = run.slot
        if halt is Halt.FAULT:
            self._fault(run.slot, rewinds=True)
        elif budget is not None and timeline.control.clock > budget and record.header.live:
            self.job.outcome.instructions = timeline.control.clock
            self.error = KernelError([stuck.over_budget(self._view(), Task(self.job, record), budget)])
            self.guilty = self.current(run.slot), None
        elif self._answer_hostcalls():
            record.header.polls = 0
        return halt

    def spins(self, slot: int) -> bool:
        """Whether it has polled long enough to let others run. Asking starts the count afresh."""
        record = self.timeline.records[slot]
        spinning = record.header.polls > record.patience
        if spinning:
            record.header.polls = 0
        return bool(spinning)

    def reschedule(self) -> None:
        """Forgets who was found to be waiting."""
        self._ready: deque[int] = deque()
        self._stalled: list[int] = []
        self._slice_end, self._slices = 0, 0
        self._states: deque[bytes] = deque(maxlen=_LONG)
        self._rounds, self._everything = Cycle(), Cycle()
        self._fresh = True
        self._stuck_since = 0.0

    def advance(self, helped: int = 0) -> tuple[Halt, int]:
        """Runs whichever cluster is due, once. Gives why it halted, and its slot.

        The `helped` wave's cluster comes first, and a pause follows as soon as that wave is released.
        """
        timeline = self.timeline
        if self._fresh:
            self._ready, self._fresh = deque(self.slots.values()), False
            if helped:
                self._ready.rotate(-self._ready.index(self.start(helped)))
        if not self._ready:
            self._refill()
            if self.error:
                return Halt.BLOCKED, self._ready[0]
        slot, control = self._ready[0], timeline.control
        record = timeline.records[slot]
        if not self._slice_end:
            self._slice_end, record.header.finished = control.clock + BUDGET, 0
        wave = self.wave(helped) if helped else None
        run = Run(slot, self.everyone, len(self.slots) == 1 and not helped)
        halt = self.run(run, self._slice_end, wave if wave and is_blocked(wave) else None)
        if self.error:
            return halt, slot
        if not record.header.live:
            self._ready.popleft()
            self._ready.extendleft(reversed(self._stalled))
            self._stalled, self._slice_end, self._slices, self._stuck_since = [], 0, 0, 0.0
        elif halt is Halt.BLOCKED or (halt is Halt.PAUSED and (self.spins(slot) or self._idles(record))):
            self._stalled.append(self._ready.popleft())
            self._slice_end, self._slices = 0, 0
            self._states.clear()
        return halt, slot

    def _idles(self, record: ClusterState) -> bool:
        """A loop of plain loads gives no sign of polling, but comes back to the same registers."""
        if self.timeline.control.clock < self._slice_end:
            return False
        self._slice_end, self._slices = 0, 0 if record.header.finished else self._slices + 1
        if self._slices < _LONG // 4:
            return False
        state = _digest(record.state())
        repeats = state in self._states
        self._states.append(state)
        return repeats or self._slices > _LONG

    def _refill(self) -> None:
        if self.unstarted:
            self._ready.append(self.admit())
            return
        self._ready.extend(self._stalled)
        self._stalled = []
        records = [self.timeline.records[slot] for slot in self.slots.values()]
        registers = _digest(part for record in records for part in record.state())
        touched = Watch(self._view())._touched()
        if not self._rounds.repeats(registers):
            return
        # Another device looks busy for as long as its dispatch is held back, so only time can tell.
        self._stuck_since = self._stuck_since or time.monotonic()
        overdue = len(self.arrived) > 1 and time.monotonic() - self._stuck_since > _PATIENCE
        if not overdue and self.scheduler.host_may_act(self.scheduler._hosts):
            self._everything = Cycle()
            time.sleep(0.002)
        elif self._everything.repeats((registers, _digest(mapping.contents() for mapping in touched))):
            self._deadlock(records)

    def _view(self) -> Scheduler:
        """The scheduler as the machine's explanations expect to find it."""
        view = copy.copy(self.scheduler)
        view.waiting = [Task(self.job, self.timeline.records[slot]) for slot in self.slots.values()]
        view.active, self.job.resident = [self.job], len(view.waiting)
        return view

    def _deadlock(self, records: list[ClusterState]) -> None:
        finding = stuck.deadlock(self._view())
        others = [job for job in (*self.scheduler.active, *self.arrived) if job is not self.job]
        if held := sorted({job.plan.program.kernel.demangled for job in others}):
            finding = replace(
                finding,
                message=f"the debugger runs one dispatch at a time, and so holds back {', '.join(held)}, "
                f"which this one may be waiting for: {finding.message}",
                help="if these kernels wait for each other, the debugger is the cause and not the program; "
                "`wavetank exec` runs them together",
                hardware=None,
            )
        self.error = KernelError([finding])
        waves = [
            (is_blocked(wave), record.header.index * self.width + position + 1)
            for record in records
            for position, wave in enumerate(record.waves)
            if wave.status != Status.ENDED
        ]
        self.guilty = min(waves)[1], None  # one that spins is keeping those at barriers waiting

    def _fault(self, slot: int, *, rewinds: bool) -> None:
        """The block has left its registers half written, so history is replayed to just before the fault."""
        timeline, monitor = self.timeline, self.scheduler.monitor
        record = timeline.records[slot]
        wave, number, lane = record.current, self.current(slot), None
        if wave.fault == Failure.REPORTED and isinstance(monitor, Sanitizer):
            errors = [finding for finding in monitor.reported(self.job) if finding.severity == "error"]
            self.error = KernelError(errors) if errors else None
        else:
            self.error = faults.explain(self.job, record, self.scheduler.memory)
        if isinstance(self.error, KernelError):
            found = self.error.findings[0].details.get("lane")
            lane = found if isinstance(found, int) else None
        self.guilty = number, lane
        if rewinds:
            timeline.settle()
        if rewinds and timeline.snapshots[-1].position < timeline.position:
            address, traps, clock = wave.pc, timeline.traps, timeline.control.clock
            timeline.go_to(Position(timeline.length - 1, clock))
            timeline.diverge()
            timeline.set_traps(Traps(frozenset([address])))
            while wave.pc != address and timeline.run(Run(slot, self.everyone, False)) is Halt.PAUSED:
                pass
            timeline.set_traps(traps)
        self.moved()

    def _answer_hostcalls(self) -> bool:
        """The answers go into history, so that a replay prints nothing twice."""
        session, timeline = self.job.session, self.timeline
        buffer = session._hostcall if session else None
        if not (session and buffer and buffer.pending):
            return False
        taken, mappings = buffer._taken, timeline.memory.table
        spans = buffer.answers(buffer.take())
        buffer._taken, before = taken, [ctypes.string_at(*span) for span in spans]
        try:
            session._answer(buffer)
        except Error as error:
            self.error, self.guilty = error, (0, None)
        self._answers[timeline.length] = taken
        for (host, size), old in zip(spans, before, strict=True):
            new = ctypes.string_at(host, size)
            ctypes.memmove(host, old, size)
            timeline.write(Write(None, host, new))
        if timeline.memory.table is not mappings:  # the heap has changed, which cannot be undone
            timeline.table = timeline.memory.table
            timeline.forget()
        return True

    def diverge(self) -> None:
        """What happens from here on is new."""
        timeline, session = self.timeline, self.job.session
        if timeline.in_past:
            timeline.diverge()
            undone = sorted(index for index in self._answers if index >= timeline.length)
            if undone and session and session._hostcall:
                session._hostcall._taken = self._answers[undone[0]]
            for index in undone:
                del self._answers[index]
            self.error = None
            self.reschedule()

    def write(self, write: Write) -> None:
        self.diverge()
        self.timeline.write(write)
        self.error = None  # it may have mended the cause
        self.reschedule()

    def numbers(self) -> Iterator[int]:
        """Of the waves that have started and not ended."""
        for cluster, slot in self.slots.items():
            for number, wave in enumerate(self.timeline.records[slot].waves, cluster * self.width + 1):
                if wave.status != Status.ENDED:
                    yield number

    def land(self, error: Error | None) -> None:
        """Leaves the job as the scheduler would have."""
        job = self.job
        job.error, job.outcome.instructions, self.landed = (
            job.error or error,
            self.timeline.control.clock,
            True,
        )
        if isinstance(monitor := self.scheduler.monitor, Sanitizer):
            monitor.halts = False
            if isinstance(error, KernelError) and error.findings[0] in monitor.reported(job):
                job.error = None  # the sanitizer adds its own findings
        for record in self.timeline.records:
            faults.collect(job, record, self.scheduler.memory)
            marks = record.header.marks
            job.outcome.approximate.update(name for name, n in job.plan.program.marks.items() if marks[n])
