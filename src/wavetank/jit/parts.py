"""Operations on the bytes and nibbles of lanes, in terms that hosts have instructions for."""

from functools import reduce
from operator import add
from typing import NamedTuple

from wavetank.jit.host import Host
from wavetank.jit.vectors import Intrinsic, element, elements, recast, shuffle, splat
from wavetank.lanes import I16, I32, U8, U16, U32, DotProduct, Value, select

_EACH_BYTE = 0x0101_0101  # multiplies a byte into all four of a dword
_SELECTOR_BITS = 0x83  # the two that name a byte, and the one that asks for zero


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
    halves = [recast(splat(arg, width), I16 if arg.type.signed else U16) for arg in value.args]
    sums = []
    for first_bit in range(0, 16, value.field_bits):
        a, b = (half.field(first_bit, value.field_bits).view(I16).to(I32) for half in halves)
        products = a * b
        sums.append(shuffle(range(0, 2 * width, 2), products) + shuffle(range(1, 2 * width, 2), products))
    total: Value = reduce(add, sums)
    return total if value.width else element(total, 0)


def pick_bytes(value: Value, host: Host) -> Value:
    source, selectors = value.args
    if value.width == host.vector_width and shuffles_bytes(host):
        # The host numbers the bytes of four lanes together, and also gives zero for a selector's top bit.
        first_bytes = elements([lane % 4 * 4 * _EACH_BYTE for lane in range(value.width)])
        numbers = selectors & _SELECTOR_BITS * _EACH_BYTE | first_bytes
        rows = recast(splat(source, value.width), U8), recast(numbers, U8)
        return recast(Intrinsic(_BYTE_SHUFFLES[value.width].intrinsic, U8, rows), U32)
    word = source.like(0)
    for first_bit in range(0, 32, 8):
        byte = source.field(8 * selectors.field(first_bit, 2), 8)
        word |= select(selectors.bit(first_bit + 7), 0, byte << first_bit)
    return word
