"""Finds the hazards of expert scheduling mode, by following one dependency counter through the graph.

The counter says how many instructions are unfinished, but not which. Instructions of one queue finish in
order, so one that has N later ones in its queue is finished after a wait for N. The state is therefore, for
each queue, the halves of VGPRs that its instructions hold, by age.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import zip_longest
from operator import or_
from typing import NamedTuple

from wavetank.analysis import Block, Function, Graph, Memo
from wavetank.checks.hazards.flow import Place, run_flow, trace
from wavetank.checks.hazards.walk import Violation
from wavetank.isa.hazards import Counted
from wavetank.isa.hazards.cures import alu_count
from wavetank.isa.hazards.gfx12 import expert_mode_after
from wavetank.isa.hazards.parties import registers_of
from wavetank.isa.immediates import dependency_count_fields
from wavetank.isa.instruction import Instruction, Opcode
from wavetank.isa.targets import Target

Queues = dict[str, tuple[int, ...]]  # the latest first
State = Queues | None  # None outside expert mode

# Kept beside the queues: triggers that only a few can overtake. Each moves on one place with every later
# trigger. From `_PASSED` on, a trigger has started after it finished, so its place says what wait covers it.
_RUNNING = "running"
_PASSED = 9
_RUNNING_PLACES = 3 * _PASSED


class Move(NamedTuple):
    """What an instruction is to the counter. Sets are of halves of VGPRs."""

    mode: bool | None = None  # whether it turns expert mode on or off
    wait: int | None = None  # the count that it waits for
    needs: int = 0  # what must not be held when it runs
    queue: str = ""  # empty if it is no trigger
    holds: int = 0  # until it has finished
    weight: int = 0  # how much it adds to the counter
    outlasts: tuple[str, ...] = ()  # other queues, whose instructions finish before it does
    overtakers: int = 0  # how many later triggers can finish first, if only a few can


class Scoreboard:
    def __init__(self, row: Counted, target: Target) -> None:
        self._row = row
        self._target = target
        # The field's highest value means not to wait at all.
        self._weakest_wait = dependency_count_fields(target)[row.counter].read(-1) - 1
        self._moves = Memo(self._move)
        self._kinds: dict[Opcode, tuple[bool, str, int, tuple[str, ...]]] = {}

    def _kind(self, instruction: Instruction) -> tuple[bool, str, int, tuple[str, ...]]:
        """What its opcode decides: whether it can be a victim, its queue, its weight and what it outlasts."""
        row = self._row
        victim = row.victim.kind(instruction)
        if not row.trigger.kind(instruction):
            return victim, "", 0, ()
        return (
            victim,
            row.queue(instruction, self._target),
            row.weight(instruction),
            row.outlasts(instruction, self._target),
        )

    def _move(self, instruction: Instruction) -> Move:
        row = self._row
        target = self._target
        if instruction.opcode not in self._kinds:
            self._kinds[instruction.opcode] = self._kind(instruction)
        victim, queue, weight, outlasts = self._kinds[instruction.opcode]
        needs = row.needs(instruction, target) if victim else 0
        if queue:
            holds = row.holds(instruction, target)
            overtakers = row.overtakers(instruction, target)
            return Move(
                needs=needs, queue=queue, holds=holds, weight=weight, outlasts=outlasts, overtakers=overtakers
            )
        if victim:
            return Move(needs=needs)
        operation = instruction.opcode.operation
        if operation == "s_waitcnt_depctr":
            return Move(wait=alu_count(instruction.fields["imm"], row.counter, target))
        if operation == "s_wait_idle":
            return Move(wait=0)
        return Move(mode=expert_mode_after(instruction), wait=row.implied(instruction))

    def violations(self, graph: Graph, function: Function, *, expert: bool = False) -> Iterator[Violation]:
        """`expert` says that the mode is on at the function's entry."""
        # Each victim's position, the halves that it needs and that are held, and the wait that frees them.
        met: dict[Block, list[tuple[int, int, int]]] = {}

        def through(block: Block, state: State) -> State:
            met[block] = []
            queues = None if state is None else dict(state)
            busy = _held(queues or {})  # may have more than is held, but never less
            for index, move in enumerate(map(self._moves.__getitem__, block.instructions)):
                if move.mode is not None:
                    queues = (queues or {}) if move.mode else None
                if queues is None:
                    continue
                wait = move.wait
                if move.needs & busy and move.needs & (busy := _held(queues)):
                    wait = self._least_wait(queues, move.needs)  # the cure serves later victims too
                    met[block].append((index, move.needs & busy, wait))
                if wait is not None:
                    queues = _after_wait(queues, wait)
                    busy = _held(queues)
                if move.queue:
                    self._issue(queues, move, busy)
                    busy |= move.holds
            return queues

        start: State = {} if expert else None
        run_flow(graph, function, start, through, _join, lambda state: state and {})
        for block, found in met.items():
            for index, halves, count in found:
                yield from self._explained(graph, (block, index), halves, count)

    def _least_wait(self, queues: Queues, needs: int) -> int:
        ages = (age for queue in _counted(queues) for age, held in enumerate(queue) if held & needs)
        return min(self._weakest_wait, *ages)

    def _issue(self, queues: Queues, move: Move, busy: int) -> None:
        """Puts a trigger at the young end of its queue, which ages all that must finish before it."""
        if move.overtakers or _RUNNING in queues:
            queues[_RUNNING] = _run_on(queues.get(_RUNNING, ()), move)
        if self._row.latest_counts and move.holds & busy:
            kept = ~move.holds
            for name in queues.keys() - {_RUNNING}:
                queues[name] = tuple([held & kept for held in queues[name]])
        places = (0,) * move.weight
        for name in move.outlasts:
            if name in queues and name != move.queue:
                queues[name] = (places + queues[name])[: self._row.depth]
        own = (move.holds, *places[1:], *queues.get(move.queue, ()))
        queues[move.queue] = own[: self._row.depth]

    def _explained(self, graph: Graph, victim: Place, halves: int, count: int) -> Iterator[Violation]:
        moves = self._moves
        row = self._row
        if found := trace(graph, victim, lambda i: moves[i].holds & halves, lambda i: moves[i].wait == 0):
            _, path, blocks = found
            _, trigger = path[0]
            registers = registers_of(halves & moves[trigger].holds)
            cure = replace(row.cure, counters=((row.counter, count),))
            yield Violation(row, path, blocks, registers, elapsed=0, needed=1, cure=cure)


