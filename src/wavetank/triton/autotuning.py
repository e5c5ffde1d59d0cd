"""The autotuner's modes, and how it is made to take its first configuration.

Triton's autotuner prunes the configurations, hands a launch of each to a benchmark, and takes the fastest.
In the mode "first" only the benchmark is replaced, so pruning, hooks and `reset_to_zero` stay Triton's own.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, cast, get_args

from wavetank.findings import InputError

Mode = Literal["all", "first"]
_MODE_VARIABLE = "WAVETANK_AUTOTUNE"


def chosen_mode(given: str | None) -> Mode:
    """The mode that was given, or else the environment's."""
    setting = "autotune"
    if given is None:
        setting = _MODE_VARIABLE
        given = os.environ.get(_MODE_VARIABLE) or "all"
    if given not in get_args(Mode):
        raise InputError(f"{setting} must be 'all' or 'first', not {given!r}")
    return cast(Mode, given)


@contextmanager
def overridden(owner: object, **values: Any) -> Iterator[None]:
    """Sets an object's attributes for a while. It reads none, since a cached property would be computed."""
    attributes = vars(owner)
    before = {name: attributes[name] for name in values if name in attributes}
    attributes.update(values)
    try:
        yield
    finally:
        for name in values:
            attributes.pop(name, None)
        attributes.update(before)


class FirstThatFits:
    """A benchmark for one round of tuning, under which the first configuration that loads is the fastest."""

    def __init__(self, tuner: Any) -> None:
        self._tuner = tuner
        self._found = False

    def __call__(self, launch: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
        if self._found:
            return [math.inf] * len(quantiles)
        with overridden(self._tuner, fn=_OnEmptyGrid(self._tuner.fn)):
            launch()  # if it does not fit, this raises, and the autotuner tries the next
        self._found = True
        return [0.0] * len(quantiles)


class _OnEmptyGrid:
    """Stands for a kernel. A launch compiles and loads it, and runs no workgroup."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    def run(self, *args: Any, **keywords: Any) -> Any:
        return self._kernel.run(*args, **keywords | {"grid": (0,)})
