"""The driver API's contexts. As in HIP, a device has one, however many are created."""

from ctypes import c_int, c_uint

from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.state.context import Context
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.hip.structs import Pointer
from wavetank.runtime.table import Int, Out, Ptr, UInt


@api.function()
def hipDevicePrimaryCtxRetain(hip: Hip, out: Ptr, ordinal: Int) -> None:
    hip.store(out, Pointer(hip.runtime.context(ordinal).handle))


@api.function()
def hipDevicePrimaryCtxRelease(hip: Hip, ordinal: Int) -> None:
    hip.runtime.context(ordinal)


@api.function()
def hipDevicePrimaryCtxGetState(hip: Hip, ordinal: Int, flags: Ptr, active: Ptr) -> None:
    was_active = ordinal in hip.runtime.contexts
    hip.store_if_wanted(flags, c_uint(hip.runtime.context(ordinal).flags))
    hip.store_if_wanted(active, c_int(was_active))


@api.function()
def hipCtxCreate(hip: Hip, out: Ptr, flags: UInt, ordinal: Int) -> None:
    hipDevicePrimaryCtxRetain(hip, out, ordinal)
    hipCtxPushCurrent(hip, hip.runtime.context(ordinal).handle)


@api.function()
def hipCtxDestroy(hip: Hip, handle: Ptr) -> None:
    if hip.get(Context, handle) is hip.context and hip.pushed:
        hip.select(hip.pushed.pop())


@api.function(asks=True)
def hipCtxGetCurrent(hip: Hip, out: Out) -> None:
    hip.store(out, Pointer(hip.context.handle))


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
    hip.store_if_wanted(out, Pointer(hip.context.handle))
    hip.select(hip.pushed.pop())
