"""Says which paths a wave must not take, for each hazard that analysis found."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from wavetank.analysis import Block, Graph
from wavetank.checks.hazards.doubts import RANK
from wavetank.checks.hazards.findings import Review
from wavetank.checks.hazards.walk import Violation
from wavetank.findings import Finding
from wavetank.isa.hazards import Latched
from wavetank.sanitizers.static.paths import PathProbe

_MOST_PATHS = 64  # for one violation


def watch_hazards(graph: Graph, findings: Sequence[Finding], watch: PathProbe) -> None:
    """Has each of these findings reported only when a wave takes a path that it stands for."""
    review = Review.of_launch(graph)
    blocks = [block for function in (*graph.functions, *graph.possible_callees) for block in function.blocks]
    leaders = {block.address for block in blocks}
    wanted = {(finding.rule, finding.address, finding.message): finding for finding in findings}

    for own, members in review.groups:
        given = wanted.get((own.rule, own.address, own.message))
        if given is None:
            continue
        # One warning stands for all of its kind, so a wave reports only the first that it meets.
        once = (own.rule, own.address) if own.count > 1 else None
        for member in members:
            for found in islice(review.search.in_a_run(member), _MOST_PATHS):
                if RANK[found.severity] < RANK[own.severity]:
                    continue
                finding = replace(given, count=1)
                if (found.path, found.severity) != (members[0].path, own.severity):
                    severity = max(found.severity, given.severity, key=RANK.__getitem__)
                    finding = replace(review.finding(found), severity=severity)
                _watch(found, finding, _primers(found, blocks), leaders, watch, once)


def _watch(
    found: Violation,
    finding: Finding,
    primers: frozenset[int],
    leaders: set[int],
    watch: PathProbe,
    once: object,
) -> None:
    addresses = [address for address, _ in found.path]
    if not primers and leaders.isdisjoint(addresses[1:]):
        watch.add_place(found.address, finding, once)
        return
    ends = 0, len(addresses) - 1
    checkpoints = [(address, n) for n, address in enumerate(addresses) if address in leaders or n in ends]
    watch.add_path(checkpoints, finding, primers, once)


def _primers(found: Violation, blocks: Sequence[Block]) -> frozenset[int]:
    """The addresses of which a wave must have run one before the trigger. Empty if it needs none."""
    row, trigger = found.row, found.path[0][0]
    if not (found.primer and row.primer):
        return frozenset()
    if found.blocks[0].address <= found.primer[0] <= trigger:  # a wave cannot miss it
        return frozenset()
    if not (isinstance(row, Latched) and row.stays_primed):
        return frozenset({found.primer[0]})
    return frozenset(
        address
        for block in blocks
        for address, instruction in block
        if row.primer.kind(instruction) and row.primer.registers(instruction) & found.registers
    )
