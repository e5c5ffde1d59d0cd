"""Allocating, registering and freeing."""

import struct
from dataclasses import dataclass
from typing import Annotated

from wavetank.runtime.client.process import BadAddress
from wavetank.runtime.hip.allocations import Allocation, Kind
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.refusals import refuse, unless_handled
from wavetank.runtime.hip.spans import allocation_for_call
from wavetank.runtime.hip.state import Hip, drain
from wavetank.runtime.memory.arena import Block
from wavetank.runtime.probes import Probe
from wavetank.runtime.session import misuse
from wavetank.runtime.session.misuse import Frees
from wavetank.runtime.table import Ptr, Size, Status, UInt, by_value

Extent = Annotated[bytes, by_value(24)]

FREEABLE = Kind.DEVICE, Kind.HOST, Kind.MANAGED  # by hipFree

_PITCH = 256
_LARGE = 1 << 30  # an allocation this big may change how kernels are checked
_READ_ONLY = 8
_COHERENCE = 0xC000_0000  # hipHostMalloc's two flags, which exclude each other
_IPC = struct.Struct("=8s2Q40x")
_IPC_MARK = b"wavetank"
_exported: dict[int, Allocation] = {}  # by address, for every process of the run


@dataclass(eq=False)
class _Imported(Allocation):
    opened: int = 0  # it is closed as often as it was opened


def allocate(
    hip: Hip, kind: Kind, size: int, flags: int = 0, *, ordinal: int | None = None, may_leak: bool = True
) -> Allocation:
    session = hip.session
    ordinal = hip.context.ordinal if ordinal is None else ordinal
    capacity = session.settings.capacity
    free = capacity - hip.allocations.used.get(ordinal, 0) * (kind is Kind.DEVICE)
    if size > free:
        limit = f"the device has {capacity >> 30} GiB, which --memory can change"
        raise Probe(Code.OutOfMemory, f"there is no room for {size:,} bytes; {limit}")
    # Only the device and our copies are seen to write, so the host's first touch must be reported to us.
    fresh = kind is Kind.DEVICE and not flags and session.settings.checks == "all"
    try:
        block = session.arena.allocate(size, guarded=fresh)
    except MemoryError:
        raise Status(Code.OutOfMemory) from None
    name = session.allocated(hip.call.site, size, may_leak=may_leak)
    allocation = Allocation(
        kind, block.address, size, block.address, block, name, ordinal, flags, fresh=fresh
    )
    hip.allocations.add(allocation)
    if size > _LARGE:
        session.invalidate()
    return allocation


def _give(hip: Hip, out: int, kind: Kind, size: int, flags: int = 0) -> None:
    hip.put(out, "Q", 0)
    hip.refuse_unsafe()
    if size:
        hip.put(out, "Q", allocate(hip, kind, size, flags).start)


def owned(hip: Hip, address: int, *kinds: Kind, in_graph: bool = False) -> Allocation:
    """The allocation that a call may free with this pointer."""
    allocation, frees = allocation_for_call(hip, address), hip.session.state(Frees)
    if allocation is None or allocation.start != address:
        raise refuse(hip, misuse.bad_free(address, allocation, frees))
    if allocation.kind not in kinds:
        raise refuse(hip, misuse.wrong_kind(allocation, allocation.kind.value))
    freed = frees.of(allocation)
    if freed and not (in_graph and allocation in hip.runtime.graph_memory):
        raise refuse(hip, misuse.double_free(freed))
    return allocation


def note_freed(hip: Hip, allocation: Allocation) -> None:
    hip.session.freed(allocation.name)
    hip.session.state(Frees).add(allocation, hip.call.site)


def release(hip: Hip, allocation: Allocation) -> None:
    hip.allocations.remove(allocation)
    note_freed(hip, allocation)
    if _exported.get(allocation.start) is allocation:
        del _exported[allocation.start]
    if allocation.kind is Kind.REGISTERED:
        hip.session.pins.unpin(hip.call, allocation.owner)


def _wait_and_release(hip: Hip, allocation: Allocation) -> None:
    hip.refuse_unsafe()
    note_freed(hip, allocation)  # before the wait, in which another thread may free it too
    for context in list(hip.runtime.contexts.values()):
        if context.device.engine.memory in allocation.mappings:
            drain(hip.call, context)
    release(hip, allocation)


@api.function(sited=True)
def hipMalloc(hip: Hip, out: Ptr, size: Size) -> None:
    _give(hip, out, Kind.DEVICE, size)


@api.function(sited=True)
def hipExtMallocWithFlags(hip: Hip, out: Ptr, size: Size, flags: UInt) -> None:
    require(flags <= 4)
    _give(hip, out, Kind.DEVICE, size, flags)


@api.function("hipHostAlloc", sited=True)
def hipHostMalloc(hip: Hip, out: Ptr, size: Size, flags: UInt) -> None:
    require(flags & _COHERENCE != _COHERENCE)
    _give(hip, out, Kind.HOST, size, flags)


