"""Brings the static rules to bear on a launch. A kernel that passes them is not instrumented at all."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from wavetank.checks import Settings, Subject, check_kernel, check_object
from wavetank.checks.elf_contents import UNDEFINED
from wavetank.checks.waits import Review
from wavetank.devices import Model
from wavetank.findings import RULES, Finding
from wavetank.findings.policy import Policy
from wavetank.jit.instrumentation import Hook
from wavetank.objects import CodeObject, Kernel
from wavetank.sanitizers.hazards import watch_hazards
from wavetank.sanitizers.paths import PathWatch
from wavetank.sanitizers.slots import Slots
from wavetank.sanitizers.waits import WaitWatch

# HIP needs metadata, but a launch that lays out its own arguments does not. Nor does the loader need
# dynamic symbols, by default.
_DISPENSABLE = frozenset({"elf-no-metadata", "elf-no-dynamic-symbols"})
_DEFAULT = Policy()

_of_objects: WeakKeyDictionary[CodeObject, dict[Settings, list[Finding]]] = WeakKeyDictionary()


@dataclass(slots=True)
class Prepared:
    refusals: list[Finding] = field(default_factory=list)  # if there are any, the launch fails with them
    findings: list[Finding] = field(default_factory=list)  # of every launch, whatever paths its waves take
    hooks: list[Hook] = field(default_factory=list)
    slots: list[str] = field(default_factory=list)  # those that the hooks use


def prepare(
    code: CodeObject,
    kernel: Kernel,
    checks: str,
    device: Model | None = None,
    defined: Container[str] = (),
    policy: Policy = _DEFAULT,
    file: str | None = None,
) -> Prepared:
    """`defined` has the symbols that the program has given the loader. `file` is what findings call it."""
    settings = Settings(device, opted_in=policy.selection.opted_in, launching=True)
    known = _of_objects.setdefault(code, {})
    if settings not in known:
        known[settings] = check_object(code, settings).findings
    unloadable = [replace(each, file=file) for each in known[settings] if RULES[each.rule].refused]
    if unloadable or checks == "bounds":
        return Prepared(unloadable)

    subject = Subject(code, kernel, settings)
    of_object = [finding for finding in known[settings] if finding.kernel in (None, kernel.name)]
    findings = [
        replace(finding, file=file)
        for finding in of_object + check_kernel(subject).findings
        if not (finding.rule == UNDEFINED.id and finding.details.get("symbol") in defined)
    ]
    prepared = Prepared()
    on_paths = []
    for finding in policy.wanted(findings):
        rule = RULES[finding.rule]
        if finding.severity != "error":
            prepared.findings.append(finding)
        elif finding.rule in _DISPENSABLE:
            prepared.findings.append(replace(finding, severity="warning"))
        elif finding.address is not None and not rule.whole_kernel:
            on_paths.append(finding)
        elif rule.fatal or policy.stop_at_first_error:
            prepared.refusals.append(finding)
        else:
            prepared.findings.append(finding)
    doubtful = any(RULES[each.rule].family == "wait" for each in prepared.findings)
    if not prepared.refusals and (on_paths or doubtful):
        _instrument(subject, on_paths, prepared)
    prepared.findings = [policy.selection.raised(finding) for finding in prepared.findings]
    return prepared


def _instrument(subject: Subject, errors: list[Finding], prepared: Prepared) -> None:
    slots = Slots()
    wanted = {finding.rule for finding in errors + prepared.findings}
    waits, paths = WaitWatch(subject.shared(Review), slots, wanted), PathWatch(slots)
    hazards = []
    for finding in errors:
        family, address, target = RULES[finding.rule].family, finding.address, finding.details.get("target")
        assert address is not None
        instruction = subject.instruction(address)
        if family == "hazard":
            hazards.append(finding)
        elif isinstance(target, int) and instruction and "conditional" in instruction.opcode.traits:
            paths.add_path([(address, 0), (target, 1)], finding)
        elif family != "wait":
            paths.add_place(address, finding)
    if hazards:
        watch_hazards(subject.graph, hazards, paths)
    prepared.hooks = [hook for hook in (waits, paths) if hook]
    prepared.slots = list(slots.names.values())
    for finding in dict.fromkeys(waits.unwatched + paths.unwatched):
        message = f"{finding.message} (the kernel has too many faults to see whether a wave meets this one)"
        prepared.findings.append(replace(finding, severity="warning", message=message))
