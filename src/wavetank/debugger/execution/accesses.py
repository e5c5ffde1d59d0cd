"""The native code that the debugger puts before memory accesses.

Before a store to global memory, it saves the page in a ring, once between two snapshots, so that the store
can be undone. Before any access, it looks for watched addresses.
"""

import ctypes
from ctypes import Structure, c_uint8, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass

from wavetank.jit.records import Record, fields
from wavetank.jit.routines.library import Body, generates
from wavetank.jit.routines.regions import region_at
from wavetank.jit.routines.transfer import each_lane
from wavetank.jit.stops import request_stop, stops_of
from wavetank.jit.vectors import every, mask_of
from wavetank.lanes import U32, U64, Value, maximum, minimum, select, trailing_zeros
from wavetank.semantics.access import Access, Space
from wavetank.semantics.addresses import SCRATCH_BASE
from wavetank.semantics.state import Scope, State
from wavetank.semantics.wave import Routine

PAGE = 1 << 10  # bytes of global memory that are saved together
_SEEN = 1 << 14  # slots that remember which pages have been saved
SPACES = (Space.GLOBAL, Space.LDS, Space.PRIVATE)


class Range(Structure):
    """Watched addresses, and what has touched them."""

    _fields_ = [
        *fields(c_uint64, "start size first_wave waves"),  # only those waves' accesses count
        *fields(c_uint64, "lanes wave"),
        *fields(c_uint32, "space reads writes pc wrote"),
    ]


class SavedPage(Structure):
    _fields_ = [("host", c_void_p), ("size", c_uint64), ("padding", c_uint8 * 48), ("data", c_uint8 * PAGE)]


class Log(Structure):
    """One for all the dispatches that are being debugged."""

    _fields_ = [
        ("ring", c_void_p),
        ("ring_size", c_uint64),  # in pages
        ("head", c_uint64),  # pages saved so far
        ("head_limit", c_uint64),  # at which the run pauses, so that the ring does not lap a snapshot unseen
        ("epoch", c_uint64),  # changes with each snapshot, and so makes `seen` out of date
        ("ranges", c_void_p),
        ("range_count", c_uint32),
        ("seen", c_uint64 * _SEEN),
    ]


class _LogPointer(Structure):
    _fields_ = [("log", c_void_p)]


LOG = State(_LogPointer, Scope.DISPATCH)


def _log(f: Body) -> Record:
    return Record(f, f.state(LOG).log, Log)


def save_pages(f: Body, size: int, base: Value, mask: Value, offsets: Value) -> None:
    first = f.load(offsets + trailing_zeros(mask) * 4, U32)
    last = f.load(offsets + (f.size - 1) * 4, U32)
    with f.block() as done:
        # Lanes that lie within a page's length of the first touch no page but those of the two ends.
        with f.when((mask == (1 << f.size) - 1) & (last >= first) & (last - first <= PAGE - size)):  # noqa: SIM117
            with f.when(every(f.load(offsets, U32, f.size) - first <= last - first)):
                _save_once(f, base + first.to(U64))
                _save_once(f, base + last.to(U64) + (size - 1))
                done.leave()
        with each_lane(f, mask) as lane:
            address = base + f.load(offsets + lane * 4, U32).to(U64)
            _save_once(f, address)
            with f.when(address % PAGE > PAGE - size, rare=True):
                _save_once(f, address + (size - 1))


def _tag(log: Record, address: Value) -> Value:
    """What a slot of `seen` holds once the whole page around an address has been saved."""
    return address // (PAGE * _SEEN) + log.epoch


def _save_once(f: Body, address: Value) -> None:
    log = _log(f)
    slot = log.address_of("seen") + (address // PAGE & _SEEN - 1) * 8
    with f.when(f.load(slot, U64) != _tag(log, address), rare=True):
        f.run_unobserved(_Save(), address, slot)


@dataclass(frozen=True)
class _Save(Routine):
    """Copies the page around an address to the ring."""


@generates(_Save)
def _save(f: Body, _: _Save, address: Value, slot: Value) -> None:
    log = _log(f)
    region = region_at(f, address)
    # Scratch is part of the cluster's record, which is saved whole.
    with f.when((address - region.start >= region.writable_size) | (region.start == SCRATCH_BASE)):
        f.leave()
    first = maximum(address & -PAGE, region.start)
    size = minimum((address & -PAGE) + PAGE, region.start + region.size) - first
    # Another mapping may have the rest of the page, so a part of one gets a tag that only this routine knows.
    part_tag = ~_tag(log, address) ^ first % PAGE << 30
    with f.when(f.load(slot, U64) == part_tag):
        f.leave()
    f.store(slot, select(size == PAGE, _tag(log, address), part_tag))

    head = log.head
    log.head = head + 1
    with f.when(head >= log.head_limit, rare=True):
        stops_of(f.wave).pause = 0
    page = Record(f, log.ring + head % log.ring_size * ctypes.sizeof(SavedPage), SavedPage)
    page.host = host = region.host + (first - region.start)
    page.size = size
    copy = page.address_of("data")
    with f.when(size == PAGE), f.count(PAGE, 32) as byte:  # past the host's caches, since few are ever read
        words = f.typed(f.load(host + byte, U32, 8))
        place = f.typed(copy + byte)
        f.statement(f"store {words}, {place}, align 32, !nontemporal !{{i32 1}}")
    with f.when(size != PAGE):
        operands = ", ".join(map(f.typed, (copy, host, size)))
        f.statement(f"call void @llvm.memcpy.p0.p0.i64({operands}, i1 false)")


def watch(f: Body, access: Access, base: Value, mask: Value, offsets: Value) -> None:
    """Notes the access in each range that it touches, and asks for a stop if there is one."""
    log = _log(f)
    wave = stops_of(f.wave).running
    reads = int(bool(access.results))
    writes = int(bool(access.data))
    with f.count(log.range_count) as number:
        span = Record(f, log.ranges + number * ctypes.sizeof(Range), Range)
        right_kind = span.reads & reads | span.writes & writes != 0
        right_wave = wave - span.first_wave < span.waves
        with f.when(right_kind & right_wave & (span.space == SPACES.index(access.space))):
            rows = f.load(offsets, U32, f.size)
            addresses = rows.to(U64) + base if access.space is Space.GLOBAL else (rows + base.to(U32)).to(U64)
            inside = addresses + (access.size - 1) - span.start < span.size + (access.size - 1)
            lanes = mask_of(inside) & mask
            with f.when(lanes != 0, rare=True):
                span.lanes = span.lanes | lanes
                span.wave = wave
                span.pc = f.wave.pc
                span.wrote = span.wrote | writes
                request_stop(f.wave)
