"""Grid, block and cluster sizes."""

import operator
from collections.abc import Iterable
from typing import SupportsIndex

from wavetank.findings import InputError

Shape = tuple[int, int, int]
Size = SupportsIndex | Iterable[SupportsIndex]


def shape(size: Size, what: str) -> Shape:
    """Three dimensions, from a number or from one to three of them."""
    if type(size) is int:
        return size, 1, 1
    if type(size) is tuple and len(size) == 3 and type(size[0]) is type(size[1]) is type(size[2]) is int:
        return size  # type: ignore[return-value]
    try:
        given = [*map(operator.index, size)] if isinstance(size, Iterable) else [operator.index(size)]
    except TypeError:
        given = []
    if not 1 <= len(given) <= 3 or isinstance(size, bytes):
        raise InputError(f"{what} must be a whole number, or one to three of them, not {size!r}")
    x, y, z, *_ = (*given, 1, 1)
    return x, y, z


def byte_count(size: SupportsIndex, what: str) -> int:
    if type(size) is int and size >= 0:
        return size
    if not hasattr(size, "__index__") or operator.index(size) < 0:
        raise InputError(f"{what} must be a number of bytes, not {size!r}")
    return operator.index(size)


def spelled(size: Shape) -> str:
    return str(size[0]) if size[1:] == (1, 1) else "x".join(map(str, size))
