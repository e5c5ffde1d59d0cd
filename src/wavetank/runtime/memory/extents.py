"""Stretches of addresses that do not overlap, and the search for the one around an address."""

import threading
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from operator import attrgetter
from typing import Generic, Protocol, TypeVar

_start = attrgetter("start")


class Extent(Protocol):
    """An allocation, a mapping or a variable."""

    @property
    def start(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def name(self) -> str: ...


Item = TypeVar("Item", bound=Extent)


class Extents(Generic[Item]):
    def __init__(self) -> None:
        self._ordered: list[Item] = []
        self._lock = threading.Lock()  # streams, and other processes' handlers, are on other threads

    def __iter__(self) -> Iterator[Item]:
        return iter(self._ordered.copy())

    def add(self, item: Item) -> None:
        with self._lock:
            insort(self._ordered, item, key=_start)

    def remove(self, item: Item) -> None:
        with self._lock:
            del self._ordered[bisect_left(self._ordered, item.start, key=_start)]

    def find(self, address: int, size: int = 1) -> Item | None:
        """The last that overlaps these bytes."""
        with self._lock:
            index = bisect_right(self._ordered, address + size - 1, key=_start) - 1
            found = self._ordered[index] if index >= 0 else None
        return found if found and address < found.start + found.size else None
