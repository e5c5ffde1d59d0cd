"""Buffer accesses that convert to and from a format.

The format is known only as the kernel runs. Elements go through rows of their packed bits: a store packs its
components there and then moves the bytes, and a load moves the bytes there and then unpacks them.
"""

from collections.abc import Sequence

from wavetank.jit.routines.buffers import Locate, Located, Where, clear
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import U32, Value, constant, minimum, select
from wavetank.semantics.access import Access, Space
from wavetank.semantics.memory.buffer import FormatAccess
from wavetank.semantics.memory.components import Element
from wavetank.semantics.memory.resources import Resource

_COMPONENTS = 4
# A descriptor has a select for each of a lane's four values, which says what that value is.
_SELECT_BITS = 3
_ONE = 1  # 0 and 1 select those constants
_RED = 4  # a select from here up names a component
_IDENTITY = sum(_RED + n << _SELECT_BITS * n for n in range(_COMPONENTS))
_PACKED_ROWS = _COMPONENTS + 1  # a component that the format lacks starts just past the others


class _Packed:
    """Each lane's element as memory holds it, in rows of dwords."""

    def __init__(self, f: Body, element: Element, selects: Value) -> None:
        self._f = f
        self._element = element
        self._selects = selects
        self.rows = f.allocate(_PACKED_ROWS * f.row_size)
        clear(f, self.rows, _PACKED_ROWS)

    def _component(self, number: Value) -> tuple[Value, Value, Value]:
        """Its row, its first bit there, and its number of bits."""
        first = bits = constant(0, U32)
        for n, each in enumerate(self._element.widths):
            first += select(number > n, each, 0)
            bits = select(number == n, each, bits)
        return self.rows + (first >> 5) * self._f.row_size, first & 31, bits

    def pack(self, data: Sequence[Value]) -> None:
        """Each component takes the first of the data's rows that selects it, or else zero."""
        f = self._f
        with f.count(_COMPONENTS) as number:
            row, first, bits = self._component(number)
            with f.count(f.row_size, 4 * f.width) as byte:
                value = constant(0, U32)
                for n in reversed(range(_COMPONENTS)):
                    chosen = self._selects.field(_SELECT_BITS * n, _SELECT_BITS) == number + _RED
                    value = select(chosen, f.load(data[n] + byte, U32, f.width), value)
                others = f.load(row + byte, U32, f.width)
                f.store(row + byte, others | self._element.pack(value, bits) << first)

    def unpack(self, results: Value) -> None:
        f = self._f
        with f.count(_COMPONENTS) as number:
            chosen = self._selects.field(number * _SELECT_BITS, _SELECT_BITS)
            row, first, bits = self._component(chosen & _COMPONENTS - 1)
            with f.count(f.row_size, 4 * f.width) as byte:
                value = self._element.unpack(f.load(row + byte, U32, f.width) >> first, bits)
                value = select(chosen >= _RED, value, select(chosen == _ONE, self._element.one, 0))
                f.store(results + number * f.row_size + byte, value)


@generates(FormatAccess)
def _format_access(f: Body, routine: FormatAccess, typed: Value, *args: Value) -> None:
    """`typed` is the instruction's own format, or -1 if it takes the descriptor's format and selects."""
    where, rows = Where.take(args, indexed=routine.indexed)
    resource = Resource(routine.dialect, where.low, where.high)
    element = Element(routine.dialect, typed, resource.format, halves=routine.halves)
    packed = _Packed(f, element, select(typed == -1, resource.selects.to(U32), _IDENTITY))
    if routine.stores:
        packed.pack(rows)
    _move(f, routine, element.size, where, packed.rows)
    if not routine.stores:
        packed.unpack(rows[0])


def _move(f: Body, routine: FormatAccess, size: Value, where: Where, packed: Value) -> None:
    """Moves elements a dword at a time. An element is in range as a whole or not at all."""
    locate = Locate(routine.dialect, routine.indexed, formatted=True)
    part = minimum(size, 4)
    in_range = where._replace(mask=Located(f, locate, constant(0, U32), size, where).mask)
    with f.count(size, 4) as byte:
        located = Located(f, locate, byte, part, in_range)
        for unit in (1, 2, 4):
            with f.when(part == unit):
                access = Access(Space.GLOBAL, unit, data=1 if routine.stores else 0)
                located.access(access, packed + byte * f.size)
