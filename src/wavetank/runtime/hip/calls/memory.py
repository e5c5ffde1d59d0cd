"""Allocating, registering and freeing. hipMalloc and hipFree come here through `shortcuts`.

All kinds of allocation are blocks of the arena, which the program and its devices see at the same address.
Registered memory is the program's own, which is pinned so that devices can see it too.
"""

from ctypes import c_size_t

from wavetank.rounding import round_up
from wavetank.runtime.client.process import BadAddress
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.calls.refusals import refuse, unless_handled
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.enums import Attach, DeviceMalloc, HostMallocFlags, HostRegisterFlags, is_member
from wavetank.runtime.hip.state.allocations import Allocation, Kind
from wavetank.runtime.hip.state.capture import refuse_unsafe
from wavetank.runtime.hip.state.spans import allocation_for_call
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.hip.structs import ExtentBytes, Pointer, hipExtent, hipPitchedPtr
from wavetank.runtime.memory.arena import Block
from wavetank.runtime.memory.pinning import CannotPin
from wavetank.runtime.probes import Probe
from wavetank.runtime.session import misuse
from wavetank.runtime.session.misuse import Frees
from wavetank.runtime.table import Ptr, Size, Status, UInt

FREEABLE = Kind.DEVICE, Kind.HOST, Kind.MANAGED  # by hipFree

_PITCH_ALIGNMENT = 256
_LARGE = 1 << 30  # an allocation this big may change how kernels are checked
_BOTH_COHERENCES = int(HostMallocFlags.Coherent | HostMallocFlags.NonCoherent)

exported: dict[int, Allocation] = {}  # through hipIpcGetMemHandle, by address, for every process of the run


def allocate(
    hip: Hip,
    kind: Kind,
    size: int,
    flags: int = 0,
    *,
    ordinal: int | None = None,
    may_leak: bool = True,
    leases: list[Block] | None = None,
) -> Allocation:
    """It takes the last of `leases`, if there are any."""
    session = hip.session
    ordinal = hip.context.ordinal if ordinal is None else ordinal
    capacity = session.settings.capacity
    used = hip.allocations.used.get(ordinal, 0) if kind is Kind.DEVICE else 0
    if size > capacity - used:
        limit = f"the device has {capacity >> 30} GiB, which --memory can change"
        raise Probe(Code.OutOfMemory, f"there is no room for {size:,} bytes; {limit}")
    # Only the device and our copies are seen to write, so the host's first touch must be reported to us.
    fresh = kind is Kind.DEVICE and not flags and session.settings.checks == "all"
    block = leases.pop() if leases else new_block(hip, size, guarded=fresh)
    allocation = adopt(hip, kind, block, size, ordinal, flags, fresh=fresh, may_leak=may_leak)
    if size > _LARGE:
        session.invalidate()
    return allocation


def adopt(
    hip: Hip,
    kind: Kind,
    block: Block,
    size: int,
    ordinal: int,
    flags: int = 0,
    *,
    fresh: bool = False,
    may_leak: bool = True,
) -> Allocation:
    """Makes an allocation of a block, which is cut down to its size."""
    block.size = size
    name = hip.session.allocated(hip.call.site, size, may_leak=may_leak)
    allocation = Allocation(
        kind, block.address, size, block.address, block, name, ordinal, flags, fresh=fresh
    )
    hip.allocations.add(allocation)
    return allocation


def new_block(hip: Hip, size: int, *, guarded: bool = False) -> Block:
    try:
        return hip.session.arena.allocate(size, guarded=guarded)
    except MemoryError:
        raise Status(Code.OutOfMemory) from None


def give(
    hip: Hip, out: int, kind: Kind, size: int, flags: int = 0, *, leases: list[Block] | None = None
) -> Allocation | None:
    """Allocates for the program, whose pointer is left null if that fails or the size is zero."""
    hip.store(out, Pointer(0))
    refuse_unsafe(hip)
    if not size:
        return None
    allocation = allocate(hip, kind, size, flags, leases=leases)
    hip.store(out, Pointer(allocation.start))
    return allocation


def owned(hip: Hip, address: int, *kinds: Kind, in_graph: bool = False) -> Allocation:
    """The allocation that a call may free with this pointer."""
    allocation = allocation_for_call(hip, address)
    frees = hip.session.state(Frees)
    if allocation is None or allocation.start != address:
        raise refuse(hip, misuse.bad_free(address, allocation, frees))
    if allocation.kind not in kinds:
        raise refuse(hip, misuse.wrong_kind(allocation, allocation.kind.value))
    freed = frees.of(allocation)
    if freed and not (in_graph and allocation in hip.runtime.graph_memory):
        raise refuse(hip, misuse.double_free(freed))
    return allocation


