"""Step charts, laid out in percentages so that they stretch to any width while their text does not."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from wavetank import devices
from wavetank.devices import Fit
from wavetank.devices.residency import vgpr_file
from wavetank.devices.shapes import spelled
from wavetank.isa.targets import Target
from wavetank.rounding import divide_up
from wavetank.wording import counted


class Step(NamedTuple):
    """Covers the positions after the step before it, up to `end`."""

    end: int
    heights: tuple[int, ...]  # one for each series
    tip: str


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    series: Sequence[str]
    steps: Sequence[Step]
    top: int
    unit: int = 1  # of the labels along the bottom
    marks: Sequence[tuple[int, int]] = ()

    def x(self, position: int) -> float:
        return round(100 * position / self.steps[-1].end, 2)

    def y(self, height: int) -> float:
        return round(100 - 100 * height / self.top, 2)

    def path(self, series: int) -> str:
        """For SVG: from the bottom left corner, up or down to each step and then along it."""
        return "M0 100" + "".join(f"V{self.y(s.heights[series])}H{self.x(s.end)}" for s in self.steps)

    def bands(self) -> Iterable[tuple[float, float, str]]:
        """Each step's left edge, width and tip."""
        edges = itertools.pairwise([0.0, *(self.x(step.end) for step in self.steps)])
        return ((a, round(b - a, 2), step.tip) for (a, b), step in zip(edges, self.steps, strict=True))

    def x_ticks(self) -> list[tuple[float, int]]:
        return [(self.x(n * self.unit), n) for n in _ticks(self.steps[-1].end // self.unit)]

    def y_ticks(self) -> list[tuple[float, int]]:
        return [(self.y(n), n) for n in _ticks(self.top)]


def _ticks(most: int) -> range:
    """At most six, a power of two apart."""
    return range(0, most + 1, 1 << (max(most - 1, 0) // 5).bit_length())


_KIB = 1024
_MOST_SGPRS = 112  # that a wave can be given, with the special ones
_MOST_STEPS = 1024  # a device's figures can be set to anything


def _sweep(
    title: str,
    note: str,
    fit: Fit,
    now: int,
    most: int,
    granule: int,
    vary: Callable[[int], Fit],
    unit: int = 1,
) -> Chart:
    """`vary` gives the fit with an amount up to `most` in place of `now`. Equal neighbours make one step."""
    most = max(most, now, 1)
    granule *= divide_up(most // granule + 1, _MOST_STEPS)

    def outcome_at(amount: int) -> tuple[int, str]:
        varied = vary(amount)
        return varied.waves_per_simd, varied.limited_by

    steps = []
    for (waves, limit), run in itertools.groupby([*range(granule, most, granule), most], outcome_at):
        end = max(run)
        outcome = f"{counted(waves, 'wave')} per SIMD" if waves else "does not launch"
        amount = f"{end:,} bytes" if unit > 1 else f"{end:,}"
        steps.append(Step(end, (waves,), f"up to {amount}: {outcome} ({limit})"))
    return Chart(
        title, note, ["waves per SIMD"], steps, fit.device.wave_slots, unit, [(now, fit.waves_per_simd)]
    )


def _addressable_vgprs(target: Target) -> int:
    if target.has("1024-addressable-vgprs"):
        return 1024
    return 512 if target.has("gfx90a-insts") else 256  # there, AGPRs come from the same file


def occupancy(fit: Fit) -> list[Chart]:
    """Waves per SIMD as one thing changes and the others stay."""
    device = fit.device
    kernel = fit.resources
    block = fit.block
    lds = kernel.lds + fit.shared_mem
    _, vgpr_granule = vgpr_file(device, kernel)

    def with_block(items: int) -> Fit:
        return devices.occupancy(device, replace(kernel, required_block=None), items, fit.shared_mem)

    def with_vgprs(count: int) -> Fit:
        return devices.occupancy(device, replace(kernel, vgprs=count), block, fit.shared_mem)

    def with_sgprs(count: int) -> Fit:
        return devices.occupancy(device, replace(kernel, sgprs=count), block, fit.shared_mem)

    def with_lds(size: int) -> Fit:
        return devices.occupancy(device, replace(kernel, lds=size), block)

    items = prod(block)
    size = f"now {spelled(block)}"
    if kernel.required_block:
        size += ", the only size it was compiled for"
    found = [
        _sweep("Workgroup size", size, fit, items, device.max_block, kernel.wave_size, with_block),
        _sweep(
            "VGPRs",
            f"now {kernel.vgprs}",
            fit,
            kernel.vgprs,
            _addressable_vgprs(device.target),
            vgpr_granule,
            with_vgprs,
        ),
        _sweep(
            "LDS, in KiB", f"now {lds:,} bytes", fit, lds, device.max_lds, device.lds_granule, with_lds, _KIB
        ),
    ]
    if device.sgprs:
        found.append(
            _sweep(
                "SGPRs",
                f"now {kernel.sgprs}",
                fit,
                kernel.sgprs,
                _MOST_SGPRS,
                device.sgpr_granule,
                with_sgprs,
            )
        )
    return found
