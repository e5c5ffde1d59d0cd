"""Static rules in a run: a launch fails with the same finding when, and only when, a wave takes the path."""

import random
from dataclasses import replace

import numpy as np
import pytest
from support.build import assemble_kernel
from support.containers import without_program_headers
from support.examples import with_descriptor
from support.waits import built, compiled, findings_in

import wavetank
from wavetank.findings import RULES, baseline
from wavetank.objects import CodeObject
from wavetank.sanitizers.static.preparation import prepare

# s8 is the kernel's second argument; v[62:63] points to its first, and v61 into LDS.
START = """s_load_dwordx2 s[4:5], s[0:1], 0; s_load_dword s8, s[0:1], 8; wait km 0
v_mov_b32 v62, s4; v_mov_b32 v63, s5; v_mov_b32 v61, 0; s_mov_b32 m0, -1; s_nop 7; """


def kernel_of(body, target, checks="default", **options):
    data = built(START + body, target, args=("ptr", "u32"), **options)
    return CodeObject(data), wavetank.Device(target, threads=1, checks=checks).load(data)["k"]


def failure(kernel, value, grid=1, block=64):
    try:
        kernel(grid, block, [np.zeros(1024, np.uint32), value])
    except wavetank.KernelError as error:
        return error.findings[0]
    return None


def errors(code):
    return [finding for finding in wavetank.check(code.data) if finding.severity == "error"]


def unless(bit, body, label="on"):
    return f"s_bitcmp1_b32 s8, {bit}; s_cbranch_scc1 {label}; {body}; {label}:;"


MFMA = "v_mfma_f32_4x4x1_16b_f32 v[4:7], v1, v2, 0"
PATHS = {
    "skipped wait": ("gfx1100", f"load v1; {unless(0, 'wait vm 0')} use v1", "wait-missing", 1),
    "skipped load": ("gfx1201", f"{unless(0, 'load v1')} use v1", "wait-missing", 0),
    "skipped use": ("gfx803", unless(0, "read v1; use v1"), "wait-missing", 0),
    "vskip": (
        "gfx942",
        "load v1; s_setvskip s8, 0; load v2; s_setvskip 0, 0; wait vm 1; use v1",
        "wait-missing",
        1,
    ),
    "second time round": (
        "gfx1250",
        "top:; use v1; read v1; s_sub_u32 s8, s8, 1; s_cbranch_scc0 top",
        "wait-missing",
        1,
    ),
    "copy": (
        "gfx942",
        f"s_mov_b32 m0, 0; s_nop 0; global_load_lds_dword v[62:63], off; {unless(0, 'wait vm 0')} read v1",
        "wait-lds-dma",
        1,
    ),
    "hazard over a branch": ("gfx942", f"{MFMA}; {unless(0, 's_endpgm')} use v4", "hazard-", 1),
    "skipped trigger": ("gfx942", f"{unless(0, MFMA)} use v4", "hazard-", 0),
    "unset register": ("gfx1030", unless(0, "s_load_dword s9, s[20:21], 0"), "register-not-set", 0),
    "into an instruction": (
        "gfx1030",
        "s_bitcmp1_b32 s8, 0; s_cbranch_scc1 1; s_mov_b32 s9, 0xbf800001",
        "isa-branch-into-instruction",
        1,
    ),
}


@pytest.mark.parametrize("name", PATHS)
def test_only_the_faulty_path_fails(name):
    target, body, rule, faulty = PATHS[name]
    code, kernel = kernel_of(body, target)
    assert failure(kernel, 1 - faulty, grid=40) is None
    found = failure(kernel, faulty)
    assert found.rule.startswith(rule)
    assert [replace(found, file=None, count=1)] == [replace(each, file=None) for each in errors(code)]
    assert failure(kernel, 1 - faulty) is None


def test_each_short_path_to_a_hazard_fails():
    body = """s_bitcmp1_b32 s8, 0; v_readfirstlane_b32 s4, v62; s_cbranch_scc1 on; s_nop {}
    on:; global_load_dword v1, v61, s[4:5]"""
    _, kernel = kernel_of(body.format(0), "gfx942")
    assert failure(kernel, 0).rule == failure(kernel, 1).rule
    _, kernel = kernel_of(body.format(3), "gfx942")
    assert failure(kernel, 0) is None and failure(kernel, 1)


@pytest.mark.parametrize("name", ["hazard-partial-forwarding", "hazard-mask-write"])
def test_hazards_of_three_instructions(name):
    example = RULES[name].faulty
    _, kernel = kernel_of(example.code, example.target, wave_size=example.wave_size)
    assert failure(kernel, 0).rule == name


