"""Decides which cluster each host thread runs next.

A thread keeps one record busy with cluster after cluster. More records come into use only when a cluster
waits for others, and only as far as the device would hold them, so memory does not grow with the grid.
"""

import os
import threading
import time
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Callable, Collection
from itertools import chain
from typing import NamedTuple
from weakref import WeakSet

from wavetank.findings import Error, InputError, KernelError
from wavetank.jit.runner import Event
from wavetank.machine import host, jostling, stuck
from wavetank.machine.admission import Admission
from wavetank.machine.cluster import ClusterState
from wavetank.machine.deadlock import Watch
from wavetank.machine.job import Job
from wavetank.machine.memory import Mapping, Memory
from wavetank.machine.queues import Line, Marker, Queue, WaitFor
from wavetank.machine.safepoints import GUARD
from wavetank.machine.services import Services, Session
from wavetank.machine.turns import take_turn

FIRST_BUDGET = 20_000  # instructions; a launch that needs no more wakes no other thread
BUDGET = 500_000  # a few milliseconds, after which Ctrl-C is seen
_STALL = 32  # turns for each record with no cluster finishing, before another is let in unasked
_RUNAWAY = 1000  # turns with no cluster finishing, after which a job that has met errors is stopped
_POLL = 0.001  # seconds between tries of a marker's step
_LINGER = 1.0  # seconds that an idle helper thread stays
_GRACE = 0.25  # seconds that a lone helper holds back, so that the host's timing cannot change the schedule

INTERRUPTED = InputError("the launch was interrupted")
CANCELLED = InputError("the dispatch was cancelled")


class Task(NamedTuple):
    job: Job
    record: ClusterState


def _age(task: Task) -> tuple[int, int]:
    return task.job.dispatch.id, task.record.header.index


