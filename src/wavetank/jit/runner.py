"""The native loop that starts clusters and takes their waves in turn. Python sees only its rare events."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from wavetank.jit import records
from wavetank.jit.block import OCCUPIED
from wavetank.jit.records import WORK_ITEM_IDS, Barrier, Entry, Group, Record, Status
from wavetank.jit.routines.barriers import withdraw
from wavetank.jit.routines.library import Body, Signature, address_of, generates
from wavetank.lanes import I64, U8, U32, U64, Value, constant, minimum, select
from wavetank.semantics.wave import Routine

START = 1  # the address of the code that sets a wave's registers; no instruction is at an odd one
HASH = 0x9E37_79B9_7F4A_7C15
TURN = 1 << 12  # instructions before a wave lets the next one run
JOSTLED = 1 << 14  # with a seed, a wave's turns are short and irregular for this many instructions
FLOAT_ENVIRONMENT_BITS = 256  # room for any host's fenv_t
_AXES = "xyz"


class Event(IntEnum):
    """Why the loop returned. After `UNTRANSLATED` and `FAULT`, the cluster's `turn` is the wave concerned."""

    EXHAUSTED = 0  # no cluster is left to claim
    PAUSED = 1  # the budget is spent
    SPINNING = 2
    BLOCKED = 3  # every wave waits at a barrier
    UNTRANSLATED = 4
    FAULT = 5


@dataclass(frozen=True)
class _Run(Routine):
    pass


