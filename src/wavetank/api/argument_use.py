"""What a kernel's code does with its arguments, for when nothing states their types.

One pass follows each dword of the kernarg block from its load, through copies, to the instructions that use
it. What a pointer points to is followed from its loads in the same way. A value that goes to memory or into
a call is lost from sight, and noted as such.
"""

from collections import defaultdict
from collections.abc import Collection
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from wavetank.analysis import Block, Constants, Exit, Graph
from wavetank.analysis.formulas import OneLane, Register, formulas
from wavetank.analysis.moves import destination, moved_sources
from wavetank.analysis.register_sets import members
from wavetank.api.type_names import BFLOAT, DOUBLE, FLOAT, HALF
from wavetank.api.usage import Use
from wavetank.checks.abi.arguments import kernarg_load
from wavetank.checks.screening import visit_once
from wavetank.isa.instruction import VGPR_BIT, Instruction, Kind, Operand
from wavetank.lanes import Constant
from wavetank.objects.registers import entry_registers

# These sets describe compilers' habits, which the definitions of the instructions cannot tell.

# Compilers do these to floats too: to change a sign, or to pack and unpack halves.
_SETS_ONE_BIT = frozenset({"s_bitset0_b32", "s_bitset1_b32"})
_SHIFTS = frozenset({"s_lshl_b32", "s_lshr_b32", "v_lshlrev_b32", "v_lshrrev_b32", "v_lshl_or_b32"})
_BITWISE = frozenset(
    {"s_and_b32", "s_or_b32", "s_xor_b32", "v_and_b32", "v_or_b32", "v_xor_b32", "v_and_b16", "v_xor_b16"}
    | {"s_pack_ll_b32_b16", "s_pack_hh_b32_b16", "s_pack_lh_b32_b16", "s_pack_hl_b32_b16"}
    | {"v_bfi_b32", "v_perm_b32"}
)
# Their constant is the number of a bit, so it says nothing about floats.
_TESTS_ONE_BIT = frozenset({"s_bitcmp0_b32", "s_bitcmp1_b32", "s_bitcmp0_b64", "s_bitcmp1_b64"})
# How compilers add an offset to a pointer.
_ADDITIONS = frozenset(
    {
        "s_add_u32",
        "s_add_u64",
        "v_add_co_u32",
        "v_add_u64",
        "v_lshl_add_u64",
        "v_mad_u64_u32",
        "v_mad_i64_i32",
    }
)
# Sums and comparisons are done to the bits of floats in memory, to round or sort them. These are not.
_CONVERSIONS = frozenset(
    {"s_cvt_f32_i32", "s_cvt_f32_u32", "v_cvt_f32_i32", "v_cvt_f32_u32", "v_cvt_f64_i32", "v_cvt_f64_u32"}
)
_FLOAT_OPERANDS = {"f16": HALF, "v2f16": HALF, "bf16": BFLOAT, "v2bf16": BFLOAT}
_FLOAT_OPERANDS |= {"f32": FLOAT, "v2f32": FLOAT, "f64": DOUBLE}
_SOURCES = ("src0", "src1", "src2")
_SMALLEST_NORMAL = 1 << 23  # the bits of a float
_SIGN_BIT = 31
_HALF_BITS = 16
_HALF_MAGNITUDE = 0x7FFF  # the smallest mask that keeps a whole float but for its sign
_CALL_ARGUMENTS = range(VGPR_BIT, VGPR_BIT + 31)  # v0 to v30


class _Form(Enum):
    WHOLE = "the argument's dword"
    ALTERED = "some of its bits"
    ADDRESS = "an address that is counted from it"
    LOADED = "what it points to"


class _Origin(NamedTuple):
    offset: int
    form: _Form = _Form.WHOLE
    on_every_path: bool = True  # where paths meet, a register may hold a leftover that nothing depends on


# A register, by its bit in a register set; or a VGPR and a lane, where compilers spill scalars.
_Place = int | tuple[int, int]
_Origins = dict[_Place, frozenset[_Origin]]
_NONE: frozenset[_Origin] = frozenset()


class _State(NamedTuple):
    constants: Constants  # which tell the loads from the kernarg block
    origins: _Origins


