"""Earlier states of the dispatches, to replay history from.

A snapshot holds only what has changed since it was taken: each cluster's record as it was before it next
ran, and a place in the ring where native code saves global memory before overwriting it.
"""

import ctypes
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wavetank.debugger.execution.accesses import PAGE, Log, SavedPage
from wavetank.debugger.execution.dispatches import Dispatch
from wavetank.jit.records import aligned
from wavetank.machine.cluster import ClusterState

_NEXT_EPOCH = 1 << 40  # above any page's tag

Copies = dict[ClusterState, np.ndarray | None]  # None for a record that had never run


class Position(NamedTuple):
    action: int
    clock: int


class Progress(NamedTuple):
    """Of one dispatch."""

    memory: bytes
    instructions: int


def progress_of(dispatches: Iterable[Dispatch]) -> dict[Dispatch, Progress]:
    return {each: Progress(bytes(each.job.memory), each.instructions) for each in dispatches}


def put_back(progress: dict[Dispatch, Progress]) -> None:
    for dispatch, saved in progress.items():
        dispatch.job.memory[:] = saved.memory
        dispatch.instructions = saved.instructions


@dataclass(slots=True)
class Snapshot:
    position: Position
    progress: dict[Dispatch, Progress]
    head: int  # of the ring
    records: Copies = field(default_factory=dict)


class Snapshots(list[Snapshot]):
    """Oldest first."""

    def __init__(self, ring: np.ndarray) -> None:
        """Nothing else may be using the ring."""
        self._ring = ring
        self.log = Log(ring=aligned(ring.ctypes.data), epoch=_NEXT_EPOCH)
        self.log.ring_size = (len(ring) - 64) // ctypes.sizeof(SavedPage)
        self.record_bytes = 0
        self._highest_head = 0  # going back lowers the head, but does not bring overwritten pages back

    @property
    def page_bytes(self) -> int:
        pages = min(max(self._highest_head, self.log.head), self.log.ring_size)
        return int(pages * ctypes.sizeof(SavedPage))

    def take(self, position: Position, dispatches: Iterable[Dispatch]) -> None:
        self.append(Snapshot(position, progress_of(dispatches), self.log.head))
        self._next_epoch()

    def _next_epoch(self) -> None:
        self.log.epoch = (self.log.epoch + _NEXT_EPOCH) % (1 << 64)

    def save_record(self, record: ClusterState) -> None:
        """Call it before the record changes."""
        saved = self[-1].records
        if record not in saved:
            saved[record] = record.memory.copy() if record.has_run else None
            self.record_bytes += record.memory.nbytes if record.has_run else 0

    def save_memory(self, host: int, size: int) -> None:
        """Call it before the host changes global memory."""
        for start in range(0, size, PAGE):
            page = self._page(self.log.head)
            page.host = host + start
            page.size = min(PAGE, size - start)
            ctypes.memmove(page.data, page.host, page.size)
            self.log.head += 1

    def _page(self, number: int) -> SavedPage:
        return SavedPage.from_address(self.log.ring + number % self.log.ring_size * ctypes.sizeof(SavedPage))

    def changed_since(self, number: int) -> set[ClusterState]:
        return {record for snapshot in self[number:] for record in snapshot.records}

    def restore(self, number: int) -> Position:
        """Puts everything back as it was at a snapshot, and drops the later ones."""
        log = self.log
        self._highest_head = max(self._highest_head, log.head)
        for snapshot in reversed(self[number:]):
            for record, contents in snapshot.records.items():
                if contents is None:
                    record.reset()
                else:
                    record.memory[:] = contents
            self._release(snapshot.records.values())
            snapshot.records = {}
        del self[number + 1 :]
        snapshot = self[-1]
        for place in reversed(range(snapshot.head, log.head)):
            page = self._page(place)
            ctypes.memmove(page.host, page.data, page.size)
        log.head = snapshot.head
        put_back(snapshot.progress)
        self._next_epoch()
        return snapshot.position

    # Keeping to a limit

    @property
    def oldest_is_lost(self) -> bool:
        """Whether the ring has overwritten pages that the oldest snapshot needs."""
        self._highest_head = max(self._highest_head, self.log.head)
        return bool(self._highest_head - self[0].head > self.log.ring_size)

    def thin_out(self) -> None:
        """Merges every other one of the older three quarters into the one before it."""
        for number in reversed(range(1, 3 * len(self) // 4, 2)):
            dropped = self.pop(number).records
            earlier = self[number - 1]
            self._release([dropped[record] for record in dropped.keys() & earlier.records.keys()])
            earlier.records = dropped | earlier.records

    def drop_oldest(self) -> Snapshot:
        oldest = self.pop(0)
        self._release(oldest.records.values())
        return oldest

    def drop_all(self) -> None:
        self.clear()
        self.record_bytes = 0

    def _release(self, copies: Collection[np.ndarray | None]) -> None:
        self.record_bytes -= sum(copy.nbytes for copy in copies if copy is not None)
