"""Whether a wave can get to a place, by a search back from there for a path whose branches agree.

The search carries the `Conditions` of the branches that it has passed, and drops a path once they contradict
each other or what is `Known` on every path. Its effort is bounded. One that is cut short never says NO.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import NamedTuple, cast

from wavetank.analysis import symbolic
from wavetank.analysis.blocks import Block, Exit, Function
from wavetank.analysis.conditions import Conditions, Ways, on_branch, on_edge
from wavetank.analysis.graphs import Graph
from wavetank.analysis.known import Known
from wavetank.analysis.memo import Memo

_BRANCHES = 12  # the nearest, whose conditions are taken into account
_LONGEST_PATH = 40  # blocks, beyond which no contradiction is looked for
_BLOCKS_EACH = 300  # entered in one search
_BLOCKS_IN_ALL = 8_000


class Answer(Enum):
    NO = "no"  # the branches on every path contradict each other
    PERHAPS = "perhaps"
    YES = "yes"


class _Walk(NamedTuple):
    """A path that has been followed back to the start of a block."""

    block: Block
    conditions: Conditions
    branches: int = 0  # that it has passed
    length: int = 0  # in blocks


class Reach:
    """Answers for one kernel. Searches share their results, and one budget."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._has_scratch = _has_scratch(graph)
        self._budget = _BLOCKS_IN_ALL
        self._answers: dict[tuple[Block, Conditions, int], Answer] = {}
        self._writes: Memo[Block, int] = Memo(_writes)
        self._edges: Memo[tuple[Block, Block, Conditions, bool], Conditions | None] = Memo(self._across)
        self._starts: Memo[tuple[Block, int, Conditions], Conditions | None] = Memo(self._at_start)

    def known(self, function: Function) -> Known:
        key = Known, self._has_scratch
        if key not in function.facts:
            wave_size = self._graph.program.wave_size
            function.facts[key] = Known(function, wave_size, has_scratch=self._has_scratch)
        return cast(Known, function.facts[key])

    def gets_to(self, block: Block, position: int, conditions: Conditions, essential: int = 0) -> Answer:
        """Whether a wave can be at an instruction with these conditions met.

        The tests of the nearest `essential` branches must be shown to agree, or else the answer is PERHAPS.
        """
        start = self.at_start(block, position, conditions)
        if start is None:
            return Answer.NO
        if (block, start, essential) not in self._answers:
            self._answers[block, start, essential] = self._search(_Walk(block, start), essential)
        return self._answers[block, start, essential]

    def leaves(self, block: Block, address: int) -> Answer:
        """Whether a wave can run a block and then go on at this address."""
        conditions = Conditions().adding(on_branch(block, address), essential=False)
        if conditions is None or not self.known(block.function).leads(block, address):
            return Answer.NO
        return self.gets_to(block, len(block.instructions), conditions)

    def allows(self, blocks: Sequence[Block]) -> bool:
        """False only if no wave can run these blocks one after another."""
        conditions: Conditions | None = Conditions()
        for following, block in pairwise(reversed(blocks)):
            if conditions is not None:
                conditions = self.across(block, following, conditions, essential=False)
            if conditions is not None:
                conditions = self.at_start(block, len(block.instructions), conditions)
        return conditions is not None and self.gets_to(blocks[0], 0, conditions) is not Answer.NO

    def across(
        self, block: Block, successor: Block, conditions: Conditions, *, essential: bool
    ) -> Conditions | None:
        """The conditions at the end of a block, given those at the start of one that it leads to."""
        return self._edges[block, successor, conditions, essential]

    def _across(self, edge: tuple[Block, Block, Conditions, bool]) -> Conditions | None:
        block, successor, conditions, essential = edge
        if not self.known(block.function).leads(block, successor.address):
            return None
        return conditions.adding(on_edge(block, successor), essential=essential)

    def between(self, block: Block, first: int, stop: int, conditions: Conditions) -> Conditions | None:
        """The conditions before position `first` of a block, given those before `stop`."""
        tested = conditions.registers
        if not tested & self._writes[block]:
            return conditions
        for position in reversed(range(first, stop)):
            instruction = block.instructions[position]
            if symbolic.clobbered(instruction) & tested:
                earlier = conditions.before(block.addresses[position], instruction)
                if earlier is None or not earlier.tests:
                    return earlier
                conditions = earlier
                tested = earlier.registers
        return conditions

    def at_start(self, block: Block, position: int, conditions: Conditions) -> Conditions | None:
        """The conditions on entering a block, given those before one of its instructions."""
        return self._starts[block, position, conditions]

    def _at_start(self, place: tuple[Block, int, Conditions]) -> Conditions | None:
        block, position, conditions = place
        state = self.known(block.function).before.get(block)
        if state is None:
            return None
        earlier = self.between(block, 0, position, conditions)
        return None if earlier is None else earlier.given(state)

    def _search(self, start: _Walk, essential: int) -> Answer:
        """Depth first, and towards the entry, since any one path will do."""
        ways: dict[tuple[Block, bool], Ways] = defaultdict(Ways)
        pending = [start]
        answer = Answer.NO
        steps = _BLOCKS_EACH if self._budget > 0 else 0
        for _ in range(steps):
            if not pending:
                return answer
            walk = pending.pop()
            if self._has_arrived(walk):
                if not walk.conditions.doubtful:
                    return Answer.YES
                answer = Answer.PERHAPS
            elif not (walk.conditions.doubtful and answer is Answer.PERHAPS):
                self._budget -= 1
                conditions = ways[walk.block, walk.conditions.doubtful].enter(walk.conditions)
                if conditions is not None:
                    earlier = self._earlier(walk._replace(conditions=conditions), essential)
                    pending += sorted(earlier, key=lambda each: -each.block.address)
        # The search was cut short.
        return Answer.PERHAPS if start.conditions.essential or start.conditions.doubtful else Answer.YES

    def _has_arrived(self, walk: _Walk) -> bool:
        """Whether a path has reached an entry, or is long enough to count as possible."""
        function = walk.block.function
        is_outermost = function is self._graph.root or function not in self._graph.callers
        if walk.block is function.entry and is_outermost:
            return True
        return walk.length >= _LONGEST_PATH or (walk.branches >= _BRANCHES and not walk.conditions.tests)

    def _earlier(self, walk: _Walk, essential: int) -> Iterator[_Walk]:
        """The paths that are one block longer."""
        for before, conditions, branches in self._edges_into(walk, essential):
            if conditions is not None:
                start = self.at_start(before, len(before.instructions), conditions)
                if start is not None:
                    yield _Walk(before, start, branches, walk.length + 1)

    def _edges_into(self, walk: _Walk, essential: int) -> Iterator[tuple[Block, Conditions | None, int]]:
        """Each block that leads to a path's first, with the conditions at its end and the branches passed."""
        block = walk.block
        for before in block.predecessors:
            if not self.known(block.function).leads(before, block.address):
                continue
            if before.exit is Exit.CALL:
                yield before, _before_call(before, walk.conditions), walk.branches
            elif walk.branches >= _BRANCHES or isinstance(on_edge(before, block), int):
                yield before, walk.conditions, walk.branches
            else:
                conditions = self.across(before, block, walk.conditions, essential=walk.branches < essential)
                yield before, conditions, walk.branches + 1
        if block is block.function.entry:
            for call in self._graph.callers.get(block.function, ()):
                yield call, walk.conditions, walk.branches


def _before_call(call: Block, conditions: Conditions) -> Conditions | None:
    """Before a call, given the conditions after it."""
    lost = call.callee.clobbers if call.callee else -1
    return conditions.replacing(conditions.registers & lost, call.addresses[-1], {})


def _writes(block: Block) -> int:
    return reduce(or_, map(symbolic.clobbered, block.instructions))


def _has_scratch(graph: Graph) -> bool:
    """By any account, since a descriptor and metadata that disagree are faults to be found."""
    descriptor = graph.kernel.descriptor
    metadata = graph.kernel.metadata
    if descriptor["enable_private_segment"] or descriptor["private_segment_fixed_size"]:
        return True
    return bool(metadata and (metadata.private_segment_fixed_size or metadata.uses_dynamic_stack))
