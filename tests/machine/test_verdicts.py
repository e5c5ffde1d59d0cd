"""What analysis concludes is kept for later runs, and is never used for other code or other settings."""

import gc

import numpy as np
import pytest
from support.build import assemble_kernel
from support.waits import built

import wavetank
from wavetank import analysis
from wavetank.findings.baseline import Draft
from wavetank.findings.policy import Policy

TARGET = "gfx942"
START = "s_load_dwordx2 s[4:5], s[0:1], 0; wait km 0; v_mov_b32 v62, s4; v_mov_b32 v63, s5; "
SCALE = """
s_load_dwordx2 s[4:5], s[0:1], 0
s_load_dword s6, s[0:1], 8
s_waitcnt lgkmcnt(0)
v_mov_b32 v1, 0
v_mul_f32 v2, s6, 2.0
global_store_dword v1, v2, s[4:5]
"""


@pytest.fixture
def analysed(tmp_path, monkeypatch):
    """The names of the kernels whose code is read, with a cache that starts empty."""
    monkeypatch.setenv("WAVETANK_CACHE", str(tmp_path))
    names = []
    graph = analysis.graph

    def noted(code, kernel):
        names.append(kernel.name)
        return graph(code, kernel)

    monkeypatch.setattr(analysis, "graph", noted)
    return names


def run(data, *arguments, **options):
    """Loads, launches and unloads, as a process would. Gives the rules that were broken."""
    try:
        wavetank.Device(TARGET, threads=1, **options).load(data)["k"](1, 1, list(arguments))
        broken = []
    except wavetank.KernelError as error:
        broken = [finding.rule for finding in error.findings]
    gc.collect()
    return broken


def test_a_second_run_analyses_nothing_and_infers_the_same_types(analysed):
    data = assemble_kernel(SCALE, TARGET, args=("ptr", "u32"))
    first, second = np.zeros(1, "f4"), np.zeros(1, "f4")
    assert run(data, first, 3) == []
    assert analysed
    analysed.clear()
    assert run(data, second, 3) == []
    assert not analysed
    assert first[0] == second[0] == 6.0


def test_a_verdict_holds_only_for_its_code_and_settings(analysed, tmp_path):
    sound = built(START + "load v1; wait vm 0; use v1", TARGET, args=("ptr",))
    faulty = built(START + "load v1; use v1", TARGET, args=("ptr",))
    memory = np.zeros(1024, "u4")
    assert run(sound, memory) == []
    assert run(faulty, memory, ignore="wait") == []
    assert run(faulty, memory, checks="bounds") == []
    assert run(faulty, memory, policy=Policy(baseline=Draft(tmp_path / "baseline.json"))) == []
    assert run(faulty, memory) == run(faulty, memory) == ["wait-missing"]
