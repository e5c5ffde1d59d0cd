"""What stops a run, and its translation into the engine's stop conditions."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wavetank.debugger.execution.accesses import Log, Range
from wavetank.debugger.execution.dispatches import Dispatch
from wavetank.jit.stops import Condition, Stops
from wavetank.machine.loader import Executable


class Mark(NamedTuple):
    """An instruction."""

    executable: Executable
    offset: int


@dataclass(slots=True)
class Traps:
    """Waves are given by number, and 0 is none."""

    marks: frozenset[Mark] = frozenset()
    marked: int = 0  # if set, no other wave stops at the marks
    traced: int = 0  # it stops at every instruction
    counted: int = 0  # it stops once it has run `count` instructions
    count: int = 0
    ranges: Sequence[Range] = ()


class ArmedTraps:
    """Owns the memory that native code reads the traps from."""

    def __init__(self, stops: Stops, log: Log) -> None:
        self.ranges: Sequence[Range] = ()  # native code notes its hits in these
        self._stops = stops
        self._log = log
        self._marks: frozenset[Mark] = frozenset()
        self._counts: dict[Executable, np.ndarray] = {}
        self._conditions: dict[Executable, ctypes.Array[Condition]] = {}

    def set(self, traps: Traps) -> None:
        stops = self._stops
        if traps.marks != self._marks:
            self._marks = traps.marks
            self._counts.clear()
        self._conditions.clear()
        ranges = (Range * len(traps.ranges))(*traps.ranges)
        self.ranges = list(ranges)
        self._log.ranges = ctypes.addressof(ranges)
        self._log.range_count = len(ranges)
        stops.marked = traps.marked
        stops.traced = traps.traced
        stops.counted = traps.counted
        stops.count = traps.count
        stops.requested = stops.passing = 0

    def set_conditions(self, conditions: Mapping[Executable, Sequence[Condition]]) -> None:
        """They last until the traps are next set."""
        self._conditions = {code: (Condition * len(each))(*each) for code, each in conditions.items()}

    def aim_at(self, dispatch: Dispatch) -> None:
        """Call it before the dispatch's waves run."""
        stops = self._stops
        executable = dispatch.executable
        if executable not in self._counts:
            self._counts[executable] = self._count_marks(executable)
        counts = self._counts[executable]
        stops.first_wave = dispatch.threads.start
        stops.marks = counts.ctypes.data
        stops.code_words = len(counts) - 2
        conditions = self._conditions.get(executable)
        stops.conditions = ctypes.addressof(conditions) if conditions else None
        stops.condition_count = len(conditions or ())

    def _count_marks(self, executable: Executable) -> np.ndarray:
        """For each word of code up to just past the last mark, how many marks come before it."""
        size = len(executable.image.data) // 4
        offsets = (mark.offset for mark in self._marks if mark.executable is executable)
        words = sorted({offset // 4 + 1 for offset in offsets if offset // 4 < size})
        if not words:
            return np.zeros(2, np.uint32)
        lengths = np.diff([0, *words, words[-1] + 2])
        return np.repeat(np.arange(len(lengths), dtype=np.uint32), lengths)
