"""Symbolic values. Computing with them builds the graph that the JIT turns into native code.

A node has an `Op`, a type and arguments. The few ops that need more have a subclass with typed fields:
`Constant`, `DotProduct`, `Lookup`, and the subclasses of `External`. Integer arithmetic on constants is
folded as the graph is built.
"""

import operator
import struct
from collections.abc import Callable
from typing import NoReturn, TypeAlias

from wavetank.lanes.kinds import Op
from wavetank.lanes.types import BOOL, I32, POINTER, UNSIGNED, Type

Number: TypeAlias = "Value | int | float"

_FLOAT_FORMATS = {16: "<e", 32: "<f", 64: "<d"}
# Looking a member up in an enum takes as long as a call, and tracing needs these two for most nodes.
_CONSTANT = Op.CONSTANT
_VIEW = Op.VIEW
_COMMUTATIVE = frozenset({Op.ADD, Op.MUL, Op.AND, Op.OR, Op.XOR})
FOLD: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.SHL: operator.lshift,
    Op.SHR: operator.rshift,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
}


class Value:
    """One node: uniform across the wave (`width` 0), or with a value in every lane.

    Operators want both sides of one type, and Python numbers take the other side's. Integers wrap, shift
    counts are taken modulo the width, and floats round to nearest even and keep denormals. Comparisons with
    a NaN are false, except `!=`.
    """

    __slots__ = ("args", "known", "op", "stage", "type", "width")

    def __init__(self, op: Op, type: Type, args: "tuple[Value, ...]" = (), width: int = 0) -> None:
        self.op = op
        self.type = type
        self.args = args
        self.known: int | None = None  # the number, if this is an integer constant
        stage = 0
        for arg in args:
            width = arg.width or width
            if arg.stage > stage:
                stage = arg.stage
        self.width: int = width
        self.stage: int = stage  # how many of the translator's lane loops must finish before it is known

    def view(self, type: Type) -> "Value":
        """The same bits as another type of the same size."""
        if type is self.type:
            return self
        if type.bits != self.type.bits:
            raise TypeError(f"cannot view {self.type} as {type}")
        if isinstance(self, Constant):
            return Constant(type, self.pattern)
        if self.op is _VIEW:
            return self.args[0].view(type)
        return Value(_VIEW, type, (self,))

    @property
    def bits(self) -> "Value":
        """The same bits as an unsigned integer."""
        return self.view(UNSIGNED[self.type.bits])

    def to(self, type: Type) -> "Value":
        """Converts as C does. A float must fit the integer type that it is converted to."""
        if type is self.type:
            return self
        if not (type.is_float or self.type.is_float or POINTER in (type, self.type)):
            if type.bits == self.type.bits:
                return self.view(type)
            if (known := self.known) is not None:
                return constant(known, type)
        return Value(Op.CONVERT, type, (self,))

    def field(self, first: "Value | int", count: int) -> "Value":
        """`count` bits from bit `first` up, extended as this value's type is."""
        if self.type.signed:
            return (self << (self.type.bits - count - first)) >> (self.type.bits - count)
        return (self >> first) & ((1 << count) - 1)

    def bit(self, index: "Value | int") -> "Value":
        return ((self >> index) & 1) != 0

    def like(self, other: Number) -> "Value":
        """`other` as a value of this one's type."""
        if not isinstance(other, Value):
            return constant(other, self.type)
        if other.type is not self.type:
            raise TypeError(f"cannot combine {self.type} with {other.type}")
        return other

    def __add__(self, other: Number) -> "Value":
        if self.type is POINTER:
            offset = other if isinstance(other, Value) else constant(other, UNSIGNED[64])
            return Value(Op.OFFSET, POINTER, (self, offset.to(UNSIGNED[64])))
        return _arithmetic(Op.ADD, self, self.like(other))

    def __sub__(self, other: Number) -> "Value":
        return _arithmetic(Op.SUB, self, self.like(other))

    def __rsub__(self, other: Number) -> "Value":
        return _arithmetic(Op.SUB, self.like(other), self)

    def __mul__(self, other: Number) -> "Value":
        return _arithmetic(Op.MUL, self, self.like(other))

    def __truediv__(self, other: Number) -> "Value":
        return Value(Op.DIV, self.type, (self, self.like(other)))

    def __rtruediv__(self, other: Number) -> "Value":
        return self.like(other) / self

    # Unsigned only, and the divisor must not be zero in any lane.
    __floordiv__ = __truediv__

    def __mod__(self, other: Number) -> "Value":
        return Value(Op.REM, self.type, (self, self.like(other)))

    def __and__(self, other: Number) -> "Value":
        return _arithmetic(Op.AND, self, self.like(other))

    def __or__(self, other: Number) -> "Value":
        return _arithmetic(Op.OR, self, self.like(other))

    def __xor__(self, other: Number) -> "Value":
        return _arithmetic(Op.XOR, self, self.like(other))

    __radd__ = __add__
    __rmul__ = __mul__
    __rand__ = __and__
    __ror__ = __or__
    __rxor__ = __xor__

    def _count(self, count: "Value | int") -> "Value":
        last = self.type.bits - 1
        return count.to(self.type) & last if isinstance(count, Value) else constant(count & last, self.type)

    def __lshift__(self, count: "Value | int") -> "Value":
        return _arithmetic(Op.SHL, self, self._count(count))

    def __rshift__(self, count: "Value | int") -> "Value":
        return _arithmetic(Op.SHR, self, self._count(count))

    def __rlshift__(self, other: int) -> "Value":
        return self.like(other) << self

    def __invert__(self) -> "Value":
        return self ^ -1

    def __neg__(self) -> "Value":
        return Value(Op.NEG, self.type, (self,)) if self.type.is_float else 0 - self

    def __abs__(self) -> "Value":
        return Value(Op.ABS, self.type, (self,))

    def __eq__(self, other: Number) -> "Value":  # type: ignore[override]
        return _compare(Op.EQ, self, self.like(other))

    def __ne__(self, other: Number) -> "Value":  # type: ignore[override]
        return _compare(Op.NE, self, self.like(other))

    def __lt__(self, other: Number) -> "Value":
        return _compare(Op.LT, self, self.like(other))

    def __le__(self, other: Number) -> "Value":
        return _compare(Op.LE, self, self.like(other))

    def __gt__(self, other: Number) -> "Value":
        return _compare(Op.LT, self.like(other), self)

    def __ge__(self, other: Number) -> "Value":
        return _compare(Op.LE, self.like(other), self)

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise TypeError("a lane value is not known until the kernel runs: use select")

    def __repr__(self) -> str:
        return f"<{self.op.name.lower()} {self.type}>"


