"""Native code that starts a cluster in a record, and that ends its waves.

A record is reused for cluster after cluster. Starting one sets only what differs: each workgroup's place and
size, its barriers, the contents of its LDS, and each wave's state. The waves set their own registers.
"""

import ctypes

from wavetank.jit import records
from wavetank.jit.block import START
from wavetank.jit.records import CACHE_LINE, WORK_ITEM_IDS, Barrier, Group, Record, Status
from wavetank.jit.routines.barriers import withdraw
from wavetank.jit.routines.library import Body
from wavetank.jit.table import HASH
from wavetank.lanes import U8, U32, U64, Value, constant, minimum, select

_AXES = "xyz"
_ID_BITS = 10  # of each of a work-item's three ids, where they are packed
_CLUSTER_IDS = 15  # a cluster's id has four bits, and 0 means none


def scramble(value: Value) -> Value:
    """A hash of a U64, in which every bit depends on every other."""
    value = (value ^ value >> 32) * HASH
    value = (value ^ value >> 29) * HASH
    return value ^ value >> 32


def shuffled(position: Value, seed: Value, bits: Value, clusters: Value) -> Value:
    """The cluster that starts at this position in the order, and also the position of this cluster.

    A seed swaps pairs of clusters, which are so close in order that both could be resident together.
    """
    partner = position ^ scramble(seed << 32 ^ position & ~bits) & bits
    return select(partner < clusters, partner, position)


def claim(f: Body, cluster: Record) -> Value:
    """Takes clusters in batches, so that threads neither contend for the counter nor share cache lines."""
    dispatch = cluster.follow("dispatch")
    with f.when((cluster.next >= cluster.last) & (cluster.alone == 0)):
        batch = dispatch.batch
        first = f.fetch_add(dispatch.address_of("next"), batch)
        cluster.next = first
        cluster.last = minimum(first + batch, dispatch.clusters)
    return cluster.next < cluster.last


def _coordinates(index: Value, size_x: Value, size_y: Value) -> list[Value]:
    size_x, size_y = size_x.to(index.type), size_y.to(index.type)
    row = index // size_x
    return [part.to(U32) for part in (index % size_x, row % size_y, row // size_y)]


def start_cluster(f: Body, cluster: Record) -> None:
    """Starts the next of the clusters that the record has claimed."""
    dispatch = cluster.follow("dispatch")
    position = cluster.next
    group_count = cluster.group_count
    group_waves = cluster.group_waves
    cluster.next = position + 1
    cluster.turn = cluster.polls = 0
    cluster.index = position
    with f.when(dispatch.seed != 0, rare=True):
        seed = dispatch.seed.to(U64)
        cluster.random = seed << 32 ^ position
        cluster.index = shuffled(position, seed, dispatch.shuffle.to(U64), dispatch.clusters)
    index = cluster.index
    _reset(cluster.follow("barrier"), group_count)
    place = _coordinates(index, dispatch.grid_x, dispatch.grid_y)
    with f.count(group_count) as number:
        group = Record(f, cluster.groups + number * ctypes.sizeof(Group), Group)
        reshaped = _place_group(dispatch, group, place)
        first_wave = cluster.waves + (number * group_waves).to(U64) * cluster.wave_stride.to(U64)
        items = group.size_x * group.size_y * group.size_z
        with f.when(reshaped, rare=True):
            _number_work_items(f, group, first_wave, cluster.wave_stride, items)
        live = (items + f.size - 1) // f.size
        group.waves = group.live = live
        group.cluster_id = select(dispatch.clustered != 0, (index % _CLUSTER_IDS).to(U32) + 1, 0)
        cluster.live = cluster.live + live
        _reset_barriers_and_lds(f, dispatch, group, live)
        with f.count(group_waves) as n:
            wave = Record(f, first_wave + n * cluster.wave_stride, records.Wave)
            _start_wave(f, dispatch, wave, items_left=items - n * f.size, is_live=n < live)


def _place_group(dispatch: Record, group: Record, cluster_place: list[Value]) -> Value:
    """Sets a workgroup's place and size. Gives whether the size differs from the last one in its record."""
    differences = constant(0, U32)
    for axis, outer in zip(_AXES, cluster_place, strict=True):
        coordinate = outer * getattr(dispatch, f"cluster_{axis}") + getattr(group, f"inner_{axis}")
        block = getattr(dispatch, f"block_{axis}")
        size = minimum(block, getattr(dispatch, f"size_{axis}") - coordinate * block)
        differences |= size ^ getattr(group, f"size_{axis}")
        setattr(group, f"cluster_{axis}", outer)
        setattr(group, axis, coordinate)
        setattr(group, f"size_{axis}", size)
    return differences != 0


def _reset_barriers_and_lds(f: Body, dispatch: Record, group: Record, waves: Value) -> None:
    _reset(group.item("barriers", 0), waves)
    named = group.item("barriers", 1).place
    f.store(named, constant(0, U8), records.NAMED_BARRIERS * ctypes.sizeof(Barrier))
    with f.count(group.lds_size, CACHE_LINE) as byte:
        f.store(group.lds + byte, dispatch.pattern, CACHE_LINE // 4)


def _start_wave(f: Body, dispatch: Record, wave: Record, *, items_left: Value, is_live: Value) -> None:
    """`items_left` counts the workgroup's work-items from this wave's first on."""
    wave.lanes = select(items_left >= f.size, f.full_mask, (1 << items_left.to(U64)) - 1)
    wave.status = select(is_live, constant(Status.READY, U32), Status.ENDED)
    wave.pc = START
    wave.mode = dispatch.mode
    wave.dispatch = dispatch.place
    wave.instructions = wave.last_clock_reading = wave.joined = 0
    f.store(wave.address_of("passed"), constant(0, U32), records.BARRIER_KINDS)


def _reset(barrier: Record, members: Value) -> None:
    barrier.members = members
    barrier.signalled = barrier.generation = 0


def _number_work_items(f: Body, group: Record, first_wave: Value, stride: Value, items: Value) -> None:
    with f.count((items + f.size - 1) & -f.size) as item:
        x, y, z = _coordinates(item, group.size_x, group.size_y)
        place = first_wave + item // f.size * stride + WORK_ITEM_IDS + item % f.size * 4
        f.store(place, select(item < items, x | y << _ID_BITS | z << 2 * _ID_BITS, 0))


def end_wave(f: Body, cluster: Record, wave: Record) -> None:
    """A barrier no longer waits for a wave that has ended, nor a cluster's for a workgroup that has."""
    group = wave.follow("group")
    withdraw(f, group.item("barriers", 0))
    group.live = group.live - 1
    cluster.live = cluster.live - 1
    with f.when(group.live == 0):
        withdraw(f, cluster.follow("barrier"))
    with f.when(cluster.live == 0):
        cluster.finished = cluster.finished + 1
        cluster.polls = 0
