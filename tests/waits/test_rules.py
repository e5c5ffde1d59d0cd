"""Faulty kernels beside their sound twins. The expected counts follow from the manuals' rules on order."""

import pytest
from support.waits import built, findings, verdicts

import wavetank

TARGETS = ("gfx803", "gfx900", "gfx942", "gfx1030", "gfx1100", "gfx1201", "gfx1250")
CALL = """s_getpc_b64 s[4:5]; s_add_u32 s4, s4, f@rel32@lo+4; s_addc_u32 s5, s5, f@rel32@hi+12
s_swappc_b64 s[30:31], s[4:5]"""
RETURN = "s_setpc_b64 s[30:31]"

# The code, the highest count that is enough, and the rule that a higher one breaks.
COUNTED = {
    "lds": ("read v1; read v2; read v3; read v4; wait ds {}; use v1", 3, "missing"),
    "loads": ("load v1; load v2; load v3; wait vm {}; use v2", 1, "missing"),
    "scalar": ("s_load_dword s4, s[0:1], 0; s_load_dword s5, s[0:1], 4; wait km {}; use s4", 0, "missing"),
    "scalar does not age lds": ("read v1; s_load_dword s5, s[0:1], 4; wait ds {}; use v1", 0, "missing"),
    "lds beside scalar": ("read v1; read v2; s_load_dword s5, s[0:1], 4; wait ds {}; use v1", 1, "missing"),
    "overwrite": ("load v1; load v2; wait vm {}; v_mov_b32 v1, 0", 1, "overwrite"),
    "overwrite from another queue": ("load v1; wait vm {}; read v1; wait ds 0; use v1", 0, "overwrite"),
    "loop": (
        "s_mov_b32 s4, 4; top:; wait ds {}; use v1; read v1; read v2;"
        "s_sub_u32 s4, s4, 1; s_cmp_lg_u32 s4, 0; s_cbranch_scc1 top",
        1,
        "missing",
    ),
    "branch": (
        "load v1; s_cmp_eq_u32 s0, 0; s_cbranch_scc1 on; load v2; on:; load v3; wait vm {}; use v1",
        1,
        "missing",
    ),
    "into a call": (f"load v1; load v2; {CALL}; s_endpgm; f:; wait vm {{}}; use v1; {RETURN}", 1, "missing"),
    "out of a call": (
        f"{CALL}; wait vm {{}}; use v1; s_endpgm; f:; load v1; load v2; {RETURN}",
        1,
        "missing",
    ),
    "across a call": (
        f"read v1; {CALL}; wait ds {{}}; use v1; s_endpgm; f:; read v2; {RETURN}",
        1,
        "missing",
    ),
    "barrier does not wait": ("load v1; BARRIER; wait vm {}; use v1", 0, "missing"),
}


def barrier(target):
    return "s_barrier_signal -1; s_barrier_wait -1" if target.startswith("gfx12") else "s_barrier"


@pytest.mark.parametrize("target", TARGETS)
def test_one_count_too_high(target):
    for name, (code, enough, rule) in COUNTED.items():
        code = code.replace("BARRIER", barrier(target))
        assert findings(code.format(enough), target) == [], name
        [found] = findings(code.format(enough + 1), target)
        assert (found.rule, found.severity, found.details["needed"]) == (f"wait-{rule}", "error", enough), (
            name
        )


def test_a_finding_shows_the_path_and_the_cure():
    [found] = findings(
        "load v1; load v2; wait ds 0; s_cbranch_scc1 on; wait vm 0; on:; wait vm 2; use v1", "gfx942"
    )
    assert found.instruction == "v_mov_b32_e32 v60, v1"
    assert [(place.instruction.split()[0], place.label) for place in found.related] == [
        ("global_load_dword", "issued here"),
        ("s_waitcnt", "this does not wait on vmcnt"),
        ("s_cbranch_scc1", "this branch is taken"),
        ("s_waitcnt", "this lets 2 stay in flight, and that may be one of them"),
    ]
    assert "`s_waitcnt vmcnt(1)`" in found.help


def test_one_missing_wait_is_one_finding():
    assert len(findings("load v1; load v2; load v3; use v3; use v2; use v1", "gfx1100")) == 1


