"""Seeded programs that play with EXEC and lane masks, against a NumPy model.

They aim at what the translator optimises: dead writes, unmasked writes, masks that stay inside a loop, values
saved across loops, and the edges of blocks and pieces.
"""

import ctypes
import ctypes.util
import platform

import numpy as np
import pytest
from support.build import assemble_kernel
from support.tiers import TIERS, only

import wavetank
from wavetank.jit import compiler

LANES = np.arange(64, dtype="u4")
REGISTERS = range(1, 7)


class Model:
    """Writes a program for gfx942, and runs it as it goes."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.v = {n: LANES * (2 * n + 1) for n in REGISTERS}
        self.lines = [f"v_mul_u32_u24 v{n}, {2 * n + 1}, v0" for n in REGISTERS]
        self.lines += ["v_lshlrev_b32 v10, 2, v0", "v_xor_b32 v11, 36, v10", "ds_write_b32 v10, v0"]
        self.exec, self.lds = np.ones(64, bool), LANES.copy()
        self.block(0)

    def block(self, depth):
        for _ in range(self.random.integers(4, 14)):
            d, a, b = self.random.choice(REGISTERS, 3)
            kinds = [self.add, self.add, self.move, self.choose, self.broadcast, self.through_lds, self.poke]
            self.random.choice(kinds + [self.diverge] * 2 * (depth < 3))(depth, d, a, b)

    def set(self, d, value, *lines):
        self.v[d] = np.where(self.exec, value, self.v[d]).astype("u4")
        self.lines += lines

    def add(self, depth, d, a, b):
        self.set(d, (self.v[a] << 1) + self.v[b], f"v_lshl_add_u32 v{d}, v{a}, 1, v{b}")

    def move(self, depth, d, a, b):
        self.set(d, self.v[a], f"v_mov_b32 v{d}, v{a}")

    def choose(self, depth, d, a, b):
        less = (self.v[a] < self.v[b]) & self.exec
        lines = [
            f"v_cmp_lt_u32 vcc, v{a}, v{b}",
            "s_bcnt1_i32_b64 s8, vcc",
            f"v_cndmask_b32 v{d}, v{d}, v{a}, vcc",
        ]
        self.set(d, np.where(less, self.v[a], self.v[d]) + less.sum(), *lines, f"v_add_u32 v{d}, s8, v{d}")

    def broadcast(self, depth, d, a, b):
        self.set(
            d, self.v[a][9 * b] ^ self.v[b], f"v_readlane_b32 s8, v{a}, {9 * b}", f"v_xor_b32 v{d}, s8, v{b}"
        )

    def poke(self, depth, d, a, b):
        self.v[d] = np.where(9 * a == LANES, b, self.v[d]).astype("u4")
        self.lines.append(f"v_writelane_b32 v{d}, {b}, {9 * a}")

    def through_lds(self, depth, d, a, b):
        self.lds = np.where(self.exec, self.v[a], self.lds)
        self.set(d, self.lds[LANES ^ 9], f"ds_write_b32 v10, v{a}", f"ds_read_b32 v{d}, v11")

    def diverge(self, depth, d, a, b):
        saved, label, outer = f"s[{10 + 2 * depth}:{11 + 2 * depth}]", f"skip{len(self.lines)}", self.exec
        taken = self.exec = outer & ((self.v[a] ^ LANES) >> d % 3 & 1 != 0)
        self.lines += [f"v_xor_b32 v9, v{a}, v0", f"v_bfe_u32 v9, v9, {d % 3}, 1", "v_cmp_ne_u32 vcc, 0, v9"]
        self.lines.append(f"s_and_saveexec_b64 {saved}, vcc")
        self.lines += [f"s_cbranch_execz {label}"] * bool(b & 1 and taken.any())
        self.block(depth + 1)
        self.lines += [f"{label}:", f"s_xor_b64 exec, exec, {saved}"]
        self.exec = outer & ~taken
        self.block(depth + 2)
        self.lines.append(f"s_or_b64 exec, exec, {saved}")
        self.exec = outer


def check(seed):
    model, kept = Model(seed), REGISTERS[seed % 3 :: 2]  # the other registers die
    stores = [f"global_store_dword v10, v{n}, s[2:3] offset:{256 * row}" for row, n in enumerate(kept)]
    body = "\n".join(["s_load_dwordx2 s[2:3], s[0:1], 0", *model.lines, *stores])
    out = np.zeros((len(kept), 64), "u4")
    wavetank.Device("gfx942", checks="bounds").load(assemble_kernel(body, "gfx942", lds=256))["k"](
        1, 64, [out]
    )
    assert np.array_equal(out, [model.v[n] for n in kept]), body


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("seed", range(25))
def test_masked_programs(seed, tier):
    with only(tier):
        check(seed)


@pytest.mark.parametrize("seed", range(25, 30))
def test_short_blocks_in_many_pieces(seed, monkeypatch):
    monkeypatch.setattr(compiler, "LONGEST_BLOCK", 5)
    monkeypatch.setattr(compiler, "PIECE", 40)
    with only("compiled"):
        check(seed)


def test_a_hot_loop_is_compiled_as_it_runs():
    body = """s_load_dwordx2 s[2:3], s[0:1], 0\ns_mov_b32 s4, 1000000\nv_mov_b32 v1, 0
        v_lshlrev_b32 v2, 2, v0
        again: v_add_u32 v1, v1, v0\ns_sub_u32 s4, s4, 1\ns_cmp_lg_u32 s4, 0\ns_cbranch_scc1 again
        s_waitcnt lgkmcnt(0)\nglobal_store_dword v2, v1, s[2:3]"""
    out = np.zeros(64, "u4")
    dispatch = wavetank.Device("gfx942").load(assemble_kernel(body, "gfx942"))["k"](1, 64, [out])
    assert (out.tolist(), dispatch.instructions) == ((LANES * 1_000_000).tolist(), 4_000_007)


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="knows glibc's constants"
)
def test_the_host_s_rounding_mode_is_neither_used_nor_changed():
    libm, upward = ctypes.CDLL(ctypes.util.find_library("m")), 0x800
    body = """s_load_dwordx2 s[2:3], s[0:1], 0\nv_cvt_f32_u32 v1, v0\nv_add_f32 v1, 0x4c000000, v1
        v_lshlrev_b32 v2, 2, v0\ns_waitcnt lgkmcnt(0)\nglobal_store_dword v2, v1, s[2:3]"""
    kernel, out = wavetank.Device("gfx942").load(assemble_kernel(body, "gfx942"))["k"], np.zeros(2, "f4")
    libm.fesetround(upward)
    try:
        kernel(1, 2, [out])
        assert libm.fegetround() == upward
    finally:
        libm.fesetround(0)
    assert out.tolist() == [2**25, 2**25]


def test_a_vgpr_past_the_accumulator_offset_is_an_agpr():
    body = """s_load_dwordx2 s[2:3], s[0:1], 0\nv_lshlrev_b32 v1, 2, v0\nv_add_u32 v66, 5, v0
        v_accvgpr_read_b32 v2, a2\ns_waitcnt lgkmcnt(0)\nglobal_store_dword v1, v2, s[2:3]"""
    out = np.zeros(64, "u4")
    wavetank.Device("gfx942", checks="bounds").load(assemble_kernel(body, "gfx942"))["k"](1, 64, [out])
    assert np.array_equal(out, LANES + 5)
