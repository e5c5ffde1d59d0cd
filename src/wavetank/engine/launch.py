"""A launch as a front end describes it, and the geometry that the device gives it."""

from dataclasses import replace
from typing import NamedTuple

from wavetank import devices
from wavetank.devices import Model, Shape
from wavetank.findings import Finding, InputError, KernelError
from wavetank.machine.geometry import Geometry, Layout
from wavetank.machine.plan import LoadedKernel
from wavetank.rounding import round_up


class Segments(NamedTuple):
    """All of the LDS and stack, as a dispatch packet gives them, in place of what the kernel asks for."""

    lds: int  # bytes for each workgroup
    scratch: int  # bytes for each work-item


class Launch(NamedTuple):
    """Everything but the kernel and its arguments. Equal launches share a plan."""

    grid: Shape  # workgroups
    block: Shape  # work-items in each
    shared_mem: int = 0  # bytes of dynamic LDS
    cluster: Shape | None = None  # workgroups in each cluster
    global_size: Shape | None = None  # work-items in all, where the last workgroups are partial
    cooperative: bool = False  # the whole grid must be resident at once
    clamp: bool = False  # reduce a workgroup that is too large, rather than refuse it
    segments: Segments | None = None
    seed: int | None = None  # in place of the device's


def geometry_of(launch: Launch, kernel: LoadedKernel, model: Model) -> tuple[Geometry, list[Finding]]:
    """With any warnings. Raises KernelError if the device would refuse the launch."""
    resources = devices.Resources.of(kernel.info)
    shared_mem = launch.shared_mem
    if segments := launch.segments:
        fixed = min(segments.lds, resources.lds)
        resources = replace(resources, lds=fixed, scratch=segments.scratch, dynamic_stack=False)
        shared_mem = segments.lds - fixed

    block = launch.block
    warnings: list[Finding] = []
    if launch.clamp:
        block, warnings = devices.clamp(model, resources, block, shared_mem)
    refusals = devices.refusals(
        model, resources, launch.grid, block, shared_mem, launch.cluster, cooperative=launch.cooperative
    )
    if refusals:
        raise KernelError(refusals)

    fit = devices.occupancy(model, resources, block, shared_mem)
    lds = resources.lds + shared_mem
    scratch = round_up(devices.scratch_per_item(model, resources), 4)
    if not kernel.strict:  # hardware checks only against what it allocated
        lds = round_up(lds, model.lds_granule)
        scratch = round_up(scratch * resources.wave_size, model.scratch_granule) // resources.wave_size
    cluster = launch.cluster or resources.required_cluster or (1, 1, 1)
    layout = Layout(cluster, fit.waves_per_group, lds, scratch)
    return Geometry(_size(launch, block), fit, layout, clustered=cluster != (1, 1, 1)), warnings


def _size(launch: Launch, block: Shape) -> Shape:
    grid = launch.grid
    given = launch.global_size
    whole = grid[0] * block[0], grid[1] * block[1], grid[2] * block[2]
    if given and not all(
        0 <= most - size < step for most, size, step in zip(whole, given, block, strict=True)
    ):
        raise InputError(f"a global_size of {given} does not end in the last workgroup of the grid {grid}")
    return given or whole
