"""What the static rules mean for the launches of one kernel."""

from dataclasses import dataclass, field

from wavetank.findings import Finding
from wavetank.jit.probe import Probe


@dataclass(slots=True)
class Prepared:
    refusals: list[Finding] = field(default_factory=list)  # if there are any, the launch fails with them
    findings: list[Finding] = field(default_factory=list)  # of every launch, whatever paths its waves take
    probes: list[Probe] = field(default_factory=list)
    used_baseline: bool = False  # whether one accepted some findings

    @property
    def is_clean(self) -> bool:
        """Whether there is nothing to report or watch, whatever the baseline."""
        return not (self.refusals or self.findings or self.probes or self.used_baseline)