class Scheduler:
    def __init__(self, memory: Memory, threads: int, queues: int) -> None:
        self.memory = memory
        self.monitor = memory.monitor
        self.services = Services(memory)
        self.threads = threads
        self.instruction_budget: int | None = None
        self.host_may_act: Callable[[Collection[int]], bool] = _host_may_act
        # The other devices that could end a wait on this memory.
        self.peers: Callable[[Collection[Mapping]], list[Scheduler]] = self._sharing
        # Called under the lock, as a job reaches the head of its queue and as it ends. They must not raise.
        self.on_start: list[Callable[[Job], None]] = []
        self.on_finish: list[Callable[[Job], None]] = []
        self.pilot: Callable[[Job], None] | None = None  # runs whole jobs, one at a time, in our place
        self._piloted: Job | None = None
        self._held = False  # some queue's head is a marker whose step has yet to succeed
        self.queues = [Queue(number) for number in range(queues)]
        self._shared = queues
        self._busy: list[Queue] = []
        self.active: list[Job] = []  # at the head of their queues
        self.admission = Admission(self.active)
        self.waiting: list[Task] = []  # clusters that were last seen to spin or block, oldest first
        self.failures: dict[Line, Error] = {}  # until one has been raised, its stream's launches are dropped
        self._working: deque[Task] = deque()
        self._running: dict[int, Task] = {}  # by thread
        self._hosts: set[int] = set()  # threads blocked in `wait`
        self._changed = threading.Condition(threading.Lock())
        self._helpers: set[threading.Thread] = set()
        self._lines = 0
        self._time = self._time_skipped = 0  # the clocks, as the last dispatch left them
        self._picks = 0
        self._freed = False
        self._last_waiter = (0, 0)
        self._last_submission = 0.0
        self.watch = Watch(self)
        _SCHEDULERS.add(self)

    def _after_fork(self) -> None:
        """The child has none of the other threads, which may have held the lock or been in a kernel."""
        self._changed = threading.Condition(threading.Lock())
        self._helpers.clear()
        self._hosts.clear()
        if self._running or self.active:
            while self._running:
                self._running.popitem()[1].job.running -= 1
            with self._changed:
                self.fail_all(InputError("the process forked during the launch; only the parent runs it"))

    def _sharing(self, polled: Collection[Mapping]) -> "list[Scheduler]":
        """Those that can write the same host memory, and those whose end would let a host thread go on."""
        return [
            other
            for other in list(_SCHEDULERS)
            if other is not self and other.active and (other._hosts or other._reaches(polled))
        ]

    def _reaches(self, polled: Collection[Mapping]) -> bool:
        packets = [packet for queue in self._busy for packet in queue.packets.copy()]
        passing = (packet.work.arguments.mappings for packet in packets if isinstance(packet.work, Job))
        return any(
            own.host < other.host + other.size and other.host < own.host + own.size
            for own in chain(self.memory.table.mappings, *passing)
            for other in polled
        )

    @property
    def all_wait(self) -> bool:
        """Whether its kernels do nothing but wait."""
        running = self._running.copy().values()
        return bool(self.waiting or running) and not self._working and self.watch.resumed.issuperset(running)

    def line(self, *, alone: bool = False) -> Line:
        """One that is `alone` gets a hardware queue of its own, beyond those that streams share."""
        with GUARD, self._changed:
            if alone:
                self.queues.append(Queue(len(self.queues)))
            queue = self.queues[-1] if alone else min(self.queues[: self._shared], key=Queue.count_streams)
            queue.lines.append(Line(self._lines, queue))
            self._lines += 1
            return queue.lines[-1]

    def run(self, line: Line, job: Job) -> None:
        self.wait(lambda: job.done, (line, job))
        self.host_saw(line)
        if job.failure:
            raise job.failure

    def host_saw(self, finished: Line | Marker | None) -> None:
        """The host has learnt that a stream, an event or the whole device is done."""
        if self.monitor:
            with GUARD, self._changed:
                self.monitor.host_saw(finished)

    def resume(self, line: Line | None = None) -> None:
        """The host has learnt what stopped a stream, or any, so its later launches run again."""
        with GUARD, self._changed:
            self.failures = {
                owner: error for owner, error in self.failures.items() if line not in (None, owner)
            }

    def _forget(self, error: Error) -> None:
        with self._changed:
            self.failures = {line: other for line, other in self.failures.items() if other is not error}

    def submit(self, line: Line, work: Job | Marker | WaitFor, *, background: bool) -> None:
        with GUARD, self._changed:
            if self.monitor:
                self.monitor.submitted(line, work)
            if not line.queue.packets:
                self._busy.append(line.queue)
            line.add(work)
            self._advance()
            if background:
                self._last_submission = time.monotonic()
                self._call_helpers(self.threads)

    def wait(self, finished: Callable[[], bool], packet: tuple[Line, Job] | None = None) -> None:
        """Runs kernels on the calling thread too. An interruption abandons all of the device's work."""
        thread = threading.get_ident()
        with GUARD:
            try:
                self._hosts.add(thread)
                if packet:
                    self.submit(*packet, background=False)
                self._work(thread, finished)
            except BaseException:
                self._abandon(thread)
                raise
            finally:
                self._hosts.discard(thread)

    def mark(self, line: Line) -> Marker:
        """Done when the stream's work so far is. A submitted marker would wait for its whole queue."""
        marker = Marker(done=True)
        with self._changed:
            if self.monitor:
                self.monitor.submitted(line, marker)
            if line.last:
                line.last.followers.append(marker)
                marker.done = False
        return marker

    def poke(self) -> None:
        """Something that a marker's step or a waiting thread looks at has changed."""
        with self._changed:
            self._poll()
            self._changed.notify_all()

    def wake(self) -> None:
        """Has work that was submitted without `background` go on in the background after all."""
        with self._changed:
            if self._busy:
                self._last_submission = time.monotonic()
                self._call_helpers(self.threads)

    def cancel(self, job: Job) -> None:
        """Ends a job that has started, with no finding."""
        with self._changed:
            if job in self.active:
                self.fail(job, CANCELLED)
                self._changed.notify_all()

    def abort(self, error: Error) -> None:
        """Drops all of the device's work, and waits until none of it runs."""
        with self._changed:
            for queue in self.queues:
                for packet in queue.packets:
                    if isinstance(packet.work, Marker):
                        packet.work.step = None
            self.fail_all(error)
            self._advance()
            while self._running or self._piloted:
                self._changed.wait(0.02)

    def _poll(self) -> None:
        heads = (queue.packets[0] for queue in self._busy)
        if [head for head in heads if isinstance(head.work, Marker) and self._retire(head.line, head.work)]:
            self._advance()
            self._changed.notify_all()

    @property
    def idle(self) -> bool:
        return not self._busy

    def _work(self, thread: int, finished: Callable[[], bool]) -> None:
        budget = FIRST_BUDGET if self.threads > 1 else BUDGET
        with self._changed:
            while not finished():
                if GUARD.wants_safepoint:
                    self._safepoint()
                if self._held:
                    self._poll()
                if self.pilot and self.active and not self._piloted:
                    self._hand_over(self.pilot, self.active[0])
                    continue
                if self.pilot or (task := self._pick(thread)) is None:
                    if not finished():
                        self._changed.wait(self.watch.rest or (_POLL if self._held else 0.02))
                    continue
                self._running[thread] = task
                task.job.running += 1
                self._changed.release()
                try:
                    event = self._run(task, budget)
                finally:
                    self._changed.acquire()
                self._settle(self._running.pop(thread), event)
                budget = BUDGET

    def _safepoint(self) -> None:
        self._changed.release()
        try:
            GUARD.safepoint()
        finally:
            self._changed.acquire()

    def _hand_over(self, pilot: Callable[[Job], None], job: Job) -> None:
        self._piloted = job
        job.running += 1
        self._changed.release()
        try:
            pilot(job)
        finally:
            self._changed.acquire()
            self._piloted = None
            job.running -= 1
        self._finish(job)
        self._changed.notify_all()

    def _help(self) -> None:
        idle_since = time.monotonic()

        def finished() -> bool:
            nonlocal idle_since
            if not self.idle:
                idle_since = time.monotonic()
            if time.monotonic() - idle_since > _LINGER:
                self._helpers.discard(threading.current_thread())
            return threading.current_thread() not in self._helpers

        with GUARD:
            self._work(threading.get_ident(), finished)

    def _call_helpers(self, count: int) -> None:
        while len(self._helpers) < count:
            self._helpers.add(host.start_helper(self._help))
        self._changed.notify_all()

    # Choosing work

    def _pick(self, thread: int) -> Task | None:
        if len(self._running) >= self.threads:
            return None
        alone = self.threads == 1 and thread not in self._hosts
        if alone and (self._hosts or time.monotonic() - self._last_submission < _GRACE):
            return None
        for job in self.active:
            wanted = not job.resident or job.stalled_turns > _STALL * job.resident
            if (wanted or (job.short_turns and job.resident < jostling.CLUSTERS)) and self.admission.allows(
                job
            ):
                return self._admit(job)
        self._picks += 1
        # Waiting clusters get every other turn: theirs are short, and one may be what the others need.
        if self._working and not (self.waiting and self._picks % 2):
            return self._working.popleft()
        # What has just finished may have freed the oldest waiter, so that goes before anything new.
        freed, self._freed = self._freed and bool(self.waiting), False
        if not (self._working or freed) and (eager := next(filter(self.admission.allows, self.active), None)):
            return self._admit(eager)
        if not self.waiting:
            return None
        # When nothing but waiting is left, one thread takes the turns, so that a repeat of the state shows.
        stalled = not self._working and all(task in self.watch.resumed for task in self._running.values())
        if stalled and (self._running or not self.watch.next_turn(self._hosts)):
            return None
        if freed:
            task = self.waiting.pop(0)
        else:
            task = self.waiting.pop(
                bisect_right(self.waiting, self._last_waiter, key=_age) % len(self.waiting)
            )
            self._last_waiter = _age(task)
        self.watch.resumed.add(task)
        return task

    def _admit(self, job: Job) -> Task | None:
        job.stalled_turns = 0
        self.watch.progress()
        try:
            if job.plan.service_slots and not (job.session or job.arguments.as_written):
                job.session = Session(self.services, job)
            record = job.take_record()
            if self.monitor:
                self.monitor.equip(job, record)
            return Task(job, record)
        except Error as error:
            self.fail(job, error)
            return None

    # Running it

    def _run(self, task: Task, budget: int) -> Event:
        job, record = task
        if self.monitor:  # every waiter then sees a change before any has acted on it
            record.header.patience = 0 if self.waiting else record.patience
        if job.short_turns:
            budget = job.short_turns.pop()
        if self.instruction_budget is not None:
            budget = min(budget, max(self.instruction_budget - job.outcome.instructions, 1))
        return take_turn(job, record, self.memory, budget)

    def _settle(self, task: Task, event: Event) -> None:
        job, header = task.job, task.record.header
        job.running -= 1
        job.outcome.instructions += header.instructions
        job.stalled_turns = 0 if header.finished else job.stalled_turns + (event is Event.PAUSED)
        over = self.instruction_budget is not None and job.outcome.instructions > self.instruction_budget
        if over and not job.error:
            job.error = KernelError([self.watch.over_budget(task, self.instruction_budget or 0)])
        if job.stalled_turns == _RUNAWAY and not job.error and job.has_errors():
            job.error = KernelError([stuck.runaway(task)])
        printed = len(job.outcome.output) != job.output_seen
        job.output_seen = len(job.outcome.output)
        waits = self.watch.observe(task, event, printed=printed)
        header.instructions = 0
        self._freed |= bool(header.finished)
        if job.error or event is Event.EXHAUSTED:
            job.release(task.record)
            if job.error:
                self.fail(job, job.error)
            elif not (job.resident or job.unstarted):
                self._finish(job)
            self._changed.notify_all()
            return
        if waits or job.stalled_turns > _STALL:
            job.hand_back_batch(task.record)
        if waits:
            insort(self.waiting, task, key=_age)
        else:
            self._working.append(task)
            if len(self._running) + 1 < self.threads:
                self._call_helpers(self.threads - 1)

    def fail(self, job: Job, error: Error) -> None:
        job.error = job.error or error
        self.watch.progress()
        self._working = deque(task for task in self._working if task.job is not job)
        self.waiting = [task for task in self.waiting if task.job is not job]
        if not job.running:
            self._finish(job)

    def fail_all(self, error: Error) -> None:
        for queue in self._busy:
            for line, work, _ in queue.packets:
                if isinstance(work, Job):
                    work.error = work.error or error
                    if line.number:
                        self.failures.setdefault(line, work.error)
        for job in list(self.active):
            self.fail(job, error)
        self._changed.notify_all()

    def _finish(self, job: Job) -> None:
        if not job.done:
            if session := job.session:
                job.session = None
                session.end()
            if self.monitor:
                self.monitor.finished(job)
            job.conclude()
            self._time = max(self._time, job.dispatch.time)
            self._time_skipped = max(self._time_skipped, job.dispatch.time_skipped)
            for observer in self.on_finish:
                observer(job)
            job.done = True
            self.active.remove(job)
            self._advance()

    def _advance(self) -> None:
        """Retires what is done at the head of each queue, and starts what comes next."""
        self.watch.progress()
        moved = True
        while moved:
            moved = self._held = False
            for queue in self._busy:
                while queue.packets and self._retire(*queue.packets[0][:2]):
                    queue.packets.popleft().retire()
                    moved = len(self._busy) > 1
        self._busy = [queue for queue in self._busy if queue.packets]

    def _retire(self, line: Line, work: Job | Marker | WaitFor) -> bool:
        if isinstance(work, WaitFor):
            return work.marker.done
        if isinstance(work, Marker):
            if work.step and not work.step():
                self._held = True
                return False
            work.step = None
            work.done = True
        elif work.done:
            if work.error and line.number:  # line 0 has no stream, so its caller is waiting for the error
                self.failures.setdefault(line, work.error)
        elif work not in self.active:
            work.error = work.error or self.failures.get(line)
            work.done = bool(work.error)
            if not line.number:  # a stream's error has been told with an earlier launch
                work.failure = work.error
            if not work.done:
                work.dispatch.time = self._time
                work.dispatch.time_skipped = self._time_skipped
                self.active.append(work)
                for observer in self.on_start:
                    observer(work)
        return work.done

    def _abandon(self, thread: int) -> None:
        with self._changed:
            if task := self._running.pop(thread, None):
                task.job.running -= 1
            self.fail_all(INTERRUPTED)
            while any(task.job.error for task in self._running.values()):
                self._changed.wait(0.02)  # no kernel may go on writing the caller's arrays
        self._forget(INTERRUPTED)


_SCHEDULERS: WeakSet[Scheduler] = WeakSet()


def _host_may_act(_blocked: Collection[int]) -> bool:
    """A thread that waits for any device cannot."""
    return host.may_act({thread for each in list(_SCHEDULERS) for thread in each._hosts.copy()})


def _forked() -> None:
    for scheduler in _SCHEDULERS:
        scheduler._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked)
