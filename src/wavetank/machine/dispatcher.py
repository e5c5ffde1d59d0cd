"""The scheduling policy: which cluster has the next turn, and for how long.

Whoever runs kernels, be it the scheduler's threads or the debugger, goes round one loop: `pick` a task, run
its turn, and `settle` it. With one thread, the order of turns depends only on the jobs and their seeds.

A record runs cluster after cluster. More records come into use only when a cluster waits for others, and
only as far as the device would hold them, so memory does not grow with the grid.
"""

import threading
from bisect import bisect_right, insort
from collections import Counter, deque
from collections.abc import Iterable

from wavetank.findings import Error, KernelError
from wavetank.jit.runner import Event
from wavetank.machine import interleaving, stuck
from wavetank.machine.deadlock import Watch
from wavetank.machine.job import Job
from wavetank.machine.plugin import Hooks
from wavetank.machine.residents import Residents, Task
from wavetank.machine.services import Services, Session

BUDGET = 500_000  # instructions in a turn: a few milliseconds, after which Ctrl-C is seen
_STALL = 32  # turns for each record with no cluster finishing, before another is let in unasked
_RUNAWAY = 1000  # turns with no cluster finishing, after which a job that has met errors is stopped


class Dispatcher:
    """Call it with `lock` held. It never ends a job: it sets the job's `error`, or leaves it `is_over`."""

    def __init__(self, residents: Residents, services: Services) -> None:
        self.residents = residents
        self.services = services
        self.lock = threading.Lock()
        self.watch = Watch(residents)
        self.hooks = Hooks()
        self.instruction_budget: int | None = None  # for each job
        self._picks = 0
        self._cluster_finished = False  # since the last pick
        self._last_waiter = (0, 0)

    def pick(self, budget: int = BUDGET) -> Task | None:
        """Begins the turn that is due. None if there is none for now, or if a job has been given an error."""
        task = self._choose()
        if task:
            short_turns = task.job.short_turns
            self._begin(task, short_turns.pop() if short_turns else budget)
        return task

    def pick_out_of_turn(self, task: Task) -> None:
        """Begins a turn for a task of the caller's choosing. It will not go on to another cluster."""
        residents = self.residents
        for tasks in (residents.working, residents.waiting):
            if task in tasks:
                tasks.remove(task)
        self._begin(task, BUDGET)
        if task.record.header.live:
            task.job.hand_back_batch(task.record)

    def admit(self, job: Job) -> Task | None:
        """Gives the job one more record, whose first turn starts its next cluster. None if that fails it."""
        job.stalled_turns = 0
        self.watch.progress()
        try:
            if job.plan.service_slots and not (job.session or job.arguments.as_written):
                job.session = Session(self.services, job.plan, job.arguments, job.outcome)
            record = job.take_record()
            for admitted in self.hooks.admitted:
                admitted(job, record)
        except Error as error:
            job.error = job.error or error
            return None
        return Task(job, record)

    def _choose(self) -> Task | None:
        residents = self.residents
        allows = residents.admission.allows
        for job in residents.active:
            if (not job.resident or self._wants_another_record(job)) and allows(job):
                return self.admit(job)
        self._picks += 1
        # Waiting clusters get every other turn: theirs are short, and one may be what the others need.
        if residents.working and not (residents.waiting and self._picks % 2):
            return residents.working.popleft()
        # What has just finished may have freed the oldest waiter, so that goes before anything new.
        freed = self._cluster_finished and bool(residents.waiting)
        self._cluster_finished = False
        if not (residents.working or freed) and (eager := next(filter(allows, residents.active), None)):
            return self.admit(eager)
        return self._choose_waiter(oldest=freed) if residents.waiting else None

    @staticmethod
    def _wants_another_record(job: Job) -> bool:
        interleaves = bool(job.short_turns) and job.resident < interleaving.CLUSTERS
        return job.stalled_turns > _STALL * job.resident or interleaves

    def _choose_waiter(self, *, oldest: bool) -> Task | None:
        residents = self.residents
        watch = self.watch
        # When nothing but waiting is left, one thread takes the turns, so that a repeat of the state shows.
        if watch.all_wait and (residents.running or not watch.next_turn()):
            return None
        if oldest:
            task = residents.waiting.pop(0)
        else:
            following = bisect_right(residents.waiting, self._last_waiter, key=Task.age)
            task = residents.waiting.pop(following % len(residents.waiting))
            self._last_waiter = task.age()
        watch.resumed.add(task)
        return task

    def _begin(self, task: Task, budget: int) -> None:
        job, record = task
        if self.instruction_budget is not None:
            budget = min(budget, max(self.instruction_budget - job.outcome.instructions, 1))
        # With no patience, every waiter sees a change before any has acted on it.
        impatient = self.residents.waiting and job.program.yields_at_polls
        record.begin_turn(budget, 0 if impatient else record.patience)
        self.adopt(task)

    def adopt(self, task: Task) -> None:
        """Counts a task as running, once its record has begun a turn."""
        self.residents.running.add(task)
        task.job.running += 1

    def settle(self, task: Task, event: Event) -> None:
        """Ends a turn. `event` is what the native loop last returned."""
        residents = self.residents
        job = task.job
        header = task.record.header
        residents.running.remove(task)
        job.running -= 1
        job.outcome.instructions += header.instructions
        if header.finished:
            job.stalled_turns = 0
            self._cluster_finished = True
        elif event is Event.PAUSED:
            job.stalled_turns += 1
        if not job.error and (job.stalled_turns or self.instruction_budget is not None):
            job.error = self._overrun(task)
        waits = self.watch.observe(task, event)
        if event is Event.EXHAUSTED:
            job.release(task.record)
            return
        if waits or job.stalled_turns > _STALL:
            job.hand_back_batch(task.record)
        if waits:
            insort(residents.waiting, task, key=Task.age)
        else:
            residents.working.append(task)

    def _overrun(self, task: Task) -> Error | None:
        job = task.job
        budget = self.instruction_budget
        if budget is not None and job.outcome.instructions > budget:
            return KernelError([stuck.over_budget(task, budget)])
        if job.stalled_turns == _RUNAWAY and job.has_errors():
            return KernelError([stuck.runaway(task)])
        return None

    def drop(self, job: Job) -> None:
        """Gives no more turns to a job that has failed."""
        residents = self.residents
        self.watch.progress()
        for task in (*residents.working, *residents.waiting):
            if task.job is job:
                job.release(task.record)
        residents.working = deque(task for task in residents.working if task.job is not job)
        residents.waiting = [task for task in residents.waiting if task.job is not job]

    def restart(self, tasks: Iterable[Task]) -> None:
        """Goes on with these tasks, oldest first, after others have changed the state. None is running."""
        residents = self.residents
        residents.working = deque(sorted(tasks, key=Task.age))
        residents.waiting = []
        self.watch.progress()
        counts = Counter(task.job for task in residents.working)
        for job in residents.active:
            job.resident = counts[job]
            job.spare[:] = [record for record in job.spare if not record.header.live]
