"""What the race checker does just before a load, a store or an atomic.

A load only needs an epoch, since its check may be deferred. A write takes a new tick, releases in case it
raises a flag, is checked, and is then listed as in flight.
"""

from collections.abc import Sequence

from wavetank.jit.routines.library import Body
from wavetank.lanes import TRUE, U32, Value, constant, select
from wavetank.sanitizers.races import async_copies, in_flight
from wavetank.sanitizers.races.async_copies import NO_COPY
from wavetank.sanitizers.races.cells import WORD, Addresses
from wavetank.sanitizers.races.epochs import BYTES, KIND, TICK, Kind, is_plain
from wavetank.sanitizers.races.fast_path import CheckAccess
from wavetank.sanitizers.races.release_acquire import ReleaseByStore, ReleaseByUpdate
from wavetank.sanitizers.races.slow_path import CheckLanes
from wavetank.sanitizers.races.widened_atomics import is_swap
from wavetank.sanitizers.state import dispatch_state, wave_state
from wavetank.semantics.access import Access, Space
from wavetank.semantics.memory.lds import arrive

_FIRST_TWO_LANES = 0b11


def looks_like_data(f: Body, where: Addresses) -> Value:
    """Whether the first two lanes access different addresses. A flag is one address for the whole wave."""
    both_active = where.mask & _FIRST_TWO_LANES == _FIRST_TWO_LANES
    return both_active & (where.offset(f, 0) != where.offset(f, 1))


def epoch_of_load(f: Body, check: CheckAccess) -> Value:
    fixed_bits = _fixed_bits(f, check.in_lds)
    # Only a load of one dword can be the guess of a widened atomic, which leaves out every byte.
    return _epoch(f, check, fixed_bits if check.size == WORD else fixed_bits & ~BYTES)


def before_write(
    f: Body, access: Access, check: CheckAccess, where: Addresses, rows: Sequence[Value]
) -> None:
    state = wave_state(f)
    in_lds = check.in_lds
    fixed_bits = _fixed_bits(f, in_lds) & ~BYTES
    state.tick = state.tick + _takes_tick(f, access, fixed_bits, where).to(U32)
    if access.update:  # a tensor copy ends with one, though the instruction is no atomic
        fixed_bits |= Kind.UPDATE << KIND.first
    epoch = _epoch(f, check, fixed_bits)
    by_wave = state.copy_queue == NO_COPY if check.meets_copies else TRUE

    # A barrier object's arrival releases afterwards, in `sync_objects`.
    if access.update is not arrive:
        may_be_acquired = dispatch_state(f).lds_flags != 0 if in_lds else TRUE
        with f.when(by_wave & may_be_acquired):
            _release(f, access, epoch, where)

    if is_swap(access):
        new, expected = rows[:2]
        check_swap = CheckLanes(in_lds, writes=True, swaps=True)
        f.run_unobserved(check_swap, epoch, *where, constant(WORD, U32), new, expected)
    elif access.update:
        f.run_unobserved(check, epoch, *where)
    else:
        f.run_unobserved(check, epoch, *where, *rows)

    with f.when(by_wave):
        in_flight.add(f, in_lds, access.size, epoch, where)


def _fixed_bits(f: Body, in_lds: bool) -> Value:
    state = wave_state(f)
    return state.lds_site if in_lds else state.site


def _epoch(f: Body, check: CheckAccess, fixed_bits: Value) -> Value:
    of_wave = in_flight.current_epoch(f, fixed_bits)
    if check.meets_copies:
        return select(wave_state(f).copy_queue != NO_COPY, async_copies.current_epoch(f, fixed_bits), of_wave)
    return of_wave


def _takes_tick(f: Body, access: Access, fixed_bits: Value, where: Addresses) -> Value:
    """A wave that runs short of ticks keeps them for its barriers, and for writes that may be flags."""
    takes = f.variable(TRUE)
    if not access.update:
        with f.when(wave_state(f).tick > TICK.limit // 2, rare=True):
            dispatch = dispatch_state(f)
            reads_flags = dispatch.lds_flags | dispatch.global_flags != 0
            takes.set(reads_flags | ~is_plain(fixed_bits) | ~looks_like_data(f, where))
    return takes.get()


def _release(f: Body, access: Access, epoch: Value, where: Addresses) -> None:
    in_lds = access.space is Space.LDS
    if access.update:
        f.run_unobserved(ReleaseByUpdate(in_lds), *where)
        return
    is_data = looks_like_data(f, where) & is_plain(epoch)
    with f.when(~is_data):
        f.run_unobserved(ReleaseByStore(is_data=False), epoch)
    # Data need a snapshot only if this kernel could acquire it. Without one, a reader in another kernel
    # gets the benefit of the doubt.
    with f.when(is_data & ((dispatch_state(f).global_flags != 0) | in_lds)):
        f.run_unobserved(ReleaseByStore(is_data=True), epoch)
