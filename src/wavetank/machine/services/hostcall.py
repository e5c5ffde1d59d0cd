"""The host's side of ockl's hostcall buffer.

A wave pops a packet from the free stack, fills in eight words for each lane, pushes it on the ready stack,
and spins until the host clears its flag. Stacks hold a packet's index under a tag that changes with each use.
"""

import itertools
import struct

import numpy as np

from wavetank.findings import UnsupportedError
from wavetank.machine.memory import Memory
from wavetank.machine.services import blocks
from wavetank.machine.services.formatting import Words
from wavetank.machine.services.transcript import STDERR, STDOUT, Transcript

PRINTF, DEVICE_MEMORY = 2, 3

_BUFFER = struct.Struct("<6Q")  # headers, payloads, doorbell, free stack, ready stack, index mask
_READY = 4
_DOORBELL, _HEADERS = 64, 128  # offsets. The doorbell is a signal with no mailbox, which nobody listens to.
_HEADER = np.dtype([("next", "<u8"), ("lanes", "<u8"), ("service", "<u4"), ("waiting", "<u4")])
_LANES, _WORDS = 64, 8
_BEGINS, _ENDS = 1, 2  # flags in a message's first word, under its length in bits 5 to 7 and its number


class Hostcall:
    def __init__(self, memory: Memory, waves: int) -> None:
        self.packets = count = 1 << waves.bit_length()  # waves do not check for an empty stack
        payloads = _HEADERS + count * _HEADER.itemsize
        self.mapping = blocks.allocate(memory, payloads + count * _LANES * _WORDS * 8, "the hostcall buffer")
        contents, base = self.mapping.contents(), self.mapping.start
        self._fields = contents[: _BUFFER.size].cast("Q")
        self._headers = np.frombuffer(contents, _HEADER, count, _HEADERS)
        self._payloads = np.frombuffer(contents, "<u8", offset=payloads).reshape(count, _LANES, _WORDS)
        self._headers["next"][:-1] = np.arange(1, count)
        _BUFFER.pack_into(
            contents, 0, base + _HEADERS, base + payloads, base + _DOORBELL, count, 0, count - 1
        )
        self.taken = 0  # the top of the ready stack, when packets were last taken

    @property
    def pending(self) -> bool:
        return self._fields[_READY] != self.taken

    def take(self) -> list[int]:
        """The packets pushed since the last call, oldest first.

        Python cannot swap the top atomically, so it is never written: we stop at the top that we last saw.
        """
        top = self._fields[_READY]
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

    def request(self, packet: int) -> tuple[int, list[int], np.ndarray]:
        """The service, the lanes that want it, and every lane's words. The first word takes the answer."""
        _, mask, service, _ = self._headers[packet].item()
        return (
            service,
            [lane for lane in range(mask.bit_length()) if mask >> lane & 1],
            self._payloads[packet],
        )

    def places_of_answers(self) -> list[tuple[int, int]]:
        """The host address and size of everything that answering the pending packets will write."""
        packets = self._pushed_up_to(self._fields[_READY])
        parts = (part[n : n + 1] for n in packets for part in (self._payloads, self._headers))
        return [(part.ctypes.data, part.nbytes) for part in parts]

    def release(self, packets: list[int]) -> None:
        self._headers["waiting"][packets] = 0


class Messages:
    """A printf call comes in pieces: a word that chooses the stream, the format, and the arguments."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._open: dict[int, bytearray] = {}
        self._numbers = itertools.count()

    def add(self, lanes: list[int], words: np.ndarray) -> None:
        data, answers = words.tobytes(), words[lanes, 0].tolist()
        for position, (lane, first) in enumerate(zip(lanes, answers, strict=True)):
            if first & _BEGINS:
                answers[position] = first = first & 0xFF & ~_BEGINS | next(self._numbers) << 8
                self._open[first >> 8] = bytearray()
            if (message := self._open.get(first >> 8)) is None:
                raise UnsupportedError("the kernel added to a printf message that it had not begun")
            start = 8 * (lane * _WORDS + 1)
            message += data[start : start + 8 * (first >> 5 & 7)]
            if first & _ENDS:
                arguments = Words(bytes(self._open.pop(first >> 8)))
                stream = STDERR if (arguments.number() or b"\0")[0] & 1 else STDOUT
                answers[position] = self._transcript.printf(stream, arguments.string() or b"", arguments)
        words[lanes, 0] = answers
