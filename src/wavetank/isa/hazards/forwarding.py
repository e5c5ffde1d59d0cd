"""The VALU results that gfx942 and gfx950 cannot forward to the next instructions."""

from wavetank.isa import sdwa
from wavetank.isa.hazards import doubts
from wavetank.isa.hazards import parties as p
from wavetank.isa.hazards.rows import EVERY_REGISTER, Hazard, Side
from wavetank.isa.instruction import Instruction

ON = "gfx940-insts"
SOURCE = 'CDNA3 and CDNA4 manuals, "Manually Inserted Wait States"; LLVM'
_GFX950 = 'CDNA4 manual, "Manually Inserted Wait States"; LLVM'


def _selects(instruction: Instruction) -> bool:
    selector = instruction.extension == "sdwa" or "op_sel" in instruction.fields
    return selector and "vdst" in instruction.operands and instruction.opcode.encoding != "vop3p"


def _shifted(instruction: Instruction) -> int:
    """A destination whose new bits go somewhere other than where the ALU made them."""
    vdst = instruction.operands["vdst"]
    if instruction.extension == "sdwa":
        return (
            vdst.registers if instruction.fields.get("dst_sel", sdwa.WHOLE_DWORD) != sdwa.WHOLE_DWORD else 0
        )
    # The last two bits of op_sel pick a byte where the destination is a dword that keeps its other bytes.
    return vdst.registers if instruction.fields["op_sel"] & (0b1100 if vdst.type == "b32" else 0b1000) else 0


def _packed(instruction: Instruction) -> bool:
    return "op_sel_hi" in instruction.fields and "matrix" not in instruction.opcode.traits


def _padded_anyway(instruction: Instruction) -> int:
    return instruction.writes & p.VECTORS if instruction.fields["op_sel_hi"] & 1 else 0


_TO_FP4 = p.operation(
    "v_cvt_scalef32_sr_pk_fp4_f16",
    "v_cvt_scalef32_sr_pk_fp4_bf16",
    "v_cvt_scalef32_sr_pk_fp4_f32",
    "v_cvt_scalef32_pk_fp4_f16",
    "v_cvt_scalef32_pk_fp4_bf16",
)
_SELECT = p.operation("v_cndmask_b32")
_TOUCHES = Side("a VALU instruction reads or writes it", p.VALU, p.touched(p.VECTORS))

