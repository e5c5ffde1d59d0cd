"""A process's allocations, and which devices can reach each."""

import threading
from bisect import bisect_right, insort
from dataclasses import dataclass, field
from enum import Enum
from operator import attrgetter
from typing import Any

from wavetank.machine.memory import Mapping, Memory

_start = attrgetter("start")


class Kind(Enum):
    DEVICE = "device memory"
    HOST = "pinned host memory"
    MANAGED = "managed memory"
    REGISTERED = "registered host memory"
    IMPORTED = "another process's memory"
    MAPPED = "memory from hipMemMap"


@dataclass(eq=False)
class Allocation:
    kind: Kind
    start: int
    size: int
    host: int  # where this process sees it
    owner: Any
    name: str
    ordinal: int
    flags: int = 0
    writable: bool = True
    fresh: bool = False
    pool: Any = None
    guests: set[int] = field(default_factory=set)  # devices that were given access to this one alone
    advice: dict[int, int] = field(default_factory=dict)  # by hipMemRangeAttribute
    mappings: dict[Memory, Mapping] = field(default_factory=dict)

    @property
    def on_device(self) -> bool:
        return self.kind in (Kind.DEVICE, Kind.IMPORTED, Kind.MAPPED)

    def define(self) -> None:
        """Something that the sanitizers cannot see may write it."""
        for memory in list(self.mappings):
            memory.define(self.start, self.size)
        self.fresh = False


class Allocations:
    """Stream-ordered frees come from the scheduler's threads, so this has a lock of its own."""

    def __init__(self) -> None:
        self.memories: dict[int, Memory] = {}
        self.peers: set[tuple[int, int]] = set()  # the first can reach the second's memory
        self.used: dict[int, int] = {}
        self.all: list[Allocation] = []
        self._lock = threading.RLock()

    def add(self, allocation: Allocation) -> None:
        with self._lock:
            if self.find(allocation.start) is not allocation:
                insort(self.all, allocation, key=_start)
                self._count(allocation, allocation.size)
            self._update(allocation)

    def remove(self, allocation: Allocation) -> None:
        with self._lock:
            if self.find(allocation.start) is allocation:
                del self.all[bisect_right(self.all, allocation.start, key=_start) - 1]
                self._count(allocation, -allocation.size)
            while allocation.mappings:
                memory, mapping = allocation.mappings.popitem()
                memory.remove(mapping)

    def _count(self, allocation: Allocation, change: int) -> None:
        if allocation.kind is Kind.DEVICE:
            self.used[allocation.ordinal] = self.used.get(allocation.ordinal, 0) + change
        if allocation.pool:
            allocation.pool.count(change)

    def refresh(self) -> None:
        """After a change to `memories`, `peers` or any `guests`."""
        with self._lock:
            for allocation in self.all:
                self._update(allocation)

    def _update(self, each: Allocation) -> None:
        for ordinal, memory in self.memories.items():
            if each.kind is Kind.MAPPED:
                wanted = ordinal in each.guests
            else:
                own = ordinal == each.ordinal or not each.on_device
                wanted = own or ordinal in each.guests or (ordinal, each.ordinal) in self.peers
            if wanted and memory not in each.mappings:
                if ordinal != each.ordinal and each.fresh:
                    each.define()
                mapping = Mapping(
                    each.start, each.size, each.host, each.writable, each.name, each.owner, each.fresh
                )
                memory.add(mapping)
                each.mappings[memory] = mapping
            elif not wanted and memory in each.mappings:
                memory.remove(each.mappings.pop(memory))

    def find(self, address: int, size: int = 1) -> Allocation | None:
        """One that overlaps these bytes."""
        with self._lock:
            index = bisect_right(self.all, address + size - 1, key=_start) - 1
            found = self.all[index] if index >= 0 else None
        return found if found and address < found.start + found.size else None

    def loaded(self, address: int) -> tuple[int, Mapping] | None:
        """Memory that the machine itself has mapped: variables, and what kernels have allocated."""
        for ordinal, memory in list(self.memories.items()):
            if (mapping := memory.at(address)) and not self.find(address):
                return ordinal, mapping
        return None
