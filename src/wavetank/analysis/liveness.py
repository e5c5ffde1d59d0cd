"""Which registers may yet be read. A write under EXEC counts as a write of the whole register."""

from collections.abc import Iterator, Mapping
from operator import or_

from wavetank.analysis.blocks import Block, Exit
from wavetank.analysis.graphs import Graph
from wavetank.analysis.modes import indexed
from wavetank.analysis.solver import solve
from wavetank.isa.instruction import Instruction

_EVERY_REGISTER = -1


def live_before(instruction: Instruction, mode: int, after: int) -> int:
    if indexed(instruction, mode):
        return _EVERY_REGISTER
    return after & ~instruction.writes | instruction.reads


def _before(block: Block, live: int) -> int:
    for instruction in reversed(block.instructions):
        live = live_before(instruction, block.mode, live)
    return live


def live_out(graph: Graph) -> dict[Block, int]:
    """After each block. Every register is live where the code that follows is unknown."""

    def flow(block: Block, live: int) -> Iterator[tuple[Block, int]]:
        live = _before(block, live)
        for predecessor in graph.predecessors(block):
            yield predecessor, live

    unknown = {block for block in graph.blocks if block.exit is Exit.LOST}.union(graph.indirect_calls)
    starts = {block: _EVERY_REGISTER if block in unknown else 0 for block in graph.blocks}
    return solve(starts, flow, or_, backwards=True)


def live_in(graph: Graph, after: Mapping[Block, int] | None = None) -> dict[Block, int]:
    """Before each block. `after` saves work for a caller that has `live_out` already."""
    return {block: _before(block, live) for block, live in (after or live_out(graph)).items()}
