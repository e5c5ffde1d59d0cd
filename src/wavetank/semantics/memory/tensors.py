"""The tensor data mover, which copies a tile of up to five dimensions between memory and LDS."""

from collections.abc import Sequence
from dataclasses import dataclass

from wavetank.isa.instruction import Kind
from wavetank.lanes import U32, U64, Value, constant, maximum, minimum, select
from wavetank.semantics.execution import Execution
from wavetank.semantics.memory.data import order
from wavetank.semantics.memory.flat import check_multicast
from wavetank.semantics.registry import family
from wavetank.semantics.wave import Routine

_GROUPS = {"group0": 2, "group1": 4, "group2": 2, "group3": 2}  # U64 words in each part of the descriptor
_FIRST_WORDS = (0, 2, 6, 8)  # where each group starts
_FIRST_INDICES = _FIRST_WORDS[2]  # when gathering, the last two groups list the rows


@dataclass(frozen=True)
class MoveTile(Routine):
    """Takes the descriptor as ten U64 words. The whole move finishes at once."""

    stores: bool


class Tile:
    """A descriptor's fields, as rows along dimension 0. Numbers are U64, and lengths are in bytes."""

    def __init__(self, words: Sequence[Value]) -> None:
        self._words = words
        field = self._field
        self.valid = field(0, 0, 2) != 0
        self.lds = field(0, 32, 32)
        self.address = field(0, 64, 57)
        self._gathers = field(0, 31, 1) != 0
        self._wide_indices = field(0, 30, 1) != 0
        self._shift = shift = field(1, 16, 2)
        self.signals = field(1, 18, 1) != 0
        self.barrier = field(1, 32, 16) << 3
        self.pad_shift = field(1, 22, 3) + 3
        self.padding = field(1, 20, 1) * (field(1, 25, 7) + 1) * 4
        self.row_length = field(1, 112, 16) << shift
        self.row_inside = minimum(field(1, 48, 32) << shift, self.row_length)

        # Iteration and gathering take over fields of the higher dimensions. A length of 0 means unused.
        iterates = (field(1, 19, 1) != 0) & ~self._gathers
        self.passes = select(iterates, field(2, 112, 16), 0) + 1
        self.lds_step = field(2, 32, 32) << shift
        self.address_step = field(2, 64, 48) << shift
        listed = minimum(field(1, 128, 16), select(self._wide_indices, constant(8, U64), 16))
        self._lengths = [
            select(self._gathers, listed, field(1, 128, 16)),
            select(self._gathers, 0, field(1, 144, 16)),
            select(self._gathers | iterates, 0, field(2, 112, 16)),
            select(self._gathers | iterates, 0, field(3, 80, 16)),
        ]
        self._limits = [field(1, 80, 32), field(2, 0, 32), field(2, 32, 32), field(3, 48, 32)]
        self._strides = [field(1, 160, 48), field(1, 208, 48), field(2, 64, 48), field(3, 0, 48)]
        self.rows = select(self._gathers, listed, maximum(self._lengths[0], 1))
        for length in self._lengths[1:]:
            self.rows *= maximum(length, 1)

    def _field(self, group: int, first: int, count: int) -> Value:
        """`count` bits of a group, from its bit `first`."""
        word, bit = divmod(64 * _FIRST_WORDS[group] + first, 64)
        value = self._words[word] >> bit
        if bit + count > 64:
            value |= self._words[word + 1] << 64 - bit
        return value.field(0, count)

    def _listed(self, number: Value) -> Value:
        """The row that a gather lists at this place, in 16 bits or 32."""
        position = number << select(self._wide_indices, constant(5, U64), 4)
        word = self._words[_FIRST_INDICES]
        for n in range(1, 4):
            word = select(position >> 6 == n, self._words[_FIRST_INDICES + n], word)
        return word >> position & select(self._wide_indices, constant(0xFFFF_FFFF, U64), 0xFFFF)

    def row(self, number: Value) -> tuple[Value, Value]:
        """A row's distance from the tile's start, and how much of it is inside the tensor."""
        distance = constant(0, U64)
        inside = self.row_inside
        rest = number.to(U32)
        for axis, length in enumerate(self._lengths):
            divisor = maximum(length.to(U32), 1)
            index = (rest % divisor).to(U64)
            rest //= divisor
            if not axis:
                index = select(self._gathers, self._listed(index), index)
            distance += index * self._strides[axis]
            inside = select((length != 0) & (index >= self._limits[axis]), 0, inside)
        return distance << self._shift, inside


@family(tensor_load_to_lds=False, tensor_store_from_lds=True)
def move(stores: bool, x: Execution) -> None:
    words = []
    for role, count in _GROUPS.items():
        group = x.operands.get(role)
        if group and group.kind is Kind.SCALAR:
            words += [x.wave.pair(group.index + 2 * n) for n in range(count)]
        else:
            words += [constant(0, U64)] * count
    if not stores:
        valid = words[0] & 3 != 0
        groups = words[_FIRST_WORDS[1]].to(U32) & 0xFFFF
        check_multicast(x, select(valid, groups, 0))
    order(x)
    x.wave.call(MoveTile(stores), *words)
