"""Whether anything outside a device could still end the wait of its kernels."""

import time
from collections.abc import Collection, Mapping

from wavetank.api.device import Device
from wavetank.runtime.process import Process

_QUIET = 0.1  # seconds that every thread must be seen waiting; they cannot all be looked at in one instant


class Waiting:
    def __init__(self, process: Process, blocked: set[int], devices: Mapping[int, Device]) -> None:
        """`blocked` has the program's threads that wait for us."""
        self._process = process
        self._blocked = blocked
        self._devices = devices
        self._last_active = 0.0

    def attach(self, device: Device) -> None:
        device._scheduler.host_may_act = lambda waiting: self._may_act(device, waiting)

    def _may_act(self, device: Device, _waiting: Collection[int]) -> bool:
        others = [other._scheduler for other in list(self._devices.values()) if other is not device]
        if (
            not self._blocked
            or any(other._working or (other.active and not other.waiting) for other in others)
            or self._process.has_active_thread(self._blocked)
        ):
            self._last_active = time.monotonic()
        return time.monotonic() - self._last_active < _QUIET
