"""hipMemcpy and its relations.

Each function above the calls makes a `Copy` from one way of describing it. Graphs' nodes use them too.
"""

from ctypes import c_size_t, c_uint64

from wavetank.rules.memory import MEMORY_COPY_OUT_OF_BOUNDS
from wavetank.runtime.hip import hip5
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.calls import registry
from wavetank.runtime.hip.calls.refusals import refuse, unless_handled
from wavetank.runtime.hip.calls.transfers import (
    Box,
    Copy,
    Side,
    check_pitch,
    define_transfer,
    misshapen,
    run_transfer,
)
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.enums import MemcpyKind, MemoryType
from wavetank.runtime.hip.state.thread import LONGEST_ARRAY, Hip
from wavetank.runtime.hip.structs import (
    HIP_MEMCPY3D,
    hip_Memcpy2D,
    hipMemcpy3DParms,
    hipMemcpy3DPeerParms,
    hipPitchedPtr,
    hipPos,
)
from wavetank.runtime.probes import Probe
from wavetank.runtime.session import misuse
from wavetank.runtime.session.misuse import Access
from wavetank.runtime.table import Int, Ptr, Size

_KINDS = frozenset(MemcpyKind)


def _copy(to: Side, origin: Side, box: Box, kind: int = MemcpyKind.Default) -> Copy:
    require(kind in _KINDS, Code.InvalidMemcpyDirection)
    return Copy(box, to, origin, kind)


def copy_1d(hip: Hip, to: Ptr, origin: Ptr, size: Size, kind: Int) -> Copy:
    return _copy(Side(to), Side(origin), Box(size), kind)


def _copy_directed(hip: Hip, to: Ptr, origin: Ptr, size: Size) -> Copy:
    """The call's name states a direction, but the pointers decide it."""
    return _copy(Side(to), Side(origin), Box(size))


def _copy_peer(hip: Hip, to: Ptr, to_device: Int, origin: Ptr, origin_device: Int, size: Size) -> Copy:
    hip.runtime.context(to_device)
    hip.runtime.context(origin_device)
    return _copy(Side(to), Side(origin), Box(size))


def _copy_2d(
    hip: Hip, to: Ptr, to_pitch: Size, origin: Ptr, pitch: Size, width: Size, height: Size, kind: Int
) -> Copy:
    check_pitch(hip, width, min(to_pitch, pitch))
    return _copy(Side(to, to_pitch), Side(origin, pitch), Box(width, height), kind)


def _refuse_array(used: object) -> None:
    require(not used, Code.NotSupported, "arrays are not supported")


def _side_3d(pointer: hipPitchedPtr, position: hipPos) -> Side:
    return Side(pointer.ptr, pointer.pitch, pointer.ysize).moved(position.x, position.y, position.z)


def _between_pitched(copy: hipMemcpy3DParms | hipMemcpy3DPeerParms, kind: int) -> Copy:
    _refuse_array(copy.dstArray or copy.srcArray)
    box = Box(copy.extent.width, copy.extent.height, copy.extent.depth)
    return _copy(_side_3d(copy.dstPtr, copy.dstPos), _side_3d(copy.srcPtr, copy.srcPos), box, kind)


def copy_3d(hip: Hip, parameters: Ptr) -> Copy:
    copy = hip.load(hipMemcpy3DParms, parameters)
    for pointer, position in ((copy.srcPtr, copy.srcPos), (copy.dstPtr, copy.dstPos)):
        row_end = position.x + copy.extent.width
        if position.x and row_end > pointer.pitch:
            message = f"each row ends at byte {row_end:,}, but the pitch is {pointer.pitch:,}"
            raise misshapen(hip, message, Code.InvalidValue)
    return _between_pitched(copy, copy.kind)


def _copy_3d_peer(hip: Hip, parameters: Ptr) -> Copy:
    copy = hip.load(hipMemcpy3DPeerParms, parameters)
    hip.runtime.context(copy.srcDevice)
    hip.runtime.context(copy.dstDevice)
    return _between_pitched(copy, MemcpyKind.Default)


def _driver_address(memory_type: int, host: int, device: int) -> int:
    """HIP 5's number for the device is now the host's, so the other pointer is taken if this one is null."""
    _refuse_array(memory_type == MemoryType.Array)
    return (host or device) if memory_type <= MemoryType.Host else (device or host)


def _driver_2d(hip: Hip, parameters: Ptr) -> Copy:
    copy = hip.load(hip_Memcpy2D, parameters)
    box = Box(copy.WidthInBytes, copy.Height)
    to = Side(_driver_address(copy.dstMemoryType, copy.dstHost, copy.dstDevice), copy.dstPitch or box.width)
    origin = Side(
        _driver_address(copy.srcMemoryType, copy.srcHost, copy.srcDevice), copy.srcPitch or box.width
    )
    return _copy(to.moved(copy.dstXInBytes, copy.dstY), origin.moved(copy.srcXInBytes, copy.srcY), box)


