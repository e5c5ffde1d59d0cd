"""Accesses out of bounds that hardware survives: those that are mistakes, and those made by design."""

import numpy as np
import pytest
from support.build import assemble_kernel, compile_text
from support.memory import launch

import wavetank

SOURCE = """
using u8 = unsigned char;
using u16 = unsigned short;
#define ADD(place) __atomic_fetch_add(place, 1, __ATOMIC_RELAXED)
extern "C" {
__global__ void copy(const int4 *from, int4 *to, int shift) {
  int i = threadIdx.x + shift;
  to[i] = from[i];
}
__global__ void bump(int *x, int *done) { x[threadIdx.x] += 1; *done = 1; }
__global__ void stride(int *x) { for (int i = threadIdx.x; i < 4096; i += 32) x[i] = 1; }
__global__ void add_short(u16 *x, int at) { ADD(x + at); }
__global__ void add_byte(u8 *x, int at) { ADD(x + at); }
__global__ void add_bytes(u8 *x) { ADD(x + threadIdx.x % 3); }
__global__ void bitwise(u8 *x, int at) {
  __atomic_fetch_or(x + at, 0x0F, __ATOMIC_RELAXED);
  __atomic_fetch_and(x + at, 0xFC, __ATOMIC_RELAXED);
  __atomic_fetch_xor(x + at, 0x81, __ATOMIC_RELAXED);
}
__global__ void add_flat(u16 *x, u16 *out, int local) {
  __shared__ u16 total;
  total = 0;
  __syncthreads();
  ADD(local ? &total : x);
  __syncthreads();
  *out = total;
}
__global__ void add_shared(u16 *out) {
  __shared__ u16 totals[3];
  totals[threadIdx.x % 3] = 0;
  __syncthreads();
  ADD(totals + threadIdx.x % 3);
  __syncthreads();
  if (threadIdx.x < 3) out[threadIdx.x] = totals[threadIdx.x];
}
__global__ void peek_and_add(u16 *x, int *out) { *out = ((volatile int *)x)[threadIdx.x]; ADD(x); }
__global__ void whole(unsigned *x, unsigned value, int kind) {
  if (kind == 0) atomicOr(x, value);
  if (kind == 1) atomicAnd(x, value);
  if (kind == 2) atomicMax(x, value);
  if (kind == 3) atomicCAS(x, 0, value);
}
__global__ void index_lds(int *out, int at) {
  __shared__ int table[64];
  table[threadIdx.x] = threadIdx.x;
  __syncthreads();
  *out = table[at];
}
__global__ void dynamic(int *out) {
  __shared__ int fixed[4];
  extern __shared__ int lds[];
  fixed[threadIdx.x % 4] = lds[threadIdx.x] = 5;
  __syncthreads();
  out[threadIdx.x] = lds[threadIdx.x + 200] + fixed[threadIdx.x / 32];
}
__global__ void index_stack(int *out, int at) {
  volatile int table[8] = {};
  table[at] = 1;
  *out = 1;
}
}
"""
TARGETS = ["gfx90a", "gfx1201"]


def load(target, **options):
    return wavetank.Device(target, **{"threads": 1} | options).load(compile_text(SOURCE, ".hip", target))


@pytest.fixture(scope="module", params=TARGETS)
def module(request):
    return load(request.param)


def only_error(kernel, *args, **options):
    with pytest.raises(wavetank.KernelError) as caught:
        kernel(*args, **options)
    (finding,) = caught.value.findings
    return finding


@pytest.mark.parametrize("checks", ["bounds", "default"])
def test_a_wave_goes_on_from_an_overrun_in_its_page(checks):
    pool, done = np.zeros(64, "i4"), np.zeros(1, "i4")
    with pytest.raises(wavetank.KernelError, match="0 bytes past the end of argument 0"):
        load("gfx90a", checks=checks)["bump"](1, 64, [pool[:40], done])
    assert pool.tolist() == [1] * 40 + [0] * 24
    assert done == 1


def test_stopping_at_the_first_error():
    module, done = load("gfx90a", stop_at_first_error=True), np.zeros(1, "i4")
    assert only_error(module["bump"], 1, 64, [np.zeros(40, "i4"), done]).rule == "memory-out-of-bounds"
    assert done == 0
    assert only_error(module["bump"], 1, 1, [np.zeros(2, "u1"), done]).rule == "memory-out-of-bounds"
    pending = np.ones(1, "i4")
    assert only_error(module["index_lds"], 1, 64, [pending, -1]).rule == "memory-lds-out-of-bounds"
    assert (done, pending) == (0, 1)
    module["add_short"](1, 64, [np.zeros(1, "u2"), 0])
    assert only_error(module["peek_and_add"], 1, 1, [np.zeros(1, "u2"), done]).rule == "memory-out-of-bounds"