@pytest.mark.parametrize(("target", "shared"), [("gfx900", True), ("gfx1030", False), ("gfx1201", False)])
def test_stores_count_with_loads_only_before_gfx10(target, shared):
    assert (findings("load v1; store v2; wait vm 1; use v1", target) == []) == shared


@pytest.mark.parametrize("target", ["gfx900", "gfx942", "gfx1100", "gfx1201"])
def test_flat_needs_both_counters(target):
    flat = "flat_load_dword v1, v[2:3]"
    assert findings(f"{flat}; wait vm 0; wait ds 0; use v1", target) == []
    for only, other in (("vm", ("lgkmcnt", "dscnt")), ("ds", ("vmcnt", "loadcnt"))):
        [found] = findings(f"{flat}; wait {only} 0; use v1", target)
        assert found.details["counter"] in other
    behind = findings(f"load v4; {flat}; wait vm 1; use v4", target)
    assert bool(behind) == target.startswith("gfx9")


def test_flat_without_lds():
    code = "flat_load_dword v1, v[2:3]; wait vm 0; use v1"
    assert findings(code, "gfx803") == findings(code, "gfx942", tg_split=1) == []


def test_loads_overwrite_in_order_until_gfx12():
    code = "load v1; load v1; wait vm 0; use v1; read v2; read v2; wait ds 0; use v2"
    assert findings(code, "gfx1100") == []
    assert verdicts(code, "gfx1201") == [("wait-overwrite", "error", "s_wait_loadcnt 0x0")]


def test_overwrites_that_may_be_harmless():
    warning = [("wait-overwrite", "warning", "s_waitcnt lgkmcnt(0)")]
    assert verdicts("s_load_dword s4, s[0:1], 0; s_load_dword s4, s[0:1], 4", "gfx942") == warning
    assert verdicts("read v1; s_not_b64 exec, exec; v_mov_b32 v1, 0", "gfx942") == warning


@pytest.mark.parametrize(
    ("target", "code", "cure"),
    [
        ("gfx900", "exp mrt0 v1, v1, v1, v1; {}; v_mov_b32 v1, 0", "s_waitcnt expcnt(0)"),
        ("gfx1030", "ds_write_b32 v0, v1 gds; {}; s_mov_b32 exec_lo, 1", "s_waitcnt expcnt(0)"),
        (
            "gfx1100",
            "s_sendmsg_rtn_b32 s4, sendmsg(MSG_RTN_GET_DOORBELL); {}; use s4",
            "s_waitcnt lgkmcnt(0)",
        ),
        ("gfx942", "s_memtime s[4:5]; {}; use s5", "s_waitcnt lgkmcnt(0)"),
        ("gfx942", "global_load_dword a1, v[2:3], off; {}; v_accvgpr_read_b32 v1, a1", "s_waitcnt vmcnt(0)"),
        ("gfx1100", "global_atomic_add_u32 v1, v[2:3], v4, off glc; {}; use v1", "s_waitcnt vmcnt(0)"),
        (
            "gfx1201",
            "image_sample v1, v0, s[8:15], s[4:7] dmask:1 dim:SQ_RSRC_IMG_1D; wait vm 0; {}; use v1",
            "s_wait_samplecnt 0x0",
        ),
        ("gfx1250", "s_barrier_signal_isfirst -1; {}; s_cselect_b32 s4, 1, 0", "s_wait_kmcnt 0x0"),
        ("gfx1201", "flat_load_b32 v1, v[2:3]; wait ds 0; {}; use v1", "s_wait_loadcnt 0x0"),
    ],
)
def test_the_suggested_wait_cures(target, code, cure):
    assert [verdict[1:] for verdict in verdicts(code.format(""), target)] == [("error", cure)]
    assert findings(code.format(cure), target) == []


@pytest.mark.parametrize(
    ("target", "wait"),
    [
        ("gfx1030", "s_waitcnt_vmcnt null, 0; s_waitcnt_lgkmcnt null, 0"),
        ("gfx1100", "s_wait_idle"),
        ("gfx1201", "s_waitcnt 0xffff"),
        ("gfx1201", "s_wait_loadcnt_dscnt 0"),
    ],
)
def test_other_ways_to_wait(target, wait):
    assert findings(f"load v1; read v2; {wait}; use v1; use v2", target) == []


def test_a_count_in_a_register_is_not_passed_over():
    report = wavetank.check(built("load v1; s_waitcnt_vmcnt s2, 0; use v1", "gfx1030"), jobs=1)
    assert ["adds a register" in entry.reason for entry in report.unanalysed] == [True]


