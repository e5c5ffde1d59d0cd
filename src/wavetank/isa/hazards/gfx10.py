"""The hardware bugs of gfx10, most of them in gfx10.1 only."""

from wavetank.isa.hazards import doubts
from wavetank.isa.hazards import parties as p
from wavetank.isa.hazards.cures import Cure, wait_alu
from wavetank.isa.hazards.rows import EVERY_REGISTER, UNLINKED, Clock, Hazard, Latched, Pair, Side
from wavetank.isa.instruction import Instruction
from wavetank.isa.targets import Target

SOURCE = "Mesa, README-ISA.md; LLVM"

# Two more registers that no instruction names.
_LDS = UNLINKED >> 1
_VMEM = UNLINKED >> 2
_SALU = p.trait("salu")
_SEGMENT = p.trait("ds", "vmem", but="flat cache")
_NO_HELP = p.operation("s_setvskip", "s_version")
_VM_VSRC = p.drains("vm_vsrc")
_FLOAT_ATOMIC = p.operation(
    "buffer_atomic_fcmpswap",
    "buffer_atomic_fcmpswap_x2",
    "buffer_atomic_fmin",
    "buffer_atomic_fmax",
    "buffer_atomic_min_f64",
    "buffer_atomic_max_f64",
    "flat_atomic_fcmpswap",
    "flat_atomic_fcmpswap_x2",
    "flat_atomic_fmin",
    "flat_atomic_fmax",
    "flat_atomic_min_f64",
    "flat_atomic_max_f64",
    "global_atomic_fcmpswap",
    "global_atomic_fcmpswap_x2",
    "global_atomic_fmin",
    "global_atomic_fmax",
    "global_atomic_min_f64",
    "global_atomic_max_f64",
    "image_atomic_fcmpswap",
    "image_atomic_fmin",
    "image_atomic_fmax",
)


def sources_read(instruction: Instruction, target: Target) -> bool:
    """A wait after which no vector memory instruction has sources still to read."""
    everything = instruction.opcode.operation == "s_waitcnt" and not instruction.fields["imm"]
    return everything or _VM_VSRC(instruction, target)


def _smem_settled(instruction: Instruction, target: Target) -> bool:
    if "wait" in instruction.opcode.traits:
        return p.waits_for_zero(instruction, "lgkmcnt", target)
    return _SALU(instruction) and instruction.opcode.encoding != "sopp" and not _NO_HELP(instruction)


def _finished(pair: Pair) -> bool:
    counters = pair.first.opcode.traits & {"vmcnt", "vscnt", "lgkmcnt"}
    return all(any(p.waits_for_zero(i, counter, pair.target) for i in pair.between) for counter in counters)


def _memory_kind(instruction: Instruction) -> int:
    return _LDS if "ds" in instruction.opcode.traits else _VMEM


def _separates(instruction: Instruction) -> bool:
    stores_done = instruction.opcode.operation == "s_waitcnt_vscnt" and not instruction.fields["imm"]
    return stores_done or p.trait("ds", "vmem")(instruction)


