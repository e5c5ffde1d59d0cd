"""A dispatch's state, and its past: a list of what was done, and snapshots to replay that from.

A snapshot holds only what has changed since: each cluster's record as it was before it next ran, and a place
in the ring where native code saves global memory before overwriting it.
"""

import ctypes
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wavetank.debugger import native
from wavetank.debugger.code import Code, code_for, covered, key_of
from wavetank.debugger.native import NEVER, PAGE, Control, Halt, Range, SavedPage, Sieve
from wavetank.jit import records
from wavetank.jit.block import Key
from wavetank.machine.cluster import ClusterState
from wavetank.machine.job import Job
from wavetank.machine.memory import Memory
from wavetank.sanitizers.monitor import Sanitized

_EPOCH = 0.01  # seconds of running between snapshots, and so of replay for a step back
_FIRST_INTERVAL, _LONGEST_INTERVAL = 20_000, 4_000_000  # instructions
_MOST_ACTIONS = 500  # between snapshots
_ACTION_SIZE = 200  # bytes
_NEXT_EPOCH = 1 << 40  # above any page's tag


class Position(NamedTuple):
    action: int
    clock: int


@dataclass(slots=True)
class Run:
    """A record runs until the clock shows `end`, or until it can do no more."""

    slot: int
    held: bytes  # a flag for each of its waves
    claims: bool  # whether it goes on to the next cluster
    end: int = 0


class Write(NamedTuple):
    """By the user, or by the host in answer to a wave. `slot` is None for global memory."""

    slot: int | None
    host: int
    data: bytes


@dataclass(slots=True)
class Snapshot:
    position: Position
    packet: bytes
    head: int
    records: dict[int, np.ndarray | None] = field(default_factory=dict)  # None for one not yet used


@dataclass(slots=True)
class Traps:
    """What stops a run. Waves are given by number, and 0 is none."""

    marks: frozenset[int] = frozenset()
    marked: int = 0  # if set, no other wave stops at the marks
    traced: int = 0  # it stops at every instruction
    counted: int = 0  # it stops once it has run `count` instructions
    count: int = 0
    ranges: Sequence[Range] = ()


