"""Memory that kernels allocate for themselves. It lasts until they free it, across dispatches."""

import itertools

from wavetank.findings import InputError
from wavetank.machine.memory import Mapping, Memory
from wavetank.machine.services import blocks

_STATE = 1 << 17  # bytes that ockl's allocator keeps its records in; they start as zeros
_STATE_NAME = "the device heap's own records"
_SLAB = 1 << 21  # it finds a small block's slab by rounding the address down to this


class Heap:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._live: dict[int, Mapping] = {}
        self._state: Mapping | None = None
        self._numbers = itertools.count(1)

    @property
    def state(self) -> Mapping:
        if self._state is None:
            self._state = blocks.allocate(self._memory, _STATE, _STATE_NAME)
        return self._state

    def allocate(self, size: int) -> int:
        """Null if there is no room."""
        name = f"device allocation {next(self._numbers)}"
        try:
            slab = size == _SLAB  # which holds ockl's own records beside the small blocks
            mapping = blocks.allocate(
                self._memory, size, name, _SLAB if slab else 1, internal=slab, fresh=not slab
            )
        except InputError:
            return 0
        self._live[mapping.start] = mapping
        return mapping.start

    @property
    def mappings(self) -> list[Mapping]:
        """Its blocks, and its records if anything has asked for them."""
        mappings = list(self._live.values())
        if self._state:
            mappings.append(self._state)
        return mappings

    def adopt(self, mapping: Mapping) -> None:
        """Takes on one of another heap's `mappings`."""
        if mapping.name == _STATE_NAME:
            self._state = mapping
        else:
            self._live[mapping.start] = mapping

    def free(self, address: int) -> bool:
        if mapping := self._live.pop(address, None):
            self._memory.remove(mapping)
        return mapping is not None
