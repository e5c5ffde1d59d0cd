"""The history of the dispatches that are running: a list of actions, and snapshots to replay them from.

An action is a stretch of native running, or a write by the user or the host. A run's action holds all that
the dispatcher had told the record, so replaying needs no dispatcher. Going back restores a snapshot and
replays up to the wanted instruction, which the clock of the engine's stop conditions counts.
"""

import ctypes
import time
from dataclasses import dataclass

import numpy as np

from wavetank.debugger.execution.accesses import LOG
from wavetank.debugger.execution.dispatches import Dispatch, Write
from wavetank.debugger.execution.plugin import program_of
from wavetank.debugger.execution.snapshots import Position, Progress, Snapshots, progress_of, put_back
from wavetank.debugger.execution.traps import ArmedTraps, Traps
from wavetank.jit import records
from wavetank.jit.runner import Event
from wavetank.jit.stops import NEVER, Stops
from wavetank.machine import turns
from wavetank.machine.cluster import ClusterState
from wavetank.machine.memory import Table

_EPOCH = 0.01  # seconds of running between snapshots, and so of replay for a step back
_FIRST_INTERVAL = 20_000  # instructions between snapshots
_SHORTEST_INTERVAL = 1000
_LONGEST_INTERVAL = 4_000_000
_MOST_ACTIONS = 500  # between snapshots
_ACTION_SIZE = 500  # bytes
_TURN_SIZE = records.Cluster.barrier.offset  # bytes at the start of a record that the dispatcher may write


@dataclass(slots=True)
class Run:
    """A record runs until the clock shows `end`, or until its turn is over."""

    dispatch: Dispatch
    record: ClusterState
    held: bytes  # a flag for each of its waves
    table: Table
    turn: bytes  # the start of the record, as the run began
    time_skipped: int
    end: int = 0


@dataclass(slots=True)
class _Present:
    """The state at the end of history. A replay leaves out what the dispatcher and the checks did to it."""

    progress: dict[Dispatch, Progress]
    records: dict[ClusterState, np.ndarray]


