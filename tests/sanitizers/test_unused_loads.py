"""A load races only if its value is used. Each kernel races on one word, and an argument decides the use."""

import functools
import random
import re

import numpy as np
import pytest
from support.build import assemble_kernel, compile_text
from support.sanitized import findings, rules
from support.tools import need_module

import wavetank

SOURCE = """
#define T ((int)threadIdx.x)
// Keeps the compiler from moving a load to its use.
#define KEEP(v) asm volatile("" : "+v"(v))
// Item `writer` overwrites word 5 of the source, which item 5 of the other wave or workgroup reads.
#define BOTH(name) \\
  __device__ __forceinline__ void name(int *source, int *out, int limit); \\
  extern "C" __global__ void name##_global(int *data, int *out, int writer, int limit) { \\
    if (blockIdx.x != writer) name(data, out, limit); else if (T == 0) data[5] = -1; \\
  } \\
  extern "C" __global__ void name##_lds(int *data, int *out, int writer, int limit) { \\
    __shared__ int tile[128]; \\
    for (int i = T; i < 128; i += blockDim.x) tile[i] = data[i]; \\
    __syncthreads(); \\
    if (T / warpSize != writer) name(tile, out, limit); else tile[5] = -1; \\
  } \\
  __device__ __forceinline__ void name(int *source, int *out, int limit)
#define LANE (T % warpSize)

BOTH(masked) { int v = source[LANE]; KEEP(v); if (LANE < limit) out[LANE] = v + 1; }
BOTH(selected) {
  int v = source[LANE], other = source[LANE + 64];
  KEEP(v);
  out[LANE] = other + (LANE < limit ? v : 7);
}
BOTH(anded) { int mask = -(LANE < limit); KEEP(mask); out[LANE] = source[LANE] & mask; }
BOTH(prefetched) {
  int at = 0, sum = 0;
  KEEP(at);
  int next = source[at];
  #pragma nounroll
  for (int i = 1; i <= limit; i++) { sum += next; next = source[at + i]; KEEP(next); }
  out[LANE] = sum;
}
BOTH(summed) {
  int at = 0, sum = 0;
  KEEP(at);
  #pragma nounroll
  for (int i = 0; i < 20; i++) sum += source[at + i];
  KEEP(sum);
  if (limit > 5) out[LANE] = sum;
}
BOTH(shuffled) { int v = __shfl_xor(source[LANE], 1); KEEP(v); if (limit > 5) out[LANE] = v; }
BOTH(compared) { int v = source[LANE]; KEEP(v); if (limit > 5) { KEEP(v); if (v) out[LANE] = 1; } }
BOTH(indexed) { int v = source[LANE]; KEEP(v); if (LANE < limit) out[v & 63] = 1; }
BOTH(partly) {
  int at = 1;
  KEEP(at);
  typedef int four __attribute__((ext_vector_type(4)));
  four v = ((four *)source)[at];
  KEEP(v);
  out[LANE] = v.x + (limit > 5 ? v.y : v.z);
}
BOTH(forced) { int v = ((volatile int *)source)[LANE]; if (LANE < limit) out[LANE] = v; }
BOTH(uniform) { int v = source[5]; KEEP(v); if (limit > 5) out[LANE] = v; }
"""
KINDS = re.findall(r"^BOTH\((\w+)\)", SOURCE, re.MULTILINE)


@functools.cache
def module(target):
    return wavetank.Device(target, checks="all", threads=1).load(compile_text(SOURCE, ".hip", target))


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
@pytest.mark.parametrize("space", ["global", "lds"])
@pytest.mark.parametrize("kind", KINDS)
def test_only_a_used_value_races(target, space, kind):
    kernel = module(target)[f"{kind}_{space}"]
    lanes = kernel.info.wave_size
    shape = (2, lanes) if space == "global" else (1, 2 * lanes)
    race = "race-between-workgroups" if space == "global" else "race-missing-barrier"
    for writer in (0, 1):  # before the load, and after it
        arrays = [np.arange(128, dtype="i4"), np.zeros(64, "i4")]
        assert rules(kernel, *shape, [*arrays, writer, 5]) == set()
        assert rules(kernel, *shape, [*arrays, writer, 6]) == {race}


