"""What each instruction means to the wait analysis, worked out once."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from wavetank.analysis.memo import Memo
from wavetank.analysis.waits import zones
from wavetank.analysis.waits.zones import IS_LOAD, IS_STORE, LDS_STORE
from wavetank.isa.halves import Halves, halves
from wavetank.isa.instruction import EXEC, Instruction, Opcode
from wavetank.isa.waits import Counters, Event, Queue

_ANY_LANE = frozenset({"v_readlane_b32", "v_readfirstlane_b32", "v_writelane_b32"})
_ARRIVALS = frozenset({"s_barrier", "s_barrier_signal", "s_barrier_signal_isfirst"})
_DRAINING_TRAITS = frozenset({"branch", "barrier", "message", "trap"})
_DRAINING_OPERATIONS = frozenset({"s_setreg_b32", "s_setreg_imm32_b32", "s_getreg_b32", "s_set_vgpr_msb"})

Keeps = tuple[tuple[Queue, int], ...]  # how many of each queue's youngest operations may still be in flight


class Effect(NamedTuple):
    """The parts apply in this order."""

    keeps: Keeps
    reads: int
    writes: int
    follows: tuple[Queue, ...]  # it may overwrite what these hold, as its result arrives after theirs
    events: tuple[Event, ...]


def is_masked(instruction: Instruction) -> bool:
    """Whether it leaves registers and memory alone when EXEC is zero."""
    opcode = instruction.opcode
    if "matrix" in opcode.traits or "tensor" in opcode.traits or opcode.operation in _ANY_LANE:
        return False
    return bool(instruction.reads >> EXEC & 1) and "salu" not in opcode.traits


class Effects:
    """With `by_halves`, a load of half of a VGPR leaves the other half free. That makes the sets larger."""

    def __init__(self, counters: Counters, by_halves: bool = False) -> None:
        self.counters = counters
        self._by_halves = by_halves
        self._loads_in_order = counters.target.has("vmem-write-vgpr-in-order")
        self.matters: Memo[Opcode, bool] = Memo(self._matters)  # if not, only its registers do
        self.plain: set[Opcode] = set()  # those seen so far that do not matter; the quickest to ask
        self.of: Memo[Instruction, Effect] = Memo(self._effect)

    def keeps(self, counts: Mapping[str, int]) -> Keeps:
        """What a wait for these counts leaves in flight. Of an unordered queue, only zero says anything."""
        counters = self.counters
        found = [
            (queue, counts[queue.counter])
            for queue in counters.queues
            if queue.counter in counts and (queue.ordered or not counts[queue.counter])
        ]
        if (counters.scalar, 0) in found and counters.scalar_replays.limit:
            found.append((counters.scalar_replays, 0))
        return tuple(found)

    def _matters(self, opcode: Opcode) -> bool:
        """Whether it can issue an operation or wait for one."""
        traits = opcode.traits
        if opcode.encoding == "vinterp" or not traits.isdisjoint(self.counters.limits):
            return True
        if self._drains_replays(opcode):
            return True
        return "barrier" in traits or ("wait" in traits and opcode.operation != "s_waitcnt_depctr")

    def _drains_replays(self, opcode: Opcode) -> bool:
        """Hardware finishes address translation before these. LLVM after 22, and so Triton, relies on it."""
        drains = opcode.operation in _DRAINING_OPERATIONS or not opcode.traits.isdisjoint(_DRAINING_TRAITS)
        return drains and bool(self.counters.vector_replays.limit)

    def _effect(self, instruction: Instruction) -> Effect:
        counters = self.counters
        opcode = instruction.opcode
        traits = opcode.traits
        reads, writes = self._needs(instruction)
        if not self.matters[opcode]:
            self.plain.add(opcode)
            return Effect((), reads, writes, (), ())
        events = counters.events(instruction, self._holds(instruction))
        follows: tuple[Queue, ...] = ()
        keeps = () if events else self.keeps(counters.waits(instruction))
        if opcode.operation == "s_barrier_wait":
            keeps = ((counters.barrier, 0),)
        elif opcode.operation in _ARRIVALS:
            reads |= LDS_STORE
        elif "xcnt" in traits:  # hardware drains one kind's address translations before it starts the other's
            keeps = ((counters.scalar_replays if "vmem" in traits else counters.vector_replays, 0),)
            if "vmem" in traits:
                queue, registers = events[-1]
                events[-1] = Event(
                    queue, registers | (IS_STORE if counters.stores.counter in traits else IS_LOAD)
                )
        if self._drains_replays(opcode):
            keeps += (counters.vector_replays, 0), (counters.scalar_replays, 0)
        if len(events) == 1:
            queue = events[0].queue
            if queue is counters.lds and "store" in traits:
                events[0] = Event(queue, events[0].registers | LDS_STORE)
            if queue is counters.lds:
                follows = (queue,)
            elif queue is counters.loads and self._loads_in_order:
                # What a flat load gets from memory comes back by the same way.
                follows = queue, counters.flat_loads
        return Effect(keeps, reads, writes, follows, tuple(events))

    def _holds(self, instruction: Instruction) -> tuple[int, int] | None:
        """The halves that a memory operation has yet to read, and to write."""
        if not self._by_halves:
            return None
        reads, writes = halves(instruction, self.counters.target)
        return zones.pending(reads), zones.pending(writes)

    def _needs(self, instruction: Instruction) -> tuple[int, int]:
        """What must be out of flight for an instruction to read, and to write."""
        if not self._by_halves:
            return instruction.reads & ~instruction.merges, instruction.writes
        target = self.counters.target
        reads, writes = halves(instruction, target)
        at_risk = writes
        if "valu" in instruction.opcode.traits and target.has("d16-write-vgpr32"):
            at_risk = Halves.whole(writes.registers)  # a load of the other half may undo the write
        return zones.touched(reads), zones.touched(at_risk)


effects = cache(Effects)
