"""Which LDS accesses certainly meet which copies from memory into LDS.

Pipelined kernels read one buffer while a copy fills another, so a copy in flight proves nothing by itself.

Addresses are known only for the first work-item. Each copy gets a register of its own (see `zones`), and an
access that is known to meet it is said to read that. The rest is the same as for any load.
"""

from collections.abc import Container
from itertools import islice

from wavetank.analysis.blocks import Block
from wavetank.analysis.first_lane import Values, first_lane, value
from wavetank.analysis.graphs import Graph
from wavetank.analysis.memo import Memo
from wavetank.analysis.waits.effects import Effect, Effects
from wavetank.analysis.waits.zones import FIRST_COPY
from wavetank.isa.instruction import EXEC, M0, Instruction, Opcode
from wavetank.isa.waits import Event

_MOST_COPIES = 1024  # later ones are not followed
_WIDE = frozenset(
    {"buffer_load_dwordx3", "buffer_load_dwordx4", "global_load_lds_dwordx3", "global_load_lds_dwordx4"}
)
_ATOMIC_BARRIER_ENABLE = 1 << 18  # in the first dword of a tensor descriptor's second group
_NO_ADDRESS = 1 << 64  # beyond all code


def _is_copy(instruction: Instruction) -> bool:
    traits = instruction.opcode.traits
    return "lds_dma" in traits and "load" in traits


def _is_access(instruction: Instruction) -> bool:
    traits = instruction.opcode.traits
    return "ds" in traits and not traits.isdisjoint(("load", "store")) and not instruction.fields["gds"]


def _signals(instruction: Instruction, values: Values) -> bool:
    """Whether a barrier object in LDS hears when copies end, so that they need no wait."""
    if "tensor" in instruction.opcode.traits:
        return bool(values.get(instruction.operands["group1"].index, 0) & _ATOMIC_BARRIER_ENABLE)
    return instruction.opcode.operation == "ds_atomic_async_barrier_arrive_b64"


def _may_store(opcode: Opcode) -> bool:
    traits = opcode.traits
    return "call" in traits or ("store" in traits and not traits.isdisjoint(("ds", "flat")))


def _filled(instruction: Instruction, values: Values, wave_size: int) -> range:
    """LDS addresses that the first wave's copy is known to write."""
    operands = instruction.operands
    size = 1
    if "tensor" in instruction.opcode.traits:
        start = values.get(operands["group0"].index + 1)
    elif not values.get(EXEC, 0) & 1:
        start = None
    elif "lds_addr" in operands:
        start = value(values, operands["lds_addr"])
    else:
        start = values.get(M0)
        if values[EXEC] == 0xFFFF_FFFF:
            size = wave_size * (16 if instruction.opcode.operation in _WIDE else 4)
    offset = instruction.fields["offset"]
    return range(0) if start is None else range(start + offset, start + offset + size)


def _accessed(instruction: Instruction, values: Values) -> int | None:
    """An LDS address that the first work-item is known to use."""
    fields = instruction.fields
    operand = instruction.operands.get("addr")
    if operand is None or fields.get("offset0") or not values.get(EXEC, 0) & 1:
        return None
    base = value(values, operand)
    return None if base is None else base + fields["offset"]


def _before_any_copy_ends(graph: Graph, effects: Effects, copy: int) -> Container[int]:
    """The addresses at which the first copy, if it is in flight, may be the only one that has ever run.

    In a loop it is also its own predecessor, which any wait on its counter may have seen to the end.
    """
    blocks = graph.root.blocks
    in_loop = any(after.address <= copy < block.end for block in blocks for after in block.successors)
    if not in_loop:
        return range(copy, _NO_ADDRESS)
    home = next(block for block in blocks if copy in block.addresses)
    start = home.addresses.index(copy)
    queue = effects.of[home.instructions[start]].events[0].queue
    found = set(home.addresses[start:])
    pending = [(home, start)]
    seen = {home}
    for block, position in pending:
        for address, instruction in islice(block, position, None):
            if queue in dict(effects.of[instruction].keeps):
                break
            found.add(address)
        else:
            pending += [(after, 0) for after in block.successors if after not in seen]
            seen.update(block.successors)
    return found


class _Survey:
    """The kernel's copies and LDS accesses, by address, with what is known of their places in LDS."""

    def __init__(self, graph: Graph) -> None:
        self._wave_size = graph.program.wave_size
        self.copies: dict[int, tuple[Instruction, range]] = {}
        self.accesses: dict[int, tuple[Instruction, int | None]] = {}
        self.signals = False
        first_lane(graph, self._visit)

    def _visit(self, block: Block, address: int, instruction: Instruction, values: Values) -> None:
        if _signals(instruction, values):
            self.signals = True
        if _is_copy(instruction):
            self.copies[address] = instruction, _filled(instruction, values, self._wave_size)
        elif _is_access(instruction):
            self.accesses[address] = instruction, _accessed(instruction, values)


def _first_store(graph: Graph) -> int:
    """The address of the first instruction, other than a copy, that may write LDS."""
    storing = set(filter(_may_store, graph.root.opcodes))
    for block in graph.root.blocks:
        for address, instruction in block:
            if instruction.opcode in storing:
                return address
    return _NO_ADDRESS


def copy_effects(graph: Graph, effects: Effects) -> dict[int, Effect]:
    """By address: each copy as writing a register of its own, and accesses that meet it as reading that."""
    if not any("lds_dma" in opcode.traits for opcode in graph.root.opcodes):
        return {}
    survey = _Survey(graph)
    if not survey.copies or survey.signals:
        return {}
    followed = sorted(survey.copies)[:_MOST_COPIES]
    bits = {address: 1 << (FIRST_COPY + n) for n, address in enumerate(followed)}
    spans = [
        (span, bits[address]) for address, (_, span) in survey.copies.items() if span and address in bits
    ]
    copies_into: Memo[int, int] = Memo(lambda place: sum(bit for span, bit in spans if place in span))
    first_copy = followed[0]
    first_store = _first_store(graph)
    early = _before_any_copy_ends(graph, effects, first_copy)

    special = {}
    used = 0
    for address, (instruction, place) in survey.accesses.items():
        met = 0 if place is None else copies_into[place]
        # While the first copy is in flight and nothing has been stored, there is nothing else to read.
        if first_copy < address < first_store and address in early:
            met |= bits[first_copy]
        if met:
            effect = effects.of[instruction]
            special[address] = effect._replace(reads=effect.reads | met)
            used |= met
    for address, bit in bits.items():
        if bit & used:
            instruction, _ = survey.copies[address]
            effect = effects.of[instruction]
            first, *others = effect.events
            special[address] = effect._replace(events=(Event(first.queue, bit), *others))
    return special
