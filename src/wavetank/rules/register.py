"""Registers that are used though they are not allocated, or not set."""

from wavetank.findings import Example, Rule, statuses

_STORE = """
    s_load_dwordx2 s[4:5], s[0:1], 0
    v_lshl_add_u32 v1, s2, 6, v0
    v_lshlrev_b32 v1, 2, v1
    s_waitcnt lgkmcnt(0)
    global_store_dword v1, v0, s[4:5]
"""
_CODE = "v_mov_b32 v1, 0\nv_mov_b32 v7, 1\nv_lshlrev_b64 v[2:3], v7, v[0:1]"

REGISTER_NOT_ALLOCATED = Rule(
    id="register-not-allocated",
    severity="error",
    summary="The code uses a register that the descriptor does not allocate",
    explanation="A wave gets only the registers that its descriptor asks for, and those must cover tuples, "
    "AGPRs and every function that the kernel calls. A read beyond the allocation gives the first register, "
    "such as v0, and a write is dropped. Before gfx10 that holds for SGPRs too, whose count must also cover "
    "VCC and FLAT_SCRATCH.",
    hardware="wrong results, with no error",
    faulty=Example("v_mov_b32 v40, 0", "gfx1100", directives={"next_free_vgpr": 8}),
    sound=Example("v_mov_b32 v40, 0", "gfx1100", directives={"next_free_vgpr": 41}),
)
REGISTER_NOT_SET = Rule(
    id="register-not-set",
    severity="error",
    summary="The code relies on a register that nothing has set",
    explanation="A wave starts with only the registers that its descriptor enables, packed from s0 in a "
    "fixed order, so turning one off also moves the later ones. All others hold what an earlier wave left. "
    "This is reported where no path sets the register, and its value goes into an address or is stored as an "
    "id. With workgroup id x turned off, any read of the SGPR that would hold it is reported.",
    hardware="wrong results that change from run to run, or a memory access fault",
    statuses=(statuses.APERTURE_VIOLATION.name, statuses.MEMORY_FAULT.name, statuses.ILLEGAL_ADDRESS.name),
    faulty=Example(_STORE, directives={"system_sgpr_workgroup_id_x": 0}),
    sound=Example(_STORE, directives={"system_sgpr_workgroup_id_x": 1}),
)
REGISTER_SHIFT_AMOUNT_LAST = Rule(
    id="register-shift-amount-last",
    severity="error",
    summary="On gfx90a, a 64-bit shift takes its amount from the last VGPR that is allocated",
    explanation="This is a hardware bug, which no wait cures. LLVM works around it by moving the amount. "
    "Source: LLVM, fixShift64HighRegBug.",
    hardware="a wrong result of the shift",
    faulty=Example(_CODE, "gfx90a", directives={"next_free_vgpr": 8, "accum_offset": 8}),
    sound=Example(_CODE, "gfx90a", directives={"next_free_vgpr": 16, "accum_offset": 16}),
)
