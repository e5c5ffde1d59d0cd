"""A number or an array is never taken for another type."""

import ctypes

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner
from support.build import assemble_kernel, compile_text, source_file

import wavetank
from wavetank.cli import main

SOURCE = """
#include <hip/hip_bf16.h>
#include <hip/hip_fp16.h>
typedef float real;
enum Mode { SLOW, FAST };
#define KERNEL extern "C" __global__ void
KERNEL fill(real *y, real a) { *y = a; }
KERNEL negate(float *y, float a) { *y = -a; }
KERNEL scale(float *y, float a) { *y *= a; }
KERNEL fill_double(double *y, double a) { *y = a; }
KERNEL scale_half(__half *y, __half a) { *y = *y * a; }
KERNEL scale_bfloat(__hip_bfloat16 *y, __hip_bfloat16 a) { *y = *y * a; }
KERNEL fill_int(int *y, int n) { *y = n; }
KERNEL multiply(int *y, int n) { *y *= n; }
KERNEL fill_unsigned(unsigned *y, unsigned n) { *y = n; }
KERNEL choose(int *y, bool flag, Mode mode) { *y = flag + 2 * mode; }
KERNEL vectors(float4 *y, float2 a) { y->x = a.x + a.y; }
struct Pair { float a; int b; };
struct Holder { float *p; };
KERNEL copy_pair(float *y, Pair pair) { *y = pair.a; }
KERNEL use_pair(float *y, Pair pair) { *y = pair.a * pair.b; }
KERNEL use_holder(float *y, Holder holder) { *y = *holder.p + 1; }
struct Base { real values[1]; };
struct Wrapped : Base { static const int count = 1; };
struct Wide { double a; };
KERNEL wrapped(Wrapped *y, float a) { y->values[0] = a; }
__global__ void mangled_wrapped(Wrapped *y, float a) { y->values[0] = a; }
__global__ void mangled_pair(float *y, Pair pair) { *y = pair.a; }
KERNEL pairs(Pair *y) { y->a = 2; }
KERNEL wide(double *y, Wide wide) { *y = wide.a; }
KERNEL rows(float (*y)[1], float a) { y[0][0] = a; }
__global__ void mangled_rows(float (*y)[1][1], float a) { y[0][0][0] = a; }
KERNEL untyped(void *y, char *z) { *(int *)y = *z; }
KERNEL convert(float *y, const int *x) { *y = *x; }
__attribute__((noinline)) __device__ float times(float x, float a) { return x * a; }
KERNEL call(float *y, float a) { *y = times(*y, a); }
"""
BFLOAT = ml_dtypes.bfloat16
# Each kernel with the type of its array, and what it makes of a 1 there and the argument 2.
RESULTS = {
    "fill": ("f4", 2),
    "negate": ("f4", -2),
    "scale": ("f4", 2),
    "call": ("f4", 2),
    "fill_double": ("f8", 2),
    "scale_half": ("f2", 2),
    "scale_bfloat": (BFLOAT, 2),
    "fill_int": ("i4", 2),
    "multiply": ("i4", 2),
}


def outcome(kernel, dtype, *values):
    array = np.ones(1, dtype)
    kernel(1, 1, [array, *values])
    return array[0]


@pytest.fixture(scope="module")
def described():
    return wavetank.Device("gfx942").load(source_file(SOURCE, ".hip"))


@pytest.fixture(scope="module")
def bare():
    """As another build would make it, with nothing to say what the types are."""
    return wavetank.Device("gfx942").load(compile_text(SOURCE, ".hip", "gfx942", "-g0"))


@pytest.mark.parametrize("name", RESULTS)
def test_a_source_gives_its_types(described, name):
    dtype, result = RESULTS[name]
    assert outcome(described[name], dtype, 2) == result


