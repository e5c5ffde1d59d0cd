"""One AQL queue: an amd_queue_t and its packets, both of which the program writes itself."""

import ctypes
import struct
import time
from collections import deque
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wavetank.engine import packets
from wavetank.findings import RULES, Error, KernelError, UnsupportedError
from wavetank.machine import abi
from wavetank.machine.job import Job
from wavetank.machine.queues import Stream
from wavetank.machine.scheduler import CANCELLED
from wavetank.rules.launch import LAUNCH_PACKET_INVALID
from wavetank.rules.memory import MEMORY_ACCESS_NOT_ALLOWED, MEMORY_READ_ONLY
from wavetank.runtime import linux
from wavetank.runtime.call import Call
from wavetank.runtime.client.sites import Site
from wavetank.runtime.hsa.base import Code
from wavetank.runtime.hsa.signal_store import DOORBELL, Signal, holds
from wavetank.runtime.memory import arena
from wavetank.runtime.session import Origin
from wavetank.sanitizers.kernargs import UNWRITTEN

if TYPE_CHECKING:
    from wavetank.api.kernel import Kernel
    from wavetank.runtime.hsa.state import Runtime

_VENDOR, _INVALID, _DISPATCH, _BARRIER_AND, _, _BARRIER_OR = range(6)
_BARRIER_VALUE = 2  # a vendor packet's format
_PACKET = 64
_HEAD = struct.Struct("=2I2Q2IQ")  # hsa_queue_t
_WRITE, _READ, _DOORBELL = 56, 128, 2048  # offsets in the queue's page
_STREAMS = 4  # dispatches of one queue that can overlap


class _Running(NamedTuple):
    job: Job
    stream: Stream
    signal: Signal | None
    start: int


def _refusal(message: str, help: str) -> KernelError:
    return KernelError([LAUNCH_PACKET_INVALID.finding(message, help)])


def _status(error: Error) -> Code:
    """What the queue's callback is told."""
    for finding in error.findings if isinstance(error, KernelError) else ():
        if finding.rule == LAUNCH_PACKET_INVALID.id:
            return Code.INVALID_PACKET_FORMAT
        said = [*RULES[finding.rule].statuses, *(finding.hardware or "").replace(",", " ").split()]
        if code := next(filter(None, (Code.named(name) for name in said if name.startswith("HSA_"))), None):
            return code
        if "memory access fault" in (finding.hardware or "").lower():
            return Code.MEMORY_FAULT
    return Code.EXCEPTION