def test_a_load_follows_a_flat_load_out_of_memory():
    code = "flat_load_dword v1, v[2:3]; {}; load v1; wait vm 0; wait ds 0; use v1"
    assert findings(code.format("wait ds 0"), "gfx942") == []
    assert verdicts(code.format("s_nop 0"), "gfx942") == [("wait-overwrite", "error", "s_waitcnt lgkmcnt(0)")]


@pytest.mark.parametrize(
    ("address", "instructions", "expected"),
    [(0xF00000, 32, []), (0xF00000, 8, ["wait-missing"]), (0x100, 32, ["wait-missing"])],
)
def test_clearing_a_register_from_beyond_lds(address, instructions, expected):
    code = f"v_mov_b32 v61, {address}; read v1;" + "v_mov_b32 v2, 0;" * instructions + "use v1"
    assert [found.rule for found in findings(code, "gfx90a")] == expected


def test_replay_sources():
    [(rule, severity, cure)] = verdicts("store v1; store v2; v_mov_b32 v1, 0", "gfx1250")
    assert (rule, severity, cure) == ("wait-replay-source", "warning", "s_wait_xcnt 0x1")
    for between in (
        cure,
        "s_wait_storecnt 1",
        "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 23, 1), 1",
        "s_getreg_b32 s4, hwreg(HW_REG_WAVE_MODE)",
        "s_set_vgpr_msb 0",
        "s_mov_b32 m0, 0; s_sendmsg sendmsg(MSG_INTERRUPT)",
        "load v3; wait vm 0",
        "s_load_b32 s4, s[0:1], 0",
        "load v1; wait vm 0",
    ):
        assert findings(f"store v1; store v2; {between}; v_mov_b32 v1, 0", "gfx1250") == [], between


def test_banks_tell_registers_apart():
    code = "s_set_vgpr_msb 0x40; read v1; s_set_vgpr_msb {}; use v1"
    assert findings(code.format(0), "gfx1250", next_free_vgpr=512) == []
    [found] = findings(code.format(1), "gfx1250", next_free_vgpr=512)
    assert found.details["registers"].startswith("v257")


def test_skipped_loads_do_not_count():
    code = "load v1; s_setvskip {}, 0; load v2; s_setvskip 0, 0; wait vm 1; use v1"
    assert findings(code.format(0), "gfx942") == []
    for skips in (1, "s0"):
        assert verdicts(code.format(skips), "gfx942") == [("wait-missing", "error", "s_waitcnt vmcnt(0)")]


@pytest.mark.parametrize(
    ("first", "second", "severity"),
    [
        ("s_cmp_eq_u32 s8, 0", "s_cmp_eq_u32 s8, 0", None),
        ("s_cmp_lt_u32 s8, 9", "s_cmpk_lt_u32 s8, 5", None),
        ("s_cmp_lt_u32 s8, 5", "s_cmp_lt_u32 s8, 9", "error"),
        ("s_cmp_lt_i32 s8, s9", "s_cmp_lt_i32 s8, s9", None),
        ("s_bitcmp1_b32 s8, 2", "s_and_b32 s9, s8, 4", None),
        ("s_bitcmp1_b32 s8, 2", "s_and_b32 s9, s8, 2", "error"),
        ("s_cmp_eq_u32 s8, 0", "s_add_u32 s8, s8, 1; s_cmp_eq_u32 s8, 0", "error"),
        ("s_cmp_eq_u32 s8, 0; s_cselect_b32 s9, 1, 0", "s_cmp_lg_u32 s9, 0", None),
    ],
)
def test_a_load_and_its_wait_under_related_conditions(first, second, severity):
    code = f"{first}; s_cbranch_scc1 a; load v1; a:; {second}; s_cbranch_scc1 b; wait vm 0; b:; use v1"
    assert [found.severity for found in findings(code, "gfx942")] == [severity] * bool(severity)


def test_branches_that_may_depend_on_each_other_give_a_warning():
    code = """load v1; s_cmp_eq_u32 s8, 0; s_cbranch_scc1 a; wait vm 0; a:
    s_brev_b32 s9, {}; s_cmp_lg_u32 s9, 0; s_cbranch_scc1 b; wait vm 0; b:; use v1"""
    assert [found.severity for found in findings(code.format("s8"), "gfx942")] == ["warning"]
    assert [found.severity for found in findings(code.format("s7"), "gfx942")] == ["error"]


