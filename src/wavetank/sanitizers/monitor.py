"""The sanitizers' part in a device: shadows for its memory, order between dispatches, and findings."""

import ctypes
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod

from wavetank.analysis import graph
from wavetank.findings import Finding, UnsupportedError
from wavetank.jit.block import Key
from wavetank.jit.instrumentation import Hook, Instrumentation
from wavetank.jit.program import Program
from wavetank.jit.records import PLANES, aligned
from wavetank.jit.trace import Context, Tracer
from wavetank.machine.cluster import ClusterState
from wavetank.machine.job import Job
from wavetank.machine.memory import Mapping, Memory
from wavetank.machine.queues import Line, Marker, WaitFor
from wavetank.objects import CodeObject, Kernel
from wavetank.sanitizers import shadows, state
from wavetank.sanitizers.copies import Copies, Copy
from wavetank.sanitizers.findings import findings, halting_problems, wanted_problems
from wavetank.sanitizers.launches import Launch, Run
from wavetank.sanitizers.observer import Checks
from wavetank.sanitizers.order import Order
from wavetank.sanitizers.races.sites import Sites
from wavetank.sanitizers.races.stamps import WAVE
from wavetank.sanitizers.shadows import STAMPS, Pages, Shadow
from wavetank.sanitizers.undefined.marks import Origins
from wavetank.sanitizers.undefined.tracker import ORIGIN, WRAPS, Tracker, Tracking
from wavetank.sanitizers.undefined.wraps import LARGE
from wavetank.sanitizers.uses.plan import make_plan
from wavetank.sanitizers.uses.tracker import UseTracker

MOST_WAVES = WAVE.limit // 2  # in one dispatch
_REMEMBERED = 256  # dispatches that nothing has waited for; older ones count as finished
_SPARE = 8  # shadows kept for the next launch, whose pages are then already there
_LARGEST_SPARE = STAMPS << 28


@dataclass(frozen=True)
class Sanitized(Instrumentation):
    sites: Sites = field(kw_only=True)
    origins: Origins = field(kw_only=True)


def _sanitized(program: Program) -> Sanitized:
    assert isinstance(program.instrumentation, Sanitized)
    return program.instrumentation


