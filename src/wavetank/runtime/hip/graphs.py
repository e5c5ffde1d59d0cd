"""Graphs: their shape, their capture from streams, and their launch."""

import json
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import NoReturn

from wavetank import files
from wavetank.findings import InputError
from wavetank.machine import queues
from wavetank.machine.queues import Marker, WaitFor
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.state import NON_BLOCKING, RELAXED, Handle, Hip, Operation, Stream, new_handle
from wavetank.runtime.memory.arena import Block
from wavetank.runtime.table import Ptr, Size, Status, UInt

_TOPOLOGY_CHANGED, _TYPE_CHANGED = 2, 3  # hipGraphExecUpdateResult
_DRAWING = files.Kind("a drawing of a graph", lambda head: head.lstrip().startswith(b"digraph"))


@dataclass(eq=False)
class Node(Handle):
    graph: "Graph"
    operation: Operation
    before: list["Node"]
    original: "Node | None" = None  # in the graph that its own was copied from
    enabled: bool = True


@dataclass(eq=False)
class Graph(Handle):
    nodes: list[Node] = field(default_factory=list)
    flags: int = 0
    twins: dict[Node, Node] = field(default_factory=dict)  # its nodes, by their originals

    def add(self, hip: Hip, operation: Operation, before: list[Node]) -> Node:
        require(all(node.graph is self for node in before) and len(set(before)) == len(before))
        self.nodes.append(hip.runtime.register(Node(self, operation, before)))
        return self.nodes[-1]

    def copy_to(self, other: "Graph") -> None:
        twins = {node: Node(other, node.operation, [], node) for node in self.nodes}
        for node, twin in twins.items():
            twin.before = [twins[each] for each in node.before]
            if isinstance(node.operation, Child):
                twin.operation = Child.of(node.operation.graph)
        other.nodes = list(twins.values())
        other.twins = twins

    def publish(self, hip: Hip) -> int:
        for thing in (self, *self.nodes):
            if not thing.handle:
                hip.runtime.register(thing)
        return self.handle

    def twin_of(self, node: Node) -> Node:
        require(node in self.twins)
        return self.twins[node]

    def ordered(self) -> list[Node]:
        try:
            return list(TopologicalSorter({node: node.before for node in self.nodes}).static_order())
        except CycleError:
            raise Status(Code.InvalidValue, "the graph has a cycle") from None

    def run(self, hip: Hip, stream: Stream) -> None:
        """The first branch is on the launching stream, and each other on a stream of its own."""
        context = stream.context
        start = stream.then()
        ends: dict[Node, Marker] = {}
        tips: dict[Node, Stream] = {}  # the last node of each branch
        for node in self.ordered():
            parent = next((each for each in node.before if each in tips), None)
            if parent or not ends:
                branch = tips.pop(parent) if parent else stream
            else:
                branch = _branch(stream, len(tips))
                branch.submit(WaitFor(start))
            for each in node.before:
                if each is not parent:
                    branch.submit(WaitFor(ends[each]))
            if node.enabled:
                node.operation.start(hip, branch)
            ends[node], tips[node] = context.mark(branch.engine_stream), branch
        for node, branch in tips.items():
            if branch is not stream:
                stream.submit(WaitFor(ends[node]))


def _branch(stream: Stream, number: int) -> Stream:
    """Kept for the next launch, since the race checks' cost grows with the number of streams."""
    if number not in stream.branches:
        context, lane = stream.context, stream.lane + number
        engine_stream = queues.Stream(stream.engine_stream.number, context.branch_queue(lane))
        stream.branches[number] = Stream(context, engine_stream, NON_BLOCKING, lane=lane)
    return stream.branches[number]


class Executable(Graph):
    pass


@dataclass(eq=False)
class Child(Operation):
    node_type = 4
    graph: Graph

    @classmethod
    def of(cls, graph: Graph) -> "Child":
        graph.copy_to(copy := Graph())
        return cls(copy)

    def start(self, hip: Hip, stream: Stream) -> None:
        self.graph.run(hip, stream)

    def parameters(self, hip: Hip) -> bytes:
        return self.graph.publish(hip).to_bytes(8, "little")


