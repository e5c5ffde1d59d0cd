"""Faults in files, descriptors, registers, arguments and control flow, with sound twins, on every family."""

from dataclasses import replace

import pytest
from support.build import as_target, assembly_text, compile_text
from support.containers import without_program_headers, without_section_headers
from support.examples import build, put, with_descriptor, with_descriptor_bit, with_metadata, without_section

import wavetank
from wavetank import checks
from wavetank.findings import RULES, Example
from wavetank.objects import CodeObject

FAMILIES = [
    "gfx803",
    "gfx900",
    "gfx908",
    "gfx90a",
    "gfx942",
    "gfx950",
    "gfx1030",
    "gfx1151",
    "gfx1201",
    "gfx1250",
]
BOTH_WAVE_SIZES = ["gfx1030", "gfx1151", "gfx1201"]
every_family = pytest.mark.parametrize("target", FAMILIES)

SAXPY = """
__kernel void k(float a, __global const float *x, __global float *y, int n) {
  int i = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x();
  if (i < n) y[i] += a * x[i];
}
"""


def found(data, **options):
    return {(finding.rule, finding.severity) for finding in wavetank.check(data, **options)}


def errors(data, **options):
    return {rule for rule, severity in found(data, **options) if severity == "error"}


def asm(code, target, **fields):
    return build(Example(code, target, **fields))


def saxpy(target):
    return compile_text(SAXPY, ".cl", target, "-mcode-object-version=6")


def load(target, dwords=1):
    """A scalar load's mnemonic."""
    if as_target(target).has("gfx11-insts"):
        return f"s_load_b{32 * dwords}"
    return "s_load_dword" + (f"x{dwords}" if dwords > 1 else "")


@every_family
def test_compiled_code_is_quiet(target):
    result = wavetank.check(saxpy(target))
    assert (result, result.kernels, result.unanalysed) == ([], 1, [])


@every_family
def test_what_the_loader_refuses(target):
    sound = saxpy(target)
    mach = CodeObject(sound).elf.header.flags
    assert errors(without_program_headers(sound)) == {"elf-no-program-headers"}
    assert errors(without_section_headers(sound)) == {"elf-damaged"}
    assert errors(sound[:-100]) >= {"elf-damaged"}
    assert errors(sound[:40]) == {"elf-damaged"}
    assert errors(put(sound, 8, "B", 9)) == {"elf-version-unknown"}
    assert "elf-version-unknown" in errors(put(sound, 8, "B", 0))
    assert errors(put(sound, 18, "H", 62)) == {"elf-header-invalid"}
    assert errors(put(sound, 48, "I", mach | 0xFF)) == {"elf-machine-unknown"}
    assert errors(sound, device="gfx906") == {"elf-target-mismatch"}
    assert errors(sound, rocm="6.1") == {"elf-too-new-for-runtime"}
    assert errors(sound, rocm="7.2", device=target) == set()


@every_family
def test_descriptor_faults(target):
    sound = saxpy(target)
    fields = CodeObject(sound).kernels["k"].descriptor
    offset = fields["kernel_code_entry_byte_offset"]
    moved_ids = {"system_sgpr_workgroup_id_x": 0, "system_vgpr_workitem_id": 3, "exception_address_watch": 1}
    for changes, rule in [
        (moved_ids, "descriptor-id-enables-misplaced"),
        ({"user_sgpr_count": 1}, "descriptor-user-sgpr-count"),
        ({"kernel_code_entry_byte_offset": offset + 4}, "descriptor-entry-misaligned"),
        ({"kernel_code_entry_byte_offset": offset + (1 << 20)}, "descriptor-entry-outside-code"),
        ({"group_segment_fixed_size": 64}, "metadata-size-mismatch"),
        ({"private_segment_fixed_size": 64}, "metadata-size-mismatch"),
        ({"kernarg_size": 8}, "metadata-size-mismatch"),
    ]:
        assert rule in errors(with_descriptor(sound, **changes)), changes
    assert found(with_descriptor(sound, kernarg_size=0)) == set()
    assert found(with_descriptor_bit(sound, 30 * 8)) == {("descriptor-reserved-bits", "warning")}
    old_flag = wavetank.check(with_descriptor_bit(sound, 56 * 8 + 19))[0]
    assert (old_flag.severity, old_flag.rule.split("-")[0]) == ("error", "descriptor")
    assert "is_ptr64" in old_flag.help


