"""Stream capture: work that is put on a stream becomes a graph's nodes, and is not run.

A capture begins on one stream, and others join it by waiting for an event that was recorded in it. Each
stream has a tail: the nodes on which its next operation will depend.
"""

from dataclasses import dataclass, field
from typing import NoReturn

from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.enums import CaptureMode
from wavetank.runtime.hip.state.context import Stream
from wavetank.runtime.hip.state.graph import Graph, Node
from wavetank.runtime.hip.state.handles import new_handle
from wavetank.runtime.hip.state.operation import Operation
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.memory.arena import Block
from wavetank.runtime.table import Status


@dataclass(eq=False)
class Capture:
    thread: Hip
    mode: int  # a CaptureMode
    graph: Graph
    origin: Stream  # where it began
    tails: dict[Stream, list[Node]]  # for every stream in it; empty once it has ended
    number: int = field(default_factory=new_handle)
    invalidated: bool = False
    shown_tail: Block | None = None  # keeps alive the array that hipStreamGetCaptureInfo last pointed to

    @property
    def ended(self) -> bool:
        return not self.tails

    def add(self, stream: Stream, operation: Operation) -> None:
        require(not self.invalidated, Code.StreamCaptureInvalidated)
        self.tails[stream] = [self.graph.add(self.thread, operation, list(self.tails[stream]))]

    def invalidate(self, code: Code, reason: str) -> NoReturn:
        self.invalidated = True
        raise Status(code, reason)

    def join(self, hip: Hip, stream: Stream, nodes: list[Node]) -> None:
        """Makes the stream's next operation depend on these nodes too."""
        if stream is stream.context.null:
            self.invalidate(Code.StreamCaptureImplicit, "the null stream cannot join a capture")
        if capture_of(hip, stream) not in (None, self):
            self.invalidate(Code.StreamCaptureMerge, "the event belongs to another capture")
        self.set_tail(stream, self.tails.get(stream, []) + nodes)

    def set_tail(self, stream: Stream, nodes: list[Node]) -> None:
        self.tails[stream] = list(dict.fromkeys(nodes))

    def has_unjoined_work(self) -> bool:
        """Whether some stream ends in a node that the origin does not wait for, even indirectly."""
        pending = list(self.tails[self.origin])
        joined = set(pending)
        while pending:
            earlier = [node for node in pending.pop().dependencies if node not in joined]
            joined.update(earlier)
            pending += earlier
        return not all(joined.issuperset(tail) for tail in self.tails.values())

    def end(self, hip: Hip) -> None:
        active_captures(hip).remove(self)
        self.tails.clear()


def active_captures(hip: Hip) -> list[Capture]:
    """Of all the process's threads."""
    return hip.runtime.captures


def capture_of(hip: Hip, stream: Stream) -> Capture | None:
    for capture in active_captures(hip):
        if stream in capture.tails:
            return capture
    return None


def refuse_implicit_wait(hip: Hip, stream: Stream) -> None:
    """The null stream cannot be used while a blocking stream, which it would wait for, is captured."""
    if stream is stream.context.null:
        for capture in active_captures(hip):
            if any(other.context is stream.context and other.blocking for other in capture.tails):
                capture.invalidate(
                    Code.StreamCaptureImplicit, "the null stream would wait for a capturing stream"
                )


def refuse_unsafe(hip: Hip) -> None:
    """For calls that a capture cannot record. The modes of the capture and of the thread say if it minds."""
    for capture in active_captures(hip):
        own = capture.thread is hip and CaptureMode.Relaxed not in (capture.mode, hip.capture_mode)
        if own or capture.mode == hip.capture_mode == CaptureMode.Global:
            capture.invalidate(Code.StreamCaptureUnsupported, "this cannot be called during a stream capture")
