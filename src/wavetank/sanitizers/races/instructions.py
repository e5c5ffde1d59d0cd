"""Questions about single instructions that the race checker's analyses share."""

from collections.abc import Sequence

from wavetank.isa.atomics import COMPARE_AND_SWAPS, EXCHANGES
from wavetank.isa.instruction import Instruction, Kind


def operand_registers(instruction: Instruction, roles: Sequence[str]) -> int:
    """A bit for each register that the operands in these roles name."""
    operands = (instruction.operands[role] for role in roles if role in instruction.operands)
    return sum({operand.registers for operand in operands if operand.kind in (Kind.SCALAR, Kind.VGPR)})


def is_private(instruction: Instruction) -> bool:
    """Whether it accesses the stack. Older targets spill through a buffer, with no address register."""
    traits = instruction.opcode.traits
    uses_buffer = "vmem" in traits and "rsrc" in instruction.operands
    return "scratch" in traits or (uses_buffer and not operand_registers(instruction, ["addr"]))


def is_load(instruction: Instruction) -> bool:
    """Whether it only loads registers, and is not a scratch instruction."""
    traits = instruction.opcode.traits
    return "load" in traits and traits.isdisjoint(("atomic", "scratch", "lds_dma"))


def may_access_lds(instruction: Instruction) -> bool:
    return not instruction.opcode.traits.isdisjoint(("ds", "flat"))


def is_exchange(instruction: Instruction) -> bool:
    """Exchanges and compare-and-swaps: the atomics that locks are made of."""
    return instruction.opcode.operation in EXCHANGES


def is_returning_compare_and_swap(instruction: Instruction) -> bool:
    return instruction.opcode.operation in COMPARE_AND_SWAPS and "vdst" in instruction.operands
