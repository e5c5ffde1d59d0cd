"""Which loads to defer, which registers may hold their values, and where to take stock of them.

Sets of registers are integers, as in `isa.instruction`. Taking a load to be sure of use, or a register to be
live, can only make an unused load count as used. It never hides a race.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from operator import and_, or_
from typing import NamedTuple, TypeVar

from wavetank.analysis import CODE, Block, Constants, Exit, Graph, indexed, solve
from wavetank.isa.instruction import EXEC, SCALARS, Instruction, Kind
from wavetank.sanitizers.uses import BITS

State = TypeVar("State")

_EXEC = 3 << EXEC
_SCALARS = (1 << SCALARS) - 1
_EVERY = -1
_SELECTS = frozenset({"v_cndmask_b16", "v_cndmask_b32", "s_cselect_b32", "s_cselect_b64"})
_MASKS = frozenset({"v_and_b16", "v_and_b32", "s_and_b32", "s_and_b64"})
_WIDEN_EXEC = frozenset({"s_or_b32", "s_or_b64"})
_USES = ("load", "store", "branch", "call", "matrix")


class Live(NamedTuple):
    """Registers that may yet be read, in the lanes that EXEC now turns on and in the others."""

    active: int = 0
    inactive: int = 0

    def union(self, other: "Live") -> "Live":
        return Live(self.active | other.active, self.inactive | other.inactive)


class Checkpoint(NamedTuple):
    """Before an instruction, all deferred loads give up their bits."""

    live: Live  # only the registers that may hold any
    final: bool  # loads that are still live count as used. Otherwise they go on waiting, under `OLDER`


@dataclass
class Plan:
    """Each mapping is by the address of an instruction."""

    first_bits: dict[int, int] = field(default_factory=dict)  # of the loads to defer
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)
    holding: dict[int, int] = field(default_factory=dict)  # registers that may have bits as it starts
    receiving: dict[int, int] = field(default_factory=dict)  # those to which it may give bits
    ever_holding: int = 0


def make_plan(graph: Graph, plain_loads: Container[int], synchronising: Container[int]) -> Plan:
    """The two sets hold addresses of instructions."""
    final = {
        address
        for block in graph.blocks
        for address, instruction in block
        if address in synchronising or indexed(instruction, block.mode)
    }
    final.update(block.addresses[-1] for block in graph.blocks if block.exit is not Exit.FLOW)
    live = _liveness(graph)
    deferred = _in_doubt(graph, plain_loads, final, live)
    plan = Plan()
    if deferred:
        renewals = _give_bits(graph, deferred, final, plan)
        _follow_bits(graph, live, final, renewals, plan)
    return plan


def _backwards(
    starts: dict[Block, State],
    step: Callable[[Block, int, Instruction, State], State],
    join: Callable[[State, State], State],
) -> Iterator[tuple[int, Instruction, State, State]]:
    """Solves a backward analysis. Gives each instruction's address, itself, and the states around it."""
    states: dict[Block, list[tuple[int, Instruction, State, State]]] = {}

    def flow(block: Block, after: State) -> list[tuple[Block, State]]:
        states[block] = []
        for address, instruction in reversed(list(block)):
            before = step(block, address, instruction, after)
            states[block].append((address, instruction, before, after))
            after = before
        return [(predecessor, after) for predecessor in block.predecessors]

    solve(starts, flow, join, backwards=True)
    for found in states.values():
        yield from found


def _liveness(graph: Graph) -> dict[int, Live]:
    """Before each instruction. Other functions may read anything."""

    def step(block: Block, _: int, instruction: Instruction, after: Live) -> Live:
        if indexed(instruction, block.mode):
            return Live(_EVERY, _EVERY)
        active, inactive = after
        if instruction.writes & _EXEC:
            active = inactive = active | inactive
        if instruction.extension or not instruction.opcode.traits.isdisjoint(("cross_lane", "matrix")):
            # It may read lanes that are off, and leave some that are on as they were.
            return Live(active | instruction.reads, inactive | instruction.reads)
        active = active & ~instruction.writes | instruction.reads
        return Live(active, inactive & ~_SCALARS)

    starts = {
        block: Live() if block.exit in (Exit.FLOW, Exit.END) else Live(_EVERY, _EVERY)
        for block in graph.blocks
    }
    live: dict[int, Live] = defaultdict(Live)
    for address, _, before, _ in _backwards(starts, step, Live.union):
        live[address] = live[address].union(before)
    return live


