"""The race checker's fast path: runs of whole words that are in order. It leaves the rest to `cells`."""

from collections.abc import Callable
from dataclasses import dataclass

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.jit.routines.memory import global_window, lds_window
from wavetank.jit.routines.regions import region_at
from wavetank.jit.routines.transfer import each_lane
from wavetank.jit.vectors import elements, every, mask_of, shuffle, slice_bits, vector_of
from wavetank.lanes import FALSE, U32, U64, Value, constant, maximum, minimum, select, trailing_zeros
from wavetank.sanitizers.races import clocks
from wavetank.sanitizers.races.epochs import APART, BYTES, CELL, EXTRA, KIND, NARROW, SECOND, TICK, WAVE, Kind
from wavetank.sanitizers.races.happens_before import ORDERED, Judge
from wavetank.sanitizers.races.slow_path import CheckLanes, hides_updates, initial_write
from wavetank.sanitizers.state import Shadow, dispatch_state, group_state, wave_state
from wavetank.semantics.access import Access, Space
from wavetank.semantics.wave import Routine


@dataclass(frozen=True)
class CheckAccess(Routine):
    """Takes the epoch, an access's base, mask and offsets, and the rows that a plain store writes."""

    in_lds: bool
    writes: bool
    size: int
    scalar: bool = False
    meets_copies: bool = False  # it is in LDS, on a target that has `engines`


