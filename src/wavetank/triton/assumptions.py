"""What Triton assumed about a kernel's arguments when it built it.

A `@triton.jit` function picks the build that fits its arguments. A compiled kernel that is launched directly
runs whatever it is given, and would silently use the values that it was built for.
"""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from wavetank.findings import InputError
from wavetank.triton.tensors import Tensor

Path = tuple[int, ...]  # an argument's position, and then its position in each tuple


class Assumptions:
    def __init__(self, source: Any) -> None:
        self._names = list(source.signature)
        constants = getattr(source, "constants", {})  # a source that is a file of IR has none
        self._constants: dict[Path, Any] = {
            path: value for path, value in constants.items() if isinstance(value, Real | None)
        }
        self._attributes: dict[Path, dict[str, int]] = {
            path: dict(pairs) for path, pairs in getattr(source, "attrs", {}).items() if pairs
        }

    def check(self, args: Sequence[Any]) -> None:
        for path, built_for in self._constants.items():
            if _differs(_at(args, path), built_for):
                raise self._stale(path, f"the value {built_for}")
        for path, attributes in self._attributes.items():
            value = _at(args, path)
            divisor = attributes.get("tt.divisibility", 1)
            if isinstance(value, Integral) and int(value) % divisor:
                raise self._stale(path, f"a multiple of {divisor}")
            if isinstance(value, np.ndarray) and "tt.pointer_range" in attributes:  # noqa: SIM102
                if Tensor(value).ptr_range() >= 1 << 31:
                    raise self._stale(path, "an array under 2 GiB with no negative stride")

    def _stale(self, path: Path, assumption: str) -> InputError:
        name = f"{self._names[path[0]]}" + "".join(f"[{position}]" for position in path[1:])
        cure = "launch the @triton.jit function, which builds for its arguments"
        return InputError(f"this kernel was built for {assumption} as {name}; {cure}")


def _at(args: Any, path: Path) -> Any:
    for position in path:
        if not isinstance(args, tuple | list) or position >= len(args):
            return None
        args = args[position]
    return args


def _differs(value: Any, built_for: Any) -> bool:
    if built_for is None:
        return isinstance(value, Real | np.ndarray) or hasattr(value, "data_ptr")
    both_nan = built_for != built_for and value != value
    return isinstance(value, Real) and value != built_for and not both_nan
