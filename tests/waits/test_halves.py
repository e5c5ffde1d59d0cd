"""Loads of half of a VGPR. What may share a register without a wait is as in LLVM's SIInsertWaitcnts."""

import pytest
from support.waits import built, findings, verdicts

import wavetank
from wavetank import analysis
from wavetank.objects import CodeObject

LOW = "global_load_short_d16 v1, v[62:63], off"
HIGH = "global_load_short_d16_hi v1, v[62:63], off"
READS_LOW = "v_fma_mix_f32 v2, v1, 0, 0 op_sel_hi:[1,0,0]"
WRITES_LOW = "v_fma_mixlo_f16 v1, v0, v0, v0"
APART = ("gfx1100", "gfx1151", "gfx1201")


def rules(code, target):
    return [verdict[:2] for verdict in verdicts(code, target)]


@pytest.mark.parametrize("target", APART)
@pytest.mark.parametrize(
    "other",
    [LOW, "ds_read_u16_d16 v1, v61", "flat_load_short_d16 v1, v[2:3]", "ds_write_b16 v61, v1", READS_LOW],
)
def test_the_other_half_is_free(target, other):
    assert findings(f"{HIGH}; {other}; wait vm 0; wait ds 0; use v1", target) == []


@pytest.mark.parametrize("target", APART)
def test_the_same_half_is_not(target):
    for use in (READS_LOW, "ds_write_b16 v61, v1", "use v1"):
        [found] = findings(f"{LOW}; {use}", target)
        assert (found.rule, found.severity, found.details["registers"]) == ("wait-missing", "error", "v1.l")
    assert rules(f"{LOW}; {WRITES_LOW}", target) == [("wait-overwrite", "error")]
    assert rules(f"{LOW}; wait vm 0; load v1; {READS_LOW}", target) == [("wait-missing", "error")]


def test_each_half_has_its_own_count():
    code = f"{LOW}; {HIGH}; load v3; wait vm {{}}; {READS_LOW}"
    assert findings(code.format(2), "gfx1100") == []
    assert verdicts(code.format(3), "gfx1100") == [("wait-missing", "error", "s_waitcnt vmcnt(2)")]


@pytest.mark.parametrize("target", APART)
def test_an_alu_write_of_the_other_half_is_a_warning_and_hides_no_error(target):
    assert rules(f"{HIGH}; {WRITES_LOW}", target) == [("wait-other-half", "warning")]
    assert ("wait-missing", "error") in rules(f"{HIGH}; {WRITES_LOW}; use v1", target)


@pytest.mark.parametrize("target", ["gfx900", "gfx90a", "gfx1030"])
def test_older_targets_wait_for_whole_registers(target):
    assert rules(f"{HIGH}; ds_write_b16 v61, v1", target) == [("wait-missing", "error")]


def test_fix_waits_for_just_the_half():
    fixed = wavetank.fix(
        built(
            f"v_mov_b32 v61, 0; ds_read_u16_d16 v1, v61; ds_read_u16_d16_hi v1, v61; {READS_LOW}", "gfx1100"
        )
    )
    code = CodeObject(fixed.data)
    graph = analysis.graph(code, code.kernels["k"])
    waits = [graph.program.text(at) for at, each in graph if "wait" in each.opcode.traits]
    assert waits == ["s_waitcnt lgkmcnt(1)"]
