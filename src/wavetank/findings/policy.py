"""What a run does with its findings: which it reports, which are errors, and whether one stops it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from wavetank.findings.baseline import Baseline
from wavetank.findings.finding import Finding
from wavetank.findings.rule import Rule
from wavetank.findings.selection import Selection


@dataclass(frozen=True, slots=True)
class Policy:
    selection: Selection = field(default_factory=Selection)
    baseline: Baseline | None = None
    stop_at_first_error: bool = False

    def wanted(self, findings: Iterable[Finding]) -> list[Finding]:
        """Those that are selected and are not in the baseline, with the severities that they came with."""
        selected = [finding for finding in findings if self.selection.wants(finding)]
        return self.baseline.new(selected) if self.baseline else selected

    def review(self, findings: Iterable[Finding]) -> list[Finding]:
        """What to report of the findings that one launch or host call met.

        How often a place is met depends on the data, so against a baseline each place counts once.
        """
        pairs = [(replace(finding, count=1), finding) for finding in findings]
        kept = {id(once) for once in self.wanted(once for once, _ in pairs)}
        return [self.selection.raised(finding) for once, finding in pairs if id(once) in kept]

    def stops_at(self, rule: Rule, kernel: str) -> bool:
        """Whether a wave that breaks the rule stops there, although hardware would go on."""
        if not self.stop_at_first_error or (self.baseline and self.baseline.may_accept(rule.id, kernel)):
            return False
        typical = rule.finding("", "")
        return self.selection.wants(typical) and self.selection.raised(typical).severity == "error"
