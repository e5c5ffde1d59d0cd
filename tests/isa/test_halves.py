"""The halves that instructions use. Expected values are from the manuals' descriptions of each one."""

import pytest
from support.encodings import assemble
from support.tools import need_program

from wavetank.isa.decoder import decoder
from wavetank.isa.halves import halves
from wavetank.isa.instruction import VGPR_BIT
from wavetank.isa.targets import target

SDWA = "v_add_u32_sdwa v1, v2, v3 {} src0_sel:BYTE_1 src1_sel:WORD_1"


def names(found):
    suffixes = {(1, 0): ".l", (0, 1): ".h", (1, 1): ""}
    used = [(found.low >> VGPR_BIT + n & 1, found.high >> VGPR_BIT + n & 1) for n in range(16)]
    return " ".join(f"v{n}{suffixes[pair]}" for n, pair in enumerate(used) if pair in suffixes)


@pytest.mark.parametrize(
    ("name", "line", "reads", "writes"),
    [
        ("gfx1100", "v_add_f32 v1, v2, v3", "v2 v3", "v1"),
        ("gfx1100", "v_add_f16 v1.h, v2.l, v3.h", "v2.l v3.h", "v1.h"),
        ("gfx1100", "v_add_f16 v1.l, v2.l, v2.h", "v2", "v1.l"),
        ("gfx1100", "v_fmac_f16 v1.h, v2.l, v3.l", "v1.h v2.l v3.l", "v1.h"),
        ("gfx1100", "v_swap_b16 v1.h, v2.l", "v1.h v2.l", "v1.h v2.l"),
        ("gfx1100", "v_cvt_f32_f16 v1, v1.h", "v1.h", "v1"),
        ("gfx1100", "v_pk_add_f16 v1, v2, v3 op_sel_hi:[0,1]", "v2.l v3", "v1"),
        (
            "gfx1100",
            "v_fma_mixhi_f16 v1, v2, v3, v4 op_sel:[1,0,0] op_sel_hi:[1,1,0]",
            "v2.h v3.l v4",
            "v1.h",
        ),
        ("gfx1100", "global_load_d16_hi_b16 v1, v1, s[0:1]", "v1", "v1.h"),
        ("gfx1100", "buffer_load_d16_format_xyz v[1:2], off, s[0:3], 0", "", "v1 v2.l"),
        ("gfx1100", "ds_store_b16_d16_hi v1, v2", "v1 v2.h", ""),
        ("gfx1100", "ds_store_b8 v1, v2", "v1 v2.l", ""),
        ("gfx900", "v_add_f16 v1, v2, v3", "v2.l v3.l", "v1"),
        ("gfx900", SDWA.format("dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE"), "v2.l v3.h", "v1.h"),
        ("gfx900", SDWA.format("dst_sel:WORD_1 dst_unused:UNUSED_PAD"), "v2.l v3.h", "v1"),
        ("gfx90a:sramecc-", "ds_read_u16_d16 v1, v2", "v2", "v1.l"),
        ("gfx90a:sramecc+", "ds_read_u16_d16 v1, v2", "v2", "v1"),
        ("gfx90a", "ds_read_u16_d16 v1, v2", "v2", "v1"),
    ],
)
def test_halves(name, line, reads, writes):
    need_program("llvm-mc-22")
    chip = target(name)
    (code,) = assemble([line], chip, chip.default_wave_size)
    found = halves(decoder(chip).decode(code), chip)
    assert (names(found.reads), names(found.writes)) == (reads, writes)
