"""Finds the blocks of one function by decoding along every path from its entry."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from wavetank.analysis.blocks import Block, Exit, Function, Gap, GapKind
from wavetank.analysis.constants import CODE, LINK, Constants, Pointer, constants
from wavetank.analysis.memo import Memo
from wavetank.analysis.modes import SWITCHES, effective, modes_after
from wavetank.analysis.text import Text
from wavetank.isa.decoder import MAX_SIZE
from wavetank.isa.instruction import Instruction, Kind, Opcode, Operand

_DEBUG_TRAP = 3  # the handler returns from this one
_CONTROL = frozenset({"branch", "call", "end", "trap", "illegal"})
_NEARBY = 12  # instructions before a jump that are tried first for its target
_MAX_ROUNDS = 16

_ordinary: set[Opcode] = set()  # those that `_stops` has denied, for the loop that meets every instruction

Key = tuple[int, int]  # address and mode


@dataclass(slots=True)
class _Run:
    """Instructions up to a change of flow, which later branches may yet split."""

    mode: int
    addresses: list[int]
    instructions: list[Instruction]
    targets: list[Key]
    exit: Exit = Exit.FLOW


class Scan:
    def __init__(self, text: Text, function: Function) -> None:
        self._text, self._function = text, function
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
        self._runs: list[_Run] = []
        self._gaps: list[Gap] = []
        self._sources: dict[int, int] = {}  # a branch to each target
        self._unknown: set[int] = set()
        self._seen: dict[int, set[int]] = defaultdict(set)
        self._starts: dict[int, set[int]] = defaultdict(set)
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
        text, seen = self._text, self._seen[mode]
        data, origin, limit = text.stretch(address)
        known, ordinary = text.decoder.known.get, _ordinary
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
            if instruction.opcode not in ordinary and _stops(instruction.opcode):
                self._leave(run)
                break
            if address >= limit or address in seen:
                self._continue(run, mode)
                break
        seen.update(addresses)
        return run if addresses else None

    def _continue(self, run: _Run, mode: int) -> None:
        following = run.addresses[-1] + run.instructions[-1].size
        if not self._text.ends_at(following):
            run.targets.append((following, mode))
        elif run.exit is not Exit.CALL:  # a call in last place does not return
            self._gaps.append(Gap(GapKind.FALLS_OFF, run.addresses[-1], following))

    def _leave(self, run: _Run) -> None:
        address, instruction = run.addresses[-1], run.instructions[-1]
        traits = instruction.opcode.traits
        if "illegal" in traits:
            self._gaps.append(Gap(GapKind.ILLEGAL, address))
        elif "end" in traits or ("trap" in traits and instruction.fields["imm"] & 0xFF != _DEBUG_TRAP):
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
        """Hand-written long branches test their offset's sign, and the arm not taken leads nowhere."""
        instructions = run.instructions
        if len(instructions) < 4 or instructions[-4].opcode.operation != "s_getpc_b64":
            return None
        compare, branch = instructions[-2:]
        if "compare" not in compare.opcode.traits or not compare.writes & branch.reads:
            return None
        state = self._nearby(run)
        address = run.addresses[-1]
        taken = state.takes(address, branch)
        if taken is not None:
            self._carried[instructions[-1].branch_target(address) if taken else address + 4] = state
        return taken

    def _nearby(self, run: _Run) -> Constants:
        """What the last few instructions of a run tell about the registers at its end."""
        carried = self._carried.get(run.addresses[0]) if len(run.addresses) <= _NEARBY else None
        state = carried.copy() if carried else Constants(self._text.stored_address)
        for pair in zip(run.addresses[-_NEARBY:-1], run.instructions[-_NEARBY:-1], strict=True):
            state.step(*pair)
        return state

    def _branch(self, run: _Run) -> None:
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
        address, instruction = run.addresses[-1], run.instructions[-1]
        if (direct := instruction.branch_target(address)) is not None:
            self._resolved[address] = Pointer(CODE, direct)
        elif address not in self._resolved:
            source = instruction.operands["src0"]
            if address not in self._joined and (pointer := _destination(self._nearby(run), instruction)):
                self._resolved[address] = pointer
                self._from_nearby.add(address)
            elif run.exit is not Exit.CALL and (source.kind, source.index) == (
                Kind.SCALAR,
                self._function.link,
            ):
                self._resolved[address] = Pointer(LINK, 0)
            else:
                self._unknown.add(address)
        return self._resolved.get(address)

    def _cut(self) -> bool:
        """Makes the blocks. True if they show that a wrong target was followed, and so are no good."""
        function, mistakes = self._function, len(self._refused) + len(self._joined)
        starts = {mode: sorted(addresses) for mode, addresses in self._starts.items()}
        blocks: dict[Key, Block] = {}
        exits: list[tuple[Block, list[Key]]] = []
        for run in self._runs:
            mode, addresses, instructions = run.mode, run.addresses, run.instructions
            if mode:
                instructions = list(map(effective(mode).__getitem__, instructions))
            leaders, end, first = starts[mode], addresses[-1] + instructions[-1].size, 0
            for leader in leaders[bisect_right(leaders, addresses[0]) : bisect_left(leaders, end)]:
                stop = bisect_right(addresses, leader) - 1
                if addresses[stop] == leader:
                    block = Block(
                        addresses[first], mode, addresses[first:stop], instructions[first:stop], function
                    )
                    blocks[block.address, mode] = block
                    exits.append((block, [(leader, mode)]))
                    first = stop
                elif leader in self._sources:
                    self._refused.add(leader)
            if first:
                addresses, instructions = addresses[first:], instructions[first:]
                if addresses[-1] in self._from_nearby:
                    self._confirm(_Run(mode, addresses, instructions, []))
            block = blocks[addresses[0], mode] = Block(
                addresses[0], mode, addresses, instructions, function, run.exit
            )
            exits.append((block, run.targets))
        for block, targets in exits:
            for key in targets:
                if successor := blocks.get(key):
                    block.successors.append(successor)
                    successor.predecessors.append(block)
            if not block.successors and block.exit is Exit.FLOW:
                block.exit = Exit.LOST
        function.entry = blocks.get((function.address, function.mode))
        function.blocks = [blocks[key] for key in sorted(blocks)]
        return len(self._refused) + len(self._joined) > mistakes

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
        function, more = self._function, False
        link = {} if function.link is None else {function.link: Pointer(LINK, 0)}
        self._states = constants(function, Constants.of_pointers(self._text.stored_address, link))
        for block, state in self._states.items():
            if block.addresses[-1] in self._unknown:
                state = state.copy()
                for pair in list(block)[:-1]:
                    state.step(*pair)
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
        function, gaps = self._function, self._gaps
        stored: Memo[Operand, set[int]] = Memo(self._addresses_in)
        for block in function.blocks if self._resolved or self._unknown else ():
            address = block.addresses[-1]
            pointer = self._resolved.get(address)
            if block.exit is Exit.CALL and pointer and pointer.base == CODE:
                if self._text.holds(pointer.offset):
                    self.calls[block] = pointer.offset
                else:
                    gaps.append(Gap(GapKind.OUTSIDE, address, pointer.offset))
            elif address in self._unknown and block.exit is Exit.CALL:
                self.choices[block] = stored[block.instructions[-1].operands["src0"]]
            elif address in self._unknown:
                gaps.append(Gap(GapKind.UNKNOWN_TARGET, address))
        for before, block in pairwise(function.blocks):
            source = self._sources.get(block.address)
            if (
                source is not None
                and before.end < block.address
                and self._text.straddles(before.end, block.address)
            ):
                gaps.append(Gap(GapKind.MAYBE_INSIDE, source, block.address))
        function.gaps = sorted(set(gaps), key=lambda gap: (gap.address, gap.kind.value))


def _stops(opcode: Opcode) -> bool:
    if opcode.traits.isdisjoint(_CONTROL) and opcode.operation not in SWITCHES:
        _ordinary.add(opcode)
    return opcode not in _ordinary


def _destination(state: Constants, instruction: Instruction) -> Pointer | None:
    if instruction.opcode.operation not in ("s_setpc_b64", "s_swappc_b64"):
        return None
    pointer = state.pointer(instruction.operands["src0"])
    return pointer if pointer and (pointer.base == CODE or pointer == (LINK, 0)) else None
