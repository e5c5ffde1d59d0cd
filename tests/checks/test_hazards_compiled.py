"""Compiled code has no hazard errors, and has them once its padding is weakened."""

import random
from collections import Counter

import pytest
from support.hazards import BUILDS, compiled, mutants, reference_tables
from support.tools import ROOT

from wavetank import analysis
from wavetank.checks.hazards import violations


@pytest.mark.parametrize("build", BUILDS)
def test_compiled_code_is_sound_until_it_is_mutated(build):
    code = compiled(build)
    graphs = [analysis.graph(code, kernel) for kernel in code.kernels.values()]
    assert [found for graph in graphs for found in violations(graph) if found.severity == "error"] == []
    rng = random.Random(0)
    outcomes = Counter(
        outcome for outcome, *_ in mutants(code, choose=lambda sites: rng.sample(sites, min(len(sites), 12)))
    )
    if build == "gfx1030":  # nothing in these kernels needs padding there
        assert not outcomes
    else:
        # LLVM assumes the worst of a function's caller, and in expert mode repeats what other waits imply.
        allowed = 0.35 if build.startswith("gfx12") else 0.1
        assert outcomes["error"] > 0
        assert outcomes["survived"] <= allowed * outcomes.total()


def test_the_documented_tables_are_current():
    assert reference_tables() in (ROOT / "docs/hazards.md").read_text()