@pytest.mark.parametrize("target", [*BOTH_WAVE_SIZES, "gfx1250"])
def test_the_missing_wave32_bit_is_named_first(target):
    first, *others = wavetank.check(with_descriptor(saxpy(target), wavefront_size32=0))
    assert (first.rule, first.severity) == ("descriptor-wave-size-mismatch", "error")
    assert others == []


@pytest.mark.parametrize("target", BOTH_WAVE_SIZES)
def test_the_code_decides_between_descriptor_and_metadata(target):
    rule = "descriptor-wave-size-mismatch"
    wave32, wave64 = "s_and_saveexec_b32 s4, 1", "s_and_saveexec_b64 s[4:5], 1"
    say = lambda size: {"metadata": {".wavefront_size": str(size)}}  # noqa: E731
    assert found(asm(wave64, target, wave_size=64)) == set()
    assert found(asm(wave32, target, wave_size=64)) == {(rule, "error")}
    assert errors(asm(wave64, target, **say(64))) == {rule}
    assert found(asm(wave32, target, **say(64))) == {(rule, "warning")}
    assert found(asm(wave64, target, wave_size=64, **say(32))) == {(rule, "warning")}


CALL = """
  s_getpc_b64 s[4:5]
  s_add_u32 s4, s4, callee@rel32@lo+4
  s_addc_u32 s5, s5, callee@rel32@hi+12
  s_swappc_b64 s[30:31], s[4:5]
  s_endpgm
callee:
  v_mov_b32 v40, 0
  s_setpc_b64 s[30:31]
"""


@every_family
@pytest.mark.parametrize("code", ["v_mov_b32 v40, 0", "v_lshlrev_b64 v[32:33], 0, 0", CALL])
def test_registers_beyond_the_allocation(target, code):
    few, enough = (asm(code, target, directives={"next_free_vgpr": count}) for count in (32, 48))
    assert ("register-not-allocated" in errors(few), "register-not-allocated" in errors(enough)) == (
        True,
        False,
    )


def test_a_tuple_that_starts_inside_the_allocation():
    (finding,) = wavetank.check(asm("ds_load_b128 v[6:9], v0", "gfx1100", directives={"next_free_vgpr": 8}))
    assert (finding.rule, finding.details["needed"]) == ("register-not-allocated", 10)


@pytest.mark.parametrize("target", ["gfx908", "gfx90a", "gfx942"])
def test_agprs_count(target):
    code = "v_accvgpr_write_b32 a40, 0"
    assert errors(asm(code, target, directives={"next_free_vgpr": 16})) == {"register-not-allocated"}
    assert found(asm(code, target)) == set()


def test_vgprs_over_the_agprs_matter_only_if_those_are_in_use():
    assert found(asm("v_mov_b32 v70, 0", "gfx942")) == {("register-not-allocated", "warning")}
    assert errors(asm("v_mov_b32 v70, 0\nv_accvgpr_write_b32 a6, 0", "gfx942")) == {"register-not-allocated"}


def test_vgpr_banks_count():
    assert errors(asm("s_set_vgpr_msb 0x40\nv_mov_b32 v1, 0", "gfx1250")) == {"register-not-allocated"}


@pytest.mark.parametrize("target", FAMILIES)
def test_sgprs_are_allocated_only_before_gfx10(target):
    expected = set() if as_target(target).has("gfx10-insts") else {"register-not-allocated"}
    assert errors(asm("s_mov_b32 s40, 0", target, directives={"next_free_sgpr": 8})) == expected


@pytest.mark.parametrize("target", FAMILIES[:-2])
def test_a_workgroup_id_that_is_turned_off(target):
    (finding, *_) = wavetank.check(with_descriptor(saxpy(target), system_sgpr_workgroup_id_x=0))
    assert (finding.rule, finding.severity) == ("register-not-set", "error")
    assert "system_sgpr_workgroup_id_x" in finding.help
    assert finding.source.line == 4


