"""Register numbers that are not in the instruction: banks from MODE, and offsets from M0."""

from dataclasses import dataclass

from wavetank.isa.instruction import M0, TTMP, Instruction
from wavetank.lanes import U64, Value, select
from wavetank.semantics.mode import BANK_BITS, GPR_INDEXING, bank_offset, slot
from wavetank.semantics.wave import AGPR, Registers, Routine, Wave

_FIRST_ENABLE = 12  # in M0, under GPR indexing
# The operands that take all of M0. The other relative moves have an offset for each of their two.
_RELATIVE = {
    "v_movrels_b32": ("src0",),
    "v_movreld_b32": ("vdst",),
    "v_movrelsd_b32": ("src0", "vdst"),
    "s_movrels_b32": ("src0",),
    "s_movrels_b64": ("src0",),
    "s_movreld_b32": ("sdst",),
    "s_movreld_b64": ("sdst",),
}


@dataclass(frozen=True)
class ReadIndexed(Routine):
    """Takes a pointer to registers and a uniform U32, and gives the register of that number."""


@dataclass(frozen=True)
class WriteIndexed(Routine):
    """Takes the same, a U64 mask and each lane's value, and writes the lanes of the mask."""


def bank(wave: Wave, instruction: Instruction, role: str) -> int:
    """What s_set_vgpr_msb adds to an operand's VGPR number."""
    banked = wave.mode & BANK_BITS and wave.target.has("1024-addressable-vgprs")
    return bank_offset(instruction, role, wave.mode) if banked else 0


def m0_offsets(wave: Wave, instruction: Instruction) -> dict[str, Value]:
    """What M0 adds to the register number of each operand that it applies to."""
    traits = instruction.opcode.traits
    if "relative" in traits:
        return _relative_offsets(wave, instruction)
    if not (wave.mode & GPR_INDEXING and "valu" in traits and wave.target.has("vgpr-index-mode")):
        return {}
    # Four bits enable it for the sources, then the destination.
    m0 = wave.scalar(M0)
    enables = {
        role: m0.bit(_FIRST_ENABLE + (slot(instruction, role) - 1) % 4) for role in instruction.operands
    }
    return {role: select(enabled, m0 & 0xFF, 0) for role, enabled in enables.items()}


def _relative_offsets(wave: Wave, instruction: Instruction) -> dict[str, Value]:
    m0 = wave.scalar(M0)
    operation = instruction.opcode.operation
    if operation in _RELATIVE:
        return dict.fromkeys(_RELATIVE[operation], m0)
    destination = "vdst" if "vdst" in instruction.operands else "sdst"
    offsets = {"src0": m0.field(0, 10), destination: m0.field(16, 10)}
    if operation != "v_swaprel_b32":
        return offsets
    # A swap with a register that the wave lacks does nothing.
    source, result = (
        _in_range(wave, instruction.operands[role].index + bank(wave, instruction, role), offset)
        for role, offset in offsets.items()
    )
    return {role: select(source & result, offset, -1) for role, offset in offsets.items()}


def _file(wave: Wave, register: int) -> tuple[int, int]:
    """The first register of the file that this one is in, and how many of them the wave has."""
    return (AGPR, wave.kernel.agprs) if register >= AGPR else (0, wave.kernel.vgprs)


def _in_range(wave: Wave, register: int, offset: Value) -> Value:
    first, count = _file(wave, register)
    return offset < max(first + count - register, 0)


def read(wave: Wave, register: int, offset: Value) -> Value:
    """Every lane of the register `offset` past this one. One that the wave lacks reads as its first."""
    first, count = _file(wave, register)
    number = select(_in_range(wave, register, offset), offset + (register - first), 0)
    if (known := number.known) is not None:
        return wave.vector(first + known, all_lanes=True)
    return wave.call(ReadIndexed(), Registers(first, count), number, vectors=1)[0]


def write(wave: Wave, register: int, offset: Value, value: Value, mask: Value | None = None) -> None:
    """Writes the lanes of `mask`, or of EXEC, in the register `offset` past this one, if the wave has it."""
    first, count = _file(wave, register)
    exists = _in_range(wave, register, offset)
    number = select(exists, offset + (register - first), 0)
    if mask is None and exists.known and (known := number.known) is not None:
        wave.set_vector(first + known, value)
    else:
        lanes = select(exists, (wave.exec if mask is None else mask).to(U64), 0)
        wave.call(WriteIndexed(), Registers(first, count, written=True), number, lanes, wave.per_lane(value))


def _reachable(register: int) -> range:
    """An offset stays among the SGPRs and VCC, or among the trap temporaries."""
    return range(register, TTMP if register < TTMP else max(M0, register + 1))


def read_scalar(wave: Wave, register: int, offset: Value) -> Value:
    """Past the end it reads s0."""
    value = wave.scalar(0)
    for candidate in _reachable(register):
        value = select(offset == candidate - register, wave.scalar(candidate), value)
    return value


def write_scalar(wave: Wave, register: int, offset: Value, value: Value) -> None:
    for candidate in _reachable(register):
        wave.set_scalar(candidate, select(offset == candidate - register, value, wave.scalar(candidate)))
