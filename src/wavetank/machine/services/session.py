"""The services of one device, and their use by one dispatch."""

import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from math import prod

from wavetank.findings import Error, KernelError, UnsupportedError
from wavetank.machine.arguments import Arguments, Outcome
from wavetank.machine.memory import Mapping, Memory
from wavetank.machine.plan import Plan
from wavetank.machine.services import assertions, blocks, hostcall
from wavetank.machine.services.heap import Heap
from wavetank.machine.services.hostcall import Hostcall, Messages
from wavetank.machine.services.printf_buffer import PrintfBuffer
from wavetank.machine.services.transcript import Console, Sink, Transcript
from wavetank.objects import Kernel
from wavetank.rules.memory import MEMORY_INVALID_FREE

_PRINTF, _HOSTCALL = "hidden_printf_buffer", "hidden_hostcall_buffer"
_HEAP, GRID = "hidden_heap_v1", "hidden_multigrid_sync_arg"
# ockl's mg_info. Only the barrier's count and the number of workgroups, which come last, serve a lone grid.
_GRID_INFO = struct.Struct("<32x8xI4x")
_SPARE_CLUSTERS = 64  # for each thread: the scheduler may pass the device's limit to start what it overtook


def slots_of(kernel: Kernel, cooperative: bool) -> dict[str, int]:
    """The kernarg offsets of the hidden arguments that point to services."""
    kinds = {_PRINTF, _HOSTCALL, _HEAP, *[GRID] * cooperative}
    return {a.kind: a.offset for a in kernel.arguments if a.kind in kinds and a.size == 8}


class Services:
    """Nothing is allocated until a kernel asks, and buffers pass from one dispatch to the next."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.sink: Sink = Console()
        self.heap = Heap(memory)
        self.lock = threading.Lock()  # held while answering hostcalls
        self.turns: set[object] = set()  # one for each thread that is in a kernel which uses services
        self.spare_printf: list[PrintfBuffer] = []
        self.spare_hostcall: list[Hostcall] = []

    def let_turns_end(self) -> None:
        """A turn knows only the memory that was mapped when it began, so it must not meet a newer address."""
        earlier = self.turns.copy()
        while earlier & self.turns:
            time.sleep(1e-4)


class Session:
    """Lasts from a dispatch's start to its end, so queued dispatches hold no buffers."""

    def __init__(self, services: Services, plan: Plan, arguments: Arguments, outcome: Outcome) -> None:
        self._services = services
        self._plan = plan
        self._outcome = outcome
        self._printf: PrintfBuffer | None = None
        self.hostcall: Hostcall | None = None
        self._grid: Mapping | None = None
        for kind, offset in plan.service_slots.items():
            if offset + 8 <= len(arguments.block):
                struct.pack_into("<Q", arguments.block, offset, self._provide(kind).start)

    def _provide(self, kind: str) -> Mapping:
        services, geometry = self._services, self._plan.geometry
        if kind == _PRINTF:
            spare = services.spare_printf
            self._printf = spare.pop() if spare else PrintfBuffer(services.memory)
            return self._printf.mapping
        if kind == _HEAP:
            return services.heap.state
        groups = prod(geometry.layout.cluster)
        if kind == GRID:
            # The race checks must see the barrier, since it orders the kernel's own accesses.
            self._grid = blocks.allocate(
                services.memory, _GRID_INFO.size, "the grid's barrier", internal=False
            )
            _GRID_INFO.pack_into(self._grid.contents(), 0, geometry.clusters * groups)
            return self._grid
        clusters = min(geometry.clusters, geometry.resident + _SPARE_CLUSTERS * self._plan.threads)
        waves = clusters * groups * geometry.layout.waves
        while services.spare_hostcall and services.spare_hostcall[-1].packets <= waves:
            services.memory.remove(services.spare_hostcall.pop().mapping)
        self.hostcall = (
            services.spare_hostcall.pop() if services.spare_hostcall else Hostcall(services.memory, waves)
        )
        return self.hostcall.mapping

    @cached_property
    def _transcript(self) -> Transcript:
        return Transcript(self._services.sink, self._outcome.output)

    @cached_property
    def _messages(self) -> Messages:
        return Messages(self._transcript)

    @contextmanager
    def in_kernel(self) -> Iterator[None]:
        """Around each run of native code, and around taking the table of mappings for it."""
        turn = object()
        self._services.turns.add(turn)
        try:
            yield
        finally:
            self._services.turns.discard(turn)

    @property
    def has_calls(self) -> bool:
        """Whether a wave waits for the host to answer."""
        return self.hostcall is not None and self.hostcall.pending

    def answer_calls(self) -> None:
        assert self.hostcall
        with self._services.lock:
            self._answer(self.hostcall)

    def _answer(self, buffer: Hostcall) -> None:
        packets, allocated = buffer.take(), False
        try:
            for packet in packets:
                service, lanes, words = buffer.request(packet)
                if service == hostcall.PRINTF:
                    self._messages.add(lanes, words)
                elif service == hostcall.DEVICE_MEMORY:
                    requests = words[lanes, :2].tolist()
                    words[lanes, 0] = [self._memory_request(*request) for request in requests]
                    allocated |= not all(address for address, _ in requests)
                else:
                    raise UnsupportedError(
                        f"{self._plan.kernel.name} asks for hostcall service {service}; only "
                        "printf and device memory are provided, not host function calls or AddressSanitizer"
                    )
        finally:
            self._transcript.flush()
        if allocated:
            self._services.let_turns_end()
        buffer.release(packets)

    def _memory_request(self, address: int, size: int) -> int:
        if not address:
            return self._services.heap.allocate(size)
        if not self._services.heap.free(address):
            plan = self._plan
            finding = MEMORY_INVALID_FREE.finding(
                f"free of {address:#x}, which device code did not allocate, or has freed already",
                "free each pointer once, exactly as malloc or new returned it",
                file=plan.executable.file,
                target=plan.kernel.target.id,
                kernel=plan.kernel.name,
                details={"address": address},
            )
            raise KernelError([finding])
        return 0

    def end(self, error: Error | None) -> Error | None:
        """Prints what is left, however the dispatch ended, and gives its error. No thread may be in it."""
        services = self._services
        try:
            if self.has_calls:
                self.answer_calls()
        except Error as refusal:
            error = error or refusal
        if self._printf and self._printf.used:
            error = self._print(self._printf, error)
        if isinstance(error, KernelError) and (failed := self._transcript.assertions):
            error = KernelError(assertions.explain(finding, failed) for finding in error.findings)
        if self._printf and self._printf.clear():
            services.spare_printf.append(self._printf)
        elif self._printf:
            services.memory.remove(self._printf.mapping)
        if self.hostcall and not error:
            services.spare_hostcall.append(self.hostcall)
        elif self.hostcall:  # stopped waves still hold packets
            services.memory.remove(self.hostcall.mapping)
        if self._grid:
            services.memory.remove(self._grid)
        return error

    def _print(self, buffer: PrintfBuffer, error: Error | None) -> Error | None:
        try:
            try:
                buffer.print(
                    self._plan.executable.code.metadata.printf, self._transcript, stopped=bool(error)
                )
            finally:
                self._transcript.flush()
        except Error as refusal:
            overflowed = buffer.used > buffer.mapping.size - 8  # which is what the kernel faulted on
            return refusal if overflowed else error or refusal
        return error
