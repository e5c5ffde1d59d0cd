"""Barriers: a workgroup's own, its named ones, and its cluster's."""

from dataclasses import dataclass

from wavetank.isa.instruction import Kind
from wavetank.lanes import I32, U32, Value, constant, select
from wavetank.semantics.execution import Execution
from wavetank.semantics.registry import defines
from wavetank.semantics.wave import Routine

# Barrier numbers. Named barriers count from 1.
WORKGROUP = -1
CLUSTER = -3


@dataclass(frozen=True)
class Signal(Routine):
    """Arrives at a barrier by number, first setting its member count unless that is 0.

    Gives 1 to the first arrival of a round, and 0 to the others.
    """


@dataclass(frozen=True)
class Await(Routine):
    """Makes the wave await a barrier. Any number from 0 up means the named barrier that it has joined."""

    number: int
    signals: bool = False


@dataclass(frozen=True)
class Initialise(Routine):
    """Takes a named barrier's number and member count."""


@dataclass(frozen=True)
class Join(Routine):
    """Takes the number of the named barrier that the wave awaits from now on."""


@dataclass(frozen=True)
class Leave(Routine):
    """Gives the number of members that remain, or 1 if the wave had joined no barrier."""


@dataclass(frozen=True)
class Inspect(Routine):
    """Gives a barrier's member count and signal count."""


def _named_groups(x: Execution) -> int:
    """Named barriers are allocated in fours. The field can ask for 28, but a workgroup has only 16."""
    return min(x.wave.kernel.descriptor["named_barrier_count"], 4)


def _number(x: Execution) -> tuple[Value, Value]:
    """The barrier, or 0 for one that the workgroup lacks, and any member count that comes with it."""
    source = x.src(0, U32)
    from_m0 = x.operands["src0"].kind is Kind.SCALAR
    number, members = (source.field(0, 5), source.field(16, 7)) if from_m0 else (source, constant(0, U32))
    return select(number.view(I32) > 4 * _named_groups(x), 0, number), members


@defines("s_barrier")
def barrier(x: Execution) -> None:
    x.wave.call(Await(WORKGROUP, signals=True))
    x.wave.wait()


@defines("s_barrier_signal")
def signal(x: Execution) -> None:
    x.wave.call(Signal(), *_number(x), scalars=1)


@defines("s_barrier_signal_isfirst")
def signal_is_first(x: Execution) -> None:
    (first,) = x.wave.call(Signal(), *_number(x), scalars=1)
    x.wave.set_scc(first != 0)


@defines("s_barrier_wait")
def wait(x: Execution) -> None:
    signed = (x.field("imm") ^ 0x8000) - 0x8000
    number = min(0, signed)  # every named barrier's number means the one that the wave has joined
    if number in (0, WORKGROUP, CLUSTER):  # the others belong to the trap handler
        x.wave.call(Await(number))
        x.wave.wait()


@defines("s_barrier_init")
def initialise(x: Execution) -> None:
    x.wave.call(Initialise(), *_number(x))


@defines("s_barrier_join")
def join(x: Execution) -> None:
    x.wave.call(Join(), _number(x)[0])


@defines("s_barrier_leave")
def leave(x: Execution) -> None:
    (members,) = x.wave.call(Leave(), scalars=1)
    x.wave.set_scc(members == 0)


@defines("s_get_barrier_state")
def get_state(x: Execution) -> None:
    members, signalled = x.wave.call(Inspect(), _number(x)[0], scalars=2)
    valid = 1
    x.write("sdst", valid | members << 4 | signalled << 16 | _named_groups(x) << 24)
