"""The messages on a client's socket. native/client.c is the other end."""

import select
import socket
import struct
from enum import IntEnum
from typing import NamedTuple

_REQUEST = struct.Struct("=IHBBQ")
_ORDER = struct.Struct("=8Q")
_POSTED = 2
_WORD = (1 << 64) - 1

OPEN, JOIN, RESULT, SERVE, EXIT = range(0xFFF0, 0xFFF5)


class Order(IntEnum):
    RETURN = 0
    INVOKE = 1
    PRINT = 2
    SPAWN = 3
    SHARE = 4
    UNSHARE = 5
    MAP = 6


class Gone(BaseException):
    """The client has ended. It unwinds whatever was serving it."""


class Request(NamedTuple):
    number: int
    posted: int  # true if the client does not wait for an answer
    after: int  # how many requests the process had posted before it
    frames: bytes
    arguments: bytes


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._data = b""
        self._at = 0
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)

    @property
    def buffered(self) -> bool:
        return self._at < len(self._data)

    def quiet_for(self, seconds: float) -> bool:
        return not (self.buffered or self._poll.poll(seconds * 1000))

    def receive(self) -> Request:
        while True:
            data, at = self._data, self._at
            if len(data) - at >= _REQUEST.size:
                size, number, flags, count, after = _REQUEST.unpack_from(data, at)
                if len(data) - at >= size:
                    start, self._at = at + _REQUEST.size, at + size
                    middle = start + 8 * count
                    return Request(
                        number, flags & _POSTED, after, data[start:middle], data[middle : self._at]
                    )
            try:
                more = self.socket.recv(1 << 16)
            except OSError:
                raise Gone from None
            if not more:
                raise Gone
            self._data, self._at = data[at:] + more, 0

    def send(self, *words: int, text: bytes = b"") -> None:
        try:
            self.socket.sendall(_ORDER.pack(*[w & _WORD for w in words], *[0] * (8 - len(words))) + text)
        except OSError:
            raise Gone from None
