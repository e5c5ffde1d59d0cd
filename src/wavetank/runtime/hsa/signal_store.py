"""Signals, as amd_signal_t in memory that the program, the devices and the server share."""

import ctypes
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from wavetank.jit.routines.library import Body, Signature, address_of, generates
from wavetank.lanes import I64, Value
from wavetank.runtime.hsa.base import Code, look_up
from wavetank.semantics.wave import Routine

if TYPE_CHECKING:
    from wavetank.runtime.hsa.state import Runtime

USER, DOORBELL = 1, -1
_SIZE, _SLAB = 64, 1 << 16


@dataclass(frozen=True)
class _Add(Routine):
    """Takes the address of a 64-bit word in place of a wave's."""


@generates(_Add)
def _add(f: Body, _: _Add, amount: Value) -> None:
    f.instruction(f"atomicrmw add {f.typed(f.wave.place)}, {f.typed(amount)} seq_cst", I64)
    f.leave()


@cache
def _atomic_add() -> Callable[[int, int], int]:
    prototype = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_int64)
    return prototype(address_of(Signature(_Add(), 64, (I64,))))


def holds(value: int, condition: int, other: int) -> bool:
    """`condition` is an hsa_signal_condition_t."""
    return (value == other, value != other, value < other, value >= other)[condition & 3]


class Signal(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int64),
        ("value", ctypes.c_int64),  # for a doorbell, the address of its word
        ("mailbox", ctypes.c_uint64),
        ("event", ctypes.c_uint32),
        ("watched", ctypes.c_uint32),  # the client then tells us of its changes
        ("start", ctypes.c_uint64),
        ("end", ctypes.c_uint64),
        ("queue", ctypes.c_uint64),
    )

    @property
    def handle(self) -> int:
        return ctypes.addressof(self)

    def watch(self) -> int:
        self.watched = True
        return int(self.value)

    def complete(self, start: int) -> None:
        self.start, self.end = start, time.monotonic_ns()
        _atomic_add()(self.handle + Signal.value.offset, -1)


class Signals:
    def __init__(self, state: "Runtime") -> None:
        self._state = state
        self.live: dict[int, Signal] = {}
        self._free: deque[int] = deque()  # oldest first, so that a stale handle stays invalid for long

    def create(self, value: int, kind: int = USER) -> Signal:
        if not self._free:
            slab = self._state.session.arena.allocate(_SLAB)
            self._state.map(slab, "the signals")
            self._free.extend(range(slab.address, slab.address + _SLAB, _SIZE))
        handle = self._free.popleft()
        ctypes.memset(handle, 0, _SIZE)
        signal = self.live[handle] = Signal.from_address(handle)
        signal.kind, signal.value = kind, value
        return signal

    def get(self, handle: int) -> Signal:
        return look_up(self.live, handle, Code.INVALID_SIGNAL)

    def destroy(self, handle: int) -> None:
        self.get(handle).kind = 0
        del self.live[handle]
        self._free.append(handle)
