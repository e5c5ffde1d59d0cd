"""Follows what is in flight along every path, and finds the instructions that do not wait for it.

This is a forward dataflow. An operation joins the young end of its queue, with the registers that it has yet
to write or read. A wait for N cuts the queue to its N youngest. An instruction conflicts if its registers are
still in a queue, and the operation's age there is the wait that it needs. A function is solved once for each
state that it is called in.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import starmap, zip_longest
from operator import or_
from typing import NamedTuple

from wavetank.analysis.blocks import Block, Exit, Function
from wavetank.analysis.solver import solve
from wavetank.analysis.waits.effects import Effect, Effects
from wavetank.analysis.waits.zones import HALF_BITS, IS_LOAD, IS_STORE, whole
from wavetank.isa.instruction import Instruction
from wavetank.isa.waits import Queue

# For each queue that holds something, its operations' registers, youngest first. Where paths meet, an
# operation is as young as on any of them.
State = dict[Queue, tuple[int, ...]]

_DEEPEST_CALL = 64
_FIRST_HALF = HALF_BITS & -HALF_BITS  # a smaller set has no halves, and comparing is quicker than masking


class Conflict(NamedTuple):
    """An instruction that may run before an operation that it depends on has finished."""

    block: Block
    position: int  # in the block
    queue: Queue
    registers: int  # with the bits of the zones module
    wait: int  # the highest count of the queue's counter that is enough
    reads: bool  # False if it only overwrites them

    @property
    def address(self) -> int:
        return self.block.addresses[self.position]

    @property
    def whole_registers(self) -> int:
        return whole(self.registers)

    @property
    def instruction(self) -> Instruction:
        return self.block.instructions[self.position]


@dataclass(slots=True)
class Summary:
    """What comes of running a function from one state."""

    exit: State | None = None  # None if it never returns
    conflicts: list[Conflict] = field(default_factory=list)
    callees: list["Summary"] = field(default_factory=list)
    overflows: bool = False  # a load's result was still awaited when its counter filled up


def weakest(conflicts: Iterable[Conflict]) -> dict[str, int]:
    """The weakest wait that settles them all, by counter."""
    counts: dict[str, int] = {}
    for conflict in conflicts:
        counts[conflict.queue.counter] = min(conflict.wait, counts.get(conflict.queue.counter, conflict.wait))
    return counts


def join(first: State, second: State) -> State:
    if first == second or not second:
        return first
    joined = first | second
    for queue in joined:
        joined[queue] = tuple(
            starmap(or_, zip_longest(_ages(first, queue), _ages(second, queue), fillvalue=0))
        )
    return joined


def _ages(state: State, queue: Queue) -> tuple[int, ...]:
    """A queue's operations.

    A tally has all that one counter counts, flat operations included. It is kept only from the first flat one
    on, and until then equals its ordered queue.
    """
    return state.get(queue) or (state.get(queue.tallies, ()) if queue.tallies else ())


def _keep(state: State, queue: Queue, ages: tuple[int, ...]) -> None:
    """Sets what a queue holds, without any old operations that hold nothing, so that equal states match."""
    while ages and not ages[-1]:
        ages = ages[:-1]
    if ages:
        state[queue] = ages
    else:
        del state[queue]


def _held(state: State) -> tuple[int, int]:
    """The registers that are yet to be written, and those that are yet to be read, whole or in part."""
    results = sources = 0
    for queue, ages in state.items():
        if queue.holds_sources:
            sources = reduce(or_, ages, sources)
        else:
            results = reduce(or_, ages, results)
    if results | sources >= _FIRST_HALF:
        return results | whole(results), sources | whole(sources)
    return results, sources


class Flow:
    """`special` replaces the effects at some addresses. At those in `mended`, the waits count as added.

    After a conflict that `stands_for_later_uses`, its registers count as having arrived.
    """

    def __init__(
        self,
        effects: Effects,
        stands_for_later_uses: Callable[[Conflict], bool],
        special: Mapping[int, Effect],
        mended: Collection[int],
    ) -> None:
        self._stands_for_later_uses = stands_for_later_uses
        self._effects = effects
        self._counters = effects.counters
        self._special = special
        self._mended = mended
        self._own: dict[Function, dict[object, object]] = {}
        self._depth = 0
        self.put_off: list[Function] = []  # called too deep down to follow, and so to be run by themselves

    def run(self, function: Function, state: State) -> Summary:
        if function.entry is None:
            return Summary()
        state = dict(state)
        # Compilers start a function by waiting for everything, after which all its calls look the same.
        for instruction in function.entry.instructions:
            if "wait" not in instruction.opcode.traits:
                break
            self._wait(state, self._effects.of[instruction])
        known = self._own.setdefault(function, {}) if self._special or self._mended else function.facts
        key = self._effects, frozenset(state.items())
        if isinstance(found := known.get(key), Summary):
            return found
        if self._depth > _DEEPEST_CALL:
            self.put_off.append(function)
            return Summary({})
        # A recursive call finds this, and so is taken to return with nothing in flight, as the ABI requires.
        summary = known[key] = Summary({})
        self._depth += 1
        self._solve(function.entry, state, summary)
        self._depth -= 1
        return summary

    def _solve(self, entry: Block, start: State, summary: Summary) -> None:
        conflicts: dict[Block, list[Conflict]] = {}
        callees: dict[Block, Summary] = {}
        exits: dict[Block, State] = {}

        def flow(block: Block, state: State) -> Iterator[tuple[Block, State]]:
            conflicts[block] = []
            state = self._through(block, state, conflicts[block], summary)
            if block.callee:
                callee = callees[block] = self.run(block.callee, state)
                if callee.exit is None:
                    return
                state = callee.exit
            elif block.exit is Exit.CALL:
                state = {}
            elif block.exit is Exit.RETURN:
                exits[block] = state
            for successor in block.successors:
                yield successor, state

        solve({entry: start}, flow, join)
        summary.exit = reduce(join, exits.values()) if exits else None
        summary.conflicts = [conflict for found in conflicts.values() for conflict in found]
        summary.callees = list(callees.values())

    def _through(self, block: Block, state: State, found: list[Conflict], summary: Summary) -> State:
        """The state after a block. Its conflicts are added to `found`."""
        plain = self._effects.plain
        effects = self._effects.of
        special = self._special
        loads = self._counters.loads
        tally_of = self._counters.tally_of
        state = dict(state)
        results, sources = _held(state) if state else (0, 0)
        for position, instruction in enumerate(block.instructions):
            # Most instructions issue nothing, and touch no register that is in flight.
            if instruction.opcode in plain and not (
                (results and (instruction.reads & results or instruction.writes & results))
                or (sources and instruction.writes & sources)
            ):
                continue
            effect = (special and special.get(block.addresses[position])) or effects[instruction]
            keeps, reads, writes, _, events = effect
            if keeps and state and self._wait(state, effect):
                results, sources = _held(state)
            if (results and (reads | writes) & results) or (sources and writes & sources):
                found += self._conflicts(block, position, state, effect)
                results, sources = _held(state)
            for queue, registers in events:
                if (tally := tally_of.get(queue)) and (tally in state or not queue.ordered):
                    self._tally(state, tally, registers)
                ages = state.get(queue)
                if ages is None:
                    if registers:
                        state[queue] = (registers,)
                elif not queue.ordered:
                    state[queue] = (ages[0] | registers,)
                elif len(ages) < queue.limit:
                    state[queue] = (registers, *ages)
                else:  # it issues only once the oldest has finished
                    if queue is loads:
                        summary.overflows = True
                    _keep(state, queue, (registers, *ages[:-1]))
                held = registers | whole(registers) if registers >= _FIRST_HALF else registers
                if queue.holds_sources:
                    sources |= held
                else:
                    results |= held
        return state

    def _tally(self, state: State, tally: Queue, registers: int) -> None:
        """LLVM takes an operation to be over once a counter's worth have followed it, flat ones included."""
        ages = state[tally] = (registers, *_ages(state, tally))
        if len(ages) > tally.limit:
            over = ages[-1] & ~reduce(or_, ages[:-1])
            for queue, its_tally in self._counters.tally_of.items():
                if its_tally is tally and queue in state:
                    _keep(state, queue, tuple(held & ~over for held in state[queue]))
        _keep(state, tally, ages[: tally.limit])

    def _wait(self, state: State, effect: Effect) -> bool:
        """Takes out what an instruction waits for. False if the state is sure to be the same."""
        changed = False
        for queue, count in effect.keeps:
            if queue in state and len(state[queue]) > count:
                _keep(state, queue, state[queue][:count])
                changed = True
            if self._counters.vector_replays in state and queue in (
                self._counters.loads,
                self._counters.stores,
            ):
                self._translated(state, IS_LOAD if queue is self._counters.loads else IS_STORE, count)
                changed = True
        return changed

    def _translated(self, state: State, kind: int, count: int) -> None:
        """Addresses are translated in order, so an operation's end frees its sources and all older ones."""
        queue = self._counters.vector_replays
        ages = state[queue]
        certain = [age for age, held in enumerate(ages) if held & (IS_LOAD | IS_STORE) == kind]
        if len(certain) > count:
            ages = ages[: certain[count]]
        _keep(state, queue, ages if count else tuple(held & ~kind for held in ages))

    def _conflicts(self, block: Block, position: int, state: State, effect: Effect) -> list[Conflict]:
        """One for each queue that holds a register that the instruction needs."""
        found = []
        replays = self._counters.vector_replays
        for queue, ages in list(state.items()):
            reads = 0 if queue.holds_sources else effect.reads
            used = reads if queue in effect.follows else reads | effect.writes
            registers = used & reduce(or_, ages)
            if not registers or queue.tallies:
                continue
            count = next(age for age, held in enumerate(ages) if held & registers)
            if queue is replays and effect.events and effect.events[-1].queue is replays:
                _keep(state, queue, ages[:count])  # its own address is translated after theirs
                continue
            found.append(Conflict(block, position, queue, registers, count, bool(reads & registers)))
            if self._stands_for_later_uses(found[-1]):
                _keep(state, queue, tuple(held & ~registers for held in ages))
        if found and block.addresses[position] in self._mended:
            self._wait(state, Effect(self._effects.keeps(weakest(found)), 0, 0, (), ()))
        return found
