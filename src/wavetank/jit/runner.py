"""The native loop that starts clusters and takes their waves in turn. Python sees only its rare events.

A wave's turn ends when it waits at a barrier, when it ends, or when it is past its `limit` at a backward
branch or a pause. That rule speaks only of instructions, so the schedule is the same wherever blocks begin
and end, whenever code is translated, and whether or not the loop stops on the way.
"""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from wavetank.jit import records, stops
from wavetank.jit.block import OCCUPIED
from wavetank.jit.clusters import claim, end_wave, scramble, start_cluster
from wavetank.jit.function import Loop
from wavetank.jit.host import Host
from wavetank.jit.records import Entry, Record, Status
from wavetank.jit.routines.library import Body, Signature, address_of, for_cold_code, generates
from wavetank.jit.table import HASH
from wavetank.lanes import U32, U64, Value, constant, select
from wavetank.semantics.wave import Routine

TURN = 1 << 12  # instructions before a wave lets the next one run
INTERLEAVED = 1 << 14  # with a seed, a wave's turns are short and irregular for this many instructions
_SHORT_TURN = 16  # such a turn has fewer instructions than this
_FLOAT_ENVIRONMENT_BITS = 256  # room for any host's fenv_t


class Event(IntEnum):
    """Why the loop returned. From `UNTRANSLATED` on, the cluster's `turn` is the wave concerned."""

    EXHAUSTED = 0  # no cluster is left to claim
    PAUSED = 1  # the budget is spent
    SPINNING = 2  # its waves keep polling memory, perhaps for a cluster that has yet to run
    BLOCKED = 3  # every wave waits at a barrier, or is held
    UNTRANSLATED = 4  # there is no code for where the wave is
    FAULT = 5
    # The stop conditions. The wave is about to run an instruction, and the cluster's turn is not over.
    AT_DEADLINE = 6  # or at a probe's request
    AT_PAUSE = 7
    AT_COUNT = 8
    AT_MARK = 9

    @property
    def is_stop(self) -> bool:
        return self >= Event.AT_DEADLINE


@dataclass(frozen=True)
class _Run(Routine):
    stoppable: bool


