"""Finds the hazards that pass with distance.

Each search starts at whichever party is rarer, and serves every row that the instruction starts on the same
clock. Rows are bits: a step costs a few integer operations, and a row's own tests run only when both its bit
and the registers meet.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain
from operator import itemgetter, or_
from typing import NamedTuple

from wavetank.analysis import Block, Function, Graph, Memo
from wavetank.checks.hazards.walk import Calls, Step, Trail, Violation, backward, onward
from wavetank.isa.halves import halves
from wavetank.isa.hazards import UNLINKED, Clock, Hazard, Pair
from wavetank.isa.hazards.rows import Registers, Side
from wavetank.isa.instruction import Instruction, Opcode
from wavetank.isa.targets import Target
from wavetank.isa.timing import passes

_CLOCKS = tuple(Clock)
_STATES = _CLOCKS.index(Clock.STATES)
_FOUND_BY = itemgetter(0)
_OFFERS = itemgetter(5)
_MAX_SHARED = 1 << 15


Member = tuple[int, Hazard, int, int]  # a row's bit, the row, the registers that it watches and its window


class Search(NamedTuple):
    rows: int
    unlinked: int  # those of `rows` that need no register in common
    registers: int
    window: int
    clock: int
    step: int  # 1 or -1
    members: tuple[Member, ...]


class Profile(NamedTuple):
    """What an instruction is to every row. Most share their opcode's."""

    found_by: int  # the rows whose searches look for it
    ends: int
    ticks: tuple[int, ...]
    searches: tuple[Search, ...] = ()
    starts: int = 0  # the rows of those
    offers: int = 0  # its registers, for the rows that seldom find a party


# What an opcode's instructions have in common: a profile, the rows that they may start, by how to find the
# registers for that, and the bits of the rows that find only the few that have such registers.
Shared = tuple[Profile, tuple[tuple[Registers, tuple[Hazard, ...]], ...], list[tuple[Registers, int]]]
Hit = tuple[Hazard, int, int, Trail]  # with the registers that meet and the distance


class Windows:
    """The rows of one target."""

    def __init__(self, rows: Sequence[Hazard], target: Target) -> None:
        self.target = target
        self.bits = {row: 1 << n for n, row in enumerate(rows)}
        self.primer_bits = {row: bit << len(rows) for row, bit in self.bits.items() if row.primer}
        self.required_bits = {row: bit << 2 * len(rows) for row, bit in self.bits.items() if row.requires}
        self.seldom = sum(bit for row, bit in self.bits.items() if _goal(row).seldom)
        self.profiles = Memo(self._profile)
        self._opcodes: dict[Opcode, Shared] = {}
        self._started: dict[object, Profile] = {}

    def _kind(self, instruction: Instruction) -> Shared:
        found_by = ends = 0
        starts: dict[Registers, tuple[Hazard, ...]] = {}
        seldom = []
        for row, bit in self.bits.items():
            start, goal = row.victim if row.rare_victim else row.trigger, _goal(row)
            if start.kind(instruction):
                starts[start.registers] = (*starts.get(start.registers, ()), row)
            if goal.kind(instruction):
                if goal.seldom:
                    seldom.append((goal.registers, bit))
                else:
                    found_by |= bit
            if row.primer and row.primer.kind(instruction):
                found_by |= self.primer_bits[row]
            if row.requires and row.requires(instruction):
                found_by |= self.required_bits[row]
            if row.ends and row.ends(instruction, self.target):
                ends |= bit | self.primer_bits.get(row, 0)
        ticks = tuple(clock.ticks(instruction) for clock in _CLOCKS)
        return Profile(found_by, ends, ticks), tuple(starts.items()), seldom

    def _profile(self, instruction: Instruction) -> Profile:
        opcode = instruction.opcode
        if (known := self._opcodes.get(opcode)) is None:
            known = self._kind(instruction)
            # What a wait or a nop does depends on its fields.
            if opcode.traits.isdisjoint(("wait", "nop")) and opcode.encoding != "ldsdir":
                self._opcodes[opcode] = known
        profile, sides, seldom = known
        for registers, bit in seldom:
            if offers := registers(instruction):
                profile = Profile(profile.found_by | bit, *profile[1:5], profile.offers | offers)
        if not sides:
            return profile
        started = tuple([(rows, found) for registers, rows in sides if (found := registers(instruction))])
        if not started:
            return profile
        key = opcode, opcode.passes and passes(instruction), profile.found_by, profile.offers, started
        if (shared := self._started.get(key)) is None:
            if len(self._started) >= _MAX_SHARED:
                self._started.clear()
            searches = self._searches(started, instruction)
            starts = sum(search.rows for search in searches)
            shared = self._started[key] = Profile(*profile[:3], searches, starts, profile.offers)
        return shared

    def _searches(
        self, started: Sequence[tuple[Sequence[Hazard], int]], instruction: Instruction
    ) -> tuple[Search, ...]:
        groups: dict[tuple[Clock, bool], list[Member]] = {}
        for rows, registers in started:
            for row in rows:
                member = self.bits[row], row, registers, row.reach(instruction)
                groups.setdefault((row.clock, row.rare_victim), []).append(member)
        return tuple(_search(members, clock, back) for (clock, back), members in groups.items())

    def violations(self, graph: Graph, function: Function) -> Iterator[Violation]:
        """Those whose searches start in a function, or in what the kernel's own function calls."""
        blocks = graph.blocks if function is graph.root else function.blocks
        return _Finder(self, graph).run(blocks, function.closure)


