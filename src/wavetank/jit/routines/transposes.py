"""Transposes what a wave's lanes have loaded.

The pattern is fixed, so elements of a byte or more move with the host's shuffles. Smaller ones are shifted
out of their source lanes and packed again.
"""

from collections.abc import Sequence

from wavetank.jit.routines.library import Body, generates
from wavetank.jit.routines.transfer import slice_of
from wavetank.jit.vectors import concatenate, elements, recast, shuffle, splat
from wavetank.lanes import U32, U64, UNSIGNED, Value, join, select
from wavetank.semantics.bits import pack_fields
from wavetank.semantics.memory.transposes import Transpose

_GROUP = 16  # lanes that exchange elements among themselves
_MOST_SHIFTED = 8  # lanes whose 6-bit elements are sure to lie in two dwords of their source


@generates(Transpose)
def _transpose(f: Body, routine: Transpose, mask: Value, *args: Value) -> None:
    *rows, out = args
    with f.when(~mask & f.full_mask != 0), f.count(f.size, f.width) as lane:
        for row in rows:  # they are a load's results, which nothing else reads
            place = row + lane * 4
            f.store(place, select(slice_of(f, mask, lane), f.load(place, U32, f.width), 0), volatile=True)
    if routine.bits >= 8:
        transposed = _by_shuffles
        width = f.width
    else:
        transposed = _by_shifts
        width = min(f.width, _MOST_SHIFTED)
    for first in range(0, f.size, width):
        for n, value in enumerate(transposed(f, routine, rows, range(first, first + width))):
            f.store(out + 4 * (n * f.size + first), value)


def _by_shuffles(f: Body, routine: Transpose, rows: Sequence[Value], lanes: range) -> list[Value]:
    """A slice's results all come from one group of sixteen lanes."""
    each = 32 // routine.bits  # elements in a dword
    group = routine.source(lanes.start, 0) // _GROUP * _GROUP
    loaded = recast(
        concatenate([f.load(row + 4 * group, U32, _GROUP) for row in rows]), UNSIGNED[routine.bits]
    )

    def position(lane: int, n: int) -> int:
        """Where in `loaded` element `n` of a lane's result is."""
        row, part = divmod(lane % routine.count, each)
        return (row * _GROUP + routine.source(lane, n) - group) * each + part

    results = []
    for row in range(routine.results):
        positions = [position(lane, row * each + n) for lane in lanes for n in range(each)]
        results.append(recast(shuffle(positions, loaded), U32))
    return results


def _by_shifts(f: Body, routine: Transpose, rows: Sequence[Value], lanes: range) -> list[Value]:
    """For each element, a slice's lanes take neighbouring bits of one source lane."""
    bits = routine.bits
    first = lanes.start
    width = len(lanes)
    fields = []
    row, start = divmod(first % routine.count * bits, 32)
    for n in range(routine.count):
        dwords = [f.load(source + 4 * routine.source(first, n), U32) for source in rows[row : row + 2]]
        shifts = range(start, start + width * bits, bits)
        if start + width * bits <= 32:
            value = splat(dwords[0], width) >> elements(shifts)
        else:
            value = (splat(join(*dwords), width) >> elements(shifts, U64)).to(U32)
        fields.append(value.field(0, bits))
    return pack_fields(fields, bits)
