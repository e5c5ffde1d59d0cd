"""Watches a device's dispatches, and saves one."""

import os
import threading
from functools import partial
from pathlib import Path

from wavetank import files
from wavetank.api.capture import file, sparse
from wavetank.api.capture.snapshot import Snapshot
from wavetank.engine import Engine
from wavetank.findings import Error, InputError, KernelError, UnsupportedError
from wavetank.machine.job import Job
from wavetank.machine.plugin import JobObserver, Plugin
from wavetank.objects import names

_FEW = 64  # allocations, which are all copied before every dispatch


class Recorder:
    """Saves the first dispatch that fails, of `kernel` if one is named; or else the chosen `dispatch`.

    Dispatches count from 1, in the order in which they start, and among those of `kernel` if there is one.
    """

    def __init__(
        self, path: str | os.PathLike[str], dispatch: int | None = None, kernel: str | None = None
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"a capture needs a path, not a {type(path).__name__}")
        if dispatch is not None and not (isinstance(dispatch, int) and dispatch > 0):
            raise InputError(f"dispatch must be a whole number of at least 1, not {dispatch!r}")
        self.path = Path(path)
        files.check(self.path, file.KIND)
        self._destination = self.path.absolute()  # the program may change its folder
        self.saved: str | None = None  # the name of the dispatch's kernel, once the file is written
        self.error: Error | None = None  # why it could not be
        self.seen = 0
        self.survey: sparse.Survey = sparse.touched
        self._dispatch = dispatch
        self._kernel = kernel
        self._before: dict[Job, Snapshot | Error] = {}
        self._kernels: set[str] = set()  # that have started
        self._lock = threading.Lock()
        self._watchers: list[tuple[Engine, Plugin]] = []

    def watch(self, engine: Engine) -> None:
        plugin = JobObserver(started=partial(self._started, engine), finished=self._finished)
        engine.attach(plugin)
        self._watchers.append((engine, plugin))

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *_: object) -> None:
        while self._watchers:
            engine, plugin = self._watchers.pop()
            engine.detach(plugin)
        self._before.clear()
        if self.error:
            raise self.error

    def _started(self, engine: Engine, job: Job) -> None:
        name = job.kernel.name
        with self._lock:
            if self.saved or self.error or (self._kernel and not names.matching(self._kernel, [name])):
                return
            self.seen += 1
            if self._dispatch in (None, self.seen):
                self._before[job] = self._snapshot(engine, job)
                if self._dispatch:  # now, since it may never end
                    self._save(job, self._before.pop(job))

    def _finished(self, job: Job) -> None:
        with self._lock:
            before = self._before.pop(job, None)
            if before and isinstance(job.failure, KernelError | UnsupportedError) and not self.saved:
                self._save(job, before)

    def _snapshot(self, engine: Engine, job: Job) -> Snapshot | Error:
        name = job.kernel.name
        first = name not in self._kernels
        self._kernels.add(name)
        try:
            snapshot = Snapshot(engine, job, self.survey)
            if first or len(engine.memory.table) <= _FEW:
                snapshot.copy_rest()
            else:
                snapshot.copy_reachable()
        except (InputError, MemoryError) as error:
            return _explained(error)
        return snapshot

    def _save(self, job: Job, snapshot: Snapshot | Error) -> None:
        kernel = job.kernel
        try:
            if isinstance(snapshot, Error):
                raise snapshot
            file.write(self._destination, snapshot.contents())
            self.saved = kernel.name
        except (Error, MemoryError) as error:
            self.error = InputError(f"cannot capture {kernel.demangled}: {_explained(error)}")


def _explained(error: Error | MemoryError) -> Error:
    return error if isinstance(error, Error) else InputError("the host has too little memory")
