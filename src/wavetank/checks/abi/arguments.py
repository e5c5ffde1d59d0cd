"""The layout of the kernarg block, and the loads that the code makes from it.

Loads are found by following the kernarg pointer through the scalar registers, from the kernel's entry.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from wavetank.analysis import Block, Constants, Exit, solve
from wavetank.checks.screening import visit_once
from wavetank.checks.subject import Subject, warning_if
from wavetank.findings import Finding
from wavetank.isa.instruction import Instruction, Kind, Opcode
from wavetank.objects import Argument, Kernel
from wavetank.rounding import round_up
from wavetank.rules.kernarg import (
    KERNARG_ARGUMENT_MISALIGNED,
    KERNARG_ARGUMENT_OUTSIDE_BLOCK,
    KERNARG_ARGUMENTS_OVERLAP,
    KERNARG_READ_PAST_BLOCK,
    KERNARG_READ_UNDECLARED,
)
from wavetank.wording import counted

_MAPPED = 1 << 15  # bytes at the start of the block in which gaps between arguments are looked for
_BASE = "kernarg_segment_ptr"
_SCALAR_TYPES = frozenset({"short", "half", "int", "float", "long", "double", "ushort", "uint", "ulong"})


class Load(NamedTuple):
    """A scalar load from a known place in the block."""

    address: int  # of the instruction
    offset: int
    size: int


def check_kernel(subject: Subject) -> Iterator[Finding]:
    yield from _declared(subject)
    kernel = subject.kernel
    size = max(kernel.kernarg_size, kernel.descriptor["kernarg_size"])
    # A descriptor's 0 means that the size is not stated.
    if subject.has_entry and (size or kernel.metadata):
        yield from _read(subject, size)


def argument_name(kernel: Kernel, argument: Argument) -> str:
    if argument.hidden:
        return argument.kind
    number = next(number for number, each in enumerate(kernel.arguments) if each is argument)
    return f"argument {number}" + (f" ({argument.name})" if argument.name else "")


def _declared(subject: Subject) -> Iterator[Finding]:
    """Each kind of fault once: one wrong offset tends to move all the later ones."""
    kernel = subject.kernel
    slots = sorted((argument for argument in kernel.arguments if argument.size), key=lambda each: each.offset)
    if not slots:
        return
    details = {"key": ".args"}
    if overlaps := [(a, b) for a, b in pairwise(slots) if b.offset < a.offset + a.size]:
        first, second = overlaps[0]
        end = first.offset + first.size
        message = f"{argument_name(kernel, second)} starts at offset {second.offset}, "
        message += f"but {argument_name(kernel, first)} ends at {end}"
        cure = f"move it to offset {end} or later, or correct the sizes"
        yield subject.finding(KERNARG_ARGUMENTS_OVERLAP, message, cure, count=len(overlaps), details=details)
    # The end of what comes before each argument, and then that of the last.
    ends = [0, *(argument.offset + argument.size for argument in slots)]
    if odd := [argument for argument, end in zip(slots, ends, strict=False) if _misaligned(argument, end)]:
        argument = odd[0]
        packed = all(each.offset == end for each, end in zip(slots, ends, strict=False))
        yield subject.finding(
            KERNARG_ARGUMENT_MISALIGNED,
            f"{argument_name(kernel, argument)} has {argument.size} bytes, "
            f"and is at offset {argument.offset}",
            f"move it to offset {round_up(argument.offset, argument.size)}, in the code as well",
            count=len(odd),
            details=details,
            **warning_if(packed and not any(each.offset % 4 for each in odd)),
        )
    size = kernel.metadata.kernarg_segment_size if kernel.metadata else None
    if size is not None and max(ends) > size:
        argument = next(argument for argument in slots if argument.offset + argument.size > size)
        yield subject.finding(
            KERNARG_ARGUMENT_OUTSIDE_BLOCK,
            f"{argument_name(kernel, argument)} ends at offset {argument.offset + argument.size}, "
            f"but the block has {counted(size, 'byte')}",
            f"raise .kernarg_segment_size and .amdhsa_kernarg_size to {max(ends)}",
            details={"key": ".kernarg_segment_size", "needed": max(ends)},
        )


def _misaligned(argument: Argument, previous_end: int) -> bool:
    if argument.size not in (2, 4, 8) or not argument.offset % argument.size:
        return False
    if argument.kind != "by_value":
        return argument.kind != "hidden_none"
    # It may be a struct with less alignment than its size.
    packed = (round_up(previous_end, alignment) for alignment in (1, 2, 4))
    return argument.type_name in _SCALAR_TYPES or (argument.offset not in packed and argument.offset % 4 != 0)


def _read(subject: Subject, size: int) -> Iterator[Finding]:
    kernel = subject.kernel
    covered = 0  # a bit for each byte that an argument has
    for argument in kernel.arguments:
        if argument.offset + argument.size < 2 * _MAPPED:
            covered |= ((1 << argument.size) - 1) << argument.offset
    undeclared = []

    def outside(offset: int, length: int) -> bool:
        return offset >= size or offset + length <= 0

    def uncovered(offset: int, length: int) -> bool:
        if not kernel.metadata or not 0 <= offset < _MAPPED:
            return False
        return not (covered >> offset) & ((1 << length) - 1)

    for address, offset, length in kernarg_loads(subject, lambda *load: outside(*load) or uncovered(*load)):
        if outside(offset, length):
            yield subject.finding(
                KERNARG_READ_PAST_BLOCK,
                f"this loads from kernarg offset {offset}, but the block has {counted(size, 'byte')}",
                "load from the offsets that `wavetank info` lists, or declare the argument and raise "
                ".kernarg_segment_size",
                address,
                details={"offset": offset, "size": length, "block": size},
            )
        else:
            undeclared.append((address, offset))
    if undeclared:
        address, offset = undeclared[0]
        lack = "no argument is there" if kernel.arguments else "the metadata lists no arguments"
        yield subject.finding(
            KERNARG_READ_UNDECLARED,
            f"this loads from kernarg offset {offset}, but {lack}",
            "describe every argument in .args, with the offsets that the code uses",
            address,
            count=len(undeclared),
            details={"offset": offset},
        )


def kernarg_loads(subject: Subject, suspect: Callable[[int, int], bool]) -> list[Load]:
    """The loads whose offset and size are suspect."""
    graph = subject.graph
    if graph.entry is None:
        return []
    found: dict[Block, list[Load]] = {}
    nothing = graph.program.constants()

    def flow(block: Block, state: Constants) -> list[tuple[Block, Constants]]:
        found[block] = loads = []
        if known := state.known:
            before = state
            # Following only what derives from the pointers is much quicker than following every number.
            for address, instruction in zip(block.addresses, block.instructions, strict=False):
                if instruction.reads & known or instruction.writes & known or instruction.opcode in moves:
                    load = kernarg_load(instruction, state) if "smem" in instruction.opcode.traits else None
                    if load and suspect(*load):
                        loads.append(Load(address, *load))
                    state = state.copy() if state is before else state
                    state.step(address, instruction)
                    if not (known := state.known):
                        break
        after = nothing if block.exit is Exit.CALL or not known else state
        return [(successor, after) for successor in block.successors]

    def while_known(block: Block, state: Constants) -> list[tuple[Block, Constants]]:
        return [(successor, after) for successor, after in flow(block, state) if after is not nothing]

    moves = _offset_moves(graph.entry)
    visit_once(graph.root, graph.entry_constants(), while_known, Constants.join)
    if any(found.values()):
        solve({graph.entry: graph.entry_constants()}, flow, Constants.join)
    return sorted({load for loads in found.values() for load in loads})


def _offset_moves(entry: Block) -> set[Opcode]:
    """Numbers matter only to code that keeps its offsets in registers."""
    loads = (each for each in entry.instructions if "smem" in each.opcode.traits)
    if not any((offset := load.operands.get("soffset")) and offset.kind is Kind.SCALAR for load in loads):
        return set()
    return {
        each.opcode for each in entry.instructions if each.opcode.operation in ("s_mov_b32", "s_movk_i32")
    }


def kernarg_load(instruction: Instruction, state: Constants) -> tuple[int, int] | None:
    """The offset and size of a scalar load from a known place in the block."""
    operands = instruction.operands
    traits = instruction.opcode.traits
    pointer = state.pointer(operands["saddr"]) if "load" in traits and "saddr" in operands else None
    if pointer is None or pointer.base != _BASE or "sdst" not in operands:
        return None
    added: int | None = 0
    if (register := operands.get("soffset")) and register.kind is not Kind.NULL:
        added = None if instruction.fields.get("scale_offset") else state.number(register)
    if added is None:
        return None
    return pointer.offset + instruction.fields.get("offset", 0) + added, 4 * operands["sdst"].dwords
