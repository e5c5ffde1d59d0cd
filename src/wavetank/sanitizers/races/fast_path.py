"""Checks an access, as far as it is to whole words that are in order. Every ordinary access starts here.

The routine keeps a mask of the lanes that remain to be checked, and tries a series of steps on them, each
suited to one pattern of addresses. A step takes a lane out of the mask once all its words are checked and
recorded, using `fast_words`. It gives up on anything unusual, such as a word that may race. The lanes that
are left at the end go to `slow_path`, which does no harm to the words that a step had already recorded.
"""

from collections.abc import Callable
from dataclasses import dataclass

from wavetank.jit.function import Loop, Variable
from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.jit.routines.memory import Window, global_window, lds_window
from wavetank.jit.routines.regions import region_at
from wavetank.jit.routines.transfer import each_lane
from wavetank.jit.vectors import elements, every, mask_of, slice_bits
from wavetank.lanes import U32, U64, Value, constant, maximum, select, trailing_zeros
from wavetank.sanitizers.races.cells import WORD, Addresses
from wavetank.sanitizers.races.fast_words import AccessType, WordChecker
from wavetank.sanitizers.races.slow_path import CheckLanes
from wavetank.sanitizers.state import Shadow, group_state
from wavetank.semantics.access import Access, Space
from wavetank.semantics.wave import Routine

_LARGEST_GATHER = 16  # bytes a lane


@dataclass(frozen=True)
class CheckAccess(Routine):
    """Takes an access's epoch, base, mask and offsets, and then the rows of a plain store's data."""

    in_lds: bool
    writes: bool
    size: int  # bytes a lane
    scalar: bool = False
    meets_copies: bool = False  # it is in LDS, on a target that has asynchronous copies


@generates(CheckAccess)
def _check_access(
    f: Body, routine: CheckAccess, epoch: Value, base: Value, mask: Value, offsets: Value, *data: Value
) -> None:
    where = Addresses(base, mask, offsets)
    first_offset = where.offset(f, trailing_zeros(mask))
    # The fast path keeps to the allocation that the first lane is in.
    access = Access(Space.GLOBAL, routine.size)
    if routine.in_lds:
        window = lds_window(f, access, base)
        shadow = group_state(f).follow("lds")
    else:
        window = global_window(f, access, base, first_offset)
        shadow = Record(f, region_at(f, base + first_offset.to(U64)).shadow, Shadow)

    remaining = f.variable(mask)
    has_shadow = shadow.place.to(U64) != 0
    with f.when(~has_shadow):  # nothing can write the allocation, so only lanes outside it can race
        remaining.set(mask & mask_of(~window.holds(f.load(offsets, U32, f.size))))
    with f.when(has_shadow):
        access_type = AccessType(routine.in_lds, routine.writes, routine.meets_copies)
        words = WordChecker(f, access_type, epoch, shadow)
        _FastPath(f, routine, where, window, words, remaining).try_each_step(epoch, first_offset)

    with f.when(remaining.get() != 0):
        slow_path = CheckLanes(routine.in_lds, routine.writes)
        f.run_unobserved(slow_path, epoch, base, remaining.get(), offsets, constant(routine.size, U32), *data)


