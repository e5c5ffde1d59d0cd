"""Prints instructions in LLVM's syntax, with 16-bit registers as true16 assembly writes them.

An opcode's `Syntax` is turned once into a function for each operand and modifier. The text assembles to the
same bytes, so a literal that would become an inline constant is written lit(...).
"""

from collections.abc import Callable
from functools import cache, lru_cache

from msgspec.structs import replace

from wavetank.isa.constants import (
    FLOAT_NAMES,
    INLINE_CODES,
    INTEGERS,
    INVERSE_TWO_PI,
    float_bits,
    inline_value,
)
from wavetank.isa.instruction import (
    EXEC,
    FLAT_SCRATCH,
    M0,
    TTMP,
    VCC,
    XNACK_MASK,
    Instruction,
    Kind,
    Opcode,
    Operand,
)
from wavetank.isa.modifiers import Printer, immediate_printer, modifier_printer
from wavetank.isa.slots import HALVES, TBA
from wavetank.isa.targets import TARGETS, Target

Part = Callable[[Instruction], str]

_PAIRS = {VCC: "vcc", EXEC: "exec", FLAT_SCRATCH: "flat_scratch", XNACK_MASK: "xnack_mask"}


def _span(prefix: str, first: int, count: int) -> str:
    return f"{prefix}{first}" if count == 1 else f"{prefix}[{first}:{first + count - 1}]"


def register_name(kind: Kind, index: int, dwords: int, target: Target) -> str:
    """Such as v[4:5], s7 or vcc_lo."""
    if kind is not Kind.SCALAR:
        return _span("v" if kind is Kind.VGPR else "a", index, dwords)
    pairs = _PAIRS if target.has("gfx9-insts") else _PAIRS | {TBA: "tba", TBA + 2: "tma"}
    if pair := pairs.get(index & ~1):
        if dwords == 2:
            return pair
        return f"{pair}_hi" if index & 1 else f"{pair}_lo"
    if index == M0:
        return "m0"
    return _span("s", index, dwords) if index < TTMP else _span("ttmp", index - TTMP, dwords)


@cache
def _inlinable(kind: str) -> frozenset[int]:
    """The values that the assembler turns into an inline constant unless they are written lit(...)."""
    values = {inline_value(code, kind, TARGETS["gfx900"]) for code in INLINE_CODES}
    if kind in ("f16", "bf16"):
        return frozenset(value & 0xFFFF for value in values)
    return frozenset(value & 0xFFFFFFFF for value in values) if kind.startswith("v2") else frozenset(values)


def _literal(operand: Operand, kind: str, size: int, mandatory: bool) -> str:
    bits = operand.encoded
    if size == 8:
        if bits >> 32 == 0:
            return f"lit64({bits:#x})"
        return hex(bits >> 32 if kind == "f64" and not bits & 0xFFFFFFFF else bits)
    if mandatory:
        return hex(bits)
    readings = {bits & 0xFFFF} if kind in ("f16", "bf16") else {bits}
    if kind == "f64":
        readings.add(operand.value)
    if not readings.isdisjoint(_inlinable(kind)):
        return f"lit({bits:#x})"
    return hex(bits & 0xFFFF if kind in HALVES else bits)


def _modified(text: str, operand: Operand) -> str:
    if operand.sext:
        return f"sext({text})"
    if operand.abs:
        return f"-|{text}|" if operand.neg else f"|{text}|"
    if operand.neg:
        return f"neg({text})" if text[0] in "-0123456789" else "-" + text
    return text


def _constant(operand: Operand) -> str:
    code = operand.encoded
    if code in INTEGERS:
        return str(INTEGERS[code])
    if code == INVERSE_TWO_PI and (
        operand.type in ("b64", "f64") or operand.value >> 32 == float_bits(code, "d") >> 32
    ):
        return "0.15915494309189532"  # a double needs all its digits
    return FLOAT_NAMES[code]


def _plain(operand: Operand, half: bool, target: Target) -> str:
    if operand.kind is Kind.CONSTANT:
        return _constant(operand)
    if operand.kind is Kind.NULL:
        return "null"
    if operand.kind is Kind.SPECIAL:
        return "src_" + operand.special
    name = register_name(operand.kind, operand.index, operand.dwords, target)
    if half and operand.kind is Kind.VGPR:
        return f"{name}.h" if operand.high else f"{name}.l"
    return name


def _operand_part(role: str, style: str, opcode: Opcode, target: Target) -> Part:
    style, _, literal_type = style.partition(":")

    def show(instruction: Instruction) -> str:
        operand = instruction.operands.get(role)
        if operand is None:
            return "off"
        kind = literal_type or operand.type
        if style == "mix":
            negated, absolute = (
                instruction.fields[name] >> int(role[-1]) & 1 for name in ("neg_lo", "neg_hi")
            )
            operand = replace(operand, neg=bool(negated), abs=bool(absolute))
        if operand.kind is not Kind.LITERAL:
            return _modified(_plain(operand, style == "half", target), operand)
        if style == "plain":
            number = operand.value - (operand.value >> 31 << 32)
            return _modified(str(number) if number in INTEGERS.values() else hex(operand.value), operand)
        return _modified(_literal(operand, kind, instruction.size - opcode.size, style == "literal"), operand)

    return show


def _image_address(instruction: Instruction, target: Target) -> str:
    names = [
        _plain(found, False, target)
        for role, found in instruction.operands.items()
        if role.startswith("addr")
    ]
    return names[0] if len(names) == 1 else f"[{', '.join(names)}]"


def _part(item: str, opcode: Opcode, target: Target) -> Part:
    name, _, style = item.partition(":")
    if name == "addr" and "image" in opcode.traits:
        return lambda instruction: _image_address(instruction, target)
    if name.partition(".")[0] in ("imm", "offset", "attr", "slot", "target"):
        immediate = immediate_printer(item, target)
        return lambda instruction: immediate(instruction.fields)
    return _operand_part(name, style, opcode, target)


@lru_cache(maxsize=1 << 14)
def _printers(opcode: Opcode, target_name: str) -> tuple[list[Part], list[Printer]]:
    target = TARGETS[target_name]
    syntax = opcode.syntax
    # An image's further addresses are printed with its first.
    items = [item for item in syntax.operands if item == "addr" or not item.startswith("addr")]
    modifiers = [modifier_printer(item, opcode.traits, target) for item in syntax.modifiers]
    return [_part(item, opcode, target) for item in items], modifiers


def text_parts(instruction: Instruction, target: Target) -> tuple[list[str], str]:
    """The text of each operand, and that of all the modifiers with a space before each."""
    parts, modifiers = _printers(instruction.opcode, target.name)
    fields = instruction.fields
    words = [" " + word for modifier in modifiers if (word := modifier(fields))]
    return [part(instruction) for part in parts], "".join(words)


def text(instruction: Instruction, target: Target, label: str | None = None) -> str:
    """The instruction as llvm-mc reads it. A direct branch or call goes to `label`, if there is one."""
    opcode = instruction.opcode
    operands, modifiers = text_parts(instruction, target)
    if label and "direct" in opcode.traits:
        operands[-1] = label
    name = f"{opcode.syntax.name} {operands.pop(0)}" if "export" in opcode.traits else opcode.syntax.name
    first = f"{name} {', '.join(operands)}".rstrip() + modifiers
    return f"{first} :: {text(instruction.partner, target)}" if instruction.partner else first
