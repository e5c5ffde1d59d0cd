"""Buffer accesses that convert to and from a format."""

from collections.abc import Sequence

from wavetank.jit.routines.buffers import Locate, Located, clear
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import U32, Value, constant, minimum, select
from wavetank.semantics.access import Access, Space
from wavetank.semantics.memory.buffer import FormatAccess
from wavetank.semantics.memory.components import Element
from wavetank.semantics.memory.resources import Resource

_RED = 4  # a select from here up names a component. Those below are the constants 0 and 1.
_IDENTITY = 4 | 5 << 3 | 6 << 6 | 7 << 9


@generates(FormatAccess)
def _format_access(f: Body, routine: FormatAccess, typed: Value, *args: Value) -> None:
    where, rows = args[: 6 + routine.indexed], args[6 + routine.indexed :]
    resource = Resource(routine.dialect, *where[:2])
    element = Element(routine.dialect, typed, resource.format, halves=routine.halves)
    selects = select(typed == -1, resource.selects.to(U32), _IDENTITY)
    row_size = 4 * f.size
    packed = f.allocate(5 * row_size)  # a component that the format lacks starts just past the others
    clear(f, packed, 5)

    def component(number: Value) -> tuple[Value, Value, Value]:
        """Its row, its first bit there, and its width."""
        first = width = constant(0, U32)
        for n, each in enumerate(element.widths):
            first, width = first + select(number > n, each, 0), select(number == n, each, width)
        return packed + (first >> 5) * row_size, first & 31, width

    if routine.stores:
        with f.count(4) as number:
            row, first, width = component(number)
            with f.count(row_size, 4 * f.width) as byte:
                value = constant(0, U32)
                for n in reversed(range(4)):
                    chosen = selects.field(3 * n, 3) == number + _RED
                    value = select(chosen, f.load(rows[n] + byte, U32, f.width), value)
                f.store(row + byte, f.load(row + byte, U32, f.width) | element.pack(value, width) << first)
    _move(f, routine, element.size, where, packed)
    if not routine.stores:
        with f.count(4) as number:
            chosen = selects.field(number * 3, 3)
            row, first, width = component(chosen & 3)
            with f.count(row_size, 4 * f.width) as byte:
                value = element.unpack(f.load(row + byte, U32, f.width) >> first, width)
                value = select(chosen >= _RED, value, select(chosen == 1, element.one, 0))
                f.store(rows[0] + number * row_size + byte, value)


def _move(f: Body, routine: FormatAccess, size: Value, where: Sequence[Value], packed: Value) -> None:
    """An element is in range as a whole or not at all."""
    locate, part = Locate(routine.dialect, routine.indexed, formatted=True), minimum(size, 4)
    inside = Located(f, locate, constant(0, U32), size, where).mask
    with f.count(size, 4) as byte:
        located = Located(f, locate, byte, part, [*where[:4], inside, *where[5:]])
        for unit in (1, 2, 4):
            with f.when(part == unit):
                located.access(Access(Space.GLOBAL, unit, data=int(routine.stores)), packed + byte * f.size)
