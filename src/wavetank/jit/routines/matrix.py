"""Matrix products. A and B are unpacked once, and each tile of D then stays in host registers along k.

A tile is a few rows of a span of D's columns, held as one sum for each slice. A step along k multiplies an
element of A, copied across a slice, by a slice of B's row. The finished sums are rounded to D's format.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wavetank.jit.routines.library import Body, generates
from wavetank.jit.routines.matrix_operands import (
    SPAN,
    Unpacked,
    decode_bits,
    each_row,
    locate,
    read,
    unpack,
    write,
)
from wavetank.jit.vectors import concatenate, splat
from wavetank.lanes import F32, F64, I32, POINTER, U32, Value, clip, constant, fma, saturating_add, select
from wavetank.semantics.floats.formats import DOUBLE, INFINITY, SINGLE, Format, encode, flush
from wavetank.semantics.matrix.product import Matrix, Product
from wavetank.semantics.matrix.shapes import Integer

_HEIGHT = 4  # a tile is this many rows of a span. In vectors of 8, its eight sums keep two FMA units busy
_UNROLLED = 8  # steps along k in one pass of the loop


def _corners(f: Body) -> list[tuple[int, int]]:
    """The row and the first column of each slice of a tile. A tile has one sum for each."""
    return [(row, column) for row in range(_HEIGHT) for column in range(0, SPAN, f.width)]


@dataclass(frozen=True)
class _Tile:
    f: Body
    product: Product
    a: Unpacked
    b: Unpacked
    choices: Unpacked | None  # for a sparse A, how far past its group of four each element's row of B is
    column: Value  # its first
    lines: Sequence[Value]  # of A, for the first row of each block that the tile spans

    def from_a(self, source: Unpacked, row: int, column: int, position: Value) -> Value:
        """What a slice of one row takes from A, or from something laid out by A's lines."""
        each = min(self.product.columns, self.f.width)
        step = self.product.rows[0].step
        lines = [self.lines[n // self.product.columns] for n in range(column, column + self.f.width, each)]
        places = [source.at(line, position) + row * step * source.size for line in lines]
        return concatenate([splat(self.f.load(place, source.type), each) for place in places])

    def from_b(self, source: Unpacked, column: int, position: Value) -> Value:
        return self.f.load(source.at(self.column, position) + column * source.size, source.type, self.f.width)

    def _step(self, sums: Sequence[Value], position: Value) -> list[Value]:
        """Adds the products at one position along k."""
        f = self.f
        results = []
        for (row, column), total in zip(_corners(self.f), sums, strict=True):
            if self.choices:
                further = f.load(self.choices.at(self.lines[0] + row, position), U32)
                group = position >> 1 << 2  # A keeps two elements of each group of four
                right = self.from_b(self.b, column, group + further)
            else:
                right = self.from_b(self.b, column, position)
            results.append(fma(self.from_a(self.a, row, column, position), right, total))
        return results

    def add_products(self, sums: Sequence[Value], start: Value, depth: int) -> list[Value]:
        def several(sums: list[Value], done: Value) -> list[Value]:
            for n in range(min(depth, _UNROLLED)):
                sums = self._step(sums, start + done + n)
            return sums

        return _fold(self.f, sums, depth, _UNROLLED, several)

    def products(self, start: Value, depth: int) -> list[Value]:
        return self.add_products(
            [splat(constant(-0.0, self.a.type), self.f.width)] * len(_corners(self.f)), start, depth
        )

    def add_scaled(self, sums: Sequence[Value], scales: Sequence[Unpacked]) -> list[Value]:
        """In double precision, since two scales can be far out of a single's range and still cancel."""
        a_scales, b_scales = scales
        blocks = self.product.scales[0].layout.depth
        depth = self.product.a.layout.depth // blocks

        def block(sums: list[Value], n: Value) -> list[Value]:
            parts = zip(_corners(self.f), self.products(n * depth, depth), sums, strict=True)
            results = []
            for (row, column), part, total in parts:
                scale = self.from_a(a_scales, row, column, n) * self.from_b(b_scales, column, n)
                results.append(fma(part.to(F64), scale, total))
            return results

        return _fold(self.f, [total.to(F64) for total in sums], blocks, 1, block)


def _fold(
    f: Body, first: Sequence[Value], stop: int, step: int, update: Callable[[list[Value], Value], list[Value]]
) -> list[Value]:
    """A counted loop that carries values: each pass gives `update` the last one's, and the count."""
    variables = [f.variable(value) for value in first]
    with f.count(stop, step) as index:
        for variable, value in zip(variables, update([v.get() for v in variables], index), strict=True):
            variable.set(value)
    return [variable.get() for variable in variables]


def _rounded(format: Format, total: Value, product: Product) -> Value:
    if format is not DOUBLE:
        if product.saturates:
            total = select(abs(total) < INFINITY, clip(total, -SINGLE.greatest, SINGLE.greatest), total)
        total = total.to(F32)
    bits = encode(format, total, saturate=product.saturates)
    return flush(format, bits) if product.d.flushed else bits


def _cells(f: Body, matrix: Matrix, registers: Value, corner: Value) -> list[tuple[Value, int]]:
    """Where a tile's slices are. They lie the same way about every tile's corner."""
    places = [locate(f, matrix, column, row) for row, column in _corners(f)]
    return [(registers + corner + offset, shift) for offset, shift in places]


def _copy(f: Body, matrix: Matrix, registers: Value) -> Value:
    layout = matrix.layout
    size = layout.count * layout.depth * (4 if matrix.padded else matrix.element.bits // 8)
    copy = f.allocate(size)
    with f.count(size, 4 * f.width) as offset:
        f.store(copy + offset, f.load(registers + offset, U32, f.width))
    return copy


def _tiles(f: Body, product: Product) -> list[list[int]]:
    """For each: its corner in C and in D, its first column, and its first line of A in each block."""
    layout = product.d.layout
    tiles = []
    for first in range(0, layout.count, SPAN):
        blocks = [column // product.columns for column in range(first, first + SPAN, product.columns)]
        for row in range(0, layout.depth, _HEIGHT):
            in_c, _ = locate(f, product.c, first, row)
            in_d, _ = locate(f, product.d, first, row)
            tiles.append([in_c, in_d, first, *(product.rows[block][row] for block in blocks)])
    return tiles


@generates(Product)
def _multiply(f: Body, product: Product, a: Value, b: Value, c: Value, d: Value, *extras: Value) -> None:
    result = product.d.element
    depth = product.a.layout.depth
    zero = constant(0, U32)
    # Singles hold every sum of the integers exactly. Doubles tell an overflow from a true infinity.
    wide = result is DOUBLE or (product.saturates and isinstance(result, Format))
    type = F64 if wide else F32
    left, right = unpack(f, product.a, a, type), unpack(f, product.b, b, type)
    choices = unpack(f, product.indices, extras[0], U32) if product.indices else None
    scales = [unpack(f, matrix, extras[n], F64) for n, matrix in enumerate(product.scales)]
    if product.overlaps:  # a tile of D would overwrite a later tile's C
        c = _copy(f, product.c, c)
    with each_row(f, _tiles(f, product)) as (c_corner, d_corner, column, *lines):
        tile = _Tile(f, product, left, right, choices, column, lines)
        if c.type is POINTER:
            sums = [read(f, product.c, *cell) for cell in _cells(f, product.c, c, c_corner)]
        else:  # a constant
            sums = [splat(decode_bits(product.c, c), f.width)] * len(_corners(f))
        if isinstance(result, Integer):
            add = saturating_add if product.saturates else Value.__add__
            parts = zip(sums, tile.products(zero, depth), strict=True)
            results = [add(total, part.to(I32)) for total, part in parts]
        else:
            sums = [total.to(type) for total in sums]
            sums = tile.add_scaled(sums, scales) if scales else tile.add_products(sums, zero, depth)
            results = [_rounded(result, total, product) for total in sums]
        for (place, shift), bits in zip(_cells(f, product.d, d, d_corner), results, strict=True):
            write(f, product.d, place, shift, bits)
