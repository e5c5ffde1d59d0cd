"""What a launch accepts, and how it refuses the rest."""

import array
import ctypes
import gc
import struct
import weakref

import numpy as np
import pytest
from support.build import assemble_kernel, compile_text

import wavetank

SOURCE = """
struct Pair { int count; float *out; };
__device__ int total = 5;
__constant__ float weights[2] = {1.5f, 2.5f};
__device__ float *where = (float *)weights;
__global__ void saxpy(float a, const float *x, float *y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}
extern "C" __global__ void scalars(char a, short b, int c, long d, float e, double f, bool g, double *out) {
  out[0] = a, out[1] = b, out[2] = c, out[3] = d, out[4] = e, out[5] = f, out[6] = g;
}
__global__ void pair(Pair p) { p.out[0] = p.count; }
__global__ void gap(const char *a, const char *b, long *out) { out[0] = b - a, out[1] = (long)a; }
__global__ void variables(float *out) { out[0] = where[1] * total++; }
template <class T> __global__ void fill(T *out) { *out = 7; }
template __global__ void fill<int>(int *);
template __global__ void fill<float>(float *);
"""


@pytest.fixture(scope="module")
def gpu():
    return wavetank.Device("gfx942")


@pytest.fixture(scope="module")
def module(gpu):
    return gpu.load(compile_text(SOURCE, ".hip", "gfx942"))


def ones(count=4):
    return np.ones(count, "f4")


def test_scalars_of_every_size(module):
    for values in (
        [-3, -300, 70000, -(2**40), 1.5, 0.1, True],
        [
            np.int8(-3),
            np.int16(-300),
            np.int64(70000),
            np.int64(-(2**40)),
            np.float64(1.5),
            np.float64(0.1),
            np.True_,
        ],
    ):
        out = np.zeros(7)
        module["scalars"](1, 1, [*values, out])
        assert out.tolist() == [-3, -300, 70000, -(2**40), 1.5, 0.1, 1]


def test_an_integer_for_a_float_is_converted(module):
    y = ones()
    module["saxpy"](1, 4, [2, ones(), y, np.uint8(4)])
    assert y.tolist() == [3] * 4


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("wrap", [OnlyDLPack, OldDLPack, memoryview])
def test_arrays_are_used_in_place(module, wrap):
    y = ones()
    module["saxpy"](1, 4, [2.0, array.array("f", [1, 2, 3, 4]), wrap(y), 4])
    assert y.tolist() == [3, 5, 7, 9]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([1.0, ones(), ones()], r"takes 4 arguments \(float, float\*, float\*, int\), but got 3"),
        ([ones(), ones(), ones(), 4], "argument 0 takes a floating-point number"),
        ([1.0, 4, ones(), 4], "argument 1 takes an array"),
        ([1.0, [1.0] * 4, ones(), 4], "but got a list"),
        ([1.0, ones(), ones(), 4.5], "argument 3 takes an integer"),
        ([1.0, ones(), ones(), "4"], "but got a str"),
        ([1.0, ones(), ones(), None], "argument 3 takes an integer"),
        ([1.0, ones(), ones(), 1 << 32], "cannot hold"),
        ([1e300, ones(), ones(), 4], "cannot hold"),
        ([1.0, ones(8)[::2], ones(), 4], "argument 1 is not contiguous"),
        ([1.0, np.ones((2, 2), "f4").T, ones(), 4], "not contiguous"),
        ([1.0, np.ones(4), ones(), 4], "got an array of float64; use float32"),
        ([1.0, np.ones(4, ">f4"), ones(), 4], "cannot read"),
        ([1.0, np.ones(4, object), ones(), 4], "cannot read"),
        ([b"12", ones(), ones(), 4], "takes 4 bytes, but got 2"),
        (ones(), "must be a list"),
    ],
)
def test_wrong_arguments(module, args, message):
    with pytest.raises(wavetank.InputError, match=message):
        module["saxpy"](1, 4, args)


