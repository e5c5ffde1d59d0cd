"""Reads memory at a cost that follows the pages in use, not the size."""

import mmap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from wavetank.machine.memory import Mapping
from wavetank.rounding import divide_up

# The stretches of some host memory that may not be zero, or None if it cannot tell.
Survey = Callable[[range], Iterable[range] | None]

_SMALL = 1 << 22
_PIECE = 1 << 18
_ENTRIES = 1 << 20  # of the page map, at a time


def _is_anonymous(span: range) -> bool:
    """An absent page of anything else, such as a mapped file, still has contents."""
    covered = span.start
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        bounds, access, _, _, inode, *_ = line.split()
        start, stop = (int(bound, 16) for bound in bounds.split(b"-"))
        if start <= covered < stop and access.endswith(b"p") and inode == b"0":
            covered = stop
    return covered >= span.stop


def touched(span: range) -> list[range] | None:
    """From Linux's page map, in which the top two bits say that a page is present or swapped out."""
    page = mmap.PAGESIZE
    found = []
    with suppress(OSError, ValueError):
        if len(span) > _SMALL and _is_anonymous(span):
            pages = range(span.start // page, divide_up(span.stop, page))
            with Path("/proc/self/pagemap").open("rb") as file:
                file.seek(8 * pages.start)
                for first in pages[::_ENTRIES]:
                    count = min(_ENTRIES, pages.stop - first)
                    used = np.frombuffer(file.read(8 * count), np.uint64, count) >> 62 != 0
                    edges = (np.flatnonzero(np.diff(used, prepend=False, append=False)) + first) * page
                    found += [range(*pair) for pair in edges.reshape(-1, 2).tolist()]
            return found
    return None


def runs(mapping: Mapping, survey: Survey = touched) -> Iterator[tuple[int, np.ndarray]]:
    """The offset, and a view, of each piece that is not all zero."""
    if not mapping.size:
        return
    whole = range(mapping.host, mapping.host + mapping.size)
    contents = np.asarray(mapping.contents())
    used = survey(whole)
    for span in [whole] if used is None else used:
        start = max(span.start - whole.start, 0)
        stop = min(span.stop - whole.start, mapping.size)
        for offset in range(start, stop, _PIECE):
            piece = contents[offset : min(offset + _PIECE, stop)]
            if piece.max():
                yield offset, piece
