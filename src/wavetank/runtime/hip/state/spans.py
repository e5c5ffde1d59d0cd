"""Finds the memory on one side of a copy or fill, and checks that the copy may use it.

An address is in an allocation, in memory that the machine mapped (variables and the kernels' heap), or else
in the program's ordinary memory, which only the operating system can check.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from wavetank.runtime.hip.enums import Protection
from wavetank.runtime.hip.state.allocations import Allocation
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.memory import arena
from wavetank.runtime.memory.extents import Extent, Extents
from wavetank.runtime.session import Session, misuse
from wavetank.runtime.session.misuse import Access, Frees


class Span(NamedTuple):
    address: int
    host: int = 0  # where this process sees it; 0 for the client's ordinary memory
    owner: object = None  # keeps it alive
    ordinal: int | None = None  # of the device that holds it; None for the host


@dataclass(eq=False)
class Piece(Allocation):
    """What one hipMemMap has mapped. A copy may run on from one into its neighbour."""

    access: dict[int, int] = field(default_factory=dict)  # each device's Protection, by ordinal


class Variable(NamedTuple):
    start: int
    size: int
    name: str


class Variables(Extents[Variable]):
    """The device variables whose addresses HIP has looked up. Each bounds a copy, as an allocation does."""

    def __init__(self, session: Session) -> None:
        super().__init__()


def locate(hip: Hip, access: Access) -> Span:
    """Where the bytes are now. Raises `Misuse`. A stream may call it, on any thread."""
    address = access.address
    if allocation := hip.allocations.find(address):
        return _in_allocation(hip, access, allocation)
    if loaded := hip.allocations.loaded(address):
        ordinal, mapping = loaded
        _check_size(access, hip.session.state(Variables).find(address) or mapping)
        return Span(address, mapping.host + address - mapping.start, mapping.owner, ordinal)
    if arena.at(address):
        raise misuse.stray(access, hip.session.state(Frees), list(hip.allocations.all))
    return Span(address)


def locate_for_call(hip: Hip, access: Access, *, in_graph: bool = False) -> Span:
    """Where the bytes will be when a stream comes to the work that the host asks for now."""
    allocation = allocation_for_call(hip, access.address)
    if allocation is None:
        return locate(hip, access)
    freed = hip.session.state(Frees).of(allocation)
    if freed and not (in_graph and allocation in hip.runtime.graph_memory):
        raise misuse.after_free(access, freed)
    return _in_allocation(hip, access, allocation)


def allocation_for_call(hip: Hip, address: int) -> Allocation | None:
    """A graph's memory comes and goes as its launches run, so it is found even while it is gone."""
    found = hip.allocations.find(address)
    if found or not arena.at(address):
        return found
    return next((each for each in hip.runtime.graph_memory if 0 <= address - each.start < each.size), None)


def _in_allocation(hip: Hip, access: Access, allocation: Allocation) -> Span:
    if isinstance(allocation, Piece):
        _check_pieces(hip, access, allocation)
    else:
        _check_size(access, allocation)
        if access.writes and not allocation.writable:
            raise misuse.read_only(access, allocation)
    host = allocation.host + access.address - allocation.start
    return Span(access.address, host, allocation.owner, allocation.ordinal if allocation.on_device else None)


def _check_size(access: Access, extent: Extent) -> None:
    if access.address + access.size > extent.start + extent.size:
        raise misuse.overrun(access, extent)


def _check_pieces(hip: Hip, access: Access, piece: Piece) -> None:
    """HIP chooses which device does a copy, so any device's access will do."""
    while True:
        allowed = max(piece.access.values(), default=Protection.Denied)
        if allowed == Protection.Denied:
            raise misuse.not_accessible(access, piece)
        if access.writes and allowed != Protection.ReadWrite:
            raise misuse.read_only(access, piece)
        if access.address + access.size <= piece.start + piece.size:
            return
        neighbour = hip.allocations.find(piece.start + piece.size)
        if not isinstance(neighbour, Piece):
            raise misuse.overrun(access, piece)
        piece = neighbour