def met(kernel, value):
    """The rule and severity of all that a launch reports."""
    try:
        findings = kernel(1, 64, [np.zeros(1024, np.uint32), value]).findings
    except wavetank.KernelError as error:
        findings = error.findings
    assert not any("unless" in finding.message for finding in findings)
    return [(finding.rule, finding.severity) for finding in findings]


# Both branches are taken if s8 is 1, though `check` does not follow s_brev_b32.
DOUBTFUL = """load v1; s_cmp_lt_u32 s8, 2; s_cbranch_scc1 a; wait vm 0; a:
s_brev_b32 s9, s8; s_cmp_lg_u32 s9, 0; s_cbranch_scc1 b; wait vm 0; b:; use v1"""
DOUBTFUL_PLACE = """s_cmp_lt_u32 s8, 2; s_cbranch_scc0 on; s_brev_b32 s9, s8; s_cmp_lg_u32 s9, 0
s_cbranch_scc0 on; s_load_dword s9, s[0:1], 4096; on:"""
OTHER_LANES = "s_mov_b64 exec, 1; load v1; s_lshl_b64 exec, 1, s8; v_mov_b32 v1, 0"


@pytest.mark.parametrize(
    ("body", "rule", "sound", "faulty"),
    [
        (DOUBTFUL, "wait-missing", 0, 1),
        (DOUBTFUL_PLACE, "kernarg-read-past-block", 0, 1),
        (OTHER_LANES, "wait-overwrite", 40, 0),
    ],
)
def test_a_run_settles_a_doubt_either_way(body, rule, sound, faulty):
    code, kernel = kernel_of(body, "gfx942")
    assert [(each.rule, each.severity) for each in wavetank.check(code.data)] == [(rule, "warning")]
    assert met(kernel, sound) == []
    assert met(kernel, faulty)[0] == (rule, "error")


def test_a_use_with_no_lanes_is_no_fault_and_hides_none():
    body = f"load v1; s_mov_b32 exec_hi, 0; s_and_b32 exec_lo, s8, 2; use v1; {unless(0, 's_endpgm')}"
    _, kernel = kernel_of(body + "s_mov_b64 exec, -1; use v1", "gfx942")
    assert met(kernel, 0) == []
    assert met(kernel, 1) == met(kernel, 2) == met(kernel, 3) == [("wait-missing", "error")]


def test_a_warning_is_reported_only_by_a_wave_that_meets_it():
    _, kernel = kernel_of(f"ds_write_b32 v61, v0; {unless(0, 'wait ds 0')} s_barrier", "gfx942")
    assert met(kernel, 0) == []
    assert met(kernel, 1) == [("wait-lds-store-at-barrier", "warning")]


def test_a_run_keeps_quiet_about_what_does_no_harm():
    data = with_descriptor(built("", "gfx1100", args=("ptr", "u32")), granulated_workitem_vgpr_count=0)
    rule = "metadata-register-count-mismatch"
    assert [finding.rule for finding in wavetank.check(data)] == [rule]
    assert met(wavetank.Device("gfx1100").load(data)["k"], 0) == []
    assert met(wavetank.Device("gfx1100", select=[rule]).load(data)["k"], 0) == [(rule, "warning")]
    assert met(wavetank.Device("gfx1100", deny=["warnings"]).load(data)["k"], 0) == [(rule, "error")]


def test_wait_findings_follow_the_policy(tmp_path):
    file, known = tmp_path / "k.hsaco", tmp_path / "known.json"

    def launch(**policy):
        return met(wavetank.Device("gfx942", threads=1, **policy).load(file)["k"], 1)

    file.write_bytes(built(START + DOUBTFUL, "gfx942", args=("ptr", "u32")))
    assert launch(ignore=["wait-missing"]) == launch(select=["hazard"]) == []
    assert launch(ignore=["warnings"]) == [("wait-missing", "error")]
    known.write_bytes(baseline.encode(wavetank.check(file), known))
    assert launch(baseline=known) == []

    file.write_bytes(built(f"{START}{DOUBTFUL}; read v2; use v2", "gfx942", args=("ptr", "u32")))
    assert launch(baseline=known) == [("wait-missing", "error")]


def test_bounds_checks_look_for_none_of_it():
    _, kernel = kernel_of("load v1; use v1", "gfx942", "bounds")
    assert failure(kernel, 0) is None


