"""Which loads to defer, which registers may hold their values, and where to take stock of them.

A load is deferred if some path leaves its result unused. Checkpoints go wherever the wave synchronises, at
the first such load of each loop, and where the bits run out. A forward pass then finds the registers that the
bits can reach, so that the tracker adds code for no others.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import or_
from typing import NamedTuple

from wavetank.analysis import CODE, Block, Constants, Exit, Graph, indexed, solve
from wavetank.isa.instruction import Instruction
from wavetank.sanitizers.uses import BITS
from wavetank.sanitizers.uses.demand import EXEC_PAIR, USES, Live, liveness, unsure_results

# EXEC holds no bits, so in a set of registers it can say that a load may be in the wave's lists.
_LISTED = EXEC_PAIR


class Finality(Enum):
    """Whether the loads that are still live at a checkpoint count as used. If not, they go on waiting."""

    ALWAYS = auto()
    IF_IT_STORES = auto()  # the instruction is a store, which may raise a flag unless no lane makes it
    NEVER = auto()


class Checkpoint(NamedTuple):
    """Before an instruction, all deferred loads give up their bits."""

    live: Live  # only the registers that may hold any
    finality: Finality


@dataclass
class Plan:
    """Each mapping is by the address of an instruction. Sets of registers are integers."""

    first_bits: dict[int, int] = field(default_factory=dict)  # of the loads to defer
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)
    holding: dict[int, int] = field(default_factory=dict)  # registers that may have bits as it starts
    receiving: dict[int, int] = field(default_factory=dict)  # those to which it may give bits
    ever_holding: int = 0


def make_plan(graph: Graph, loads: Container[int], synchronising: Container[int]) -> Plan:
    """The two sets hold addresses of instructions."""
    points = dict(_fixed_checkpoints(graph, synchronising))
    live = liveness(graph)
    final = {address for address, finality in points.items() if finality is Finality.ALWAYS}
    unsure = unsure_results(graph, live, final)
    deferred = {
        address: instruction
        for address, instruction in graph
        if address in loads and address in unsure and instruction.writes.bit_count() <= BITS
    }
    if deferred:
        for address in _loads_of_arguments(graph):
            deferred.pop(address, None)
    plan = Plan()
    if deferred:
        points = dict.fromkeys(_first_in_loops(graph, sorted(deferred)), Finality.NEVER) | points
        _give_bits(deferred, points, plan)
        _follow_bits(graph, live, points, plan)
    return plan


def _fixed_checkpoints(graph: Graph, synchronising: Container[int]) -> Iterator[tuple[int, Finality]]:
    """Where the wave may come into order with another, and where its registers cannot be followed."""
    for block in graph.blocks:
        for address, instruction in block:
            traits = instruction.opcode.traits
            if indexed(instruction, block.mode):
                yield address, Finality.ALWAYS
            elif address in synchronising:
                only_stores = "store" in traits and traits.isdisjoint(("atomic", "tensor"))
                yield address, Finality.IF_IT_STORES if only_stores else Finality.ALWAYS
        if block.exit is not Exit.FLOW:
            yield block.addresses[-1], Finality.ALWAYS


def _loads_of_arguments(graph: Graph) -> Iterator[int]:
    """Nothing writes these, and their bits would be in every address."""

    def flow(block: Block, known: Constants) -> list[tuple[Block, Constants]]:
        after = known.after(block)
        return [(successor, after) for successor in block.successors]

    starts = {graph.entry: graph.entry_constants()} if graph.entry else {}
    for block, at_start in solve(starts, flow, Constants.join).items():
        if not any("smem" in instruction.opcode.traits for instruction in block.instructions):
            continue
        known = at_start.copy()
        for address, instruction in block:
            base = instruction.operands.get("saddr")
            pointer = known.pointer(base) if base and "smem" in instruction.opcode.traits else None
            if pointer and pointer.base != CODE:
                yield address
            known.step(address, instruction)


def _first_in_loops(graph: Graph, loads: list[int]) -> Iterator[int]:
    """Each pass of a loop needs the same bits again."""
    for block in graph.blocks:
        for head in block.successors:
            first = bisect_left(loads, head.address)
            if head.address <= block.address and first < len(loads) and loads[first] < block.end:
                yield loads[first]


def _give_bits(deferred: dict[int, Instruction], points: dict[int, Finality], plan: Plan) -> None:
    """Adds checkpoints where the bits run out. Loads that come to share a bit are used together."""
    bit = 0
    for address in sorted(points.keys() | deferred.keys()):
        dwords = deferred[address].writes.bit_count() if address in deferred else 0
        if bit + dwords > BITS:
            points.setdefault(address, Finality.NEVER)
        if address in points:
            bit = 0
        if dwords:
            plan.first_bits[address] = bit
        bit += dwords


def _follow_bits(graph: Graph, live: dict[int, Live], points: dict[int, Finality], plan: Plan) -> None:
    """Fills in the plan's sets of registers, and those of its checkpoints that some load reaches."""
    arriving: dict[int, int] = defaultdict(int)

    def flow(block: Block, holding: int) -> list[tuple[Block, int]]:
        for address, instruction in block:
            arriving[address] |= holding
            if arriving[address] and address in points:
                held = Live(*(registers & arriving[address] & ~_LISTED for registers in live[address]))
                plan.checkpoints[address] = Checkpoint(held, points[address])
                holding = held.active | held.inactive
                still_waiting = holding and points[address] is not Finality.ALWAYS
                holding = holding | _LISTED if still_waiting else 0
            plan.holding[address] = plan.holding.get(address, 0) | holding & ~_LISTED
            computes = instruction.opcode.traits.isdisjoint(USES)
            if address in plan.first_bits or (computes and instruction.reads & plan.holding[address]):
                plan.receiving[address] = instruction.writes & ~EXEC_PAIR
                plan.ever_holding |= plan.receiving[address]
                holding |= instruction.writes | _LISTED
        return [(successor, holding) for successor in block.successors]

    solve(dict.fromkeys(graph.blocks, 0), flow, or_)
