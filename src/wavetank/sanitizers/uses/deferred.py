"""A wave's lists of loads that the race checker has yet to hear of, and what it has used of them.

`recent` has the loads since the last checkpoint, each with bits of its own. At a checkpoint, a load that has
been used is checked, one whose value is still in a register moves to `older`, and the rest are dropped. All
the older loads share one bit.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.jit.routines.transfer import each_lane, slice_of
from wavetank.jit.vectors import mask_of, splat
from wavetank.lanes import U8, U32, U64, Value, constant, minimum, select
from wavetank.sanitizers.races.fast_path import CheckAccess
from wavetank.sanitizers.races.slow_path import HasDeferred
from wavetank.sanitizers.reporting import leave_or_halt
from wavetank.sanitizers.state import DEFERRED, Load, wave_state
from wavetank.sanitizers.uses import BITS, CROSSED, OLDER
from wavetank.sanitizers.uses.plan import Finality
from wavetank.semantics.wave import Routine

_OLDER_NUMBER = 0xFFFF_FFFF  # in place of the number of a load's first bit


@dataclass(frozen=True)
class Expect(Routine):
    """Before a load that is to be deferred. Takes the number of its first dword's bit."""


@dataclass(frozen=True)
class Send(Routine):
    """Before a store. Takes the sources of its data, which are used in the lanes that do store."""


@dataclass(frozen=True)
class Use(Routine):
    """Takes a U64 mask of lanes, and the sources of what they use."""


@dataclass(frozen=True)
class TakeStock(Routine):
    """At a checkpoint. Takes the sources of all the live registers."""

    finality: Finality


@dataclass(frozen=True)
class _Check(Routine):
    """Takes a load, and hands the race checker its dwords in the lanes that have used them."""


def reset(f: Body) -> None:
    state = wave_state(f)
    state.follow("recent").count = state.follow("older").count = 0
    state.overflowed = state.may_raise_flag = 0
    _clear(f, state.follow("used"))


def check_or_defer(
    f: Body, routine: CheckAccess, epoch: Value, where: tuple[Value, Value, Value], out: Value
) -> None:
    """Every load comes here. `out` is where it puts its results."""
    state = wave_state(f)
    recent = state.follow("recent")
    with f.block() as done:
        with f.when((state.expected_bit != 0) & (recent.count < DEFERRED)):
            load = _append(recent)
            load.base, load.mask, offsets = where
            f.store(load.address_of("offsets"), f.load(offsets, U32, f.size))
            # A buffer's range can make separate accesses of one instruction's dwords.
            stride = 4 if routine.scalar else f.row_size
            dword = (out.to(U64) - state.results.to(U64)).to(U32) // stride
            load.bit = state.expected_bit - 1 + dword
            load.epoch = epoch
            load.pc = f.wave.pc
            load.size = routine.size
            load.in_lds = routine.in_lds
            load.scalar = routine.scalar
            load.check_all = _entry(f, routine, epoch, *where)
            load.check_dword = _entry(f, replace(routine, size=min(routine.size, 4)), epoch, *where)
            done.leave()
        f.run_unobserved(routine, epoch, *where)


def stored(f: Body, in_lds: bool, base: Value, mask: Value, offsets: Value) -> None:
    """Before a store is checked."""
    state = wave_state(f)
    if in_lds:
        mask &= mask_of(f.load(offsets, U32, f.size) + base.to(U32) < f.wave.lds_size)
    with f.when(state.sends != 0):
        f.run_unobserved(Use(), mask, state.address_of("sent"))
    with f.when(state.may_raise_flag != 0), f.when(mask != 0):
        f.run_unobserved(TakeStock(Finality.ALWAYS), f.table([OLDER] * f.size, U32))


def _entry(f: Body, routine: Routine, *args: Value) -> Value:
    """The address of a routine's code."""
    return f.address_of(f.unobserved(routine, *args))


def _append(loads: Record) -> Record:
    position = loads.count
    loads.count = position + 1
    return loads.item("loads", position)


@contextmanager
def _each_load(f: Body, loads: Record) -> Iterator[Record]:
    with f.count(loads.count) as position:
        load = loads.item("loads", position)
        with f.when(load.mask != 0):
            yield load


# Sets of bits, by lane


def _clear(f: Body, sources: Record) -> None:
    f.store(sources.address_of("lanes"), constant(0, U32), f.size)
    sources.anywhere = sources.everywhere = 0


def _add(f: Body, sources: Record, mask: Value, row: Value) -> None:
    """Adds a row of bits. Those of a value that has crossed lanes count in every lane of their loads."""
    anywhere = everywhere = splat(constant(0, U32), f.width)
    for lane in range(0, f.size, f.width):
        bits = select(slice_of(f, mask, lane), f.load(row + lane * 4, U32, f.width), 0)
        place = sources.address_of("lanes") + lane * 4
        f.store(place, f.load(place, U32, f.width) | bits)
        anywhere |= bits
        everywhere |= select(bits & CROSSED != 0, bits, 0)
    sources.anywhere |= _union(f, anywhere)
    sources.everywhere |= _union(f, everywhere)


def _union(f: Body, bits: Value) -> Value:
    return f.instruction(f"call i32 @llvm.vector.reduce.or({f.typed(bits)})", U32)


