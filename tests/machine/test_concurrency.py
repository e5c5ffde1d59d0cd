"""Residency, streams and deadlock. Each deadlock has a twin that finishes."""

import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support.build import assemble_kernel, compile_text, source_file

import wavetank

SOURCE = """
#define LOAD(p) __hip_atomic_load(p, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM)
__global__ void meet(int *count, int all) {
  if (threadIdx.x == 0) {
    atomicAdd(count, 1);
    while (LOAD(count) < all) {}
  }
  __syncthreads();
}
__global__ void set(int *flag, int value) {
  __hip_atomic_store(flag, value, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
}
__global__ void await(int *flag) { while (!LOAD(flag)) __builtin_amdgcn_s_sleep(1); }
__global__ void await_counting(int *flag, long *tries) { long n = 0; while (!LOAD(flag)) n++; *tries = n; }
__global__ void await_counting_in_memory(int *flag, int *tries, int most) {
  while (!LOAD(flag)) if (atomicAdd(tries, 1) == most) break;
}
__global__ void append(int *log, int value) { log[++log[0]] = value; }
__global__ void lock(int *mutex, int *total) {
  while (atomicCAS(mutex, 0, 1)) {}
  __threadfence();
  atomicAdd(total, 1);
  __threadfence();
  atomicExch(mutex, 0);
}
__global__ void chain(int *done) {
  if (blockIdx.x) while (!LOAD(done + blockIdx.x - 1)) {}
  __hip_atomic_store(done + blockIdx.x, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
}
__global__ void grind(unsigned *out, int rounds) {
  unsigned x = blockIdx.x + threadIdx.x;
  for (int i = 0; i < rounds; i++) x = x * 5 + 1;
  out[blockIdx.x] = x;
}
"""


def load(target="gfx942", flags=(), **options):
    gpu = wavetank.Device(target, **options)
    return gpu, gpu.load(compile_text(SOURCE, ".hip", gpu.target.name, *flags))


def word(count=1):
    return np.zeros(count, "i4")


def deadlock(action, *args, **options):
    with pytest.raises(wavetank.KernelError) as caught:
        action(*args, **options)
    (finding,) = caught.value.findings
    return finding


@pytest.mark.parametrize("checks", ["bounds", "default"])
@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_grid_barrier(target, checks):
    gpu, module = load(target, units=8, checks=checks)
    most = wavetank.fit(
        compile_text(SOURCE, ".hip", target), "meet", block=256, device=gpu.model
    ).resident_groups
    module["meet"](most, 256, [word(), most], cooperative=True)
    count = word()
    finding = deadlock(module["meet"], most + 1, 256, [count, most + 1])
    assert (finding.rule, count[0]) == ("deadlock-groups-not-resident", most)
    assert "spin on offset 0 of argument 0" in finding.message
    assert f"launch at most {most} workgroups" in finding.help
    assert finding.source.line == 6
    assert deadlock(module["meet"], most + 1, 256, [count, 0], cooperative=True).rule.startswith("launch-")


def test_trap_handler_sgprs_decide_a_full_size_grid_barrier():
    body = """s_load_dwordx2 s[2:3], s[0:1], 0\ns_load_dword s4, s[0:1], 8\ns_waitcnt lgkmcnt(0)
        v_mov_b32 v0, 0\nv_mov_b32 v1, 1\nglobal_atomic_add v0, v1, s[2:3] sc1
        spin: global_load_dword v1, v0, s[2:3] sc1\ns_waitcnt vmcnt(0)
        v_cmp_gt_i32 vcc, s4, v1\ns_cbranch_vccnz spin"""
    code = assemble_kernel(body, "gfx942", args=("ptr", "i32"), next_free_sgpr=86, next_free_vgpr=8)
    kernel = wavetank.Device("mi300x").load(code)["k"]
    kernel(304 * 28, 1, [word(), 304 * 28])
    finding = deadlock(kernel, 304 * 32, 1, [word(), 304 * 32])
    assert (finding.details["resident_groups"], finding.details["limited_by"]) == (304 * 28, "sgprs")


@pytest.mark.parametrize("threads", [1, 2])
def test_nine_streams(threads, monkeypatch):
    def rendezvous(**options):
        gpu, module = load("gfx90a", threads=threads, **options)
        count = word()
        for stream in [gpu.stream() for _ in range(9)]:
            module["meet"](1, 64, [count, 9], stream=stream)
        gpu.synchronize()
        return count[0]

    finding = deadlock(rendezvous)
    assert finding.rule == "deadlock-queued-behind"
    assert "4 kernels run and 5 are queued behind them" in finding.message
    assert rendezvous(hw_queues=32) == 9
    monkeypatch.setenv("GPU_MAX_HW_QUEUES", "32")
    assert rendezvous() == rendezvous(flags=("-O0",)) == rendezvous(scratch_dispatches=4) == 9
    assert "hypothesis" in deadlock(rendezvous, flags=("-O0",), scratch_dispatches=4).message


@pytest.mark.parametrize("queues", [1, 2])
def test_producer_behind_its_waiter(queues):
    gpu, module = load(hw_queues=queues)
    flag, first, second = word(), gpu.stream(), gpu.stream()
    module["await"](1, 1, [flag], stream=first)
    module["set"](1, 1, [flag, 1], stream=second)
    if queues == 1:
        assert deadlock(gpu.synchronize).rule == "deadlock-queued-behind"
        module["set"](1, 1, [flag, 1], stream=second)  # the device is usable again
    gpu.synchronize()
    assert flag[0] == 1


