"""Backward analyses: which registers may yet be read, and which are sure to be used.

Sets of registers are integers, as in `isa.instruction`. Taking a register to be live, or sure of use, can
only make an unused load count as used. It never hides a race.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from typing import NamedTuple, TypeVar

from wavetank.analysis import Block, Exit, Graph, indexed, solve
from wavetank.isa.instruction import EXEC, SCALARS, Instruction, Kind
from wavetank.sanitizers.races.instructions import operand_registers

State = TypeVar("State")

EXEC_PAIR = 3 << EXEC
USES = ("load", "store", "branch", "call", "matrix")  # the traits of instructions that use their operands
_SCALARS = (1 << SCALARS) - 1
_EVERY = -1
_SELECTS = frozenset({"v_cndmask_b16", "v_cndmask_b32", "s_cselect_b32", "s_cselect_b64"})
_MASKS = frozenset({"v_and_b16", "v_and_b32", "s_and_b32", "s_and_b64"})
_WIDEN_EXEC = frozenset({"s_or_b32", "s_or_b64"})


class Live(NamedTuple):
    """Registers that may yet be read, in the lanes that EXEC now turns on and in the others."""

    active: int = 0
    inactive: int = 0

    def union(self, other: "Live") -> "Live":
        return Live(self.active | other.active, self.inactive | other.inactive)


class _Sure(NamedTuple):
    """Registers that every path uses."""

    active: int  # in each lane that is on
    # By the scalar registers that hold a mask of lanes that are off: those that these lanes use once they are
    # turned on again. None until the analysis has come by.
    later: Mapping[int, int] | None

    def common(self, other: "_Sure") -> "_Sure":
        if self.later is None or other.later is None:
            return _Sure(self.active & other.active, other.later if self.later is None else self.later)
        later = {mask: used & other.later[mask] for mask, used in self.later.items() if mask in other.later}
        return _Sure(self.active & other.active, later)


def _backwards(
    starts: dict[Block, State],
    step: Callable[[Block, int, Instruction, State], State],
    join: Callable[[State, State], State],
) -> Iterator[tuple[int, Instruction, State, State]]:
    """Solves a backward analysis. Gives each instruction's address, itself, and the states around it."""
    states: dict[Block, list[tuple[int, Instruction, State, State]]] = {}

    def flow(block: Block, after: State) -> list[tuple[Block, State]]:
        states[block] = []
        for address, instruction in reversed(list(block)):
            before = step(block, address, instruction, after)
            states[block].append((address, instruction, before, after))
            after = before
        return [(predecessor, after) for predecessor in block.predecessors]

    solve(starts, flow, join, backwards=True)
    for found in states.values():
        yield from found


def liveness(graph: Graph) -> dict[int, Live]:
    """Before each instruction. Other functions may read anything."""

    def step(block: Block, _: int, instruction: Instruction, after: Live) -> Live:
        if indexed(instruction, block.mode):
            return Live(_EVERY, _EVERY)
        active, inactive = after
        if instruction.writes & EXEC_PAIR:
            active = inactive = active | inactive
        if instruction.extension or not instruction.opcode.traits.isdisjoint(("cross_lane", "matrix")):
            # It may read lanes that are off, and leave some that are on as they were.
            return Live(active | instruction.reads, inactive | instruction.reads)
        active = active & ~instruction.writes | instruction.reads
        return Live(active, inactive & ~_SCALARS)  # a scalar register belongs to no lane

    starts = {
        block: Live() if block.exit in (Exit.FLOW, Exit.END) else Live(_EVERY, _EVERY)
        for block in graph.blocks
    }
    live: dict[int, Live] = defaultdict(Live)
    for address, _, before, _ in _backwards(starts, step, Live.union):
        live[address] = live[address].union(before)
    return live


def unsure_results(graph: Graph, live: Mapping[int, Live], final: Container[int]) -> set[int]:
    """The instructions of whose result some path may leave a dword unused, in some lane.

    Before an instruction in `final`, whatever is live counts as used.
    """
    selected = 0  # registers that a select writes anywhere
    for _, instruction in graph:
        if instruction.opcode.operation in _SELECTS:
            selected |= instruction.writes

    def step(_: Block, address: int, instruction: Instruction, after: _Sure) -> _Sure:
        if address in final:
            return _Sure(live[address].active, after.later)
        if instruction.writes & EXEC_PAIR:
            return _before_exec_write(instruction, after)
        return _Sure(_used_before(instruction, after.active, selected), after.later)

    starts = {block: _Sure(_EVERY, None if block.successors else {}) for block in graph.blocks}
    solution = _backwards(starts, step, _Sure.common)
    return {address for address, instruction, _, after in solution if instruction.writes & ~after.active}


def _before_exec_write(instruction: Instruction, after: _Sure) -> _Sure:
    """Compilers keep the lanes that they turn off in a mask, and later OR that mask into EXEC."""
    if after.later is None:
        return after
    saved = operand_registers(instruction, ["sdst"]) & ~EXEC_PAIR
    mask = saved or operand_registers(instruction, ["src0", "src1"]) & ~EXEC_PAIR
    if instruction.opcode.operation in _WIDEN_EXEC:
        return _Sure(after.active | instruction.reads, {**after.later, mask: after.active & ~_SCALARS})
    active = after.active & after.later.get(mask, 0) | instruction.reads
    return _Sure(active, {other: used for other, used in after.later.items() if other != saved})


def _used_before(instruction: Instruction, used: int, selected: int) -> int:
    """Takes and gives the registers that are sure to be used in every lane that is on."""
    traits = instruction.opcode.traits
    operands = instruction.operands
    before = used & ~instruction.writes
    if not traits.isdisjoint(USES):
        # Compilers turn a lane's store off by choosing an address that is out of range.
        chosen = "ds" in traits and "addr" in operands and operands["addr"].registers & selected
        unsure = operand_registers(instruction, ["data", "data1"]) if "buffer" in traits or chosen else 0
        return before | instruction.reads & ~unsure
    if instruction.partner is None:
        return before | _passed_on(instruction, instruction.reads, used)
    for half in (instruction, instruction.partner):
        before |= _passed_on(half, operand_registers(half, ["src0", "src1", "src2"]), used)
    return before


def _passed_on(instruction: Instruction, sources: int, used: int) -> int:
    """Those of a computation's sources that are sure to be used through it."""
    result = (
        operand_registers(instruction, ["vdst"])
        or operand_registers(instruction, ["sdst"])
        or instruction.writes
    )
    operation = instruction.opcode.operation
    if not result or result & ~used:
        return 0
    if operation in _SELECTS:  # only the condition is sure to matter
        return sources & ~operand_registers(instruction, ["src0", "src1"])
    if operation in _MASKS:  # a mask that is not a constant may be zero
        kinds = {instruction.operands[role].kind for role in ("src0", "src1")}
        return 0 if kinds.isdisjoint((Kind.CONSTANT, Kind.LITERAL)) else sources
    return sources