@pytest.mark.parametrize(
    "launch", [{"grid": 1.5}, {"block": (1, 1, 1, 1)}, {"shared_mem": -1}, {"stream": 3}]
)
def test_wrong_launches(module, launch):
    with pytest.raises(wavetank.InputError):
        module["saxpy"](**{"grid": 1, "block": 4, "args": [1.0, ones(), ones(), 4], **launch})


@pytest.mark.parametrize(
    "options",
    [{"threads": 0}, {"checks": "some"}, {"seed": -1}, {"hw_queues": 0}, {"unitz": 1}, {"threads": "2"}],
)
def test_wrong_devices(options):
    with pytest.raises(wavetank.InputError):
        wavetank.Device("gfx942", **options)


def test_wrong_files(tmp_path):
    code = compile_text(SOURCE, ".hip", "gfx942")
    with pytest.raises(wavetank.InputError, match=r"gfx942.*gfx1100|gfx1100.*gfx942"):
        wavetank.Device("gfx1100").load(code)
    for bad in (b"", code[:200], tmp_path / "missing.hsaco", tmp_path, 5):
        with pytest.raises(wavetank.Error):
            wavetank.Device("gfx942").load(bad)["saxpy"](1, 4, [1.0, ones(), ones(), 4])


def test_names(module):
    assert "_Z5saxpyfPKfPfi" in list(module)
    assert module["saxpy"] is module["_Z5saxpyfPKfPfi"]
    assert module["fill<int>"].name == "_Z4fillIiEvPT_"
    assert "saxpi" not in module
    with pytest.raises(wavetank.InputError, match="fill<float>"):
        module["fill"]


def test_structs_hold_lasting_addresses(gpu, module):
    with gpu.alloc(4) as out:
        module["pair"](1, 1, [struct.pack("iP", 9, out.address)])
        assert out.view("f4")[0] == 9
    host = ones(1)
    with gpu.register(host) as out:
        module["pair"](1, 1, [np.array((3, out.address), np.dtype("i4,u8", align=True))[()]])
    assert host[0] == 3


def test_raw_kernarg_block(gpu, module):
    with gpu.alloc(4) as out:
        module["fill<int>"](1, 1, struct.pack("P", out.address))
        assert out.view("i4")[0] == 7


def test_overlapping_views_share_a_mapping(module):
    data, out = np.zeros(64, "i1"), np.zeros(2, "i8")
    module["gap"](1, 1, [data[3:40], data[30:], out])
    assert out[0] == 27


def test_addresses_are_aligned_and_the_same_in_every_run():
    seen = []
    for skew in (1, 2):
        out, gap = (
            np.zeros(2, "i8"),
            wavetank.Device("gfx942").load(compile_text(SOURCE, ".hip", "gfx942"))["gap"],
        )
        gap(1, 1, [np.zeros(64, "i1")[skew:], None, out])
        seen.append(out[1])
    assert seen[0] == seen[1]
    assert seen[0] % 256 == 0


def test_globals_belong_to_their_module(gpu):
    first, second = (gpu.load(compile_text(SOURCE, ".hip", "gfx942")) for _ in range(2))
    out = ones(1)
    first.globals["weights"].view("f4")[1] = 4
    first["variables"](1, 1, [out])
    assert (out[0], first.globals["total"].view("i4")[0]) == (20, 6)
    second["variables"](1, 1, [out])
    assert out[0] == 12.5


def test_opencl_local_pointers_take_sizes(gpu):
    source = """kernel void k(global int *out, local int *a, local int *b) {
      int i = get_local_id(0);
      a[i] = i, b[i] = 100 * i;
      barrier(CLK_LOCAL_MEM_FENCE);
      out[i] = a[7 - i] + b[7 - i];
    }"""
    out = np.zeros(8, "i4")
    gpu.load(compile_text(source, ".cl", "gfx942"))["k"](1, 8, [out, 32, 32])
    assert out.tolist() == [101 * i for i in reversed(range(8))]


