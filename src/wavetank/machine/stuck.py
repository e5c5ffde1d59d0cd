"""Explains waves that cannot go on: who waits for what, what has not started, and what would free them.

`machine.deadlock` decides that waves are stuck. Here each is described as a `Waiter`: at a barrier, spinning
on memory, or just looping. Waiters that do the same at one instruction make one part of the message. The
queues and the dispatches then give the possible causes, of which the likeliest chooses the rule.
"""

import ctypes
from collections import Counter
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from wavetank.findings import Finding, Rule
from wavetank.isa.atomics import EXCHANGES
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
# A waiting wave's pc is past its barrier, by this many bytes.
_BARRIER_SIZE = 4
_GWS_BARRIER_SIZE = 8


class Waiter(NamedTuple):
    job: Job
    address: int
    verb: str  # in the plural: "wait"
    how: str  # the rest of the sentence
    masked_lock: bool = False  # it spins on a lock that one of its own lanes may hold
    at_barrier: bool = False
    memory: str | None = None  # the name of what it spins on

    @property
    def kind(self) -> tuple[str, int, str]:
        """Equal for waiters that a message counts together."""
        return self.job.kernel.demangled, self.address, self.how

    def doing(self, waves: int) -> str:
        return f"{self.verb}s {self.how}" if waves == 1 else f"{self.verb} {self.how}"


class Cause(NamedTuple):
    rule: Rule
    reason: str  # empty if the waiters say it all
    cure: str


def _waiters(residents: Residents, task: Task) -> Iterator[Waiter]:
    job, record = task
    # The record's cache has every global access of its last turn.
    polled = [slot for slot in record.header.cache if slot.size and slot.seen_by]
    for wave in record.live_waves():
        if wave.status == Status.WAITING and ctypes.c_uint32.from_address(wave.awaited).value == wave.ticket:
            yield _at_barrier(job, wave)
        elif polled:
            yield _spinning(residents, job, wave, polled)
        else:
            yield Waiter(job, wave.pc, "loop", "without reading global memory")


def _at_barrier(job: Job, wave: records.Wave) -> Waiter:
    barrier = records.Barrier.from_address(wave.awaited - records.Barrier.generation.offset)
    how = f"at a barrier that {barrier.signalled} of its {barrier.members} members have signalled"
    is_gws = 0 <= wave.awaited - wave.dispatch < ctypes.sizeof(records.Dispatch)
    if is_gws:  # if workgroups have not started, that is the cause, and not the barrier
        return Waiter(job, wave.pc - _GWS_BARRIER_SIZE, "wait", how, at_barrier=not job.unstarted)
    return Waiter(job, wave.pc - _BARRIER_SIZE, "wait", how, at_barrier=True)


def _spinning(residents: Residents, job: Job, wave: records.Wave, polled: list[records.Region]) -> Waiter:
    # The wave's own access is taken to be the next one in the code, or failing that the last one before.
    access = min(polled, key=lambda slot: (slot.seen_by < wave.pc, abs(slot.seen_by - wave.pc)))
    memory = bounds.nearest(job, residents.memory, access.seen_at)
    instruction = job.plan.decode(access.seen_by)
    takes_lock = instruction is not None and instruction.opcode.operation in EXCHANGES
    how = f"on offset {access.seen_at - memory.start:,} of {memory.name}"
    masked_lock = takes_lock and _has_lost_a_lane(wave)
    return Waiter(job, access.seen_by, "spin", how, masked_lock=masked_lock, memory=memory.name)


def _has_lost_a_lane(wave: records.Wave) -> bool:
    """Whether a lane may have won the lock and left the loop.

    One lane that spins alone is taken to act for its wave, unless the wave has only two.
    """
    started: int = wave.lanes
    active: int = (wave.scalars[EXEC] | wave.scalars[EXEC + 1] << 32) & started
    return (active != started and active.bit_count() > 1) or started.bit_count() == 2


def _queued(residents: Residents) -> list[Packet]:
    """Kernels that a queue of their own would let start."""
    held = []
    for queue in residents.queues:
        busy_streams = set()
        for position, packet in enumerate(queue.packets):
            work = packet.work
            if position and packet.stream not in busy_streams and isinstance(work, Job):
                held.append(packet)
            if isinstance(work, Job) or (isinstance(work, WaitFor) and not work.marker.done):
                busy_streams.add(packet.stream)
    return held


