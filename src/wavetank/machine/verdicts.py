"""What analysis has concluded about a code object, kept in the disk cache so that a later run need not.

One entry holds all of an object's verdicts, each under a hash of its question. The entry's key covers the
object's bytes and wavetank's source, so a question has only to state the settings that bear on its answer.
The entry is read at the first question, and written when the object is unloaded or the process ends.
"""

import hashlib
from collections.abc import Callable
from typing import TypeVar

import msgspec

from wavetank import cache

Answer = TypeVar("Answer")

_ENTRY = msgspec.msgpack.Decoder(dict[bytes, bytes])


class Verdicts:
    """A question is a tuple whose repr says all of it. An answer is of a type that msgspec can encode."""

    def __init__(self, digest: bytes) -> None:
        self._key = cache.key_of("verdicts", digest)
        self._folder = cache.folder()
        self._known = self._stored()
        self._has_new = False

    def get(self, question: tuple[object, ...], kind: type[Answer]) -> Answer | None:
        encoded = self._known.get(_hashed(question))
        return None if encoded is None else msgspec.msgpack.decode(encoded, type=kind)

    def put(self, question: tuple[object, ...], answer: object) -> None:
        self._known[_hashed(question)] = msgspec.msgpack.encode(answer)
        self._has_new = True

    def answer(
        self, question: tuple[object, ...], kind: type[Answer], work_out: Callable[[], Answer]
    ) -> Answer:
        if (answer := self.get(question, kind)) is None:
            answer = work_out()
            self.put(question, answer)
        return answer

    def save(self) -> None:
        """Keeps what other processes have added meanwhile. A cache that is no longer in use is left alone."""
        if self._has_new and cache.folder() == self._folder:
            self._has_new = False
            cache.put(self._key, msgspec.msgpack.encode(self._stored() | self._known))

    def _stored(self) -> dict[bytes, bytes]:
        entry = cache.get(self._key)
        return _ENTRY.decode(entry) if entry else {}


def _hashed(question: tuple[object, ...]) -> bytes:
    return hashlib.blake2b(repr(question).encode(), digest_size=16).digest()
