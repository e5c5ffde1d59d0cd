"""The wait states of gfx8 and gfx9, CDNA included."""

from wavetank.isa.hazards import doubts
from wavetank.isa.hazards import parties as p
from wavetank.isa.hazards.cures import Cure
from wavetank.isa.hazards.rows import EVERY_REGISTER, Clock, Doubt, Hazard, Pair, Side
from wavetank.isa.immediates import hardware_field
from wavetank.isa.instruction import M0, Instruction, Kind
from wavetank.isa.targets import Target

ON = "!no-data-dep-hazard"
MANUAL = 'Vega and CDNA manuals, "Manually Inserted Wait States"'
BOTH = f"{MANUAL}; LLVM"

_TRAPSTS = 3
_VSKIP_BIT = 28
_LLVM_CLAUSE = 5  # instructions of a clause that LLVM compares

_SETREG = Side("s_setreg writes a hardware register", p.SETREG)
_M0_WRITE = Side("a scalar instruction writes M0", p.trait("salu"), p.written(1 << M0))
_SCALAR_MOVREL = p.both(p.trait("relative"), p.trait("salu"))
_ADDTID = p.operation("ds_read_addtid_b32", "ds_write_addtid_b32")
_MESSAGE = p.either(p.trait("message"), p.operation("s_ttracedata"))
_SMEM = p.trait("smem")
_VMEM = p.trait("vmem")


def _dpp(instruction: Instruction) -> bool:
    return instruction.extension == "dpp"


def _dpp_doubt(pair: Pair) -> Doubt | None:
    if not pair.registers & pair.second.operands["src0"].registers:
        return doubts.assembly_idiom(pair, "only the first source crosses lanes, and Mesa waits for no other")
    constant_in_place = not pair.first.reads & ~p.EXEC_PAIR and pair.first.writes == pair.second.writes
    shipped = any(map(p.VALU, pair.between)) or (constant_in_place and not pair.between)
    return doubts.SHIPPED if shipped and pair.target.has("gfx940-insts") else None


def _vskip_position(instruction: Instruction) -> int | None:
    """Which bit of the source s_setreg copies to MODE.VSKIP."""
    register, first, width = hardware_field(instruction.fields["imm"])
    position = _VSKIP_BIT - first
    return position if register == p.MODE and 0 <= position < width else None


def _may_leave_vskip_off(pair: Pair) -> bool:
    return not pair.first.operands["src0"].value >> (_vskip_position(pair.first) or 0) & 1


def _zero_flags(instruction: Instruction) -> int:
    registers = 0
    for operand in instruction.operands.values():
        if operand.special and operand.special in ("vccz", "execz"):
            registers |= operand.registers
    return registers


def _wide_store(instruction: Instruction) -> bool:
    traits = instruction.opcode.traits
    data = instruction.operands.get("data")
    return (
        "vmem" in traits and "store" in traits and data is not None and ("image" in traits or data.dwords > 2)
    )


def _late_data(instruction: Instruction) -> int:
    """The data that a store is still reading when the next instruction starts."""
    data = instruction.operands["data"]
    if "image" in instruction.opcode.traits:
        return data.registers if data.dwords > 2 and instruction.fields.get("r128") else 0
    return data.registers


def _sgpr_offset(instruction: Instruction) -> bool:
    offset = instruction.operands.get("soffset")
    return offset is not None and offset.kind is Kind.SCALAR


def _store_waits(first: Instruction, second: Instruction, target: Target) -> int:
    waits = 0 if _sgpr_offset(first) else 1
    return waits + 1 if target.has("gfx940-insts") else waits


def _store_doubt(pair: Pair) -> Doubt | None:
    if _sgpr_offset(pair.first):
        return doubts.compiler_fault("only LLVM after release 22 waits when the offset is an SGPR")
    if "flat" in pair.first.opcode.traits and not pair.target.has("gfx940-insts"):
        return doubts.compiler_fault("GCC 12 does not wait after a flat store")
    return None


