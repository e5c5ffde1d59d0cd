"""This process's threads and devices, and whether one of them could still end a kernel's wait."""

import inspect
import signal
import sys
import sysconfig
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from itertools import chain
from pathlib import Path
from types import FrameType

from wavetank.machine.deadlock import Watch
from wavetank.machine.job import Job
from wavetank.machine.memory import Mapping
from wavetank.machine.residents import Residents

_HELPER = "wavetank-helper"
_WATCHDOG = 5.0  # seconds; a thread that waits this long for another is taken to be only watching it
_FOR_ANOTHER_THREAD = (threading.Thread.join.__code__, Future.result.__code__, Future.exception.__code__)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})

_DEVICES: weakref.WeakSet[Watch] = weakref.WeakSet()


def start_helper(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=_HELPER, daemon=True)
    thread.start()
    return thread


class ThisProcess:
    """What is outside a device that Python code launches kernels on."""

    def __init__(self, own: Watch) -> None:
        self._own = weakref.ref(own)
        _DEVICES.add(own)

    def host_may_act(self) -> bool:
        """A thread that waits for any device cannot."""
        return _may_act({thread for device in list(_DEVICES) for thread in device.residents.hosts.copy()})

    def is_shared(self, polled: Collection[Mapping]) -> bool:
        return any(
            each.host < span.stop and span.start < each.host + each.size
            for span in _shared_spans()
            for each in polled
        )

    def peers(self, polled: Collection[Mapping]) -> list[Watch]:
        """Those that can write the same host memory, and those whose end would let a host thread go on."""
        busy = (each for each in list(_DEVICES) if each is not self._own() and each.residents.active)
        return [each for each in busy if each.residents.hosts or _reaches(each.residents, polled)]


def _shared_spans() -> Iterator[range]:
    """Where this process has shared mappings, as of multiprocessing's arrays. Only Linux tells."""
    if sys.platform != "linux":
        return
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, access, _ = line.split(maxsplit=2)
        if access.endswith(b"s"):
            start, end = span.split(b"-")
            yield range(int(start, 16), int(end, 16))


def _reaches(device: Residents, polled: Collection[Mapping]) -> bool:
    work = [packet.work for queue in device.queues for packet in queue.packets.copy()]
    arguments = (job.arguments.mappings for job in work if isinstance(job, Job))
    return any(
        own.host < other.host + other.size and other.host < own.host + own.size
        for own in chain(device.memory.table, *arguments)
        for other in polled
    )


def _may_act(blocked: Collection[int]) -> bool:
    """Whether any thread but those blocked on the device might yet write memory or launch a kernel."""
    if not blocked or _expects_alarm():
        return True
    frames = sys._current_frames()  # noqa: SLF001
    others = (t for t in threading.enumerate() if t.name != _HELPER and t.ident not in blocked)
    return any(_is_active(thread, list(_stack(frames.get(thread.ident or 0)))) for thread in others)


def _expects_alarm() -> bool:
    """Whether a timer is set to run a handler of the user's. A library's is taken for a test's time limit."""
    if sys.platform == "win32" or not signal.getitimer(signal.ITIMER_REAL)[0]:
        return False
    handler = signal.getsignal(signal.SIGALRM)
    if inspect.isfunction(handler) or inspect.ismethod(handler):
        return not _is_a_library(handler.__code__.co_filename)
    return callable(handler)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _is_active(thread: threading.Thread, stack: list[FrameType]) -> bool:
    for frame in stack:
        if frame.f_code in _FOR_ANOTHER_THREAD or frame.f_code is threading.Condition.wait.__code__:
            timeout = frame.f_locals.get("timeout")
            if timeout is None or (timeout >= _WATCHDOG and frame.f_code in _FOR_ANOTHER_THREAD):
                return False
    if not stack or stack[0].f_code.co_name in ("_worker", "_shutdown"):  # an idle pool, or the exit
        return bool(stack) and not _is_in_a_library(stack[0])
    # Notebooks, progress bars and test runners keep threads of their own, which never touch kernels' memory.
    housekeeping = thread.daemon and not isinstance(thread, threading.Timer)
    return not (housekeeping and all(map(_is_in_a_library, stack)))


def _is_in_a_library(frame: FrameType) -> bool:
    return _is_a_library(frame.f_code.co_filename)


def _is_a_library(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) or not _PACKAGE_FOLDERS.isdisjoint(Path(file).parts)
