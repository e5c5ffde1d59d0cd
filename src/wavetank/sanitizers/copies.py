"""Races between a stream's copies and other streams' kernels.

A copy runs on the host, and leaves no epochs. It waits in a list with its rivals: the dispatches that are in
no order with it. Once it and they are all done, the cells of its bytes are searched for a rival's epoch.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from wavetank.findings import Finding
from wavetank.machine import faults
from wavetank.machine.memory import Mapping
from wavetank.rounding import divide_up
from wavetank.rules.race import RACE_BETWEEN_STREAMS
from wavetank.sanitizers.dispatches import DispatchInfo, TrackedDispatch
from wavetank.sanitizers.order import Operation, Order
from wavetank.sanitizers.races.cells import WORD
from wavetank.sanitizers.races.epochs import KIND, WAVE, Kind
from wavetank.sanitizers.shadows import Shadow

_CHUNK = 1 << 18  # words that are searched at once
_LARGEST_FLAG = 8  # bytes
_REMEMBERED = 256  # copies that wait to be checked, and rivals of each
_WRITE, _READ = 0, 1  # the epochs of a cell


@dataclass(frozen=True)
class Copy:
    """One side of a copy, or a fill."""

    mapping: Mapping
    offset: int
    size: int
    writes: bool
    caller: object  # prints as the call that asked for it
    report: Callable[[Finding], None]

    def check(self, rivals: Iterable[DispatchInfo]) -> None:
        """Reports the first race with any of these."""
        shadow = self.mapping.shadow
        checked = [rival for rival in rivals if rival.plan.loaded.strict]
        if not (checked and isinstance(shadow, Shadow)):
            return
        checked.sort(key=lambda rival: rival.waves.start)
        bounds = np.array([(rival.waves.start, rival.waves.stop) for rival in checked], np.uint64).ravel()

        # Only the words that the copy covers wholly count.
        start = self.mapping.host + self.offset - shadow.extent.start
        words = range(divide_up(start, WORD), (start + self.size) // WORD)
        cells = np.frombuffer(shadow.cells.memory, np.uint64, 2 * words.stop).reshape(-1, 2)
        conflicting = (_WRITE, _READ) if self.writes else (_WRITE,)
        for first_word in words[::_CHUNK]:
            for column in conflicting:
                epochs = cells[first_word : first_word + _CHUNK, column]
                found = _first_of_rivals(epochs, bounds)
                if found is None:
                    continue
                epoch = int(epochs[found])
                rival = next(rival for rival in checked if WAVE.of(epoch) in rival.waves)
                offset = shadow.extent.start + WORD * (first_word + found) - self.mapping.host
                self.report(self._race(rival, epoch, offset, rival_writes=column == _WRITE))
                return

    def _race(self, rival: DispatchInfo, epoch: int, offset: int, *, rival_writes: bool) -> Finding:
        message = (
            f"{rival.who(WAVE.of(epoch))} {'writes' if rival_writes else 'reads'} offset {offset:,} of "
            f"{self.mapping.name}, which {self.caller} {'writes' if self.writes else 'reads'} on another "
            "stream, with no event between them"
        )
        help = "wait for the first one's stream or event, or put both on one stream"
        # The host's polls cannot be seen, and a kernel with flags may be taking turns with it.
        doubtful = rival.model.global_flags or (rival.model.unmarked_stores and self.size <= _LARGEST_FLAG)
        if doubtful:
            help += " (only a warning, because a flag in memory may order them)"
        address = rival.address_of(epoch)
        return RACE_BETWEEN_STREAMS.finding(
            message,
            help,
            severity="warning" if doubtful else "error",
            details={"memory_names": [self.mapping.name]},
            **faults.location(rival.plan, rival.plan.kernel.entry if address is None else address),
        )


def _first_of_rivals(epochs: np.ndarray, bounds: np.ndarray) -> int | None:
    """The index of the first epoch that is a rival's, and not of a coherent access, which may be a flag's.

    `bounds` has the start and the end of each rival's wave numbers, in order.
    """
    waves = epochs >> WAVE.first
    if waves.max() < bounds[0]:
        return None
    of_rival = np.searchsorted(bounds, waves, "right") % 2 == 1  # after a start, and before its end
    found = np.flatnonzero(of_rival & (epochs >> KIND.first & KIND.limit != Kind.COHERENT))
    return int(found[0]) if found.size else None


@dataclass(eq=False)
class _Waiting:
    copy: Copy
    operation: Operation
    rivals: deque[TrackedDispatch]


class Copies:
    """Keeps each copy until no further launch can race with it."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._waiting: list[_Waiting] = []

    def add(self, copy: Copy, operation: Operation, earlier: Iterable[TrackedDispatch]) -> None:
        rivals = deque((each for each in earlier if not operation.follows(each.operation)), _REMEMBERED)
        self._waiting.append(_Waiting(copy, operation, rivals))
        if len(self._waiting) > _REMEMBERED:
            self._check(self._waiting[0])

    def launched(self, dispatch: TrackedDispatch) -> None:
        for waiting in self._waiting:
            if not dispatch.operation.follows(waiting.operation):
                waiting.rivals.append(dispatch)

    def check_settled(self) -> None:
        for waiting in self._waiting.copy():
            if self._order.is_settled(waiting.operation) and all(rival.done for rival in waiting.rivals):
                self._check(waiting)

    def clear(self) -> None:
        self._waiting.clear()

    def _check(self, waiting: _Waiting) -> None:
        self._waiting.remove(waiting)
        waiting.copy.check(rival.info for rival in waiting.rivals if rival.info)
