"""Worker processes on this machine. What they need is imported only once they are wanted."""

import gc
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Item = TypeVar("Item")
Result = TypeVar("Result")

_FEW_CORES = 4
_POLL_SECONDS = 0.05  # the longest that Ctrl-C is held while a result is awaited


def size(useful: int, asked: int | None = None) -> int:
    """How many workers to start for a job that can keep `useful` of them busy. One means none."""
    if useful < 2 or asked == 1:
        return 1
    import multiprocessing

    if multiprocessing.current_process().daemon:  # a worker of someone else's pool may not have children
        return 1
    return min(asked or _cores(), useful)


def _cores() -> int:
    # Should a container allow fewer than these few, the spare workers cost less than importing loky does.
    if sys.platform == "linux" and (allowed := len(os.sched_getaffinity(0))) <= _FEW_CORES:
        return allowed
    import loky

    return int(loky.cpu_count())  # it knows of container limits


def can_fork() -> bool:
    return sys.platform == "linux" and threading.active_count() == 1


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Ctrl-C takes effect at the end of the block. For code that does not survive being cut short."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    presses: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _frame: presses.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if presses:
            usual(signal.SIGINT, None)


def results(
    function: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> Generator[Result, None, None]:
    """As `map`, in worker processes. Closing it drops the items that no worker has started.

    Ctrl-C is held whenever the executor's code runs, which could otherwise be left with a lock taken.
    A forked worker inherits the hold, until it ignores Ctrl-C for good.
    """
    from concurrent.futures import wait

    waiting: deque[Future[Result]] = deque()
    processes = None
    try:
        with interrupts_held():
            processes = start(workers)
            waiting.extend(processes.submit(function, item) for item in items)
        while waiting:
            with interrupts_held():
                if not wait([waiting[0]], _POLL_SECONDS).done:
                    continue
                result = waiting.popleft().result()
            yield result
    finally:
        with interrupts_held():
            for future in waiting:
                future.cancel()
        if processes:
            processes.shutdown()


def start(workers: int) -> "Executor":
    """Forked workers start at once. Elsewhere, loky's at least do not rerun the user's script."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    if can_fork():
        return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _prepare_worker)
    import loky

    pool: Executor = loky.ProcessPoolExecutor(workers, initializer=_prepare_worker)
    return pool


def collect_rarely() -> None:
    """For a process of our own. Decoded instructions are many and long-lived, so searching them is wasted."""
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)


def _prepare_worker() -> None:
    import multiprocessing

    collect_rarely()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    if parent := multiprocessing.parent_process():

        def end_with_parent() -> None:
            parent.join()
            os._exit(1)

        threading.Thread(target=end_with_parent, daemon=True).start()