@dataclass(eq=False)
class Capture:
    thread: Hip
    mode: int
    graph: Graph
    streams: list[Stream]  # the one that began it comes first; none once it has ended
    number: int = field(default_factory=new_handle)
    spoilt: bool = False
    shown: Block | None = None

    def add(self, stream: Stream, operation: Operation) -> None:
        require(not self.spoilt, Code.StreamCaptureInvalidated)
        stream.tail = [self.graph.add(self.thread, operation, list(stream.tail))]

    def spoil(self, code: Code, reason: str) -> NoReturn:
        self.spoilt = True
        raise Status(code, reason)

    def join(self, hip: Hip, stream: Stream, nodes: list[Node]) -> None:
        if stream is stream.context.null:
            self.spoil(Code.StreamCaptureImplicit, "the null stream cannot join a capture")
        if stream.capture is None:
            stream.capture, stream.tail = self, []
            self.streams.append(stream)
        elif stream.capture is not self:
            self.spoil(Code.StreamCaptureMerge, "the event belongs to another capture")
        stream.tail = list(dict.fromkeys([*stream.tail, *nodes]))

    def end(self, hip: Hip) -> None:
        hip.runtime.captures.remove(self)
        while self.streams:
            self.streams.pop().capture = None


def nodes_at(hip: Hip, address: int, count: int) -> list[Node]:
    require(count < 1 << 24)
    return [hip.get(Node, handle) for handle in hip.process.get(address, f"{count}Q")]


def _list(hip: Hip, count: int, *columns: tuple[int, list[Node]]) -> None:
    """With no array, gives the number. Otherwise fills what there is room for, and the rest with nulls."""
    (room,), total = hip.process.get(count, "Q"), len(columns[0][1])
    for out, nodes in columns:
        if out:
            require(room < 1 << 24)
            hip.put(out, f"{room}Q", *[node.handle for node in nodes[:room]], *[0] * (room - total))
    hip.put(count, "Q", min(room, total) if columns[0][0] else total)


@api.function()
def hipGraphCreate(hip: Hip, out: Ptr, flags: UInt) -> None:
    require(not flags)
    hip.create(out, Graph())


@api.function("hipGraphExecDestroy")
def hipGraphDestroy(hip: Hip, handle: Ptr) -> None:
    for node in hip.destroy(Graph, handle).nodes:
        hip.runtime.objects.pop(node.handle, None)


@api.function()
def hipGraphClone(hip: Hip, out: Ptr, handle: Ptr) -> None:
    hip.put(out, "Q", Child.of(hip.get(Graph, handle)).graph.publish(hip))


@api.function()
def hipGraphNodeFindInClone(hip: Hip, out: Ptr, node: Ptr, clone: Ptr) -> None:
    hip.put(out, "Q", hip.get(Graph, clone).twin_of(hip.get(Node, node)).handle)


@api.function()
def hipGraphDestroyNode(hip: Hip, handle: Ptr) -> None:
    node = hip.destroy(Node, handle)
    node.graph.nodes.remove(node)
    if node.original:
        del node.graph.twins[node.original]
    for other in node.graph.nodes:
        other.before = [each for each in other.before if each is not node]


@api.function("hipGraphRemoveDependencies")
def hipGraphAddDependencies(hip: Hip, handle: Ptr, firsts: Ptr, seconds: Ptr, count: Size) -> None:
    graph, adding = hip.get(Graph, handle), "Add" in hip.call.name
    for first, second in zip(nodes_at(hip, firsts, count), nodes_at(hip, seconds, count), strict=True):
        require(first.graph is second.graph is graph and first is not second)
        require((first in second.before) != adding)
        (second.before.append if adding else second.before.remove)(first)


@api.function()
def hipGraphGetNodes(hip: Hip, handle: Ptr, out: Ptr, count: Ptr) -> None:
    _list(hip, count, (out, hip.get(Graph, handle).nodes))


@api.function()
def hipGraphGetRootNodes(hip: Hip, handle: Ptr, out: Ptr, count: Ptr) -> None:
    _list(hip, count, (out, [node for node in hip.get(Graph, handle).nodes if not node.before]))