@pytest.mark.parametrize("target", FAMILIES[:-2])
def test_any_read_of_a_workgroup_id_that_is_turned_off(target):
    off = {"system_sgpr_workgroup_id_x": 0}
    assert errors(asm("s_cmp_eq_u32 s2, 0", target, directives=off)) == {"register-not-set"}
    assert errors(asm("s_mov_b32 s2, 1\ns_cmp_eq_u32 s2, 0", target, directives=off)) == set()
    assert errors(asm("s_cmp_eq_u32 s2, 0", target)) == set()


@pytest.mark.parametrize("target", FAMILIES[:-2])
def test_a_lone_id_enable_in_the_wrong_bit(target):
    moved = {"system_sgpr_workgroup_id_x": 0, "system_vgpr_workitem_id": 1}
    assert "descriptor-id-enables-misplaced" in errors(with_descriptor(saxpy(target), **moved))
    assert errors(asm("", target, directives=moved)) == set()


@pytest.mark.parametrize(("second", "severity"), [(12, "warning"), (16, "error")])
def test_misaligned_pointers_work_only_if_all_are_packed(second, severity):
    kinds = ((0, 4, "by_value"), (4, 8, "global_buffer"), (second, 8, "global_buffer"))
    slots = ", ".join(f"{{.offset: {at}, .size: {size}, .value_kind: {kind}}}" for at, size, kind in kinds)
    data = asm("", "gfx942", args=("ptr",) * 3, metadata={".args": f"[{slots}]"})
    assert found(data) == {("kernarg-argument-misaligned", severity)}


@pytest.mark.parametrize("target", FAMILIES[-2:])
def test_workgroup_ids_are_not_in_sgprs_from_gfx12(target):
    store = "s_load_b64 s[4:5], s[0:1], 0\nv_mov_b32 v1, {}\ns_wait_kmcnt 0\nglobal_store_b32 v0, v1, s[4:5]"
    assert "ttmp9" in wavetank.check(asm(store.format("s2"), target))[0].help
    assert errors(asm(store.format("ttmp7"), target)) == {"register-not-set"}
    assert errors(asm(store.format("ttmp9"), target)) == set()


@every_family
def test_a_dispatch_pointer_that_is_not_enabled(target):
    code = f"{load(target)} s8, s[0:1], 4\n{load(target, 2)} s[10:11], s[2:3], 0"
    assert errors(asm(code, target)) == {"register-not-set"}
    assert errors(asm(code, target, directives={"user_sgpr_dispatch_ptr": 1})) == set()


def test_ids_are_not_a_pointer():
    both_ids = {"system_sgpr_workgroup_id_y": 1}
    assert errors(asm("s_load_dword s8, s[2:3], 0", "gfx942", directives=both_ids)) == {"register-not-set"}


@pytest.mark.parametrize(
    "code",
    [
        "v_writelane_b32 v9, s30, 0\nv_add_f32 v1, v5, v6",  # saved, or computed and never used
        "v_mad_u64_u32 v[2:3], s[4:5], v0, 4, v[0:1]\nds_read_b32 v4, v2",  # an undefined high half
        "v_lshl_or_b32 v1, v7, 16, v0\nv_and_b32 v1, 0xffff, v1\nds_read_b32 v4, v1",  # an undefined 16 bits
        "s_cmp_eq_u32 s2, 0\ns_cbranch_scc1 skip\nv_mov_b32 v1, 0\nskip:\nds_read_b32 v4, v1",  # one path
        "again:\ns_cbranch_scc0 first\nds_read_b32 v4, v1\nfirst:\nv_mov_b32 v1, 0\ns_cbranch_scc1 again",
        # Set for some lanes, undefined for the others, and used only in the former.
        "v_mov_b32 v1, 0\ns_and_saveexec_b64 s[4:5], 1\nv_mov_b32 v1, s9\ns_xor_b64 exec, exec, s[4:5]\n"
        "ds_read_b32 v4, v1",
    ],
)
def test_harmless_reads_of_undefined_registers(code):
    assert found(asm(code, "gfx942"), select="register") == set()