def _counted(queues: Queues) -> list[tuple[int, ...]]:
    return [queue for name, queue in queues.items() if name != _RUNNING]


def _held(queues: Queues) -> int:
    return reduce(or_, (held for queue in _counted(queues) for held in queue), 0)


def _run_on(running: tuple[int, ...], move: Move) -> tuple[int, ...]:
    """Notes a trigger that few can overtake, or moves those on for one that is not such."""
    places = [held & ~move.holds for held in running] or [0] * _RUNNING_PLACES
    if move.overtakers:
        places[_PASSED - 1 - move.overtakers] |= move.holds
        return tuple(places)
    return (0, *places[:-2], places[-2] | places[-1])


def _after_wait(queues: Queues, wait: int) -> Queues:
    """What may still be unfinished once the counter has fallen to `wait`."""
    if not wait:
        return {}
    running = queues.get(_RUNNING, ())
    unfinished = running[: _PASSED + wait]
    done = reduce(or_, running, 0) & ~reduce(or_, unfinished, 0)
    left = {
        name: tuple(held & ~done for held in queue[:wait])
        for name, queue in queues.items()
        if name != _RUNNING
    }
    if any(unfinished):
        left[_RUNNING] = unfinished + (0,) * (_RUNNING_PLACES - len(unfinished))
    return left


def _join(old: State, new: State) -> State:
    if old is None or new is None:
        return new if old is None else old
    return {
        name: tuple(a | b for a, b in zip_longest(old.get(name, ()), new.get(name, ()), fillvalue=0))
        for name in old | new
    }
