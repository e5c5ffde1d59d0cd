"""Kernels and shortcuts for the debugger's tests."""

import functools
import sys

import numpy as np

import wavetank
from support.build import compile_text, source_file
from wavetank.debugger import Debugger, Launch
from wavetank.debugger.console import Console

DEBUG = [sys.executable, "-m", "wavetank", "debug"]
UNOPTIMISED, OPTIMISED = ("-g", "-O0"), ("-g", "-O2")

SOURCE = """\
#include <hip/hip_runtime.h>
struct Pair { int a; float b[2]; unsigned low : 3; int high : 5; };
__device__ int counter;
__device__ __noinline__ float twice(float v, int k) {
  float r = v * 2 + k;  // twice
  return r;  // return
}
extern "C" __global__ void k(float *y, const float *x, int n) {
  __shared__ float tile[128];
  int i = blockIdx.x * blockDim.x + threadIdx.x;  // index
  Pair p = {i, {1, 2}, 5, -3};  // pair
  tile[threadIdx.x] = x[i];  // fill
  __syncthreads();  // barrier
  float sum = 0;  // sum
  for (int j = 0; j < 3; j++)  // loop
    sum += tile[(threadIdx.x + j) % blockDim.x];  // add
  if (i < n)  // test
    y[i] = twice(sum, p.a);  // store
  atomicAdd(&counter, 1);  // count
}
"""


def line(mark, source=SOURCE):
    return next(n for n, text in enumerate(source.splitlines(), 1) if text.endswith(f"// {mark}"))


def expected(x, n, block=128):
    tiles = x.reshape(-1, block)
    sums = sum(np.roll(tiles, -j, axis=1) for j in range(3)).ravel()
    return np.where(np.arange(x.size) < n, 2 * sums + np.arange(x.size), 0).astype("f4")


@functools.cache
def kernel(source=SOURCE, target="gfx942", flags=UNOPTIMISED, checks="default", suffix=".hip", **options):
    """Shared, so that each is translated once."""
    gpu = wavetank.Device(target, threads=1, checks=checks, **options)
    return gpu.load(compile_text(source, suffix, target, *flags))["k"]


def sample(n=300, **options):
    """SOURCE on three workgroups. Gives the debugger, y, and what y should become."""
    x, y = np.arange(384, dtype="f4") % 17, np.zeros(384, "f4")
    return Debugger(Launch(kernel(**options), 3, 128, [y, x, n])), y, expected(x, n)


def command_line():
    arguments = ["--target", "gfx942", "--grid", "3", "--block", "128", "f32[384]", "f32[384]=iota", "300"]
    return [str(source_file(SOURCE, ".hip")), *arguments]


def talk(debugger):
    """A function that runs commands, and gives what they printed."""
    printed = []
    console = Console(debugger, printed.append)

    def run(*lines):
        printed.clear()
        console.run_lines(lines)
        return "".join(printed)

    return run


def state(debugger):
    """Of the current wave: everything that a user can see."""
    thread = debugger.thread
    registers = [np.asarray(thread.register(name)).tobytes() for name in thread.register_names(vectors=True)]
    lds = debugger.read("local#0", thread.dispatch.geometry.layout.lds)
    return thread.id, thread.instructions, registers, lds