class _Words:
    """Neighbouring words mostly have the same history, so what was done to one is done to the next."""

    def __init__(self, f: Body, routine: CheckAccess, epoch: Value, shadow: Record) -> None:
        self.f, self.routine, self.own = f, routine, epoch ^ BYTES
        self.cells, self.seconds = shadow.cells, shadow.seconds
        state, dispatch = wave_state(f), dispatch_state(f)
        self.view = view = state.follow("view")
        self.number, self.first, self.count = state.number, view.first, view.count
        # Below this, waves are surely over. From it up, only a flag can order those of other clusters.
        self.floor = select(dispatch.concurrent_count == 0, dispatch.first, 1)
        self.simple = (view.foreign == 0) & (dispatch.concurrent_count == 0)
        self.before = [f.variable(constant(-1, U64)) for _ in range(3)]  # write, read, second
        self.after, self.checked = f.variable(constant(0, U64)), f.variable(constant(0, U64))
        self.as_second = f.variable(FALSE)
        self.apart = select(dispatch.global_flags | dispatch.concurrent_count == 0, constant(APART, U64), 0)

    def _ordered(self, other: Value, other_writes: bool) -> Value:
        f, routine = self.f, self.routine
        number = WAVE.of(other).to(U32)
        place = number - self.first
        inside = place < self.count
        clock = minimum(place, self.count - 1)
        if routine.meets_copies:
            clock = clocks.clock_of(other, clock, self.count)
        known = f.load(clocks.local(self.view, clock), U32) >= TICK.of(other).to(U32)
        outside = ~inside if routine.in_lds else number < self.floor
        ordered = f.variable(outside | inside & known | (number == self.number))
        with f.when(~(ordered.get() | self.simple), rare=True):
            judge = Judge(routine.in_lds, other_writes, routine.writes)
            ordered.set(f.run_unobserved(judge, other, self.own) == ORDERED)
        return ordered.get()

    def stamp_alike(self, word: Value, otherwise: str) -> None:
        """Stamps a slice's worth of words at once, if each has the history of the last one recalled."""
        f, writes = self.f, self.routine.writes
        cells, seconds = self.cells + word * (CELL // 4), self.seconds + word * (SECOND // 4)
        write, read, second = (earlier.get() for earlier in self.before)
        after = self.after.get()

        def repeated(*cell: Value) -> Value:
            return shuffle([0, 1] * f.width, vector_of(cell))

        f.go_if(~every(f.load(cells, U64, 2 * f.width) == repeated(write, read)), otherwise)
        if writes:
            with f.when(read & EXTRA != 0):
                f.go_if(~every(f.load(seconds, U64, f.width) == second), otherwise)
        else:
            with f.when(self.as_second.get()):
                f.store(seconds, self.own, f.width)
        with f.when((after != read) | writes):
            f.store(cells, repeated(self.own if writes else write, after))

    def stamp_update(self, word: Value, otherwise: str) -> None:
        """Atomics mostly meet other atomics, each with a epoch of its own."""
        f, cell = self.f, self.cells + word * (CELL // 4)
        write = f.load(cell, U64)
        f.go_if(~self.updates(write) | (write & EXTRA | f.load(cell + 8, U64) != 0), otherwise)
        f.store(cell, self.own)

    def stamp_input(self, word: Value, otherwise: str) -> None:
        """Most gathers are from what earlier dispatches wrote, by one wave or by very many."""
        f, cell = self.f, self.cells + word * (CELL // 4)
        write, read, over = f.load(cell, U64), f.load(cell + 8, U64), self.floor.to(U64) << WAVE.first
        # Each lane may be walking a row of its own, which is more rows than the processor follows.
        f.statement(f"call void @llvm.prefetch.p0({f.typed(cell + 128)}, i32 0, i32 3, i32 1)")
        f.go_if((write >= over) | (write & EXTRA != 0), otherwise, rare=True)
        with f.when((read < over) | (read & self.apart == 0)):
            f.go_if((read >= over) & (read ^ self.own >= 1 << WAVE.first), otherwise, rare=True)
            f.store(cell + 8, self.own | read & EXTRA)

    def updates(self, epoch: Value) -> Value:
        return (KIND.of(epoch) >= Kind.UPDATE) & ((epoch & NARROW == 0) | self.routine.in_lds)

    def _history(self, word: Value) -> list[Value]:
        f, cell = self.f, self.cells + word * (CELL // 4)
        write, read = f.load(cell, U64), f.load(cell + 8, U64)
        if not self.routine.writes:
            return [write, read]
        second = self.seconds + word * (SECOND // 4)
        return [write, read, f.load(select(read & EXTRA != 0, second, cell + 8), U64)]

    def recall(self, word: Value, give_up: str) -> None:
        """Checks a word, unless it has the history of the last one."""
        history, changed = self._history(word), constant(0, U64)
        for epoch, earlier in zip(history, self.before, strict=False):
            changed |= epoch ^ earlier.get()
        with self.f.when(changed != 0):
            after, as_second = self._check(history, give_up)
            self.after.set(after)
            self.as_second.set(as_second)
            for epoch, earlier in zip(history, self.before, strict=False):
                earlier.set(epoch)

    def epoch(self, word: Value, give_up: str) -> None:
        """Has few branches, since scattered words have histories that no branch predictor can guess."""
        f, cell = self.f, self.cells + word * (CELL // 4)
        after, as_second = self._check(self._history(word), give_up)
        if self.routine.writes:
            f.store(cell, self.own)
        else:
            f.store(select(as_second, self.seconds + word * (SECOND // 4), cell + 8), self.own)
        f.store(cell + 8, after)

    def _check(self, history: list[Value], give_up: str) -> tuple[Value, Value]:
        """Gives the epoch that is to be in the read's place, and whether this reader is the second."""
        f, write = self.f, history[0]
        unusual = write & EXTRA != 0
        if not self.routine.in_lds:
            unusual |= hides_updates(write, self.own) & (WAVE.of(write).to(U32) >= self.floor)
        if self.routine.writes:
            f.go_if(unusual, give_up, rare=True)
            return self._check_write(history, give_up), FALSE
        with f.when((write != self.checked.get()) | self.routine.in_lds):
            f.go_if(unusual | ~self._ordered(write, True), give_up, rare=True)
            self.checked.set(write)
        return self._after_read(history[1])

    def _after_read(self, read: Value) -> tuple[Value, Value]:
        ordered, kept, marks, enough = self._ordered(read, False), read & EXTRA, read.like(EXTRA), FALSE
        if not self.routine.in_lds:
            # Short of a flag, no writer can be in order with readers of two clusters, so these two will do.
            inside = WAVE.of(read).to(U32) - self.first < self.count
            kept = read & select(inside, constant(EXTRA | APART, U64), EXTRA)
            marks, enough = marks | select(inside, 0, self.apart), read & self.apart != 0
        return select(ordered, self.own | kept, read | marks), ~(ordered | enough)

    def _check_write(self, history: list[Value], give_up: str) -> Value:
        f, (write, read, second) = self.f, history
        in_order = self._ordered(read, False) & self._ordered(second, False)
        with f.when(KIND.of(self.own) < Kind.UPDATE):
            f.go_if(~(in_order & self._ordered(write, True)), give_up, rare=True)
        after = f.variable(constant(0, U64))
        with f.when(KIND.of(self.own) >= Kind.UPDATE):
            f.go_if(~in_order, give_up)
            with f.when(~(self.updates(write) & self.updates(self.own))):
                f.go_if(~self._ordered(write, True), give_up, rare=True)
            after.set(initial_write(f, self.routine.in_lds, self.own, write, read))
        return after.get()


@generates(CheckAccess)
def _stamp(
    f: Body, routine: CheckAccess, epoch: Value, base: Value, mask: Value, offsets: Value, *data: Value
) -> None:
    size, first = routine.size, f.load(offsets + trailing_zeros(mask) * 4, U32)
    access = Access(Space.GLOBAL, size)
    if routine.in_lds:
        window, shadow = lds_window(f, access, base), group_state(f).follow("lds")
        origin = constant(0, U64)
    else:
        window, shadow = (
            global_window(f, access, base, first),
            Record(f, region_at(f, base + first.to(U64)).shadow, Shadow),
        )
        origin = window.origin.to(U64)
    remaining = f.variable(mask)
    with f.when(shadow.place.to(U64) == 0):  # nothing can write it
        remaining.set(mask & mask_of(~window.holds(f.load(offsets, U32, f.size))))
    with f.when(shadow.place.to(U64) != 0):
        words = _Words(f, routine, epoch, shadow)

        def run(offset: Value, length: Value, lanes: Value, *, long: bool) -> None:
            with f.block() as attempt:
                index = origin + (offset + window.bias).to(U64)
                outside = index - origin + (length - size).to(U64) >= window.count.to(U64)
                f.go_if(outside | (index & 3 != 0), attempt.end, rare=True)
                done = f.variable(constant(0, U32))
                with f.loop() as each:
                    byte = done.get()
                    f.go_if(byte >= length, each.end)
                    if long:
                        whole = (byte + 4 * f.width <= length) & (byte % (4 * f.width) == 0)
                        with f.when(whole):
                            words.recall(index + byte.to(U64), attempt.end)
                            with f.loop() as alike:
                                words.stamp_alike(index + done.get().to(U64), alike.end)
                                done.set(done.get() + 4 * f.width)
                                f.go_if(done.get() + 4 * f.width > length, alike.end)
                            f.go_if(done.get() != byte, each.start)
                    done.set(byte + 4)
                    words.epoch(index + byte.to(U64), attempt.end)
                remaining.set(remaining.get() & ~lanes)

        def each_word(attempt: Callable[[Value, str], None]) -> None:
            with each_lane(f, remaining.get()) as lane, f.block() as unusual:
                offset = f.load(offsets + lane * 4, U32)
                index = origin + (offset + window.bias).to(U64)
                f.go_if(~window.holds(offset) | (index & 3 != 0), unusual.end, rare=True)
                for byte in range(0, size, 4):
                    attempt(index + byte, unusual.end)
                remaining.set(remaining.get() & ~(1 << lane.to(U64)))

        if routine.writes and size == 4:
            with f.when(words.updates(epoch)):
                each_word(words.stamp_update)

        gathers = size in (4, 8, 12, 16) and not (routine.writes or routine.in_lds)
        if routine.scalar and gathers:
            each_word(words.stamp_input)
            with f.when(remaining.get() == 0):
                f.leave()
        if routine.scalar and size % 4 == 0:
            run(first, first.like(size), mask, long=size >= 4 * f.width)
            with f.when(remaining.get() == 0):
                f.leave()

        # Rows of a tile often repeat the slice before them, or the one before that.
        recent = [f.variable(constant(-1, U64)) for _ in range(2)]
        linear = mask_of(f.load(offsets, U32, f.size) - elements(range(0, f.size * size, size)) == first)
        with f.count(f.size, f.width) as lane, f.block() as slice:
            left = remaining.get()
            with f.when(left == 0):
                f.leave()
            f.go_if(slice_bits(left, lane, f.width) != -1, slice.end)
            vector, lead = f.load(offsets + lane * 4, U32, f.width), f.load(offsets + lane * 4, U32)
            uniform = every(vector == lead) & (size % 4 == 0)
            f.go_if(~(uniform | every(vector - elements(range(0, f.width * size, size)) == lead)), slice.end)
            # One run takes in the following slices too, as far as they go on from the first lane's.
            count = maximum(trailing_zeros(~((linear & left) >> lane)) & -f.width, f.width)
            key, lanes = lead.to(U64) << 1 | uniform.to(U64), constant(-1, U64) >> 64 - count << lane
            with f.when(((key == recent[0].get()) | (key == recent[1].get())) & (count == f.width)):
                remaining.set(remaining.get() & ~lanes)
                slice.leave()
            run(lead, select(uniform, size, count.to(U32) * size), lanes, long=True)
            with f.when(remaining.get() & lanes == 0):
                recent[1].set(recent[0].get())
                recent[0].set(key)
        if gathers:
            each_word(words.stamp_input)
        if size % 4 == 0:
            with each_lane(f, remaining.get()) as lane:
                run(f.load(offsets + lane * 4, U32), lane.like(size), constant(1, U64) << lane, long=False)
    with f.when(remaining.get() != 0):
        slow = CheckLanes(routine.in_lds, routine.writes)
        f.run_unobserved(slow, epoch, base, remaining.get(), offsets, constant(size, U32), *data)