def on_two_waves(body):
    """Wave 1 writes LDS word 0. Wave 0 runs `body`, with its offset in v0, 0 in v1 and `out` in s[2:3]."""
    code = f"""s_load_dwordx2 s[2:3], s[0:1], 0
        v_mov_b32 v1, 0
        v_lshlrev_b32 v0, 2, v0
        ds_write_b32 v0, v1
        v_readfirstlane_b32 s4, v0
        s_waitcnt lgkmcnt(0)
        s_barrier
        s_cmp_eq_u32 s4, 0
        s_cbranch_scc1 reader
        ds_write_b32 v1, v0
        s_endpgm
        reader:
        {body}"""
    kernel = wavetank.Device("gfx942", checks="all").load(assemble_kernel(code, "gfx942", lds=512))["k"]
    return findings(kernel, 1, 128, [np.zeros(64, "i4")])


def test_a_sum_of_more_loads_than_can_wait_still_races():
    found = on_two_waves("""v_mov_b32 v3, 0
        s_mov_b32 s5, 0
        again: v_mov_b32 v2, s5
        ds_read_b32 v2, v2
        s_waitcnt lgkmcnt(0)
        v_add_u32 v3, v3, v2
        s_add_u32 s5, s5, 4
        s_cmp_lt_u32 s5, 512
        s_cbranch_scc1 again
        s_mov_b64 exec, 1
        global_store_dword v0, v3, s[2:3]""")
    assert [finding.rule for finding in found] == ["race-missing-barrier"]


def test_a_value_that_is_used_after_a_barrier_races():
    found = on_two_waves("""ds_read_b32 v2, v1
        s_waitcnt lgkmcnt(0)
        s_barrier
        s_mov_b64 exec, 1
        global_store_dword v0, v2, s[2:3]""")
    assert [finding.rule for finding in found] == ["race-missing-barrier"]


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_race_if_the_word_reaches_the_result(seed):
    """The model follows which lanes of each register depend on word 0, in sets."""
    rng, everyone = random.Random(seed), frozenset(range(64))
    depends = dict.fromkeys(range(4, 8), frozenset())
    lines = [f"v_mov_b32 v{register}, 0" for register in depends]
    for _ in range(14):
        result, a, b = (rng.randrange(4, 8) for _ in range(3))
        on, chosen = (range(rng.choice([1, 8, 32, 64, 64])) for _ in range(2))
        lines += ["s_mov_b64 exec, -1", f"v_cmp_gt_u32 vcc, {4 * len(chosen)}, v0"]
        lines += [f"s_mov_b32 s8, {4 * len(on)}", "v_cmpx_gt_u32 s[6:7], s8, v0"]
        word = rng.randrange(2)
        line, value = rng.choice(
            [
                (f"ds_read_b32 v{result}, v1 offset:{4 * word}", frozenset() if word else everyone),
                (f"v_add_u32 v{result}, v{a}, v{b}", depends[a] | depends[b]),
                (
                    f"v_cndmask_b32 v{result}, v{a}, v{b}, vcc",
                    depends[a].difference(chosen) | depends[b].intersection(chosen),
                ),
            ]
        )
        lines += ["s_nop 4", line, "s_waitcnt lgkmcnt(0)"]
        depends[result] = value.intersection(on) | depends[result].difference(on)
    lines += ["s_mov_b64 exec, 0xff00", "global_store_dword v0, v4, s[2:3]"]
    assert bool(on_two_waves("\n".join(lines))) == bool(depends[4].intersection(range(8, 16)))


@pytest.mark.parametrize("target", ["gfx942", "gfx1250"])
def test_the_idle_waves_of_triton(target):
    """They repeat the loads of a small tile, and only their stores are turned off."""
    need_module("triton")
    features, data, lock = need_module("support.triton_features"), np.zeros(64, "f4"), np.zeros(1, "i4")
    with wavetank.triton.activate(target, checks="all"):
        features.increment_under_lock[(3,)](data, lock, 64)
    assert (data == 3).all()
