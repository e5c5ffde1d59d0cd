"""Races between a stream's copies and other streams' kernels.

A copy leaves no stamps. Its bytes' stamps are read once, when it and the kernels unordered with it are done.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from wavetank.findings import Finding
from wavetank.machine import faults
from wavetank.machine.memory import Mapping
from wavetank.rules.race import RACE_BETWEEN_STREAMS
from wavetank.sanitizers.launches import Launch, Run
from wavetank.sanitizers.order import Operation, Order
from wavetank.sanitizers.races.epochs import CELL, KIND, SITE, WAVE, Kind
from wavetank.sanitizers.shadows import Shadow

_CHUNK = 1 << 18  # words
_FLAG = 8  # bytes
_REMEMBERED = 256  # copies that wait to be checked, and rivals of each


@dataclass(frozen=True)
class Copy:
    """One side of a copy, or a fill."""

    mapping: Mapping
    offset: int
    size: int
    writes: bool
    caller: object  # prints as the call that asked for it
    report: Callable[[Finding], None]

    def check(self, rivals: Iterable[Launch]) -> None:
        shadow, start = self.mapping.shadow, self.mapping.host + self.offset
        launches = [launch for launch in rivals if launch.plan.loaded.strict]
        if not (launches and isinstance(shadow, Shadow)):
            return
        first, end = (start - shadow.extent.start + 3) // 4, (start + self.size - shadow.extent.start) // 4
        cells = np.frombuffer(shadow.stamps.memory, np.uint64, end * CELL // 8).reshape(-1, 2)
        launches.sort(key=lambda launch: launch.waves.start)
        bounds = np.array([(each.waves.start, each.waves.stop) for each in launches], np.uint64).ravel()
        for word in range(first, end, _CHUNK):
            for column in range(1 + self.writes):  # the last write, then a read
                stamps = cells[word : word + _CHUNK, column]
                waves = stamps >> WAVE.first
                if waves.max() < bounds[0]:
                    continue
                kinds, places = stamps >> KIND.first & KIND.limit, np.searchsorted(bounds, waves, "right")
                for hit in np.flatnonzero(places & (kinds != Kind.COHERENT))[:1]:
                    offset = shadow.extent.start + 4 * (word + int(hit)) - self.mapping.host
                    self.report(self._race(launches[places[hit] // 2], int(stamps[hit]), offset, not column))
                    return

    def _race(self, launch: Launch, stamp: int, offset: int, writes: bool) -> Finding:
        site, plan = SITE.of(stamp), launch.plan
        # The host's polls cannot be seen, and a kernel with flags may be taking turns with it.
        doubtful = launch.model.global_flags or (launch.model.unmarked_stores and self.size <= _FLAG)
        return RACE_BETWEEN_STREAMS.finding(
            f"{launch.who(WAVE.of(stamp))} {'writes' if writes else 'reads'} offset {offset:,} of "
            f"{self.mapping.name}, which {self.caller} {'writes' if self.writes else 'reads'} on another "
            "stream, with no event between them",
            "wait for the first one's stream or event, or put both on one stream"
            + " (only a warning, because a flag in memory may order them)" * doubtful,
            severity="warning" if doubtful else "error",
            details={"memory": [self.mapping.name]},
            **faults.location(plan, launch.sites[site - 1] if site else plan.kernel.entry),
        )


@dataclass(eq=False)
class _Waiting:
    copy: Copy
    operation: Operation
    rivals: deque[Run]  # in no order with it


class Copies:
    """Keeps each copy until no further launch can race with it."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._waiting: list[_Waiting] = []

    def add(self, copy: Copy, operation: Operation, earlier: Iterable[Run]) -> None:
        rivals = deque((run for run in earlier if not operation.follows(run.operation)), _REMEMBERED)
        self._waiting.append(_Waiting(copy, operation, rivals))
        if len(self._waiting) > _REMEMBERED:
            self._check(self._waiting[0])

    def launched(self, run: Run) -> None:
        for waiting in self._waiting:
            if not run.operation.follows(waiting.operation):
                waiting.rivals.append(run)

    def check_settled(self) -> None:
        for waiting in self._waiting.copy():
            if self._order.is_settled(waiting.operation) and all(run.done for run in waiting.rivals):
                self._check(waiting)

    def clear(self) -> None:
        self._waiting.clear()

    def _check(self, waiting: _Waiting) -> None:
        self._waiting.remove(waiting)
        waiting.copy.check(run.launch for run in waiting.rivals if run.launch)