def _goal(row: Hazard) -> Side:
    """The party that is searched for."""
    return row.trigger if row.rare_victim else row.victim


def _search(members: Sequence[Member], clock: Clock, back: bool) -> Search:
    rows = unlinked = union = longest = 0
    for bit, _, registers, window in members:
        rows |= bit
        unlinked |= bit * (registers == UNLINKED)
        union |= registers
        longest = max(longest, window)
    return Search(rows, unlinked, union, longest, _CLOCKS.index(clock), -1 if back else 1, tuple(members))


class _Finder:
    def __init__(self, windows: Windows, graph: Graph) -> None:
        self._windows, self._graph, self._target = windows, graph, windows.target
        self._halves_apart = windows.target.has("true16")
        profile = windows.profiles.__getitem__
        self._profiles: Memo[Block, list[Profile]] = Memo(
            lambda block: list(map(profile, block.instructions))
        )

    def run(self, blocks: Sequence[Block], functions: Sequence[Function]) -> Iterator[Violation]:
        distinct = [*chain.from_iterable(function.distinct for function in functions)]
        self._windows.profiles.learn(distinct)
        kinds = list(map(self._windows.profiles.__getitem__, distinct))
        present = reduce(or_, set(map(_FOUND_BY, kinds)), 0)
        for row, bit in (*self._windows.required_bits.items(), *self._windows.primer_bits.items()):
            if not present & bit:
                present &= ~self._windows.bits[row]
        starters = {each: kind for each, kind in zip(distinct, kinds, strict=True) if kind[4] & present}
        if seldom := present & self._windows.seldom:
            # Such rows' parties are few enough to ask for all their registers, which most searches miss.
            offered = reduce(or_, map(_OFFERS, kinds))
            starters = {
                each: kind
                for each, kind in starters.items()
                if kind.starts & present & ~seldom
                or any(search.unlinked or search.registers & offered for search in kind.searches)
            }
        for block in blocks if starters else ():
            if starters.keys().isdisjoint(block.instructions):
                continue
            profiles, instructions = self._profiles[block], block.instructions
            for index, profile in enumerate(profiles):
                for search in profile[3] if profile[4] and instructions[index] in starters else ():
                    rows, unlinked, registers, window, clock, step, _ = search
                    if not (rows := rows & present):
                        continue
                    # Most searches end inside their block, without meeting anything.
                    if clock == _STATES and 0 <= (last := index + step * window) < len(profiles):
                        for at in range(index + step, last + step, step):
                            if (wanted := profiles[at][0] & rows) and (
                                wanted & unlinked
                                or (other := instructions[at]).writes & registers
                                or other.reads & registers
                            ):
                                break
                        else:
                            continue
                    if hits := self._walk(block, index, search, present):
                        yield from self._confirmed(block, index, hits)

    def _walk(self, block: Block, index: int, search: Search, present: int = -1) -> list[Hit]:
        rows, unlinked, registers, window, clock, step, members = search
        rows &= present
        start = block.instructions[index]
        hits: list[Hit] = []
        elapsed = 0
        trail: Trail | None = None
        calls: Calls = ()
        pending: list[tuple[Block, Calls, int, int, int, Trail]] = []
        seen: dict[object, int] = {}
        index += step
        while True:
            profiles, instructions = self._profiles[block], block.instructions
            indices = range(index, len(profiles)) if step > 0 else range(index, -1, -1)
            for at in indices:
                found_by, ends, ticks, _, _, _ = profiles[at]
                other = instructions[at]
                overwritten, known = other.writes & registers, len(hits)
                if (wanted := found_by & rows) and (
                    overwritten or other.reads & registers or wanted & unlinked
                ):
                    for member in members:
                        if (
                            member[0] & wanted
                            and elapsed < member[3]
                            and (met := self._meets(member, start, other, step, registers, elapsed))
                        ):
                            way = Trail(block, range(index, at + step, step), trail)
                            hits.append((member[1], met, elapsed, way))
                elapsed += ticks[clock]
                if elapsed >= window:
                    break
                if ends & rows and not (rows := rows & ~ends):
                    break
                # A register that has been written again is another instruction's business, unless that is
                # scalar and no victim: no source says that it then waits for the first.
                handed_over = overwritten and (len(hits) > known or "salu" not in other.opcode.traits)
                if handed_over:
                    if self._halves_apart:  # the other half is still this search's business
                        overwritten &= ~halves(other, self._target).writes.partial
                    registers ^= overwritten
                    if not registers:
                        break
            else:
                trail = Trail(block, indices, trail)
                for following, inside in (onward if step > 0 else backward)(self._graph, block, calls):
                    key = following, inside[-2:], rows, registers
                    if elapsed < seen.get(key, window):
                        seen[key] = elapsed
                        pending.append((following, inside, rows, registers, elapsed, trail))
            if not pending:
                return hits
            block, calls, rows, registers, elapsed, trail = pending.pop()
            index = 0 if step > 0 else len(block.instructions) - 1

    def _meets(
        self, member: Member, start: Instruction, other: Instruction, step: int, live: int, elapsed: int
    ) -> int:
        """The registers on which two instructions are too close for a row."""
        bit, row, own, _ = member
        if row.primer and bit != self._windows.bits[row]:
            return row.primer.registers(other) & own & live
        met = (row.victim if step > 0 else row.trigger).registers(other)
        if own != UNLINKED:
            met &= own & live
        if not met or isinstance(row.waits, int):  # then its window has said all
            return met
        first, second = (start, other) if step > 0 else (other, start)
        return met if elapsed < row.needed(first, second, self._target) else 0

    def _confirmed(self, block: Block, index: int, hits: list[Hit]) -> Iterator[Violation]:
        start = block.addresses[index], block.instructions[index]
        for row, registers, elapsed, trail in hits:
            direction = -1 if row.rare_victim else 1
            path = (start, *trail.steps())[::direction]
            blocks = tuple(trail.blocks()[::direction])
            first, *between, second = (instruction for _, instruction in path)
            needed = row.needed(first, second, self._target)
            pair = Pair(first, second, between, registers, elapsed, needed, self._target)
            cases: list[tuple[Pair, Step | None]] = [(pair, None)]
            if row.primer:
                member = self._windows.primer_bits[row], row, registers, row.lead
                cases = []
                for _, met, lead, back in self._walk(block, index, _search([member], row.clock, True)):
                    primer = back.steps()[-1]
                    cases.append((pair._replace(primer=primer[1], lead=lead, registers=met), primer))
            for case, origin in cases:
                if row.when is None or row.when(case):
                    cure = row.cure.sized(needed - elapsed)
                    yield Violation(
                        row, path, blocks, case.registers & ~UNLINKED, elapsed, needed, cure, origin
                    )
                    break
