"""What the sanitizers remember of a dispatch."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from wavetank.machine.plan import Plan
from wavetank.sanitizers.order import Operation
from wavetank.sanitizers.races.instrumenter import Model
from wavetank.sanitizers.reporting import NO_LANE
from wavetank.sanitizers.state import DispatchState


class Launch(NamedTuple):
    """What is needed to name a dispatch's waves and instructions, even after it has ended."""

    waves: range
    plan: Plan
    sites: Sequence[int]
    stream: int
    model: Model

    def group(self, number: int) -> tuple[int, ...]:
        geometry = self.plan.geometry
        shape = geometry.layout.cluster
        cluster, inner = divmod((number - self.waves.start) // geometry.layout.waves, prod(shape))
        axes = zip(_unravel(cluster, geometry.grid), shape, _unravel(inner, shape), strict=True)
        return tuple(outer * size + place for outer, size, place in axes)

    def wave(self, number: int) -> int:
        return (number - self.waves.start) % self.plan.geometry.layout.waves

    def who(self, number: int, lane: int = NO_LANE) -> str:
        text = "workgroup ({},{},{}), wave {}".format(*self.group(number), self.wave(number))
        return text if lane == NO_LANE else f"{text}, lane {lane}"


def _unravel(index: int, shape: Sequence[int]) -> tuple[int, int, int]:
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])


@dataclass(eq=False)
class Run:
    """A dispatch, from its submission until nothing can race with it."""

    operation: Operation
    stream: int
    shadows: list[object]  # of its arguments, which this keeps alive
    launch: Launch | None = None  # once it has started
    watch: DispatchState | None = None  # while it runs
    concurrent: object = None  # keeps alive the array that `watch` points to
    done: bool = False
