"""Threads that have nothing to do until something changes on a device."""

import threading


class Sleepers:
    """A condition that costs next to nothing to notify while no thread sleeps. Call it with the lock held."""

    def __init__(self, lock: threading.Lock) -> None:
        self._condition = threading.Condition(lock)
        self._count = 0

    def sleep(self, seconds: float) -> None:
        self._count += 1
        try:
            self._condition.wait(seconds)
        finally:
            self._count -= 1

    def wake_one(self) -> None:
        if self._count:
            self._condition.notify()

    def wake_all(self) -> None:
        if self._count:
            self._condition.notify_all()
