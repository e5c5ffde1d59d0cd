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


Work = Job | Marker | WaitFor


@dataclass(eq=False)
class Queue:
    number: int
    streams: list["Stream"] = field(default_factory=list)
    packets: deque["Packet"] = field(default_factory=deque)
    ended: int = 0  # of its streams, how many are closed and have no work

    def count_streams(self) -> int:
        if 2 * self.ended > len(self.streams):
            self.streams = [stream for stream in self.streams if stream.unfinished or not stream.closed]
            self.ended = 0
        return len(self.streams) - self.ended


@dataclass(eq=False)
class Stream:
    """Work that runs in order."""

    number: int
    queue: Queue
    unfinished: int = 0
    closed: bool = False  # its owner has let go of it
    is_default: bool = False  # each launch on it is waited for at once
    last: "Packet | None" = None  # the latest of its unfinished packets

    def close(self) -> None:
        if not (self.closed or self.unfinished):
            self.queue.ended += 1
        self.closed = True

    def add(self, work: Work) -> None:
        if self.closed and not self.unfinished:
            self.queue.ended -= 1
        self.last = Packet(self, work, [])
        self.queue.packets.append(self.last)
        self.unfinished += 1


class Packet(NamedTuple):
    stream: Stream
    work: Work
    followers: list[Marker]  # done as soon as it is

    def retire(self) -> None:
        stream = self.stream
        stream.unfinished -= 1
        for marker in self.followers:
            marker.done = True
        if not stream.unfinished:
            stream.last = None
            if stream.closed:
                stream.queue.ended += 1
