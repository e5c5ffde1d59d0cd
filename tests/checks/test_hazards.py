"""Each hazard with its near misses. The distances are the manuals', or LLVM's where they have none."""

import random
import re

import pytest
from support.build import assemble_kernel

from wavetank import analysis
from wavetank.checks import Subject
from wavetank.checks.hazards import violations
from wavetank.checks.hazards.findings import check_kernel
from wavetank.objects import CodeObject
from wavetank.rules.hazard import HAZARD_TOLERATED

FIRST_LINE = 7
MARKS = {"error": "", "warning": "?", "note": "~"}


def built(lines, target, wave_size=None):
    code = CodeObject(assemble_kernel("\n".join(lines), target, wave_size=wave_size, next_free_vgpr=256))
    return code, code.kernels["k"]


def findings(text, target, wave_size=None):
    return list(check_kernel(Subject(*built(text.split("; "), target, wave_size))))


def verdicts(programs, target, wave_size=None):
    """What each of several programs violates. They are built as separate paths of one kernel."""
    lines, owners = [], []
    for n, text in enumerate(programs):
        choice = [f"s_cmp_eq_u32 s0, {n}", f"s_cbranch_scc0 next{n}", "s_cmp_eq_u32 s1, 0"]
        own = [*choice, *filter(None, text.split("; ")), "s_endpgm", f"next{n}:"]
        lines += own
        owners += [n] * len(own)
    code, kernel = built(lines, target, wave_size)
    results = [set() for _ in programs]
    for found in violations(analysis.graph(code, kernel), frozenset({HAZARD_TOLERATED.id})):
        name = found.row.name + MARKS[found.severity]
        results[owners[code.source(found.address).line - FIRST_LINE]].add(name)
    return results


