"""Encodes the few instructions that repairs add, from the decoder's own tables."""

import re
from functools import cache
from typing import NamedTuple

from wavetank.isa import printer
from wavetank.isa.decoder import decoder
from wavetank.isa.immediates import dependency_count_fields, wait_count_fields
from wavetank.isa.instruction import Instruction
from wavetank.isa.layouts import layouts
from wavetank.isa.tables import table_lines
from wavetank.isa.targets import Target
from wavetank.repair.changes import RefusedError

# As operands.
_ZERO = 128
_V0 = 256
_NULL = 125
_NULL_FROM_GFX11 = 124

_ENCODINGS = ("sopp", "sopk", "sop1", "vop1")


class Word(NamedTuple):
    """An instruction of one dword."""

    text: str
    data: bytes
    instruction: Instruction


@cache
def _opcodes(family: str) -> dict[str, tuple[str, int]]:
    """By mnemonic, the layout and the opcode's number."""
    found: dict[str, tuple[str, int]] = {}
    for line in table_lines(family):
        layout, number, _, name = line.split(" ", 4)[:4]
        if layout in _ENCODINGS:
            found.setdefault(name.removesuffix("_e32"), (layout, int(number)))
    return found


def _immediate(mnemonic: str, operands: str, target: Target) -> int:
    """From a plain number, or from counts such as vmcnt(0). A counter that is not named is not waited for."""
    counts = re.findall(r"(?:depctr_)?(\w+)\((\d+)\)", operands)
    if not counts:
        return int(operands.rpartition(",")[2], 0)
    fields = wait_count_fields(target) if mnemonic == "s_waitcnt" else dependency_count_fields(target)
    value = sum(field.mask for field in fields.values())
    for name, count in counts:
        value = value & ~fields[name].mask | fields[name].place(int(count))
    return value


@cache
def assemble(text: str, target: Target) -> Word:
    """A line from `Counters.assembly` or `Cure.assembly`."""
    mnemonic, _, operands = text.partition(" ")
    name, number = _opcodes(target.family)[mnemonic]
    layout = layouts(target.family)[name]
    values = {"op": number}
    if operands.startswith("null"):
        values["sdst"] = _NULL_FROM_GFX11 if target.has("gfx11-insts") else _NULL
    if name in ("sopp", "sopk"):
        values["imm"] = _immediate(mnemonic, operands, target)
    elif operands in ("null, 0", "v0, v0"):
        values["src0"] = _V0 if name == "vop1" else _ZERO
    elif operands:
        raise RefusedError(f"wavetank cannot encode `{text}`")
    word = int(layout.leading, 2) << (32 - len(layout.leading))
    word |= sum(layout.fields[key].place(value) for key, value in values.items())
    return _decoded(word.to_bytes(4, "little"), target)._replace(text=text)


def with_immediate(data: bytes, value: int, target: Target) -> Word:
    """A scalar instruction with another value in its low 16 bits."""
    return _decoded(value.to_bytes(2, "little") + data[2:4], target)


def _decoded(data: bytes, target: Target) -> Word:
    instruction = decoder(target).decode(data)
    if instruction is None:
        raise RefusedError(f"{data[::-1].hex()} is no instruction on {target.name}")
    return Word(printer.text(instruction, target), data, instruction)
