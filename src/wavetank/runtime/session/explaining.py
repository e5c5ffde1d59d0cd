"""Adds to a finding what only the host's side knows: who launched and allocated, and whose an address is."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from wavetank.api.device import Device
from wavetank.findings import Finding
from wavetank.findings.text import one_line
from wavetank.runtime.client.sites import Site, Sites
from wavetank.runtime.linux import OUR_FILES


def with_sites(finding: Finding, launch: Site | None, allocators: Mapping[str, Site]) -> Finding:
    """`allocators` has the call that made each allocation, by its name."""
    notes = list(finding.notes)
    details = dict(finding.details)
    if launch:
        notes.append(f"{'launched' if finding.kernel else 'called'} by {launch}")
        details["launched_by"] = launch.details
    for name in cast(list[str], details.get("memory_names", [])):
        if allocator := allocators.get(name):
            notes.append(f"{name} was made by {allocator}")
            details.setdefault("allocated_by", allocator.details)
    return replace(finding, notes=tuple(notes), details=details)


def with_owner_of_address(finding: Finding, sites: Sites, devices: Mapping[int, Device]) -> Finding:
    """An address that is far from all of one device's memory may be the host's, or another device's."""
    address = finding.details.get("address")
    if not (finding.details.get("far_from_any") and isinstance(address, int)):
        return finding
    region = sites.region(address)
    owners = [ordinal for ordinal, device in list(devices.items()) if device.engine.memory.at(address)]
    if region and OUR_FILES not in region.path:
        name = f" ({one_line(region.path)})" if region.path else ""
        note = f"the address is in the program's ordinary memory{name}"
        cure = "pass memory that the runtime has allocated or registered, as with hipMalloc"
    elif owners:
        note = f"the address is in device {owners[-1]}'s memory"
        cure = "enable peer access, or copy the data"
    else:
        return replace(finding, help="check how the address is computed")
    return replace(finding, notes=(note, *finding.notes), help=cure)
