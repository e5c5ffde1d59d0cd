"""What holds on every path of a function: constants, and lane masks that are not zero.

That decides some branches. A block that only their other arms lead to never runs.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from wavetank.analysis import symbolic
from wavetank.analysis.blocks import Block, Exit, Function
from wavetank.analysis.register_sets import members
from wavetank.analysis.solver import solve
from wavetank.analysis.terms import APERTURE, Node, Op, Term, free, register, substitute
from wavetank.isa.instruction import EXEC, SCC, VGPR_BIT

_LARGEST_TERM = 24


class State(NamedTuple):
    values: Mapping[int, Term]  # by register: a number, or the aperture
    nonzero: frozenset[int]  # masks, each as the set of its registers

    @property
    def registers(self) -> int:
        return sum(1 << each for each in self.values)


def _join(old: State, new: State) -> State:
    return State(dict(old.values.items() & new.values.items()), old.nonzero & new.nonzero)


def destination(block: Block, *, taken: bool) -> int | None:
    """Where the branch that ends a block goes."""
    return block.instructions[-1].branch_target(block.addresses[-1]) if taken else block.end


class Known:
    """`has_scratch` says whether the kernel that runs the function has any private memory."""

    def __init__(self, function: Function, wave_size: int, *, has_scratch: bool) -> None:
        self._lanes = 3 if wave_size == 64 else 1
        self.exec = self._lanes << EXEC
        self._after: dict[Block, State] = {}
        # A wave starts with at least one lane on. A function may be called with none.
        start = State(
            {} if has_scratch else {symbolic.PRIVATE_APERTURE: APERTURE},
            frozenset({self.exec} if function.link is None else ()),
        )
        self.before = solve({function.entry: start}, self._flow, _join) if function.entry else {}

    def leads(self, block: Block, address: int) -> bool:
        """Whether a wave may run a block and then go on at this address."""
        return block in self._after and self._on_edge(block, address) is not None

    def has_lanes(self, block: Block, position: int) -> bool:
        """Whether EXEC is surely not zero at an instruction."""
        for state, part in ((self.before, slice(position)), (self._after, slice(position, None))):
            unchanged = not any(each.writes & self.exec for each in block.instructions[part])
            if unchanged and block in state and self.exec in state[block].nonzero:
                return True
        return False

    def _flow(self, block: Block, state: State) -> Iterator[tuple[Block, State]]:
        self._after[block] = self._through(block, state)
        for successor in block.successors:
            if (arriving := self._on_edge(block, successor.address)) is not None:
                yield successor, arriving

    def _through(self, block: Block, state: State) -> State:
        values = dict(state.values)  # terms of the registers as they were at the block's start
        held = state.registers
        written = 0
        for address, instruction in block:
            if not (symbolic.follows(instruction) or symbolic.clobbered(instruction) & held):
                continue
            results = symbolic.results[instruction]
            # Follow a VGPR once a term mentions it, so that a later value is not taken for the same.
            for each in members(instruction.reads & ~held & -1 << VGPR_BIT) if results else ():
                values[each] = register(each)
                held |= 1 << each
            changed = symbolic.clobbered(instruction)
            changed &= held | ~(-2 << SCC) | sum(1 << each for each in results)
            new = {each: substitute(term, values, held) for each, term in results.items()}
            for each in members(changed):
                term = new.get(each)
                too_large = isinstance(term, Node) and term.size > _LARGEST_TERM
                values[each] = free((address, each)) if term is None or too_large else term
            held |= changed
            written |= changed

        nonzero = {mask for mask in state.nonzero if not mask & written}
        for first in members(written & ~(-1 << SCC)):
            mask = self._lanes << first
            if _is_nonzero(substitute(symbolic.any_bit(mask), values, held), state.nonzero):
                nonzero.add(mask)

        lost = 0
        if block.exit is Exit.CALL:
            lost = block.callee.clobbers if block.callee else ~(1 << symbolic.PRIVATE_APERTURE)
        constants = {
            each: term
            for each, term in values.items()
            if (isinstance(term, int) or term is APERTURE) and not lost >> each & 1
        }
        return State(constants, frozenset(mask for mask in nonzero if not mask & lost))

    def _on_edge(self, block: Block, address: int) -> State | None:
        """The state on going from a block to an address. None if its branch surely goes the other way."""
        state = self._after[block]
        test = symbolic.tested(block.instructions[-1])
        if test is None or destination(block, taken=True) == block.end:
            return state
        registers, taken_if_set = test
        value = substitute(symbolic.any_bit(registers), state.values, state.registers)
        if taken_if_set == (address != block.end):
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
