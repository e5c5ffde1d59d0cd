"""Questions about a pointer, and advice on managed memory."""

import itertools
import re
import struct
from typing import Annotated

from wavetank.runtime.hip.allocations import Allocation, Kind
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.devices import wants_5
from wavetank.runtime.hip.state import Hip, Operation
from wavetank.runtime.probes import Probe
from wavetank.runtime.table import Int, Ptr, Size, Status, UInt, by_value

Location = Annotated[bytes, by_value(8)]

_HOST, _DEVICE, _MANAGED = 1, 2, 3  # hipMemoryType; each of the first two is one less in HIP 5
_READ_MOSTLY, _PREFERRED, _ACCESSED_BY, _PREFETCHED, _COHERENCY = 1, 2, 3, 4, 100
_CPU, _NOWHERE = -1, -2


def _lookup(hip: Hip, address: int) -> Allocation | None:
    if not (found := hip.allocations.find(address)) and (loaded := hip.allocations.loaded(address)):
        ordinal, mapping = loaded
        return Allocation(Kind.DEVICE, mapping.start, mapping.size, mapping.host, None, mapping.name, ordinal)
    return found


def _known(hip: Hip, address: int, size: int = 0, code: Code = Code.InvalidValue) -> Allocation:
    allocation = _lookup(hip, address)
    if allocation is None or address + size > allocation.start + allocation.size:
        raise Status(code)
    return allocation


def _memory_type(hip: Hip, allocation: Allocation) -> int:
    if wants_5(hip):
        return (_DEVICE if allocation.on_device else _HOST) - 1
    return _DEVICE if allocation.on_device else _MANAGED if allocation.kind is Kind.MANAGED else _HOST


@api.function(sited=True)
def hipPointerGetAttributes(hip: Hip, out: Ptr, address: Ptr) -> None:
    if found := _lookup(hip, address):
        pointers = address, 0 if found.on_device else address
        managed = found.kind is Kind.MANAGED
        hip.put(out, "2i2QiI", _memory_type(hip, found), found.ordinal, *pointers, managed, found.flags)
    else:
        require(not wants_5(hip))
        hip.put(out, "2i2QiI", 0, _NOWHERE, 0, 0, 0, 0)


@api.function(sited=True)
def hipPointerGetAttribute(hip: Hip, out: Ptr, attribute: Int, address: Ptr) -> None:
    found = _known(hip, address)
    answers = {
        1: ("Q", hip.runtime.context(found.ordinal).handle),
        2: ("I", _memory_type(hip, found)),
        3: ("Q", address),
        4: ("Q", 0 if found.on_device else address),
        6: ("?", True),
        7: ("I", int(re.sub(r"\D", "", found.name) or 0)),
        8: ("I", found.kind is Kind.MANAGED),
        9: ("i", found.ordinal),
        11: ("Q", found.start),
        12: ("Q", found.size),
        13: ("I", True),
        16: ("I", 3 if found.writable else 1),
        17: ("Q", found.pool.handle if found.pool else 0),
    }
    require(1 <= attribute <= max(answers) and not (attribute == 4 and found.on_device))
    if attribute not in answers:
        raise Probe(Code.NotSupported, f"pointer attribute {attribute} is not supported")
    hip.put(out, *answers[attribute])


@api.function(sited=True)
def hipDrvPointerGetAttributes(hip: Hip, count: UInt, attributes: Ptr, outs: Ptr, address: Ptr) -> None:
    require(count)
    for attribute, out in zip(
        hip.process.get(attributes, f"{count}i"), hip.process.get(outs, f"{count}Q"), strict=True
    ):
        hipPointerGetAttribute(hip, out, attribute, address)


@api.function()
def hipMemGetAddressRange(hip: Hip, start: Ptr, size: Ptr, address: Ptr) -> None:
    found = _known(hip, address, code=Code.NotFound)
    hip.put_any(start, "Q", found.start)
    hip.put_any(size, "Q", found.size)


@api.function()
def hipMemPtrGetInfo(hip: Hip, address: Ptr, size: Ptr) -> None:
    hip.put(size, "Q", _known(hip, address).size if address else 0)


