"""Streams and events."""

import weakref
from collections.abc import Callable
from functools import partial

from wavetank.api.stream_errors import StreamErrors
from wavetank.engine import Engine
from wavetank.findings import InputError
from wavetank.machine.job import Job
from wavetank.machine.queues import Marker, WaitFor


class Event:
    """A point in a stream."""

    def __init__(self, engine: Engine, marker: Marker, raise_errors: Callable[[], None]) -> None:
        self.engine = engine
        self.marker = marker
        self._raise_errors = raise_errors

    @property
    def done(self) -> bool:
        if done := self.marker.done:
            self.engine.scheduler.host_saw(self.marker)
        return done

    def synchronize(self) -> None:
        self.engine.scheduler.wait(lambda: self.marker.done)
        self.engine.scheduler.host_saw(self.marker)
        self._raise_errors()


class Stream:
    """Its launches run in order, and alongside those of streams on other hardware queues."""

    def __init__(self, engine: Engine, errors: StreamErrors) -> None:
        self.engine = engine
        self._scheduler = engine.scheduler
        self._errors = errors
        self._stream = engine.scheduler.stream()
        weakref.finalize(self, self._stream.close).atexit = False

    @property
    def queue(self) -> int:
        """The hardware queue that it uses."""
        return self._stream.queue.number

    @property
    def done(self) -> bool:
        if done := not self._stream.unfinished:
            self._scheduler.host_saw(self._stream)
        return done

    def submit(self, job: Job) -> None:
        self._errors.expect(job, self._stream)
        self.engine.submit(job, self._stream)

    def record(self) -> Event:
        """An event that is done when everything launched on this stream so far is."""
        marker = Marker()
        self._scheduler.submit(self._stream, marker, background=True)
        return Event(
            self.engine, marker, partial(self._errors.raise_any, self._stream, self._errors.launches)
        )

    def wait(self, event: Event) -> None:
        """Holds later launches on this stream until the event is done."""
        if not isinstance(event, Event) or event.engine is not self.engine:
            raise InputError("a stream can wait only for an event of the same Device")
        self._scheduler.submit(self._stream, WaitFor(event.marker), background=True)

    def synchronize(self) -> None:
        self._scheduler.wait(lambda: not self._stream.unfinished)
        self._scheduler.host_saw(self._stream)
        self._errors.raise_any(self._stream)
