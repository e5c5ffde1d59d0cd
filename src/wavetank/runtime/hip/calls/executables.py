"""Instantiating graphs, and launching and updating the result."""

from ctypes import c_int, c_uint, c_uint64

from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.enums import InstantiateResult, UpdateResult
from wavetank.runtime.hip.state import ordering
from wavetank.runtime.hip.state.capture import capture_of
from wavetank.runtime.hip.state.graph import Child, Executable, Graph, Node
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.hip.structs import Pointer, hipGraphInstantiateParams
from wavetank.runtime.table import Ptr, Size, UInt


@api.function(sited=True)
def hipGraphInstantiateWithFlags(hip: Hip, out: Ptr, handle: Ptr, flags: Size = 0) -> None:
    executable = Executable(flags=flags)
    hip.get(Graph, handle).copy_to(executable)
    executable.ordered()  # refuses a cycle
    hip.create(out, executable)


api.define("hipGraphInstantiate", hipGraphInstantiateWithFlags, Ptr, Ptr, sited=True)


@api.function(sited=True)
def hipGraphInstantiateWithParams(hip: Hip, out: Ptr, handle: Ptr, address: Ptr) -> None:
    parameters = hip.load(hipGraphInstantiateParams, address)
    hipGraphInstantiateWithFlags(hip, out, handle, parameters.flags)
    parameters.result_out = InstantiateResult.Success
    hip.store(address, parameters)


@api.function()
def hipGraphExecGetFlags(hip: Hip, handle: Ptr, out: Ptr) -> None:
    hip.store(out, c_uint64(hip.get(Executable, handle).flags))


@api.function(sited=True)
def hipGraphLaunch(hip: Hip, handle: Ptr, stream_handle: Ptr) -> None:
    graph = hip.get(Executable, handle)
    stream = hip.stream(stream_handle)
    # A capture keeps the graph as it is now, whatever updates follow.
    ordering.enqueue(hip, stream, Child(graph.clone() if capture_of(hip, stream) else graph))


@api.function()
def hipGraphUpload(hip: Hip, handle: Ptr, stream: Ptr) -> None:
    hip.get(Executable, handle)
    hip.stream(stream)


def _compare(old: list[Node], new: list[Node]) -> tuple[UpdateResult, Node | None]:
    """Whether the new nodes can replace the old, paired in order, and if not then any new one to blame."""
    if len(old) != len(new):
        return UpdateResult.ErrorTopologyChanged, None
    replaced = dict(zip(new, old, strict=True))
    for new_node, old_node in replaced.items():
        if {replaced[each] for each in new_node.dependencies} != set(old_node.dependencies):
            return UpdateResult.ErrorTopologyChanged, new_node
        if new_node.operation.node_type != old_node.operation.node_type:
            return UpdateResult.ErrorNodeTypeChanged, new_node
    return UpdateResult.Success, None


@api.function()
def hipGraphExecUpdate(hip: Hip, handle: Ptr, graph: Ptr, culprit_out: Ptr, result_out: Ptr) -> None:
    old = hip.get(Executable, handle).nodes
    new = hip.get(Graph, graph)
    result, culprit = _compare(old, new.nodes)
    hip.store_if_wanted(culprit_out, Pointer(culprit.handle if culprit else 0))
    hip.store(result_out, c_int(result))
    require(result == UpdateResult.Success, Code.GraphExecUpdateFailure)
    for old_node, new_node in zip(old, new.clone().nodes, strict=True):
        old_node.operation = new_node.operation


@api.function()
def hipGraphNodeSetEnabled(hip: Hip, handle: Ptr, node: Ptr, enabled: UInt) -> None:
    hip.get(Executable, handle).copy_of(hip.get(Node, node)).enabled = bool(enabled)


@api.function()
def hipGraphNodeGetEnabled(hip: Hip, handle: Ptr, node: Ptr, out: Ptr) -> None:
    hip.store(out, c_uint(hip.get(Executable, handle).copy_of(hip.get(Node, node)).enabled))
