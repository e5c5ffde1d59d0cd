"""Turns what native code reported into findings."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from wavetank.findings import Finding, Place, Source
from wavetank.findings.policy import Policy
from wavetank.findings.selection import Selection
from wavetank.isa import instruction as registers
from wavetank.machine import bounds, faults
from wavetank.machine.job import Job
from wavetank.machine.memory import Memory
from wavetank.rules.barrier import (
    BARRIER_AT_DIFFERENT_PLACES,
    BARRIER_SIGNALLED_TWICE,
    BARRIER_WAIT_WITHOUT_SIGNAL,
)
from wavetank.rules.memory import MEMORY_OFFSET_WRAPPED
from wavetank.rules.race import (
    RACE_BETWEEN_STREAMS,
    RACE_BETWEEN_WORKGROUPS,
    RACE_CACHE_NOT_INVALIDATED,
    RACE_CACHE_NOT_WRITTEN_BACK,
    RACE_MISSING_BARRIER,
    RACE_SAME_VALUE,
    RACE_SAME_VALUE_IN_LDS,
    RACE_STORE_PENDING_AT_BARRIER,
)
from wavetank.rules.uninit import UNINIT_ADDRESS, UNINIT_BRANCH, UNINIT_STORED
from wavetank.sanitizers.launches import Launch
from wavetank.sanitizers.races.epochs import COPY, INITIAL, KIND, SITE, WAVE, Kind
from wavetank.sanitizers.reporting import NO_LANE
from wavetank.sanitizers.state import LAST_RACE, Problem, Report
from wavetank.sanitizers.undefined import marks
from wavetank.sanitizers.undefined.marks import Origins
from wavetank.semantics.wave import AGPR

_NAMED = {registers.VCC: "vcc", registers.VCC + 1: "vcc", registers.M0: "m0"}
_RULES = {
    Problem.UNORDERED: RACE_MISSING_BARRIER,
    Problem.STALE: RACE_CACHE_NOT_INVALIDATED,
    Problem.NOT_WRITTEN_BACK: RACE_CACHE_NOT_WRITTEN_BACK,
    Problem.PENDING_AT_BARRIER: RACE_STORE_PENDING_AT_BARRIER,
    Problem.BETWEEN_GROUPS: RACE_BETWEEN_WORKGROUPS,
    Problem.BETWEEN_STREAMS: RACE_BETWEEN_STREAMS,
    Problem.SAME_VALUE: RACE_SAME_VALUE,
    Problem.SAME_VALUE_IN_LDS: RACE_SAME_VALUE_IN_LDS,
    Problem.UNDEFINED_BRANCH: UNINIT_BRANCH,
    Problem.UNDEFINED_ADDRESS: UNINIT_ADDRESS,
    Problem.UNDEFINED_STORE: UNINIT_STORED,
    Problem.WRAPPED: MEMORY_OFFSET_WRAPPED,
    Problem.DIFFERENT_BARRIERS: BARRIER_AT_DIFFERENT_PLACES,
    Problem.NOT_SIGNALLED: BARRIER_WAIT_WITHOUT_SIGNAL,
    Problem.SIGNALLED_TWICE: BARRIER_SIGNALLED_TWICE,
}
_SAME_VALUE = " with the same value, in no order", "let only one work-item write it"
# How each race's message ends, and its help.
_RACES = {
    Problem.UNORDERED: (", with no barrier between them", "put a barrier between the two accesses"),
    Problem.STALE: (
        ", with no cache invalidation since it saw the flag",
        "read the flag with acquire order, or add a fence of device scope after it",
    ),
    Problem.NOT_WRITTEN_BACK: (
        " but does not write back from its cache",
        "write the flag with release order, or add a fence of device scope before it",
    ),
    Problem.PENDING_AT_BARRIER: (
        " but has not waited for at the barrier",
        "wait for that access before the barrier, as __syncthreads() or a release fence does for a store",
    ),
    Problem.BETWEEN_GROUPS: (
        ", with no release and acquire between them",
        "order them with a flag that is released and acquired at device scope, or use atomics",
    ),
    Problem.BETWEEN_STREAMS: (
        ", with no event between them",
        "make one stream wait for an event of the other, or launch both on one stream",
    ),
    Problem.SAME_VALUE: _SAME_VALUE,
    Problem.SAME_VALUE_IN_LDS: _SAME_VALUE,
}


@cache
def wanted_problems(selection: Selection) -> int:
    """A bit for each problem. The others must not take room in a dispatch's table of reports."""
    return sum(1 << problem for problem, rule in _RULES.items() if selection.wants(rule.finding("", "")))


def halting_problems(policy: Policy, kernel: str) -> int:
    """A bit for each problem that stops a wave."""
    if not policy.stop_at_first_error:
        return 0
    stopping = {problem for problem, rule in _RULES.items() if policy.stops_at(rule, kernel)}
    # Only the line table tells this one from a barrier that the compiler has copied.
    stopping.discard(Problem.DIFFERENT_BARRIERS)
    return sum(1 << problem for problem in stopping)


def findings(
    job: Job, memory: Memory, reports: Iterable[Report], launches: Sequence[Launch], origins: Origins
) -> list[Finding]:
    """One for each rule and pair of places, whichever of the two came first."""
    folded: dict[object, Finding] = {}
    for report in sorted(reports, key=lambda report: (report.problem > LAST_RACE, report.number, report.pc)):
        finding = _Explainer(job, memory, report, launches, origins).finding()
        if finding:
            key = finding.rule, frozenset([finding.address, *(place.address for place in finding.related)])
            first = folded.setdefault(key, replace(finding, count=0))
            folded[key] = replace(first, count=first.count + report.count)
    return list(folded.values())


