"""Which lane and register hold each element of a matrix."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from wavetank.isa.targets import Target
from wavetank.semantics.floats.formats import DOUBLE
from wavetank.semantics.matrix.shapes import Shape, Unit

_INTERLEAVED = (0, 2, 1, 3)


@dataclass(frozen=True, slots=True)
class Layout:
    """A matrix as `count` lines of `depth` elements. A's lines are rows, and the others' are columns.

    A group of `width` lanes holds a line in each lane. Lines are cut into runs, which are dealt to the
    `groups` in turn. A lane's items are packed from bit 0 up, across registers.
    """

    count: int
    depth: int
    width: int
    run: int
    groups: tuple[int, ...]

    @property
    def items(self) -> int:
        """How many of a line's elements one lane holds."""
        return self.depth // len(self.groups)

    def place(self, line: int, position: int) -> tuple[int, int]:
        """The lane, and the item in it."""
        later, lane = divmod(line, self.width)
        turn, group = divmod(position // self.run, len(self.groups))
        item = later * self.items + turn * self.run + position % self.run
        return self.groups[group] * self.width + lane, item


class Layouts(NamedTuple):
    a: Layout
    b: Layout
    d: Layout  # and C
    columns: int  # in a block
    rows: tuple[range, ...]  # for each block, the lines of A that it uses


def layouts(shape: Shape, a_bits: int, b_bits: int, target: Target, wave_size: int) -> Layouts:
    if shape.unit is Unit.MFMA:
        return _cdna(shape, a_bits, b_bits)
    if target.has("gfx12-insts"):
        return _rdna4(shape, a_bits, b_bits, wave_size)
    return _rdna3(shape, wave_size)


def _cdna(shape: Shape, a_bits: int, b_bits: int) -> Layouts:
    lines = shape.blocks * shape.n

    def source(depth: int, bits: int) -> Layout:
        groups = 64 // lines
        items = depth // groups
        # An input of eight registers is two of four.
        return Layout(lines, depth, lines, items // 2 if items * bits == 256 else items, tuple(range(groups)))

    run = 1 if shape.d is DOUBLE else 4
    width = max(shape.n, 64 * run // shape.m)
    return Layouts(
        source(shape.stored_k, a_bits),
        source(shape.k, b_bits),
        Layout(lines, shape.m, width, run, tuple(range(64 // width))),
        shape.n,
        tuple(range(first, first + shape.m) for first in range(0, lines, shape.m)),
    )


def _rdna3(shape: Shape, wave_size: int) -> Layouts:
    """Every sixteen lanes must hold all of A and B, and they produce every second or fourth row.

    The manual does not say whose copy is read. Our hypothesis is that each sixteen read their own, so code
    that leaves a copy out gets wrong results here too.
    """
    copies = wave_size // 16
    source = Layout(wave_size, shape.k, wave_size, shape.k, (0,))
    # A's copies are 16 lines apart, and each starts one row later than the one before.
    rows = tuple(range(16 * copy + copy, 16 * (copy + 1), copies) for copy in range(copies))
    return Layouts(source, source, replace(source, depth=16 // copies, run=16 // copies), 16, rows)


def _rdna4(shape: Shape, a_bits: int, b_bits: int, wave_size: int) -> Layouts:
    def source(count: int, depth: int, bits: int, stretch: int = 1) -> Layout:
        groups = (0, 1) if wave_size == 32 or depth * bits == 64 else _INTERLEAVED
        if bits == 16 and wave_size == 64:
            groups = (0, 1, 2, 3)
        if shape.a is None or (shape.k == 128 and bits == 4):
            run = 16 if bits == 8 else 32
        else:
            run = stretch * (8 if bits == 16 and shape.stored_k == 32 else 64 // bits)
        return Layout(count, depth, 16, min(run, depth // len(groups)), groups)

    groups = (0, 1) if wave_size == 32 else _INTERLEAVED
    return Layouts(
        source(shape.m, shape.stored_k, a_bits),
        source(shape.n, shape.k, b_bits, stretch=2 if shape.sparse else 1),
        Layout(shape.n, shape.m, 16, 16 // len(groups), groups),
        shape.n,
        (range(shape.m),),
    )
