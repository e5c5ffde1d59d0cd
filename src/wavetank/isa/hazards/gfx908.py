"""The first matrix unit, whose results stay in AGPRs that only v_accvgpr_read and v_accvgpr_write reach."""

from wavetank.isa.hazards import mfma
from wavetank.isa.hazards import parties as p
from wavetank.isa.hazards.rows import Hazard, Side
from wavetank.isa.timing import passes

ON = "mai-insts !gfx90a-insts"
SOURCE = 'CDNA1 manual, "Dependency Resolution: Required NOPs"; LLVM'

_READ = p.operation("v_accvgpr_read_b32")
_WRITE = p.operation("v_accvgpr_write_b32")
_OVERWRITES = Side("v_accvgpr_write overwrites it", _WRITE, p.written(p.AGPRS))
_TAKES = Side("a memory instruction reads it", p.MEMORY, p.read(p.VGPRS))
_LLVM_ONLY = "The manual does not list it."
_MFMA = "v_mfma_f32_16x16x4f32 a[0:3], v0, v0"

ROWS = (
    Hazard(
        name="valu-then-matrix-unit",
        on=ON,
        trigger=p.VALU_WRITES_VGPR,
        victim=Side("an MFMA or v_accvgpr_write reads it", p.either(mfma.MFMA, _WRITE), p.read(p.VGPRS)),
        waits=2,
        rare_victim=True,
        source=SOURCE,
        example=("gfx908", "v_mov_b32 v1, v0; [s_nop 1]; v_accvgpr_write_b32 a0, v1"),
    ),
    Hazard(
        name="valu-exec-then-accvgpr-write",
        on=ON,
        trigger=p.VALU_WRITES_EXEC,
        victim=Side("v_accvgpr_write runs", _WRITE, p.read(p.EXEC_PAIR)),
        waits=4,
        source=SOURCE,
        example=("gfx908", "v_cmpx_eq_u32 vcc, 0, v0; [s_nop 3]; v_accvgpr_write_b32 a0, v0"),
    ),
    Hazard(
        name="mfma-then-accvgpr-read",
        on=ON,
        trigger=mfma.RESULT,
        victim=Side("v_accvgpr_read reads it", _READ, p.read(p.AGPRS)),
        waits=lambda first, second, target: passes(first) + 2,
        window=mfma.window,
        amount="passes + 2 wait states",
        source=SOURCE,
        example=("gfx908", f"{_MFMA}, a[0:3]; [s_nop 9]; v_accvgpr_read_b32 v1, a0"),
    ),
    Hazard(
        name="mfma-then-accvgpr-write",
        on=ON,
        trigger=mfma.RESULT,
        victim=_OVERWRITES,
        waits=lambda first, second, target: passes(first) - 1,
        window=mfma.window,
        amount="passes - 1 wait states",
        source=SOURCE,
        example=("gfx908", f"{_MFMA}, a[4:7]; [s_nop 6]; v_accvgpr_write_b32 a0, 0"),
    ),
    Hazard(
        name="mfma-source-then-accvgpr-write",
        on=ON,
        trigger=mfma.ACCUMULATOR,
        victim=_OVERWRITES,
        waits=lambda first, second, target: passes(first) - 3,
        window=mfma.window,
        amount="passes - 3 wait states",
        source=SOURCE,
        example=("gfx908", f"{_MFMA}, a[4:7]; [s_nop 4]; v_accvgpr_write_b32 a4, 0"),
    ),
    Hazard(
        name="accvgpr-write-then-read",
        on=ON,
        trigger=Side("v_accvgpr_write writes an AGPR", _WRITE, p.written(p.AGPRS)),
        victim=Side("an MFMA or v_accvgpr_read reads it", p.either(mfma.MFMA, _READ), p.read(p.AGPRS)),
        waits=lambda first, second, target: 3 if first.writes & mfma.FACTORS(second) else 1,
        window=3,
        amount="3 wait states; 1 before an MFMA's C",
        source=SOURCE,
        example=("gfx908", "v_accvgpr_write_b32 a0, 0; [s_nop 2]; v_accvgpr_read_b32 v1, a0"),
    ),
    Hazard(
        name="accvgpr-read-then-memory",
        on=ON,
        trigger=Side("v_accvgpr_read writes a VGPR", _READ, p.written(p.VGPRS)),
        victim=_TAKES,
        waits=2,
        severity="warning",
        source="LLVM",
        remark=_LLVM_ONLY,
        example=("gfx908", "v_accvgpr_read_b32 v1, a0; [s_nop 1]; global_store_dword v0, v1, s[0:1]"),
    ),
    Hazard(
        name="accvgpr-between-valu-and-memory",
        on=ON,
        primer=Side(
            "a VALU instruction writes a VGPR", p.trait("valu", but="matrix accvgpr"), p.written(p.VGPRS)
        ),
        lead=1,
        trigger=Side("v_accvgpr_read or v_accvgpr_write runs", p.trait("accvgpr")),
        victim=_TAKES,
        severity="warning",
        source="LLVM",
        remark=_LLVM_ONLY,
        example=(
            "gfx908",
            "v_mov_b32 v1, 0; v_accvgpr_write_b32 a0, 0; [s_nop 0]; global_store_dword v0, v1, s[0:1]",
        ),
    ),
)
