"""Which function defines each operation.

Every name is spelled out on its definition, so that a search finds it. There are three ways to do that:

- `@defines("s_barrier")`, for operations that do exactly the same.
- `@family(ds_read_b32=Data(4), ds_read_b64=Data(8))`, for operations that differ in some parameters.
- Decorators made with `formula`, such as `@lanewise(v_xor_b32=U32)`, for a function from sources to a result.
  The decorator supplies the reading and writing of operands.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

from wavetank.semantics.execution import Execution

Definition: TypeAlias = Callable[[Execution], None]

DEFINITIONS: dict[str, Definition] = {}


_Function = TypeVar("_Function", bound=Callable[..., Any])


class Decorator(Protocol):
    """Registers a function and returns it as it is, so that decorators can be stacked."""

    def __call__(self, function: _Function, /) -> _Function: ...


def _register(operation: str, definition: Definition) -> None:
    if operation in DEFINITIONS:
        raise ValueError(f"{operation} is defined twice")
    DEFINITIONS[operation] = definition


def defines(*operations: str) -> Callable[[Definition], Definition]:
    """Makes a function the one definition of these operations, as `Opcode.operation` names them."""

    def register(definition: Definition) -> Definition:
        for operation in operations:
            _register(operation, definition)
        return definition

    return register


def family(*shared: object, **rows: object) -> Decorator:
    """Defines each operation that a keyword names as `function(*shared, *row, x)`.

    A row is one parameter, or a plain tuple of several.
    """

    def register(function: _Function, /) -> _Function:
        for operation, row in rows.items():
            parameters = row if type(row) is tuple else (row,)
            _register(operation, partial(function, *shared, *parameters))
        return function

    return register


def formula(apply: Callable[..., None], rows: Mapping[str, object]) -> Decorator:
    """Defines each operation as `apply(function, row, x)`, where `function` is the one decorated."""

    def register(function: _Function, /) -> _Function:
        for operation, row in rows.items():
            _register(operation, partial(apply, function, row))
        return function

    return register
