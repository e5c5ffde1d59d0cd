"""The general check of an access, one lane and one word at a time. It is the only source of race reports.

For each word it compares the access with the earlier writes, and a write with the earlier reads too. Then it
records the access in the word's cell. It handles all that `fast_path` does not: parts of words, split words,
compare-and-swaps, accesses at the edge of an allocation, and accesses that are in no order.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import FALSE, TRUE, U8, U32, U64, Value, constant, maximum, minimum, select
from wavetank.sanitizers.races import async_copies
from wavetank.sanitizers.races.cells import (
    EPOCH_SIZE,
    WORD,
    Cell,
    Cells,
    ShadowedLane,
    each_shadowed_lane,
    must_follow_replaced,
    read_after_write,
)
from wavetank.sanitizers.races.epochs import (
    ASYNC_COPY,
    BYTES,
    HAS_SECOND,
    IN_FLIGHT,
    INITIAL_WRITE,
    SITE,
    SPLIT,
    has,
    is_update,
    share_bytes,
    wave_and_tick,
    wave_of,
)
from wavetank.sanitizers.races.happens_before import (
    ALLOWED,
    ORDERED,
    CheckOrder,
    in_own_dispatch,
    in_own_group,
)
from wavetank.sanitizers.races.widened_atomics import changed_bytes
from wavetank.sanitizers.reporting import locked, report_problem
from wavetank.sanitizers.state import Problem, Shadow, wave_state
from wavetank.semantics.wave import Routine


@dataclass(frozen=True)
class CheckLanes(Routine):
    """Takes an access's epoch, base, mask, offsets and size, and then the rows of a plain store's data."""

    in_lds: bool
    writes: bool
    checks: bool = True  # if not, it only records the access
    swaps: bool = False  # the rows are a compare-and-swap's, which covers only the bytes that it would change


@dataclass(frozen=True)
class HasDeferred(Routine):
    """Takes an address and a size. Returns whether the wave has a load of them that is yet to be checked.

    `uses.deferred` generates it.
    """

    in_lds: bool


@dataclass(frozen=True)
class _CheckWord(Routine):
    """Takes a shadow, a word's index in it, the epoch with that word's bytes, and a `_LaneAccess`."""

    of: CheckLanes


class _LaneAccess(NamedTuple):
    """What a report needs to know of the access that a word is part of."""

    address: Value
    size: Value
    lane: Value
    same_value: Value  # nonzero if it stores what the memory already holds


@generates(CheckLanes)
def _check_lanes(
    f: Body,
    routine: CheckLanes,
    epoch: Value,
    base: Value,
    mask: Value,
    offsets: Value,
    size: Value,
    *data: Value,
) -> None:
    with each_shadowed_lane(f, routine.in_lds, size.to(U64), base, mask, offsets) as shadowed:
        start = shadowed.shadow_index
        end = start + size.to(U64)
        first_word = start & -WORD
        same_value = _stores_same_value(f, () if routine.swaps else data, size, shadowed)
        access = _LaneAccess(shadowed.address, size, shadowed.lane, same_value)
        if routine.swaps:
            new, expected = (f.load(row + shadowed.lane * 4, U32) for row in data)
            changed = changed_bytes(new, expected, 1).to(U64) << start % WORD
        wave_state(f).last_report = 0

        with f.count((end - first_word).to(U32), WORD) as distance:
            word = first_word + distance.to(U64)
            # A bit for each byte of this word from `start` to before `end`.
            in_range = (1 << minimum(end - word, WORD)) - (1 << maximum(start, word) - word)
            covered = changed >> distance if routine.swaps else ~epoch & BYTES
            own = (epoch & ~BYTES) | (in_range & covered)
            # In global memory, another host thread may be at the word's other bytes.
            with nullcontext() if routine.in_lds else locked(f, (word // WORD).to(U32)):
                f.run_unobserved(_CheckWord(routine), shadowed.shadow.place, word, own, *access)


def _stores_same_value(f: Body, data: Sequence[Value], size: Value, shadowed: ShadowedLane) -> Value:
    """1 if the lane's data are what the memory already holds. 0 if not, or if there are no data."""
    same = f.variable(constant(1 if data else 0, U32))
    for dword, row in enumerate(data):
        with f.count(minimum(size - 4 * dword, 4)) as byte:
            new = f.load(row + shadowed.lane * 4 + byte, U8)
            old = f.load(shadowed.host + 4 * dword + byte, U8)
            same.set(same.get() & (new == old).to(U32))
    return same.get()


