"""The MODE register. Code is translated once for each mode that it runs in, so this is always a constant."""

from enum import IntEnum

from wavetank.isa.instruction import Instruction
from wavetank.objects import Descriptor

# The first bits of two fields. Each has two bits for 32-bit floats, and then two for those of 16 and 64.
ROUNDING = 0
DENORMALS = 4  # of each two, the lower allows denormal inputs and the upper denormal results
DX10_CLAMP = 1 << 8
IEEE = 1 << 9
FP16_OVERFLOW = 1 << 23
GPR_INDEXING = 1 << 27
VSKIP = 1 << 28
SKIPPABLE = frozenset({"valu", "vmem", "ds", "export"})  # the traits of the instructions that VSKIP skips
BANKS = 12  # gfx1250 has two bits each from here, for the destination and the three sources
BANK_BITS = 0xFF << BANKS

_BANK_SIZE = 256
_DESTINATION = 0
_SLOTS = {"src0": 1, "src1": 2, "src2": 3, "addr": 1, "data": 2, "data1": 3, "index": 3}


class Rounding(IntEnum):
    NEAREST_EVEN = 0
    UP = 1
    DOWN = 2
    TO_ZERO = 3


class Mode(int):
    """The register's 32 bits. One pair of float settings is for 32-bit floats, the other for 16 and 64."""

    @classmethod
    def at_start(cls, descriptor: Descriptor) -> "Mode":
        return cls(
            descriptor["float_round_mode_32"] << ROUNDING
            | descriptor["float_round_mode_16_64"] << ROUNDING + 2
            | descriptor["float_denorm_mode_32"] << DENORMALS
            | descriptor["float_denorm_mode_16_64"] << DENORMALS + 2
            | (DX10_CLAMP if descriptor["dx10_clamp"] else 0)
            | (IEEE if descriptor["ieee_mode"] else 0)
            | (FP16_OVERFLOW if descriptor["fp16_overflow"] else 0)
        )

    def with_field(self, first: int, count: int, bits: int) -> "Mode":
        mask = (1 << count) - 1 << first
        return Mode(self & ~mask | bits << first & mask)

    def _setting(self, field: int, float_bits: int) -> int:
        return self >> (field if float_bits == 32 else field + 2) & 0b11

    def rounding(self, float_bits: int) -> Rounding:
        return Rounding(self._setting(ROUNDING, float_bits))

    def flushes_inputs(self, float_bits: int) -> bool:
        return not self._setting(DENORMALS, float_bits) & 0b01

    def flushes_outputs(self, float_bits: int) -> bool:
        return not self._setting(DENORMALS, float_bits) & 0b10


def slot(instruction: Instruction, role: str) -> int:
    """Which of the four bank or indexing settings governs an operand: 0 for the destination's."""
    traits = instruction.opcode.traits
    shown = instruction.opcode.syntax.operands
    accumulator = role == "src2" and not any(item.startswith(role) for item in shown)
    if accumulator or (role == "data" and "buffer" in traits):
        return _DESTINATION
    if role == "lds_addr":  # it is encoded where the data would be
        return _SLOTS["data"] if "store" in traits else _DESTINATION
    return _SLOTS.get(role, _DESTINATION)


def bank_offset(instruction: Instruction, role: str, mode: int) -> int:
    """What s_set_vgpr_msb adds to an operand's VGPR number, on a target that has banks."""
    if role in ("scale_src0", "scale_src1") or "scale_prefix" in instruction.opcode.traits:
        return 0
    bank = mode >> BANKS + 2 * slot(instruction, role) & 3
    return bank * _BANK_SIZE
