"""What the analyses work out from constants, against the emulator running the same instructions.

The emulator's kernels load their inputs, so that its answers come from native code and not from folding.
"""

import random

import numpy as np
import pytest
from support.waits import built

import wavetank
from wavetank import analysis
from wavetank.analysis import CODE, Pointer, symbolic
from wavetank.analysis.first_lane import first_lane, value
from wavetank.analysis.moves import moved_sources
from wavetank.analysis.terms import substitute
from wavetank.isa.instruction import SCC, Kind, Operand
from wavetank.objects import CodeObject
from wavetank.semantics.mode import GPR_INDEXING, VSKIP

TARGETS = ("gfx900", "gfx1201")
EDGES = (0, 1, 5, 31, 33, 0xFFFE, 0x5_0003, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFE, 0xFFFF_FFFF)


def spelt(names, operands):
    return [f"{name} {operands}" for name in names.split()]


# The inputs are in s8 to s11 and again in v4 to v7. The results go to s12, s13, SCC and v8.
SCALAR_LINES = [
    *spelt("s_add_u32 s_sub_u32 s_add_i32 s_sub_i32 s_addc_u32 s_subb_u32 s_mul_i32", "s12, s8, s9"),
    *spelt("s_mul_hi_u32 s_mul_hi_i32 s_absdiff_i32 s_lshl2_add_u32 s_min_i32 s_max_u32", "s12, s8, s9"),
    *spelt("s_and_b32 s_orn2_b32 s_xnor_b32 s_lshl_b32 s_lshr_b32 s_ashr_i32 s_bfm_b32", "s12, s8, s9"),
    *spelt("s_bfe_u32 s_bfe_i32 s_cselect_b32 s_pack_lh_b32_b16", "s12, s8, s9"),
    *spelt("s_not_b32 s_abs_i32 s_sext_i32_i8 s_sext_i32_i16 s_cmov_b32 s_bitset1_b32", "s12, s8"),
    *spelt("s_bcnt0_i32_b32 s_ff1_i32_b32 s_wqm_b32", "s12, s8"),
    *spelt("s_movk_i32 s_cmovk_i32 s_addk_i32 s_mulk_i32", "s12, 0x8001"),
    *spelt("s_and_b64 s_nor_b64 s_cselect_b64", "s[12:13], s[8:9], s[10:11]"),
    *spelt("s_lshl_b64 s_lshr_b64 s_ashr_i64", "s[12:13], s[8:9], s10"),
    *spelt("s_lshl_b64 s_ashr_i64", "s[12:13], s[8:9], 7"),
    *spelt("s_cmp_lt_i32 s_cmp_ge_u32 s_cmp_lg_u32 s_bitcmp0_b32", "s8, s9"),
    *spelt("s_cmp_eq_u64 s_cmp_lg_u64", "s[8:9], s[10:11]"),
]
VECTOR_LINES = [
    *spelt("v_and_b32 v_xor_b32 v_lshlrev_b32 v_ashrrev_i32 v_mul_u32_u24 v_mul_i32_i24", "v8, s8, v5"),
    *spelt("v_mul_lo_u32 v_mul_hi_u32 v_min_i32 v_max_u32 v_bcnt_u32_b32", "v8, v4, v5"),
    *spelt("v_mbcnt_lo_u32_b32 v_mbcnt_hi_u32_b32", "v8, s8, v5"),
    *spelt("v_mad_u32_u24 v_lshl_add_u32 v_add_lshl_u32 v_add3_u32 v_and_or_b32", "v8, v4, v5, v6"),
    *spelt("v_bfe_u32 v_bfe_i32 v_bfi_b32 v_med3_i32", "v8, v4, v5, v6"),
    "v_lshl_or_b32 v8, v0, 2, v4",
    "v_readfirstlane_b32 s12, v4",
]
LINES = SCALAR_LINES + VECTOR_LINES
OUTPUTS = ("s12", "s13", "s14", "v8")  # s14 gets SCC
MARK = "s_nop 7"  # just before the line under test


