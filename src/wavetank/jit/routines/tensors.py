"""Moves a tile by cutting its rows into pieces, and handing those to the plain routines as lanes."""

from collections.abc import Sequence
from dataclasses import dataclass

from wavetank.jit.routines.buffers import clear
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import U32, U64, Value, constant, maximum, minimum, select, split
from wavetank.semantics.access import Access, Space
from wavetank.semantics.memory.lds import arrive
from wavetank.semantics.memory.tensors import MoveTile, Tile
from wavetank.semantics.wave import Routine

_PIECE_SIZES = (16, 4, 1)  # bytes


@dataclass(frozen=True)
class _MovePieces(Routine):
    """Takes a tile's descriptor, and moves the tile in pieces of `size` bytes."""

    stores: bool
    size: int


@generates(MoveTile)
def _move_tile(f: Body, routine: MoveTile, *words: Value) -> None:
    tile = Tile(words)
    with f.when(~tile.valid):
        f.leave()
    # The largest piece that no row's end, no end of the tensor and no padding cuts in two.
    edges = tile.row_length | tile.row_inside | select(tile.padding != 0, 1 << tile.pad_shift, 0)
    with f.block() as moved:
        for size in _PIECE_SIZES:
            with f.when(edges & size - 1 == 0):
                f.run_or_fail(_MovePieces(routine.stores, size), *words)
                moved.leave()
    with f.when(tile.signals):
        _signal(f, tile.barrier)


def _signal(f: Body, barrier: Value) -> None:
    """One arrival at a barrier in LDS: a 64-bit atomic by lane 0, with 1 as its operand."""
    zeros = f.allocate(f.row_size)
    ones = f.allocate(f.row_size)
    old = f.allocate(2 * f.row_size)
    clear(f, zeros, 1)
    f.store(ones, constant(1, U32), f.size)
    arrival = Access(Space.LDS, 8, data=2, update=arrive)
    f.run_or_fail(arrival, barrier, constant(1, U64), zeros, ones, zeros, old)


@generates(_MovePieces)
def _move_pieces(f: Body, routine: _MovePieces, *words: Value) -> None:
    tile = Tile(words)
    batch = _Batch(f, routine)
    # One row past the end of LDS is enough to fault, and bounds what a wild descriptor can cost.
    rows = minimum(tile.rows, f.wave.lds_size.to(U64) // maximum(tile.row_length, 1) + 1)
    with f.count(tile.passes.to(U32)) as turn, f.count(rows.to(U32)) as row:
        distance, inside = tile.row(row)
        start = tile.address + turn.to(U64) * tile.address_step + distance
        lds_start = tile.lds + turn.to(U64) * tile.lds_step
        with f.count((inside if routine.stores else tile.row_length).to(U32), routine.size) as byte:
            place = row.to(U64) * tile.row_length + byte.to(U64)
            if not routine.stores:
                place += (place >> tile.pad_shift) * tile.padding
            batch.add(start + byte.to(U64), (lds_start + place).to(U32), byte.to(U64) < inside)
    batch.flush()


class _Batch:
    """Up to a wave's worth of pieces, each in a lane. A piece outside the tensor loads as zeros."""

    def __init__(self, f: Body, routine: _MovePieces) -> None:
        self._f = f
        self._routine = routine
        self._count = f.variable(constant(0, U32))
        self._inside = f.variable(constant(0, U64))  # a mask of the pieces that are in the tensor
        self._addresses = [f.allocate(f.row_size) for _ in range(3)]  # lower and upper halves, and in LDS
        for row in self._addresses:
            clear(f, row, 1)

    def add(self, address: Value, lds: Value, inside: Value) -> None:
        f = self._f
        lane = self._count.get()
        for row, value in zip(self._addresses, (*split(address), lds), strict=True):
            f.store(row + lane * 4, value)
        self._inside.set(self._inside.get() | inside.to(U64) << lane)
        self._count.set(lane + 1)
        with f.when(lane + 1 == f.size):
            self.flush()

    def flush(self) -> None:
        f = self._f
        size = self._routine.size
        dwords = -(-size // 4)
        *memory, lds = self._addresses
        data = f.allocate(f.row_size * dwords)
        rows = [data + f.row_size * n for n in range(dwords)]

        def run(space: Space, mask: Value, addresses: Sequence[Value], *, stores: bool) -> None:
            access = Access(space, size, wide=space is Space.GLOBAL, data=dwords if stores else 0)
            f.run_or_fail(access, constant(0, U64), mask, *addresses, *(rows if stores else [data]))

        inside = self._inside.get()
        every = (1 << self._count.get().to(U64)) - 1
        if self._routine.stores:
            run(Space.LDS, inside, [lds], stores=False)
            run(Space.GLOBAL, inside, memory, stores=True)
        else:
            with f.when(inside != every):
                clear(f, data, dwords)
            run(Space.GLOBAL, inside, memory, stores=False)
            run(Space.LDS, every, [lds], stores=True)
        self._count.set(0)
        self._inside.set(0)