@api.function("hipMemAllocHost", sited=True)
def hipMallocHost(hip: Hip, out: Ptr, size: Size) -> None:
    _give(hip, out, Kind.HOST, size)


@api.function(sited=True)
def hipMallocManaged(hip: Hip, out: Ptr, size: Size, flags: UInt) -> None:
    require(size and flags in (1, 2))
    _give(hip, out, Kind.MANAGED, size, flags)


@api.function("hipMemAllocPitch", sited=True)
def hipMallocPitch(hip: Hip, out: Ptr, pitch: Ptr, width: Size, height: Size) -> None:
    width += -width % _PITCH
    require(pitch and width < 1 << 64)
    _give(hip, out, Kind.DEVICE, width * height)
    hip.put(pitch, "Q", width)


@api.function(sited=True)
def hipMalloc3D(hip: Hip, out: Ptr, extent: Extent) -> None:
    width, height, depth = struct.unpack("3Q", extent)
    hipMallocPitch(hip, out, out + 8, width, height * depth)
    hip.put(out + 16, "2Q", width, height)


@api.function("hipHostFree", "hipFreeHost", sited=True)
def hipFree(hip: Hip, address: Ptr) -> None:
    if address:
        _wait_and_release(hip, owned(hip, address, *FREEABLE))


@api.function(sited=True)
def hipHostRegister(hip: Hip, address: Ptr, size: Size, flags: UInt) -> None:
    require(address and size)
    require(not hip.allocations.find(address, size), Code.HostMemoryAlreadyRegistered)
    ordinal = hip.context.ordinal
    try:
        window = hip.session.pins.pin(hip.call, address, size, writable=not flags & _READ_ONLY)
    except BadAddress as error:  # programs fall back on copying
        raise Probe(Code.InvalidValue, str(error)) from None
    # AMD's runtime ignores the flag, which is also hipExtHostRegisterCoarseGrained. The pages decide.
    writable = bool(window.pieces)
    name = hip.session.allocated(hip.call.site, size)
    hip.allocations.add(
        Allocation(Kind.REGISTERED, address, size, window.host, window, name, ordinal, flags, writable)
    )


@api.function(sited=True)
def hipHostUnregister(hip: Hip, address: Ptr) -> None:
    require(address)
    if not hip.allocations.find(address):
        frees = hip.session.state(Frees)
        mistake = misuse.bad_free(address, None, frees)
        if frees.around(address):
            raise refuse(hip, mistake, Code.HostMemoryNotRegistered)
        # Libraries unregister what they may or may not have been able to register.
        raise unless_handled(hip, [mistake.finding], Code.HostMemoryNotRegistered)
    _wait_and_release(hip, owned(hip, address, Kind.REGISTERED))


@api.function()
def hipMemGetInfo(hip: Hip, free: Ptr, total: Ptr) -> None:
    capacity = hip.session.settings.capacity
    hip.put_any(free, "Q", capacity - hip.allocations.used.get(hip.ordinal, 0))
    hip.put_any(total, "Q", capacity)


@api.function(sited=True)
def hipIpcGetMemHandle(hip: Hip, out: Ptr, address: Ptr) -> None:
    allocation = hip.allocations.find(address)
    if allocation is None or allocation.start != address or allocation.kind is not Kind.DEVICE:
        raise Probe(Code.InvalidValue, "the pointer is not the start of an allocation on a device")
    _exported[address] = allocation
    hip.session.on_end.append(lambda: _exported.pop(address, None))
    allocation.define()
    hip.session.waiting.shares_memory = True
    hip.process.write(out, _IPC.pack(_IPC_MARK, address, hip.process.pid))


@api.function(sited=True)
def hipIpcOpenMemHandle(hip: Hip, out: Ptr, handle: Annotated[bytes, by_value(64)], flags: UInt) -> None:
    mark, address, pid = _IPC.unpack(handle)
    require(mark == _IPC_MARK and address in _exported, reason="the handle's memory is gone")
    hip.session.waiting.shares_memory = True
    require(pid != hip.process.pid, Code.InvalidContext)
    hip.put(out, "Q", address)
    imported = hip.allocations.find(address)
    if not isinstance(imported, _Imported):
        block: Block = _exported[address].owner
        name = hip.session.allocated(hip.call.site, block.size, may_leak=False)
        imported = _Imported(Kind.IMPORTED, address, block.size, address, block, name, hip.context.ordinal)
        hip.allocations.add(imported)
    imported.opened += 1


@api.function(sited=True)
def hipIpcCloseMemHandle(hip: Hip, address: Ptr) -> None:
    require(address)
    imported = owned(hip, address, Kind.IMPORTED)
    assert isinstance(imported, _Imported)
    imported.opened -= 1
    if not imported.opened:
        _wait_and_release(hip, imported)
