"""Which 16-bit halves of the VGPRs an instruction reads and writes.

`Instruction.reads` and `writes` name whole registers. Compilers keep two unrelated values in one VGPR, so the
rules about waits and hazards must know which of the two an instruction means.
"""

from functools import lru_cache
from typing import NamedTuple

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


_LOW, _HIGH, _BOTH = 1, 2, 3
_SDWA_PARTS = (_LOW, _LOW, _HIGH, _HIGH, _LOW, _HIGH, _BOTH)  # four bytes, two words, the dword
_PRESERVE = 2  # of SDWA's dst_unused
_PACKED_HALVES = ("v2b16", "v2f16", "v2bf16")
_VECTOR_MEMORY = ("flat", "global", "scratch", "buffer")
_MIX_HIGH = ("v_mad_mixhi_f16", "v_fma_mixhi_f16", "v_fma_mixhi_bf16")


def _partial_loads() -> dict[str, int]:
    parts = {"buffer_load_format_d16_hi_x": _HIGH}
    for space in _VECTOR_MEMORY:
        for size in ("ubyte", "sbyte", "short"):
            parts[f"{space}_load_{size}_d16"] = _LOW
            parts[f"{space}_load_{size}_d16_hi"] = _HIGH
    for size in ("u8", "i8", "u16"):
        parts[f"ds_read_{size}_d16"] = _LOW
        parts[f"ds_read_{size}_d16_hi"] = _HIGH
    for space in ("buffer", "tbuffer"):
        parts[f"{space}_load_format_d16_x"] = parts[f"{space}_load_format_d16_xyz"] = _LOW
    return parts


def _partial_stores() -> dict[str, int]:
    parts = {"buffer_store_format_d16_hi_x": _HIGH}
    for space in _VECTOR_MEMORY:
        for size in ("byte", "short"):
            parts[f"{space}_store_{size}"] = _LOW
            parts[f"{space}_store_{size}_d16_hi"] = _HIGH
    for size in ("b8", "b16"):
        parts[f"ds_write_{size}"] = _LOW
        parts[f"ds_write_{size}_d16_hi"] = _HIGH
    for space in ("buffer", "tbuffer"):
        parts[f"{space}_store_format_d16_x"] = parts[f"{space}_store_format_d16_xyz"] = _LOW
    return parts


# The operations that use only half of their last data register, and which half.
HALF_LOADS = _partial_loads()
_HALF_STORES = _partial_stores()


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
    opcode, fields, operand = instruction.opcode, instruction.fields, instruction.operands[role]
    if role == "data":
        return _HALF_STORES.get(opcode.operation, _BOTH)
    if role not in ("src0", "src1", "src2") or "matrix" in opcode.traits:
        return _named_part(operand)
    selected = _SDWA_PARTS[fields.get(f"{role}_sel", -1)]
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
    opcode, fields, vdst = instruction.opcode, instruction.fields, instruction.operands["vdst"]
    if opcode.operation in HALF_LOADS:
        keeps = loads_keep_other_half(target) and not target.has("unpacked-d16-vmem")
        return HALF_LOADS[opcode.operation] if keeps else _BOTH
    if instruction.extension == "sdwa":
        return _SDWA_PARTS[fields.get("dst_sel", -1)] if fields.get("dst_unused") == _PRESERVE else _BOTH
    if opcode.operation in _MIX_HIGH:
        return _HIGH
    if "zeroes_high" in opcode.traits and not vdst.high:
        return _BOTH
    return _named_part(vdst)
