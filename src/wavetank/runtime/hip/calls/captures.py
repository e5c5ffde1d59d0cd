"""Beginning and ending a stream capture, and asking about one. state/capture.py says how one works."""

from ctypes import c_int, c_size_t, c_uint, c_uint64, sizeof

from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.enums import CaptureMode, CaptureStatus, DependencyUpdate, is_member
from wavetank.runtime.hip.state.capture import Capture, active_captures, capture_of
from wavetank.runtime.hip.state.context import Stream
from wavetank.runtime.hip.state.graph import Graph, Node, nodes_at
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.hip.structs import Pointer
from wavetank.runtime.table import Out, Ptr, Size, Status, UInt


def _begin(hip: Hip, handle: int, mode: int, graph: Graph, tail: list[Node]) -> None:
    stream = hip.stream(handle)
    require(is_member(mode, CaptureMode))
    require(
        stream is not stream.context.null, Code.StreamCaptureUnsupported, "the null stream cannot be captured"
    )
    require(not capture_of(hip, stream), Code.IllegalState)
    active_captures(hip).append(Capture(hip, mode, graph, origin=stream, tails={stream: tail}))
    hip.session.invalidate()


@api.function(sited=True)
def hipStreamBeginCapture(hip: Hip, handle: Ptr, mode: UInt) -> None:
    _begin(hip, handle, mode, Graph(), [])


@api.function(sited=True)
def hipStreamBeginCaptureToGraph(
    hip: Hip, handle: Ptr, graph: Ptr, nodes: Ptr, edges: Ptr, count: Size, mode: UInt
) -> None:
    require(not edges, Code.NotSupported, "edge data is not supported")
    _begin(hip, handle, mode, hip.get(Graph, graph), nodes_at(hip, nodes, count))


def _required_capture(hip: Hip, stream: Stream) -> Capture:
    if capture := capture_of(hip, stream):
        return capture
    raise Status(Code.IllegalState)


@api.function(sited=True)
def hipStreamEndCapture(hip: Hip, handle: Ptr, out: Ptr) -> None:
    stream = hip.stream(handle)
    capture = _required_capture(hip, stream)
    require(capture.origin is stream, Code.StreamCaptureUnmatched)
    require(capture.thread is hip or capture.mode == CaptureMode.Relaxed, Code.StreamCaptureWrongThread)
    unjoined = capture.has_unjoined_work()
    capture.end(hip)
    hip.store(out, Pointer(0))
    require(not capture.invalidated, Code.StreamCaptureInvalidated)
    require(
        not unjoined,
        Code.StreamCaptureUnjoined,
        "a stream that joined the capture has work that nothing awaits",
    )
    hip.store(out, Pointer(capture.graph.publish(hip)))


@api.function()
def hipStreamGetCaptureInfo_v2(
    hip: Hip, handle: Ptr, status: Ptr, number: Ptr = 0, graph: Ptr = 0, nodes: Ptr = 0, count: Ptr = 0
) -> None:
    stream = hip.stream(handle)
    capture = capture_of(hip, stream)
    if not capture:
        hip.store(status, c_int(CaptureStatus.Inactive))
        return
    tail = capture.tails[stream]
    hip.store(status, c_int(CaptureStatus.Invalidated if capture.invalidated else CaptureStatus.Active))
    hip.store_if_wanted(number, c_uint64(capture.number))
    if graph:
        hip.store(graph, Pointer(capture.graph.publish(hip)))
    hip.store_if_wanted(count, c_size_t(len(tail)))
    if nodes:
        # The array is ours, and needs an address even if it is empty.
        block = capture.shown_tail = hip.session.arena.allocate(sizeof(Pointer) * (len(tail) + 1))
        hip.store_integers(Pointer, block.address, [node.handle for node in tail])
        hip.store(nodes, Pointer(block.address))


api.define("hipStreamGetCaptureInfo", hipStreamGetCaptureInfo_v2, Ptr, Ptr, Ptr)


@api.function(asks=True)
def hipStreamIsCapturing(hip: Hip, handle: Ptr, status: Out) -> None:
    hipStreamGetCaptureInfo_v2(hip, handle, status)
    if active_captures(hip):  # many calls could then change the answer
        hip.session.invalidate()


@api.function()
def hipStreamUpdateCaptureDependencies(hip: Hip, handle: Ptr, nodes: Ptr, count: Size, update: UInt) -> None:
    stream = hip.stream(handle)
    capture = _required_capture(hip, stream)
    given = nodes_at(hip, nodes, count)
    require(is_member(update, DependencyUpdate) and all(node.graph is capture.graph for node in given))
    capture.set_tail(stream, given if update == DependencyUpdate.Set else capture.tails[stream] + given)


@api.function()
def hipThreadExchangeStreamCaptureMode(hip: Hip, address: Ptr) -> None:
    mode = hip.load(c_uint, address).value
    require(is_member(mode, CaptureMode))
    hip.store(address, c_uint(hip.capture_mode))
    hip.capture_mode = mode