class Constant(Value):
    __slots__ = ("pattern",)

    def __init__(self, type: Type, pattern: int) -> None:
        # Constants are the commonest nodes, so this does without the search of arguments in `Value.__init__`.
        self.op = _CONSTANT
        self.type = type
        self.args = ()
        self.width = self.stage = 0
        self.pattern = pattern  # its bits, as an unsigned number
        if type.is_float:
            self.known = None
        else:
            self.known = pattern - (1 << type.bits) if pattern > type.greatest else pattern

    def __repr__(self) -> str:
        return f"<constant {self.type} {self.pattern:#x}>"


class DotProduct(Value):
    """The I32 sum of the products of two dwords' fields, each extended as its dword is."""

    __slots__ = ("field_bits",)

    def __init__(self, a: Value, b: Value, field_bits: int) -> None:
        super().__init__(Op.DOT_PRODUCT, I32, (a, b))
        self.field_bits = field_bits


class Lookup(Value):
    """The entry of a table of bit patterns. The one argument is an index that is in range."""

    __slots__ = ("table",)

    def __init__(self, type: Type, index: Value, table: tuple[int, ...]) -> None:
        super().__init__(Op.LOOKUP, type, (index,))
        self.table = table


class External(Value):
    """A value that no lane operation computes. Whatever runs the definitions has a subclass for each kind.

    The class itself stands for an unknown, for code that only looks at the graph that a definition builds.
    """

    __slots__ = ()

    def __init__(self, type: Type, args: tuple[Value, ...] = (), width: int = 0) -> None:
        super().__init__(Op.EXTERNAL, type, args, width)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.type}>"


BITWISE = {Op.AND: Value.__and__, Op.OR: Value.__or__, Op.XOR: Value.__xor__}


def constant(number: int | float, type: Type) -> Value:
    if type.is_float:
        return Constant(type, int.from_bytes(struct.pack(_FLOAT_FORMATS[type.bits], number), "little"))
    return Constant(type, operator.index(number) & type.ones)  # type: ignore[arg-type]


def _arithmetic(op: Op, a: Value, b: Value) -> Value:
    """Folds integer constants, and drops an operation by 0, 1 or all ones that changes nothing."""
    type = a.type
    if type.is_float:
        return Value(op, type, (a, b))
    if a.known is not None and op in _COMMUTATIVE:
        a, b = b, a
    if (right := b.known) is not None:
        if (left := a.known) is not None:
            return constant(FOLD[op](left, right), type)
        if right == 0:
            return b if op in (Op.AND, Op.MUL) else a
        if right & type.ones == type.ones and op in (Op.AND, Op.OR):
            return a if op is Op.AND else b
        if right == 1 and op is Op.MUL:
            return a
    return Value(op, type, (a, b))


def _compare(op: Op, a: Value, b: Value) -> Value:
    if (left := a.known) is not None and (right := b.known) is not None:
        return constant(FOLD[op](left, right), BOOL)
    if b.known == 0 and op is Op.NE and a.op is Op.CONVERT and a.args[0].type is BOOL:
        return a.args[0]  # a condition that was made a number, and is now tested again
    return Value(op, BOOL, (a, b))
