"""The debugger runs the schedule that a plain run on one thread does, so a race stays where it was."""

import numpy as np
import pytest
from support.debugging import OPTIMISED, kernel

from wavetank.debugger import Debugger, Launch, Reason

SOURCE = """\
extern "C" __global__ void k(volatile int *total, int *order) {
  int seen = *total;
  if (threadIdx.x % 64 == 0) *total = seen + 1;
  __syncthreads();
  if (threadIdx.x == 0) order[blockIdx.x] = atomicAdd(order + gridDim.x, 1);
}
"""
GROUPS = 12
SEEDS = range(1, 6)


def arrays():
    return [np.zeros(1, "i4"), np.zeros(GROUPS + 1, "i4")]


def lists(args):
    return [array.tolist() for array in args]


def racy(seed):
    return kernel(SOURCE, flags=OPTIMISED, seed=seed)


def plain(seed):
    args = arrays()
    racy(seed)(GROUPS, 128, args)
    return lists(args)


def test_seeds_lose_updates_in_different_ways():
    totals = {plain(seed)[0][0] for seed in SEEDS}
    assert len(totals) > 1 and max(totals) < 2 * GROUPS


@pytest.mark.parametrize("seed", [0, *SEEDS])
def test_a_run_gives_what_a_plain_one_does(seed):
    args = arrays()
    with Debugger(Launch(racy(seed), GROUPS, 128, args)) as debugger:
        assert debugger.run().reason is Reason.EXITED
    assert lists(args) == plain(seed)


@pytest.mark.parametrize("seed", SEEDS[:2])
@pytest.mark.parametrize("point", ["breakpoint", "watchpoint"])
def test_stopping_and_going_back_change_nothing(seed, point):
    args = arrays()
    with Debugger(Launch(racy(seed), GROUPS, 128, args)) as debugger:
        if point == "breakpoint":
            debugger.break_at(3)
        else:
            debugger.watch("*(int *)$arg0")
        stop, stops = debugger.run(), 0
        while stop.reason is not Reason.EXITED:
            stops += 1
            if stops == 3:
                debugger.resume(reverse=True)
                assert debugger.threads()
            stop = debugger.resume()
    assert stops > 3
    assert lists(args) == plain(seed)
