"""The host's side of ockl's hostcall buffer.

A wave pops a packet from the free stack, fills in eight words for each lane, pushes it on the ready stack,
and spins until the host clears its flag. Stacks hold a packet's index under a tag that changes with each use.
"""

import itertools
from ctypes import Structure, c_uint32, c_uint64, sizeof
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from wavetank.findings import UnsupportedError
from wavetank.machine.memory import Memory
from wavetank.machine.services import blocks
from wavetank.machine.services.formatting import WORD, Words
from wavetank.machine.services.transcript import STDERR, STDOUT, Transcript


class Service(IntEnum):
    PRINTF = 2
    DEVICE_MEMORY = 3


class Buffer(Structure):
    """ockl's buffer_t, which is at the start of the block."""

    _fields_ = (
        ("headers", c_uint64),
        ("payloads", c_uint64),
        ("doorbell", c_uint64),
        ("free_stack", c_uint64),
        ("ready_stack", c_uint64),
        ("index_mask", c_uint64),
    )


class Header(Structure):
    """ockl's header_t. Each packet has one, and a payload."""

    _fields_ = (
        ("next", c_uint64),
        ("activemask", c_uint64),
        ("service", c_uint32),
        ("control", c_uint32),  # set while the wave waits
    )


_HEADER_TYPE = np.dtype(Header)

# Where we put the rest in the block. The doorbell is a signal with no mailbox, which nobody listens to.
_DOORBELL_OFFSET = 64
_HEADERS_OFFSET = 128

_LANES = 64
_WORDS = 8  # in a payload, for each lane

# The first word of each piece of a printf message.
_BEGINS = 1
_ENDS = 2
_LENGTH_SHIFT = 5  # the count of words that follow
_LENGTH_MASK = 7
_NUMBER_SHIFT = 8  # the message's number, which the host gives it
_TO_STDERR = 1  # in the first word of the whole message


class Request(NamedTuple):
    service: int
    lanes: list[int]  # that want it
    words: np.ndarray  # every lane's; the first word takes the answer


class Hostcall:
    def __init__(self, memory: Memory, waves: int) -> None:
        self.packets = count = 1 << waves.bit_length()  # waves do not check for an empty stack
        payloads = _HEADERS_OFFSET + count * sizeof(Header)
        size = payloads + count * _LANES * _WORDS * WORD
        self.mapping = blocks.allocate(memory, size, "the hostcall buffer")
        contents = self.mapping.contents()
        self._headers = np.frombuffer(contents, _HEADER_TYPE, count, _HEADERS_OFFSET)
        self._payloads = np.frombuffer(contents, "<u8", offset=payloads).reshape(count, _LANES, _WORDS)
        self._buffer = buffer = Buffer.from_buffer(contents)
        buffer.headers = self.mapping.start + _HEADERS_OFFSET
        buffer.payloads = self.mapping.start + payloads
        buffer.doorbell = self.mapping.start + _DOORBELL_OFFSET
        buffer.index_mask = count - 1
        # All packets start on the free stack, in order. Its top is packet 0, with a tag to tell it from null.
        buffer.free_stack = count
        self._headers["next"][:-1] = np.arange(1, count)
        self.taken = 0  # the top of the ready stack, when packets were last taken

    @property
    def pending(self) -> bool:
        return bool(self._buffer.ready_stack != self.taken)

    def take(self) -> list[int]:
        """The packets pushed since the last call, oldest first.

        Python cannot swap the top atomically, so it is never written: we stop at the top that we last saw.
        """
        top = self._buffer.ready_stack
        packets = self._pushed_up_to(top)
        self.taken = top
        return packets

    def _pushed_up_to(self, top: int) -> list[int]:
        pointer = top
        packets: list[int] = []
        while pointer != self.taken:
            if len(packets) == self.packets:
                raise UnsupportedError(
                    "the kernel has damaged the hostcall buffer, or uses an unknown protocol"
                )
            packets.append(pointer % self.packets)
            pointer = int(self._headers["next"][packets[-1]])
        return packets[::-1]

    def request(self, packet: int) -> Request:
        mask = self._headers["activemask"].item(packet)
        lanes = [lane for lane in range(mask.bit_length()) if mask >> lane & 1]
        return Request(self._headers["service"].item(packet), lanes, self._payloads[packet])

    def places_of_answers(self) -> list[tuple[int, int]]:
        """The host address and size of everything that answering the pending packets will write."""
        places = []
        for packet in self._pushed_up_to(self._buffer.ready_stack):
            for table in (self._payloads, self._headers):
                row = table[packet : packet + 1]
                places.append((row.ctypes.data, row.nbytes))
        return places

    def release(self, packets: list[int]) -> None:
        self._headers["control"][packets] = 0


class Messages:
    """A printf call comes in pieces: a word that chooses the stream, the format, and the arguments."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._open: dict[int, bytearray] = {}
        self._numbers = itertools.count()

    def add(self, lanes: list[int], words: np.ndarray) -> None:
        """Takes a piece from each lane. The answer is the message's number, and in the end its length."""
        data = words.tobytes()
        answers = []
        for lane, first in zip(lanes, words[lanes, 0].tolist(), strict=True):
            if first & _BEGINS:
                first = self._begin(first)
            number = first >> _NUMBER_SHIFT
            if (message := self._open.get(number)) is None:
                raise UnsupportedError("the kernel added to a printf message that it had not begun")
            start = WORD * (lane * _WORDS + 1)
            message += data[start : start + WORD * (first >> _LENGTH_SHIFT & _LENGTH_MASK)]
            answers.append(self._print(number) if first & _ENDS else first)
        words[lanes, 0] = answers

    def _begin(self, first: int) -> int:
        """Opens a message, and gives the first word with its number in it."""
        number = next(self._numbers)
        self._open[number] = bytearray()
        flags_and_length = first % (1 << _NUMBER_SHIFT) & ~_BEGINS
        return number << _NUMBER_SHIFT | flags_and_length

    def _print(self, number: int) -> int:
        arguments = Words(bytes(self._open.pop(number)))
        control = arguments.number()
        stream = STDERR if control and control[0] & _TO_STDERR else STDOUT
        return self._transcript.printf(stream, arguments.string() or b"", arguments)
