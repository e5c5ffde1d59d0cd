"""Gives the device a client's own memory, by moving its pages into a file that both processes map."""

import ctypes
import mmap
import os
import time
from itertools import pairwise
from typing import TYPE_CHECKING

from wavetank.runtime import linux
from wavetank.runtime.client.process import BadAddress, Process
from wavetank.runtime.forwarder.wire import Order
from wavetank.runtime.linux import PAGE, libc

if TYPE_CHECKING:
    from wavetank.runtime.call import Call

_ADDRESS_SPACE = 1 << 47
_FILE = "memfd:wavetank"  # in its name under /proc


class Window:
    """Where this process sees pinned memory. It stays mapped for as long as something refers to it."""

    def __init__(self, descriptor: int, address: int, size: int) -> None:
        self.address, self.size = address, size
        self.pieces: list[range] = []  # that are shared for it
        self._first = address - address % PAGE
        self._length = address + size - self._first + -(address + size) % PAGE
        self._base = linux.map_file(descriptor, self._first, self._length)
        self._unmap = libc.munmap
        self.host = self._base + address - self._first

    @property
    def pages(self) -> range:
        return range(self._first, self._first + self._length)

    def __del__(self) -> None:
        if hasattr(self, "host"):
            self._unmap(self._base, self._length)


class Pins:
    """A page's offset in the file is its address in the client, so neighbours can share one."""

    def __init__(self) -> None:
        self.descriptor = linux.sparse_file(_ADDRESS_SPACE)
        self._users: dict[range, int] = {}
        self._first_page = Window(self.descriptor, 0, PAGE)
        self.set_epoch()

    def set_epoch(self) -> None:
        """Changes what wavetank_epoch() gives. It is on the file's first page, which no program can pin."""
        self.epoch = ctypes.c_uint64.from_address(self._first_page.host).value = time.monotonic_ns()

    def pin(self, call: "Call", address: int, size: int, *, writable: bool = True) -> Window:
        """The bytes must not overlap another pin's. Read-only pages cannot change, so they are copied."""
        for end in (address, (address + size - 1) % (1 << 64)):  # before mapping a size that may be nonsense
            call.process.read(end, 1)
        if address + size > _ADDRESS_SPACE:
            raise BadAddress(address, "read")
        window = Window(self.descriptor, address, size)
        pages = window.pages
        for start, stop in pairwise(sorted({pages.start, pages.start + PAGE, pages.stop - PAGE, pages.stop})):
            piece = range(start, stop)
            if piece not in self._users and call.order(Order.SHARE, start, len(piece), 1):
                self.unpin(call, window)
                if writable:
                    raise BadAddress(max(start, address), "write")
                call.process.read_into(window.host, address, size)
                break
            self._users[piece] = self._users.get(piece, 0) + 1
            window.pieces.append(piece)
        return window

    def unpin(self, call: "Call", window: Window) -> None:
        # The program may have freed the memory first, and something else may be there now.
        ours = _still_shared(call.process, window.pages)
        for piece in window.pieces:
            self._users[piece] -= 1
            if not self._users[piece]:
                del self._users[piece]
                mapped = sum(max(min(r.stop, piece.stop) - max(r.start, piece.start), 0) for r in ours)
                whole = mapped == len(piece)
                if not call.order(Order.UNSHARE, piece.start, len(piece), whole) and (whole or not mapped):
                    libc.madvise(window.host - window.address + piece.start, len(piece), mmap.MADV_REMOVE)
        window.pieces = []

    def close(self) -> None:
        os.close(self.descriptor)


def _still_shared(client: Process, pages: range) -> list[range]:
    """The client's mappings of the file, or at least those among these pages."""
    if _FILE in client.mapped_file(pages):
        return [pages]
    return [range(r.start, r.end) for r in client.regions() if _FILE in r.path and r.offset == r.start]
