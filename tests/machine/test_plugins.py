"""Plugins declare their own state, and any set of them composes."""

import itertools
from ctypes import Structure, c_uint32

import numpy as np
import pytest
from support.build import assemble_kernel

import wavetank
from wavetank.debugger import Debugger, Launch
from wavetank.findings import RULES
from wavetank.jit.probe import Probe
from wavetank.machine.plugin import Plugin
from wavetank.semantics.state import Scope, State

ROUNDS = 5
LOOP = f"""
s_load_dwordx2 s[4:5], s[0:1], 0
s_mov_b32 s6, 0
again:
s_add_u32 s6, s6, 1
s_cmp_lt_u32 s6, {ROUNDS}
s_cbranch_scc1 again
v_lshlrev_b32 v1, 2, v0
v_mov_b32 v2, s6
s_waitcnt lgkmcnt(0)
global_store_dword v1, v2, s[4:5]
"""


class Count(Structure):
    _fields_ = [("count", c_uint32)]


class Counting(Probe):
    """Counts one operation in each wave, and leaves the count in the dispatch as the wave ends."""

    def __init__(self, operation):
        self.operation = operation
        self.of_wave = State(Count)
        self.of_dispatch = State(Count, Scope.DISPATCH)

    def states(self):
        return [self.of_wave, self.of_dispatch]

    def before(self, wave, instruction):
        count = self.of_wave.field("count")
        if instruction.opcode.operation == self.operation:
            wave.set_state(count, wave.state(count) + 1)
        if instruction.opcode.operation == "s_endpgm":
            wave.set_state(self.of_dispatch.field("count"), wave.state(count))


class Counter(Plugin):
    def __init__(self, operation):
        self.probe = Counting(operation)
        self.counts = []

    def probes(self, job):
        return [self.probe]

    def finished(self, job):
        self.counts.append(job.state(self.probe.of_dispatch).count)


def loaded(**options):
    gpu = wavetank.Device("gfx942", **options)
    return gpu, gpu.load(assemble_kernel(LOOP, "gfx942"))["k"]


@pytest.mark.parametrize(
    ("checks", "seed", "debugged"), list(itertools.product(["default", "all"], [0, 3], [0, 1]))
)
def test_plugins_compose_with_each_other_and_with_ours(checks, seed, debugged):
    gpu, kernel = loaded(checks=checks, seed=seed)
    additions, moves = Counter("s_add_u32"), Counter("v_mov_b32")
    gpu.engine.attach(additions)
    gpu.engine.attach(moves)
    out = np.zeros(256, "i4")
    if debugged:
        with Debugger(Launch(kernel, 1, 256, [out])) as debugger:
            debugger.start()
            for reverse in (False, False, False, False, True, True):
                debugger.stepi(reverse=reverse)
            debugger.resume()
    else:
        kernel(1, 256, [out])
    assert (additions.counts, moves.counts) == ([ROUNDS], [1])
    assert (out == ROUNDS).all()


def test_a_wave_starts_with_clear_state_though_records_are_used_again():
    gpu, kernel = loaded(threads=1)
    counter = Counter("s_add_u32")
    gpu.engine.attach(counter)
    for _ in range(2):
        kernel(50, 64, [np.zeros(64, "i4")])
    assert counter.counts == [ROUNDS, ROUNDS]


def test_a_plugin_that_is_detached_hears_no_more():
    gpu, kernel = loaded()
    counter = Counter("s_add_u32")
    gpu.engine.attach(counter)
    kernel(1, 64, [np.zeros(64, "i4")])
    gpu.engine.detach(counter)
    kernel(1, 64, [np.zeros(64, "i4")])
    assert counter.counts == [ROUNDS]


@pytest.mark.parametrize("ignore", [(), ("race",)])
def test_a_plugins_findings_follow_the_policy(ignore):
    class Objector(Plugin):
        def findings(self, job):
            return [RULES["race-missing-barrier"].finding("objection", "none")]

    gpu, kernel = loaded(checks="all", ignore=ignore)
    gpu.engine.attach(Objector())
    if ignore:
        assert kernel(1, 64, [np.zeros(64, "i4")]).findings == []
    else:
        with pytest.raises(wavetank.KernelError, match="objection"):
            kernel(1, 64, [np.zeros(64, "i4")])