@api.function()
def hipGraphGetEdges(hip: Hip, handle: Ptr, firsts: Ptr, seconds: Ptr, count: Ptr) -> None:
    require(bool(firsts) == bool(seconds))
    edges = [(first, second) for second in hip.get(Graph, handle).nodes for first in second.before]
    _list(hip, count, (firsts, [edge[0] for edge in edges]), (seconds, [edge[1] for edge in edges]))


@api.function()
def hipGraphNodeGetDependencies(hip: Hip, handle: Ptr, out: Ptr, count: Ptr) -> None:
    _list(hip, count, (out, hip.get(Node, handle).before))


@api.function()
def hipGraphNodeGetDependentNodes(hip: Hip, handle: Ptr, out: Ptr, count: Ptr) -> None:
    node = hip.get(Node, handle)
    _list(hip, count, (out, [other for other in node.graph.nodes if node in other.before]))


@api.function()
def hipGraphNodeGetType(hip: Hip, handle: Ptr, out: Ptr) -> None:
    hip.put(out, "i", hip.get(Node, handle).operation.node_type)


@api.function(sited=True)
def hipGraphDebugDotPrint(hip: Hip, handle: Ptr, name: Ptr, flags: UInt) -> None:
    """The shape and each node's label, whatever detail `flags` asks for."""
    numbers = {node: number for number, node in enumerate(hip.get(Graph, handle).nodes)}
    lines = []
    for node, number in numbers.items():
        lines.append(f"  {number} [label={json.dumps(node.operation.label)}];\n")
        lines += (f"  {numbers[each]} -> {number};\n" for each in node.before)
    path = hip.process.path(hip.process.string(name))
    try:
        files.write(path, f"digraph dot {{\n{''.join(lines)}}}\n".encode(), _DRAWING)
    except InputError as error:
        raise Status(Code.OperatingSystem, str(error)) from None


@api.function(sited=True)
def hipGraphInstantiateWithFlags(hip: Hip, out: Ptr, handle: Ptr, flags: Size = 0) -> None:
    hip.get(Graph, handle).copy_to(executable := Executable(flags=flags))
    executable.ordered()
    hip.create(out, executable)


api.define("hipGraphInstantiate", hipGraphInstantiateWithFlags, Ptr, Ptr, sited=True)


@api.function(sited=True)
def hipGraphInstantiateWithParams(hip: Hip, out: Ptr, handle: Ptr, parameters: Ptr) -> None:
    hipGraphInstantiateWithFlags(hip, out, handle, *hip.process.get(parameters, "8xQ"))
    hip.put(parameters + 16, "i", 0)


@api.function()
def hipGraphExecGetFlags(hip: Hip, handle: Ptr, out: Ptr) -> None:
    hip.put(out, "Q", hip.get(Executable, handle).flags)


@api.function(sited=True)
def hipGraphLaunch(hip: Hip, handle: Ptr, stream_handle: Ptr) -> None:
    graph, stream = hip.get(Executable, handle), hip.stream(stream_handle)
    hip.enqueue(stream, Child.of(graph) if stream.capture else Child(graph))


@api.function()
def hipGraphUpload(hip: Hip, handle: Ptr, stream: Ptr) -> None:
    hip.get(Executable, handle)
    hip.stream(stream)


@api.function()
def hipGraphExecUpdate(hip: Hip, handle: Ptr, graph: Ptr, culprit: Ptr, outcome: Ptr) -> None:
    old, new = hip.get(Executable, handle).nodes, Child.of(hip.get(Graph, graph)).graph.nodes
    pairs = dict(zip(new, old, strict=False))
    result, node = _TOPOLOGY_CHANGED * (len(old) != len(new)), None
    for fresh, kept in pairs.items():
        if not result and {pairs[each] for each in fresh.before} != set(kept.before):
            result, node = _TOPOLOGY_CHANGED, fresh.original
        if not result and fresh.operation.node_type != kept.operation.node_type:
            result, node = _TYPE_CHANGED, fresh.original
    hip.put_any(culprit, "Q", node.handle if node else 0)
    hip.put(outcome, "i", result)
    require(not result, Code.GraphExecUpdateFailure)
    for fresh, kept in pairs.items():
        kept.operation = fresh.operation


