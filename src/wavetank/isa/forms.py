"""One row of an opcode table, parsed and ready to decode instructions.

A row's columns are: layout and opcode, spelling, operation, operands (see the slots module), modifiers,
fixed bits, implicit registers, traits, and the targets and wave size that it is limited to.

Decoding is mostly look-up. A form remembers its fields, and each slot its operands, by the bits that they
come from. `Form.decode` only combines those, and leaves all that is new or unusual to `_decode_any`.
"""

import re
from collections.abc import Callable
from functools import cache

from wavetank.isa import dpp, sdwa, shapes
from wavetank.isa.immediates import hardware_field
from wavetank.isa.instruction import (
    EXEC,
    FLAT_SCRATCH,
    M0,
    SCC,
    VCC,
    Instruction,
    Kind,
    Opcode,
    Operand,
    Syntax,
)
from wavetank.isa.layouts import Field, Layout
from wavetank.isa.slots import Slot
from wavetank.isa.targets import Target

SUFFIX = re.compile(r"(_e32|_e64)?(_dpp|_sdwa)?$")
# Fields that every instruction with the trait has, even where its encoding lacks them.
_ALWAYS = {
    "valu": ("clamp", "omod"),
    "smem": ("offset",),
    "vmem": ("offset", "lds"),
    "buffer": ("offen", "idxen", "tfe"),
    "ds": ("offset", "gds"),
}
# Fixed bits that only say which operands there are.
_UNREPORTED = re.compile(r"saddr|soffset|has_\w+|sve|acc\w*|src\d|addr\d*|data|second|sampler")
_SDWA_LIMITS = {
    "dst_sel": sdwa.WHOLE_DWORD,
    "src0_sel": sdwa.WHOLE_DWORD,
    "src1_sel": sdwa.WHOLE_DWORD,
    "dst_unused": sdwa.PRESERVE,
}
_SET_REGISTER = ("s_setreg_b32", "s_setreg_imm32_b32")
_FLAT_SCRATCH_LOW = 20  # the hardware register through which gfx10 sets FLAT_SCRATCH
_MAX_KNOWN_FIELDS = 2048


def _with_counts(control: int, least: int = 0) -> set[int]:
    return set(range(control + least, control + 16))


@cache
def _dpp_controls(target: Target, wide: bool) -> set[int]:
    if wide:  # 64-bit operands can only be broadcast along a row
        return _with_counts(dpp.ROW_SHARE)
    valid = {*dpp.QUAD_PERMUTATIONS, dpp.ROW_MIRROR, dpp.ROW_HALF_MIRROR}
    for shift in (dpp.ROW_SHL, dpp.ROW_SHR, dpp.ROW_ROR):
        valid |= _with_counts(shift, least=1)
    if target.has("gfx10-insts"):
        return valid | _with_counts(dpp.ROW_SHARE) | _with_counts(dpp.ROW_XMASK)
    valid |= {dpp.WAVE_SHL, dpp.WAVE_ROL, dpp.WAVE_SHR, dpp.WAVE_ROR, dpp.ROW_BCAST_15, dpp.ROW_BCAST_31}
    return valid | _with_counts(dpp.ROW_SHARE) if target.has("gfx90a-insts") else valid


def _implicit(names: list[str], wave_size: int) -> int:
    lanes = 3 if wave_size == 64 else 1
    sets = {"exec": lanes << EXEC, "exec32": 1 << EXEC, "exec64": 3 << EXEC, "vcc": lanes << VCC}
    sets |= {"scc": 1 << SCC, "m0": 1 << M0, "flat_scratch": 3 << FLAT_SCRATCH}
    return sum(sets[name] for name in names)


def _printed(text: str) -> str:
    """An operand's entry in `Syntax`."""
    place, *rest = text.split(":")
    if len(rest) < 2:
        return text
    flags, _, kind = "".join(rest[2:]).partition("=")
    styles = [style for flag, style in (("p", "plain"), ("t", "half"), ("m", "mix")) if flag in flags]
    if rest[0] == "literal":
        styles.append("literal")
    style = styles[0] if styles else ""
    return f"{place.partition('@')[0]}:{style}:{kind}".rstrip(":")