def program(target, set_inputs):
    """Runs each line on inputs of its own. Each lane stores the outputs to its own row of the first array."""
    row = 4 * len(OUTPUTS) * len(LINES)
    body = [f"s_load_dwordx4 s[4:7], s[0:1], 0; v_mul_u32_u24 v1, {row}, v0; wait km 0"]
    for n, line in enumerate(LINES):
        body += [set_inputs(n), *(f"v_mov_b32 v{4 + k}, s{8 + k}" for k in range(4))]
        body += ["s_mov_b64 s[12:13], s[10:11]; v_mov_b32 v8, 0; s_bitcmp1_b32 s11, 0", MARK, line]
        body.append("s_cselect_b32 s14, 1, 0")
        for k, output in enumerate(OUTPUTS):
            offset = 4 * (len(OUTPUTS) * n + k)
            body.append(f"v_mov_b32 v2, {output}; global_store_dword v1, v2, s[4:5] offset:{offset}")
    return built(";".join(body), target, args=("ptr", "ptr"))


def graph_of(data):
    code = CodeObject(data)
    return analysis.graph(code, code.kernels["k"])


def graph_with_constants(target, inputs):
    def set_inputs(n):
        return ";".join(f"s_mov_b32 s{8 + k}, {number:#x}" for k, number in enumerate(inputs[n]))

    return graph_of(program(target, set_inputs))


def in_first_lane(graph):
    stored = []
    first_lane(
        graph, lambda block, address, store, values: stored.append(value(values, store.operands["data"]))
    )
    return [stored[first : first + len(OUTPUTS)] for first in range(0, len(stored), len(OUTPUTS))]


def around_each_line(graph):
    """Each line's instruction, with the constants just after it."""
    state = graph.program.constants()
    marked = False
    for address, instruction in graph:
        state.step(address, instruction)
        if marked:
            yield instruction, state
        marked = "nop" in instruction.opcode.traits


def sgprs(index, dwords=1):
    return Operand(Kind.SCALAR, "raw", dwords, index)


@pytest.mark.parametrize("target", TARGETS)
def test_the_analyses_agree_with_the_emulator(target):
    loading = program(target, lambda n: f"s_load_dwordx4 s[8:11], s[6:7], {16 * n}; wait km 0")
    kernel = wavetank.Device(target, checks="bounds").load(loading)["k"]
    for seed in range(8):
        rng = random.Random(seed)
        inputs = [[rng.choice((*EDGES, rng.getrandbits(32))) for _ in range(4)] for _ in LINES]
        results = np.zeros((64, len(LINES), len(OUTPUTS)), np.uint32)
        kernel(1, 64, [results, np.array(inputs, np.uint32)])
        expected = results[0].tolist()
        graph = graph_with_constants(target, inputs)

        assert dict(zip(LINES, in_first_lane(graph), strict=True)) == dict(zip(LINES, expected, strict=True))

        cases = zip(SCALAR_LINES, around_each_line(graph), inputs, expected, strict=False)
        for line, (instruction, state), numbers, outputs in cases:
            after = dict(zip((12, 13, SCC), outputs, strict=False))
            assert {index: state.number(sgprs(index)) for index in after} == after, (line, numbers)

            before = dict(enumerate([*numbers, *numbers[2:]], 8)) | {SCC: numbers[3] & 1}
            for index, term in symbolic.results[instruction].items():
                result = substitute(term, before, -1)
                assert not isinstance(result, int) or result == after[index], (line, numbers)


# Each adds the number in s[8:9] to the pointer in s[12:13], or takes it away.
SUMS = [
    "s_add_u32 s12, s12, s8; s_addc_u32 s13, s13, s9",
    "s_add_u32 s12, s8, s12; s_addc_u32 s13, s9, s13",
    "s_sub_u32 s12, s12, s8; s_subb_u32 s13, s13, s9",
    "s_add_nc_u64 s[12:13], s[8:9], s[12:13]",
    "s_sub_nc_u64 s[12:13], s[12:13], s[8:9]",
    "v_writelane_b32 v9, s12, 3; s_add_u32 s12, s12, s8; v_readlane_b32 s12, v9, 3",
]


