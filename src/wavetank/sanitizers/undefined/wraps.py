"""Offsets that lost their upper bits in 32-bit arithmetic. That matters only in buffers beyond 4 GiB.

Each 32-bit sum, product and left shift is repeated in 64 bits. Where the two differ, the value carries that
instruction's origin. It is reported if it becomes the offset of an access to such a buffer.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from wavetank.jit.routines.library import Body
from wavetank.jit.routines.regions import region_at
from wavetank.jit.routines.transfer import each_lane
from wavetank.jit.vectors import mask_of
from wavetank.lanes import I32, I64, U32, U64, Op, Value, constant, maximum, select
from wavetank.sanitizers.reporting import report_problem
from wavetank.sanitizers.state import Problem, wave_state

LARGE = 1 << 32

# Other operations, such as a mask or a remainder's shift, show that the wrapping was meant.
_PASSES_ON = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.SHL, Op.OR, Op.CONVERT, Op.VIEW, Op.COPY, Op.JOIN, Op.LOW})
_EXACT: dict[Op, Callable[[Value, Value], Value]] = {
    Op.ADD: Value.__add__,
    Op.MUL: Value.__mul__,
    Op.SHL: Value.__lshift__,
}


def derive(value: Value, operands: Sequence[Value | None], here: Callable[[], Value]) -> Value | None:
    """The origin of the arithmetic that wrapped on the way to a value, in the lanes where any did."""
    if value.op is Op.SELECT and any(operand is not None for operand in operands[1:]):
        then, otherwise = (constant(0, U32) if operand is None else operand for operand in operands[1:])
        return select(value.args[0], then, otherwise)
    if value.op not in _PASSES_ON or value.type.is_float:
        return None
    if value.op is Op.SUB and operands[1] is not None:  # taking a wrapped product away makes a remainder
        return None if operands[0] is None else select(operands[1] != 0, 0, operands[0])
    found = [operand for operand in operands if operand is not None]
    earlier = reduce(maximum, found) if found else None
    if value.op is Op.LOW and (factors := _narrow_factors(value.args[0])):
        exact = _EXACT[Op.MUL]
        args = factors
    elif value.op in _EXACT and value.type.bits == 32:
        exact = _EXACT[value.op]
        args = list(value.args)
    else:
        return earlier
    # Signed or not, the operands give a result that 32 bits cannot hold.
    unsigned = exact(*(arg.view(U32).to(U64) for arg in args))
    signed = exact(*(arg.view(I32).to(I64) for arg in args))
    wrapped = select((unsigned >> 32 != 0) & (signed != signed.to(I32).to(I64)), here(), 0)
    return wrapped if earlier is None else select(earlier != 0, earlier, wrapped)


def _narrow_factors(value: Value) -> list[Value] | None:
    """Compilers use the lower half of a 64-bit multiply-add for a 32-bit one."""
    if value.op in (Op.ADD, Op.VIEW):
        return _narrow_factors(value.args[0])
    widened = (
        arg.known is not None or (arg.op is Op.CONVERT and arg.args[0].type.bits == 32) for arg in value.args
    )
    return [arg.to(U32) for arg in value.args] if value.op is Op.MUL and all(widened) else None


def check(f: Body, base: Value, mask: Value, offsets: Value) -> None:
    """Sound 64-bit arithmetic wraps its lower half too, but then lands beyond the first 4 GiB."""
    row = wave_state(f).wraps
    with each_lane(f, mask & mask_of(f.load(row, U32, f.size) != 0)) as lane:
        address = base + f.load(offsets + lane * 4, U32).to(U64)
        region = region_at(f, address)
        origin = f.load(row + lane * 4, U32)
        with f.when((region.size > LARGE) & (address - region.start < LARGE) & (origin != 0)):
            report_problem(f, Problem.WRAPPED, origin, other=origin, address=address, lane=lane)
