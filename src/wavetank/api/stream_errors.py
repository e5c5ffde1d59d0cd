"""Keeps the errors of launches on streams until the host waits, and shows them even if it never does."""

import atexit
import logging
import os
import sys
import time
import weakref
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from wavetank.engine import Engine
from wavetank.findings import Error, KernelError
from wavetank.machine.job import Job
from wavetank.machine.plugin import Plugin
from wavetank.machine.queues import Stream
from wavetank.machine.scheduler import INTERRUPTED

_LAST_SECONDS = 5.0


class _Launch(NamedTuple):
    stream: Stream
    number: int
    process: int  # a forked child leaves its parent's errors to the parent


class StreamErrors(Plugin):
    def __init__(self, engine: Engine) -> None:
        self.launches = 0
        self._scheduler = engine.scheduler
        self._unraised: dict[_Launch, Error] = {}
        engine.attach(self)
        _ALL.add(self)
        weakref.finalize(self, _show, self._unraised).atexit = False

    def expect(self, job: Job, stream: Stream) -> None:
        self.launches += 1
        process = os.getpid()
        job.origin = _Launch(stream, self.launches, process)
        _watch_end_of_worker(process)

    def finished(self, job: Job) -> None:
        if isinstance(job.origin, _Launch):
            show_errors(job)
            if job.failure and job.error is not INTERRUPTED:  # the KeyboardInterrupt has told of that
                self._unraised[job.origin] = job.failure

    def at_exit(self) -> None:
        """Kernels that are still at work may yet go wrong, so they get a little time to finish."""
        scheduler = self._scheduler
        deadline = time.monotonic() + _LAST_SECONDS
        if self.launches and not scheduler.idle:
            with suppress(KeyboardInterrupt):
                scheduler.wait(lambda: scheduler.idle or time.monotonic() > deadline)
                if not scheduler.idle:
                    print("wavetank: kernels were still running at exit, unchecked", file=sys.stderr)
                scheduler.abort(INTERRUPTED)
        _show(self._unraised)

    def raise_any(self, stream: Stream | None = None, up_to: int = sys.maxsize) -> None:
        """Raises all that one stream or any has met, in the device's first `up_to` launches."""
        due = [
            each for each in list(self._unraised) if stream in (None, each.stream) and each.number <= up_to
        ]
        errors = [self._unraised.pop(each) for each in due]
        self._scheduler.resume(stream)
        if errors:
            raise _combined(errors)


def show_errors(job: Job) -> None:
    """Of a launch that something else ended, such as Ctrl-C, so that no KernelError carries them."""
    for finding in job.outcome.findings:
        if finding.severity == "error":
            logging.getLogger("wavetank").error("%s", finding)


def _combined(errors: list[Error]) -> Error:
    if other := next((error for error in errors if not isinstance(error, KernelError)), None):
        return other
    of_kernels = [error for error in errors if isinstance(error, KernelError)]
    # A deadlock fails several launches with one finding.
    combined = KernelError(dict.fromkeys(finding for error in of_kernels for finding in error.findings))
    combined.output = "".join(error.output for error in of_kernels)
    return combined


def _show(unraised: dict[_Launch, Error]) -> None:
    own = [error for launch, error in unraised.items() if launch.process == os.getpid()]
    unraised.clear()
    if own:
        print(f"wavetank: nothing waited for a stream that failed\n{_combined(own)}", file=sys.stderr)


_ALL: weakref.WeakSet[StreamErrors] = weakref.WeakSet()


@cache
def _watch_end_of_worker(_process: int) -> None:
    """Once in each process. A worker of multiprocessing ends by os._exit, which skips atexit's functions."""
    import multiprocessing.util

    if multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, _at_exit, exitpriority=0)


@atexit.register
def _at_exit() -> None:
    for errors in list(_ALL):
        errors.at_exit()
