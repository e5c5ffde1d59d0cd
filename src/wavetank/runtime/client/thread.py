"""What the parts below `Call` need of it."""

from typing import Protocol

from wavetank.runtime.client.process import Process


class ClientThread(Protocol):
    """A thread of the client that is in a call, and so can be told to do things."""

    @property
    def process(self) -> Process: ...

    @property
    def thread(self) -> int: ...

    def order(self, *words: int) -> int: ...

    def invoke(self, function: int, *arguments: int) -> int: ...