def note_freed(hip: Hip, allocation: Allocation) -> None:
    """It is no longer a leak, and later calls that use it are mistakes."""
    hip.session.freed(allocation.name)
    hip.session.state(Frees).add(allocation, hip.call.site)
    if allocation.listed_by:
        allocation.listed_by = None
        hip.session.invalidate()


def release(hip: Hip, allocation: Allocation) -> None:
    hip.allocations.remove(allocation)
    note_freed(hip, allocation)
    if exported.get(allocation.start) is allocation:
        del exported[allocation.start]
    if allocation.kind is Kind.REGISTERED:
        hip.session.pins.unpin(hip.call, allocation.owner)


def wait_and_release(hip: Hip, allocation: Allocation) -> None:
    refuse_unsafe(hip)
    note_freed(hip, allocation)  # before the wait, in which another thread may free it too
    for context in list(hip.runtime.contexts.values()):
        if context.device.engine.memory in allocation.mappings:
            context.drain(hip.call)
    release(hip, allocation)


@api.function(sited=True)
def hipExtMallocWithFlags(hip: Hip, out: Ptr, size: Size, flags: UInt) -> None:
    require(is_member(flags, DeviceMalloc))
    give(hip, out, Kind.DEVICE, size, flags)


@api.function("hipHostAlloc", sited=True)
def hipHostMalloc(hip: Hip, out: Ptr, size: Size, flags: UInt) -> None:
    require(flags & _BOTH_COHERENCES != _BOTH_COHERENCES)
    give(hip, out, Kind.HOST, size, flags)


@api.function("hipMemAllocHost", sited=True)
def hipMallocHost(hip: Hip, out: Ptr, size: Size) -> None:
    give(hip, out, Kind.HOST, size)


@api.function(sited=True)
def hipMallocManaged(hip: Hip, out: Ptr, size: Size, flags: UInt) -> None:
    require(size and flags in (Attach.Global, Attach.Host))
    give(hip, out, Kind.MANAGED, size, flags)


@api.function("hipMemAllocPitch", sited=True)
def hipMallocPitch(hip: Hip, out: Ptr, pitch_out: Ptr, width: Size, height: Size) -> None:
    pitch = round_up(width, _PITCH_ALIGNMENT)
    require(pitch_out and pitch < 1 << 64)
    give(hip, out, Kind.DEVICE, pitch * height)
    hip.store(pitch_out, c_size_t(pitch))


@api.function(sited=True)
def hipMalloc3D(hip: Hip, out: Ptr, extent_bytes: ExtentBytes) -> None:
    extent = hipExtent.from_buffer_copy(extent_bytes)
    rows = extent.height * extent.depth
    hipMallocPitch(hip, out + hipPitchedPtr.ptr.offset, out + hipPitchedPtr.pitch.offset, extent.width, rows)
    hip.store(out + hipPitchedPtr.xsize.offset, c_size_t(extent.width))
    hip.store(out + hipPitchedPtr.ysize.offset, c_size_t(extent.height))


@api.function("hipFreeHost", sited=True)
def hipHostFree(hip: Hip, address: Ptr) -> None:
    """It frees all that hipFree does."""
    if address:
        wait_and_release(hip, owned(hip, address, *FREEABLE))


@api.function(sited=True)
def hipHostRegister(hip: Hip, address: Ptr, size: Size, flags: UInt) -> None:
    require(address and size)
    require(not hip.allocations.find(address, size), Code.HostMemoryAlreadyRegistered)
    ordinal = hip.context.ordinal
    read_only = flags & HostRegisterFlags.ReadOnly
    try:
        window = hip.session.pins.pin(hip.call, address, size, writable=not read_only)
    except BadAddress as error:  # programs fall back on copying
        raise Probe(Code.InvalidValue, str(error)) from None
    except CannotPin as error:
        raise Status(Code.NotSupported, str(error)) from None
    # AMD's runtime ignores the flag, which is also hipExtHostRegisterCoarseGrained. The pages decide.
    writable = window.is_writable
    hip.session.waiting.shares_memory |= window.is_shared_file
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
    wait_and_release(hip, owned(hip, address, Kind.REGISTERED))


@api.function()
def hipMemGetInfo(hip: Hip, free: Ptr, total: Ptr) -> None:
    capacity = hip.session.settings.capacity
    hip.store_if_wanted(free, c_size_t(capacity - hip.allocations.used.get(hip.ordinal, 0)))
    hip.store_if_wanted(total, c_size_t(capacity))
