"""What the sanitizers keep beside the machine's own records. Python and native code share the layouts."""

from ctypes import Structure, c_uint8, c_uint32, c_uint64, c_void_p
from enum import IntEnum, auto

from wavetank.jit.records import NAMED_BARRIERS, Record, fields
from wavetank.jit.routines.library import Body
from wavetank.semantics.state import Scope, State

CLUSTER_WAVES = 512
FOREIGN = 128  # waves of other clusters that a clock follows exactly
QUEUES = 24  # of `isa.waits`
PENDING = 64  # stores in flight, in each of LDS and global memory
ENGINES = 3  # a wave's queues of asynchronous copies
GROUP_WAVES = 32
POINTS = 64  # addresses through which a workgroup's waves can be in order separately
DEFERRED = 64  # loads in each of a wave's two lists
REPORTS = 1024
MARKED = 256  # shadows that are listed as newly marked
BARRIERS = NAMED_BARRIERS + 2  # the workgroup's, the named ones, the cluster's
# These three are indexed by a hash. A collision can hide a race, but cannot invent one.
FLAGS, SNAPSHOTS, WRITTEN_BACK = 1021, 1024, 1 << 16
LOCKS = 1021


class Clock(Structure):
    """Slot `n % FOREIGN` has wave n's number above the last of its ticks that is known to be over."""

    _fields_ = [("slots", c_uint64 * FOREIGN)]


class View(Structure):
    """What is known to have happened before some point."""

    _fields_ = [
        *fields(c_uint64, "tag"),  # whose it is; under another tag it counts as empty
        *fields(c_uint32, "first count"),  # the waves of `local`, by number
        *fields(c_uint32, "foreign"),  # whether the two clocks are in use
        *fields(c_uint32, "released"),  # in a snapshot: its wave's last tick with no global store in flight
        ("seen", Clock),
        ("fresh", Clock),  # what had been seen when the cache was last invalidated
        ("local", c_uint32 * ((1 + ENGINES) * CLUSTER_WAVES)),  # `count` waves, then as many of each engine
    ]


class Shadow(Structure):
    """Indexed by host address, or by LDS offset. `stamps` says what each word takes in the first three."""

    _fields_ = [
        *fields(c_void_p, "cells seconds splits marks"),
        *fields(c_uint64, "end"),
        *fields(c_uint32, "inverted"),  # what marks are XORed with, so that untouched pages can mean either
        *fields(c_uint32, "marked"),  # whether any byte may be undefined
    ]


class Store(Structure):
    """One that may still be in flight, with all that is needed to epoch its bytes again."""

    _fields_ = [
        *fields(c_uint64, "base mask epoch"),
        *fields(c_uint32, "size queue number pc"),
        ("offsets", c_uint32 * 64),
    ]


class Ring(Structure):
    _fields_ = [*fields(c_uint32, "head tail"), ("stores", Store * PENDING)]


class Load(Structure):
    """One that is deferred, with all that is needed to epoch its bytes later."""

    _fields_ = [
        *fields(c_uint64, "base mask epoch"),
        *fields(c_void_p, "check_all check_dword"),  # routines that epoch it, and one of its dwords
        *fields(c_uint32, "pc size bit in_lds scalar"),
        ("offsets", c_uint32 * 64),
    ]


class Loads(Structure):
    _fields_ = [("count", c_uint32), ("loads", Load * DEFERRED)]


class Sources(Structure):
    """Bits of deferred loads: those of any lane, those that count for every lane, and each lane's own."""

    _fields_ = [*fields(c_uint32, "anywhere everywhere"), ("lanes", c_uint32 * 64)]


class Meeting(Structure):
    """One round of a barrier. Rounds alternate between two of these."""

    _fields_ = [*fields(c_uint32, "generation pc"), ("view", View)]


class Point(Structure):
    """What has been released through one address."""

    _fields_ = [("gathered", View), ("published", View)]


class GroupState(Structure):
    _fields_ = [
        *fields(c_uint32, "started"),  # the first wave of the cluster that last cleared its LDS marks
        *fields(c_uint32, "defined"),  # bytes from the start of LDS that are known to be
        ("lds", Shadow),
        ("copies_at_barrier", c_uint32 * ((1 + ENGINES) * GROUP_WAVES)),
        ("point_keys", c_uint64 * POINTS),
        ("points", Point * (POINTS + 1)),
        ("meetings", Meeting * (2 * BARRIERS)),
    ]


