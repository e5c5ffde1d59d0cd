"""A basic block, traced: the steps that native code takes to run it.

Work that stays inside each lane gathers in a `LaneLoop`, which runs over host-sized slices of the wave and
writes the register file at its end. Everything that needs the whole wave comes between loops.
"""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from wavetank.lanes import U32, External, Op, Type, Value
from wavetank.semantics.mode import Mode
from wavetank.semantics.state import Field
from wavetank.semantics.wave import Registers, Routine

START = 1  # the address of the code that sets a wave's registers; no instruction is at an odd one
OCCUPIED = 2  # set in every key's number, since 0 marks an empty slot of the entry table


class Key(NamedTuple):
    """Code is translated anew for each float mode that it is reached in."""

    address: int
    mode: Mode

    @property
    def number(self) -> int:
        return self.mode << 32 | self.address | OCCUPIED


@dataclass(eq=False, slots=True)
class Temporary:
    """Space on the host's stack: rows of lanes, or uniform dwords."""

    size: int
    offset: int = -1
    last_use: int = -1  # a step number


@dataclass(eq=False, slots=True)
class Contents:
    """What a vector register held when it was read. If that is needed after a write, it is saved first."""

    register: int
    overwritten_at: int | None = None  # a step number
    saved: Temporary | None = None


class Merge(Value):
    """A register after a write under EXEC: a selection of the new value in active lanes, and the old one."""

    __slots__ = ("register",)

    def __init__(self, register: int, active: Value, new: Value, old: Value, width: int) -> None:
        super().__init__(Op.SELECT, U32, (active, new, old), width)
        self.register = register

    def drop_inactive_lanes(self) -> None:
        """Makes it the new value in every lane, once it is known that nothing reads the inactive ones."""
        self.op = Op.COPY
        self.args = self.args[1:2]


class Reduction(External):
    """One uniform value from all the lanes of `source`. It is known once `loop` has run.

    The source is no argument, because it is computed in that loop and not where the result is used.
    """

    __slots__ = ("loop", "source")

    def __init__(self, type: Type, source: Value, loop: "LaneLoop", stage: int) -> None:
        super().__init__(type)
        self.source = source
        self.loop = loop
        self.stage = stage


@dataclass(eq=False, slots=True)
class LaneLoop:
    """Computes values a slice at a time, and stores them in registers (`writes`) and temporaries."""

    writes: list[tuple[int, Value]] = field(default_factory=list)
    outputs: list[tuple[Temporary, Value]] = field(default_factory=list)
    reductions: list[Reduction] = field(default_factory=list)  # ballots and maxima, if something needs them
    reads: dict[int, Value] = field(
        default_factory=dict
    )  # the registers that it needs, as they were before it


@dataclass(eq=False, slots=True)
class Call:
    """Of a routine, for the instruction at `address`. With `when`, it is made only if that holds."""

    routine: Routine
    address: int
    args: list[Value | Registers]
    results: Temporary | None
    when: Value | None = None


@dataclass(eq=False, slots=True)
class ReadLane:
    """`source` is a row in memory: a register, a temporary or a constant row."""

    result: Value
    source: Value
    lane: Value


@dataclass(eq=False, slots=True)
class WriteLane:
    register: int
    lane: Value
    value: Value


@dataclass(eq=False, slots=True)
class ReadState:
    """`path` is a plugin's field, a field of the wave's record, or one like `group.waves`."""

    result: Value
    path: str | Field


@dataclass(eq=False, slots=True)
class WriteState:
    name: str | Field
    value: Value


@dataclass(eq=False, slots=True)
class Check:
    """Stops the wave with a fault, by its number, if `failed` holds."""

    failed: Value
    address: int
    fault: int
    detail: Value


Step = LaneLoop | Call | ReadLane | WriteLane | ReadState | WriteState | Check


class ExecChange(Enum):
    """Whether a write of EXEC can only turn lanes off, only turn them on, or do either."""

    NONE = "none"
    NARROWS = "narrows"
    WIDENS = "widens"
    ANY = "any"


@dataclass(eq=False, slots=True)
class Stretch:
    """Instructions under one EXEC with no lane loop between them. Register sets have a bit for each."""

    reads: int = 0  # in active lanes, before any write
    reads_all: int = 0  # in every lane
    writes: int = 0
    writes_all: int = 0
    merges: list[Merge] = field(default_factory=list)  # each keeps the inactive lanes of a register
    loop: LaneLoop | None = None  # what ends it: a loop, or a change of EXEC
    change: ExecChange = ExecChange.NONE


@dataclass(eq=False, slots=True)
class Exit:
    """Goes to `taken` if `condition` holds, and otherwise to `onward`, to `address` or nowhere."""

    onward: Key | None = None
    condition: Value | None = None
    taken: Key | None = None
    address: Value | None = None  # with `mode`, where to go when that is known only at run time
    mode: Value | None = None
    returns_to: Key | None = None  # for a call
    waits: bool = False  # the wave goes on only once its barrier completes
    yields: bool = False  # the wave's turn may end here, as at a loop's edge

    @property
    def targets(self) -> list[Key]:
        return [key for key in (self.onward, self.taken) if key is not None]


@dataclass(eq=False, slots=True)
class Block:
    key: Key
    keys: list[Key] = field(default_factory=list)  # of each instruction
    end: int = 0  # the address after the last
    vgprs: int = 0  # how many it needs the kernel to have
    reads_address: bool = False  # whether a definition asked where its instruction is
    steps: list[Step] = field(default_factory=list)
    stretches: list[Stretch] = field(default_factory=list)
    scalar_reads: int = 0
    scalar_writes: dict[int, Value] = field(default_factory=dict)
    marks: set[int] = field(default_factory=set)  # the numbers of its approximate operations
    exit: Exit = field(default_factory=Exit)

    @property
    def last_address(self) -> int:
        """Of its last instruction."""
        return self.keys[-1].address if self.keys else START

    def goes_back_to(self, target: Key) -> bool:
        """A wave's turn can end on such a branch, in either tier."""
        return target.address <= self.last_address

    def may_yield_onward(self, onward: Key) -> bool:
        return self.exit.yields or self.goes_back_to(onward)
