"""Words of state in each wave, as many as a probe turns out to need."""

from collections.abc import Hashable
from ctypes import Structure, c_uint32
from functools import cached_property
from typing import NamedTuple

from wavetank.findings import RULES, Finding
from wavetank.lanes import Value
from wavetank.semantics.state import State
from wavetank.semantics.wave import Fault, Wave


class Slots:
    """`slots[key]` is the same slot for the same key."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def __getitem__(self, key: Hashable) -> "Slot":
        assert key in self._numbers or "state" not in vars(self), "the state has been declared"
        return Slot(self, self._numbers.setdefault(key, len(self._numbers)))

    def __contains__(self, key: Hashable) -> bool:
        return key in self._numbers

    @cached_property
    def state(self) -> State:
        """Ask for it once every slot has been handed out."""

        class Words(Structure):
            _fields_ = [("words", c_uint32 * len(self._numbers))]

        return State(Words, for_routines=False)


class Slot(NamedTuple):
    slots: Slots
    number: int

    def read(self, wave: Wave) -> Value:
        return wave.state(self.slots.state.field("words", self.number))

    def write(self, wave: Wave, value: Value) -> None:
        wave.set_state(self.slots.state.field("words", self.number), value)


def fault_of(finding: Finding) -> Fault:
    return Fault(RULES[finding.rule], finding.message, finding.help, finding)
