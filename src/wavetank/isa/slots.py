"""One operand of a table row, and how its bits become an `Operand`.

A row writes it as `role@field:accepts:type/style:flags`, with a leading `-` if the syntax leaves it out.

field    The layout's field, where that is not the role.
accepts  Letters: v VGPR, a AGPR, s scalar register, c inline constant, l literal, d lds_direct.
         Or what the operand always is: vcc, m0, zero, literal.
type     An `Operand.type`; a tuple is raw with its length, such as raw4.
style    How constants expand, where the type does not say (see the constants module).
flags    n, a, x  takes neg, abs, sext            h  op_sel picks the half
         7  bit 7 of the number picks the half    t  is written with .l or .h
         m  op_sel_hi picks 16 or 32 bits         z  is VCC unless the field's top bit is set
         r  a destination that is also an input   k  a destination that keeps part of its value
         w  a source that is also written        p  a literal is written as a plain integer, never lit(...)
         =type  comes last: the assembler takes its literals for this type instead
"""

from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from wavetank.isa.constants import (
    FIRST_VGPR,
    INLINE_CODES,
    LITERAL,
    LITERAL_64,
    ZERO,
    inline_value,
    literal_value,
)
from wavetank.isa.instruction import EXEC, FLAT_SCRATCH, M0, TTMP, VCC, XNACK_MASK, Kind, Operand
from wavetank.isa.layouts import Layout
from wavetank.isa.targets import Target

TBA = TTMP + 12  # gfx8 has twelve trap temporaries, so its tba and tma take the numbers of the other four
HALVES = ("b16", "f16", "bf16")

_PAIRS = ("b64", "f64", "v2b32", "v2f32")
_FIXED = {"vcc": VCC, "zero": ZERO, "literal": LITERAL}
_LITERAL_SIZES = {LITERAL: 4, LITERAL_64: 8}
_MODIFIER_FIELDS = {"n": "neg", "a": "abs", "x": "sext", "h": "op_sel", "m": "op_sel_hi"}  # by flag


class Access(NamedTuple):
    """An operand with the registers that it reads, writes and partly keeps, and its bits that are ignored."""

    operand: Operand
    reads: int
    writes: int
    keeps: int
    stray: int


def _m0_code(target: Target) -> int:
    """gfx11 swapped the codes of M0 and null."""
    return 125 if target.has("gfx11-insts") else 124


