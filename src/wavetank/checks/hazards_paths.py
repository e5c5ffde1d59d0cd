"""Which paths lead to a hazard's victim, and whether a wave can take them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from wavetank.analysis import Block, Exit, Graph
from wavetank.analysis.conditions import Conditions, on_edge
from wavetank.checks.hazards_walk import Calls, Step, Violation, backward
from wavetank.isa.hazards import Counted, Hazard, Latched
from wavetank.isa.hazards.cures import alu_count
from wavetank.isa.instruction import Instruction

_LEAD_IN = 12  # blocks before the trigger in which a contradiction is looked for
_MOST_BLOCKS = 2000  # that are entered on the way back from one victim


class Branches:
    """Follows the conditions of a path's branches backwards, to see whether they contradict each other."""

    def __init__(self) -> None:
        self._known: dict[tuple[Block, Conditions, int], bool] = {}

    def allow(self, blocks: Sequence[Block]) -> bool:
        """False only if no wave can run these blocks one after another."""
        conditions = Conditions()
        for following, block in pairwise(reversed(blocks)):
            earlier = _before(block, following, conditions)
            if earlier is None:
                return False
            conditions = earlier
        return self._reachable(blocks[0], conditions, _LEAD_IN)

    def _reachable(self, block: Block, conditions: Conditions, depth: int) -> bool:
        if not depth or block is block.function.entry or len(self._known) > 50 * _MOST_BLOCKS:
            return True
        key = block, conditions, depth
        if key not in self._known:
            self._known[key] = any(
                self._leads_here(before, block, conditions, depth) for before in block.predecessors
            )
        return self._known[key]

    def _leads_here(self, before: Block, block: Block, conditions: Conditions, depth: int) -> bool:
        if before.exit is Exit.CALL:  # the callee may have changed any register
            return True
        earlier = _before(before, block, conditions)
        return earlier is not None and self._reachable(before, earlier, depth - 1)


def _before(block: Block, following: Block, conditions: Conditions) -> Conditions | None:
    """What must hold at the start of a block for it to lead to the next, with `conditions` holding there."""
    test = on_edge(block, following)
    earlier = conditions.adding(test) if test else conditions
    tested = earlier.registers if earlier else 0
    for instruction in reversed(block.instructions):
        if earlier is None or not tested:
            break
        if instruction.writes & tested:
            earlier = earlier.before(instruction)
            tested = earlier.registers if earlier else 0
    return earlier


class Way(NamedTuple):
    """A path to a victim."""

    steps: tuple[Step, ...]
    blocks: tuple[Block, ...]
    position: int  # of its first step in its first block
    calls: Calls = ()
    elapsed: int = 0


class TooManyPathsError(Exception):
    pass


def ways_to(
    graph: Graph, found: Violation, confirm: Callable[[Way], Violation | None]
) -> Iterator[Violation]:
    """What `confirm` makes of each path from a trigger to this victim, those of the fewest blocks first.

    A search by distance finds each trigger by itself, so there only the same trigger counts. Dataflow names
    one trigger for all. Raises TooManyPathsError if it has to give up.
    """
    home = found.blocks[-1]
    pending = deque([Way(found.path[-1:], (home,), home.addresses.index(found.address))])
    for _ in range(_MOST_BLOCKS):
        if not pending:
            return
        way = pending.popleft()
        block = way.blocks[0]
        elapsed = way.elapsed
        for position in reversed(range(way.position)):
            address, instruction = block.addresses[position], block.instructions[position]
            if _is_trigger(found, address, instruction) and (confirmed := confirm(_from(way, position))):
                yield confirmed
                break
            elapsed += found.row.clock.ticks(instruction)
            if elapsed >= found.needed or address == found.address or _ends(graph, found.row, instruction):
                break
        else:
            steps = _from(way, 0).steps
            for before, calls in backward(graph, block, way.calls):
                if way.blocks.count(before) < 2:  # twice round a loop is as good as more often
                    pending.append(Way(steps, (before, *way.blocks), len(before.addresses), calls, elapsed))
    raise TooManyPathsError


def _from(way: Way, position: int) -> Way:
    """The way, started earlier in its first block."""
    block, earlier = way.blocks[0], slice(position, way.position)
    steps = zip(block.addresses[earlier], block.instructions[earlier], strict=True)
    return way._replace(steps=(*steps, *way.steps), position=position)


def _is_trigger(found: Violation, address: int, instruction: Instruction) -> bool:
    row = found.row
    if not isinstance(row, Latched | Counted):
        return address == found.path[0][0]
    wanted = row.victim.registers(found.path[-1][1])
    return row.trigger.kind(instruction) and bool(row.trigger.registers(instruction) & wanted)


def _ends(graph: Graph, row: Hazard, instruction: Instruction) -> bool:
    if isinstance(row, Counted) and instruction.opcode.operation == "s_waitcnt_depctr":
        return alu_count(instruction.fields["imm"], row.counter, graph.target) == 0
    return row.ends is not None and row.ends(instruction, graph.target)
