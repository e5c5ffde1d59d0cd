"""Gives the device a client's own memory, by moving its pages into a file that both processes map.

The client does the moving (native/moving.c), and its addresses stay as they were. A pin's first and last
page may hold other things, and another pin too, so each is a piece apart, with a count of its users.

A shared mapping stays where it is, since a move would part it from its file and from other processes. We map
that file too, or else refuse the pin.
"""

import mmap
import os
import time
from itertools import pairwise

from wavetank.rounding import round_up
from wavetank.runtime import linux
from wavetank.runtime.client.process import BadAddress, Process, Region
from wavetank.runtime.client.thread import ClientThread
from wavetank.runtime.forwarder.wire import Order, wt_notices
from wavetank.runtime.linux import OUR_FILES, PAGE, libc
from wavetank.runtime.memory import arena

_ADDRESS_SPACE = 1 << 47


class CannotPin(Exception):
    """Hardware could pin the memory, but we would lose writes to it."""


class Window:
    """Where this process sees pinned memory. It stays mapped for as long as something refers to it."""

    def __init__(self, descriptor: int, address: int, size: int, region: Region | None = None) -> None:
        """`region` is the client's mapping of the file, if the file is the client's own."""
        self.address = address
        self.size = size
        self.pieces: list[range] = []  # that are shared for it
        self.is_shared_file = region is not None  # which other processes may have too
        self.is_writable = region is None or region.is_writable
        self.pages = _pages(address, size)
        offset = self.pages.start - region.file_base if region else self.pages.start
        self._base = linux.map_file(descriptor, offset, len(self.pages), writable=self.is_writable)
        self._unmap = libc.munmap  # modules' globals may be gone when the last finalisers run
        self.host = self._base + address - self.pages.start

    def view(self) -> memoryview:
        return arena.view(self.host, self.size)

    def discard(self) -> None:
        """Gives its pages back to the system."""
        libc.madvise(self._base, len(self.pages), mmap.MADV_REMOVE)

    def __del__(self) -> None:
        if hasattr(self, "host"):  # or else the mapping failed
            self._unmap(self._base, len(self.pages))


class Pins:
    """A page's offset in the file is its address in the client, so neighbours can share one."""

    def __init__(self) -> None:
        self.descriptor = linux.sparse_file(2 * _ADDRESS_SPACE)  # threads' outboxes are in the upper half
        self._users: dict[range, int] = {}
        self._first_page = Window(self.descriptor, 0, PAGE)
        self.notices = wt_notices.from_address(self._first_page.host)
        self.set_epoch()

    def set_epoch(self) -> None:
        """Changes what wavetank_epoch() gives."""
        # The time sets a forked child's apart from its parent's, but a coarse clock may not have moved on.
        self.epoch = self.notices.epoch = max(time.monotonic_ns(), self.notices.epoch + 1)

    def pin(self, call: ClientThread, address: int, size: int, *, writable: bool = True) -> Window:
        """The bytes must not overlap another pin's. Private, read-only pages are copied."""
        # Before mapping a size that may be nonsense.
        call.process.read(address, 1)
        call.process.read_last_byte(address, size)
        if address + size > _ADDRESS_SPACE:
            raise BadAddress(address, "read")
        unpinned = (piece for piece in _pieces(_pages(address, size)) if piece not in self._users)
        may_be_shared = any(map(call.process.may_be_in_a_file, unpinned))
        if may_be_shared and (shared := _shared_file(call.process, address, size)):
            if writable and not shared.is_writable:
                raise BadAddress(address, "write")
            return shared
        window = Window(self.descriptor, address, size)
        for piece in _pieces(window.pages):
            refused = piece not in self._users and call.order(Order.SHARE, piece.start, len(piece), True)
            if refused:
                self.unpin(call, window)
                if writable:
                    raise BadAddress(max(piece.start, address), "write")
                call.process.read_into(window.host, address, size)
                window.is_writable = False
                break
            self._users[piece] = self._users.get(piece, 0) + 1
            window.pieces.append(piece)
        return window

    def unpin(self, call: ClientThread, window: Window) -> None:
        # The program may have freed the memory first, and something else may be there now.
        ours = _still_shared(call.process, window.pages)
        for piece in window.pieces:
            self._users[piece] -= 1
            if not self._users[piece]:
                del self._users[piece]
                mapped = sum(_overlap(span, piece) for span in ours)
                is_whole = mapped == len(piece)
                refused = call.order(Order.UNSHARE, piece.start, len(piece), is_whole)
                if not refused and (is_whole or not mapped):  # the client has no use for the file's pages
                    libc.madvise(window.host - window.address + piece.start, len(piece), mmap.MADV_REMOVE)
        window.pieces = []

    def close(self) -> None:
        os.close(self.descriptor)


def _pages(address: int, size: int) -> range:
    return range(address - address % PAGE, round_up(address + size, PAGE))


def _shared_file(client: Process, address: int, size: int) -> Window | None:
    """None if the bytes are all private to the client."""
    pages = _pages(address, size)
    regions = [each for each in client.regions() if each.start < pages.stop and pages.start < each.end]
    if not any(each.is_shared and OUR_FILES not in each.path for each in regions):
        return None
    # Advice such as madvise's splits one mapping into several regions.
    mappings = {(each.path, each.inode, each.file_base, each.access) for each in regions}
    covered = sum(_overlap(range(each.start, each.end), pages) for each in regions)
    if len(mappings) > 1 or covered < len(pages):
        raise CannotPin("the range is only partly in one shared mapping; register each mapping apart")
    descriptor = client.open_file_of(regions[0])
    if descriptor is None:
        raise CannotPin(
            "the memory is shared, but has no file that wavetank can open; "
            "map a file from shm_open or memfd_create and keep it open, or use MAP_PRIVATE"
        )
    try:
        return Window(descriptor, address, size, regions[0])
    finally:
        os.close(descriptor)


def _pieces(pages: range) -> list[range]:
    """The first page, those in the middle, and the last."""
    bounds = sorted({pages.start, pages.start + PAGE, pages.stop - PAGE, pages.stop})
    return [range(start, stop) for start, stop in pairwise(bounds)]


def _overlap(first: range, second: range) -> int:
    return max(min(first.stop, second.stop) - max(first.start, second.start), 0)


def _still_shared(client: Process, pages: range) -> list[range]:
    """The client's mappings of the file, or at least those among these pages."""
    if OUR_FILES in client.mapped_file(pages):
        return [pages]
    return [range(r.start, r.end) for r in client.regions() if OUR_FILES in r.path and r.offset == r.start]