class Timeline:
    def __init__(self, ring: np.ndarray) -> None:
        """History may take twice the size of the ring."""
        self.limit = 2 * len(ring)
        self.dispatches: list[Dispatch] = []
        self.stops = Stops()
        self.snapshots = Snapshots(ring)
        self.traps = ArmedTraps(self.stops, self.snapshots.log)
        self.actions: dict[int, Run | Write] = {}
        self.index = 0  # of the action under way
        self.length = 0
        self._owners: dict[int, Dispatch] = {}  # by the address of the dispatch's record
        self._records: set[ClusterState] = set()
        self._present: _Present | None = None  # while in the past
        self._entered = False  # whether the action under way has been replayed in part
        self._stopped_turn: bytes | None = None  # how the last run left its record, if it may be extended
        self._interval = _FIRST_INTERVAL
        self._spent = 0.0  # seconds of running since the last snapshot

    @property
    def clock(self) -> int:
        return int(self.stops.clock)

    @property
    def position(self) -> Position:
        return Position(self.index, self.stops.clock)

    @property
    def in_past(self) -> bool:
        return self.index < self.length

    @property
    def size(self) -> int:
        """Bytes that history takes."""
        return self.snapshots.record_bytes + len(self.actions) * _ACTION_SIZE + self.snapshots.page_bytes

    def set_dispatches(self, dispatches: list[Dispatch]) -> None:
        """History starts here: the host has seen what came before, and may have acted on it."""
        if not set(dispatches) & set(self.dispatches):
            self.stops.clock = 0
        self.dispatches = dispatches
        self._owners = {ctypes.addressof(each.job.dispatch): each for each in dispatches}
        self._records = {record for each in dispatches for record in each.records.values()}
        for dispatch in dispatches:
            job = dispatch.job
            job.dispatch.stops = ctypes.addressof(self.stops)
            job.dispatch.batch = 1  # so that the dispatch's own count says which clusters have started
            job.state(LOG).log = ctypes.addressof(self.snapshots.log)
        self.forget()

    # Going forward

    def run(
        self,
        dispatch: Dispatch,
        record: ClusterState,
        held: bytes,
        *,
        end: int = NEVER,
        pause: int = NEVER,
        released: records.Wave | None = None,
    ) -> Event:
        """Runs at the end of history, and adds to it. The last three are stop conditions."""
        stops = self.stops
        log = self.snapshots.log
        self._snapshot_if_due()
        if record not in self._records:
            self._records.add(record)
            if record.has_run:  # for an earlier dispatch, and it need not be saved as that left it
                record.reset()
        run = self._extended(record, held) or self._new_run(dispatch, record, held)
        stops.pause = min(pause, self.snapshots[-1].position.clock + self._interval)
        stops.released = ctypes.addressof(released) if released else None
        log.head_limit = log.head + log.ring_size // 8
        event = self._execute(run, end, replaying=dispatch.has_checks and not dispatch.checking)
        run.end = stops.clock
        self._stopped_turn = _turn_of(record) if event.is_stop else None
        return event

    def _extended(self, record: ClusterState, held: bytes) -> Run | None:
        """The last action, if this goes on from where a stop left it."""
        last = self.actions.get(self.length - 1)
        same = isinstance(last, Run) and (last.record, last.held) == (record, held)
        return last if same and isinstance(last, Run) and self._stopped_turn == _turn_of(record) else None

    def _new_run(self, dispatch: Dispatch, record: ClusterState, held: bytes) -> Run:
        table = dispatch.engine.memory.table
        run = Run(dispatch, record, held, table, _turn_of(record), dispatch.job.dispatch.time_skipped)
        self._append(run)
        return run

    def _append(self, action: Run | Write) -> None:
        self.actions[self.length] = action
        self.index = self.length = self.length + 1

    def _execute(self, run: Run, end: int, *, replaying: bool) -> Event:
        dispatch = run.dispatch
        record = run.record
        stops = self.stops
        header = record.header
        self.snapshots.save_record(record)
        self.traps.aim_at(dispatch)
        stops.held = ctypes.cast(ctypes.c_char_p(run.held), ctypes.c_void_p)
        stops.deadline = end
        program = program_of(dispatch.job, replaying=replaying, watches=bool(self.traps.ranges))
        if header.live:
            del dispatch.records[header.index]
        clock = stops.clock
        started = time.perf_counter()
        try:
            event = turns.run(record, program, run.table)
        finally:
            # Translation takes time too, but makes only one interval shorter than it need be.
            self._spent += time.perf_counter() - started
            dispatch.instructions += stops.clock - clock
            if header.live:
                dispatch.records[header.index] = record
        return event

    def write(self, write: Write) -> None:
        """At the end of history."""
        self._append(write)
        self._apply(write)

    def _apply(self, write: Write) -> None:
        if write.record:
            self.snapshots.save_record(write.record)
        else:
            self.snapshots.save_memory(write.host, len(write.data))
        ctypes.memmove(write.host, write.data, len(write.data))

    # Going over it again

    def replay(self, limit: Position | None = None) -> tuple[Event, Run] | None:
        """Follows history to its next trap, or to the end of a run. None once at `limit`, or at its end."""
        stops = self.stops
        stops.pause = self.snapshots.log.head_limit = NEVER
        stops.released = None
        while self.in_past and (limit is None or self.index <= limit.action):
            action = self.actions[self.index]
            final = limit is not None and self.index == limit.action
            if not self._entered:
                self._snapshot_if_due()
            if isinstance(action, Write):
                if final:
                    return None
                self._apply(action)
                self._next_action()
                continue
            end = limit.clock if limit and final else action.end
            self._enter(action)
            event = self._execute(action, end, replaying=action.dispatch.has_checks)
            if event in (Event.AT_COUNT, Event.AT_MARK) or stops.requested:
                return event, action
            if stops.clock != end:  # the host has changed memory that the waves read
                self.forget()
                return None
            if final:
                return None
            self._next_action()
            return Event.AT_PAUSE, action
        return None

    def _enter(self, run: Run) -> None:
        if not self._entered:
            self._entered = True
            self.snapshots.save_record(run.record)
            ctypes.memmove(ctypes.addressof(run.record.header), run.turn, _TURN_SIZE)
            run.dispatch.job.dispatch.time_skipped = run.time_skipped

    def _next_action(self) -> None:
        self.index += 1
        self._entered = False
        self.stops.passing = 0
        if self._present and not self.in_past:
            put_back(self._present.progress)
            for record, contents in self._present.records.items():
                self.snapshots.save_record(record)
                record.memory[:] = contents
            self._present = None

    def go_to(self, position: Position) -> None:
        self.traps.set(Traps())
        if position < self.position:
            self.restore(max(n for n, each in enumerate(self.snapshots) if each.position <= position))
        while self.replay(position):
            pass

    def restore(self, number: int) -> None:
        """Goes back to a snapshot."""
        present = self._present = self._present or _Present(progress_of(self.dispatches), {})
        for record in self.snapshots.changed_since(number) - present.records.keys():
            present.records[record] = record.memory.copy()
        self.index, self.stops.clock = self.snapshots.restore(number)
        self.stops.requested = self.stops.passing = 0
        self._entered = False
        self._stopped_turn = None
        for dispatch in self.dispatches:
            dispatch.records.clear()
        for record in self._records:
            if record.header.live:
                self._owners[record.header.dispatch].records[record.header.index] = record

    def diverge(self) -> None:
        """Drops the future. The checks have seen it, so they can judge nothing that follows."""
        if self.in_past:
            action = self.actions[self.index]
            if self._entered and isinstance(action, Run):
                action.end = self.stops.clock
                self.index += 1
            for index in range(self.index, self.length):
                del self.actions[index]
            self.length = self.index
            for dispatch in self.dispatches:
                dispatch.checking = False
        self._entered = False
        self._present = self._stopped_turn = None

    # Snapshots

    def forget(self) -> None:
        """History starts here."""
        self.diverge()
        self.actions.clear()
        self.snapshots.drop_all()
        self.snapshot()

    def snapshot(self) -> None:
        self.snapshots.take(self.position, self.dispatches)
        self._stopped_turn = None
        self._spent = 0.0
        self._trim()

    def _snapshot_if_due(self) -> None:
        last = self.snapshots[-1]
        log = self.snapshots.log
        ran = self.stops.clock - last.position.clock
        long = ran >= self._interval
        if long and not self.in_past:
            wanted = int(ran * _EPOCH / max(self._spent, 1e-4))
            self._interval = max(min(wanted, 4 * self._interval, _LONGEST_INTERVAL), _SHORTEST_INTERVAL)
        many_actions = self.index - last.position.action >= _MOST_ACTIONS
        if long or many_actions or log.head - last.head >= log.ring_size // 8:
            self.snapshot()

    def _trim(self) -> None:
        """Keeps to the limit: old snapshots are thinned out, and failing that the oldest history goes."""
        snapshots = self.snapshots

        def too_large() -> bool:
            size = snapshots.record_bytes + len(self.actions) * _ACTION_SIZE
            return size > self.limit // 2 and not self.in_past

        if too_large():
            snapshots.thin_out()
        while len(snapshots) > 1 and (too_large() or snapshots.oldest_is_lost):
            oldest = snapshots.drop_oldest()
            for index in range(oldest.position.action, snapshots[0].position.action):
                del self.actions[index]

    def settle(self) -> None:
        """Before going back: drops the snapshots whose pages the ring has overwritten."""
        self._trim()
        if self.snapshots.oldest_is_lost:
            self.forget()


def _turn_of(record: ClusterState) -> bytes:
    return ctypes.string_at(ctypes.addressof(record.header), _TURN_SIZE)