@api.function()
def hipGraphNodeSetEnabled(hip: Hip, handle: Ptr, node: Ptr, enabled: UInt) -> None:
    hip.get(Executable, handle).twin_of(hip.get(Node, node)).enabled = bool(enabled)


@api.function()
def hipGraphNodeGetEnabled(hip: Hip, handle: Ptr, node: Ptr, out: Ptr) -> None:
    hip.put(out, "I", hip.get(Executable, handle).twin_of(hip.get(Node, node)).enabled)


def _begin(hip: Hip, handle: int, mode: int, graph: Graph, tail: list[Node]) -> None:
    stream = hip.stream(handle)
    require(mode <= RELAXED)
    require(
        stream is not stream.context.null, Code.StreamCaptureUnsupported, "the null stream cannot be captured"
    )
    require(not stream.capture, Code.IllegalState)
    stream.capture, stream.tail = Capture(hip, mode, graph, [stream]), tail
    hip.runtime.captures.append(stream.capture)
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


def _capture_of(stream: Stream) -> Capture:
    if stream.capture is None:
        raise Status(Code.IllegalState)
    return stream.capture


@api.function(sited=True)
def hipStreamEndCapture(hip: Hip, handle: Ptr, out: Ptr) -> None:
    capture = _capture_of(stream := hip.stream(handle))
    require(capture.streams[0] is stream, Code.StreamCaptureUnmatched)
    require(capture.thread is hip or capture.mode == RELAXED, Code.StreamCaptureWrongThread)
    joined, waiting = set(stream.tail), list(stream.tail)
    while waiting:
        earlier = [node for node in waiting.pop().before if node not in joined]
        joined.update(earlier)
        waiting += earlier
    loose = any(node not in joined for other in capture.streams for node in other.tail)
    capture.end(hip)
    hip.put(out, "Q", 0)
    require(not capture.spoilt, Code.StreamCaptureInvalidated)
    require(
        not loose, Code.StreamCaptureUnjoined, "a stream that joined the capture has work that nothing awaits"
    )
    hip.put(out, "Q", capture.graph.publish(hip))


@api.function()
def hipStreamGetCaptureInfo_v2(
    hip: Hip, handle: Ptr, status: Ptr, number: Ptr = 0, graph: Ptr = 0, nodes: Ptr = 0, count: Ptr = 0
) -> None:
    stream = hip.stream(handle)
    hip.put(status, "i", 1 + stream.capture.spoilt if stream.capture else 0)
    if capture := stream.capture:
        hip.put_any(number, "Q", capture.number)
        hip.put_any(graph, "Q", graph and capture.graph.publish(hip))
        hip.put_any(count, "Q", len(stream.tail))
        if nodes:
            block = capture.shown = hip.session.arena.allocate(8 * len(stream.tail) + 8)
            hip.put(block.address, f"{len(stream.tail)}Q", *(node.handle for node in stream.tail))
            hip.put(nodes, "Q", block.address)


api.define("hipStreamGetCaptureInfo", hipStreamGetCaptureInfo_v2, Ptr, Ptr, Ptr)
api.define("hipStreamIsCapturing", hipStreamGetCaptureInfo_v2, Ptr, Ptr)


@api.function()
def hipStreamUpdateCaptureDependencies(hip: Hip, handle: Ptr, nodes: Ptr, count: Size, replace: UInt) -> None:
    capture, given = _capture_of(stream := hip.stream(handle)), nodes_at(hip, nodes, count)
    require(replace <= 1 and all(node.graph is capture.graph for node in given))
    stream.tail = list(dict.fromkeys(given if replace else stream.tail + given))


@api.function()
def hipThreadExchangeStreamCaptureMode(hip: Hip, place: Ptr) -> None:
    (mode,) = hip.process.get(place, "I")
    require(mode <= RELAXED)
    hip.put(place, "I", hip.capture_mode)
    hip.capture_mode = mode
