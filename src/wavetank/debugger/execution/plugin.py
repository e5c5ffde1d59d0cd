"""The debugger as a plugin of the engine, and the translations of a kernel that it runs."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from wavetank.debugger.execution import accesses, calls
from wavetank.isa.instruction import Instruction
from wavetank.jit.block import START, Key
from wavetank.jit.probe import Probe
from wavetank.jit.program import Program
from wavetank.jit.routines.library import Body
from wavetank.lanes import U32, U64, Value, constant
from wavetank.machine.job import Job
from wavetank.machine.plugin import Plugin
from wavetank.semantics.access import Access, ScalarLoad, Space
from wavetank.semantics.barriers import Await, Signal
from wavetank.semantics.mode import Mode
from wavetank.semantics.state import State
from wavetank.semantics.wave import Routine, Wave

_MEMORY = frozenset({"vmem", "ds", "smem", "tensor"})


@dataclass(frozen=True)
class _Wrapper:
    watches: bool

    def generator(self, routine: Routine) -> Callable[..., None] | None:
        match routine:
            case Signal() | Await(signals=True):
                return self._signal
            case Access(wide=False):  # a wide one is served by narrow ones
                overwrites = bool(routine.data) and routine.space is Space.GLOBAL
                return self._access if self.watches or overwrites else None
            case ScalarLoad() if self.watches:
                return self._scalar_load
        return None

    def _signal(self, f: Body, routine: Signal | Await, *args: Value) -> None:
        calls.note_signal(f, args[0] if isinstance(routine, Signal) else constant(routine.number, U32))
        f.leave(f.proceed())

    def _access(self, f: Body, access: Access, base: Value, mask: Value, offsets: Value, *_: Value) -> None:
        with f.when(mask != 0):
            if self.watches:
                accesses.watch(f, access, base, mask, offsets)
            if access.data and access.space is Space.GLOBAL:
                accesses.save_pages(f, access.size, base, mask, offsets)
        f.leave(f.proceed())

    def _scalar_load(self, f: Body, load: ScalarLoad, address: Value, *_: Value) -> None:
        everyone = constant((1 << f.size) - 1, U64)
        accesses.watch(f, Access(Space.GLOBAL, load.size), address, everyone, f.table([0] * f.size, U32))
        f.leave(f.proceed())


class _Recording(Probe):
    def __init__(self, *, watches: bool) -> None:
        self.wrapper = _Wrapper(watches)
        self._watches = watches

    def states(self) -> list[State]:
        return [calls.NOTES, calls.CALLS, accesses.LOG]

    def before(self, wave: Wave, instruction: Instruction) -> None:
        calls.note_calls(wave, instruction)
        if self._watches and not _MEMORY.isdisjoint(instruction.opcode.traits):
            wave.end_block()


_RECORDING = _Recording(watches=False)
_WATCHING = _Recording(watches=True)


class DebuggerPlugin(Plugin):
    needs_stops = True

    def __init__(self, news: threading.Event) -> None:
        """`news` is set when a dispatch is ready to run."""
        self._news = news

    def probes(self, job: Job) -> list[Probe]:
        return [_RECORDING]

    def started(self, job: Job) -> None:
        self._news.set()


_variants: WeakKeyDictionary[Program, dict[tuple[bool, bool], Program]] = WeakKeyDictionary()


def has_checks(job: Job) -> bool:
    """Whether some plugin keeps knowledge of the dispatch that cannot be rewound."""
    return any(probe.for_replay() is not probe for probe in job.program.probes)


def program_of(job: Job, *, replaying: bool, watches: bool) -> Program:
    """All of a job's programs follow the same schedule, and run the same records."""
    program = job.program
    if replaying or watches:
        known = _variants.setdefault(program, {})
        if (replaying, watches) not in known:
            probes = [probe.for_replay() if replaying else probe for probe in program.probes]
            probes = [_WATCHING if watches and probe is _RECORDING else probe for probe in probes]
            known[replaying, watches] = Program(program.translator, probes, stoppable=True, like=program)
        program = known[replaying, watches]
    # The loop starts all of a cluster's waves at once, and cannot stop to have that translated.
    start = Key(START, Mode(job.dispatch.mode))
    if start.number not in program.compiled and start.number not in program.runs.table:
        program.translate(start)
    return program


def covered(job: Job) -> set[Key]:
    """Every instruction that its waves may have reached so far."""
    others = _variants.get(job.program, {}).values()
    return job.program.covered.union(*(program.covered for program in others))
