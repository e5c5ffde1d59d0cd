"""One dispatch as the debugger sees it: its clusters, and the numbers of its threads."""

import ctypes
from collections.abc import Iterator
from math import prod
from typing import NamedTuple, Protocol

from wavetank.debugger.execution.plugin import has_checks, program_of
from wavetank.engine import Engine
from wavetank.jit import records
from wavetank.jit.clusters import shuffled
from wavetank.jit.records import Status, Wave
from wavetank.jit.stops import Stops
from wavetank.lanes import U64, constant
from wavetank.machine import turns
from wavetank.machine.cluster import ClusterState
from wavetank.machine.job import Job


class Write(NamedTuple):
    """By the user, or by the host in answer to a wave. `record` is None for global memory."""

    record: ClusterState | None
    host: int
    data: bytes


class Editor(Protocol):
    """Changes the state of dispatches, in such a way that history knows of it."""

    def start(self, dispatch: "Dispatch", thread: int) -> ClusterState:
        """The record of a resident wave, whose cluster is started if it has not been."""

    def write(self, write: Write) -> None: ...


def is_blocked(wave: Wave) -> bool:
    if wave.status != Status.WAITING:
        return False
    return bool(ctypes.c_uint32.from_address(wave.awaited).value == wave.ticket)


class Dispatch:
    """A cluster that is resident but has not had a turn needs no record, and is shown as it will start."""

    def __init__(self, job: Job, engine: Engine, editor: Editor, number: int, first_thread: int) -> None:
        self.job = job
        self.engine = engine
        self.editor = editor
        self.number = number
        self.dispatcher = engine.scheduler.dispatcher
        self.geometry = job.plan.geometry
        self.kernel = job.kernel
        self.executable = job.plan.executable
        self.base = self.executable.base
        self.queue = next(q.number for q in engine.scheduler.busy_queues if q.packets[0].work is job)
        self.width = prod(self.geometry.layout.cluster) * self.geometry.layout.waves  # waves in a cluster
        self.threads = range(first_thread, first_thread + self.geometry.clusters * self.width)
        self.records: dict[int, ClusterState] = {}  # of the clusters that have started and not ended
        self.instructions = 0  # up to where history now is
        self.has_checks = has_checks(job)
        self.checking = self.has_checks  # until its history diverges from what the checks have seen
        self.released = False  # the host has been told that it is over
        self._previews: dict[int, tuple[ClusterState, object]] = {}

    def place(self, thread: int) -> tuple[int, int]:
        """A thread's cluster, and its position among the cluster's waves."""
        return divmod(thread - self.threads.start, self.width)

    def first_thread_of(self, cluster: int) -> int:
        return self.threads.start + cluster * self.width

    def current_thread(self, record: ClusterState) -> int:
        return self.first_thread_of(record.header.index) + int(record.header.turn)

    def wave(self, thread: int) -> Wave | None:
        """If it has started and not ended."""
        cluster, position = self.place(thread)
        if (record := self.records.get(cluster)) is None:
            return None
        wave = record.waves[position]
        return None if wave.status == Status.ENDED else wave

    def started_threads(self) -> Iterator[int]:
        """Those that have not ended, in order."""
        for cluster, record in sorted(self.records.items()):
            for thread, wave in enumerate(record.waves, self.first_thread_of(cluster)):
                if wave.status != Status.ENDED:
                    yield thread

    @property
    def finished(self) -> bool:
        return not self.records and self.job.dispatch.next >= self.geometry.clusters

    # Clusters that have not had a turn

    @property
    def _unstarted_positions(self) -> range:
        """In the order in which clusters start."""
        first = min(self.job.dispatch.next, self.geometry.clusters)
        residents = self.dispatcher.residents
        crowded_out = len(residents.active) > 1 and not residents.admission.allows(self.job)
        room = 0 if crowded_out else self.geometry.resident - len(self.records)
        return range(first, min(first + room, self.geometry.clusters))

    def _swapped(self, number: int) -> int:
        """The cluster at a position in that order, or the position of a cluster."""
        record = self.job.dispatch
        if not record.seed:
            return number
        numbers = (constant(each, U64) for each in (number, record.seed, record.shuffle, record.clusters))
        return shuffled(*numbers).known or 0

    def unstarted(self) -> Iterator[int]:
        """The clusters that the device has room for, though none of their waves has had a turn."""
        return map(self._swapped, self._unstarted_positions)

    def count_unstarted(self) -> int:
        return len(self._unstarted_positions)

    def is_unstarted(self, cluster: int) -> bool:
        return 0 <= cluster < self.geometry.clusters and self._swapped(cluster) in self._unstarted_positions

    def record(self, cluster: int) -> ClusterState | None:
        if cluster in self.records:
            return self.records[cluster]
        if not self.is_unstarted(cluster):
            return None
        if cluster not in self._previews:
            self._previews[cluster] = self._preview(cluster)
        return self._previews[cluster][0]

    def _preview(self, cluster: int) -> tuple[ClusterState, object]:
        """Starts it in a copy of the dispatch, and stops at once. Gives what that needs kept alive, too."""
        job = self.job
        copy = job.memory.copy()
        dispatch = records.Dispatch.from_buffer(copy, len(copy) - ctypes.sizeof(records.Dispatch))
        program = program_of(job, replaying=self.has_checks, watches=False)
        record = ClusterState(program, self.geometry.layout, job.plan.pattern)
        zeros = ctypes.create_string_buffer(self.width + 8)  # no wave is held, and there are no marks
        stops = Stops(held=ctypes.addressof(zeros), marks=ctypes.addressof(zeros))
        dispatch.stops = ctypes.addressof(stops)
        record.serve(dispatch)
        record.header.next = self._swapped(cluster)
        record.header.last = record.header.next + 1
        record.begin_turn(1, record.patience)
        turns.run(record, program, self.engine.memory.table)
        return record, dispatch
