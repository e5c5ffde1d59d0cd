"""The state that Python and native code share. One layout serves both.

A cluster is the unit that a host thread runs: its workgroups, their waves, LDS and scratch are one block of
memory. A workgroup launched without clusters is a cluster of one.
"""

import ctypes
from ctypes import Structure, c_uint8, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from typing import Any

from wavetank.isa.instruction import SCALARS
from wavetank.jit.function import Function
from wavetank.lanes import POINTER, UNSIGNED, Number, Type, Value, constant
from wavetank.rounding import round_up

CACHED_REGIONS = 64
INCIDENTS = 512  # places with an error that a cluster can list in one turn
MARKS = 256
NAMED_BARRIERS = 16
PLANES = 8  # copies of the register file: the wave's own, and those that probes ask for
GLOBAL_SYNCS = 64


class Status(IntEnum):
    """Why translated code returned. The first three also say what a wave is doing."""

    READY = 0  # goes on at `pc`
    WAITING = 1  # likewise, once `awaited` has moved past `ticket`
    ENDED = 2
    FAULTED = 3
    YIELDED = 4  # its turn is over
    REFUSED = 5  # the block at `pc` holds a place to stop
    UNTRANSLATED = 6  # there is no code for `pc` yet


class Failure(IntEnum):
    """What native routines put in a wave's `fault`. Other numbers stand for a `Fault` of the program's."""

    GLOBAL = 1
    LDS = 2
    PRIVATE = 3
    MISALIGNED = 4
    REPORTED = 5  # a sanitizer has found an error, and was asked to stop at it
    OVERRUN = 6  # outside an allocation, but in a page that it occupies
    KERNARG_OVERRUN = 7  # likewise, for the kernarg block
    STACK_OVERRUN = 8  # just beyond a stack of fixed size
    GAP_STORE = 9  # between the elements of a strided view
    GAP_LOAD = 10
    # These three are errors or not, depending on the code around them. machine.idioms decides.
    PARTIAL_DWORD = 11  # a load of an aligned dword that is only partly in its allocation
    LDS_PARTIAL_DWORD = 12
    LDS_FAR = 13  # an address that may be beyond all the LDS that the chip has


def fields(type: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, type) for name in names.split()]


class Region(Structure):
    """Device memory that a kernel may touch. A table is an array of pointers to these, sorted by `start`."""

    _fields_ = [
        *fields(c_uint64, "start size writable_size"),
        *fields(c_void_p, "host shadow"),  # the second is for a sanitizer, or null
        *fields(c_uint64, "seen_at seen_by"),  # the last address looked up in it, and by which instruction
        # The two sizes again, or 0 where each load or store must be held against `views`.
        *fields(c_uint64, "fast_size fast_writable_size"),
        ("views", c_void_p),  # see machine.views; null if every byte is the kernel's to use
    ]


class Entry(Structure):
    """A slot of the hash table that finds translated code."""

    _fields_ = [("key", c_uint64), ("code", c_void_p), ("block", c_uint64), ("padding", c_uint64)]


class Entries(Structure):
    """A hash table of `Entry`."""

    _fields_ = [("entries", c_void_p), ("mask", c_uint64)]


class Barrier(Structure):
    _fields_ = fields(c_uint32, "signalled members generation")


class GlobalSync(Structure):
    """A GWS resource. The barrier's two counts change as one aligned word. The rest is a semaphore."""

    _fields_ = [("barrier", Barrier), *fields(c_uint32, "requests grants"), ("aligned", c_uint64 * 0)]


class Incident(Structure):
    """An error at one instruction, and the first lane that met it."""

    _fields_ = [
        *fields(c_uint64, "detail count"),  # the detail of a memory access is its address
        ("furthest", c_uint64),  # the greatest detail plus size
        *fields(c_uint32, "fault pc size writes"),
        *fields(c_uint32, "group_x group_y group_z wave lane work_item"),
    ]


class Dispatch(Structure):
    _fields_ = [
        ("next", c_uint64),  # the first cluster that no thread has claimed
        ("apart", c_uint64 * 7),  # keeps that contended word off the cache line of the others
        *fields(c_uint64, "clusters batch id kernarg kernarg_end packet queue code_base code_size"),
        *fields(c_void_p, "regions"),  # those that last for this dispatch only
        *fields(c_uint64, "time time_skipped"),  # what clocks count, and ticks of real time added to them
        ("stops", c_void_p),  # for a program that is stoppable
        *fields(c_uint32, "region_count mode pattern strict clustered"),
        ("halts", c_uint32),  # a bit for each `Failure` that stops a wave although hardware would go on
        ("seed", c_uint32),  # 0 for the plain schedule
        ("shuffle", c_uint32),  # the bits of a cluster's index to scramble
        *fields(c_uint32, "grid_x grid_y grid_z"),  # in clusters
        *fields(c_uint32, "cluster_x cluster_y cluster_z"),  # in workgroups
        *fields(c_uint32, "block_x block_y block_z size_x size_y size_z"),  # in work-items
        ("global_syncs", GlobalSync * GLOBAL_SYNCS),
    ]