def test_a_kernel_that_fills_the_device_holds_back_another():
    for groups in (3, 4):
        gpu, module = load(units=4)
        flag = word()
        module["await"](groups, 64, [flag], shared_mem=40_000, stream=gpu.stream())
        module["set"](1, 1, [flag, 1], shared_mem=40_000, stream=gpu.stream())
        if groups == 4:
            assert "other kernels fill the device" in deadlock(gpu.synchronize).message
        else:
            gpu.synchronize()


def test_lock_inside_a_wave():
    _, module = load()
    total = word()
    module["lock"](50, 1, [word(), total])
    assert total[0] == 50
    for lanes in (2, 64):
        assert deadlock(module["lock"], 1, lanes, [word(), total]).rule == "deadlock-lock-inside-wave"


def test_waiting_without_signalling():
    def run(signal):
        body = f"{signal}\ns_barrier_wait -1"
        return wavetank.Device("gfx1201").load(assemble_kernel(body, "gfx1201", args=()))["k"](1, 64)

    assert run("s_barrier_signal -1").instructions == 6
    assert "0 of its 2 members" in deadlock(run, "").message


def test_a_loop_with_no_way_out():
    kernel = wavetank.Device("gfx942").load(assemble_kernel("again: s_branch again", "gfx942", args=()))["k"]
    assert deadlock(kernel, 3, 128).rule == "deadlock-endless-wait"


def test_long_finite_loops_are_no_deadlock():
    _, module = load()
    tries = word()
    module["await_counting_in_memory"](1, 1, [word(), tries, 100_000])
    assert tries[0] == 100_001
    out = np.zeros(3, "u4")
    module["grind"](3, 1, [out, 1 << 23])
    factor = pow(5, 1 << 23, 1 << 34)
    assert out.tolist() == [(x * factor + (factor - 1) // 4) % (1 << 32) for x in range(3)]


def test_a_budget_stops_a_spinner_that_counts():
    _, module = load(max_instructions=100_000)
    assert (
        deadlock(module["await_counting"], 1, 1, [word(), np.zeros(1, "i8")]).rule
        == "deadlock-instruction-budget"
    )


def test_a_host_thread_may_end_the_wait(monkeypatch):
    monkeypatch.setattr("wavetank.machine.deadlock._PATIENCE_WITH_HOST", 0.1)
    _, module = load()
    flag = word()
    module["await"](1, 1, [np.ones(1, "i4")])
    threading.Timer(0.6, flag.fill, [1]).start()
    dispatch = module["await"](1, 1, [flag])
    assert [(finding.rule, finding.severity) for finding in dispatch.findings] == [
        ("deadlock-no-progress", "warning")
    ]


@pytest.mark.parametrize("threads", [1, 2])
def test_streams_run_while_the_host_does(threads):
    gpu, module = load(threads=threads)
    flag, reply, stream = word(), word(), gpu.stream()
    module["await"](1, 1, [flag], stream=stream)
    module["set"](1, 1, [reply, 7], stream=stream)
    time.sleep(0.4)
    assert not stream.done
    flag[0] = 1
    deadline = time.monotonic() + 60
    while not reply[0] and time.monotonic() < deadline:
        time.sleep(0.01)
    assert reply[0] == 7


def test_events_order_streams():
    gpu, module = load()
    log, flag, first, second = word(4), word(), gpu.stream(), gpu.stream()
    module["await"](1, 1, [flag], stream=first)
    module["append"](1, 1, [log, 1], stream=first)
    event = first.record()
    second.wait(event)
    module["append"](1, 1, [log, 2], stream=second)
    module["append"](1, 1, [log, 0])
    assert not event.done
    module["set"](1, 1, [flag, 1])
    second.synchronize()
    assert log.tolist() == [3, 0, 1, 2]


def test_an_error_on_a_stream_surfaces_once_and_drops_what_follows():
    gpu, module = load()
    log, stream = word(4), gpu.stream()
    module["set"](1, 1, [None, 1], stream=stream)
    module["append"](1, 1, [log, 1], stream=stream)
    assert deadlock(gpu.synchronize).rule == "memory-out-of-bounds"
    module["append"](1, 1, [log, 2], stream=stream)
    gpu.synchronize()
    assert log.tolist() == [1, 2, 0, 0]


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_each_workgroup_may_wait_for_the_one_before(threads):
    _, module = load(threads=threads, units=4)
    done = word(20_000)
    module["chain"](len(done), 1, [done])
    assert done.all()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_stops_an_endless_kernel():
    script = f"""
import numpy as np, wavetank
module = wavetank.Device("gfx942").load({str(source_file(SOURCE, ".hip"))!r})
flag = np.zeros(1, "i4")
try:
    print("ready", flush=True)
    module["grind"](1000, 1024, [np.zeros(1000, "u4"), 2**31 - 1])
except KeyboardInterrupt:
    module["set"](1, 1, [flag, 3])
print(flag[0])
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        time.sleep(1.5)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "3\n"


def test_a_forked_child_can_use_the_device():
    script = f"""
import os, signal, time, numpy as np, wavetank
gpu = wavetank.Device("gfx942", threads=2)
module = gpu.load({str(source_file(SOURCE, ".hip"))!r})
flag, busy, stream = np.zeros(1, "i4"), gpu.stream(), gpu.stream()
module["set"](1, 1, [flag, 1])
module["grind"](1, 64, [np.zeros(1, "u4"), 1])
module["grind"](1000, 1024, [np.zeros(1000, "u4"), 2**31 - 1], stream=busy)
time.sleep(0.1)
if not os.fork():
    signal.alarm(20)
    module["set"](1, 1, [flag, 2], stream=stream)
    while not stream.done:
        time.sleep(0.01)
    try:
        gpu.synchronize()
    except wavetank.InputError as error:
        print(flag[0], error, flush=True)
    os._exit(0)
os.wait()
os._exit(0)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=50)
    assert result.stdout.startswith("2 the process forked")
