"""Whether anything outside a device could still end the wait of its kernels."""

import time
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from wavetank.api.device import Device
from wavetank.machine import memory
from wavetank.machine.deadlock import Watch
from wavetank.runtime.client.process import Process

_QUIET = 0.1  # seconds that every thread must be seen waiting; they cannot all be looked at in one instant


class Waiting:
    def __init__(self, process: Process, blocked: set[int], devices: Mapping[int, Device]) -> None:
        """`blocked` has the program's threads that wait for us."""
        self._process = process
        self._blocked = blocked
        self._devices = devices
        self._last_active = 0.0
        # Each tells whether a part of the runtime is about to do something, such as start a packet.
        self.agents: list[Callable[[], bool]] = []
        self.shares_memory = False  # with other processes, which can then end a wait at any time

    def busy_devices(self) -> list[Watch]:
        schedulers = [device.engine.scheduler for device in list(self._devices.values())]
        return [scheduler.dispatcher.watch for scheduler in schedulers if scheduler.residents.active]

    def host_may_act(self) -> bool:
        if any(has_work() for has_work in self.agents):
            return True
        if self.shares_memory or not self._blocked or self._process.has_active_thread(self._blocked):
            self._last_active = time.monotonic()
        return time.monotonic() - self._last_active < _QUIET


class Program(NamedTuple):
    """What is outside one of a program's devices."""

    waiting: Waiting
    own: Watch

    def host_may_act(self) -> bool:
        return self.waiting.host_may_act()

    def is_shared(self, polled: Collection[memory.Mapping]) -> bool:
        return False  # `shares_memory` says so in advance

    def peers(self, polled: Collection[memory.Mapping]) -> list[Watch]:
        """Any of them can matter, since a stream of this device may wait for an event of theirs."""
        return [device for device in self.waiting.busy_devices() if device is not self.own]
