"""Sets up the sanitizers' state as a wave starts."""

from dataclasses import dataclass

from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import U8, U32, U64, Value, constant
from wavetank.sanitizers.races import async_copies, clocks, in_flight
from wavetank.sanitizers.state import ENGINES, POINTS, QUEUES, dispatch_state, group_state, wave_state
from wavetank.sanitizers.undefined.marks import DEFINED
from wavetank.sanitizers.undefined.propagation import TAINT
from wavetank.sanitizers.uses import deferred
from wavetank.semantics.wave import Routine


@dataclass(frozen=True)
class Begin(Routine):
    pass


def _fill(f: Body, place: Value, size: Value, marks: int) -> None:
    with f.count(size, 4 * f.width) as byte:
        f.store(place + byte, constant(marks, U32), f.width)


@generates(Begin)
def _begin(f: Body, _: Begin) -> None:
    state, group, cluster = wave_state(f), group_state(f), f.wave.follow("cluster")
    count = cluster.group_count * cluster.group_waves
    first = dispatch_state(f).first + cluster.index.to(U32) * count
    state.number, state.tick, state.signalled = first + state.position, 1, 0
    state.barrier_tick = state.invalidated = 0
    state.joining = state.acquiring = constant(0, U64)
    f.wave.fault = 0
    clocks.reset(f, state.follow("view"), first.to(U64), first, count)
    for name in ("issued", "done"):
        f.store(state.address_of(name), constant(0, U32), QUEUES)
    f.store(state.address_of("copies"), constant(0, U32), 1 + ENGINES)
    for in_lds in (True, False):
        in_flight.forget(f, in_lds)
    async_copies.note_barrier(f)
    deferred.reset(f)
    _fill(f, state.scratch_marks, f.wave.scratch_size * f.size, 0)
    with f.when(group.started != first):
        group.started, group.defined = first, 0
        f.store(group.address_of("point_keys"), constant(0, U64), POINTS)
        _fill(f, group.follow("lds").marks, f.wave.lds_size, TAINT)
        f.store(group.follow("lds").marks + f.wave.lds_size, constant(DEFINED & 0xFF, U8), 4 * f.width)
