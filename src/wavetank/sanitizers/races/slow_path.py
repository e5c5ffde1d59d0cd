"""Checks each word of an access against the stamps that earlier accesses left, and leaves its own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.jit.routines.regions import region_at
from wavetank.jit.routines.transfer import each_lane
from wavetank.lanes import FALSE, TRUE, U8, U32, U64, Value, constant, maximum, minimum, select
from wavetank.sanitizers.races import async_copies
from wavetank.sanitizers.races.epochs import (
    BYTES,
    CELL,
    COPY,
    EXTRA,
    INITIAL,
    KIND,
    LATE,
    OBSERVED,
    SECOND,
    SITE,
    SPLIT,
    TICK,
    WAVE,
    Kind,
    share_bytes,
)
from wavetank.sanitizers.races.happens_before import ALLOWED, ORDERED, Judge, in_own_group
from wavetank.sanitizers.races.widened_atomics import changed_bytes
from wavetank.sanitizers.reporting import locked, report_problem
from wavetank.sanitizers.state import Problem, Shadow, dispatch_state, group_state, wave_state
from wavetank.semantics.wave import Routine


@dataclass(frozen=True)
class CheckLanes(Routine):
    """Takes the epoch, an access's base, mask and offsets, its size, and a plain store's rows."""

    in_lds: bool
    writes: bool
    checks: bool = True
    swaps: bool = False  # the rows are a compare-and-swap's, which covers only the bytes that it would change


@dataclass(frozen=True)
class HasDeferred(Routine):
    """Takes an address and a size. Returns whether the wave has a load of them that is yet to be checked."""

    in_lds: bool


@dataclass(frozen=True)
class _Word(Routine):
    in_lds: bool
    writes: bool
    checks: bool
    swaps: bool


class Cell:
    def __init__(self, shadow: Record, word: Value) -> None:
        self.shadow, self._word = shadow, word
        self.write = shadow.cells + word * (CELL // 4)
        self.read = self.write + 8

    @property
    def second(self) -> Value:
        return self.shadow.seconds + self._word * (SECOND // 4)

    @property
    def replaced(self) -> list[Value]:
        """Unless the word is split: atomics that one of another cluster replaced, and one of their own."""
        split = self.shadow.splits + self._word * (SPLIT // 4)
        return [split, split + 8]

    @property
    def by_byte(self) -> list[Value]:
        return [self.write, *self.replaced, self.second]


def hides_updates(write: Value, own: Value) -> Value:
    """Whether an access must also be in order with the atomics that a word's last write replaced."""
    return (KIND.of(write) >= Kind.UPDATE) & (write & (EXTRA | OBSERVED) == 0) & (KIND.of(own) == Kind.PLAIN)


@contextmanager
def each_shadowed_lane(
    f: Body, in_lds: bool, size: Value | int, base: Value, mask: Value, offsets: Value
) -> Iterator[tuple[Value, Value, Record, Value, Value]]:
    """Gives each lane that is in bounds, its address, its shadow, its index there and its host memory.

    An aligned dword need only start in bounds, as a widened atomic may, if its shadow reaches so far.
    """
    lds = group_state(f).follow("lds")
    limit, origin = f.wave.lds_size.to(U64), f.wave.lds
    with each_lane(f, mask) as lane, f.block() as outside:
        offset = f.load(offsets + lane * 4, U32)
        if in_lds:
            address = (base.to(U32) + offset).to(U64)
            with f.when(address + size > limit, rare=True):
                f.go_if(~_is_dword(address, size) | (address >= limit), outside.end)
            yield lane, address, lds, address, origin + address
            return
        address = base + offset.to(U64)
        region = region_at(f, address)
        inside, shadow = address - region.start, region.shadow
        f.go_if((region.size == 0) | (shadow.to(U64) == 0), outside.end)
        host = region.host + inside
        with f.when(inside + size > region.size, rare=True):
            f.go_if(
                ~_is_dword(address, size) | (host.to(U64) + 4 > Record(f, shadow, Shadow).end), outside.end
            )
        yield lane, address, Record(f, shadow, Shadow), host.to(U64), host


def _is_dword(address: Value, size: Value | int) -> Value:
    return (address & 3 == 0) & (size == 4)


