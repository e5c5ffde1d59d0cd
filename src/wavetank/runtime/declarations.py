"""How an API's C structs and enums are declared, so that tests can compare them with the real headers.

A struct is a `Struct` whose class and fields have the header's names. An enum, or a set of flags, is an
`IntEnum` or `IntFlag` with short members, and `spelled` says how the header spells them. `Call.load` and
`Call.store` move structs to and from the program's memory.
"""

import ctypes
from collections.abc import Callable
from enum import Enum
from typing import TypeVar

Enumeration = TypeVar("Enumeration", bound=type[Enum])

_c_names: dict[type[Enum], dict[str, str]] = {}


class Struct(ctypes.Structure):
    """A C struct. A field whose name starts with `_` stands for bytes that we leave alone.

    A class whose own name starts with `_` is a member's type that has no name in the header.
    """

    def __setattr__(self, name: str, value: object) -> None:
        # ctypes would keep a misspelt field as a Python attribute, and leave the real one zero.
        if not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__} has no field {name}")
        super().__setattr__(name, value)


def spelled(pattern: str, /, **exceptions: str) -> Callable[[Enumeration], Enumeration]:
    """Gives an enum's members their C names: `@spelled("hipError{}", Success="hipSuccess")`."""

    def record(enum: Enumeration) -> Enumeration:
        _c_names[enum] = {name: exceptions.get(name, pattern.format(name)) for name in enum.__members__}
        return enum

    return record


def c_names(enum: type[Enum]) -> dict[str, str]:
    """The header's name for each member's name, aliases included."""
    return _c_names[enum]


def c_name(member: Enum) -> str:
    return _c_names[type(member)][member.name]
