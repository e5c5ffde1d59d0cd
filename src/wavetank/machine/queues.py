"""Streams, and the in-order hardware queues that they share."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from wavetank.machine.job import Job


@dataclass(eq=False)
class Marker:
    """Done once everything before it in its queue is."""

    done: bool = False
    # The host's part, such as a copy. At the head of the queue it is called, under the scheduler's lock,
    # until it returns True. It must not block or raise.
    step: Callable[[], bool] | None = None


class WaitFor(NamedTuple):
    """Holds up its queue until a marker is done."""

    marker: Marker


@dataclass(eq=False)
class Queue:
    number: int
    lines: list["Line"] = field(default_factory=list)
    packets: deque["Packet"] = field(default_factory=deque)

    def count_streams(self) -> int:
        self.lines = [line for line in self.lines if line.unfinished or not line.closed]
        return len(self.lines)


@dataclass(eq=False)
class Line:
    """A stream, as the scheduler knows it."""

    number: int
    queue: Queue
    unfinished: int = 0
    closed: bool = False  # its stream is gone

    def close(self) -> None:
        self.closed = True


class Packet(NamedTuple):
    line: Line
    work: Job | Marker | WaitFor
