"""Sound protocols pass on every family, and each fails once a barrier is taken out."""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest
from support.build import assemble_kernel, compile_text
from support.tools import ROOT

import wavetank
from wavetank.sanitizers.races.epochs import TICK

FAMILIES = ["gfx803", "gfx900", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201", "gfx1250"]
PROTOCOLS = Path(__file__).with_name("protocols.hip").read_text()
WORKLOADS = ROOT / "benchmarks" / "workloads"
CASES = {make.__name__: make for make in runpy.run_path(str(WORKLOADS / "cases.py"))["FULL_SIZE"]}
EXPECTED = {
    "relay": lambda groups: np.repeat(np.arange(groups) + 1, 128),
    "lock": lambda groups: np.full(128, groups),
    "rotate": lambda groups: (np.arange(groups * 128) + 384) % (groups * 128),
    "stream_k": lambda groups: np.repeat(np.arange(1, groups + 1).reshape(-1, 4).sum(axis=1), 128),
    "look_back": lambda groups: np.arange(groups * 128) + 1,
    "inside_group": lambda groups: np.full(groups, 11),
    "accumulate": lambda groups: [128 * groups],
    "bytes": lambda groups: np.full(groups * 128, 2),
}
BARRIERS = {"relay": (1, 2), "lock": (3, 4), "rotate": (5, 6, 7), "stream_k": (8, 9)}
BARRIERS |= {"look_back": (10, 11, 12), "accumulate": (13, 14), "bytes": (15,)}


def load(target, *flags, **options):
    gpu = wavetank.Device(target, checks="all", **options)
    return gpu.load(compile_text(PROTOCOLS, ".hip", target, *flags))


@functools.cache
def mutable(target):
    return load(target, "-DMUTABLE", threads=1)


def run(kernel, groups):
    data, flags, out = (np.zeros(groups * 128, "i4") for _ in range(3))
    return kernel(groups, 128, [data, flags, out]), out


def errors(action, *args, **options):
    with pytest.raises(wavetank.KernelError) as caught:
        action(*args, **options)
    return caught.value.findings


@pytest.mark.parametrize("target", FAMILIES)
def test_sound_protocols(target):
    module = load(target)
    for name, expected in EXPECTED.items():
        for groups in (8, 200) if target in ("gfx942", "gfx1100") else (8,):  # more than a clock holds
            dispatch, out = run(module[name], groups)
            assert np.array_equal(out[: len(expected(groups))], expected(groups)), name
            assert dispatch.findings == [], name


def test_a_lock_is_sound_when_threads_contend_for_it():
    kernel = load("gfx1100", threads=4)["lock"]
    assert all(run(kernel, 200)[0].findings == [] for _ in range(60))


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
@pytest.mark.parametrize("seed", [1, 2])
def test_sound_protocols_in_other_schedules(target, seed):
    module = load(target, seed=seed, threads=1)
    for name, expected in EXPECTED.items():
        dispatch, out = run(module[name], 24)
        assert np.array_equal(out[: len(expected(24))], expected(24)), name
        assert dispatch.findings == [], name


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
@pytest.mark.parametrize(
    ("name", "barrier"), [(name, n) for name, numbers in BARRIERS.items() for n in numbers]
)
def test_every_barrier_is_needed(target, name, barrier):
    module = mutable(target)
    module.globals["WITHOUT"].view("i4")[0] = 0
    assert run(module[name], 8)[0].findings == []
    module.globals["WITHOUT"].view("i4")[0] = barrier
    assert errors(run, module[name], 8)[0].rule.startswith("race-")


@pytest.mark.parametrize("target", FAMILIES)
def test_workloads(target):
    module = wavetank.Device(target, checks="all").load(WORKLOADS / "kernels.cl")
    for name, make in CASES.items():
        case = make(4)
        assert module[name](case.groups, 256, case.args).findings == []
        assert case.holds()


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
@pytest.mark.parametrize(
    ("position", "name"), list(enumerate(["sgemm", "sgemm", "reduce", "histogram", "histogram"]))
)
def test_every_barrier_of_the_workloads_is_needed(target, position, name):
    parts = (WORKLOADS / "kernels.cl").read_text().split("SYNC();")
    source = "SYNC();".join(parts[: position + 1]) + "SYNC();".join(parts[position + 1 :])
    kernel = wavetank.Device(target, checks="all").load(
        compile_text(source, ".cl", target, f"-I{WORKLOADS}")
    )[name]
    case = CASES[name](4)
    assert errors(kernel, case.groups, 256, case.args)[0].rule == "race-missing-barrier"


def test_a_report_names_both_accesses_once_with_their_count():
    source = """__global__ void k(int *out, int rounds) {
      __shared__ volatile int word;
      for (int i = 0; i < rounds; i++) {
        if (threadIdx.x == 0) word = i;
        __syncthreads();
        if (threadIdx.x == 64) out[i] = word;
      }
    }"""
    kernel = wavetank.Device("gfx942", checks="all").load(compile_text(source, ".hip", "gfx942", "-O1"))["k"]
    (finding,) = errors(kernel, 3, 128, [np.zeros(8, "i4"), 8])[:1]
    assert finding.rule == "race-missing-barrier"
    assert {finding.source.line, finding.related[0].source.line} == {4, 6}
    assert finding.count == 3 * 7


@pytest.mark.parametrize(("wait", "sound"), [("vmcnt(0)", True), ("vmcnt(1)", False)])
def test_a_load_to_lds_that_is_pending_at_the_barrier(wait, sound):
    body = f"""s_load_dwordx2 s[2:3], s[0:1], 0
        v_readfirstlane_b32 s4, v0
        v_lshlrev_b32 v0, 2, v0
        s_waitcnt lgkmcnt(0)
        s_lshl_b32 m0, s4, 2
        s_cmp_eq_u32 s4, 0
        s_cbranch_scc0 reader
        global_load_lds_dword v0, s[2:3]
        s_waitcnt {wait}
        s_barrier
        s_endpgm
        reader: s_barrier
        v_xor_b32 v0, 256, v0
        ds_read_b32 v1, v0
        s_waitcnt vmcnt(0) lgkmcnt(0)
        ds_write_b32 v0, v1 offset:256"""
    kernel = wavetank.Device("gfx942", checks="all").load(assemble_kernel(body, "gfx942", lds=512))["k"]
    if sound:
        assert {f.severity for f in kernel(1, 128, [np.zeros(128, "i4")]).findings} == {"warning"}
    else:
        assert {f.rule for f in errors(kernel, 1, 128, [np.zeros(128, "i4")])} & {
            "race-store-pending-at-barrier"
        }


@pytest.mark.parametrize(
    ("target", "flags", "sound"),
    [("gfx90a", (), True), ("gfx942", (), True), ("gfx942", ("-mtgsplit",), False), ("gfx1100", (), False)],
)
@pytest.mark.parametrize("store", ["data[threadIdx.x] = 1", "atomicAdd(data + threadIdx.x, 1)"])
def test_whether_a_bare_barrier_orders_global_stores(target, flags, sound, store):
    source = f"""__global__ void k(int *data) {{
      {store};
      asm volatile("s_barrier" ::: "memory");
      data[128 + threadIdx.x] = data[127 - threadIdx.x];
    }}"""
    kernel = wavetank.Device(target, checks="all").load(compile_text(source, ".hip", target, *flags))["k"]
    if sound:
        assert kernel(1, 128, [np.zeros(256, "i4")]).findings == []
    else:
        assert errors(kernel, 1, 128, [np.zeros(256, "i4")])[0].rule == "race-store-pending-at-barrier"


@pytest.mark.parametrize("inside", [False, True])
def test_a_split_barrier_orders_only_what_is_outside_its_window(inside):
    store = "ds_store_b32 v0, v0\ns_wait_dscnt 0"
    order = ["s_barrier_signal -1", store] if inside else [store, "s_barrier_signal -1"]
    body = "\n".join(
        [
            "v_lshlrev_b32 v0, 2, v0",
            *order,
            "s_barrier_wait -1",
            "v_xor_b32 v0, 128, v0",
            "ds_load_b32 v1, v0",
            "s_wait_dscnt 0",
            "ds_store_b32 v0, v1 offset:256",
        ]
    )
    kernel = wavetank.Device("gfx1201", checks="all").load(
        assemble_kernel(body, "gfx1201", lds=512, args=())
    )["k"]
    if inside:
        assert errors(kernel, 1, 64)[0].rule == "race-missing-barrier"
    else:
        assert kernel(1, 64).findings == []


@pytest.mark.parametrize("target", ["gfx90a", "gfx1100", "gfx1201"])
@pytest.mark.parametrize(
    ("release", "flag", "sound"), [("RELEASE", 0, True), ("RELAXED", 0, False), ("RELEASE", 1, False)]
)
def test_a_flag_orders_only_its_own_writer(target, release, flag, sound):
    source = f"""__global__ void k(int *data, int *flags, int wanted) {{
      if (blockIdx.x < 2) {{
        data[blockIdx.x] = 1;
        __hip_atomic_store(flags + blockIdx.x, 1, __ATOMIC_{release}, __HIP_MEMORY_SCOPE_AGENT);
      }} else {{
        while (!__hip_atomic_load(flags + wanted, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT)) {{}}
        data[2] = data[threadIdx.x];
      }}
    }}"""
    kernel = wavetank.Device(target, checks="all").load(compile_text(source, ".hip", target))["k"]
    args = [np.zeros(3, "i4"), np.zeros(2, "i4"), flag]
    if sound:
        assert kernel(3, 1, args).findings == []
    else:
        assert errors(kernel, 3, 1, args)[0].rule == "race-between-workgroups"


@pytest.mark.parametrize("order", ["none", "event", "host", "apart"])
def test_streams(order):
    gpu = wavetank.Device("gfx1100", checks="all")
    kernel = gpu.load(compile_text("__global__ void k(int *p) { p[threadIdx.x] += 1; }", ".hip", "gfx1100"))[
        "k"
    ]
    data, first, second = np.zeros(64, "i4"), gpu.stream(), gpu.stream()
    for _ in range(2):
        kernel(1, 32, [data[:32]], stream=first)
    if order == "event":
        second.wait(first.record())
    if order == "host":
        first.synchronize()
    kernel(1, 32, [data[32:] if order == "apart" else data[31:63]], stream=second)
    if order == "none":
        assert errors(gpu.synchronize)[0].rule == "race-between-streams"
    gpu.synchronize()
    assert kernel(1, 64, [data]).findings == []


def test_a_race_after_more_stores_than_a_wave_has_ticks():
    body = f"""v_lshlrev_b32 v0, 2, v0
        s_mov_b32 s4, {TICK.limit + 10}
        again: ds_write_b32 v0, v0
        s_sub_u32 s4, s4, 1
        s_cbranch_scc0 again
        v_and_b32 v1, 252, v0
        ds_write_b32 v1, v0 offset:512"""
    kernel = wavetank.Device("gfx942", checks="all").load(assemble_kernel(body, "gfx942", lds=1024, args=()))
    assert errors(kernel["k"], 1, 128)[0].rule == "race-missing-barrier"


@pytest.mark.parametrize(("flag", "sound"), [(0, True), (2, False)])
def test_an_atomic_orders_only_those_who_read_its_address(flag, sound):
    source = """__global__ void k(int *out, int awaited) {
      __shared__ int box, flags[4];
      if (threadIdx.x < 4) flags[threadIdx.x] = 0;
      __syncthreads();
      if (threadIdx.x == 0) box = 1;
      if (threadIdx.x == 0 || threadIdx.x == 64)
        __hip_atomic_fetch_add(flags + threadIdx.x / 32, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_WORKGROUP);
      if (threadIdx.x == 128) {
        while (!__hip_atomic_load(flags + awaited, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_WORKGROUP)) {}
        *out = box;
      }
    }"""
    kernel = wavetank.Device("gfx942", checks="all").load(compile_text(source, ".hip", "gfx942"))["k"]
    if sound:
        assert kernel(1, 192, [np.zeros(1, "i4"), flag]).findings == []
    else:
        assert errors(kernel, 1, 192, [np.zeros(1, "i4"), flag])[0].rule == "race-missing-barrier"
