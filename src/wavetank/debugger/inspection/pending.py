"""What waves wait for: barriers, and the memory operations that hardware would still have in flight.

A barrier's state is read from the engine's records. Operations in flight are not kept anywhere, because
emulated memory is instant, so the wave's last instructions are replayed through the model that `check` uses.
"""

import ctypes
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from wavetank.analysis.waits.effects import effects
from wavetank.debugger.execution.calls import NOTES, signal_tag
from wavetank.debugger.execution.dispatches import Dispatch, is_blocked
from wavetank.debugger.execution.plugin import covered
from wavetank.debugger.execution.timeline import Timeline
from wavetank.debugger.execution.traps import Mark, Traps
from wavetank.debugger.inspection.threads import Thread
from wavetank.isa import printer
from wavetank.isa.instruction import AGPR_BIT, FLAT_SCRATCH, VGPR_BIT, Instruction, Kind
from wavetank.isa.targets import Target
from wavetank.isa.waits import Queue, counters
from wavetank.jit import records
from wavetank.jit.records import Status
from wavetank.jit.routines.barriers import PASSED
from wavetank.jit.runner import Event
from wavetank.lanes import U32, constant
from wavetank.semantics.barriers import CLUSTER, WORKGROUP

LOOK_BACK = 4096  # instructions
# The bits that each has in a set of registers.
_REGISTER_FILES = {
    Kind.SCALAR: range(FLAT_SCRATCH),
    Kind.VGPR: range(VGPR_BIT, AGPR_BIT),
    Kind.AGPR: range(AGPR_BIT, AGPR_BIT + 256),
}


class Barrier(NamedTuple):
    kind: str  # workgroup, cluster, or named N
    thread: Thread  # one of those that share it
    members: int  # waves; workgroups for a cluster's
    signalled: int  # in this round
    rounds: int  # completed
    arrived: list[int]  # threads that have signalled in this round
    waiting: list[int]
    free: list[int]  # a round has completed that these have yet to go on from
    absent: list[int]  # all the others


def barriers(dispatch: Dispatch) -> Iterator[Barrier]:
    """Those of every cluster that has started."""
    group_waves = dispatch.geometry.layout.waves
    for cluster, record in sorted(dispatch.records.items()):
        first = dispatch.first_thread_of(cluster)
        live = {n: wave for n, wave in enumerate(record.waves, first) if wave.status != Status.ENDED}
        if dispatch.geometry.clustered:
            yield _describe(dispatch, "cluster", record.header.barrier, live, CLUSTER)
        for position, group in enumerate(record.groups):
            own = {n: wave for n, wave in live.items() if (n - first) // group_waves == position}
            if not own:
                continue
            of_workgroup, *named = group.barriers
            yield _describe(dispatch, "workgroup", of_workgroup, own, WORKGROUP)
            for number, barrier in enumerate(named, 1):
                if barrier.members or barrier.signalled or barrier.generation:
                    yield _describe(dispatch, f"named {number}", barrier, own, number)


def _describe(
    dispatch: Dispatch, kind: str, barrier: records.Barrier, waves: dict[int, records.Wave], which: int
) -> Barrier:
    """`waves` are the live ones that share the barrier, by thread number. `which` is its number."""
    is_named = which not in (WORKGROUP, CLUSTER)
    generation_address = ctypes.addressof(barrier) + records.Barrier.generation.offset
    passed_index = PASSED[0 if is_named else which]
    this_round = signal_tag(constant(barrier.generation, U32), constant(which, U32)).known
    thread = Thread(dispatch, next(iter(waves)))
    found = Barrier(kind, thread, barrier.members, barrier.signalled, barrier.generation, [], [], [], [])
    for number, wave in waves.items():
        cluster, _ = dispatch.place(number)
        has_signalled = this_round in dispatch.records[cluster].state_of(wave, NOTES).signals
        is_at_wait = wave.status == Status.WAITING and wave.awaited == generation_address
        is_member = not is_named or wave.joined == which
        is_behind = is_member and barrier.generation > wave.passed[passed_index] and len(waves) > 1
        if has_signalled:
            found.arrived.append(number)
        if is_at_wait and is_blocked(wave):
            found.waiting.append(number)
        elif is_at_wait or is_behind:
            found.free.append(number)
        elif is_member and not has_signalled:
            found.absent.append(number)
    return found


class Operation(NamedTuple):
    counter: str
    done_at: int  # a wait for this many or fewer completes it
    pc: int
    instruction: str
    registers: str  # those that it has yet to write, or under xcnt and expcnt to read


class _Issued(NamedTuple):
    address: int
    instruction: Instruction
    registers: int


def operations(thread: Thread, timeline: Timeline, rewind: Callable[[int], bool]) -> list[Operation]:
    """Those in flight, oldest first in each queue. `rewind` goes back to one of the wave's instructions."""
    if not thread.instructions:
        return []
    dispatch = thread.dispatch
    target = dispatch.kernel.target
    found = []
    for queue, in_flight in _replay(thread, timeline, rewind).items():
        for position, (address, instruction, registers) in enumerate(in_flight):
            younger = len(in_flight) - 1 - position
            done_at = younger if queue.ordered else 0
            text = printer.text(instruction, target)
            names = ", ".join(_register_names(registers, target))
            found.append(Operation(queue.counter, done_at, dispatch.base + address, text, names))
    return found


def _replay(thread: Thread, timeline: Timeline, rewind: Callable[[int], bool]) -> dict[Queue, list[_Issued]]:
    """Goes back, and runs to the present again, stopping at the wave's memory operations and waits."""
    dispatch = thread.dispatch
    kernel = dispatch.kernel
    present = timeline.position
    model = effects(counters(kernel.target, split_groups=bool(kernel.descriptor["tg_split"])))
    code = {key.address: dispatch.job.plan.decode(key.address) for key in covered(dispatch.job)}
    marks = frozenset(
        Mark(dispatch.executable, at) for at, each in code.items() if each and model.matters[each.opcode]
    )
    rewind(max(thread.instructions - LOOK_BACK, 0))
    timeline.traps.set(Traps(marks, marked=thread.id))

    in_flight: dict[Queue, list[_Issued]] = defaultdict(list)
    while outcome := timeline.replay(present):
        if outcome[0] is Event.AT_MARK and (instruction := code[thread.offset]):
            timeline.stops.passing = thread.id
            effect = model.of[instruction]
            for queue, kept in effect.keeps:
                in_flight[queue] = in_flight[queue][-kept:] if kept else []
            for queue, registers in effect.events:
                in_flight[queue].append(_Issued(thread.offset, instruction, registers))
                del in_flight[queue][: -max(queue.limit, 1)]  # a full counter stalls until the oldest is done
    return in_flight


def _register_names(registers: int, target: Target) -> Iterator[str]:
    """Names each range of consecutive registers in a set."""
    for kind, bits in _REGISTER_FILES.items():
        index = 0
        for in_set, run in itertools.groupby(registers >> bit & 1 for bit in bits):
            count = len(list(run))
            if in_set:
                yield printer.register_name(kind, index, count, target)
            index += count