class Uses:
    """`values` and `elements` are by kernarg offset. `pointers` has the offsets of the pointers."""

    def __init__(self, graph: Graph, pointers: Collection[int]) -> None:
        self.values: defaultdict[int, Use] = defaultdict(Use)
        self.elements: defaultdict[int, Use] = defaultdict(Use)
        self._graph = graph
        self._pointers = pointers
        if graph.entry:
            visit_once(graph.root, _State(graph.entry_constants(), self._preloaded()), self._flow, _join)

    @cached_property
    def computes_floats(self) -> bool:
        instructions = (each for function in self._graph.functions for each in function.distinct)
        return any(
            operand.type in _FLOAT_OPERANDS for each in instructions for operand in each.operands.values()
        )

    def _preloaded(self) -> _Origins:
        kernel = self._graph.kernel
        skipped = kernel.descriptor["user_sgpr_kernarg_preload_offset"]
        return {
            register.first + n: frozenset([_Origin(4 * (skipped + n))])
            for register in entry_registers(kernel)
            if register.name == "kernarg_preload"
            for n in range(register.dwords)
        }

    def _flow(self, block: Block, state: _State) -> list[tuple[Block, _State]]:
        constants = state.constants.copy()
        origins = state.origins.copy()
        held = _registers(origins)
        for address, instruction in block:
            made = _kernarg_dwords(instruction, constants) if instruction.reads & constants.known else {}
            if not made and instruction.reads & held:
                for half in filter(None, (instruction, instruction.partner)):
                    made |= self._follow(half, origins)
            if made or instruction.writes & held:
                for register in members(instruction.writes & held):
                    origins.pop(register, None)
                origins |= {place: found for place, found in made.items() if found}
                held = _registers(origins)
            if (instruction.reads | instruction.writes) & constants.known:
                constants.step(address, instruction)
        if block.exit is Exit.CALL:
            for register in _CALL_ARGUMENTS:
                for origin in origins.pop(register, _NONE):
                    self._use(origin).lost = True
        goes_on = origins or constants.known
        return [(successor, _State(constants, origins)) for successor in block.successors if goes_on]

    def _use(self, origin: _Origin) -> Use:
        return (self.elements if origin.form is _Form.LOADED else self.values)[origin.offset]

    def _follow(self, instruction: Instruction, origins: _Origins) -> _Origins:
        """Notes what an instruction tells, and gives the origins of its results."""
        if not instruction.opcode.traits.isdisjoint(("smem", "vmem", "ds")):
            return self._access(instruction, origins)
        if (moved := _move(instruction, origins)) is not None:
            return moved
        operation = instruction.opcode.operation
        sources = [
            each for role in _SOURCES if (each := instruction.operands.get(role)) and each.type != "mask"
        ]
        results = _dwords(destination(instruction))
        read = _NONE.union(*(_held(source, origins) for source in sources))
        if operation == "v_pk_mov_b32":  # it may put a dword of either source in either place
            return dict.fromkeys(results, read)
        if _keeps_floats(operation, sources):
            altered = {each._replace(form=_Form.ALTERED) for each in read if each.form is not _Form.LOADED}
            return dict.fromkeys(results, frozenset(altered))
        if not _may_test_a_float(instruction, sources):
            for position, source in enumerate(sources):
                self._computes(instruction, position, source, origins)
        return {results[0]: self._addresses(read)} if operation in _ADDITIONS and results else {}

    def _computes(self, instruction: Instruction, position: int, source: Operand, origins: _Origins) -> None:
        """Notes the type that an instruction takes one of its sources for."""
        type = _FLOAT_OPERANDS.get(source.type)
        if "mix" in instruction.opcode.traits:
            type = HALF if instruction.fields.get("op_sel_hi", 0) >> position & 1 else FLOAT
        read = _held(source, origins)
        if source.type == "v2f32" and _has(source, 1):  # op_sel may leave the other dword unused
            read = origins.get(_dwords(source)[1 if source.high else 0], _NONE)
        elif source.type == "b64" and _has(source, 1):  # 32-bit sums are done with leftovers in the upper one
            read = origins.get(_dwords(source)[0], _NONE)
        for origin in read:
            use = self._use(origin)
            if type is None:
                use.integer = True
                use.surely_integer |= origin.on_every_path
                use.converted |= instruction.opcode.operation in _CONVERSIONS
            elif origin.form is _Form.ALTERED:
                use.altered_floats.add(type)
            else:
                use.floats.add(type)

    def _addresses(self, read: frozenset[_Origin]) -> frozenset[_Origin]:
        pointers = (each for each in read if each.offset in self._pointers and each.form is not _Form.LOADED)
        return frozenset(_Origin(each.offset, _Form.ADDRESS) for each in pointers)

    def _access(self, instruction: Instruction, origins: _Origins) -> _Origins:
        """`_follow`, for a memory instruction."""
        operands = instruction.operands
        parts = (operands[role] for role in ("addr", "saddr", "rsrc", "soffset") if role in operands)
        address = _NONE.union(*(_held(part, origins) for part in parts))
        for origin in address:
            self._use(origin).integer = True
        pointers = {origin.offset for origin in self._addresses(address)}
        for data in (operands[role] for role in ("data", "data1") if role in operands):
            for origin in _held(data, origins):
                use = self._use(origin)
                use.stored_through |= pointers
                use.lost |= not pointers
        if len(pointers) != 1 or "format" in instruction.opcode.traits:
            return {}
        loaded = frozenset([_Origin(pointers.pop(), _Form.LOADED)])
        return dict.fromkeys(_dwords(destination(instruction)), loaded)


