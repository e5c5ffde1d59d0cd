"""What `exec` does with the signals that it gets while a program runs."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_CAUGHT = (*ENDING, signal.SIGUSR1, signal.SIGUSR2)


@contextmanager
def caught(handler: Callable[[int], object]) -> Iterator[None]:
    """Only the main thread can catch them. One that is ignored, as under nohup, stays so for the program."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in _CAUGHT:
                if signal.getsignal(number) is not signal.SIG_IGN:
                    earlier = signal.signal(number, lambda number, _frame: handler(number))
                    restore.callback(signal.signal, number, earlier)
        yield


def came_from_terminal(number: int) -> bool:
    """If so, the program has had it too."""
    if number in (signal.SIGINT, signal.SIGQUIT):
        with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
