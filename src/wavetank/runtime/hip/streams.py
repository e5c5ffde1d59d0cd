"""Streams, events, callbacks, and waits on values."""

import ctypes
import operator
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from wavetank.machine.queues import Marker
from wavetank.runtime.call import Call
from wavetank.runtime.hip import copies
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.refusals import refusing
from wavetank.runtime.hip.spans import Span, locate_for_call
from wavetank.runtime.hip.state import NON_BLOCKING, PER_THREAD, Context, Handle, Hip, Operation, Stream
from wavetank.runtime.session.misuse import Access
from wavetank.runtime.table import Int, Ptr, Size, Status, UInt

if TYPE_CHECKING:
    from wavetank.runtime.hip.graphs import Capture, Node

_NO_TIMING, _INTERPROCESS, _EVENT_FLAGS = 2, 4, 0xE000_0007
_EXTERNAL = 1  # in a capture, records or waits for the event itself instead of making an edge
_CONDITIONS: list[Callable[[int, int], object]] = [operator.ge, operator.eq, operator.and_]


def _create(hip: Hip, out: int, flags: int = 0, priority: int = 0) -> None:
    require(out and flags <= NON_BLOCKING)
    context, priority = hip.context, max(-1, min(priority, 1))
    hip.create(out, Stream(context, context.scheduler.stream(priority=priority), flags, priority))


api.define("hipStreamCreate", _create, Ptr)
api.define("hipStreamCreateWithFlags", _create, Ptr, UInt)
api.define("hipStreamCreateWithPriority", _create, Ptr, UInt, Int)


@api.function()
def hipDeviceGetStreamPriorityRange(hip: Hip, least: Ptr, greatest: Ptr) -> None:
    hip.put_any(least, "i", 1)
    hip.put_any(greatest, "i", -1)


@api.function(sited=True)
def hipStreamDestroy(hip: Hip, handle: Ptr) -> None:
    require(handle > PER_THREAD, Code.InvalidHandle)
    stream = hip.destroy(Stream, handle)
    stream.engine_stream.close()
    if stream.capture and stream.capture.streams[0] is stream:
        stream.capture.end(hip)
    hip.session.invalidate()


@api.function(sited=True)
def hipStreamSynchronize(hip: Hip, handle: Ptr) -> None:
    stream = hip.stream(handle)
    hip.wait(stream.context, hip.end_of(stream))


@api.function()
def hipStreamQuery(hip: Hip, handle: Ptr) -> None:
    stream = hip.stream(handle)
    context = stream.context
    if stream.capture:
        hip.end_of(stream)  # which refuses
    require(not stream.engine_stream.unfinished, Code.NotReady)
    while stream is context.null and context.unjoined:
        engine_stream = context.unjoined.pop()
        if engine_stream.unfinished:
            context.unjoined.add(engine_stream)
            raise Status(Code.NotReady)
        context.host_saw(engine_stream)
    context.host_saw(stream.engine_stream)
    context.raise_failure()


def _query(name: str, layout: str, answer: Callable[[Stream], int]) -> None:
    api.define(name, lambda hip, stream, out: hip.put(out, layout, answer(hip.stream(stream))), Ptr, Ptr)


_query("hipStreamGetFlags", "I", lambda stream: stream.flags)
_query("hipStreamGetPriority", "i", lambda stream: stream.priority)
_query("hipStreamGetDevice", "i", lambda stream: stream.context.ordinal)
_query("hipStreamGetId", "Q", lambda stream: stream.context.ordinal << 32 | stream.engine_stream.number)


@api.function(exported=False)
def device_of_stream(hip: Hip, handle: Ptr) -> int:
    try:
        return hip.stream(handle).context.ordinal
    except Status:
        return -1


@dataclass
class _Moment:
    context: Context
    marker: Marker = field(default_factory=Marker)
    time: float = 0.0

    def note(self) -> bool:
        self.time = time.perf_counter()
        return True


@dataclass(eq=False)
class Event(Handle):
    missing = Code.InvalidHandle
    context: Context
    flags: int
    moment: _Moment | None = None
    captured: "tuple[Capture, list[Node]] | None" = None

    def recorded(self) -> _Moment | None:
        if self.captured and self.captured[0].streams:
            self.captured[0].spoil(Code.CapturedEvent, "the event was recorded in a capture")
        return self.moment


@dataclass(eq=False)
class Record(Operation):
    node_type = 7
    event: Event

    def start(self, hip: Hip, stream: Stream) -> None:
        moment = self.event.moment = _Moment(stream.context)
        self.event.captured = None
        moment.marker = stream.then(moment.note)

    def parameters(self, hip: Hip) -> bytes:
        return struct.pack("Q", self.event.handle)


class Wait(Record):
    node_type = 6

    def start(self, hip: Hip, stream: Stream) -> None:
        if moment := self.event.moment:
            stream.follow(moment.context, moment.marker)


@api.function()
def hipEventCreateWithFlags(hip: Hip, out: Ptr, flags: UInt = 0) -> None:
    require(not flags & ~_EVENT_FLAGS and flags & (_INTERPROCESS | _NO_TIMING) != _INTERPROCESS)
    hip.create(out, Event(hip.context, flags))


api.define("hipEventCreate", hipEventCreateWithFlags, Ptr)


@api.function(sited=True)
def hipEventDestroy(hip: Hip, handle: Ptr) -> None:
    hip.destroy(Event, handle)


