"""An emulated GPU."""

import operator
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, get_args

from wavetank import devices
from wavetank.api.buffers import Allocation, buffer_of, views_of
from wavetank.api.module import Module
from wavetank.api.policy import Texts, policy_of
from wavetank.api.stream_errors import StreamErrors
from wavetank.api.streams import Stream
from wavetank.findings import InputError
from wavetank.findings.policy import Policy
from wavetank.isa.targets import Target
from wavetank.machine import abi
from wavetank.machine.memory import Mapping, Memory, address_of
from wavetank.machine.pages import zeroed
from wavetank.machine.safepoints import GUARD
from wavetank.machine.scheduler import Scheduler
from wavetank.machine.services import Sink
from wavetank.machine.views import Views
from wavetank.objects import Input

if TYPE_CHECKING:
    from wavetank.api.capture import Recorder
    from wavetank.sanitizers.monitor import Sanitizer

Checks = Literal["bounds", "default", "all"]

_MOST_THREADS = _MOST_QUEUES = 1024


def whole_number(value: Any, name: str, least: int = 0, most: int = 1 << 63) -> int:
    if not hasattr(value, "__index__") or not least <= operator.index(value) <= most:
        limit = f"of at least {least}" if most == 1 << 63 else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {limit}, not {value!r}")
    return operator.index(value)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Device:
    """`name` is a target id or a product. Other keywords replace the product's figures, such as `units`."""

    def __init__(
        self,
        name: str,
        *,
        threads: int | None = None,
        checks: Checks = "default",
        seed: int = 0,
        hw_queues: int | None = None,
        max_instructions: int | None = None,
        scratch_dispatches: int | None = None,
        on_output: Sink | None = None,
        select: Texts = (),
        ignore: Texts = (),
        deny: Texts = (),
        baseline: str | os.PathLike[str] | None = None,
        stop_at_first_error: bool = False,
        policy: Policy | None = None,  # the five above in one, for front ends that have read them already
        **figures: int,
    ) -> None:
        if checks not in get_args(Checks):
            raise InputError(f"checks must be 'bounds', 'default' or 'all', not {checks!r}")
        if hw_queues is None:
            setting = os.environ.get("GPU_MAX_HW_QUEUES") or "4"
            hw_queues = whole_number(int(setting) if setting.isdecimal() else setting, "GPU_MAX_HW_QUEUES", 1)
        self.model = devices.model(name, **figures)
        self.checks = checks
        self.policy = policy or policy_of(select, ignore, deny, baseline, stop_at_first_error)
        self._checked: Callable[[str], bool] = lambda _kernel: True  # the others get only "bounds"
        self.seed = whole_number(seed, "seed", 0, (1 << 64) - 1)
        self.threads = _cores() if threads is None else whole_number(threads, "threads", 1, _MOST_THREADS)
        self.hw_queues = whole_number(hw_queues, "hw_queues", 1, _MOST_QUEUES)
        self._sanitizer: Sanitizer | None = None
        if checks == "all":
            from wavetank.sanitizers import monitor

            self._sanitizer = monitor.Sanitizer()
        self._memory = self._sanitizer.memory if self._sanitizer else Memory()
        self._scheduler = scheduler = Scheduler(self._memory, self.threads, self.hw_queues)
        if max_instructions is not None:
            scheduler.instruction_budget = whole_number(max_instructions, "max_instructions", 1)
        if scratch_dispatches is not None:
            scheduler.admission.scratch_dispatches = whole_number(scratch_dispatches, "scratch_dispatches", 1)
        if on_output is not None:
            if not callable(on_output):
                raise InputError(f"on_output must be a function of a stream and bytes, not {on_output!r}")
            scheduler.services.sink = on_output
        self._line = scheduler.line()  # for launches with no stream
        self._errors = StreamErrors(scheduler)
        self._allocations = 0
        self._dispatches = 0
        queue = abi.queue()
        self._queue = self._map(address_of(queue), len(queue), False, queue, "the queue").address

    def __repr__(self) -> str:
        return f"<Device {self.model}>"

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def target(self) -> Target:
        return self.model.target

    def load(self, source: Input) -> Module:
        """Loads a code object, this device's code from a bundle or host binary, or a source file."""
        return Module(self, source)

    def alloc(self, nbytes: int) -> Allocation:
        """Device memory, zeroed, that lasts until it is freed. Untouched pages cost nothing."""
        size = whole_number(nbytes, "nbytes")
        block = zeroed(size, "an allocation")
        return self._map(block.ctypes.data, size, True, block, self._next_name("allocation"), fresh=True)

    def register(self, array: Any, readonly: bool = False) -> Allocation:
        """Gives a host array a device address until it is freed. Kernels use the array in place."""
        buffer = buffer_of(array, "the array to register")
        if buffer is None:
            raise InputError(f"only arrays can be registered, not a {type(array).__name__}")
        name = self._next_name("registered array")
        writable, views = buffer.writable and not readonly, views_of([buffer], self._memory)
        return self._map(buffer.host, buffer.size, writable, buffer.owner, name, views=views)

    def capture(
        self, path: str | os.PathLike[str], *, dispatch: int | None = None, kernel: str | None = None
    ) -> "Recorder":
        """A context in which the first dispatch that fails, or a chosen one, is saved for `Capture`."""
        from wavetank.api.capture import Recorder

        recorder = Recorder(path, dispatch, kernel)
        recorder.watch(self)
        return recorder

    def stream(self) -> Stream:
        return Stream(self._scheduler, self._errors)

    def synchronize(self) -> None:
        """Waits for every stream, and raises the errors that any of them met."""
        scheduler = self._scheduler
        scheduler.wait(lambda: scheduler.idle)
        scheduler.host_saw(None)
        self._errors.raise_any()

    def _next_name(self, kind: str) -> str:
        self._allocations += 1
        return f"{kind} {self._allocations}"

    def _map(
        self,
        host: int,
        size: int,
        writable: bool,
        owner: object,
        name: str,
        fresh: bool = False,
        views: Views | None = None,
    ) -> Allocation:
        with GUARD:
            mapping = Mapping(self._memory.reserve(size), size, host, writable, name, owner, fresh)
            mapping.views = views
            self._memory.add(mapping)
        return Allocation(mapping, self._memory)
