"""The parts of a control-flow graph."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, reduce
from operator import attrgetter, or_
from typing import NamedTuple

from wavetank.isa.instruction import Instruction, Opcode


class Exit(Enum):
    FLOW = "flow"  # on to its successors, by falling through, branching or changing mode
    CALL = "call"  # its successor is where the call returns to
    RETURN = "return"
    END = "end"  # the wave ends or traps
    LOST = "lost"  # a gap says why nothing follows


class GapKind(Enum):
    UNDECODABLE = "undecodable"  # `address` holds no instruction of this target
    ILLEGAL = "illegal"  # `address` holds s_code_end or v_illegal
    FALLS_OFF = "falls off"  # the instruction at `address` runs on past the end of its function, at `target`
    BRANCHES_OFF = "branches off"  # it branches to that end, as compilers do for code that is `unreachable`
    OUTSIDE = "outside"  # the branch, call or entry at `address` goes to `target`, which is not code
    INSIDE = "inside"  # it goes to `target`, in the middle of a reachable instruction
    MAYBE_INSIDE = "maybe inside"  # the same, but of bytes that never run and so may be data
    UNKNOWN_TARGET = "unknown target"  # it goes through a register whose value is not known


class Gap(NamedTuple):
    """A place where control flow cannot be followed."""

    kind: GapKind
    address: int
    target: int | None = None


@dataclass(slots=True, eq=False, repr=False)
class Block:
    """Instructions that run one after another in one mode. Iterating gives (address, instruction) pairs.

    They are as the mode makes them: VGPR banks are added to operands and register sets, and an instruction
    that VSKIP skips has only the trait `skipped` and no registers. `Program.text` prints what is in the file.
    """

    address: int
    mode: int
    addresses: list[int]
    instructions: list[Instruction]  # never empty
    function: "Function"
    exit: Exit = Exit.FLOW
    successors: list["Block"] = field(default_factory=list)  # in the same function; a taken branch is last
    predecessors: list["Block"] = field(default_factory=list)
    callee: "Function | None" = None  # None for a call through an unknown pointer
    choices: tuple["Function", ...] = ()  # what that pointer is set to anywhere in this function

    def __iter__(self) -> Iterator[tuple[int, Instruction]]:
        return zip(self.addresses, self.instructions, strict=True)

    def __repr__(self) -> str:
        return f"<Block {self.address:#x}" + (f" in mode {self.mode:#x}>" if self.mode else ">")

    @property
    def end(self) -> int:
        return self.addresses[-1] + self.instructions[-1].size

    @property
    def branch_target(self) -> int | None:
        """Where the branch or call that ends it goes, unless a register decides that."""
        return self.instructions[-1].branch_target(self.addresses[-1])


class Function:
    """All that is reachable from an entry without following calls. Tail calls are part of it."""

    def __init__(self, address: int, mode: int, link: int | None) -> None:
        self.address = address
        self.mode = mode
        self.link = link  # the first register of the return address; None for a kernel
        self.entry: Block | None = None  # None if not even one instruction can be decoded
        self.blocks: list[Block] = []  # by address
        self.gaps: list[Gap] = []
        self.facts: dict[object, object] = {}  # for analyses to keep results that kernels share

    def __repr__(self) -> str:
        return f"<Function {self.address:#x}>"

    @cached_property
    def calls(self) -> list[Block]:
        return [block for block in self.blocks if block.exit is Exit.CALL]

    @cached_property
    def returns(self) -> list[Block]:
        return [block for block in self.blocks if block.exit is Exit.RETURN]

    @cached_property
    def distinct(self) -> set[Instruction]:
        """Each instruction once, so that a rule can see quickly whether it has anything to look for."""
        return set().union(*(block.instructions for block in self.blocks))

    @cached_property
    def opcodes(self) -> set[Opcode]:
        return set(map(attrgetter("opcode"), self.distinct))

    @cached_property
    def reads(self) -> int:
        return reduce(or_, map(attrgetter("reads"), self.distinct), 0)

    @cached_property
    def writes(self) -> int:
        return reduce(or_, map(attrgetter("writes"), self.distinct), 0)

    @cached_property
    def closure(self) -> list["Function"]:
        """This function, then all that it is known to call, directly or not."""
        found = [self]
        seen = {self}
        for function in found:
            for block in function.calls:
                if block.callee and block.callee not in seen:
                    seen.add(block.callee)
                    found.append(block.callee)
        return found

    @cached_property
    def clobbers(self) -> int:
        """The registers that a call of it may write, even if it restores them."""
        if any(block.callee is None for function in self.closure for block in function.calls):
            return -1
        return reduce(or_, (function.writes for function in self.closure))
