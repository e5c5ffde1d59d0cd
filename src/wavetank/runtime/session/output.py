"""What kernels have printed, until the client writes it with its own stdio."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress

from wavetank.machine.services import STDERR, STDOUT, Screen
from wavetank.runtime.client.process import Process


class Output:
    """A file or a pipe gets the exact bytes. A terminal, or the stream with the findings, gets safe text."""

    def __init__(self, client: Process, server: Process) -> None:
        self._client = client
        self._server = server
        self.pending: deque[tuple[int, bytes]] = deque()
        self._screens = {stream: Screen() for stream in (STDOUT, STDERR)}

    def add(self, stream: int, text: bytes) -> None:
        self.pending.append((stream, text))

    def deliver(self, write: Callable[[int, bytes], object]) -> None:
        """Has the client print it all. If `write` raises, the rest is kept."""
        self._flush(self._client, write)

    def print_rest(self) -> None:
        """For a client that has gone."""
        self._flush(self._server, _write)

    def _flush(self, writer: Process, write: Callable[[int, bytes], object]) -> None:
        while self.pending:
            stream, text = self.pending[0]
            if writer.is_terminal(stream) or writer.file(stream) == self._server.file(STDERR):
                text = self._screens[stream](text).encode()
            write(stream, text)
            self.pending.popleft()


def _write(stream: int, text: bytes) -> None:
    with suppress(OSError), open(stream, "wb", closefd=False) as file:
        file.write(text)
