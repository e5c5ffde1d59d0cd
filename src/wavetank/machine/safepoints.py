"""Lets Ctrl-C and fork take effect only where the engine's state is whole.

Python can raise KeyboardInterrupt between any two bytecodes, and a fork copies locks that other threads
hold. So the engine's work is done inside `with GUARD`, and calls `GUARD.safepoint()` every few milliseconds.
Inside, Ctrl-C is only noted, and is delivered at the next safepoint or on leaving. A fork waits until every
other thread is at a safepoint or outside.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps this in enums, at ten times the cost
import functools
import os
import threading
import time
from collections.abc import Callable
from signal import SIGINT
from types import FrameType
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_INSISTING = 3.0  # seconds; a Ctrl-C that comes this long after one that is still held goes straight through
_LONGEST_FORK_WAIT = 60.0  # seconds, in case a thread inside needs a lock that the forking thread holds
_TICK = 0.001  # seconds


class Guard:
    def __init__(self) -> None:
        self._depths: dict[int, int] = {}  # for each thread that is inside, how many times
        self._main = threading.main_thread().ident
        self._forker: int | None = None
        self._handler: Callable[[int, FrameType | None], object] | None = None  # the program's, for Ctrl-C
        self._pressed_at: float | None = None

    def __enter__(self) -> None:
        thread = threading.get_ident()
        if thread in self._depths:
            self._depths[thread] += 1
            return
        # First, so that no Ctrl-C can come between this and the rest.
        if thread == self._main and callable(handler := _signal.getsignal(SIGINT)):
            _signal.signal(SIGINT, self._note_press)
            self._handler = handler
        self._come_in(thread, 1)

    def __exit__(self, *_: object) -> None:
        thread = threading.get_ident()
        if self._depths[thread] > 1:
            self._depths[thread] -= 1
            return
        del self._depths[thread]
        if thread == self._main and (handler := self._handler):
            self._handler = None
            try:
                _signal.signal(SIGINT, handler)
            finally:
                pressed = self._pressed_at is not None
                self._pressed_at = None
            if pressed:
                handler(SIGINT, None)

    @property
    def wants_safepoint(self) -> bool:
        return self._forker is not None or self._pressed_at is not None

    def safepoint(self) -> None:
        """The caller holds no lock, and can take an exception."""
        thread = threading.get_ident()
        if self._forker is not None and thread in self._depths:
            self._come_in(thread, self._depths.pop(thread))
        if self._pressed_at is not None and thread == self._main and self._handler:
            self._pressed_at = None
            self._handler(SIGINT, None)

    def _note_press(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        if self._pressed_at is None:
            self._pressed_at = now
        elif now - self._pressed_at > _INSISTING and self._handler:
            self._pressed_at = None
            self._handler(number, frame)

    def _come_in(self, thread: int, depth: int) -> None:
        # It shows itself before it looks for a fork, and a fork does the same, so one sees the other.
        self._depths[thread] = depth
        while self._forker not in (None, thread):
            del self._depths[thread]
            time.sleep(_TICK)
            self._depths[thread] = depth

    def before_fork(self) -> None:
        self._forker = thread = threading.get_ident()
        deadline = time.monotonic() + _LONGEST_FORK_WAIT
        while self._depths.copy().keys() - {thread} and time.monotonic() < deadline:
            time.sleep(_TICK)

    def after_fork_in_parent(self) -> None:
        self._forker = None

    def after_fork_in_child(self) -> None:
        thread = threading.get_ident()
        if thread != self._main and self._handler:  # the thread that would have put it back is gone
            _signal.signal(SIGINT, self._handler)
            self._handler = None
        self._depths = {other: depth for other, depth in self._depths.items() if other == thread}
        self._main = thread
        self._forker = None
        self._pressed_at = None


GUARD = Guard()


def guarded(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Its locals are freed inside the guard too. Python would drop a Ctrl-C that landed in a finaliser."""

    @functools.wraps(function)
    def inside(*args: Parameters.args, **options: Parameters.kwargs) -> Result:
        with GUARD:
            return function(*args, **options)

    return inside


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=GUARD.before_fork,
        after_in_parent=GUARD.after_fork_in_parent,
        after_in_child=GUARD.after_fork_in_child,
    )
