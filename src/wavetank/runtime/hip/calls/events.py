"""Events.

Recording one puts a marker on a stream, which notes the time when it is reached. In a capture, it only
remembers the stream's tail, from which a wait for the event makes edges.
"""

import time
from ctypes import c_float
from dataclasses import dataclass, field

from wavetank.machine.queues import Marker
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.enums import EventFlags, EventRecord, EventWait, NodeType, has_only, is_member
from wavetank.runtime.hip.state import ordering
from wavetank.runtime.hip.state.capture import Capture, capture_of
from wavetank.runtime.hip.state.context import Context, Resource, Stream
from wavetank.runtime.hip.state.graph import Node
from wavetank.runtime.hip.state.operation import Operation
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.hip.structs import Pointer
from wavetank.runtime.table import Ptr, Status, UInt


@dataclass
class _Recording:
    context: Context
    marker: Marker = field(default_factory=Marker)
    time: float = 0.0

    def note_time(self) -> bool:
        self.time = time.perf_counter()
        return True


@dataclass(eq=False)
class Event(Resource):
    missing = Code.InvalidHandle
    timed: bool
    recording: _Recording | None = None  # the latest that was not in a capture
    capture: Capture | None = None  # if it has been recorded in one since
    tail: list[Node] = field(default_factory=list)  # of the captured stream, at that time

    def for_host(self) -> _Recording | None:
        """What the host can wait for or ask about, which it cannot while the event is part of a capture."""
        if self.capture and not self.capture.ended:
            self.capture.invalidate(Code.CapturedEvent, "the event was recorded in a capture")
        return self.recording


@dataclass(eq=False)
class _EventOperation(Operation):
    event: Event

    def parameters(self, hip: Hip) -> bytes:
        return bytes(Pointer(self.event.handle))


class Record(_EventOperation):
    node_type = NodeType.EventRecord

    def start(self, hip: Hip, stream: Stream) -> None:
        recording = self.event.recording = _Recording(stream.context)
        self.event.capture = None
        recording.marker = stream.then(recording.note_time)


class Wait(_EventOperation):
    node_type = NodeType.WaitEvent

    def start(self, hip: Hip, stream: Stream) -> None:
        if recording := self.event.recording:
            stream.follow(recording.context, recording.marker)


@api.function()
def hipEventCreateWithFlags(hip: Hip, out: Ptr, flags: UInt = 0) -> None:
    require(has_only(flags, EventFlags))
    timed = not flags & EventFlags.DisableTiming.value
    require(not (timed and flags & EventFlags.Interprocess.value))
    hip.create(out, Event(hip.context, timed))


api.define("hipEventCreate", hipEventCreateWithFlags, Ptr)


@api.function(sited=True)
def hipEventDestroy(hip: Hip, handle: Ptr) -> None:
    hip.destroy(Event, handle)


@api.function()
def hipEventRecordWithFlags(hip: Hip, handle: Ptr, stream_handle: Ptr, flags: UInt = 0) -> None:
    """In a capture, an external record or wait becomes a node, where a plain one makes edges."""
    event = hip.get(Event, handle)
    stream = hip.stream(stream_handle)
    require(
        event.context is stream.context,
        Code.InvalidHandle,
        "the event and the stream are of different devices",
    )
    capture = capture_of(hip, stream)
    if capture and flags != EventRecord.External:
        event.capture = capture
        event.tail = list(capture.tails[stream])
    else:
        ordering.enqueue(hip, stream, Record(event))


api.define("hipEventRecord", hipEventRecordWithFlags, Ptr, Ptr)


@api.function()
def hipStreamWaitEvent(hip: Hip, stream_handle: Ptr, handle: Ptr, flags: UInt) -> None:
    event = hip.get(Event, handle)
    stream = hip.stream(stream_handle)
    require(is_member(flags, EventWait))
    if flags == EventWait.External:
        ordering.enqueue(hip, stream, Wait(event))
    elif event.capture and not event.capture.ended:
        event.capture.join(hip, stream, event.tail)
    elif capture := capture_of(hip, stream):
        if event.recording and not event.recording.marker.done:
            capture.invalidate(Code.StreamCaptureIsolation, "the event was recorded outside the capture")
    else:
        ordering.enqueue(hip, stream, Wait(event))


@api.function(sited=True)
def hipEventSynchronize(hip: Hip, handle: Ptr) -> None:
    if recording := hip.get(Event, handle).for_host():
        ordering.wait(hip, recording.context, recording.marker)


@api.function()
def hipEventQuery(hip: Hip, handle: Ptr) -> None:
    if recording := hip.get(Event, handle).for_host():
        require(recording.marker.done, Code.NotReady)
        ordering.wait(hip, recording.context, recording.marker)


def _seconds(event: Event) -> float:
    recording = event.for_host() if event.timed else None
    if not recording:
        raise Status(Code.InvalidHandle)
    require(recording.marker.done, Code.NotReady)
    recording.context.host_saw(recording.marker)
    return recording.time


@api.function()
def hipEventElapsedTime(hip: Hip, out: Ptr, first: Ptr, second: Ptr) -> None:
    require(out)
    events = hip.get(Event, first), hip.get(Event, second)
    start, stop = map(_seconds, events)
    hip.store(out, c_float((stop - start) * 1000))  # milliseconds
