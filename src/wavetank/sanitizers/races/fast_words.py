"""The fast path's checks of whole, aligned words. `fast_path` chooses among them.

Each check either finds the word in order and records the access, or jumps to the label that it was given,
with the word's cell untouched. None reports anything.
"""

from dataclasses import dataclass
from typing import NamedTuple

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body
from wavetank.jit.vectors import every, shuffle, vector_of
from wavetank.lanes import FALSE, U64, Value, constant, minimum, select
from wavetank.sanitizers.races import clocks
from wavetank.sanitizers.races.cells import Cells, must_follow_replaced, read_after_write
from wavetank.sanitizers.races.epochs import (
    BYTES,
    GROUP_SCOPE,
    HAS_SECOND,
    READERS_APART,
    SPLIT,
    WAVE,
    has,
    is_update,
    tick_of,
    wave_of,
)
from wavetank.sanitizers.races.happens_before import ORDERED, CheckOrder
from wavetank.sanitizers.state import dispatch_state, wave_state

_NO_EPOCH = -1  # no cell holds this
_PREFETCH_DISTANCE = 128  # bytes of shadow


@dataclass(frozen=True)
class AccessType:
    in_lds: bool
    writes: bool
    meets_copies: bool  # it is in LDS, on a target that has asynchronous copies


class _History(NamedTuple):
    """The epochs of a cell that an access must be compared with."""

    write: Value
    read: Value
    second_read: Value | None  # only for a write. If the cell has no second read, it repeats the first


class _Outcome(NamedTuple):
    """How an access that is in order changes a cell, beyond a write's taking the write's place."""

    read: Value  # what goes in the read's place
    is_second: Value  # whether the access becomes the second read


