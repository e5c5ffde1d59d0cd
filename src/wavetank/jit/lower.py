"""Each lane operation as a line of LLVM IR.

Most are one instruction or one intrinsic, whose name depends only on the kind of type, so they are in tables.
The ops that take several lines are in `COMPOUND`, and `Function` builds those.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from wavetank.lanes import BOOL, POINTER, U32, Constant, Op, Type, Value

_FLOAT_NAMES = {16: "half", 32: "float", 64: "double"}


class _Names(NamedTuple):
    """What LLVM calls an operation on each kind of type, or None if it has no meaning there."""

    unsigned: str | None = None
    signed: str | None = None
    floating: str | None = None

    def on(self, type: Type) -> str | None:
        if type.is_float:
            return self.floating
        return self.signed if type.signed else self.unsigned


_INSTRUCTIONS = {
    Op.ADD: _Names("add", "add", "fadd"),
    Op.SUB: _Names("sub", "sub", "fsub"),
    Op.MUL: _Names("mul", "mul", "fmul"),
    Op.DIV: _Names("udiv", floating="fdiv"),
    Op.REM: _Names("urem"),
    Op.NEG: _Names(floating="fneg"),
    Op.AND: _Names("and", "and"),
    Op.OR: _Names("or", "or"),
    Op.XOR: _Names("xor", "xor"),
    Op.SHL: _Names("shl", "shl"),
    Op.SHR: _Names("lshr", "ashr"),
    Op.EQ: _Names("icmp eq", "icmp eq", "fcmp oeq"),
    Op.NE: _Names("icmp ne", "icmp ne", "fcmp une"),
    Op.LT: _Names("icmp ult", "icmp slt", "fcmp olt"),
    Op.LE: _Names("icmp ule", "icmp sle", "fcmp ole"),
}
_INTRINSICS = {
    Op.ABS: _Names("abs", "abs", "fabs"),
    Op.MIN: _Names("umin", "smin"),
    Op.MAX: _Names("umax", "smax"),
    Op.SATURATING_ADD: _Names("uadd.sat", "sadd.sat"),
    Op.SATURATING_SUB: _Names("usub.sat", "ssub.sat"),
    Op.FMA: _Names(floating="fma"),
    Op.SQRT: _Names(floating="sqrt"),
    Op.FLOOR: _Names(floating="floor"),
    Op.CEIL: _Names(floating="ceil"),
    Op.TRUNC: _Names(floating="trunc"),
    Op.ROUND_EVEN: _Names(floating="roundeven"),
    Op.COPY_SIGN: _Names(floating="copysign"),
    Op.FUNNEL_RIGHT: _Names("fshr", "fshr"),
    Op.COUNT_ONES: _Names("ctpop", "ctpop"),
    Op.LEADING_ZEROS: _Names("ctlz", "ctlz"),
    Op.TRAILING_ZEROS: _Names("cttz", "cttz"),
    Op.REVERSE_BITS: _Names("bitreverse", "bitreverse"),
}
# On integers, these take a flag that lets LLVM treat one input as poison. Here no input is.
_WITH_POISON_FLAG = frozenset({Op.ABS, Op.LEADING_ZEROS, Op.TRAILING_ZEROS})
COMPOUND = frozenset(
    {Op.EXTERNAL, Op.VIEW, Op.COPY, Op.JOIN, Op.LOW, Op.HIGH, Op.DOT_PRODUCT, Op.PICK_BYTES, Op.LOOKUP}
)


FLOAT_ARITHMETIC = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.FMA})


def invites_folding(operand: Value) -> bool:
    """Whether LLVM would rewrite arithmetic on this float in a way that changes a NaN.

    It drops a multiplication by 1 or an addition of 0, which should quiet one, and it moves negations.
    The interpreter cannot, and the two must agree.
    """
    if isinstance(operand, Constant):
        magnitude = operand.pattern & operand.type.ones >> 1
        return magnitude in (0, operand.like(1).bits.known)
    while operand.op in (Op.VIEW, Op.CONVERT):
        operand = operand.args[0]
    return operand.op in (Op.NEG, Op.XOR)


@cache
def spell(type: Type, width: int = 0) -> str:
    if type is POINTER:
        name = "ptr"
    elif type.is_float:
        name = _FLOAT_NAMES[type.bits]
    else:
        name = f"i{type.bits}"
    return f"<{width} x {name}>" if width else name


def literal(type: Type, bits: int, width: int = 0) -> str:
    text = f"bitcast (i{type.bits} {bits} to {spell(type)})" if type.is_float else str(bits)
    return f"splat ({spell(type)} {text})" if width else text


def literals(type: Type, elements: Sequence[int]) -> str:
    return ", ".join(f"{spell(type)} {literal(type, bits & type.ones)}" for bits in elements)


def shuffle_mask(indices: Sequence[int]) -> str:
    return f"<{len(indices)} x i32> <{literals(U32, indices)}>"


def lower(value: Value, operands: Sequence[str]) -> str:
    """The instruction for an operation that works lane by lane, given operands as wide as it is."""
    op = value.op
    source = value.args[0].type
    if start := _instruction(op, source, value.width):
        return start + ", ".join(operands)
    if op in _INTRINSICS and (name := _INTRINSICS[op].on(source)):
        return _intrinsic(name, value, operands)
    first = f"{spell(source, value.width)} {operands[0]}"
    result = spell(value.type, value.width)
    match op:
        case Op.SELECT:
            return f"select {first}, {result} {operands[1]}, {result} {operands[2]}"
        case Op.VIEW:
            return f"{_view(source, value.type)} {first} to {result}"
        case Op.CONVERT:
            return f"{_conversion(source, value.type)} {first} to {result}"
        case Op.OFFSET:
            return f"getelementptr i8, {first}, i64 {operands[1]}"
    raise TypeError(f"there is no native code for {op} on {source}")


@cache
def _instruction(op: Op, type: Type, width: int) -> str | None:
    """All that comes before the operands, if the op is a plain instruction on this type."""
    name = _INSTRUCTIONS[op].on(type) if op in _INSTRUCTIONS else None
    return name and f"{name} {spell(type, width)} "


def _intrinsic(name: str, value: Value, operands: Sequence[str]) -> str:
    type = value.type
    result = spell(type, value.width)
    arguments = [f"{result} {operand}" for operand in operands]
    if value.op in _WITH_POISON_FLAG and not type.is_float:
        arguments.append("i1 false")
    element = f"f{type.bits}" if type.is_float else f"i{type.bits}"
    overload = f"v{value.width}{element}" if value.width else element
    return f"call {result} @llvm.{name}.{overload}({', '.join(arguments)})"


def _view(source: Type, type: Type) -> str:
    if source is type or POINTER not in (source, type):
        return "bitcast"
    return "ptrtoint" if source is POINTER else "inttoptr"


def _conversion(source: Type, type: Type) -> str:
    if POINTER in (source, type):
        return _view(source, type)
    if source.is_float and type.is_float:
        return "fpext" if type.bits > source.bits else "fptrunc"
    if source.is_float:
        return "fptosi" if type.signed else "fptoui"
    if type.is_float:
        return "sitofp" if source.signed else "uitofp"
    if type.bits < source.bits or type is BOOL:
        return "trunc"
    return "sext" if source.signed else "zext"