class Form:
    def __init__(
        self, columns: list[str], layout: Layout, target: Target, wave_size: int, slot: Callable[[str], Slot]
    ) -> None:
        (name,), (operation,), operands, modifiers, fixed, implicit, traits = (
            c.split() for c in columns[1:8]
        )
        self.layout = layout
        self._target = target
        self.op = int(columns[0].split()[1])
        settings = dict(trait.split("=") for trait in traits if "=" in trait)
        shown_operands = tuple(_printed(item) for item in operands if not item.startswith("-"))
        shown_modifiers = tuple(item for item in modifiers if not item.startswith("-"))
        self.opcode = Opcode(
            SUFFIX.sub("", name),
            operation,
            layout.encoding,
            frozenset(trait for trait in traits if "=" not in trait),
            layout.size,
            int(settings.get("passes", 0)),
            Syntax(name, shown_operands, shown_modifiers),
            target,
            wave_size,
        )
        self._address_parts = settings.get("address")
        self._sets_hardware_register = operation in _SET_REGISTER and target.has("gfx10")
        self.slots = [slot(text) for text in operands if text.count(":") > 1]
        self._reads = _implicit([name[1:] for name in implicit if name[0] == "<"], wave_size)
        self._writes = _implicit([name[1:] for name in implicit if name[0] == ">"], wave_size)

        keys = [item.lstrip("-").partition(":")[0] for item in operands + modifiers if item.count(":") < 2]
        keys += [key for key in self._parse_fixed(fixed) if not _UNREPORTED.fullmatch(key)]
        if "nsa" in layout.fields:
            keys.append("nsa")
        self.fields: dict[str, Field] = {}
        self.field_mask = 0
        for key in keys:
            if key != "off":
                self.field_mask |= self.fields.setdefault(key.partition(".")[0], layout.fields[key]).mask
        self._zeros = {name: 0 for trait in self.opcode.traits for name in _ALWAYS.get(trait, ())}
        self._known_fields: dict[int, dict[str, int]] = {}
        self._dpp_controls = (
            _dpp_controls(target, "wide_dpp" in traits) if layout.extension == "dpp" else None
        )
        # Whether its fields decide which operands it has, or how long they are.
        self.reshaped = bool(self._address_parts is not None or "f8f6f4" in traits or "export" in traits)
        special = self.reshaped or layout.extension or self._sets_hardware_register or "nsa" in self.fields
        self._plain = None if special else [(slot.role, slot.mask, slot.plain) for slot in self.slots]

    def _parse_fixed(self, items: list[str]) -> list[str]:
        """Sets the bits that choose this row and those that it ignores. Returns the former's fields."""
        self.mask = self.value = self.unused = self.filler = 0
        names = []
        for item in items:
            key, value = item.split("=")
            if key == "unused":
                unused, _, filler = value.partition("/")  # the filler is what LLVM puts in those bits
                self.unused = int(unused, 16)
                self.filler = int(filler or "0", 16)
                continue
            name, _, part = key.partition("&")
            field = self.layout.fields[name]
            self.mask |= field.place(int(part)) if part else field.mask
            self.value |= field.place(int(value))
            names.append(name)
        return names

    def _read_fields(self, word: int) -> dict[str, int] | None:
        meant = word & ~self.unused | self.filler
        fields = self._zeros | {name: field.read(meant) for name, field in self.fields.items()}
        if self._dpp_controls and fields["dpp_ctrl"] not in self._dpp_controls:
            return None
        if self.layout.extension == "sdwa" and any(
            fields.get(key, 0) > top for key, top in _SDWA_LIMITS.items()
        ):
            return None
        if len(self._known_fields) >= _MAX_KNOWN_FIELDS:
            self._known_fields.clear()
        self._known_fields[word & self.field_mask] = fields
        return fields

    def _reshape(self, operands: dict[str, Operand], fields: dict[str, int], word: int) -> bool:
        traits = self.opcode.traits
        if "export" in traits:
            shapes.select_exports(operands, fields)
            return True
        if self._address_parts is None:
            shapes.size_matrices(operands, fields)
            return True
        shapes.size_image_data(operands, fields, traits, self._target)
        return shapes.size_image_address(
            operands, fields, self._address_parts, word, self.layout, self._target
        )

    def decode(self, word: int, partner: Instruction | None = None) -> Instruction | None:
        """The instruction that starts at the low end of `word`."""
        fields = self._known_fields.get(word & self.field_mask)
        if fields is None and (fields := self._read_fields(word)) is None:
            return None
        if self._plain is None or partner or fields.get("gds"):
            return self._decode_any(word, fields, partner)
        # Most instructions are just operands that have been seen before.
        operands = {}
        reads, writes = self._reads, self._writes
        for role, mask, plain in self._plain:
            if (access := plain.get(word & mask)) is None:
                return self._decode_any(word, fields, None)
            operands[role], read, written = access
            if read:
                reads |= read
            if written:
                writes |= written
        stray = word & self.unused ^ self.filler
        return Instruction(self.opcode, self.layout.size, operands, fields, "", reads, writes, None, 0, stray)

    def _kept_by_extension(self, vdst: Operand, fields: dict[str, int], otherwise: int) -> int:
        """The registers of a destination that keep part of their value under SDWA or DPP."""
        if self.layout.extension == "sdwa":
            return vdst.registers if fields.get("dst_unused") == sdwa.PRESERVE else 0
        if self.layout.extension == "dpp" and not _writes_every_lane(fields):
            return vdst.registers
        return otherwise

    def _decode_any(
        self, word: int, fields: dict[str, int], partner: Instruction | None
    ) -> Instruction | None:
        layout = self.layout
        operands = {}
        reads = writes = keeps = literal_size = 0
        stray = word & self.unused ^ self.filler
        for slot in self.slots:
            access = slot.known.get(word & slot.mask) or slot.decode(word)
            if access is None:
                return None
            operand, read, written, kept, ignored = access
            if operand.kind is Kind.LITERAL:
                # All share one literal, and only a 32-bit encoding can have a 64-bit one.
                if literal_size not in (0, operand.encoded) or (operand.encoded == 8 and layout.size > 4):
                    return None
                literal_size = operand.encoded
                operand = slot.with_literal(operand, word >> layout.size * 8 & ~(-1 << literal_size * 8))
            operands[slot.role] = operand
            reads |= read
            writes |= written
            keeps |= kept
            stray |= ignored

        if self.reshaped:
            if not self._reshape(operands, fields, word):
                return None
            reads, writes = _reads_and_writes(operands)
        if layout.extension and "vdst" in operands:
            keeps = self._kept_by_extension(operands["vdst"], fields, keeps)
        reads |= self._reads
        writes |= self._writes
        if fields.get("gds"):
            reads |= 1 << M0
        if self._sets_hardware_register:
            writes |= _flat_scratch_written(fields["imm"])
        size = layout.size + literal_size + 4 * fields.get("nsa", 0)
        if partner:
            reads = reads | partner.reads
            writes = writes | partner.writes
            size = max(size, partner.size)
            stray |= partner.stray
        merges = keeps & ~reads
        return Instruction(
            self.opcode,
            size,
            operands,
            fields,
            layout.extension,
            reads | keeps,
            writes,
            partner,
            merges,
            stray,
        )


def _reads_and_writes(operands: dict[str, Operand]) -> tuple[int, int]:
    reads = writes = 0
    for role, operand in operands.items():
        if role == "vdst":
            writes |= operand.registers
        else:
            reads |= operand.registers
    return reads, writes


def _flat_scratch_written(immediate: int) -> int:
    half = hardware_field(immediate).register - _FLAT_SCRATCH_LOW
    return 1 << FLAT_SCRATCH + half if half in (0, 1) else 0


def _writes_every_lane(fields: dict[str, int]) -> bool:
    return fields["row_mask"] == fields["bank_mask"] == dpp.EVERY and fields["bound_ctrl"] == 1