@every_family
def test_loads_past_the_kernarg_block(target):
    moved = f"s_add_u32 s4, s0, {{}}\ns_addc_u32 s5, s1, 0\n{load(target)} s8, s[4:5], 4"
    in_register = f"s_mov_b32 s4, {{}}\n{load(target)} s8, s[0:1], s4"
    for code, past, inside in [
        (f"{load(target, 4)} s[8:11], s[0:1], {{}}", 16, 8),
        (moved, 12, 4),
        (in_register, 16, 8),
    ]:
        args = {"args": ("ptr", "u32")}
        assert errors(asm(code.format(past), target, **args)) == {"kernarg-read-past-block"}
        assert found(asm(code.format(inside), target, **args)) == set()


def test_a_register_that_no_longer_holds_the_kernarg_pointer():
    code = "s_cbranch_scc1 same\ns_load_dwordx2 s[0:1], s[0:1], 0\ns_waitcnt 0\n"
    code += "same:\ns_load_dword s4, s[0:1], 64"
    assert found(asm(code, "gfx942")) == set()


@pytest.mark.parametrize(
    ("offset", "expected"), [(1, set()), (4, set()), (6, {"kernarg-argument-misaligned"})]
)
def test_a_by_value_argument_may_be_a_packed_struct(offset, expected):
    slots = [f"{{.offset: {at}, .size: {size}, .value_kind: by_value}}" for at, size in ((0, 1), (offset, 4))]
    assert (
        errors(asm("", "gfx942", args=("ptr", "ptr"), metadata={".args": f"[{', '.join(slots)}]"}))
        == expected
    )


@every_family
def test_control_flow_that_leaves_the_instructions(target):
    assert errors(asm("s_cbranch_scc1 over\n.long 0xffffffff\nover:", target)) == {"isa-illegal-instruction"}
    assert found(asm("s_endpgm\n.long 0xffffffff", target)) == set()
    assert errors(asm("s_cbranch_scc1 1\ns_mov_b32 s4, 0x12345678", target)) == {
        "isa-branch-into-instruction"
    }
    assert errors(asm("s_branch -2000", target)) == {"isa-jump-outside-code"}
    for body in ("s_nop 0", "s_cbranch_scc1 late\ns_endpgm\nlate:\ns_nop 0"):
        unfinished = assembly_text(body, target).replace("  s_endpgm\n.L", ".L")
        assert errors(compile_text(unfinished, ".s", target)) == {"isa-jump-outside-code"}


def test_an_instruction_of_a_related_chip_is_named():
    data = asm("v_mfma_f32_16x16x32_f16 v[0:3], v[4:7], v[8:11], 0", "gfx950")
    flags = CodeObject(data).elf.header.flags & ~0xFF | as_target("gfx942").mach
    (finding,) = wavetank.check(put(data, 48, "I", flags), select="isa")
    assert "v_mfma_f32_16x16x32_f16 on gfx950" in finding.help


def test_an_undefined_symbol_is_an_error_only_where_a_kernel_uses_it():
    use = """
      s_getpc_b64 s[4:5]
      s_add_u32 s4, s4, table@gotpcrel32@lo+4
      s_addc_u32 s5, s5, table@gotpcrel32@hi+12
      s_load_dwordx2 s[4:5], s[4:5], 0
    """
    assert errors(asm(use, "gfx942")) == {"elf-symbol-undefined"}
    assert found(asm(f"s_endpgm\n{use}", "gfx942")) == {("elf-symbol-undefined", "warning")}


def test_an_unknown_jump_is_listed_as_unanalysed():
    result = wavetank.check(
        asm("s_load_dwordx2 s[4:5], s[0:1], 0\ns_waitcnt 0\ns_setpc_b64 s[4:5]", "gfx942")
    )
    assert result == []
    assert [(entry.kernel, entry.address is not None) for entry in result.unanalysed] == [("k", True)]


@pytest.mark.parametrize(("target", "expected"), [("gfx908", set()), ("gfx90a", {"isa-register-misaligned"})])
def test_vgpr_tuples_are_aligned_only_on_some_chips(target, expected):
    assert errors(asm(".long 0xd28f0001, 0x10080  // v_lshlrev_b64 v[1:2], 0, 0", target)) == expected


