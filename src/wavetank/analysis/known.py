"""What holds on every path of a function: constants, and lane masks that are not zero.

That decides some branches. A block that only their other arms lead to never runs.

Within a block, registers are followed as terms of those at its start. That shows, for instance, that a mask
has had a nonzero one merged into it. Only the conclusions are passed on to the next block.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from wavetank.analysis import symbolic
from wavetank.analysis.blocks import Block, Exit, Function
from wavetank.analysis.register_sets import VECTOR_REGISTERS, members
from wavetank.analysis.solver import solve
from wavetank.analysis.terms import APERTURE, Node, Op, Term, free, register, substitute
from wavetank.isa.instruction import EXEC, SCC, Instruction

_LARGEST_TERM = 24  # nodes; a larger one is replaced by an input
_MASK_REGISTERS = (1 << SCC) - 1  # those that can hold a lane mask
_ALWAYS_FOLLOWED = _MASK_REGISTERS | 1 << SCC


class State(NamedTuple):
    values: Mapping[int, Term]  # by register: a number, or the aperture
    nonzero: frozenset[int]  # masks, each as the set of its registers

    @property
    def registers(self) -> int:
        return sum(1 << each for each in self.values)


def _join(old: State, new: State) -> State:
    return State(dict(old.values.items() & new.values.items()), old.nonzero & new.nonzero)


class _Terms:
    """The registers part way through a block, as terms of those at its start."""

    def __init__(self, state: State) -> None:
        self.values = dict(state.values)
        self.written = 0
        self._held = state.registers  # the set of those in `values`

    def now(self, term: Term) -> Term:
        """A term of the registers as they are now, in terms of those at the start."""
        return substitute(term, self.values, self._held)

    def run(self, block: Block) -> None:
        for address, instruction in block:
            if symbolic.follows(instruction) or symbolic.clobbered(instruction) & self._held:
                self._step(address, instruction)

    def _step(self, address: int, instruction: Instruction) -> None:
        results = symbolic.results[instruction]
        if results:
            # Follow a VGPR once a term mentions it, so that a later value is not taken for the same.
            for each in members(instruction.reads & VECTOR_REGISTERS & ~self._held):
                self.values[each] = register(each)
                self._held |= 1 << each
        new = {each: self.now(term) for each, term in results.items()}
        followed = self._held | _ALWAYS_FOLLOWED
        for each in results:
            followed |= 1 << each
        changed = symbolic.clobbered(instruction) & followed
        for each in members(changed):
            term = new.get(each)
            too_large = isinstance(term, Node) and term.size > _LARGEST_TERM
            self.values[each] = free((address, each)) if term is None or too_large else term
        self._held |= changed
        self.written |= changed


class Known:
    """`has_scratch` says whether the kernel that runs the function has any private memory."""

    def __init__(self, function: Function, wave_size: int, *, has_scratch: bool) -> None:
        self._mask_at_zero = (
            0b11 if wave_size == 64 else 0b1
        )  # the registers of a lane mask that starts at s0
        self.exec = self._mask_at_zero << EXEC
        self._after: dict[Block, State] = {}
        # A wave starts with at least one lane on. A function may be called with none.
        start = State(
            {} if has_scratch else {symbolic.PRIVATE_APERTURE: APERTURE},
            frozenset({self.exec} if function.link is None else ()),
        )
        # Blocks that never run are missing.
        self.before = solve({function.entry: start}, self._flow, _join) if function.entry else {}

    def leads(self, block: Block, address: int) -> bool:
        """Whether a wave may run a block and then go on at this address."""
        return block in self._after and self._on_edge(block, address) is not None

    def has_lanes(self, block: Block, position: int) -> bool:
        """Whether EXEC is surely not zero at an instruction."""
        if block not in self.before:
            return False
        since_start = self._stays_on(self.before[block], block.instructions[:position])
        return since_start or self._stays_on(self._after[block], block.instructions[position:])

    def _stays_on(self, state: State, between: list[Instruction]) -> bool:
        return self.exec in state.nonzero and not any(each.writes & self.exec for each in between)

    def _flow(self, block: Block, state: State) -> Iterator[tuple[Block, State]]:
        self._after[block] = self._through(block, state)
        for successor in block.successors:
            if (arriving := self._on_edge(block, successor.address)) is not None:
                yield successor, arriving

    def _through(self, block: Block, state: State) -> State:
        """The state once a block, and any call that ends it, has run."""
        terms = _Terms(state)
        terms.run(block)
        nonzero = {mask for mask in state.nonzero if not mask & terms.written}
        for first in members(terms.written & _MASK_REGISTERS):
            mask = self._mask_at_zero << first
            if _is_nonzero(terms.now(symbolic.any_bit(mask)), state.nonzero):
                nonzero.add(mask)

        lost = 0
        if block.exit is Exit.CALL:
            lost = block.callee.clobbers if block.callee else ~(1 << symbolic.PRIVATE_APERTURE)
        constants = {
            each: term
            for each, term in terms.values.items()
            if (isinstance(term, int) or term is APERTURE) and not lost >> each & 1
        }
        return State(constants, frozenset(mask for mask in nonzero if not mask & lost))

    def _on_edge(self, block: Block, address: int) -> State | None:
        """The state on going from a block to an address. None if its branch surely goes the other way."""
        state = self._after[block]
        test = symbolic.tested(block.instructions[-1])
        if test is None or block.branch_target == block.end:
            return state
        registers, taken_if_set = test
        value = substitute(symbolic.any_bit(registers), state.values, state.registers)
        is_taken = address != block.end
        if is_taken == taken_if_set:  # some bit is set
            if value == 0:
                return None
            return State(state.values, state.nonzero | {registers})
        if registers in state.nonzero or _is_nonzero(value, state.nonzero):
            return None
        return State({**state.values, **dict.fromkeys(members(registers), 0)}, state.nonzero)


def _is_nonzero(term: Term, masks: frozenset[int]) -> bool:
    """Whether a term is an or of things that include a set bit, or the whole of one of these masks."""
    registers = 0
    parts = [term]
    for part in parts:
        if isinstance(part, int):
            if part:
                return True
        elif part.op is Op.OR:
            parts += part.args
        elif part.op is Op.REGISTER:
            registers |= part.registers
    return any(mask & registers == mask for mask in masks)
