"""A graph of operations, and how one is launched.

A launch walks the nodes in topological order and deals them out to branches, each of which is a stream. A
node continues the branch of one of its dependencies if that branch still ends there, and waits for the rest.
"""

from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from wavetank.machine import queues
from wavetank.machine.queues import Marker, WaitFor
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.enums import NodeType
from wavetank.runtime.hip.state.context import Stream
from wavetank.runtime.hip.state.handles import Handle
from wavetank.runtime.hip.state.operation import Operation
from wavetank.runtime.hip.state.thread import LONGEST_ARRAY, Hip
from wavetank.runtime.hip.structs import Pointer
from wavetank.runtime.table import Status


@dataclass(eq=False)
class Node(Handle):
    graph: "Graph"
    operation: Operation
    dependencies: list["Node"]
    original: "Node | None" = None  # in the graph that its own was copied from
    enabled: bool = True


@dataclass(eq=False)
class Graph(Handle):
    nodes: list[Node] = field(default_factory=list)
    flags: int = 0
    copies: dict[Node, Node] = field(default_factory=dict)  # its nodes, by their originals

    def add(self, hip: Hip, operation: Operation, dependencies: list[Node]) -> Node:
        require(all(node.graph is self for node in dependencies))
        require(len(set(dependencies)) == len(dependencies))
        node = hip.runtime.register(Node(self, operation, dependencies))
        self.nodes.append(node)
        return node

    def copy_to(self, other: "Graph") -> None:
        """The copies share their operations, which are replaced rather than changed, but not child graphs."""
        copies = {node: Node(other, node.operation, [], original=node) for node in self.nodes}
        for node, copy in copies.items():
            copy.dependencies = [copies[each] for each in node.dependencies]
            if isinstance(node.operation, Child):
                copy.operation = Child(node.operation.graph.clone())
        other.nodes = list(copies.values())
        other.copies = copies

    def clone(self) -> "Graph":
        clone = Graph()
        self.copy_to(clone)
        return clone

    def copy_of(self, original: Node) -> Node:
        require(original in self.copies)
        return self.copies[original]

    def publish(self, hip: Hip) -> int:
        """Its handle. It and its nodes get theirs only when the program is first to see them."""
        for thing in (self, *self.nodes):
            if not thing.handle:
                hip.runtime.register(thing)
        return self.handle

    def ordered(self) -> list[Node]:
        try:
            return list(TopologicalSorter({node: node.dependencies for node in self.nodes}).static_order())
        except CycleError:
            raise Status(Code.InvalidValue, "the graph has a cycle") from None

    def run(self, hip: Hip, stream: Stream) -> None:
        """The first branch is on the launching stream, and each other on a stream of its own."""
        start = stream.then()
        ends: dict[Node, Marker] = {}  # of every node so far
        tips: dict[Node, Stream] = {}  # each branch, by its last node
        for node in self.ordered():
            continued = next((each for each in node.dependencies if each in tips), None)
            if continued:
                branch = tips.pop(continued)
            elif not tips:
                branch = stream
            else:
                branch = _branch(stream, len(tips))
                branch.submit(WaitFor(start))
            for each in node.dependencies:
                if each is not continued:
                    branch.submit(WaitFor(ends[each]))
            if node.enabled:
                node.operation.start(hip, branch)
            ends[node] = stream.context.mark(branch.engine_stream)
            tips[node] = branch
        for node, branch in tips.items():
            if branch is not stream:
                stream.submit(WaitFor(ends[node]))


def _branch(stream: Stream, number: int) -> Stream:
    """Kept for the next launch, since the race checks' cost grows with the number of streams."""
    if number not in stream.branches:
        overall = stream.branch_number + number  # a child graph's are counted on from the branch it is in
        engine_stream = queues.Stream(stream.engine_stream.number, stream.context.branch_queue(overall))
        stream.branches[number] = Stream(stream.context, engine_stream, blocking=False, branch_number=overall)
    return stream.branches[number]


class Executable(Graph):
    """A graph's copy, as it was when it was instantiated."""


@dataclass(eq=False)
class Child(Operation):
    """A whole graph as one operation."""

    node_type = NodeType.Graph
    graph: Graph

    def start(self, hip: Hip, stream: Stream) -> None:
        self.graph.run(hip, stream)

    def parameters(self, hip: Hip) -> bytes:
        return bytes(Pointer(self.graph.publish(hip)))


def nodes_at(hip: Hip, address: int, count: int) -> list[Node]:
    """From an array of handles."""
    require(count < LONGEST_ARRAY)
    return [hip.get(Node, handle) for handle in hip.load_integers(Pointer, address, count)]