@pytest.mark.parametrize(
    ("target", "vgprs", "fits"),
    [("gfx900", 68, 64), ("gfx942", 132, 128), ("gfx1030", 136, 128), ("gfx1250", 144, 128)],
)
def test_the_largest_declared_workgroup_must_fit(target, vgprs, fits):
    def kernel(count):
        mode = {"workgroup_processor_mode": 0} if target == "gfx1030" else {}
        return asm("", target, directives={"next_free_vgpr": count // (2 if mode else 1), **mode})

    assert errors(kernel(vgprs)) == {"launch-registers-exceeded"}
    assert errors(kernel(fits)) == set()


def test_a_young_compilers_first_object_gets_all_its_faults_at_once():
    code = "s_load_b64 s[4:5], s[0:1], 0\ns_and_saveexec_b32 s6, 1\nv_mov_b32 v40, 0"
    text = assembly_text(code, "gfx1151", next_free_vgpr=8).replace(".rodata\n", "")
    data = compile_text(with_metadata(text, {".args": "[]", "amdhsa.version": "[1, 1]"}), ".s", "gfx1151")
    data = with_descriptor(data, wavefront_size32=0, system_vgpr_workitem_id=3)
    data = put(without_section(without_program_headers(data), ".dynsym"), 16, "H", 2)
    findings = wavetank.check(data)
    assert "0x1010" in findings[0].hardware
    with pytest.raises(wavetank.KernelError, match="0x1010"):
        wavetank.Device("gfx1151").load(data)["k"](1, 32, [None])
    assert {finding.rule for finding in findings} == {
        "elf-no-program-headers",
        "elf-no-dynamic-symbols",
        "elf-type-not-shared",
        "metadata-version-mismatch",
        "descriptor-in-code",
        "descriptor-wave-size-mismatch",
        "descriptor-id-enables-misplaced",
        "kernarg-read-undeclared",
        "register-not-allocated",
    }


def test_a_file_that_lacks_only_dynamic_symbols_fails_the_check_but_runs():
    data = without_section(asm("", "gfx942"), ".dynsym")
    assert found(data) == {("elf-no-dynamic-symbols", "error")}
    [warning] = wavetank.Device("gfx942").load(data)["k"](1, 64, [None]).findings
    assert warning.rule == "elf-no-dynamic-symbols"


@pytest.mark.parametrize(("size", "severity"), [(16, "warning"), (20, "error"), (24, "error")])
def test_kernarg_sizes_may_differ_only_by_rounding(size, severity):
    data = asm("", "gfx942", args=("ptr", "u32"), metadata={".kernarg_segment_size": "12"})
    assert found(with_descriptor(data, kernarg_size=size)) == {("metadata-size-mismatch", severity)}


def test_a_finding_prints_its_kernel_demangled():
    finding = RULES["wait-missing"].finding("message", "help", kernel="_Z4latePi")
    assert "kernel late(int*)" in str(finding)


def test_code_object_v1_is_not_called_unlinked():
    data = asm("", "gfx900")
    table = CodeObject(data).elf.header.segments_offset
    data = put(put(put(data, table, "I", 0x6000_0003), 56, "H", 1), 16, "H", 1)
    report = checks.check_object(CodeObject(data))
    assert report.findings == []
    assert "v1" in report.unanalysed[0].reason


def test_a_chip_that_wavetank_does_not_know_is_not_called_faulty():
    data = asm(
        "", "gfx1151", metadata={"amdhsa.target": "amdgcn-amd-amdhsa--gfx1999"}, header={"e_flags": 0xF0}
    )
    with pytest.raises(wavetank.UnsupportedError, match="gfx1999"):
        wavetank.check(data)


def test_a_launch_is_checked_by_its_own_size_and_its_own_kernel():
    too_big = replace(RULES["launch-registers-exceeded"].faulty, code="v_mov_b32 v200, 0")
    code = CodeObject(build(too_big))
    report = checks.check_launch(code, code.kernels["k"])
    assert [finding.rule for finding in report.findings] == ["register-not-allocated"]
