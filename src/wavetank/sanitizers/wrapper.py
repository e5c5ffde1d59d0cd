"""Puts the checks around the routines that access memory and pass barriers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wavetank.jit.routines.library import Body
from wavetank.jit.routines.regions import region_at
from wavetank.lanes import FALSE, TRUE, U32, U64, Value, constant, select, trailing_zeros
from wavetank.sanitizers.races import async_copies, barriers, in_flight, sync_objects
from wavetank.sanitizers.races.epochs import BYTES, KIND, TICK, Kind
from wavetank.sanitizers.races.fast_path import CheckAccess
from wavetank.sanitizers.races.release_acquire import Acquire, Release, Snapshot
from wavetank.sanitizers.races.slow_path import CheckLanes
from wavetank.sanitizers.races.widened_atomics import is_swap
from wavetank.sanitizers.reporting import flag_locked
from wavetank.sanitizers.state import dispatch_state, wave_state
from wavetank.sanitizers.undefined import marks, wraps
from wavetank.sanitizers.uses import deferred
from wavetank.semantics.access import Access, ScalarLoad, Space
from wavetank.semantics.barriers import Await, Signal
from wavetank.semantics.memory.global_sync import Synchronise
from wavetank.semantics.memory.lds import arrive
from wavetank.semantics.wave import Routine


@dataclass(frozen=True)
class Checks:
    finds_wraps: bool
    has_engines: bool

    def generator(self, routine: Routine) -> Callable[..., None] | None:
        if isinstance(routine, Access):
            return None if routine.wide else self._access  # a wide one is served by narrow ones
        around: dict[type[Routine], Callable[..., None]] = {
            ScalarLoad: self._scalar_load,
            Signal: barriers.signal,
            Await: barriers.wait,
            Synchronise: barriers.synchronise,
        }
        return around.get(type(routine))

    def _access(
        self, f: Body, access: Access, base: Value, mask: Value, offsets: Value, *rows: Value
    ) -> None:
        with f.when(mask == 0):
            f.leave()
        shared, in_lds = access.space is not Space.PRIVATE, access.space is Space.LDS
        if access.data:
            deferred.stored(f, in_lds, base, mask, offsets)
        # Otherwise an atomic on another thread could replace a flag's epoch, and yet see its value.
        flag = FALSE
        if access.space is Space.GLOBAL:
            flag = ~_is_row(f, mask, offsets) if access.data and not access.update else TRUE
            flag &= (wave_state(f).acquires != 0) | bool(access.data)
        with flag_locked(f, base + f.load(offsets + trailing_zeros(mask) * 4, U32).to(U64), flag):
            if shared and access.data:
                _before_write(f, access, self._stamping(access), (base, mask, offsets), rows)
            elif shared:
                _before_load(f, self._stamping(access), (base, mask, offsets), rows[-1])
            failed = f.proceed() != 0
            if shared and access.results:
                with f.when(~failed & (wave_state(f).acquires != 0)):
                    f.run_unobserved(Acquire(in_lds), base, mask, offsets)
        with f.when(failed, rare=True):
            f.leave(1)
        if access.update is arrive:
            f.run_unobserved(sync_objects.Arrived(), base, mask, offsets, rows[0], rows[-1])
        marks.follow(f, access, base, mask, offsets, list(rows))
        if self.finds_wraps and access.space is Space.GLOBAL:
            wraps.check(f, base, mask, offsets)

    def _stamping(self, access: Access) -> CheckAccess:
        in_lds = access.space is Space.LDS
        return CheckAccess(in_lds, bool(access.data), access.size, meets_copies=in_lds and self.has_engines)

    def _scalar_load(self, f: Body, load: ScalarLoad, address: Value, out: Value) -> None:
        with f.when(f.proceed() != 0, rare=True):
            f.leave(1)
        where = address, constant(1, U64), f.table([0] * f.size, U32)
        if self.finds_wraps:
            wraps.check(f, *where)
        with f.when(region_at(f, address).shadow.to(U64) != 0):
            state = wave_state(f)
            epoch = in_flight.own_stamp(f, _site_of_load(state.site, load.size))
            deferred.check_or_defer(f, CheckAccess(False, False, load.size, scalar=True), epoch, where, out)
            marks.follow_scalar(f, load.size, address, out)
            with f.when(state.acquires != 0):
                f.run_unobserved(Acquire(False), *where)


def _is_row(f: Body, mask: Value, offsets: Value) -> Value:
    return (mask & 3 == 3) & (f.load(offsets, U32) != f.load(offsets + 4, U32))


def _stamp(f: Body, routine: CheckAccess, site: Value) -> Value:
    epoch = in_flight.own_stamp(f, site)
    if routine.meets_copies:
        return select(wave_state(f).engine != 0, async_copies.stamp_of_copy(f, site), epoch)
    return epoch


def _site_of_load(site: Value, size: int) -> Value:
    """Only a load of one dword can be the guess of a widened atomic, which leaves out every byte."""
    return site if size == 4 else site & ~BYTES


def _before_load(f: Body, routine: CheckAccess, where: tuple[Value, Value, Value], out: Value) -> None:
    state = wave_state(f)
    site = _site_of_load(state.lds_site if routine.in_lds else state.site, routine.size)
    deferred.check_or_defer(f, routine, _stamp(f, routine, site), where, out)


def _before_write(
    f: Body, access: Access, routine: CheckAccess, where: tuple[Value, Value, Value], rows: Sequence[Value]
) -> None:
    state, in_lds = wave_state(f), access.space is Space.LDS
    site = (state.lds_site if in_lds else state.site) & ~BYTES
    state.tick = state.tick + _takes_tick(f, access, site, where).to(U32)
    if access.update:  # a tensor copy ends with one, though the instruction is no atomic
        site |= Kind.UPDATE << KIND.first
    epoch = _stamp(f, routine, site)
    by_wave = state.engine == 0 if routine.meets_copies else TRUE
    if access.update is not arrive:
        with f.when(by_wave & ((dispatch_state(f).lds_flags != 0) | (not in_lds))):
            _release(f, access, epoch, where)
    if is_swap(access):
        f.run_unobserved(CheckLanes(in_lds, True, swaps=True), epoch, *where, constant(4, U32), *rows[:2])
    else:
        f.run_unobserved(routine, epoch, *where, *(() if access.update else rows))
    with f.when(by_wave):
        in_flight.add(f, in_lds, access.size, epoch, *where)


def _takes_tick(f: Body, access: Access, site: Value, where: tuple[Value, Value, Value]) -> Value:
    """A wave that runs short of ticks keeps them for its barriers, and for writes that may be flags."""
    takes = f.variable(TRUE)
    if not access.update:
        with f.when(wave_state(f).tick > TICK.limit // 2, rare=True):
            dispatch = dispatch_state(f)
            has_flags = dispatch.lds_flags | dispatch.global_flags != 0
            takes.set(has_flags | (KIND.of(site) != Kind.PLAIN) | ~_is_row(f, *where[1:]))
    return takes.get()


def _release(f: Body, access: Access, epoch: Value, where: tuple[Value, Value, Value]) -> None:
    in_lds = access.space is Space.LDS
    if access.update:
        f.run_unobserved(Release(in_lds), *where)
        return
    row = _is_row(f, *where[1:]) & (KIND.of(epoch) == Kind.PLAIN)
    with f.when(~row):
        f.run_unobserved(Snapshot(row=False), epoch)
    # Without a snapshot, a reader in another kernel is given the benefit of the doubt.
    with f.when(row & ((dispatch_state(f).global_flags != 0) | in_lds)):
        f.run_unobserved(Snapshot(row=True), epoch)
