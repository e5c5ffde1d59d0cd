"""The two ends of a client's socket agree on its messages."""

import socket
from pathlib import Path

import pytest
from support.headers import declared, disagreements

from wavetank.runtime.forwarder import wire


def test_the_declarations_agree_with_the_clients():
    native = Path(wire.__file__).with_name("native")
    assert disagreements(declared(wire), ["wire.h"], include=native) == []


def test_requests_are_read_whole_however_they_arrive():
    first = bytes(wire.wt_request(size=27, number=5, flags=3, frames=1, after=9)) + b"12345678" + b"abc"
    second = bytes(wire.wt_request(size=18, number=6)) + b"de"
    ours, theirs = socket.socketpair()
    with ours, theirs:
        link = wire.Wire(ours)
        theirs.sendall(first + second[:17])
        assert link.receive() == (5, True, 9, b"12345678", b"abc")
        theirs.sendall(second[17:])
        assert link.receive() == (6, False, 0, b"", b"de")
        theirs.close()
        with pytest.raises(wire.Gone):
            link.receive()
