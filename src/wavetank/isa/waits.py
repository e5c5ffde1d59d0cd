"""The wait counters of each target, and what instructions do to them.

A counter counts operations of several kinds, which overtake each other. So the unit here is the queue: the
operations of one kind, which share a counter and, if the queue is ordered, finish in the order of issue.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from wavetank.isa.immediates import wait_count_fields
from wavetank.isa.instruction import EXEC, Instruction
from wavetank.isa.targets import TARGETS, Target

_SPLIT_LIMITS = {
    **dict.fromkeys(("loadcnt", "storecnt", "samplecnt", "dscnt"), 63),
    "bvhcnt": 7,
    "expcnt": 7,
    "kmcnt": 31,
}
_GFX1250_LIMITS = dict.fromkeys(("asynccnt", "tensorcnt", "xcnt"), 63)
_PAIRED = ("loadcnt", "storecnt")  # each can share an instruction with dscnt
# The waits whose immediate has a byte for each of these counters, lowest first.
_COUNTERS_OF_WAIT = {
    "s_waitcnt_vmcnt": ("vmcnt",),
    "s_waitcnt_vscnt": ("vscnt",),
    "s_waitcnt_expcnt": ("expcnt",),
    "s_waitcnt_lgkmcnt": ("lgkmcnt",),
    "s_wait_loadcnt": ("loadcnt",),
    "s_wait_storecnt": ("storecnt",),
    "s_wait_samplecnt": ("samplecnt",),
    "s_wait_bvhcnt": ("bvhcnt",),
    "s_wait_expcnt": ("expcnt",),
    "s_wait_dscnt": ("dscnt",),
    "s_wait_kmcnt": ("kmcnt",),
    "s_wait_xcnt": ("xcnt",),
    "s_wait_asynccnt": ("asynccnt",),
    "s_wait_tensorcnt": ("tensorcnt",),
    "s_wait_loadcnt_dscnt": ("dscnt", "loadcnt"),
    "s_wait_storecnt_dscnt": ("dscnt", "storecnt"),
}


@dataclass(frozen=True, slots=True, eq=False)
class Queue:
    index: int
    name: str  # its operations, in the plural
    counter: str
    limit: int  # the most that the counter holds; issue is taken to stall there
    ordered: bool
    holds_sources: bool  # its operations have yet to read their registers, not to write them
    # A tally lists an ordered queue's operations and flat ones together, to tell when their counter is full.
    tallies: "Queue | None" = None  # the ordered one


class Event(NamedTuple):
    queue: Queue
    registers: int


class Counters:
    """With `split_groups` (tgsplit), a workgroup has no LDS for flat addresses to reach."""

    def __init__(self, target: Target, split_groups: bool) -> None:
        self.target = target
        self.split = split = target.has("gfx12-insts")
        self.stalls = split  # whether the manual says that a full counter stalls issue
        self._fields = {} if split else wait_count_fields(target)
        self.limits = {name: field.read(-1) for name, field in self._fields.items()}
        if split:
            self.limits = _SPLIT_LIMITS | (_GFX1250_LIMITS if target.has("wait-xcnt") else {})
        elif target.has("vscnt"):
            self.limits["vscnt"] = 63
        self.queues: list[Queue] = []
        load, lds, scalar = ("loadcnt", "dscnt", "kmcnt") if split else ("vmcnt", "lgkmcnt", "lgkmcnt")
        store = "storecnt" if split else "vscnt"

        self.loads = self._add("vector loads" if store in self.limits else "vector memory operations", load)
        self.stores = self._add("vector stores", store)
        self.lds = self._add("LDS operations", lds)
        self.scalar = self._add("scalar loads", scalar, ordered=False)
        self.barrier = self._add("barrier signals", scalar, ordered=False)
        self._messages = self._add("messages", scalar)
        self._gds = self._add("GDS operations", lds)
        self._gds_sources = self._add("GDS operations", "expcnt", sources=True)
        self._exports = self._add("exports", "expcnt", sources=True)
        self._parameters = self._add("parameter loads", "expcnt")
        self._samples = self._add("image samples", "samplecnt")
        self._rays = self._add("ray intersections", "bvhcnt")
        self._async_loads = self._add("asynchronous loads", "asynccnt")
        self._async_stores = self._add("asynchronous stores", "asynccnt")
        self._tensors = self._add("tensor copies", "tensorcnt")
        self.vector_replays = self._add("vector memory operations", "xcnt", sources=True)
        self.scalar_replays = self._add("scalar loads", "xcnt", ordered=False, sources=True)

        # gfx8 has no global instructions, so nothing tells its flat accesses from global ones.
        self._flat_reaches_lds = target.has("flat-global-insts") and not split_groups
        # A flat access counts twice: as vector memory, and as LDS.
        self.flat_loads = self.loads
        self._flat_lds = self.lds
        self.tally_of: dict[Queue, Queue] = {}
        if self._flat_reaches_lds and not target.has("gfx10-insts"):
            # The half with no lanes to serve may report back at once, ahead of older operations.
            name = "flat operations"
            self.flat_loads = self._add(name, load, ordered=False)
            self._flat_lds = self._add(name, lds, ordered=False)
            for flat, other in ((self.flat_loads, self.loads), (self._flat_lds, self.lds)):
                tally = self._add(name, flat.counter, ordered=False, tallies=other)
                self.tally_of |= {flat: tally, other: tally}

    def _add(
        self,
        name: str,
        counter: str,
        *,
        ordered: bool = True,
        sources: bool = False,
        tallies: Queue | None = None,
    ) -> Queue:
        """A queue whose counter the target lacks stays empty."""
        self.queues.append(
            Queue(len(self.queues), name, counter, self.limits.get(counter, 0), ordered, sources, tallies)
        )
        return self.queues[-1]

    def events(self, instruction: Instruction, registers: tuple[int, int] | None = None) -> list[Event]:
        """The queues that an instruction joins, with the registers that are unsafe until it has left them.

        `registers` stands for its inputs and its results.
        """
        traits = instruction.opcode.traits
        sources, results = registers or (instruction.reads & ~instruction.merges, instruction.writes)
        if traits.isdisjoint(self.limits):
            return []
        if "vmem" in traits:
            found = [Event(queue, results) for queue in self._vector_queues(traits)]
        elif "asynccnt" in traits:
            found = [Event(self._async_loads, 0)]
        elif "ds" in traits and ("gws" in traits or instruction.fields["gds"]):
            found = [Event(self._gds, results), Event(self._gds_sources, _vectors_and_exec(instruction))]
        elif "export" in traits:
            found = [Event(self._exports, _vectors_and_exec(instruction))]
        else:
            found = [Event(self._other_queue(instruction), results)]
        if "xcnt" in traits:
            queue = self.vector_replays if "vmem" in traits else self.scalar_replays
            found.append(Event(queue, sources))
        return found

    def _vector_queues(self, traits: frozenset[str]) -> list[Queue]:
        if "asynccnt" in traits:
            return [self._async_stores if "store" in traits else self._async_loads]
        for queue in (self._tensors, self._samples, self._rays):
            if queue.counter in traits:
                return [queue]
        stores = self.stores.counter in traits
        if "flat" in traits and self._flat_reaches_lds:
            return [self.stores if stores else self.flat_loads, self._flat_lds]
        return [self.stores if stores else self.loads]

    def _other_queue(self, instruction: Instruction) -> Queue:
        traits = instruction.opcode.traits
        for trait, queue in (("ds", self.lds), ("expcnt", self._parameters), ("message", self._messages)):
            if trait in traits:
                return queue
        return self.barrier if "barrier" in traits and "sdst" not in instruction.operands else self.scalar

    def waits(self, instruction: Instruction) -> dict[str, int]:
        """The most that each counter can hold once the instruction has issued. Full counts are left out."""
        operation = instruction.opcode.operation
        fields = instruction.fields
        if operation == "s_wait_idle" or (operation == "s_waitcnt" and self.split):
            counts = dict.fromkeys(self.limits, 0)
        elif operation == "s_waitcnt":
            counts = {name: field.read(fields["imm"]) for name, field in self._fields.items()}
        elif operation in _COUNTERS_OF_WAIT:
            names = _COUNTERS_OF_WAIT[operation]
            counts = {
                name: fields["imm"] >> 8 * n & self.limits[name]
                for n, name in enumerate(names)
                if name in self.limits
            }
        else:
            counts = {"expcnt": fields["wait_exp"]} if "wait_exp" in fields else {}
        return {name: count for name, count in counts.items() if count < self.limits[name]}

    def assembly(self, counts: Mapping[str, int]) -> list[str]:
        """The fewest instructions that wait for these counts."""
        left = {name: counts[name] for name in self.limits if name in counts}
        if not self.split:
            shared = " ".join(f"{name}({left[name]})" for name in self._fields if name in left)
            stores = [f"s_waitcnt_vscnt null, {left['vscnt']:#x}"] if "vscnt" in left else []
            return [f"s_waitcnt {shared}", *stores] if shared else stores
        lines = []
        for name in _PAIRED:
            if name in left and "dscnt" in left:
                lines.append(f"s_wait_{name}_dscnt {left.pop(name) << 8 | left.pop('dscnt'):#x}")
        return lines + [f"s_wait_{name} {count:#x}" for name, count in left.items()]


def _vectors_and_exec(instruction: Instruction) -> int:
    """Exports and GDS operations read EXEC late too. M0, just below it, they read at once."""
    return instruction.reads & -1 << EXEC


@cache
def _shared(name: str, split_groups: bool) -> Counters:
    return Counters(TARGETS[name], split_groups)


def counters(target: Target, *, split_groups: bool = False) -> Counters:
    return _shared(target.name, split_groups)
