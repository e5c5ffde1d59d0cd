"""Keeps the rules from finding fault with paths that no wave can take.

The rules follow every edge of the graph. Only when one has found something are branch conditions worked out:
`narrow` drops the edges that cannot be taken, and `with_doubts` lowers the errors that remain in doubt.
"""

from dataclasses import replace

from wavetank.analysis.conditions import Conditions
from wavetank.analysis.pruning import pruned
from wavetank.analysis.reach import Answer, Reach
from wavetank.checks.subject import Subject
from wavetank.findings import RULES, Finding

UNLESS = ", unless the branches on the way rule that out"

_DECIDING_BRANCHES = 2  # the nearest before a finding, which must be shown to let a wave through


def _needs_a_path(finding: Finding) -> bool:
    """The wait rules look for their own."""
    rule = RULES[finding.rule]
    return finding.address is not None and not rule.whole_kernel and rule.family != "wait"


def narrow(subject: Subject, findings: list[Finding]) -> bool:
    """Takes out of the subject's graph what cannot run. True if the rules should look at it again."""
    located = list(filter(_needs_a_path, findings))
    addresses = [each.address for each in located] + [
        place.address for each in located for place in each.related
    ]
    suspects = [address for address in addresses if address is not None]
    graph = pruned(subject.graph, suspects) if suspects else None
    if graph:
        subject.use_graph(graph)
    return graph is not None


def with_doubts(subject: Subject, findings: list[Finding]) -> list[Finding]:
    """Makes a warning of each error that no wave could be shown to reach. Compilers leave no such code."""
    errors = {each.address for each in findings if each.severity == "error" and _needs_a_path(each)}
    if not errors or subject.compiled:
        return findings
    reach = Reach(subject.graph)
    shown: dict[int | None, bool] = {}
    for block in subject.graph.blocks:
        for address in errors.intersection(block.addresses):
            answer = reach.gets_to(block, 0, Conditions(), _DECIDING_BRANCHES)
            shown[address] = shown.get(address, False) or answer is Answer.YES

    def judged(finding: Finding) -> Finding:
        if shown.get(finding.address, True) or finding.severity != "error" or not _needs_a_path(finding):
            return finding
        warning = replace(finding, severity="warning", message=finding.message + UNLESS)
        subject.note_doubt(warning, finding)
        return warning

    return list(map(judged, findings))
