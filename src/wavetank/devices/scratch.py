"""Scratch memory as the runtimes size it: HIP for a work-item, and ROCr for a queue.

See submitKernelInternal in CLR, and HandleInsufficientScratch and AcquireQueueMainScratch in ROCr.
"""

import math
from dataclasses import dataclass

from wavetank.devices.models import Model
from wavetank.devices.resources import Resources
from wavetank.devices.shapes import Size, shape
from wavetank.rounding import divide_up, round_up

PAGE = 4096
# From gfx10, an engine is handed this many work-items, or this many groups, before the next gets any.
_ITEMS_AT_A_TIME = 256
_GROUPS_AT_A_TIME = 16


@dataclass(frozen=True, slots=True)
class QueueScratch:
    """Sizes are in bytes."""

    per_item: int
    per_wave: int
    device_size: int  # enough for every scratch slot of the device, which is what a queue normally keeps
    dispatch_size: int  # enough for this dispatch, which is all that use-once scratch gets
    use_once: bool  # the queue stops to ask for scratch before each dispatch, and gives it back after
    queues_keeping: int | None  # how many can keep this much before the rest get use-once; None for all

    @property
    def size(self) -> int:
        return round_up(self.dispatch_size if self.use_once else self.device_size, PAGE)


def scratch_per_item(device: Model, kernel: Resources) -> int:
    """The private segment size that HIP puts in a dispatch packet."""
    return max(kernel.scratch, device.stack_size if kernel.dynamic_stack else 0)


def queue_scratch(device: Model, kernel: Resources, grid: Size, block: Size) -> QueueScratch:
    """What a queue that has no scratch yet is given for one dispatch. `grid` counts workgroups."""
    groups = math.prod(shape(grid, "grid"))
    items = math.prod(shape(block, "block"))
    per_wave = round_up(scratch_per_item(device, kernel) * kernel.wave_size, device.scratch_granule)
    device_slots = round_up(device.units, device.engines) * device.scratch_slots
    dispatch_slots = (
        _groups_per_engine(device, groups, items) * device.engines * divide_up(items, kernel.wave_size)
    )
    device_size = per_wave * device_slots
    keeping = device.scratch_kept_limit // device_size if device.scratch_kept_limit and device_size else None
    if device_size > device.scratch_once_limit:
        keeping = 0
    return QueueScratch(
        per_item=per_wave // kernel.wave_size,
        per_wave=per_wave,
        device_size=device_size,
        dispatch_size=per_wave * min(dispatch_slots, device_slots),
        use_once=keeping == 0,
        queues_keeping=keeping,
    )


def _groups_per_engine(device: Model, groups: int, items: int) -> int:
    """The share of the busiest engine. Those with a unit more than the others get a group more each round."""
    rounds = groups // device.units
    spare_units = device.units % device.engines
    most = divide_up(groups - rounds * spare_units, device.engines) + (rounds if spare_units else 0)
    if device.target.has("gfx10-insts") and most < _GROUPS_AT_A_TIME and 0 < items * most < _ITEMS_AT_A_TIME:
        return min(divide_up(_ITEMS_AT_A_TIME, items), _GROUPS_AT_A_TIME)
    return most