ROWS = (
    Hazard(
        name="trans-then-valu",
        on=ON,
        trigger=p.TRANS_WRITES,
        victim=p.PLAIN_VALU_READS,
        source=SOURCE,
        example=("gfx942", "v_exp_f32 v1, v0; [s_nop 0]; v_add_f32 v2, v1, v1"),
    ),
    Hazard(
        name="partial-write-then-valu",
        on=ON,
        trigger=Side("dst_sel or op_sel moves a result within its VGPR", _selects, _shifted),
        victim=_TOUCHES,
        doubt=doubts.doubt_if(
            lambda pair: not pair.registers & p.read(EVERY_REGISTER)(pair.second),
            doubts.disputed("the manual names only reads, while LLVM says that a write can corrupt the ECC"),
        ),
        source=SOURCE,
        remark="A warning if the register is only written again, which the manual does not list.",
        example=(
            "gfx942",
            "v_mov_b32_sdwa v1, v0 dst_sel:WORD_1 dst_unused:UNUSED_PAD; [s_nop 0]; v_not_b32 v2, v1",
        ),
    ),
    Hazard(
        name="fp4-conversion-then-valu",
        on="gfx950-insts",
        trigger=Side(
            "a conversion to fp4 writes a VGPR's first byte", _TO_FP4, lambda i: i.writes & ~_shifted(i)
        ),
        victim=_TOUCHES,
        severity="warning",
        source="LLVM",
        remark="The manual lists only the other bytes.",
        example=("gfx950", "v_cvt_scalef32_sr_pk_fp4_f16 v1, v0, v0, v0; [s_nop 0]; v_not_b32 v2, v1"),
    ),
    Hazard(
        name="packed-then-valu",
        on=ON,
        trigger=Side("a packed or mixed-precision instruction writes a VGPR", _packed, _padded_anyway),
        victim=_TOUCHES,
        severity="note",
        source="LLVM",
        remark="LLVM pads these as it does a moved result: it keeps op_sel_hi in the bit that elsewhere "
        "selects "
        "the destination's half. The manuals list no such hazard.",
        example=("gfx942", "v_pk_add_f16 v1, v0, v0; [s_nop 0]; v_not_b32 v2, v1"),
    ),
    Hazard(
        name="valu-sgpr-then-valu",
        on=ON,
        trigger=Side(
            "a VALU instruction writes an SGPR, VCC or EXEC", p.SCALAR_VALU, p.written(p.SCALAR_OPERANDS)
        ),
        victim=Side("a VALU instruction reads it as a constant", p.VALU, p.scalar_sources),
        waits=2,
        doubt=doubts.doubt_if(
            lambda pair: pair.first.opcode.operation == "v_readlane_b32" and not pair.between, doubts.SHIPPED
        ),
        source=SOURCE,
        remark="A warning straight after v_readlane, which AMD's shipped assembly has.",
        example=("gfx942", "v_readfirstlane_b32 s4, v0; [s_nop 1]; v_add_u32 v1, s4, v0"),
    ),
    Hazard(
        name="valu-sgpr-then-select",
        on=ON,
        trigger=p.VALU_WRITES_SGPR,
        victim=Side("v_cndmask selects with it", _SELECT, p.roles("src2")),
        waits=2,
        severity="warning",
        doubt=lambda pair: doubts.assembly_idiom(pair, "a mask is read as a carry is, which needs no wait"),
        source="LLVM",
        remark="The manuals ask for 2 wait states before a constant and none before a carry, and do not say "
        "which a select mask is. Always an assembly idiom.",
        example=("gfx942", "v_cmp_eq_u32 vcc, 0, v0; [s_nop 1]; v_cndmask_b32 v1, 0, v0, vcc"),
        compiled_example=True,
    ),
    Hazard(
        name="valu-sgpr-then-carry",
        on=ON,
        trigger=p.VALU_WRITES_SGPR,
        victim=Side(
            "an addition or subtraction takes it as a carry",
            lambda i: p.has_mask(i) and not _SELECT(i),
            p.roles("src2"),
        ),
        waits=2,
        severity="note",
        source="LLVM",
        remark="The manuals say that a carry needs no wait states. LLVM waits all the same.",
        example=("gfx942", "v_add_co_u32 v1, vcc, 1, v0; [s_nop 1]; v_addc_co_u32 v2, vcc, 0, v0, vcc"),
    ),
    Hazard(
        name="valu-exec-then-lane-access",
        on=ON,
        trigger=p.VALU_WRITES_EXEC._replace(registers=p.only(p.writes_exec)),
        victim=Side("v_readlane, v_readfirstlane or v_writelane runs", p.LANE_ACCESS),
        waits=4,
        source=SOURCE,
        example=("gfx942", "v_cmpx_eq_u32 vcc, 0, v0; [s_nop 3]; v_readfirstlane_b32 s4, v0"),
    ),
    Hazard(
        name="valu-then-readlane",
        on=ON,
        trigger=p.VALU_WRITES_VGPR,
        victim=Side(
            "v_readlane or v_readfirstlane reads it", p.LANE_ACCESS, p.roles("src0", among=p.VECTORS)
        ),
        rare_victim=True,
        source=SOURCE,
        example=("gfx942", "v_mov_b32 v1, v0; [s_nop 0]; v_readfirstlane_b32 s4, v1"),
    ),
    Hazard(
        name="valu-then-permlane-swap",
        on="gfx950-insts",
        trigger=p.VALU_WRITES_VGPR,
        victim=Side("v_permlane16_swap or v_permlane32_swap reads it", p.PERMLANE, p.read(p.VECTORS)),
        waits=2,
        rare_victim=True,
        doubt=p.swap_doubt,
        source=_GFX950,
        remark=p.SWAP_REMARK,
        example=("gfx950", "v_mov_b32 v1, v0; [s_nop 1]; v_permlane32_swap_b32 v0, v1"),
    ),
    Hazard(
        name="cmpx-then-permlane-swap",
        on="gfx950-insts",
        trigger=p.V_CMPX,
        victim=Side("v_permlane16_swap or v_permlane32_swap runs", p.PERMLANE),
        waits=4,
        rare_victim=True,
        source=_GFX950,
        example=("gfx950", "v_cmpx_eq_u32 vcc, 0, v0; [s_nop 3]; v_permlane32_swap_b32 v0, v1"),
    ),
)
