"""Streams and events."""

import weakref
from collections.abc import Callable
from functools import partial

from wavetank.api.stream_errors import StreamErrors
from wavetank.findings import InputError
from wavetank.machine.queues import Marker, WaitFor
from wavetank.machine.scheduler import Scheduler


class Event:
    """A point in a stream."""

    def __init__(self, scheduler: Scheduler, marker: Marker, raise_errors: Callable[[], None]) -> None:
        self._scheduler = scheduler
        self._raise_errors = raise_errors
        self._marker = marker

    @property
    def done(self) -> bool:
        if done := self._marker.done:
            self._scheduler.host_saw(self._marker)
        return done

    def synchronize(self) -> None:
        self._scheduler.wait(lambda: self._marker.done)
        self._scheduler.host_saw(self._marker)
        self._raise_errors()


class Stream:
    """Its launches run in order, and alongside those of streams on other hardware queues."""

    def __init__(self, scheduler: Scheduler, errors: StreamErrors) -> None:
        self._scheduler = scheduler
        self._errors = errors
        self._line = scheduler.line()
        weakref.finalize(self, self._line.close).atexit = False

    @property
    def queue(self) -> int:
        """The hardware queue that it uses."""
        return self._line.queue.number

    @property
    def done(self) -> bool:
        if done := not self._line.unfinished:
            self._scheduler.host_saw(self._line)
        return done

    def record(self) -> Event:
        """An event that is done when everything launched on this stream so far is."""
        marker = Marker()
        self._scheduler.submit(self._line, marker, background=True)
        return Event(
            self._scheduler, marker, partial(self._errors.raise_any, self._line, self._errors.launches)
        )

    def wait(self, event: Event) -> None:
        """Holds later launches on this stream until the event is done."""
        if not isinstance(event, Event) or event._scheduler is not self._scheduler:
            raise InputError("a stream can wait only for an event of the same Device")
        self._scheduler.submit(self._line, WaitFor(event._marker), background=True)

    def synchronize(self) -> None:
        self._scheduler.wait(lambda: not self._line.unfinished)
        self._scheduler.host_saw(self._line)
        self._errors.raise_any(self._line)
