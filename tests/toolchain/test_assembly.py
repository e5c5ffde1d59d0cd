"""The scanner of assembly text, and what its users make of comments."""

import pytest

from wavetank import toolchain
from wavetank.toolchain.assembly import Assembly

SOURCE = """\
/* .amdhsa_kernel old
   .if 1 */
k: "two words": s_nop 0 ; .macro m
  .ascii "/* ; no comment"
  count = 4
.rodata
table: .long 1
.amdhsa_kernel "k"
  // .amdhsa_next_free_vgpr 4
  .amdhsa_next_free_vgpr 8 // really
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.kernels:
  - .args:
      - .size: 8
    .symbol: k.kd # the descriptor
.end_amdgpu_metadata
"""


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_comments_strings_and_labels(bom, newline):
    text = bom + SOURCE.replace("\n", newline)
    assembly = Assembly(text)
    lines = assembly.lines
    assert assembly.bom + "".join(line.text for line in lines) == text
    assert not assembly.is_computed
    assert [(line.labels, line.statement) for line in lines if line.makes_code or line.labels] == [
        (("k", "two words"), "s_nop 0")
    ]
    assert lines[3].statement == '.ascii "/* ; no comment"'
    assert lines[15].statement == ".symbol: k.kd"
    assert assembly.descriptors == {"k": range(7, 10)}
    assert assembly.metadata_entries == {"k": range(13, 16)}
    assert assembly.find(".amdhsa_next_free_vgpr", assembly.descriptors["k"]) == 9


def test_a_macro_after_a_label_is_seen():
    assert Assembly("again: .rept 4\ns_nop 0\n.endr\n").is_computed


def test_a_target_in_a_comment_is_not_declared(tmp_path):
    path = tmp_path / "k.s"
    directive = '.amdgcn_target "amdgcn-amd-amdhsa--{}"\n'
    path.write_text(f"/*\n{directive.format('gfx900')}*/\n{directive.format('gfx942')}")
    assert toolchain.declared_target(path).name == "gfx942"
