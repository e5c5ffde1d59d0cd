"""Says which paths a wave must not take, for each hazard that analysis found.

A hazard is a trigger and a victim with too few wait states between them. There may be several paths from the
one to the other, of which only some are too short. Each of those is handed to a `PathProbe`.
"""

from collections.abc import Iterator, Sequence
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


def add_hazard_paths(graph: Graph, findings: Sequence[Finding], probe: PathProbe) -> None:
    """Has each of these findings reported only when a wave takes a path that it stands for."""
    review = Review.of_launch(graph)
    blocks = [block for function in (*graph.functions, *graph.possible_callees) for block in function.blocks]
    block_starts = {block.address for block in blocks}
    # A hazard's finding is made again here, so it is matched to the one given by what it says.
    wanted = {(finding.rule, finding.address, finding.message): finding for finding in findings}

    for own, members in review.groups:
        given = wanted.get((own.rule, own.address, own.message))
        if given is None:
            continue
        # One warning stands for all of its kind, so a wave reports only the first that it meets.
        once = (own.rule, own.address) if own.count > 1 else None
        for found, finding in _violations(review, members, own, given):
            addresses = [address for address, _ in found.path]
            primers = _primers(found, blocks)
            if primers or not block_starts.isdisjoint(addresses[1:]):
                probe.add_path(_checkpoints(addresses, block_starts), finding, primers, once)
            else:  # a wave cannot reach the victim in any other way
                probe.add_place(found.address, finding, once)


def _violations(
    review: Review, members: Sequence[Violation], own: Finding, given: Finding
) -> Iterator[tuple[Violation, Finding]]:
    """Each path that a group's finding stands for, with the finding for a wave that takes it.

    `own` is the group's finding as analysis made it, and `given` is that with the user's severity.
    """
    for member in members:
        for found in islice(review.search.in_a_run(member), _MOST_PATHS):
            if RANK[found.severity] < RANK[own.severity]:
                continue
            if found.path == members[0].path and found.severity == own.severity:
                yield found, replace(given, count=1)
            else:
                severity = max(found.severity, given.severity, key=RANK.__getitem__)
                yield found, replace(review.finding(found), severity=severity)


def _checkpoints(addresses: Sequence[int], block_starts: set[int]) -> list[tuple[int, int]]:
    """A path's two ends and the blocks that it enters, each with its distance from the start."""
    ends = (0, len(addresses) - 1)
    return [(address, n) for n, address in enumerate(addresses) if address in block_starts or n in ends]


def _primers(found: Violation, blocks: Sequence[Block]) -> frozenset[int]:
    """The addresses of which a wave must have run one before the trigger. Empty if it needs none."""
    row = found.row
    trigger, _ = found.path[0]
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