def _in_doubt(
    graph: Graph, plain_loads: Container[int], final: set[int], live: dict[int, Live]
) -> dict[int, Instruction]:
    """The loads of which some path may leave a dword unused, in some lane."""
    selected = 0
    for _, instruction in graph:
        if instruction.opcode.operation in _SELECTS:
            selected |= instruction.writes

    def step(_: Block, address: int, instruction: Instruction, used: int) -> int:
        return live[address].active if address in final else _used_before(instruction, used, selected)

    starts = dict.fromkeys(graph.blocks, _EVERY)
    found = {
        address: instruction
        for address, instruction, _, used in _backwards(starts, step, and_)
        if address in plain_loads and instruction.writes & ~used and instruction.writes.bit_count() <= BITS
    }
    for address in _loads_of_arguments(graph) if found else ():
        found.pop(address, None)
    return found


def _used_before(instruction: Instruction, used: int, selected: int) -> int:
    """Takes and gives the registers that are sure to be used in every lane that is on."""
    traits, operands = instruction.opcode.traits, instruction.operands
    if instruction.writes & _EXEC:
        return instruction.reads | (used if instruction.opcode.operation in _WIDEN_EXEC else 0)
    before = used & ~instruction.writes
    if not traits.isdisjoint(_USES):
        # Compilers turn a lane's store off by choosing an address that is out of range.
        chosen = "ds" in traits and "addr" in operands and operands["addr"].registers & selected
        unsure = _registers(instruction, "data", "data1") if "buffer" in traits or chosen else 0
        return before | instruction.reads & ~unsure
    if instruction.partner is None:
        return before | _passed_on(instruction, instruction.reads, used)
    for half in (instruction, instruction.partner):
        before |= _passed_on(half, _registers(half, "src0", "src1", "src2"), used)
    return before


def _passed_on(instruction: Instruction, sources: int, used: int) -> int:
    """Those of a computation's sources that are sure to be used through it."""
    result = _registers(instruction, "vdst") or _registers(instruction, "sdst") or instruction.writes
    operation = instruction.opcode.operation
    if not result or result & ~used or operation in _SELECTS:
        return 0
    if operation in _MASKS:
        kinds = {instruction.operands[role].kind for role in ("src0", "src1")}
        return 0 if kinds.isdisjoint((Kind.CONSTANT, Kind.LITERAL)) else sources
    return sources


def _registers(instruction: Instruction, *roles: str) -> int:
    registers = 0
    for role in instruction.operands.keys() & roles:
        registers |= instruction.operands[role].registers
    return registers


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


def _give_bits(graph: Graph, deferred: dict[int, Instruction], final: set[int], plan: Plan) -> set[int]:
    """Gives the loads before which the bits must be freed: in each loop, and where they run out."""
    addresses = sorted(deferred)
    renewals = set()
    for block in graph.blocks:
        for head in block.successors:
            first = bisect_left(addresses, head.address)
            if first < len(addresses) and head.address <= block.address and addresses[first] < block.end:
                renewals.add(addresses[first])
    bit = 0
    for address in sorted(final | deferred.keys()):
        dwords = deferred[address].writes.bit_count() if address in deferred else 0
        if bit + dwords > BITS:
            renewals.add(address)
        if address in final or address in renewals:
            bit = 0
        if dwords:
            plan.first_bits[address] = bit
        bit += dwords
    return renewals


def _follow_bits(
    graph: Graph, live: dict[int, Live], final: set[int], renewals: set[int], plan: Plan
) -> None:
    """EXEC stands in the set of registers for the list of deferred loads itself. It never holds bits."""
    arriving: dict[int, int] = defaultdict(int)

    def flow(block: Block, holding: int) -> list[tuple[Block, int]]:
        for address, instruction in block:
            arriving[address] |= holding
            if arriving[address] and (address in final or address in renewals):
                held = Live(*(registers & arriving[address] & ~_EXEC for registers in live[address]))
                plan.checkpoints[address] = Checkpoint(held, address in final)
                holding = 0 if address in final else held.active | held.inactive | _EXEC
            plan.holding[address] = plan.holding.get(address, 0) | holding & ~_EXEC
            computes = instruction.opcode.traits.isdisjoint(_USES)
            if address in plan.first_bits or (computes and instruction.reads & plan.holding[address]):
                plan.receiving[address] = instruction.writes & ~_EXEC
                plan.ever_holding |= plan.receiving[address]
                holding |= instruction.writes | _EXEC
        return [(successor, holding) for successor in block.successors]

    solve(dict.fromkeys(graph.blocks, 0), flow, or_)
