"""Keeps the errors of launches on streams until the host waits, and shows them even if it never does."""

import os
import sys
import weakref
from typing import NamedTuple

from wavetank.findings import Error, KernelError
from wavetank.machine.job import Job
from wavetank.machine.queues import Line
from wavetank.machine.scheduler import Scheduler


class _Launch(NamedTuple):
    stream: Line
    number: int


class StreamErrors:
    def __init__(self, scheduler: Scheduler) -> None:
        self.launches = 0
        self._scheduler = scheduler
        self._unraised: dict[_Launch, Error] = {}
        scheduler.on_finish.append(self._finished)
        weakref.finalize(self, _show, self._unraised, os.getpid())

    def expect(self, job: Job, stream: Line) -> None:
        self.launches += 1
        job.origin = _Launch(stream, self.launches)

    def _finished(self, job: Job) -> None:
        if isinstance(job.origin, _Launch) and job.failure:
            self._unraised[job.origin] = job.failure

    def raise_any(self, stream: Line | None = None, up_to: int = sys.maxsize) -> None:
        """Raises all that one stream or any has met, in the device's first `up_to` launches."""
        due = [
            each for each in list(self._unraised) if stream in (None, each.stream) and each.number <= up_to
        ]
        errors = [self._unraised.pop(each) for each in due]
        self._scheduler.resume(stream)
        if errors:
            raise _combined(errors)


def _combined(errors: list[Error]) -> Error:
    if other := next((error for error in errors if not isinstance(error, KernelError)), None):
        return other
    of_kernels = [error for error in errors if isinstance(error, KernelError)]
    # A deadlock fails several launches with one finding.
    combined = KernelError(dict.fromkeys(finding for error in of_kernels for finding in error.findings))
    combined.output = "".join(error.output for error in of_kernels)
    return combined


def _show(unraised: dict[_Launch, Error], process: int) -> None:
    if unraised and os.getpid() == process:
        print(
            f"wavetank: nothing waited for a stream that failed\n{_combined([*unraised.values()])}",
            file=sys.stderr,
        )
