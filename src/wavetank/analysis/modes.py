"""The parts of MODE that change what instructions do to registers. They keep their places in it."""

from functools import cache

from msgspec.structs import replace

from wavetank.analysis.memo import Memo
from wavetank.isa.instruction import VGPR_BIT, Instruction, Kind, Opcode
from wavetank.isa.targets import Target
from wavetank.semantics.mode import BANK_BITS, BANKS, SKIPPABLE, bank_offset
from wavetank.semantics.mode import GPR_INDEXING as INDEXING
from wavetank.semantics.mode import VSKIP as VSKIP

SWITCHES = frozenset(
    {"s_setvskip", "s_set_gpr_idx_on", "s_set_gpr_idx_off", "s_set_vgpr_msb", "s_setreg_imm32_b32"}
)

_MODE_REGISTER = 1
_SKIPPED = Opcode("skipped", "skipped", "", frozenset({"skipped"}))
_VECTORS = ~(-1 << 1024) << VGPR_BIT


def modes_after(instruction: Instruction, mode: int, target: Target) -> tuple[int, ...]:
    """The modes that one of SWITCHES may leave."""
    operation, operands = instruction.opcode.operation, instruction.operands
    if operation == "s_setvskip":
        bits, position = operands["src0"], operands["src1"]
        if bits.registers or (position.registers and bits.value):
            return mode & ~VSKIP, mode | VSKIP
        return (mode | VSKIP if bits.value >> (position.value & 31) & 1 else mode & ~VSKIP,)
    if operation == "s_set_vgpr_msb":
        imm = instruction.fields["imm"]
        return (mode & ~BANK_BITS | ((imm & 63) << 2 | imm >> 6 & 3) << BANKS,)
    if operation != "s_setreg_imm32_b32":
        return (mode | INDEXING if operation == "s_set_gpr_idx_on" else mode & ~INDEXING,)
    imm, value = instruction.fields["imm"], operands["src0"].value
    if imm & 63 != _MODE_REGISTER:
        return (mode,)
    if target.has("setreg-vgpr-msb-fixup"):  # whatever the field, the literal's own bits set the banks
        return (mode & ~BANK_BITS | value & BANK_BITS,)
    first = imm >> 6 & 31
    written = ~(-2 << (imm >> 11 & 31)) << first & (INDEXING | VSKIP) * target.has("vgpr-index-mode")
    return (mode & ~written | value << first & written,)


def tracked(mode: int, target: Target) -> int:
    """The bits of a whole MODE register that a block's mode has."""
    if target.has("1024-addressable-vgprs"):
        return mode & BANK_BITS
    return mode & (INDEXING | VSKIP) * target.has("vgpr-index-mode")


def indexed(instruction: Instruction, mode: int) -> bool:
    """Whether M0 may move its operands, so that it uses registers at or above those that it names."""
    traits = instruction.opcode.traits
    return "relative" in traits or bool(mode & INDEXING and "valu" in traits)


@cache
def effective(mode: int) -> Memo[Instruction, Instruction]:
    """Maps each instruction to what it amounts to in a mode."""

    def convert(instruction: Instruction) -> Instruction:
        if mode & VSKIP and instruction.opcode.traits & SKIPPABLE:
            return Instruction(_SKIPPED, instruction.size, {}, {}, "", 0, 0)
        return _banked(instruction, mode) if mode & BANK_BITS else instruction

    return Memo(convert)


def _banked(instruction: Instruction, mode: int) -> Instruction:
    if not (instruction.reads | instruction.writes) & _VECTORS:
        return instruction
    operands = dict(instruction.operands)
    reads = writes = merges = 0
    swaps = instruction.opcode.operation in ("v_swap_b32", "v_swap_b16", "v_swaprel_b32")
    swaps |= "cross_lane" in instruction.opcode.traits and "swap" in instruction.opcode.operation
    sources = 0
    for role, operand in operands.items():
        sources |= operand.registers * (role != "vdst")
    for role, operand in instruction.operands.items():
        if operand.kind is Kind.VGPR:
            named, offset = operand.registers, bank_offset(instruction, role, mode)
            operands[role] = replace(operand, index=operand.index + offset)
            writes |= named << offset if role == "vdst" or swaps else 0
            if role != "vdst" or swaps:
                reads |= named << offset
            elif not instruction.partner:
                reads |= (named & instruction.reads & ~sources) << offset
                merges |= (named & instruction.merges) << offset
    partner = instruction.partner and _banked(instruction.partner, mode)
    if partner:
        reads, writes = reads | partner.reads, writes | partner.writes
    return replace(
        instruction,
        operands=operands,
        reads=instruction.reads & ~_VECTORS | reads,
        writes=instruction.writes & ~_VECTORS | writes,
        merges=instruction.merges & ~_VECTORS | merges,
        partner=partner,
    )
