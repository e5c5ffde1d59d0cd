"""The forms of calls that -fgpu-default-stream=per-thread makes a program use.

Each is the plain handler, run while a null stream handle means the thread's own stream.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.enums import StreamHandle
from wavetank.runtime.hip.state.thread import Hip


def _per_thread(handler: Callable[..., int | None], hip: Hip, *values: Any) -> int | None:
    hip.default_stream = StreamHandle.PerThread
    try:
        return handler(hip, *values)
    finally:
        hip.default_stream = StreamHandle.Legacy


def add_per_thread() -> None:
    for name, plain in list(api.implemented.items()):
        if f"{name}_spt" in api.names and plain.handler:
            api.define(f"{name}_spt", partial(_per_thread, plain.handler), *plain.types, sited=plain.sited)
