"""What a kernel's code does with its arguments, for when nothing states their types.

One pass follows each dword of the kernarg block from its load, through copies, to the instructions that use
it. What a pointer points to is followed from its loads in the same way. A value that goes to memory or into
a call is lost from sight, and noted as such.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from wavetank.analysis import Block, Constants, Exit, Graph
from wavetank.api.type_names import BFLOAT, DOUBLE, FLOAT, HALF, Number
from wavetank.checks.abi.arguments import kernarg_load
from wavetank.checks.screening import visit_once
from wavetank.isa.instruction import VGPR_BIT, Instruction, Kind, Operand
from wavetank.objects.registers import entry_registers


def _operations(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Each dword of the result is that of a source.
_COPIES = _operations(
    "s_mov_b32 s_mov_b64 s_cselect_b32 s_cselect_b64 v_mov_b16 v_mov_b32 v_mov_b64 v_cndmask_b16"
    " v_cndmask_b32 v_readfirstlane_b32 v_readlane_b32 v_accvgpr_read_b32 v_accvgpr_write_b32"
    " v_accvgpr_mov_b32"
)
# Compilers do these to floats too: to change a sign, or to pack and unpack halves.
_BITWISE = _operations(
    "s_and_b32 s_or_b32 s_xor_b32 v_and_b32 v_or_b32 v_xor_b32 v_and_b16 v_xor_b16 v_bfi_b32 v_perm_b32"
    " s_bitset0_b32 s_bitset1_b32 s_pack_ll_b32_b16 s_pack_hh_b32_b16 s_pack_lh_b32_b16 s_pack_hl_b32_b16"
)
_SHIFTS = _operations("s_lshl_b32 s_lshr_b32 v_lshlrev_b32 v_lshrrev_b32 v_lshl_or_b32")
_ADDITIONS = _operations(
    "s_add_u32 s_add_u64 v_add_co_u32 v_add_u64 v_lshl_add_u64 v_mad_u64_u32 v_mad_i64_i32"
)
_COMPARISONS = frozenset(
    f"{unit}_{relation}_{type}"
    for unit in ("s_cmp", "v_cmp", "v_cmpx")
    for relation in ("lt", "le", "gt", "ge", "eq", "lg", "ne")
    for type in ("i32", "u32", "i64", "u64")
)
# Sums and comparisons are done to the bits of floats in memory, to round or sort them. These are not.
_CONVERSIONS = frozenset(
    f"{unit}_cvt_{to}_{type}" for unit in "sv" for to in ("f32", "f64") for type in ("i32", "u32")
)
_FLOAT_OPERANDS = {"f16": HALF, "v2f16": HALF, "bf16": BFLOAT, "v2bf16": BFLOAT}
_FLOAT_OPERANDS |= {"f32": FLOAT, "v2f32": FLOAT, "f64": DOUBLE}
_SOURCES = ("src0", "src1", "src2")
_SMALLEST_NORMAL = 1 << 23  # the bits of a float
_CALL_ARGUMENTS = range(VGPR_BIT, VGPR_BIT + 31)  # v0 to v30


@dataclass(slots=True)
class Use:
    """Of one dword of the kernarg block, or of all that one pointer points to."""

    floats: set[Number] = field(default_factory=set)  # the types as which it is computed with
    altered_floats: set[Number] = field(default_factory=set)  # the same, once masked or shifted
    integer: bool = False  # it goes into integer arithmetic, or an address
    surely_integer: bool = False  # and that in a register which holds it on every path
    converted: bool = False  # from an integer to a float
    stored_through: set[int] = field(default_factory=set)  # the kernarg offsets of pointers
    lost: bool = False  # it goes to other memory, or into a call

    @staticmethod
    def of_all(uses: "list[Use]") -> "Use":
        total = Use()
        for use in uses:
            total.floats |= use.floats
            total.altered_floats |= use.altered_floats
            total.integer |= use.integer
            total.surely_integer |= use.surely_integer
            total.converted |= use.converted
            total.stored_through |= use.stored_through
            total.lost |= use.lost
        return total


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
_State = tuple[Constants, _Origins]
_NONE: frozenset[_Origin] = frozenset()


class Uses:
    """`values` and `elements` are by kernarg offset. `pointers` has the offsets of the pointers."""

    def __init__(self, graph: Graph, pointers: Collection[int]) -> None:
        self.values: defaultdict[int, Use] = defaultdict(Use)
        self.elements: defaultdict[int, Use] = defaultdict(Use)
        self._graph = graph
        self._pointers = pointers
        if graph.entry:
            visit_once(graph.root, (graph.entry_constants(), self._preloaded()), self._flow, _join)

    @cached_property
    def computes_floats(self) -> bool:
        instructions = (each for function in self._graph.functions for each in function.distinct)
        computing = (each for each in instructions if each.opcode.operation not in _COPIES)
        return any(
            operand.type in _FLOAT_OPERANDS for each in computing for operand in each.operands.values()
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
        constants, origins = state[0].copy(), state[1].copy()
        held = _registers(origins)
        for address, instruction in block:
            made = _kernarg_dwords(instruction, constants) if instruction.reads & constants.known else {}
            if not made and instruction.reads & held:
                for half in filter(None, (instruction, instruction.partner)):
                    made |= self._follow(half, origins)
            if made or instruction.writes & held:
                for register in _bits(instruction.writes & held):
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
        return [(successor, (constants, origins)) for successor in block.successors if goes_on]

    def _use(self, origin: _Origin) -> Use:
        return (self.elements if origin.form is _Form.LOADED else self.values)[origin.offset]

    def _follow(self, instruction: Instruction, origins: _Origins) -> _Origins:
        """Notes what an instruction tells, and gives the origins of its results."""
        operation, operands = instruction.opcode.operation, instruction.operands
        if not instruction.opcode.traits.isdisjoint(("smem", "vmem", "ds")):
            return self._access(instruction, origins)
        sources = [each for role in _SOURCES if (each := operands.get(role)) and each.type != "mask"]
        results = _dwords(operands.get("vdst") or operands.get("sdst"))
        if operation == "v_writelane_b32":
            return {(results[0], sources[1].value): _held(sources[0], origins)}
        if operation == "v_readlane_b32" and results:
            spilled = origins.get((_dwords(sources[0])[0], sources[1].value), _NONE)
            return {results[0]: spilled or _held(sources[0], origins)}
        if operation in _COPIES:
            return {
                result: _NONE.union(
                    *(origins.get(_dwords(each)[n], _NONE) for each in sources if _has(each, n))
                )
                for n, result in enumerate(results)
            }
        read = _NONE.union(*(_held(source, origins) for source in sources))
        if operation == "v_pk_mov_b32":
            return dict.fromkeys(results, read)
        if _keeps_floats(operation, sources):
            altered = {each._replace(form=_Form.ALTERED) for each in read if each.form is not _Form.LOADED}
            return dict.fromkeys(results, frozenset(altered))
        if not (operation in _COMPARISONS and any(map(_may_test_a_float, sources))):
            for position, source in enumerate(sources):
                self._computes(instruction, position, source, origins)
        return {results[0]: self._addresses(read)} if operation in _ADDITIONS and results else {}

    def _computes(self, instruction: Instruction, position: int, source: Operand, origins: _Origins) -> None:
        type = _FLOAT_OPERANDS.get(source.type)
        if "mix" in instruction.opcode.traits:
            type = HALF if instruction.fields.get("op_sel_hi", 0) >> position & 1 else FLOAT
        read = _held(source, origins)
        if source.type == "v2f32" and _has(source, 1):  # op_sel may leave the other dword unused
            read = origins.get(_dwords(source)[source.high], _NONE)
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
        return dict.fromkeys(_dwords(operands.get("vdst") or operands.get("sdst")), loaded)


def _join(first: _State, second: _State) -> _State:
    origins: _Origins = {}
    for place in first[1].keys() | second[1].keys():
        one, other = first[1].get(place, _NONE), second[1].get(place, _NONE)
        origins[place] = one & other | {origin._replace(on_every_path=False) for origin in one ^ other}
    return first[0].join(second[0]), origins


def _kernarg_dwords(instruction: Instruction, constants: Constants) -> _Origins:
    """What a load from the kernarg block gives."""
    operands, traits = instruction.operands, instruction.opcode.traits
    if "smem" in traits and (load := kernarg_load(instruction, constants)):
        offset, result = load[0], operands["sdst"]
    elif "global" in traits and "saddr" in operands and "vdst" in operands:
        # Scalar loads take whole dwords, so compilers fetch some 16-bit arguments this way.
        base = constants.pointer(operands["saddr"])
        if base is None or base.base != "kernarg_segment_ptr":
            return {}
        offset, result = base.offset + instruction.fields.get("offset", 0) & ~3, operands["vdst"]
    else:
        return {}
    return {register: frozenset([_Origin(offset + 4 * n)]) for n, register in enumerate(_dwords(result))}


def _bits(registers: int) -> list[int]:
    found = []
    while registers:
        found.append(registers.bit_length() - 1)
        registers ^= 1 << found[-1]
    return found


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
        return 16 in _constants(sources)
    if operation in ("s_bitset0_b32", "s_bitset1_b32"):
        return 31 in _constants(sources)
    return operation in _BITWISE and all(value >= 0x7FFF for value in _constants(sources))


def _may_test_a_float(source: Operand) -> bool:
    """Whether a comparison with this may be one of a float's sign or exponent."""
    return any(value == 0 or value >= _SMALLEST_NORMAL for value in _constants([source]))
