"""Explains waves that cannot go on: who waits for what, what has not started, and what would free them."""

import ctypes
from collections import Counter
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from wavetank.findings import Finding, Rule
from wavetank.isa.instruction import EXEC
from wavetank.jit import records
from wavetank.jit.records import Status
from wavetank.machine import bounds, faults
from wavetank.machine.job import Job
from wavetank.machine.queues import Packet, WaitFor
from wavetank.machine.residents import Residents, Task
from wavetank.rules.deadlock import (
    DEADLOCK_BARRIER,
    DEADLOCK_ENDLESS_WAIT,
    DEADLOCK_GROUPS_NOT_RESIDENT,
    DEADLOCK_INSTRUCTION_BUDGET,
    DEADLOCK_LOCK_INSIDE_WAVE,
    DEADLOCK_NO_PROGRESS,
    DEADLOCK_QUEUED_BEHIND,
)
from wavetank.wording import counted

_SHOWN = 4  # kinds of waiter that a message lists


class Waiter(NamedTuple):
    job: Job
    address: int
    doing: str
    masked_lock: bool = False
    at_barrier: bool = False
    memory: str | None = None  # the name of what it spins on


def _waiters(residents: Residents, task: Task) -> Iterator[Waiter]:
    job, record = task
    # The record's cache has every global access of its last turn.
    polled = [slot for slot in record.header.cache if slot.size and slot.seen_by]
    for wave in record.live_waves():
        if wave.status == Status.WAITING and ctypes.c_uint32.from_address(wave.awaited).value == wave.ticket:
            barrier = records.Barrier.from_address(wave.awaited - records.Barrier.generation.offset)
            doing = (
                f"wait at a barrier that {barrier.signalled} of its {barrier.members} members have signalled"
            )
            # A GWS barrier, which takes 8 bytes, may be waiting for workgroups that have not started.
            is_global = 0 <= wave.awaited - wave.dispatch < ctypes.sizeof(records.Dispatch)
            yield Waiter(
                job, wave.pc - (8 if is_global else 4), doing, at_barrier=not (is_global and job.unstarted)
            )
        elif polled:
            slot = min(polled, key=lambda slot: (slot.seen_by < wave.pc, abs(slot.seen_by - wave.pc)))
            near = bounds.nearest(job, residents.memory, slot.seen_at)
            doing = f"spin on offset {slot.seen_at - near.start:,} of {near.name}"
            instruction = job.plan.decode(slot.seen_by)
            active = wave.scalars[EXEC] | wave.scalars[EXEC + 1] << 32
            atomic = instruction is not None and "atomic" in instruction.opcode.traits
            swaps = atomic and instruction is not None and "swap" in instruction.opcode.operation
            masked_lock = swaps and _lost_one(wave.lanes, active)
            yield Waiter(job, slot.seen_by, doing, masked_lock, memory=near.name)
        else:
            yield Waiter(job, wave.pc, "loop without reading global memory")


def _lost_one(started: int, active: int) -> bool:
    return (active & started != started and (active & started).bit_count() > 1) or started.bit_count() == 2


def _agreeing(waves: int, doing: str) -> str:
    return doing.replace(" ", "s ", 1) if waves == 1 else doing


def _queued(residents: Residents) -> list[Packet]:
    """Kernels that a queue of their own would let start."""
    held = []
    for queue in residents.queues:
        seen = set()
        for position, packet in enumerate(queue.packets):
            if position and packet.stream not in seen and isinstance(packet.work, Job):
                held.append(packet)
            work = packet.work
            if isinstance(work, Job) or (isinstance(work, WaitFor) and not work.marker.done):
                seen.add(packet.stream)
    return held


def _finding(residents: Residents, tasks: list[Task], rule: Rule | None, opening: str) -> Finding:
    waiters = Counter(waiter for task in tasks for waiter in _waiters(residents, task))
    kinds: Counter[tuple[str, int, str]] = Counter()
    for waiter, count in waiters.items():
        kinds[waiter.job.kernel.demangled, waiter.address, waiter.doing] += count
    ordered = sorted(waiters, key=lambda waiter: waiter.at_barrier)
    examples = {(w.job.kernel.demangled, w.address, w.doing): w for w in ordered}
    shown = list(examples.items())[:_SHOWN]
    parts = [f"{counted(kinds[key], 'wave')} of {key[0]} {_agreeing(kinds[key], key[2])}" for key, _ in shown]
    if len(examples) > _SHOWN:
        parts.append("others wait elsewhere")
    details: dict[str, object] = {"waves": waiters.total(), "running": len(residents.active)}
    details["memory_names"] = list(dict.fromkeys(waiter.memory for _, waiter in shown if waiter.memory))
    causes = list(_causes(residents, ordered, details))
    parts += [cause for _, cause, _ in causes if cause]
    first = shown[0][1]
    return (rule or causes[0][0]).finding(
        f"{opening}: {'; '.join(parts)}",
        "; or ".join(cure for _, _, cure in causes),
        related=tuple(
            faults.place(w.job.plan, f"{counted(kinds[k], 'wave')} {_agreeing(kinds[k], k[2])}", w.address)
            for k, w in shown[1:]
        ),
        details=details,
        **faults.location(first.job.plan, first.address),
    )