def _address_doubt(pair: Pair) -> Doubt | None:
    sources = _memory_scalars(pair.second)
    if any("salu" in i.opcode.traits and i.reads & sources for i in pair.between):
        return doubts.assembly_idiom(pair, "a scalar instruction reads the same address first, and stalls")
    jumps = any(map(p.trait("branch", "call"), pair.between))
    if jumps and pair.first.opcode.operation == "v_readlane_b32":
        return doubts.compiler_fault("GCC 12 does not count wait states across a branch or call")
    return None


def _memory_scalars(instruction: Instruction) -> int:
    return p.scalar_sources(instruction) | instruction.reads & 1 << M0


def _m0_if_needed(instruction: Instruction) -> int:
    return 1 << M0 if _MESSAGE(instruction) or instruction.fields.get("gds") else 0


def _indexes_by_m0(instruction: Instruction) -> bool:
    return _SCALAR_MOVREL(instruction) or _ADDTID(instruction) or p.trait("vmem", "valu")(instruction)


def _m0_as_index(instruction: Instruction) -> int:
    traits = instruction.opcode.traits
    if "valu" in traits:
        direct = any(operand.special == "lds_direct" for operand in instruction.operands.values())
        return 1 << M0 if direct or "graphics" in traits else 0
    return 1 << M0 if "vmem" not in traits or "lds_dma" in traits or instruction.fields["lds"] else 0


def _clobbers_source(first: Instruction, second: Instruction) -> bool:
    sources = first.reads & ~first.merges | second.reads & ~second.merges
    return bool(first.writes and (first.writes | second.writes) & sources)


def _clause_doubt(pair: Pair) -> Doubt | None:
    beyond_llvm = len(pair.between) >= _LLVM_CLAUSE
    if pair.target.xnack:
        too_long = doubts.compiler_fault(f"LLVM compares only {_LLVM_CLAUSE} instructions of a clause")
        return too_long if beyond_llvm else None
    reason = "it matters only with XNACK on, which is not the default (check that with an xnack+ --device)"
    return doubts.tolerated(reason) if beyond_llvm else doubts.assembly_idiom(pair, reason)


def _clause(name: str, on: str, kind: str, example: str) -> Hazard:
    test = _SMEM if kind == "scalar" else _VMEM
    return Hazard(
        name=name,
        on=on,
        trigger=Side(f"a {kind} load starts or joins a clause", p.both(test, p.trait("load"))),
        victim=Side(
            f"a {kind} memory instruction joins it, so that it overwrites one of its own sources", test
        ),
        clock=Clock.NONE,
        waits=lambda first, second, target: 1 if _clobbers_source(first, second) else 0,
        window=1,
        amount="a break",
        ends=p.ended_by(lambda i: not test(i)),
        expiry="any other kind of instruction",
        cure=Cure("s_nop 0"),
        doubt=_clause_doubt,
        source='CDNA manuals, "Scalar Memory Addressing"; LLVM',
        remark="A page fault replays the whole clause, so it is an error only where the code or the device "
        "has xnack+. There, a warning more than five instructions apart, which LLVM overlooks. "
        "An assembly idiom where neither says.",
        example=("gfx90a:xnack+", example),
    )


