"""Which paths lead to a hazard's victim.

The searches name one path to each victim, and its branches may contradict each other. This lists the others,
breadth first and backwards from the victim.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from wavetank.analysis import Block, Graph
from wavetank.checks.hazards.walk import Calls, Step, Violation, backward
from wavetank.isa.hazards import Counted, Hazard, Latched
from wavetank.isa.hazards.cures import alu_count
from wavetank.isa.instruction import Instruction

_MOST_BLOCKS = 2000  # that are entered on the way back from one victim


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
            address = block.addresses[position]
            instruction = block.instructions[position]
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
    block = way.blocks[0]
    earlier = slice(position, way.position)
    steps = zip(block.addresses[earlier], block.instructions[earlier], strict=True)
    return way._replace(steps=(*steps, *way.steps), position=position)


def _is_trigger(found: Violation, address: int, instruction: Instruction) -> bool:
    row = found.row
    if not isinstance(row, Latched | Counted):
        return address == found.trigger_address
    wanted = row.victim.registers(found.victim)
    return row.trigger.kind(instruction) and bool(row.trigger.registers(instruction) & wanted)


def _ends(graph: Graph, row: Hazard, instruction: Instruction) -> bool:
    if isinstance(row, Counted) and instruction.opcode.operation == "s_waitcnt_depctr":
        return alu_count(instruction.fields["imm"], row.counter, graph.target) == 0
    return row.ends is not None and row.ends(instruction, graph.target)
