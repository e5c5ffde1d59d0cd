"""MFMA and dot product hazards. A pass is four clocks, which is also one wait state.

XDL, SGEMM and DGEMM are the manuals' names for the units that run the narrow, f32 and f64 forms.
"""

from wavetank.isa.hazards import doubts
from wavetank.isa.hazards import parties as p
from wavetank.isa.hazards.rows import Doubt, Hazard, Pair, Side
from wavetank.isa.instruction import Instruction
from wavetank.isa.targets import Target
from wavetank.isa.timing import passes, wait_states

ON = "gfx90a-insts"
SOURCE = 'CDNA manuals, "Dependency Resolution" in the matrix chapter; LLVM'

LONGEST = 20  # wait states that anything needs after an MFMA
MFMA = p.trait("mfma", "smfmac")
FACTORS = p.roles("src0", "src1", "index", "scale_src0", "scale_src1")
RESULT = Side("an MFMA writes a vector register", MFMA, p.written(p.VECTORS))
ACCUMULATOR = Side("an MFMA reads a vector register as C", MFMA, p.roles("src2"))

_C = ACCUMULATOR.registers
_XDL = p.trait("xdl")
_DGEMM = p.trait("dgemm")
_OTHER_VALU = p.trait("valu", but="matrix")
_BIG = "v_mfma_f32_32x32x8_f16 v[16:31], v[0:1], v[2:3]"
_SMALL = "v_mfma_f32_16x16x16_f16 v[4:7], v[0:1], v[2:3]"
_DOUBLE = "v_mfma_f64_4x4x4f64 v[4:5], v[0:1], v[2:3], 0"


def window(instruction: Instruction) -> int:
    return 19 if _DGEMM(instruction) else passes(instruction) + 4


def _real_distance(pair: Pair) -> int:
    """The wait states that pass, given that an MFMA cannot start until the last has had all its passes."""
    now = 0
    free = passes(pair.first)
    for instruction in (*pair.between, pair.second):
        if MFMA(instruction):
            now = max(now + 1, free)
            free = now + passes(instruction)
        else:
            now += wait_states(instruction)
    return now - 1


def stalled(pair: Pair) -> Doubt | None:
    """A shortfall of wait states that the time taken by MFMAs makes up."""
    if any(map(MFMA, pair.between)) and _real_distance(pair) >= pair.needed:
        return doubts.assembly_idiom(pair, "the MFMAs in between hold the matrix unit for long enough")
    return None


def _later_passes(pair: Pair) -> int:
    """How many of an MFMA's passes come after those for the registers that the victim uses."""
    result = pair.first.writes
    return (result.bit_length() - pair.registers.bit_length()) * passes(pair.first) // result.bit_count()


def delivered(pair: Pair, delay: int = 0) -> bool:
    """Whether the result that a VALU instruction uses has arrived, given `delay` more wait states.

    This is a hypothesis that fits AMD's shipped assembly: each pass delivers its share of the registers.
    """
    if _DGEMM(pair.first) or not _OTHER_VALU(pair.second) or pair.registers & ~pair.first.writes:
        return False
    return _real_distance(pair) + delay >= passes(pair.first) + 2 - _later_passes(pair)


def _result_doubt(pair: Pair) -> Doubt | None:
    if _DGEMM(pair.first):
        only_written = not pair.registers & pair.second.reads
        if only_written and pair.elapsed >= 11:
            return doubts.compiler_fault("LLVM waits only 11 before a write")
        return None
    # Code that pads with nops is not relying on an early register.
    padding = sum(wait_states(i) for i in pair.between if "nop" in i.opcode.traits)
    if not pair.between or padding > 1 or not delivered(pair):
        return None
    if _later_passes(pair) and _real_distance(pair) >= passes(pair.first) + 2:
        return doubts.assembly_idiom(pair, "all passes are over, and these are not the last pass's registers")
    return doubts.SHIPPED


