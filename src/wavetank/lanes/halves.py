"""64-bit values as pairs of 32-bit registers.

Registers hold their halves apart, and interleaving them costs a host more than carrying between them, so
integer arithmetic on lanes is split here wherever that is exact.
"""

from wavetank.lanes.kinds import Op
from wavetank.lanes.ops import select
from wavetank.lanes.types import I32, U32, U64
from wavetank.lanes.value import BITWISE, Constant, Value, constant


def join(low: Value, high: Value) -> Value:
    low, high = low.bits, high.bits
    if low.op is Op.LOW and high.op is Op.HIGH and low.args[0] is high.args[0]:
        return low.args[0].bits
    if isinstance(low, Constant) and isinstance(high, Constant):
        return constant(high.pattern << 32 | low.pattern, U64)
    return Value(Op.JOIN, U64, (low, high))


def split(value: Value) -> tuple[Value, Value]:
    """The low and high halves, as U32."""
    if value.type.bits != 64:
        raise TypeError(f"cannot split {value.type}")
    if value.op is Op.VIEW:
        return split(value.args[0])
    if value.op is Op.JOIN:
        return value.args[0], value.args[1]
    if isinstance(value, Constant):
        return constant(value.pattern, U32), constant(value.pattern >> 32, U32)
    halves = _by_halves(value) if value.width and not value.type.is_float else None
    return halves or (Value(Op.LOW, U32, (value,)), Value(Op.HIGH, U32, (value,)))


def _by_halves(value: Value) -> tuple[Value, Value] | None:
    """The operation that made a value, redone on the halves of its arguments, if it can be."""
    op = value.op
    args = value.args
    if op is Op.CONVERT and not args[0].type.is_float:
        if args[0].type.signed:
            low = args[0].to(I32)
            return low.bits, (low >> 31).bits
        return args[0].to(U32), constant(0, U32)
    if op is Op.SELECT:
        low, high = (select(args[0], a, b) for a, b in zip(split(args[1]), split(args[2]), strict=True))
        return low, high
    if op in (Op.SHL, Op.SHR) and (count := args[1].known) is not None:
        return _shifted(value, count)
    if op is Op.MUL:
        return split(args[0])[0] * split(args[1])[0], (value.bits >> 32).to(U32)
    if op not in (Op.ADD, Op.SUB) and op not in BITWISE:
        return None
    a_low, a_high = split(args[0])
    b_low, b_high = split(args[1])
    if op is Op.ADD:
        low = a_low + b_low
        carry = (low < a_low).to(U32)
        return low, a_high + b_high + carry
    if op is Op.SUB:
        borrow = (a_low < b_low).to(U32)
        return a_low - b_low, a_high - b_high - borrow
    return BITWISE[op](a_low, b_low), BITWISE[op](a_high, b_high)


def _shifted(value: Value, count: int) -> tuple[Value, Value]:
    low, high = split(value.args[0])
    zero = constant(0, U32)
    # Shift counts are taken modulo 32, so from 32 up `count` already stands for `count - 32`.
    if value.op is Op.SHL:
        return (zero, low << count) if count >= 32 else (low << count, high << count | low >> 32 - count)
    upper = high.view(I32) if value.type.signed else high
    if count >= 32:
        extension = (upper >> 31).bits if value.type.signed else zero
        return (upper >> count).bits, extension
    return low >> count | high << 32 - count, (upper >> count).bits
