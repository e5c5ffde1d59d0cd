"""The numbers by which a program knows streams, events, graphs and the like."""

import itertools
from typing import ClassVar

from wavetank.runtime.hip.codes import Code

_handles = itertools.count(0x3FFF_0000_0000, 16)  # never reused, so a stale one is always noticed


def new_handle() -> int:
    return next(_handles)


class Handle:
    """Something that the client knows by a number."""

    missing: ClassVar[Code] = Code.InvalidValue  # the status of a call that is given no such thing
    handle = 0  # until it is registered
