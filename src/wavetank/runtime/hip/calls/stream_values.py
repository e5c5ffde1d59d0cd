"""Streams that write a word of memory, or wait until one has some value. A unit is the word's size."""

from ctypes import c_uint32, c_uint64, sizeof
from dataclasses import dataclass
from functools import partial

from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.calls.refusals import refusing
from wavetank.runtime.hip.calls.transfers import Fill, Side
from wavetank.runtime.hip.codes import require
from wavetank.runtime.hip.enums import NodeType, WaitCondition, is_member
from wavetank.runtime.hip.state import ordering
from wavetank.runtime.hip.state.capture import capture_of
from wavetank.runtime.hip.state.context import Stream
from wavetank.runtime.hip.state.operation import Operation
from wavetank.runtime.hip.state.spans import Span, locate_for_call
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.session.misuse import Access
from wavetank.runtime.table import Ptr, Size, UInt


@dataclass(eq=False)
class _WaitForValue(Operation):
    node_type = NodeType.BatchMemOp
    place: Span
    unit: int
    condition: int  # a WaitCondition
    value: int
    mask: int

    def _holds(self) -> bool:
        word = (c_uint32 if self.unit == sizeof(c_uint32) else c_uint64).from_address(self.place.host).value
        match self.condition:
            case WaitCondition.Gte:
                return word & self.mask >= self.value
            case WaitCondition.Eq:
                return word & self.mask == self.value
            case WaitCondition.And:
                return word & self.mask & self.value != 0
            case _:  # Nor
                return ~(word | self.value) & self.mask != 0

    def start(self, hip: Hip, stream: Stream) -> None:
        sanitizer = stream.context.device.engine.sanitizer

        def step() -> bool:
            over = self._holds()
            # Any work so far may have set the value, so the race checks must take all of it to come first.
            if over and sanitizer:
                sanitizer.host_saw(None)
            return over

        stream.then(step)


def _wait_value(
    unit: int, hip: Hip, stream: int, address: int, value: int, condition: int, mask: int
) -> None:
    require(address)
    with refusing(hip):
        place = locate_for_call(hip, Access(address, unit, writes=False))
    require(place.host and is_member(condition, WaitCondition))
    ordering.enqueue(hip, hip.stream(stream), _WaitForValue(place, unit, condition, value, mask))


def _write_value(unit: int, hip: Hip, handle: int, address: int, value: int) -> None:
    stream = hip.stream(handle)
    fill = Fill.of(Side(address), value, unit, count=1)
    fill.check(hip, in_graph=bool(capture_of(hip, stream)))
    ordering.enqueue(hip, stream, fill)


api.define("hipStreamWaitValue32", partial(_wait_value, 4), Ptr, Ptr, UInt, UInt, UInt, sited=True)
api.define("hipStreamWaitValue64", partial(_wait_value, 8), Ptr, Ptr, Size, UInt, Size, sited=True)
api.define("hipStreamWriteValue32", partial(_write_value, 4), Ptr, Ptr, UInt, sited=True)
api.define("hipStreamWriteValue64", partial(_write_value, 8), Ptr, Ptr, Size, sited=True)
