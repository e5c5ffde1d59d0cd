"""What Triton has no hook for. Each patch stands aside while another driver is active."""

import hashlib
import os
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from triton.compiler import ASTSource, CompiledKernel
from triton.runtime import Autotuner, JITFunction

from wavetank.triton.autotuning import FirstThatFits, overridden
from wavetank.triton.driver import Driver, active
from wavetank.triton.launcher import Binary
from wavetank.triton.tensors import adapted


def _plainly(driver: Driver, kernel: Any, run: Callable[[], Any]) -> Any:
    return run()


def _tuning_apart(driver: Driver, tuner: Any, run: Callable[[], Any]) -> Any:
    """A choice made here says nothing about speed, so it must reach neither a real GPU nor the disk."""
    choices = driver.tunings.setdefault(tuner, {})
    with overridden(tuner, cache=choices, cache_results=False, do_bench=_benchmark_for(driver, tuner)):
        return run()


def _benchmark_for(driver: Driver, tuner: Any) -> Any:
    if driver.autotune == "first":
        return FirstThatFits(tuner)
    own_benchmark = tuner._do_bench  # noqa: SLF001
    return own_benchmark if own_benchmark and not tuner.use_cuda_graph else driver.cost


def _take_arrays(kind: Any, around: Callable[[Driver, Any, Callable[[], Any]], Any]) -> None:
    original = kind.run

    @wraps(original)
    def run(kernel: Any, /, *args: Any, **keywords: Any) -> Any:
        if (driver := active()) is None:
            return original(kernel, *args, **keywords)
        keywords = {name: adapted(value) for name, value in keywords.items()}
        return around(driver, kernel, lambda: original(kernel, *map(adapted, args), **keywords))

    kind.run = run


def _keep_handles_from_other_drivers() -> None:
    original = CompiledKernel.__del__

    def finalise(kernel: Any, ours: type = Binary) -> None:  # globals may be gone at exit
        if not isinstance(kernel.module, ours):
            original(kernel)

    CompiledKernel.__del__ = finalise


def _key_builds_by_file() -> None:
    """Triton's key has only a kernel's text and line, so findings could name another file with a copy."""
    original = ASTSource.hash

    @wraps(original)
    def hash(source: Any) -> Any:
        key = original(source)
        if active() is None:
            return key
        return hashlib.sha256(key.encode() + os.fsencode(source.fn.fn.__code__.co_filename)).hexdigest()

    ASTSource.hash = hash


@cache
def install() -> None:
    _take_arrays(JITFunction, _plainly)
    _take_arrays(Autotuner, _tuning_apart)
    _keep_handles_from_other_drivers()
    _key_builds_by_file()
