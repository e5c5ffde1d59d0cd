"""The parts of MODE that change what instructions do to registers: VSKIP, GPR indexing and VGPR banks.

A block's mode has those bits in their places in the register, and no others. Code that runs in two modes gets
two blocks, whose instructions are rewritten to what they amount to there.
"""

from functools import cache, lru_cache

from msgspec.structs import replace

from wavetank.analysis.formulas import trace
from wavetank.analysis.memo import Memo
from wavetank.isa.instruction import AGPR_BIT, VGPR_BIT, Instruction, Kind, Opcode
from wavetank.isa.targets import Target
from wavetank.lanes.evaluation import evaluate
from wavetank.semantics.mode import BANK_BITS, GPR_INDEXING, SKIPPABLE, VSKIP, bank_offset

# The operations that end a block, because they may change those bits in a way that can be followed.
SWITCHES = frozenset(
    {"s_setvskip", "s_set_gpr_idx_on", "s_set_gpr_idx_off", "s_set_vgpr_msb", "s_setreg_imm32_b32"}
)

# These read and write both of their operands. Register sets cannot show that where the two have one number.
_SWAPS = frozenset(
    {"v_swap_b32", "v_swap_b16", "v_swaprel_b32", "v_permlane16_swap_b32", "v_permlane32_swap_b32"}
)
_SKIPPED = Opcode("skipped", "skipped", "", frozenset({"skipped"}))
_VGPRS = (1 << AGPR_BIT) - (1 << VGPR_BIT)


@lru_cache(maxsize=1 << 12)
def modes_after(instruction: Instruction, mode: int, target: Target) -> tuple[int, ...]:
    """The modes that one of SWITCHES may leave, whatever the registers hold."""
    formula = trace(instruction, mode)
    usual = tracked(formula.mode, target)
    if formula.condition is None or formula.mode_if_taken is None:
        return (usual,)
    if_taken = tracked(formula.mode_if_taken, target)
    taken: int | None = evaluate(formula.condition, lambda register: None)
    if taken is None:
        return usual, if_taken
    return (if_taken if taken else usual,)


def tracked(mode: int, target: Target) -> int:
    """The bits of a whole MODE register that a block's mode has."""
    if target.has("1024-addressable-vgprs"):
        return mode & BANK_BITS
    return mode & (GPR_INDEXING | VSKIP) if target.has("vgpr-index-mode") else 0


def indexed(instruction: Instruction, mode: int) -> bool:
    """Whether M0 may move its operands, so that it uses registers at or above those that it names."""
    traits = instruction.opcode.traits
    return "relative" in traits or bool(mode & GPR_INDEXING and "valu" in traits)


@cache
def effective(mode: int) -> Memo[Instruction, Instruction]:
    """Maps each instruction to what it amounts to in a mode."""

    def convert(instruction: Instruction) -> Instruction:
        if mode & VSKIP and instruction.opcode.traits & SKIPPABLE:
            return Instruction(_SKIPPED, instruction.size, {}, {}, "", 0, 0)
        return _banked(instruction, mode) if mode & BANK_BITS else instruction

    return Memo(convert)


def _banked(instruction: Instruction, mode: int) -> Instruction:
    """With each VGPR operand moved to its bank, and the register sets made afresh from the operands."""
    if not (instruction.reads | instruction.writes) & _VGPRS:
        return instruction
    operands = dict(instruction.operands)
    reads = instruction.reads & ~_VGPRS
    writes = instruction.writes & ~_VGPRS
    merges = instruction.merges & ~_VGPRS
    for role, operand in instruction.operands.items():
        if operand.kind is not Kind.VGPR:
            continue
        offset = bank_offset(instruction, role, mode)
        operands[role] = replace(operand, index=operand.index + offset)
        moved = operand.registers << offset
        if instruction.opcode.operation in _SWAPS:
            reads |= moved
            writes |= moved
        elif role != "vdst":
            reads |= moved
        else:
            writes |= moved
            if not instruction.partner:
                reads |= (operand.registers & _read_only_as_destination(instruction)) << offset
                merges |= (operand.registers & instruction.merges) << offset
    partner = instruction.partner and _banked(instruction.partner, mode)
    if partner:
        reads |= partner.reads
        writes |= partner.writes
    return replace(instruction, operands=operands, reads=reads, writes=writes, merges=merges, partner=partner)


def _read_only_as_destination(instruction: Instruction) -> int:
    """The registers that it reads although no source names them."""
    registers = instruction.reads
    for role, operand in instruction.operands.items():
        if role != "vdst":
            registers &= ~operand.registers
    return registers
