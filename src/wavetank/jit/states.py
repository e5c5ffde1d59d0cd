"""Where the state that plugins declare is kept.

It lies just before the wave's or the dispatch's own record, the first state nearest. A state's place so
depends only on those before it, and native code reaches it at a constant offset.
"""

import ctypes
from collections.abc import Iterable
from dataclasses import dataclass

from wavetank.jit.records import Record, aligned, item_type, scalar_type
from wavetank.lanes import Type
from wavetank.rounding import round_up
from wavetank.semantics.state import Field, Scope, State

_ALIGNMENT = 8


@dataclass(frozen=True)
class States:
    declared: tuple[State, ...] = ()

    @classmethod
    def of(cls, states: Iterable[State]) -> "States":
        """Those that routines use come first, so that their places are the same in every kernel."""
        return cls(tuple(sorted(dict.fromkeys(states), key=lambda state: not state.for_routines)))

    @property
    def for_routines(self) -> "States":
        return States(tuple(state for state in self.declared if state.for_routines))

    @property
    def cleared_for_each_wave(self) -> list[State]:
        return [state for state in self.declared if state.scope is Scope.WAVE and state.cleared]

    def offset(self, wanted: State) -> int:
        """From the start of the wave's or the dispatch's record. It is negative."""
        offset = 0
        for state in self.declared:
            if state.scope is wanted.scope:
                offset -= round_up(ctypes.sizeof(state.layout), _ALIGNMENT)
            if state is wanted:
                return offset
        raise LookupError(f"no probe of this kernel declares the state {wanted.layout.__name__}")

    def size(self, scope: Scope) -> int:
        """Bytes to leave before each record."""
        offsets = [self.offset(state) for state in self.declared if state.scope is scope]
        return aligned(-min(offsets, default=0))

    def record(self, state: State, wave: Record) -> Record:
        """As native code sees it."""
        owner = wave if state.scope is Scope.WAVE else wave.follow("dispatch")
        return wave.at(owner.place + self.offset(state), state.layout)


def field_offset(field: Field) -> int:
    """From the start of its state."""
    start: int = getattr(field.state.layout, field.name).offset
    return start + field.element * element_type(field).bits // 8


def element_type(field: Field) -> Type:
    return scalar_type(item_type(field.state.layout, field.name))
