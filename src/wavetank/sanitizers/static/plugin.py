"""Brings the static rules to bear on a launch. A kernel that passes them is not instrumented at all.

A finding about a place in the code is reported only when a wave meets it. One about the kernel as a whole is
reported with every launch, unless it is a warning of something that does no harm.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from wavetank.checks import Settings, Subject, check_kernel, check_object
from wavetank.checks.waits.cases import Case
from wavetank.checks.waits.findings import Review
from wavetank.devices import Model
from wavetank.findings import RULES, Finding, KernelError
from wavetank.findings.selection import Selection
from wavetank.jit.probe import Probe
from wavetank.machine.job import Job
from wavetank.machine.plan import LoadedKernel
from wavetank.machine.plugin import Plugin
from wavetank.objects import CodeObject
from wavetank.rules.elf import ELF_SYMBOL_UNDEFINED
from wavetank.rules.wait import WAIT_COUNTER_FULL, WAIT_COUNTER_OVERFLOW
from wavetank.sanitizers.static.hazards import watch_hazards
from wavetank.sanitizers.static.paths import PathProbe
from wavetank.sanitizers.static.waits import WaitProbe

# HIP needs metadata, but a launch that lays out its own arguments does not. Nor does the loader need
# dynamic symbols, by default.
_DISPENSABLE = frozenset({"elf-no-metadata", "elf-no-dynamic-symbols"})
_COUNTER_RULES = (WAIT_COUNTER_OVERFLOW.id, WAIT_COUNTER_FULL.id)

_of_objects: WeakKeyDictionary[CodeObject, dict[Settings, list[Finding]]] = WeakKeyDictionary()


@dataclass(slots=True)
class Prepared:
    refusals: list[Finding] = field(default_factory=list)  # if there are any, the launch fails with them
    findings: list[Finding] = field(default_factory=list)  # of every launch, whatever paths its waves take
    probes: list[Probe] = field(default_factory=list)


def prepare(loaded: LoadedKernel, device: Model) -> Prepared:
    code, kernel, policy = loaded.executable.code, loaded.info, loaded.policy
    file = loaded.executable.file
    defined = loaded.executable.externals  # the symbols that the program has given the loader
    selection = policy.selection
    settings = Settings(device, opted_in=selection.opted_in, launching=True)
    known = _of_objects.setdefault(code, {})
    if settings not in known:
        known[settings] = check_object(code, settings).findings
    unloadable = [replace(each, file=file) for each in known[settings] if RULES[each.rule].refused]
    if unloadable or not loaded.strict:
        return Prepared(unloadable)

    subject = Subject(code, kernel, settings)
    of_object = [finding for finding in known[settings] if finding.kernel in (None, kernel.name)]
    findings = [
        replace(finding, file=file)
        for finding in of_object + check_kernel(subject).findings
        if not (finding.rule == ELF_SYMBOL_UNDEFINED.id and finding.details.get("symbol") in defined)
    ]
    # A baseline holds findings as `check` reports them, but a wave may prove a warning to be an error.
    findings = [each for each in findings if selection.wants(each) or selection.wants(_as_error(each))]
    new = policy.baseline.new(findings) if policy.baseline else findings

    prepared = Prepared()
    on_paths = []
    for finding in (subject.if_met(each) for each in new if not _is_conflict(each)):
        rule = RULES[finding.rule]
        if not selection.wants(finding) or not (_does_harm(finding) or _is_asked_for(finding, selection)):
            continue
        if finding.rule in _DISPENSABLE:
            prepared.findings.append(selection.raised(replace(finding, severity="warning")))
        elif finding.address is not None and not rule.whole_kernel:
            on_paths.append(finding)
        elif finding.severity == "error" and (rule.fatal or policy.stop_at_first_error):
            prepared.refusals.append(finding)
        else:
            prepared.findings.append(selection.raised(finding))

    conflicts = []
    if any(map(_is_conflict, new)):
        accepted = set(map(_kind, findings)) - set(map(_kind, new))
        conflicts = list(_conflicts(subject.shared(Review), selection, accepted, file))
    if conflicts and not prepared.refusals:
        prepared.probes.append(_watch_waits(subject, conflicts))
    if on_paths and not prepared.refusals:
        prepared.probes.append(_watch_paths(subject, [selection.raised(finding) for finding in on_paths]))
    return prepared


def _as_error(finding: Finding) -> Finding:
    return replace(finding, severity="error")


def _is_conflict(finding: Finding) -> bool:
    return RULES[finding.rule].family == "wait" and finding.rule not in _COUNTER_RULES


def _kind(finding: Finding) -> tuple[str, str]:
    return finding.rule, finding.severity


def _does_harm(finding: Finding) -> bool:
    """A warning about something that works has no effect on hardware to tell of, or not its rule's."""
    rule = RULES[finding.rule]
    if finding.severity != "warning":
        return finding.severity == "error"
    if rule.family == "hazard":
        return True
    return rule.id not in _COUNTER_RULES and rule.hardware is not None and finding.hardware == rule.hardware


def _is_asked_for(finding: Finding, selection: Selection) -> bool:
    named = finding.rule in selection.select or finding.rule in selection.opted_in
    return named or selection.raised(finding).severity == "error"


def _conflicts(
    review: Review, selection: Selection, accepted: set[tuple[str, str]], file: str | None
) -> Iterator[tuple[Case, Finding]]:
    """All to watch for. `check` leaves out those that another's cure would cure, but a wave can meet them."""
    first = {case.conflict.address for case in review.reported}
    cases = review.cases(review.waits.conflicts())
    for case in sorted(cases, key=lambda case: case.conflict.address not in first):
        if (case.rule.id, case.severity) in accepted:
            continue
        finding = replace(review.finding(case, met=True), file=file)
        quiet = case.excuse and case.excuse.quiet
        if selection.wants(finding) and (not quiet or _is_asked_for(finding, selection)):
            yield case, selection.raised(finding)


def _watch_paths(subject: Subject, findings: list[Finding]) -> PathProbe:
    paths = PathProbe()
    hazards = []
    for finding in findings:
        address, target = finding.address, finding.details.get("target")
        assert address is not None
        instruction = subject.instruction(address)
        if RULES[finding.rule].family == "hazard":
            hazards.append(finding)
        elif isinstance(target, int) and instruction and "conditional" in instruction.opcode.traits:
            paths.add_path([(address, 0), (target, 1)], finding)
        else:
            paths.add_place(address, finding)
    if hazards:
        watch_hazards(subject.graph, hazards, paths)
    return paths


def _watch_waits(subject: Subject, conflicts: list[tuple[Case, Finding]]) -> WaitProbe:
    waits = WaitProbe(subject.shared(Review))
    for case, finding in sorted(conflicts, key=lambda conflict: conflict[1].severity != "error"):
        waits.add(case, finding)
    return waits


class StaticChecks(Plugin):
    def __init__(self, device: Model) -> None:
        self._device = device
        self._prepared: WeakKeyDictionary[LoadedKernel, Prepared] = WeakKeyDictionary()

    def _of(self, kernel: LoadedKernel) -> Prepared:
        if (prepared := self._prepared.get(kernel)) is None:
            prepared = self._prepared[kernel] = prepare(kernel, self._device)
        return prepared

    def review(self, kernel: LoadedKernel) -> list[Finding]:
        prepared = self._of(kernel)
        if prepared.refusals:
            raise KernelError(prepared.refusals)
        return prepared.findings

    def probes(self, job: Job) -> list[Probe]:
        return self._of(job.plan.loaded).probes
