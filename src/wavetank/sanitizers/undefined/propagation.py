"""How undefined bits pass through each lane operation. Every instruction's rule follows from these."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from wavetank.lanes import BOOL, U32, UNSIGNED, Op, Type, Value, constant, join, maximum, select, split

# In an origin: the value was computed from an undefined one, or read from unwritten LDS. It is no mere copy.
TAINT = 0x4040_4040

_MOST_MERGED = 16  # origins that `Undefined.merged` keeps track of


class Undefined(NamedTuple):
    """Which bits of a value are undefined, and a number for where they came from."""

    origin: Value
    bits: Value | None = None  # None: all of them, wherever the origin is not zero
    exact: bool = True  # the origin is zero wherever no bit is undefined
    computed: bool = False  # the origin has yet to get its taint, which a chain of arithmetic needs only once
    merged: frozenset[Value] = frozenset()  # the origins that this one is the greatest of

    def covers(self, other: "Undefined") -> bool:
        """Whether this is wholly undefined wherever the other is at all."""
        return self.bits is None and other.exact and (other.merged or {other.origin}) <= self.merged

    def of(self, type: Type) -> Value:
        """The undefined bits, for a value of this type."""
        if self.bits is not None:
            return self.bits
        return _spread(self.origin != 0, type)

    def settled(self) -> "Undefined":
        """The same, made `exact`."""
        if self.exact or self.bits is None:
            return self
        return self._replace(origin=select(self.bits != 0, self.origin, 0), exact=True)

    def tainted(self) -> "Undefined":
        """The same, with the taint in its origin if that is still due."""
        if not self.computed:
            return self
        return self._replace(origin=select(self.origin != 0, self.origin | TAINT, 0), computed=False)


def _alike(parts: Sequence[Undefined]) -> list[Undefined]:
    """Makes their origins comparable: either the taint is still due on all of them, or on none."""
    return list(parts) if all(part.computed for part in parts) else [part.tainted() for part in parts]


def _plain(type: Type) -> Type:
    return type if type is BOOL else UNSIGNED[type.bits]


def _raw(value: Value) -> Value:
    return value.view(_plain(value.type))


def _spread(condition: Value, type: Type) -> Value:
    return select(condition, constant(-1, _plain(type)), 0)


def origin_of(parts: Sequence[Undefined]) -> Value:
    return reduce(maximum, dict.fromkeys(part.origin for part in parts))


def _computed(parts: Sequence[Undefined], bits: Value | None = None, *, exact: bool = True) -> Undefined:
    """The result of arithmetic on these operands. Without `bits`, any undefined bit spoils all of it."""
    parts = [part.settled() for part in parts]
    # One instruction's arithmetic keeps coming back to the same few operands.
    if bits is None:
        for widest in parts:
            if all(map(widest.covers, parts)):
                return widest._replace(computed=True)
    merged = frozenset().union(*(part.merged or {part.origin} for part in parts))
    if len(merged) > _MOST_MERGED:
        merged = frozenset()
    return Undefined(origin_of(parts), bits, exact, computed=True, merged=merged)


class _Operation:
    """A value, and what is undefined in each of its arguments. Something is, in at least one."""

    def __init__(self, value: Value, operands: Sequence[Undefined | None], parts: list[Undefined]) -> None:
        self.value = value
        self.operands = operands
        self.parts = parts  # the operands that are not None
        self.whole = all(part.bits is None for part in parts)  # each is undefined in all its bits or in none

    def bits(self, position: int) -> Value:
        """The undefined bits of an argument."""
        operand = self.operands[position]
        type = self.value.args[position].type
        return constant(0, _plain(type)) if operand is None else operand.of(type)

    def moved(self, bits: Value, *, loses_none: bool = False) -> Undefined | None:
        """The result, if it is a mere copy of these undefined bits."""
        if bits.known == 0:
            return None
        alike = _alike(self.parts)
        exact = loses_none and all(part.exact for part in self.parts)
        return Undefined(origin_of(alike), bits, exact, alike[0].computed)


def _anything(operation: _Operation) -> Undefined:
    return _computed(operation.parts)


def _same_bits(operation: _Operation) -> Undefined:
    return operation.parts[0]


def _half(operation: _Operation) -> Undefined | None:
    if operation.whole:
        return operation.parts[0]
    low, high = split(operation.bits(0))
    return operation.moved(high if operation.value.op is Op.HIGH else low)


def _join(operation: _Operation) -> Undefined | None:
    return operation.moved(join(operation.bits(0), operation.bits(1)), loses_none=True)


def _convert(operation: _Operation) -> Undefined | None:
    result = operation.value.type
    source = operation.value.args[0].type
    if result.is_float or source.is_float:
        return _anything(operation)
    bits = operation.bits(0).view(source).to(result)
    return operation.moved(_raw(bits), loses_none=result.bits >= source.bits)


def _and_or(operation: _Operation) -> Undefined | None:
    value = operation.value
    is_and = value.op is Op.AND
    # A mask that leaves no whole byte defined, as on a float's sign, is not worth following bit by bit.
    if operation.whole and (mask := value.args[1].known) is not None:
        passed = (mask if is_and else ~mask) & value.type.ones
        if 0 not in passed.to_bytes(max(value.type.bits // 8, 1)):
            return operation.parts[0]
    # A defined zero decides an AND, and a defined one an OR. These are the bits that do not decide.
    a, b = (_raw(arg) if is_and else ~_raw(arg) for arg in value.args)
    return operation.moved(operation.bits(0) & (operation.bits(1) | b) | operation.bits(1) & a)


def _rearrange(operation: _Operation) -> Undefined | None:
    """The last of several arguments says where the bits go. If it is defined, undefined ones go there too."""
    value = operation.value
    moving = max(len(value.args) - 1, 1)
    if any(operation.operands[moving:]):
        return _anything(operation)
    carried = [operation.bits(n).view(value.type) for n in range(moving)]
    return operation.moved(_raw(Value(value.op, value.type, (*carried, *value.args[moving:]))))


def _shift(operation: _Operation) -> Undefined | None:
    value = operation.value
    count = value.args[1]
    shifted_part, count_part = operation.operands
    if count_part is None and count.known is not None:  # the operators fold a shift of constants
        bits = operation.bits(0).view(value.type)
        return operation.moved(_raw(bits << count if value.op is Op.SHL else bits >> count))
    if count_part is None:
        return _rearrange(operation)
    if shifted_part is None or shifted_part.bits is None:
        return _anything(operation)
    # The count may well be defined as the kernel runs. Then the bits only move, and otherwise all are spoilt.
    shifted = _raw(Value(value.op, value.type, (operation.bits(0).view(value.type), count)))
    count_part = count_part.settled()
    origin = maximum(shifted_part.tainted().origin, count_part._replace(computed=True).tainted().origin)
    return Undefined(origin, shifted | _spread(count_part.origin != 0, value.type), exact=False)


def _bit_by_bit(operation: _Operation) -> Undefined:
    """Carries are not followed, so that a sum of packed fields spoils only the fields that were undefined."""
    if operation.whole or operation.value.type.is_float:
        return _anything(operation)
    return _computed(operation.parts, operation.bits(0) | operation.bits(1))


def _multiply(operation: _Operation) -> Undefined:
    """Low bits do not depend on high ones."""
    if operation.whole or operation.value.type.is_float:
        return _anything(operation)
    either = operation.bits(0) | operation.bits(1)
    return _computed(operation.parts, either | -either)


def _equality(operation: _Operation) -> Undefined:
    """Integers that differ in a defined bit are unequal, whatever the others hold."""
    a, b = operation.value.args
    if operation.whole or a.type.is_float:
        return _anything(operation)
    either = operation.bits(0) | operation.bits(1)
    undecided = (either != 0) & ((_raw(a) ^ _raw(b)) & ~either == 0)
    return _computed(operation.parts, undecided, exact=False)


def _select(operation: _Operation) -> Undefined:
    condition, then, otherwise = operation.value.args
    type = operation.value.type
    doubt = operation.operands[0]  # about the condition
    if doubt and all(map(doubt.covers, operation.parts)):
        return _anything(operation)

    choices = [part and part.settled() for part in operation.operands[1:]]
    computed = doubt is None and all(part.computed for part in choices if part)
    if not computed:
        choices = [part and part.tainted() for part in choices]
    then_bits, otherwise_bits = operation.bits(1), operation.bits(2)
    origin = select(condition, *(part.origin if part else constant(0, U32) for part in choices))
    whole = all(part.bits is None for part in choices if part)
    chosen = Undefined(
        origin, None if whole else select(condition, then_bits, otherwise_bits), computed=computed
    )
    if doubt is None:
        return chosen

    # Where the condition is undefined, so is each bit in which the two choices may differ.
    in_doubt = doubt.of(BOOL)
    differing = _raw(then) ^ _raw(otherwise) | then_bits | otherwise_bits
    bits = select(in_doubt, differing, chosen.of(type))
    return Undefined(select(in_doubt, doubt.origin | TAINT, origin), bits, exact=False)


# For any other op, an undefined bit in an argument makes the whole result undefined.
_RULES: dict[Op, Callable[[_Operation], Undefined | None]] = {
    Op.VIEW: _same_bits,
    Op.COPY: _same_bits,
    Op.LOW: _half,
    Op.HIGH: _half,
    Op.JOIN: _join,
    Op.CONVERT: _convert,
    Op.AND: _and_or,
    Op.OR: _and_or,
    Op.SHL: _shift,
    Op.SHR: _shift,
    Op.FUNNEL_RIGHT: _rearrange,
    Op.REVERSE_BITS: _rearrange,
    Op.PICK_BYTES: _rearrange,
    Op.ADD: _bit_by_bit,
    Op.SUB: _bit_by_bit,
    Op.XOR: _bit_by_bit,
    Op.MUL: _multiply,
    Op.EQ: _equality,
    Op.NE: _equality,
    Op.SELECT: _select,
}


def derive(value: Value, operands: Sequence[Undefined | None]) -> Undefined | None:
    """What is undefined in a value, from what is in each of its arguments. None means nothing."""
    parts = [operand for operand in operands if operand is not None]
    if not parts:
        return None
    return _RULES.get(value.op, _anything)(_Operation(value, operands, parts))
