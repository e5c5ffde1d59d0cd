"""The values that a workgroup's first work-item computes, where they do not depend on its inputs.

Its id is zero, and its wave is taken to start with every lane on. From there each instruction's formula is
evaluated for lane 0, and only the values on which all paths agree are kept.
"""

from collections.abc import Callable, Iterator
from functools import partial

from wavetank.analysis.blocks import Block, Exit
from wavetank.analysis.formulas import LANE_ID, OneLane, Register, formulas
from wavetank.analysis.graphs import Graph
from wavetank.analysis.modes import indexed
from wavetank.analysis.register_sets import EXEC_PAIR, VECTOR_REGISTERS, lowest, members
from wavetank.analysis.solver import solve
from wavetank.isa.instruction import EXEC, VGPR_BIT, Instruction, Kind, Operand
from wavetank.lanes import U32, Value
from wavetank.lanes.evaluation import evaluate

Values = dict[int, int]  # by a register's bit in a register set
Visit = Callable[[Block, int, Instruction, Values], None]


def value(values: Values, operand: Operand) -> int | None:
    """An operand's first dword."""
    if operand.kind in (Kind.CONSTANT, Kind.LITERAL, Kind.NULL):
        return operand.value & U32.ones
    return None if operand.kind is Kind.SPECIAL else values.get(lowest(operand.registers))


def _external(values: Values, symbol: Value) -> int | None:
    if isinstance(symbol, Register):
        return values.get(symbol.index)
    if symbol is LANE_ID:
        return 0
    if isinstance(symbol, OneLane):
        source, lane = (evaluate(arg, partial(_external, values)) for arg in symbol.args)
        return source if lane == 0 else None
    return None


def _may_learn_from(instruction: Instruction, known: int) -> bool:
    """Tracing takes time, so it is spared for instructions whose results are most unlikely to be known."""
    traits = instruction.opcode.traits
    if "salu" in traits:
        return bool(instruction.writes and (instruction.reads & known or not instruction.reads))
    if "valu" not in traits or "compare" in traits:  # a mask depends on the other lanes
        return False
    return instruction.partner is not None or not instruction.reads & VECTOR_REGISTERS & ~known


def _results(instruction: Instruction, values: Values) -> Values:
    is_on = values.get(EXEC, 0) & 1
    external = partial(_external, values)
    results = {}
    for register, formula in formulas[instruction].results.items():
        if (register < VGPR_BIT or is_on) and (result := evaluate(formula, external)) is not None:
            results[register] = result
    return results


def _through(block: Block, values: Values, visit: Visit) -> None:
    known = sum(1 << register for register in values)
    for address, instruction in block:
        traits = instruction.opcode.traits
        if "ds" in traits or "vmem" in traits:
            visit(block, address, instruction, values)
        lost = known & instruction.writes
        results = None
        if "relative" in traits or (block.mode and indexed(instruction, block.mode)):
            lost |= known & ~EXEC_PAIR  # M0 may move the destination anywhere else
        elif _may_learn_from(instruction, known):
            results = _results(instruction, values)
        if lost:
            known ^= lost
            for register in members(lost):
                del values[register]
        if results:
            values.update(results)
            known |= sum(1 << register for register in results)


def first_lane(graph: Graph, visit: Visit) -> None:
    """Shows `visit` the memory instructions of the kernel's own function, with the values there.

    Only the last visit to an instruction in a block has the values that hold on every path.
    """

    def flow(block: Block, before: Values) -> Iterator[tuple[Block, Values]]:
        values = dict(before)
        _through(block, values, visit)
        return ((successor, {} if block.exit is Exit.CALL else values) for successor in block.successors)

    at_entry = {VGPR_BIT: 0, EXEC: U32.ones}
    if graph.program.wave_size == 64:
        at_entry[EXEC + 1] = U32.ones
    if graph.entry:
        solve({graph.entry: at_entry}, flow, lambda first, second: dict(first.items() & second.items()))
