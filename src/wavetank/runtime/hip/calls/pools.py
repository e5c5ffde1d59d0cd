"""Memory that is allocated and freed in stream order, and the pools that it is counted in."""

from ctypes import c_int, c_uint64, sizeof
from dataclasses import dataclass

from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.calls.memory import FREEABLE, allocate, note_freed, owned
from wavetank.runtime.hip.calls.refusals import refuse
from wavetank.runtime.hip.codes import require
from wavetank.runtime.hip.enums import (
    AllocationType,
    LocationType,
    NodeType,
    PoolAttribute,
    Protection,
    is_member,
)
from wavetank.runtime.hip.state import ordering
from wavetank.runtime.hip.state.allocations import POOL_SWITCHES, Allocation, Kind, Pool
from wavetank.runtime.hip.state.capture import capture_of
from wavetank.runtime.hip.state.context import Context, Stream
from wavetank.runtime.hip.state.operation import Operation
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.hip.structs import (
    Pointer,
    hipMemAccessDesc,
    hipMemAllocNodeParams,
    hipMemLocation,
    hipMemPoolProps,
)
from wavetank.runtime.session import Session, misuse
from wavetank.runtime.session.misuse import Frees
from wavetank.runtime.table import Int, Ptr, Size

_READ_ONLY_ATTRIBUTES = (PoolAttribute.AttrReservedMemCurrent, PoolAttribute.AttrUsedMemCurrent)


@dataclass
class _DevicePools:
    default: Pool
    current: Pool


class _Pools:
    def __init__(self, session: Session) -> None:
        self.by_ordinal: dict[int, _DevicePools] = {}


def _pools(hip: Hip, ordinal: int) -> _DevicePools:
    """A device's default pool is made when it is first wanted."""
    hip.runtime.context(ordinal)
    known = hip.session.state(_Pools).by_ordinal
    if ordinal not in known:
        pool = hip.runtime.register(Pool(ordinal))
        known[ordinal] = _DevicePools(default=pool, current=pool)
    return known[ordinal]


@dataclass(eq=False)
class Allocate(Operation):
    """Its address is fixed when it is made. In a graph, each launch brings the memory back."""

    node_type = NodeType.MemAlloc
    allocation: Allocation

    def start(self, hip: Hip, stream: Stream) -> None:
        def step() -> bool:
            hip.allocations.add(self.allocation)  # an earlier launch's free may have run since
            return True

        hip.session.state(Frees).forget(self.allocation)
        hip.allocations.add(self.allocation)  # for the host's calls, which come before the stream gets here
        stream.then(step)

    def parameters(self, hip: Hip) -> bytes:
        location = hipMemLocation(type=LocationType.Device, id=self.allocation.ordinal)
        pool = hipMemPoolProps(allocType=AllocationType.Pinned, location=location)
        return bytes(
            hipMemAllocNodeParams(poolProps=pool, bytesize=self.allocation.size, dptr=self.allocation.start)
        )


@dataclass(eq=False)
class Free(Operation):
    """To the host's later calls the memory is freed at once, but earlier work can still use it."""

    node_type = NodeType.MemFree
    allocation: Allocation

    def start(self, hip: Hip, stream: Stream) -> None:
        def step() -> bool:
            hip.allocations.remove(self.allocation)
            return True

        if freed := hip.session.state(Frees).of(self.allocation):  # as when its graph is launched again
            refuse(hip, misuse.double_free(freed))
        note_freed(hip, self.allocation)
        stream.then(step)

    def parameters(self, hip: Hip) -> bytes:
        return bytes(Pointer(self.allocation.start))


def allocation_node(hip: Hip, address: Ptr) -> Operation:
    """The program learns the memory's address from the parameters that it passed."""
    parameters = hip.load(hipMemAllocNodeParams, address)
    require(parameters.bytesize)
    context = hip.runtime.context(parameters.poolProps.location.id)
    allocation = allocate(hip, Kind.DEVICE, parameters.bytesize, ordinal=context.ordinal, may_leak=False)
    hip.store(address + hipMemAllocNodeParams.dptr.offset, Pointer(allocation.start))
    hip.runtime.graph_memory.add(allocation)
    return Allocate(allocation)


def free_node(hip: Hip, address: Ptr) -> Operation:
    require(address)
    return Free(owned(hip, address, Kind.DEVICE, in_graph=True))


