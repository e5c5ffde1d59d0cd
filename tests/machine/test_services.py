"""The device heap, grid synchronisation, constructors, and what HIP and Triton send by hostcall."""

import subprocess
import sys

import numpy as np
import pytest
from support.build import compile_text, source_file
from support.services import with_ockl
from support.tools import need_module

import wavetank

HEAP = """
extern "C" __global__ void make(int **blocks, int most) {
  int id = blockIdx.x * blockDim.x + threadIdx.x, n = 1 + id * 37 % most;
  blocks[id] = ALLOCATE(n);
  for (int i = 0; i < n; i++) blocks[id][i] = id + i;
}
extern "C" __global__ void use(int **blocks, int most, int *sums) {
  int id = blockIdx.x * blockDim.x + threadIdx.x, n = 1 + id * 37 % most;
  for (int i = 0; i < n; i++) sums[id] += blocks[id][i];
  RELEASE(blocks[id]);
}
"""
OURS = "#define ALLOCATE(n) new int[n]\n#define RELEASE(p) delete[] p\n" + HEAP
OCKL = f"""
extern "C" __device__ __attribute__((address_space(1))) void *__ockl_dm_alloc(size_t);
extern "C" __device__ void __ockl_dm_dealloc(size_t);
#define ALLOCATE(n) (int *)(size_t)__ockl_dm_alloc(4 * n)
#define RELEASE(p) __ockl_dm_dealloc((size_t)p)
{HEAP}"""


@pytest.mark.parametrize(("ockl", "chip"), [(False, "gfx900"), (False, "gfx1201"), (True, "gfx942")])
def test_kernels_allocate_memory_that_outlasts_them(ockl, chip):
    code = with_ockl(OCKL, chip) if ockl else compile_text(OURS, ".hip", chip)
    module = wavetank.Device(chip, threads=2).load(code)
    blocks, sums, most = np.zeros(600, "u8"), np.zeros(600, "i4"), 1000  # ockl has two ways, split at 3 KiB
    module["make"](6, 100, [blocks, most])
    module["use"](6, 100, [blocks, most, sums])
    assert sums.tolist() == [sum(range(n, n + 1 + n * 37 % most)) for n in range(600)]


def test_misuse_of_the_heap_is_found():
    gpu = wavetank.Device("gfx900")
    module = gpu.load(compile_text(OURS, ".hip", "gfx900"))
    blocks, sums = np.zeros(2, "u8"), np.zeros(2, "i4")
    module["make"](1, 2, [blocks, 1])
    with pytest.raises(wavetank.KernelError, match=r"past the end of device allocation 2 \(4 bytes\)"):
        module["use"](1, 2, [blocks, 2, sums])  # it goes on, and frees the blocks
    module["make"](1, 2, [blocks, 1])
    module["use"](1, 2, [blocks, 1, sums])
    with pytest.raises(wavetank.KernelError, match="memory-use-after-free"):
        module["use"](1, 2, [blocks, 1, sums])
    with gpu.alloc(4) as other, pytest.raises(wavetank.KernelError, match="memory-invalid-free"):
        module["use"](1, 1, [np.array([other.address], "u8"), 1, sums])


GRID = """
#include <hip/hip_cooperative_groups.h>
extern "C" __global__ void k(int *x) {
  auto grid = cooperative_groups::this_grid();
  for (int round = 0; round < 3; round++) {
    int seen = x[(grid.thread_rank() + 100) % grid.size()];
    grid.sync();
    x[grid.thread_rank()] = seen;
    grid.sync();
  }
}
"""


@pytest.mark.parametrize("chip", ["gfx90a", "gfx942", "gfx1100"])
def test_a_cooperative_grid_synchronises(chip):
    kernel = wavetank.Device(chip, checks="all").load(with_ockl(GRID, chip))["k"]
    x = np.arange(12 * 128, dtype="i4")
    for launches in (1, 2):
        kernel((4, 3), 128, [x], cooperative=True)
        np.testing.assert_array_equal(x, np.roll(np.arange(x.size), -300 * launches))


LIFETIME = r"""
global int value;
__attribute__((constructor)) void before(void) { value += 42; }
__attribute__((destructor)) void after(void) { printf("ends at %d\n", value); }
kernel void k(global int *out) { *out = value++; }
"""


def test_constructors_run_at_load_and_destructors_at_close(capsys):
    module, out = wavetank.Device("gfx942").load(compile_text(LIFETIME, ".cl", "gfx942")), np.zeros(1, "i4")
    assert (list(module), len(module), module.globals["value"].view("i4")[0]) == (["k"], 1, 42)
    module["k"](1, 1, [out])
    module.close()
    module.close()
    assert (out[0], capsys.readouterr().out) == (42, "ends at 43\n")


def test_destructors_run_at_exit():
    program = "import sys, wavetank; wavetank.Device('gfx942').load(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", program, source_file(LIFETIME, ".cl")], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"ends at 42\n", b"")


# HIP's __assert_fail sends this format to stderr, and then traps.
HIP_ASSERT = r"""
extern "C" __device__ size_t __ockl_fprintf_stderr_begin();
extern "C" __device__ size_t __ockl_fprintf_append_string_n(size_t, const char *, size_t, int);
extern "C" __global__ void k() {
  const char text[] = "a: b.cpp:17: void ns::f(int): Device-side assertion `n > 0 && \"x\"' failed.\n";
  __ockl_fprintf_append_string_n(__ockl_fprintf_stderr_begin(), text, sizeof text, 1);
  __builtin_trap();
}
"""


def test_an_assertion_of_hips_is_quoted(capsys):
    with pytest.raises(wavetank.KernelError) as failure:
        wavetank.Device("gfx942").load(with_ockl(HIP_ASSERT, "gfx942"))["k"](1, 1)
    [finding] = failure.value.findings
    assert (finding.details["expression"], str(finding.source)) == ('n > 0 && "x"', "a: b.cpp:17")
    assert capsys.readouterr() == ("", failure.value.output)


def test_triton_prints_and_asserts():
    triton = need_module("triton")
    import triton.language as tl
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def checked(x):
        values = tl.load(x + tl.arange(0, 64))
        tl.device_print("value", values)
        tl.device_assert(values >= 0, "none is negative")

    source = triton.compiler.ASTSource(checked, {"x": "*i32"})
    built = triton.compile(source, GPUTarget("hip", "gfx942", 64), {"num_warps": 1, "debug": True})
    kernel, x = wavetank.Device("gfx942").load(built.asm["hsaco"])["checked"], np.arange(64, dtype="i4")
    lines = kernel(1, 64, [x, None, None]).output.splitlines()
    assert lines == [f"pid (0, 0, 0) idx ({n:2}) value: {n}" for n in range(64)]
    with pytest.raises(wavetank.KernelError) as failure:
        kernel(1, 64, [x - 1, None, None])
    [finding] = failure.value.findings
    assert (finding.rule, finding.source.file) == ("trap-assertion-failed", __file__)
    assert "`none is negative`" in finding.message