def test_only_the_bytes_inside_are_moved():
    module = load("gfx90a", ignore="memory-out-of-bounds")
    source, pool = np.arange(1, 65, dtype="u1"), np.zeros(64, "u1")
    module["copy"](1, 4, [source[:21], pool[:39], 0])
    assert pool[:21].tolist() == source[:21].tolist()
    assert not np.array_equal(pool[24:28], source[24:28])
    assert pool[24:28].tolist() == pool[28:32].tolist()  # the pattern
    assert not pool[39:].any()


def test_an_overrun_that_leaves_its_page_stops_the_launch(module):
    finding = only_error(module["stride"], 1, 32, [np.zeros(100, "i4")])
    assert "offset 400 " in finding.message
    assert "offset 4,096 " in finding.notes[0]


@pytest.mark.parametrize(("kernel", "dtype"), [("add_short", "u2"), ("add_byte", "u1")])
@pytest.mark.parametrize("length", [1, 3])
def test_a_widened_atomic_is_in_bounds(module, kernel, dtype, length):
    pool = np.full(8, 9, dtype)
    module[kernel](2, 8, [pool[:length], length - 1])
    assert pool.tolist() == [9] * (length - 1) + [25] + [9] * (8 - length)
    with pytest.raises(wavetank.KernelError, match="memory-out-of-bounds"):
        module[kernel](1, 1, [pool[:length], length])
    assert pool[length] == 9


def test_a_widened_atomic_at_the_start_of_an_array(module):
    pool = np.full(16, 9, "u1")
    # Views that overlap keep their alignment on the host, so this array starts inside a dword.
    module["add_flat"](1, 8, [pool[2:8], pool[6:8], 0])
    assert pool[:6].tolist() == [9, 9, 17, 9, 9, 9]


def test_widened_bitwise_atomics(module):
    pool = np.full(4, 0x30, "u1")
    module["bitwise"](1, 1, [pool[:2], 1])
    assert pool.tolist() == [0x30, (0x30 | 0x0F) & 0xFC ^ 0x81, 0x30, 0x30]


def test_widened_atomics_in_lds_and_through_flat_pointers(module):
    out, x = np.zeros(3, "u2"), np.zeros(1, "u2")
    module["add_shared"](1, 30, [out])
    assert out.tolist() == [10, 10, 10]
    module["add_flat"](1, 8, [x, out, 1])
    module["add_flat"](1, 5, [x, out[1:], 0])
    assert (out[0], x[0]) == (8, 5)


def test_widened_atomics_in_unoptimised_code():
    x = np.zeros(1, "u2")
    wavetank.Device("gfx90a").load(compile_text(SOURCE, ".hip", "gfx90a", "-O0"))["add_short"](1, 8, [x, 0])
    assert x == 8


def test_widened_atomics_lose_no_update_between_threads():
    x = np.zeros(3, "u1")
    load("gfx90a", threads=4)["add_bytes"](30_001, 3, [x])
    assert x.tolist() == [30_001 % 256] * 3


def test_a_plain_read_of_the_dword_is_still_an_error(module):
    finding = only_error(module["peek_and_add"], 1, 1, [np.zeros(1, "u2"), np.zeros(1, "i4")])
    assert "2 bytes over the end" in finding.message


@pytest.mark.parametrize(("kind", "value"), [(0, 0x40_0000), (1, 0xFFFF), (2, 5), (3, 0x1_0001)])
def test_an_atomic_that_changes_or_needs_its_neighbours_is_an_error(module, kind, value):
    pool = np.array([0, 9], "u2")
    assert only_error(module["whole"], 1, 1, [pool[:1], value, kind]).details["write"]
    assert pool[1] == 9


def test_a_widened_atomic_through_a_buffer():
    body = """s_mov_b32 s14, 64
        s_mov_b32 s15, 0x20000
        buffer_load_dword v3, off, s[12:15], 0
        WAIT
        v_add_u32 v2, 1, v3
        buffer_atomic_cmpswap v[2:3], off, s[12:15], 0"""
    pool = np.array([4, 9], "u2")
    launch("gfx90a", body, [pool[:1]], block=1)
    assert pool.tolist() == [5, 9]


def test_a_packed_add_of_zero_leaves_its_neighbour_alone():
    body = "v_mov_b32 v1, 0\nv_mov_b32 v2, {:#x}\nglobal_atomic_pk_add_f16 v1, v2, s[12:13]"
    pool = np.array([2, 9], "f2")
    launch("gfx90a", body.format(0x3C00), [pool[:1]], block=3)
    with pytest.raises(wavetank.KernelError, match="2 bytes over the end"):
        launch("gfx90a", body.format(0x0001_0000), [pool[:1]], block=1)
    assert pool.tolist() == [5, 9]


READ_LDS = """v_lshlrev_b32 v0, 2, v0
    v_mov_b32 v2, 7
    {}
    ds_read_b32 v2, v1 offset:4
    WAIT
    global_store_dword v0, v2, s[12:13]"""


