"""The instructions to add and to alter, and graphs that look as if that had been done.

Nothing is assembled or moved while a repair is planned. `Patches.show` puts the planned instructions into a
graph's blocks, so that the wait and hazard models can be asked what is still missing.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from wavetank import analysis
from wavetank.analysis import Block, Graph
from wavetank.analysis.modes import effective
from wavetank.isa.hazards import Cure
from wavetank.isa.hazards.cures import LONGEST_NOP
from wavetank.isa.instruction import Instruction
from wavetank.isa.waits import counters
from wavetank.objects import CodeObject
from wavetank.repair.changes import Change
from wavetank.repair.encoding import Word, assemble, with_immediate
from wavetank.rounding import round_up

HINTS = ("s_clause", "s_delay_alu")  # each must stay next to the instruction after it
_CACHED = ("distinct", "opcodes", "reads", "writes", "clobbers")  # properties that a `Function` keeps


@dataclass(slots=True, eq=False)
class Group:
    """What goes in at one place."""

    waits: dict[str, int] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    nops: int = 0
    rules: dict[str, None] = field(default_factory=dict)  # that it is for, in order


class Sites:
    """Where changes can go. In a binary that is anywhere, and each address stands alone."""

    def sharing(self, address: int, after: bool) -> Sequence[int]:
        """The instructions that get whatever is put before, or after, this one."""
        return (address,)

    def editable(self, address: int) -> bool:
        return True


class Patches:
    """By the addresses of the code as it is. A branch to an instruction runs what is put before it."""

    def __init__(self, code: CodeObject, sites: Sites) -> None:
        self.code = code
        self.target = code.target
        self.sites = sites
        self.before: dict[int, Group] = {}
        self.after: dict[int, Group] = {}
        self.replaced: dict[int, tuple[Word, str]] = {}  # with the rule
        self._counters = counters(code.target)
        self._originals: dict[Block, tuple[list[int], list[Instruction]]] = {}
        self._previous: dict[int, tuple[int, Instruction]] = {}  # within a block

    def __bool__(self) -> bool:
        return bool(self.before or self.after or self.replaced)

    def words(self, group: Group | None) -> list[Word]:
        if group is None:
            return []
        lines = [*self._counters.assembly(group.waits), *group.lines]
        return [
            assemble(line, self.target) for line in lines + Cure("s_nop", group.nops).assembly(self.target)
        ]

    def size(self, address: int) -> int:
        """Of the instruction at an address, which some wave size of the target decodes."""
        programs = (analysis.program(self.code, size) for size in self.target.wave_sizes)
        return next(found.size for program in programs if (found := program.instruction(address)))

    def original(self, block: Block) -> tuple[list[int], list[Instruction]]:
        if block not in self._originals:
            self._originals[block] = block.addresses, block.instructions
            self._previous.update(zip(block.addresses[1:], block, strict=False))
        return self._originals[block]

    def show(self, graph: Graph) -> None:
        """Edits the graph. Added instructions get addresses just short of the next real one's."""
        kinds = self.before.keys(), self.after.keys(), self.replaced.keys()
        for function in (*graph.functions, *graph.possible_callees):
            for block in function.blocks:
                addresses, _ = self.original(block)
                if not all(touched.isdisjoint(addresses) for touched in kinds):
                    block.addresses, block.instructions = map(list, zip(*self._edited(block), strict=True))
            if self:
                function.facts.clear()
                for name in _CACHED:
                    vars(function).pop(name, None)

    def _edited(self, block: Block) -> Iterator[tuple[int, Instruction]]:
        in_mode = effective(block.mode)
        for address, instruction in zip(*self.original(block), strict=True):
            if address in self.before:
                yield from ((address - 1, in_mode[w.instruction]) for w in self.words(self.before[address]))
            yield address, self.replaced[address][0].instruction if address in self.replaced else instruction
            if address in self.after and "branch" not in instruction.opcode.traits:
                end = address + instruction.size - 2
                yield from ((end, word.instruction) for word in self.words(self.after[address]))

    def anchor(self, address: int) -> int:
        """The real instruction before which to put something for the one at a graph's address."""
        address = round_up(address, 4)  # see `show`
        while (earlier := self._previous.get(address)) and earlier[1].opcode.operation in HINTS:
            address = earlier[0]
        return address

    def group(self, address: int, rule: str, *, after: bool = False) -> Group:
        groups = self.after if after else self.before
        if address not in groups:
            groups.update(dict.fromkeys(self.sites.sharing(address, after), Group()))
        groups[address].rules[rule] = None
        return groups[address]

    def wait(self, address: int, counts: Mapping[str, int], rule: str) -> None:
        """Tightens the waits that are already there, where they can hold the counts."""
        address = self.anchor(address)
        left = dict(counts)
        for at, instruction in self._padding(address):
            held = self._counters.waits(instruction)
            # It may be able to take all the counters, or else one of them.
            for names in (list(left), *([name] for name in left)):
                wanted = held | {name: min(left[name], held.get(name, left[name])) for name in names}
                lines = self._counters.assembly(wanted)
                word = assemble(lines[0], self.target) if len(lines) == 1 else None
                if word and word.instruction.opcode.operation == instruction.opcode.operation:
                    if wanted != held:
                        self.replaced[at] = word, rule
                    left = {name: count for name, count in left.items() if name not in names}
                    break
        if left:
            waits = self.group(address, rule).waits
            waits |= {name: min(count, waits.get(name, count)) for name, count in left.items()}

    def cure(self, address: int, cure: Cure, rule: str) -> None:
        """Lengthens an s_nop that is already there, if the cure is one and that has room."""
        address = self.anchor(address)
        if cure.instruction != "s_nop":
            self.group(address, rule).lines += cure.assembly(self.target)
            return
        for at, instruction in self._padding(address):
            if (
                instruction.opcode.operation == "s_nop"
                and instruction.fields["imm"] + cure.count < LONGEST_NOP
            ):
                longer = instruction.fields["imm"] + cure.count
                self.replaced[at] = with_immediate(self.code.read(at, 4), longer, self.target), rule
                return
        self.group(address, rule).nops += cure.count

    def _padding(self, address: int) -> Iterator[tuple[int, Instruction]]:
        """The waits and nops that lead up to an instruction and can be altered, nearest first."""
        while (earlier := self._previous.get(address)) and earlier[1].opcode.traits & {"wait", "nop"}:
            address, instruction = earlier
            if self.sites.editable(address):
                yield (
                    address,
                    self.replaced[address][0].instruction if address in self.replaced else instruction,
                )

    def changes(self) -> list[Change]:
        """In the order of the code."""
        program = analysis.program(self.code, self.target.default_wave_size)
        found: dict[tuple[int, int], Change] = {}
        for address, group in self.before.items():
            found[address, 0] = replace(self._addition(address, group), before=program.text(address))
        for address, (word, rule) in self.replaced.items():
            old = str(program.text(address))
            change = self._change(address, rule, f"changed {old} to {word.text}")
            found[address, 1] = replace(change, removed=(old,), added=(word.text,))
        for address, group in self.after.items():
            found[address, 2] = replace(self._addition(address, group), after=program.text(address))
        return [found[key] for key in sorted(found)]

    def _addition(self, address: int, group: Group) -> Change:
        added = tuple(word.text for word in self.words(group))
        return replace(
            self._change(address, next(iter(group.rules)), f"added {'; '.join(added)}"), added=added
        )

    def _change(self, address: int, rule: str, message: str) -> Change:
        if function := self.code.function_at(address):
            return Change(rule, message, function.name, f"{function.name}+{address - function.address:#x}")
        return Change(rule, message, place=f"{address:#x}")
