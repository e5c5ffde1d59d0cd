"""The buffer that OpenCL's printf and HIP's buffered printf append to. It is read when the dispatch ends.

A lane takes room for a message by an atomic add to the header, and then fills it. The formats themselves are
in the code object's metadata. The two languages lay a message out differently, so each has a reader.
"""

import itertools
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from ctypes import Structure, c_uint32, sizeof

from wavetank.findings import UnsupportedError
from wavetank.machine.memory import Memory
from wavetank.machine.services import blocks
from wavetank.machine.services.formatting import WORD, Conversion, Fields, Words, parse
from wavetank.machine.services.transcript import STDERR, STDOUT, Transcript
from wavetank.objects.metadata import Format

SIZE = 1 << 30
_WORD = struct.Struct("<I")
_HASH = struct.Struct("<Q")
_FIRST_HASH = 0xFFFF_FFFF  # OpenCL numbers its formats from 1, where HIP hashes them
_ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "v": "\v", "72": ":"}
_MARKED = 1 << 18  # bytes at the start that hold _UNWRITTEN. A buffer used beyond them is not kept.
_UNWRITTEN = b"\xf7\xc1\xa5\xff"
_END_OF_TEXT = re.compile(rb"[\t\n -\xf4]+\0+")


# The word that starts one of HIP's messages.
_TO_STDERR = 1
_IS_HASHED = 2  # the format is a constant, and only its hash is in the message
_SIZE_SHIFT = 2


class _Header(Structure):
    _fields_ = (("used", c_uint32), ("size", c_uint32))  # both count the bytes after the header


class PrintfBuffer:
    def __init__(self, memory: Memory) -> None:
        self.mapping = blocks.allocate(memory, SIZE, "the printf buffer")
        contents = self.mapping.contents()
        self._header = _Header.from_buffer(contents)
        self._messages = contents[sizeof(_Header) :]
        self._reset(_MARKED)

    def _reset(self, used: int) -> None:
        self._header.used = 0
        # Kernels drop what does not fit in the stated size. With this one they fault instead, which we see.
        self._header.size = 0xFFFF_FFFF
        words = min(used, len(self._messages)) // _WORD.size
        self._messages[: words * _WORD.size] = _UNWRITTEN * words

    @property
    def used(self) -> int:
        return int(self._header.used)

    @property
    def has_overflowed(self) -> bool:
        return self.used > len(self._messages)

    def clear(self) -> bool:
        """Readies it for another dispatch, unless its pages had better go back to the host."""
        if (used := self.used) > _MARKED:
            return False
        if used:
            self._reset(used)
        return True

    def print(self, formats: Mapping[int, Format], transcript: Transcript, *, stopped: bool) -> None:
        """A dispatch that was `stopped` may leave gaps, where waves had taken room and not yet filled it."""
        data = self._messages[: self.used]
        reader = _Hip if max(formats, default=0) >= _FIRST_HASH else _OpenCL
        message = reader(formats, transcript).message
        at = unread = 0
        while at + _WORD.size <= len(data):
            if size := message(data, at):
                at += size
            else:
                at += _WORD.size
                unread += _WORD.size
        if self.has_overflowed:
            raise UnsupportedError(
                f"the kernel was stopped after filling the printf buffer ({self.mapping.size:,} bytes); "
                "print less in one launch"
            )
        if unread and not stopped:
            raise UnsupportedError(
                f"{unread:,} bytes of the printf buffer match no format in the code object's "
                "metadata (amdhsa.printf), so they were not printed"
            )


class _OpenCL:
    """A message is its format's number, and the arguments."""

    def __init__(self, formats: Mapping[int, Format], transcript: Transcript) -> None:
        self._transcript = transcript
        self._formats = formats
        self._layouts: dict[int, tuple[bytes, list[tuple[int, int]]]] = {}  # a format, and its fields' bounds

    def message(self, data: memoryview, at: int) -> int:
        """Prints one and gives its size, or 0 if there is none here."""
        number = _WORD.unpack_from(data, at)[0]
        if not number or number not in self._formats:
            return 0
        sizes, escaped = self._formats[number]
        end = at + _WORD.size + sum(sizes)
        if min(sizes, default=0) < 0 or end > len(data):
            return 0
        body = bytes(data[at + _WORD.size : end])
        if number not in self._layouts:
            text = re.sub(r"\\([abfnrv]|72)", lambda match: _ESCAPES[match[1]], escaped).encode()
            stored = _stored_sizes(text, sizes, body, _UNWRITTEN if end <= _MARKED else bytes(_WORD.size))
            self._layouts[number] = text, list(itertools.pairwise(itertools.accumulate(stored, initial=0)))
        text, spans = self._layouts[number]
        self._transcript.printf(STDOUT, text, Fields(body[a:b] for a, b in spans))
        return end - at


def _stored_sizes(text: bytes, sizes: Sequence[int], body: bytes, unwritten: bytes) -> Iterator[int]:
    """LLVM 22 counts a word for the NUL of a string of 4, 8, 12... characters, but does not store it.

    Later arguments then lie a word early, and the message ends in one unwritten word for each such string.
    """
    conversions = [piece for piece in parse(text) if isinstance(piece, Conversion)]
    fields = list(zip(conversions, sizes, strict=False))
    missing = _words_at_end(body, unwritten)
    if fields:
        last, size = fields[-1]
        if last.elements == 3:  # the room of its fourth element is not written either
            missing -= size // 4 // _WORD.size
    candidates = sum(_may_lack_a_word(*field) for field in fields)
    at = 0
    for conversion, size in fields:
        if _may_lack_a_word(conversion, size):
            # Unless all the rest must be short, this one is if its last word does not look like a string's.
            certain = missing >= candidates and unwritten == _UNWRITTEN
            if missing > 0 and (
                certain or not _END_OF_TEXT.fullmatch(body, at + size - _WORD.size, at + size)
            ):
                size -= _WORD.size
                missing -= 1
            candidates -= 1
        at += size
        yield size


def _may_lack_a_word(conversion: Conversion, size: int) -> bool:
    return conversion.letter == "s" and size > _WORD.size


def _words_at_end(body: bytes, word: bytes) -> int:
    count = 0
    while body.endswith(word, 0, len(body) - count * len(word)):
        count += 1
    return count


class _Hip:
    """A message is a word with its size and stream, its format or the hash of that, and the arguments."""

    def __init__(self, formats: Mapping[int, Format], transcript: Transcript) -> None:
        self._transcript = transcript
        self._formats = {number: each.text.encode() for number, each in formats.items()}

    def message(self, data: memoryview, at: int) -> int:
        control: int = _WORD.unpack_from(data, at)[0]
        size = control >> _SIZE_SHIFT
        start = at + _WORD.size
        if size < _WORD.size + _HASH.size or size % WORD != _WORD.size or at + size > len(data):
            return 0
        if control & _IS_HASHED:
            text = self._formats.get(_HASH.unpack_from(data, start)[0])
            arguments = Words(bytes(data[start + _HASH.size : at + size] if text else b""))
        else:
            arguments = Words(bytes(data[start : at + size]))
            text = arguments.string()
        if text is None:
            return 0
        self._transcript.printf(STDERR if control & _TO_STDERR else STDOUT, text, arguments)
        return size
