"""How long instructions take, at the least. The hazard rows and the wait analysis both count with this.

The unit is the wait state: one of a wave's turns to issue an instruction. An instruction takes one turn, and
may keep a unit busy for longer, which holds up only the next instruction for that unit.
"""

from enum import Enum

from wavetank.isa.instruction import Instruction
from wavetank.isa.targets import Target

_LAST_8_BIT_FORMAT = 1
_NOP_REPEATS = 0xF  # the bits of s_nop's immediate that count


class Unit(Enum):
    MATRIX = "matrix"
    MEMORY = "memory"
    LDS = "lds"


def cycles_per_wait_state(target: Target) -> int:
    """Before gfx10, a wave's turn comes round every fourth cycle."""
    return 1 if target.has("gfx10-insts") else 4


def wait_states(instruction: Instruction) -> int:
    """The turns that it takes to issue."""
    if instruction.opcode.operation == "s_nop":
        return (instruction.fields["imm"] & _NOP_REPEATS) + 1
    return 1


def passes(instruction: Instruction) -> int:
    """The wait states of an MFMA or WMMA. One of mixed formats takes twice as long if a factor has 8 bits."""
    count = instruction.opcode.passes
    traits = instruction.opcode.traits
    if "f8f6f4" in traits:
        is_mfma = not traits.isdisjoint(("mfma", "smfmac"))
        names = ("cbsz", "blgp") if is_mfma else ("matrix_a_fmt", "matrix_b_fmt")
        if min(instruction.fields[name] for name in names) <= _LAST_8_BIT_FORMAT:
            return 2 * count
    return count


def occupies(instruction: Instruction) -> tuple[Unit | None, int]:
    """The unit that an instruction keeps busy, and for how many wait states."""
    if instruction.opcode.passes:
        return Unit.MATRIX, passes(instruction)
    traits = instruction.opcode.traits
    dwords = instruction.writes.bit_count()
    if "vmem" in traits:
        return Unit.MEMORY, dwords  # the cache returns 64 bytes a cycle
    if "ds" in traits:
        return Unit.LDS, dwords // 2  # and LDS 128
    return None, 0
