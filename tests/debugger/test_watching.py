import numpy as np
import pytest
from support.debugging import OPTIMISED, kernel, line, sample

from wavetank.debugger import Debugger, Launch, Reason

SCATTER = """\
#include <hip/hip_runtime.h>
extern "C" __global__ void k(int *out, int rounds) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, n = gridDim.x * blockDim.x;
  for (int round = 0; round < rounds; round++)
    ((volatile int *)out)[(i * 7 + round * 1031) % n] += round + 1;  // right
  if (i == 4321)
    out[77] = -1;  // wrong
}
"""


def scatter(groups, rounds, **options):
    out = np.zeros(groups * 64, "i4")
    return Debugger(Launch(kernel(SCATTER, flags=OPTIMISED), groups, 64, [out, rounds]), **options), out


def test_from_a_wrong_element_back_to_its_store():
    debugger, out = scatter(100, 1)
    with debugger:
        assert debugger.run().reason is Reason.EXITED
        assert int(debugger.evaluate("out[77]")) == -1
        debugger.watch("out[77]")
        stop = debugger.resume(reverse=True)
        assert debugger.frame.source.line == line("wrong", SCATTER)
        assert int(debugger.evaluate("blockIdx.x * 64 + threadIdx.x")) == 4321
        assert (int(stop.accesses[0].old), int(stop.accesses[0].new), out[77]) == (-1, 1, 1)
        debugger.resume(reverse=True)
        assert int(debugger.evaluate("blockIdx.x * 64 + threadIdx.x")) == 11
        assert debugger.resume(reverse=True).reason is Reason.HISTORY_START
        assert not out.any()
        assert [int(debugger.resume().accesses[0].new) for _ in range(2)] == [1, -1]


def test_history_keeps_to_its_limit_and_stays_exact():
    debugger, out = scatter(2048, 60, history_limit=4 << 20)
    with debugger:
        debugger.run()
        final, timeline = out.copy(), debugger.inferior.timeline
        assert timeline.size <= 4 << 20
        assert debugger.resume(reverse=True).reason is Reason.HISTORY_START
        assert 0 < timeline.clock < debugger.subject.dispatch.instructions
        assert not np.array_equal(out, final)
        debugger.resume()
    assert np.array_equal(out, final)


@pytest.mark.parametrize("target", ["gfx942", "gfx1030"])
def test_a_local_variable_and_lds(target):
    debugger, *_ = sample(target=target)
    with debugger:
        debugger.break_at(line("loop"), condition="i == 131", temporary=True)
        debugger.run()
        debugger.watch("sum")
        assert [float(debugger.resume().accesses[0].new) for _ in range(3)] == [12, 25, 39]
        assert debugger.lane == 3
        debugger.points.clear()
        debugger.watch("tile[100]")
        stop = debugger.resume(reverse=True)
        assert debugger.frame.source.line == line("fill") and int(debugger.evaluate("i")) == 228
        assert float(stop.accesses[0].old) == 228 % 17


def test_reads_and_many_watchpoints():
    debugger, *_ = sample()
    with debugger:
        for index in range(0, 384, 4):
            debugger.watch(f"x[{index}]", "read", condition="blockIdx.x == 2")
        stop = debugger.run()
        assert [each.watchpoint.expression for each in stop.accesses] == [
            f"x[{n}]" for n in range(256, 320, 4)
        ]


def test_a_register():
    debugger, *_ = sample(flags=OPTIMISED)
    with debugger:
        debugger.start()
        values = [debugger.thread.register("s2")]
        while debugger.stepi().reason is Reason.STEP:
            values += [debugger.thread.register("s2")] * (debugger.thread.register("s2") != values[-1])
        assert len(values) > 2
        debugger.start()
        debugger.watch("(unsigned)$s2")
        assert [int(debugger.resume().accesses[0].new) for _ in values[1:]] == values[1:]
        assert [int(debugger.resume(reverse=True).accesses[0].new) for _ in values[1:]] == values[-2::-1]