class WaveState(Structure):
    _fields_ = [
        *fields(c_void_p, "group_state first_group_state scratch_marks"),
        *fields(c_void_p, "joining acquiring"),  # a view and a clock to take in once its wait is over
        *fields(
            c_uint32, "number position tick barrier_tick signalled invalidated"
        ),  # `position` is in its cluster
        # Of the instruction that is running:
        *fields(
            c_uint64, "site lds_site told"
        ),  # `told` is the key of the last race of the lane being checked
        *fields(c_uint32, "global_queue lds_queue acquires engine result_size"),
        *fields(c_void_p, "results wraps"),
        *fields(c_uint32, "expected_bit sends"),  # the first is 0, or one more than the bit's number
        ("sent", c_uint32 * 64),
        ("data", c_void_p * 4),
        ("data_marks", c_void_p * 4),
        ("issued", c_uint32 * QUEUES),
        ("done", c_uint32 * QUEUES),
        ("copies", c_uint32 * (1 + ENGINES)),  # how many each engine has been given
        ("overflowed", c_uint32),  # whether `older` has
        ("may_raise_flag", c_uint32),  # whether the loads in it count as used when the wave next stores
        *fields(Sources, "used held"),
        ("view", View),
        ("lds_stores", Ring),
        ("global_stores", Ring),
        *fields(Loads, "recent older"),
    ]


class Problem(IntEnum):
    UNORDERED = 2  # below this, an access is in order, or out of order but allowed
    STALE = auto()
    NOT_WRITTEN_BACK = auto()
    PENDING_AT_BARRIER = auto()
    BETWEEN_GROUPS = auto()
    BETWEEN_STREAMS = auto()
    SAME_VALUE = auto()
    SAME_VALUE_IN_LDS = auto()
    UNDEFINED_BRANCH = auto()
    UNDEFINED_ADDRESS = auto()
    UNDEFINED_STORE = auto()
    WRAPPED = auto()
    DIFFERENT_BARRIERS = auto()
    NOT_SIGNALLED = auto()
    SIGNALLED_TWICE = auto()


LAST_RACE = Problem.SAME_VALUE_IN_LDS


class Report(Structure):
    """The first time that a problem was met at a place, and how often."""

    _fields_ = [
        *fields(c_uint64, "key count other own address"),
        *fields(c_uint32, "problem pc number lane in_lds writes other_writes"),
    ]


class DeviceState(Structure):
    _fields_ = [
        *fields(c_uint32, "waves threaded any_marked"),  # `waves` have been numbered so far
        # The shadows of defined memory to which kernels have copied something undefined. Only the first fit.
        *fields(c_uint32, "marked_count"),
        ("marked", c_uint64 * MARKED),
        ("locks", c_uint8 * (2 * 64 * LOCKS)),
        ("written_back", c_uint64 * WRITTEN_BACK),
        ("flags", Clock * FLAGS),
        ("snapshots", View * (2 * SNAPSHOTS)),
    ]


class DispatchState(Structure):
    _fields_ = [
        *fields(
            c_void_p, "device concurrent"
        ),  # pairs of wave numbers: earlier dispatches that are unordered
        *fields(c_uint32, "concurrent_count first last"),
        # See `Model`.
        *fields(c_uint32, "unmarked_stores barrier_orders_stores writes_back"),
        *fields(c_uint32, "lds_flags global_flags has_engines"),
        *fields(c_uint32, "reported"),
        *fields(c_uint32, "wanted halts"),  # a bit for each `Problem` to report, and to stop at
        ("reports", Report * REPORTS),
    ]


class _Pointer(Structure):
    _fields_ = [("watch", c_void_p)]


# The records themselves are large, and cannot be rewound, so the engine keeps only pointers to them.
WAVE_STATE = State(_Pointer, cleared=False)
DISPATCH_STATE = State(_Pointer, Scope.DISPATCH)


def wave_state(f: Body) -> Record:
    return Record(f, f.state(WAVE_STATE).watch, WaveState)


def group_state(f: Body) -> Record:
    return Record(f, wave_state(f).group_state, GroupState)


def dispatch_state(f: Body) -> Record:
    return Record(f, f.state(DISPATCH_STATE).watch, DispatchState)


def device_state(f: Body) -> Record:
    return Record(f, dispatch_state(f).device, DeviceState)
