"""An element of a matrix product is undefined if its row of A, its column of B or its element of C is.

One quick pass looks for any origin at all. Only if there is one are the elements followed, through tables of
where each lies in the registers.
"""

from collections.abc import Sequence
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
    """The number of an element's dword, from the start of the matrix's registers."""
    lane, bit = matrix.place(line, position)
    return bit // 32 * f.size + lane


def _entry(f: Body, table: list[int], index: Value) -> Value:
    return f.load(f.table(table, U16) + 2 * index, U16).to(U32)


def _merge_origin(f: Body, place: Value, origin: Value) -> None:
    f.store(place, maximum(f.load(place, U32), origin))


def _cleared(f: Body, dwords: int) -> Value:
    place = f.allocate(4 * dwords)
    f.store(place, constant(0, U32), dwords)
    return place


def _lines(f: Body, matrix: Matrix, origins: Value) -> Value:
    """An array with an origin for each row of A, or for each column of B."""
    layout = matrix.layout
    lines = _cleared(f, layout.count)
    table = [_dword(f, matrix, line, k) for line in range(layout.count) for k in range(layout.depth)]
    with f.count(len(table)) as n:
        _merge_origin(f, lines + n // layout.depth * 4, f.load(origins + 4 * _entry(f, table, n), U32))
    return lines


def _any_undefined(f: Body, sources: Sequence[Value], counts: Sequence[int]) -> Value:
    found = f.variable(splat(constant(0, U32), f.width))
    for origins, registers in zip(sources, counts, strict=True):
        with f.count(f.row_size * registers, 4 * f.width) as byte:
            found.set(found.get() | f.load(origins + byte, U32, f.width))
    return ~every(found.get() == 0)


def _follow_elements(f: Body, product: Product, sources: Sequence[Value], marked: Value) -> None:
    """Puts the origin of each undefined element of D in `marked`, which is laid out as D is."""
    a, b, *addends = sources
    rows = _lines(f, product.a, a)
    columns = _lines(f, product.b, b)
    layout = product.d.layout
    places = [(line, position) for line in range(layout.count) for position in range(layout.depth)]
    with f.count(len(places)) as n:
        row = _entry(f, [product.rows[line // product.columns][position] for line, position in places], n)
        origin = maximum(f.load(rows + 4 * row, U32), f.load(columns + n // layout.depth * 4, U32))
        for c in addends:
            addend = _entry(f, [_dword(f, product.c, *place) for place in places], n)
            origin = maximum(origin, f.load(c + 4 * addend, U32))
        result = _entry(f, [_dword(f, product.d, *place) for place in places], n)
        _merge_origin(f, marked + 4 * result, select(origin != 0, origin | TAINT, 0))


@generates(MarkProduct)
def _mark_product(f: Body, routine: MarkProduct, *args: Value) -> None:
    *source_counts, result_count = routine.counts
    sources = args[: len(source_counts)]
    bits_plane, origin_plane, *wrap_planes = args[len(source_counts) :]
    undefined = _any_undefined(f, sources, source_counts)
    marked = _cleared(f, result_count * f.size)
    with f.when(undefined, rare=True):
        _follow_elements(f, routine.product, sources, marked)
    with f.count(f.row_size * result_count, 4 * f.width) as byte:
        origin = f.load(marked + byte, U32, f.width)
        f.store(bits_plane + byte, select(origin != 0, constant(-1, U32), 0))
        f.store(origin_plane + byte, origin)
        for plane in wrap_planes:
            f.store(plane + byte, constant(0, U32), f.width)
