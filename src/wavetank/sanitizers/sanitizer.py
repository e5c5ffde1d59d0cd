"""The sanitizers' part in a device: shadows for its memory, order between dispatches, and findings."""

import ctypes
import itertools
from collections import deque
from functools import partial
from math import prod
from weakref import WeakKeyDictionary

from wavetank.findings import Finding, UnsupportedError
from wavetank.jit.host import WIDEST_VECTOR
from wavetank.jit.probe import Probe
from wavetank.jit.records import aligned
from wavetank.machine.cluster import ClusterState
from wavetank.machine.job import Job
from wavetank.machine.memory import Mapping, Memory
from wavetank.machine.plan import LoadedKernel
from wavetank.machine.plugin import Plugin
from wavetank.machine.queues import Marker, Stream, WaitFor, Work
from wavetank.sanitizers import shadows, state
from wavetank.sanitizers.copies import Copies, Copy
from wavetank.sanitizers.findings import findings, halting_problems, wanted_problems
from wavetank.sanitizers.launches import Launch, Run
from wavetank.sanitizers.order import Order
from wavetank.sanitizers.probe import SanitizerProbe
from wavetank.sanitizers.races.epochs import WAVE
from wavetank.sanitizers.shadows import STAMPS, Pages, Shadow
from wavetank.sanitizers.undefined.wraps import LARGE

MOST_WAVES = WAVE.limit // 2  # in one dispatch
_REMEMBERED = 256  # dispatches that nothing has waited for; older ones count as finished
_SPARE = 8  # shadows kept for the next launch, whose pages are then already there
_LARGEST_SPARE = STAMPS << 28


def _probe_of(job: Job) -> SanitizerProbe:
    return next(probe for probe in job.program.probes if isinstance(probe, SanitizerProbe))


class Sanitizer(Plugin):
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        memory.shadows = self._shadow
        # For each kernel, by whether it looks for wrapped offsets.
        self._probes: WeakKeyDictionary[LoadedKernel, dict[bool, SanitizerProbe]] = WeakKeyDictionary()
        # For each record: the numbering that it was equipped under, and the memory of its waves' watches.
        self._equipped: WeakKeyDictionary[ClusterState, tuple[Pages, Pages]] = WeakKeyDictionary()
        self._shadows = shadows.Shadows()
        self._spare: deque[Pages] = deque(maxlen=_SPARE)
        self._order = Order()
        self._runs: dict[Job, Run] = {}  # those that have not finished
        self._unsettled: deque[Run] = deque(maxlen=_REMEMBERED)  # started, but not seen to finish
        self._launches: deque[Launch] = deque(maxlen=4 * _REMEMBERED)
        self._copies = Copies(self._order)
        self._start_numbering()

    def _start_numbering(self) -> None:
        self._pages = Pages(ctypes.sizeof(state.DeviceState))
        self._device = state.DeviceState.from_address(self._pages.address)
        self._device.waves = 1
        for collection in (self._spare, self._unsettled, self._launches, self._copies):
            collection.clear()
        for shadow in self._shadows:
            shadow.restart(Pages(shadow.stamps.size))

    def probes(self, job: Job) -> list[Probe]:
        # A wrapped offset stays in bounds only in a large buffer.
        wraps = self._memory.largest > LARGE or any(each.size > LARGE for each in job.arguments.mappings)
        known = self._probes.setdefault(job.plan.loaded, {})
        if wraps not in known:
            known[wraps] = SanitizerProbe(job.plan.executable.code, job.kernel, finds_wraps=wraps)
        return [known[wraps]]

    def _shadow(self, mapping: Mapping) -> Shadow | None:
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

    def submitted(self, stream: Stream, work: Work) -> None:
        if isinstance(work, Marker):
            self._order.record(stream, work)
        elif isinstance(work, WaitFor):
            self._order.wait(stream, work.marker)
        else:
            held: list[object] = [mapping.shadow for mapping in work.arguments.mappings]
            run = self._runs[work] = Run(self._order.add(stream), stream.number, held)
            self._copies.launched(run)

    def copying(self, stream: Stream, copy: Copy) -> None:
        """A copy is the next work of a stream that is already behind all that it waits for."""
        unfinished = itertools.islice(reversed(self._runs.values()), _REMEMBERED)
        self._copies.add(copy, self._order.add(stream), {*self._unsettled, *unfinished})

    def host_saw(self, finished: Stream | Marker | None) -> None:
        self._order.host_saw(finished)
        remaining = [run for run in self._unsettled if not self._order.is_settled(run.operation)]
        self._unsettled = deque(remaining, maxlen=_REMEMBERED)
        self._copies.check_settled()

    def admitted(self, job: Job, record: ClusterState) -> None:
        if self._runs[job].watch is None:
            self._start(job, self._runs[job])
        if record not in self._equipped or self._equipped[record][0] is not self._pages:
            self._equipped[record] = self._pages, _records(record)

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
        sites = _probe_of(job).sites
        run.launch = Launch(range(first, first + count), job.plan, sites.addresses, run.stream, sites.model)
        unordered = [
            other.launch.waves
            for other in self._unsettled
            if other.launch and not run.operation.follows(other.operation)
        ]
        run.concurrent = ranges = (ctypes.c_uint32 * (2 * len(unordered)))()
        ranges[:] = list(itertools.chain.from_iterable((waves.start, waves.stop) for waves in unordered))
        run.watch = watch = state.DispatchState(self._pages.address, ctypes.addressof(ranges), len(unordered))
        watch.first, watch.last = first, first + count
        if job.plan.loaded.strict:
            watch.wanted = wanted_problems(job.policy.selection)
            watch.halts = halting_problems(job.policy, job.kernel.name)
        for name, setting in sites.model._asdict().items():
            setattr(watch, name, setting)
        job.state(state.DISPATCH_STATE).watch = ctypes.addressof(watch)
        self._unsettled.append(run)
        self._launches.append(run.launch)

    def findings(self, job: Job) -> list[Finding]:
        watch = self._runs[job].watch if job in self._runs else None
        if not (watch and watch.reported):
            return []
        reports = [report for report in watch.reports if report.key]
        # A long dispatch can outlast the memory of it.
        launches = [launch for launch in (self._runs[job].launch, *self._launches) if launch]
        return findings(job, self._memory, reports, launches, _probe_of(job).origins)

    def finished(self, job: Job) -> None:
        run = self._runs.pop(job, None)
        if run:
            run.done = True
            self._copies.check_settled()
        if run is None or run.watch is None:
            return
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
    layout, size = record.layout, record.kernel.wave_size
    lds, scratch = aligned(layout.lds + WIDEST_VECTOR), aligned(layout.scratch * size)
    group_size = aligned(ctypes.sizeof(state.GroupState)) + (STAMPS + 1) * lds
    wave_size = aligned(ctypes.sizeof(state.WaveState)) + scratch
    pages = Pages(len(record.groups) * group_size + len(record.waves) * wave_size)
    groups = range(pages.address, pages.address + len(record.groups) * group_size, group_size)
    for place in groups:
        header, marks = state.GroupState.from_address(place).lds, place + group_size - (STAMPS + 1) * lds
        header.marks = marks
        shadows.point(header, marks + lds, 0, lds)
    for number, wave in enumerate(record.waves):
        place = record.state_of(wave, state.WAVE_STATE).watch = groups.stop + number * wave_size
        watch = state.WaveState.from_address(place)
        watch.group_state, watch.first_group_state = groups[number // layout.waves], groups[0]
        watch.scratch_marks, watch.position = place + wave_size - scratch, number
    return pages
