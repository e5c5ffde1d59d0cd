"""What waves wait for: barriers, and the memory operations that hardware would still have in flight."""

import ctypes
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
from wavetank.isa.instruction import AGPR_BIT, SCC, VGPR_BIT, Kind
from wavetank.isa.waits import Queue, counters
from wavetank.jit import records
from wavetank.jit.records import Status
from wavetank.jit.routines.barriers import PASSED
from wavetank.jit.runner import Event
from wavetank.lanes import U32, constant
from wavetank.semantics.barriers import CLUSTER, WORKGROUP

LOOK_BACK = 4096  # instructions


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
    for cluster, record in sorted(dispatch.records.items()):
        size = dispatch.geometry.layout.waves
        waves = dict(enumerate(record.waves, dispatch.first_thread_of(cluster)))
        live = {number: wave for number, wave in waves.items() if wave.status != Status.ENDED}
        if dispatch.geometry.clustered:
            yield _describe(dispatch, "cluster", record.header.barrier, live, CLUSTER)
        for position, group in enumerate(record.groups):
            own = {n: wave for n, wave in live.items() if dispatch.place(n)[1] // size == position}
            if own:
                yield _describe(dispatch, "workgroup", group.barriers[0], own, WORKGROUP)
            for number, barrier in enumerate(group.barriers):
                if own and number and (barrier.members or barrier.signalled or barrier.generation):
                    yield _describe(dispatch, f"named {number}", barrier, own, number)


def _describe(
    dispatch: Dispatch, kind: str, barrier: records.Barrier, waves: dict[int, records.Wave], which: int
) -> Barrier:
    place, named = (
        ctypes.addressof(barrier) + records.Barrier.generation.offset,
        which not in (WORKGROUP, CLUSTER),
    )
    index = PASSED[0 if named else which]
    tag = signal_tag(constant(barrier.generation, U32), constant(which, U32)).known
    arrived, waiting, free, absent = [], [], [], []
    for number, wave in waves.items():
        held = wave.status == Status.WAITING and wave.awaited == place
        signals = tag in dispatch.records[dispatch.place(number)[0]].state_of(wave, NOTES).signals
        member = not named or wave.joined == which
        if signals:
            arrived.append(number)
        if held and is_blocked(wave):
            waiting.append(number)
        elif held or (member and barrier.generation > wave.passed[index] and len(waves) > 1):
            free.append(number)
        elif not signals and member:
            absent.append(number)
    counts = barrier.members, barrier.signalled, barrier.generation
    return Barrier(kind, Thread(dispatch, next(iter(waves))), *counts, arrived, waiting, free, absent)


class Operation(NamedTuple):
    counter: str
    done_at: int  # a wait for this many or fewer completes it
    pc: int
    instruction: str
    registers: str  # those that it has yet to write, or under xcnt and expcnt to read


def operations(thread: Thread, timeline: Timeline, rewind: Callable[[int], bool]) -> list[Operation]:
    """Found by replaying the wave's last instructions through the model that `check` uses."""
    dispatch = thread.dispatch
    kernel = dispatch.kernel
    origin = timeline.position
    model = effects(counters(kernel.target, split_groups=bool(kernel.descriptor["tg_split"])))
    if not thread.instructions:
        return []
    code = {key.address: dispatch.job.plan.decode(key.address) for key in covered(dispatch.job)}
    marks = frozenset(
        Mark(dispatch.executable, at) for at, each in code.items() if each and model.matters[each.opcode]
    )
    rewind(max(thread.instructions - LOOK_BACK, 0))
    timeline.traps.set(Traps(marks, marked=thread.id))
    flying: dict[Queue, list[tuple[int, int]]] = {}
    while outcome := timeline.replay(origin):
        if outcome[0] is Event.AT_MARK and (instruction := code[thread.offset]):
            timeline.stops.passing = thread.id
            effect = model.of[instruction]
            for queue, kept in effect.keeps:
                flying[queue] = flying.get(queue, [])[-kept:] if kept else []
            for queue, registers in effect.events:
                flying[queue] = [*flying.get(queue, []), (thread.offset, registers)][-max(queue.limit, 1) :]
    return [
        Operation(
            queue.counter,
            len(entries) - 1 - position if queue.ordered else 0,
            dispatch.base + address,
            printer.text(instruction, kernel.target) if (instruction := code[address]) else "",
            ", ".join(_register_names(registers, dispatch)),
        )
        for queue, entries in flying.items()
        for position, (address, registers) in enumerate(entries)
    ]


def _register_names(registers: int, dispatch: Dispatch) -> Iterator[str]:
    for kind, first, size in (
        (Kind.SCALAR, 0, SCC - 4),
        (Kind.VGPR, VGPR_BIT, 1024),
        (Kind.AGPR, AGPR_BIT, 256),
    ):
        bits = registers >> first & (1 << size) - 1
        while bits:
            start = (bits & -bits).bit_length() - 1
            count = (~(bits >> start) & (bits >> start) + 1).bit_length() - 1
            yield printer.register_name(kind, start, count, dispatch.kernel.target)
            bits = bits >> start + count << start + count