def _by_compiler(own: Source | None, other: Source | None) -> bool:
    """Whether waves meet at different barriers only because of how their kernel was compiled.

    Any compiler may copy a barrier. A kernel in Python, such as Triton's, has no way to put one in divergent
    code: there the compiler gives waves different jobs, each with its own barriers.
    """
    in_python = any(source.file.endswith(".py") for source in (own, other) if source)
    return in_python or (own is not None and own == other)


class _Explainer:
    def __init__(
        self, job: Job, memory: Memory, report: Report, launches: Sequence[Launch], origins: Origins
    ) -> None:
        self.job, self.memory, self.report, self.launches, self.origins = (
            job,
            memory,
            report,
            launches,
            origins,
        )
        self.own = next(launch for launch in launches if report.number in launch.waves)
        self.who = self.own.who(report.number, report.lane)
        self.details: dict[str, Any] = {
            "workgroup": self.own.group(report.number),
            "wave": self.own.wave(report.number),
        }
        if report.lane != NO_LANE:
            self.details["lane"] = report.lane

    def _made(self, message: str, help: str, *related: Place | None) -> Finding:
        where = faults.location(self.job.plan, self.report.pc)
        return _RULES[Problem(self.report.problem)].finding(
            message, help, related=tuple(filter(None, related)), details=self.details, **where
        )

    def finding(self) -> Finding | None:
        report, plan = self.report, self.job.plan
        match report.problem:
            case Problem.UNDEFINED_BRANCH:
                return self._undefined("a branch depends on")
            case Problem.UNDEFINED_ADDRESS:
                return self._undefined("an address depends on")
            case Problem.UNDEFINED_STORE:
                return self._undefined("a value stored to global memory depends on")
            case Problem.WRAPPED:
                origin = self.origins.find(report.other)
                message = f"the offset of this access to {self._bytes()} wrapped at 32 bits, in {self.who}"
                place = origin and faults.place(plan, "the result does not fit in 32 bits", origin.where)
                return self._made(message, "widen the index to 64 bits before multiplying", place)
            case Problem.DIFFERENT_BARRIERS:
                other = faults.place(plan, "another wave is at this one", report.other)
                message = f"{self.who} meets the others at a different barrier"
                found = self._made(message, "move the barrier out of divergent code", other)
                return None if _by_compiler(found.source, other.source) else found
            case Problem.NOT_SIGNALLED:
                message = f"{self.who} waits for a barrier that it has not signalled"
                return self._made(message, "put s_barrier_signal -1 on every path to this wait")
            case Problem.SIGNALLED_TWICE:
                message = f"{self.who} signals the barrier twice in one round"
                return self._made(message, "put s_barrier_wait -1 between the two signals")
        return self._race()

    def _bytes(self) -> str:
        address = self.details["address"] = self.report.address
        if self.report.in_lds:
            return f"LDS offset {address:,}"
        near = bounds.nearest(self.job, self.memory, address)
        self.details["memory"] = [near.name]
        return f"offset {address - near.start:,} of {near.name}"

    def _undefined(self, opening: str) -> Finding:
        origin, plan, place = self.origins.find(self.report.other), self.job.plan, None
        if origin is None:
            what, help = "memory that nothing has written", "initialise the memory first"
        elif origin.source is marks.Source.LOAD:
            place = faults.place(plan, "reads what nothing has written", origin.where)
            instruction = plan.decode(origin.where)
            traits = instruction.opcode.traits if instruction else frozenset()
            spaces = {"ds": "LDS", "scratch": "scratch", "global": "device memory", "smem": "device memory"}
            space = next((name for trait, name in spaces.items() if trait in traits), "memory")
            what = f"{space} that nothing has written"
            help = "write every element before it is read, or keep the unwritten ones out of the result"
        else:
            name = _NAMED.get(origin.where, f"s{origin.where}")
            if origin.source is marks.Source.VECTOR:
                name = f"a{origin.where - AGPR}" if origin.where >= AGPR else f"v{origin.where}"
            what, help = f"{name}, which nothing has set", f"set {name} first, in every lane that uses it"
        self.details["origin"] = what
        return self._made(f"{opening} {what}, in {self.who}", help, place)

    def _race(self) -> Finding:
        report, number = self.report, WAVE.of(self.report.other)
        other = next((launch for launch in self.launches if number in launch.waves), None)
        why, help = _RACES[Problem(report.problem)]
        did, site = self._verb(report.other, report.other_writes), SITE.of(report.other)
        party, place = "a kernel on another stream", None
        if other:
            party = other.who(number)
            self.details |= {"other_workgroup": other.group(number), "other_wave": other.wave(number)}
            if other is not self.own:
                party = f"{other.plan.kernel.demangled} on another stream, {party},"
            place = (
                faults.place(other.plan, f"{party.rstrip(',')} {did} here", other.sites[site - 1])
                if site
                else None
            )
        message = (
            f"{self.who} {self._verb(report.own, report.writes)} {self._bytes()}, which {party} {did}{why}"
        )
        return self._made(message, help, place)

    def _verb(self, stamp: int, writes: int) -> str:
        if KIND.of(stamp) >= Kind.UPDATE:
            return "updates"
        is_copy = self.report.in_lds and stamp & COPY == COPY
        is_initial_write = KIND.of(stamp) == Kind.PLAIN and stamp & INITIAL and not is_copy
        return "writes" if writes or is_initial_write else "reads"