def _until_written(first: Instruction, second: Instruction, target: Target) -> int:
    """The wait states until a result is in its registers."""
    count = passes(first)
    if not target.has("gfx90a-insts"):
        return 4
    if _DGEMM(first):
        return 6 if count == 4 else count + 3
    if not _XDL(first):
        return count + 2
    return count + 4 if target.has("gfx950-insts") and count > 2 else count + 3


def _until_stored(first: Instruction, second: Instruction, target: Target) -> int:
    if _DGEMM(first):
        return 9 if passes(first) == 4 else 18
    return _until_written(first, second, target)


def _overlapped(first: Instruction, second: Instruction, target: Target) -> int:
    """The wait states before a result can be a C that the accumulator's bypass does not serve."""
    count = passes(first)
    if not target.has("gfx90a-insts"):
        return 2
    if _DGEMM(first):
        if _XDL(second):
            return 0
        return 4 if count == 4 else count + 1
    if not target.has("gfx940-insts"):
        return count + 1 if _DGEMM(second) else count
    if not _XDL(first):
        return 0 if _XDL(second) and target.has("gfx950-insts") else count
    return count + 2 if target.has("gfx950-insts") and (count > 2 or _XDL(second)) else count + 1


def _chained(first: Instruction, second: Instruction) -> bool:
    return first.operands["vdst"].registers == _C(second)


def _same(first: Instruction, second: Instruction) -> bool:
    return first.opcode.operation == second.opcode.operation


def _accumulation(first: Instruction, second: Instruction, target: Target) -> int:
    if not _chained(first, second):
        return _overlapped(first, second, target)
    if _DGEMM(first):
        return 4 if passes(first) == 4 and _same(first, second) else 0
    return 2 if passes(first) == 2 and target.has("gfx940-insts") else 0


def _mixed(first: Instruction, second: Instruction, target: Target) -> int:
    if _same(first, second) or not _chained(first, second):
        return 0
    if passes(first) != passes(second):
        return _overlapped(first, second, target)
    return min(_overlapped(first, second, target), passes(first) + 1) if target.has("gfx950-insts") else 0


def _sgemm_then_xdl(pair: Pair) -> bool:
    return not _XDL(pair.first) and not _DGEMM(pair.first) and _XDL(pair.second) and pair.needed > 2


def _mixed_doubt(pair: Pair) -> Doubt | None:
    first, second = pair.first, pair.second
    if passes(first) == passes(second) and FACTORS(first) and _widths(first) == _widths(second):
        return doubts.disputed(
            "the manual allows it at equal passes, and only unlike shapes are known to fail"
        )
    return None


def _widths(instruction: Instruction) -> int:
    return instruction.operands["src0"].dwords


def _source_overwritten(first: Instruction, second: Instruction, target: Target) -> int:
    return passes(first) - 1 if _XDL(first) else 0


def _before_load(first: Instruction, second: Instruction, target: Target) -> int:
    if first.writes & second.writes:
        return _until_written(first, second, target)
    return _source_overwritten(first, second, target)


def _read_or_written_by_valu(instruction: Instruction) -> int:
    written = instruction.writes if _OTHER_VALU(instruction) else 0
    return (instruction.reads | written) & p.VECTORS


def _after_dot(first: Instruction, second: Instruction, target: Target) -> int:
    return 0 if _same(first, second) and not first.writes & FACTORS(second) else 3


def _dot_doubt(pair: Pair) -> Doubt | None:
    if pair.first.opcode.operation == "v_dot2_f32_f16":
        return doubts.tolerated(
            "llama.cpp has it with no wait at all, and reports that its tests pass on MI300X"
        )
    return doubts.compiler_fault("LLVM does not wait before an MFMA") if MFMA(pair.second) else None


_WRITTEN = (
    "passes + 3 wait states (SGEMM from gfx942: + 2; XDL over 2 passes on gfx950: + 4; 4-pass DGEMM: 6)"
)

