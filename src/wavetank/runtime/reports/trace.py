"""A timeline of calls, kernels and copies, in the Trace Event format that Perfetto opens."""

import time
from typing import Any


class Trace:
    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._tracks: dict[tuple[int, str], int] = {}
        self._events: list[dict[str, Any]] = []

    def span(self, pid: int, track: str, category: str, name: str, start: float, **details: object) -> None:
        """From `start`, a time.perf_counter(), until now."""
        if (pid, track) not in self._tracks:
            number = self._tracks[pid, track] = len(self._tracks) + 1
            self._events.append(
                {"ph": "M", "name": "thread_name", "pid": pid, "tid": number, "args": {"name": track}}
            )
        times = {"ts": (start - self._start) * 1e6, "dur": (time.perf_counter() - start) * 1e6}
        place = {"pid": pid, "tid": self._tracks[pid, track]}
        self._events.append({"ph": "X", "cat": category, "name": name, **place, **times, "args": details})

    def document(self) -> dict[str, object]:
        return {"traceEvents": self._events, "displayTimeUnit": "ms"}
