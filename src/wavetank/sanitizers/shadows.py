"""Shadow memory. It is reserved for a whole array at once, but only touched pages cost anything."""

import ctypes
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from weakref import WeakValueDictionary, ref

import numpy as np

from wavetank.findings import UnsupportedError
from wavetank.machine.memory import Mapping
from wavetank.machine.pages import reserve
from wavetank.sanitizers import state
from wavetank.sanitizers.races.epochs import CELL, SECOND, SPLIT
from wavetank.sanitizers.undefined.marks import DEFINED

STAMPS = (CELL + SECOND + SPLIT) // 4  # bytes of them for each byte


class Pages:
    """Zeroed memory."""

    def __init__(self, size: int) -> None:
        try:
            self.memory = reserve(size)
        except (OSError, OverflowError) as error:
            raise UnsupportedError(f"cannot reserve {size:,} bytes for checks='all': {error}") from None
        self.size = size
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))


def point(header: state.Shadow, stamps: int, start: int, size: int) -> None:
    """Aims a header at the stamps for `size` bytes, so that they can be indexed from `start`."""
    header.end = start + size
    for name, each in (("cells", CELL), ("seconds", SECOND), ("splits", SPLIT)):
        setattr(header, name, (stamps - start * each // 4) % (1 << 64))
        stamps += size * each // 4


class Shadow:
    """Of a range of host memory, which several mappings may show."""

    def __init__(self, extent: range, owner: object, stamps: Pages, *, fresh: bool) -> None:
        self.extent, self.stamps, self.fresh = extent, stamps, fresh
        self.header = state.Shadow()
        self.address = ctypes.addressof(self.header)
        self._owner = owner  # while its stamps matter, no other array may get this address
        self.recycle: Callable[[Pages], None] = lambda stamps: None
        self._marks: list[Pages] = []
        self.restart(stamps)
        self._clear_marks()

    def __del__(self) -> None:
        self.recycle(self.stamps)

    def restart(self, stamps: Pages) -> None:
        self.stamps = stamps
        point(self.header, stamps.address, self.extent.start, len(self.extent))

    def _clear_marks(self) -> None:
        # A kernel that is running may still hold the old ones.
        self._marks = [Pages(len(self.extent)), *self._marks[:1]]
        self.header.marks = (self._marks[0].address - self.extent.start) % (1 << 64)
        self.header.inverted, self.header.marked = (0, True) if self.fresh else (DEFINED, False)

    def marks_at(self, host: int) -> int:
        return self._marks[0].address + host - self.extent.start

    def define(self, host: int, size: int) -> None:
        if not self.header.marked:
            return
        if size > len(self.extent) - 8:  # all of it, which may be far too much to touch
            self.fresh = False
            self._clear_marks()
        else:
            ctypes.memset(
                self._marks[0].address + host - self.extent.start,
                (DEFINED ^ self.header.inverted) & 0xFF,
                size,
            )


class Shadows:
    """A device's shadows, found by address. Each lives as long as a mapping or a launch holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._all: list[ref[Shadow]] = []
        self._by_header: WeakValueDictionary[int, Shadow] = WeakValueDictionary()
        self._fresh: list[ref[Shadow]] = []
        # In order. None lies inside another, so their ends are in order too.
        self._index: list[tuple[int, int, ref[Shadow]]] = []
        self._sweep_at = 0

    def __iter__(self) -> Iterator[Shadow]:
        return (shadow for weak in self._all.copy() if (shadow := weak()))

    def with_header(self, address: int) -> Shadow | None:
        return self._by_header.get(address)

    def any_fresh(self) -> bool:
        with self._lock:
            while self._fresh and not ((shadow := self._fresh[-1]()) and shadow.fresh):
                self._fresh.pop()
            return bool(self._fresh)

    def around(self, start: int, stop: int, make: Callable[[], Shadow]) -> Shadow:
        with self._lock:
            while position := bisect_right(self._index, start, key=lambda entry: entry[0]):
                shadow = self._index[position - 1][2]()
                if shadow is None:
                    del self._index[position - 1]
                elif stop <= shadow.extent.stop:
                    return shadow
                else:
                    break
            shadow = make()
            self._add(shadow)
            return shadow

    def _add(self, shadow: Shadow) -> None:
        if len(self._all) > self._sweep_at:
            self._all, self._fresh = ([weak for weak in each if weak()] for each in (self._all, self._fresh))
            self._index = [entry for entry in self._index if entry[2]()]
            self._sweep_at = 2 * len(self._all) + 16
        start, stop, weak = shadow.extent.start, shadow.extent.stop, ref(shadow)
        first = bisect_left(self._index, start, key=lambda entry: entry[0])
        last = bisect_right(self._index, stop, first, key=lambda entry: entry[1])
        self._index[first:last] = [(start, stop, weak)]
        self._all.append(weak)
        self._by_header[shadow.address] = shadow
        if shadow.fresh:
            self._fresh.append(weak)


def _roots(owner: object) -> Iterator[np.ndarray]:
    for array in owner if isinstance(owner, list) else [owner]:
        while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
            array = array.base
        if isinstance(array, np.ndarray):
            yield array


def extent(mapping: Mapping) -> range:
    """The whole array that a mapping is a view of, so that other views of it find the same shadow."""
    bounds = [
        (mapping.host, mapping.host + mapping.size),
        *map(np.lib.array_utils.byte_bounds, _roots(mapping.owner)),
    ]
    return range(min(low for low, _ in bounds) & ~3, max(high for _, high in bounds) + 3 & ~3)
