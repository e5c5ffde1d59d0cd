"""Addresses and memory managed apart: hipMemAddressReserve, hipMemCreate and hipMemMap.

A handle owns the bytes, and each hipMemMap is an alias of them inside a reservation. So neighbours are
contiguous, and one handle can be at several addresses. A device sees each run of neighbours to which it has
the same access as one mapping, so that a load may straddle two of them.
"""

from ctypes import c_size_t, c_uint64
from dataclasses import dataclass, field, replace

from wavetank.machine.memory import Mapping, Memory
from wavetank.rounding import round_up
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.calls.memory import new_block
from wavetank.runtime.hip.calls.pools import access_descriptions
from wavetank.runtime.hip.calls.refusals import refuse
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.enums import Protection
from wavetank.runtime.hip.state.allocations import Kind
from wavetank.runtime.hip.state.context import Context
from wavetank.runtime.hip.state.handles import Handle
from wavetank.runtime.hip.state.spans import Piece
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.hip.structs import Pointer, hipMemAllocationProp, hipMemLocation
from wavetank.runtime.linux import PAGE
from wavetank.runtime.memory.aliases import Alias
from wavetank.runtime.memory.arena import Block
from wavetank.runtime.memory.extents import Extents
from wavetank.runtime.session import Session, misuse
from wavetank.runtime.session.misuse import Freed, Frees
from wavetank.runtime.table import Ptr, Size, Status


@dataclass(eq=False)
class Physical(Handle):
    """What hipMemCreate makes."""

    block: Block
    ordinal: int
    name: str


@dataclass(eq=False)
class _Reservation:
    block: Block
    start: int
    size: int
    name: str
    aliases: dict[int, Alias] = field(default_factory=dict)  # by address


class _Virtual:
    """A process's reservations, and what it has given back, by which double frees are known."""

    def __init__(self, session: Session) -> None:
        self.reservations: Extents[_Reservation] = Extents()
        self.freed_reservations = Frees(session)
        self.released: dict[int, Freed] = {}  # by handle
        session.on_end.append(self._close)

    def _close(self) -> None:
        for reservation in self.reservations:
            while reservation.aliases:
                _, alias = reservation.aliases.popitem()
                alias.close(None)


def _reservation(hip: Hip, address: int, size: int) -> _Reservation:
    found = hip.session.state(_Virtual).reservations.find(address)
    if found is None or address + size > found.start + found.size:
        raise Status(Code.InvalidValue, "the range is not inside a reservation")
    return found


def _pieces(hip: Hip, address: int, size: int) -> list[Piece]:
    """Those that make up exactly this range, or none."""
    pieces = []
    end = address + size
    while address < end:
        piece = hip.allocations.find(address)
        if not isinstance(piece, Piece) or piece.start != address:
            return []
        pieces.append(piece)
        address += piece.size
    return pieces if address == end else []


def _allow(hip: Hip, context: Context, pieces: list[Piece], access: int) -> None:
    """Sets one device's access to some neighbours."""
    if all(piece.access.get(context.ordinal, Protection.Denied) == access for piece in pieces):
        return
    context.drain(hip.call)  # a kernel must not see the mappings half changed
    memory = hip.allocations.memories[context.ordinal]
    first = pieces[0]
    end = pieces[-1].start + pieces[-1].size
    # The runs on either side may include some of these pieces, or may now join up with them.
    before, after = _take_out(memory, [first.start - 1, *(piece.start for piece in pieces), end])
    runs = []
    if before:
        runs.append(_part(before, before.start, first.start))
    if access != Protection.Denied:
        writable = access == Protection.ReadWrite
        runs.append(Mapping(first.start, end - first.start, first.host, writable, first.name, first.owner))
    if after:
        runs.append(_part(after, end, after.end))
    for mapping in _joined(runs):
        memory.add(mapping)
    for piece in pieces:
        piece.access[context.ordinal] = access


def _take_out(memory: Memory, addresses: list[int]) -> tuple[Mapping | None, Mapping | None]:
    """Removes the mappings at these addresses, and gives those that were at the first and the last."""
    found = [memory.at(address) for address in addresses]
    for mapping in dict.fromkeys(filter(None, found)):
        memory.remove(mapping)
    return found[0], found[-1]


def _part(mapping: Mapping, start: int, end: int) -> Mapping:
    host = mapping.host + start - mapping.start
    return Mapping(start, end - start, host, mapping.writable, mapping.name, mapping.owner)


def _joined(runs: list[Mapping]) -> list[Mapping]:
    """Merges neighbours that have the same access."""
    joined: list[Mapping] = []
    for run in runs:
        if joined and joined[-1].end == run.start and joined[-1].writable == run.writable:
            joined[-1] = replace(joined[-1], size=joined[-1].size + run.size)
        else:
            joined.append(run)
    return joined


