"""What one process has made since hsa_init."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from wavetank.api.device import Device
from wavetank.api.kernel import Kernel
from wavetank.machine.memory import Mapping
from wavetank.runtime.call import Call
from wavetank.runtime.hsa.base import CPU, Code, require
from wavetank.runtime.hsa.processor import Processor
from wavetank.runtime.linux import PAGE
from wavetank.runtime.memory.arena import Block
from wavetank.runtime.memory.extents import Extents
from wavetank.runtime.session import Session

if TYPE_CHECKING:
    from wavetank.runtime.hsa.executables import Program, Reader, Symbol
    from wavetank.runtime.hsa.memory import Buffer


class Runtime:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.users = 0  # calls of hsa_init, less those of hsa_shut_down
        self.give_up = 0  # a function of the client's that ends it
        self.devices = {CPU + 1 + n: session.device(n) for n in range(session.settings.devices)}
        self.handles: Iterator[int] = itertools.count(0x10_0000, 0x10)
        self.buffers: Extents[Buffer] = Extents()
        self.used: Counter[int] = Counter()  # bytes, by agent
        self.readers: dict[int, Reader] = {}
        self.programs: dict[int, Program] = {}
        self.symbols: dict[int, Symbol] = {}
        self.kernels: dict[int, Kernel] = {}  # by the address of the descriptor
        self.groups: dict[int, tuple[int, ...]] = {}  # of signals
        self.event_handlers: list[tuple[int, int]] = []  # each a function and its data
        self.processor = Processor(self)
        session.on_touch.append(self._touched)

    def agent(self, handle: int) -> Device | None:
        """None for the CPU."""
        require(handle == CPU or handle in self.devices, otherwise=Code.INVALID_AGENT)
        return self.devices.get(handle)

    def map(self, block: Block, name: str) -> None:
        """For every device."""
        for device in self.devices.values():
            device.engine.memory.add(Mapping(block.address, block.size, block.address, True, name, block))

    def allow(self, buffer: "Buffer", agents: Iterable[int]) -> None:
        """Only these agents' kernels can reach it, besides those that could already."""
        for agent in set(agents) - buffer.agents:
            buffer.agents.add(agent)
            if device := self.devices.get(agent):
                place = buffer.start, buffer.size, buffer.host
                device.engine.memory.add(Mapping(*place, True, buffer.name, buffer.owner, buffer.fresh))

    def unmap(self, start: int) -> None:
        for device in self.devices.values():
            if mapping := device.engine.memory.at(start):
                device.engine.memory.remove(mapping)

    def mapping(self, address: int) -> Mapping | None:
        return next(
            filter(None, (device.engine.memory.at(address) for device in self.devices.values())), None
        )

    def define(self, address: int, size: int) -> None:
        for device in self.devices.values():
            device.engine.memory.define(address, size)

    def _touched(self, address: int) -> None:
        """The host may now write any of it unseen."""
        if buffer := self.buffers.find(address - address % PAGE):
            self.define(buffer.start, buffer.size)


def runtime(call: Call) -> Runtime:
    found: Runtime | None = call.session.states.get(Runtime)
    require(found and found.users, otherwise=Code.NOT_INITIALIZED)
    assert found
    return found