def _blank(kind: str, wave_size: int) -> Operand:
    """An operand of this type that names nothing yet."""
    if kind.startswith("raw"):
        return Operand(Kind.NULL, "raw", int(kind.removeprefix("raw")))
    if kind == "mask":
        return Operand(Kind.NULL, kind, wave_size // 32)
    return Operand(Kind.NULL, kind, 2 if kind in _PAIRS else 1)


@cache
def _scalar_registers(target: Target) -> dict[int, tuple[int, int]]:
    """For each source code, the register's number and how many follow on from it, itself included."""
    # Each run: its first code, its first register and its length. A later run overrides an earlier one.
    runs = [(0, 0, 106), (106, VCC, 2), (108, TTMP, 16), (126, EXEC, 2)]
    runs.append((_m0_code(target), M0, 1))
    if not target.has("gfx10-insts"):
        runs += [(102, FLAT_SCRATCH, 2), (104, XNACK_MASK, 2)]
    if not target.has("gfx9-insts"):
        runs += [(108, TBA, 2), (110, TBA + 2, 2), (112, TTMP, 12)]
    return {code + n: (first + n, count - n) for code, first, count in runs for n in range(count)}


@cache
def _special_sources(target: Target) -> dict[int, str]:
    names = {253: "scc"}
    if target.has("aperture-regs"):
        names |= {235: "shared_base", 236: "shared_limit", 237: "private_base", 238: "private_limit"}
    if target.has("globally-addressable-scratch"):
        names |= {230: "flat_scratch_base_lo", 231: "flat_scratch_base_hi"}
    if target.has("gfx10-insts"):
        names[124 if target.has("gfx11-insts") else 125] = "null"
    if not target.has("gfx11-insts"):
        names |= {251: "vccz", 252: "execz"}
        if target.has("gfx9-insts"):
            names[239] = "pops_exiting_wave_id"
        if not target.has("gfx90a-insts"):
            names[254] = "lds_direct"
    return names


class Slot:
    def __init__(self, text: str, layout: Layout, target: Target, wave_size: int) -> None:
        place, self._accepts, kind, flags, *_ = [*text.lstrip("-").split(":"), ""]
        self.flags = flags.partition("=")[0]
        self.role, _, field = place.partition("@")
        field = field or self.role
        kind, _, style = kind.partition("/")
        self._target = target
        self._style = style or kind
        self._sdwa = layout.extension == "sdwa"
        self._blank = _blank(kind, wave_size)
        if kind == "mask":
            self._style = f"b{wave_size}"
        self._fixed = (_FIXED | {"m0": _m0_code(target)}).get(self._accepts)
        self.field = layout.fields[field] if self._fixed is None else None
        if self._fixed is not None:
            self._accepts = "scl"

        # Fields such as neg and op_sel have a bit for each source, then one for the destination.
        position = int(field[-1]) if field[-1].isdigit() else 3
        names = [name for flag, name in _MODIFIER_FIELDS.items() if flag in self.flags]
        if self._accepts.startswith("va"):
            names.append("acc")
        self._bits = {name: 1 << layout.fields[name].bits[: position + 1][-1] for name in names}
        self.mask = sum(self._bits.values()) | (self.field.mask if self.field else 0)
        # By the bits under `mask`, so at most a few thousand of each.
        self.known: dict[int, Access] = {}
        self.plain: dict[int, tuple[Operand, int, int]] = {}  # those that only read and write: nearly all

    def decode(self, word: int) -> Access | None:
        """None if the bits name nothing that the operand may be. A literal still lacks its value."""
        on = {name for name, bit in self._bits.items() if word & bit}
        code = self.field.read(word) if self.field else self._fixed
        assert code is not None
        blank = self._blank
        if on:
            blank = replace(blank, neg="neg" in on, abs="abs" in on, sext="sext" in on, high="op_sel" in on)
        if "z" in self.flags:
            code = code & 127 if code & 128 else VCC
        vector = self._accepts[0] in "va"
        if code >= FIRST_VGPR or (vector and self.field and self.field.mask.bit_count() < 9):
            operand = self._vector(blank, code & 255, "acc" in on) if vector else None
        elif code in INLINE_CODES:
            operand = self._constant(blank, code, "op_sel_hi" in on) if "c" in self._accepts else None
        elif code == LITERAL or (code == LITERAL_64 and self._target.has("64-bit-literals")):
            size = 8 if self._fixed and self._style == "f64" else _LITERAL_SIZES[code]
            operand = replace(blank, kind=Kind.LITERAL, encoded=size) if "l" in self._accepts else None
        else:
            operand = self._scalar(blank, code)
        if operand is None:
            return None
        found = self.known[word & self.mask] = self._access(operand)
        if operand.kind is not Kind.LITERAL and not (found.keeps or found.stray):
            self.plain[word & self.mask] = found.operand, found.reads, found.writes
        return found

    def _access(self, operand: Operand) -> Access:
        registers = operand.registers
        if operand.special in ("vccz", "execz") and self._target.has("gfx10-insts"):
            registers &= registers >> 1  # they test only the low half
        stray = 0
        if operand.misalignment and self.field:
            stray = self.field.place(operand.misalignment) ^ self.field.inverted
        if self.role in ("vdst", "sdst"):
            reads = registers if "r" in self.flags else 0
            keeps = registers if "k" in self.flags else 0
            return Access(operand, reads, registers, keeps, stray)
        writes = registers if "w" in self.flags else 0
        return Access(operand, registers, writes, 0, stray)

    def with_literal(self, operand: Operand, bits: int) -> Operand:
        value = self._selected(operand, literal_value(bits, operand.encoded, self._style, self._target))
        kind = operand.type
        dwords = operand.dwords
        return Operand(Kind.LITERAL, kind, dwords, 0, value, "", operand.neg, operand.abs, False, False, bits)

    def _vector(self, blank: Operand, index: int, accumulator: bool) -> Operand:
        if "7" in self.flags:
            return replace(blank, kind=Kind.VGPR, index=index & 127, high=index > 127)
        return replace(
            blank, kind=Kind.AGPR if accumulator or self._accepts[0] == "a" else Kind.VGPR, index=index
        )

    def _constant(self, blank: Operand, code: int, narrow: bool) -> Operand:
        style = "f32" if "m" in self.flags and not narrow else self._style
        value = self._selected(blank, inline_value(code, style, self._target))
        return replace(blank, kind=Kind.CONSTANT, value=value, high=False, encoded=code)

    def _selected(self, operand: Operand, value: int) -> int:
        """The half of a constant that a 16-bit operand reads. SDWA makes its own choice from the dword."""
        if operand.type not in HALVES or self._sdwa:
            return value
        return (value >> 16 if operand.high else value) & 0xFFFF

    def _scalar(self, blank: Operand, code: int) -> Operand | None:
        special = _special_sources(self._target).get(code)
        if special == "lds_direct":
            allowed = "d" in self._accepts or (self._accepts.startswith("vs") and blank.dwords == 1)
        else:
            allowed = "s" in self._accepts and not (code >= ZERO and self.role == "sdst")
        if not allowed:
            return None
        if special == "null":
            return blank
        if special:
            fits = blank.dwords <= (1 if special.endswith("_hi") else 2)
            return replace(blank, kind=Kind.SPECIAL, special=special) if fits else None
        # A pair starts at an even register, and a longer tuple at a multiple of four.
        over = code % min(4, 1 << (blank.dwords - 1).bit_length())
        index, room = _scalar_registers(self._target).get(code - over, (0, 0))
        return (
            replace(blank, kind=Kind.SCALAR, index=index, misalignment=over) if blank.dwords <= room else None
        )
