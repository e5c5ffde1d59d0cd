"""Strided views: which bytes between an array's lowest element and its highest are its own.

A mapping with gaps carries a table for native code. The table has pairs of 64-bit numbers. Each view is its
start and its number of axes, and then each axis's stride and count, outermost first. The last axis is a run
of bytes. No axis overlaps the next, so one division for each finds an offset's element. Zeros end the table.
"""

from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Axis(NamedTuple):
    stride: int  # bytes
    count: int  # type: ignore[assignment]

    @property
    def reach(self) -> int:
        """From its first element to its last."""
        return self.stride * (self.count - 1)


def axes_of(shape: Iterable[int], strides: Iterable[int], itemsize: int) -> tuple[Axis, ...]:
    """A view's bytes, counted from its lowest, in as few axes as will do. The first is a run of bytes."""
    given = (Axis(abs(stride), count) for count, stride in zip(shape, strides, strict=True))
    axes = [Axis(1, itemsize)]
    for axis in sorted(each for each in given if each.reach):
        for position, inner in enumerate(axes):
            steps, remainder = divmod(axis.stride, inner.stride)
            if not remainder and steps <= inner.count:  # its copies of that axis touch or overlap
                axes[position] = Axis(inner.stride, inner.count + steps * (axis.count - 1))
                break
        else:
            axes.append(axis)
    return tuple(axes)


def _nested(start: int, axes: tuple[Axis, ...]) -> Iterator[tuple[int, tuple[Axis, ...]]]:
    """The same bytes, as views in which each axis steps over all of those before it."""
    span = 1
    for position, axis in enumerate(axes):
        if axis.stride < span:
            shortest = min(range(1, position + 1), key=lambda index: axes[index].count)
            others = axes[:shortest] + axes[shortest + 1 :]
            for step in range(axes[shortest].count):
                yield from _nested(start + step * axes[shortest].stride, others)
            return
        span += axis.reach
    yield start, axes


class Views:
    """The views that share a mapping. Each is the offset of its lowest byte, and its axes."""

    def __init__(self, views: Iterable[tuple[int, tuple[Axis, ...]]], *, checks_loads: bool) -> None:
        self.checks_loads = checks_loads
        self._table = array("Q")
        for view in dict.fromkeys(views):
            for start, axes in _nested(*view):
                self._table.extend((start, len(axes)))
                for axis in reversed(axes):
                    self._table.extend(axis)
        self._table.extend((0, 0))

    @property
    def address(self) -> int:
        return self._table.buffer_info()[0]
