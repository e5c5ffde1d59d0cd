"""`exec --capture`: attaches a recorder to each device, and tells it which shared pages are worth saving."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wavetank.api.capture import Recorder, sparse
from wavetank.objects.names import demangle
from wavetank.runtime.memory import aliases, arena
from wavetank.runtime.server import Server
from wavetank.wording import counted


def _survey(span: range) -> list[range] | None:
    """The parts of a mapping that hold data. Even reading an untouched shared page would allocate it."""
    if (shared := arena.at(span.start)) is None:
        return sparse.touched(span)
    if not aliases.live.find(span.start):
        return _written(shared, span)
    # It is a run of aliases, whose pages are where their sources are in the file.
    found = []
    at = span.start
    while at < span.stop and (alias := aliases.live.find(at)):
        shift = alias.start - alias.source.address
        source = range(at - shift, alias.source.address + alias.size)
        found += [range(each.start + shift, each.stop + shift) for each in _written(shared, source)]
        at = alias.start + alias.size
    return found


def _written(shared: arena.Arena, span: range) -> list[range]:
    """The parts that are not holes in the arena's file."""
    base = shared.span.start
    at = span.start - base
    found = []
    with suppress(OSError):  # nothing but holes is left
        while (start := os.lseek(shared.descriptor, at, os.SEEK_DATA)) + base < span.stop:
            at = os.lseek(shared.descriptor, start, os.SEEK_HOLE)
            found.append(range(start + base, min(at + base, span.stop)))
    return found


@contextmanager
def capturing(server: Server, path: Path | None, dispatch: int | None, kernel: str | None) -> Iterator[None]:
    if path is None:
        yield
        return
    reporter = server.reporter
    recorder = Recorder(path, dispatch, kernel)
    recorder.survey = _survey
    server.settings.on_device.append(recorder.watch)
    yield
    ran = f"{kernel or 'kernels'} ran {counted(recorder.seen, 'time')}"
    if recorder.error:
        reporter.give_up(str(recorder.error))
    elif recorder.saved:
        reporter.say(f"saved a dispatch of {demangle(recorder.saved)} to {path}; `wavetank run` replays it")
    elif dispatch:
        reporter.give_up(f"there is no dispatch {dispatch} to capture: {ran}")
    else:
        reporter.say(f"nothing was captured: {ran}, and no dispatch failed once it had started")
