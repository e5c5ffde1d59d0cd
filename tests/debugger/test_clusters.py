import re

import numpy as np
import pytest
from support.build import assemble_kernel
from support.debugging import OPTIMISED, kernel, talk

import wavetank
from wavetank.debugger import Debugger, Launch, Reason

PLACES = """\
#include <hip/hip_runtime.h>
extern "C" __global__ void k(unsigned *out) {
  unsigned group = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  unsigned place = blockIdx.x | blockIdx.y << 4 | blockIdx.z << 8 | threadIdx.x << 12 | threadIdx.y << 20;
  asm volatile("v_mov_b32 v20, %0\\n.global computed\\ncomputed: s_nop 0" :: "v"(place) : "v20");
  out[group] = 1;
}
"""


def test_coordinates_agree_with_what_the_kernel_computes():
    launch = Launch(
        kernel(PLACES, "gfx1250", OPTIMISED), (9, 4, 2), (30, 5, 1), [np.zeros(72, "u4")], cluster=(3, 2, 1)
    )
    with Debugger(launch) as debugger:
        say = talk(debugger)
        say("break computed", "run")
        assert say("info dispatches").splitlines() == [
            "  Id   Target Id                      Grid       Cluster   Workgroup Fence   Kernel Function",
            "* 1    AMDGPU Dispatch 1:2:1 (PKID 1) [270,20,2] [90,10,1] [30,5,1]  B|As|Rs k()",
        ]
        threads = say("info threads")
        assert len(threads.splitlines()) == 361 and threads.splitlines()[1].startswith("* 1 ")
        assert "  60   AMDGPU Wave 1:2:1:60 (1,0,0)/(2,1,0)/4 " in threads
        assert "* 0    A     AMDGPU Lane 1:2:1:60/0 (1,0,0)/(2,1,0)[8,4,0]" in say("thread 60", "info lanes")
        assert say("info lanes -all").count(" U ") == 10
        seen = set()
        for thread in debugger.threads():
            debugger.select_thread(thread.id)
            rows = re.findall(r"Lane [\d:]+/(\d+) \((.*?)\)/\((.*?)\)\[(.*?)\]", say("info lanes"))
            assert len(rows) == (22 if thread.index == 4 else 32)
            computed = thread.register("v20")
            for lane, *triples in rows:
                cluster, inner, item = (np.array(each.split(","), int) for each in triples)
                x, y, z = cluster * (3, 2, 1) + inner
                assert computed[int(lane)] == x | y << 4 | z << 8 | item[0] << 12 | item[1] << 20
                seen.add(computed[int(lane)])
        assert len(seen) == 270 * 20 * 2


def test_every_resident_wave_is_a_thread_before_it_has_run():
    gpu = wavetank.Device("gfx942")
    code = gpu.load(assemble_kernel("s_nop 0", "gfx942"))["k"]
    resident = wavetank.fit(assemble_kernel("s_nop 0", "gfx942"), "k", block=256).resident_groups
    with Debugger(Launch(code, 100_000, 256, [None])) as debugger:
        say = talk(debugger)
        say("break k", "run")
        assert len(say("info threads").splitlines()) == 4 * resident + 1
        assert "AMDGPU Lane 1:2:1:4002/0 (1000,0,0)[64,0,0]" in say("thread 4002")
        assert say("p $s2", "p $v0[1]") == "$1 = 1000\n$2 = 65\n"


SPLIT = """
s_load_b64 s[4:5], s[0:1], 0
s_barrier_signal {0}
s_barrier_wait {0}
s_wait_kmcnt 0
v_mov_b32 v1, 1
v_mov_b32 v2, 0
global_atomic_add_u32 v2, v1, s[4:5]
"""


@pytest.mark.parametrize(
    ("kind", "number", "groups", "block"), [("workgroup", -1, 1, 96), ("cluster", -3, 3, 32)]
)
def test_a_split_barrier_survives_stops_and_snapshots(kind, number, groups, block):
    count = np.zeros(1, "u4")
    code = wavetank.Device("gfx1250", checks="bounds").load(assemble_kernel(SPLIT.format(number), "gfx1250"))[
        "k"
    ]
    with Debugger(Launch(code, groups, block, [count], cluster=groups if groups > 1 else None)) as debugger:

        def step(thread, times=1):
            debugger.select_thread(thread)
            return [debugger.stepi() for _ in range(times)][-1].reason

        def barrier():
            debugger.inferior.timeline.snapshot()
            found = next(each for each in debugger.barriers() if each.kind == kind)
            return found.rounds, found.signalled, found.arrived, found.waiting, found.free

        def there_and_back(thread):
            """Runs on to the end, and returns to where the thread was about to move."""
            before, position = barrier(), debugger.inferior.timeline.position
            debugger.scheduler_locking, debugger.stop_at_dispatch_end = "replay", True
            assert debugger.resume().reason is Reason.DISPATCH_END and count[0] == 96
            debugger.inferior.timeline.go_to(position)
            debugger.select_thread(thread)
            debugger.scheduler_locking = "on"
            assert barrier() == before and count[0] == 0
            return before

        debugger.start()
        debugger.scheduler_locking = "on"
        assert (step(1, 2), step(2, 2)) == (Reason.STEP, Reason.STEP)
        assert there_and_back(3) == (0, 2, [1, 2], [], [])
        step(3, 2)
        assert there_and_back(2) == (1, 0, [], [], [1, 2, 3])
        assert step(2) is Reason.STEP
        assert there_and_back(1) == (1, 0, [], [], [1, 3])
        debugger.select_thread(3)
        debugger.stepi(reverse=True)
        assert barrier() == (0, 2, [1, 2], [], [])
        assert step(1) is Reason.BLOCKED
        assert there_and_back(3) == (0, 2, [1, 2], [1], [])
        assert re.search(rf"{kind} +\S+ +0 +2/3 +1-2 +1 +- +3\n", talk(debugger)("info barriers"))
