"""Turns a stopped wave into a finding that names the cause, the place and the cure."""

from dataclasses import replace
from typing import Any

from wavetank.findings import Error, Finding, KernelError, Place, UnsupportedError
from wavetank.isa import printer
from wavetank.jit.records import Failure, Incident
from wavetank.machine import bounds
from wavetank.machine.cluster import ClusterState
from wavetank.machine.job import Job, Plan
from wavetank.machine.memory import Memory
from wavetank.semantics.wave import Fault


def instruction_at(plan: Plan, address: int) -> str | None:
    program = plan.program
    instruction = program.decode(address)
    return printer.text(instruction, program.target) if instruction else None


def place(plan: Plan, label: str, address: int) -> Place:
    return Place(label, address, instruction_at(plan, address), plan.executable.code.user_source(address))


def location(plan: Plan, address: int) -> dict[str, Any]:
    """The fields of a finding that say where it is."""
    where, kernel = place(plan, "", address), plan.program.kernel
    return {
        "file": plan.executable.file,
        "target": kernel.target.id,
        "kernel": kernel.name,
        "address": address,
        "instruction": where.instruction,
        "source": where.source,
    }


def explain(job: Job, record: ClusterState, memory: Memory) -> Error:
    """Why the cluster's current wave stopped."""
    incident = record.fault()
    fault = record.program.faults.get(incident.fault)
    if incident.fault == Failure.REPORTED:
        return KernelError([])  # the sanitizer has the finding
    if isinstance(fault, str):
        where = location(job.plan, incident.pc)
        return UnsupportedError(
            f"cannot run `{where['instruction']}` at {incident.pc:#x} in {where['kernel']} "
            f"for {where['target']}: {fault}"
        )
    return KernelError([_finding(job, incident, memory)])


def collect(job: Job, record: ClusterState, memory: Memory) -> None:
    """Gives the job the errors that the cluster's waves went on from."""
    for incident in record.take_incidents():
        place = incident.fault, incident.pc
        if place not in job.incidents:
            job.incidents.setdefault(place, _finding(job, incident, memory))
        job.occurrences[place] += incident.count


def _finding(job: Job, incident: Incident, memory: Memory) -> Finding:
    where = location(job.plan, incident.pc)
    if incident.fault in iter(Failure):
        return bounds.explain(job, incident, memory, where)
    fault = job.plan.program.faults[incident.fault]
    assert isinstance(fault, Fault)
    if fault.finding:
        return replace(fault.finding, file=job.plan.executable.file)
    message, help = (
        text.replace("{detail", "{0").format(incident.detail) for text in (fault.message, fault.help)
    )
    who, details = bounds.who(incident, with_lane=False)
    return fault.rule.finding(f"{message}, in {who}", help, details=details, **where)


def internal(job: Job, cause: Exception) -> Error:
    kernel = job.plan.program.kernel
    error = UnsupportedError(
        f"wavetank failed on {kernel.name} for {kernel.target}, which is a bug: {cause!r}"
    )
    error.__cause__ = cause
    return error
