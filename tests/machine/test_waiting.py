"""Waits that are no deadlock: on a clock, on another device, on printf. And their twins that are."""

import logging
import signal
import subprocess
import threading
import time

import numpy as np
import pytest
from support.build import compile_text

import wavetank

SECOND = 100_000_000  # ticks of the real-time clock
SOURCE = """
#define LOAD(p) __hip_atomic_load(p, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM)
#define STORE(p, v) __hip_atomic_store(p, v, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM)
#define NOW __builtin_readsteadycounter()
__global__ void nap(unsigned long *waited, unsigned long ticks) {
  unsigned long start = NOW, now;
  while ((now = NOW) - start < ticks) __builtin_amdgcn_s_sleep(10);
  waited[blockIdx.x] = now - start;
}
__global__ void burn(unsigned long cycles) {
  unsigned long start = __builtin_readcyclecounter();
  while (__builtin_readcyclecounter() - start < cycles) {}
}
__global__ void stamp(unsigned long *times) { times[blockIdx.x] = NOW; }
// Workgroup 0 waits for the flag, with a time limit. Workgroup 1 raises it after its work and its nap.
__global__ void hand_over(int *flag, int *timed_out, unsigned long limit, int work, unsigned long ticks) {
  unsigned long start = NOW;
  if (blockIdx.x == 0) {
    while (!LOAD(flag)) if (NOW - start > limit) { *timed_out = 1; return; }
    return;
  }
  unsigned x = 1;
  for (int i = 0; i < work; i++) x = x * x + 3;
  while (NOW - start < ticks) {}
  STORE(flag, x | 1);
}
__global__ void play(int *mine, int *theirs, int rounds) {
  for (int i = 1; i <= rounds; i++) {
    STORE(mine, i);
    while (LOAD(theirs) < i) {}
  }
}
__global__ void chatter(int count) { for (int i = 0; i < count; i++) printf("%d\\n", i); }
__global__ void work_until_told(int *stop, unsigned *out, int rounds) {
  unsigned x = threadIdx.x;
  for (int i = 0; i < rounds && !LOAD(stop); i++)
    for (int j = 0; j < 500; j++) x = x * x + j;
  *out = x;
}
__global__ void count_tries(int *flag, long *tries) { long n = 0; while (!LOAD(flag)) n++; *tries = n; }
"""


def load(target="gfx942", **options):
    gpu = wavetank.Device(target, **options)
    return gpu, gpu.load(compile_text(SOURCE, ".hip", target))


def word():
    return np.zeros(1, "i4")


@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "gfx1250"])
@pytest.mark.parametrize("groups", [1, 8])
def test_a_long_wait_on_the_clock_costs_little(target, groups):
    _, module = load(target, checks="all")
    waited = np.zeros(groups, "u8")
    dispatch = module["nap"](groups, 1, [waited, 2 * SECOND])
    assert ((waited >= 2 * SECOND) & (waited < 2.2 * SECOND)).all()
    assert dispatch.instructions < 2 * SECOND / 10
    assert dispatch.findings == []


def test_a_wait_on_the_shader_clock_ends():
    _, module = load()
    assert module["burn"](1, 64, [4_000_000_000]).instructions < 4_000_000


def test_the_clock_never_goes_back():
    _, module = load(threads=1)
    first, second = np.zeros(100, "u8"), np.zeros(100, "u8")
    module["stamp"](100, 1, [first])
    module["nap"](1, 1, [np.zeros(1, "u8"), SECOND])
    module["stamp"](100, 1, [second])
    assert (np.diff(np.concatenate([first, second]).astype("i8")) > 0).all()
    assert second[0] - first[-1] >= SECOND


