"""Every vector width gives the results that NumPy and the manuals' layouts do."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from semantics import test_buffers, test_cross_lane, test_memory_paths, test_operands, test_transposes
from support import matrices
from support.build import compile_text
from support.sanitized import findings
from support.tiers import TIERS, only
from support.tools import ROOT

import wavetank
from wavetank.jit.host import VECTOR_WIDTHS, current_host
from wavetank.machine.cluster import ClusterState

WORKLOADS = ROOT / "benchmarks" / "workloads"
CASES = {make.__name__: make for make in runpy.run_path(str(WORKLOADS / "cases.py"))["FULL_SIZE"]}

# One lane makes each mistake. The others access neighbouring words, which the checks take a slice at a time.
MISTAKES = """
kernel void races(global int *out, int culprit) {
  local volatile int tile[128];
  int id = __builtin_amdgcn_workitem_id_x();
  tile[id] = id;
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "workgroup");
  __builtin_amdgcn_s_barrier();
  tile[id] = -id;
  out[id] = tile[id == culprit ? id + 64 : id];
}
kernel void unwritten(global int *out, int culprit) {
  local volatile int tile[65];
  int id = __builtin_amdgcn_workitem_id_x();
  if (id != culprit) tile[id] = id;
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "workgroup");
  __builtin_amdgcn_s_barrier();
  out[id] = tile[id] + 1;
}
"""


@pytest.fixture(params=[(width, tier) for width in VECTOR_WIDTHS for tier in TIERS], ids=str)
def width(request, monkeypatch):
    """Also makes sure that the test's code was made for this width, and not found in some cache."""
    wanted, tier = request.param
    monkeypatch.setenv("WAVETANK_VECTOR_WIDTH", str(wanted))
    used = set()
    run = ClusterState.run

    def recording(record, program, *args):
        used.add(program.host.vector_width)
        return run(record, program, *args)

    monkeypatch.setattr(ClusterState, "run", recording)
    with only(tier):
        yield wanted
    assert used == {wanted}


@pytest.mark.parametrize(("target", "checks"), [("gfx942", "default"), ("gfx1100", "all")])
def test_compiled_kernels(width, target, checks):
    module = wavetank.Device(target, checks=checks).load(WORKLOADS / "kernels.cl")
    for name in ("saxpy", "sgemm", "reduce", "histogram"):
        case = CASES[name](4)
        assert module[name](case.groups, 256, case.args).findings == []
        assert case.holds(), name


def test_checks_find_a_mistake_in_any_lane(width):
    module = wavetank.Device("gfx1100", checks="all").load(compile_text(MISTAKES, ".cl", "gfx1100"))
    for name, block, family in (("races", 128, "race"), ("unwritten", 64, "uninit")):
        for culprit in (-1, 0, 5, 11, 15, 28, 63):
            found = findings(module[name], 1, block, [np.zeros(128, "i4"), culprit])
            assert {each.rule.split("-")[0] for each in found} == (set() if culprit < 0 else {family})


def test_memory(width):
    test_memory_paths.test_global_lds_and_private(64, 4)


def test_buffer_ranges(width):
    test_buffers.test_offsets_that_wrap_or_discard("gfx1100")


def test_moves_between_lanes(width):
    test_cross_lane.test_permutes_through_lds("gfx1201", 64, 64)
    test_cross_lane.test_dpp_moves_both_dwords_of_64_bits()
    test_cross_lane.test_counting_earlier_lanes(64)


def test_byte_permutes(width):
    test_operands.test_byte_permutes_with_any_selector(portable=False, monkeypatch=None)


def test_transposing_loads(width):
    test_transposes.test_gfx950(6, 16)
    test_transposes.test_gfx950(16, 4)


@pytest.mark.parametrize(
    "case", [("gfx1201", 32, "v_wmma_f32_16x16x16_f16"), ("gfx942", 64, "v_mfma_f32_4x4x1f32")], ids=str
)
def test_matrices(width, case):
    matrices.check([matrices.Case(*case)])


def test_other_widths_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="vectors of 32 lanes"):
        replace(current_host(), vector_width=32)
    monkeypatch.setenv("WAVETANK_VECTOR_WIDTH", "32")
    with pytest.raises(wavetank.InputError, match="must be one of 4, 8, 16"):
        wavetank.Device("gfx1100").load(ROOT / "examples" / "saxpy.cu")["saxpy"](1, 32, [1.0, None, None, 0])
