"""Ctrl-C and fork may come at any moment."""

import subprocess
import sys

import pytest
from support.build import source_file

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fork")

SOURCE = """
#define STEP(n) x = x * y + n; y = y * 3 ^ (unsigned)x >> 3; if (y & n) out[threadIdx.x] = x;
#define TEN(m, n) m(n##0) m(n##1) m(n##2) m(n##3) m(n##4) m(n##5) m(n##6) m(n##7) m(n##8) m(n##9)
__global__ void long_one(int *out) {
  int x = threadIdx.x, y = 1;
  TEN(STEP, 1) TEN(STEP, 2) TEN(STEP, 3) TEN(STEP, 4) TEN(STEP, 5) TEN(STEP, 6) TEN(STEP, 7) TEN(STEP, 8)
}
__global__ void bump(int *x) { x[blockIdx.x * 64 + threadIdx.x] += 1; }
"""


def output_of(body):
    script = f"""
import os, random, signal, threading, time, numpy as np, wavetank
signal.signal(signal.SIGINT, signal.default_int_handler)
module_path = {str(source_file(SOURCE, ".hip"))!r}
{body}"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100)
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout


@pytest.mark.parametrize("checks", ["default", "all"])
def test_the_device_stays_usable_wherever_ctrl_c_lands(checks):
    body = f"""
gpu = wavetank.Device("gfx942", checks={checks!r}, threads=2)
bump, stream, chance = gpu.load(module_path)["bump"], gpu.stream(), random.Random(1)
signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
x = np.zeros(64 * 64, "i4")
bump(1, 64, [x])
right = 0
for press in range(300):
    try:
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 2e-3))
        while True:
            bump(64, 64, [x], stream=stream if press % 2 else None)
            gpu.synchronize()
    except KeyboardInterrupt:
        pass
    gpu.synchronize()
    fresh = np.zeros(256, "i4")
    bump(4, 64, [fresh])
    right += (fresh == 1).all()
print(right, signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""
    assert output_of(body) == "300 True\n"


def test_a_child_forked_during_translation_can_run_kernels(tmp_path):
    body = f"""
gpu = wavetank.Device("gfx942", threads=2)
module, stream, children = gpu.load(module_path), gpu.stream(), []
os.environ["WAVETANK_CACHE"] = {str(tmp_path)!r}
module["long_one"](1, 64, [np.zeros(64, "i4")], stream=stream)
for _ in range(3):
    time.sleep(0.03)
    if not (child := os.fork()):
        signal.alarm(100)
        x = np.zeros(64, "i4")
        module["bump"](1, 64, [x])
        module["long_one"](1, 64, [np.zeros(64, "i4")])
        os._exit(int(x.sum() != 64))
    children.append(child)
gpu.synchronize()
print([os.waitpid(child, 0)[1] for child in children])
"""
    assert output_of(body) == "[0, 0, 0]\n"