def test_faults_that_follow_each_other_share_a_slot():
    faults = "".join(
        f"s_cmp_lg_u32 s8, {n}; s_cbranch_scc1 on{n}; read v{n}; on{n}:; use v{n}; wait ds 0;"
        for n in range(1, 7)
    )
    _, kernel = kernel_of(faults, "gfx1100")
    assert met(kernel, 0) == []
    assert [failure(kernel, n).details["registers"] for n in range(1, 7)] == [f"v{n}" for n in range(1, 7)]


def test_faults_in_flight_together_are_told_apart():
    uses = "".join(unless(n, f"use v{n}; s_endpgm", f"on{n}") for n in (1, 2, 3))
    _, kernel = kernel_of(f"read v1; read v2; read v3; {uses}", "gfx1100")
    assert met(kernel, 0b1110) == []
    found = failure(kernel, 0b0110)
    assert (found.severity, found.details["registers"]) == ("error", "v3")


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_sound_kernels_get_no_probes(target):
    gpu = wavetank.Device(target)
    for kernel in gpu.load(bytes(compiled(target).data)).values():
        prepared = prepare(kernel.loaded, gpu.model)
        assert (prepared.probes, prepared.refusals) == ([], [])


@pytest.mark.parametrize(
    ("checks", "expected"), [("default", ["descriptor-user-sgpr-count"]), ("bounds", [])]
)
def test_descriptor_errors_fail_every_launch(checks, expected):
    data = with_descriptor(assemble_kernel("", "gfx942"), user_sgpr_count=1)
    gpu = wavetank.Device("gfx942", checks=checks)
    assert [finding.rule for finding in gpu.engine.review(gpu.load(data)["k"].loaded)] == expected


def test_what_the_loader_refuses_never_launches():
    data = without_program_headers(assemble_kernel("", "gfx942"))
    with pytest.raises(wavetank.KernelError) as caught:
        wavetank.Device("gfx942", checks="bounds").load(data)["k"](1, 64, [None])
    assert "elf-no-program-headers" in [finding.rule for finding in caught.value.findings]


def random_steps(rng, depth=0):
    """Statements as tuples. Conditions are three bits of the argument, so that branches are correlated."""
    steps = []
    for _ in range(rng.randint(1, 3) if depth else 9):
        kind = rng.choice(["load", "read", "use", "wait", "wait", "store"] + ["if", "if"] * (depth < 2))
        if kind == "if":
            steps.append((kind, rng.randrange(3), rng.randrange(2), random_steps(rng, depth + 1)))
        elif kind == "wait":
            steps.append((kind, rng.choice(["vm", "ds"]), rng.choice([0, 0, 1])))
        else:
            register = {"load": rng.choice("12"), "read": rng.choice("34"), "store": "9"}.get(
                kind, rng.choice("1234")
            )
            steps.append((kind, f"v{register}"))
    return steps


def spelt(steps, path="l"):
    lines = []
    for n, (kind, *rest) in enumerate(steps):
        if kind == "if":
            bit, value, inner = rest
            label = f"{path}_{n}"
            lines.append(
                f"s_bitcmp{value}_b32 s8, {bit}; s_cbranch_scc0 {label}; {spelt(inner, label)}; {label}:"
            )
        else:
            lines.append(" ".join(map(str, (kind, *rest))))
    return ";".join(lines)


def goes_wrong(steps, argument, flying, stores_count):
    """Follows one path, with each operation finishing as late as the manuals allow."""
    for kind, *rest in steps:
        if kind == "if":
            if argument >> rest[0] & 1 == rest[1] and goes_wrong(rest[2], argument, flying, stores_count):
                return True
        elif kind == "wait":
            del flying[rest[0]][rest[1] :]
        elif kind == "use":
            if rest[0] in flying["vm"] + flying["ds"]:
                return True
        elif kind != "store" or stores_count:
            flying["ds" if kind == "read" else "vm"].insert(0, rest[0])
    return False


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_against_a_simulation(seed):
    target = ("gfx942", "gfx1100")[seed % 2]
    steps = random_steps(random.Random(seed))
    twice = f"s_mov_b32 s9, 1; top:; {spelt(steps)}; s_sub_u32 s9, s9, 1; s_cbranch_scc0 top"
    code, kernel = kernel_of(twice, target)
    expected = [goes_wrong(steps * 2, n, {"vm": [], "ds": []}, target == "gfx942") for n in range(8)]
    assert [failure(kernel, n) is not None for n in range(8)] == expected
    found = findings_in(code, "k")
    assert found if any(expected) else not any(finding.severity == "error" for finding in found)
