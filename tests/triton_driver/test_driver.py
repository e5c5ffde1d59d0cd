"""What Triton programs ask of a driver."""

import gc
import os
import runpy
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.tools import need_module

import wavetank
from wavetank.findings import baseline


@pytest.fixture
def triton():
    yield need_module("triton")
    wavetank.triton.deactivate()


@pytest.fixture
def kernels(triton):
    wavetank.triton.activate("gfx942")
    return need_module("support.triton_features")


GRID = np.arange(256, dtype="f4").reshape(16, 16)
VIEWS = [GRID[:4, :4].T, GRID[1::4, 2::3][:, :4], GRID[7:3:-1, 11:3:-2], np.broadcast_to(GRID[3, :4], (4, 4))]


@pytest.mark.parametrize("view", VIEWS)
def test_strided_views(kernels, view):
    out = np.zeros((4, 4), "f4")
    kernels.gather[(1,)](view, out, view.strides[1] // 4, view.strides[0] // 4, 4)
    np.testing.assert_array_equal(out, view)


def test_an_overrun_names_the_python_line_and_the_argument(kernels):
    with pytest.raises(wavetank.KernelError) as caught:
        kernels.unmasked[(1,)](np.zeros(100, "f4")[:60], np.zeros(64, "f4"))
    (finding,) = caught.value.findings
    assert finding.rule.startswith("memory-")
    assert "argument x" in finding.message
    assert "tl.load(x + i)" in Path(finding.source.file).read_text().splitlines()[finding.source.line - 1]


def test_a_read_only_array_is_not_written(kernels):
    out = np.zeros(64, "f4")
    out.flags.writeable = False
    with pytest.raises(wavetank.KernelError, match="read-only"):
        kernels.unmasked[(1,)](np.ones(64, "f4"), out)
    assert not out.any()


def test_tuples_none_and_every_kind_of_scalar(kernels):
    out, terms = np.zeros(5), (np.array([3.0], "f4"), (np.float32(2.5), np.int64(-4)))
    kernels.nested[(1,)](out, terms, None, True, -(2**40), 1.5, brain=-3.0, double=0.1)
    assert out.tolist() == [3.5, -(2**40), 1.5, -3, 0.1]


def test_autotuning_runs_every_configuration_and_keeps_its_choice_to_itself(kernels):
    x, total, tuner = np.arange(1000, dtype="i4"), np.zeros(1, "i4"), kernels.double_and_sum
    tuner[lambda meta: (-(-1000 // meta["BLOCK"]),)](x, total, 1000)
    assert (x == 2 * np.arange(1000)).all()
    assert total == x.sum()
    assert len(tuner.configs_timings) == 2
    assert tuner.best_config.kwargs == {"BLOCK": 256}
    assert tuner.cache == {}
    assert not list(Path(os.environ["TRITON_CACHE_DIR"]).rglob("*.autotune.json"))


@pytest.mark.parametrize(
    ("target", "shape", "block", "corner"),
    [
        ("gfx942", (20, 48), [16, 32], (16, 32)),
        ("gfx1250", (20, 48), [16, 32], (16, 32)),
        ("gfx1250", (3, 3, 6, 24), [2, 2, 4, 16], (2, 0, 4, 16)),
    ],
)
def test_tensor_descriptors(kernels, target, shape, block, corner):
    describe = need_module("triton.tools.tensor_descriptor").TensorDescriptor.from_tensor
    x, out, wanted = np.random.default_rng(0).normal(size=(3, *shape)).astype("f4")
    wanted[...] = out
    inside = tuple(slice(first, first + length) for first, length in zip(corner, block, strict=True))
    wanted[inside] = x[inside]
    wavetank.triton.activate(target)
    kernels.copy_block[(1,)](*(describe(wavetank.triton.tensor(a), block) for a in (x, out)), corner)
    np.testing.assert_array_equal(out, wanted)


def test_reinterpreted_arrays_compiled_kernels_and_empty_grids(triton, kernels):
    x, out = np.arange(64, dtype="f4"), np.zeros(64, "f4")
    wrapped = triton.reinterpret(wavetank.triton.tensor(x.view("i4")), triton.language.float32)
    compiled = kernels.unmasked[(0,)](wrapped, out)
    assert not out.any()
    assert compiled.n_regs > 0
    compiled[(1, 1, 1)](wrapped, out)
    np.testing.assert_array_equal(out, x)
    assert need_module("triton.testing").do_bench(lambda: compiled[(1, 1, 1)](x, out), 1, 1) > 0


def test_activations_nest_and_leave_nothing_behind(triton, monkeypatch):
    drivers, kernel = triton.runtime.driver, need_module("support.triton_features").unmasked
    x, device = np.ones(64, "f4"), wavetank.Device("gfx942", threads=1)
    with wavetank.triton.activate(device) as outer:
        with wavetank.triton.activate("gfx1100", checks="bounds") as inner:
            assert kernel[(1,)](x, x).metadata.target.arch == "gfx1100"
        assert outer.last_dispatch is None
        assert kernel[(1,)](x, x).metadata.target.arch == "gfx942"
    assert (outer.device, inner.device.checks) == (device, "bounds")
    assert outer.last_dispatch.instructions > 0
    assert drivers._active is None
    monkeypatch.setattr(sys, "unraisablehook", (failures := []).append)
    kernel.device_caches.clear()
    gc.collect()
    assert failures == []


def test_bad_input(kernels):
    x = np.zeros(64, "f4")
    for wrong in (x.astype("c8"), x.astype(">f4"), x.astype(object)):
        with pytest.raises(wavetank.InputError, match="Triton has no type"):
            kernels.unmasked[(1,)](wrong, x)
    with pytest.raises(wavetank.InputError, match="threads"):
        wavetank.triton.activate(wavetank.Device("gfx942"), threads=1)
    with pytest.raises(wavetank.InputError, match="gfx9999"):
        wavetank.triton.activate("gfx9999")


def test_triton_is_optional(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(wavetank.UnsupportedError, match="pip install"):
        wavetank.triton.activate("gfx942")


def test_arrays_of_different_8_bit_floats_are_told_apart(kernels):
    out = np.zeros(64, "f4")
    for dtype in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz):
        kernels.unmasked[(1,)](np.full(64, 1.5, dtype), out)
        assert (out == 1.5).all()


def test_an_aligned_view_stays_aligned_beside_one_that_is_not(kernels):
    x, out = np.zeros(64, "u1"), np.zeros(2, "u8")
    kernels.addresses[(1,)](x[1:], x[16:], out)
    assert (out % 16).tolist() == [1, 0]


def test_a_program_can_be_a_cluster(kernels):
    x, out = np.arange(1000, dtype="f4"), np.zeros(1000, "f4")
    wavetank.triton.activate("gfx1250")
    need_module("support.triton_kernels").add[(2,)](x, x, out, 1000, BLOCK=512, num_ctas=2)
    np.testing.assert_array_equal(out, 2 * x)


def test_a_warning_is_given_once_for_a_line(kernels):
    wavetank.triton.activate("gfx942", checks="all")
    with pytest.warns(RuntimeWarning, match="race-same-value") as caught:
        kernels.unmasked[(2,)](np.ones(64, "f4"), np.zeros(64, "f4"))
    assert len(caught) == 1


def test_findings_can_be_chosen(kernels, tmp_path):
    def overrun(**options):
        out = np.zeros(64, "f4")
        with wavetank.triton.activate("gfx942", **options):
            kernels.unmasked[(1,)](np.ones(60, "f4"), out)
        return out

    with pytest.raises(wavetank.KernelError) as caught:
        overrun(select="memory")
    known = tmp_path / "known.json"
    known.write_bytes(baseline.encode(caught.value.findings, known))
    for options in ({"ignore": "memory-out-of-bounds"}, {"select": ["wait"]}, {"baseline": known}):
        assert (overrun(**options)[:60] == 1).all()
    wavetank.triton.activate("gfx942", checks="all", deny="warnings")
    with pytest.raises(wavetank.KernelError, match="race-same-value"):
        kernels.unmasked[(2,)](np.ones(64, "f4"), np.zeros(64, "f4"))


def test_no_argument_is_taken_for_another_type(kernels):
    out = np.zeros(1, "i4")
    compiled = kernels.typed[(1,)](out, -5, 2)
    assert out[0] == -10
    wrong = [
        ((out.view("f4"), -5, 2), "an array of float32"),
        ((out, 2**31, 2), "cannot take 2147483648"),
        ((out, 1.5, 2), "cannot take a float"),
        ((out, -5, "2"), "cannot take a str"),
        ((out, -5, np.ones(1)), "cannot take a ndarray"),
    ]
    for args, message in wrong:
        with pytest.raises(wavetank.InputError, match=message):
            compiled[(1, 1, 1)](*args)
    with pytest.raises(wavetank.InputError, match=r"triton\.reinterpret"):
        kernels.typed[(1,)](out.view("f4"), -5, 2)


def test_a_compiled_kernel_refuses_what_it_was_not_built_for(kernels):
    out = np.zeros((4, 4), "f4")
    launch = kernels.gather[(1,)](GRID, out, 1, 16, 4)[(1, 1, 1)]
    launch(GRID, out, 1, 32, 4)
    np.testing.assert_array_equal(out, GRID[:8:2, :4])
    stale = [
        ((GRID, out, 2, 16, 4), "the value 1"),
        ((GRID, out, 1, 17, 4), "a multiple of 16"),
        ((GRID, out, 1, 16, 2), "the value 4"),
        ((GRID[::-1], out, 1, -16, 4), "no negative stride"),
    ]
    for args, message in stale:
        with pytest.raises(wavetank.InputError, match=message):
            launch(*args)


def test_a_copy_of_a_kernel_is_reported_in_its_own_file(kernels, tmp_path):
    for name in ("first.py", "second.py"):
        (tmp_path / name).write_text(Path(kernels.__file__).read_text())
        with pytest.raises(wavetank.KernelError) as caught:
            runpy.run_path(str(tmp_path / name))["unmasked"][(1,)](np.zeros(60, "f4"), np.zeros(64, "f4"))
        assert Path(caught.value.findings[0].source.file).name == name


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_an_atomic_on_the_last_half_of_an_array(kernels, target):
    pool = np.full(8, 7, "f2")
    wavetank.triton.activate(target)
    kernels.count[(4,)](pool[2:5], 3)
    assert pool.tolist() == [7, 7, 11, 11, 11, 7, 7, 7]
    with pytest.raises(wavetank.KernelError, match="memory-out-of-bounds"):
        kernels.count[(4,)](pool[2:5], 4)
    assert pool[5] == 7


def test_a_binary_is_loaded_once_on_each_device(kernels, monkeypatch):
    loads = []
    load = wavetank.Device.load
    monkeypatch.setattr(wavetank.Device, "load", lambda gpu, code: loads.append(gpu) or load(gpu, code))
    kernels.unmasked.device_caches.clear()
    devices = [wavetank.Device("gfx942"), wavetank.Device("gfx942")]
    for device in devices:
        wavetank.triton.activate(device)
        for _ in range(2):
            with pytest.raises(wavetank.KernelError, match="argument x"):
                kernels.unmasked[(1,)](np.ones(60, "f4"), np.zeros(64, "f4"))
    assert loads == devices
