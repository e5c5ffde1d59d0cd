"""An atomic on one or two bytes, which compilers make of a compare-and-swap, leaves its neighbours alone."""

import functools

import numpy as np
import pytest
from support.build import compile_text
from support.sanitized import rules

import wavetank

SOURCE = """
#define ADD(p) __scoped_atomic_fetch_add(p, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)
// The waves take roles in turn: an atomic on element 0, and a plain access to element `other`.
#define KERNELS(name, type) \\
  __device__ __forceinline__ void name(type *p, type *out, int role, int other, int stores) { \\
    if (threadIdx.x % warpSize) return; \\
    if (role != 1) ADD(p); else if (stores) p[other] = 5; else *out = p[other]; \\
  } \\
  extern "C" __global__ void name##_global(type *p, type *out, int other, int stores) { \\
    name(p, out, blockIdx.x, other, stores); \\
  } \\
  extern "C" __global__ void name##_lds(type *p, type *out, int other, int stores) { \\
    __shared__ __attribute__((aligned(4))) type own[4]; \\
    if (threadIdx.x == 0) { own[0] = 0; if (!stores) own[other] = 0; } \\
    __syncthreads(); \\
    name(own, out, threadIdx.x / warpSize, other, stores); \\
    __syncthreads(); \\
    if (threadIdx.x == 0) p[0] = own[0] + own[other]; \\
  } \\
  extern "C" __global__ void name##_set(type *p, int at) { p[at] = 1; } \\
  extern "C" __global__ void name##_add(type *p, int at) { ADD(p + at); } \\
  extern "C" __global__ void name##_use(type *p, int at, type *out) { *out = p[at] * 3; }
KERNELS(byte, unsigned char)
KERNELS(half, _Float16)
"""
TYPES = {"byte": "u1", "half": "f2"}
pytestmark = [
    pytest.mark.parametrize("target", ["gfx942", "gfx1201"]),
    pytest.mark.parametrize("name", TYPES),
]


@functools.cache
def load(target):
    gpu = wavetank.Device(target, checks="all", threads=1)
    return gpu, gpu.load(compile_text(SOURCE, ".hip", target))


@pytest.mark.parametrize("stores", [0, 1])
def test_neighbours_in_global_memory(target, name, stores):
    kernel, data = load(target)[1][f"{name}_global"], np.zeros((2, 8), TYPES[name])
    assert rules(kernel, 3, 1, [*data, 1, stores]) == set()
    assert list(data[0, :2]) == [2, 5 * stores]
    assert rules(kernel, 3, 1, [*data, 0, stores]) == {"race-between-workgroups"}


def test_neighbours_in_lds(target, name):
    kernel, data = load(target)[1][f"{name}_lds"], np.zeros((2, 8), TYPES[name])
    block = 3 * kernel.info.wave_size
    for stores in (0, 1):
        assert rules(kernel, 1, block, [*data, 1, stores]) == set()
        assert data[0, 0] == 2 + 5 * stores
    assert rules(kernel, 1, block, [*data, 0, 0]) == {"race-missing-barrier"}


def test_undefined_neighbours(target, name):
    gpu, module = load(target)
    fresh, out = gpu.alloc(16), np.zeros(1, TYPES[name])
    module[f"{name}_set"](1, 1, [fresh, 1])
    assert rules(module[f"{name}_add"], 2, 3, [fresh, 1]) == set()
    assert rules(module[f"{name}_use"], 1, 1, [fresh, 1, out]) == set()
    assert out[0] == 21
    assert rules(module[f"{name}_use"], 1, 1, [fresh, 0, out]) == {"uninit-stored"}
    assert "uninit-stored" in rules(module[f"{name}_add"], 1, 1, [fresh, 4])


@pytest.mark.parametrize("start", [0, 1])
def test_an_array_of_one_element_is_watched(target, name, start):
    kernel, data = load(target)[1][f"{name}_global"], np.zeros((2, 8), TYPES[name])
    args = [data[0, start : start + 1], data[1], 0, 0]
    assert rules(kernel, 1, 1, args) == set()
    assert rules(kernel, 3, 1, args) == {"race-between-workgroups"}
