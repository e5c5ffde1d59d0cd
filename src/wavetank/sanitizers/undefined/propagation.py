"""How undefined bits pass through each lane operation. Every instruction's rule follows from these."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from wavetank.lanes import BOOL, U32, UNSIGNED, Op, Type, Value, constant, join, maximum, select, split

# In an origin: the value was computed from an undefined one, or read from unwritten LDS. It is no mere copy.
TAINT = 0x4040_4040

_MOVES_BITS = frozenset(
    {Op.SHL, Op.SHR, Op.FUNNEL_RIGHT, Op.REVERSE_BITS, Op.PICK_BYTES}
)  # by their last operand, if any
_MOST_MERGED = 16
_SAME_BITS = frozenset({Op.VIEW, Op.COPY})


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
        if self.bits is not None:
            return self.bits
        return _spread(self.origin != 0, type)

    def settled(self) -> "Undefined":
        if self.exact or self.bits is None:
            return self
        return self._replace(origin=select(self.bits != 0, self.origin, 0), exact=True)

    def tainted(self) -> "Undefined":
        if not self.computed:
            return self
        return self._replace(origin=select(self.origin != 0, self.origin | TAINT, 0), computed=False)


def _alike(parts: Sequence[Undefined]) -> list[Undefined]:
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
    parts = [part.settled() for part in parts]
    # One instruction's arithmetic keeps coming back to the same few operands.
    if bits is None and (widest := next((a for a in parts if all(map(a.covers, parts))), None)):
        return widest._replace(computed=True)
    merged = frozenset().union(*(part.merged or {part.origin} for part in parts))
    return Undefined(
        origin_of(parts), bits, exact, True, merged if len(merged) <= _MOST_MERGED else frozenset()
    )


def derive(value: Value, operands: Sequence[Undefined | None]) -> Undefined | None:
    parts = [operand for operand in operands if operand is not None]
    if not parts:
        return None
    op, type, args = value.op, value.type, value.args
    whole = all(part.bits is None for part in parts)

    def bits(position: int) -> Value:
        operand = operands[position]
        return (
            constant(0, _plain(args[position].type)) if operand is None else operand.of(args[position].type)
        )

    def moved(result: Value, *, exact: bool = False) -> Undefined | None:
        keeps = exact and all(part.exact for part in parts)
        alike = _alike(parts)
        return None if result.known == 0 else Undefined(origin_of(alike), result, keeps, alike[0].computed)

    if op in _SAME_BITS:
        return parts[0]
    if op in (Op.LOW, Op.HIGH):
        return parts[0] if whole else moved(split(bits(0))[op is Op.HIGH])
    if op is Op.JOIN:
        return moved(join(bits(0), bits(1)), exact=True)
    if op is Op.CONVERT and not (type.is_float or args[0].type.is_float):
        source = bits(0).view(args[0].type)
        return moved(_raw(source.to(type)), exact=type.bits >= source.type.bits)
    # A mask that leaves no whole byte defined, as on a float's sign, is not worth following bit by bit.
    known = args[-1].known if op in (Op.AND, Op.OR) else None
    if (
        whole
        and known is not None
        and 0 not in ((known if op is Op.AND else ~known) & type.ones).to_bytes(8)[-type.bits // 8 :]
    ):
        return parts[0]
    if op in (Op.AND, Op.OR):
        # A defined zero decides an AND, and a defined one an OR.
        a, b = (_raw(arg) if op is Op.AND else ~_raw(arg) for arg in args)
        return moved(bits(0) & (bits(1) | b) | bits(1) & a)
    if op is Op.SELECT and operands[0] and all(map(operands[0].covers, parts)):
        return _computed(parts)
    if op is Op.SELECT:
        return _select(value, operands, bits(1), bits(2))
    if op in _MOVES_BITS and (len(args) == 1 or operands[-1] is None):
        carried = [bits(n).view(type) for n in range(max(len(args) - 1, 1))]
        if op in (Op.SHL, Op.SHR) and args[1].known is not None:
            return moved(_raw(carried[0] << args[1] if op is Op.SHL else carried[0] >> args[1]))
        return moved(_raw(Value(op, type, (*carried, *args[len(carried) :]))))
    if (
        op in (Op.SHL, Op.SHR) and operands[0] and operands[0].bits is not None
    ):  # by a count that may be defined
        shifted = _raw(Value(op, type, (bits(0).view(type), args[1])))
        count = parts[-1].settled()
        origin = maximum(operands[0].tainted().origin, count._replace(computed=True).tainted().origin)
        return Undefined(origin, shifted | _spread(count.origin != 0, type), exact=False)
    if whole or type.is_float:
        return _computed(parts)
    if op in (Op.ADD, Op.SUB, Op.XOR):
        return _computed(parts, bits(0) | bits(1))
    if op is Op.MUL:  # low bits do not depend on high ones
        either = bits(0) | bits(1)
        return _computed(parts, either | -either)
    if op in (Op.EQ, Op.NE) and not args[0].type.is_float:
        either = bits(0) | bits(1)
        return _computed(parts, (either != 0) & ((_raw(args[0]) ^ _raw(args[1])) & ~either == 0), exact=False)
    return _computed(parts)


def _select(value: Value, operands: Sequence[Undefined | None], then: Value, otherwise: Value) -> Undefined:
    condition, choices = value.args[0], [part and part.settled() for part in operands[1:]]
    computed = operands[0] is None and all(part.computed for part in choices if part)
    choices = choices if computed else [part and part.tainted() for part in choices]
    known = [part for part in choices if part]
    origin = select(condition, *(part.origin if part else constant(0, U32) for part in choices))
    bits = None if all(part.bits is None for part in known) else select(condition, then, otherwise)
    chosen = Undefined(origin, bits, computed=computed)
    if operands[0] is None:
        return chosen
    doubt, differ = operands[0].of(BOOL), _raw(value.args[1]) ^ _raw(value.args[2]) | then | otherwise
    either = select(doubt, differ, chosen.of(value.type))
    return Undefined(select(doubt, operands[0].origin | TAINT, origin), either, exact=False)
