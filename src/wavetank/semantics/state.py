"""State that a plugin declares, and that the engine keeps for it beside each wave or dispatch."""

from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # the static checks use the definitions, and need not wait for ctypes
    from ctypes import Structure


class Scope(Enum):
    WAVE = "wave"
    DISPATCH = "dispatch"


@dataclass(frozen=True, eq=False)
class State:
    """A C struct. It starts as zeros, and the debugger rewinds it with the rest of the machine."""

    layout: "type[Structure]"
    scope: Scope = Scope.WAVE
    # If False, a wave finds what the last wave in its place left, or what the plugin put there.
    cleared: bool = True
    # If False, only translated code uses it, so kernels can differ in it and still share their routines.
    for_routines: bool = True

    def field(self, name: str, index: int = 0) -> "Field":
        """`index` picks an element, if the field is an array."""
        return Field(self, name, index)


class Field(NamedTuple):
    state: State
    name: str
    element: int