def test_a_callee_is_judged_for_each_caller():
    code = f"load v1; {CALL}; wait vm 0; use v1; {CALL}; use v1; s_endpgm; f:; {RETURN}"
    assert findings(code, "gfx942") == []


BUFFER_COPY = "s_mov_b32 m0, {0}; buffer_load_dword v1, s[8:11], 0 offen lds"
COPIES = {
    "gfx803": (BUFFER_COPY, "wait vm"),
    "gfx90a": (BUFFER_COPY, "wait vm"),
    "gfx1030": (BUFFER_COPY, "wait vm"),
    "gfx950": ("s_mov_b32 m0, {0}; global_load_lds_dwordx4 v[2:3], off", "wait vm"),
    "gfx1250": ("v_add_nc_u32 v4, {0}, v61; global_load_async_to_lds_b32 v4, v[2:3], off", "s_wait_asynccnt"),
    "gfx1251": ("s_mov_b32 s9, {0}; tensor_load_to_lds s[8:11], s[16:23]", "s_wait_tensorcnt"),
}


@pytest.mark.parametrize("target", COPIES)
def test_copies_into_lds(target):
    copy, wait = COPIES[target]
    both = f"v_lshlrev_b32 v61, 2, v0; {copy.format(0)}; {copy.format(2048)}"
    assert findings(f"{both}; {wait} 1; read v5", target) == []
    assert findings(f"{both}; {wait} 0; ds_read_b32 v5, v61 offset:2048", target) == []
    for faulty in (
        f"{both}; {wait} 1; ds_read_b32 v5, v61 offset:2048",
        f"ds_write_b32 v0, v0; {both}; wait ds 0; read v5",
        f"{copy.format('s7')}; {barrier(target)}; read v5",
    ):
        assert [verdict[:2] for verdict in verdicts(faulty, target)] == [("wait-lds-dma", "error")], faulty


@pytest.mark.parametrize("target", TARGETS)
def test_lds_store_at_a_barrier(target):
    code = f"ds_write_b32 v0, v0; read v1; wait ds {{}}; {barrier(target)}"
    assert [verdict[:2] for verdict in verdicts(code.format(2), target)] == [
        ("wait-lds-store-at-barrier", "warning")
    ]
    assert findings(code.format(1), target) == findings(code.format(2), target, max_block=32) == []


def loads(count):
    return "".join(f"load v{64 + n};" for n in range(count)) + "wait vm 0; use v64"


def test_overflow():
    [found] = findings(loads(96), "gfx1100", next_free_vgpr=256)
    assert (found.rule, found.severity) == ("wait-counter-overflow", "warning")
    assert found.details == {"counter": "vmcnt", "peak": 96, "limit": 63}
    assert findings(loads(63), "gfx1100") == findings(loads(96), "gfx1201") == []


def test_other_overflows_are_opt_in():
    stores = "load v1; top:; store v2; s_cbranch_scc1 top; wait vm 0; use v1"
    assert findings(stores, "gfx942") == []
    [found] = findings(stores, "gfx942", ["wait-counter-full"])
    assert (found.severity, found.details["peak"]) == ("note", None)


def test_a_full_counter_stalls():
    code = "read v1;" + "read v2;" * 14 + "{}; use v1"
    assert findings(code.format("read v2"), "gfx942") == []
    assert verdicts(code.format(""), "gfx942") == [("wait-missing", "error", "s_waitcnt lgkmcnt(14)")]


@pytest.mark.parametrize("first", ["flat_load_dword v1, v[2:3]", "read v1"])
@pytest.mark.parametrize("later", ["flat_store_dword v[2:3], v0", "ds_write_b32 v0, v0"])
def test_flat_operations_help_to_fill_a_counter(first, later):
    def rules(count, around="{}"):
        text = around.format(f"{later}; wait vm 0;" * count)
        return [each.rule for each in findings(f"{first}; wait vm 0; {text} use v1", "gfx900")]

    assert rules(15) == []
    assert rules(14) == rules(15, "s_cmp_eq_u32 s0, 0; s_cbranch_scc1 on; {} on:;") == ["wait-missing"]
