"""Choosing a device, waiting for it, resetting it, and its limits and flags."""

from contextlib import suppress
from ctypes import c_int, c_size_t, c_uint
from dataclasses import replace

from wavetank.rounding import round_up
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.calls.memory import release
from wavetank.runtime.hip.calls.registry import Loaded
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.enums import (
    BankSize,
    CachePreference,
    DeviceFlags,
    Limit,
    Schedule,
    has_only,
    is_member,
)
from wavetank.runtime.hip.state import ordering
from wavetank.runtime.hip.state.allocations import Kind
from wavetank.runtime.hip.state.capture import refuse_unsafe
from wavetank.runtime.hip.state.context import Resource, Stream
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.table import Int, Out, Ptr, Size, Status, UInt

_STACK_ALIGNMENT = 16
_LARGEST_STACK = 128 * 1024 - _STACK_ALIGNMENT


@api.function(asks=True)
def hipGetDeviceCount(hip: Hip, out: Out) -> None:
    hip.store(out, c_int(len(hip.runtime.visible)))
    hip.runtime.require_device()


@api.function("hipCtxGetDevice", asks=True)
def hipGetDevice(hip: Hip, out: Out) -> None:
    hip.store(out, c_int(hip.ordinal))


@api.function(asks=True)
def hipSetDevice(hip: Hip, ordinal: Int) -> None:
    hip.select(ordinal)


@api.function(asks=True)
def hipDeviceGet(hip: Hip, out: Out, ordinal: Int) -> None:
    hip.store(out, c_int(hip.runtime.context(ordinal).ordinal))


@api.function("hipChooseDeviceR0000", "hipChooseDeviceR0600")
def hipChooseDevice(hip: Hip, out: Ptr, wanted: Ptr) -> None:
    require(wanted)
    hip.store(out, c_int(0))  # they are all alike


@api.function("hipCtxSynchronize")
def hipDeviceSynchronize(hip: Hip) -> None:
    refuse_unsafe(hip)
    ordering.synchronize(hip, hip.context)


@api.function(sited=True)
def hipDeviceReset(hip: Hip) -> None:
    hipDevicePrimaryCtxReset(hip, hip.ordinal)


@api.function(sited=True)
def hipDevicePrimaryCtxReset(hip: Hip, ordinal: Int) -> None:
    context = hip.runtime.context(ordinal)
    with suppress(Status):
        ordering.synchronize(hip, context)
    for allocation in list(hip.allocations.all):
        own = allocation.ordinal == ordinal and allocation.kind is not Kind.MAPPED
        if own and hip.session.is_live(allocation.name):
            release(hip, allocation)
    for thing in list(hip.runtime.objects.values()):
        if isinstance(thing, Resource) and thing.context is context:
            del hip.runtime.objects[thing.handle]
            if isinstance(thing, Stream):
                thing.engine_stream.close()
    hip.session.state(Loaded).forget(context)
    context.flags = 0
    hip.session.invalidate()


@api.function(asks=True)
def hipDeviceGetLimit(hip: Hip, out: Out, limit: Int) -> None:
    limits = {**hip.context.limits, Limit.StackSize: hip.context.device.model.stack_size}
    require(limit in limits, Code.UnsupportedLimit)
    hip.store(out, c_size_t(limits[limit]))


@api.function()
def hipDeviceSetLimit(hip: Hip, limit: Int, value: Size) -> None:
    context = hip.context
    if limit == Limit.StackSize:
        require(value <= _LARGEST_STACK)
        stack_size = round_up(value, _STACK_ALIGNMENT)
        context.device.engine.model = replace(context.device.model, stack_size=stack_size)
    else:
        require(limit in context.limits, Code.UnsupportedLimit)
        context.limits[limit] = value
    hip.session.invalidate()


@api.function()
def hipSetDeviceFlags(hip: Hip, flags: UInt) -> None:
    """Only the way of scheduling is remembered."""
    schedule = flags & DeviceFlags.ScheduleMask.value
    require(has_only(flags, DeviceFlags) and is_member(schedule, Schedule))
    hip.context.flags = schedule
    hip.session.invalidate()


@api.function("hipCtxGetFlags", asks=True)
def hipGetDeviceFlags(hip: Hip, out: Out) -> None:
    hip.store(out, c_uint(hip.context.flags))


@api.function("hipDeviceSetSharedMemConfig")
def hipDeviceSetCacheConfig(hip: Hip, preference: UInt) -> None:
    """AMD's devices have nothing to configure, and HIP accepts the hint."""
    require(is_member(preference, CachePreference))


@api.function(asks=True)
def hipDeviceGetCacheConfig(hip: Hip, out: Out) -> None:
    hip.store(out, c_int(CachePreference.Neither))


@api.function(asks=True)
def hipDeviceGetSharedMemConfig(hip: Hip, out: Out) -> None:
    hip.store(out, c_int(BankSize.FourByte))
