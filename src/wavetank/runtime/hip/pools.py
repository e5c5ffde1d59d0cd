"""Memory that is allocated and freed in stream order. A pool only counts: it keeps nothing for reuse."""

import struct
from dataclasses import dataclass, field

from wavetank.runtime.hip.allocations import Allocation, Kind
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import require
from wavetank.runtime.hip.memory import FREEABLE, allocate, note_freed, owned
from wavetank.runtime.hip.refusals import refuse
from wavetank.runtime.hip.spans import NO_ACCESS, READ, READ_WRITE
from wavetank.runtime.hip.state import Context, Handle, Hip, Operation, Stream
from wavetank.runtime.session import misuse
from wavetank.runtime.session.misuse import Frees
from wavetank.runtime.table import Int, Ptr, Size

_PROPERTIES = struct.Struct("4i72x")  # the kind, the handle types, and the location's kind and device
_THRESHOLD, _RESERVED, _RESERVED_PEAK, _USED, _USED_PEAK = range(4, 9)  # hipMemPoolAttr


@dataclass(eq=False)
class Pool(Handle):
    ordinal: int
    guests: set[int] = field(default_factory=set)
    attributes: dict[int, int] = field(
        default_factory=lambda: {key: int(key < _THRESHOLD) for key in range(1, 9)}
    )

    def count(self, change: int) -> None:
        for now, peak in ((_RESERVED, _RESERVED_PEAK), (_USED, _USED_PEAK)):
            self.attributes[now] += change
            self.attributes[peak] = max(self.attributes[peak], self.attributes[now])


def _pools(hip: Hip, context: Context) -> list[Pool]:
    context.pools = context.pools or [hip.runtime.register(Pool(context.ordinal))] * 2
    return context.pools


@dataclass(eq=False)
class Allocate(Operation):
    """Its address is fixed when it is made. In a graph, each launch brings the memory back."""

    node_type = 10
    allocation: Allocation

    def start(self, hip: Hip, stream: Stream) -> None:
        hip.session.state(Frees).forget(self.allocation)
        hip.allocations.add(self.allocation)  # for the host's calls, which come before the stream gets here
        stream.then(lambda: self.apply(hip))

    def apply(self, hip: Hip) -> bool:
        hip.allocations.add(self.allocation)
        return True

    def parameters(self, hip: Hip) -> bytes:
        allocation = self.allocation
        return _PROPERTIES.pack(1, 0, 1, allocation.ordinal) + struct.pack(
            "16x2Q", allocation.size, allocation.start
        )


class Free(Allocate):
    node_type = 11

    def start(self, hip: Hip, stream: Stream) -> None:
        if freed := hip.session.state(Frees).of(self.allocation):  # as when its graph is launched again
            refuse(hip, misuse.double_free(freed))
        note_freed(hip, self.allocation)
        stream.then(lambda: self.apply(hip))

    def apply(self, hip: Hip) -> bool:
        hip.allocations.remove(self.allocation)
        return True

    def parameters(self, hip: Hip) -> bytes:
        return struct.pack("Q", self.allocation.start)


def allocation_node(hip: Hip, parameters: Ptr) -> Operation:
    *_, ordinal, size = hip.process.get(parameters, _PROPERTIES.format + "16xQ")
    require(size)
    allocation = allocate(
        hip, Kind.DEVICE, size, ordinal=hip.runtime.context(ordinal).ordinal, may_leak=False
    )
    hip.put(parameters + _PROPERTIES.size + 24, "Q", allocation.start)
    hip.runtime.graph_memory.add(allocation)
    return Allocate(allocation)


def free_node(hip: Hip, address: Ptr) -> Operation:
    require(address)
    return Free(owned(hip, address, Kind.DEVICE, in_graph=True))


@api.function(sited=True)
def hipMallocFromPoolAsync(hip: Hip, out: Ptr, size: Size, handle: Ptr, stream_handle: Ptr) -> None:
    pool, stream = hip.get(Pool, handle), hip.stream(stream_handle)
    hip.put(out, "Q", 0)
    if size:
        allocation = allocate(hip, Kind.DEVICE, size, ordinal=pool.ordinal, may_leak=not stream.capture)
        allocation.pool, allocation.guests = pool, pool.guests
        pool.count(size)
        hip.allocations.add(allocation)
        hip.put(out, "Q", allocation.start)
        if stream.capture:
            hip.runtime.graph_memory.add(allocation)
            hip.enqueue(stream, Allocate(allocation))