@dataclass
class _FastPath:
    """Generates the steps. A span is a range of consecutive words that one or more lanes access."""

    f: Body
    routine: CheckAccess
    where: Addresses
    window: Window  # the offsets that are in bounds
    words: WordChecker
    remaining: Variable  # the lanes that are yet to be checked

    def try_each_step(self, epoch: Value, first_offset: Value) -> None:
        f = self.f
        routine = self.routine
        size = routine.size
        whole_words = size % WORD == 0
        may_read_input = whole_words and size <= _LARGEST_GATHER and not (routine.writes or routine.in_lds)

        # Atomics mostly meet other atomics, whatever their addresses.
        if routine.writes and size == WORD:
            with f.when(self.words.is_coherent_update(epoch)):
                self._try_on_each_lane(self.words.check_update)

        # A scalar load is one lane, and most likely reads input. If not, it is a single span.
        if routine.scalar and may_read_input:
            self._try_on_each_lane(self.words.check_input)
            self._leave_if_done()
        if routine.scalar and whole_words:
            length = constant(size, U32)
            self._try_span(first_offset, length, self.where.mask, may_be_long=size >= WORD * f.width)
            self._leave_if_done()

        # Most vector accesses have neighbouring lanes at consecutive addresses, or at the same one.
        self._try_slices(first_offset)

        # What remains is scattered. Most gathers are from input.
        if may_read_input:
            self._try_on_each_lane(self.words.check_input)
        if whole_words:
            with each_lane(f, self.remaining.get()) as lane:
                offset = self.where.offset(f, lane)
                self._try_span(offset, constant(size, U32), _lane_bit(lane), may_be_long=False)

    def _try_on_each_lane(self, check: Callable[[Value, str], None]) -> None:
        """Applies one of the word checker's shortcuts to each word of each remaining lane."""
        f = self.f
        with each_lane(f, self.remaining.get()) as lane, f.block() as attempt:
            offset = self.where.offset(f, lane)
            index = self._index_of(offset)
            f.go_if(~self.window.holds(offset) | (index % WORD != 0), attempt.end, rare=True)
            for byte in range(0, self.routine.size, WORD):
                check(index + byte, attempt.end)
            self._mark_done(_lane_bit(lane))

    def _try_slices(self, first_offset: Value) -> None:
        """Looks for spans in each slice: as many lanes as the host's vectors hold, if all of them remain."""
        f = self.f
        size = self.routine.size
        # The lanes that are where they would be if the whole wave were one span.
        starts = f.load(self.where.offsets, U32, f.size) - elements(range(0, f.size * size, size))
        in_step = mask_of(starts == first_offset)
        # The rows of a tile often repeat the slice before them, or the one before that.
        last_span = f.variable(constant(-1, U64))
        span_before_last = f.variable(constant(-1, U64))

        with f.count(f.size, f.width) as lane, f.block() as this_slice:
            self._leave_if_done()
            remaining = self.remaining.get()
            f.go_if(slice_bits(remaining, lane, f.width) != -1, this_slice.end)

            # The slice is a span if its lanes are consecutive, or if all access the same words.
            offsets = f.load(self.where.offsets + lane * 4, U32, f.width)
            start = self.where.offset(f, lane)
            is_broadcast = every(offsets == start) & (size % WORD == 0)
            is_consecutive = every(offsets - elements(range(0, f.width * size, size)) == start)
            f.go_if(~(is_broadcast | is_consecutive), this_slice.end)

            # The span takes in the following slices too, as long as all their lanes are in step.
            lanes_in_step = trailing_zeros(~((in_step & remaining) >> lane))
            count = maximum(lanes_in_step & -f.width, f.width)
            lanes = constant(-1, U64) >> (64 - count) << lane

            span = start.to(U64) << 1 | is_broadcast.to(U64)  # which is enough to tell two slices apart
            is_repeat = (span == last_span.get()) | (span == span_before_last.get())
            with f.when(is_repeat & (count == f.width)):
                self._mark_done(lanes)
                this_slice.leave()
            self._try_span(start, select(is_broadcast, size, count.to(U32) * size), lanes, may_be_long=True)
            with f.when(self.remaining.get() & lanes == 0):
                span_before_last.set(last_span.get())
                last_span.set(span)

    def _try_span(self, offset: Value, length: Value, lanes: Value, *, may_be_long: bool) -> None:
        """Checks `length` bytes from an offset. If all are in order, that is the end of these lanes."""
        f = self.f
        with f.block() as attempt:
            start = self._index_of(offset)
            last_lane = (offset + self.window.bias).to(U64) + (length - self.routine.size).to(U64)
            is_outside = last_lane >= self.window.count.to(U64)
            f.go_if(is_outside | (start % WORD != 0), attempt.end, rare=True)
            progress = f.variable(constant(0, U32))  # in bytes
            with f.loop() as each_word:
                byte = progress.get()
                f.go_if(byte >= length, each_word.end)
                if may_be_long:
                    vector_size = WORD * f.width
                    with f.when((byte % vector_size == 0) & (byte + vector_size <= length)):
                        self._advance_by_vectors(start, length, progress, attempt)
                        f.go_if(progress.get() != byte, each_word.start)
                progress.set(byte + WORD)
                self.words.check(start + byte.to(U64), attempt.end)
            self._mark_done(lanes)

    def _advance_by_vectors(self, start: Value, length: Value, progress: Variable, attempt: Loop) -> None:
        """Checks the span's next word, and then passes each whole vector of words that have its history."""
        f = self.f
        vector_size = WORD * f.width
        self.words.take_as_pattern(start + progress.get().to(U64), attempt.end)
        with f.loop() as each_vector:
            self.words.repeat_pattern(start + progress.get().to(U64), each_vector.end)
            progress.set(progress.get() + vector_size)
            f.go_if(progress.get() + vector_size > length, each_vector.end)

    def _index_of(self, offset: Value) -> Value:
        """A lane's index in the shadow: its offset in LDS, or its host address."""
        in_window = (offset + self.window.bias).to(U64)
        return in_window if self.routine.in_lds else self.window.origin.to(U64) + in_window

    def _mark_done(self, lanes: Value) -> None:
        self.remaining.set(self.remaining.get() & ~lanes)

    def _leave_if_done(self) -> None:
        with self.f.when(self.remaining.get() == 0):
            self.f.leave()


def _lane_bit(lane: Value) -> Value:
    return constant(1, U64) << lane
