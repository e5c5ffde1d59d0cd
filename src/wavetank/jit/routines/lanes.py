"""Moves between lanes, and to and from registers that are chosen as the kernel runs."""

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
        f.store(
            row + 4 * f.width * number, value, f.width, volatile=True
        )  # not as a masked store, which is slow


def _is_full(f: Body, mask: Value) -> Value:
    return ~mask & (1 << f.size) - 1 == 0


def _masked(
    f: Body, mask: Value, slices: Sequence[Value], others: Sequence[Value] | None = None
) -> list[Value]:
    return [
        select(slice_of(f, mask, f.width * n), value, others[n] if others else 0)
        for n, value in enumerate(slices)
    ]


def _picked(f: Body, slices: Sequence[Value], sources: Sequence[int | None]) -> Value:
    """A slice of these lanes, with a host shuffle for each slice that they come from."""
    result = _zeros(f)
    for number in sorted({source // f.width for source in sources if source is not None}):
        wanted = [-1 if source is None else source - number * f.width for source in sources]
        indices = [f.width + place if 0 <= place < f.width else n for n, place in enumerate(wanted)]
        result = shuffle(indices, result, slices[number])
    return result


@generates(Shuffle)
def _(f: Body, routine: Shuffle, mask: Value, row: Value, results: Value) -> None:
    groups = [routine.sources[lane : lane + f.width] for lane in range(0, f.size, f.width)]
    values, report = _slices(f, row), results + 4 * f.size
    with f.when(~_is_full(f, mask)):
        rows = [values, [~_zeros(f)] * len(values)][: 1 + routine.reports]
        for place, slices in zip((results, report), rows, strict=False):
            kept = _masked(f, mask, slices)
            _store(f, place, [_picked(f, kept, sources) for sources in groups])
        f.leave()
    _store(f, results, [_picked(f, values, sources) for sources in groups])
    if routine.reports:
        _store(f, report, [elements([int(source is not None) for source in sources]) for sources in groups])


def _within_slice(f: Body, start: Value, lanes: Value) -> Value:
    """LLVM knows this as one permute."""
    values, places = f.load(start, U32, f.width), lanes & f.width - 1
    return vector_of([element(values, element(places, n)) for n in range(f.width)])


@generates(Gather)
def _(f: Body, routine: Gather, mask: Value, row: Value, lanes: Value, results: Value) -> None:
    source, copy = f.variable(row), f.allocate(4 * f.size)
    with f.when(~_is_full(f, mask)):
        _store(f, copy, _masked(f, mask, _slices(f, row)))
        source.set(copy)
    row = source.get()
    for lane in range(0, f.size, f.width):
        wanted, place = f.load(lanes + 4 * lane, U32, f.width) & f.size - 1, results + 4 * lane
        first, last = (f.load(lanes + 4 * (lane + end), U32) & f.size - f.width for end in (0, f.width - 1))
        from_first, from_last = (wanted & -f.width == start for start in (first, last))
        # Butterflies and broadcasts fill a slice from one other, and shifts from two.
        with f.block() as done:
            with f.when(every(from_first)):
                f.store(place, _within_slice(f, row + 4 * first, wanted))
                done.leave()
            with f.when(every(from_first | from_last)):
                f.store(
                    place, select(from_first, *(_within_slice(f, row + 4 * n, wanted) for n in (first, last)))
                )
                done.leave()
            f.store(place, vector_of([f.load(row + element(wanted, n) * 4, U32) for n in range(f.width)]))


@generates(Scatter)
def _(f: Body, routine: Scatter, mask: Value, row: Value, lanes: Value, results: Value) -> None:
    f.store(results, constant(0, U32), f.size)
    with each_lane(f, mask & (1 << f.size) - 1) as lane:
        receiver = f.load(lanes + 4 * lane, U32) & f.size - 1
        f.store(results + 4 * receiver, f.load(row + 4 * lane, U32))


@generates(ReadIndexed)
def _(f: Body, routine: ReadIndexed, registers: Value, number: Value, results: Value) -> None:
    _store(f, results, _slices(f, registers + 4 * f.size * number))


@generates(WriteIndexed)
def _(f: Body, routine: WriteIndexed, registers: Value, number: Value, mask: Value, row: Value) -> None:
    register = registers + 4 * f.size * number
    _store(f, register, _masked(f, mask, _slices(f, row), _slices(f, register)))
