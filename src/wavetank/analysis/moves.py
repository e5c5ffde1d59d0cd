"""Which instructions only move values, and which add them, as their definitions show.

An opcode is traced once, with a register of its own for each operand and with no modifiers. That keeps an
addition of zero from passing for a move, and a negated move from passing for arithmetic.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from wavetank.analysis.formulas import OneLane, Register, trace
from wavetank.isa.instruction import Instruction, Kind, Opcode, Operand
from wavetank.lanes import Op, Value

_SOURCES = ("src0", "src1", "src2")
_SPACING = 8  # between the registers that stand for two operands
_DESTINATION = _SPACING * len(_SOURCES)

_moved: dict[Opcode, tuple[str, ...]] = {}


def destination(instruction: Instruction) -> Operand | None:
    """Where its main result goes."""
    return instruction.operands.get("vdst") or instruction.operands.get("sdst")


def moved_sources(instruction: Instruction) -> list[Operand]:
    """If each dword of its result is the same dword of one source or another, those sources.

    Which one it is may depend on a mask or on SCC, and the dword may come from another lane.
    """
    if instruction.opcode not in _moved:
        _moved[instruction.opcode] = _moved_roles(instruction)
    return [instruction.operands[role] for role in _moved[instruction.opcode]]


def adds(instruction: Instruction) -> bool:
    """Whether an addition goes into its results."""
    if instruction.opcode.traits.isdisjoint(("salu", "valu")):
        return False
    return any(map(_has_addition, trace(_generic(instruction)).results.values()))


def _has_addition(value: Value) -> bool:
    return value.op is Op.ADD or any(map(_has_addition, value.args))


def _moved_roles(instruction: Instruction) -> tuple[str, ...]:
    result = destination(instruction)
    if result is None or instruction.opcode.traits.isdisjoint(("salu", "valu")):
        return ()
    results = trace(_generic(instruction)).results
    if results.keys() != set(range(_DESTINATION, _DESTINATION + result.dwords)):
        return ()
    roles = set()
    for register, value in results.items():
        for choice in _choices(value, is_half=result.type == "b16"):
            if not isinstance(choice, Register):
                return ()
            position, dword = divmod(choice.index, _SPACING)
            if position >= len(_SOURCES) or dword != register - _DESTINATION:
                return ()
            roles.add(_SOURCES[position])
    return tuple(sorted(roles))


def _generic(instruction: Instruction) -> Instruction:
    """Scalar registers stand for all operands, since a 16-bit result replaces the whole of one."""
    operands = {}
    for role, operand in instruction.operands.items():
        if role in _SOURCES:
            index = _SPACING * _SOURCES.index(role)
        else:
            index = _DESTINATION if operand is destination(instruction) else _DESTINATION + _SPACING
        operands[role] = Operand(Kind.SCALAR, operand.type, operand.dwords, index)
    fields = dict.fromkeys(instruction.fields, 0)
    return replace(instruction, operands=operands, fields=fields, extension="", writes=-1, partner=None)


def _choices(value: Value, *, is_half: bool) -> Iterator[Value]:
    """The values of which this is one, unchanged."""
    if value.op is Op.SELECT and not _compares(value.args[0]):
        for choice in value.args[1:]:
            yield from _choices(choice, is_half=is_half)
    elif isinstance(value, OneLane) or (is_half and value.op is Op.CONVERT):
        yield from _choices(value.args[0], is_half=is_half)
    else:
        yield value


def _compares(condition: Value) -> bool:
    """Whether a choice is more than a test of a flag or of a mask's bit, as that of a minimum is."""
    return condition.op is not Op.NE or condition.args[1].known != 0
