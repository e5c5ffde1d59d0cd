"""What instructions do to the registers that decide branches, as terms of the registers before them.

The formulas of scalar instructions and of vector comparisons are translated into terms. A result that terms
cannot express is an unknown function of the instruction's sources. All else, such as a load or a result in a
VGPR, is an input that may have any value.
"""

from functools import cache, partial, reduce
from typing import NamedTuple

from wavetank import lanes
from wavetank.analysis.formulas import Aperture, Ballot, Register, formulas
from wavetank.analysis.memo import Memo
from wavetank.analysis.register_sets import EXEC_PAIR, VECTOR_REGISTERS, lowest, members
from wavetank.analysis.terms import SIGN, WORD, Node, Op, Term, invert, make, negate, register, substitute
from wavetank.isa.instruction import SCC, Instruction, Kind, Opcode, Operand
from wavetank.lanes import BOOL, Type, Value, split

PRIVATE_APERTURE = SCC + 1  # stands as a register for the high half of the aperture's base

Results = dict[int, Term]  # by register

_ALL_SCALARS = (1 << PRIVATE_APERTURE) - 1
_PRIVATE_APERTURE_WORDS = {("private_base", 1), ("flat_scratch_base_hi", 0)}
_LARGEST_RESULT = 32  # nodes; a larger term is treated as an unknown function, which is easier on the solver
# gfx1250 tells a private pointer by its xor with the aperture, so such results in VGPRs are followed.
_XORS = frozenset({"v_xor_b32", "v_bitop3_b32"})
_SAME_IN_TERMS = {
    lanes.Op.ADD: Op.ADD,
    lanes.Op.SUB: Op.SUBTRACT,
    lanes.Op.MUL: Op.MULTIPLY,
    lanes.Op.AND: Op.AND,
    lanes.Op.OR: Op.OR,
    lanes.Op.XOR: Op.XOR,
    lanes.Op.SHL: Op.SHIFT_LEFT,
    lanes.Op.SHR: Op.SHIFT_RIGHT,
}
_COMPARISONS = frozenset({lanes.Op.EQ, lanes.Op.NE, lanes.Op.LT, lanes.Op.LE})


class _InexpressibleError(Exception):
    """Terms have no counterpart for some part of a formula."""


class _Translator:
    """Turns the values of one instruction's formula into terms. Narrow values are extended with zeros."""

    def __init__(self, instruction: Instruction) -> None:
        self._instruction = instruction

    def term(self, value: Value) -> Term:
        type = value.type
        if type.is_float or type.bits > 32:
            raise _InexpressibleError
        if value.known is not None:
            return value.known & type.ones
        op = value.op
        args = value.args
        if op is lanes.Op.EXTERNAL:
            return self._external(value)
        if op is lanes.Op.VIEW:
            return self.term(args[0])
        if op is lanes.Op.CONVERT:
            return _converted(self.term(args[0]), args[0].type, type)
        if op is lanes.Op.SELECT:
            return make(Op.SELECT, self.condition(args[0]), self.term(args[1]), self.term(args[2]))
        if op in _COMPARISONS:
            return self._comparison(op, *args)
        if type is BOOL and op is lanes.Op.XOR and args[1].known:
            return negate(self.term(args[0]))
        if op not in _SAME_IN_TERMS or (type.bits < 32 and type is not BOOL):
            raise _InexpressibleError
        first, second = map(self.term, args)
        if op is lanes.Op.SHR and type.signed:
            return _shifted_with_sign(first, second)
        return make(_SAME_IN_TERMS[op], first, second)

    def condition(self, value: Value) -> Term:
        """For where any term that is not zero will do for true."""
        if value.op is lanes.Op.NE and value.args[1].known == 0:
            return self._difference(*value.args)
        return self.term(value)

    def _external(self, value: Value) -> Term:
        if isinstance(value, Register):
            return register(value.index)
        if isinstance(value, Aperture):
            return _special(value.name, value.word)
        if isinstance(value, Ballot):
            return self._ballot(value)
        raise _InexpressibleError

    def _ballot(self, ballot: Ballot) -> Term:
        """A comparison and its opposite share one mask, so that the solver sees how they are related."""
        try:
            holds = self.term(ballot.args[0])
        except _InexpressibleError:
            return _unknown(self._instruction, ballot.word)
        opposite = _negated_comparison(holds)
        if opposite is not None:
            holds = opposite
        if self._instruction.reads & VECTOR_REGISTERS:
            mask = make(Op.LANES, holds, label=(None, ballot.word))
        else:
            mask = make(Op.SELECT, holds, WORD, 0)
        return mask if opposite is None else invert(mask)

    def _difference(self, first: Value, second: Value) -> Term:
        """Zero only if the two are equal."""
        if first.type.bits <= 32:
            return make(Op.XOR, self.term(first), self.term(second))
        return make(Op.OR, *map(self._difference, split(first), split(second)))

    def _comparison(self, op: lanes.Op, first: Value, second: Value) -> Term:
        if op is lanes.Op.NE:
            return negate(self._comparison(lanes.Op.EQ, first, second))
        if op is lanes.Op.LE:
            return negate(self._comparison(lanes.Op.LT, second, first))
        if op is lanes.Op.EQ and first.type.bits == 64:
            return negate(self._difference(first, second))
        terms = self.term(first), self.term(second)
        if op is lanes.Op.EQ:
            return make(Op.EQUAL, *terms)
        # Flipping the sign bits puts signed numbers in unsigned order.
        return make(Op.BELOW, *(make(Op.XOR, term, -first.type.least) for term in terms))


