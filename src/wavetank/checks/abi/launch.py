"""Whether the largest workgroup that a kernel declares can launch at all."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from wavetank import devices
from wavetank.checks.subject import Subject
from wavetank.devices import Model, Resources
from wavetank.findings import RULES, Finding
from wavetank.isa.targets import Target
from wavetank.objects.kernel import MAX_BLOCK
from wavetank.rules.launch import (
    LAUNCH_BARRIERS_EXCEEDED,
    LAUNCH_LDS_EXCEEDED,
    LAUNCH_REGISTERS_EXCEEDED,
    LAUNCH_SCRATCH_EXCEEDED,
)

# The other refusals are of sizes that no kernel could have, which the rules on the metadata report.
_OUT_OF_RESOURCES = {
    rule.id
    for rule in (
        LAUNCH_BARRIERS_EXCEEDED,
        LAUNCH_LDS_EXCEEDED,
        LAUNCH_REGISTERS_EXCEEDED,
        LAUNCH_SCRATCH_EXCEEDED,
    )
}


def check_kernel(subject: Subject) -> Iterator[Finding]:
    kernel = subject.kernel
    device = subject.settings.device
    if subject.settings.launching:  # the launch's own size is checked instead
        return
    stated = kernel.metadata and kernel.metadata.max_flat_workgroup_size
    asked = replace(
        Resources.of(kernel), name="", sgprs=kernel.sgprs, required_cluster=None, dynamic_stack=False
    )
    for_device = device if device and subject.target.runs_on(device.target) else subject.target
    for refusal in _refusals(for_device, asked, min(stated or 1, MAX_BLOCK)):
        message = refusal.message
        details = refusal.details
        if "max_block" in details:
            message = f"the kernel declares workgroups that cannot launch: {message}"
            details = details | {"key": ".max_flat_workgroup_size"}
        yield subject.finding(RULES[refusal.rule], message, refusal.help, details=details)


@lru_cache(maxsize=4096)
def _refusals(device: Model | Target, kernel: Resources, largest: int) -> list[Finding]:
    found = devices.refusals(
        devices.model(device), kernel, 1, kernel.required_block or largest, verb="declare"
    )
    return [finding for finding in found if finding.rule in _OUT_OF_RESOURCES]
