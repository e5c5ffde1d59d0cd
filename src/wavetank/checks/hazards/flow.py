"""Finds the hazards on scalar registers that last until a wait, however far away, by dataflow.

A primer leaves a register open to the hazard, a trigger then writes it, and a victim uses it before anything
has settled that write. The dataflow says only that some path does this. `trace` then goes back from the
victim to find one.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple, TypeVar

from wavetank.analysis import Block, Exit, Function, Graph, Memo, solve
from wavetank.analysis.register_sets import SCALAR_REGISTERS
from wavetank.checks.hazards.walk import CALLS_TOLD_APART, Calls, Step, Trail, Violation, backward, onward
from wavetank.isa.hazards import Latched, Side, doubts
from wavetank.isa.instruction import SCALARS, Instruction, Kind
from wavetank.isa.targets import Target

State = TypeVar("State")
Place = tuple[Block, int]  # with a position in it

_MAX_SHARED = 1 << 16
_OVERLOOKED = doubts.compiler_fault("LLVM overlooks it where its path meets one with a VALU write")


def _registers(side: Side | None, instruction: Instruction) -> int:
    return side.registers(instruction) if side and side.kind(instruction) else 0


def run_flow(
    graph: Graph,
    function: Function,
    start: State,
    through: Callable[[Block, State], State],
    join: Callable[[State, State], State],
    after_unknown_call: Callable[[State], State],
) -> None:
    """Solves a forward dataflow over a function. `through` gives the state at the end of a block."""

    def flow(block: Block, state: State) -> list[tuple[Block, State]]:
        state = through(block, state)
        if block.exit is not Exit.CALL:
            return [(following, state) for following, _ in onward(graph, block, ())]
        # The graph knows where a callee returns to only for calls that the kernel is known to reach.
        entered = onward(graph, block, ()) if function is graph.root else ()
        edges = [(entry, state) for entry, _ in entered]
        if not (block.callee and function is graph.root):
            edges += [(following, after_unknown_call(state)) for following in block.successors]
        return edges

    if function.entry:
        solve({function.entry: start}, flow, join)


def trace(
    graph: Graph,
    place: Place,
    wanted: Callable[[Instruction], object],
    stops: Callable[[Instruction], object],
) -> tuple[Place, tuple[Step, ...], tuple[Block, ...]] | None:
    """The nearest wanted instruction before a place, and the path from it to there, with its blocks."""
    block, index = place
    queue: deque[tuple[Block, int, Calls, Trail]] = deque()
    queue.append((block, index - 1, (), Trail(block, range(index, index + 1), None)))
    seen: set[tuple[Block, Calls]] = set()
    while queue:
        block, index, calls, trail = queue.popleft()
        for at in range(index, -1, -1):
            if wanted(block.instructions[at]):
                whole = Trail(block, range(index, at - 1, -1), trail)
                # The trail's first stretch is the place itself, in the same block as the second.
                return (block, at), tuple(whole.steps()[::-1]), tuple(whole.blocks()[:0:-1])
            if stops(block.instructions[at]):
                break
        else:
            for before, inside in backward(graph, block, calls):
                if (key := (before, inside[-CALLS_TOLD_APART:])) not in seen:
                    seen.add(key)
                    longer = Trail(block, range(index, -1, -1), trail)
                    queue.append((before, len(before.instructions) - 1, inside, longer))
    return None


def nearest_primer(graph: Graph, row: Latched, trigger: Place, registers: int) -> Step | None:
    """What has left any of these registers open to a trigger. That may be the trigger itself."""
    block, index = trigger
    if row.primes_itself and _registers(row.primer, block.instructions[index]) & registers:
        return block.addresses[index], block.instructions[index]

    def forgets(instruction: Instruction) -> bool:
        return row.forgets is not None and not registers & ~row.forgets(instruction)

    found = trace(graph, trigger, lambda i: _registers(row.primer, i) & registers, forgets)
    if not found:
        return None
    _, path, _ = found
    return path[0]


class Effect(NamedTuple):
    """What an instruction does to every row, as sets of scalar registers."""

    primes: int
    suffers: int  # it is a victim if these have a write pending
    leaves_pending: int
    triggers: int
    leaves_primed: int
    primes_first: int  # in time for its own trigger


def _join(old: tuple[int, int], new: tuple[int, int]) -> tuple[int, int]:
    old_primed, old_pending = old
    new_primed, new_pending = new
    return old_primed | new_primed, old_pending | new_pending


def _after_unknown_call(state: tuple[int, int]) -> tuple[int, int]:
    """A callee is taken to settle every write."""
    primed, _ = state
    return primed, 0


class Latches:
    """Tracks which scalar registers are primed, and which have a write pending.

    All rows are followed at once: each has `SCALARS` bits of one integer, side by side.
    """

    def __init__(self, rows: Sequence[Latched], target: Target) -> None:
        self._rows = rows
        self._target = target
        self._effects = Memo(self._shared_effect)
        self._alike: dict[object, Effect | None] = {}

    def _shared_effect(self, instruction: Instruction) -> Effect | None:
        """Instructions that differ only in their vector registers have one effect."""
        opcode = instruction.opcode
        third = instruction.operands.get("src2")
        key = (
            opcode,
            instruction.reads & SCALAR_REGISTERS,
            instruction.writes & SCALAR_REGISTERS,
            instruction.size,
            third.index if third and third.kind is Kind.SCALAR else None,
            "wait" in opcode.traits and instruction.fields.get("imm"),
        )
        if key not in self._alike:
            if len(self._alike) >= _MAX_SHARED:
                self._alike.clear()
            self._alike[key] = self._effect(instruction)
        return self._alike[key]

    def _effect(self, instruction: Instruction) -> Effect | None:
        primes = suffers = settled = triggers = forgotten = early = 0
        for n, row in enumerate(self._rows):
            shift = n * SCALARS
            own = _registers(row.primer, instruction)
            primes |= own << shift
            if row.primes_itself:
                early |= own << shift
            suffers |= _registers(row.victim, instruction) << shift
            settled |= (
                SCALAR_REGISTERS if self._ends(row, instruction) else instruction.writes & SCALAR_REGISTERS
            ) << shift
            triggers |= _registers(row.trigger, instruction) << shift
            forgotten |= (row.forgets(instruction) & SCALAR_REGISTERS if row.forgets else 0) << shift
        if not primes | suffers | settled | triggers | forgotten:
            return None
        return Effect(primes, suffers, ~settled, triggers, ~forgotten, early)

    def _ends(self, row: Latched, instruction: Instruction) -> bool:
        return bool(
            (row.ends and row.ends(instruction, self._target)) or (row.settles and row.settles(instruction))
        )

    def violations(self, graph: Graph, function: Function) -> Iterator[Violation]:
        # Each victim's position, the pending writes that harm it, and those that do not.
        met: dict[Block, list[tuple[int, int, int]]] = {}

        def through(block: Block, state: tuple[int, int]) -> tuple[int, int]:
            primed, pending = state
            met[block] = here = []
            for index, effect in enumerate(map(self._effects.__getitem__, block.instructions)):
                if effect:
                    primes, suffers, unsettled, triggers, kept, early = effect
                    if pending:
                        if pending & suffers:
                            here.append((index, pending & suffers, pending & ~suffers))
                            pending &= ~suffers  # its cure will serve later readers too
                        pending &= unsettled
                    pending |= triggers & (primed | early)
                    primed = primed & kept | primes
            return primed, pending

        run_flow(graph, function, (0, 0), through, _join, _after_unknown_call)
        for block, found in met.items():
            for index, harmful, unaffected in found:
                others = reduce(
                    or_, (unaffected >> n * SCALARS & SCALAR_REGISTERS for n in range(len(self._rows)))
                )
                for n, row in enumerate(self._rows):
                    if registers := harmful >> n * SCALARS & SCALAR_REGISTERS:
                        yield from self._explained(graph, row, (block, index), registers, others)

    def _explained(
        self, graph: Graph, row: Latched, victim: Place, registers: int, others: int
    ) -> Iterator[Violation]:
        """`others` have a write pending, perhaps on another path, that does not harm the victim."""
        found = trace(
            graph, victim, lambda i: _registers(row.trigger, i) & registers, lambda i: self._ends(row, i)
        )
        if not found:  # the dataflow's path entered a function by one call and left it for another
            return
        trigger, path, blocks = found
        primer = nearest_primer(graph, row, trigger, registers)
        doubt = None if registers & ~(others & row.overlooked) else _OVERLOOKED
        _, writer = path[0]
        yield Violation(
            row,
            path,
            blocks,
            registers & writer.writes,
            elapsed=0,
            needed=1,
            cure=row.cure,
            primer=primer,
            doubt=doubt,
        )
