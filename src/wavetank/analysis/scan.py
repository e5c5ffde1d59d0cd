"""Finds the blocks of one function by decoding along every path from its entry.

Each round decodes runs of instructions from the entry and from every branch target, and then cuts the runs
into blocks at those targets. The target of a jump through registers is first sought in the few instructions
before it, and otherwise by following constants through the blocks. Another round follows if that finds more
code, or if the blocks show that a wrong target was followed.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from wavetank.analysis.blocks import Block, Exit, Function, Gap, GapKind
from wavetank.analysis.constants import CODE, LINK, Constants, Pointer, constants
from wavetank.analysis.memo import Memo
from wavetank.analysis.modes import SWITCHES, effective, modes_after
from wavetank.analysis.text import Text
from wavetank.isa.decoder import MAX_SIZE
from wavetank.isa.instruction import Instruction, Kind, Opcode, Operand

_TRAP_ID = 0xFF  # the bits of s_trap's immediate that count
_DEBUG_TRAP = 3  # the handler returns from this one
_CONTROL = frozenset({"branch", "call", "end", "trap", "illegal"})
_NEARBY = 12  # instructions before a jump that are tried first for its target
_MAX_ROUNDS = 16
_SIGN_TEST_LENGTH = 4  # s_getpc, the sum that gives an offset, a comparison and a branch
_RETURN_ADDRESS = Pointer(LINK, 0)

_ordinary: set[Opcode] = set()  # those known not to end a run, for the loop that meets every instruction

Key = tuple[int, int]  # address and mode


@dataclass(slots=True)
class _Run:
    """Instructions up to a change of flow, which later branches may yet split."""

    mode: int
    addresses: list[int]
    instructions: list[Instruction]
    targets: list[Key]
    exit: Exit = Exit.FLOW

    @property
    def end(self) -> int:
        return self.addresses[-1] + self.instructions[-1].size


class Scan:
    """Making one fills in the function's blocks and gaps. Its callees are left to the caller."""

    def __init__(self, text: Text, function: Function) -> None:
        self._text = text
        self._function = function
        self._resolved: dict[int, Pointer] = {}  # by the address of the jump or call
        self._refused: set[int] = set()  # targets in the middle of an instruction
        self._from_nearby: set[int] = set()  # those resolved by the instructions just before them
        self._joined: set[int] = set()  # and those where that was wrong, as a branch lands in between
        self._carried: dict[int | None, Constants] = {}  # into the arm of a settled branch
        self._states: dict[Block, Constants] = {}
        self.choices: dict[Block, set[int]] = {}  # what was put in the register of each other call
        self.calls: dict[Block, int] = {}  # each call's target, where it is known
        for _ in range(_MAX_ROUNDS):
            self._explore()
            if not self._cut() and not self._resolve():
                break
        self._finish()

    def _explore(self) -> None:
        """Decodes afresh all that can be reached with the targets known so far."""
        self._runs: list[_Run] = []
        self._gaps: list[Gap] = []
        self._sources: dict[int, int] = {}  # a branch to each target
        self._unknown: set[int] = set()  # the jumps and calls whose targets are not known
        self._seen: dict[int, set[int]] = defaultdict(set)  # by mode: the addresses that have been decoded
        self._starts: dict[int, set[int]] = defaultdict(set)  # and those at which a block must start
        function = self._function
        if not self._text.holds(function.address):
            self._gaps.append(Gap(GapKind.OUTSIDE, function.address, function.address))
            return
        pending = [(function.address, function.mode)]
        while pending:
            address, mode = pending.pop()
            self._starts[mode].add(address)
            if address not in self._seen[mode] and (run := self._run(address, mode)):
                self._runs.append(run)
                pending += reversed(run.targets)

    def _run(self, address: int, mode: int) -> _Run | None:
        """Decodes up to a change of flow, or to code seen before. None if nothing there decodes."""
        text = self._text
        seen = self._seen[mode]
        data, origin, limit = text.stretch(address)
        known = text.decoder.known.get
        addresses: list[int] = []
        instructions: list[Instruction] = []
        run = _Run(mode, addresses, instructions, [])
        while True:
            at = address - origin
            instruction = (
                known(data[at : at + 4])
                or known(data[at : at + 8])
                or text.decoder.decode_rare(data[at : at + MAX_SIZE])
            )
            if instruction is None:
                self._gaps.append(Gap(GapKind.UNDECODABLE, address))
                run.exit = Exit.LOST
                break
            addresses.append(address)
            instructions.append(instruction)
            address += instruction.size
            if instruction.opcode not in _ordinary and _ends_a_run(instruction.opcode):
                self._leave(run)
                break
            if address >= limit or address in seen:
                self._continue(run, mode)
                break
        seen.update(addresses)
        return run if addresses else None

    def _continue(self, run: _Run, mode: int) -> None:
        """Lets a run go on to the instruction after it."""
        following = run.end
        if not self._text.ends_at(following):
            run.targets.append((following, mode))
        elif run.exit is not Exit.CALL:  # a call in last place does not return
            self._gaps.append(Gap(GapKind.FALLS_OFF, run.addresses[-1], following))

    def _leave(self, run: _Run) -> None:
        """Finds where a run's last instruction leads."""
        address = run.addresses[-1]
        instruction = run.instructions[-1]
        traits = instruction.opcode.traits
        if "illegal" in traits:
            self._gaps.append(Gap(GapKind.ILLEGAL, address))
        elif "end" in traits or ("trap" in traits and instruction.fields["imm"] & _TRAP_ID != _DEBUG_TRAP):
            run.exit = Exit.END
        elif "trap" in traits:
            self._continue(run, run.mode)
        elif "call" in traits:
            run.exit = Exit.CALL
            self._continue(run, run.mode)
            self._target(run)
        elif "branch" in traits:
            taken = self._settled(run) if "conditional" in traits else True
            if not taken:
                self._continue(run, run.mode)
            if taken is not False:
                self._branch(run)
        else:
            for mode in modes_after(instruction, run.mode, self._text.decoder.target):
                self._continue(run, mode)

    def _settled(self, run: _Run) -> bool | None:
        """Whether the branch that ends a run is taken, if it is the test in a hand-written long branch.

        Those test their offset's sign, and the arm not taken leads nowhere.
        """
        instructions = run.instructions
        if len(instructions) < _SIGN_TEST_LENGTH:
            return None
        if instructions[-_SIGN_TEST_LENGTH].opcode.operation != "s_getpc_b64":
            return None
        compare, branch = instructions[-2:]
        if "compare" not in compare.opcode.traits or not compare.writes & branch.reads:
            return None
        state = self._nearby(run)
        address = run.addresses[-1]
        taken = state.takes(address, branch)
        if taken is not None:
            self._carried[branch.branch_target(address) if taken else run.end] = state
        return taken

    def _nearby(self, run: _Run) -> Constants:
        """What the last few instructions of a run tell about the registers at its end."""
        carried = self._carried.get(run.addresses[0]) if len(run.addresses) <= _NEARBY else None
        state = carried.copy() if carried else Constants(self._text.stored_address)
        for address, instruction in zip(
            run.addresses[-_NEARBY:-1], run.instructions[-_NEARBY:-1], strict=True
        ):
            state.step(address, instruction)
        return state

    def _branch(self, run: _Run) -> None:
        """Follows the branch that ends a run, when it is taken."""
        address = run.addresses[-1]
        if (target := run.instructions[-1].branch_target(address)) is None:
            if (pointer := self._target(run)) is None:
                return
            if pointer.base == LINK:
                run.exit = Exit.RETURN
                return
            target = pointer.offset
        if target in self._refused:
            self._gaps.append(Gap(GapKind.INSIDE, address, target))
        elif self._text.ends_at(target) and not self._is_tail_call(run, target):
            ends = self._text.is_function_end(target)
            self._gaps.append(Gap(GapKind.BRANCHES_OFF if ends else GapKind.OUTSIDE, address, target))
        else:
            self._sources.setdefault(target, address)
            run.targets.append((target, run.mode))

    def _is_tail_call(self, run: _Run, target: int) -> bool:
        """One function's end can be the next one's start. Compilers go there through registers."""
        own = target <= run.addresses[-1] or "indirect" in run.instructions[-1].opcode.traits
        return own and self._text.holds(target)

    def _target(self, run: _Run) -> Pointer | None:
        """Where the jump or call that ends a run goes, as far as can be told without the blocks."""
        address = run.addresses[-1]
        instruction = run.instructions[-1]
        if (direct := instruction.branch_target(address)) is not None:
            self._resolved[address] = Pointer(CODE, direct)
        elif address not in self._resolved:
            source = instruction.operands["src0"]
            through_link = source.kind is Kind.SCALAR and source.index == self._function.link
            if address not in self._joined and (pointer := _destination(self._nearby(run), instruction)):
                self._resolved[address] = pointer
                self._from_nearby.add(address)
            elif through_link and run.exit is not Exit.CALL:
                self._resolved[address] = _RETURN_ADDRESS
            else:
                self._unknown.add(address)
        return self._resolved.get(address)

    def _cut(self) -> bool:
        """Makes the blocks. True if they show that a wrong target was followed, and so are no good."""
        mistakes = len(self._refused) + len(self._joined)
        starts = {mode: sorted(addresses) for mode, addresses in self._starts.items()}
        pieces = [piece for run in self._runs for piece in self._split(run, starts[run.mode])]
        blocks = {(block.address, block.mode): block for block, _ in pieces}
        for block, targets in pieces:
            for key in targets:
                if successor := blocks.get(key):
                    block.successors.append(successor)
                    successor.predecessors.append(block)
            if not block.successors and block.exit is Exit.FLOW:
                block.exit = Exit.LOST
        function = self._function
        function.entry = blocks.get((function.address, function.mode))
        function.blocks = [blocks[key] for key in sorted(blocks)]
        return len(self._refused) + len(self._joined) > mistakes

    def _split(self, run: _Run, starts: list[int]) -> Iterator[tuple[Block, list[Key]]]:
        """A run's blocks, each with where it leads. `starts` are sorted."""
        mode = run.mode
        addresses = run.addresses
        instructions = run.instructions
        if mode:
            instructions = list(map(effective(mode).__getitem__, instructions))
        first = 0
        for start in starts[bisect_right(starts, addresses[0]) : bisect_left(starts, run.end)]:
            stop = bisect_right(addresses, start) - 1
            if addresses[stop] == start:
                part = slice(first, stop)
                block = Block(addresses[first], mode, addresses[part], instructions[part], self._function)
                yield block, [(start, mode)]
                first = stop
            elif start in self._sources:  # a branch into the middle of an instruction
                self._refused.add(start)
        if first:
            addresses = addresses[first:]
            instructions = instructions[first:]
            if addresses[-1] in self._from_nearby:
                self._confirm(_Run(mode, addresses, instructions, []))
        yield Block(addresses[0], mode, addresses, instructions, self._function, run.exit), run.targets

    def _confirm(self, last: _Run) -> None:
        """Drops a target that the last block of its run does not decide alone."""
        address = last.addresses[-1]
        if _destination(self._nearby(last), last.instructions[-1]) != self._resolved[address]:
            self._from_nearby.remove(address)
            self._joined.add(address)
            del self._resolved[address]

    def _resolve(self) -> bool:
        """Searches the whole function for targets still unknown. True if there is more to explore."""
        if not self._unknown:
            return False
        function = self._function
        more = False
        link = {} if function.link is None else {function.link: _RETURN_ADDRESS}
        self._states = constants(function, Constants.of_pointers(self._text.stored_address, link))
        for block, state in self._states.items():
            if block.addresses[-1] in self._unknown:
                state = state.copy()
                for address, instruction in list(block)[:-1]:
                    state.step(address, instruction)
                if pointer := _destination(state, block.instructions[-1]):
                    self._resolved[block.addresses[-1]] = pointer
                    more |= block.exit is not Exit.CALL
        return more

    def _addresses_in(self, pair: Operand) -> set[int]:
        """The code that a register pair points to at the end of any block."""
        writers = (b for b in self._states if any(each.writes & pair.registers for each in b.instructions))
        pointers = (self._states[block].after(block).pointer(pair) for block in writers)
        return {
            each.offset for each in pointers if each and each.base == CODE and self._text.holds(each.offset)
        }

    def _finish(self) -> None:
        if self._resolved or self._unknown:
            self._note_targets()
        self._note_doubtful_starts()
        self._function.gaps = sorted(set(self._gaps), key=lambda gap: (gap.address, gap.kind.value))

    def _note_targets(self) -> None:
        """Fills in `calls` and `choices`, and the gaps for jumps and calls that cannot be followed."""
        stored: Memo[Operand, set[int]] = Memo(self._addresses_in)
        for block in self._function.blocks:
            address = block.addresses[-1]
            pointer = self._resolved.get(address)
            if block.exit is Exit.CALL and pointer and pointer.base == CODE:
                if self._text.holds(pointer.offset):
                    self.calls[block] = pointer.offset
                else:
                    self._gaps.append(Gap(GapKind.OUTSIDE, address, pointer.offset))
            elif address in self._unknown and block.exit is Exit.CALL:
                self.choices[block] = stored[block.instructions[-1].operands["src0"]]
            elif address in self._unknown:
                self._gaps.append(Gap(GapKind.UNKNOWN_TARGET, address))

    def _note_doubtful_starts(self) -> None:
        """Finds branches into the middle of what would be an instruction, if the bytes before them ran."""
        for before, block in pairwise(self._function.blocks):
            source = self._sources.get(block.address)
            if source is None or before.end >= block.address:
                continue
            if self._text.straddles(before.end, block.address):
                self._gaps.append(Gap(GapKind.MAYBE_INSIDE, source, block.address))


def _ends_a_run(opcode: Opcode) -> bool:
    if opcode.traits.isdisjoint(_CONTROL) and opcode.operation not in SWITCHES:
        _ordinary.add(opcode)
    return opcode not in _ordinary


def _destination(state: Constants, instruction: Instruction) -> Pointer | None:
    """Where a jump or call through a register pair goes, if that is in the code or back to the caller."""
    if instruction.opcode.operation not in ("s_setpc_b64", "s_swappc_b64"):
        return None
    pointer = state.pointer(instruction.operands["src0"])
    return pointer if pointer and (pointer.base == CODE or pointer == _RETURN_ADDRESS) else None
