"""Whether anything outside a device could still end the wait of its kernels."""

import time
from collections.abc import Collection, Mapping

from wavetank.api.device import Device
from wavetank.machine.scheduler import Scheduler
from wavetank.runtime.process import Process

_QUIET = 0.1  # seconds that every thread must be seen waiting; they cannot all be looked at in one instant


class Waiting:
    def __init__(self, process: Process, blocked: set[int], devices: Mapping[int, Device]) -> None:
        """`blocked` has the program's threads that wait for us."""
        self._process = process
        self._blocked = blocked
        self._devices = devices
        self._last_active = 0.0
        self.shares_memory = False  # with other processes, which can then end a wait at any time

    def attach(self, device: Device) -> None:
        scheduler = device._scheduler
        scheduler.host_may_act = self._may_act
        scheduler.peers = lambda _polled: self._busy_besides(scheduler)

    def _busy_besides(self, own: Scheduler) -> list[Scheduler]:
        """Any of them can matter, since a stream of this device may wait for an event of theirs."""
        schedulers = [device._scheduler for device in list(self._devices.values())]
        return [scheduler for scheduler in schedulers if scheduler is not own and scheduler.active]

    def _may_act(self, _waiting: Collection[int]) -> bool:
        if self.shares_memory or not self._blocked or self._process.has_active_thread(self._blocked):
            self._last_active = time.monotonic()
        return time.monotonic() - self._last_active < _QUIET
