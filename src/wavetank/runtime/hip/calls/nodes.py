"""Adding, reading and changing each kind of graph node.

HIP has up to four functions for each way of describing a node. They differ from one way to the next only in
their last arguments, so each `_Form` has a function that makes an operation from those, whose annotations
give their C types.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.calls.callbacks import Callback
from wavetank.runtime.hip.calls.copies import copy_1d, copy_3d, driver_3d, from_symbol, to_symbol
from wavetank.runtime.hip.calls.events import Event, Record, Wait
from wavetank.runtime.hip.calls.fills import fill_node
from wavetank.runtime.hip.calls.launches import kernel_node
from wavetank.runtime.hip.calls.pools import allocation_node, free_node
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.enums import NodeType
from wavetank.runtime.hip.state.graph import Child, Executable, Graph, Node, nodes_at
from wavetank.runtime.hip.state.operation import Operation
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.hip.structs import Pointer, hipGraphNodeParams, hipHostNodeParams, hipMemcpyNodeParams
from wavetank.runtime.table import Ptr, Size, Status, c_types


def _host(hip: Hip, address: Ptr) -> Operation:
    parameters = hip.load(hipHostNodeParams, address)
    require(parameters.fn)
    return Callback(parameters.fn, (parameters.userData,))


def _child(hip: Hip, graph: Ptr) -> Operation:
    return Child(hip.get(Graph, graph).clone())


def _record(hip: Hip, event: Ptr) -> Operation:
    return Record(hip.get(Event, event))


def _wait(hip: Hip, event: Ptr) -> Operation:
    return Wait(hip.get(Event, event))


def _empty(hip: Hip) -> Operation:
    return Operation()


def _of_any_type(hip: Hip, address: Ptr) -> Operation:
    """From hipGraphNodeParams, which has a union of every type's parameters."""
    node = hip.load(hipGraphNodeParams, address)
    match node.type:
        case NodeType.Kernel:
            return kernel_node(hip, address + hipGraphNodeParams.kernel.offset)
        case NodeType.Memcpy:
            return copy_3d(
                hip, address + hipGraphNodeParams.memcpy.offset + hipMemcpyNodeParams.copyParams.offset
            )
        case NodeType.Memset:
            return fill_node(hip, address + hipGraphNodeParams.memset.offset)
        case NodeType.Host:
            return _host(hip, address + hipGraphNodeParams.host.offset)
        case NodeType.Graph:
            return _child(hip, node.graph.graph)
        case NodeType.Empty:
            return _empty(hip)
        case NodeType.WaitEvent:
            return _wait(hip, node.eventWait.event)
        case NodeType.EventRecord:
            return _record(hip, node.eventRecord.event)
        case NodeType.MemAlloc:
            return allocation_node(hip, address + hipGraphNodeParams.alloc.offset)
        case NodeType.MemFree:
            return free_node(hip, node.free.dptr)
    raise Status(Code.NotSupported, f"nodes of type {node.type} are not supported")


@dataclass
class _Form:
    """One way of describing a node, with the handlers of its four functions."""

    node_type: NodeType | None  # None for any
    make: Callable[..., Operation]

    def _operation(self, hip: Hip, *values: Any) -> Operation:
        operation = self.make(hip, *values)
        operation.check(hip, in_graph=True)
        return operation

    def _node(self, hip: Hip, handle: int) -> Node:
        node = hip.get(Node, handle)
        require(self.node_type in (None, node.operation.node_type))
        return node

    def add(self, hip: Hip, out: int, handle: int, dependencies: int, count: int, *values: Any) -> None:
        graph = hip.get(Graph, handle)
        nodes = nodes_at(hip, dependencies, count)
        require(out)
        hip.store(out, Pointer(graph.add(hip, self._operation(hip, *values), nodes).handle))

    def read(self, hip: Hip, handle: int, out: int) -> None:
        hip.process.write(out, self._node(hip, handle).operation.parameters(hip))

    def change(self, hip: Hip, handle: int, *values: Any) -> None:
        operation = self._operation(hip, *values)
        self._node(hip, handle).operation = operation

    def change_executable(self, hip: Hip, executable: int, handle: int, *values: Any) -> None:
        operation = self._operation(hip, *values)
        hip.get(Executable, executable).copy_of(self._node(hip, handle)).operation = operation


