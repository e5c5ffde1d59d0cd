"""Finds the hazards that pass with distance.

A search starts at whichever party is rarer, trigger or victim, and walks towards the other until the row's
window has passed. One search serves every row that the instruction starts in that direction on the same
clock. Sets of rows are bit masks: a step costs a few integer operations, and a row's own tests run only when
both its bit and the registers meet.

`Windows` knows one target, and keeps each instruction's `Profile`. `_Finder` does the walks in one graph.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain
from operator import or_
from typing import NamedTuple

from wavetank.analysis import Block, Function, Graph, Memo
from wavetank.checks.hazards.walk import CALLS_TOLD_APART, Calls, Step, Trail, Violation, backward, onward
from wavetank.isa.halves import halves
from wavetank.isa.hazards import UNLINKED, Clock, Hazard, Pair
from wavetank.isa.hazards.rows import Registers, Side
from wavetank.isa.instruction import Instruction, Opcode
from wavetank.isa.targets import Target
from wavetank.isa.timing import passes

_CLOCKS = tuple(Clock)
_STATES = _CLOCKS.index(Clock.STATES)
_MAX_SHARED = 1 << 15


class Member(NamedTuple):
    """A row's part in a search."""

    bit: int
    row: Hazard
    registers: int  # that it watches
    window: int


class Search(NamedTuple):
    rows: int
    unlinked: int  # those of `rows` that need no register in common
    registers: int
    window: int
    clock: int  # an index into `Profile.ticks`
    step: int  # 1 or -1
    members: tuple[Member, ...]


class Profile(NamedTuple):
    """What an instruction is to every row. Most share their opcode's."""

    found_by: int  # the rows whose searches look for it
    ends: int  # the rows whose hazards it ends
    ticks: tuple[int, ...]  # how far it moves each clock on
    searches: tuple[Search, ...] = ()
    starts: int = 0  # the rows of those
    offers: int = 0  # its registers, for the rows that seldom find a party


class _OfOpcode(NamedTuple):
    """What an opcode's instructions have in common. The rest depends on their registers."""

    profile: Profile
    may_start: tuple[tuple[Registers, tuple[Hazard, ...]], ...]  # rows, by how to find the registers to watch
    seldom: list[tuple[Registers, int]]  # the bits of rows that find it only if it has such registers


class _Hit(NamedTuple):
    row: Hazard
    registers: int  # that meet
    elapsed: int
    trail: Trail


class Windows:
    """The rows of one target."""

    def __init__(self, rows: Sequence[Hazard], target: Target) -> None:
        self.target = target
        self.bits = {row: 1 << n for n, row in enumerate(rows)}
        # Two more ranges of bits say that an instruction is a row's primer, and is of the kind it requires.
        self.primer_bits = {row: bit << len(rows) for row, bit in self.bits.items() if row.primer}
        self.required_bits = {row: bit << 2 * len(rows) for row, bit in self.bits.items() if row.requires}
        self.seldom = sum(bit for row, bit in self.bits.items() if _goal(row).seldom)
        self.profiles = Memo(self._profile)
        self._opcodes: dict[Opcode, _OfOpcode] = {}
        self._started: dict[object, Profile] = {}

    def _of_opcode(self, instruction: Instruction) -> _OfOpcode:
        found_by = ends = 0
        starts: dict[Registers, tuple[Hazard, ...]] = {}
        seldom = []
        for row, bit in self.bits.items():
            start = row.victim if row.rare_victim else row.trigger
            goal = _goal(row)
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
        return _OfOpcode(Profile(found_by, ends, ticks), tuple(starts.items()), seldom)

    def _profile(self, instruction: Instruction) -> Profile:
        opcode = instruction.opcode
        if (known := self._opcodes.get(opcode)) is None:
            known = self._of_opcode(instruction)
            # What a wait or a nop does depends on its fields.
            if opcode.traits.isdisjoint(("wait", "nop")) and opcode.encoding != "ldsdir":
                self._opcodes[opcode] = known
        profile, sides, seldom = known
        for registers, bit in seldom:
            if offers := registers(instruction):
                profile = Profile(
                    profile.found_by | bit, profile.ends, profile.ticks, offers=profile.offers | offers
                )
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
            shared = self._started[key] = Profile(
                profile.found_by, profile.ends, profile.ticks, searches, starts, profile.offers
            )
        return shared

    def _searches(
        self, started: Sequence[tuple[Sequence[Hazard], int]], instruction: Instruction
    ) -> tuple[Search, ...]:
        groups: dict[tuple[Clock, bool], list[Member]] = {}
        for rows, registers in started:
            for row in rows:
                member = Member(self.bits[row], row, registers, row.reach(instruction))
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
        if registers == UNLINKED:
            unlinked |= bit
        union |= registers
        longest = max(longest, window)
    return Search(rows, unlinked, union, longest, _CLOCKS.index(clock), -1 if back else 1, tuple(members))


