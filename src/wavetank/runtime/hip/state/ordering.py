"""Putting work on a stream, and the host's waits for it.

Submitting does not wake a device's own threads. That is put off until the program has no more calls for us,
because the next is often a wait, in which the calling thread runs the work itself.
"""

from wavetank.machine.queues import Marker
from wavetank.runtime.hip.codes import Code
from wavetank.runtime.hip.state.capture import active_captures, capture_of, refuse_implicit_wait
from wavetank.runtime.hip.state.context import Context, Stream
from wavetank.runtime.hip.state.operation import Operation
from wavetank.runtime.hip.state.thread import Hip


def enqueue(hip: Hip, stream: Stream, operation: Operation) -> None:
    if active_captures(hip):
        if capture := capture_of(hip, stream):
            capture.add(stream, operation)
            return
        refuse_implicit_wait(hip, stream)
    operation.start(hip, stream)
    hip.call.on_idle.add(stream.context.wake)
    if hip.runtime.launches_block:
        _wait_quietly(hip, stream.context, end_of(hip, stream))


def refuse_if_capturing(hip: Hip, stream: Stream) -> None:
    if capture := capture_of(hip, stream):
        capture.invalidate(Code.StreamCaptureUnsupported, "a capturing stream cannot be waited for")


def end_of(hip: Hip, stream: Stream) -> Marker:
    """Done when a wait for the stream would be over."""
    if active_captures(hip):
        refuse_if_capturing(hip, stream)
        refuse_implicit_wait(hip, stream)
    if stream is stream.context.null and stream.context.unjoined:
        return stream.then()
    return stream.context.mark(stream.engine_stream)


def wait(hip: Hip, context: Context, marker: Marker) -> None:
    """The call then returns the error of any kernel that has failed."""
    _wait_quietly(hip, context, marker)
    context.raise_failure()


def synchronize(hip: Hip, context: Context) -> None:
    """As `wait`, for all of a device's streams."""
    _wake_others(context)
    context.drain(hip.call)
    context.raise_failure()


def _wait_quietly(hip: Hip, context: Context, marker: Marker) -> None:
    _wake_others(context)
    hip.call.wait(context.device, lambda: marker.done)
    context.host_saw(marker)


def _wake_others(context: Context) -> None:
    """The work that is waited for may itself wait for another device."""
    for other in context.others:
        other.wake()
