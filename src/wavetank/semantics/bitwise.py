"""The vector ALU's moves, logic, shifts and bit fields."""

from collections.abc import Sequence

from wavetank.lanes import (
    I16,
    I32,
    I64,
    U16,
    U32,
    U64,
    Type,
    Value,
    constant,
    count_ones,
    funnel_right,
    pick_bytes,
    reverse_bits,
    select,
)
from wavetank.semantics import bits
from wavetank.semantics.execution import Execution
from wavetank.semantics.integer import Signature, elements, lanewise, pairwise
from wavetank.semantics.registry import defines, family

# Moves


# `Execution` applies M0 to the operands of the relative forms.
@lanewise(
    v_mov_b16=U16,
    v_mov_b32=U32,
    v_mov_b64=U64,
    v_accvgpr_read_b32=U32,
    v_accvgpr_write_b32=U32,
    v_accvgpr_mov_b32=U32,
    v_movrels_b32=U32,
    v_movreld_b32=U32,
    v_movrelsd_b32=U32,
    v_movrelsd_2_b32=U32,
)
def _move(a: Value) -> Value:
    return a


@defines("v_pk_mov_b32")
def _move_pair(x: Execution) -> None:
    x.write_packed("vdst", x.packed(0, U32)[0], x.packed(1, U32)[0])


@family(v_cndmask_b16=U16, v_cndmask_b32=U32)
def _choose(type: Type, x: Execution) -> None:
    x.write("vdst", select(x.read_mask("src2"), x.src(1, type), x.src(0, type)))


@family(v_swap_b16=U16, v_swap_b32=U32, v_swaprel_b32=U32)
def _swap(type: Type, x: Execution) -> None:
    x.write("vdst", x.src(0, type))
    x.write("src0", x.read("vdst", type))


# Logic


def truth_table(table: int, inputs: Sequence[Value]) -> Value:
    """Each bit is that of `table` numbered by the inputs' bits, the first input's the most significant."""
    first = inputs[0]
    others = inputs[1:]
    half = 1 << len(others)
    ones = (1 << half) - 1
    when_set = table >> half
    when_clear = table & ones

    def given(part: int) -> Value:
        return truth_table(part, others) if others else first.like(-part)

    if when_set == when_clear:
        return given(when_set)
    if when_set == ones:
        return first | given(when_clear)
    return given(when_clear) ^ first & given(when_set ^ when_clear)


@family(v_bitop3_b16=U16, v_bitop3_b32=U32)
def _bitop(type: Type, x: Execution) -> None:
    x.write("vdst", truth_table(x.field("bitop3"), [x.src(n, type).to(U32) for n in range(3)]).to(type))


@lanewise(v_not_b16=U16, v_not_b32=U32)
def _not(a: Value) -> Value:
    return ~a


@lanewise(v_and_b16=U16, v_and_b32=U32)
def _and(a: Value, b: Value) -> Value:
    return a & b


@lanewise(v_or_b16=U16, v_or_b32=U32)
def _or(a: Value, b: Value) -> Value:
    return a | b


@lanewise(v_xor_b16=U16, v_xor_b32=U32)
def _xor(a: Value, b: Value) -> Value:
    return a ^ b


@lanewise(v_xnor_b32=U32)
def _xnor(a: Value, b: Value) -> Value:
    return ~(a ^ b)


@lanewise(v_or3_b32=U32)
def _or_three(a: Value, b: Value, c: Value) -> Value:
    return a | b | c


@lanewise(v_xor3_b32=U32)
def _xor_three(a: Value, b: Value, c: Value) -> Value:
    return a ^ b ^ c


@lanewise(v_and_or_b32=U32)
def _and_or(a: Value, b: Value, c: Value) -> Value:
    return a & b | c


@lanewise(v_lshl_or_b32=U32)
def _shift_or(a: Value, count: Value, c: Value) -> Value:
    return a << count | c


@lanewise(v_prng_b32=U32)
def next_random(seed: Value) -> Value:
    """One step of a linear-feedback shift register."""
    return seed << 1 ^ select(seed.bit(31), seed.like(197), 0)


# Shifts. The count comes first, and is taken modulo the width.


@lanewise(v_lshlrev_b32=U32, v_lshlrev_b64=Signature(U64, (U32, U64)))
def _shift_left(count: Value, value: Value) -> Value:
    return value << (count & value.type.bits - 1)


@lanewise(v_lshlrev_b16=U16)
@pairwise(v_pk_lshlrev_b16=U16)
def _shift_left_16(count: Value, value: Value) -> Value:
    return value << (count & 15)


