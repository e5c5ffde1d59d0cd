"""Uninitialised values are reported where they matter, with their origin, and nowhere else."""

import numpy as np
import pytest
from support import memory
from support.build import assemble_kernel, compile_text

import wavetank

SOURCE = """
struct Padded { char c; int i; };
extern "C" {
__global__ void lds(float *out, int written) {
  __shared__ float tile[64];
  if (threadIdx.x < written) tile[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = tile[63 - threadIdx.x] * 0.0f;
}
__global__ void masked(float *out, int written) {
  __shared__ float tile[64];
  if (threadIdx.x < written) tile[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  float value = ((volatile float *)tile)[threadIdx.x] + 1;
  out[threadIdx.x] = threadIdx.x < written ? value : 0;
}
__global__ void shuffled(float *out, int written) {
  __shared__ float tile[64];
  if (threadIdx.x < written) tile[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  float value = __shfl_xor(tile[threadIdx.x], 1);
  if (threadIdx.x == 62) *out = value;
}
__global__ void stack(int *out, int written) {
  int values[40];
  for (int i = 0; i < written; i++) values[i] = out[i];
  out[threadIdx.x] = values[out[63] % 40] + 1;
}
__global__ void counters(int *out, int written) {
  __shared__ int count;
  if (written > 63) count = 0;
  atomicAdd(&count, 1);
  __syncthreads();
  out[threadIdx.x] = count;
}
__global__ void copy(int *to, const int *from) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void increment(int *to, const int *from) { to[threadIdx.x] = from[threadIdx.x] + 1; }
__global__ void fill(Padded *to) { to[threadIdx.x].c = 1, to[threadIdx.x].i = 2; }
__global__ void sum(int *out, const Padded *p) { out[threadIdx.x] = p[threadIdx.x].c + p[threadIdx.x].i; }
__global__ void padded(Padded *to) { Padded p; p.c = threadIdx.x, p.i = 2; to[threadIdx.x] = p; }
}"""
BUILDS = [("gfx942", "-O2"), ("gfx1100", "-O2"), ("gfx900", "-O0"), ("gfx1201", "-O0")]


@pytest.fixture(scope="module", params=BUILDS, ids="".join)
def loaded(request):
    gpu = wavetank.Device(request.param[0], checks="all")
    return gpu, gpu.load(compile_text(SOURCE, ".hip", *request.param))


def error(kernel, *args):
    with pytest.raises(wavetank.KernelError) as caught:
        kernel(*args)
    return caught.value.findings[0]


@pytest.mark.parametrize("name", ["lds", "shuffled"])
def test_unwritten_lds(loaded, name):
    kernel, out = loaded[1][name], np.ones(64, "f4")
    assert kernel(1, 64, [out, np.int32(64)]).findings == []
    finding = error(kernel, 1, 64, [out, np.int32(63)])
    assert (finding.rule, finding.count) == ("uninit-stored", 1)
    assert "tile[" in SOURCE.splitlines()[finding.related[0].source.line - 1]


def test_a_value_that_is_not_selected_does_not_count(loaded):
    assert loaded[1]["masked"](1, 64, [np.ones(64, "f4"), np.int32(10)]).findings == []


def test_scratch(loaded):
    assert loaded[1]["stack"](1, 1, [np.full(64, 30, "i4"), 31]).findings == []
    assert error(loaded[1]["stack"], 1, 1, [np.full(64, 30, "i4"), 30]).rule == "uninit-stored"


def test_atomics_on_unwritten_lds(loaded):
    assert loaded[1]["counters"](1, 32, [np.zeros(64, "i4"), 64]).findings == []
    assert error(loaded[1]["counters"], 1, 32, [np.zeros(64, "i4"), 0]).rule == "uninit-stored"


def test_fresh_memory_stays_marked_through_copies(loaded):
    gpu, module = loaded
    fresh, second, out = gpu.alloc(256), gpu.alloc(256), np.zeros(64, "i4")
    module["copy"](1, 64, [second, out])
    module["increment"](1, 64, [out, second])
    module["copy"](1, 3, [second, fresh])
    assert error(module["increment"], 1, 64, [out, second]).count == 3
    fresh.view("i4")[:] = 4
    assert module["increment"](1, 64, [out, fresh]).findings == []


