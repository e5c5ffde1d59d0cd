"""What each instruction means to the memory model, as LLVM lays that out for each family."""

from dataclasses import dataclass
from typing import NamedTuple

from wavetank.analysis import Graph
from wavetank.isa.instruction import Instruction
from wavetank.isa.waits import counters
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import U32, U64, Value, constant, trailing_zeros
from wavetank.objects import Kernel
from wavetank.sanitizers.races import async_copies, implicit_atomics, in_flight
from wavetank.sanitizers.races.barriers import Ended, catch_up
from wavetank.sanitizers.races.epochs import BYTES, KIND, NARROW, SITE, Kind
from wavetank.sanitizers.races.release_acquire import Invalidate, WriteBack
from wavetank.sanitizers.state import wave_state
from wavetank.semantics.mode import VSKIP
from wavetank.semantics.wave import Routine, Wave

_DEVICE_SCOPE = 2
_INVALIDATES = {
    "buffer_wbinvl1",
    "buffer_wbinvl1_vol",
    "buffer_gl1_inv",
    "buffer_inv",
    "global_inv",
    "global_wbinv",
}
_WRITES_BACK = {"buffer_wbl2", "global_wb", "global_wbinv"}


class Model(NamedTuple):
    unmarked_stores: bool  # an atomic store of device scope is encoded as a plain one
    barrier_orders_stores: bool  # a workgroup's waves share one in-order path to memory
    writes_back: bool  # a plain store stays in a cache that other workgroups may not share
    lds_flags: bool  # the kernel has something that could acquire through LDS
    global_flags: bool  # or through global memory
    has_engines: bool  # the target can copy to and from LDS asynchronously


@dataclass(frozen=True)
class Enter(Routine):
    """Before a memory instruction. Takes its epoch's fixed bits in each space, its queues and its roles."""


@generates(Enter)
def _enter(f: Body, _: Enter, site: Value, lds_site: Value, queues: Value, roles: Value) -> None:
    catch_up(f)
    state, remaining = wave_state(f), f.variable(queues)
    state.site, state.lds_site = site, lds_site
    state.expected_bit = state.sends = 0
    state.global_queue, state.lds_queue, state.acquires, state.engine = (
        roles.field(8 * n, 8) for n in range(4)
    )
    async_copies.issue(f, roles >> 24)
    with f.loop() as each:
        left = remaining.get()
        f.go_if(left == 0, each.end)
        in_flight.issue(f, trailing_zeros(left))
        remaining.set(left & left - 1)


