"""Comparisons of integers. v_cmp gives a mask, v_cmpx also makes that EXEC, and s_cmp sets SCC."""

from collections.abc import Callable
from functools import partial
from operator import eq, ge, gt, le, lt, ne
from typing import TypeAlias

from wavetank.isa.instruction import EXEC
from wavetank.lanes import FALSE, I16, I32, I64, TRUE, U16, U32, U64, Type, Value, constant, split
from wavetank.semantics.execution import Execution
from wavetank.semantics.registry import family

Relation: TypeAlias = Callable[[Value, Value], Value]


def write_mask_and_exec(x: Execution, condition: Value) -> None:
    """Where every v_cmpx puts its result. From gfx10 on, that is EXEC alone."""
    mask = x.mask_of(condition)
    if not x.target.has("no-sdst-cmpx"):
        x.write("sdst", mask)
    x.later(partial(x.wave.set_scalars, EXEC, mask))


def holds(relation: Relation, a: Value, b: Value) -> Value:
    """Compares integers in 32-bit pieces, which is how registers hold them."""
    narrow = I32 if a.type.signed else U32
    if a.type.bits < 64:
        return relation(a.to(narrow), b.to(narrow))
    a_low, a_high = split(a)
    b_low, b_high = split(b)
    if relation in (eq, ne):
        differences = a_low ^ b_low | a_high ^ b_high
        return differences == 0 if relation is eq else differences != 0
    tied = a_high == b_high
    return tied & relation(a_low, b_low) | ~tied & relation(a_high.view(narrow), b_high.view(narrow))


@family(
    v_cmp_lt_i16=(lt, I16),
    v_cmp_lt_u16=(lt, U16),
    v_cmp_lt_i32=(lt, I32),
    v_cmp_lt_u32=(lt, U32),
    v_cmp_lt_i64=(lt, I64),
    v_cmp_lt_u64=(lt, U64),
    v_cmp_eq_i16=(eq, I16),
    v_cmp_eq_u16=(eq, U16),
    v_cmp_eq_i32=(eq, I32),
    v_cmp_eq_u32=(eq, U32),
    v_cmp_eq_i64=(eq, I64),
    v_cmp_eq_u64=(eq, U64),
    v_cmp_le_i16=(le, I16),
    v_cmp_le_u16=(le, U16),
    v_cmp_le_i32=(le, I32),
    v_cmp_le_u32=(le, U32),
    v_cmp_le_i64=(le, I64),
    v_cmp_le_u64=(le, U64),
    v_cmp_gt_i16=(gt, I16),
    v_cmp_gt_u16=(gt, U16),
    v_cmp_gt_i32=(gt, I32),
    v_cmp_gt_u32=(gt, U32),
    v_cmp_gt_i64=(gt, I64),
    v_cmp_gt_u64=(gt, U64),
    v_cmp_ne_i16=(ne, I16),
    v_cmp_ne_u16=(ne, U16),
    v_cmp_ne_i32=(ne, I32),
    v_cmp_ne_u32=(ne, U32),
    v_cmp_ne_i64=(ne, I64),
    v_cmp_ne_u64=(ne, U64),
    v_cmp_ge_i16=(ge, I16),
    v_cmp_ge_u16=(ge, U16),
    v_cmp_ge_i32=(ge, I32),
    v_cmp_ge_u32=(ge, U32),
    v_cmp_ge_i64=(ge, I64),
    v_cmp_ge_u64=(ge, U64),
)
def _compare(relation: Relation, type: Type, x: Execution) -> None:
    x.write_mask("sdst", holds(relation, x.src(0, type), x.src(1, type)))


