"""Global wave sync (GWS): 64 barriers or semaphores that all the waves of a dispatch share."""

from dataclasses import dataclass
from enum import Enum

from wavetank.isa.instruction import M0
from wavetank.lanes import U32, Value, constant, trailing_zeros
from wavetank.semantics.access import Fence
from wavetank.semantics.execution import Execution
from wavetank.semantics.registry import defines, family
from wavetank.semantics.wave import Routine

RESOURCES = 64


class Action(Enum):
    INITIALISE = "init"
    ARRIVE = "barrier"
    RELEASE = "sema_br"
    RELEASE_ALL = "sema_release_all"
    ACQUIRE = "sema_p"


@dataclass(frozen=True)
class Synchronise(Routine):
    """Takes a resource's number and the instruction's value. Acquiring gives 0 while the wave is queued."""

    action: Action


def _call(action: Action, x: Execution) -> Value:
    wave = x.wave
    value = constant(1, U32)
    if "data" in x.operands:  # with no lane on, lane 0 still supplies it
        value = wave.read_lane(x.dwords("data", all_lanes=True)[0], trailing_zeros(wave.exec))
    number = (wave.scalar(M0) >> 16) + x.field("offset") & RESOURCES - 1
    return wave.call(Synchronise(action), number, value, scalars=1)[0]


@family(
    ds_gws_init=Action.INITIALISE,
    ds_gws_sema_v=Action.RELEASE,
    ds_gws_sema_br=Action.RELEASE,
    ds_gws_sema_release_all=Action.RELEASE_ALL,
)
def signal(action: Action, x: Execution) -> None:
    _call(action, x)


@defines("ds_gws_barrier")
def barrier(x: Execution) -> None:
    _call(Action.ARRIVE, x)
    x.wave.wait()


@defines("ds_gws_sema_p")
def acquire(x: Execution) -> None:
    x.wave.call(Fence(polls=True))
    x.wave.branch(x.wave.address, when=_call(Action.ACQUIRE, x) == 0)
