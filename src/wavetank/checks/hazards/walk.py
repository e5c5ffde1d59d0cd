"""Follows the paths that lead on from an instruction, or back from it, for as far as a hazard can reach."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wavetank.analysis import Block, Exit, Function, Graph
from wavetank.findings.finding import Severity
from wavetank.isa.hazards import Cure, Doubt, Hazard
from wavetank.isa.instruction import Instruction

Step = tuple[int, Instruction]  # with its address
Calls = tuple[Block, ...]  # those that a path has entered and not yet left
CALLS_TOLD_APART = 2  # paths that differ only in calls further out count as one, so that recursion ends


class Violation(NamedTuple):
    """A victim that runs too soon after its trigger."""

    row: Hazard
    path: tuple[Step, ...]  # from the trigger to the victim, both included
    blocks: tuple[Block, ...]  # those that the path runs through, in order
    registers: int
    elapsed: int  # on the row's clock; a row that has none gives 0 of 1 needed
    needed: int
    cure: Cure
    primer: Step | None = None
    doubt: Doubt | None = None

    @property
    def trigger(self) -> Instruction:
        _, instruction = self.path[0]
        return instruction

    @property
    def victim(self) -> Instruction:
        _, instruction = self.path[-1]
        return instruction

    @property
    def trigger_address(self) -> int:
        return self.path[0][0]

    @property
    def address(self) -> int:
        """The victim's."""
        return self.path[-1][0]

    @property
    def severity(self) -> Severity:
        return self.doubt.severity if self.doubt else self.row.severity


def is_compiled(function: Function) -> bool:
    """Whether LLVM generated a function that is no kernel. It starts each of those with a wait."""
    entry = function.entry
    return function.link is not None and entry is not None and "wait" in entry.instructions[0].opcode.traits


def callees(graph: Graph, call: Block) -> Sequence[Function]:
    """The functions that a hazard is followed into.

    Through a pointer, those are the hand-written ones. A compiled function is sound for any caller that
    follows the calling convention, and a library has too many of them to pair each with each call.
    """
    if call.callee:
        return [call.callee]
    candidates = call.choices or graph.possible_callees
    return [function for function in candidates if not is_compiled(function)]


def callers(graph: Graph, function: Function) -> Sequence[Block]:
    """The reverse of `callees`."""
    direct = graph.callers.get(function, [])
    if function.link is None or is_compiled(function):
        return direct
    return direct + [call for call in graph.indirect_calls if function in callees(graph, call)]


def onward(graph: Graph, block: Block, calls: Calls) -> Iterator[tuple[Block, Calls]]:
    """The blocks that can run next, with the calls then open. A call returns only to where it came from."""
    if block.exit is Exit.CALL:
        yield from ((callee.entry, (*calls, block)) for callee in callees(graph, block) if callee.entry)
    elif block.exit is Exit.RETURN:
        for call in calls[-1:] or callers(graph, block.function):
            yield from ((after, calls[:-1]) for after in call.successors)
    else:
        yield from ((after, calls) for after in block.successors)


def backward(graph: Graph, block: Block, calls: Calls) -> Iterator[tuple[Block, Calls]]:
    """The reverse of `onward`."""
    for before in block.predecessors:
        if before.exit is Exit.CALL:
            yield from (
                (end, (*calls, before)) for callee in callees(graph, before) for end in callee.returns
            )
        else:
            yield before, calls
    if block is block.function.entry:
        yield from ((call, calls[:-1]) for call in calls[-1:] or callers(graph, block.function))


class Trail(NamedTuple):
    """The stretches of blocks that a path has covered, latest first."""

    block: Block
    indices: range
    earlier: "Trail | None"

    def stretches(self) -> list["Trail"]:
        """In the order that they were walked."""
        found = [self]
        while earlier := found[-1].earlier:
            found.append(earlier)
        return found[::-1]

    def steps(self) -> list[Step]:
        return [
            (block.addresses[n], block.instructions[n])
            for block, indices, _ in self.stretches()
            for n in indices
        ]

    def blocks(self) -> list[Block]:
        return [stretch.block for stretch in self.stretches()]