ROWS = (
    Hazard(
        name="setreg-then-access",
        on=ON,
        trigger=_SETREG,
        victim=Side("s_getreg or s_setreg names the same one", p.either(p.SETREG, p.GETREG)),
        waits=2,
        when=lambda pair: p.hardware_register(pair.first) == p.hardware_register(pair.second),
        source=BOTH,
        example=(
            "gfx900",
            "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 1; [s_nop 1]; s_getreg_b32 s4, hwreg(HW_REG_MODE)",
        ),
    ),
    Hazard(
        name="setvskip-then-getreg",
        on=ON,
        trigger=Side("s_setvskip runs", p.operation("s_setvskip")),
        victim=Side("s_getreg reads MODE", p.GETREG, p.names_register(p.MODE)),
        waits=2,
        rare_victim=True,
        source=MANUAL,
        example=("gfx900", "s_setvskip 0, 0; [s_nop 1]; s_getreg_b32 s4, hwreg(HW_REG_MODE)"),
    ),
    Hazard(
        name="vskip-then-vector",
        on=ON,
        trigger=Side(
            "s_setreg writes MODE.VSKIP", p.SETREG, p.only(lambda i: _vskip_position(i) is not None)
        ),
        victim=Side("a vector instruction runs", p.trait("valu", "vmem", "ds", "export", "skipped")),
        waits=2,
        doubt=doubts.doubt_if(
            _may_leave_vskip_off, doubts.disputed("it is harmless if the bit keeps its value")
        ),
        source=MANUAL,
        remark="A warning unless a constant sets the bit.",
        example=("gfx900", "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 28, 1), 1; [s_nop 1]; v_mov_b32 v1, 0"),
    ),
    Hazard(
        name="trapsts-then-rfe",
        on=ON,
        trigger=Side("s_setreg writes TRAPSTS", p.SETREG, p.names_register(_TRAPSTS)),
        victim=Side("s_rfe returns from a trap", p.operation("s_rfe_b64", "s_rfe_restore_b64")),
        source=BOTH,
        example=("gfx900", "s_setreg_imm32_b32 hwreg(HW_REG_TRAPSTS), 0; [s_nop 0]; s_rfe_b64 s[0:1]"),
    ),
    Hazard(
        name="valu-mask-then-zero-flag",
        on=ON,
        trigger=Side(
            "a VALU instruction writes VCC or EXEC", p.SCALAR_VALU, p.written(p.VCC_PAIR | p.EXEC_PAIR)
        ),
        victim=Side("a VALU instruction takes vccz or execz as a source", p.VALU, _zero_flags, seldom=True),
        waits=5,
        source=MANUAL,
        example=("gfx900", "v_cmp_eq_u32 vcc, 0, v0; [s_nop 4]; v_mov_b32 v1, src_vccz"),
    ),
    Hazard(
        name="valu-sgpr-then-lane-select",
        on=ON,
        trigger=p.VALU_WRITES_SGPR,
        victim=Side(
            "v_readlane or v_writelane selects a lane with it", p.LANE_ACCESS, p.roles("src1"), seldom=True
        ),
        waits=4,
        source=BOTH,
        example=("gfx900", "v_readfirstlane_b32 s4, v0; [s_nop 3]; v_readlane_b32 s5, v0, s4"),
    ),
    Hazard(
        name="valu-vcc-then-div-fmas",
        on=ON,
        trigger=Side("a VALU instruction writes VCC", p.SCALAR_VALU, p.written(p.VCC_PAIR)),
        victim=Side("v_div_fmas reads it", p.DIV_FMAS, p.read(p.VCC_PAIR)),
        waits=4,
        rare_victim=True,
        source=BOTH,
        example=("gfx900", "v_div_scale_f32 v1, vcc, v0, v0, v0; [s_nop 3]; v_div_fmas_f32 v2, v0, v0, v0"),
    ),
    Hazard(
        name="valu-sgpr-then-vmem",
        on=ON,
        trigger=p.VALU_WRITES_SGPR,
        victim=Side(
            "a vector memory instruction takes it as an address or descriptor",
            _VMEM,
            _memory_scalars,
            seldom=True,
        ),
        waits=5,
        doubt=_address_doubt,
        source=BOTH,
        remark="An assembly idiom if a scalar instruction reads part of the address in between. "
        "A warning for v_readlane before a branch or call, which GCC 12 does not pad.",
        example=("gfx942", "v_readfirstlane_b32 s0, v0; [s_nop 4]; global_store_dword v0, v0, s[0:1]"),
    ),
    Hazard(
        name="store-data-overwritten",
        on=ON,
        trigger=Side(
            "a store or atomic sends more than 64 bits from a vector register",
            _wide_store,
            _late_data,
        ),
        victim=p.VALU_OVERWRITES,
        waits=_store_waits,
        window=2,
        amount="1 wait state, or none with an SGPR offset; 1 more from gfx942",
        doubt=_store_doubt,
        source=f"{BOTH}, with its pull request 197267",
        remark="A warning after a buffer store with an SGPR offset, which the manuals and LLVM 22 "
        "exempt, and before gfx942 after a flat store, which GCC 12 does not pad.",
        example=("gfx942", "global_store_dwordx4 v0, v[4:7], s[0:1]; [s_nop 1]; v_mov_b32 v5, 0"),
    ),
    Hazard(
        name="m0-then-message",
        on=ON,
        trigger=_M0_WRITE,
        victim=Side(
            "s_sendmsg, s_ttracedata or a GDS access uses it",
            p.either(_MESSAGE, p.trait("ds")),
            _m0_if_needed,
        ),
        source=BOTH,
        example=("gfx900", "s_mov_b32 m0, 0; [s_nop 0]; s_sendmsg sendmsg(MSG_INTERRUPT)"),
    ),
    Hazard(
        name="m0-then-index",
        on=f"{ON} gfx9-insts",
        trigger=_M0_WRITE,
        victim=Side(
            "a load to LDS, s_movrel, an add-TID access, an interpolation or lds_direct uses it",
            _indexes_by_m0,
            _m0_as_index,
        ),
        doubt=doubts.idiom_if(
            lambda pair: {"buffer", "load"} <= pair.second.opcode.traits,
            "the manuals list other users of M0, and not buffer loads",
        ),
        source=BOTH,
        remark="An assembly idiom for a buffer load to LDS, which the manuals do not list.",
        example=("gfx942", "s_mov_b32 m0, 0; [s_nop 0]; s_movrels_b32 s4, s0"),
    ),
    Hazard(
        name="valu-then-dpp",
        on=ON,
        trigger=p.VALU_WRITES_VGPR,
        victim=Side("a DPP instruction reads it", _dpp, p.read(p.VECTORS)),
        waits=2,
        rare_victim=True,
        doubt=_dpp_doubt,
        source=BOTH,
        remark="An assembly idiom for sources other than the first, which Mesa does not wait for. "
        "From gfx942, a warning for two forms in AMD's shipped assembly: one VALU instruction in between, "
        "and a constant shifted in place.",
        example=("gfx900", "v_mov_b32 v1, v0; [s_nop 1]; v_mov_b32_dpp v2, v1 row_shr:1 bound_ctrl:1"),
    ),
    Hazard(
        name="valu-then-dpp-destination",
        on=ON,
        trigger=p.VALU_WRITES_VGPR,
        victim=Side(
            "a DPP instruction overwrites it",
            _dpp,
            lambda i: i.writes & p.VECTORS & ~p.read(EVERY_REGISTER)(i),
        ),
        waits=2,
        rare_victim=True,
        severity="note",
        source="LLVM",
        remark="LLVM counts the value that disabled lanes keep as a source. The manuals do not.",
        example=("gfx900", "v_mov_b32 v1, 0; [s_nop 1]; v_mov_b32_dpp v1, v0 row_shr:1"),
    ),
    Hazard(
        name="valu-exec-then-dpp",
        on=ON,
        trigger=p.VALU_WRITES_EXEC,
        victim=Side("a DPP instruction runs", _dpp, p.read(p.EXEC_PAIR)),
        waits=5,
        source=BOTH,
        example=(
            "gfx900",
            "v_cmpx_eq_u32 vcc, 0, v0; [s_nop 4]; v_mov_b32_dpp v1, v0 row_shr:1 bound_ctrl:1",
        ),
    ),
    _clause(
        "smem-clause-overwrites-source",
        "xnack-replay !gfx12-insts",
        "scalar",
        "s_load_dword s4, s[0:1], 0; [s_nop 0]; s_load_dwordx2 s[0:1], s[0:1], 0; s_waitcnt lgkmcnt(0)",
    ),
    _clause(
        "vmem-clause-overwrites-source",
        f"xnack-replay {ON}",
        "vector",
        "global_load_dword v1, v0, s[0:1]; [s_nop 0]; global_load_dword v0, v0, s[0:1]; s_waitcnt vmcnt(0)",
    ),
    Hazard(
        name="store-joins-clause",
        on=f"xnack-replay {ON}",
        trigger=Side("a vector load runs", p.both(_VMEM, p.trait("load")), p.only(lambda i: bool(i.writes))),
        victim=Side("a store follows in the same clause", p.both(_VMEM, p.trait("store", "lds_dma"))),
        severity="note",
        source="LLVM",
        remark="LLVM breaks every such clause under XNACK, in case the two share an address.",
        example=(
            "gfx90a:xnack+",
            "global_load_dword v1, v0, s[0:1]; [s_nop 0]; global_store_dword v0, v0, s[0:1]; "
            "s_waitcnt vmcnt(0)",
        ),
    ),
)