@api.function(sited=True)
def hipMallocAsync(hip: Hip, out: Ptr, size: Size, stream: Ptr) -> None:
    hipMallocFromPoolAsync(hip, out, size, _pools(hip, hip.stream(stream).context)[1].handle, stream)


@api.function(sited=True)
def hipFreeAsync(hip: Hip, address: Ptr, handle: Ptr) -> None:
    """HIP takes whatever hipFree does."""
    if address:
        stream = hip.stream(handle)
        allocation = owned(hip, address, *FREEABLE, in_graph=bool(stream.capture))
        hip.enqueue(stream, Free(allocation))


@api.function()
def hipMemPoolCreate(hip: Hip, out: Ptr, properties: Ptr) -> None:
    kind, _, place, ordinal = hip.process.get(properties, "4i")
    require(kind == place == 1)
    hip.create(out, Pool(hip.runtime.context(ordinal).ordinal))


@api.function()
def hipMemPoolDestroy(hip: Hip, handle: Ptr) -> None:
    pool = hip.get(Pool, handle)
    pools = _pools(hip, hip.runtime.context(pool.ordinal))
    require(pool is not pools[0])
    if hip.destroy(Pool, handle) is pools[1]:
        pools[1] = pools[0]


@api.function()
def hipDeviceGetDefaultMemPool(hip: Hip, out: Ptr, ordinal: Int) -> None:
    hip.put(out, "Q", _pools(hip, hip.runtime.context(ordinal))[0].handle)


@api.function()
def hipDeviceGetMemPool(hip: Hip, out: Ptr, ordinal: Int) -> None:
    hip.put(out, "Q", _pools(hip, hip.runtime.context(ordinal))[1].handle)


@api.function()
def hipDeviceSetMemPool(hip: Hip, ordinal: Int, handle: Ptr) -> None:
    pool = hip.get(Pool, handle)
    require(pool.ordinal == ordinal)
    _pools(hip, hip.runtime.context(ordinal))[1] = pool


@api.function()
def hipMemPoolTrimTo(hip: Hip, handle: Ptr, kept: Size) -> None:
    hip.get(Pool, handle)


@api.function()
def hipMemPoolGetAttribute(hip: Hip, handle: Ptr, attribute: Int, out: Ptr) -> None:
    attributes = hip.get(Pool, handle).attributes
    require(attribute in attributes)
    hip.put(out, "i" if attribute < _THRESHOLD else "Q", attributes[attribute])


@api.function()
def hipMemPoolSetAttribute(hip: Hip, handle: Ptr, attribute: Int, place: Ptr) -> None:
    attributes = hip.get(Pool, handle).attributes
    require(attribute in attributes and attribute not in (_RESERVED, _USED))
    (attributes[attribute],) = hip.process.get(place, "i" if attribute < _THRESHOLD else "Q")


def access_descriptions(hip: Hip, descriptions: int, count: int) -> list[tuple[Context, int]]:
    """From an array of hipMemAccessDesc."""
    require(count)
    found = []
    for index in range(count):
        _, ordinal, access = hip.process.get(descriptions + 12 * index, "3i")
        require(access in (NO_ACCESS, READ, READ_WRITE))
        found.append((hip.runtime.context(ordinal), access))
    return found


@api.function()
def hipMemPoolSetAccess(hip: Hip, handle: Ptr, descriptions: Ptr, count: Size) -> None:
    guests = hip.get(Pool, handle).guests
    for context, access in access_descriptions(hip, descriptions, count):
        if access == NO_ACCESS:
            guests.discard(context.ordinal)
        else:
            guests.add(context.ordinal)
    hip.allocations.refresh()


@api.function()
def hipMemPoolGetAccess(hip: Hip, out: Ptr, handle: Ptr, location: Ptr) -> None:
    pool, (_, ordinal) = hip.get(Pool, handle), hip.process.get(location, "2i")
    hip.put(out, "i", READ_WRITE if ordinal == pool.ordinal or ordinal in pool.guests else NO_ACCESS)
