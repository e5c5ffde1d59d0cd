"""A decoded instruction: what the printer, the analyses and the translator all work from."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from msgspec import Struct

from wavetank.isa.targets import Target

# Scalar registers have one numbering on every target, whatever their encoding there.
FLAT_SCRATCH = 128  # and 129
XNACK_MASK = 130  # and 131
VCC = 106  # and 107
TTMP = 108  # to 123
M0 = 124
EXEC = 126  # and 127
SCC = 132
SCALARS = 136

# Register sets are integers: bit n is scalar register n, then come the VGPRs and the AGPRs.
VGPR_BIT = SCALARS
AGPR_BIT = VGPR_BIT + 1024


class Kind(Enum):
    SCALAR = "scalar"  # SGPRs, VCC, EXEC, M0 and the others numbered above
    VGPR = "vgpr"
    AGPR = "agpr"
    CONSTANT = "constant"  # an inline constant
    LITERAL = "literal"
    NULL = "null"  # reads as zero, and drops writes
    SPECIAL = "special"  # read-only sources such as src_shared_base, src_scc and src_vccz


# A large object has operands and instructions by the hundred thousand. Structs are made several times faster
# than frozen dataclasses, and the garbage collector need not look at them.
class Operand(Struct, frozen=True, gc=False):
    kind: Kind
    # What the instruction takes it for: b16, f16, bf16, b32, f32, b64, f64, v2b16, v2f16, v2bf16, v2b32,
    # v2f32, mask (one bit a lane), or raw (a tuple of registers).
    type: str
    dwords: int
    index: int = 0  # the first register
    # A constant or literal as the bits of `type`, after the hardware's expansion of it. For a 16-bit type
    # that is the half that op_sel picks (under SDWA, the whole dword); for a tuple, one element.
    value: int = 0
    special: str = ""  # shared_base, shared_limit, private_base, private_limit, scc, vccz, execz, ...
    neg: bool = False
    abs: bool = False
    sext: bool = False
    high: bool = False  # the upper half of the register, whether `.h` or op_sel says so
    # A constant's source code (128 to 248), or a literal as it stands in the code.
    encoded: int = 0
    # How far past `index` the code puts a scalar tuple. Hardware ignores the low bits that would misalign it.
    misalignment: int = 0

    @property
    def registers(self) -> int:
        """The set of registers that it names, or that a special source such as vccz depends on."""
        if self.kind is Kind.SPECIAL:
            return _SPECIAL_REGISTERS.get(self.special, 0)
        first = _FIRST_BIT.get(self.kind)
        return 0 if first is None else ~(-1 << self.dwords) << first + self.index


_FIRST_BIT = {Kind.SCALAR: 0, Kind.VGPR: VGPR_BIT, Kind.AGPR: AGPR_BIT}
_SPECIAL_REGISTERS = {"scc": 1 << SCC, "vccz": 3 << VCC, "execz": 3 << EXEC, "lds_direct": 1 << M0}


@dataclass(frozen=True, slots=True)
class Syntax:
    """How the printer lays an instruction out. Each item is a role or a field, and perhaps a style."""

    name: str = ""  # the mnemonic with its encoding suffix
    operands: tuple[str, ...] = ()
    modifiers: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Opcode:
    """One row of a family's opcode table."""

    mnemonic: str  # as this family spells it, with no encoding suffix
    operation: str  # the same under every spelling, encoding and family; the key to its semantics
    encoding: str  # sop1, sop2, sopk, sopc, sopp, smem, vop1, vop2, vopc, vop3, vop3p, vopd, ds, flat, ...
    traits: frozenset[str]  # the decoder module lists them
    size: int = 4  # bytes, without any literal
    passes: int = 0  # how long a matrix instruction takes, where LLVM's scheduling model says
    syntax: Syntax = Syntax()
    # Those of the decoder that made it, which an operation's meaning depends on. A made-up opcode has none.
    target: Target | None = None
    wave_size: int = 0


class Instruction(Struct, frozen=True, eq=False, gc=False):
    """Has no address, so that equal bytes share one object."""

    opcode: Opcode
    size: int  # bytes, any literal included
    # Registers and constants by role: vdst, sdst, src0, src1, src2, addr, saddr, data, rsrc, soffset...
    # Operands that a short encoding implies (VCC as sdst or src2, the accumulator as src2) are here too.
    operands: Mapping[str, Operand]
    # Every other field by name, sign-extended where it is signed: offset, imm, clamp, omod, dpp_ctrl, ...
    fields: Mapping[str, int]
    extension: str  # "", "dpp", "dpp8" or "sdwa"
    reads: int  # register sets, implicit ones included
    writes: int
    partner: "Instruction | None" = None  # the second half of a VOPD pair
    # Those of `reads` that are there only because part of a destination keeps its old value.
    merges: int = 0
    # Bits that mean nothing to this instruction but are not as LLVM requires, so no text assembles to it.
    stray: int = 0

    def branch_target(self, address: int) -> int | None:
        """Where this branch or call goes when it is at `address`, unless a register decides that."""
        traits = self.opcode.traits
        if "direct" in traits:
            return address + self.size + 4 * _signed(self.fields["imm"], 16)
        if "pc_relative" in traits and self.operands["src0"].kind in (Kind.CONSTANT, Kind.LITERAL):
            return address + self.size + _signed(self.operands["src0"].value, 64)
        return None


def _signed(value: int, bits: int) -> int:
    return value - (value >> bits - 1 << bits)