class Timeline:
    def __init__(self, job: Job, memory: Memory, ring: np.ndarray) -> None:
        """History may take twice the size of the ring, which no other timeline may be using."""
        self.job, self.memory, self.limit = job, memory, 2 * len(ring)
        self.table = memory.table
        self.control = control = Control()
        control.packet = job.dispatch
        job.dispatch = control.packet
        control.packet.batch, control.packet.shuffle, control.epoch = 1, 0, _NEXT_EPOCH
        self._ring, control.ring = ring, records.aligned(ring.ctypes.data)
        control.ring_size = (len(ring) - 64) // ctypes.sizeof(SavedPage)
        self.records: list[ClusterState] = []
        self.actions: dict[int, Run | Write] = {}
        self.index = self.length = 0  # of the action under way, and of them all
        self.snapshots: list[Snapshot] = []
        self.sanitizing = isinstance(job.plan.program.instrumentation, Sanitized)
        self.traps = Traps()
        self.ranges: Sequence[Range] = ()
        self._advance = native.advancer(job.plan.program.kernel.wave_size)
        self._marks = np.zeros(len(job.plan.executable.image.data) // 4 + 2, np.uint32)
        control.marks, control.code_words = self._marks.ctypes.data, len(self._marks) - 2
        self._used: set[int] = set()
        self._unused_private = np.empty(0, np.uint8)
        self._latest: dict[int, np.ndarray] = {}  # records as the sanitizers last saw them
        self._saved_bytes = self._highest_head = 0
        self._interval, self._spent = _FIRST_INTERVAL, 0.0
        self._extensible = self._entered = False

    @property
    def position(self) -> Position:
        return Position(self.index, self.control.clock)

    @property
    def in_past(self) -> bool:
        return self.index < self.length

    def set_traps(self, traps: Traps) -> None:
        control = self.control
        if traps.marks != self.traps.marks:
            words = sorted({address // 4 + 1 for address in traps.marks if address // 4 < control.code_words})
            lengths = np.diff([0, *words, len(self._marks)])
            self._marks[:] = np.repeat(np.arange(len(lengths), dtype=np.uint32), lengths)
        self.traps, control.sieve_count = traps, 0
        ranges = (Range * len(traps.ranges))(*traps.ranges)
        self.ranges, control.ranges, control.range_count = list(ranges), ctypes.addressof(ranges), len(ranges)
        control.marked, control.traced, control.touched, control.passing = traps.marked, traps.traced, 0, 0
        control.counted, control.count = traps.counted, traps.count

    def set_sieves(self, sieves: Sequence[Sieve]) -> None:
        """They last until the traps are next set."""
        self._sieves = (Sieve * len(sieves))(*sieves)
        self.control.sieves, self.control.sieve_count = ctypes.addressof(self._sieves), len(sieves)

    # Records

    def new_record(self) -> ClusterState:
        plan = self.job.plan
        record = ClusterState(plan.program, plan.geometry.layout, plan.pattern)
        record.header.dispatch = ctypes.addressof(self.control)
        return record

    def free_slot(self, besides: Collection[int]) -> int:
        if len(besides) < len(self.records):
            return next(slot for slot in range(len(self.records)) if slot not in besides)
        record = self.new_record()
        if not self.records:
            self._unused_private = record.private.copy()
        if self.memory.monitor and self.sanitizing:
            self.memory.monitor.equip(self.job, record)
        self.records.append(record)
        return len(self.records) - 1

    def preview(self, index: int) -> ClusterState:
        """A cluster that is resident but has not run yet, as it will start. It is no part of the state."""
        record = self.new_record()
        record.header.next, record.header.last = index, index + 1
        self._execute(record, bytes(len(record.waves)), False, self.control.clock, sanitizes=False)
        return record

    def code(self, sanitizes: bool) -> Code:
        mode = self.control.packet.mode
        return code_for(self.job.plan.program, mode, sanitizes=sanitizes, watches=bool(self.ranges))

    def covered(self) -> set[Key]:
        """Every instruction that waves may have reached so far."""
        return covered(self.job.plan.program)

    def _execute(self, record: ClusterState, held: bytes, claims: bool, end: int, *, sanitizes: bool) -> Halt:
        control, header, code = self.control, record.header, self.code(sanitizes)
        control.held, control.deadline = ctypes.cast(ctypes.c_char_p(held), ctypes.c_void_p), end
        header.regions, header.region_count = self.table.address, len(self.table.mappings)
        header.alone = not claims
        while True:
            control.blocks, control.steps = code.blocks.table.view, code.steps.table.view
            started = time.perf_counter()
            halt = Halt(self._advance(header.waves))
            self._spent += time.perf_counter() - started
            if halt is not Halt.UNTRANSLATED:
                return halt
            code.translate(key_of(record.current.pc, record.current.mode))

    # Going forward

    def run(self, run: Run, *, end: int = NEVER, pause: int = NEVER, released: int | None = None) -> Halt:
        """Runs at the end of history, and adds to it."""
        control, record = self.control, self.records[run.slot]
        self._snapshot_if_due()
        last = self.actions.get(self.length - 1)
        if (
            self._extensible
            and isinstance(last, Run)
            and Run(run.slot, run.held, run.claims, last.end) == last
        ):
            run = last
        else:
            run = self._append(Run(run.slot, run.held, run.claims))
        self._save(run.slot)
        due = self.snapshots[-1].position.clock + self._interval if self.snapshots else NEVER
        control.pause, control.released, control.patience = min(pause, due), released, record.patience
        control.head_limit = control.head + control.ring_size // 8
        halt = self._execute(record, run.held, run.claims, end, sanitizes=self.sanitizing)
        run.end, self._extensible = control.clock, halt <= Halt.MARKED
        if halt is Halt.PAUSED:
            self.code(self.sanitizing).blocks.improve(key_of(record.current.pc, record.current.mode))
        control.pause = control.head_limit = NEVER
        control.released, control.patience = None, 0xFFFF_FFFF
        return halt

    def _append(self, action: "Run") -> Run:
        self.actions[self.length] = action
        self.index = self.length = self.length + 1
        return action

    def write(self, write: Write) -> None:
        self.diverge()
        self.actions[self.length] = write
        self.index = self.length = self.length + 1
        self._apply(write)

    def _apply(self, write: Write) -> None:
        if write.slot is not None:
            self._save(write.slot)
        else:
            for start in range(0, len(write.data), PAGE):
                page = self._page(self.control.head)
                page.host, page.size = write.host + start, min(PAGE, len(write.data) - start)
                ctypes.memmove(page.data, page.host, page.size)
                self.control.head += 1
        ctypes.memmove(write.host, write.data, len(write.data))

    def replay(self, limit: Position | None = None) -> tuple[Halt, int] | None:
        """Follows history to its next trap or action's end, and gives the slot. None once at `limit`."""
        while self.in_past and (limit is None or self.index <= limit.action):
            action, final = self.actions[self.index], limit is not None and self.index == limit.action
            if not self._entered:
                self._snapshot_if_due()
            if isinstance(action, Write):
                if final:
                    return None
                self._apply(action)
                self._next_action()
                continue
            self._save(action.slot)
            end = limit.clock if limit and final else action.end
            self._entered = True
            halt = self._execute(self.records[action.slot], action.held, action.claims, end, sanitizes=False)
            if halt in (Halt.COUNTED, Halt.MARKED) or self.control.touched:
                return halt, action.slot
            if self.control.clock != end:  # the host has changed memory that the waves read
                self.forget()
                return None
            if final:
                return None
            self._next_action()
            return Halt.PAUSED, action.slot
        return None

    def _next_action(self) -> None:
        self.index, self._entered, self.control.passing = self.index + 1, False, 0
        if not self.in_past:
            for slot, contents in self._latest.items():
                self._save(slot)
                self.records[slot].memory[:] = contents
            self._latest.clear()

    def go_to(self, position: Position) -> None:
        self.set_traps(Traps())
        if position < self.position:
            self.restore(max(n for n, each in enumerate(self.snapshots) if each.position <= position))
        while self.replay(position):
            pass

    def diverge(self) -> None:
        """Drops the future. The sanitizers have seen it, so they can judge nothing that follows."""
        if self.in_past:
            action = self.actions[self.index]
            if self._entered and isinstance(action, Run):
                action.end, self.index = self.control.clock, self.index + 1
            for index in range(self.index, self.length):
                del self.actions[index]
            self.length, self.sanitizing, self._entered = self.index, False, False
            self._latest.clear()
        self._extensible = False

    # Snapshots

    def forget(self) -> None:
        """History starts here."""
        self.diverge()
        self.actions.clear()
        self.snapshots.clear()
        self._saved_bytes = 0
        self._snapshot()

    def _snapshot_if_due(self) -> None:
        if self.snapshots:
            last, control = self.snapshots[-1], self.control
            ran = control.clock - last.position.clock
            if ran >= self._interval and not self.in_past:
                wanted = int(ran * _EPOCH / max(self._spent, 1e-4))
                self._interval = max(min(wanted, 4 * self._interval, _LONGEST_INTERVAL), 1000)
                self._snapshot()
            elif (
                ran >= self._interval
                or self.index - last.position.action >= _MOST_ACTIONS
                or control.head - last.head >= control.ring_size // 8
            ):
                self._snapshot()

    def _snapshot(self) -> None:
        control = self.control
        self.snapshots.append(Snapshot(self.position, bytes(control.packet), control.head))
        control.epoch = (control.epoch + _NEXT_EPOCH) % (1 << 64)
        self._extensible, self._spent = False, 0.0
        self._trim()

    def _save(self, slot: int) -> None:
        if self.snapshots and slot not in (saved := self.snapshots[-1].records):
            saved[slot] = self.records[slot].memory.copy() if slot in self._used else None
            self._saved_bytes += self.records[slot].memory.nbytes * (slot in self._used)
        self._used.add(slot)

    @property
    def size(self) -> int:
        """Bytes that history takes."""
        pages = min(max(self._highest_head, self.control.head), self.control.ring_size)
        return int(self._saved_bytes + len(self.actions) * _ACTION_SIZE + pages * ctypes.sizeof(SavedPage))

    def _trim(self) -> None:
        """Keeps to the limit: old snapshots are thinned out, and failing that the oldest history goes."""
        snapshots, control = self.snapshots, self.control
        self._highest_head = max(self._highest_head, control.head)

        def excess() -> int:
            return self._saved_bytes + len(self.actions) * _ACTION_SIZE - self.limit // 2

        if excess() > 0 and not self.in_past:
            for number in reversed(range(1, 3 * len(snapshots) // 4, 2)):
                dropped, earlier = snapshots.pop(number).records, snapshots[number - 1].records
                self._release([dropped[slot] for slot in dropped.keys() & earlier.keys()])
                snapshots[number - 1].records = dropped | earlier
        while len(snapshots) > 1 and (
            (excess() > 0 and not self.in_past) or self._highest_head - snapshots[0].head > control.ring_size
        ):
            oldest = snapshots.pop(0)
            self._release(oldest.records.values())
            for index in range(oldest.position.action, snapshots[0].position.action):
                del self.actions[index]

    def _release(self, copies: Collection[np.ndarray | None]) -> None:
        self._saved_bytes -= sum(copy.nbytes for copy in copies if copy is not None)

    def _page(self, number: int) -> SavedPage:
        offset = number % self.control.ring_size * ctypes.sizeof(SavedPage)
        return SavedPage.from_address(self.control.ring + offset)

    def settle(self) -> None:
        """Before going back: drops the snapshots whose pages the ring has overwritten."""
        self._trim()
        if self._highest_head - self.snapshots[0].head > self.control.ring_size:
            self.forget()

    def restore(self, number: int) -> None:
        control = self.control
        self._highest_head = max(self._highest_head, control.head)
        for snapshot in reversed(self.snapshots[number:]):
            for slot, contents in snapshot.records.items():
                self._put_back(slot, contents)
            self._release(snapshot.records.values())
            snapshot.records = {}
        snapshot = self.snapshots[number]
        del self.snapshots[number + 1 :]
        for place in reversed(range(snapshot.head, control.head)):
            page = self._page(place)
            ctypes.memmove(page.host, page.data, page.size)
        ctypes.memmove(ctypes.addressof(control), snapshot.packet, ctypes.sizeof(records.Dispatch))
        self.index, control.clock, control.head = *snapshot.position, snapshot.head
        control.epoch = (control.epoch + _NEXT_EPOCH) % (1 << 64)
        self._extensible = self._entered = False
        control.touched = control.passing = 0

    def _put_back(self, slot: int, contents: np.ndarray | None) -> None:
        record = self.records[slot]
        if self.sanitizing and slot not in self._latest:
            self._latest[slot] = record.memory.copy()
        if contents is None:
            record.header.live = record.header.next = record.header.last = 0
            record.private[:] = self._unused_private
            self._used.discard(slot)
        else:
            record.memory[:] = contents
