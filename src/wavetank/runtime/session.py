"""One client process: its devices, its allocations, and what it has yet to be told."""

import ctypes
import logging
import queue
import re
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from wavetank.api.device import Device
from wavetank.findings import Error, Finding, InputError, KernelError
from wavetank.findings.shared_rules import LEAK
from wavetank.findings.text import counted
from wavetank.machine.bounds import OUT_OF_BOUNDS
from wavetank.machine.job import Job
from wavetank.machine.scheduler import CANCELLED
from wavetank.runtime import arena
from wavetank.runtime.pinning import Pins
from wavetank.runtime.process import Process
from wavetank.runtime.reporting import Reporter
from wavetank.runtime.settings import Settings
from wavetank.runtime.sites import Site, Sites
from wavetank.runtime.trace import Trace
from wavetank.runtime.waiting import Waiting

if TYPE_CHECKING:
    from wavetank.runtime.call import Call

State = TypeVar("State")

_DEVICE_SPACING = 1 << 41  # so that an address of one device's code or variables is not another's too
_ENDED = InputError("the program has ended")


class Origin(NamedTuple):
    """A job's `origin`."""

    site: Site
    track: str  # its stream or queue, in the trace


class Session:
    """Handlers run one at a time, under `lock`, which they give up while they wait or call the client."""

    def __init__(self, pid: int, settings: Settings, reporter: Reporter, trace: Trace | None) -> None:
        self.settings, self.reporter, self.trace = settings, reporter, trace
        self.process = Process(pid)
        self.environment = self.process.environment()
        self.sites = Sites(self.process)
        self.arena = arena.shared()
        self.pins = Pins()
        self.lock = threading.Lock()
        self.turn = threading.Condition(self.lock)  # `handled` has moved, or `calls` has shrunk
        self.handled = 0  # posted requests
        self.calls: set[Call] = set()
        self.blocked: set[int] = set()  # the client's threads that wait for us
        self.ended = False
        self.output: deque[tuple[int, bytes]] = deque()  # from kernels, for the client's own stdio
        self.errands: queue.SimpleQueue[Callable[[Call], None] | None] = queue.SimpleQueue()
        self.has_errand_thread = False
        self.devices: dict[int, Device] = {}
        self.states: dict[Any, Any] = {}
        self.on_exit: list[Callable[[Call], None]] = []  # the program is exiting in good order
        self.on_end: list[Callable[[], object]] = []  # it has gone, in whatever way
        self.on_touch: list[Callable[[int], arena.Block | None]] = []  # it touched this guarded address
        self._epoch = self.arena.allocate(8)
        self._constants: dict[bytes, arena.Block] = {}
        self._allocators: list[Site] = []
        self._live: dict[str, tuple[Site, int]] = {}
        self._started: dict[Job, float] = {}
        self._reported: Error | None = None
        self._waiting = Waiting(self.process, self.blocked, self.devices)
        self.invalidate()

    def state(self, kind: Callable[["Session"], State]) -> State:
        """An API's own state. If it has a method `inherit`, that is given its like in a forking parent."""
        if kind not in self.states:
            self.states[kind] = kind(self)
        found: State = self.states[kind]
        return found

    def inherit(self, parent: "Session") -> None:
        for kind, theirs in list(parent.states.items()):
            if hasattr(theirs, "inherit"):
                self.state(kind).inherit(theirs)

    @property
    def epoch_address(self) -> int:
        return self._epoch.address

    def invalidate(self) -> None:
        """Changes what wavetank_epoch() gives in the client."""
        self.epoch = ctypes.c_uint64.from_address(self._epoch.address).value = time.monotonic_ns()

    def constant(self, data: bytes) -> int:
        """The address of a lasting copy, with a zero after it, that the client can read."""
        if data not in self._constants:
            block = self._constants[data] = self.arena.allocate(len(data) + 1)
            block.view()[: len(data)] = data
        return self._constants[data].address

    # Devices

    def device(self, ordinal: int = 0) -> Device:
        """Each process has its own, as it has its own queues and address space on hardware."""
        if ordinal not in self.devices:
            settings, queues = self.settings, self.environment.get("GPU_MAX_HW_QUEUES", "")
            device = Device(
                settings.device,
                threads=settings.threads,
                checks=settings.checks,
                seed=settings.seed,
                policy=settings.policy,
                hw_queues=min(int(queues), 1024) if queues.isdecimal() and int(queues) else 4,
                max_instructions=settings.max_instructions,
                on_output=lambda stream, text: self.output.append((stream, text)),
            )
            device._memory._lasting += ordinal * _DEVICE_SPACING
            device._checked = settings.selects
            scheduler = device._scheduler
            self._waiting.attach(device)
            scheduler.on_finish.append(partial(self._finished, ordinal))
            if self.trace:
                scheduler.on_start.append(lambda job: self._started.__setitem__(job, time.perf_counter()))
            for hook in settings.on_device:
                hook(device)
            self.devices[ordinal] = device
        return self.devices[ordinal]

    def _finished(self, ordinal: int, job: Job) -> None:
        origin = job.origin if isinstance(job.origin, Origin) else None
        kernel, site = job.plan.program.kernel, origin and origin.site
        self.reporter.kernels.add(kernel.name)
        if job.outcome.findings:
            self.report(job.outcome.findings, site)
        if job.error is _ENDED:
            self.reporter.say(
                f"{kernel.demangled} had not finished when its process ended, so it and any later launches"
                " were not fully checked",
                unanalysed=True,
            )
        repeated = job.error is not None and job.error is self._reported  # a deadlock fails several jobs
        if job.failure and job.error not in (_ENDED, CANCELLED) and not repeated:
            self._reported = job.error
            self.report_error(job.failure, site)
        if self.trace:
            self.trace.span(
                self.process.pid,
                f"device {ordinal} {origin.track if origin else ''}",
                "kernel",
                kernel.demangled,
                self._started.pop(job),
                grid=job.plan.geometry.grid,
                block=job.plan.geometry.block,
                instructions=job.outcome.instructions,
            )

    @contextmanager
    def traced(self, track: str, name: str, **details: object) -> Iterator[None]:
        start = time.perf_counter()
        yield
        if self.trace:
            self.trace.span(self.process.pid, track, "memory", name, start, **details)

    # Findings

    def allocated(self, site: Site, size: int, *, may_leak: bool = True) -> str:
        """The name to give its mapping, by which findings about it come to name `site`."""
        self._allocators.append(site)
        name = f"allocation {len(self._allocators)}"
        if may_leak:
            self._live[name] = site, size
        return name

    def is_live(self, name: str) -> bool:
        return name in self._live

    def freed(self, name: str) -> None:
        self._live.pop(name, None)

    def report(self, findings: Iterable[Finding], launch: Site | None = None) -> None:
        self.reporter.add(self._with_sites(finding, launch) for finding in findings)

    def report_error(self, error: Error, site: Site | None) -> None:
        if isinstance(error, KernelError):
            self.report(error.findings, site)
        else:
            self.reporter.give_up(f"{site.function}: {error}" if site else str(error))

    def _with_sites(self, finding: Finding, launch: Site | None) -> Finding:
        notes, details = list(finding.notes), dict(finding.details)
        if launch:
            notes.append(f"{'launched' if finding.kernel else 'called'} by {launch}")
            details["launched_by"] = launch.details
        for number in dict.fromkeys(map(int, re.findall(r"\ballocation (\d+)", finding.message))):
            if 0 < number <= len(self._allocators):
                notes.append(f"allocation {number} was made by {self._allocators[number - 1]}")
                details.setdefault("allocated_by", self._allocators[number - 1].details)
        return self._explain_address(replace(finding, notes=tuple(notes), details=details))

    def _explain_address(self, finding: Finding) -> Finding:
        """An address that is far from all of one device's memory may be the host's, or another device's."""
        address = finding.details.get("address")
        if (
            finding.rule != OUT_OF_BOUNDS.id
            or not isinstance(address, int)
            or "far from" not in finding.message
        ):
            return finding
        note: tuple[str, ...] = ()
        cure = "check how the address is computed"
        for ordinal, device in list(self.devices.items()):
            if any(not mapping.distance(address) for mapping in device._memory.table.mappings):
                note, cure = (
                    (f"the address is in device {ordinal}'s memory",),
                    "enable peer access, or copy the data",
                )
        if (region := self.sites.region(address)) and "memfd:wavetank" not in region.path:
            name = f" ({region.path})" * bool(region.path)
            note = (f"the address is in the program's ordinary memory{name}",)
            cure = "pass memory that the runtime has allocated or registered, as with hipMalloc"
        return replace(finding, notes=(*note, *finding.notes), help=cure)

    def _report_leaks(self) -> None:
        sizes: dict[str, list[tuple[Site, int]]] = defaultdict(list)
        for site, size in self._live.values():
            sizes[str(site)].append((site, size))
        for place, leaks in sizes.items():
            site, total = leaks[0][0], sum(size for _, size in leaks)
            finding = LEAK.finding(
                f"leak of {counted(total, 'byte')} in {counted(len(leaks), 'allocation')}, made by {place}",
                "free it before the program exits",
                source=site.source,
                details={
                    "bytes": total,
                    "allocations": len(leaks),
                    "allocated_by": site.details,
                    "place": place,
                },
            )
            self.reporter.add([finding])

    def stop(self) -> None:
        """The process has gone: ends its kernels, and whatever waits on its behalf."""
        self.ended = True
        self.errands.put(None)
        for device in list(self.devices.values()):
            device._scheduler.abort(_ENDED)

    def close(self, *, exited: bool) -> None:
        """After a crash everything would be a leak, so none is listed."""
        for hook in self.on_end:
            hook()
        self.stop()
        if exited:
            self._report_leaks()
        self.pins.close()
        self.devices.clear()
        self.states = {kind: state for kind, state in self.states.items() if hasattr(state, "inherit")}
        for hooks in (self.on_end, self.on_exit, self.on_touch):
            hooks.clear()


def log_handler(reporter: Reporter) -> logging.Handler:
    """The machine logs a warning about a kernel that makes no progress, since that may never end."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            reporter.add(each for each in record.args or () if isinstance(each, Finding))

    return Forward()
