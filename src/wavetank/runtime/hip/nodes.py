"""Adding, reading and changing each kind of graph node."""

from collections.abc import Callable
from typing import Any

from wavetank.runtime.hip import copies, pools
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.graphs import Child, Executable, Graph, Node, nodes_at
from wavetank.runtime.hip.launches import kernel_node
from wavetank.runtime.hip.state import Hip, Operation
from wavetank.runtime.hip.streams import Callback, Event, Record, Wait
from wavetank.runtime.table import Ptr, Size


def _host(hip: Hip, parameters: Ptr) -> Operation:
    function, data = hip.process.get(parameters, "2Q")
    require(function)
    return Callback(function, (data,))


def _child(hip: Hip, graph: Ptr) -> Operation:
    return Child.of(hip.get(Graph, graph))


def _record(hip: Hip, event: Ptr) -> Operation:
    return Record(hip.get(Event, event))


def _wait(hip: Hip, event: Ptr) -> Operation:
    return Wait(hip.get(Event, event))


def _empty(hip: Hip) -> Operation:
    return Operation()


def _define(
    kind: str,
    number: int | None,
    make: Callable[..., Operation],
    form: str = "",
    what: str = "Params",
    prefix: str = "hip",
) -> None:
    """Those of the four functions that HIP has for this kind of node."""

    def checked(hip: Hip, *values: Any) -> Operation:
        operation = make(hip, *values)
        operation.check(hip, in_graph=True)
        return operation

    def add(hip: Hip, out: int, handle: int, before: int, count: int, *values: Any) -> None:
        graph, nodes = hip.get(Graph, handle), nodes_at(hip, before, count)
        require(out)
        hip.put(out, "Q", graph.add(hip, checked(hip, *values), nodes).handle)

    def node_of(hip: Hip, handle: int) -> Node:
        node = hip.get(Node, handle)
        require(number in (None, node.operation.node_type))
        return node

    def read(hip: Hip, handle: int, out: int) -> None:
        hip.process.write(out, node_of(hip, handle).operation.parameters(hip))

    def change(hip: Hip, handle: int, *values: Any) -> None:
        node_of(hip, handle).operation = checked(hip, *values)

    def change_executable(hip: Hip, executable: int, handle: int, *values: Any) -> None:
        hip.get(Executable, executable).twin_of(node_of(hip, handle)).operation = checked(hip, *values)

    types = copies.types_of(make)
    family: dict[str, tuple[Any, ...]] = {
        f"{prefix}GraphAdd{kind}Node{form}": (add, Ptr, Ptr, Ptr, Size, *types),
        f"hipGraph{kind}NodeGet{'Graph' if make is _child else what}": (read, Ptr, Ptr),
        f"{prefix}Graph{kind}NodeSet{what}{form}": (change, Ptr, *types),
        f"{prefix}GraphExec{kind}NodeSet{what}{form}": (change_executable, Ptr, Ptr, *types),
    }
    for name, definition in family.items():
        if name in api.names:
            api.define(name, *definition, sited=True)


_define("Kernel", 0, kernel_node)
_define("Memcpy", 1, copies.copy_3d)
_define("Memcpy", 1, copies.copy_1d, "1D")
_define("Memcpy", 1, copies.to_symbol, "ToSymbol")
_define("Memcpy", 1, copies.from_symbol, "FromSymbol")
_define("Memcpy", 1, copies.driver_3d, prefix="hipDrv")
_define("Memset", 2, copies.fill_node)
_define("Memset", 2, copies.fill_node, prefix="hipDrv")
_define("Host", 3, _host)
_define("ChildGraph", 4, _child)
_define("Empty", 5, _empty)
_define("EventWait", 6, _wait, what="Event")
_define("EventRecord", 7, _record, what="Event")
_define("MemAlloc", 10, pools.allocation_node)
_define("MemFree", 11, pools.free_node)


def _any(hip: Hip, parameters: Ptr) -> Operation:
    """From hipGraphNodeParams, which holds any kind's parameters."""
    kind, first = hip.process.get(parameters, "i12xQ")
    pointed: dict[int, tuple[Callable[[Hip, int], Operation], int]]
    handled: dict[int, Callable[[Hip, int], Operation]]
    pointed = {0: (kernel_node, 16), 1: (copies.copy_3d, 32), 2: (copies.fill_node, 16), 3: (_host, 16)}
    pointed[10] = pools.allocation_node, 16
    handled = {4: _child, 5: lambda hip, _: _empty(hip), 6: _wait, 7: _record, 11: pools.free_node}
    require(kind in pointed or kind in handled, Code.NotSupported, f"nodes of type {kind} are not supported")
    if kind in handled:
        return handled[kind](hip, first)
    make, offset = pointed[kind]
    return make(hip, parameters + offset)


_define("", None, _any)