def driver_3d(hip: Hip, parameters: Ptr) -> Copy:
    copy = hip.load(hip5.HIP_MEMCPY3D if hip5.is_caller(hip.call) else HIP_MEMCPY3D, parameters)
    box = Box(copy.WidthInBytes, copy.Height, copy.Depth)
    to = Side(
        _driver_address(copy.dstMemoryType, copy.dstHost, copy.dstDevice),
        copy.dstPitch or box.width,
        copy.dstHeight or box.height,
    ).moved(copy.dstXInBytes, copy.dstY, copy.dstZ)
    origin = Side(
        _driver_address(copy.srcMemoryType, copy.srcHost, copy.srcDevice),
        copy.srcPitch or box.width,
        copy.srcHeight or box.height,
    ).moved(copy.srcXInBytes, copy.srcY, copy.srcZ)
    return _copy(to, origin, box)


def _in_variable(hip: Hip, symbol: int, size: int, offset: int, *, writes: bool) -> int:
    """The address of these bytes of a device variable."""
    try:
        found = registry.variable(hip, symbol, needed=True)
    except Probe as refusal:
        finding = MEMORY_COPY_OUT_OF_BOUNDS.finding(
            refusal.hint, "pass the variable itself, not its name or address"
        )
        raise unless_handled(hip, [finding], refusal.code) from None
    if offset + size > found.size:
        raise refuse(hip, misuse.overrun(Access(found.start + offset, size, writes), found))
    return found.start + offset


def to_symbol(hip: Hip, symbol: Ptr, origin: Ptr, size: Size, offset: Size, kind: Int) -> Copy:
    require(kind not in (MemcpyKind.HostToHost, MemcpyKind.DeviceToHost), Code.InvalidMemcpyDirection)
    return copy_1d(hip, _in_variable(hip, symbol, size, offset, writes=True), origin, size, kind)


def from_symbol(hip: Hip, to: Ptr, symbol: Ptr, size: Size, offset: Size, kind: Int) -> Copy:
    require(kind not in (MemcpyKind.HostToHost, MemcpyKind.HostToDevice), Code.InvalidMemcpyDirection)
    return copy_1d(hip, to, _in_variable(hip, symbol, size, offset, writes=False), size, kind)


define_transfer("hipMemcpy", "hipMemcpyAsync", copy_1d)
define_transfer("hipMemcpyHtoD", "hipMemcpyHtoDAsync", _copy_directed)
define_transfer("hipMemcpyDtoH", "hipMemcpyDtoHAsync", _copy_directed)
define_transfer("hipMemcpyDtoD", "hipMemcpyDtoDAsync", _copy_directed)
define_transfer("hipMemcpyPeer", "hipMemcpyPeerAsync", _copy_peer)
define_transfer("hipMemcpy2D", "hipMemcpy2DAsync", _copy_2d)
define_transfer("hipMemcpy3D", "hipMemcpy3DAsync", copy_3d)
define_transfer("hipMemcpy3DPeer", "hipMemcpy3DPeerAsync", _copy_3d_peer)
define_transfer("hipMemcpyParam2D", "hipMemcpyParam2DAsync", _driver_2d)
define_transfer("hipDrvMemcpy3D", "hipDrvMemcpy3DAsync", driver_3d)
define_transfer("hipMemcpyToSymbol", "hipMemcpyToSymbolAsync", to_symbol)
define_transfer("hipMemcpyFromSymbol", "hipMemcpyFromSymbolAsync", from_symbol)


@api.function(sited=True)
def hipMemcpyWithStream(hip: Hip, to: Ptr, origin: Ptr, size: Size, kind: Int, stream: Ptr) -> None:
    run_transfer(hip, copy_1d(hip, to, origin, size, kind), stream, synchronous=True)


@api.function(sited=True)
def hipDrvMemcpy2DUnaligned(hip: Hip, parameters: Ptr) -> None:
    run_transfer(hip, _driver_2d(hip, parameters), 0, synchronous=True)


@api.function(sited=True)
def hipMemcpyBatchAsync(
    hip: Hip,
    targets: Ptr,
    sources: Ptr,
    sizes: Ptr,
    count: Size,
    hints: Ptr,
    starts: Ptr,
    hint_count: Size,
    failed: Ptr,
    stream: Ptr,
) -> None:
    """`failed` gets the index of the copy that is refused, or SIZE_MAX."""
    require(0 < count < LONGEST_ARRAY)
    columns = [hip.load_integers(c_uint64, address, count) for address in (targets, sources, sizes)]
    for index, (to, origin, size) in enumerate(zip(*columns, strict=True)):
        hip.store_if_wanted(failed, c_size_t(index))
        run_transfer(hip, _copy_directed(hip, to, origin, size), stream, synchronous=False)
    hip.store_if_wanted(failed, c_size_t(-1))
