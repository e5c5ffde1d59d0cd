"""Operations on the bytes and nibbles of lanes, in terms that hosts have instructions for."""

from functools import cache, reduce
from operator import add, or_

import llvmlite.binding as llvm

from wavetank.jit.vectors import SLICE, Intrinsic, element, elements, recast, shuffle, splat
from wavetank.lanes import I16, I32, U8, U16, U32, DotProduct, Value, select


@cache
def shuffles_bytes() -> bool:
    return bool(llvm.get_host_cpu_features().get("avx2"))


def dot_product(value: DotProduct) -> Value:
    """Multiplies 16-bit elements and adds neighbours, which LLVM knows as one instruction."""
    width = value.width or 1
    bits = value.field_bits
    halves = [recast(splat(arg, width), I16 if arg.type.signed else U16) for arg in value.args]
    sums = []
    for first in range(0, 16, bits):
        a, b = (half.field(first, bits).view(I16).to(I32) for half in halves)
        products = a * b
        sums.append(shuffle(range(0, 2 * width, 2), products) + shuffle(range(1, 2 * width, 2), products))
    total: Value = reduce(add, sums)
    return total if value.width else element(total, 0)


def pick_bytes(value: Value) -> Value:
    source, selectors = value.args
    if value.width == SLICE and shuffles_bytes():
        # The host numbers the bytes of four lanes together.
        numbers = selectors & 0x83838383 | elements([lane % 4 * 0x04040404 for lane in range(SLICE)])
        rows = recast(splat(source, SLICE), U8), recast(numbers, U8)
        return recast(Intrinsic("x86.avx2.pshuf.b", U8, rows), U32)
    picked = (
        select(selectors.bit(first + 7), 0, source.field(8 * selectors.field(first, 2), 8) << first)
        for first in range(0, 32, 8)
    )
    word: Value = reduce(or_, picked)
    return word