class Cluster(Structure):
    _fields_ = [
        *fields(c_void_p, "dispatch groups waves regions"),
        *fields(Entries, "blocks steps"),  # the second has single instructions, for stop conditions
        *fields(c_uint64, "next last"),  # it has claimed the clusters from `next` to before `last`
        *fields(c_uint64, "index random"),
        *fields(c_uint64, "budget instructions finished clock_readings"),  # of this turn
        *fields(c_uint32, "region_count group_count group_waves wave_stride scratch_size"),
        *fields(c_uint32, "alone"),  # set when it must not go on to another cluster
        *fields(c_uint32, "live turn polls patience"),  # waves that have not ended; the one to run next
        ("in_turn", c_uint32),  # the loop returned in the middle of that wave's turn
        ("barrier", Barrier),
        ("cache", Region * CACHED_REGIONS),  # by instruction address
        ("marks", c_uint8 * MARKS),
        ("incident_count", c_uint32),
        ("incidents", Incident * INCIDENTS),
    ]


class Group(Structure):
    _fields_ = [
        *fields(c_void_p, "lds scratch"),
        *fields(c_uint32, "lds_size x y z size_x size_y size_z waves live"),
        *fields(c_uint32, "cluster_x cluster_y cluster_z inner_x inner_y inner_z in_cluster cluster_id"),
        ("barriers", Barrier * (1 + NAMED_BARRIERS)),  # the workgroup's own, then the named ones
    ]


class Wave(Structure):
    """The state that plugins declare comes before it. The vector registers follow, each a row of lanes."""

    _fields_ = [
        *fields(c_uint32, "pc mode status ticket joined"),
        ("passed", c_uint32 * 3),  # the generations that it has waited for: workgroup, named, cluster
        *fields(c_void_p, "awaited"),
        # Everything above, with the registers, decides what the wave does next.
        *fields(c_uint64, "instructions limit"),  # it yields at a loop edge once past the limit
        ("last_clock_reading", c_uint64),
        *fields(c_void_p, "group cluster dispatch lds scratch"),
        *fields(c_uint64, "lanes fault_detail"),  # EXEC at the start
        *fields(c_uint32, "index lds_size scratch_size fault fault_lane fault_size fault_writes"),
        ("scalars", c_uint32 * (PLANES * SCALARS)),
    ]


def aligned(size: int) -> int:
    return round_up(size, 64)


WORK_ITEM_IDS = aligned(ctypes.sizeof(Wave))
VECTORS = WORK_ITEM_IDS + 4 * 64

_LINKS: dict[str, type[Structure]] = {"group": Group, "cluster": Cluster, "dispatch": Dispatch}


class Record:
    """A record as native code sees it. Reading an attribute emits a load, and assigning one a store."""

    function: Function
    place: Value
    layout: type[Structure]

    def __init__(self, function: Function, place: Value, layout: type[Structure]) -> None:
        vars(self).update(function=function, place=place, layout=layout)

    def address_of(self, name: str) -> Value:
        offset: int = getattr(self.layout, name).offset
        return self.place + offset

    def follow(self, name: str) -> "Record":
        """The record that a field holds or points to."""
        if name in _LINKS:
            return self.at(getattr(self, name), _LINKS[name])
        return self.at(self.address_of(name), field_type(self.layout, name))

    def at(self, place: Value, layout: type[Structure]) -> "Record":
        return Record(self.function, place, layout)

    def item(self, name: str, index: Value | int) -> "Record":
        """One record of an array field."""
        layout = field_type(self.layout, name)._type_
        return Record(self.function, self.address_of(name) + index * ctypes.sizeof(layout), layout)

    def __getattr__(self, name: str) -> Value:
        return self.function.load(self.address_of(name), lane_type(self.layout, name))

    def __setattr__(self, name: str, value: Number) -> None:
        type = lane_type(self.layout, name)
        value = value.to(type) if isinstance(value, Value) else constant(value, type)
        self.function.store(self.address_of(name), value)


def field_type(layout: type[Structure], name: str) -> Any:
    return next(field[1] for field in layout._fields_ if field[0] == name)


def scalar_type(ctype: Any) -> Type:
    return POINTER if ctype is c_void_p else UNSIGNED[8 * ctypes.sizeof(ctype)]


def lane_type(layout: type[Structure], path: str) -> Type:
    link, _, name = path.rpartition(".")
    return scalar_type(field_type(_LINKS[link] if link else layout, name))
