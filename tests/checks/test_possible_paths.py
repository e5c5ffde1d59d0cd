"""A fault on a path that no wave can take is no finding, in any rule. Its near miss still is."""

import pytest
from support.build import compile_text
from support.waits import built, findings

import wavetank

# Each is the condition under which the fault is skipped, in a form that always holds and one that need not.
GUARDS = {
    "constants": ("s_mov_b32 s9, 3; s_add_u32 s9, s9, {}; s_cmp_eq_u32 s9, 4; s_cbranch_scc1 on", "1", "2"),
    "some lane is on": ("{}; s_cbranch_execnz on", "s_nop 0", "v_cmpx_eq_u32 vcc, s2, v0"),
    "no lane is on": ("s_mov_b64 exec, {}; s_cbranch_execz on", "0", "1"),
    "a flag": ("s_mov_b64 s[8:9], {}; s_andn2_b64 vcc, exec, s[8:9]; s_cbranch_vccnz on", "0", "-1"),
    "two ranges": ("s_cmp_lt_u32 s2, 8; s_cbranch_scc1 on; s_cmp_gt_u32 s2, {}; s_cbranch_scc1 on", "7", "8"),
    "arithmetic": ("s_mul_i32 s9, s2, {}; s_bitcmp0_b32 s9, 0; s_cbranch_scc1 on", "6", "7"),
    "opposite lanes": (
        "v_cmp_eq_u32 vcc, s2, v0; s_cbranch_vccnz on; v_cmp_{}_u32 vcc, s2, v0; s_cbranch_vccnz on",
        "ne",
        "eq",
    ),
    "a constant through a loop": (
        "s_mov_b32 s9, {}; top:; s_sub_u32 s2, s2, 1; s_cbranch_scc0 top;"
        "s_cmp_eq_u32 s9, 0; s_cbranch_scc1 on",
        "0",
        "1",
    ),
    "parity through a loop": (
        "s_mov_b32 s9, s2; top:; s_sub_u32 s9, s9, {}; s_cmp_eq_u32 s9, 0; s_cbranch_scc0 top;"
        "s_bitcmp0_b32 s2, 0; s_cbranch_scc1 on",
        "2",
        "1",
    ),
}
FAULTS = {
    "wait-missing": "s_load_dword s10, s[0:1], 0; s_mov_b32 s11, s10",
    "register-not-set": "s_load_dword s10, s[20:21], 0",
    "kernarg-read-past-block": "s_load_dword s10, s[0:1], 4096",
    "isa-illegal-instruction": ".long 0xffffffff",
    "descriptor-scratch-not-enabled": "s_mov_b32 s10, 0; scratch_store_dword off, v0, s10",
    "hazard-trans-then-valu": "v_exp_f32 v1, v0; v_add_f32 v2, v1, v1",
}


def reported(data):
    return {(finding.rule, finding.severity) for finding in wavetank.check(data, jobs=1)}


@pytest.mark.parametrize("name", GUARDS)
def test_guards(name):
    guard, always, sometimes = GUARDS[name]
    for rule, fault in FAULTS.items():
        code = f"{guard}; {fault}; on:"
        assert reported(built(code.format(always), "gfx942")) == set(), rule
        assert reported(built(code.format(sometimes), "gfx942")) == {(rule, "error")}, rule


def test_a_dead_fault_does_not_hide_a_live_one():
    fault = FAULTS["descriptor-scratch-not-enabled"]
    code = f"s_cbranch_execnz on; {fault}; on:; s_mov_b32 s11, 0; scratch_store_dword off, v0, s11"
    [found] = wavetank.check(built(code, "gfx942"), jobs=1)
    assert found.instruction == "scratch_store_dword off, v0, s11"


def test_a_wait_that_only_a_wave_with_no_lanes_skips():
    code = "load v1; v_cmpx_eq_u32 vcc, s2, v0; s_cbranch_execz on; wait vm 0; on:; {}; use v1"
    assert findings(code.format("s_nop 0"), "gfx942") == []
    assert [found.severity for found in findings(code.format("s_mov_b64 exec, -1"), "gfx942")] == ["error"]


ATOMICS = """
typedef unsigned long long u64;
struct Counters { u64 *a[64]; };
#define LANE __builtin_amdgcn_workitem_id_x()
extern "C" __attribute__((global)) void uniform(Counters *c, u64 *old) {
  c->a[1] = nullptr;
  *old = __atomic_fetch_add(c->a[__builtin_amdgcn_workgroup_id_x()], 1ull, __ATOMIC_RELAXED);
}
extern "C" __attribute__((global)) void divergent(Counters *c, u64 *old, int n) {
  c->a[1] = nullptr;
  for (int i = 0; i < n; i++) {
    old[LANE] += __atomic_exchange_n(c->a[LANE], old[i], __ATOMIC_RELAXED);
    __atomic_compare_exchange_n(c->a[i], old, 2ull, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  }
}
__attribute__((device, noinline)) u64 bump(u64 *p) { return __atomic_fetch_or(p, 1ull, __ATOMIC_RELAXED); }
extern "C" __attribute__((global)) void called(u64 *old) { old[LANE] = bump(old + 64); }
"""


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201", "gfx1250"])
def test_the_private_arm_of_a_flat_atomic_is_dead_without_scratch(target):
    assert reported(compile_text(ATOMICS, ".hip", target, "-O2")) == set()
