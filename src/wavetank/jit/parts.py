"""Operations on the bytes and nibbles of lanes, in terms that hosts have instructions for."""

from functools import reduce
from operator import add, or_
from typing import NamedTuple

from wavetank.jit.host import Host
from wavetank.jit.vectors import Intrinsic, element, elements, recast, shuffle, splat
from wavetank.lanes import I16, I32, U8, U16, U32, DotProduct, Value, select


class _ByteShuffle(NamedTuple):
    feature: str
    intrinsic: str


# By the lanes in a vector.
_BYTE_SHUFFLES = {
    4: _ByteShuffle("ssse3", "x86.ssse3.pshuf.b.128"),
    8: _ByteShuffle("avx2", "x86.avx2.pshuf.b"),
    16: _ByteShuffle("avx512bw", "x86.avx512.pshuf.b.512"),
}


def shuffles_bytes(host: Host) -> bool:
    return host.has(_BYTE_SHUFFLES[host.vector_width].feature)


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


def pick_bytes(value: Value, host: Host) -> Value:
    source, selectors = value.args
    if value.width == host.vector_width and shuffles_bytes(host):
        # The host numbers the bytes of four lanes together.
        numbers = selectors & 0x83838383 | elements([lane % 4 * 0x04040404 for lane in range(value.width)])
        rows = recast(splat(source, value.width), U8), recast(numbers, U8)
        return recast(Intrinsic(_BYTE_SHUFFLES[value.width].intrinsic, U8, rows), U32)
    picked = (
        select(selectors.bit(first + 7), 0, source.field(8 * selectors.field(first, 2), 8) << first)
        for first in range(0, 32, 8)
    )
    word: Value = reduce(or_, picked)
    return word
