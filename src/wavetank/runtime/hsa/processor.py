"""The packet processor: moves queues, copies and signal handlers along, and serves the host's waits.

All of it runs under the session's lock: in a handler where there is one, or else on a thread that polls,
since a program may watch memory instead of calling us.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from wavetank.machine.job import Job
from wavetank.machine.plugin import JobObserver
from wavetank.machine.scheduler import Scheduler
from wavetank.rules.deadlock import DEADLOCK_SIGNAL_NEVER_SET
from wavetank.runtime.call import Call
from wavetank.runtime.forwarder.wire import Gone
from wavetank.runtime.hsa.base import FREQUENCY
from wavetank.runtime.hsa.ring import Ring
from wavetank.runtime.hsa.signal_store import Signals

if TYPE_CHECKING:
    from wavetank.runtime.hsa.state import Runtime

_POLL, _IDLE_POLL = 0.002, 0.02  # seconds
_STUCK = 1.0  # seconds in which nothing moves and no thread could act
_POLLING = 0.1  # seconds; a shorter timeout is for the host to do other things, and a longer one for a hang
_ENDLESS = 3600.0


class Step(NamedTuple):
    """Work outside the queues, done once."""

    ready: Callable[[], bool]
    run: Callable[[], None]


class Processor:
    def __init__(self, state: "Runtime") -> None:
        self._state, self._session = state, state.session
        self.signals = Signals(state)
        self.queues: dict[int, Ring] = {}
        self._steps: list[Step] = []
        self._changes = 0
        self._changed = threading.Condition(threading.Lock())
        self._waiters = 0
        self._nudge = threading.Event()  # for the poller
        self._poller: threading.Thread | None = None
        self._schedulers = [device.engine.scheduler for device in state.devices.values()]
        for device in state.devices.values():
            device.engine.attach(JobObserver(finished=self._job_finished))
        self._session.waiting.agents.append(lambda: self._has_work() or not self._session.errands.empty())
        self._session.on_exit.append(self._drain)

    def _has_work(self) -> bool:
        """It changes nothing, and takes no lock."""
        queues, steps = list(self.queues.values()), self._steps[:]
        return any(queue.can_advance() for queue in queues) or any(step.ready() for step in steps)

    def _job_finished(self, _job: Job) -> None:
        self._stir()
        if not self._waiters:
            self._nudge.set()

    def _wake(self) -> None:
        """No handler is about to wait, so the work must go on in the background."""
        for scheduler in self._schedulers:
            scheduler.wake()
        if self._busy or self._has_work():
            self._nudge.set()

    @property
    def _busy(self) -> bool:
        return bool(self._steps) or any(queue.running for queue in self.queues.values())

    def _stir(self) -> None:
        with self._changed:
            self._changes += 1
            self._changed.notify_all()

    def _sleep(self, seen: int, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._changes != seen, seconds)

    def open(self, queue: Ring) -> None:
        self.queues[queue.address] = queue
        self._start_polling()

    def add(self, step: Step) -> None:
        self._steps.append(step)
        self._start_polling()
        self.advance()

    def clear(self) -> None:
        self._steps.clear()
        for handle in list(self.signals.live):
            self.signals.destroy(handle)

    def destroy(self, call: Call, queue: Ring) -> None:
        """Dispatches that have started run to their end, unless they wait for something."""
        queue.active, scheduler = False, queue.device.engine.scheduler
        del self.queues[queue.address]
        jobs = [dispatch.job for dispatch in queue.running]
        call.wait(queue.device, lambda: all(job.done for job in jobs) or bool(scheduler.residents.waiting))
        for job in jobs:
            scheduler.cancel(job)
        call.wait(queue.device, lambda: all(job.done for job in jobs))
        queue.advance()
        queue.close()

    def _drain(self, call: Call) -> None:
        """Dispatches that the program has not waited for may yet go wrong."""

        def settled() -> bool:
            return (
                all(each.idle or each.residents.waiting for each in self._schedulers) and not self._has_work()
            )

        self.wait(call, settled, 1 << 63, lambda: "its dispatches")

    def advance(self, call: Call | None = None, *, changed: bool = False) -> None:
        """A `call` that goes on to wait runs the new work itself, which is quicker than waking a thread."""
        if self._session.ended:
            return
        # A job is seen to be done only once its scheduler has let go of the lock under which it finished.
        for scheduler in self._schedulers:
            with scheduler.lock:
                pass
        while True:
            ready = [step for step in self._steps if step.ready()]
            for step in ready:
                step.run()
                self._steps.remove(step)
            if not any([ready, *(queue.advance() for queue in self.queues.values())]):
                break
            changed = True
        if changed:
            self._stir()
            for scheduler in self._schedulers:
                scheduler.poke()
        if call:
            call.on_idle.add(self._wake)
        elif changed:
            self._wake()

    def _start_polling(self) -> None:
        if self._poller is None:
            self._poller = threading.Thread(target=self._poll, daemon=True)
            self._poller.start()

    def _poll(self) -> None:
        session = self._session
        with suppress(Gone):
            while not session.ended:
                with session.lock:
                    self._nudge.clear()
                    try:
                        self.advance()
                    except Exception as error:
                        session.reporter.give_up(f"the packet processor met a bug in wavetank: {error!r}")
                        return
                    pause = _POLL if self._busy else _IDLE_POLL
                self._nudge.wait(pause)

    def wait(
        self, call: Call, finished: Callable[[], bool], timeout: int, described: Callable[[], str]
    ) -> None:
        """`timeout` is in ticks. A long one is not spent while kernels make progress, since we are slower."""
        seconds = timeout / FREQUENCY
        endless, deadline = seconds >= _ENDLESS, time.monotonic() + seconds
        calm = time.monotonic()
        while True:
            seen = self._changes
            self.advance(call)
            if finished():
                return
            if self._session.ended:
                raise Gone
            device = next(
                (each for each in self._state.devices.values() if not each.engine.scheduler.idle), None
            )
            if device and seconds >= _POLLING and not device.engine.scheduler.residents.waiting:
                deadline = time.monotonic() + seconds
            if time.monotonic() >= deadline:
                return
            if device:
                scheduler, until = (
                    device.engine.scheduler,
                    min(deadline, time.monotonic() + max(seconds / 2, _POLL)),
                )

                def over(seen: int = seen, until: float = until, scheduler: Scheduler = scheduler) -> bool:
                    return self._changes != seen or scheduler.idle or time.monotonic() >= until or finished()

                if len(self._schedulers) == 1:
                    call.on_idle.remove(self._wake)
                self._waiters += 1
                try:
                    call.wait(device, over, blocked=endless)
                finally:
                    self._waiters -= 1
                calm = time.monotonic()
                continue
            with call.unlocked(blocked=endless):
                self._sleep(seen, min(deadline - time.monotonic(), _IDLE_POLL))
                if not endless or self._changes != seen or self._session.waiting.host_may_act():
                    calm = time.monotonic()
            if time.monotonic() - calm > _STUCK and not finished():
                self._give_up(call, described())

    def _give_up(self, call: Call, awaited: str) -> None:
        reasons = [reason for queue in self.queues.values() if (reason := queue.hindrance)]
        finding = DEADLOCK_SIGNAL_NEVER_SET.finding(
            f"the program waits for {awaited}: {'; '.join(reasons) or 'no queue has any work'}",
            "write each packet's header last, ring the doorbell, and start a completion signal at 1",
        )
        self._session.report([finding], call.site)
        call.invoke(self._state.give_up)
