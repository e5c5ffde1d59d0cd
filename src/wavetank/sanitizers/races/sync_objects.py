"""Order inside a workgroup through atomics and barrier objects, kept apart by address.

An atomic publishes what its wave knows at once. An arrival at a barrier object in LDS only adds that to what
the object has gathered, which is published when a phase completes. Whoever reads the address learns what has
been published there.
"""

from dataclasses import dataclass

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import U32, U64, Value, constant, select
from wavetank.sanitizers.races import async_copies, clocks, in_flight
from wavetank.sanitizers.races.slow_path import each_shadowed_lane
from wavetank.sanitizers.state import POINTS, group_state, wave_state
from wavetank.semantics.memory.lds import completes_phase
from wavetank.semantics.wave import Routine

_PROBES = 8


@dataclass(frozen=True)
class Arrived(Routine):
    """After an arrival. Takes its base, mask and offsets, and rows of its counts and of the old states."""


def shared(f: Body) -> Record:
    """Stands for every address that has no point of its own."""
    return group_state(f).item("points", POINTS)


def at(f: Body, index: Value, *, claims: bool) -> Record:
    """The point for an offset in LDS or a host address, or else the shared one."""
    group, key = group_state(f), index >> 3 << 1 | 1
    found = f.variable(constant(POINTS, U32))
    with f.block() as search, f.count(_PROBES) as probe:
        slot = ((key >> 1).to(U32) + probe) % POINTS
        place = group.address_of("point_keys") + slot * 8
        if claims:
            with f.when(f.load(place, U64) == 0):
                f.store(place, key)
        held = f.load(place, U64)
        found.set(select(held == key, slot, POINTS))
        f.go_if((held == key) | (held == 0), search.end)
    return group.item("points", found.get())


def acquire(f: Body, index: Value) -> None:
    view = wave_state(f).follow("view")
    for point in (at(f, index, claims=False), shared(f)):
        published = point.follow("published")
        with f.when(published.tag == view.tag):
            clocks.merge(f, view, published)


@generates(Arrived)
def _arrived(
    f: Body, _: Arrived, base: Value, mask: Value, offsets: Value, counts: Value, old: Value
) -> None:
    state, last = wave_state(f), f.variable(constant(-1, U64))
    with each_shadowed_lane(f, True, 8, base, mask, offsets) as (lane, address, _shadow, _index, _host):
        point = at(f, address, claims=True)
        gathered, published = point.follow("gathered"), point.follow("published")
        with f.when(address != last.get()):
            last.set(address)
            _gather(f, gathered)
        with f.when(completes_phase(f.load(old + lane * 4, U32), f.load(counts + lane * 4, U32))):
            clocks.adopt(f, published, gathered)
            clocks.merge(f, published, gathered)
    state.tick = state.tick + 1
    async_copies.note_barrier(f)
    # Only the tensor mover's arrivals can overtake the wave's own stores to LDS.
    with f.when(state.engine == async_copies.TENSORS):
        in_flight.stamp_again(f, in_lds=True)


def _gather(f: Body, gathered: Record) -> None:
    state = wave_state(f)
    clocks.share(f, gathered, state.tick)
    with f.when(state.engine == async_copies.ASYNC_LOADS):
        async_copies.complete(f, gathered, async_copies.ASYNC_LOADS)
    # The CDNA5 manual says that an asynchronous arrival follows earlier tensor copies too (section 11.2.2).
    with f.when(state.engine != 0):
        async_copies.complete(f, gathered, async_copies.TENSORS)