def test_padding_is_no_fault(loaded):
    gpu, module = loaded
    out = np.zeros(64, "i4")
    for name in ("fill", "padded"):
        first, second = gpu.alloc(256), gpu.alloc(256)
        module[name](1, 32, [first])
        module["copy"](1, 64, [second, first])
        assert module["sum"](1, 32, [out, second]).findings == []


@pytest.mark.parametrize(
    ("use", "rule"),
    [
        ("v_mov_b32 v2, v9", None),
        ("v_and_b32 v2, 0, v9\nv_add_u32 v2, 1, v2", None),
        ("v_lshlrev_b32 v2, 16, v9\nv_add_u16 v2, 1, v2", None),
        ("v_mad_u64_u32 v[2:3], vcc, v0, v0, v[8:9]", None),
        ("v_add_f32 v2, 1.0, v9", "uninit-stored"),
        ("v_and_b32 v0, 4, v9", "uninit-address"),
        ("v_cmp_eq_u32 vcc, 1, v9\ns_cbranch_vccz next\nnext:", "uninit-branch"),
        (
            "v_readlane_b32 s9, v9, 3\ns_nop 4\ns_cmp_lt_u32 s9, 1\ns_cbranch_scc0 next\nnext:",
            "uninit-branch",
        ),
    ],
)
def test_registers(use, rule):
    """One lane sets v9, so that no static rule can prove anything."""
    body = f"""s_load_dwordx2 s[2:3], s[0:1], 0
        s_mov_b64 exec, 1\nv_mov_b32 v9, 0\ns_mov_b64 exec, -1
        v_mov_b32 v8, 0\nv_mov_b32 v2, 0\nv_lshlrev_b32 v0, 2, v0\ns_waitcnt lgkmcnt(0)
        {use}
        global_store_dword v0, v2, s[2:3]"""
    kernel = wavetank.Device("gfx942", checks="all").load(assemble_kernel(body, "gfx942"))["k"]
    if rule is None:
        kernel(1, 64, [np.zeros(64, "i4")])
    else:
        finding = error(kernel, 1, 64, [np.zeros(64, "i4")])
        assert (finding.rule, finding.details["origin"]) == (rule, "v9, which nothing has set")


@pytest.mark.parametrize(("stored", "sound"), [(15, True), (16, False)])
def test_a_matrix_product_spreads_along_a_column_only(stored, sound):
    """Lane 15 has part of B's last column, whose results are in the lanes that are 15 modulo 16."""
    body = f"""s_load_dwordx2 s[2:3], s[0:1], 0
        v_mov_b32 v1, 1.0\nv_cmp_ne_u32 vcc, 15, v0\nv_lshlrev_b32 v0, 2, v0
        s_mov_b64 exec, vcc\nv_mov_b32 v2, 1.0\ns_mov_b64 exec, -1\ns_nop 4
        v_mfma_f32_16x16x4_f32 v[4:7], v1, v2, 0
        s_nop 15\ns_waitcnt lgkmcnt(0)\ns_mov_b64 exec, {(1 << stored) - 1}
        global_store_dword v0, v4, s[2:3]"""
    kernel = wavetank.Device("gfx942", checks="all").load(assemble_kernel(body, "gfx942"))["k"]
    out = np.zeros(64, "f4")
    if sound:
        kernel(1, 64, [out])
        assert (out[:15] == 4).all()
    else:
        assert error(kernel, 1, 64, [out]).details["lane"] == 15


def test_the_zeros_from_beyond_the_lds_are_defined():
    body = """v_mov_b32 v1, 0xf00000
        ds_read_b32 v2, v1
        WAIT
        v_add_u32 v2, 1, v2
        v_lshlrev_b32 v0, 2, v0
        global_store_dword v0, v2, s[12:13]"""
    out = np.zeros(64, "u4")
    assert memory.launch("gfx90a", body, [out], lds=256, checks="all").findings == []
    assert (out == 1).all()
