"""Moves between lanes, and to and from registers that are chosen as the kernel runs.

A row is handled as a list of slices. A lane that takes from one that is off gets zero, so under a partial
mask the source is masked first.
"""

from collections.abc import Sequence

from wavetank.jit.routines.library import Body, generates
from wavetank.jit.routines.transfer import each_lane, slice_of
from wavetank.jit.vectors import element, elements, every, shuffle, splat, vector_of
from wavetank.lanes import U32, Value, constant, select
from wavetank.semantics.indexing import ReadIndexed, WriteIndexed
from wavetank.semantics.shuffles import Gather, Scatter, Shuffle


def _zeros(f: Body) -> Value:
    return splat(constant(0, U32), f.width)


def _slices(f: Body, row: Value) -> list[Value]:
    return [f.load(row + 4 * lane, U32, f.width) for lane in range(0, f.size, f.width)]


def _store(f: Body, row: Value, slices: Sequence[Value]) -> None:
    for number, value in enumerate(slices):
        # Volatile stops LLVM from making a masked store of a selection, which is slow.
        f.store(row + 4 * f.width * number, value, f.width, volatile=True)


def _is_full(f: Body, mask: Value) -> Value:
    return ~mask & f.full_mask == 0


def _masked(
    f: Body, mask: Value, slices: Sequence[Value], others: Sequence[Value] | None = None
) -> list[Value]:
    """The lanes outside the mask are taken from `others`, or are zero."""
    return [
        select(slice_of(f, mask, f.width * n), value, others[n] if others else 0)
        for n, value in enumerate(slices)
    ]


def _picked(f: Body, slices: Sequence[Value], sources: Sequence[int | None]) -> Value:
    """A slice of these lanes, with a host shuffle for each slice that they come from."""
    result = _zeros(f)
    for number in sorted({source // f.width for source in sources if source is not None}):
        indices = list(range(f.width))  # a lane keeps what it has, unless its source is in this slice
        for lane, source in enumerate(sources):
            if source is not None and source // f.width == number:
                indices[lane] = f.width + source % f.width
        result = shuffle(indices, result, slices[number])
    return result


@generates(Shuffle)
def _shuffle(f: Body, routine: Shuffle, mask: Value, row: Value, results: Value) -> None:
    """If the routine `reports`, a second row of results is not zero in the lanes that got a value."""
    groups = [routine.sources[lane : lane + f.width] for lane in range(0, f.size, f.width)]
    values = _slices(f, row)
    report = results + f.row_size

    def move(slices: Sequence[Value], place: Value) -> None:
        _store(f, place, [_picked(f, slices, sources) for sources in groups])

    with f.when(~_is_full(f, mask)):
        move(_masked(f, mask, values), results)
        if routine.reports:
            move(_masked(f, mask, [~_zeros(f)] * len(values)), report)
        f.leave()
    move(values, results)
    if routine.reports:
        _store(f, report, [elements([int(source is not None) for source in sources]) for sources in groups])


def _within_slice(f: Body, start: Value, lanes: Value) -> Value:
    """Takes these lanes from the slice at `start`. LLVM knows this as one permute."""
    values = f.load(start, U32, f.width)
    places = lanes & f.width - 1
    return vector_of([element(values, element(places, n)) for n in range(f.width)])


@generates(Gather)
def _gather(f: Body, _: Gather, mask: Value, row: Value, lanes: Value, results: Value) -> None:
    source = f.variable(row)
    copy = f.allocate(f.row_size)
    with f.when(~_is_full(f, mask)):
        _store(f, copy, _masked(f, mask, _slices(f, row)))
        source.set(copy)
    row = source.get()
    for lane in range(0, f.size, f.width):
        _gather_slice(f, row, lanes + 4 * lane, results + 4 * lane)


def _gather_slice(f: Body, row: Value, lanes: Value, place: Value) -> None:
    """Butterflies and broadcasts fill a slice from one other, and shifts from two. The rest go by lane."""
    wanted = f.load(lanes, U32, f.width) & f.size - 1
    # Where the slices start that the first and the last lane take from.
    first = f.load(lanes, U32) & f.size - f.width
    last = f.load(lanes + 4 * (f.width - 1), U32) & f.size - f.width
    from_first = wanted & -f.width == first
    from_last = wanted & -f.width == last
    with f.block() as done:
        with f.when(every(from_first)):
            f.store(place, _within_slice(f, row + 4 * first, wanted))
            done.leave()
        with f.when(every(from_first | from_last)):
            choices = [_within_slice(f, row + 4 * start, wanted) for start in (first, last)]
            f.store(place, select(from_first, *choices))
            done.leave()
        f.store(place, vector_of([f.load(row + element(wanted, n) * 4, U32) for n in range(f.width)]))


@generates(Scatter)
def _scatter(f: Body, _: Scatter, mask: Value, row: Value, lanes: Value, results: Value) -> None:
    f.store(results, constant(0, U32), f.size)
    with each_lane(f, mask & f.full_mask) as lane:
        receiver = f.load(lanes + 4 * lane, U32) & f.size - 1
        f.store(results + 4 * receiver, f.load(row + 4 * lane, U32))


@generates(ReadIndexed)
def _read_indexed(f: Body, _: ReadIndexed, registers: Value, number: Value, results: Value) -> None:
    _store(f, results, _slices(f, registers + f.row_size * number))


@generates(WriteIndexed)
def _write_indexed(
    f: Body, _: WriteIndexed, registers: Value, number: Value, mask: Value, row: Value
) -> None:
    register = registers + f.row_size * number
    _store(f, register, _masked(f, mask, _slices(f, row), _slices(f, register)))
