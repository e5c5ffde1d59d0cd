"""The scalar ALU's integer and bit instructions.

Most are a function of their sources. Its decorator gives their types, and says what becomes of SCC and EXEC.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from operator import ge, lt
from typing import TypeAlias

from wavetank.isa.instruction import EXEC, Kind
from wavetank.lanes import (
    I8,
    I16,
    I32,
    I64,
    U32,
    U64,
    Type,
    Value,
    constant,
    count_ones,
    reverse_bits,
    select,
)
from wavetank.semantics import bits, indexing
from wavetank.semantics.execution import Execution
from wavetank.semantics.registry import Decorator, defines, family, formula

Types: TypeAlias = Type | tuple[Type, ...]  # of all the sources, or of each


def _write_with_scc(x: Execution, result: Value, scc: Value) -> None:
    x.wave.set_scc(scc)
    x.write("sdst", result)


def _keeps_scc(**rows: Types) -> Decorator:
    """For a function that gives the result. SCC stays as it is."""

    def apply(function: Callable[..., Value], types: Types, x: Execution) -> None:
        x.write("sdst", function(*x.sources(types)))

    return formula(apply, rows)


def _scc_if_nonzero(**rows: Types) -> Decorator:
    """For a function that gives the result. SCC says whether that is nonzero."""

    def apply(function: Callable[..., Value], types: Types, x: Execution) -> None:
        result = function(*x.sources(types))
        _write_with_scc(x, result, result != 0)

    return formula(apply, rows)


def _sets_scc(**rows: Types) -> Decorator:
    """For a function that gives the result and SCC."""

    def apply(function: Callable[..., tuple[Value, Value]], types: Types, x: Execution) -> None:
        _write_with_scc(x, *function(*x.sources(types)))

    return formula(apply, rows)


def _change_exec(logic: Callable[[Value, Value], Value], type: Type, x: Execution, *, saves: bool) -> None:
    old = x.wave.pair(EXEC) if type is U64 else x.wave.scalar(EXEC)
    new = logic(x.src(0, type), old)
    x.wave.set_scalars(EXEC, new)
    _write_with_scc(x, old if saves else new, new != 0)


def _saves_exec(**rows: Type) -> Decorator:
    """For a function of the source and EXEC that gives the new EXEC. The destination gets the old one."""
    return formula(partial(_change_exec, saves=True), rows)


def _writes_exec(**rows: Type) -> Decorator:
    """The same, but the destination gets the new one."""
    return formula(partial(_change_exec, saves=False), rows)


def _immediate(x: Execution) -> Value:
    return constant(x.field("imm"), I16).to(I32)


# Moves


@_keeps_scc(s_mov_b32=U32, s_mov_b64=U64)
def _move(a: Value) -> Value:
    return a


@defines("s_movk_i32")
def _move_immediate(x: Execution) -> None:
    x.write("sdst", _immediate(x))


@family(s_cselect_b32=U32, s_cselect_b64=U64)
def _select(type: Type, x: Execution) -> None:
    x.write("sdst", select(x.wave.scc, x.src(0, type), x.src(1, type)))


@family(s_cmov_b32=U32, s_cmov_b64=U64)
def _move_if(type: Type, x: Execution) -> None:
    x.write("sdst", select(x.wave.scc, x.src(0, type), x.read("sdst", type)))


@defines("s_cmovk_i32")
def _move_immediate_if(x: Execution) -> None:
    x.write("sdst", select(x.wave.scc, _immediate(x), x.read("sdst", I32)))


@defines("s_movrels_b32", "s_movrels_b64", "s_movreld_b32", "s_movreld_b64", "s_movrelsd_2_b32")
def _move_relative(x: Execution) -> None:
    wave = x.wave
    source = x.operands["src0"]
    result = x.operands["sdst"]
    offsets = x.m0_offsets
    values = x.dwords("src0")
    if "src0" in offsets and source.kind is Kind.SCALAR:
        values = [indexing.read_scalar(wave, source.index + n, offsets["src0"]) for n in range(source.dwords)]
    if "sdst" in offsets and result.kind is Kind.SCALAR:
        for register, value in enumerate(values, result.index):
            indexing.write_scalar(wave, register, offsets["sdst"], value)
    else:
        x.write_dwords("sdst", values)


@_keeps_scc(s_sext_i32_i8=I8, s_sext_i32_i16=I16)
def _sign_extend(a: Value) -> Value:
    return a.to(I32)


@_keeps_scc(s_pack_ll_b32_b16=U32)
def _pack_low_low(a: Value, b: Value) -> Value:
    return a & 0xFFFF | b << 16


@_keeps_scc(s_pack_lh_b32_b16=U32)
def _pack_low_high(a: Value, b: Value) -> Value:
    return a & 0xFFFF | b & 0xFFFF0000


@_keeps_scc(s_pack_hl_b32_b16=U32)
def _pack_high_low(a: Value, b: Value) -> Value:
    return a >> 16 | b << 16


@_keeps_scc(s_pack_hh_b32_b16=U32)
def _pack_high_high(a: Value, b: Value) -> Value:
    return a >> 16 | b & 0xFFFF0000


# Arithmetic. A sum or a difference puts its carry in SCC, or if it is signed its overflow.


@_sets_scc(s_add_u32=U32, s_add_i32=I32)
def _add(a: Value, b: Value) -> tuple[Value, Value]:
    return bits.add(a, b)


@_sets_scc(s_sub_u32=U32, s_sub_i32=I32)
def _subtract(a: Value, b: Value) -> tuple[Value, Value]:
    return bits.subtract(a, b)


@defines("s_addc_u32")
def _add_with_carry(x: Execution) -> None:
    _write_with_scc(x, *bits.add_with_carry(x.src(0, U32), x.src(1, U32), x.wave.scc))


@defines("s_subb_u32")
def _subtract_with_borrow(x: Execution) -> None:
    _write_with_scc(x, *bits.subtract_with_borrow(x.src(0, U32), x.src(1, U32), x.wave.scc))


@defines("s_addk_i32")
def _add_immediate(x: Execution) -> None:
    _write_with_scc(x, *bits.add(x.read("sdst", I32), _immediate(x)))


@family(s_lshl1_add_u32=1, s_lshl2_add_u32=2, s_lshl3_add_u32=3, s_lshl4_add_u32=4)
def _shift_add(count: int, x: Execution) -> None:
    total = (x.src(0, U32).to(U64) << count) + x.src(1, U32).to(U64)
    _write_with_scc(x, total.to(U32), total > 0xFFFF_FFFF)


# The manuals from CDNA4 and RDNA3.5 on say >= for the maximum, which we take to correct the earlier ones' >.
@family(s_min_i32=(lt, I32), s_min_u32=(lt, U32), s_max_i32=(ge, I32), s_max_u32=(ge, U32))
def _choose(relation: Callable[[Value, Value], Value], type: Type, x: Execution) -> None:
    """SCC says whether the first source was chosen."""
    a, b = x.sources(type)
    takes_first = relation(a, b)
    _write_with_scc(x, select(takes_first, a, b), takes_first)


@_keeps_scc(s_add_u64=U64)
def _add_64(a: Value, b: Value) -> Value:
    return a + b


@_keeps_scc(s_sub_u64=U64)
def _subtract_64(a: Value, b: Value) -> Value:
    return a - b


@_keeps_scc(s_mul_i32=I32, s_mul_u64=U64)
def _multiply(a: Value, b: Value) -> Value:
    return a * b


@_keeps_scc(s_mul_hi_i32=I32, s_mul_hi_u32=U32)
def _multiply_high(a: Value, b: Value) -> Value:
    return bits.high_product(a, b)


@defines("s_mulk_i32")
def _multiply_immediate(x: Execution) -> None:
    x.write("sdst", x.read("sdst", I32) * _immediate(x))


@_scc_if_nonzero(s_abs_i32=I32)
def _absolute(a: Value) -> Value:
    return abs(a)


@_scc_if_nonzero(s_absdiff_i32=I32)
def _absolute_difference(a: Value, b: Value) -> Value:
    return abs(a - b)


# Logic


@_scc_if_nonzero(s_not_b32=U32, s_not_b64=U64)
def _not(a: Value) -> Value:
    return ~a


@_scc_if_nonzero(s_and_b32=U32, s_and_b64=U64)
@_saves_exec(s_and_saveexec_b32=U32, s_and_saveexec_b64=U64)
def _and(a: Value, b: Value) -> Value:
    return a & b


@_scc_if_nonzero(s_or_b32=U32, s_or_b64=U64)
@_saves_exec(s_or_saveexec_b32=U32, s_or_saveexec_b64=U64)
def _or(a: Value, b: Value) -> Value:
    return a | b


@_scc_if_nonzero(s_xor_b32=U32, s_xor_b64=U64)
@_saves_exec(s_xor_saveexec_b32=U32, s_xor_saveexec_b64=U64)
def _xor(a: Value, b: Value) -> Value:
    return a ^ b


@_scc_if_nonzero(s_nand_b32=U32, s_nand_b64=U64)
@_saves_exec(s_nand_saveexec_b32=U32, s_nand_saveexec_b64=U64)
def _nand(a: Value, b: Value) -> Value:
    return ~(a & b)


@_scc_if_nonzero(s_nor_b32=U32, s_nor_b64=U64)
@_saves_exec(s_nor_saveexec_b32=U32, s_nor_saveexec_b64=U64)
def _nor(a: Value, b: Value) -> Value:
    return ~(a | b)


@_scc_if_nonzero(s_xnor_b32=U32, s_xnor_b64=U64)
@_saves_exec(s_xnor_saveexec_b32=U32, s_xnor_saveexec_b64=U64)
def _xnor(a: Value, b: Value) -> Value:
    return ~(a ^ b)


@_saves_exec(s_andn1_saveexec_b32=U32, s_andn1_saveexec_b64=U64)
@_writes_exec(s_andn1_wrexec_b32=U32, s_andn1_wrexec_b64=U64)
def _and_not_first(a: Value, b: Value) -> Value:
    return ~a & b


@_scc_if_nonzero(s_andn2_b32=U32, s_andn2_b64=U64)
@_saves_exec(s_andn2_saveexec_b32=U32, s_andn2_saveexec_b64=U64)
@_writes_exec(s_andn2_wrexec_b32=U32, s_andn2_wrexec_b64=U64)
def _and_not_second(a: Value, b: Value) -> Value:
    return a & ~b


@_saves_exec(s_orn1_saveexec_b32=U32, s_orn1_saveexec_b64=U64)
def _or_not_first(a: Value, b: Value) -> Value:
    return ~a | b


@_scc_if_nonzero(s_orn2_b32=U32, s_orn2_b64=U64)
@_saves_exec(s_orn2_saveexec_b32=U32, s_orn2_saveexec_b64=U64)
def _or_not_second(a: Value, b: Value) -> Value:
    return a | ~b


# Shifts and bit fields


@_scc_if_nonzero(s_lshl_b32=(U32, U32), s_lshl_b64=(U64, U32))
def _shift_left(value: Value, count: Value) -> Value:
    return value << count


@_scc_if_nonzero(s_lshr_b32=(U32, U32), s_lshr_b64=(U64, U32), s_ashr_i32=(I32, U32), s_ashr_i64=(I64, U32))
def _shift_right(value: Value, count: Value) -> Value:
    return value >> count


@family(s_bfm_b32=U32, s_bfm_b64=U64)
def _field_mask(type: Type, x: Execution) -> None:
    x.write("sdst", bits.low_ones(constant(0, type), x.src(0, U32)) << x.src(1, U32))


@_keeps_scc(s_brev_b32=U32, s_brev_b64=U64)
def _reverse(a: Value) -> Value:
    return reverse_bits(a)


@_scc_if_nonzero(s_bcnt0_i32_b32=U32, s_bcnt0_i32_b64=U64)
def _count_zeros(a: Value) -> Value:
    return count_ones(~a).to(U32)


@_scc_if_nonzero(s_bcnt1_i32_b32=U32, s_bcnt1_i32_b64=U64)
def _count_ones(a: Value) -> Value:
    return count_ones(a).to(U32)


@_keeps_scc(s_ff0_i32_b32=U32, s_ff0_i32_b64=U64)
def _first_zero(a: Value) -> Value:
    return bits.first_one(~a)


@_keeps_scc(s_ff1_i32_b32=U32, s_ff1_i32_b64=U64)
def _first_one(a: Value) -> Value:
    return bits.first_one(a)


@_keeps_scc(s_flbit_i32_b32=U32, s_flbit_i32_b64=U64)
def _last_one(a: Value) -> Value:
    return bits.last_one(a)


@_keeps_scc(s_flbit_i32=I32, s_flbit_i32_i64=I64)
def _last_unlike_sign(a: Value) -> Value:
    return bits.last_unlike_sign(a)


@family(s_bitset0_b32=U32, s_bitset0_b64=U64)
def _clear_bit(type: Type, x: Execution) -> None:
    x.write("sdst", x.read("sdst", type) & ~(constant(1, type) << x.src(0, U32)))


@family(s_bitset1_b32=U32, s_bitset1_b64=U64)
def _set_bit(type: Type, x: Execution) -> None:
    x.write("sdst", x.read("sdst", type) | constant(1, type) << x.src(0, U32))


@family(s_bitcmp0_b32=U32, s_bitcmp0_b64=U64)
def _is_bit_clear(type: Type, x: Execution) -> None:
    x.wave.set_scc(~x.src(0, type).bit(x.src(1, U32)))


@family(s_bitcmp1_b32=U32, s_bitcmp1_b64=U64)
def _is_bit_set(type: Type, x: Execution) -> None:
    x.wave.set_scc(x.src(0, type).bit(x.src(1, U32)))


@_scc_if_nonzero(s_bfe_i32=(I32, U32), s_bfe_u32=(U32, U32), s_bfe_i64=(I64, U32), s_bfe_u64=(U64, U32))
def _extract_field(value: Value, control: Value) -> Value:
    """The control has the first bit at its bottom, and the count from bit 16."""
    count = control.field(16, 7)
    return select(count >= value.type.bits, value >> control, bits.extract(value, control, count))


@_keeps_scc(s_bitreplicate_b64_b32=U32)
def _double_bits(value: Value) -> Value:
    # Move halves apart, then quarters, and so on, until each bit has a zero above it. Then fill those.
    spread = value.to(U64)
    for step in (16, 8, 4, 2, 1):
        alternate_runs = U64.ones // ((1 << step) + 1)  # `step` ones, `step` zeros, and so on
        spread = (spread | spread << step) & alternate_runs
    return spread * 0b11


# Quads: groups of four lanes


def _quads(mask: Value) -> Value:
    """The lowest bit of every group of four that has a bit set."""
    pairs = mask | mask >> 1
    every_fourth_bit = mask.type.ones // 0b1111
    return (pairs | pairs >> 2) & every_fourth_bit


@_scc_if_nonzero(s_wqm_b32=U32, s_wqm_b64=U64)
def _whole_quads(mask: Value) -> Value:
    return _quads(mask) * 0b1111


@_scc_if_nonzero(s_quadmask_b32=U32, s_quadmask_b64=U64)
def _quad_mask(mask: Value) -> Value:
    quads = _quads(mask)
    return reduce(operator.or_, (quads >> 3 * n & 1 << n for n in range(mask.type.bits // 4)))
