"""Advice on managed memory. That never moves, so advice is only remembered, for the allocation as a whole."""

from ctypes import c_int, c_uint64, sizeof

from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.calls.pointers import containing
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.enums import (
    Advise,
    Attach,
    Coherency,
    DeviceId,
    LocationType,
    RangeAttribute,
    is_member,
)
from wavetank.runtime.hip.state import ordering
from wavetank.runtime.hip.state.allocations import Kind
from wavetank.runtime.hip.state.operation import Operation
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.hip.structs import LocationBytes, Pointer, hipMemLocation
from wavetank.runtime.table import Int, Ptr, Size, Status, UInt

_MOST_ROOM = 4096  # bytes, for one attribute's answer
_NAMES_A_PLACE = (Advise.SetPreferredLocation, Advise.SetAccessedBy, Advise.UnsetAccessedBy)


def _place(hip: Hip, ordinal: int) -> int:
    """Refuses what is neither the host nor a device."""
    return ordinal if ordinal == DeviceId.Cpu else hip.runtime.context(ordinal).ordinal


def _ordinal_of(location_bytes: bytes) -> int:
    location = hipMemLocation.from_buffer_copy(location_bytes)
    require(is_member(location.type, LocationType))
    return int(location.id) if location.type == LocationType.Device else DeviceId.Cpu


@api.function()
def hipMemAdvise(hip: Hip, address: Ptr, size: Size, advice: Int, ordinal: Int) -> None:
    require(size)
    kept = containing(hip, address, size).advice
    match advice:
        case Advise.SetReadMostly:
            kept.read_mostly = True
        case Advise.UnsetReadMostly:
            kept.read_mostly = False
        case Advise.SetPreferredLocation:
            kept.preferred = _place(hip, ordinal)
        case Advise.UnsetPreferredLocation:
            kept.preferred = DeviceId.Invalid
        case Advise.SetAccessedBy:
            kept.accessed_by |= {_place(hip, ordinal)}
        case Advise.UnsetAccessedBy:
            kept.accessed_by -= {_place(hip, ordinal)}
        case Advise.SetCoarseGrain:
            kept.coherency = Coherency.CoarseGrain
        case Advise.UnsetCoarseGrain:
            kept.coherency = Coherency.FineGrain
        case _:
            raise Status(Code.InvalidValue)


@api.function()
def hipMemAdvise_v2(hip: Hip, address: Ptr, size: Size, advice: Int, location: LocationBytes) -> None:
    ordinal = _ordinal_of(location) if advice in _NAMES_A_PLACE else DeviceId.Cpu
    hipMemAdvise(hip, address, size, advice, ordinal)


@api.function()
def hipMemPrefetchAsync(hip: Hip, address: Ptr, size: Size, ordinal: Int, stream: Ptr) -> None:
    require(size)
    containing(hip, address, size).advice.prefetched = _place(hip, ordinal)
    ordering.enqueue(hip, hip.stream(stream), Operation())


@api.function()
def hipMemPrefetchAsync_v2(
    hip: Hip, address: Ptr, size: Size, location: LocationBytes, flags: UInt, stream: Ptr
) -> None:
    require(not flags)
    hipMemPrefetchAsync(hip, address, size, _ordinal_of(location), stream)


@api.function()
def hipStreamAttachMemAsync(hip: Hip, stream: Ptr, address: Ptr, size: Size, flags: UInt) -> None:
    require(containing(hip, address, size).kind is Kind.MANAGED and is_member(flags, Attach))
    ordering.enqueue(hip, hip.stream(stream), Operation())


@api.function()
def hipMemRangeGetAttribute(hip: Hip, out: Ptr, room: Size, attribute: Int, address: Ptr, size: Size) -> None:
    kept = containing(hip, address, size).advice
    count, spare = divmod(room, sizeof(c_int))
    require(size and 0 < room <= _MOST_ROOM and not spare)
    if attribute == RangeAttribute.AccessedBy:
        places = sorted(kept.accessed_by)[:count]
        hip.store_integers(c_int, out, places + [DeviceId.Invalid] * (count - len(places)))
        return
    answers: dict[int, int] = {
        RangeAttribute.ReadMostly: kept.read_mostly,
        RangeAttribute.PreferredLocation: kept.preferred,
        RangeAttribute.LastPrefetchLocation: kept.prefetched,
        RangeAttribute.CoherencyMode: kept.coherency,
    }
    require(attribute in answers and count == 1)
    hip.store(out, c_int(answers[attribute]))


@api.function()
def hipMemRangeGetAttributes(
    hip: Hip, outs: Ptr, rooms: Ptr, attributes: Ptr, count: UInt, address: Ptr, size: Size
) -> None:
    require(count)
    queries = zip(
        hip.load_integers(Pointer, outs, count),
        hip.load_integers(c_uint64, rooms, count),
        hip.load_integers(c_int, attributes, count),
        strict=True,
    )
    for out, room, attribute in queries:
        hipMemRangeGetAttribute(hip, out, room, attribute, address, size)
