"""What docs/support.md promises."""

import runpy
from pathlib import Path

import pytest
from support.build import assemble_kernel
from support.opcodes import LEFT_OUT, rows, why_not
from support.tools import ROOT

import wavetank
from wavetank.isa.layouts import FAMILIES
from wavetank.semantics.execute import all_definitions

# The mnemonics in the binaries of rocRAND, rocSPARSE, JAX's plugin, llama.cpp and AITER.
SHIPPED = set(Path(__file__).with_name("shipped_opcodes.txt").read_text().split())


def test_the_page_is_current():
    page = runpy.run_path(str(ROOT / "tools/support_page.py"))["page"]()
    assert (ROOT / "docs/support.md").read_text() == page, "run tools/support_page.py"


def test_a_row_has_a_definition_unless_it_is_left_out():
    assert {
        row.mnemonic for row in rows() if (row.operation in all_definitions()) == bool(row.left_out)
    } == set()
    assert {row.left_out for row in rows()} == {None, *LEFT_OUT}


def test_every_shipped_opcode_runs():
    assert SHIPPED - {row.mnemonic for row in rows() if not row.left_out} == set()


@pytest.mark.parametrize("family", FAMILIES)
def test_every_row_translates(family):
    chosen = [row for row in rows() if row.family == family and not row.left_out]
    assert {row.line: why for row in chosen if (why := why_not(row))} == {}


def test_an_instruction_that_is_left_out_is_named_when_it_is_reached():
    code = assemble_kernel("s_cmp_eq_u32 s2, 0\ns_cbranch_scc1 end\ns_rfe_b64 s[0:1]\nend:", "gfx900")
    kernel = wavetank.Device("gfx900", checks="bounds").load(code)["k"]
    kernel(1, 64, [None])
    with pytest.raises(wavetank.UnsupportedError, match=r"`s_rfe_b64 s\[0:1\]` at 0x\w+ in k for gfx900"):
        kernel(2, 64, [None])