class Ring:
    def __init__(self, state: "Runtime", agent: int, size: int, kind: int, callback: tuple[int, int]) -> None:
        self.agent, self.device, self.active = agent, state.devices[agent], True
        self._state, self._size, self._callback = state, size, callback
        page, slots = (state.session.arena.allocate(length) for length in (linux.PAGE, size * _PACKET))
        self._blocks = page, slots  # a call that is under way may still look at them
        self.address, self._slots = page.address, slots.view()
        self._write, self._read = (ctypes.c_uint64.from_address(page.address + at) for at in (_WRITE, _READ))
        self._bell = ctypes.c_int64.from_address(page.address + _DOORBELL)
        self._bell.value = self._heard = -1
        self.doorbell = state.processor.signals.create(page.address + _DOORBELL, DOORBELL)
        self.doorbell.queue = page.address
        self._streams = [self.device.engine.scheduler.stream(alone=True)]
        self.number = self._streams[0].queue.number - self.device.hw_queues
        contents = abi.queue()
        _HEAD.pack_into(contents, 0, kind, 1, slots.address, self.doorbell.handle, size, 0, self.number)
        page.view()[: len(contents)] = contents
        self._slots[::_PACKET] = bytes([_INVALID]) * size
        state.map(page, "the queue")
        state.map(slots, "the queue's packets")
        self._next = self._end = self._turn = 0
        self._sites: deque[tuple[int, Site]] = deque(maxlen=size)
        self._failed = False
        self.running: list[_Running] = []

    def close(self) -> None:
        self._state.processor.signals.destroy(self.doorbell.handle)
        for block in self._blocks:
            self._state.unmap(block.address)

    def ring(self, index: int, site: Site | None = None) -> None:
        self._end = max(self._end, index + 1, self._write.value)
        if site:
            self._sites.append((index, site))

    @property
    def hindrance(self) -> str | None:
        """Why it has stopped, if it has work."""
        index, data = self._next, self._packet()
        if index >= max(self._end, self._write.value):
            if data is None:
                return None
            return f"packet {index} of queue {self.number} is written, but the write index was not advanced"
        if not self.active:
            return f"queue {self.number} is inactive"
        if index >= self._end:
            return f"the doorbell of queue {self.number} has not been rung for packet {index}"
        if data is None:
            return f"the header of packet {index} of queue {self.number} has not been written"
        return f"packet {index} of queue {self.number} is a barrier whose signals have not arrived"

    def _packet(self) -> bytes | None:
        slot = self._slots[self._next % self._size * _PACKET :][:_PACKET]
        # The header is written last, so it is read first. All zeros is a packet that is being cleared.
        header = slot.cast("I")[0]
        return None if not header or header & 0xFF == _INVALID else bytes(slot)

    def advance(self) -> bool:
        """Retires what has finished and starts what can. Says whether anything did either."""
        before = self._next, len(self.running)
        for dispatch in [dispatch for dispatch in self.running if dispatch.job.done]:
            if dispatch.job.error and dispatch.job.error is not CANCELLED:
                self._fail(dispatch.job.error, dispatch.signal)
            elif dispatch.signal and not dispatch.job.error:
                self.device.engine.scheduler.host_saw(dispatch.stream)
                dispatch.signal.complete(dispatch.start)
            self.running.remove(dispatch)
        if (index := self._bell.value) != self._heard:  # a kernel, or the program, wrote the word itself
            self.ring(index)
            self._heard = index
        while self.active and self._next < self._end and (data := self._packet()) and self._start(data):
            self._slots[self._next % self._size * _PACKET] = _INVALID
            self._next += 1
            self._read.value = self._next
        return before != (self._next, len(self.running))

    def can_advance(self) -> bool:
        if self._bell.value != self._heard or any(dispatch.job.done for dispatch in self.running[:]):
            return True
        if not (
            self.active and self._next < self._end and (data := self._packet()) and self._may_start(data)
        ):
            return False
        try:
            return self._failed or data[0] == _DISPATCH or self._passes(data)
        except Error:
            return True

    def _may_start(self, data: bytes) -> bool:
        """Without the barrier bit it may overlap, but does only when those before it seem to wait for it."""
        if data[1] & 1 or self._failed or not self.running:
            return not self.running
        waiting = {task.job for task in list(self.device.engine.scheduler.residents.waiting)}
        return all(dispatch.job in waiting for dispatch in self.running[:])

    def _start(self, data: bytes) -> bool:
        kind, ordered = data[0], data[1] & 1
        if not self._may_start(data):
            return False
        while len(self._sites) > 1 and self._sites[0][0] < self._next:
            self._sites.popleft()
        site = self._sites[0][1] if self._sites else Site("a write to the doorbell", [])
        handle = int.from_bytes(data[56:], "little")
        signal = self._state.processor.signals.live.get(handle)
        if ordered or kind != _DISPATCH:
            for stream in self._streams:
                self.device.engine.scheduler.host_saw(stream)
        try:
            if not self._failed:  # later packets are dropped, but completed, so that the program can end
                self._signal(handle, "completion signal")
                if kind == _DISPATCH:
                    self._dispatch(data, signal, site)
                    return True
                if not self._passes(data):
                    return False
        except Exception as cause:  # even a bug of ours must not leave the program waiting
            error = cause if isinstance(cause, Error) else UnsupportedError(f"a bug in wavetank: {cause!r}")
            self._state.session.report_error(error, site)
            self._fail(error, signal)
            return True
        if signal:
            signal.complete(time.monotonic_ns())
        return True

    def _signal(self, handle: int, role: str) -> Signal | None:
        signal = self._state.processor.signals.live.get(handle)
        if handle and signal is None:
            message = f"the {role} of packet {self._next}, {handle:#x}, is not a live signal"
            raise _refusal(message, "clear the fields that are not used, and destroy signals only afterwards")
        return signal

    def _passes(self, data: bytes) -> bool:
        if data[0] in (_BARRIER_AND, _BARRIER_OR):
            signals = [self._signal(each, "dependency") for each in struct.unpack_from("=5Q", data, 8)]
            arrived = [not signal.watch() for signal in signals if signal]
            return all(arrived) if data[0] == _BARRIER_AND else any(arrived)
        if (data[0], data[2]) == (_VENDOR, _BARRIER_VALUE):
            handle, value, mask, condition = struct.unpack_from("=Q2qI", data, 8)
            signal = self._signal(handle, "signal")
            return not signal or holds(signal.watch() & mask, condition, value)
        if data[0] == _VENDOR and data[2]:
            raise UnsupportedError(f"vendor packets of format {data[2]} are not supported")
        message = f"packet {self._next} has the type {data[0]}, which a GPU's queue does not take"
        raise _refusal(message, "put HSA_PACKET_TYPE_KERNEL_DISPATCH in the low byte of the header")

    def _kernel(self, address: int) -> "Kernel":
        kernels = self._state.kernels
        if (kernel := kernels.get(address)) and kernel.engine is self.device.engine:
            return kernel
        what = "was loaded for another agent" if kernel else "is not a kernel of a frozen executable"
        for other in kernels.values():
            if other.loaded.executable.base + other.info.entry == address:
                what = f"is the code of {other.name}, not its descriptor"
        cure = "use HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT of the .kd symbol, after hsa_executable_freeze"
        raise _refusal(f"the packet's kernel_object, {address:#x}, {what}", cure)

    def _dispatch(self, data: bytes, signal: Signal | None, site: Site) -> None:
        kernel, scheduler = (
            self._kernel(packets.Packet.read(data).kernel_object),
            self.device.engine.scheduler,
        )
        job = packets.job_of(kernel.engine, kernel.loaded, data, self.address)
        job.origin = Origin(site, f"queue {self.number}")
        if kernel.loaded.strict:
            self._review_pointers(kernel, job)
        # Dispatches that nothing orders get different streams, so that checks="all" sees their races.
        if not data[1] & 1:
            self._turn = (self._turn + 1) % max(_STREAMS, len(self._streams))
        while self._turn < len(self._streams) and self._streams[self._turn].unfinished:
            self._turn += 1
        if self._turn >= len(self._streams):
            self._turn = len(self._streams)
            self._streams.append(scheduler.stream(alone=True))
        self.running.append(_Running(job, self._streams[self._turn], signal, time.monotonic_ns()))
        scheduler.submit(self._streams[self._turn], job, background=False)  # the processor sees to that

    def _review_pointers(self, kernel: "Kernel", job: Job) -> None:
        state, block = self._state, job.arguments.block
        own = state.buffers.find(job.kernarg.start)
        slots = (a.offset for a in kernel.info.arguments if a.kind == "global_buffer")
        given = (state.buffers.find(int.from_bytes(block[at : at + 8], "little")) for at in slots)
        for buffer in dict.fromkeys(filter(None, (own, *given))):
            if buffer.patterned and buffer is not own:  # it is data after all, so it gets hardware's zeros
                buffer.patterned = False
                words = np.frombuffer(arena.view(buffer.host, buffer.size & ~3), np.uint32)
                words[words == int.from_bytes(UNWRITTEN, "little")] = 0
            if self.agent not in buffer.agents:
                finding = MEMORY_ACCESS_NOT_ALLOWED.finding(
                    f"the kernel is given {buffer.name}, which its agent has not been allowed to access",
                    "call hsa_amd_agents_allow_access for it",
                    target=kernel.info.target.id,
                    kernel=kernel.name,
                    details={"memory": [buffer.name]},
                )
                job.report([finding])

    def _fault_event(self, error: Error) -> bytes:
        """An hsa_amd_event_t, for a memory fault."""
        for finding in error.findings if isinstance(error, KernelError) else ():
            if "nearest" in finding.details:
                reason = 2 if finding.rule == MEMORY_READ_ONLY.id else 1
                return struct.pack("=8x2QI4x", self.agent, finding.details["address"], reason)
        return b""

    def _fail(self, error: Error, signal: Signal | None) -> None:
        """The signal waits for the callback, which usually ends the program."""
        first, self._failed = not self._failed, True
        (function, data), processor = self._callback, self._state.processor
        event = self._fault_event(error) if first else b""
        handlers = self._state.event_handlers[:] if event else []

        def tell(call: Call | None) -> None:
            for handler, argument in handlers:
                assert call
                call.invoke(handler, call.session.constant(event), argument)
            if call and function:
                call.invoke(function, _status(error), self.address, data)
            if signal:
                signal.complete(time.monotonic_ns())
            if call:
                processor.advance(changed=True)

        if (function or handlers) and first:
            self._state.session.errands.put(tell)
        else:
            tell(None)
