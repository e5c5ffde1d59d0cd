"""Works out which bytes of one lane's access exist, and moves only those.

These routines take the access's size as an argument, so every kind of access shares them. A set of bytes is
a mask, with bit 0 for the byte at the access's address.
"""

import ctypes
from ctypes import Structure, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass

from wavetank.jit.records import Failure, Record
from wavetank.jit.routines.library import Body, generates
from wavetank.jit.routines.regions import FindRegion, region_at
from wavetank.lanes import U8, U16, U32, U64, Value, constant, maximum, minimum, saturating_sub, select
from wavetank.semantics.wave import Routine

PAGE = 4096  # the least that hardware maps


class Reach(Structure):
    _fields_ = [
        ("host", c_void_p),  # where the first byte is, or would be
        ("address", c_uint64),
        ("present", c_uint64),  # the bytes that are in the allocation. No others may be touched on the host
        ("owned", c_uint64),  # those of them that are not between the elements of a strided view
        ("room", c_uint64),  # at least this many bytes from the address on are owned
        ("filler", c_uint32),  # what a dword outside the allocation reads as
        ("failure", c_uint32),  # 0 if there is nothing to report
    ]


class Axis(Structure):
    """An entry of a region's `views`, which machine.views lays out."""

    _fields_ = [("stride", c_uint64), ("count", c_uint64)]


def new_reach(f: Body) -> Record:
    return Record(f, f.allocate(ctypes.sizeof(Reach)), Reach)


def first_bytes(count: Value) -> Value:
    """The set of an access's first `count` bytes."""
    return select(count >= 64, -1, (1 << count) - 1)


@dataclass(frozen=True)
class Survey(Routine):
    """Fills in a `Reach`, from a global access's U64 address and size. Returns 1 if hardware may fault."""

    writes: bool


@generates(Survey)
def _survey(f: Body, survey: Survey, address: Value, size: Value, out: Value) -> None:
    reach = Record(f, out, Reach)
    dispatch = f.wave.follow("dispatch")
    region = region_at(f, address)
    # Failing a region with the first byte, take one with any byte of the access, or else of its page.
    for first, length in ((address, size), (address & -PAGE, constant(PAGE, U64))):
        with f.when(region.size == 0):
            f.run_unobserved(FindRegion(), first, length, region.place)
    start, end = region.start, region.start + region.size
    present = first_bytes(minimum(saturating_sub(end, address), size))
    present &= ~first_bytes(saturating_sub(start, address))
    reach.host = region.host + (address - start)
    reach.address = address
    reach.present = reach.owned = present
    reach.room = 0
    reach.filler = dispatch.pattern
    reach.failure = 0

    fast_size = region.fast_writable_size if survey.writes else region.fast_size
    with f.when((region.views.to(U64) != 0) & (fast_size == 0)):
        _hold_against_views(f, reach, region.views, address - start, size)
        # A load that has any of the view's bytes may have been widened.
        in_gap = reach.owned != present if survey.writes else reach.owned == 0
        with f.when(in_gap):
            reach.failure = Failure.GAP_STORE if survey.writes else Failure.GAP_LOAD
    with f.when(present != first_bytes(size)):
        reach.failure = select(
            start == dispatch.kernarg, constant(Failure.KERNARG_OVERRUN, U32), Failure.OVERRUN
        )

    # Hardware maps whole pages, so it survives an access that stays in those of the allocation.
    pages = (end + PAGE - 1 & -PAGE) - (start & -PAGE)
    within = address - (start & -PAGE)
    allowed = (region.writable_size if survey.writes else region.size) != 0
    f.leave((~allowed | (within >= pages) | (within + size > pages)).to(U32))