@api.function()
def hipEventRecordWithFlags(hip: Hip, handle: Ptr, stream_handle: Ptr, flags: UInt = 0) -> None:
    event, stream = hip.get(Event, handle), hip.stream(stream_handle)
    require(
        event.context is stream.context,
        Code.InvalidHandle,
        "the event and the stream are of different devices",
    )
    if stream.capture and flags != _EXTERNAL:
        event.captured = stream.capture, list(stream.tail)
    else:
        hip.enqueue(stream, Record(event))


api.define("hipEventRecord", hipEventRecordWithFlags, Ptr, Ptr)


@api.function()
def hipStreamWaitEvent(hip: Hip, stream_handle: Ptr, handle: Ptr, flags: UInt) -> None:
    event, stream = hip.get(Event, handle), hip.stream(stream_handle)
    require(flags <= _EXTERNAL)
    if event.captured and event.captured[0].streams and flags != _EXTERNAL:
        event.captured[0].join(hip, stream, event.captured[1])
    elif stream.capture and flags != _EXTERNAL:
        if event.moment and not event.moment.marker.done:
            stream.capture.spoil(Code.StreamCaptureIsolation, "the event was recorded outside the capture")
    else:
        hip.enqueue(stream, Wait(event))


@api.function(sited=True)
def hipEventSynchronize(hip: Hip, handle: Ptr) -> None:
    if moment := hip.get(Event, handle).recorded():
        hip.wait(moment.context, moment.marker)


@api.function()
def hipEventQuery(hip: Hip, handle: Ptr) -> None:
    if moment := hip.get(Event, handle).recorded():
        require(moment.marker.done, Code.NotReady)
        hip.wait(moment.context, moment.marker)


@api.function()
def hipEventElapsedTime(hip: Hip, out: Ptr, first: Ptr, second: Ptr) -> None:
    require(out)
    times = []
    for event in (hip.get(Event, first), hip.get(Event, second)):
        if event.flags & _NO_TIMING or not (moment := event.recorded()):
            raise Status(Code.InvalidHandle)
        require(moment.marker.done, Code.NotReady)
        moment.context.host_saw(moment.marker)
        times.append(moment.time)
    hip.put(out, "f", (times[1] - times[0]) * 1000)


@dataclass(eq=False)
class Callback(Operation):
    """It runs on a thread of the client's, and holds up its queue until it returns."""

    node_type = 3
    function: int
    arguments: tuple[int, ...]

    def start(self, hip: Hip, stream: Stream) -> None:
        hip.call.start_errands()
        scheduler, progress, marker = stream.context.scheduler, [], Marker()

        def errand(call: Call) -> None:
            stream.context.host_saw(marker)
            call.invoke(self.function, *self.arguments)
            progress.append("returned")
            scheduler.poke()

        def step() -> bool:
            if not progress:
                progress.append("sent")
                hip.session.errands.put(errand)
            return "returned" in progress

        marker.step = step
        stream.submit(marker)

    def parameters(self, hip: Hip) -> bytes:
        return struct.pack("2Q", self.function, self.arguments[-1])


@api.function()
def hipLaunchHostFunc(hip: Hip, stream: Ptr, function: Ptr, data: Ptr) -> None:
    require(function)
    hip.enqueue(hip.stream(stream), Callback(function, (data,)))


@api.function()
def hipStreamAddCallback(hip: Hip, stream: Ptr, function: Ptr, data: Ptr, flags: UInt) -> None:
    require(function and not flags)
    hip.enqueue(hip.stream(stream), Callback(function, (stream, 0, data)))


@dataclass(eq=False)
class _WaitForValue(Operation):
    node_type = 14
    place: Span
    holds: Callable[[], bool]

    def start(self, hip: Hip, stream: Stream) -> None:
        sanitizer = stream.context.device.engine.sanitizer

        def step() -> bool:
            # Any work so far may have set the value, so the race checks must take all of it to come first.
            if (over := self.holds()) and sanitizer:
                sanitizer.host_saw(None)
            return over

        stream.then(step)


def _wait_value(unit: int, hip: Hip, stream: int, address: int, value: int, flags: int, mask: int) -> None:
    require(address)
    with refusing(hip):
        place = locate_for_call(hip, Access(address, unit, writes=False))
    require(place.host and flags <= len(_CONDITIONS))
    word = (ctypes.c_uint32 if unit == 4 else ctypes.c_uint64).from_address(place.host)

    def holds() -> bool:
        if flags < len(_CONDITIONS):
            return bool(_CONDITIONS[flags](word.value & mask, value))
        return bool(~(word.value | value) & mask)

    hip.enqueue(hip.stream(stream), _WaitForValue(place, holds))


def _write_value(unit: int, hip: Hip, handle: int, address: int, value: int) -> None:
    stream, fill = hip.stream(handle), copies.fill(copies.Side(address), value, unit, 1)
    fill.check(hip, in_graph=bool(stream.capture))
    hip.enqueue(stream, fill)


for _unit, _type in ((4, UInt), (8, Size)):
    _waits, _writes = partial(_wait_value, _unit), partial(_write_value, _unit)
    api.define(f"hipStreamWaitValue{8 * _unit}", _waits, Ptr, Ptr, _type, UInt, _type, sited=True)
    api.define(f"hipStreamWriteValue{8 * _unit}", _writes, Ptr, Ptr, _type, sited=True)
