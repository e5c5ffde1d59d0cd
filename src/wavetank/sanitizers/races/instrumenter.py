"""Adds the race checker's calls to a kernel, before each instruction that matters to it.

The routines that access memory are shared by all kernels, and know nothing of the instruction that calls
them. So `_Announce` comes first, and leaves that in the wave's state. Waits, cache operations and the end of
a wave have calls of their own.
"""

from dataclasses import dataclass

from wavetank.analysis import Graph
from wavetank.isa.instruction import Instruction
from wavetank.isa.waits import Queue, counters
from wavetank.jit.routines.library import Body, generates
from wavetank.jit.routines.transfer import each_lane
from wavetank.lanes import U32, U64, Value, constant
from wavetank.objects import Kernel
from wavetank.sanitizers.races import async_copies, barriers, in_flight
from wavetank.sanitizers.races.async_copies import NO_COPY
from wavetank.sanitizers.races.epochs import BYTES, GROUP_SCOPE, KIND, SITE, Field
from wavetank.sanitizers.races.memory_model import Classifier
from wavetank.sanitizers.races.release_acquire import Invalidate, WriteBack
from wavetank.sanitizers.state import wave_state
from wavetank.semantics.mode import VSKIP
from wavetank.semantics.wave import Routine, Wave

# Four small fields of the wave's state travel in one argument, which keeps each call short.
_GLOBAL_QUEUE = Field(0, 8)
_LDS_QUEUE = Field(8, 8)
_ACQUIRES = Field(16, 8)
_COPY_QUEUE = Field(24, 8)


@dataclass(frozen=True)
class _Announce(Routine):
    """Before a memory instruction.

    Takes its epoch's fixed bits in global memory and in LDS, a bit for each queue that must count it, and
    the packed fields above.
    """


@generates(_Announce)
def _announce(f: Body, _: _Announce, site: Value, lds_site: Value, queues: Value, packed: Value) -> None:
    barriers.finish_waits(f)
    state = wave_state(f)
    state.site = site
    state.lds_site = lds_site
    state.global_queue = _GLOBAL_QUEUE.of(packed)
    state.lds_queue = _LDS_QUEUE.of(packed)
    state.acquires = _ACQUIRES.of(packed)
    state.copy_queue = _COPY_QUEUE.of(packed)
    # `uses` sets these afterwards, if they apply.
    state.expected_bit = 0
    state.sends = 0
    async_copies.issue(f, _COPY_QUEUE.of(packed))
    with each_lane(f, queues) as queue:  # which serves for the bits of any mask
        in_flight.issue(f, queue)


class Instrumenter:
    def __init__(self, kernel: Kernel, graph: Graph) -> None:
        self.site_addresses: list[int] = []  # by site number, from 1
        self._site_numbers: dict[int, int] = {}
        self._counters = counters(kernel.target, split_groups=bool(kernel.descriptor["tg_split"]))
        self._copy_queues = async_copies.copy_queues(self._counters)
        self._store_queues = self._queues_with_stores(graph)
        has_async_copies = any(queue.limit for queue in self._copy_queues)
        self.classifier = Classifier(kernel, graph, has_async_copies=has_async_copies)

    def _queues_with_stores(self, graph: Graph) -> set[int]:
        """The indices of the queues that can hold a store. Only their counts and waits matter."""
        if graph.indirect_calls:
            return {queue.index for queue in self._counters.queues}
        found: set[int] = set()
        for _, instruction in graph:
            if not instruction.opcode.traits.isdisjoint(("store", "atomic", "lds_dma", "tensor")):
                found.update(event.queue.index for event in self._counters.events(instruction))
        return found

    def before(self, wave: Wave, instruction: Instruction) -> None:
        traits = instruction.opcode.traits
        if wave.mode & VSKIP and not traits.isdisjoint(("vmem", "ds")):
            return
        self._note_waits(wave, instruction)
        if "end" in traits:
            wave.call(barriers.Ended())
        elif not traits.isdisjoint(("vmem", "ds", "smem", "tensor")):
            self._announce(wave, instruction)
            self.yield_if_polling(wave)
            if self.classifier.writes_back(instruction):
                wave.call(WriteBack())
            if self.classifier.invalidates(instruction):
                wave.call(Invalidate())

    def yield_if_polling(self, wave: Wave) -> None:
        """All that the sanitizers do to the schedule. A replay without them needs it too."""
        if wave.address in self.classifier.polling:
            # Otherwise one waiter could run on and release again before the next has looked, and that one
            # would be in order with the later release only by luck.
            wave.set_state("limit", constant(0, U64))
            wave.pause()

    def _note_waits(self, wave: Wave, instruction: Instruction) -> None:
        for counter, remaining in self._counters.waits(instruction).items():
            for queue in self._counters.queues:
                if queue.counter != counter or queue.holds_sources or queue.index not in self._store_queues:
                    continue
                wave.call(in_flight.Waited(), constant(queue.index, U32), constant(remaining, U32))
                if copy_queue := self._copy_queues.get(queue):
                    wave.call(async_copies.Waited(), constant(copy_queue, U32), constant(remaining, U32))

    def _announce(self, wave: Wave, instruction: Instruction) -> None:
        address = wave.address
        events = self._counters.events(instruction)
        queues = [event.queue for event in events if not event.queue.holds_sources]
        counted = sum(1 << queue.index for queue in queues if queue.index in self._store_queues)
        site = self._fixed_bits(address, instruction)
        lds_site = site
        if self.classifier.is_plain_in_lds(address, instruction):
            lds_site = self._site_number(address) << SITE.first
        packed = self._packed_fields(queues, acquires=self.classifier.acquires(address, instruction))
        wave.call(
            _Announce(),
            constant(site, U64),
            constant(lds_site, U64),
            constant(counted, U32),
            constant(packed, U32),
        )

    def _fixed_bits(self, address: int, instruction: Instruction) -> int:
        """The part of an access's epoch that is known at translation."""
        kind, group_scope = self.classifier.atomicity(address, instruction)
        bits = self._site_number(address) << SITE.first | kind << KIND.first
        if group_scope:
            bits |= GROUP_SCOPE
        if address in self.classifier.guesses:  # a guess leaves out every byte: see `widened_atomics`
            bits |= BYTES
        return bits

    def _packed_fields(self, queues: list[Queue], *, acquires: bool) -> int:
        packed = int(acquires) << _ACQUIRES.first
        if queues:  # a flat instruction has two: one for global memory, and then one for LDS
            packed |= queues[0].index << _GLOBAL_QUEUE.first
            packed |= queues[-1].index << _LDS_QUEUE.first
            packed |= self._copy_queues.get(queues[0], NO_COPY) << _COPY_QUEUE.first
        return packed

    def _site_number(self, address: int) -> int:
        """Past the limit, sites share number 0, which names no place."""
        if address not in self._site_numbers and len(self.site_addresses) < SITE.limit:
            self.site_addresses.append(address)
            self._site_numbers[address] = len(self.site_addresses)
        return self._site_numbers.get(address, 0)