def _move(instruction: Instruction, origins: _Origins) -> _Origins | None:
    """The origins of the results, if it only moves values."""
    if instruction.opcode.traits >= {"valu", "cross_lane"}:
        formula = formulas[instruction]
        if spill := formula.lane_write:
            lane = spill.lane.known
            source = instruction.operands["src0"]
            return {} if lane is None else {(spill.register, lane): _held(source, origins)}
        for result, value in formula.results.items():
            match value:
                case OneLane(args=(Register(index=register), Constant(pattern=lane))):
                    if spilled := origins.get((register, lane)):
                        return {result: spilled}
    sources = moved_sources(instruction)
    if not sources:
        return None
    moved: _Origins = {}
    for dword, result in enumerate(_dwords(destination(instruction))):
        registers = [_dwords(source)[dword] for source in sources if _has(source, dword)]
        moved[result] = _NONE.union(*(origins.get(register, _NONE) for register in registers))
    return moved


def _join(first: _State, second: _State) -> _State:
    origins: _Origins = {}
    for place in first.origins.keys() | second.origins.keys():
        one = first.origins.get(place, _NONE)
        other = second.origins.get(place, _NONE)
        origins[place] = one & other | {origin._replace(on_every_path=False) for origin in one ^ other}
    return _State(first.constants.join(second.constants), origins)


def _kernarg_dwords(instruction: Instruction, constants: Constants) -> _Origins:
    """What a load from the kernarg block gives."""
    operands = instruction.operands
    traits = instruction.opcode.traits
    if "smem" in traits and (load := kernarg_load(instruction, constants)):
        offset, _ = load
        result = operands["sdst"]
    elif "global" in traits and "saddr" in operands and "vdst" in operands:
        # Scalar loads take whole dwords, so compilers fetch some 16-bit arguments this way.
        base = constants.pointer(operands["saddr"])
        if base is None or base.base != "kernarg_segment_ptr":
            return {}
        offset = base.offset + instruction.fields.get("offset", 0) & ~3
        result = operands["vdst"]
    else:
        return {}
    return {register: frozenset([_Origin(offset + 4 * n)]) for n, register in enumerate(_dwords(result))}


def _registers(origins: _Origins) -> int:
    return sum({1 << (place if isinstance(place, int) else place[0]) for place in origins})


def _dwords(operand: Operand | None) -> range:
    """Its registers, by their bits in a register set."""
    if operand is None or operand.kind not in (Kind.SCALAR, Kind.VGPR, Kind.AGPR):
        return range(0)
    end = operand.registers.bit_length()
    return range(end - operand.dwords, end)


def _has(operand: Operand, dword: int) -> bool:
    return dword < len(_dwords(operand))


def _held(operand: Operand, origins: _Origins) -> frozenset[_Origin]:
    return _NONE.union(*(origins.get(register, _NONE) for register in _dwords(operand)))


def _constants(sources: list[Operand]) -> list[int]:
    return [source.value for source in sources if source.kind in (Kind.CONSTANT, Kind.LITERAL)]


def _keeps_floats(operation: str, sources: list[Operand]) -> bool:
    """Whether a compiler might do this to a float, and get a float."""
    if operation in _SHIFTS:
        return _HALF_BITS in _constants(sources)
    if operation in _SETS_ONE_BIT:
        return _SIGN_BIT in _constants(sources)
    return operation in _BITWISE and all(value >= _HALF_MAGNITUDE for value in _constants(sources))


def _may_test_a_float(instruction: Instruction, sources: list[Operand]) -> bool:
    """Whether it is a comparison of integers that may be looking at a float's sign or exponent."""
    if "compare" not in instruction.opcode.traits or instruction.opcode.operation in _TESTS_ONE_BIT:
        return False
    if any(source.type not in ("b32", "b64") for source in sources):
        return False
    return any(value == 0 or value >= _SMALLEST_NORMAL for value in _constants(sources))