@generates(_CheckWord)
def _check_word(f: Body, routine: _CheckWord, shadow: Value, index: Value, own: Value, *lane: Value) -> None:
    access = routine.of
    word = _Word(f, access, Cells(Record(f, shadow, Shadow))[index], own, _LaneAccess(*lane))
    if access.checks:
        word.check_against_writes()
    if not access.writes:
        word.record_read()
        return
    if access.checks:
        word.check_against_reads()
    if access.swaps:
        word.record_swap()
    else:
        word.record_write()


class _Word:
    """Generates the steps of one access to one word."""

    def __init__(self, f: Body, routine: CheckLanes, cell: Cell, own: Value, access: _LaneAccess) -> None:
        self._f = f
        self._routine = routine
        self._cell = cell
        self._own = own
        self._access = access
        self._write = f.load(cell.write, U64)
        self._read = f.load(cell.read, U64)
        self._is_split = has(self._write, SPLIT)
        self._raced = f.variable(FALSE)
        # An array of the last write of each byte.
        self._byte_writes = f.allocate(WORD * EPOCH_SIZE)
        f.store(self._byte_writes, self._write, WORD)
        with f.when(self._is_split, rare=True):
            for byte, place in enumerate(cell.byte_writes):
                f.store(self._byte_writes + byte * EPOCH_SIZE, f.load(place, U64) & ~SPLIT)

    # Checking

    def check_against_writes(self) -> None:
        f = self._f
        last_checked = f.variable(constant(0, U64))  # so that a write of several bytes is reported once
        with f.count(select(self._is_split, constant(WORD, U32), 1)) as byte:
            other = f.load(self._byte_writes + byte * EPOCH_SIZE, U64)
            with f.when(share_bytes(other, self._own) & (other | BYTES != last_checked.get())):
                last_checked.set(other | BYTES)
                self._check_against(other, other_writes=True)
        if not self._routine.in_lds:
            # The two replaced updates are next to each other.
            with f.when(must_follow_replaced(self._write, self._own), rare=True), f.count(2) as n:
                other = f.load(self._cell.replaced_remote + n * EPOCH_SIZE, U64)
                with f.when(is_update(other)):
                    self._check_against(other, other_writes=True)

    def check_against_reads(self) -> None:
        self._check_against(self._read, other_writes=False)
        with self._f.when(has(self._read, HAS_SECOND)):
            self._check_against(self._f.load(self._cell.second_read, U64), other_writes=False)

    def _check_against(self, other: Value, *, other_writes: bool) -> None:
        f = self._f
        check_order = CheckOrder(self._routine.in_lds, other_writes, self._routine.writes)
        with f.when(share_bytes(other, self._own)):
            order = f.run_unobserved(check_order, other, self._own)
            with f.when(order > ALLOWED):
                self._report(order, other, other_writes)
                self._raced.set(TRUE)

    def _report(self, problem: Value, other: Value, other_writes: bool) -> None:
        f = self._f
        in_lds = self._routine.in_lds
        problem = select(
            problem == Problem.UNORDERED, _what_is_missing(f, in_lds, other, other_writes), problem
        )
        if self._routine.writes and other_writes:
            same_value = Problem.SAME_VALUE_IN_LDS if in_lds else Problem.SAME_VALUE
            problem = select(self._is_harmless_rewrite(other), same_value, problem)
        # Site numbers are a kernel's own, so one of another dispatch is another place.
        other_place = SITE.of(other) << 1 | (~in_own_dispatch(f, wave_of(other))).to(U64)
        report_problem(
            f,
            problem,
            other_place,
            other=other,
            own=self._own,
            address=self._access.address,
            lane=self._access.lane,
            in_lds=in_lds,
            writes=self._routine.writes,
            other_writes=other_writes,
        )

    def _is_harmless_rewrite(self, other: Value) -> Value:
        """Whether this store only repeats what the other wrote, which is no more than a warning.

        It is not harmless after a load that has yet to be checked, since it replaces the epoch that would
        show that load's race.
        """
        address, size, _lane, same_value = self._access
        has_loaded = self._f.run_unobserved(HasDeferred(self._routine.in_lds), address, size)
        return (same_value != 0) & ~is_update(other) & (has_loaded == 0)

    # Recording

    def record_read(self) -> None:
        """A read that raced is not recorded, so that the wave's next read of the word counts as well."""
        f = self._f
        own = self._own
        read = self._read
        with f.when(~self._raced.get()), f.block() as recording:
            # An earlier reader in no order with this one stays, since a writer could follow only one of them.
            with f.when((read != 0) & ~self._is_split):
                order = f.run_unobserved(CheckOrder(self._routine.in_lds, False, False), read, own)
                with f.when(order != ORDERED):
                    f.store(self._cell.second_read, own)
                    f.store(self._cell.read, read | HAS_SECOND)
                    recording.leave()
            # Reads of different bytes in one tick add up.
            same_tick = wave_and_tick(read) == wave_and_tick(own)
            kept = select(same_tick, constant(BYTES | HAS_SECOND, U64), HAS_SECOND)
            f.store(self._cell.read, own | (read & kept))

    def record_swap(self) -> None:
        """The word is not split, because it may be a lock, whose next owner looks for this epoch."""
        f = self._f
        self._replace_read(entirely=has(self._read, BYTES))
        earlier_bytes = select(is_update(self._write), self._write & BYTES, 0)
        f.store(self._cell.write, self._own | earlier_bytes)

    def record_write(self) -> None:
        f = self._f
        own = self._own
        write = self._write
        own_bytes = own & BYTES
        self._replace_read(entirely=self._read & BYTES & ~own_bytes == 0)

        # One epoch will do if this write hides the last, or if the two differ only in their bytes.
        hides_last = write & BYTES & ~own_bytes == 0
        same_access = write | BYTES == own | BYTES
        with f.when(~self._is_split & (hides_last | same_access)):
            f.store(self._cell.write, own | select(same_access, write, 0))
            f.leave()
        with f.when(own_bytes == BYTES):
            f.store(self._cell.write, own)
            f.leave()

        # Otherwise each byte gets its own.
        for byte, place in enumerate(self._cell.byte_writes):
            earlier = f.load(self._byte_writes + byte * EPOCH_SIZE, U64)
            writer = select(own_bytes.bit(byte), own, select(earlier.bit(byte), earlier, 0))
            writer &= ~BYTES | 1 << byte
            f.store(place, writer | SPLIT if byte == 0 else writer)

    def _replace_read(self, *, entirely: Value) -> None:
        """A write takes its bytes out of the cell's read, and forgets the second read."""
        remainder = self._read & ~(self._own & BYTES) & ~HAS_SECOND
        replacement = read_after_write(self._f, self._routine.in_lds, self._own, self._write, self._read)
        self._f.store(self._cell.read, select(entirely, replacement, remainder))


def _what_is_missing(f: Body, in_lds: bool, other: Value, other_writes: bool) -> Value:
    """The `Problem` for an earlier access that nothing orders: an event, a flag, a wait or a barrier."""
    lacks_wait = has(other, IN_FLIGHT)
    if not other_writes:  # on a true read, that bit is READERS_APART
        lacks_wait &= has(other, INITIAL_WRITE)
    if in_lds:
        lacks_wait &= ~has(other, ASYNC_COPY) | async_copies.passed_barrier(f, other)
    problem = select(lacks_wait, constant(Problem.PENDING_AT_BARRIER, U32), Problem.UNORDERED)
    problem = select(in_own_group(f, wave_of(other)), problem, Problem.BETWEEN_GROUPS)
    return select(in_own_dispatch(f, wave_of(other)), problem, Problem.BETWEEN_STREAMS)