def _lanes_with(f: Body, sources: Record, load: Record, byte: Value) -> Value:
    """The lanes of a load in which the dword at `byte` is among these sources."""
    first = load.bit
    bit = select(first == _OLDER_NUMBER, OLDER, 1 << minimum(first + byte // 4, BITS - 1))
    everywhere = select(load.scalar != 0, sources.anywhere, sources.everywhere)
    own = mask_of(f.load(sources.address_of("lanes"), U32, f.size) & bit != 0)
    return load.mask & select(everywhere & bit != 0, constant(-1, U64), own)


def _lanes_by_dword(f: Body, sources: Record, load: Record) -> tuple[Value, Value]:
    """The lanes with every dword among these sources, and those with any."""
    every, some = f.variable(load.mask), f.variable(constant(0, U64))
    with f.count(load.size, 4) as byte:
        lanes = _lanes_with(f, sources, load, byte)
        every.set(every.get() & lanes)
        some.set(some.get() | lanes)
    return every.get(), some.get()


# Routines


@generates(Expect)
def _expect(f: Body, _: Expect, bit: Value) -> None:
    state = wave_state(f)
    state.expected_bit = bit + 1  # 0 means that the load is to be checked at once
    state.may_raise_flag = 0  # that store is past, and this load is not among those that it found live


@generates(Send)
def _send(f: Body, _: Send, sources: Value) -> None:
    state = wave_state(f)
    state.sends = 1
    f.store(state.address_of("sent"), f.load(sources, U32, f.size))


@generates(Use)
def _use(f: Body, _: Use, mask: Value, sources: Value) -> None:
    """A load is checked as soon as all of it is used, so that a fault that it leads to cannot hide it."""
    state = wave_state(f)
    used = state.follow("used")
    _add(f, used, mask, sources)
    for name, bits in (("older", OLDER), ("recent", ~OLDER)):
        with f.when(used.anywhere & bits != 0), _each_load(f, state.follow(name)) as load:
            every, _some = _lanes_by_dword(f, used, load)
            with f.when(every == load.mask):
                _hand_over(f, load, load.check_all, load.base, every)
                load.mask = 0
    leave_or_halt(f)


def _hand_over(f: Body, load: Record, routine: Value, base: Value, lanes: Value) -> None:
    """Calls the race checker as if the wave were still at the load."""
    with f.when(lanes != 0):
        pc = f.wave.pc
        f.wave.pc = load.pc
        f.call(routine, f.wave.place, load.epoch, base, lanes, load.address_of("offsets"))
        f.wave.pc = pc


@generates(_Check)
def _check(f: Body, _: _Check, place: Value) -> None:
    load = Record(f, place, Load)
    used = wave_state(f).follow("used")
    every, some = _lanes_by_dword(f, used, load)
    _hand_over(f, load, load.check_all, load.base, every)
    load.mask &= ~every
    with f.when(some != every), f.count(load.size, 4) as byte:
        _hand_over(f, load, load.check_dword, load.base + byte.to(U64), _lanes_with(f, used, load, byte))


@generates(TakeStock)
def _take_stock(f: Body, routine: TakeStock, live: Value) -> None:
    state = wave_state(f)
    every_lane = constant(-1, U64)
    recent, older, used, held = map(state.follow, ("recent", "older", "used", "held"))
    # With no room to keep loads waiting, this checkpoint and those up to the next final one are final too.
    full = (state.overflowed != 0) | (older.count + recent.count > DEFERRED)
    final = full | (routine.finality is Finality.ALWAYS)
    state.overflowed = full & (routine.finality is not Finality.ALWAYS)
    state.may_raise_flag = routine.finality is Finality.IF_IT_STORES
    with f.when(final):
        _add(f, used, every_lane, live)
    with f.when(used.anywhere & OLDER != 0), _each_load(f, older) as load:
        f.run_unobserved(_Check(), load.place)
    with _each_load(f, recent) as load:
        f.run_unobserved(_Check(), load.place)
    with f.when(final):
        older.count = 0
    with f.when(~final):
        _clear(f, held)
        _add(f, held, every_lane, live)
        older.count = select(held.anywhere & OLDER != 0, older.count, 0)
        with _each_load(f, recent) as load:
            _keep_waiting(f, load, held, older)
    recent.count = 0
    _clear(f, used)
    leave_or_halt(f)


def _keep_waiting(f: Body, load: Record, held: Record, older: Record) -> None:
    """Moves a load to the older ones, in the lanes where a live register still has some of it."""
    _, load.mask = _lanes_by_dword(f, held, load)
    load.bit = _OLDER_NUMBER
    with f.when(load.mask != 0):
        f.store(_append(older).place, f.load(load.place, U8, ctypes.sizeof(Load)))


@generates(HasDeferred)
def _has_deferred(f: Body, routine: HasDeferred, address: Value, size: Value) -> None:
    for name in ("recent", "older"):
        with (
            _each_load(f, wave_state(f).follow(name)) as load,
            f.when(load.in_lds == routine.in_lds),
            each_lane(f, load.mask) as lane,
        ):
            start = load.base + f.load(load.address_of("offsets") + lane * 4, U32).to(U64)
            if routine.in_lds:
                start = start.to(U32).to(U64)
            with f.when((start < address + size.to(U64)) & (address < start + load.size.to(U64))):
                f.leave(1)
