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


def check_kernel(subject: Subject) -> Iterator[Finding]:
    kernel, device = subject.kernel, subject.settings.device
    if subject.settings.launching:  # the launch's own size is checked instead
        return
    stated = kernel.metadata and kernel.metadata.max_flat_workgroup_size
    asked = replace(
        Resources.of(kernel), name="", sgprs=kernel.sgprs, required_cluster=None, dynamic_stack=False
    )
    for_device = device if device and subject.target.runs_on(device.target) else subject.target
    for refusal in _refusals(for_device, asked, min(stated or 1, MAX_BLOCK)):
        message, cure, details = refusal.message, refusal.help, refusal.details
        if "max_block" in details:
            message = f"the kernel declares workgroups that cannot launch: {message}"
            cure = cure.replace("launch at most", "declare at most")
            details = details | {"key": ".max_flat_workgroup_size"}
        yield subject.finding(RULES[refusal.rule], message, cure, details=details)


@lru_cache(maxsize=4096)
def _refusals(device: Model | Target, kernel: Resources, largest: int) -> list[Finding]:
    found = devices.refusals(devices.model(device), kernel, 1, kernel.required_block or largest)
    # An impossible size is a fault in the metadata.
    return [finding for finding in found if finding.rule.endswith("-exceeded")]