@generates(CheckLanes)
def _stamp_lanes(
    f: Body,
    routine: CheckLanes,
    epoch: Value,
    base: Value,
    mask: Value,
    offsets: Value,
    size: Value,
    *data: Value,
) -> None:
    each_word = _Word(routine.in_lds, routine.writes, routine.checks, routine.swaps)
    with each_shadowed_lane(f, routine.in_lds, size.to(U64), base, mask, offsets) as (
        lane,
        address,
        shadow,
        index,
        host,
    ):
        first, end = index & ~3, index + size.to(U64)
        same = _unchanged(f, () if routine.swaps else data, size, lane, host)
        covered = ~epoch & BYTES
        if routine.swaps:
            new, expected = (f.load(row + lane * 4, U32) for row in data)
            covered = changed_bytes(new, expected, 1).to(U64) << (index & 3)
        wave_state(f).told = 0
        with f.count((end - first).to(U32), 4) as byte:
            word = first + byte.to(U64)
            part = (1 << minimum(end - word, 4)) - (1 << maximum(index, word) - word)
            # Another thread may be at the word's other bytes.
            with nullcontext() if routine.in_lds else locked(f, (word >> 2).to(U32)):
                own = epoch & ~BYTES | part & (covered >> byte if routine.swaps else covered)
                f.run_unobserved(each_word, shadow.place, word, own, address, size, lane, same)


def _unchanged(f: Body, data: Sequence[Value], size: Value, lane: Value, host: Value) -> Value:
    same = f.variable(constant(bool(data), U32))
    for n, row in enumerate(data):
        with f.count(minimum(size - 4 * n, 4)) as byte:
            equal = f.load(row + lane * 4 + byte, U8) == f.load(host + 4 * n + byte, U8)
            same.set(same.get() & equal.to(U32))
    return same.get()


@generates(_Word)
def _word(
    f: Body,
    routine: _Word,
    shadow: Value,
    word: Value,
    own: Value,
    address: Value,
    size: Value,
    lane: Value,
    same: Value,
) -> None:
    cell, part = Cell(Record(f, shadow, Shadow), word), own & BYTES
    write, read = f.load(cell.write, U64), f.load(cell.read, U64)
    split = write & EXTRA != 0
    raced = f.variable(FALSE)
    same_value = Problem.SAME_VALUE_IN_LDS if routine.in_lds else Problem.SAME_VALUE

    def check(other: Value, other_writes: bool) -> None:
        with f.when(share_bytes(other, own)):
            verdict = f.run_unobserved(Judge(routine.in_lds, other_writes, routine.writes), other, own)
            with f.when(verdict > ALLOWED):
                harmless = (same != 0) & other_writes & (KIND.of(other) < Kind.UPDATE)
                if routine.writes and other_writes:
                    # This write replaces the epoch that would show the race of the wave's own earlier load.
                    loaded = f.run_unobserved(HasDeferred(routine.in_lds), address, size)
                    harmless &= loaded == 0
                elsewhere = _of_other_dispatch(f, other)
                details = {"in_lds": routine.in_lds, "writes": routine.writes, "other_writes": other_writes}
                distinction = SITE.of(other) << 1 | elsewhere.to(U64)
                cause = _cause(f, routine.in_lds, other, other_writes)
                problem = select(verdict == Problem.UNORDERED, cause, verdict)
                problem = select(harmless, same_value, problem)
                report_problem(
                    f, problem, distinction, other=other, own=own, address=address, lane=lane, **details
                )
                raced.set(TRUE)

    writers = f.allocate(32)
    f.store(writers, write, 4)
    with f.when(split, rare=True):
        for n, place in enumerate(cell.by_byte):
            f.store(writers + 8 * n, f.load(place, U64) & ~EXTRA)
    if routine.checks:
        previous = f.variable(constant(0, U64))
        with f.count(select(split, constant(32, U32), 8), 8) as byte:
            other = f.load(writers + byte, U64)
            with f.when(share_bytes(other, own) & (other | BYTES != previous.get())):
                previous.set(other | BYTES)
                check(other, other_writes=True)
    if routine.checks and not routine.in_lds:
        with f.when(hides_updates(write, own), rare=True), f.count(SPLIT, 8) as byte:
            other = f.load(cell.replaced[0] + byte, U64)
            with f.when(KIND.of(other) >= Kind.UPDATE):
                check(other, other_writes=True)
    if not routine.writes:
        with f.when(~raced.get()):  # so that the wave's next read of it counts as well
            _add_reader(f, routine, cell, own, read, split)
        f.leave()

    if routine.checks:
        check(read, other_writes=False)
        with f.when(read & EXTRA != 0):
            check(f.load(cell.second, U64), other_writes=False)
    unread = read & ~part & ~EXTRA
    initial = initial_write(f, routine.in_lds, own, write, read)
    if routine.swaps:
        # The word stays in one piece, because it may be a lock, whose next owner looks for this epoch.
        f.store(cell.read, select(read & BYTES == BYTES, initial, unread))
        f.store(cell.write, own | select(KIND.of(write) >= Kind.UPDATE, write & BYTES, 0))
        return
    f.store(cell.read, select(unread & BYTES == 0, initial, unread))
    with f.when(~split & ((write & BYTES & ~part == 0) | (write | BYTES == own | BYTES))):
        f.store(cell.write, own | select(write | BYTES == own | BYTES, write, 0))
        f.leave()
    with f.when(part == BYTES):
        f.store(cell.write, own)
        f.leave()
    for n, place in enumerate(cell.by_byte):
        kept = f.load(writers + 8 * n, U64)
        writer = select(part.bit(n), own, select(kept.bit(n), kept, 0))
        f.store(place, writer & (~BYTES | 1 << n) | (EXTRA if n == 0 else 0))


