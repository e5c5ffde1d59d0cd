"""Which 16-bit halves of the VGPRs an instruction reads and writes.

`Instruction.reads` and `writes` name whole registers. Compilers keep two unrelated values in one VGPR, so the
rules about waits and hazards must know which of the two an instruction means.
"""

from functools import lru_cache
from typing import NamedTuple

from wavetank.isa import sdwa
from wavetank.isa.instruction import Instruction, Kind, Operand
from wavetank.isa.slots import HALVES
from wavetank.isa.targets import Target


class Halves(NamedTuple):
    """The register sets of the low and the high halves. A register that is used whole is in both."""

    low: int = 0
    high: int = 0

    @staticmethod
    def whole(registers: int) -> "Halves":
        return Halves(registers, registers)

    @property
    def registers(self) -> int:
        return self.low | self.high

    @property
    def partial(self) -> int:
        """The registers of which only one half is here."""
        return self.low ^ self.high

    def shared(self, other: "Halves") -> int:
        """The registers of which both have the same half."""
        return self.low & other.low | self.high & other.high

    def union(self, other: "Halves") -> "Halves":
        return Halves(self.low | other.low, self.high | other.high)


class HalfAccess(NamedTuple):
    reads: Halves  # the inputs; what a destination merely keeps is not among them
    writes: Halves  # all that may change, so also a half that is cleared


_LOW = 0b01
_HIGH = 0b10
_BOTH = _LOW | _HIGH
_SDWA_PARTS = (_LOW, _LOW, _HIGH, _HIGH, _LOW, _HIGH, _BOTH)  # four bytes, two words, the dword
_PACKED_HALVES = ("v2b16", "v2f16", "v2bf16")
_MIX_HIGH = ("v_mad_mixhi_f16", "v_fma_mixhi_f16", "v_fma_mixhi_bf16")


def _by_half(*, low: str, high: str) -> dict[str, int]:
    return dict.fromkeys(low.split(), _LOW) | dict.fromkeys(high.split(), _HIGH)


# The operations that use only half of their last data register, and which half.
HALF_LOADS = _by_half(
    low=(
        "flat_load_ubyte_d16 flat_load_sbyte_d16 flat_load_short_d16 global_load_ubyte_d16 "
        "global_load_sbyte_d16 global_load_short_d16 scratch_load_ubyte_d16 scratch_load_sbyte_d16 "
        "scratch_load_short_d16 buffer_load_ubyte_d16 buffer_load_sbyte_d16 buffer_load_short_d16 "
        "ds_read_u8_d16 ds_read_i8_d16 ds_read_u16_d16 buffer_load_format_d16_x buffer_load_format_d16_xyz "
        "tbuffer_load_format_d16_x tbuffer_load_format_d16_xyz"
    ),
    high=(
        "buffer_load_format_d16_hi_x flat_load_ubyte_d16_hi flat_load_sbyte_d16_hi flat_load_short_d16_hi "
        "global_load_ubyte_d16_hi global_load_sbyte_d16_hi global_load_short_d16_hi "
        "scratch_load_ubyte_d16_hi scratch_load_sbyte_d16_hi scratch_load_short_d16_hi "
        "buffer_load_ubyte_d16_hi buffer_load_sbyte_d16_hi buffer_load_short_d16_hi ds_read_u8_d16_hi "
        "ds_read_i8_d16_hi ds_read_u16_d16_hi"
    ),
)
_HALF_STORES = _by_half(
    low=(
        "flat_store_byte flat_store_short global_store_byte global_store_short scratch_store_byte "
        "scratch_store_short buffer_store_byte buffer_store_short ds_write_b8 ds_write_b16 "
        "buffer_store_format_d16_x buffer_store_format_d16_xyz tbuffer_store_format_d16_x "
        "tbuffer_store_format_d16_xyz"
    ),
    high=(
        "buffer_store_format_d16_hi_x flat_store_byte_d16_hi flat_store_short_d16_hi "
        "global_store_byte_d16_hi global_store_short_d16_hi scratch_store_byte_d16_hi "
        "scratch_store_short_d16_hi buffer_store_byte_d16_hi buffer_store_short_d16_hi ds_write_b8_d16_hi "
        "ds_write_b16_d16_hi"
    ),
)