@pytest.mark.parametrize("seed", range(3))
def test_pointers_agree_with_the_emulator(seed):
    rng = random.Random(seed)
    body = "s_getpc_b64 s[14:15]; s_sext_i32_i16 s15, s15; s_mov_b64 s[12:13], s[14:15];"
    for line in rng.choices(SUMS, k=20):
        body += f"s_mov_b32 s8, {rng.choice(EDGES):#x}; s_mov_b32 s9, {rng.choice(EDGES):#x}; {line};"
    body += "s_load_dwordx2 s[4:5], s[0:1], 0; v_mov_b32 v0, 0; wait km 0;"
    for n in range(4):
        body += f"v_mov_b32 v2, s{12 + n}; global_store_dword v0, v2, s[4:5] offset:{4 * n};"
    data = built(body, "gfx1201", args=("ptr",))
    pointers = np.zeros(2, np.int64)
    wavetank.Device("gfx1201", checks="bounds").load(data)["k"](1, 1, [pointers])

    graph = graph_of(data)
    state = graph.program.constants().after(graph.entry)
    start = graph.kernel.start + 4
    assert state.pointer(sgprs(14, 2)) == Pointer(CODE, start)
    found = state.pointer(sgprs(12, 2))
    end_seen, start_seen = pointers.tolist()
    assert found.base == CODE and (found.offset - start - (end_seen - start_seen)) % (1 << 64) == 0


@pytest.mark.parametrize(
    "body",
    [
        "s_add_u32 s0, s0, 16",
        "s_add_i32 s0, s0, 16; s_addc_u32 s1, s1, 0",  # SCC is the overflow, and not the carry
        "s_add_u32 s0, s0, 16; s_cmp_eq_u32 s9, 0; s_addc_u32 s1, s1, 0",
        "s_and_b32 s0, s0, -64",
    ],
)
def test_what_spoils_a_pointer(body):
    graph = graph_of(built(body, "gfx900", args=("ptr",)))
    assert graph.entry_constants().pointer(sgprs(0, 2))
    assert graph.entry_constants().after(graph.entry).pointer(sgprs(0, 2)) is None


@pytest.mark.parametrize(
    "line",
    ["s_getreg_b32 s8, hwreg(HW_REG_MODE)", "s_mov_b64 s[8:9], src_shared_base", "s_add_f32 s8, 1.0, 1.0"],
)
def test_the_emulators_own_settings_are_not_taken_for_constants(line):
    graph = graph_of(built(line, "gfx1201"))
    assert graph.program.constants().after(graph.entry).number(sgprs(8)) is None
    assert not any(isinstance(term, int) for term in symbolic.results[graph.entry.instructions[0]].values())


def test_modes_agree_with_the_emulator():
    rng = random.Random(0)
    switches = ["s_setvskip 1, 0", "s_setvskip 1, 1", "s_setvskip 0, s2", "s_set_gpr_idx_off"]
    switches += ["s_set_gpr_idx_on 0, gpr_idx(SRC0)", "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 3"]
    switches += [f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 27, 2), {bits}" for bits in range(4)]
    count = 24
    body = "s_load_dwordx2 s[4:5], s[0:1], 0; v_mov_b32 v0, 0; wait km 0;"
    for n, line in enumerate(rng.choices(switches, k=count)):
        body += f"{line}; s_nop 3; s_getreg_b32 s{8 + n}, hwreg(HW_REG_MODE);"
    body += "s_setvskip 0, 0; s_set_gpr_idx_off;"
    for n in range(count):
        body += f"v_mov_b32 v2, s{8 + n}; global_store_dword v0, v2, s[4:5] offset:{4 * n};"
    data = built(body, "gfx900", args=("ptr",))
    modes = np.zeros(count, np.uint32)
    wavetank.Device("gfx900", checks="bounds").load(data)["k"](1, 1, [modes])

    blocks = graph_of(data).blocks
    found = [block.mode for block in blocks for _, each in block if each.opcode.operation == "s_getreg_b32"]
    assert found == (modes & (GPR_INDEXING | VSKIP)).tolist() and len(set(found)) == 4


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("v_mov_b32 v1, v2", 1),
        ("v_cndmask_b16 v1, v2, v3, vcc_lo", 2),
        ("v_readfirstlane_b32 s8, v2", 1),
        ("s_cselect_b64 s[8:9], s[2:3], 0", 2),
        ("v_cndmask_b32 v1, -v2, v3, vcc_lo", 2),
        ("s_add_u32 s8, s2, 0", 0),
        ("s_min_u32 s8, s2, s3", 0),
        ("s_sext_i32_i16 s8, s2", 0),
        ("v_swap_b32 v1, v2", 0),
    ],
)
def test_moves(line, count):
    instruction = graph_of(built(line, "gfx1201")).entry.instructions[0]
    assert len(moved_sources(instruction)) == count