@pytest.mark.parametrize(
    ("work", "nap", "times_out"), [(5_000_000, 0, 0), (0, SECOND // 2, 0), (0, 2 * SECOND, 1)]
)
def test_a_time_limit_runs_out_only_when_it_would_on_hardware(work, nap, times_out):
    _, module = load(threads=1)
    timed_out = word()
    module["hand_over"](2, 1, [word(), timed_out, SECOND, work, nap])
    assert timed_out[0] == times_out


def test_a_nap_in_the_background_lasts_until_the_host_waits():
    gpu, module = load()
    stream = gpu.stream()
    module["nap"](1, 1, [np.zeros(1, "u8"), 1])
    module["nap"](1, 1, [np.zeros(1, "u8"), 100 * SECOND], stream=stream)
    time.sleep(0.3)
    assert not stream.done
    stream.synchronize()


def two_players(rounds):
    counts = np.zeros(2, "i4")
    sides = [load(threads=2) for _ in range(2)]
    for number, (gpu, module) in enumerate(sides):
        mine, theirs = counts[number:][:1], counts[1 - number :][:1]
        module["play"](1, 1, [mine, theirs, rounds[number]], stream=gpu.stream())
    return counts, [gpu for gpu, _ in sides]


def test_two_devices_may_take_turns():
    counts, gpus = two_players([500, 500])
    for gpu in gpus:
        gpu.synchronize()
    assert counts.tolist() == [500, 500]


def test_two_devices_that_wait_for_each_other_deadlock():
    flags = np.zeros(4, "i4")
    sides = [load(threads=2) for _ in range(2)]
    for number, (gpu, module) in enumerate(sides):
        module["play"](1, 1, [flags[number:], flags[2 + number :], 1], stream=gpu.stream())
    for gpu, _ in sides:
        with pytest.raises(wavetank.KernelError, match="deadlock-endless-wait"):
            gpu.synchronize()


@pytest.fixture
def impatient(monkeypatch, caplog):
    monkeypatch.setattr("wavetank.machine.deadlock._PATIENCE", 0.02)
    caplog.set_level(logging.WARNING, "wavetank")
    return caplog


def test_a_loop_that_prints_makes_progress(impatient):
    _, module = load(on_output=lambda *_: None)
    assert module["chatter"](1, 64, [2000]).findings == []
    assert not impatient.records


def test_a_loop_that_works_between_its_polls_makes_progress(impatient):
    _, module = load()
    assert module["work_until_told"](1, 64, [word(), np.zeros(1, "u4"), 50_000]).findings == []


def test_a_wait_for_a_host_thread_is_silent(impatient):
    _, module = load()
    flag = word()
    module["count_tries"](1, 1, [np.ones(1, "i4"), np.zeros(1, "i8")])
    threading.Timer(0.3, flag.fill, [1]).start()
    assert module["count_tries"](1, 1, [flag, np.zeros(1, "i8")]).findings == []


def test_a_wait_for_another_process_is_no_deadlock(tmp_path):
    _, module = load()
    module["play"](1, 1, [word(), np.ones(1, "i4"), 1])  # so that translation does not outlast the wait
    flag = np.memmap(tmp_path / "flag", "i4", "w+", shape=1)
    script = "sleep 0.5; printf '\\1' 1<> flag"
    with subprocess.Popen(["sh", "-c", script], cwd=tmp_path):
        assert module["play"](1, 1, [word(), flag, 1]).findings == []


def test_a_wait_for_an_alarm_is_no_deadlock():
    _, module = load()
    module["play"](1, 1, [word(), np.ones(1, "i4"), 1])  # so that translation does not outlast the wait
    flag = word()
    earlier = signal.signal(signal.SIGALRM, lambda *_: flag.fill(1))
    timer = signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        assert module["play"](1, 1, [word(), flag, 1]).findings == []
        with pytest.raises(wavetank.KernelError, match="deadlock-endless-wait"):
            module["play"](1, 1, [word(), word(), 1])
    finally:
        signal.signal(signal.SIGALRM, earlier)
        signal.setitimer(signal.ITIMER_REAL, *timer)


def test_a_spinner_that_counts_is_warned_of(impatient):
    _, module = load(max_instructions=10_000_000)
    with pytest.raises(wavetank.KernelError, match="deadlock-instruction-budget"):
        module["count_tries"](1, 1, [word(), np.zeros(1, "i8")])
    assert "deadlock-no-progress" in impatient.text