ROWS = (
    Hazard(
        name="vmem-then-scalar-write",
        on="vmem-to-scalar-write-hazard",
        trigger=Side(
            "a vector memory or LDS instruction reads an SGPR, M0 or EXEC",
            p.trait("vmem", "ds"),
            p.read(p.SCALAR_OPERANDS),
        ),
        victim=Side(
            "a scalar instruction overwrites it", p.both(p.trait("salu", "smem"), p.has_sdst), p.roles("sdst")
        ),
        clock=Clock.NONE,
        ends=p.ended_by(p.VALU, sources_read),
        expiry="any VALU instruction, or s_waitcnt 0",
        cure=wait_alu("vm_vsrc"),
        doubt=doubts.idiom_if(_finished, "Mesa takes the wait for the access to finish as enough"),
        source=SOURCE,
        remark="An assembly idiom after a wait for the access's own counter, which is enough for Mesa.",
        example=(
            "gfx1010",
            "global_store_dword v0, v0, s[0:1]; [s_waitcnt_depctr depctr_vm_vsrc(0)]; s_mov_b32 s0, 0",
        ),
    ),
    Hazard(
        name="smem-then-valu-write",
        on="smem-to-vector-write-hazard",
        trigger=Side("a scalar memory instruction reads an SGPR", p.trait("smem"), p.read(p.SCALAR_OPERANDS)),
        victim=Side("a VALU instruction overwrites it", p.SCALAR_VALU, p.written(p.SCALAR_OPERANDS)),
        clock=Clock.NONE,
        ends=_smem_settled,
        expiry="scalar arithmetic, or lgkmcnt(0)",
        cure=Cure("s_mov_b32 null, 0"),
        source=SOURCE,
        example=(
            "gfx1010",
            "s_load_dword s4, s[0:1], 0; [s_mov_b32 null, 0]; v_readfirstlane_b32 s0, v0; "
            "s_waitcnt lgkmcnt(0)",
        ),
    ),
    Hazard(
        name="exec-read-then-cmpx",
        on="vcmpx-exec-war-hazard",
        trigger=Side(
            "a scalar instruction reads EXEC",
            p.trait("salu", but="branch"),
            p.only(lambda i: bool(i.reads & p.EXEC_PAIR)),
        ),
        victim=Side("a VALU instruction overwrites it", p.SCALAR_VALU, p.only(p.writes_exec)),
        clock=Clock.NONE,
        ends=p.ended_by(p.SCALAR_VALU, p.drains("sa_sdst")),
        expiry="a VALU instruction with a scalar result",
        cure=wait_alu("sa_sdst"),
        rare_victim=True,
        source=SOURCE,
        example=(
            "gfx1010",
            "s_mov_b32 s4, exec_lo; [s_waitcnt_depctr depctr_sa_sdst(0)]; v_cmpx_eq_u32 0, v0",
        ),
    ),
    Latched(
        name="branch-between-lds-and-vmem",
        on="lds-branch-vmem-war-hazard",
        primer=Side("an LDS or vector memory instruction runs", _SEGMENT, _memory_kind),
        forgets=lambda i: EVERY_REGISTER if _separates(i) else 0,
        trigger=Side(
            "a branch follows", p.both(p.trait("branch"), p.trait("direct")), lambda i: _LDS | _VMEM
        ),
        victim=Side(
            "a memory instruction of the other kind runs",
            _SEGMENT,
            lambda i: _memory_kind(i) ^ (_LDS | _VMEM),
        ),
        settles=_separates,
        expiry="another memory instruction of the first kind",
        cure=Cure("s_waitcnt_vscnt null, 0"),
        source=SOURCE,
        example=(
            "gfx1010",
            "global_store_dword v0, v0, s[0:1]; s_branch 0; [s_waitcnt_vscnt null, 0]; "
            "ds_swizzle_b32 v1, v0; s_waitcnt lgkmcnt(0)",
        ),
    ),
    Hazard(
        name="nsa-then-buffer",
        on="nsa-to-vmem-bug",
        trigger=Side(
            "an image instruction of 16 bytes or more runs", p.trait("image"), p.only(lambda i: i.size >= 16)
        ),
        victim=Side(
            "a buffer instruction has bit 1 or 2 of its offset set",
            p.trait("buffer"),
            p.only(lambda i: bool(i.fields["offset"] & 6)),
        ),
        severity="warning",
        source="LLVM",
        remark="Neither the manual nor Mesa's list describes it.",
        example=(
            "gfx1010",
            "image_sample_d v1, [v0, v2, v4, v6, v8, v10], s[8:15], s[4:7] dmask:1 dim:SQ_RSRC_IMG_2D; "
            "[s_nop 0]; "
            "buffer_load_dword v3, off, s[4:7], 0 offset:4; s_waitcnt vmcnt(0)",
        ),
    ),
    Hazard(
        name="float-atomic-then-denorm-mode",
        on="gfx10-insts !gfx11-insts",
        trigger=Side("a float atomic runs", _FLOAT_ATOMIC),
        victim=Side("s_denorm_mode runs", p.operation("s_denorm_mode")),
        waits=3,
        ends=p.ended_by(p.trait("valu", "wait")),
        expiry="any VALU instruction or wait",
        severity="warning",
        source="LLVM",
        remark="Neither the manuals nor Mesa's list describe it.",
        example=("gfx1030", "global_atomic_fmax v0, v0, s[0:1]; [s_nop 2]; s_denorm_mode 15"),
    ),
    Hazard(
        name="branch-offset-3f",
        on="offset-3f-bug",
        trigger=p.ANYTHING,
        victim=Side(
            "a branch has the offset 0x3f",
            p.both(p.trait("branch"), p.trait("direct")),
            p.only(lambda i: i.fields["imm"] == 0x3F),
        ),
        amount="another offset",
        cure=Cure("s_nop 0", after=True),
        rare_victim=True,
        source=SOURCE,
        example=(
            "gfx1010",
            "s_cmp_eq_u32 s0, 0; [s_cbranch_scc1 0x40; s_nop 0|s_cbranch_scc1 0x3f]; .fill 63, 4, 0xbf800000",
        ),
    ),
)