def _causes(
    residents: Residents, waiters: list[Waiter], details: dict[str, object]
) -> Iterator[tuple[Rule, str, str]]:
    """Each with its rule and its cure, the likeliest first."""
    found = False
    if any(waiter.masked_lock for waiter in waiters):
        found = True
        cure = (
            "do the locked work and the release inside the loop, or let only one lane of a wave take the lock"
        )
        yield (
            DEADLOCK_LOCK_INSIDE_WAVE,
            "a lane that has left the loop is masked off, and cannot release what it holds",
            cure,
        )
    if all(waiter.at_barrier for waiter in waiters):
        yield (
            DEADLOCK_BARRIER,
            "",
            "signal the barrier in every member before waiting for it, and check its member count",
        )
        return
    for job in residents.active:
        if job.unstarted:
            found = True
            yield DEADLOCK_GROUPS_NOT_RESIDENT, *_not_resident(residents, job, details)
    if held := _queued(residents):
        found = True
        running = len(residents.active)
        streams = len(residents.active) + len(held)
        details |= {"queued": len(held), "hw_queues": len(residents.queues)}
        cause = (
            f"{running} {'kernel runs' if running == 1 else 'kernels run'} and {len(held)} "
            f"{'is' if len(held) == 1 else 'are'} queued behind {'it' if running == 1 else 'them'}, "
            f"since {streams} busy streams share {counted(len(residents.queues), 'hardware queue')}"
        )
        needed = sum(queue.count_streams() for queue in residents.queues)
        yield (
            DEADLOCK_QUEUED_BEHIND,
            cause,
            f"give each stream a queue with hw_queues={needed} or GPU_MAX_HW_QUEUES={needed}",
        )
    if not found:
        later = sum(isinstance(p.work, Job) for queue in residents.queues for p in list(queue.packets)[1:])
        cause = f"{counted(later, 'later kernel')} of the same stream cannot start first" if later else ""
        yield (
            DEADLOCK_ENDLESS_WAIT,
            cause,
            "make sure that something sets the awaited value, and that it is launched to run alongside",
        )


def _not_resident(residents: Residents, job: Job, details: dict[str, object]) -> tuple[str, str]:
    geometry = job.plan.geometry
    name = job.kernel.demangled
    fit = geometry.fit
    size = prod(geometry.layout.cluster)
    details |= {"resident_groups": job.resident * size, "unstarted_groups": job.unstarted * size}
    cause = (
        f"{job.unstarted * size:,} of the {geometry.clusters * size:,} workgroups of {name} have not started"
    )
    if not job.resident and residents.admission.lacks_scratch(job):
        limit = f"scratch_dispatches={residents.admission.scratch_dispatches}, a hypothesis about hardware,"
        return (
            f"{cause}, because {limit} holds back kernels with scratch",
            "build the kernels so that they need no scratch",
        )
    if job.resident < geometry.resident:
        return f"{cause}, because other kernels fill the device", "launch fewer workgroups at once"
    details["limited_by"] = fit.limited_by
    cause += (
        f", because {fit.device} holds {geometry.resident * size:,} at once "
        f"({fit.groups_per_site} per {fit.site}, limited by {fit.limited_by})"
    )
    cure = f"launch at most {geometry.resident * size:,} workgroups"
    if step := fit.next_step:
        budget = " and ".join(f"{most:,} {limit}" for limit, most in step.at_most.items())
        cure += f", or use at most {budget} to hold {step.resident_groups:,}"
    return cause, cure


def deadlock(residents: Residents) -> Finding:
    return _finding(residents, list(residents.waiting), None, "deadlock")


def no_progress(residents: Residents) -> Finding:
    return _finding(residents, list(residents.waiting), DEADLOCK_NO_PROGRESS, "no progress")


def over_budget(task: Task, budget: int) -> Finding:
    wave = next(task.record.live_waves(), None)
    address = wave.pc if wave else task.job.kernel.start
    return DEADLOCK_INSTRUCTION_BUDGET.finding(
        f"the dispatch was stopped after {task.job.outcome.instructions:,} instructions; "
        f"its budget is {budget:,}",
        "raise max_instructions, or find why the loop here does not end",
        details={"instructions": task.job.outcome.instructions, "budget": budget},
        **faults.location(task.job.plan, address),
    )


def runaway(task: Task) -> Finding:
    """For a dispatch that has met errors, which may be why it does not end."""
    wave = next(task.record.live_waves(), None)
    return DEADLOCK_NO_PROGRESS.finding(
        f"the dispatch was stopped after {task.job.outcome.instructions:,} instructions, since it has met "
        "errors and its workgroups have long ceased to finish",
        "mend the errors first, or ignore their rules to let it run on",
        severity="error",
        **faults.location(task.job.plan, wave.pc if wave else task.job.kernel.start),
    )
