"""Sets of registers, which are integers with a bit for each, as in `Instruction.reads`."""

from wavetank.isa.instruction import EXEC, SCALARS, VGPR_BIT

SCALAR_REGISTERS = (1 << SCALARS) - 1
VECTOR_REGISTERS = -1 << VGPR_BIT  # AGPRs included
EXEC_PAIR = 0b11 << EXEC


def members(registers: int) -> list[int]:
    """The numbers of the registers in a finite set, highest first."""
    found = []
    while registers:
        found.append(registers.bit_length() - 1)
        registers ^= 1 << found[-1]
    return found


def lowest(registers: int) -> int:
    """The number of the first register in a set that is not empty."""
    return (registers & -registers).bit_length() - 1