@cache
def runner(host: Host, wave_size: int, stoppable: bool, *, cold: bool) -> Callable[[int], int]:
    """A function of a cluster's first wave, which gives an `Event`. It runs without the GIL."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p)
    signature = Signature(_Run(stoppable), wave_size, (), host=host)
    return prototype(for_cold_code(signature) if cold else address_of(signature))


@generates(_Run)
def _run(f: Body, run: _Run) -> None:
    # The calling thread may flush denormals, or round in another way. Its settings are put back at the end.
    bits = _FLOAT_ENVIRONMENT_BITS
    environment = f.emit(f"call i{bits} @llvm.get.fpenv.i{bits}()")
    f.statement("call void @llvm.reset.fpenv()")
    event = _Scheduling(f, run.stoppable).generate()
    f.statement(f"call void @llvm.set.fpenv.i{bits}(i{bits} {environment})")
    f.leave(event)


class _Scheduling:
    """Generates the loop. Each pass through it is one wave's turn."""

    _loop: Loop

    def __init__(self, f: Body, stoppable: bool) -> None:
        self._f = f
        self._cluster = cluster = f.wave.follow("cluster")
        dispatch = cluster.follow("dispatch")
        self._stops = cluster.at(dispatch.stops, stops.Stops) if stoppable else None
        self._stoppable = stoppable
        self._seed = dispatch.seed
        self._waves = cluster.waves
        self._stride = cluster.wave_stride.to(U64)
        self._wave_count = cluster.group_count * cluster.group_waves
        self._event = f.variable(constant(Event.PAUSED, U32))
        self._idle = f.variable(constant(0, U32))  # waves in a row that could not run

    def generate(self) -> Value:
        f = self._f
        cluster = self._cluster
        with f.count(records.CACHED_REGIONS) as slot:
            cluster.item("cache", slot).size = 0
        with f.loop() as self._loop:
            with f.when(cluster.in_turn == 0):
                self._return_if(cluster.instructions >= cluster.budget, Event.PAUSED)
                with f.when(cluster.live == 0):
                    self._start_next_cluster()
            turn = cluster.turn
            with f.block() as visit:
                self._visit(self._wave_at(turn), turn, visit)
            cluster.in_turn = 0
            cluster.turn = select(turn + 1 == self._wave_count, 0, turn + 1)
            self._return_if(self._idle.get() > self._wave_count, Event.BLOCKED)
            self._return_if(cluster.polls > cluster.patience, Event.SPINNING)
        return self._event.get()

    def _return_if(self, condition: Value, event: Event) -> None:
        with self._f.when(condition, rare=True):
            self._event.set(event)
            self._loop.leave()

    def _wave_at(self, position: Value) -> Record:
        return self._cluster.at(self._waves + position.to(U64) * self._stride, records.Wave)

    def _start_next_cluster(self) -> None:
        f = self._f
        cluster = self._cluster
        self._return_if(~claim(f, cluster), Event.EXHAUSTED)
        start_cluster(f, cluster)
        if self._stops is None:
            return
        # Every wave gets its first registers now, so that all of them can be examined at any stop.
        self._stops.horizon = 0
        with f.count(self._wave_count) as position:
            wave = self._wave_at(position)
            with f.when(wave.status == Status.READY):
                cluster.turn = position
                self._return_if(self._run(wave) == Status.FAULTED, Event.FAULT)
        cluster.turn = 0

    def _visit(self, wave: Record, position: Value, visit: Loop) -> None:
        """Gives a wave its turn, or the rest of it, if it can run."""
        f = self._f
        cluster = self._cluster
        if self._stops is not None:
            with f.when(stops.is_held(self._stops, position)):
                self._idle.set(self._idle.get() + 1)
                visit.leave()
        with f.when(cluster.in_turn == 0):
            self._begin_turn(wave, visit)
        with f.loop() as running:
            before = wave.instructions
            status = self._run_to_stop(wave, position) if self._stoppable else self._run(wave)
            cluster.instructions = cluster.instructions + (wave.instructions - before)
            f.go_if(status != Status.READY, running.end)
        self._return_if(status == Status.UNTRANSLATED, Event.UNTRANSLATED)
        self._return_if(status == Status.FAULTED, Event.FAULT)
        wave.status = select(status == Status.YIELDED, Status.READY, status)
        with f.when(status == Status.ENDED):
            end_wave(f, cluster, wave)

    def _begin_turn(self, wave: Record, visit: Loop) -> None:
        """Leaves the visit if the wave is not to run now."""
        f = self._f
        cluster = self._cluster
        status = wave.status
        with f.when(status != Status.READY):
            self._idle.set(self._idle.get() + 1)
            f.go_if(status == Status.ENDED, visit.end)
            f.go_if(f.load(wave.awaited, U32, volatile=True) == wave.ticket, visit.end)
            wave.status = Status.READY
        self._idle.set(0)
        count = wave.instructions
        wave.limit = count + TURN
        with f.when((self._seed != 0) & (count < INTERLEAVED), rare=True):
            chance = scramble(cluster.random + 1)
            cluster.random = chance
            wave.limit = count + (chance >> 8 & _SHORT_TURN - 1)
            f.go_if(chance & 1 != 0, visit.end)  # half of the time, the wave misses its turn
        cluster.in_turn = 1
        if self._stops is not None:
            self._return_if(stops.wants_pause(self._stops), Event.AT_PAUSE)

    def _run_to_stop(self, wave: Record, position: Value) -> Value:
        """Runs whole blocks where it can, and one instruction where a block holds a place to stop."""
        f = self._f
        conditions = self._stops
        assert conditions is not None
        first = conditions.first_wave + self._cluster.index * self._wave_count.to(U64)
        number = first + position.to(U64)
        before = wave.instructions
        due = conditions.clock >= conditions.deadline
        self._return_if(due | (conditions.requested != 0), Event.AT_DEADLINE)
        self._return_if((number == conditions.counted) & (before >= conditions.count), Event.AT_COUNT)
        self._return_if(stops.is_at_mark(conditions, wave, number, f.size), Event.AT_MARK)

        stops.set_horizon(conditions, wave, number)
        outcome = f.variable(self._enter("compiled", wave))
        refused = (outcome.get() == Status.REFUSED) | (outcome.get() == Status.UNTRANSLATED)
        with f.when(refused & (wave.instructions == before)):
            outcome.set(self._interpret(wave))
        status = outcome.get()
        with f.when(wave.instructions != before):
            conditions.clock = conditions.clock + (wave.instructions - before)
            conditions.passing = 0
        return select(status == Status.REFUSED, Status.READY, status)

    def _run(self, wave: Record) -> Value:
        """Compiled code if there is any for where the wave is, or else the interpreter."""
        status = self._f.variable(self._enter("compiled", wave))
        with self._f.when(status.get() == Status.UNTRANSLATED):
            status.set(self._interpret(wave))
        return status.get()

    def _interpret(self, wave: Record) -> Value:
        before = wave.instructions
        status = self._enter("runs", wave)
        self._cluster.interpreted = self._cluster.interpreted + (wave.instructions - before)
        return status

    def _enter(self, table_name: str, wave: Record) -> Value:
        """Runs the code for where a wave is, from one of the cluster's tables, until it returns a status."""
        f = self._f
        table = self._cluster.follow(table_name)
        status = f.variable(constant(Status.UNTRANSLATED, U32))
        key = wave.mode.to(U64) << 32 | wave.pc.to(U64) | OCCUPIED
        slot = f.variable(key * HASH >> 32)
        with f.loop() as search:
            entry = table.at(table.entries + (slot.get() & table.mask) * ctypes.sizeof(Entry), Entry)
            found = f.instruction(f"load atomic i64, {f.typed(entry.place)} acquire, align 8", U64)
            with f.when(found == key):
                status.set(f.call(entry.code, wave.place, entry.block))
                search.leave()
            f.go_if(found == 0, search.end, rare=True)
            slot.set(slot.get() + 1)
        return status.get()
