"""Values of any width, for native routines. Instruction semantics never see a width."""

from collections.abc import Sequence

from wavetank.lanes import U32, U64, UNSIGNED, External, Op, Type, Value, constant

_BIT_SETS = {4: Type("u4", 4), **UNSIGNED}  # by their number of bits


class Elements(External):
    """A constant vector."""

    __slots__ = ("numbers",)

    def __init__(self, numbers: Sequence[int], type: Type) -> None:
        super().__init__(type, width=len(numbers))
        self.numbers = tuple(numbers)


class Extract(External):
    """One element. The arguments are the vector and the element's number."""

    __slots__ = ()

    def __init__(self, vector: Value, index: Value) -> None:
        super().__init__(vector.type, (vector, index))
        self.width = 0


class Insert(External):
    """A vector with one element replaced. The arguments are the vector and the new element."""

    __slots__ = ("index",)

    def __init__(self, vector: Value, value: Value, index: int) -> None:
        super().__init__(vector.type, (vector, value))
        self.index = index


class Shuffled(External):
    """Elements picked by number from the two arguments, laid end to end."""

    __slots__ = ("indices",)

    def __init__(self, first: Value, second: Value, indices: Sequence[int]) -> None:
        super().__init__(first.type, (first, second))
        self.width = len(indices)
        self.indices = tuple(indices)


class Recast(External):
    """The bits of the one argument, divided into elements in another way."""

    __slots__ = ()

    def __init__(self, value: Value, type: Type, width: int) -> None:
        super().__init__(type, (value,))
        self.width = width


class Intrinsic(External):
    """A call of one of LLVM's functions that has no effects. Its name is given without `llvm.`."""

    __slots__ = ("name",)

    def __init__(self, name: str, type: Type, args: tuple[Value, ...]) -> None:
        super().__init__(type, args)
        self.name = name


def elements(numbers: Sequence[int], type: Type = U32) -> Value:
    return Elements(numbers, type)


def splat(value: Value, width: int) -> Value:
    """A uniform value in each of `width` elements. A vector stays as it is."""
    return value if value.width else Value(Op.COPY, value.type, (value,), width)


def element(vector: Value, index: Value | int) -> Value:
    return Extract(vector, index if isinstance(index, Value) else constant(index, U32))


def vector_of(values: Sequence[Value]) -> Value:
    vector = splat(values[0], len(values))
    for index, value in enumerate(values[1:], 1):
        vector = Insert(vector, value, index)
    return vector


def shuffle(indices: Sequence[int], first: Value, second: Value | None = None) -> Value:
    """Picks elements by number from one vector, or from two of one width laid end to end."""
    return Shuffled(first, first if second is None else second, indices)


def concatenate(vectors: Sequence[Value]) -> Value:
    """Vectors of one width, end to end."""
    total = sum(vector.width for vector in vectors)
    while len(vectors) > 1:
        pairs = (vectors[n : n + 2] for n in range(0, len(vectors), 2))
        vectors = [shuffle(range(2 * pair[0].width), *pair) for pair in pairs]
    return vectors[0] if vectors[0].width == total else shuffle(range(total), vectors[0])


def recast(value: Value, type: Type) -> Value:
    """The same bits as a vector of another element type."""
    count = value.width or 1
    return Recast(value, type, count * value.type.bits // type.bits)


def _as_bits(conditions: Value) -> Value:
    return Recast(conditions, _BIT_SETS[conditions.width], 0)


def mask_of(conditions: Value, type: Type = U64) -> Value:
    """A vector of 4, 8, 16, 32 or 64 conditions as the low bits of an integer."""
    return _as_bits(conditions).to(type)


def every(conditions: Value) -> Value:
    return _as_bits(conditions) == -1


def slice_bits(mask: Value, first: Value, width: int) -> Value:
    """The bits of a mask for `width` lanes from `first` on, in a type of just that size."""
    return (mask >> first).to(_BIT_SETS[width])