@pytest.mark.parametrize(
    "address",
    [
        "v_mov_b32 v1, 0xf00000",
        "s_lshl_b32 s4, 15, 20\nv_mov_b32 v1, s4",
        "v_mov_b32 v3, 15\nv_lshlrev_b32 v1, 20, v3",
        "s_mov_b32 s4, 0x80000000\nv_mov_b32 v1, s4\nv_xor_b32 v1, 0x400, v1",
        "v_mov_b32 v3, 0xfffff000\ns_mov_b64 vcc, 0\nv_cndmask_b32 v1, v3, v0, vcc",
        "v_mov_b32 v1, 0xf00000\ns_mov_b64 exec, 0\nv_add_u32 v1, 4, v0\ns_mov_b64 exec, -1",
    ],
)
def test_a_constant_address_beyond_the_chips_lds_reads_zero(address):
    out = np.ones(64, "u4")
    assert launch("gfx90a", READ_LDS.format(address), [out], lds=1024).findings == []
    assert not out.any()


@pytest.mark.parametrize(
    "address",
    [
        "v_mov_b32 v1, 0x8000",
        "s_add_i32 s4, 0, 0xf00000\nv_mov_b32 v1, s4",
        "v_add_u32 v1, 0xf00000, v0",
        "v_mov_b32 v1, -16\nv_add_u32 v1, -16, v0",
    ],
)
def test_other_addresses_beyond_the_lds_are_errors(address):
    with pytest.raises(wavetank.KernelError, match="memory-lds-out-of-bounds"):
        launch("gfx90a", READ_LDS.format(address), [np.ones(64, "u4")], lds=1024)


GUARDED = """
#define KERNEL(name, result) extern "C" __global__ void name(int *out, int shift) { \\
  __shared__ int tile[64]; \\
  int lane = threadIdx.x, i = lane + shift; \\
  tile[lane] = lane; \\
  __syncthreads(); \\
  int value = ((volatile SPACE int *)tile)[i]; \\
  out[lane] = result; \\
}
KERNEL(unused, 7)
KERNEL(guarded, i < 64 ? value : 7)
KERNEL(guarded_later, i >= 64u ? 7 : value ^ 5)
KERNEL(guarded_twice, i < 64 & lane != 3 ? value : 7)
KERNEL(off_by_one, i <= 64 ? value : 7)
KERNEL(wrong_index, lane < 64 - shift / 2 ? value : 7)
KERNEL(wrong_arm, i < 64 ? 7 : value)
KERNEL(either, i < 64 | lane == 63 ? value : 7)
KERNEL(also_used, (i < 64 ? value : 7) + value)
KERNEL(compared, value == 9)
"""


@pytest.mark.parametrize("space", ["", "__attribute__((address_space(3)))"], ids=["flat", "ds"])
@pytest.mark.parametrize(("target", "stops"), [("gfx90a", False), ("gfx1100", True), ("gfx1250", False)])
def test_a_read_beyond_the_lds_is_an_error_only_if_its_value_matters(target, stops, space):
    code = compile_text(GUARDED.replace("SPACE", space), ".hip", target)
    module = wavetank.Device(target, stop_at_first_error=stops).load(code)
    out = np.zeros(64, "i4")
    for name in ("unused", "guarded", "guarded_later", "guarded_twice"):
        assert module[name](1, 64, [out, 1]).findings == []
        assert out[63] == 7
    for name in ("off_by_one", "wrong_index", "wrong_arm", "either", "also_used", "compared"):
        assert only_error(module[name], 1, 64, [out, 1]).rule == "memory-lds-out-of-bounds"


@pytest.mark.parametrize("at", [-1, 64, 0xF00000 // 4])
def test_a_bad_lds_index(module, at):
    assert only_error(module["index_lds"], 1, 64, [np.zeros(1, "i4"), at]).rule == "memory-lds-out-of-bounds"


def test_forgotten_dynamic_lds_is_one_finding_whose_advice_works(module):
    out = np.zeros(64, "i4")
    finding = only_error(module["dynamic"], 3, 64, [out])
    assert finding.help.endswith("shared_mem of at least 1,056")
    assert finding.related
    module["dynamic"](3, 64, [out], shared_mem=1056)


def test_a_wave_goes_on_from_just_past_its_stack(module):
    for at, goes_on in ((100, True), (100_000, False), (-100, False)):
        done = np.zeros(1, "i4")
        assert only_error(module["index_stack"], 1, 1, [done, at]).rule == "stack-overflow"
        assert done == goes_on


def test_a_wave_goes_on_from_a_scalar_overrun():
    body = """s_load_dwordx2 s[2:3], s[0:1], 0
        s_waitcnt lgkmcnt(0)
        s_load_dwordx2 s[4:5], s[2:3], 64
        v_mov_b32 v1, 0
        v_mov_b32 v2, 1
        global_store_dword v1, v2, s[2:3]"""
    kernel, done = wavetank.Device("gfx90a").load(assemble_kernel(body, "gfx90a"))["k"], np.zeros(1, "i4")
    assert "60 bytes past the end" in only_error(kernel, 1, 1, [done]).message
    assert done == 1
