"""Comparing and classifying floats."""

from operator import eq, ge, gt, le, lt

from wavetank.lanes import FALSE, I32, U16, U32, Value, is_nan, select, split
from wavetank.semantics.compares import Relation, write_mask_and_exec
from wavetank.semantics.execution import Execution
from wavetank.semantics.floats.formats import DOUBLE, HALF, SINGLE, Format
from wavetank.semantics.floats.operands import load, source
from wavetank.semantics.registry import family

# Each relation is false for a NaN, so its negation is true: "not less" is more than "greater or equal".


def _never(a: Value, b: Value) -> Value:
    return FALSE


def _less_or_greater(a: Value, b: Value) -> Value:
    return (a < b) | (a > b)


def _ordered(a: Value, b: Value) -> Value:
    return ~(is_nan(a) | is_nan(b))


def _not(relation: Relation) -> Relation:
    return lambda a, b: ~relation(a, b)


def _holds(relation: Relation, format: Format, x: Execution) -> Value:
    return relation(load(x, 0, format), load(x, 1, format))


@family(
    v_cmp_f_f16=(_never, HALF),
    v_cmp_f_f32=(_never, SINGLE),
    v_cmp_f_f64=(_never, DOUBLE),
    v_cmp_lt_f16=(lt, HALF),
    v_cmp_lt_f32=(lt, SINGLE),
    v_cmp_lt_f64=(lt, DOUBLE),
    v_cmp_eq_f16=(eq, HALF),
    v_cmp_eq_f32=(eq, SINGLE),
    v_cmp_eq_f64=(eq, DOUBLE),
    v_cmp_le_f16=(le, HALF),
    v_cmp_le_f32=(le, SINGLE),
    v_cmp_le_f64=(le, DOUBLE),
    v_cmp_gt_f16=(gt, HALF),
    v_cmp_gt_f32=(gt, SINGLE),
    v_cmp_gt_f64=(gt, DOUBLE),
    v_cmp_lg_f16=(_less_or_greater, HALF),
    v_cmp_lg_f32=(_less_or_greater, SINGLE),
    v_cmp_lg_f64=(_less_or_greater, DOUBLE),
    v_cmp_ge_f16=(ge, HALF),
    v_cmp_ge_f32=(ge, SINGLE),
    v_cmp_ge_f64=(ge, DOUBLE),
    v_cmp_o_f16=(_ordered, HALF),
    v_cmp_o_f32=(_ordered, SINGLE),
    v_cmp_o_f64=(_ordered, DOUBLE),
    v_cmp_tru_f16=(_not(_never), HALF),
    v_cmp_tru_f32=(_not(_never), SINGLE),
    v_cmp_tru_f64=(_not(_never), DOUBLE),
    v_cmp_nlt_f16=(_not(lt), HALF),
    v_cmp_nlt_f32=(_not(lt), SINGLE),
    v_cmp_nlt_f64=(_not(lt), DOUBLE),
    v_cmp_neq_f16=(_not(eq), HALF),
    v_cmp_neq_f32=(_not(eq), SINGLE),
    v_cmp_neq_f64=(_not(eq), DOUBLE),
    v_cmp_nle_f16=(_not(le), HALF),
    v_cmp_nle_f32=(_not(le), SINGLE),
    v_cmp_nle_f64=(_not(le), DOUBLE),
    v_cmp_ngt_f16=(_not(gt), HALF),
    v_cmp_ngt_f32=(_not(gt), SINGLE),
    v_cmp_ngt_f64=(_not(gt), DOUBLE),
    v_cmp_nlg_f16=(_not(_less_or_greater), HALF),
    v_cmp_nlg_f32=(_not(_less_or_greater), SINGLE),
    v_cmp_nlg_f64=(_not(_less_or_greater), DOUBLE),
    v_cmp_nge_f16=(_not(ge), HALF),
    v_cmp_nge_f32=(_not(ge), SINGLE),
    v_cmp_nge_f64=(_not(ge), DOUBLE),
    v_cmp_u_f16=(_not(_ordered), HALF),
    v_cmp_u_f32=(_not(_ordered), SINGLE),
    v_cmp_u_f64=(_not(_ordered), DOUBLE),
)
def _compare(relation: Relation, format: Format, x: Execution) -> None:
    x.write_mask("sdst", _holds(relation, format, x))