@lanewise(
    v_lshrrev_b32=U32,
    v_lshrrev_b64=Signature(U64, (U32, U64)),
    v_ashrrev_i32=Signature(I32, (U32, I32)),
    v_ashrrev_i64=Signature(I64, (U32, I64)),
)
def _shift_right(count: Value, value: Value) -> Value:
    return value >> (count & value.type.bits - 1)


@lanewise(v_lshrrev_b16=U16, v_ashrrev_i16=Signature(I16, (U16, I16)))
@pairwise(v_pk_lshrrev_b16=U16, v_pk_ashrrev_i16=I16)
def _shift_right_16(count: Value, value: Value) -> Value:
    return value >> (count & 15)


@family(v_alignbit_b32=1, v_alignbyte_b32=8)
def _align(unit: int, x: Execution) -> None:
    """On gfx9 and gfx10 op_sel's low two bits pick a byte of the count. Later it picks a half, as usual."""
    byte = 0 if x.target.has("gfx11-insts") else x.field("op_sel") & 3
    count = x.src(2, U32) >> 8 * byte if byte else x.src(2, U16).to(U32)
    x.write("vdst", funnel_right(x.src(0, U32), x.src(1, U32), count * unit))


# Bit fields


@lanewise(v_bfe_u32=U32, v_bfe_i32=Signature(I32, (I32, U32, U32)))
def _extract_field(value: Value, first: Value, count: Value) -> Value:
    return bits.extract(value, first, count)


@lanewise(v_bfi_b32=U32)
def _insert_field(mask: Value, a: Value, b: Value) -> Value:
    return mask & a | ~mask & b


@lanewise(v_bfm_b32=U32)
def _field_mask(count: Value, first: Value) -> Value:
    return bits.low_ones(count, count) << first


@lanewise(v_bfrev_b32=U32)
def _reverse(a: Value) -> Value:
    return reverse_bits(a)


@lanewise(v_bcnt_u32_b32=U32)
def _count_and_add(a: Value, b: Value) -> Value:
    return count_ones(a) + b


@lanewise(v_ffbl_b32=U32)
def _first_bit_from_low(a: Value) -> Value:
    return bits.first_one(a)


@lanewise(v_ffbh_u32=U32, v_ffbh_i32=I32)
def _first_bit_from_high(a: Value) -> Value:
    return bits.last_unlike_sign(a) if a.type.signed else bits.last_one(a)


_EVERY_BYTE = 0x01010101
_TOP_BITS = 0x80808080


def _filled(word: Value) -> Value:
    """Each byte full of its own top bit."""
    tops = word & _TOP_BITS
    return (tops << 1) - (tops >> 7)


@lanewise(v_perm_b32=U32)
def _permute(high: Value, low: Value, selectors: Value) -> Value:
    """Selectors from 0 name the bytes of `low`, from 4 those of `high`, and from 8 the signs of their halves.

    Twelve gives zeros, and the rest ones.
    """
    # `pick_bytes` gives zero for a selector whose top bit is set. Adding 128 - n to a byte sets that bit if
    # the byte is at least n, which compares all four bytes at once.
    signs = _filled(pick_bytes(low, 0x80800301) | pick_bytes(high, 0x03018080))
    result = _filled((selectors & ~_TOP_BITS) + (128 - 13) * _EVERY_BYTE | selectors)
    groups = selectors >> 2 & 63 * _EVERY_BYTE
    for group, source in enumerate((low, high, signs)):
        elsewhere = (groups ^ group * _EVERY_BYTE) + 127 * _EVERY_BYTE & _TOP_BITS
        result |= pick_bytes(source, selectors & 3 * _EVERY_BYTE | elsewhere)
    return result


@family(v_perm_pk16_b4_u4=4, v_perm_pk16_b6_u4=6, v_perm_pk16_b8_u4=8)
def _look_up_sixteen(width: int, x: Execution) -> None:
    """Sixteen 4-bit indices choose from a table of sixteen entries, whose upper part is the first source."""
    table = [*x.dwords("src1"), *x.dwords("src0"), constant(0, U32)]

    def dword(number: Value) -> Value:
        found = table[0]
        for candidate in range(1, len(table)):
            found = select(number == candidate, table[candidate], found)
        return found

    def entry(index: Value) -> Value:
        first = index * width
        lower = dword(first >> 5)
        found = funnel_right(dword((first >> 5) + 1), lower, first) if 32 % width else lower >> first
        return found.field(0, width)

    entries = [entry(index) for indices in x.dwords("src2") for index in elements(indices, 4)]
    x.write_dwords("vdst", bits.pack_fields(entries, width))
