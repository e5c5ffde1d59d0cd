"""What instructions do to the registers that decide branches, as terms of the registers before them.

Integer and mask arithmetic is exact. Any other scalar operation or vector comparison is an unknown function
of its sources. All else, such as a load or a result in a VGPR, is an input that may have any value.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce

from wavetank.analysis.memo import Memo
from wavetank.analysis.terms import SIGN, WORD, Op, Term, invert, make, members, negate, register, truth
from wavetank.isa.instruction import EXEC, SCALARS, SCC, VCC, Instruction, Kind, Operand

PRIVATE_APERTURE = SCC + 1  # stands as a register for the high half of the aperture's base

Results = dict[int, Term]  # by register
_Binary = Callable[[Term, Term], Term]
_Rule = Callable[[Instruction], Results]

_ALL_SCALARS = ~(-1 << PRIVATE_APERTURE)
_APERTURE_WORDS = {("private_base", 1), ("flat_scratch_base_hi", 0)}
_XOR_TABLE = 0x14  # of v_dual_bitop2_b32

_and, _or, _xor, _add = (partial(make, op) for op in (Op.AND, Op.OR, Op.XOR, Op.ADD))
_equal, _below = partial(make, Op.EQUAL), partial(make, Op.BELOW)

_BITWISE: dict[str, _Binary] = {
    "and": _and,
    "or": _or,
    "xor": _xor,
    "andn1": lambda a, b: _and(invert(a), b),
    "andn2": lambda a, b: _and(a, invert(b)),
    "orn1": lambda a, b: _or(invert(a), b),
    "orn2": lambda a, b: _or(a, invert(b)),
    "nand": lambda a, b: invert(_and(a, b)),
    "nor": lambda a, b: invert(_or(a, b)),
    "xnor": lambda a, b: invert(_xor(a, b)),
}
# Each relation as a plainer one, whether its operands are swapped for that, and whether it is the opposite.
_RELATIONS = {
    "eq": (_equal, False, False),
    "lg": (_equal, False, True),
    "ne": (_equal, False, True),
    "lt": (_below, False, False),
    "ge": (_below, False, True),
    "gt": (_below, True, False),
    "le": (_below, True, True),
}
# The register that each branch tests, and whether it is taken when that is not zero.
_BRANCHES = {
    "s_cbranch_scc0": (SCC, False),
    "s_cbranch_scc1": (SCC, True),
    "s_cbranch_vccz": (VCC, False),
    "s_cbranch_vccnz": (VCC, True),
    "s_cbranch_execz": (EXEC, False),
    "s_cbranch_execnz": (EXEC, True),
}


@cache
def any_bit(registers: int) -> Term:
    """The condition that a set of registers is not all zero."""
    words: list[Term] = [register(each) for each in members(registers)]
    return reduce(_or, words)


def tested(branch: Instruction) -> tuple[int, bool] | None:
    """The registers that a branch tests, and whether it is taken when they are not all zero."""
    if branch.opcode.operation not in _BRANCHES:
        return None
    first, when_set = _BRANCHES[branch.opcode.operation]
    return branch.reads & 3 << first, when_set


def bit_is_set(instruction: Instruction) -> Term:
    """Whether the bit of the first source that the second one numbers is set."""
    return _and(make(Op.SHIFT_RIGHT, _source(instruction, 0), _source(instruction, 1)), 1)


def clobbered(instruction: Instruction) -> int:
    """The registers that an instruction may change, even if M0 moves its destination."""
    if "relative" not in instruction.opcode.traits:
        return instruction.writes
    return _ALL_SCALARS & ~(3 << EXEC) if instruction.writes & _ALL_SCALARS else -1 << SCALARS


def _word(operand: Operand, part: int = 0) -> Term:
    if operand.kind in (Kind.CONSTANT, Kind.LITERAL, Kind.NULL):
        return operand.value >> 32 * part & WORD
    if operand.kind is not Kind.SPECIAL:
        return register(members(operand.registers)[-1] + part)
    if (operand.special, part) in _APERTURE_WORDS:
        return register(PRIVATE_APERTURE)
    if operand.special == "scc" and not part:
        return register(SCC)
    return make(Op.UNKNOWN, *map(register, members(operand.registers)), label=((operand.special, part), 0))


def _words(operand: Operand) -> list[Term]:
    return [_word(operand, part) for part in range(operand.dwords)]


def _source(instruction: Instruction, position: int, *, signed: bool = True) -> Term:
    """A 32-bit source. SOPK has an immediate in place of its last."""
    if operand := instruction.operands.get(f"src{position}"):
        return _word(operand)
    number = instruction.fields["imm"] & 0xFFFF
    return (number ^ 0x8000) - 0x8000 & WORD if signed else number


def _result(instruction: Instruction, words: Sequence[Term]) -> Results:
    destination = instruction.operands.get("sdst")
    if destination is None or destination.kind is not Kind.SCALAR:
        return {}
    return dict(enumerate(words, destination.index))


def _with_flag(instruction: Instruction, words: Sequence[Term]) -> Results:
    return _result(instruction, words) | {SCC: truth(reduce(_or, words))}


def _moved(instruction: Instruction) -> list[Term]:
    source = instruction.operands.get("src0")
    return _words(source) if source else [_source(instruction, 0)]


def _select(instruction: Instruction) -> Results:
    """s_cselect, or s_cmov, whose second choice is what was there."""
    otherwise = _words(instruction.operands.get("src1") or instruction.operands["sdst"])
    choices = zip(_moved(instruction), otherwise, strict=True)
    return _result(instruction, [make(Op.SELECT, register(SCC), *pair) for pair in choices])


def _bitwise(combine: _Binary, instruction: Instruction) -> Results:
    first, second = _words(instruction.operands["src0"]), _words(instruction.operands["src1"])
    return _with_flag(instruction, list(map(combine, first, second)))


def _save_exec(combine: _Binary, instruction: Instruction) -> Results:
    source = _words(instruction.operands["src0"])
    old = [register(EXEC + part) for part in range(len(source))]
    new = list(map(combine, source, old))
    return _result(instruction, old) | dict(enumerate(new, EXEC)) | {SCC: truth(reduce(_or, new))}


def _shift(op: Op, instruction: Instruction) -> Results:
    return _with_flag(instruction, [make(op, _source(instruction, 0), _source(instruction, 1))])


def _shift_signed(instruction: Instruction) -> Results:
    value, count = _source(instruction, 0), _source(instruction, 1)
    shifted = make(Op.SHIFT_RIGHT, _xor(value, SIGN), count)
    return _with_flag(instruction, [make(Op.SUBTRACT, shifted, make(Op.SHIFT_RIGHT, SIGN, count))])


def _bit_field(instruction: Instruction) -> Results:
    control = _source(instruction, 1)
    if not isinstance(control, int):
        return {}
    mask = ~(-1 << (control >> 16 & 127)) & WORD
    return _with_flag(instruction, [_and(make(Op.SHIFT_RIGHT, _source(instruction, 0), control & 31), mask)])


def _arithmetic(op: Op, instruction: Instruction) -> Results:
    """The overflow flag of the signed forms stays unknown."""
    return _result(instruction, [make(op, _source(instruction, 0), _source(instruction, 1))])


def _add_unsigned(instruction: Instruction) -> Results:
    first = _source(instruction, 0)
    total = _add(first, _source(instruction, 1))
    return _result(instruction, [total]) | {SCC: _below(total, first)}


def _subtract_unsigned(instruction: Instruction) -> Results:
    borrow = _below(_source(instruction, 0), _source(instruction, 1))
    return _arithmetic(Op.SUBTRACT, instruction) | {SCC: borrow}


def _add_with_carry(instruction: Instruction) -> Results:
    first, carry = _source(instruction, 0), truth(register(SCC))
    total = _add(_add(first, _source(instruction, 1)), carry)
    wrapped = make(Op.SELECT, carry, negate(_below(first, total)), _below(total, first))
    return _result(instruction, [total]) | {SCC: wrapped}


def _subtract_with_borrow(instruction: Instruction) -> Results:
    first, second, borrow = _source(instruction, 0), _source(instruction, 1), truth(register(SCC))
    difference = make(Op.SUBTRACT, make(Op.SUBTRACT, first, second), borrow)
    wrapped = make(Op.SELECT, borrow, negate(_below(second, first)), _below(first, second))
    return _result(instruction, [difference]) | {SCC: wrapped}


def _relation(name: str, signed: bool, instruction: Instruction) -> tuple[Term, bool]:
    """An equality or a less-than, and whether the instruction tests for its opposite."""
    relate, swapped, opposite = _RELATIONS[name]
    sources = [_source(instruction, position, signed=signed) for position in (0, 1)]
    if signed and relate is _below:
        sources = [_xor(source, SIGN) for source in sources]
    return relate(*(reversed(sources) if swapped else sources)), opposite


def _compare(name: str, signed: bool, instruction: Instruction) -> Results:
    holds, opposite = _relation(name, signed, instruction)
    return {SCC: negate(holds) if opposite else holds}


def _extreme(name: str, signed: bool, instruction: Instruction) -> Results:
    first_wins = _compare(name, signed, instruction)[SCC]
    chosen = make(Op.SELECT, first_wins, _source(instruction, 0), _source(instruction, 1))
    return _result(instruction, [chosen])


def _pairs_differ(instruction: Instruction) -> Term:
    first, second = _words(instruction.operands["src0"]), _words(instruction.operands["src1"])
    return reduce(_or, map(_xor, first, second))


def _lane_mask(instruction: Instruction, lanes: Callable[[int], Term]) -> Results:
    """A vector comparison's results, given each word of its mask. Lanes that are off get 0."""
    destination = instruction.operands.get("sdst")
    width = destination.dwords if destination else (instruction.writes >> EXEC & 3).bit_count()
    words = [_and(register(EXEC + part), lanes(part)) for part in range(width)]
    results = _result(instruction, words)
    return results | dict(enumerate(words, EXEC)) if instruction.writes >> EXEC & 1 else results


