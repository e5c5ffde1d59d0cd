"""The messages on a client's sockets. native/client.c is the other end, and includes native/wire.h.

A process first sends `OPEN` on a socket that stands for it, and which then stays silent until it ends. Each
thread has a socket of its own, and starts with `JOIN`. After that the thread sends requests. Unless a request
is posted, the server then gives orders, of which the last is `RETURN`.
"""

import select
import socket
import struct
from ctypes import c_uint8, c_uint16, c_uint32, c_uint64, sizeof
from enum import IntEnum, IntFlag
from typing import NamedTuple

from wavetank.runtime.declarations import Struct, spelled


@spelled("WT_{}")
class BuiltIn(IntEnum):
    """The numbers of the requests that are no API's function."""

    OPEN = 0xFFF0  # with a wt_open, and answered by a wt_opened
    JOIN = 0xFFF1  # with a wt_join
    RESULT = 0xFFF2  # of an order
    SERVE = 0xFFF3  # this thread is for errands
    EXIT = 0xFFF4  # the program is exiting in good order


@spelled("WT_{}")
class Flag(IntFlag):
    SITED = 1  # it brings return addresses
    POSTED = 2  # the client does not wait for an answer


@spelled("WT_{}")
class Order(IntEnum):
    """What the server has a client thread do, and the values that go with each."""

    RETURN = 0  # the call's result
    INVOKE = 1  # a function, and six arguments
    PRINT = 2  # stdout or stderr, and the size of the text that follows; this has no result
    SPAWN = 3  # start the errand thread
    SHARE = 4  # the start and size of pages to pin, and whether they are mapped
    UNSHARE = 5  # the same
    MAP = 6  # an arena's descriptor, start and size


class wt_request(Struct):
    """The return addresses follow, and then the arguments."""

    _fields_ = (
        ("size", c_uint32),  # of all three parts
        ("number", c_uint16),
        ("flags", c_uint8),
        ("frames", c_uint8),  # how many return addresses
        ("after", c_uint64),
    )


class wt_order(Struct):
    _fields_ = (("kind", c_uint64), ("value", c_uint64 * 7))


class wt_open(Struct):
    """All zero, except in a forked child."""

    _fields_ = (
        ("parent", c_uint64),  # the number of its parent's session
        ("parent_posted", c_uint64),  # how many requests that had posted before the fork
        ("arena", c_uint64),  # the address of the one that it has inherited
    )


class wt_opened(Struct):
    _fields_ = (
        ("session", c_uint64),  # its number, from 1
        ("server", c_uint64),  # our process id
        ("pages", c_uint64),  # our descriptor of the file for pinned memory
    )


class wt_join(Struct):
    _fields_ = (("session", c_uint64), ("thread", c_uint64))


# Every call passes these two records, and the struct module is quicker with them than ctypes is.
_REQUEST = struct.Struct("=IHBBQ")
_ORDER = struct.Struct("=8Q")
assert (_REQUEST.size, _ORDER.size) == (sizeof(wt_request), sizeof(wt_order))
_NO_VALUES = (0, 0, 0, 0, 0, 0, 0)
_WORD_MASK = (1 << 64) - 1
_FRAME_SIZE = sizeof(c_uint64)
_POSTED = Flag.POSTED.value  # as a plain number, which is many times quicker to test
_CHUNK = 1 << 16  # bytes to receive at once; posted requests come in runs


class Gone(BaseException):
    """The client has ended. It unwinds whatever was serving it."""


class Request(NamedTuple):
    number: int
    posted: bool
    after: int  # how many requests the process had posted before it
    frames: bytes
    arguments: bytes


class Wire:
    """The server's end of one socket. Sending and receiving raise `Gone` once the client has."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._data = b""
        self._at = 0  # where the next request starts in `_data`
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)

    def quiet_for(self, seconds: float) -> bool:
        """Waits that long at most for another request."""
        return self._at == len(self._data) and not self._poll.poll(seconds * 1000)

    def receive(self) -> Request:
        while True:
            data = self._data
            at = self._at
            if len(data) - at >= _REQUEST.size:
                size, number, flags, frames, after = _REQUEST.unpack_from(data, at)
                if len(data) - at >= size:
                    start = at + _REQUEST.size
                    middle = start + _FRAME_SIZE * frames
                    end = self._at = at + size
                    return Request(number, flags & _POSTED != 0, after, data[start:middle], data[middle:end])
            self._read_more()

    def _read_more(self) -> None:
        try:
            more = self._socket.recv(_CHUNK)
        except OSError:
            raise Gone from None
        if not more:
            raise Gone
        self._data = self._data[self._at :] + more
        self._at = 0

    def send(self, order: int, *values: int, text: bytes = b"") -> None:
        unsigned = [value & _WORD_MASK for value in values]
        self.write(_ORDER.pack(order, *unsigned, *_NO_VALUES[len(values) :]) + text)

    def write(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except OSError:
            raise Gone from None
