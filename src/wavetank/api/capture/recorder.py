"""Watches a device's dispatches, and saves one."""

import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wavetank.api.capture import file, sparse
from wavetank.api.capture.file import Contents, Header, Region, Span
from wavetank.devices.models import FIGURES
from wavetank.findings import Error, InputError, KernelError, UnsupportedError
from wavetank.machine.job import Job
from wavetank.machine.memory import Mapping
from wavetank.machine.services.session import GRID
from wavetank.objects import names

if TYPE_CHECKING:
    from wavetank.api.device import Device


def marks_of(mapping: Mapping) -> Mapping | None:
    """Where checks="all" records which bytes are initialised, if some may not be."""
    shadow: Any = mapping.shadow
    return replace(mapping, host=shadow.marks_at(mapping.host)) if shadow and shadow.fresh else None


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
        file.check_destination(self.path.resolve())
        self.saved: str | None = None  # the name of the dispatch's kernel, once the file is written
        self.error: Error | None = None  # why it could not be
        self.seen = 0
        self.survey: sparse.Survey = sparse.touched
        self._dispatch, self._kernel = dispatch, kernel
        self._before: dict[Job, Contents | Error] = {}
        self._lock = threading.Lock()
        self._hooks: list[tuple[list[Any], object]] = []

    def watch(self, device: "Device") -> None:
        scheduler = device._scheduler
        for hooks, hook in (
            (scheduler.on_start, lambda job: self._started(device, job)),
            (scheduler.on_finish, self._finished),
        ):
            hooks.append(hook)
            self._hooks.append((hooks, hook))

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *_: object) -> None:
        while self._hooks:
            hooks, hook = self._hooks.pop()
            hooks.remove(hook)
        self._before.clear()
        if self.error:
            raise self.error

    def _started(self, device: "Device", job: Job) -> None:
        name = job.plan.program.kernel.name
        with self._lock:
            if self.saved or self.error or (self._kernel and not names.matching(self._kernel, [name])):
                return
            self.seen += 1
            if self._dispatch in (None, self.seen):
                try:
                    self._before[job] = self._snapshot(device, job)
                except (InputError, MemoryError) as error:
                    self._before[job] = InputError(str(error) or "the host has too little memory")
                if self._dispatch:  # now, since it may never end
                    self._save(job, self._before.pop(job))

    def _finished(self, job: Job) -> None:
        with self._lock:
            before = self._before.pop(job, None)
            if before and isinstance(job.failure, KernelError | UnsupportedError) and not self.saved:
                self._save(job, before)

    def _save(self, job: Job, contents: Contents | Error) -> None:
        kernel = job.plan.program.kernel
        try:
            if isinstance(contents, Error):
                raise contents
            file.write(self.path.resolve(), contents)
            self.saved = kernel.name
        except Error as error:
            self.error = InputError(f"cannot capture {kernel.demangled}: {error}")

    def _snapshot(self, device: "Device", job: Job) -> Contents:
        plan, arguments, memory = job.plan, job.arguments, device._memory
        executable, geometry = plan.executable, plan.geometry
        parts, stored = [executable.code.data, bytes(arguments.block)], 0

        def keep(mapping: Mapping, survey: sparse.Survey) -> list[tuple[int, int]]:
            nonlocal stored
            listed = []
            for offset, piece in sparse.runs(mapping, survey):
                if (stored := stored + len(piece)) > file.MOST_STORED:
                    raise InputError(
                        f"more than {file.MOST_STORED:,} bytes of the device's memory are in use"
                    )
                parts.append(piece.tobytes())
                listed.append((offset, len(piece)))
            return listed

        kinds: dict[Mapping, Any] = dict.fromkeys(arguments.mappings, "argument")
        for mapping in memory.table.mappings:
            if mapping.owner is executable.image:
                kinds |= {mapping: "variables"} if mapping.writable else {}
            elif not mapping.internal:
                kinds[mapping] = "lasting"
        kinds |= dict.fromkeys(device._scheduler.services.heap.mappings, "heap")
        regions = []
        for mapping, kind in kinds.items():
            data, marks = keep(mapping, self.survey), marks_of(mapping) if kind == "lasting" else None
            defined = keep(marks, sparse.touched) if marks else None
            regions.append(
                Region(mapping.start, mapping.size, mapping.name, kind, mapping.writable, data, defined)
            )
        header = Header(
            device=device.name,
            target=device.target.id,
            figures={figure: getattr(device.model, figure) for figure in FIGURES},
            checks=device.checks if plan.program.strict else "bounds",
            seed=plan.seed,
            max_instructions=device._scheduler.instruction_budget,
            kernel=plan.program.kernel.name,
            file=executable.file and os.fsencode(executable.file).decode(errors="replace"),
            code_size=len(parts[0]),
            code_address=executable.base,
            externals=executable.externals,
            size=geometry.size,
            block=geometry.block,
            cluster=geometry.layout.cluster,
            lds=geometry.layout.lds,
            scratch=geometry.layout.scratch,
            cooperative=GRID in plan.service_slots,
            dispatch_id=job.dispatch.id,
            queue=job.dispatch.queue,
            kernarg_address=job.kernarg.start,
            kernarg_size=len(parts[1]),
            complete=arguments.complete,
            as_written=arguments.as_written,
            packet=arguments.written.packet if arguments.written else None,
            regions=regions,
            named=[Span(*each) for each in arguments.named],
            freed=[Span(each.start, each.size, each.name) for each in list(memory.freed)],
        )
        return Contents(header, parts)