def _compare_lanes(name: str, signed: bool, instruction: Instruction) -> Results:
    holds, opposite = _relation(name, signed, instruction)
    uniform = not instruction.reads >> SCALARS

    def lanes(part: int) -> Term:
        mask = make(Op.SELECT, holds, WORD, 0) if uniform else make(Op.LANES, holds, label=(None, part))
        return invert(mask) if opposite else mask

    return _lane_mask(instruction, lanes)


def _xor_with_aperture(instruction: Instruction) -> Results:
    """The one result in a VGPR that is followed, since gfx1250 tells private pointers that way."""
    if instruction.fields.get("bitop3", _XOR_TABLE) != _XOR_TABLE:
        return {}
    value = _xor(_source(instruction, 0), _source(instruction, 1))
    scalar = instruction.operands["src0"].kind in (Kind.SCALAR, Kind.SPECIAL)
    two_sources = instruction.opcode.encoding == "vopd" or "src2" not in instruction.operands
    return {members(instruction.operands["vdst"].registers)[0]: value} if scalar and two_sources else {}


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("s_mov_b32", "s_mov_b64", "s_movk_i32"), lambda each: _result(each, _moved(each))),
    **dict.fromkeys(("s_cselect_b32", "s_cselect_b64", "s_cmov_b32", "s_cmov_b64", "s_cmovk_i32"), _select),
    **dict.fromkeys(("s_not_b32", "s_not_b64"), lambda each: _with_flag(each, [*map(invert, _moved(each))])),
    **dict.fromkeys(("s_add_i32", "s_addk_i32"), partial(_arithmetic, Op.ADD)),
    **dict.fromkeys(("s_mul_i32", "s_mulk_i32"), partial(_arithmetic, Op.MULTIPLY)),
    **dict.fromkeys(("v_xor_b32", "v_bitop3_b32"), _xor_with_aperture),
    "s_sub_i32": partial(_arithmetic, Op.SUBTRACT),
    "s_add_u32": _add_unsigned,
    "s_sub_u32": _subtract_unsigned,
    "s_addc_u32": _add_with_carry,
    "s_subb_u32": _subtract_with_borrow,
    "s_lshl_b32": partial(_shift, Op.SHIFT_LEFT),
    "s_lshr_b32": partial(_shift, Op.SHIFT_RIGHT),
    "s_ashr_i32": _shift_signed,
    "s_bfe_u32": _bit_field,
    "s_min_u32": partial(_extreme, "lt", False),
    "s_min_i32": partial(_extreme, "lt", True),
    "s_max_u32": partial(_extreme, "gt", False),
    "s_max_i32": partial(_extreme, "gt", True),
    "s_bitcmp0_b32": lambda each: {SCC: negate(bit_is_set(each))},
    "s_bitcmp1_b32": lambda each: {SCC: bit_is_set(each)},
    "s_cmp_eq_u64": lambda each: {SCC: negate(_pairs_differ(each))},
    "s_cmp_lg_u64": lambda each: {SCC: truth(_pairs_differ(each))},
}
for _name, _combine in _BITWISE.items():
    for _bits in (32, 64):
        _RULES[f"s_{_name}_b{_bits}"] = partial(_bitwise, _combine)
        _RULES[f"s_{_name}_saveexec_b{_bits}"] = partial(_save_exec, _combine)