def test_a_build_keeps_the_types(tmp_path):
    arguments = ["build", str(source_file(SOURCE, ".hip")), "--target=gfx942", "-O0", f"-o{tmp_path}/k"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert outcome(wavetank.Device("gfx942").load(tmp_path / "k")["fill"], "f4", 10**9) == 1e9


@pytest.mark.parametrize(
    ("target", "level"), [("gfx803", "-O2"), ("gfx942", "-O0"), ("gfx1100", "-O2"), ("gfx1201", "-O2")]
)
def test_without_types_a_number_is_right_or_refused(target, level):
    module = wavetank.Device(target).load(compile_text(SOURCE, ".hip", target, "-g0", level))
    for name, (dtype, result) in RESULTS.items():
        for value in (2, 2.0):
            try:
                found = outcome(module[name], dtype, value)
            except wavetank.InputError as error:
                found = str(error)
            assert found == result or "argument 1" in str(found), (name, value, found)
        assert outcome(module[name], dtype, np.dtype(dtype).type(2)) == result


def test_without_types_plain_calls_need_none(bare):
    calls = [
        ("scale", 2),
        ("fill", 2.0),
        ("call", 2.0),
        ("scale_half", 2.0),
        ("fill_int", 2),
        ("multiply", 2),
    ]
    for name, value in calls:
        assert outcome(bare[name], RESULTS[name][0], value) == 2
    with pytest.raises(wavetank.InputError, match=r"f32:1000000000 or u32:1000000000"):
        outcome(bare["scale"], "f4", 10**9)


def test_assembly_takes_integers_as_they_are():
    body = """s_load_dwordx4 s[4:7], s[0:1], 0\ns_waitcnt lgkmcnt(0)\nv_mov_b32 v1, s6\nv_add_f32 v2, 1.0, v0
        ds_write_b32 v0, v1\nglobal_store_dword v0, v1, s[4:5]"""
    gpu = wavetank.Device("gfx942")
    kernel = gpu.load(assemble_kernel(body, "gfx942", args=("ptr", "u32", "u32"), lds=4))["k"]
    with gpu.alloc(4) as memory:
        kernel(1, 1, [memory, 0xFFFF_FFFE, 5])
        assert memory.view("i4")[0] == -2


@pytest.mark.parametrize(
    ("name", "dtype", "values", "message"),
    [
        ("fill_int", "i4", [1 << 31], "cannot hold"),
        ("fill_unsigned", "u4", [-1], "cannot hold"),
        ("fill_int", "i4", [2.0], "takes an integer"),
        ("fill_int", "i4", [np.float32(2)], "takes an integer"),
        ("choose", "i4", [2, 0], "cannot hold"),
        ("choose", "i4", [True, 1.0], "takes an integer"),
        ("scale_half", "f2", [70000], "cannot hold"),
        ("scale_bfloat", BFLOAT, [1e39], "cannot hold"),
        ("fill_double", "f8", [np.complex64(1)], "takes a floating-point number"),
        ("vectors", "f4", [1.5], "is a float2"),
        ("vectors", "f4", [np.float64(2)], "is a float2"),
        *[(name, "f4", [np.ones(2, "f4")], "tobytes") for name in ("vectors", "copy_pair", "use_pair")],
        *[(name, "f8", [2], "use float32") for name in ("rows", "mangled_rows")],
        *[
            (name, dtype, [2], "use float32")
            for name in ("wrapped", "mangled_wrapped")
            for dtype in ("f8", "i4")
        ],
        ("pairs", "f8", [], "no float64 in it"),
        *[
            (name, "f4", [value], "is a Pair")
            for name in ("copy_pair", "mangled_pair")
            for value in (np.float64(2), np.int64(2), 2.5)
        ],
        ("vectors", "f8", [bytes(8)], "use float32"),
        *[("fill", dtype, [2], "use float32") for dtype in ("i4", "u4", "f2", "f8", "i8")],
        *[("fill_int", dtype, [2], "use int32") for dtype in ("f4", "i2", "i8", "?")],
        ("scale_half", BFLOAT, [2], "use float16"),
        ("scale_bfloat", "f2", [2], "use bfloat16"),
    ],
)
def test_what_does_not_suit_a_known_type_is_refused(described, name, dtype, values, message):
    with pytest.raises(wavetank.InputError, match=message):
        outcome(described[name], dtype, *values)


def test_a_struct_that_holds_a_pointer_takes_an_array(described, bare):
    for module in (described, bare):
        assert outcome(module["use_holder"], "f4", np.full(2, 4, "f4")) == 5


def test_a_struct_takes_what_it_is_made_of(described):
    assert outcome(described["mangled_wrapped"], "f4", 2) == 2
    assert outcome(described["wide"], "f8", np.float64(2)) == 2
    assert outcome(described["copy_pair"], "f4", np.array([2, 0], "f4").view("u8")[0]) == 2
    for dtype in ("f4", "i4", "u8", "f4,i4"):
        pairs = np.zeros(2, dtype)
        described["pairs"](1, 1, [pairs])
        assert pairs.view("f4")[0] == 2


def test_a_build_describes_the_structs_that_kernels_take():
    source = source_file("struct Cell { float a; }; __global__ void set(Cell *y) { y->a = 2; }", ".hip")
    with pytest.raises(wavetank.InputError, match="no int32 in it"):
        outcome(wavetank.Device("gfx942").load(source)["set"], "i4")


def test_the_code_shows_the_types_of_arrays(bare):
    for dtype in ("i4", "f8"):
        with pytest.raises(wavetank.InputError, match="reads argument 0 as float32"):
            outcome(bare["scale"], dtype, 2.0)
    with pytest.raises(wavetank.InputError, match="reads argument 1 as int32"):
        outcome(bare["convert"], "f4", np.ones(1, "f4"))


def test_reinterpreting_on_purpose(described):
    two = np.float32(2)
    for bits in (two.view("u4"), two.tobytes(), ctypes.c_uint32(two.view("u4"))):
        assert outcome(described["fill"], "f4", bits) == 2
    assert outcome(described["fill_int"], "u4", np.uint32(1 << 31)) == 1 << 31
    assert outcome(described["fill_unsigned"], "i4", np.int32(-1)) == -1
    assert outcome(described["untyped"], "f4", np.zeros(1, "f8")) == 0
    assert outcome(described["fill"].with_signature("void*, f32"), "i4", 2) == two.view("i4")
    for memory in (np.zeros(4, "u1"), bytearray(4), np.zeros(1, [("x", "f4")])):
        described["fill"](1, 1, [memory, 2])
        assert bytes(memory) == two.tobytes()