class _Finder:
    def __init__(self, windows: Windows, graph: Graph) -> None:
        self._windows = windows
        self._graph = graph
        self._target = windows.target
        self._halves_apart = windows.target.has("true16")
        profile = windows.profiles.__getitem__
        self._profiles: Memo[Block, list[Profile]] = Memo(
            lambda block: list(map(profile, block.instructions))
        )

    def run(self, blocks: Sequence[Block], functions: Sequence[Function]) -> Iterator[Violation]:
        present, starters = self._worth_searching(functions)
        if not starters:
            return
        for block in blocks:
            if not starters.isdisjoint(block.instructions):
                yield from self._from_block(block, present, starters)

    def _worth_searching(self, functions: Sequence[Function]) -> tuple[int, set[Instruction]]:
        """The rows for which the code has something to find, and the instructions that start those."""
        windows = self._windows
        distinct = [*chain.from_iterable(function.distinct for function in functions)]
        windows.profiles.learn(distinct)
        profiles = list(map(windows.profiles.__getitem__, distinct))
        present = reduce(or_, {profile.found_by for profile in profiles}, 0)
        for row, bit in (*windows.required_bits.items(), *windows.primer_bits.items()):
            if not present & bit:
                present &= ~windows.bits[row]
        starters = {
            each: profile
            for each, profile in zip(distinct, profiles, strict=True)
            if profile.starts & present
        }
        if not (seldom := present & windows.seldom):
            return present, set(starters)
        # Such rows' parties are few enough to ask for all their registers, which most searches miss.
        offered = reduce(or_, {profile.offers for profile in profiles})
        return present, {
            each
            for each, profile in starters.items()
            if profile.starts & present & ~seldom
            or any(search.unlinked or search.registers & offered for search in profile.searches)
        }

    def _from_block(self, block: Block, present: int, starters: set[Instruction]) -> Iterator[Violation]:
        profiles = self._profiles[block]
        instructions = block.instructions
        for index, instruction in enumerate(instructions):
            if instruction not in starters:
                continue
            for search in profiles[index].searches:
                rows, unlinked, registers, window, clock, step, _ = search
                if not (rows := rows & present):
                    continue
                # Most searches end inside their block without meeting anything, which this shows quickly.
                last = index + step * window
                if clock == _STATES and 0 <= last < len(profiles):
                    for at in range(index + step, last + step, step):
                        if (wanted := profiles[at].found_by & rows) and (
                            wanted & unlinked
                            or instructions[at].writes & registers
                            or instructions[at].reads & registers
                        ):
                            break
                    else:
                        continue
                if hits := self._walk(block, index, search, present):
                    yield from self._confirmed(block, index, hits)

    def _walk(self, block: Block, index: int, search: Search, present: int = -1) -> list[_Hit]:
        """Follows every path from an instruction, a block at a time, until the search's window has passed."""
        rows, unlinked, registers, window, clock, step, members = search
        rows &= present
        start = block.instructions[index]
        hits: list[_Hit] = []
        elapsed = 0
        trail: Trail | None = None
        calls: Calls = ()
        # Blocks yet to be entered, each with the calls, rows, registers, distance and trail at that point.
        pending: list[tuple[Block, Calls, int, int, int, Trail]] = []
        seen: dict[object, int] = {}  # the least distance at which a block has been entered in some state
        index += step
        while True:
            profiles = self._profiles[block]
            instructions = block.instructions
            indices = range(index, len(profiles)) if step > 0 else range(index, -1, -1)
            for at in indices:
                found_by, ends, ticks, _, _, _ = profiles[at]
                other = instructions[at]
                overwritten = other.writes & registers
                is_party = False
                if (wanted := found_by & rows) and (
                    overwritten or other.reads & registers or wanted & unlinked
                ):
                    for member in members:
                        if (
                            member.bit & wanted
                            and elapsed < member.window
                            and (met := self._meets(member, start, other, step, registers, elapsed))
                        ):
                            way = Trail(block, range(index, at + step, step), trail)
                            hits.append(_Hit(member.row, met, elapsed, way))
                            is_party = True
                elapsed += ticks[clock]
                if elapsed >= window:
                    break
                if ends & rows and not (rows := rows & ~ends):
                    break
                # Once a register is written again, later hazards on it belong to the new writer. A scalar
                # writer that is no party is the exception: no source says that it waits for the first.
                if overwritten and (is_party or "salu" not in other.opcode.traits):
                    if self._halves_apart:  # the other half must still be watched
                        overwritten &= ~halves(other, self._target).writes.partial
                    registers ^= overwritten
                    if not registers:
                        break
            else:  # the window is still open at the edge of the block
                trail = Trail(block, indices, trail)
                for following, inside in (onward if step > 0 else backward)(self._graph, block, calls):
                    key = following, inside[-CALLS_TOLD_APART:], rows, registers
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
        if not met or isinstance(row.waits, int):  # a fixed distance is its window
            return met
        first, second = (start, other) if step > 0 else (other, start)
        return met if elapsed < row.needed(first, second, self._target) else 0

    def _confirmed(self, block: Block, index: int, hits: list[_Hit]) -> Iterator[Violation]:
        """The hits that also meet their rows' further conditions."""
        start = block.addresses[index], block.instructions[index]
        for row, registers, elapsed, trail in hits:
            path = (start, *trail.steps())
            blocks = tuple(trail.blocks())
            if row.rare_victim:  # the search went backwards
                path = path[::-1]
                blocks = blocks[::-1]
            first, *between, second = (instruction for _, instruction in path)
            needed = row.needed(first, second, self._target)
            pair = Pair(first, second, between, registers, elapsed, needed, self._target)
            for case, primer in self._with_primers(block, index, row, pair):
                if row.when is None or row.when(case):
                    cure = row.cure.sized(needed - elapsed)
                    yield Violation(
                        row, path, blocks, case.registers & ~UNLINKED, elapsed, needed, cure, primer
                    )
                    break

    def _with_primers(
        self, block: Block, index: int, row: Hazard, pair: Pair
    ) -> Iterator[tuple[Pair, Step | None]]:
        """The pair with each primer that comes before it, or by itself if the row needs none."""
        if not row.primer:
            yield pair, None
            return
        member = Member(self._windows.primer_bits[row], row, pair.registers, row.lead)
        for hit in self._walk(block, index, _search([member], row.clock, back=True)):
            address, instruction = hit.trail.steps()[-1]
            yield (
                pair._replace(primer=instruction, lead=hit.elapsed, registers=hit.registers),
                (address, instruction),
            )
