"""Sets up the sanitizers' state as a wave starts."""

from dataclasses import dataclass

from wavetank.jit.routines.library import Body, generates
from wavetank.jit.vectors import SLICE
from wavetank.lanes import U8, U32, U64, Value, constant
from wavetank.sanitizers.races import engines, flight, views
from wavetank.sanitizers.state import ENGINES, POINTS, QUEUES, dispatch_watch, group_watch, wave_watch
from wavetank.sanitizers.undefined.marks import DEFINED
from wavetank.sanitizers.undefined.propagation import TAINT
from wavetank.sanitizers.uses import deferred
from wavetank.semantics.wave import Routine


@dataclass(frozen=True)
class Begin(Routine):
    pass


def _fill(f: Body, place: Value, size: Value, marks: int) -> None:
    with f.count(size, 4 * SLICE) as byte:
        f.store(place + byte, constant(marks, U32), SLICE)


@generates(Begin)
def _begin(f: Body, _: Begin) -> None:
    watch, group, cluster = wave_watch(f), group_watch(f), f.wave.follow("cluster")
    count = cluster.group_count * cluster.group_waves
    first = dispatch_watch(f).first + cluster.index.to(U32) * count
    watch.number, watch.tick, watch.signalled = first + watch.position, 1, 0
    watch.barrier_tick = watch.invalidated = 0
    watch.joining = watch.acquiring = constant(0, U64)
    f.wave.fault = 0
    views.reset(f, watch.follow("view"), first.to(U64), first, count)
    for name in ("issued", "done"):
        f.store(watch.address_of(name), constant(0, U32), QUEUES)
    f.store(watch.address_of("copies"), constant(0, U32), 1 + ENGINES)
    for in_lds in (True, False):
        flight.forget(f, in_lds)
    engines.note_barrier(f)
    deferred.reset(f)
    _fill(f, watch.scratch_marks, f.wave.scratch_size * f.size, 0)
    with f.when(group.started != first):
        group.started, group.defined = first, 0
        f.store(group.address_of("point_keys"), constant(0, U64), POINTS)
        _fill(f, group.follow("lds").marks, f.wave.lds_size, TAINT)
        f.store(group.follow("lds").marks + f.wave.lds_size, constant(DEFINED & 0xFF, U8), 4 * SLICE)