@api.function()
def hipMemGetAllocationGranularity(hip: Hip, out: Ptr, properties: Ptr) -> None:
    require(properties)
    hip.store(out, c_size_t(PAGE))


@api.function(sited=True)
def hipMemAddressReserve(hip: Hip, out: Ptr, size: Size, alignment: Size) -> None:
    require(out and size and not size % PAGE)
    require(alignment.bit_count() <= 1)  # a power of two, or zero for any
    block = new_block(hip, size + alignment)
    start = round_up(block.address, alignment or 1)
    name = hip.session.allocated(hip.call.site, size, may_leak=False)
    hip.session.state(_Virtual).reservations.add(_Reservation(block, start, size, name))
    hip.store(out, Pointer(start))


@api.function(sited=True)
def hipMemAddressFree(hip: Hip, address: Ptr, size: Size) -> None:
    require(address and size)
    state = hip.session.state(_Virtual)
    reservation = state.reservations.find(address)
    if reservation is None or reservation.start != address:
        raise refuse(hip, misuse.bad_free(address, reservation, state.freed_reservations))
    if size != reservation.size:
        raise refuse(hip, misuse.wrong_size(reservation, size))
    require(not reservation.aliases, reason="memory is still mapped in the range")
    state.reservations.remove(reservation)
    state.freed_reservations.add(reservation, hip.call.site)


@api.function(sited=True)
def hipMemCreate(hip: Hip, out: Ptr, size: Size, properties: Ptr) -> None:
    require(out and size and not size % PAGE)
    require(size <= hip.session.settings.capacity, Code.OutOfMemory)
    context = hip.runtime.context(hip.load(hipMemAllocationProp, properties).location.id)
    hip.create(
        out, Physical(new_block(hip, size), context.ordinal, hip.session.allocated(hip.call.site, size))
    )


@api.function(sited=True)
def hipMemRelease(hip: Hip, handle: Ptr) -> None:
    require(handle)
    released = hip.session.state(_Virtual).released
    if handle in released:
        raise refuse(hip, misuse.double_free(released[handle]))
    if not isinstance(hip.runtime.objects.get(handle), Physical):
        raise refuse(hip, misuse.bad_handle(handle))
    physical = hip.destroy(Physical, handle)
    hip.session.freed(physical.name)
    released[handle] = Freed(0, physical.block.size, physical.name, hip.call.site)


@api.function(sited=True)
def hipMemMap(hip: Hip, address: Ptr, size: Size, offset: Size, handle: Ptr, clients_mremap: Ptr) -> None:
    physical = hip.get(Physical, handle)
    reservation = _reservation(hip, address, size)
    require(0 < size <= physical.block.size and not (offset or size % PAGE or address % PAGE))
    require(not hip.allocations.find(address, size), reason="part of the range is mapped already")
    reservation.aliases[address] = Alias(hip.call, clients_mremap, physical.block, address, size)
    piece = Piece(Kind.MAPPED, address, size, address, reservation.block, physical.name, physical.ordinal)
    hip.allocations.add(piece)
    hip.session.state(Frees).forget(piece)


@api.function(sited=True)
def hipMemUnmap(hip: Hip, address: Ptr, size: Size) -> None:
    require(address and size)
    frees = hip.session.state(Frees)
    pieces = _pieces(hip, address, size)
    if not pieces:
        raise refuse(hip, _why_not_mapped(hip, address, size))
    for context in list(hip.runtime.contexts.values()):
        context.drain(hip.call)
        _allow(hip, context, pieces, Protection.Denied)
    aliases = _reservation(hip, address, size).aliases
    for piece in pieces:
        hip.allocations.remove(piece)
        frees.add(piece, hip.call.site)
        aliases.pop(piece.start).close(hip.call)


def _why_not_mapped(hip: Hip, address: int, size: int) -> misuse.Misuse:
    first = hip.allocations.find(address)
    if first is None or first.start != address:
        return misuse.bad_free(address, first, hip.session.state(Frees))
    if first.kind is not Kind.MAPPED:
        return misuse.wrong_kind(first, first.kind.value)
    return misuse.wrong_size(first, size)


@api.function(sited=True)
def hipMemSetAccess(hip: Hip, address: Ptr, size: Size, descriptions: Ptr, count: Size) -> None:
    pieces = _pieces(hip, address, size)
    require(pieces, reason="the range is not whole mappings")
    for context, access in access_descriptions(hip, descriptions, count):
        _allow(hip, context, pieces, access)


@api.function(sited=True)
def hipMemGetAccess(hip: Hip, out: Ptr, location: Ptr, address: Ptr) -> None:
    piece = hip.allocations.find(address)
    if not isinstance(piece, Piece):
        raise Status(Code.InvalidValue)
    ordinal = hip.load(hipMemLocation, location).id
    hip.store(out, c_uint64(piece.access.get(ordinal, Protection.Denied)))
