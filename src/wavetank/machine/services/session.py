"""The services of one device, and their use by one dispatch."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import Structure, c_uint8, c_uint32, sizeof
from functools import cached_property
from math import prod

from wavetank.findings import Error, KernelError, UnsupportedError
from wavetank.machine.abi import POINTER_SIZE
from wavetank.machine.arguments import Arguments, Outcome
from wavetank.machine.memory import Mapping, Memory
from wavetank.machine.plan import Plan
from wavetank.machine.services import assertions, blocks
from wavetank.machine.services.heap import Heap
from wavetank.machine.services.hostcall import Hostcall, Messages, Service
from wavetank.machine.services.printf_buffer import PrintfBuffer
from wavetank.machine.services.transcript import Console, Sink, Transcript
from wavetank.objects import Kernel
from wavetank.rules.memory import MEMORY_INVALID_FREE

_PRINTF = "hidden_printf_buffer"
_HOSTCALL = "hidden_hostcall_buffer"
_HEAP = "hidden_heap_v1"
GRID = "hidden_multigrid_sync_arg"
_TURN_POLL = 1e-4  # seconds
_SPARE_CLUSTERS = 64  # for each thread: the scheduler may pass the device's limit to start what it overtook


class _GridInfo(Structure):
    """ockl's mg_info."""

    _fields_ = (
        ("_for_several_grids", c_uint8 * 32),
        ("barrier", c_uint32 * 2),  # it starts as zeros
        ("num_wg", c_uint32),
        ("_padding", c_uint32),
    )


def slots_of(kernel: Kernel, cooperative: bool) -> dict[str, int]:
    """The kernarg offsets of the hidden arguments that point to services."""
    kinds = {_PRINTF, _HOSTCALL, _HEAP}
    if cooperative:
        kinds.add(GRID)
    return {a.kind: a.offset for a in kernel.arguments if a.kind in kinds and a.size == POINTER_SIZE}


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
            time.sleep(_TURN_POLL)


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
            if offset + POINTER_SIZE <= len(arguments.block):
                pointer = self._provide(kind).start.to_bytes(POINTER_SIZE, "little")
                arguments.block[offset : offset + POINTER_SIZE] = pointer

    def _provide(self, kind: str) -> Mapping:
        """What a hidden argument points to."""
        if kind == _PRINTF:
            return self._provide_printf()
        if kind == _HOSTCALL:
            return self._provide_hostcall()
        if kind == GRID:
            return self._provide_grid()
        return self._services.heap.state

    def _provide_printf(self) -> Mapping:
        spare = self._services.spare_printf
        self._printf = spare.pop() if spare else PrintfBuffer(self._services.memory)
        return self._printf.mapping

    def _provide_hostcall(self) -> Mapping:
        """A buffer with a packet for each wave that can be resident."""
        geometry = self._plan.geometry
        memory = self._services.memory
        spare = self._services.spare_hostcall
        clusters = min(geometry.clusters, geometry.resident + _SPARE_CLUSTERS * self._plan.threads)
        waves = clusters * prod(geometry.layout.cluster) * geometry.layout.waves
        while spare and spare[-1].packets <= waves:
            memory.remove(spare.pop().mapping)
        self.hostcall = spare.pop() if spare else Hostcall(memory, waves)
        return self.hostcall.mapping

    def _provide_grid(self) -> Mapping:
        geometry = self._plan.geometry
        # The race checks must see the barrier, since it orders the kernel's own accesses.
        self._grid = blocks.allocate(
            self._services.memory, sizeof(_GridInfo), "the grid's barrier", internal=False
        )
        info = _GridInfo.from_buffer(self._grid.contents())
        info.num_wg = geometry.clusters * prod(geometry.layout.cluster)
        return self._grid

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
        packets = buffer.take()
        allocated = False
        try:
            for packet in packets:
                service, lanes, words = buffer.request(packet)
                if service == Service.PRINTF:
                    self._messages.add(lanes, words)
                elif service == Service.DEVICE_MEMORY:
                    requests = words[lanes, :2].tolist()
                    words[lanes, 0] = [self._memory_request(*request) for request in requests]
                    allocated |= any(not address for address, _ in requests)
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
        """Frees `address`, or if that is null allocates."""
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
        try:
            if self.has_calls:
                self.answer_calls()
        except Error as refusal:
            error = error or refusal
        if self._printf and self._printf.used:
            error = self._print(self._printf, error)
        if isinstance(error, KernelError) and (failed := self._transcript.assertions):
            error = KernelError(assertions.explain(finding, failed) for finding in error.findings)
        self._give_back(stopped=bool(error))
        return error

    def _give_back(self, *, stopped: bool) -> None:
        """Keeps the buffers that another dispatch can use, and unmaps the rest."""
        services = self._services
        if self._printf and self._printf.clear():
            services.spare_printf.append(self._printf)
        elif self._printf:
            services.memory.remove(self._printf.mapping)
        if self.hostcall and not stopped:
            services.spare_hostcall.append(self.hostcall)
        elif self.hostcall:  # stopped waves still hold packets
            services.memory.remove(self.hostcall.mapping)
        if self._grid:
            services.memory.remove(self._grid)

    def _print(self, buffer: PrintfBuffer, error: Error | None) -> Error | None:
        try:
            try:
                buffer.print(
                    self._plan.executable.code.metadata.printf, self._transcript, stopped=bool(error)
                )
            finally:
                self._transcript.flush()
        except Error as refusal:
            # An overflow is what the kernel faulted on, so it is the better explanation.
            return refusal if buffer.has_overflowed else error or refusal
        return error
