"""The two ends of a client's socket agree on its messages."""

import socket
from pathlib import Path

import pytest
from support.headers import declared, disagreements

from wavetank.runtime.forwarder import wire


def test_the_declarations_agree_with_the_clients():
    folder = Path(wire.__file__).parent
    assert disagreements(declared(wire), ["native/wire.h"], include=folder) == []


def test_an_order_is_sent_as_declared():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        wire.Wire(ours).send(wire.Order.INVOKE, 5, -1)
        assert theirs.recv(100) == bytes(wire.wt_order(kind=wire.Order.INVOKE, value=(5, 2**64 - 1)))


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