class WordChecker:
    """Generates the checks for one access, in one shadow. Words are given by their index there."""

    def __init__(self, f: Body, access: AccessType, epoch: Value, shadow: Record) -> None:
        self._f = f
        self._access = access
        self._own = epoch ^ BYTES  # from the bytes that it leaves out to those that it covers
        self._cells = Cells(shadow)

        # What every check needs is loaded once, here.
        state = wave_state(f)
        dispatch = dispatch_state(f)
        self._clock = state.follow("clock")
        self._number = state.number
        self._first_of_cluster = self._clock.first
        self._cluster_waves = self._clock.count
        runs_alone = dispatch.concurrent_count == 0
        # All the waves below this number have finished. 0 is no wave.
        self._first_unfinished = select(runs_alone, dispatch.first_wave, 1)
        # Whether `CheckOrder` could find no order that the cluster's own clock does not show.
        self._local_clock_decides = runs_alone & (self._clock.has_remote == 0)
        # With nothing to order clusters, no writer can follow readers of two of them, so two such readers
        # are all that a cell need keep. This is then the flag that says so, and otherwise 0.
        clusters_stay_unordered = runs_alone & (dispatch.global_flags == 0)
        self._readers_apart = select(clusters_stay_unordered, constant(READERS_APART, U64), 0)

        # Neighbouring words mostly have the same history, so the last answers are kept.
        self._ordered_write = f.variable(constant(0, U64))
        self._pattern = [f.variable(constant(_NO_EPOCH, U64)) for _ in _History._fields]
        self._pattern_read = f.variable(constant(0, U64))
        self._pattern_is_second = f.variable(FALSE)

    # One word

    def check(self, word: Value, give_up: str) -> None:
        """Has few branches, since scattered words have histories that no branch predictor can guess."""
        f = self._f
        cell = self._cells[word]
        outcome = self._outcome(self._history(word), give_up)
        if self._access.writes:
            f.store(cell.write, self._own)
        else:
            f.store(select(outcome.is_second, cell.second_read, cell.read), self._own)
        f.store(cell.read, outcome.read)

    def check_update(self, word: Value, give_up: str) -> None:
        """A shortcut for an update of a word that only other updates have touched. They need no order."""
        f = self._f
        cell = self._cells[word]
        write = f.load(cell.write, U64)
        is_split_or_read = (write & SPLIT) | f.load(cell.read, U64) != 0
        f.go_if(~self.is_coherent_update(write) | is_split_or_read, give_up)
        f.store(cell.write, self._own)

    def check_input(self, word: Value, give_up: str) -> None:
        """A shortcut for a read of what an earlier dispatch wrote, which one wave or very many read."""
        f = self._f
        cell = self._cells[word]
        write, read = f.load(cell.write, U64), f.load(cell.read, U64)
        unfinished = self._first_unfinished.to(U64) << WAVE.first  # the least epoch that may be so
        # Each lane may be walking a row of its own, which is more rows than the processor follows.
        ahead = f.typed(cell.write + _PREFETCH_DISTANCE)
        f.statement(f"call void @llvm.prefetch.p0({ahead}, i32 0, i32 3, i32 1)")
        f.go_if((write >= unfinished) | has(write, SPLIT), give_up, rare=True)
        # The read is recorded unless the cell has enough readers already.
        with f.when((read < unfinished) | (read & self._readers_apart == 0)):
            of_other_wave = read ^ self._own >= 1 << WAVE.first
            f.go_if((read >= unfinished) & of_other_wave, give_up, rare=True)
            f.store(cell.read, self._own | (read & HAS_SECOND))

    def is_coherent_update(self, epoch: Value) -> Value:
        """Whether it is of an update that is atomic for every wave that can reach the word."""
        if self._access.in_lds:
            return is_update(epoch)
        return is_update(epoch) & ~has(epoch, GROUP_SCOPE)

    # A vector of consecutive words

    def take_as_pattern(self, word: Value, give_up: str) -> None:
        """Checks a word but records nothing, and keeps the history and outcome for `repeat_pattern`."""
        history = self._history(word)
        pairs = [
            (epoch, kept) for epoch, kept in zip(history, self._pattern, strict=True) if epoch is not None
        ]
        difference = constant(0, U64)
        for epoch, kept in pairs:
            difference |= epoch ^ kept.get()
        with self._f.when(difference != 0):
            outcome = self._outcome(history, give_up)
            self._pattern_read.set(outcome.read)
            self._pattern_is_second.set(outcome.is_second)
            for epoch, kept in pairs:
                kept.set(epoch)

    def repeat_pattern(self, word: Value, otherwise: str) -> None:
        """Records the access in a vector's worth of words at once, if all have the pattern's history."""
        f = self._f
        first = self._cells[word]
        write, read, second_read = (kept.get() for kept in self._pattern)
        new_read = self._pattern_read.get()
        f.go_if(~every(f.load(first.write, U64, 2 * f.width) == _in_every_cell(f, write, read)), otherwise)
        if self._access.writes:
            with f.when(has(read, HAS_SECOND)):
                f.go_if(~every(f.load(first.second_read, U64, f.width) == second_read), otherwise)
            f.store(first.write, _in_every_cell(f, self._own, new_read))
        else:
            with f.when(self._pattern_is_second.get()):
                f.store(first.second_read, self._own, f.width)
            with f.when(new_read != read):
                f.store(first.write, _in_every_cell(f, write, new_read))

    # The steps that these share

    def _history(self, word: Value) -> _History:
        f = self._f
        cell = self._cells[word]
        write, read = f.load(cell.write, U64), f.load(cell.read, U64)
        if not self._access.writes:
            return _History(write, read, None)
        return _History(write, read, f.load(select(has(read, HAS_SECOND), cell.second_read, cell.read), U64))

    def _outcome(self, history: _History, give_up: str) -> _Outcome:
        f = self._f
        write = history.write
        # Only the slow path looks at a cell's extra writes.
        has_more_writes = has(write, SPLIT)
        if not self._access.in_lds:
            is_unfinished = wave_of(write) >= self._first_unfinished
            has_more_writes |= must_follow_replaced(write, self._own) & is_unfinished
        if self._access.writes:
            f.go_if(has_more_writes, give_up, rare=True)
            return self._outcome_of_write(history, give_up)
        # In global memory, a write that was in order for the last word is not checked again.
        with f.when((write != self._ordered_write.get()) | self._access.in_lds):
            f.go_if(has_more_writes | ~self._is_ordered(write, other_writes=True), give_up, rare=True)
            self._ordered_write.set(write)
        return self._outcome_of_read(history.read)

    def _outcome_of_read(self, read: Value) -> _Outcome:
        """A read replaces one that it follows. Otherwise it becomes the second, unless that is not needed."""
        follows = self._is_ordered(read, other_writes=False)
        if self._access.in_lds:
            replacement = self._own | (read & HAS_SECOND)
            return _Outcome(select(follows, replacement, read | HAS_SECOND), ~follows)
        same_cluster = wave_of(read) - self._first_of_cluster < self._cluster_waves
        inherited = select(same_cluster, constant(HAS_SECOND | READERS_APART, U64), HAS_SECOND)
        replacement = self._own | (read & inherited)
        kept = read | (HAS_SECOND | select(same_cluster, 0, self._readers_apart))
        has_enough_readers = read & self._readers_apart != 0
        return _Outcome(select(follows, replacement, kept), ~(follows | has_enough_readers))

    def _outcome_of_write(self, history: _History, give_up: str) -> _Outcome:
        """A write must follow both reads, and the last write too unless both are updates."""
        f = self._f
        write, read, second_read = history
        assert second_read is not None
        follows_reads = self._is_ordered(read, other_writes=False)
        follows_reads &= self._is_ordered(second_read, other_writes=False)
        with f.when(~is_update(self._own)):
            f.go_if(~(follows_reads & self._is_ordered(write, other_writes=True)), give_up, rare=True)
        new_read = f.variable(constant(0, U64))
        with f.when(is_update(self._own)):
            f.go_if(~follows_reads, give_up)
            with f.when(~(self.is_coherent_update(write) & self.is_coherent_update(self._own))):
                f.go_if(~self._is_ordered(write, other_writes=True), give_up, rare=True)
            new_read.set(read_after_write(f, self._access.in_lds, self._own, write, read))
        return _Outcome(new_read.get(), FALSE)

    def _is_ordered(self, other: Value, *, other_writes: bool) -> Value:
        """The common cases of `CheckOrder`, inline and without branches. It is called for the others."""
        f = self._f
        access = self._access
        number = wave_of(other)
        position = number - self._first_of_cluster
        in_cluster = position < self._cluster_waves
        thread = minimum(position, self._cluster_waves - 1)  # so that the load is safe for any wave
        if access.meets_copies:
            thread = clocks.thread_in_lds(other, thread, self._cluster_waves)
        covered = clocks.local_tick(f, self._clock, thread) >= tick_of(other)
        # An epoch of another cluster in LDS is left over from one that has finished.
        finished = ~in_cluster if access.in_lds else number < self._first_unfinished
        ordered = f.variable(finished | (in_cluster & covered) | (number == self._number))
        with f.when(~(ordered.get() | self._local_clock_decides), rare=True):
            order = f.run_unobserved(CheckOrder(access.in_lds, other_writes, access.writes), other, self._own)
            ordered.set(order == ORDERED)
        return ordered.get()


def _in_every_cell(f: Body, write: Value, read: Value) -> Value:
    """A vector's worth of cells, each with this write and this read."""
    return shuffle([0, 1] * f.width, vector_of([write, read]))
