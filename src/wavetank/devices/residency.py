"""The one calculation of how many workgroups a device holds. It guards launches and drives the scheduler.

Each resource of a site allows some number of workgroups, and the least of those decides.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

from wavetank.devices.models import Model
from wavetank.devices.resources import NAMED_BARRIER_GRANULE, Resources
from wavetank.devices.scratch import scratch_per_item
from wavetank.devices.shapes import Shape, Size, byte_count, shape, spelled
from wavetank.findings import InputError
from wavetank.rounding import divide_up, round_up

# The first four can only forbid a launch. Where several limits tie, the earliest is named.
Limit = Literal[
    "workgroup size",
    "launch bound",
    "required size",
    "scratch",
    "wave slots",
    "barriers",
    "lds",  # ahead of the registers, which LLVM pads up to what the LDS leaves room for
    "vgprs",
    "sgprs",
    "named barriers",
]


@dataclass(frozen=True, slots=True)
class Step:
    """The most of each limiting resource that lets another workgroup in, and the occupancy that follows."""

    at_most: dict[Limit, int]
    waves_per_simd: int
    resident_groups: int


@dataclass(frozen=True, slots=True)
class Fit:
    """A workgroup runs on one site: a compute unit, or in WGP mode a pair of them."""

    device: Model
    resources: Resources
    block: Shape
    shared_mem: int
    fits: bool
    max_block: int  # the largest workgroup that launches, in work-items
    waves_per_group: int
    waves_per_simd: int  # on the busiest SIMD of a full site
    groups_per_site: int
    sites: int
    resident_groups: int  # on the whole device
    limited_by: Limit
    limits: dict[Limit, int]  # the workgroups per site that each resource alone would allow

    @property
    def site(self) -> str:
        return "WGP" if _span(self.device, self.resources) > 1 else "compute unit"

    @property
    def simds(self) -> int:
        """In one site."""
        return _span(self.device, self.resources) * self.device.simds

    @property
    def next_step(self) -> Step | None:
        """What to give up to hold more. None if only another block size, or another device, would help."""
        device = self.device
        kernel = self.resources
        groups = self.groups_per_site + 1
        span = _span(device, kernel)
        waves = divide_up(groups * self.waves_per_group, self.simds)
        vgprs, vgpr_granule = vgpr_file(device, kernel)
        lds = min(span * device.lds // groups, device.max_lds)
        most: dict[Limit, int] = {
            "vgprs": _round_down(vgprs // waves, vgpr_granule),
            "sgprs": _round_down(device.sgprs // waves - device.trap_sgprs, device.sgpr_granule),
            "lds": _round_down(lds, device.lds_granule),
            "named barriers": _round_down(span * device.named_barriers // groups, NAMED_BARRIER_GRANULE),
        }
        # -1 marks a limit that the kernel can do nothing about. Nor can it do with no registers at all.
        at_most = {limit: most.get(limit, -1) for limit, allowed in self.limits.items() if allowed < groups}
        if min(at_most.values()) < 0 or 0 in (at_most.get("vgprs"), at_most.get("sgprs")):
            return None
        leaner = replace(
            kernel,
            vgprs=at_most.get("vgprs", kernel.vgprs),
            sgprs=at_most.get("sgprs", kernel.sgprs),
            lds=at_most.get("lds", kernel.lds + self.shared_mem),
            named_barriers=at_most.get("named barriers", kernel.named_barriers),
        )
        then = occupancy(device, leaner, self.block)
        return Step(at_most, then.waves_per_simd, then.resident_groups)

    def resident_clusters(self, size: int) -> int:
        """A cluster lies in one shader engine, with each of its workgroups on a site of its own."""
        engines = min(self.device.engines, self.sites)
        fewest, larger = divmod(self.sites, engines)
        counts = [fewest + 1] * larger + [fewest] * (engines - larger)
        return sum(sites * self.groups_per_site // size for sites in counts if sites >= size)


def occupancy(device: Model, kernel: Resources, block: Size, shared_mem: int = 0) -> Fit:
    """How workgroups of `block` work-items, each with `shared_mem` more bytes of LDS, fill a device."""
    block = shape(block, "block")
    shared_mem = byte_count(shared_mem, "shared_mem")
    if min(block) < 1:
        raise InputError(f"a block of {spelled(block)} has no work-items")
    span = _span(device, kernel)
    simds = span * device.simds
    waves = divide_up(math.prod(block), kernel.wave_size)
    per_simd = waves_allowed(device, kernel)
    limits = _limits(device, kernel, block, shared_mem, per_simd)
    limited_by = min(limits, key=limits.__getitem__)
    groups = limits[limited_by]
    sites = divide_up(device.units, span)

    largest = min(device.max_block, kernel.max_block, min(per_simd.values()) * simds * kernel.wave_size)
    if kernel.required_block:
        required = math.prod(kernel.required_block)
        largest = required if required <= largest else 0
    if limits.get("lds") == 0 or limits.get("scratch") == 0:  # no size of block changes these
        largest = 0
    return Fit(
        device=device,
        resources=kernel,
        block=block,
        shared_mem=shared_mem,
        fits=groups > 0,
        max_block=largest,
        waves_per_group=waves,
        waves_per_simd=divide_up(groups * waves, simds),
        groups_per_site=groups,
        sites=sites,
        resident_groups=groups * sites,
        limited_by=limited_by,
        limits=limits,
    )


def _limits(
    device: Model, kernel: Resources, block: Shape, shared_mem: int, per_simd: dict[Limit, int]
) -> dict[Limit, int]:
    """The workgroups per site that each resource alone would allow, in the order of `Limit`."""
    items = math.prod(block)
    span = _span(device, kernel)
    simds = span * device.simds
    waves = divide_up(items, kernel.wave_size)
    limits: dict[Limit, int] = {}
    if items > device.max_block:
        limits["workgroup size"] = 0
    if items > kernel.max_block:
        limits["launch bound"] = 0
    if kernel.required_block not in (None, block):
        limits["required size"] = 0
    if scratch_per_item(device, kernel) * kernel.wave_size > device.max_wave_scratch:
        limits["scratch"] = 0
    limits["wave slots"] = device.wave_slots * simds // waves
    if waves > 1:
        limits["barriers"] = span * device.barriers
    if lds := kernel.lds + shared_mem:
        limits["lds"] = span * device.lds // round_up(lds, device.lds_granule) if lds <= device.max_lds else 0
    limits |= {limit: allowed * simds // waves for limit, allowed in per_simd.items()}
    if waves > 1 and kernel.named_barriers:
        limits["named barriers"] = span * device.named_barriers // kernel.named_barriers
    return limits


def waves_allowed(device: Model, kernel: Resources) -> dict[Limit, int]:
    """The waves that one SIMD has room for, by each of its own resources."""
    vgprs, granule = vgpr_file(device, kernel)
    allowed: dict[Limit, int] = {
        "wave slots": device.wave_slots,
        "vgprs": vgprs // round_up(max(kernel.vgprs, 1), granule),
    }
    if device.sgprs:
        allowed["sgprs"] = device.sgprs // (
            round_up(max(kernel.sgprs, 1), device.sgpr_granule) + device.trap_sgprs
        )
    return allowed


def _round_down(amount: int, granule: int) -> int:
    return amount - amount % granule


def _span(device: Model, kernel: Resources) -> int:
    """The compute units in one site."""
    return device.units_per_wgp if kernel.wgp_mode else 1


def vgpr_file(device: Model, kernel: Resources) -> tuple[int, int]:
    """A SIMD's VGPRs and their granule, counted at the kernel's wave size."""
    scale = 64 // kernel.wave_size
    return device.vgprs * scale, device.vgpr_granule * scale