@cache
def runner(wave_size: int) -> Callable[[int, int], int]:
    """A function of a cluster's first wave and a budget of instructions. It runs without the GIL."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_int64)
    return prototype(address_of(Signature(_Run(), wave_size, (I64,))))


def default_floats(f: Body) -> str:
    """The host may flush denormals or round otherwise. Gives the statement that puts its settings back."""
    bits = FLOAT_ENVIRONMENT_BITS
    environment = f.emit(f"call i{bits} @llvm.get.fpenv.i{bits}()")
    f.statement("call void @llvm.reset.fpenv()")
    return f"call void @llvm.set.fpenv.i{bits}(i{bits} {environment})"


@generates(_Run)
def _run(f: Body, _: _Run, budget: Value) -> None:
    restore = default_floats(f)
    cluster = f.wave.follow("cluster")
    with f.count(records.CACHED_REGIONS) as slot:
        cluster.item("cache", slot).size = 0
    cluster.polls = 0
    left, event = f.variable(budget), f.variable(constant(Event.PAUSED, U32))
    idle = f.variable(constant(0, U32))  # waves in a row that could not run
    wave_count = cluster.group_count * cluster.group_waves
    waves, stride, seed = cluster.waves, cluster.wave_stride, cluster.follow("dispatch").seed

    with f.loop() as loop:

        def stop_if(condition: Value, reason: Event) -> None:
            with f.when(condition, rare=True):
                event.set(reason)
                loop.leave()

        stop_if(left.get() <= 0, Event.PAUSED)
        with f.when(cluster.live == 0):
            stop_if(~claim(f, cluster), Event.EXHAUSTED)
            start_cluster(f, cluster)
        turn = cluster.turn
        wave = Record(f, waves + turn.to(U64) * stride.to(U64), records.Wave)
        with f.block() as visit:
            status = wave.status
            with f.when(status != Status.READY):
                idle.set(idle.get() + 1)
                f.go_if(status == Status.ENDED, visit.end)
                f.go_if(f.load(wave.awaited, U32, volatile=True) == wave.ticket, visit.end)
            idle.set(0)
            before = wave.instructions
            wave.limit = before + TURN
            with f.when((seed != 0) & (before < JOSTLED), rare=True):
                chance = scramble(cluster.random + 1)
                cluster.random, wave.limit = chance, before + (chance >> 8 & 15)
                f.go_if(chance & 1 != 0, visit.end)
            status = _take_turn(f, cluster, wave)
            spent = wave.instructions - before
            cluster.instructions = cluster.instructions + spent
            left.set(left.get() - spent.view(I64))
            wave.status = select(status == UNTRANSLATED, Status.READY, status)
            stop_if(status == UNTRANSLATED, Event.UNTRANSLATED)
            stop_if(status == Status.FAULTED, Event.FAULT)
            with f.when(status == Status.ENDED):
                end_wave(f, cluster, wave)
        cluster.turn = select(turn + 1 == wave_count, 0, turn + 1)
        stop_if(idle.get() > wave_count, Event.BLOCKED)
        stop_if(cluster.polls > cluster.patience, Event.SPINNING)
    f.statement(restore)
    f.leave(event.get())


UNTRANSLATED = len(Status)


def _take_turn(f: Body, cluster: Record, wave: Record) -> Value:
    with f.loop() as turn:
        status = enter(f, cluster, wave)
        f.go_if((status != Status.READY) | (wave.instructions >= wave.limit), turn.end)
    return status


def enter(f: Body, table: Record, wave: Record) -> Value:
    """Runs the code for where a wave is, from the `entries` of `table`, until it returns a status."""
    status = f.variable(constant(UNTRANSLATED, U32))
    key = wave.mode.to(U64) << 32 | wave.pc.to(U64) | OCCUPIED
    slot = f.variable(key * HASH >> 32)
    with f.loop() as search:
        entry = Record(f, table.entries + (slot.get() & table.entry_mask) * ctypes.sizeof(Entry), Entry)
        found = f.instruction(f"load atomic i64, {f.typed(entry.place)} acquire, align 8", U64)
        with f.when(found == key):
            status.set(f.call(entry.code, wave.place, entry.block.to(U32)))
            search.leave()
        f.go_if(found == 0, search.end, rare=True)
        slot.set(slot.get() + 1)
    return status.get()


def scramble(value: Value) -> Value:
    value = (value ^ value >> 32) * HASH
    value = (value ^ value >> 29) * HASH
    return value ^ value >> 32


def claim(f: Body, cluster: Record) -> Value:
    """Takes clusters in batches, so that threads neither contend for the counter nor share cache lines."""
    dispatch = cluster.follow("dispatch")
    with f.when((cluster.next >= cluster.last) & (cluster.alone == 0)):
        batch = dispatch.batch
        first = f.fetch_add(dispatch.address_of("next"), batch)
        cluster.next, cluster.last = first, minimum(first + batch, dispatch.clusters)
    return cluster.next < cluster.last


def _coordinates(index: Value, size_x: Value, size_y: Value) -> list[Value]:
    size_x, size_y = size_x.to(index.type), size_y.to(index.type)
    row = index // size_x
    return [part.to(U32) for part in (index % size_x, row % size_y, row // size_y)]


def start_cluster(f: Body, cluster: Record) -> None:
    dispatch = cluster.follow("dispatch")
    index, group_count, group_waves = cluster.next, cluster.group_count, cluster.group_waves
    cluster.next, cluster.turn, cluster.polls = index + 1, 0, 0
    cluster.index = index
    with f.when(dispatch.seed != 0, rare=True):
        seed, bits = dispatch.seed.to(U64) << 32, dispatch.shuffle.to(U64)
        cluster.random = seed ^ index
        # Swaps pairs of clusters, which are so close in order that both could be resident together.
        partner = index ^ scramble(seed ^ index & ~bits) & bits
        cluster.index = select(partner < dispatch.clusters, partner, index)
    index = cluster.index
    _reset(cluster.follow("barrier"), group_count)
    place = _coordinates(index, dispatch.grid_x, dispatch.grid_y)
    with f.count(group_count) as number:
        group = Record(f, cluster.groups + number * ctypes.sizeof(Group), Group)
        reshaped = f.variable(constant(0, U32))
        for axis, outer in zip(_AXES, place, strict=True):
            position = outer * getattr(dispatch, f"cluster_{axis}") + getattr(group, f"inner_{axis}")
            block = getattr(dispatch, f"block_{axis}")
            size = minimum(block, getattr(dispatch, f"size_{axis}") - position * block)
            reshaped.set(reshaped.get() | size ^ getattr(group, f"size_{axis}"))
            for name, value in ((f"cluster_{axis}", outer), (axis, position), (f"size_{axis}", size)):
                setattr(group, name, value)
        first_wave = cluster.waves + (number * group_waves).to(U64) * cluster.wave_stride.to(U64)
        items = group.size_x * group.size_y * group.size_z
        with f.when(reshaped.get() != 0, rare=True):
            _number_work_items(f, group, first_wave, cluster.wave_stride, items)
        live = (items + f.size - 1) // f.size
        group.waves = group.live = live
        group.cluster_id = select(dispatch.clustered != 0, (index % 15).to(U32) + 1, 0)
        cluster.live = cluster.live + live
        _reset(group.item("barriers", 0), live)
        f.store(
            group.item("barriers", 1).place, constant(0, U8), records.NAMED_BARRIERS * ctypes.sizeof(Barrier)
        )
        with f.count(group.lds_size, 64) as byte:
            f.store(group.lds + byte, dispatch.pattern, 16)
        with f.count(group_waves) as n:
            wave = Record(f, first_wave + n * cluster.wave_stride, records.Wave)
            lanes = items - n * f.size
            wave.lanes = select(lanes >= f.size, (1 << f.size) - 1, (1 << lanes.to(U64)) - 1)
            wave.status = select(n < live, constant(Status.READY, U32), Status.ENDED)
            wave.pc, wave.mode, wave.dispatch = START, dispatch.mode, dispatch.place
            wave.instructions = wave.last_clock_reading = wave.joined = 0
            f.store(wave.address_of("passed"), constant(0, U32), 3)


def _reset(barrier: Record, members: Value) -> None:
    barrier.members, barrier.signalled, barrier.generation = members, 0, 0


def _number_work_items(f: Body, group: Record, first_wave: Value, stride: Value, items: Value) -> None:
    with f.count((items + f.size - 1) & -f.size) as item:
        x, y, z = _coordinates(item, group.size_x, group.size_y)
        place = first_wave + item // f.size * stride + WORK_ITEM_IDS + item % f.size * 4
        f.store(place, select(item < items, x | y << 10 | z << 20, 0))


def end_wave(f: Body, cluster: Record, wave: Record) -> None:
    group = wave.follow("group")
    withdraw(f, group.item("barriers", 0))
    group.live = group.live - 1
    cluster.live = cluster.live - 1
    with f.when(group.live == 0):
        withdraw(f, cluster.follow("barrier"))
    with f.when(cluster.live == 0):
        cluster.finished = cluster.finished + 1
        cluster.polls = 0