@family(
    v_cmpx_lt_i16=(lt, I16),
    v_cmpx_lt_u16=(lt, U16),
    v_cmpx_lt_i32=(lt, I32),
    v_cmpx_lt_u32=(lt, U32),
    v_cmpx_lt_i64=(lt, I64),
    v_cmpx_lt_u64=(lt, U64),
    v_cmpx_eq_i16=(eq, I16),
    v_cmpx_eq_u16=(eq, U16),
    v_cmpx_eq_i32=(eq, I32),
    v_cmpx_eq_u32=(eq, U32),
    v_cmpx_eq_i64=(eq, I64),
    v_cmpx_eq_u64=(eq, U64),
    v_cmpx_le_i16=(le, I16),
    v_cmpx_le_u16=(le, U16),
    v_cmpx_le_i32=(le, I32),
    v_cmpx_le_u32=(le, U32),
    v_cmpx_le_i64=(le, I64),
    v_cmpx_le_u64=(le, U64),
    v_cmpx_gt_i16=(gt, I16),
    v_cmpx_gt_u16=(gt, U16),
    v_cmpx_gt_i32=(gt, I32),
    v_cmpx_gt_u32=(gt, U32),
    v_cmpx_gt_i64=(gt, I64),
    v_cmpx_gt_u64=(gt, U64),
    v_cmpx_ne_i16=(ne, I16),
    v_cmpx_ne_u16=(ne, U16),
    v_cmpx_ne_i32=(ne, I32),
    v_cmpx_ne_u32=(ne, U32),
    v_cmpx_ne_i64=(ne, I64),
    v_cmpx_ne_u64=(ne, U64),
    v_cmpx_ge_i16=(ge, I16),
    v_cmpx_ge_u16=(ge, U16),
    v_cmpx_ge_i32=(ge, I32),
    v_cmpx_ge_u32=(ge, U32),
    v_cmpx_ge_i64=(ge, I64),
    v_cmpx_ge_u64=(ge, U64),
)
def _compare_to_exec(relation: Relation, type: Type, x: Execution) -> None:
    write_mask_and_exec(x, holds(relation, x.src(0, type), x.src(1, type)))


@family(
    v_cmp_f_i16=FALSE,
    v_cmp_f_u16=FALSE,
    v_cmp_f_i32=FALSE,
    v_cmp_f_u32=FALSE,
    v_cmp_f_i64=FALSE,
    v_cmp_f_u64=FALSE,
    v_cmp_t_i16=TRUE,
    v_cmp_t_u16=TRUE,
    v_cmp_t_i32=TRUE,
    v_cmp_t_u32=TRUE,
    v_cmp_t_i64=TRUE,
    v_cmp_t_u64=TRUE,
)
def _constant(result: Value, x: Execution) -> None:
    x.write_mask("sdst", result)


@family(
    v_cmpx_f_i16=FALSE,
    v_cmpx_f_u16=FALSE,
    v_cmpx_f_i32=FALSE,
    v_cmpx_f_u32=FALSE,
    v_cmpx_f_i64=FALSE,
    v_cmpx_f_u64=FALSE,
    v_cmpx_t_i16=TRUE,
    v_cmpx_t_u16=TRUE,
    v_cmpx_t_i32=TRUE,
    v_cmpx_t_u32=TRUE,
    v_cmpx_t_i64=TRUE,
    v_cmpx_t_u64=TRUE,
)
def _constant_to_exec(result: Value, x: Execution) -> None:
    write_mask_and_exec(x, result)


@family(
    s_cmp_lt_i32=(lt, I32),
    s_cmp_lt_u32=(lt, U32),
    s_cmp_eq_i32=(eq, I32),
    s_cmp_eq_u32=(eq, U32),
    s_cmp_eq_u64=(eq, U64),
    s_cmp_le_i32=(le, I32),
    s_cmp_le_u32=(le, U32),
    s_cmp_gt_i32=(gt, I32),
    s_cmp_gt_u32=(gt, U32),
    s_cmp_lg_i32=(ne, I32),
    s_cmp_lg_u32=(ne, U32),
    s_cmp_lg_u64=(ne, U64),
    s_cmp_ge_i32=(ge, I32),
    s_cmp_ge_u32=(ge, U32),
)
def _compare_scalars(relation: Relation, type: Type, x: Execution) -> None:
    x.wave.set_scc(relation(x.src(0, type), x.src(1, type)))


@family(
    s_cmpk_lt_i32=(lt, I32),
    s_cmpk_lt_u32=(lt, U32),
    s_cmpk_eq_i32=(eq, I32),
    s_cmpk_eq_u32=(eq, U32),
    s_cmpk_le_i32=(le, I32),
    s_cmpk_le_u32=(le, U32),
    s_cmpk_gt_i32=(gt, I32),
    s_cmpk_gt_u32=(gt, U32),
    s_cmpk_lg_i32=(ne, I32),
    s_cmpk_lg_u32=(ne, U32),
    s_cmpk_ge_i32=(ge, I32),
    s_cmpk_ge_u32=(ge, U32),
)
def _compare_with_immediate(relation: Relation, type: Type, x: Execution) -> None:
    immediate = constant(x.field("imm"), I16 if type.signed else U16)
    x.wave.set_scc(relation(x.src(0, type), immediate.to(type)))
