"""Whether anything outside a device could still end the wait of its kernels."""

import signal
import time
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from wavetank.api.device import Device
from wavetank.machine import memory
from wavetank.machine.deadlock import Watch
from wavetank.runtime.client.process import Process
from wavetank.runtime.memory.pinning import Pins

_QUIET = 0.1  # seconds that every thread must be seen waiting; they cannot all be looked at in one instant
# The signals by which a program's processes tell each other things. Test frameworks catch others.
_MESSAGES = frozenset({signal.SIGUSR1, signal.SIGUSR2, signal.SIGCHLD, *range(34, 65)})  # and real-time ones


class Waiting:
    def __init__(
        self, process: Process, blocked: set[int], devices: Mapping[int, Device], pins: Pins
    ) -> None:
        """`blocked` has the program's threads that wait for us."""
        self._process = process
        self._blocked = blocked
        self._devices = devices
        self._pins = pins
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
        if self.shares_memory or self._may_run():
            self._last_active = time.monotonic()
        return time.monotonic() - self._last_active < _QUIET

    def _may_run(self) -> bool:
        """Whether any of the program's own code runs, or could start to."""
        return not self._blocked or self._process.has_active_thread(self._blocked) or self._expects_signal()

    def _expects_signal(self) -> bool:
        """A handler counts only if something is there to send its signal."""
        process = self._process
        caught = process.caught_signals()
        if signal.SIGALRM in caught and self._pins.notices.has_alarm:
            return True
        if not caught.isdisjoint(process.timer_signals()):
            return True
        return not caught.isdisjoint(_MESSAGES) and process.has_relatives()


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