def nops(count):
    return "; ".join(["s_nop 15"] * (count // 16) + [f"s_nop {count % 16 - 1}"] * (count % 16 > 0))


def mfma(name, size, factor=1, c="0", d=32, bank="v"):
    a = f"v[0:{factor - 1}]"
    return f"v_mfma_{name} {bank}[{d}:{d + size - 1}], {a}, {a}, {c}"


CMPX = "v_cmpx_eq_u32 vcc, 0, v63"
DPP = "v_mov_b32_dpp v2, v1 row_shr:1 bound_ctrl:1"
LANE = "v_readfirstlane_b32 s4, v0"
FETCH = "global_load_dword v1, v0, s[4:5]"
SETREG = "s_setreg_b32 hwreg(HW_REG_MODE, 0, 2), s4"
READ, STORE = "v_mov_b32 v1, v32", "global_store_dword v0, v32, s[0:1]"
TINY, SMALL, BIG = mfma("f32_4x4x4f16", 4, 2), mfma("f32_16x16x16f16", 4, 2), mfma("f32_32x32x8f16", 16, 2)
SGEMM, DGEMM, TINY_DGEMM = mfma("f32_16x16x4f32", 4), mfma("f64_16x16x4f64", 8, 2), mfma("f64_4x4x4f64", 2, 2)
AS_FACTOR = "v_mfma_f32_4x4x1f32 v[8:11], v32, v0, 0"
OLD, OLD_BIG = (
    mfma(*shape, c="a[0:3]" if shape[1] == 4 else "a[0:15]", bank="a")
    for shape in (("f32_4x4x1f32", 4), ("f32_32x32x2f32", 16))
)
SCALED = "v_mfma_f32_16x16x128_f8f6f4 v[32:35], v[0:7], v[0:7], 0"

# Target, rule, first and second instruction, and the wait states that they need. No rule: none needed.
WAIT_STATES = [
    ("gfx803", "setreg-then-access", SETREG, "s_getreg_b32 s5, hwreg(HW_REG_MODE)", 2),
    ("gfx942", "setreg-then-access", SETREG, SETREG, 2),
    ("gfx942", None, SETREG, "s_getreg_b32 s5, hwreg(HW_REG_STATUS)", 0),
    ("gfx1030", None, SETREG, SETREG, 0),
    ("gfx803", "valu-sgpr-then-vmem", LANE, "buffer_load_dword v1, off, s[4:7], 0", 5),
    ("gfx900", "valu-sgpr-then-vmem", LANE, "buffer_load_dword v1, off, s[8:11], s4", 5),
    ("gfx950", "valu-sgpr-then-vmem", LANE, "global_load_dword v1, v0, s[4:5]", 5),
    ("gfx900", None, LANE, "global_load_dword v1, v0, s[6:7]", 0),
    ("gfx900", None, LANE, "s_load_dword s6, s[4:5], 0", 0),
    ("gfx900", None, "s_mov_b32 s4, 0", "global_load_dword v1, v0, s[4:5]", 0),
    ("gfx1030", None, LANE, "global_load_dword v1, v0, s[4:5]", 0),
    ("gfx900", "valu-sgpr-then-lane-select", LANE, "v_writelane_b32 v1, 0, s4", 4),
    ("gfx900", None, LANE, "v_writelane_b32 v1, s4, 0", 0),
    ("gfx803", "valu-vcc-then-div-fmas", "v_cmp_eq_u32 vcc, 0, v0", "v_div_fmas_f32 v1, v0, v0, v0", 4),
    ("gfx803", None, "s_mov_b64 vcc, 0", "v_div_fmas_f32 v1, v0, v0, v0", 0),
    ("gfx803", "valu-then-dpp", "v_mov_b32 v1, 0", DPP, 2),
    ("gfx942", "valu-then-dpp", "v_add_f32 v1, v0, v0", DPP, 2),
    ("gfx942", None, "v_mov_b32 v2, 0", DPP, 0),
    ("gfx1100", None, "v_mov_b32 v1, 0", DPP, 0),
    ("gfx900", "valu-exec-then-dpp", CMPX, DPP, 5),
    ("gfx900", None, "s_mov_b64 exec, 1", DPP, 0),
    ("gfx803", "store-data-overwritten", "buffer_store_dwordx3 v[4:6], off, s[0:3], 0", "v_mov_b32 v6, 0", 1),
    ("gfx803", None, "buffer_store_dwordx3 v[4:6], off, s[0:3], s4", "v_mov_b32 v6, 0", 0),
    ("gfx942", "store-data-overwritten", "global_store_dwordx4 v0, v[4:7], s[0:1]", "v_mov_b32 v4, 0", 2),
    ("gfx942", None, "global_store_dwordx4 v0, v[4:7], s[0:1]", "v_mov_b32 v0, 0", 0),
    ("gfx942", None, "global_store_dwordx2 v0, v[4:5], s[0:1]", "v_mov_b32 v4, 0", 0),
    ("gfx942", None, "ds_write_b128 v0, v[4:7]", "v_mov_b32 v4, 0", 0),
    ("gfx803", "m0-then-message", "s_mov_b32 m0, -1", "ds_write_b32 v0, v0 gds", 1),
    ("gfx803", None, "s_mov_b32 m0, -1", "ds_write_b32 v0, v0", 0),
    ("gfx803", None, "s_mov_b32 m0, 0", "s_movrels_b32 s4, s0", 0),
    ("gfx942", "m0-then-index", "s_mov_b32 m0, 0", "global_load_lds_dword v0, s[0:1]", 1),
    ("gfx942", "m0-then-index~", "s_mov_b32 m0, 0", "buffer_load_dword v0, s[0:3], 0 offen lds", 1),
    ("gfx942", None, "s_mov_b32 m0, 0", "global_load_dword v1, v0, s[0:1]", 0),
    ("gfx942", "trans-then-valu", "v_rcp_f64 v[2:3], v[0:1]", "v_mov_b32 v4, v3", 1),
    ("gfx942", None, "v_rcp_f32 v1, v0", "v_sqrt_f32 v2, v1", 0),
    ("gfx942", None, "v_rcp_f32 v1, v0", "v_mov_b32 v1, 0", 0),
    ("gfx90a", None, "v_rcp_f32 v1, v0", "v_mov_b32 v2, v1", 0),
    ("gfx942", "partial-write-then-valu", "v_fma_f16 v1, v0, v0, v0 op_sel:[0,0,0,1]", "v_mov_b32 v2, v1", 1),
    (
        "gfx942",
        "partial-write-then-valu",
        "v_cvt_sr_fp8_f32 v1, v0, v0 op_sel:[0,0,1,0]",
        "v_mov_b32 v2, v1",
        1,
    ),
    ("gfx942", None, "v_fma_f16 v1, v0, v0, v0 op_sel:[1,1,1,0]", "v_mov_b32 v2, v1", 0),
    ("gfx942", None, "v_mov_b32_sdwa v1, v0 src0_sel:WORD_1", "v_mov_b32 v2, v1", 0),
    ("gfx942", "valu-sgpr-then-valu", LANE, "v_mov_b32 v1, s4", 2),
    ("gfx942", "valu-sgpr-then-valu", CMPX, "v_mov_b32 v1, exec_lo", 2),
    ("gfx942", None, CMPX, "v_mov_b32 v1, 0", 0),
    ("gfx942", None, "v_add_co_u32 v1, vcc, 1, v0", "v_addc_co_u32 v2, vcc, 0, v0, vcc", 0),
    ("gfx90a", None, LANE, "v_mov_b32 v1, s4", 0),
    ("gfx942", "valu-exec-then-lane-access", CMPX, "v_readlane_b32 s4, v0, 0", 4),
    ("gfx942", "valu-then-readlane", "v_mov_b32 v0, 0", LANE, 1),
    ("gfx950", "valu-then-permlane-swap", "v_mov_b32 v0, 0", "v_permlane16_swap_b32 v0, v1", 2),
    ("gfx908", "mfma-then-accvgpr-read", OLD, "v_accvgpr_read_b32 v1, a33", 4),
    ("gfx908", "mfma-then-accvgpr-read", OLD_BIG, "v_accvgpr_read_b32 v1, a33", 18),
    ("gfx908", "mfma-then-accvgpr-write", OLD_BIG, "v_accvgpr_write_b32 a33, 0", 15),
    ("gfx908", "mfma-source-then-accvgpr-write", OLD_BIG, "v_accvgpr_write_b32 a1, 0", 13),
    ("gfx908", None, OLD, "v_accvgpr_write_b32 a1, 0", 0),
    ("gfx908", "accvgpr-write-then-read", "v_accvgpr_write_b32 a1, 0", OLD, 1),
    ("gfx90a", "mfma-then-valu", TINY, READ, 5),
    ("gfx90a", "mfma-then-valu", SMALL, READ, 11),
    ("gfx90a", "mfma-then-valu", BIG, READ, 19),
    ("gfx942", "mfma-then-valu", SMALL, READ, 7),
    ("gfx942", "mfma-then-valu", BIG, "v_mov_b32 v47, 0", 11),
    ("gfx942", None, BIG, "v_mov_b32 v48, 0", 0),
    ("gfx942", "mfma-then-valu", SGEMM, READ, 10),
    ("gfx942", "mfma-then-valu", DGEMM, READ, 11),
    ("gfx942", "mfma-then-valu", TINY_DGEMM, READ, 6),
    ("gfx950", "mfma-then-valu", TINY, READ, 5),
    ("gfx950", "mfma-then-valu", BIG, READ, 12),
    ("gfx950", "mfma-then-valu", DGEMM, READ, 19),
    ("gfx950", "mfma-then-valu", SCALED, READ, 12),
    ("gfx950", "mfma-then-valu", SCALED.replace("0:7", "0:3") + " cbsz:4 blgp:4", READ, 8),
    ("gfx942", "mfma-then-memory", SMALL, STORE, 7),
    ("gfx942", "mfma-then-memory", DGEMM, "ds_write_b32 v0, v32", 18),
    ("gfx942", "mfma-then-memory", TINY_DGEMM, STORE, 9),
    ("gfx942", "mfma-then-factor", BIG, AS_FACTOR, 11),
    ("gfx942", None, SMALL, mfma("f32_16x16x16f16", 4, 2, "v[32:35]"), 0),
    ("gfx942", "mfma-then-accumulator", TINY, mfma("f32_4x4x4f16", 4, 2, "v[32:35]"), 2),
    ("gfx90a", None, TINY, mfma("f32_4x4x4f16", 4, 2, "v[32:35]"), 0),
    ("gfx90a", "mfma-then-accumulator", TINY_DGEMM, mfma("f64_4x4x4f64", 2, 2, "v[32:33]"), 4),
    ("gfx942", "mfma-then-accumulator", SMALL, mfma("f32_16x16x16f16", 4, 2, "v[34:37]", 8), 5),
    ("gfx950", "mfma-then-accumulator", SMALL, mfma("f32_16x16x16f16", 4, 2, "v[34:37]", 8), 6),
    ("gfx942", "mfma-mixed-accumulator", SMALL, mfma("f32_16x16x4f32", 4, 1, "v[32:35]"), 5),
    ("gfx950", "mfma-mixed-accumulator", SMALL, mfma("f32_16x16x32_f16", 4, 4, "v[32:35]"), 5),
    ("gfx942", None, SMALL, mfma("f32_16x16x16_bf16", 4, 2, "v[32:35]"), 0),
    ("gfx942", "mfma-source-overwritten", mfma("f32_32x32x8f16", 16, 2, "v[8:23]"), "v_mov_b32 v9, 0", 7),
    ("gfx942", None, BIG, "v_mov_b32 v0, 0", 0),
    ("gfx90a", "valu-then-mfma", "v_mov_b32 v1, 0", SMALL, 2),
    ("gfx90a", "valu-exec-then-mfma", CMPX, SMALL, 4),
    ("gfx90a", "dot-then-use", "v_dot4_i32_i8 v1, v0, v0, 0", "v_dot4_i32_i8 v2, v1, v0, 0", 3),
    ("gfx90a", None, "v_dot4_i32_i8 v1, v0, v0, 0", "v_dot4_i32_i8 v1, v0, v0, v1", 0),
    ("gfx908", None, "v_dot4_i32_i8 v1, v0, v0, 0", "v_mov_b32 v2, v1", 0),
]


@pytest.mark.parametrize("target", sorted({case[0] for case in WAIT_STATES}))
def test_wait_states_are_needed_to_the_last_one(target):
    cases = [case[1:] for case in WAIT_STATES if case[0] == target]
    expected = {
        f"{first}; {nops(gap)}; {second}": {rule} if gap < needed else set()
        for rule, first, second, needed in cases
        for gap in {0, max(needed - 1, 0), needed}
    }
    assert dict(zip(expected, verdicts(list(expected), target), strict=True)) == expected


def valus(count):
    return "; ".join(["v_mov_b32 v60, 0"] * count)


def alu(counter, count=0):
    return f"s_waitcnt_depctr depctr_{counter}({count})"


EXP, USE = "v_exp_f32 v1, v0", "v_mov_b32 v2, v1"
PUT = "global_store_b32 v0, v1, s[0:1]"
EXPERT = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2"
EARLY = "expert-valu-then-memory"
DOUBLE = "v_add_f64 v[4:5], 0, 0"
STORES = "; ".join(["global_store_b32 v0, v2, s[0:1]"] * 10)
PRIME, SELECT = "v_mov_b32 v1, s5", "v_cndmask_b32 v1, 0, v0, s[4:5]"
WMMA = "v_wmma_f32_16x16x32_f16 v[32:39], v[0:7], v[8:15], 0"
WMMA12 = "v_wmma_f32_16x16x16_f16 v[32:39], v[0:3], v[0:3], 0"
SCALARS = "; ".join(["s_mov_b32 s20, 0"] * 300)
HALF_EXP = "v_exp_f16 v1.l, v0.l"
LOW, HIGH = "v_add_nc_u16 v1, 0, 0", "v_add_nc_u16 v1, 0, 0 op_sel:[0,0,1]"
SWAP = "v_permlane16_b32 v0, v0, 0, 0"
HALF_SPLIT = "s_mov_b64 exec, 1; v_mov_b32 v2, 0; v_add_f16 v3.l, v1.h, v2.l"
SPLIT = "v_mov_b32 v1, 0; {}; s_mov_b64 exec, 1; v_mov_b32 v2, 0; {}; v_add_f32 v3, v1, v2"

# By target and wave size: programs with the rule that each violates, marked as in MARKS.
PROGRAMS = {
    ("gfx900", 64): {
        # Branches, loops and calls
        f"{LANE}; s_branch a; s_nop 7; a: global_load_dword v1, v0, s[4:5]": "valu-sgpr-then-vmem",
        f"{LANE}; s_cbranch_scc1 b; s_nop 7; b: global_load_dword v1, v0, s[4:5]": "valu-sgpr-then-vmem",
        f"{LANE}; s_cbranch_scc1 c; s_nop 7; c: s_nop 3; global_load_dword v1, v0, s[4:5]": "",
        f"d: {DPP}; s_nop 7; v_mov_b32 v1, 0; s_cbranch_scc1 d": "valu-then-dpp",
        f"e: {DPP}; v_mov_b32 v1, 0; s_nop 0; s_cbranch_scc1 e": "",
        f"v_mov_b32 v1, 0; s_call_b64 s[30:31], f; s_endpgm; f: {DPP}; s_setpc_b64 s[30:31]": "valu-then-dpp",
        f"s_call_b64 s[30:31], g; {DPP}; s_endpgm; g: v_mov_b32 v1, 0; s_setpc_b64 s[30:31]": "valu-then-dpp",
        f"s_call_b64 s[30:31], i; {DPP}; s_endpgm; i: s_waitcnt 0; v_mov_b32 v1, 0; "
        "s_setpc_b64 s[30:31]": "valu-then-dpp~",
        f"{LANE}; s_cbranch_scc1 j; s_branch l; j: s_nop 2; global_load_dword v1, v0, s[4:5]; "
        "l:": "valu-sgpr-then-vmem~",
        # A call returns only to its own caller.
        f"{LANE}; s_call_b64 s[30:31], h; s_nop 7; s_call_b64 s[30:31], h; global_load_dword v1, v0, s[4:5]; "
        "s_endpgm; h: s_setpc_b64 s[30:31]": "",
        f"{LANE}; s_mov_b32 s4, 0; global_load_dword v1, v0, s[4:5]": "valu-sgpr-then-vmem~",
        # Paths that cannot run
        f"s_mov_b32 s8, 0; s_cmp_eq_u32 s8, 0; s_cbranch_scc1 m; v_mov_b32 v1, 0; {DPP}; m:": "",
        f"s_mov_b32 s8, 1; s_cmp_eq_u32 s8, 0; s_cbranch_scc1 n; v_mov_b32 v1, 0; {DPP}; n:": "valu-then-dpp",
        f"s_cbranch_scc1 o; {LANE}; o: s_cbranch_scc0 p; {FETCH}; p:": "",
        f"s_cbranch_scc1 q; {LANE}; q: s_cbranch_scc1 r; {FETCH}; r:": "valu-sgpr-then-vmem",
        # The shortest path cannot run, but a longer one can.
        f"s_cbranch_scc1 t; {LANE}; s_cbranch_scc1 s; s_nop 2; s: {FETCH}; t:": "valu-sgpr-then-vmem",
        f"s_cbranch_scc1 v; {LANE}; s_cbranch_scc1 u; s_nop 3; u: {FETCH}; v:": "",
        f"s_setvskip 1, 0; v_mov_b32 v1, 0; {DPP}; s_setvskip 0, 0": "",
        "s_load_dword s4, s[0:1], 0; s_load_dword s0, s[2:3], 0": "smem-clause-overwrites-source~",
    },
    ("gfx90a:xnack+", 64): {
        "s_load_dword s4, s[0:1], 0; s_load_dword s0, s[2:3], 0": "smem-clause-overwrites-source",
        "s_load_dword s4, s[0:1], 0; s_mov_b32 s5, 0; s_load_dword s0, s[2:3], 0": "",
        "global_load_dword v0, v0, s[0:1]": "",
        "; ".join(f"s_load_dword s{8 + n}, s[{4 if n else 0}:{5 if n else 1}], 0" for n in range(6))
        + "; s_load_dword s0, s[2:3], 0": "smem-clause-overwrites-source?",
        "global_load_dword v0, v0, s[0:1]; global_load_dword v2, v1, s[0:1]": "vmem-clause-overwrites-source",
    },
    ("gfx90a:xnack-", 64): {"s_load_dword s4, s[0:1], 0; s_load_dword s0, s[2:3], 0": ""},
    ("gfx942", 64): {
        f"a: {READ}; s_nop 7; {SMALL}; s_cbranch_scc1 a": "mfma-then-valu",
        f"{SMALL}; s_branch b; s_nop 7; b: {READ}": "mfma-then-valu",
        f"{SMALL}; s_cbranch_scc1 c; s_nop 7; c: {READ}": "mfma-then-valu?",
        f"{SMALL}; {valus(2)}; {READ}": "mfma-then-valu",
        f"{SMALL}; {valus(4)}; {READ}": "mfma-then-valu?",
        f"{SMALL}; {valus(6)}; {READ}": "mfma-then-valu~",
        f"{SMALL}; {valus(6)}; v_mov_b32 v1, v35": "mfma-then-valu?",
        "v_cmp_eq_u32 vcc, 0, v0; v_cndmask_b32 v2, 0, v0, vcc": "valu-sgpr-then-select~",
        f"{SMALL}; {valus(4)}; v_mov_b32 v1, v35": "mfma-then-valu",
        f"{SMALL}; {valus(7)}; v_mov_b32 v1, v35": "",
        f"{SMALL}; {mfma('f32_16x16x16f16', 4, 2, d=8)}; "
        f"{mfma('f32_16x16x16f16', 4, 2, d=12)}; {STORE}": "mfma-then-memory~",
    },
    ("gfx1010", 32): {
        "ds_write_b32 v0, v0; s_mov_b32 s4, 0; s_mov_b32 exec_lo, 0": "vmem-then-scalar-write",
        f"ds_write_b32 v0, v0; {valus(1)}; s_mov_b32 exec_lo, 0": "",
        "ds_write_b32 v0, v0; s_or_saveexec_b32 s4, s5; s_mov_b32 exec_lo, 0": "vmem-then-scalar-write",
        "ds_write_b32 v0, v0; s_waitcnt 0; s_mov_b32 exec_lo, 0": "",
        "ds_write_b32 v0, v0; s_waitcnt lgkmcnt(0); s_mov_b32 exec_lo, 0": "vmem-then-scalar-write~",
        f"s_load_dword s6, s[4:5], 0; s_nop 7; {LANE}": "smem-then-valu-write",
        f"s_load_dword s6, s[4:5], 0; s_waitcnt lgkmcnt(0); {LANE}": "",
        f"s_mov_b32 s6, exec_lo; {LANE}; v_cmpx_eq_u32 0, v0": "",
        "ds_write_b32 v0, v0; s_branch 0; global_load_dword v1, v0, s[0:1]": "branch-between-lds-and-vmem",
        "ds_write_b32 v0, v0; global_load_dword v1, v0, s[0:1]": "",
        "ds_write_b32 v0, v0; s_branch 0; ds_write_b32 v0, v0; global_load_dword v1, v0, s[0:1]": "",
        f"v_cmpx_eq_u32 0, v0; v_nop; {SWAP}": "cmpx-then-permlane",
        f"v_cmpx_eq_u32 0, v0; {SCALARS}; s_branch 0; {SWAP}": "cmpx-then-permlane",
    },
    ("gfx1030", 32): {f"ds_write_b32 v0, v0; s_mov_b32 exec_lo, 0; v_cmpx_eq_u32 0, v0; {SWAP}": ""},
    ("gfx1100", 32): {
        f"{EXP}; {valus(5)}; s_nop 15; {USE}": "trans-use",
        f"{EXP}; {valus(6)}; {USE}": "",
        f"{EXP}; v_exp_f32 v3, v0; {USE}": "trans-use",
        f"{EXP}; v_exp_f32 v3, v0; v_exp_f32 v4, v0; {USE}": "",
        f"{EXP}; {PUT}; {USE}": "",
        f"{EXP}; {SCALARS}; s_branch 0; {USE}": "trans-use",
        f"{HALF_EXP}; v_mov_b16 v2.l, v1.h": "",
        f"{HALF_EXP}; v_mov_b16 v2.l, v1.l": "trans-use",
        f"{HALF_EXP}; {USE}": "trans-use",
        f"{HALF_EXP}; v_mov_b16 v1.h, 0; {USE}": "trans-use",
        f"{HALF_EXP}; v_mov_b16 v1.l, 0; {USE}": "",
        f"{EXP}; {alu('va_vdst', 1)}; {USE}": "trans-use",
        f"{EXP}; v_dual_mov_b32 v2, v0 :: v_dual_mov_b32 v3, v1": "trans-use",
        f"v_cmpx_eq_u32 0, v0; v_nop; {SWAP}": "cmpx-then-permlane?",
        f"v_cmp_eq_u32 vcc_lo, 0, v0; {SWAP}": "",
        "v_cndmask_b32 v1, 0, v0, s4; s_mov_b32 s4, 0; s_mov_b32 s6, s4": "",
    },
    ("gfx1151", 64): {
        f"{EXP}; {USE}": "",
        SPLIT.format(valus(2), valus(4)): "partial-forwarding",
        SPLIT.format(valus(3), ""): "",
        f"v_mov_b16 v1.l, 0; {HALF_SPLIT}": "",
        f"v_mov_b16 v1.h, 0; {HALF_SPLIT}": "partial-forwarding",
        SPLIT.format("", valus(5)): "",
        f"{SELECT}; s_mov_b32 s4, 0; v_mov_b32 v2, s4": "mask-write-then-any-read?",
        f"{SELECT}; s_mov_b32 s4, 0; s_mov_b32 s6, s7": "",
        f"{PRIME}; s_mov_b32 s5, 0; s_mov_b32 s6, s5": "",
    },
    ("gfx1201", 32): {
        f"{PRIME}; {valus(300)}; s_mov_b32 s4, 0; v_mov_b32 v2, s4": "salu-sgpr-unguarded",
        f"{PRIME}; s_mov_b32 s4, 0; {alu('va_sdst')}; v_mov_b32 v2, s4": "salu-sgpr-unguarded",
        f"{PRIME}; s_mov_b32 s6, 0; v_mov_b32 v2, s6": "",
        "s_mov_b32 s4, 0; v_mov_b32 v2, s4": "",
        "a: s_mov_b32 s4, 0; v_mov_b32 v2, s4; s_cbranch_scc1 a": "salu-sgpr-unguarded",
        f"{PRIME}; s_mov_b32 s4, 0; s_load_b32 s8, s[0:1], 0; v_mov_b32 v2, s4": "",
        f"{PRIME}; s_call_b64 s[30:31], f; v_mov_b32 v2, s4; "
        f"s_endpgm; f: {LANE}; s_setpc_b64 s[30:31]": "valu-sgpr-unguarded",
        f"{PRIME}; {LANE}; s_mov_b32 s6, s4": "",
        f"{WMMA12}; s_nop 7; v_wmma_f32_16x16x16_f16 v[8:15], v[0:3], v[36:39], 0": "wmma-then-factor",
        f"{WMMA12}; v_wmma_f32_16x16x16_f16 v[32:39], v[0:3], v[0:3], v[32:39]": "",
        f"{WMMA12}; {READ}": "",
        f"v_mov_b32 v1, 0; {PUT}; v_mov_b32 v1, 0": "",
        f"{EXPERT}; v_mov_b32 v1, 0; {valus(2)}; {alu('va_vdst', 2)}; {PUT}": "",
        f"{EXPERT}; v_mov_b32 v1, 0; {valus(2)}; {alu('va_vdst', 3)}; {PUT}": "expert-valu-then-memory",
        f"{EXPERT}; {EXP}; {valus(2)}; {alu('va_vdst', 2)}; {PUT}": "expert-valu-then-memory",
        f"{EXPERT}; b: {alu('va_vdst')}; v_mov_b32 v1, 0; "
        f"{alu('va_vdst')}; {PUT}; s_cbranch_scc1 b": "expert-memory-source-overwritten",
        f"{EXPERT}; {PUT}; s_wait_storecnt 0; v_mov_b32 v1, 0": "",
        # The latest write counts, in whichever pipe.
        f"{EXPERT}; {EXP}; v_mov_b32 v1, 0; {valus(2)}; {alu('va_vdst', 2)}; {PUT}": "",
        f"{EXPERT}; v_mov_b32 v1, 0; {EXP}; {valus(2)}; {alu('va_vdst', 2)}; {PUT}": EARLY,
        f"{EXPERT}; {EXP}; {LOW}; {valus(2)}; {alu('va_vdst', 2)}; {PUT}": EARLY,
        f"{EXPERT}; {EXP}; {LOW}; {HIGH}; {valus(2)}; {alu('va_vdst', 2)}; {PUT}": "",
        f"{EXPERT}; {DOUBLE}; {valus(2)}; {alu('va_vdst', 2)}; ds_store_b32 v0, v4": EARLY,
        f"{EXPERT}; {DOUBLE}; v_add_f64 v[6:7], 0, 0; {alu('va_vdst', 1)}; ds_store_b32 v0, v4": "",
        # Halves
        f"{EXPERT}; {LOW}; ds_store_b16_d16_hi v0, v1": "",
        f"{EXPERT}; {HIGH}; ds_store_b16_d16_hi v0, v1": EARLY,
        f"{EXPERT}; ds_store_b16 v0, v1; {HIGH}": "",
        f"{EXPERT}; ds_store_b16 v0, v1; {LOW}": "expert-memory-source-overwritten",
        # However many memory instructions follow, only a wait says that a source has been read.
        f"{EXPERT}; {PUT}; {STORES}; v_mov_b32 v1, 0": "expert-memory-source-overwritten",
        f"{EXPERT}; {PUT}; {STORES}; {alu('vm_vsrc', 6)}; v_mov_b32 v1, 0": "",
        f"{EXPERT}; {PUT}; {STORES}; s_wait_storecnt 10; v_mov_b32 v1, 0": "",
        # The wait is skipped only where the write is.
        f"{EXPERT}; s_cbranch_scc1 c; v_mov_b32 v1, 0; c: s_cbranch_scc1 d; s_wait_alu 0; d: {PUT}": "",
        f"{EXPERT}; s_cbranch_scc1 e; v_mov_b32 v1, 0; e: s_cbranch_scc0 g; s_wait_alu 0; g: {PUT}": EARLY,
        f"{EXPERT}; s_setreg_imm32_b32 hwreg(26, 0, 2), 0; v_mov_b32 v1, 0; {PUT}": "",
    },
    ("gfx1250", 32): {
        f"{PRIME}; s_mov_b32 s4, 0; v_mov_b32 v2, s4": "",
        f"{EXP}; s_nop 7; v_mov_b32 v0, 0": "trans-coexecution",
        f"{EXP}; v_mov_b32 v2, v0": "",
        "v_exp_f16 v1, v0; v_add_nc_u16 v0, v1, 0 op_sel:[1,0,1]": "",
        "v_exp_f16 v1, v0; v_add_nc_u16 v0, 0, 0": "trans-coexecution",
        "v_exp_f16 v1, v0; v_add_nc_u16 v2, v1, 0": "trans-coexecution",
        f"{WMMA}; v_exp_f32 v60, v32": "wmma-coexecution",
        f"{EXPERT}; {WMMA}; {valus(20)}; v_add_f32 v32, v32, v32; {valus(6)}; {alu('va_vdst', 6)}; "
        "ds_store_b32 v0, v32": "",
        f"{EXPERT}; {WMMA}; {valus(20)}; v_add_f32 v32, v32, v32; {valus(5)}; {alu('va_vdst', 6)}; "
        "ds_store_b32 v0, v32": EARLY,
        f"{EXP}; s_set_vgpr_msb 1; {USE}": "",
        f"{WMMA}; {valus(3)}; v_mov_b32 v8, 0": "wmma-coexecution",
        f"{WMMA}; {valus(4)}; {READ}": "",
        f"{WMMA}; v_mov_b32 v16, v8": "",
        f"{WMMA}; {valus(4)}; v_wmma_f32_16x16x32_f16 v[16:23], v[32:39], v[8:15], 0": "wmma-then-factor",
        f"{WMMA}; {valus(5)}; v_wmma_f32_16x16x32_f16 v[16:23], v[32:39], v[8:15], 0": "",
        f"v_wmma_i32_16x16x64_iu8 v[32:39], v[0:7], v[8:15], 0; {valus(7)}; {READ}": "wmma-coexecution",
        f"v_wmma_i32_16x16x64_iu8 v[32:39], v[0:7], v[8:15], 0; {valus(8)}; {READ}": "",
    },
}


@pytest.mark.parametrize(("target", "wave_size"), PROGRAMS)
def test_programs_and_their_near_misses(target, wave_size):
    expected = {text: set(rule.split()) for text, rule in PROGRAMS[target, wave_size].items()}
    assert dict(zip(expected, verdicts(list(expected), target, wave_size), strict=True)) == expected


def test_a_finding_has_the_producer_the_path_and_the_cure():
    (finding,) = findings(f"{SMALL}; s_branch a; s_endpgm; a: v_mov_b32 v1, v33", "gfx942")
    assert (finding.rule, finding.instruction) == ("hazard-mfma-then-valu", "v_mov_b32_e32 v1, v33")
    assert [place.source.line - FIRST_LINE for place in finding.related] == [0, 1]
    assert finding.details["cure"] == ["s_nop 5"]
    assert "v33" in finding.message
    assert "1 wait state of the 7" in finding.message


def test_the_cure_is_the_weakest_wait_that_is_enough():
    (finding,) = findings(f"{EXPERT}; v_mov_b32 v1, 0; {valus(3)}; {PUT}", "gfx1201")
    assert finding.details["cure"] == ["s_wait_alu depctr_va_vdst(3)"]


@pytest.mark.parametrize(
    ("result", "later", "count", "is_sound"),
    [
        ("f32_16x16x32_f16 v[32:39]", "v_mov_b32 v20, 0; v_mov_b32 v21, 0", 2, True),
        ("f32_16x16x32_f16 v[32:39]", "v_readlane_b32 s4, v20, 3", 1, True),
        ("f32_16x16x32_f16 v[32:39]", "v_mov_b32 v20, 0; v_mov_b32 v21, 0", 3, False),
        ("f32_16x16x32_f16 v[32:39]", "v_exp_f32 v20, v20", 1, False),
        ("f16_16x16x32_f16 v[32:35]", "v_mov_b32 v20, 0; v_mov_b32 v21, 0", 2, False),
    ],
)
def test_a_wide_wmma_finishes_before_later_plain_instructions(result, later, count, is_sound):
    """The sound waits are those that Triton's LLVM emits. For the others it emits a stronger one."""
    wmma = f"v_wmma_{result}, v[0:7], v[8:15], 0"
    text = f"{EXPERT}; {wmma}; {later}; s_wait_alu depctr_va_vdst({count}); ds_store_b32 v0, v32"
    rules = [finding.rule for finding in findings(text, "gfx1250")]
    assert rules == ([] if is_sound else ["hazard-expert-valu-then-memory"])


def test_warnings_of_a_kind_are_folded_and_errors_are_not():
    early = "v_readlane_b32 s4, v0, 0; v_mov_b32 v3, s4"
    found = findings("; ".join([early, EXP, USE] * 3), "gfx942")
    assert sorted((each.severity, each.count) for each in found) == [("error", 1)] * 3 + [("warning", 3)]


@pytest.mark.parametrize(
    ("before", "reader", "severity"),
    [
        ("v_cmp_eq_u32 vcc_lo, 0, v0", "s_mov_b32 s4, vcc_lo", "warning"),
        ("s_nop 0", "s_mov_b32 s4, vcc_lo", "error"),
        ("v_cmp_eq_u32 vcc_lo, 0, v0", "v_mov_b32 v2, vcc_lo", "error"),
    ],
)
def test_a_scalar_write_of_vcc_that_llvm_overlooks_where_paths_meet(before, reader, severity):
    text = f"v_mov_b32 v1, vcc_lo; {before}; s_cbranch_scc1 on; s_mov_b32 vcc_lo, 1; on: {reader}"
    found = {each.rule: each.severity for each in findings(text, "gfx1201")}
    assert found["hazard-salu-sgpr-unguarded"] == severity


def test_code_behind_a_function_pointer_is_checked():
    call = "s_load_dwordx2 s[4:5], s[0:1], 0; s_waitcnt 0; s_swappc_b64 s[30:31], s[4:5]; s_endpgm"
    callee = f".type f,@function; f: {EXP}; {USE}; s_setpc_b64 s[30:31]; .size f, .-f"
    assert [each.rule for each in findings(f"{call}; {callee}", "gfx942")] == ["hazard-trans-then-valu"]


def test_a_hazard_is_followed_through_a_pointer_into_assembly():
    call = f"s_load_dwordx2 s[4:5], s[0:1], 0; s_waitcnt 0; {EXP}; s_swappc_b64 s[30:31], s[4:5]; s_endpgm"
    callee = ".type f,@function; f: {}; s_setpc_b64 s[30:31]; .size f, .-f"
    (finding,) = findings(f"{call}; {callee.format(USE)}", "gfx1100")
    assert (finding.rule, finding.severity) == ("hazard-trans-use", "warning")
    assert findings(f"{call}; {callee.format('v_mov_b32 v2, v0')}", "gfx1100") == []


@pytest.mark.parametrize("target", ["gfx908", "gfx950", "gfx1010", "gfx1100", "gfx1201", "gfx1250"])
def test_inserting_the_cures_makes_random_code_sound(target):
    texts = [text for case in WAIT_STATES if case[0] == target for text in case[2:4]]
    texts += PROGRAMS.get((target, 32), ())
    straight = sorted({line for text in texts for line in text.split("; ") if line and "call" not in line})
    straight = [line for line in straight if not any(word in line for word in ("branch", "pc", "end"))]
    lines = random.Random(target).choices([re.sub(r"^\w+: ", "", line) for line in straight], k=300)
    code, kernel = built(lines, target)
    found = violations(analysis.graph(code, kernel))
    assert len(found) > 3
    for each in reversed(found):
        lines.insert(code.source(each.address).line - FIRST_LINE, "\n".join(each.cure.assembly(code.target)))
    assert violations(analysis.graph(*built(lines, target))) == []
