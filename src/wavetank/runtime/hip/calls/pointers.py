"""Questions about a pointer."""

from ctypes import c_bool, c_int, c_size_t, c_uint, c_uint64

from wavetank.runtime.hip import hip5
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.enums import DeviceId, MemoryType, PointerAttribute, Protection, is_member
from wavetank.runtime.hip.state.allocations import Allocation, Kind
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.hip.structs import Pointer, hipPointerAttribute_t
from wavetank.runtime.probes import Probe
from wavetank.runtime.table import Int, Ptr, Status, UInt


def _lookup(hip: Hip, address: int) -> Allocation | None:
    """Variables and the kernels' heap are described as if they were allocations."""
    if found := hip.allocations.find(address):
        return found
    if loaded := hip.allocations.loaded(address):
        ordinal, mapping = loaded
        return Allocation(
            Kind.DEVICE, mapping.start, mapping.size, mapping.host, None, mapping.name, ordinal, number=0
        )
    return None


def containing(hip: Hip, address: int, size: int = 0, code: Code = Code.InvalidValue) -> Allocation:
    """The allocation that has all these bytes. If there is none, the call returns `code`."""
    allocation = _lookup(hip, address)
    if allocation is None or address + size > allocation.start + allocation.size:
        raise Status(code)
    return allocation


def _memory_type(hip: Hip, allocation: Allocation) -> int:
    if hip5.is_caller(hip.call):
        return hip5.MemoryType.Device if allocation.on_device else hip5.MemoryType.Host
    if allocation.on_device:
        return MemoryType.Device
    return MemoryType.Managed if allocation.kind is Kind.MANAGED else MemoryType.Host


@api.function(sited=True)
def hipPointerGetAttributes(hip: Hip, out: Ptr, address: Ptr) -> None:
    if found := _lookup(hip, address):
        attributes = hipPointerAttribute_t(
            type=_memory_type(hip, found),
            device=found.ordinal,
            devicePointer=address,
            hostPointer=0 if found.on_device else address,
            isManaged=found.kind is Kind.MANAGED,
            allocationFlags=found.flags,
        )
    else:
        require(not hip5.is_caller(hip.call))  # which has no type for ordinary memory
        attributes = hipPointerAttribute_t(type=MemoryType.Unregistered, device=DeviceId.Invalid)
    hip.store(out, attributes)


@api.function(sited=True)
def hipPointerGetAttribute(hip: Hip, out: Ptr, attribute: Int, address: Ptr) -> None:
    found = containing(hip, address)
    answers: dict[int, c_bool | c_int | c_uint | c_uint64] = {
        PointerAttribute.CONTEXT: Pointer(hip.runtime.context(found.ordinal).handle),
        PointerAttribute.MEMORY_TYPE: c_uint(_memory_type(hip, found)),
        PointerAttribute.DEVICE_POINTER: Pointer(address),
        PointerAttribute.HOST_POINTER: Pointer(address),
        PointerAttribute.SYNC_MEMOPS: c_bool(True),
        PointerAttribute.BUFFER_ID: c_uint(found.number),
        PointerAttribute.IS_MANAGED: c_uint(found.kind is Kind.MANAGED),
        PointerAttribute.DEVICE_ORDINAL: c_int(found.ordinal),
        PointerAttribute.RANGE_START_ADDR: Pointer(found.start),
        PointerAttribute.RANGE_SIZE: c_uint64(found.size),
        PointerAttribute.MAPPED: c_uint(True),
        PointerAttribute.ACCESS_FLAGS: c_uint(Protection.ReadWrite if found.writable else Protection.Read),
        PointerAttribute.MEMPOOL_HANDLE: Pointer(found.pool.handle if found.pool else 0),
    }
    require(is_member(attribute, PointerAttribute))
    require(not (attribute == PointerAttribute.HOST_POINTER and found.on_device))
    if attribute not in answers:
        raise Probe(Code.NotSupported, f"pointer attribute {attribute} is not supported")
    hip.store(out, answers[attribute])


@api.function(sited=True)
def hipDrvPointerGetAttributes(hip: Hip, count: UInt, attributes: Ptr, outs: Ptr, address: Ptr) -> None:
    require(count)
    wanted = hip.load_integers(c_int, attributes, count)
    for attribute, out in zip(wanted, hip.load_integers(Pointer, outs, count), strict=True):
        hipPointerGetAttribute(hip, out, attribute, address)


@api.function()
def hipMemGetAddressRange(hip: Hip, start: Ptr, size: Ptr, address: Ptr) -> None:
    found = containing(hip, address, code=Code.NotFound)
    hip.store_if_wanted(start, Pointer(found.start))
    hip.store_if_wanted(size, c_size_t(found.size))


@api.function()
def hipMemPtrGetInfo(hip: Hip, address: Ptr, size: Ptr) -> None:
    hip.store(size, c_size_t(containing(hip, address).size if address else 0))


@api.function()
def hipHostGetDevicePointer(hip: Hip, out: Ptr, address: Ptr, flags: UInt) -> None:
    require(not flags and not containing(hip, address).on_device)
    hip.store(out, Pointer(address))


@api.function()
def hipHostGetFlags(hip: Hip, out: Ptr, address: Ptr) -> None:
    found = containing(hip, address)
    require(not found.on_device)
    hip.store(out, c_uint(found.flags))
