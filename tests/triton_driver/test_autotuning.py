"""The mode in which the autotuner runs only its first configuration."""

import numpy as np
import pytest
from support.tools import need_module

import wavetank
from wavetank.machine.plugin import JobObserver


@pytest.fixture
def triton():
    yield need_module("triton")
    wavetank.triton.deactivate()


@pytest.fixture
def kernels(triton):
    return need_module("support.triton_features")


@pytest.fixture
def tuned(triton, kernels):
    """Makes a kernel that adds its configuration's block size to a total at each launch."""

    def tune(*sizes, **options):
        configs = [triton.Config({"BLOCK": size}, num_warps=1) for size in sizes]
        return triton.autotune(configs, key=[], **options)(kernels.add_block_size)

    return tune


def total_after(kernel, start=0):
    total = np.array([start], "i4")
    kernel[(1,)](total)
    return total[0]


@pytest.mark.parametrize(
    ("variable", "argument", "total"),
    [
        ("", "first", 32),
        ("first", None, 32),
        ("all", "first", 32),
        ("", None, 32 + 64 + 32),  # both are tried, and the first wins the tie
        ("first", "all", 32 + 64 + 32),
    ],
)
def test_the_mode_comes_from_the_call_or_else_the_environment(tuned, monkeypatch, variable, argument, total):
    monkeypatch.setenv("WAVETANK_AUTOTUNE", variable)
    wavetank.triton.activate("gfx942", autotune=argument)
    assert total_after(tuned(32, 64)) == total


def test_later_configurations_are_not_compiled_and_no_benchmark_runs(tuned):
    wavetank.triton.activate(wavetank.Device("gfx942"), autotune="first")
    kernel = tuned(32, "not a number", do_bench=lambda *_, **__: pytest.fail("it was timed"))
    assert [total_after(kernel), total_after(kernel)] == [32, 32]


def test_what_is_pruned_or_fails_an_assertion_is_passed_over(tuned):
    wavetank.triton.activate("gfx942", autotune="first")
    pruning = {"early_config_prune": lambda configs, *_, **__: configs[1:]}
    assert total_after(tuned(32, 8, 64, 128, prune_configs_by=pruning)) == 64


def test_what_does_not_fit_the_chip_is_passed_over(triton, kernels):
    wavetank.triton.activate("gfx942", autotune="first")
    too_wide = [triton.Config({"BLOCK": size}, num_warps=32) for size in (64, 128)]
    fitting = triton.Config({"BLOCK": 32}, num_warps=1)
    assert total_after(triton.autotune([*too_wide, fitting], key=[])(kernels.add_block_size)) == 32
    with pytest.raises(triton.OutOfResources):
        total_after(triton.autotune(too_wide, key=[])(kernels.add_block_size))


def test_resets_and_heuristics_work_and_the_choice_ends_with_the_activation(kernels):
    def launches_and_block(mode):
        x = np.arange(1000, dtype="i4")
        total = np.array([99], "i4")
        jobs = []
        with wavetank.triton.activate("gfx942", autotune=mode) as driver:
            driver.device.engine.attach(JobObserver(finished=jobs.append))
            kernels.double_and_sum[lambda meta: (-(-1000 // meta["BLOCK"]),)](x, total, 1000)
        np.testing.assert_array_equal(x, 2 * np.arange(1000))
        assert total == x.sum()
        return len(jobs), kernels.double_and_sum.best_config.kwargs["BLOCK"]

    assert launches_and_block("first") == (1, 64)
    assert launches_and_block("all") == (3, 256)


def test_an_unknown_mode_is_refused(triton, monkeypatch):
    with pytest.raises(wavetank.InputError, match="autotune must be 'all' or 'first', not False"):
        wavetank.triton.activate("gfx942", autotune=False)
    monkeypatch.setenv("WAVETANK_AUTOTUNE", "1")
    with pytest.raises(wavetank.InputError, match="WAVETANK_AUTOTUNE must be"):
        wavetank.triton.activate("gfx942")