def loads_keep_other_half(target: Target) -> bool:
    """Whether a D16 load leaves the rest of its VGPR. With ECC on the registers, it writes zeros there."""
    return not target.has("sramecc-support") or target.sramecc is False


@lru_cache(maxsize=1 << 16)
def halves(instruction: Instruction, target: Target) -> HalfAccess:
    """What the instruction reads and writes on this target, with the registers as they are encoded."""
    inputs = instruction.reads & ~instruction.merges
    if instruction.partner:  # dual-issue instructions work on whole registers
        return HalfAccess(Halves.whole(inputs), Halves.whole(instruction.writes))

    reads = Halves()
    writes = Halves.whole(instruction.writes)
    for role, operand in instruction.operands.items():
        if operand.kind not in (Kind.VGPR, Kind.AGPR):
            continue
        if role == "vdst":
            writes = _without_rest(writes, _select(instruction, operand, _written_part(instruction, target)))
        else:
            reads = reads.union(_select(instruction, operand, _read_part(instruction, role)))

    if instruction.opcode.operation == "v_swap_b16":
        vdst = instruction.operands["vdst"]
        both = reads.union(_select(instruction, vdst, _named_part(vdst)))
        return HalfAccess(both.union(Halves.whole(inputs & ~both.registers)), both)
    return HalfAccess(reads.union(Halves.whole(inputs & ~reads.registers)), writes)


def _without_rest(everything: Halves, part: Halves) -> Halves:
    """`everything`, with the registers of `part` cut down to the halves that it has."""
    return Halves.whole(everything.registers & ~part.registers).union(part)


def _select(instruction: Instruction, operand: Operand, part: int) -> Halves:
    """The operand's registers, of which the last that holds data is used only in `part`."""
    registers = operand.registers
    if part == _BOTH:
        return Halves.whole(registers)
    last = 1 << registers.bit_length() - 1
    if instruction.fields.get("tfe") and operand.dwords > 1:  # a status dword follows the data
        last >>= 1
    if part == _LOW:
        return Halves(registers, registers & ~last)
    return Halves(registers & ~last, registers)


def _named_part(operand: Operand) -> int:
    if operand.type not in HALVES:
        return _BOTH
    return _HIGH if operand.high else _LOW


def _read_part(instruction: Instruction, role: str) -> int:
    opcode = instruction.opcode
    fields = instruction.fields
    operand = instruction.operands[role]
    if role == "data":
        return _HALF_STORES.get(opcode.operation, _BOTH)
    if role not in ("src0", "src1", "src2") or "matrix" in opcode.traits:
        return _named_part(operand)
    selected = _SDWA_PARTS[fields.get(f"{role}_sel", sdwa.WHOLE_DWORD)]
    if selected != _BOTH:
        return selected

    position = int(role[-1])
    for_low = _HIGH if fields.get("op_sel", 0) >> position & 1 else _LOW
    op_sel_hi = fields.get("op_sel_hi", 0) >> position & 1
    if "mix" in opcode.traits:  # op_sel_hi says that the source has 16 bits
        return for_low if op_sel_hi else _BOTH
    if operand.type in _PACKED_HALVES and "op_sel_hi" in fields and "dot" not in opcode.traits:
        return for_low | (_HIGH if op_sel_hi else _LOW)
    return _named_part(operand)


def _written_part(instruction: Instruction, target: Target) -> int:
    opcode = instruction.opcode
    fields = instruction.fields
    vdst = instruction.operands["vdst"]
    if opcode.operation in HALF_LOADS:
        keeps = loads_keep_other_half(target) and not target.has("unpacked-d16-vmem")
        return HALF_LOADS[opcode.operation] if keeps else _BOTH
    if instruction.extension == "sdwa":
        return (
            _SDWA_PARTS[fields.get("dst_sel", sdwa.WHOLE_DWORD)]
            if fields.get("dst_unused") == sdwa.PRESERVE
            else _BOTH
        )
    if opcode.operation in _MIX_HIGH:
        return _HIGH
    if "zeroes_high" in opcode.traits and not vdst.high:
        return _BOTH
    return _named_part(vdst)
