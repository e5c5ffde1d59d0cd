"""Stop conditions: where native code hands control back in the middle of a turn.

A program that is translated as `stoppable` looks at its dispatch's `Stops` before each block. A block that
holds a place to stop refuses to start, and the loop takes its instructions one at a time instead. Stopping
changes nothing: the next run of the loop goes on with the same wave, so the schedule is that of a plain run.

Waves are numbered from 1, and 0 means none.
"""

import ctypes
from ctypes import Structure, c_uint32, c_uint64, c_void_p
from enum import IntEnum

from wavetank.jit.block import Block
from wavetank.jit.records import Record, Status, Wave
from wavetank.jit.vectors import mask_of
from wavetank.lanes import U8, U32, U64, Value, constant, minimum, select

NEVER = 1 << 62


class Base(IntEnum):
    """What a condition's offset counts from."""

    WAVE = 0
    GROUP = 1
    SCRATCH = 2


class Condition(Structure):
    """The mark at `pc` stops a wave only if, in some lane, `word >> shift & mask` is in this range."""

    _fields_ = [
        ("pc", c_uint32),
        ("base", c_uint32),  # a `Base`
        ("offset", c_uint32),  # of the word, from there
        ("per_lane", c_uint32),  # whether it is the first of a row, with a word for each lane
        ("shift", c_uint32),
        ("mask", c_uint32),
        ("lowest", c_uint32),
        ("span", c_uint32),  # the highest number of the range, less the lowest
    ]


class Stops(Structure):
    _fields_ = [
        ("clock", c_uint64),  # instructions that all waves have run
        ("deadline", c_uint64),  # stop when the clock shows exactly this
        ("pause", c_uint64),  # stop at the start of the first wave's turn after the clock has shown this
        ("counted", c_uint64),  # a wave to stop when it has run `count` instructions
        ("count", c_uint64),
        ("marked", c_uint64),  # the only wave that marks stop, if there is one
        ("traced", c_uint64),  # a wave to stop at every instruction
        ("passing", c_uint64),  # a wave that has been seen at its mark, and is to go on
        ("released", c_void_p),  # a waiting wave: pause as soon as its barrier completes
        ("held", c_void_p),  # for each wave of the cluster, a byte that keeps it from running
        ("requested", c_uint32),  # a probe wants a stop before the next instruction
        # Of the dispatch that is about to run:
        ("first_wave", c_uint64),
        ("marks", c_void_p),  # for each word of code, how many marks come before it
        ("code_words", c_uint32),
        ("conditions", c_void_p),
        ("condition_count", c_uint32),
        # What the loop tells the blocks:
        ("running", c_uint64),  # the wave
        ("entered", c_uint64),  # its count of instructions when the loop entered the code
        ("horizon", c_uint64),  # the count that it may not pass
    ]


def stops_of(wave: Record) -> Record:
    return wave.at(wave.follow("dispatch").stops, Stops)


def request_stop(wave: Record) -> None:
    """For a probe's routine. The wave stops at the end of its block."""
    stops = stops_of(wave)
    stops.requested = 1
    stops.horizon = 0


def is_held(stops: Record, position: Value) -> Value:
    return stops.function.load(stops.held + position, U8) != 0


def wants_pause(stops: Record) -> Value:
    f = stops.function
    wanted = f.variable((stops.clock >= stops.pause).to(U32))
    with f.when(stops.released.to(U64) != 0, rare=True):
        wave = stops.at(stops.released, Wave)
        with f.when(f.load(wave.awaited, U32) != wave.ticket):
            wanted.set(1)
    return wanted.get() != 0


def _marks_before(stops: Record, word: Value | int) -> Value:
    word = minimum(stops.code_words + 1, word)
    return stops.function.load(stops.marks + word.to(U64) * 4, U32)


def is_at_mark(stops: Record, wave: Record, number: Value, size: int) -> Value:
    """Whether a mark, or tracing, stops the wave where it is. `size` is its number of lanes."""
    f = stops.function
    word = wave.pc >> 2
    applies = (stops.marked == 0) | (stops.marked == number)
    marked = applies & (_marks_before(stops, word) != _marks_before(stops, word + 1))
    traced = number == stops.traced
    stopped = f.variable(constant(0, U32))
    with f.when((marked | traced) & (stops.passing != number), rare=True):
        stopped.set((traced | _meets_conditions(stops, wave, size)).to(U32))
    return stopped.get() != 0


def _in_range(condition: Record, words: Value) -> Value:
    return (words >> condition.shift & condition.mask) - condition.lowest <= condition.span


def _meets_conditions(stops: Record, wave: Record, size: int) -> Value:
    f = stops.function
    lanes = f.variable(constant(-1, U64))  # those that meet every condition so far
    with f.count(stops.condition_count) as number:
        condition = stops.at(stops.conditions + number * ctypes.sizeof(Condition), Condition)
        with f.when(condition.pc == wave.pc):
            start = f.variable(wave.place)
            with f.when(condition.base == Base.GROUP):
                start.set(wave.group)
            with f.when(condition.base == Base.SCRATCH):
                start.set(wave.scratch)
            place = start.get() + condition.offset
            with f.when(condition.per_lane != 0):
                lanes.set(lanes.get() & mask_of(_in_range(condition, f.load(place, U32, size))))
            with f.when((condition.per_lane == 0) & ~_in_range(condition, f.load(place, U32))):
                lanes.set(0)
    return lanes.get() != 0


def set_horizon(stops: Record, wave: Record, number: Value) -> None:
    """Tells the blocks how far this wave may run."""
    count = wave.instructions
    by_deadline = count + (stops.deadline - stops.clock)
    by_count = select(number == stops.counted, stops.count, NEVER)
    stops.horizon = select(number == stops.traced, count + 1, minimum(by_deadline, by_count))
    stops.running = number
    stops.entered = count


def refuse_if_stopping(wave: Record, block: Block) -> None:
    """Leaves the translated code, at the start of a block, if the wave may have to stop in the block."""
    f = wave.function
    stops = stops_of(wave)
    first = block.keys[0].address // 4
    through_last = _marks_before(stops, block.keys[-1].address // 4 + 1)
    too_far = wave.instructions + len(block.keys) > stops.horizon
    with f.when(too_far | (_marks_before(stops, first) != through_last), rare=True):
        for_another_wave = (stops.marked != 0) & (stops.marked != stops.running)
        # The loop has already looked at the first instruction of the block that it enters.
        just_entered = wave.instructions == stops.entered
        rest_is_clear = _marks_before(stops, first + 1) == through_last
        with f.when(too_far | ~(for_another_wave | (just_entered & rest_is_clear))):
            wave.pc = block.key.address
            wave.mode = block.key.mode
            f.leave(Status.REFUSED)
