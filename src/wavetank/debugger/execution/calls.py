"""What waves note for the debugger as they run: the calls that they are in, and the barriers they signal.

Code objects have no rules for unwinding a stack, so the calls cannot be worked out afterwards.
"""

import ctypes
from ctypes import Structure, c_uint32
from dataclasses import dataclass
from typing import NamedTuple

from wavetank.isa.instruction import Instruction
from wavetank.jit.routines.barriers import barrier_numbered
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import U32, U64, Value, constant, minimum, select
from wavetank.semantics.barriers import CLUSTER, WORKGROUP
from wavetank.semantics.execution import Execution
from wavetank.semantics.state import State
from wavetank.semantics.wave import Routine, Wave

STACK_POINTER = 32  # scalar registers
FRAME_POINTER = 33
MOST_CALLS = 128  # that a backtrace shows; deeper ones are only counted


class Call(NamedTuple):
    """The pointers are the caller's."""

    returns_to: int
    stack_pointer: int
    frame_pointer: int


class _Call(Structure):
    _fields_ = [(name, c_uint32) for name in Call._fields]


class _Calls(Structure):
    _fields_ = [("calls", _Call * MOST_CALLS)]


class _Notes(Structure):
    _fields_ = [
        ("depth", c_uint32),
        ("signals", c_uint32 * 3),  # the last of a workgroup's, a cluster's and a named barrier: `signal_tag`
    ]


NOTES = State(_Notes)
CALLS = State(_Calls, cleared=False)


def signal_tag(generation: Value, number: Value) -> Value:
    """Says which round of which barrier a wave has signalled. It is never 0."""
    return (generation + 1) << 8 | number & 255


def note_signal(f: Body, number: Value) -> None:
    kind = select(number == WORKGROUP, 0, select(number == CLUSTER, constant(1, U32), 2))
    tag = signal_tag(barrier_numbered(f, number).generation, number)
    f.store(f.state(NOTES).address_of("signals") + kind * ctypes.sizeof(c_uint32), tag)


def note_calls(wave: Wave, instruction: Instruction) -> None:
    """Comes before each instruction."""
    if "call" in instruction.opcode.traits:
        pointers = wave.scalar(STACK_POINTER), wave.scalar(FRAME_POINTER)
        wave.call(_NoteCall(), constant(wave.next_address, U32), *pointers)
    elif instruction.opcode.operation == "s_setpc_b64":
        target = Execution(wave, instruction).src(0, U64) - wave.state("dispatch.code_base")
        wave.call(_NoteJump(), target.to(U32))


@dataclass(frozen=True)
class _NoteCall(Routine):
    pass


@dataclass(frozen=True)
class _NoteJump(Routine):
    """A jump to where the innermost call returns is that return."""


@generates(_NoteCall)
def _note_call(f: Body, _: _NoteCall, returns_to: Value, stack_pointer: Value, frame_pointer: Value) -> None:
    notes = f.state(NOTES)
    depth = notes.depth
    notes.depth = depth + 1
    with f.when(depth < MOST_CALLS):
        call = f.state(CALLS).item("calls", depth)
        call.returns_to = returns_to
        call.stack_pointer = stack_pointer
        call.frame_pointer = frame_pointer


@generates(_NoteJump)
def _note_jump(f: Body, _: _NoteJump, target: Value) -> None:
    notes = f.state(NOTES)
    depth = notes.depth
    with f.when(depth != 0):
        innermost = f.state(CALLS).item("calls", minimum(depth, MOST_CALLS) - 1)
        with f.when((depth > MOST_CALLS) | (innermost.returns_to == target)):
            notes.depth = depth - 1