def _define(
    node_type: NodeType | None,
    make: Callable[..., Operation],
    *,
    add: str,
    read: str = "",
    change: str = "",
    change_executable: str = "",
) -> None:
    """Takes the names of those functions that HIP has."""
    form = _Form(node_type, make)
    types = c_types(make)
    api.define(add, form.add, Ptr, Ptr, Ptr, Size, *types, sited=True)
    if read:
        api.define(read, form.read, Ptr, Ptr, sited=True)
    if change:
        api.define(change, form.change, Ptr, *types, sited=True)
    if change_executable:
        api.define(change_executable, form.change_executable, Ptr, Ptr, *types, sited=True)


_define(
    NodeType.Kernel,
    kernel_node,
    add="hipGraphAddKernelNode",
    read="hipGraphKernelNodeGetParams",
    change="hipGraphKernelNodeSetParams",
    change_executable="hipGraphExecKernelNodeSetParams",
)
_define(
    NodeType.Memcpy,
    copy_3d,
    add="hipGraphAddMemcpyNode",
    read="hipGraphMemcpyNodeGetParams",
    change="hipGraphMemcpyNodeSetParams",
    change_executable="hipGraphExecMemcpyNodeSetParams",
)
_define(
    NodeType.Memcpy,
    copy_1d,
    add="hipGraphAddMemcpyNode1D",
    change="hipGraphMemcpyNodeSetParams1D",
    change_executable="hipGraphExecMemcpyNodeSetParams1D",
)
_define(
    NodeType.Memcpy,
    to_symbol,
    add="hipGraphAddMemcpyNodeToSymbol",
    change="hipGraphMemcpyNodeSetParamsToSymbol",
    change_executable="hipGraphExecMemcpyNodeSetParamsToSymbol",
)
_define(
    NodeType.Memcpy,
    from_symbol,
    add="hipGraphAddMemcpyNodeFromSymbol",
    change="hipGraphMemcpyNodeSetParamsFromSymbol",
    change_executable="hipGraphExecMemcpyNodeSetParamsFromSymbol",
)
_define(
    NodeType.Memcpy,
    driver_3d,
    add="hipDrvGraphAddMemcpyNode",
    change="hipDrvGraphMemcpyNodeSetParams",
    change_executable="hipDrvGraphExecMemcpyNodeSetParams",
)
_define(
    NodeType.Memset,
    fill_node,
    add="hipGraphAddMemsetNode",
    read="hipGraphMemsetNodeGetParams",
    change="hipGraphMemsetNodeSetParams",
    change_executable="hipGraphExecMemsetNodeSetParams",
)
_define(
    NodeType.Memset,
    fill_node,
    add="hipDrvGraphAddMemsetNode",
    change_executable="hipDrvGraphExecMemsetNodeSetParams",
)
_define(
    NodeType.Host,
    _host,
    add="hipGraphAddHostNode",
    read="hipGraphHostNodeGetParams",
    change="hipGraphHostNodeSetParams",
    change_executable="hipGraphExecHostNodeSetParams",
)
_define(
    NodeType.Graph,
    _child,
    add="hipGraphAddChildGraphNode",
    read="hipGraphChildGraphNodeGetGraph",
    change_executable="hipGraphExecChildGraphNodeSetParams",
)
_define(NodeType.Empty, _empty, add="hipGraphAddEmptyNode")
_define(
    NodeType.WaitEvent,
    _wait,
    add="hipGraphAddEventWaitNode",
    read="hipGraphEventWaitNodeGetEvent",
    change="hipGraphEventWaitNodeSetEvent",
    change_executable="hipGraphExecEventWaitNodeSetEvent",
)
_define(
    NodeType.EventRecord,
    _record,
    add="hipGraphAddEventRecordNode",
    read="hipGraphEventRecordNodeGetEvent",
    change="hipGraphEventRecordNodeSetEvent",
    change_executable="hipGraphExecEventRecordNodeSetEvent",
)
_define(
    NodeType.MemAlloc, allocation_node, add="hipGraphAddMemAllocNode", read="hipGraphMemAllocNodeGetParams"
)
_define(NodeType.MemFree, free_node, add="hipGraphAddMemFreeNode", read="hipGraphMemFreeNodeGetParams")
_define(
    None,
    _of_any_type,
    add="hipGraphAddNode",
    change="hipGraphNodeSetParams",
    change_executable="hipGraphExecNodeSetParams",
)
