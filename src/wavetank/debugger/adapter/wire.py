"""The protocol's messages, on what were this process's standard input and output.

Kernels and programs print to those too, so the protocol moves to copies of the descriptors. Pipes take their
place, and a thread for each sends on whatever is printed as an event.
"""

import codecs
import itertools
import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from wavetank.findings import InputError
from wavetank.findings.text import escaped

Message = dict[str, Any]
_LARGEST = 1 << 26  # bytes in a message
_FLUSH = b"\0\0flush\0\0"  # is sent through a pipe, to learn when all before it has come out


class Wire:
    """What kernels and programs print from now on goes to the editor as events."""

    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._flushed = threading.Semaphore(0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._errors = os.dup(2)
        for descriptor, category in ((1, "stdout"), (2, "stderr")):
            source, sink = os.pipe()
            os.dup2(sink, descriptor)
            os.close(sink)
            threading.Thread(target=self._forward, args=(source, category), daemon=True).start()

    def _forward(self, source: int, category: str) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        while data := os.read(source, 1 << 20):
            if text := decoder.decode(data.replace(_FLUSH, b"")):
                # An editor's console obeys escape sequences, as a terminal does.
                self.event("output", category=category, output=escaped(text))
            for _ in range(data.count(_FLUSH)):
                self._flushed.release()

    def flush(self) -> None:
        """Returns when what has been printed so far has been sent."""
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.write(stream.fileno(), _FLUSH)
            self._flushed.acquire(timeout=1)

    def close(self) -> None:
        os.dup2(self._errors, 2)

    def __iter__(self) -> Iterator[Message]:
        """The editor's requests, until its input ends."""
        length = None
        while line := self._input.readline(1024):
            name, _, value = line.partition(b":")
            if name.lower() == b"content-length" and value.strip().isdigit():
                length = int(value)
            elif not line.strip():  # the end of the headers
                if length is None or length > _LARGEST:
                    raise InputError("a message of the Debug Adapter Protocol has no usable Content-Length")
                message = _decode(self._input.read(length))
                length = None
                if isinstance(message, dict) and message.get("type") == "request":
                    yield message

    def _send(self, message: Message) -> None:
        with self._lock, suppress(OSError):
            body = json.dumps({"seq": next(self._numbers), **message}).encode()
            self._output.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
            self._output.flush()

    def event(self, name: str, **body: Any) -> None:
        self._send({"type": "event", "event": name, "body": body})

    def respond(self, request: Message, body: Message | None = None, error: str | None = None) -> None:
        response = {
            "type": "response",
            "request_seq": request.get("seq", 0),
            "command": request.get("command"),
            "success": error is None,
        }
        if error is None:
            response["body"] = body or {}
        else:
            response["message"] = error
            response["body"] = {"error": {"id": 1, "format": error}}
        self._send(response)


def _decode(data: bytes) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"a message of the Debug Adapter Protocol is not JSON: {error}") from None
