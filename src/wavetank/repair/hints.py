"""Keeps s_clause and s_delay_alu true once instructions have been added among those that they count."""

from collections.abc import Iterable, Iterator

from wavetank.analysis import Block, Graph, Program
from wavetank.isa.instruction import Instruction
from wavetank.repair.changes import RefusedError
from wavetank.repair.encoding import Word, assemble, with_immediate
from wavetank.repair.patches import Patches

_LENGTH = 63  # s_clause's bits for its length minus 1
# s_delay_alu has a dependency for the next instruction, and another for the one after a skip.
_SKIP_SHIFT = 4
_SECOND_SHIFT = 7
_DEPENDENCY_MASK = 0xF
_SKIP_MASK = 0x7
_ALL_FIELDS = 0x7FF
_LONGEST_SKIP = 5
_FARTHEST_VALU = 4  # dependencies 1 to 4 are on so many VALU instructions back
_LOOK_BACK = 64  # instructions in which those are looked for


def adjust(graphs: Iterable[Graph], patches: Patches) -> None:
    if not (patches.before or patches.after):
        return
    for graph in graphs:
        for function in (*graph.functions, *graph.possible_callees):
            for block in function.blocks:
                _adjust_block(graph.program, patches, block)


def _adjust_block(program: Program, patches: Patches, block: Block) -> None:
    addresses, instructions = patches.original(block)
    for index, (address, instruction) in enumerate(zip(addresses, instructions, strict=True)):
        if instruction.opcode.operation == "s_clause":
            _shorten(program, patches, address, instruction.fields["imm"])
        elif instruction.opcode.operation == "s_delay_alu":
            first = max(index - _LOOK_BACK, 0)
            earlier = list(zip(addresses[first:index], instructions[first:index], strict=True))
            _retime(program, patches, address, instruction.fields["imm"], earlier)


def _following(
    program: Program, patches: Patches, hint: int, count: int
) -> Iterator[tuple[int, Instruction, list[Word]]]:
    """The instructions after a hint, each with what has been added since the one before."""
    previous = hint
    address = hint + 4
    for _ in range(count):
        if (instruction := program.instruction(address)) is None:
            return
        added = patches.words(patches.after.get(previous)) + patches.words(patches.before.get(address))
        yield address, instruction, added
        previous = address
        address = address + instruction.size


def _shorten(program: Program, patches: Patches, address: int, imm: int) -> None:
    """A wait cannot be in a clause, so the clause ends at the first addition."""
    members = _following(program, patches, address, (imm & _LENGTH) + 1)
    kept = next((number for number, (*_, added) in enumerate(members) if added), None)
    if kept is None:
        return
    if not patches.sites.editable(address):
        raise RefusedError(
            f"the s_clause at {address:#x} must be shortened, but its line makes other code too"
        )
    # A clause has at least two instructions. The nop keeps the wait state that s_clause was.
    word = assemble("s_nop 0", patches.target)
    if kept > 1:
        word = with_immediate(patches.code.read(address, 4), (imm & ~_LENGTH) | (kept - 1), patches.target)
    patches.replaced[address] = word, "clause"


def _retime(
    program: Program, patches: Patches, address: int, imm: int, earlier: list[tuple[int, Instruction]]
) -> None:
    """A dependency that no longer fits its field is dropped. That costs only speed."""
    first = imm & _DEPENDENCY_MASK
    skip = imm >> _SKIP_SHIFT & _SKIP_MASK
    second = imm >> _SECOND_SHIFT & _DEPENDENCY_MASK
    following = list(_following(program, patches, address, skip + 1))
    steps = [*earlier, (address, None), *((at, instruction) for at, instruction, _ in following)]
    first = _distance(first, steps[: len(earlier) + 2], patches)
    if second:
        second = _distance(second, steps, patches)
        skip += sum(len(added) for *_, added in following[1:])
        if skip > _LONGEST_SKIP or not second:
            skip = second = 0
    value = (imm & ~_ALL_FIELDS) | first | skip << _SKIP_SHIFT | second << _SECOND_SHIFT
    if value != imm and patches.sites.editable(address):
        word = with_immediate(patches.code.read(address, 4), value, patches.target)
        patches.replaced[address] = word, "delay hint"


def _distance(code: int, steps: list[tuple[int, Instruction | None]], patches: Patches) -> int:
    """A dependency of the last step, which counts VALU instructions backwards, added ones included."""
    if not 0 < code <= _FARTHEST_VALU:
        return code
    left = code
    for number, (address, instruction) in enumerate(reversed(steps)):
        if number and instruction and "valu" in instruction.opcode.traits:
            left -= 1
        if not left:
            break
        code += sum("valu" in w.instruction.opcode.traits for w in patches.words(patches.before.get(address)))
    return code if code <= _FARTHEST_VALU else 0