ROWS = (
    Hazard(
        name="mfma-then-valu",
        on=ON,
        trigger=RESULT,
        victim=Side("a VALU instruction reads or writes it", _OTHER_VALU, p.touched(p.VECTORS)),
        waits=_until_written,
        window=window,
        amount=_WRITTEN,
        doubt=_result_doubt,
        source=SOURCE,
        remark="Where code with no nops uses a result's first registers early, as AMD's assembly does, an "
        "assembly idiom from passes + 2 wait states and a warning a few before. A warning for a write 11 or "
        "more after gfx950's DGEMM, where LLVM waits less than the manual asks.",
        example=("gfx942", f"{_SMALL}, 0; [s_nop 6]; v_add_f32 v8, v4, v5"),
    ),
    Hazard(
        name="mfma-then-memory",
        on=ON,
        trigger=RESULT,
        victim=Side("a memory instruction reads it", p.MEMORY, p.read(p.VECTORS)),
        waits=_until_stored,
        window=window,
        amount="as for a VALU instruction; after DGEMM, 9 (4 passes) or 18",
        source=SOURCE,
        example=("gfx942", f"{_SMALL}, 0; [s_nop 6]; global_store_dword v0, v4, s[0:1]"),
    ),
    Hazard(
        name="mfma-then-factor",
        on="mai-insts",
        trigger=RESULT,
        victim=Side("an MFMA takes it as A, B, an index or a scale", MFMA, FACTORS),
        waits=_until_written,
        window=window,
        amount="as for a VALU instruction; 4 on gfx908",
        source=SOURCE,
        example=("gfx942", f"{_SMALL}, 0; [s_nop 6]; v_mfma_f32_16x16x16_f16 v[8:11], v[4:5], v[2:3], 0"),
    ),
    Hazard(
        name="mfma-then-accumulator",
        on="mai-insts",
        trigger=RESULT,
        victim=Side("an MFMA takes it as C", MFMA, _C),
        waits=_accumulation,
        window=window,
        amount="the very same registers: none (2 passes from gfx942: 2; 4-pass DGEMM: 4). "
        "Others that overlap: passes to passes + 2 wait states, by unit and chip; 2 on gfx908",
        doubt=doubts.doubt_if(
            _sgemm_then_xdl, doubts.compiler_fault("LLVM does not wait between SGEMM and XDL")
        ),
        source=SOURCE,
        remark="A warning for SGEMM then XDL on gfx942, where the manual waits and LLVM does not.",
        example=("gfx942", f"{_BIG}, 0; [s_nop 8]; {_SMALL}, v[16:19]"),
    ),
    Hazard(
        name="mfma-mixed-accumulator",
        on="mai-insts",
        trigger=RESULT,
        victim=Side("a different MFMA takes the very same registers as C", MFMA, _C),
        waits=_mixed,
        window=window,
        amount="as for overlapping registers, if the passes differ; "
        "on gfx950, otherwise passes + 1 wait states",
        doubt=_mixed_doubt,
        blame=f"This is the compiler's fault: LLVM 22 does not pad it. To avoid it, {doubts.FIX}",
        source='CDNA manuals, "Dependency Resolution" in the matrix chapter; LLVM pull request 218363',
        remark="The manuals allow the accumulator's bypass only between equal passes, and on gfx950 it "
        "is reported "
        "to fail between unlike shapes too. LLVM 22 pads neither. A warning if only the types differ.",
        example=("gfx950", f"v_mfma_f32_16x16x32_f16 v[4:7], v[0:3], v[0:3], 0; [s_nop 4]; {_SMALL}, v[4:7]"),
    ),
    Hazard(
        name="mfma-source-overwritten",
        on=ON,
        trigger=ACCUMULATOR._replace(registers=lambda i: _C(i) & ~i.writes),
        victim=p.VALU_OVERWRITES._replace(kind=_OTHER_VALU),
        waits=_source_overwritten,
        window=window,
        amount="passes - 1 wait states after XDL",
        source=SOURCE,
        example=("gfx942", f"{_SMALL}, v[8:11]; [s_nop 2]; v_mov_b32 v8, 0"),
    ),
    Hazard(
        name="mfma-then-load",
        on=ON,
        trigger=Side("an MFMA writes a vector register or reads it as C", MFMA, p.roles("vdst", "src2")),
        victim=Side("a load overwrites it", p.MEMORY, p.written(p.VECTORS)),
        waits=_before_load,
        window=window,
        amount="as for a VALU instruction",
        severity="note",
        source="LLVM",
        remark="The manuals list only VALU writes.",
        example=("gfx942", f"{_SMALL}, 0; [s_nop 6]; global_load_dword v4, v0, s[0:1]; s_waitcnt vmcnt(0)"),
    ),
    Hazard(
        name="valu-then-mfma",
        on=ON,
        trigger=p.VALU_WRITES_VGPR._replace(kind=p.trait("valu", but="matrix dot")),
        victim=Side("an MFMA reads it", MFMA, p.read(p.VECTORS)),
        waits=2,
        rare_victim=True,
        doubt=p.swap_doubt,
        source=SOURCE,
        remark=p.SWAP_REMARK,
        example=("gfx942", f"v_mov_b32 v1, 0; [s_nop 1]; {_SMALL}, 0"),
    ),
    Hazard(
        name="valu-exec-then-mfma",
        on="mai-insts",
        trigger=p.VALU_WRITES_EXEC,
        victim=Side("an MFMA runs", MFMA, p.read(p.EXEC_PAIR)),
        waits=4,
        source=SOURCE,
        example=("gfx942", f"v_cmpx_eq_u32 vcc, v0, v0; [s_nop 3]; {_SMALL}, 0"),
    ),
    Hazard(
        name="dot-then-use",
        on=ON,
        trigger=Side("a dot product writes a VGPR", p.trait("dot"), p.written(p.VECTORS)),
        victim=Side(
            "an instruction uses it, other than as the accumulator of the same dot product",
            p.either(p.VALU, p.MEMORY),
            _read_or_written_by_valu,
        ),
        waits=_after_dot,
        window=3,
        amount="3 wait states",
        doubt=_dot_doubt,
        source=SOURCE,
        remark="A warning before an MFMA, where the manuals wait and LLVM does not. Tolerated after "
        "v_dot2_f32_f16, which llama.cpp ships unpadded in inline assembly.",
        example=("gfx942", "v_dot4_i32_i8 v1, v0, v0, 0; [s_nop 2]; v_not_b32 v2, v1"),
    ),
    Hazard(
        name="dgemm-then-fma",
        on=ON,
        trigger=Side("an f64 MFMA runs", _DGEMM),
        victim=Side("an f64 fused multiply-add runs", p.operation("v_fma_f64", "v_fmac_f64")),
        waits=2,
        severity="warning",
        source="LLVM",
        remark="The manuals do not list it.",
        example=("gfx90a", f"{_DOUBLE}; [s_nop 1]; v_fma_f64 v[6:7], 1.0, 1.0, 1.0"),
    ),
    Hazard(
        name="dgemm-between-valu-and-memory",
        on=f"{ON} !gfx940-insts",
        primer=p.VALU_WRITES_VGPR,
        lead=1,
        trigger=Side("an f64 MFMA runs", _DGEMM),
        victim=Side("a memory instruction reads it", p.MEMORY, p.read(p.VECTORS)),
        severity="warning",
        source="LLVM",
        remark="LLVM calls it a hardware bug. Older releases did not work around it.",
        example=("gfx90a", f"v_mov_b32 v8, 0; {_DOUBLE}; [s_nop 0]; global_store_dword v0, v8, s[0:1]"),
    ),
)