class Sanitizer:
    def __init__(self) -> None:
        self.memory = Memory(self)
        self.halts = False  # for a debugger: stop at the first error, whatever the policy says
        self._shadows = shadows.Shadows()
        self._spare: deque[Pages] = deque(maxlen=_SPARE)
        self._order = Order()
        self._runs: dict[Job, Run] = {}  # those that have not finished
        self._unsettled: deque[Run] = deque(maxlen=_REMEMBERED)  # started, but not seen to finish
        self._launches: deque[Launch] = deque(maxlen=4 * _REMEMBERED)
        self._copies = Copies(self._order)
        self._start_numbering()

    def _start_numbering(self) -> None:
        self._pages = Pages(ctypes.sizeof(state.DeviceWatch))
        self._device = state.DeviceWatch.from_address(self._pages.address)
        self._device.waves = 1
        for collection in (self._spare, self._unsettled, self._launches, self._copies):
            collection.clear()
        for shadow in self._shadows:
            shadow.restart(Pages(shadow.stamps.size))

    @staticmethod
    def instrument(
        code: CodeObject, kernel: Kernel, base: Instrumentation, *, finds_wraps: bool
    ) -> Sanitized:
        flow = graph(code, kernel)
        sites, origins = Sites(kernel, flow), Origins()
        tracking = Tracking(origins, finds_wraps, sites.retry_tests)
        plan = make_plan(
            flow,
            {address for address, instruction in flow if sites.may_defer(address, instruction)},
            {address for address, instruction in flow if sites.synchronises(address, instruction)},
        )
        planes = 1 + (WRAPS if finds_wraps else ORIGIN)
        tracker: Callable[[Context, Key], Tracer] = partial(Tracker, tracking)
        if plan.first_bits and planes < PLANES:
            tracker = partial(UseTracker, plan, planes, tracking)
            planes += 1
        hooks: list[Hook] = [*base.hooks, sites]
        return Sanitized(
            hooks,
            base.slots,
            tracker,
            planes,
            Checks(finds_wraps, sites.model.has_engines),
            sites=sites,
            origins=origins,
        )

    def has_large(self, mappings: list[Mapping]) -> bool:
        """Whether these arguments let a launch reach a buffer in which a wrapped offset stays in bounds."""
        return any(mapping.size > LARGE for mapping in mappings) or self.memory.largest > LARGE

    def shadow(self, mapping: Mapping) -> Shadow | None:
        if not (mapping.writable and mapping.size):
            return None
        return self._shadows.around(mapping.host, mapping.host + mapping.size, partial(self._new, mapping))

    def _new(self, mapping: Mapping) -> Shadow:
        extent = shadows.extent(mapping)
        # Old stamps do no harm: they are all of dispatches that the host has seen finish.
        stamps = next((pages for pages in list(self._spare) if pages.size == STAMPS * len(extent)), None)
        if stamps:
            self._spare.remove(stamps)
        shadow = Shadow(extent, mapping.owner, stamps or Pages(STAMPS * len(extent)), fresh=mapping.fresh)
        shadow.recycle = self._recycle
        if mapping.fresh:  # a running kernel may have allocated it
            self._device.any_marked = True
        return shadow

    def _recycle(self, stamps: Pages) -> None:
        if not self._unsettled and stamps.size <= _LARGEST_SPARE:
            self._spare.append(stamps)

    def submitted(self, line: Line, work: Job | Marker | WaitFor) -> None:
        if isinstance(work, Marker):
            self._order.record(line, work)
        elif isinstance(work, WaitFor):
            self._order.wait(line, work.marker)
        else:
            held: list[object] = [mapping.shadow for mapping in work.arguments.mappings]
            run = self._runs[work] = Run(self._order.add(line), line.number, held)
            self._copies.launched(run)

    def copying(self, line: Line, copy: Copy) -> None:
        """A copy is the next work of a stream that is already behind all that it waits for."""
        unfinished = itertools.islice(reversed(self._runs.values()), _REMEMBERED)
        self._copies.add(copy, self._order.add(line), {*self._unsettled, *unfinished})

    def host_saw(self, finished: Line | Marker | None) -> None:
        self._order.host_saw(finished)
        remaining = [run for run in self._unsettled if not self._order.is_settled(run.operation)]
        self._unsettled = deque(remaining, maxlen=_REMEMBERED)
        self._copies.check_settled()

    def equip(self, job: Job, record: ClusterState) -> None:
        if self._runs[job].watch is None:
            self._start(job, self._runs[job])
        if record.watch is None or record.watch[0] is not self._pages:
            record.watch = self._pages, _records(record)

    def _start(self, job: Job, run: Run) -> None:
        geometry = job.plan.geometry
        count = geometry.clusters * prod(geometry.layout.cluster) * geometry.layout.waves
        if self._device.waves > MOST_WAVES and not any(other.watch for other in self._runs.values()):
            self._forget_copied_marks()
            self._start_numbering()
        first = self._device.waves
        if count > MOST_WAVES or first + count > WAVE.limit:
            raise UnsupportedError(
                f"checks='all' can follow {MOST_WAVES:,} waves at once, but the launch has {count:,}"
            )
        self._device.waves, self._device.threaded = first + count, job.plan.threads > 1
        self._device.any_marked = self._shadows.any_fresh() or self._device.marked_count > 0
        instrumentation = _sanitized(job.plan.program)
        sites = instrumentation.sites
        run.launch = Launch(range(first, first + count), job.plan, sites.addresses, run.stream, sites.model)
        unordered = [
            other.launch.waves
            for other in self._unsettled
            if other.launch and not run.operation.follows(other.operation)
        ]
        run.concurrent = ranges = (ctypes.c_uint32 * (2 * len(unordered)))()
        ranges[:] = list(itertools.chain.from_iterable((waves.start, waves.stop) for waves in unordered))
        run.watch = watch = state.DispatchWatch(self._pages.address, ctypes.addressof(ranges), len(unordered))
        watch.first, watch.last = first, first + count
        program = job.plan.program
        if program.strict:
            policy = replace(program.policy, stop_at_first_error=True) if self.halts else program.policy
            watch.wanted = wanted_problems(policy.selection)
            watch.halts = halting_problems(policy, program.kernel.name)
        for name, setting in sites.model._asdict().items():
            setattr(watch, name, setting)
        job.dispatch.watch = ctypes.addressof(watch)
        self._unsettled.append(run)
        self._launches.append(run.launch)

    def reported(self, job: Job) -> list[Finding]:
        """What the user would be told of a dispatch so far."""
        return job.plan.program.policy.review(self._findings(job))

    def _findings(self, job: Job) -> list[Finding]:
        watch = self._runs[job].watch if job in self._runs else None
        if not (watch and watch.reported):
            return []
        reports = [report for report in watch.reports if report.key]
        # A long dispatch can outlast the memory of it.
        launches = [launch for launch in (self._runs[job].launch, *self._launches) if launch]
        return findings(job, self.memory, reports, launches, _sanitized(job.plan.program).origins)

    def finished(self, job: Job) -> None:
        found = self._findings(job)
        run = self._runs.pop(job, None)
        if run:
            run.done = True
            self._copies.check_settled()
        if run is None or run.watch is None:
            return
        job.report(found)
        run.watch = None
        if not self._runs:
            self._forget_copied_marks()

    def _forget_copied_marks(self) -> None:
        """The host can write memory that is not fresh at any time, unseen, so marks in it do not last."""
        device = self._device
        marked = map(self._shadows.with_header, device.marked[: device.marked_count])
        for shadow in self._shadows if device.marked_count > state.MARKED else marked:
            if shadow and not shadow.fresh:
                shadow.define(shadow.extent.start, len(shadow.extent))
        device.marked_count = 0


def _records(record: ClusterState) -> Pages:
    layout, size = record.layout, record.program.kernel.wave_size
    lds, scratch = aligned(layout.lds + 32), aligned(layout.scratch * size)
    group_size = aligned(ctypes.sizeof(state.GroupWatch)) + (STAMPS + 1) * lds
    wave_size = aligned(ctypes.sizeof(state.WaveWatch)) + scratch
    pages = Pages(len(record.groups) * group_size + len(record.waves) * wave_size)
    groups = range(pages.address, pages.address + len(record.groups) * group_size, group_size)
    for place in groups:
        header, marks = state.GroupWatch.from_address(place).lds, place + group_size - (STAMPS + 1) * lds
        header.marks = marks
        shadows.point(header, marks + lds, 0, lds)
    for number, wave in enumerate(record.waves):
        wave.watch = groups.stop + number * wave_size
        watch = state.WaveWatch.from_address(wave.watch)
        watch.group_watch, watch.first_group_watch = groups[number // layout.waves], groups[0]
        watch.scratch_marks, watch.position = wave.watch + wave_size - scratch, number
    return pages