@api.function(sited=True)
def hipMallocFromPoolAsync(hip: Hip, out: Ptr, size: Size, handle: Ptr, stream_handle: Ptr) -> None:
    """Outside a capture, the memory is there at once."""
    pool = hip.get(Pool, handle)
    stream = hip.stream(stream_handle)
    hip.store(out, Pointer(0))
    if not size:
        return
    capture = capture_of(hip, stream)
    allocation = allocate(hip, Kind.DEVICE, size, ordinal=pool.ordinal, may_leak=not capture)
    allocation.pool = pool
    allocation.guests = pool.guests
    pool.count(size)
    hip.allocations.add(allocation)  # again, to map it for the guests
    hip.store(out, Pointer(allocation.start))
    if capture:
        hip.runtime.graph_memory.add(allocation)
        capture.add(stream, Allocate(allocation))


@api.function(sited=True)
def hipMallocAsync(hip: Hip, out: Ptr, size: Size, stream: Ptr) -> None:
    pool = _pools(hip, hip.stream(stream).context.ordinal).current
    hipMallocFromPoolAsync(hip, out, size, pool.handle, stream)


@api.function(sited=True)
def hipFreeAsync(hip: Hip, address: Ptr, handle: Ptr) -> None:
    """HIP takes whatever hipFree does."""
    if address:
        stream = hip.stream(handle)
        allocation = owned(hip, address, *FREEABLE, in_graph=bool(capture_of(hip, stream)))
        ordering.enqueue(hip, stream, Free(allocation))


@api.function()
def hipMemPoolCreate(hip: Hip, out: Ptr, address: Ptr) -> None:
    properties = hip.load(hipMemPoolProps, address)
    require(properties.allocType == AllocationType.Pinned and properties.location.type == LocationType.Device)
    hip.create(out, Pool(hip.runtime.context(properties.location.id).ordinal))


@api.function()
def hipMemPoolDestroy(hip: Hip, handle: Ptr) -> None:
    pool = hip.get(Pool, handle)
    pools = _pools(hip, pool.ordinal)
    require(pool is not pools.default)
    hip.destroy(Pool, handle)
    if pool is pools.current:
        pools.current = pools.default


@api.function()
def hipDeviceGetDefaultMemPool(hip: Hip, out: Ptr, ordinal: Int) -> None:
    hip.store(out, Pointer(_pools(hip, ordinal).default.handle))


@api.function()
def hipDeviceGetMemPool(hip: Hip, out: Ptr, ordinal: Int) -> None:
    hip.store(out, Pointer(_pools(hip, ordinal).current.handle))


@api.function()
def hipDeviceSetMemPool(hip: Hip, ordinal: Int, handle: Ptr) -> None:
    pool = hip.get(Pool, handle)
    require(pool.ordinal == ordinal)
    _pools(hip, ordinal).current = pool


@api.function()
def hipMemPoolTrimTo(hip: Hip, handle: Ptr, kept: Size) -> None:
    hip.get(Pool, handle)


def _type_of(attribute: int) -> type[c_int] | type[c_uint64]:
    return c_int if attribute in POOL_SWITCHES else c_uint64


@api.function()
def hipMemPoolGetAttribute(hip: Hip, handle: Ptr, attribute: Int, out: Ptr) -> None:
    attributes = hip.get(Pool, handle).attributes
    require(attribute in attributes)
    hip.store(out, _type_of(attribute)(attributes[attribute]))


@api.function()
def hipMemPoolSetAttribute(hip: Hip, handle: Ptr, attribute: Int, address: Ptr) -> None:
    attributes = hip.get(Pool, handle).attributes
    require(attribute in attributes and attribute not in _READ_ONLY_ATTRIBUTES)
    (attributes[attribute],) = hip.load_integers(_type_of(attribute), address, 1)


def access_descriptions(hip: Hip, descriptions: int, count: int) -> list[tuple[Context, int]]:
    """Each device in an array of hipMemAccessDesc, with its Protection."""
    require(count)
    found = []
    for index in range(count):
        description = hip.load(hipMemAccessDesc, descriptions + index * sizeof(hipMemAccessDesc))
        require(is_member(description.flags, Protection))
        found.append((hip.runtime.context(description.location.id), description.flags))
    return found


@api.function()
def hipMemPoolSetAccess(hip: Hip, handle: Ptr, descriptions: Ptr, count: Size) -> None:
    guests = hip.get(Pool, handle).guests
    for context, access in access_descriptions(hip, descriptions, count):
        if access == Protection.Denied:
            guests.discard(context.ordinal)
        else:
            guests.add(context.ordinal)
    hip.allocations.refresh()


@api.function()
def hipMemPoolGetAccess(hip: Hip, out: Ptr, handle: Ptr, location: Ptr) -> None:
    pool = hip.get(Pool, handle)
    ordinal = hip.load(hipMemLocation, location).id
    allowed = ordinal == pool.ordinal or ordinal in pool.guests
    hip.store(out, c_int(Protection.ReadWrite if allowed else Protection.Denied))