for _name in _RELATIONS:
    for _type, _signed in (("i32", True), ("u32", False)):
        for _form in ("s_cmp", "s_cmpk"):
            _RULES[f"{_form}_{_name}_{_type}"] = partial(_compare, _name, _signed)
        for _form in ("v_cmp", "v_cmpx"):
            _RULES[f"{_form}_{_name}_{_type}"] = partial(_compare_lanes, _name, _signed)


def _unknown(instruction: Instruction, part: int) -> Term:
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
    return make(Op.UNKNOWN, *args, label=(function, part))


def _results(instruction: Instruction) -> Results:
    traits = instruction.opcode.traits
    if instruction.extension or "relative" in traits:
        return {}
    rule = _RULES.get(instruction.opcode.operation)
    found = rule(instruction) if rule else {}
    if instruction.partner:
        return found | _results(instruction.partner)
    if traits >= {"valu", "compare"}:
        return found or _lane_mask(instruction, partial(_unknown, instruction))
    if "salu" in traits and "src0" in instruction.operands and traits.isdisjoint(("barrier", "call")):
        written = members(instruction.writes)
        return {each: _unknown(instruction, part) for part, each in enumerate(written)} | found
    return found


# Of the registers that an instruction writes, those that are missing here get inputs.
results: Memo[Instruction, Results] = Memo(_results)


def follows(instruction: Instruction) -> bool:
    """Whether it writes a scalar register, or has a result in a VGPR that is followed."""
    if instruction.writes & _ALL_SCALARS or instruction.opcode.operation in _RULES:
        return True
    return instruction.partner is not None and follows(instruction.partner)
