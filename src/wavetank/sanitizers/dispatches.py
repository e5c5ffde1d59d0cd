"""What the sanitizers remember of a dispatch."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from wavetank.devices import Shape
from wavetank.machine.coordinates import workgroup_id
from wavetank.machine.plan import Plan
from wavetank.sanitizers.order import Operation
from wavetank.sanitizers.races.epochs import SITE
from wavetank.sanitizers.races.memory_model import MemoryModel
from wavetank.sanitizers.reporting import NO_LANE
from wavetank.sanitizers.state import DispatchState


class DispatchInfo(NamedTuple):
    """What is needed to name the wave and the instruction of an epoch, even after its dispatch has ended."""

    waves: range  # their numbers
    plan: Plan
    site_addresses: Sequence[int]
    model: MemoryModel

    def group(self, number: int) -> Shape:
        """Waves are numbered cluster by cluster, and within each workgroup by workgroup."""
        geometry = self.plan.geometry
        index = (number - self.waves.start) // geometry.layout.waves
        return workgroup_id(geometry, *divmod(index, prod(geometry.layout.cluster)))

    def wave(self, number: int) -> int:
        return (number - self.waves.start) % self.plan.geometry.layout.waves

    def who(self, number: int, lane: int = NO_LANE) -> str:
        x, y, z = self.group(number)
        text = f"workgroup ({x},{y},{z}), wave {self.wave(number)}"
        return text if lane == NO_LANE else f"{text}, lane {lane}"

    def address_of(self, epoch: int) -> int | None:
        """That of the instruction which made an access, unless the kernel had too many to number."""
        site = SITE.of(epoch)
        return self.site_addresses[site - 1] if site else None


@dataclass(eq=False)
class TrackedDispatch:
    """A dispatch, from its submission until nothing can race with it."""

    operation: Operation
    shadows: list[object]  # of its arguments, which this keeps alive
    info: DispatchInfo | None = None  # once it has started
    state: DispatchState | None = None  # while it runs
    concurrent: object = None  # keeps alive the array that `state` points to
    done: bool = False
