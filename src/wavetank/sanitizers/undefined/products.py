"""An element of a matrix product is undefined if its row of A, its column of B or its element of C is."""

from dataclasses import dataclass

from wavetank.jit.routines.library import Body, generates
from wavetank.jit.vectors import every, splat
from wavetank.lanes import U16, U32, Value, constant, maximum, select
from wavetank.sanitizers.undefined.propagation import TAINT
from wavetank.semantics.matrix.product import Matrix, Product
from wavetank.semantics.wave import Routine


@dataclass(frozen=True)
class MarkProduct(Routine):
    """Takes the origins of A, of B and, unless it is uniform, of C, and then each plane of D."""

    product: Product
    counts: tuple[int, ...]  # the registers of each of those, and of D


def _dword(f: Body, matrix: Matrix, line: int, position: int) -> int:
    lane, bit = matrix.place(line, position)
    return bit // 32 * f.size + lane


def _entry(f: Body, table: list[int], index: Value) -> Value:
    return f.load(f.table(table, U16) + 2 * index, U16).to(U32)


def _raise(f: Body, place: Value, origin: Value) -> None:
    f.store(place, maximum(f.load(place, U32), origin))


def _cleared(f: Body, dwords: int) -> Value:
    place = f.allocate(4 * dwords)
    f.store(place, constant(0, U32), dwords)
    return place


def _lines(f: Body, matrix: Matrix, origins: Value) -> Value:
    layout = matrix.layout
    lines = _cleared(f, layout.count)
    table = [_dword(f, matrix, line, k) for line in range(layout.count) for k in range(layout.depth)]
    with f.count(len(table)) as n:
        _raise(f, lines + n // layout.depth * 4, f.load(origins + 4 * _entry(f, table, n), U32))
    return lines


@generates(MarkProduct)
def _mark_product(f: Body, routine: MarkProduct, *args: Value) -> None:
    product, (*counts, results) = routine.product, routine.counts
    sources, planes = args[: len(counts)], args[len(counts) :]
    found = f.variable(splat(constant(0, U32), f.width))
    for origins, count in zip(sources, counts, strict=True):
        with f.count(4 * f.size * count, 4 * f.width) as byte:
            found.set(found.get() | f.load(origins + byte, U32, f.width))
    marked = _cleared(f, results * f.size)
    with f.when(~every(found.get() == 0), rare=True):
        rows, columns, layout = (
            _lines(f, product.a, sources[0]),
            _lines(f, product.b, sources[1]),
            product.d.layout,
        )
        places = [(line, position) for line in range(layout.count) for position in range(layout.depth)]
        with f.count(len(places)) as n:
            row = _entry(f, [product.rows[line // product.columns][k] for line, k in places], n)
            origin = maximum(f.load(rows + 4 * row, U32), f.load(columns + n // layout.depth * 4, U32))
            if len(sources) > 2:
                addend = _entry(f, [_dword(f, product.c, *place) for place in places], n)
                origin = maximum(origin, f.load(sources[2] + 4 * addend, U32))
            result = _entry(f, [_dword(f, product.d, *place) for place in places], n)
            _raise(f, marked + 4 * result, select(origin != 0, origin | TAINT, 0))
    with f.count(4 * f.size * results, 4 * f.width) as byte:
        origin = f.load(marked + byte, U32, f.width)
        contents = select(origin != 0, constant(-1, U32), 0), origin, constant(0, U32)
        for plane, value in zip(planes, contents, strict=False):
            f.store(plane + byte, value, f.width)