def _finding(residents: Residents, rule: Rule | None, opening: str) -> Finding:
    """Without a `rule`, it takes that of the likeliest cause."""
    waiters = [waiter for task in list(residents.waiting) for waiter in _waiters(residents, task)]
    waiters.sort(key=lambda waiter: waiter.at_barrier)  # those at barriers only wait for the others
    counts = Counter(waiter.kind for waiter in waiters)
    examples = {waiter.kind: waiter for waiter in waiters}
    shown = list(examples.values())[:_SHOWN]

    parts = []
    places = []
    for waiter in shown:
        count = counts[waiter.kind]
        waves = counted(count, "wave")
        parts.append(f"{waves} of {waiter.job.kernel.demangled} {waiter.doing(count)}")
        places.append(faults.place(waiter.job.plan, f"{waves} {waiter.doing(count)}", waiter.address))
    if len(examples) > _SHOWN:
        parts.append("others wait elsewhere")

    details: dict[str, object] = {"waves": len(waiters), "running": len(residents.active)}
    details["memory_names"] = list(dict.fromkeys(waiter.memory for waiter in shown if waiter.memory))
    causes = _causes(residents, waiters, details)
    parts += [cause.reason for cause in causes if cause.reason]
    return (rule or causes[0].rule).finding(
        f"{opening}: {'; '.join(parts)}",
        "; or ".join(cause.cure for cause in causes),
        related=tuple(places[1:]),  # the first is the finding's own place
        details=details,
        **faults.location(shown[0].job.plan, shown[0].address),
    )


def _causes(residents: Residents, waiters: list[Waiter], details: dict[str, object]) -> list[Cause]:
    """At least one, the likeliest first. Their figures are added to `details`."""
    causes = []
    if any(waiter.masked_lock for waiter in waiters):
        reason = "a lane that has left the loop is masked off, and cannot release what it holds"
        cure = (
            "do the locked work and the release inside the loop, or let only one lane of a wave take the lock"
        )
        causes.append(Cause(DEADLOCK_LOCK_INSIDE_WAVE, reason, cure))
    if all(waiter.at_barrier for waiter in waiters):
        cure = "signal the barrier in every member before waiting for it, and check its member count"
        return [*causes, Cause(DEADLOCK_BARRIER, "", cure)]
    for job in residents.active:
        if job.unstarted:
            causes.append(Cause(DEADLOCK_GROUPS_NOT_RESIDENT, *_not_resident(residents, job, details)))
    if held := _queued(residents):
        causes.append(_queued_behind(residents, len(held), details))
    return causes or [_endless_wait(residents)]


def _queued_behind(residents: Residents, held: int, details: dict[str, object]) -> Cause:
    running = len(residents.active)
    details |= {"queued": held, "hw_queues": len(residents.queues)}
    run, them = ("kernel runs", "it") if running == 1 else ("kernels run", "them")
    are = "is" if held == 1 else "are"
    reason = (
        f"{running} {run} and {held} {are} queued behind {them}, "
        f"since {running + held} busy streams share {counted(len(residents.queues), 'hardware queue')}"
    )
    needed = sum(queue.count_streams() for queue in residents.queues)
    cure = f"give each stream a queue with hw_queues={needed} or GPU_MAX_HW_QUEUES={needed}"
    return Cause(DEADLOCK_QUEUED_BEHIND, reason, cure)


def _endless_wait(residents: Residents) -> Cause:
    behind_heads = [packet for queue in residents.queues for packet in list(queue.packets)[1:]]
    later = sum(isinstance(packet.work, Job) for packet in behind_heads)
    reason = f"{counted(later, 'later kernel')} of the same stream cannot start first" if later else ""
    cure = "make sure that something sets the awaited value, and that it is launched to run alongside"
    return Cause(DEADLOCK_ENDLESS_WAIT, reason, cure)


def _not_resident(residents: Residents, job: Job, details: dict[str, object]) -> tuple[str, str]:
    """Why some workgroups have not started, and the cure."""
    geometry = job.plan.geometry
    name = job.kernel.demangled
    fit = geometry.fit
    size = prod(geometry.layout.cluster)  # a job counts clusters, and the message workgroups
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
    return _finding(residents, None, "deadlock")


def no_progress(residents: Residents) -> Finding:
    return _finding(residents, DEADLOCK_NO_PROGRESS, "no progress")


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