@api.function()
def hipHostGetDevicePointer(hip: Hip, out: Ptr, address: Ptr, flags: UInt) -> None:
    require(not flags and not _known(hip, address).on_device)
    hip.put(out, "Q", address)


@api.function()
def hipHostGetFlags(hip: Hip, out: Ptr, address: Ptr) -> None:
    found = _known(hip, address)
    require(not found.on_device)
    hip.put(out, "I", found.flags)


# Managed memory never moves, so advice is only remembered, for the allocation as a whole.


def _location(hip: Hip, ordinal: int) -> int:
    return ordinal if ordinal == _CPU else hip.runtime.context(ordinal).ordinal


@api.function()
def hipMemAdvise(hip: Hip, address: Ptr, size: Size, advice: Int, ordinal: Int) -> None:
    require(size)
    kept = _known(hip, address, size).advice
    if advice in (1, 2):
        kept[_READ_MOSTLY] = advice == 1
    elif advice in (3, 4):
        kept[_PREFERRED] = _location(hip, ordinal) if advice == 3 else _NOWHERE
    elif advice in (5, 6):
        bit = 1 << _location(hip, ordinal) + 1
        kept[_ACCESSED_BY] = kept.get(_ACCESSED_BY, 0) & ~bit | bit * (advice == 5)
    else:
        require(advice in (100, 101))
        kept[_COHERENCY] = advice == 100


@api.function()
def hipMemPrefetchAsync(hip: Hip, address: Ptr, size: Size, ordinal: Int, stream: Ptr) -> None:
    require(size)
    _known(hip, address, size).advice[_PREFETCHED] = _location(hip, ordinal)
    hip.enqueue(hip.stream(stream), Operation())


def _ordinal_of(location: bytes) -> int:
    kind, ordinal = struct.unpack("2i", location)
    require(1 <= kind <= 4)  # a device, or the host in one of three ways
    return ordinal if kind == 1 else _CPU


@api.function()
def hipMemAdvise_v2(hip: Hip, address: Ptr, size: Size, advice: Int, location: Location) -> None:
    hipMemAdvise(hip, address, size, advice, _ordinal_of(location) if advice in (3, 5, 6) else _CPU)


@api.function()
def hipMemPrefetchAsync_v2(
    hip: Hip, address: Ptr, size: Size, location: Location, flags: UInt, stream: Ptr
) -> None:
    require(not flags)
    hipMemPrefetchAsync(hip, address, size, _ordinal_of(location), stream)


@api.function()
def hipStreamAttachMemAsync(hip: Hip, stream: Ptr, address: Ptr, size: Size, flags: UInt) -> None:
    require(_known(hip, address, size).kind is Kind.MANAGED and flags in (1, 2, 4))
    hip.enqueue(hip.stream(stream), Operation())


@api.function()
def hipMemRangeGetAttribute(hip: Hip, out: Ptr, room: Size, attribute: Int, address: Ptr, size: Size) -> None:
    kept = {_READ_MOSTLY: 0, _PREFERRED: _NOWHERE, _ACCESSED_BY: 0, _PREFETCHED: _NOWHERE, _COHERENCY: 0}
    kept |= _known(hip, address, size).advice
    require(size and attribute in kept and 0 < room <= 4096 and not room % 4)
    if attribute == _ACCESSED_BY:
        places = [bit - 1 for bit in range(kept[attribute].bit_length()) if kept[attribute] >> bit & 1]
        values = list(itertools.islice(itertools.chain(places, itertools.repeat(_NOWHERE)), room // 4))
        hip.put(out, f"{len(values)}i", *values)
    else:
        require(room == 4)
        hip.put(out, "i", kept[attribute])


@api.function()
def hipMemRangeGetAttributes(
    hip: Hip, outs: Ptr, rooms: Ptr, attributes: Ptr, count: UInt, address: Ptr, size: Size
) -> None:
    require(count)
    columns = (
        hip.process.get(at, f"{count}{code}") for at, code in ((outs, "Q"), (rooms, "Q"), (attributes, "i"))
    )
    for out, room, attribute in zip(*columns, strict=True):
        hipMemRangeGetAttribute(hip, out, room, attribute, address, size)