def initial_write(f: Body, in_lds: bool, own: Value, write: Value, read: Value) -> Value:
    """The plain write that atomics build on, or 0. Each of them must be in order with it, so it is kept."""
    state, number = wave_state(f), WAVE.of(write).to(U32)
    if in_lds:  # a barrier has put any other before the whole workgroup
        recent = (number == state.number) & (TICK.of(write).to(U32) > state.barrier_tick)
        recent &= write & COPY != COPY
        read = select(read & COPY == COPY, 0, read)
        write &= ~LATE  # with INITIAL, it would mean a copy
    else:
        recent = number >= dispatch_state(f).first
    kept = select((KIND.of(read) == Kind.PLAIN) & (read & INITIAL != 0), read, 0)
    initial = select(recent & (KIND.of(write) == Kind.PLAIN), write | INITIAL, kept) & ~EXTRA
    return select(KIND.of(own) == Kind.UPDATE, initial, 0)


def _of_other_dispatch(f: Body, epoch: Value) -> Value:
    dispatch = dispatch_state(f)
    return WAVE.of(epoch).to(U32) - dispatch.first >= dispatch.last - dispatch.first


def _cause(f: Body, in_lds: bool, other: Value, other_writes: bool) -> Value:
    """What is missing between an earlier access and this one, which nothing orders."""
    pending = (other & LATE != 0) & ((other & INITIAL != 0) | other_writes)
    if in_lds:
        pending &= (other & COPY != COPY) | async_copies.passed_barrier(f, other)
    problem = select(pending, constant(Problem.PENDING_AT_BARRIER, U32), Problem.UNORDERED)
    problem = select(in_own_group(f, WAVE.of(other).to(U32)), problem, Problem.BETWEEN_GROUPS)
    return select(_of_other_dispatch(f, other), Problem.BETWEEN_STREAMS, problem)


def _add_reader(f: Body, routine: _Word, cell: Cell, own: Value, read: Value, split: Value) -> None:
    """A reader that is unordered with this one stays: a writer could be in order with only one of them."""
    with f.block() as done:
        with f.when((read != 0) & ~split):  # noqa: SIM117
            with f.when(f.run_unobserved(Judge(routine.in_lds, False, False), read, own) != ORDERED):
                f.store(cell.second, own)
                f.store(cell.read, read | EXTRA)
                done.leave()
        same_tick = read >> TICK.first == own >> TICK.first
        f.store(cell.read, own | read & select(same_tick, constant(BYTES | EXTRA, U64), EXTRA))
