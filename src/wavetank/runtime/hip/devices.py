"""Versions, errors' names, devices, contexts and peers."""

import mmap
import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from wavetank.findings import Error
from wavetank.objects import elf
from wavetank.runtime.hip import codes, properties
from wavetank.runtime.hip.allocations import Kind
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.memory import release
from wavetank.runtime.hip.modules import Loaded
from wavetank.runtime.hip.state import Context, Hip
from wavetank.runtime.table import Int, Ptr, Size, Status, UInt

_VERSION, _VERSION_5 = 7_01_25424, 5_02_21153
_STACK_LIMIT, _LARGEST_STACK = 0, 128 * 1024 - 16


@cache
def _built_for_5(path: str) -> bool:
    with suppress(OSError, ValueError, Error), Path(path).open("rb") as file:
        binary = elf.Elf(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
        names = b"".join(binary.contents(section) for section in binary.sections if section.name == ".dynstr")
        return b"libamdhip64.so.5\0" in names and b"R0600\0" not in names
    return False


def wants_5(hip: Hip) -> bool:
    """Whether the caller was linked against HIP 5, some of whose enums have other values."""
    return _built_for_5(hip.call.site.binary)


@api.function()
def hipInit(hip: Hip, flags: UInt) -> None:
    require(not flags)
    hip.runtime.require_device()


@api.function("hipDriverGetVersion", sited=True)
def hipRuntimeGetVersion(hip: Hip, out: Ptr) -> None:
    hip.put(out, "i", _VERSION_5 if wants_5(hip) else _VERSION)


@api.function()
def hipGetErrorName(hip: Hip, code: Int) -> int:
    return hip.session.constant(codes.NAMES.get(code, codes.NAMES[Code.Unknown]).encode())


@api.function()
def hipGetErrorString(hip: Hip, code: Int) -> int:
    return hip.session.constant(codes.text(code).encode())


@api.function()
def hipDrvGetErrorName(hip: Hip, code: Int, out: Ptr) -> None:
    require(code in codes.NAMES)
    hip.put(out, "Q", hipGetErrorName(hip, code))


@api.function()
def hipDrvGetErrorString(hip: Hip, code: Int, out: Ptr) -> None:
    require(code in codes.NAMES)
    hip.put(out, "Q", hipGetErrorString(hip, code))


@api.function()
def hipCreateChannelDesc(hip: Hip, result: Ptr, x: Int, y: Int, z: Int, w: Int, kind: Int) -> int:
    hip.put(result, "5i", x, y, z, w, kind)  # a struct this large is returned through a hidden pointer
    return result


@api.function()
def hipGetDeviceCount(hip: Hip, out: Ptr) -> None:
    hip.put(out, "i", len(hip.runtime.visible))
    hip.runtime.require_device()


@api.function("hipCtxGetDevice")
def hipGetDevice(hip: Hip, out: Ptr) -> None:
    hip.put(out, "i", hip.ordinal)


@api.function()
def hipSetDevice(hip: Hip, ordinal: Int) -> None:
    hip.select(ordinal)


@api.function()
def hipDeviceGet(hip: Hip, out: Ptr, ordinal: Int) -> None:
    hip.put(out, "i", hip.runtime.context(ordinal).ordinal)


@api.function("hipChooseDeviceR0000", "hipChooseDeviceR0600")
def hipChooseDevice(hip: Hip, out: Ptr, wanted: Ptr) -> None:
    require(wanted)
    hip.put(out, "i", 0)  # they are all alike


@api.function("hipGetDevicePropertiesR0000")
def hipGetDeviceProperties(hip: Hip, out: Ptr, ordinal: Int) -> None:
    hip.process.write(out, properties.packed(properties.properties(hip.runtime, ordinal), before_6=True))


@api.function()
def hipGetDevicePropertiesR0600(hip: Hip, out: Ptr, ordinal: Int) -> None:
    hip.process.write(out, properties.packed(properties.properties(hip.runtime, ordinal), before_6=False))


@api.function()
def hipDeviceGetAttribute(hip: Hip, out: Ptr, attribute: Int, ordinal: Int) -> None:
    value = properties.attribute(properties.properties(hip.runtime, ordinal), attribute)
    require(value is not None)
    hip.put(out, "i", value)


def _put_text(hip: Hip, out: int, room: int, text: bytes) -> None:
    require(room > 0)
    hip.process.write(out, text[: room - 1] + b"\0")


@api.function()
def hipDeviceGetName(hip: Hip, out: Ptr, room: Int, ordinal: Int) -> None:
    _put_text(hip, out, room, properties.properties(hip.runtime, ordinal)["name"])


@api.function()
def hipDeviceGetUuid(hip: Hip, out: Ptr, ordinal: Int) -> None:
    hip.process.write(out, properties.properties(hip.runtime, ordinal)["uuid"])


@api.function()
def hipDeviceGetPCIBusId(hip: Hip, out: Ptr, room: Int, ordinal: Int) -> None:
    _put_text(hip, out, room, b"0000:%02x:00.0" % properties.properties(hip.runtime, ordinal)["pciBusID"])


@api.function()
def hipDeviceGetByPCIBusId(hip: Hip, out: Ptr, text: Ptr) -> None:
    found = re.fullmatch(r"0+:0*([1-8]):0+\.0", hip.process.string(text))
    number = int(found[1]) - 1 if found else -1
    require(number in hip.runtime.visible)
    hip.put(out, "i", hip.runtime.visible.index(number))


@api.function()
def hipDeviceComputeCapability(hip: Hip, major: Ptr, minor: Ptr, ordinal: Int) -> None:
    for out, value in zip(
        (major, minor), properties.version(hip.runtime.context(ordinal).device.model), strict=True
    ):
        hip.put(out, "i", value)


@api.function()
def hipDeviceTotalMem(hip: Hip, out: Ptr, ordinal: Int) -> None:
    hip.put(out, "Q", properties.properties(hip.runtime, ordinal)["totalGlobalMem"])


@api.function("hipCtxSynchronize")
def hipDeviceSynchronize(hip: Hip) -> None:
    hip.refuse_unsafe()
    hip.synchronize(hip.context)


@api.function(sited=True)
def hipDeviceReset(hip: Hip) -> None:
    hipDevicePrimaryCtxReset(hip, hip.ordinal)


@api.function(sited=True)
def hipDevicePrimaryCtxReset(hip: Hip, ordinal: Int) -> None:
    context = hip.runtime.context(ordinal)
    with suppress(Status):
        hip.synchronize(context)
    for allocation in list(hip.allocations.all):
        own = allocation.ordinal == ordinal and allocation.kind is not Kind.MAPPED
        if own and hip.session.is_live(allocation.name):
            release(hip, allocation)
    for thing in list(hip.runtime.objects.values()):
        if getattr(thing, "context", None) is context:
            del hip.runtime.objects[thing.handle]
            if hasattr(thing, "engine_stream"):
                thing.engine_stream.close()
    hip.session.state(Loaded).forget(context)
    context.flags = 0
    hip.session.invalidate()


@api.function()
def hipDeviceGetLimit(hip: Hip, out: Ptr, limit: Int) -> None:
    limits = hip.context.limits | {_STACK_LIMIT: hip.context.device.model.stack_size}
    require(limit in limits, Code.UnsupportedLimit)
    hip.put(out, "Q", limits[limit])


@api.function()
def hipDeviceSetLimit(hip: Hip, limit: Int, value: Size) -> None:
    context = hip.context
    if limit == _STACK_LIMIT:
        require(value <= _LARGEST_STACK)
        context.device.engine.model = replace(context.device.model, stack_size=value + -value % 16)
        hip.session.invalidate()
    else:
        require(limit in context.limits, Code.UnsupportedLimit)
        context.limits[limit] = value


@api.function()
def hipSetDeviceFlags(hip: Hip, flags: UInt) -> None:
    require(flags < 32 and flags & 7 in (0, 1, 2, 4))
    hip.context.flags = flags & 7


@api.function("hipCtxGetFlags")
def hipGetDeviceFlags(hip: Hip, out: Ptr) -> None:
    hip.put(out, "I", hip.context.flags)


@api.function("hipDeviceSetSharedMemConfig")
def hipDeviceSetCacheConfig(hip: Hip, preference: UInt) -> None:
    """AMD's devices have nothing to configure, and HIP accepts the hint."""
    require(preference <= 3)


@api.function()
def hipDeviceGetCacheConfig(hip: Hip, out: Ptr) -> None:
    hip.put(out, "i", 0)


@api.function()
def hipDeviceGetSharedMemConfig(hip: Hip, out: Ptr) -> None:
    hip.put(out, "i", 1)  # banks of four bytes


@api.function()
def hipDeviceCanAccessPeer(hip: Hip, out: Ptr, ordinal: Int, peer: Int) -> None:
    hip.put(out, "i", hip.runtime.context(ordinal) is not hip.runtime.context(peer))


@api.function()
def hipDeviceGetP2PAttribute(hip: Hip, out: Ptr, attribute: UInt, ordinal: Int, peer: Int) -> None:
    require(hip.runtime.context(ordinal) is not hip.runtime.context(peer), Code.InvalidDevice)
    require(attribute < 4)
    hip.put(out, "i", attribute in (1, 2))  # access and atomics


@api.function()
def hipDeviceEnablePeerAccess(hip: Hip, peer: Int, flags: UInt) -> None:
    require(not flags)
    require(hip.runtime.context(peer) is not hip.context, Code.InvalidDevice)
    require((hip.ordinal, peer) not in hip.allocations.peers, Code.PeerAccessAlreadyEnabled)
    hip.allocations.peers.add((hip.ordinal, peer))
    hip.allocations.refresh()


@api.function()
def hipDeviceDisablePeerAccess(hip: Hip, peer: Int) -> None:
    require(hip.runtime.context(peer) is not hip.context, Code.InvalidDevice)
    require((hip.ordinal, peer) in hip.allocations.peers, Code.PeerAccessNotEnabled)
    hip.synchronize(hip.context)
    hip.allocations.peers.discard((hip.ordinal, peer))
    hip.allocations.refresh()


# As in HIP, a device has one context, however many are created.


@api.function()
def hipDevicePrimaryCtxRetain(hip: Hip, out: Ptr, ordinal: Int) -> None:
    hip.put(out, "Q", hip.runtime.context(ordinal).handle)


@api.function()
def hipDevicePrimaryCtxRelease(hip: Hip, ordinal: Int) -> None:
    hip.runtime.context(ordinal)


@api.function()
def hipDevicePrimaryCtxGetState(hip: Hip, ordinal: Int, flags: Ptr, active: Ptr) -> None:
    was_active = ordinal in hip.runtime.contexts
    hip.put_any(flags, "I", hip.runtime.context(ordinal).flags)
    hip.put_any(active, "i", was_active)


@api.function()
def hipCtxCreate(hip: Hip, out: Ptr, flags: UInt, ordinal: Int) -> None:
    hipDevicePrimaryCtxRetain(hip, out, ordinal)
    hipCtxPushCurrent(hip, hip.runtime.context(ordinal).handle)


@api.function()
def hipCtxDestroy(hip: Hip, handle: Ptr) -> None:
    if hip.get(Context, handle) is hip.context and hip.pushed:
        hip.select(hip.pushed.pop())


@api.function()
def hipCtxGetCurrent(hip: Hip, out: Ptr) -> None:
    hip.put(out, "Q", hip.context.handle)


@api.function()
def hipCtxSetCurrent(hip: Hip, handle: Ptr) -> None:
    if handle:
        hip.select(hip.get(Context, handle).ordinal)


@api.function()
def hipCtxPushCurrent(hip: Hip, handle: Ptr) -> None:
    ordinal = hip.get(Context, handle).ordinal
    hip.pushed.append(hip.ordinal)
    hip.select(ordinal)


@api.function()
def hipCtxPopCurrent(hip: Hip, out: Ptr) -> None:
    require(hip.pushed, Code.InvalidContext)
    hip.put_any(out, "Q", hip.context.handle)
    hip.select(hip.pushed.pop())
