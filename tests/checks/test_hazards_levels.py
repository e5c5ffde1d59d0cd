"""How the producer of a kernel, the device and the path that ran decide what is said of a hazard."""

import numpy as np
import pytest
from support.build import assembly_text, compile_text
from support.examples import with_metadata

import wavetank

FROM_LLVM = {".sgpr_spill_count": "0", ".uses_dynamic_stack": "false"}
FROM_TENSILE = {".sgpr_spill_count": "0", ".uses_dynamic_stack": None}
SELECT = "v_cmp_eq_u32 vcc, 0, v0; v_cndmask_b32 v2, 0, v0, vcc"
CLAUSE = "s_load_dword s4, s[0:1], 0; s_load_dwordx2 s[0:1], s[0:1], 0; s_waitcnt 0"


def built(text, target, metadata=None, **options):
    source = assembly_text(text.replace("; ", "\n"), target, args=("ptr", "u32"), **options)
    return compile_text(with_metadata(source, metadata or {}), ".s", target)


def hazards_in(findings):
    return [finding for finding in findings if finding.rule.startswith("hazard-")]


def levels(findings):
    return [(finding.rule.removeprefix("hazard-"), finding.severity) for finding in hazards_in(findings)]


def launcher(data, target, **options):
    kernel = wavetank.Device(target, threads=1, **options).load(data)["k"]

    def launch(value):
        try:
            return hazards_in(kernel(1, 64, [np.zeros(1, "u4"), value]).findings)
        except wavetank.KernelError as error:
            return hazards_in(error.findings)

    return launch


@pytest.mark.parametrize("metadata", [{}, FROM_TENSILE])
def test_an_idiom_of_assembly_is_reported_only_on_request(metadata):
    data = built(SELECT, "gfx942", metadata=metadata)
    assert levels(wavetank.check(data)) == []
    (note,) = wavetank.check(data, select=["hazard-tolerated"])
    assert (note.severity, note.details["rule"]) == ("note", "hazard-valu-sgpr-then-select")


def test_the_same_idiom_in_compiled_code_is_blamed_on_inline_assembly():
    (finding,) = hazards_in(wavetank.check(built(SELECT, "gfx942", metadata=FROM_LLVM)))
    assert finding.severity == "warning"
    assert "inline assembly" in finding.help


@pytest.mark.parametrize(
    ("device", "expected"), [("gfx90a:xnack+", ["error"]), ("gfx90a:xnack-", []), (None, ["warning"])]
)
def test_the_device_settles_whether_a_clause_can_be_replayed(device, expected):
    data = built(CLAUSE, "gfx90a", metadata=FROM_LLVM)
    assert [finding.severity for finding in hazards_in(wavetank.check(data, device=device))] == expected
    ran = launcher(data, device or "gfx90a")(0)
    assert [finding.severity for finding in ran] == (expected if device else [])


def test_copies_that_llvm_counts_as_valu_instructions_are_its_fault():
    wmma = "v_wmma_f32_16x16x32_f16 v[8:15], v[16:23], v[16:23], 0"
    copy = "global_load_async_to_lds_b128 v0, v[2:3], off"
    text = f"{wmma}; {copy}; {copy}; v_nop; {{}}; v_mov_b32 v1, v8"

    (finding,) = hazards_in(wavetank.check(built(text.format("v_nop"), "gfx1250", metadata=FROM_LLVM)))
    assert (finding.rule, finding.severity) == ("hazard-wmma-coexecution", "warning")
    assert "compiler's fault" in finding.help
    assert "TRITON_HIP_USE_ASYNC_COPY=0" in finding.help
    for data in (
        built(text.format("s_nop 0"), "gfx1250", metadata=FROM_LLVM),
        built(text.format("v_nop"), "gfx1250"),
    ):
        assert levels(wavetank.check(data)) == [("wmma-coexecution", "error")]


def test_a_run_watches_each_write_that_can_reach_a_store():
    text = (
        "s_load_b32 s8, s[0:1], 8; s_wait_kmcnt 0; v_mov_b32 v2, 0; s_setreg_imm32_b32 hwreg(26, 0, 2), 2; "
        "s_bitcmp1_b32 s8, 0; s_cbranch_scc0 a; v_mov_b32 v1, 1; s_branch store; a:; "
        "s_bitcmp1_b32 s8, 1; s_cbranch_scc0 b; v_mov_b32 v1, 2; s_branch store; b:; "
        "v_mov_b32 v1, 3; s_wait_alu depctr_va_vdst(0); store:; ds_store_b32 v2, v1"
    )
    launch = launcher(built(text, "gfx1201", lds=4), "gfx1201")
    early = [("expert-valu-then-memory", "error")]
    assert [levels(launch(value)) for value in (0, 1, 2)] == [[], early, early]


def test_a_run_watches_each_read_that_can_prime_an_sgpr():
    text = (
        "s_load_b32 s8, s[0:1], 8; s_wait_kmcnt 0; "
        "s_bitcmp1_b32 s8, 0; s_cbranch_scc0 a; v_mov_b32 v1, s1; a:; "
        "s_bitcmp1_b32 s8, 1; s_cbranch_scc0 b; v_mov_b32 v1, s1; b:; s_mov_b32 s0, 7; s_mov_b32 s4, s0"
    )
    launch = launcher(built(text, "gfx1201"), "gfx1201")
    unguarded = [("salu-sgpr-unguarded", "error")]
    assert [levels(launch(value)) for value in (0, 1, 2)] == [[], unguarded, unguarded]