@family(
    v_cmpx_f_f16=(_never, HALF),
    v_cmpx_f_f32=(_never, SINGLE),
    v_cmpx_f_f64=(_never, DOUBLE),
    v_cmpx_lt_f16=(lt, HALF),
    v_cmpx_lt_f32=(lt, SINGLE),
    v_cmpx_lt_f64=(lt, DOUBLE),
    v_cmpx_eq_f16=(eq, HALF),
    v_cmpx_eq_f32=(eq, SINGLE),
    v_cmpx_eq_f64=(eq, DOUBLE),
    v_cmpx_le_f16=(le, HALF),
    v_cmpx_le_f32=(le, SINGLE),
    v_cmpx_le_f64=(le, DOUBLE),
    v_cmpx_gt_f16=(gt, HALF),
    v_cmpx_gt_f32=(gt, SINGLE),
    v_cmpx_gt_f64=(gt, DOUBLE),
    v_cmpx_lg_f16=(_less_or_greater, HALF),
    v_cmpx_lg_f32=(_less_or_greater, SINGLE),
    v_cmpx_lg_f64=(_less_or_greater, DOUBLE),
    v_cmpx_ge_f16=(ge, HALF),
    v_cmpx_ge_f32=(ge, SINGLE),
    v_cmpx_ge_f64=(ge, DOUBLE),
    v_cmpx_o_f16=(_ordered, HALF),
    v_cmpx_o_f32=(_ordered, SINGLE),
    v_cmpx_o_f64=(_ordered, DOUBLE),
    v_cmpx_tru_f16=(_not(_never), HALF),
    v_cmpx_tru_f32=(_not(_never), SINGLE),
    v_cmpx_tru_f64=(_not(_never), DOUBLE),
    v_cmpx_nlt_f16=(_not(lt), HALF),
    v_cmpx_nlt_f32=(_not(lt), SINGLE),
    v_cmpx_nlt_f64=(_not(lt), DOUBLE),
    v_cmpx_neq_f16=(_not(eq), HALF),
    v_cmpx_neq_f32=(_not(eq), SINGLE),
    v_cmpx_neq_f64=(_not(eq), DOUBLE),
    v_cmpx_nle_f16=(_not(le), HALF),
    v_cmpx_nle_f32=(_not(le), SINGLE),
    v_cmpx_nle_f64=(_not(le), DOUBLE),
    v_cmpx_ngt_f16=(_not(gt), HALF),
    v_cmpx_ngt_f32=(_not(gt), SINGLE),
    v_cmpx_ngt_f64=(_not(gt), DOUBLE),
    v_cmpx_nlg_f16=(_not(_less_or_greater), HALF),
    v_cmpx_nlg_f32=(_not(_less_or_greater), SINGLE),
    v_cmpx_nlg_f64=(_not(_less_or_greater), DOUBLE),
    v_cmpx_nge_f16=(_not(ge), HALF),
    v_cmpx_nge_f32=(_not(ge), SINGLE),
    v_cmpx_nge_f64=(_not(ge), DOUBLE),
    v_cmpx_u_f16=(_not(_ordered), HALF),
    v_cmpx_u_f32=(_not(_ordered), SINGLE),
    v_cmpx_u_f64=(_not(_ordered), DOUBLE),
)
def _compare_to_exec(relation: Relation, format: Format, x: Execution) -> None:
    write_mask_and_exec(x, _holds(relation, format, x))


@family(
    s_cmp_lt_f16=(lt, HALF),
    s_cmp_lt_f32=(lt, SINGLE),
    s_cmp_eq_f16=(eq, HALF),
    s_cmp_eq_f32=(eq, SINGLE),
    s_cmp_le_f16=(le, HALF),
    s_cmp_le_f32=(le, SINGLE),
    s_cmp_gt_f16=(gt, HALF),
    s_cmp_gt_f32=(gt, SINGLE),
    s_cmp_lg_f16=(_less_or_greater, HALF),
    s_cmp_lg_f32=(_less_or_greater, SINGLE),
    s_cmp_ge_f16=(ge, HALF),
    s_cmp_ge_f32=(ge, SINGLE),
    s_cmp_o_f16=(_ordered, HALF),
    s_cmp_o_f32=(_ordered, SINGLE),
    s_cmp_nlt_f16=(_not(lt), HALF),
    s_cmp_nlt_f32=(_not(lt), SINGLE),
    s_cmp_neq_f16=(_not(eq), HALF),
    s_cmp_neq_f32=(_not(eq), SINGLE),
    s_cmp_nle_f16=(_not(le), HALF),
    s_cmp_nle_f32=(_not(le), SINGLE),
    s_cmp_ngt_f16=(_not(gt), HALF),
    s_cmp_ngt_f32=(_not(gt), SINGLE),
    s_cmp_nlg_f16=(_not(_less_or_greater), HALF),
    s_cmp_nlg_f32=(_not(_less_or_greater), SINGLE),
    s_cmp_nge_f16=(_not(ge), HALF),
    s_cmp_nge_f32=(_not(ge), SINGLE),
    s_cmp_u_f16=(_not(_ordered), HALF),
    s_cmp_u_f32=(_not(_ordered), SINGLE),
)
def _compare_scalars(relation: Relation, format: Format, x: Execution) -> None:
    x.wave.set_scc(_holds(relation, format, x))


# Classes

_NEGATIVE_ZERO = 5  # bits of the class mask
_POSITIVE_ZERO = 6


def _in_classes(format: Format, x: Execution) -> Value:
    """The mask's bits: signalling NaN, quiet NaN, then from negative infinity up to positive infinity."""
    bits = source(x, 0, format)
    dropped = 0
    if format is DOUBLE:  # whose low half only matters for being zero or not
        low, high = split(bits)
        bits = high | (low != 0).to(U32)
        dropped = 32
    magnitude = (bits & format.magnitude >> dropped).view(I32)
    infinity = format.exponent >> dropped
    steps = (0, (1 << format.fraction_bits - dropped) - 1, infinity - 1)
    nonzero, normal, infinite = ((magnitude > step).to(U32) for step in steps)
    rank = nonzero + normal + infinite  # how many classes lie between it and zero
    number = select((bits & format.sign >> dropped) != 0, _NEGATIVE_ZERO - rank, _POSITIVE_ZERO + rank)
    index = select(magnitude > infinity, bits.field(format.fraction_bits - 1 - dropped, 1), number)
    return x.src(1, U16).to(U32).bit(index)


@family(v_cmp_class_f16=HALF, v_cmp_class_f32=SINGLE, v_cmp_class_f64=DOUBLE)
def _classify(format: Format, x: Execution) -> None:
    x.write_mask("sdst", _in_classes(format, x))


@family(v_cmpx_class_f16=HALF, v_cmpx_class_f32=SINGLE, v_cmpx_class_f64=DOUBLE)
def _classify_to_exec(format: Format, x: Execution) -> None:
    write_mask_and_exec(x, _in_classes(format, x))