def _hold_against_views(f: Body, reach: Record, views: Value, offset: Value, size: Value) -> None:
    """Sets `owned` and `room`, stepping over each run of a view's bytes at once and over gaps by the byte."""
    owned = f.variable(constant(0, U64))
    byte = f.variable(constant(0, U64))
    with f.loop() as runs:
        first = byte.get()
        f.go_if(first >= size, runs.end)
        room = _room_in_views(f, views, offset + first)
        with f.when(first == 0):
            reach.room = room
        owned.set(owned.get() | first_bytes(first + room) & ~first_bytes(first))
        byte.set(first + maximum(room, 1))
    reach.owned = owned.get() & reach.present


def _room_in_views(f: Body, views: Value, offset: Value) -> Value:
    """The bytes from an offset to the end of a run of elements that has it, or 0 if none does."""
    room = f.variable(constant(0, U64))
    entry = f.variable(views)

    def take() -> Record:
        place = entry.get()
        entry.set(place + ctypes.sizeof(Axis))
        return Record(f, place, Axis)

    with f.loop() as each_view:
        head = take()
        f.go_if(head.count == 0, each_view.end)
        rest = f.variable(offset - head.stride)  # huge, if the view starts later
        with f.count(head.count.to(U32) - 1):
            axis = take()
            rest.set(rest.get() - minimum(rest.get() // axis.stride, axis.count - 1) * axis.stride)
        room.set(saturating_sub(take().count, rest.get()))
        f.go_if(room.get() != 0, each_view.end)
    return room.get()


@dataclass(frozen=True)
class Fetch(Routine):
    """Takes a `Reach`, a U32 size and a place. Copies the bytes there, with filler for those not present."""


@generates(Fetch)
def _fetch(f: Body, _: Fetch, place: Value, size: Value, copy: Value) -> None:
    reach = Record(f, place, Reach)
    host = reach.host
    present = reach.present
    with f.count(size) as byte:
        f.store(copy + byte, (reach.filler >> (reach.address.to(U32) + byte) * 8).to(U8))
        with f.when(present.bit(byte)):
            f.store(copy + byte, f.load(host + byte, U8))
    with f.count(size, 2) as byte, f.when(present.field(byte, 2) == 3):
        # Again in pairs, so that an atomic never sees half of another thread's update to a short.
        f.store(copy + byte, f.load(host + byte, U16, volatile=True))


@dataclass(frozen=True)
class Commit(Routine):
    """Takes a `Reach`, a U32 size and a copy of the bytes. Writes those that are owned."""


@generates(Commit)
def _commit(f: Body, _: Commit, place: Value, size: Value, copy: Value) -> None:
    reach = Record(f, place, Reach)
    with f.count(size) as byte, f.when(reach.owned.bit(byte)):
        f.store(reach.host + byte, f.load(copy + byte, U8))


@dataclass(frozen=True)
class Exchange(Routine):
    """`Commit` for an atomic. It also takes the bytes as they were fetched, and returns 1 if they are stale.

    What was widened is a byte or a short, so it is enough that the first short to change does so atomically.
    """


@generates(Exchange)
def _exchange(f: Body, _: Exchange, place: Value, size: Value, after: Value, before: Value) -> None:
    reach = Record(f, place, Reach)
    with f.count(size) as byte, f.when(~reach.owned.bit(byte)):
        f.store(after + byte, f.load(before + byte, U8))
    changed = f.variable(constant(0, U32))
    with f.count(size, 2) as pair, f.when(f.load(before + pair, U16) != f.load(after + pair, U16)):
        # Both bytes of the short may exist, or only its lower or its upper one.
        for present, first, type in ((0b11, 0, U16), (0b01, 0, U8), (0b10, 1, U8)):
            with f.when(reach.present.field(pair, 2) == present):
                host = reach.host + pair + first
                byte = pair + first
                old, new = f.load(before + byte, type), f.load(after + byte, type)
                with f.when(f.compare_and_swap(host, old, new) != old):
                    with f.when(changed.get() == 0):
                        f.leave(1)
                    f.store(host, new)
        changed.set(1)
