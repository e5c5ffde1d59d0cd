"""Runs the static rules once for each kernel, and decides what each finding means for a launch.

A finding about a place in the code is left to a probe, and reported only when a wave meets it. One about the
kernel as a whole refuses the launch or is reported with it, unless it warns of something that does no harm.
A conflict is the wait analysis's word for a use of a register that an operation in flight may still change.
"""

from collections.abc import Iterator
from dataclasses import replace
from weakref import WeakKeyDictionary

from wavetank.checks import Settings, Subject, check_kernel, check_object
from wavetank.checks.waits.cases import Case
from wavetank.checks.waits.findings import Review
from wavetank.devices import Model
from wavetank.findings import RULES, Finding
from wavetank.findings.policy import Policy
from wavetank.findings.selection import Selection
from wavetank.machine.plan import LoadedKernel
from wavetank.objects import CodeObject
from wavetank.rules import all_rules
from wavetank.rules.elf import ELF_SYMBOL_UNDEFINED
from wavetank.rules.wait import WAIT_COUNTER_FULL, WAIT_COUNTER_OVERFLOW
from wavetank.sanitizers.static.hazards import add_hazard_paths
from wavetank.sanitizers.static.paths import PathProbe
from wavetank.sanitizers.static.prepared import Prepared
from wavetank.sanitizers.static.waits import WaitProbe

# HIP needs metadata, but a launch that lays out its own arguments does not. Nor does the loader need
# dynamic symbols, by default.
_DISPENSABLE = frozenset({"elf-no-metadata", "elf-no-dynamic-symbols"})
_COUNTER_RULES = (WAIT_COUNTER_OVERFLOW.id, WAIT_COUNTER_FULL.id)

_of_objects: WeakKeyDictionary[CodeObject, dict[Settings, list[Finding]]] = WeakKeyDictionary()


def prepare(loaded: LoadedKernel, device: Model) -> Prepared:
    code = loaded.executable.code
    file = loaded.executable.file
    policy = loaded.policy
    if policy.selection.select or policy.selection.deny:
        all_rules()  # a selection can opt in only to rules that have been defined
    settings = Settings(device, opted_in=policy.selection.opted_in, launching=True)
    of_object = _check_object_once(code, settings)
    unloadable = [replace(each, file=file) for each in of_object if RULES[each.rule].refused]
    if unloadable or not loaded.strict:
        return Prepared(refusals=unloadable)

    subject = Subject(code, loaded.info, settings)
    findings = _wanted_findings(loaded, subject, of_object)
    new = policy.baseline.new(findings) if policy.baseline else findings
    prepared, at_places = _triage([subject.if_met(each) for each in new if not _is_conflict(each)], policy)
    prepared.used_baseline = len(new) < len(findings)
    if prepared.refusals:
        return prepared

    if any(map(_is_conflict, new)):
        in_baseline = set(map(_kind, findings)) - set(map(_kind, new))
        if conflicts := list(_conflicts(subject.shared(Review), policy.selection, in_baseline, file)):
            prepared.probes.append(_wait_probe(subject, conflicts))
    if at_places:
        prepared.probes.append(_path_probe(subject, at_places))
    return prepared


def _check_object_once(code: CodeObject, settings: Settings) -> list[Finding]:
    known = _of_objects.setdefault(code, {})
    if settings not in known:
        known[settings] = check_object(code, settings).findings
    return known[settings]


def _wanted_findings(loaded: LoadedKernel, subject: Subject, of_object: list[Finding]) -> list[Finding]:
    """The kernel's findings as `check` reports them, which is how a baseline holds them."""
    selection = loaded.policy.selection
    defined = loaded.executable.externals  # the symbols that the program has given the loader
    of_kernel = [finding for finding in of_object if finding.kernel in (None, loaded.info.name)]
    findings = [
        replace(finding, file=loaded.executable.file)
        for finding in of_kernel + check_kernel(subject).findings
        if not (finding.rule == ELF_SYMBOL_UNDEFINED.id and finding.details.get("symbol") in defined)
    ]
    # A wave may prove a warning to be an error.
    return [each for each in findings if selection.wants(each) or selection.wants(_as_error(each))]


def _triage(findings: list[Finding], policy: Policy) -> tuple[Prepared, list[Finding]]:
    """Sorts out the findings about the whole kernel. Also gives the rest, which are about places in it."""
    selection = policy.selection
    prepared = Prepared()
    at_places = []
    for finding in findings:
        rule = RULES[finding.rule]
        if not selection.wants(finding) or not (_does_harm(finding) or _is_asked_for(finding, selection)):
            continue
        if finding.rule in _DISPENSABLE:
            prepared.findings.append(selection.raised(replace(finding, severity="warning")))
        elif finding.address is not None and not rule.whole_kernel:
            at_places.append(selection.raised(finding))
        elif finding.severity == "error" and (rule.fatal or policy.stop_at_first_error):
            prepared.refusals.append(finding)
        else:
            prepared.findings.append(selection.raised(finding))
    return prepared, at_places


def _as_error(finding: Finding) -> Finding:
    return replace(finding, severity="error")


def _is_conflict(finding: Finding) -> bool:
    return RULES[finding.rule].family == "wait" and finding.rule not in _COUNTER_RULES


def _kind(finding: Finding) -> tuple[str, str]:
    return finding.rule, finding.severity


def _does_harm(finding: Finding) -> bool:
    """A warning is harmless if its rule names no effect on hardware, or if it replaces that with its own."""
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
    review: Review, selection: Selection, in_baseline: set[tuple[str, str]], file: str | None
) -> Iterator[tuple[Case, Finding]]:
    """Every conflict that a wave could meet, starting with those that `check` reports.

    `check` leaves out a conflict that the cure for another would cure too, but a wave may meet it alone.
    """
    reported = {case.conflict.address for case in review.reported}
    cases = review.cases(review.waits.conflicts())
    for case in sorted(cases, key=lambda case: case.conflict.address not in reported):
        if (case.rule.id, case.severity) in in_baseline:
            continue
        finding = replace(review.finding(case, met=True), file=file)
        quiet = case.excuse and case.excuse.quiet
        if selection.wants(finding) and (not quiet or _is_asked_for(finding, selection)):
            yield case, selection.raised(finding)


def _path_probe(subject: Subject, findings: list[Finding]) -> PathProbe:
    paths = PathProbe()
    hazards = []
    for finding in findings:
        address = finding.address
        target = finding.details.get("target")
        assert address is not None
        instruction = subject.instruction(address)
        if RULES[finding.rule].family == "hazard":
            hazards.append(finding)
        elif isinstance(target, int) and instruction and "conditional" in instruction.opcode.traits:
            paths.add_path([(address, 0), (target, 1)], finding)  # only if the branch is taken
        else:
            paths.add_place(address, finding)
    if hazards:
        add_hazard_paths(subject.graph, hazards, paths)
    return paths


def _wait_probe(subject: Subject, conflicts: list[tuple[Case, Finding]]) -> WaitProbe:
    waits = WaitProbe(subject.shared(Review))
    errors = [(case, finding) for case, finding in conflicts if finding.severity == "error"]
    others = [(case, finding) for case, finding in conflicts if finding.severity != "error"]
    for case, finding in errors + others:
        waits.add(case, finding)
    return waits