class Sites:
    """Tells the race checker about each instruction."""

    def __init__(self, kernel: Kernel, graph: Graph) -> None:
        target, descriptor = kernel.target, kernel.descriptor
        self.addresses: list[int] = []  # by site number, from 1
        self._numbers: dict[int, int] = {}
        self._target = target
        self._counters = counters(target, split_groups=bool(descriptor["tg_split"]))
        self._engines = async_copies.by_queue(self._counters)
        self._polling = set().union(*map(implicit_atomics.polling, graph.functions))
        self._fenced = set().union(*map(implicit_atomics.before_invalidations, graph.functions))
        self._guessing = set().union(*map(implicit_atomics.before_swaps, graph.functions))
        self.retry_tests = set().union(*map(implicit_atomics.retry_tests, graph.functions))
        # Only waits for the queues that can hold a store matter.
        storing = (
            i for _, i in graph if not i.opcode.traits.isdisjoint(("store", "atomic", "lds_dma", "tensor"))
        )
        self._used = {event.queue.index for each in storing for event in self._counters.events(each)}
        if graph.indirect_calls:
            self._used = {queue.index for queue in self._counters.queues}
        two_paths = (
            descriptor["tg_split"] or descriptor["workgroup_processor_mode"] or target.has("gfx1250-insts")
        )
        acquirers = [i.opcode.traits for a, i in graph if self._acquires(a, i)]
        self.model = Model(
            unmarked_stores=not (target.has("gfx940-insts") or target.has("gfx12-insts")),
            barrier_orders_stores=not two_paths,
            writes_back=target.has("gfx940-insts") or target.has("gfx1250-insts"),
            has_engines=any(queue.limit for queue in self._engines),
            lds_flags=any("ds" in each or "flat" in each for each in acquirers) or bool(graph.indirect_calls),
            global_flags=any("ds" not in each for each in acquirers) or bool(graph.indirect_calls),
        )

    def before(self, wave: Wave, instruction: Instruction) -> None:
        traits, operation = instruction.opcode.traits, instruction.opcode.operation
        if wave.mode & VSKIP and not traits.isdisjoint(("vmem", "ds")):
            return
        for counter, remaining in self._counters.waits(instruction).items():
            for queue in self._counters.queues:
                if queue.counter == counter and not queue.holds_sources and queue.index in self._used:
                    wave.call(in_flight.Waited(), constant(queue.index, U32), constant(remaining, U32))
                    if engine := self._engines.get(queue):
                        wave.call(async_copies.Waited(), constant(engine, U32), constant(remaining, U32))
        if "end" in traits:
            wave.call(Ended())
        elif not traits.isdisjoint(("vmem", "ds", "smem", "tensor")):
            self._enter(wave, instruction)
            self.take_turns(wave, instruction)
            wide = self._reaches_device(instruction)
            if operation in _WRITES_BACK and wide:
                wave.call(WriteBack())
            if operation in _INVALIDATES and (wide or self.model.unmarked_stores):
                wave.call(Invalidate())

    def may_defer(self, address: int, instruction: Instruction) -> bool:
        """Whether it loads registers from memory that waves share, and is no part of a wait or a swap."""
        if address in self._polling or address in self._guessing or "format" in instruction.opcode.traits:
            return False
        return implicit_atomics.is_load(instruction) and not implicit_atomics.is_private(instruction)

    def synchronises(self, address: int, instruction: Instruction) -> bool:
        """Whether it may put the wave's accesses in order with another wave's."""
        traits = instruction.opcode.traits
        if not traits.isdisjoint(("barrier", "atomic", "cache", "gws", "tensor")):
            return True
        if "store" in traits and not implicit_atomics.is_private(instruction):  # it may raise a flag
            in_lds = self.model.lds_flags and not traits.isdisjoint(("ds", "flat"))
            in_global = self.model.global_flags and "ds" not in traits
            return in_lds or in_global or self._kind(address, instruction)[0] is not Kind.PLAIN
        return self._acquires(address, instruction)

    def take_turns(self, wave: Wave, _: Instruction) -> None:
        """All that the sanitizers do to the schedule. A replay without them needs it too."""
        if wave.address in self._polling:
            # Otherwise one waiter could run on and release again before the next has looked, and that one
            # would be in order with the later release only by luck.
            wave.set_state("limit", constant(0, U64))
            wave.pause()

    def _enter(self, wave: Wave, instruction: Instruction) -> None:
        queues = [
            event.queue for event in self._counters.events(instruction) if not event.queue.holds_sources
        ]
        first, last = (queues[0].index, queues[-1].index) if queues else (0, 0)
        kind, narrow = self._kind(wave.address, instruction)
        site = self._number(wave.address) << SITE.first | kind << KIND.first | NARROW * narrow
        if wave.address in self._guessing:
            site |= BYTES
        engine = self._engines.get(queues[0], 0) if queues else 0
        roles = first | last << 8 | self._acquires(wave.address, instruction) << 16 | engine << 24
        mask = sum(1 << queue.index for queue in queues if queue.index in self._used)
        lds_site = (
            self._number(wave.address) << SITE.first if self._volatile(wave.address, instruction) else site
        )
        wave.call(
            Enter(), constant(site, U64), constant(lds_site, U64), constant(mask, U32), constant(roles, U32)
        )

    def _number(self, address: int) -> int:
        """Past the limit, sites share number 0, which names no place."""
        if address not in self._numbers and len(self.addresses) < SITE.limit:
            self.addresses.append(address)
            self._numbers[address] = len(self.addresses)
        return self._numbers.get(address, 0)

    def _reaches_device(self, instruction: Instruction) -> bool:
        fields = instruction.fields
        return bool(fields.get("sc1") or fields.get("scope", 0) >= _DEVICE_SCOPE)

    def _kind(self, address: int, instruction: Instruction) -> tuple[Kind, bool]:
        """Also whether it is coherent only within its workgroup."""
        fields, wide = instruction.fields, self._reaches_device(instruction)
        if "atomic" in instruction.opcode.traits:
            exchanges = implicit_atomics.swaps(instruction) or address in self._polling
            return Kind.EXCHANGE if exchanges else Kind.UPDATE, "scope" in fields and self._below(
                fields["scope"]
            )
        if wide or fields.get("glc") or address in self._guessing:
            return Kind.COHERENT, False
        if fields.get("sc0") or fields.get("scope") or address in self._polling or address in self._fenced:
            return Kind.COHERENT, "scope" not in fields or self._below(fields["scope"])
        return Kind.PLAIN, False

    def _volatile(self, address: int, instruction: Instruction) -> bool:
        """Volatile accesses to LDS are flat ones of the widest scope, which no atomic there would need."""
        fields = instruction.fields
        widest = fields.get("scope") == 3 or (fields.get("sc0") and fields.get("sc1"))
        widest = widest or (fields.get("glc") and fields.get("dlc", 1))
        return bool(widest) and "atomic" not in instruction.opcode.traits and address not in self._polling

    def _below(self, scope: int) -> bool:
        # On gfx1250 the scope below the device's is a cluster's, which is taken to be wide enough.
        return scope < _DEVICE_SCOPE - self._target.has("clusters")

    def _acquires(self, address: int, instruction: Instruction) -> bool:
        returns = not instruction.operands.keys().isdisjoint(("vdst", "sdst"))
        accesses = not instruction.opcode.traits.isdisjoint(("load", "atomic"))
        return returns and accesses and self._kind(address, instruction)[0] is not Kind.PLAIN
