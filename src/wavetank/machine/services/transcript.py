"""What one dispatch prints, on its way to a sink."""

import codecs
import io
import itertools
import sys
from collections.abc import Callable
from operator import itemgetter

from wavetank.findings import InputError
from wavetank.findings.text import inert
from wavetank.machine.services import assertions
from wavetank.machine.services.formatting import Arguments, formatted

STDOUT = 1
STDERR = 2
Sink = Callable[[int, bytes], object]  # takes STDOUT or STDERR, and whole messages

_BATCH = 1 << 12  # messages
_CONTEXT = 16  # characters at each end of a line, which are enough to tell a forgery
_Decoder = codecs.getincrementaldecoder("utf-8")  # %c may print a character a byte at a time


def as_text(data: bytes | bytearray) -> str:
    return data.decode(errors="backslashreplace")


class Screen:
    """Makes one stream's output safe for a terminal. A character or a line may come in several parts."""

    def __init__(self) -> None:
        self._decoder = _Decoder("backslashreplace")
        self._line = ""  # what has been shown of the current line, shortened

    def __call__(self, data: bytes) -> str:
        text = inert(self._line + self._decoder.decode(data))
        new = text[len(self._line) :]
        self._line = text.rpartition("\n")[2].lstrip(" \t")
        if len(self._line) > 2 * _CONTEXT:
            self._line = self._line[:_CONTEXT] + "..." + self._line[-_CONTEXT:]
        return new


class Console:
    """The default sink: whatever sys.stdout and sys.stderr are at the time.

    A terminal gets safe text, a file or a pipe the exact bytes, and a stream in memory their text.
    """

    def __init__(self) -> None:
        self._screens = {stream: Screen() for stream in (STDOUT, STDERR)}
        self._decoders = {stream: _Decoder("backslashreplace") for stream in (STDOUT, STDERR)}

    def __call__(self, stream: int, data: bytes) -> None:
        file = sys.stderr if stream == STDERR else sys.stdout
        if file is None:
            return
        if file.isatty():
            file.write(self._screens[stream](data))
        elif isinstance(getattr(file, "buffer", None), io.BufferedWriter | io.FileIO):
            file.flush()
            with open(file.fileno(), "wb", closefd=False) as binary:
                binary.write(data)
        else:
            file.write(self._decoders[stream].decode(data))
        file.flush()


class Transcript:
    """Formats messages, notes failed assertions among them, and passes them on in batches."""

    def __init__(self, sink: Sink, kept: list[bytes]) -> None:
        self.assertions: dict[assertions.Assertion, None] = {}  # those that failed, in order
        self._sink = sink
        self._kept = kept
        self._unsent: list[tuple[int, bytes]] = []

    def printf(self, stream: int, text: bytes, arguments: Arguments) -> int:
        message = formatted(text, arguments)
        if text == assertions.OUR_FORMAT:  # a compiler's printf has no way to choose the stream
            stream = STDERR
        if stream == STDERR and (assertion := assertions.recognise(message)):
            self.assertions[assertion] = None
        self._unsent.append((stream, message))
        if len(self._unsent) >= _BATCH:
            self.flush()
        return len(message)

    def flush(self) -> None:
        unsent = self._unsent
        self._unsent = []
        for stream, messages in itertools.groupby(unsent, itemgetter(0)):
            self._kept.append(b"".join([text for _, text in messages]))
            try:
                self._sink(stream, self._kept[-1])
            except Exception as error:
                raise InputError(f"cannot write what the kernel printed: {error}") from error
