"""Finds the allocations that a dispatch has pointers to, as a conservative garbage collector would.

Every 8 bytes, at every fourth byte, are taken for an address.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from operator import attrgetter

import numpy as np

from wavetank.machine.memory import Mapping

_SLACK = 1 << 20  # bytes; a pointer to the end of an array, or a biased one, is a little outside it
_POINTER = 8
_STRIDE = 4

_start = attrgetter("start")


def pointed_to(data: Iterable[bytes], mappings: Sequence[Mapping]) -> Iterable[Mapping]:
    """`mappings` are in address order."""
    lowest = max(mappings[0].start - _SLACK, 0)
    highest = mappings[-1].end + _SLACK
    windows: set[int] = set()
    for piece in data:
        count = max((len(piece) - _POINTER) // _STRIDE + 1, 0)
        words = np.ndarray((count,), "<u8", piece, strides=(_STRIDE,))
        windows.update(np.unique(words[(words >= lowest) & (words <= highest)] // _SLACK).tolist())
        if len(windows) > len(mappings):  # looking each up would cost more than copying them all
            return mappings
    return [mapping for window in windows for mapping in _near(window * _SLACK, mappings)]


def _near(window: int, mappings: Sequence[Mapping]) -> Sequence[Mapping]:
    low = window - _SLACK
    high = window + 2 * _SLACK
    first = bisect_right(mappings, low, key=_start)
    if first and mappings[first - 1].end >= low:
        first -= 1
    return mappings[first : bisect_right(mappings, high, key=_start)]