def _converted(term: Term, source: Type, result: Type) -> Term:
    if result.bits < source.bits:
        return make(Op.AND, term, result.ones)
    sign = -source.least  # zero if it has none
    extended = make(Op.SUBTRACT, make(Op.XOR, term, sign), sign)
    return extended if result.bits == 32 else make(Op.AND, extended, result.ones)


def _shifted_with_sign(term: Term, count: Term) -> Term:
    shifted = make(Op.SHIFT_RIGHT, make(Op.XOR, term, SIGN), count)
    return make(Op.SUBTRACT, shifted, make(Op.SHIFT_RIGHT, SIGN, count))


def _negated_comparison(term: Term) -> Node | None:
    """The comparison that a term is the opposite of, if any."""
    if isinstance(term, Node) and term.op is Op.EQUAL and term.args[1] == 0:
        inner = term.args[0]
        if isinstance(inner, Node) and inner.op in (Op.EQUAL, Op.BELOW):
            return inner
    return None


def _special(name: str, word: int) -> Term:
    if (name, word) in _PRIVATE_APERTURE_WORDS:
        return register(PRIVATE_APERTURE)
    return make(Op.UNKNOWN, label=((name, word), 0))


def _words(operand: Operand) -> list[Term]:
    if operand.registers:
        return [register(each) for each in reversed(members(operand.registers))]
    if operand.kind is Kind.SPECIAL:
        return [_special(operand.special, word) for word in range(operand.dwords)]
    return [operand.value >> 32 * word & WORD for word in range(operand.dwords)]


def _unknown(instruction: Instruction, word: int) -> Term:
    """One word of a result that is not modelled. The same operation on the same values gives the same."""
    args: list[Term] = []
    modifiers = []
    for role, operand in instruction.operands.items():
        if role != "sdst":
            args += _words(operand)
            modifiers.append((operand.neg, operand.abs, operand.high))
    if "salu" in instruction.opcode.traits:  # a carry, or a destination that is also read
        args += [each for each in map(register, members(instruction.reads)) if each not in args]
    function = instruction.opcode.operation, tuple(instruction.fields.items()), tuple(modifiers)
    return make(Op.UNKNOWN, *args, label=(function, word))


def _expressible(instruction: Instruction) -> Results:
    """The results that have terms of a modest size."""
    translator = _Translator(instruction)
    found = {}
    for destination, value in formulas[instruction].results.items():
        try:
            term = translator.term(value)
        except _InexpressibleError:
            continue
        if isinstance(term, int) or term.size <= _LARGEST_RESULT:
            found[destination] = term
    return found


def _xor_destinations(instruction: Instruction) -> list[int]:
    """The VGPRs in which it, or its partner, may put the xor of a scalar with something."""
    return [
        lowest(half.operands["vdst"].registers)
        for half in (instruction, instruction.partner)
        if half
        and half.opcode.operation in _XORS
        and half.operands["src0"].kind in (Kind.SCALAR, Kind.SPECIAL)
    ]


def _results(instruction: Instruction) -> Results:
    traits = instruction.opcode.traits
    if instruction.extension or not traits.isdisjoint(("relative", "barrier", "call")):
        return {}
    if "salu" in traits and instruction.writes:
        found = _expressible(instruction)
        if "src0" in instruction.operands:  # without a source, its result is an input
            for word, each in enumerate(members(instruction.writes)):
                if each not in found:
                    found[each] = _unknown(instruction, word)
        return found
    if "compare" in traits:
        return _expressible(instruction)
    if destinations := _xor_destinations(instruction):
        return {
            each: term
            for each, term in _expressible(instruction).items()
            if each in destinations and isinstance(term, Node) and term.op is Op.XOR
        }
    return {}


# Of the registers that an instruction writes, those that are missing here get inputs.
results: Memo[Instruction, Results] = Memo(_results)


def follows(instruction: Instruction) -> bool:
    """Whether it writes a scalar register, or may have a result in a VGPR that is followed."""
    if instruction.writes & _ALL_SCALARS or instruction.opcode.operation in _XORS:
        return True
    return instruction.partner is not None and follows(instruction.partner)


def clobbered(instruction: Instruction) -> int:
    """The registers that an instruction may change, even if M0 moves its destination."""
    if "relative" not in instruction.opcode.traits:
        return instruction.writes
    return _ALL_SCALARS & ~EXEC_PAIR if instruction.writes & _ALL_SCALARS else VECTOR_REGISTERS


@cache
def any_bit(registers: int) -> Term:
    """The condition that a set of registers is not all zero."""
    words: list[Term] = [register(each) for each in members(registers)]
    return reduce(partial(make, Op.OR), words)


def branch_condition(instruction: Instruction) -> Term | None:
    """Under which it branches, or changes the mode. None if it has none, or one that is not expressible."""
    condition = formulas[instruction].condition
    try:
        return None if condition is None else _Translator(instruction).condition(condition)
    except _InexpressibleError:
        return None


class BranchTest(NamedTuple):
    registers: int  # SCC, VCC or EXEC
    taken_if_set: bool  # whether it is taken when they are not all zero, or else when they are


_branch_tests: dict[Opcode, BranchTest | None] = {}


def tested(branch: Instruction) -> BranchTest | None:
    """None for all but the plain conditional branches, whose opcode alone says what they test."""
    opcode = branch.opcode
    if opcode not in _branch_tests:
        is_plain = "conditional" in opcode.traits and not branch.operands
        _branch_tests[opcode] = _branch_test(branch) if is_plain else None
    return _branch_tests[opcode]


def _branch_test(branch: Instruction) -> BranchTest | None:
    condition = branch_condition(branch)
    if not isinstance(condition, Node):  # such as a test of a flag that only a hardware debugger sets
        return None
    zeros = dict.fromkeys(members(condition.registers), 0)
    return BranchTest(condition.registers, substitute(condition, zeros, condition.registers) == 0)
