"""A launch that follows a small one of the same shape begins at once, and must behave as any other does."""

import numpy as np
import pytest
from support.build import source_file

import wavetank

SOURCE = """
extern "C" __global__ void k(volatile int *x, int count, int at) {
  for (int i = 0; i < count; i++) x[blockIdx.x] += 1;
  while (at == -1 && !x[7]) {}
  if (at > 0) x[at] = 1;
}
extern "C" __global__ void now(long *times, int at) { times[at] = clock64(); }
"""


@pytest.fixture(params=[1, 2])
def module(request):
    return wavetank.Device("gfx942", threads=request.param).load(source_file(SOURCE, ".hip"))


def after_small_launches(kernel, count, at):
    for _ in range(2):
        kernel(2, 1, [np.zeros(8, "i4"), 0, 0])
    x = np.zeros(8, "i4")
    return x, kernel(2, 1, [x, count, at])


@pytest.mark.parametrize("count", [3, 200_000])
def test_it_may_reach_new_code_and_run_long(module, count):
    x, dispatch = after_small_launches(module["k"], count, 5)
    assert x.tolist() == [count, count, 0, 0, 0, 1, 0, 0]
    assert dispatch.instructions > 2 * count


@pytest.mark.parametrize(("at", "family"), [(8, "memory"), (1 << 24, "memory"), (-1, "deadlock")])
def test_it_may_fail(module, at, family):
    for _ in range(2):  # the second time, the faulty code has been translated
        with pytest.raises(wavetank.KernelError) as caught:
            after_small_launches(module["k"], 0, at)
        assert caught.value.findings[0].rule.startswith(family)


def test_it_counts_the_same_instructions_and_the_clock_goes_on(module):
    times = np.zeros(4, "i8")
    counts = {module["now"](1, 1, [times, at]).instructions for at in range(4)}
    assert len(counts) == 1
    assert (np.diff(times) > 0).all()
