"""Learns which device memory the host has touched, since the sanitizers do not see the host's writes.

A page enters a process's page tables when that process first touches it, by an instruction or by a system
call, and /proc/PID/pagemap shows those tables. Kernels and copies run in the server, so they add none to the
client's. Nothing is protected and no signal is used, so the program cannot tell that it is watched.

Looking costs time, so a launch looks only at the newest blocks, and only if the client has had a page fault.
The rest are looked at before an uninitialised value is reported.
"""

import os
import threading
from collections.abc import Callable
from weakref import ref

from wavetank.runtime.client.process import Process
from wavetank.runtime.memory.arena import Block
from wavetank.runtime.reports.reporting import Reporter

_NEWEST = 128  # blocks
_LARGE = 1 << 28  # bytes; the page tables of a larger block are too long to read for each launch


class Touches:
    def __init__(self, client: Process, define: Callable[[int], object], reporter: Reporter) -> None:
        """`define` is given a block's address, once, when all of it must count as initialised."""
        self._client = client
        self._define = define
        self._reporter = reporter
        self._untouched: list[ref[Block]] = []  # oldest first
        self._faults = 0
        self._lock = threading.Lock()

    def watch(self, block: Block) -> None:
        with self._lock:
            self._untouched.append(ref(block))

    def before_launch(self) -> None:
        with self._lock:
            if self._untouched and (faults := self._client.page_faults()) != self._faults:
                self._faults = faults
                self._define_touched(_NEWEST, _LARGE)

    def misled_kernels(self) -> bool:
        """Whether kernels may have taken the host's values for uninitialised ones.

        They may also have copied those anywhere, so then all memory counts as initialised from here on.
        """
        server = Process(os.getpid())
        with self._lock:
            late = self._define_touched(len(self._untouched), None)
            if not any(server.has_touched(block.address, block.size) for block in late):
                return False
            for block in self._take(len(self._untouched)):
                self._define(block.address)
            return True

    def _take(self, count: int) -> list[Block]:
        """Removes the newest that are not yet freed, and gives them oldest first."""
        blocks: list[Block] = []
        while self._untouched and len(blocks) < count:
            reference = self._untouched.pop()
            if block := reference():
                blocks.append(block)
        return blocks[::-1]

    def _define_touched(self, count: int, largest: int | None) -> list[Block]:
        """Looks at the newest `count` blocks, but for those above a size. Gives the ones that it defined."""
        touched = []
        for block in self._take(count):
            if (largest is None or block.size <= largest) and self._is_touched(block):
                self._define(block.address)
                touched.append(block)
            else:
                self._untouched.append(ref(block))
        return touched

    def _is_touched(self, block: Block) -> bool:
        touched = self._client.has_touched(block.address, block.size)
        if touched is None and self._client.program:  # of a client that has gone, what was last seen stands
            self._reporter.say(
                "this system hides /proc/PID/pagemap, so device memory counts as initialised", unanalysed=True
            )
            return True
        return bool(touched)