def test_a_signature_stands_in_for_metadata(gpu):
    body = """s_load_dword s4, s[0:1], 0\ns_load_dwordx2 s[2:3], s[0:1], 8\ns_waitcnt lgkmcnt(0)
        v_mov_b32 v0, 0\nv_mov_b32 v1, s4\nglobal_store_dword v0, v1, s[2:3]"""
    kernel = gpu.load(assemble_kernel(body, "gfx942", args=(16,)))["k"]
    out = ones(1)
    kernel.with_signature("f32, ptr")(1, 1, [3, out])
    assert out[0] == 3


def test_a_finished_launch_does_not_keep_its_arrays(module):
    y = ones()
    dispatch = module["saxpy"](1, 4, [1.0, ones(), y, 4])
    alive = weakref.ref(y)
    del y
    gc.collect()
    assert alive() is None
    assert dispatch.instructions > 0


UNTYPED = """
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}
extern "C" __global__ void scale(double *x, long n, double a) { if (threadIdx.x < n) x[threadIdx.x] *= a; }
extern "C" __global__ void negate(unsigned *out, float a) { *out = __float_as_uint(a) ^ 1u << 31; }
struct Span { long data; };
extern "C" __global__ void pick(int *out, int n, float a) {
  if (__float_as_int(a) < 0) *out = threadIdx.x ? *out : n;
}
extern "C" __global__ void wrapped(Span span) { *(int *)span.data = 7; }
"""


@pytest.fixture(scope="module", params=["gfx803", "gfx942", "gfx1100", "gfx1250"])
def untyped(request):
    return wavetank.Device(request.param).load(compile_text(UNTYPED, ".hip", request.param))


@pytest.mark.parametrize("two", [2, np.int32(2), ctypes.c_float(2), np.uint32(0x4000_0000)])
def test_the_code_tells_that_an_untyped_argument_is_a_float(untyped, two):
    y = ones()
    untyped["saxpy"](1, 4, [two, ones(), y, 4])
    assert y.tolist() == [3] * 4


def test_untyped_doubles_and_bits(untyped):
    x, out = np.ones(2), np.zeros(1, "f4")
    untyped["scale"](1, 4, [x, 2, -3])
    untyped["negate"](1, 1, [out, 1.5])
    assert [*x, *out] == [-3, -3, -1.5]
    untyped["pick"](1, 1, [out.view("i4"), 5, -1.5])
    assert out.view("i4")[0] == 5


def test_the_code_tells_of_wrong_types(untyped):
    with pytest.raises(wavetank.InputError, match="argument 3 as an integer"):
        untyped["saxpy"](1, 4, [2.0, ones(), ones(), 4.0])
    with pytest.raises(wavetank.InputError, match="argument 1 as float32"):
        untyped["saxpy"](1, 4, [2.0, np.ones(4), ones(), 4])
    with pytest.raises(wavetank.InputError, match="argument 2 as float32"):
        untyped["saxpy"](1, 4, [2.0, ones(), np.ones(4), 4])


def test_eight_bytes_by_value_may_be_a_pointer_or_a_record():
    gpu = wavetank.Device("gfx942")
    untyped = gpu.load(compile_text(UNTYPED, ".hip", "gfx942"))
    out = np.zeros(2, "i4")
    untyped["wrapped"](1, 1, [out])
    untyped["wrapped"](1, 1, [np.array([(gpu.register(out).address + 4,)], [("data", "u8")])])
    assert out.tolist() == [7, 7]


def test_preloaded_arguments_are_followed_too(gpu):
    code, y = compile_text(UNTYPED, ".hip", "gfx942", "-mllvm", "-amdgpu-kernarg-preload-count=4"), ones()
    gpu.load(code)["saxpy"](1, 4, [2, ones(), y, 4])
    assert y.tolist() == [3] * 4
