"""Finds the loads that are atomic though nothing in their encoding says so.

A workgroup-scope atomic load is encoded as a plain one, as is the load that starts a compare-and-swap loop.
"""

from collections.abc import Iterator, Sequence

from wavetank.analysis import Block, Function
from wavetank.isa.instruction import EXEC, Instruction, Kind

_LONGEST_LOOP = 400  # dwords of code
_REACH = 160  # instructions from a load to the compare-and-swap that it feeds
_EXEC = 3 << EXEC
_GROUP_INVALIDATES = ("buffer_gl0_inv", "global_inv")
_ADDRESSING = ("addr", "saddr", "rsrc", "soffset")


def is_private(instruction: Instruction) -> bool:
    """Spills go through a buffer descriptor on the older targets, with no address register."""
    operands = instruction.operands
    return "scratch" in instruction.opcode.traits or (
        "rsrc" in operands
        and not operand_registers(instruction, ["addr"])
        and "vmem" in instruction.opcode.traits
    )


def is_load(instruction: Instruction) -> bool:
    traits = instruction.opcode.traits
    return "load" in traits and traits.isdisjoint(("atomic", "scratch", "lds_dma"))


def operand_registers(instruction: Instruction, roles: Sequence[str]) -> int:
    operands = (instruction.operands[role] for role in roles if role in instruction.operands)
    return sum({operand.registers for operand in operands if operand.kind in (Kind.SCALAR, Kind.VGPR)})


def swaps(instruction: Instruction) -> bool:
    """Exchanges and compare-and-swaps: the atomics that locks are made of."""
    return "atomic" in instruction.opcode.traits and any(
        word in instruction.opcode.operation for word in ("swap", "cmpst", "xchg")
    )


def polling(function: Function) -> set[int]:
    """The addresses of loads and atomics that a loop repeats until their result changes."""
    found: set[int] = set()
    for loop in _loops(function):
        body = [pair for block in loop for pair in block]
        instructions = [instruction for _, instruction in body]
        if any("barrier" in instruction.opcode.traits for instruction in instructions):
            continue
        varying = _varying(instructions)
        for position, (address, instruction) in enumerate(body):
            reads = is_load(instruction) or "atomic" in instruction.opcode.traits
            fixed = not operand_registers(instruction, _ADDRESSING) & varying[position]
            if (
                reads
                and fixed
                and _decides(instruction, instructions[position + 1 :] + instructions[:position])
            ):
                found |= {address, *_first_tries(loop, instruction)}
    return found


def before_swaps(function: Function) -> set[int]:
    """The loads whose result is the first guess of a compare-and-swap."""
    code = [pair for block in function.blocks for pair in block]
    found = set()
    for position, (_, swap) in enumerate(code):
        if _compares_and_swaps(swap):
            found |= set(_guesses(swap, code[max(position - _REACH, 0) : position]))
    return found


def retry_tests(function: Function) -> set[int]:
    """The comparisons that ask whether a compare-and-swap's guess was right."""
    code = [pair for block in function.blocks for pair in block]
    found = set()
    for position, (_, swap) in enumerate(code):
        if not (
            _compares_and_swaps(swap) and any(_guesses(swap, code[max(position - _REACH, 0) : position]))
        ):
            continue
        for address, test in code[position + 1 : position + _REACH]:
            if "compare" in test.opcode.traits and test.reads & swap.writes:
                if all(test.operands[role].kind is Kind.VGPR for role in ("src0", "src1")):
                    found.add(address)
                break
    return found


def _compares_and_swaps(instruction: Instruction) -> bool:
    return swaps(instruction) and "cmp" in instruction.opcode.operation and "vdst" in instruction.operands


def _guesses(swap: Instruction, before: Sequence[tuple[int, Instruction]]) -> Iterator[int]:
    wanted = operand_registers(swap, ("data", "data1"))
    slots: set[int | None] = set()
    for address, instruction in reversed(before):
        traits, offset = instruction.opcode.traits, instruction.fields.get("offset")
        if "store" in traits and is_private(instruction) and offset in slots:
            slots.remove(offset)
            wanted |= operand_registers(instruction, ["data"])
        elif instruction.writes & wanted:
            wanted &= ~instruction.writes
            if "load" not in traits:
                wanted |= instruction.reads & ~_EXEC
            elif is_private(instruction):
                slots.add(offset)
            if is_load(instruction) and ("ds" in traits) == ("ds" in swap.opcode.traits):
                yield address


def before_invalidations(function: Function) -> set[int]:
    """The loads from LDS that nothing but waits part from a cache invalidation, as an acquire is encoded."""
    found = set()
    for block in function.blocks:
        load = None
        for address, instruction in block:
            traits = instruction.opcode.traits
            if load is not None and instruction.opcode.operation in _GROUP_INVALIDATES:
                found.add(load)
            if not instruction.opcode.operation.startswith("s_wait"):
                load = address if is_load(instruction) and not traits.isdisjoint(("ds", "flat")) else None
    return found


def _loops(function: Function) -> Iterator[list[Block]]:
    for last, block in enumerate(function.blocks):
        for head in block.successors:
            if 0 <= block.address - head.address < 4 * _LONGEST_LOOP:
                nearby = function.blocks[max(last - _LONGEST_LOOP, 0) : last + 1]
                yield [each for each in nearby if each.address >= head.address]


def _varying(loop: Sequence[Instruction]) -> list[int]:
    """Before each instruction, the registers that may differ from one pass of the loop to the next."""
    written = carried = 0
    for instruction in loop:
        carried |= instruction.reads & ~written
        written |= instruction.writes
    varying, before = carried & written & ~_EXEC, []
    for instruction in loop:
        before.append(varying)
        changes = instruction.reads & varying or "load" in instruction.opcode.traits
        varying = (varying | instruction.writes if changes else varying & ~instruction.writes) & ~_EXEC
    return before


def _decides(load: Instruction, following: Sequence[Instruction]) -> bool:
    """Whether the result reaches a branch before anything is stored.

    Unoptimised code parks an atomic load's result on the stack, and its next load fetches that again.
    """
    tainted, parked, may_park = load.writes, False, True
    for instruction in following:
        traits = instruction.opcode.traits
        if "conditional" in traits and instruction.reads & tainted:
            return True
        if "store" in traits and "atomic" not in traits:
            private = is_private(instruction)
            if (
                may_park
                and (private or "flat" in traits)
                and operand_registers(instruction, ["data"]) & tainted
            ):
                parked, may_park = True, False
            elif not private:
                return False
        if parked and "load" in traits:
            tainted, parked = tainted | instruction.writes, False
            continue
        if parked and "conditional" in traits:
            return False
        derived = instruction.reads & tainted & (-1 if "salu" in traits else ~_EXEC)
        tainted = tainted | instruction.writes if derived else tainted & ~instruction.writes
    return False


def _first_tries(loop: list[Block], load: Instruction) -> Iterator[int]:
    """Compilers copy a loop's test in front of it."""
    entries = {before for block in loop for before in block.predecessors if before not in loop}
    for block in entries | {
        earlier for entry in entries for earlier in entry.predecessors if earlier not in loop
    }:
        for position, (address, other) in enumerate(block):
            alike = other.opcode is load.opcode and other.fields == load.fields
            if alike and _decides(other, block.instructions[position + 1 :]):
                yield address
