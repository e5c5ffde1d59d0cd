"""Moves an access's data between rows of lanes and the bytes that memory holds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from wavetank.jit.routines.library import Body
from wavetank.jit.vectors import concatenate, elements, shuffle
from wavetank.lanes import U32, U64, UNSIGNED, Value, join, select, split, trailing_zeros
from wavetank.semantics.access import Access, Space


@contextmanager
def each_lane(f: Body, mask: Value) -> Iterator[Value]:
    """Loops over the numbers of a mask's lanes, lowest first."""
    remaining = f.variable(mask)
    with f.loop() as loop:
        left = remaining.get()
        f.go_if(left == 0, loop.end)
        remaining.set(left & left - 1)
        yield trailing_zeros(left).to(U32)


def slice_of(f: Body, mask: Value, lane: Value | int) -> Value:
    """A mask's bits for the slice that starts at a lane, as conditions."""
    own = elements([1 << n for n in range(f.width)])
    return own & (mask >> lane).to(U32) == own


class Transfer:
    """`rows` point to each row of the data that the access takes, and then to the place for its results."""

    def __init__(self, f: Body, access: Access, rows: Sequence[Value]) -> None:
        self.f = f
        self.access = access
        self.unit = UNSIGNED[8 * min(access.size, 4)]  # what each row holds of a lane's bytes
        self.data = rows[: access.data]
        self.results = [rows[-1] + f.row_size * n for n in range(access.results)]

    def address(self, base: Value, offset: Value) -> Value:
        """A lane's address, as a U64. LDS and private addresses wrap at 32 bits."""
        if self.access.space is Space.GLOBAL:
            return base + offset.to(U64)
        return (base.to(U32) + offset).to(U64)

    def slice_to_store(self, lane: Value) -> Value:
        """The data of the slice that starts at a lane, in memory's order: each lane's dwords together."""
        width = self.f.width
        rows = concatenate([self.f.load(row + lane * 4, U32, width) for row in self.data]).to(self.unit)
        return shuffle([row * width + n for n in range(width) for row in range(len(self.data))], rows)

    def slice_loaded(self, lane: Value, block: Value, active: Value | None = None) -> None:
        """Takes a slice's data in memory's order. The other lanes' results are kept."""
        for n, row in enumerate(self.results):
            dwords = shuffle(range(n, block.width, len(self.results)), block)
            self.store_row(row + lane * 4, dwords.to(U32), active)

    def store_row(self, place: Value, value: Value, active: Value | None) -> None:
        if active is not None:
            value = select(active, value, self.f.load(place, U32, self.f.width))
        # Volatile stops LLVM from making a masked store of the selection, which is slow.
        self.f.store(place, value, self.f.width, volatile=active is not None)

    def lane(self, lane: Value, place: Value) -> None:
        """Makes one lane's whole access."""
        f = self.f
        access = self.access
        data = [f.load(row + lane * 4, U32) for row in self.data]
        if access.update:
            results = self._update(place, data, access.update)
        elif data:
            results = []
            for n, value in enumerate(data):
                f.store(place + 4 * n, value.to(self.unit))
        else:
            results = [f.load(place + 4 * n, self.unit).to(U32) for n in range(access.dwords)]
        for row, value in zip(self.results, results, strict=True):
            f.store(row + lane * 4, value)

    def _update(self, place: Value, data: list[Value], update: Callable[..., Value]) -> list[Value]:
        """One lane's atomic. Gives the dwords that were there before."""
        f = self.f
        wide = self.access.size == 8
        type = UNSIGNED[8 * self.access.size]
        operands = [join(*data[n : n + 2]) for n in range(0, len(data), 2)] if wide else data
        seen = f.variable(f.load(place, type))
        if self.access.space is Space.GLOBAL:
            with f.loop() as retry:
                expected = seen.get()
                found = f.compare_and_swap(place, expected, update(expected, *operands).bits)
                f.go_if(found == expected, retry.end)
                seen.set(found)
        else:  # one host thread runs every wave that can reach this memory
            f.store(place, update(seen.get(), *operands))
        return list(split(seen.get())) if wide else [seen.get()]

    def by_bytes(
        self, lane: Value, locate: Callable[[Value], Value], count: Value | int, filler: Value, step: int = 1
    ) -> None:
        """Makes one lane's access to bytes that lie apart, `step` at a time.

        Those past `count` are not written, and read as the U32 `filler`, repeated.
        """
        f = self.f
        unit = UNSIGNED[8 * step]
        copy = f.allocate(4 * self.access.dwords)
        f.store(copy, filler, self.access.dwords)
        if self.results:
            with f.count(count, step) as byte:
                f.store(copy + byte, f.load(locate(byte), unit))
        self.lane(lane, copy)
        if self.data:
            with f.count(count, step) as byte:
                f.store(locate(byte), f.load(copy + byte, unit))
