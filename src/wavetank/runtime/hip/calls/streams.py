"""Creating streams, asking about them, and waiting for them."""

from ctypes import c_int, c_uint, c_uint64

from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.enums import StreamFlags, StreamHandle, has_only
from wavetank.runtime.hip.state import ordering
from wavetank.runtime.hip.state.capture import capture_of
from wavetank.runtime.hip.state.context import Stream
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.table import Int, Out, Ptr, Status, UInt

_LEAST_PRIORITY = 1
_GREATEST_PRIORITY = -1


@api.function()
def hipStreamCreateWithPriority(hip: Hip, out: Ptr, flags: UInt = 0, priority: Int = 0) -> None:
    require(out and has_only(flags, StreamFlags))
    priority = max(_GREATEST_PRIORITY, min(priority, _LEAST_PRIORITY))
    engine_stream = hip.context.scheduler.stream(priority=priority)
    blocking = not flags & StreamFlags.NonBlocking
    hip.create(out, Stream(hip.context, engine_stream, blocking, priority))


api.define("hipStreamCreate", hipStreamCreateWithPriority, Ptr)
api.define("hipStreamCreateWithFlags", hipStreamCreateWithPriority, Ptr, UInt)


@api.function(asks=True)
def hipDeviceGetStreamPriorityRange(hip: Hip, least: Out, greatest: Out) -> None:
    hip.store_if_wanted(least, c_int(_LEAST_PRIORITY))
    hip.store_if_wanted(greatest, c_int(_GREATEST_PRIORITY))


@api.function(sited=True)
def hipStreamDestroy(hip: Hip, handle: Ptr) -> None:
    require(handle not in (0, StreamHandle.Legacy, StreamHandle.PerThread), Code.InvalidHandle)
    stream = hip.destroy(Stream, handle)
    stream.engine_stream.close()
    capture = capture_of(hip, stream)
    if capture and capture.origin is stream:
        capture.end(hip)
    hip.session.invalidate()


@api.function(sited=True)
def hipStreamSynchronize(hip: Hip, handle: Ptr) -> None:
    stream = hip.stream(handle)
    ordering.wait(hip, stream.context, ordering.end_of(hip, stream))


@api.function()
def hipStreamQuery(hip: Hip, handle: Ptr) -> None:
    stream = hip.stream(handle)
    context = stream.context
    ordering.refuse_if_capturing(hip, stream)
    require(not stream.engine_stream.unfinished, Code.NotReady)
    # The null stream is ready only when the blocking streams are.
    while stream is context.null and context.unjoined:
        engine_stream = context.unjoined.pop()
        if engine_stream.unfinished:
            context.unjoined.add(engine_stream)
            raise Status(Code.NotReady)
        context.host_saw(engine_stream)
    context.host_saw(stream.engine_stream)
    context.raise_failure()


@api.function(asks=True)
def hipStreamGetFlags(hip: Hip, handle: Ptr, out: Out) -> None:
    hip.store(out, c_uint(0 if hip.stream(handle).blocking else StreamFlags.NonBlocking))


@api.function(asks=True)
def hipStreamGetPriority(hip: Hip, handle: Ptr, out: Out) -> None:
    hip.store(out, c_int(hip.stream(handle).priority))


@api.function(asks=True)
def hipStreamGetDevice(hip: Hip, handle: Ptr, out: Out) -> None:
    hip.store(out, c_int(hip.stream(handle).context.ordinal))


@api.function(asks=True)
def hipStreamGetId(hip: Hip, handle: Ptr, out: Out) -> None:
    """Each device numbers its own streams, so its ordinal goes in the high half."""
    stream = hip.stream(handle)
    hip.store(out, c_uint64(stream.context.ordinal << 32 | stream.engine_stream.number))


@api.function(exported=False, asks=True)
def device_of_stream(hip: Hip, handle: Ptr) -> int:
    """For hipGetStreamDeviceId, whose result must not be remembered as an error."""
    try:
        return hip.stream(handle).context.ordinal
    except Status:
        return -1
