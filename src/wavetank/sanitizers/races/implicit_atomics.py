"""Finds the loads that are atomic though nothing in their encoding says so, from the code around them.

A workgroup-scope atomic load is encoded as a plain one, and so is the load that starts a compare-and-swap
loop. Three patterns give them away: a loop that polls, a compare-and-swap that takes the result as its guess,
and a cache invalidation straight afterwards. Sets of registers are bit masks here.
"""

from collections.abc import Iterator, Sequence

from wavetank.analysis import Block, Function
from wavetank.isa.instruction import EXEC, Instruction, Kind
from wavetank.sanitizers.races.instructions import (
    is_load,
    is_private,
    is_returning_compare_and_swap,
    may_access_lds,
    operand_registers,
)

_Code = Sequence[tuple[int, Instruction]]  # with their addresses

_LONGEST_LOOP = 400  # dwords of code
_REACH = 160  # instructions from a compare-and-swap back to its guess, or on to its test
_EXEC_PAIR = 0b11 << EXEC
_GROUP_INVALIDATES = ("buffer_gl0_inv", "global_inv")
_ADDRESSING = ("addr", "saddr", "rsrc", "soffset")


# Polling loops


def polling(function: Function) -> set[int]:
    """The addresses of loads and atomics that a loop repeats on one address until their result changes."""
    found: set[int] = set()
    for loop in _short_loops(function):
        body = _code_of(loop)
        instructions = [instruction for _, instruction in body]
        if any("barrier" in instruction.opcode.traits for instruction in instructions):
            continue
        varying = _varying_registers(instructions)
        for position, (address, instruction) in enumerate(body):
            if not (is_load(instruction) or "atomic" in instruction.opcode.traits):
                continue
            if operand_registers(instruction, _ADDRESSING) & varying[position]:
                continue
            once_round = instructions[position + 1 :] + instructions[:position]
            if _decides_branch(instruction, once_round):
                found.add(address)
                found.update(_copies_before_loop(loop, instruction))
    return found


def _code_of(blocks: Sequence[Block]) -> _Code:
    return [pair for block in blocks for pair in block]


def _short_loops(function: Function) -> Iterator[list[Block]]:
    """For each short backward branch, the blocks from its target to itself."""
    for last, block in enumerate(function.blocks):
        for head in block.successors:
            if 0 <= block.address - head.address < 4 * _LONGEST_LOOP:
                nearby = function.blocks[max(last - _LONGEST_LOOP, 0) : last + 1]
                yield [each for each in nearby if each.address >= head.address]


def _varying_registers(loop: Sequence[Instruction]) -> list[int]:
    """Before each instruction, the registers that may differ from one pass of the loop to the next."""
    # At the top, they are those that one pass leaves for the next.
    written = 0
    read_before_written = 0
    for instruction in loop:
        read_before_written |= instruction.reads & ~written
        written |= instruction.writes
    varying = read_before_written & written & ~_EXEC_PAIR

    before_each = []
    for instruction in loop:
        before_each.append(varying)
        if instruction.reads & varying or "load" in instruction.opcode.traits:
            varying |= instruction.writes & ~_EXEC_PAIR
        else:
            varying &= ~instruction.writes
    return before_each


def _decides_branch(load: Instruction, following: Sequence[Instruction]) -> bool:
    """Whether a load's result reaches a branch before anything is stored to shared memory.

    Unoptimised code spills an atomic load's result to the stack once, and its next load fetches that again.
    """
    derived = load.writes  # the registers whose values come from the result
    may_spill = True
    is_spilled = False
    for instruction in following:
        traits = instruction.opcode.traits
        if "conditional" in traits and instruction.reads & derived:
            return True
        if "store" in traits and "atomic" not in traits:
            private = is_private(instruction)
            stores_result = operand_registers(instruction, ["data"]) & derived
            if may_spill and stores_result and (private or "flat" in traits):
                is_spilled = True
                may_spill = False
            elif not private:
                return False
        if is_spilled and "load" in traits:
            derived |= instruction.writes
            is_spilled = False
            continue
        if is_spilled and "conditional" in traits:
            return False
        # Every vector instruction reads EXEC, but only a scalar one takes it as data.
        inputs = instruction.reads if "salu" in traits else instruction.reads & ~_EXEC_PAIR
        if inputs & derived:
            derived |= instruction.writes
        else:
            derived &= ~instruction.writes
    return False


def _copies_before_loop(loop: list[Block], load: Instruction) -> Iterator[int]:
    """Compilers copy a loop's test in front of it. This looks for the load there, up to two blocks back."""
    entries = {before for block in loop for before in block.predecessors}.difference(loop)
    earlier = {before for block in entries for before in block.predecessors}.difference(loop)
    for block in entries | earlier:
        for position, (address, other) in enumerate(block):
            alike = other.opcode is load.opcode and other.fields == load.fields
            if alike and _decides_branch(other, block.instructions[position + 1 :]):
                yield address


# Compare-and-swap loops


def guesses(function: Function) -> set[int]:
    """The addresses of loads whose result is the first guess of a compare-and-swap."""
    code = _code_of(function.blocks)
    found: set[int] = set()
    for position, (_, instruction) in enumerate(code):
        if is_returning_compare_and_swap(instruction):
            found.update(_guesses_of(code, position))
    return found


def retry_tests(function: Function) -> set[int]:
    """The addresses of comparisons that ask whether a compare-and-swap's guess was right."""
    code = _code_of(function.blocks)
    found = set()
    for position, (_, swap) in enumerate(code):
        if not (is_returning_compare_and_swap(swap) and any(_guesses_of(code, position))):
            continue
        for address, test in code[position + 1 : position + _REACH]:
            if "compare" in test.opcode.traits and test.reads & swap.writes:
                if all(test.operands[role].kind is Kind.VGPR for role in ("src0", "src1")):
                    found.add(address)
                break
    return found


def _guesses_of(code: _Code, position: int) -> Iterator[int]:
    """Walks back from a compare-and-swap, through arithmetic and spills, to the loads that fed its data."""
    _, swap = code[position]
    wanted = operand_registers(swap, ("data", "data1"))
    wanted_spills: set[int | None] = set()  # by their offset on the stack
    for address, instruction in reversed(code[max(position - _REACH, 0) : position]):
        traits = instruction.opcode.traits
        offset = instruction.fields.get("offset")
        if "store" in traits and is_private(instruction) and offset in wanted_spills:
            wanted_spills.remove(offset)
            wanted |= operand_registers(instruction, ["data"])
        elif instruction.writes & wanted:
            wanted &= ~instruction.writes
            if "load" not in traits:
                wanted |= instruction.reads & ~_EXEC_PAIR
            elif is_private(instruction):
                wanted_spills.add(offset)
            same_memory = ("ds" in traits) == ("ds" in swap.opcode.traits)
            if is_load(instruction) and same_memory:
                yield address


# Acquires


def before_invalidations(function: Function) -> set[int]:
    """The addresses of loads from LDS that only waits part from a cache invalidation, as in an acquire."""
    found = set()
    for block in function.blocks:
        last_load = None
        for address, instruction in block:
            if last_load is not None and instruction.opcode.operation in _GROUP_INVALIDATES:
                found.add(last_load)
            if "wait" not in instruction.opcode.traits:
                last_load = address if is_load(instruction) and may_access_lds(instruction) else None
    return found
