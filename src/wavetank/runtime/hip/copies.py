"""Copies and fills, in one, two and three dimensions.

Their memory is checked twice: for the call's status, and again when the stream comes to them, since another
stream may have freed it by then, and a graph may be launched long after it was built.
"""

import ctypes
import mmap
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Annotated, Any, NamedTuple

import numpy as np

from wavetank.findings import Error
from wavetank.rules.memory import MEMORY_COPY_OUT_OF_BOUNDS
from wavetank.runtime import linux
from wavetank.runtime.client.process import BadAddress
from wavetank.runtime.client.sites import Site
from wavetank.runtime.forwarder.wire import Gone
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.memory import Extent
from wavetank.runtime.hip.modules import variable
from wavetank.runtime.hip.refusals import refuse, refusing, unless_handled
from wavetank.runtime.hip.spans import Span, locate, locate_for_call
from wavetank.runtime.hip.state import Hip, Operation, Stream
from wavetank.runtime.memory import arena
from wavetank.runtime.probes import Probe
from wavetank.runtime.session import misuse
from wavetank.runtime.session.misuse import Access, Frees, Misuse
from wavetank.runtime.table import Byte, Int, Ptr, Short, Size, Status, UInt, by_value

Box = tuple[int, int, int]  # bytes, rows and slices

_ON_HOST, DEFAULT = 0, 4  # hipMemcpyKind
_KINDS = (0, 1, 2, 3, DEFAULT, 1024)
_SPARSE = 1 << 28  # zeroing this much gives the pages back, so that a huge buffer need not fit in memory
_CHUNK = 1 << 22
_COPY_3D = struct.Struct("19Qi")
_FILL = struct.Struct("QI2QIQ")
_HOST_TYPE, _ARRAY_TYPE = 1, 10  # hipMemoryType


class Side(NamedTuple):
    address: int
    pitch: int = 0
    height: int = 0  # rows from one slice to the next

    def rows(self, box: Box) -> Iterator[int]:
        return ((z * self.height + y) * self.pitch for z in range(box[2]) for y in range(box[1]))

    def moved(self, x: int, y: int, z: int = 0) -> "Side":
        return self._replace(address=self.address and self.address + (z * self.height + y) * self.pitch + x)

    def access(self, box: Box, *, writes: bool) -> Access:
        """From the first byte of a box to its last."""
        width, height, depth = box
        return Access(self.address, ((depth - 1) * self.height + height - 1) * self.pitch + width, writes)

    def check_shape(self, hip: Hip, box: Box) -> None:
        width, height, depth = box
        require(self.address)
        if (height, depth) != (1, 1):
            _check_pitch(hip, width, self.pitch)
        if depth > 1 and height > self.height:
            message = f"each slice takes {height:,} rows, but slices are {self.height:,} rows apart"
            raise _misshapen(hip, message, Code.InvalidValue)


def _check_pitch(hip: Hip, width: int, pitch: int) -> None:
    if width > pitch:
        message = f"each row takes {width:,} bytes, but the pitch is {pitch:,}"
        raise _misshapen(hip, message, Code.InvalidPitchValue)


def _misshapen(hip: Hip, message: str, code: Code) -> Status:
    return unless_handled(
        hip, [MEMORY_COPY_OUT_OF_BOUNDS.finding(message, "check the order of the sizes")], code
    )


@dataclass(eq=False)
class Transfer(Operation):
    """The host does it when it reaches the head of its queue."""

    box: Box
    to: Side
    # These two have an entry for each of `sides`, as `check` found it, unless there is nothing to do.
    accesses: list[Access] = field(default_factory=list, init=False)
    spans: list[Span] = field(default_factory=list, init=False)
    site: Site | None = field(default=None, init=False)  # of the call, or of the one that made its node
    just_checked = False  # no other call has run since, so `spans` still hold
    failed = False

    @property
    def sides(self) -> list[tuple[Side, bool]]:
        """With whether each is written."""
        return [(self.to, True)]

    def check(self, hip: Hip, *, in_graph: bool) -> None:
        self.site = hip.call.site
        for side, writes in self.sides if prod(self.box) else ():
            side.check_shape(hip, self.box)
            access = side.access(self.box, writes=writes)
            self.accesses.append(access)
            try:
                self.spans.append(locate_for_call(hip, access, in_graph=in_graph))
            except Misuse as mistake:
                raise refuse(hip, mistake) from None

    def perform(self, hip: Hip, spans: list[Span]) -> None:
        raise NotImplementedError

    def start(self, hip: Hip, stream: Stream) -> None:
        def step() -> bool:
            track = f"device {stream.context.ordinal} {stream.track}"
            with hip.session.traced(track, self.label, bytes=prod(self.box)), suppress(Gone):
                self.failed = not self._attempt(hip)
            return True

        if prod(self.box):
            self._watch(hip, stream)
            stream.then(step)

    def _attempt(self, hip: Hip) -> bool:
        assert self.site
        try:
            spans = self.spans if self.just_checked else [locate(hip, each) for each in self.accesses]
            self.perform(hip, spans)
        except Misuse as mistake:
            misuse.report(hip.session, mistake.finding, self.site)
        except BadAddress as error:
            misuse.report(hip.session, misuse.unreachable(error).finding, self.site)
        except Error as error:
            hip.session.report_error(error, self.site)
        else:
            return True
        return False

    def _watch(self, hip: Hip, stream: Stream) -> None:
        scheduler, session = stream.context.scheduler, hip.session
        sanitizer = stream.context.device.engine.sanitizer
        if not sanitizer or self.box[1:] != (1, 1):
            return
        from wavetank.sanitizers import copies

        stream.then()  # puts it behind the streams that it waits for implicitly
        for address, _, writes in self.accesses:
            if mapping := scheduler.memory.at(address):
                offset = address - mapping.start
                size = min(self.box[0], mapping.size - offset)
                side = copies.Copy(
                    mapping, offset, size, writes, hip.call.site, lambda f: session.report([f])
                )
                with scheduler.lock:
                    sanitizer.copying(stream.engine_stream, side)

    def defined(self, hip: Hip, offset: int, size: int) -> None:
        for memory in list(hip.allocations.memories.values()):
            if memory.shadows:
                memory.define(self.to.address + offset, size)


@dataclass(eq=False)
class Copy(Transfer):
    node_type = 1
    origin: Side
    kind: int

    @property
    def sides(self) -> list[tuple[Side, bool]]:
        return [*super().sides, (self.origin, False)]

    def check(self, hip: Hip, *, in_graph: bool) -> None:
        """As in HIP, the pointers decide the direction, whatever `kind` says, unless both are the host's."""
        super().check(hip, in_graph=in_graph)
        if self.spans and self.kind not in (_ON_HOST, DEFAULT) and not any(span.host for span in self.spans):
            message = "the copy's direction names the device, but both pointers are to ordinary host memory"
            finding = MEMORY_COPY_OUT_OF_BOUNDS.finding(
                message, "pass memory from hipMalloc, or use hipMemcpyDefault"
            )
            raise unless_handled(hip, [finding], Code.InvalidValue)

    def perform(self, hip: Hip, spans: list[Span]) -> None:
        target, source = spans
        size, height, depth = self.box
        process = hip.process
        box = self.box
        if depth == 1 and self.to.pitch == self.origin.pitch == size:
            size, box = size * height, (0, 1, 1)
        for to, origin in zip(self.to.rows(box), self.origin.rows(box), strict=True):
            if target.host and source.host:
                ctypes.memmove(target.host + to, source.host + origin, size)
            elif target.host:
                process.read_into(target.host + to, source.address + origin, size)
            elif source.host:
                process.write_from(source.host + origin, target.address + to, size)
            else:
                for at in range(0, size, _CHUNK):
                    data = process.read(source.address + origin + at, min(_CHUNK, size - at))
                    process.write(target.address + to + at, data)
            self.defined(hip, to, size)

    def parameters(self, hip: Hip) -> bytes:
        origin, to = (
            (0, 0, 0, 0, s.address, s.pitch or self.box[0], self.box[0], s.height or self.box[1])
            for s in (self.origin, self.to)
        )
        return _COPY_3D.pack(*origin, *to, *self.box, self.kind)


@dataclass(eq=False)
class Fill(Transfer):
    node_type = 2
    value: int
    unit: int

    def check(self, hip: Hip, *, in_graph: bool) -> None:
        super().check(hip, in_graph=in_graph)
        with refusing(hip):
            for span in self.spans:
                self._require_reachable(hip, span)

    def _require_reachable(self, hip: Hip, span: Span) -> None:
        if not span.host:
            raise misuse.stray(self.accesses[0], hip.session.state(Frees), ())

    def perform(self, hip: Hip, spans: list[Span]) -> None:
        [target] = spans
        self._require_reachable(hip, target)
        for offset in self.to.rows(self.box):
            self._fill(target, offset, self.box[0])
            self.defined(hip, offset, self.box[0])

    def _fill(self, target: Span, offset: int, size: int) -> None:
        start = target.host + offset
        if not self.value and size >= _SPARSE and isinstance(target.owner, arena.Block):
            head = -start % linux.PAGE
            pages = (size - head) // linux.PAGE * linux.PAGE
            linux.libc.madvise(start + head, pages, mmap.MADV_REMOVE)
            ctypes.memset(start, 0, head)
            ctypes.memset(start + head + pages, 0, size - head - pages)
        else:
            np.frombuffer(arena.view(start, size), f"u{self.unit}").fill(self.value)

    def parameters(self, hip: Hip) -> bytes:
        return _FILL.pack(
            self.to.address, self.unit, self.box[1], self.to.pitch, self.value, self.box[0] // self.unit
        )


# Each of these makes an operation from a call's arguments, for the calls below and for graphs' nodes.


def _copy(to: Side, origin: Side, box: Box, kind: int) -> Copy:
    require(kind in _KINDS, Code.InvalidMemcpyDirection)
    return Copy(box, to, origin, kind)


def copy_1d(hip: Hip, to: Ptr, origin: Ptr, size: Size, kind: Int) -> Copy:
    return _copy(Side(to), Side(origin), (size, 1, 1), kind)


def _copy_directed(hip: Hip, to: Ptr, origin: Ptr, size: Size) -> Copy:
    return copy_1d(hip, to, origin, size, DEFAULT)


def _copy_peer(hip: Hip, to: Ptr, to_device: Int, origin: Ptr, origin_device: Int, size: Size) -> Copy:
    hip.runtime.context(to_device)
    hip.runtime.context(origin_device)
    return copy_1d(hip, to, origin, size, DEFAULT)


def _copy_2d(
    hip: Hip, to: Ptr, to_pitch: Size, origin: Ptr, pitch: Size, width: Size, height: Size, kind: Int
) -> Copy:
    _check_pitch(hip, width, min(to_pitch, pitch))
    return _copy(Side(to, to_pitch), Side(origin, pitch), (width, height, 1), kind)


def _no_arrays(used: object) -> None:
    require(not used, Code.NotSupported, "arrays are not supported")


def _side_3d(array: int, x: int, y: int, z: int, address: int, pitch: int, _width: int, rows: int) -> Side:
    _no_arrays(array)
    return Side(address, pitch, rows).moved(x, y, z)


def copy_3d(hip: Hip, parameters: Ptr) -> Copy:
    *words, width, height, depth, kind = hip.process.get(parameters, _COPY_3D.format)
    for _, x, _, _, _, pitch, _, _ in (words[:8], words[8:]):
        if x and x + width > pitch:
            message = f"each row ends at byte {x + width:,}, but the pitch is {pitch:,}"
            raise _misshapen(hip, message, Code.InvalidValue)
    return _copy(_side_3d(*words[8:]), _side_3d(*words[:8]), (width, height, depth), kind)


def _copy_3d_peer(hip: Hip, parameters: Ptr) -> Copy:
    *words, width, height, depth = hip.process.get(parameters, "8Qi8Qi3Q")
    hip.runtime.context(words[8])
    hip.runtime.context(words[17])
    return _copy(_side_3d(*words[9:17]), _side_3d(*words[:8]), (width, height, depth), DEFAULT)


def _driver_side(kind: int, host: int, device: int, pitch: int, rows: int = 0) -> Side:
    _no_arrays(kind == _ARRAY_TYPE)
    # HIP 5 numbers the kinds from 0, so there the host's number means the device.
    return Side((host or device) if kind <= _HOST_TYPE else (device or host), pitch, rows)


def _driver_2d(hip: Hip, parameters: Ptr) -> Copy:
    *words, width, height = hip.process.get(parameters, "2Qi4Q" * 2 + "2Q")
    to, origin = (
        _driver_side(kind, host, device, pitch or width).moved(x, y)
        for x, y, kind, host, device, _, pitch in (words[7:], words[:7])
    )
    return _copy(to, origin, (width, height, 1), DEFAULT)


def driver_3d(hip: Hip, parameters: Ptr) -> Copy:
    *words, width, height, depth = hip.process.get(parameters, "4Qi5Q" * 2 + "3Q")
    to, origin = (
        _driver_side(kind, host, device, pitch or width, rows or height).moved(x, y, z)
        for x, y, z, _, kind, host, device, _, pitch, rows in (words[10:], words[:10])
    )
    return _copy(to, origin, (width, height, depth), DEFAULT)


def _within(hip: Hip, symbol: int, size: int, offset: int, *, writes: bool) -> int:
    try:
        found = variable(hip, symbol, needed=True)
    except Probe as refusal:
        finding = MEMORY_COPY_OUT_OF_BOUNDS.finding(
            refusal.hint, "pass the variable itself, not its name or address"
        )
        raise unless_handled(hip, [finding], refusal.code) from None
    if offset + size > found.size:
        raise refuse(hip, misuse.overrun(Access(found.start + offset, size, writes), found))
    return found.start + offset


def to_symbol(hip: Hip, symbol: Ptr, origin: Ptr, size: Size, offset: Size, kind: Int) -> Copy:
    require(kind not in (0, 2), Code.InvalidMemcpyDirection)
    return copy_1d(hip, _within(hip, symbol, size, offset, writes=True), origin, size, kind)


def from_symbol(hip: Hip, to: Ptr, symbol: Ptr, size: Size, offset: Size, kind: Int) -> Copy:
    require(kind not in (0, 1), Code.InvalidMemcpyDirection)
    return copy_1d(hip, to, _within(hip, symbol, size, offset, writes=False), size, kind)


def fill(to: Side, value: int, unit: int, width: int, height: int = 1, depth: int = 1) -> Fill:
    return Fill((width * unit, height, depth), to, value % (1 << 8 * unit), unit)


def fill_node(hip: Hip, parameters: Ptr) -> Fill:
    address, unit, height, pitch, value, width = hip.process.get(parameters, _FILL.format)
    require(unit in (1, 2, 4) and width and height)
    return fill(Side(address, pitch), value, unit, width, height)


def _fill_1d(unit: int, hip: Hip, to: int, value: int, count: int) -> Fill:
    return fill(Side(to), value, unit, count)


def _fill_2d(unit: int, hip: Hip, to: int, pitch: int, value: int, width: int, height: int) -> Fill:
    return fill(Side(to, pitch), value, unit, width, height)


def _fill_3d(hip: Hip, pointer: Annotated[bytes, by_value(32)], value: Int, extent: Extent) -> Fill:
    address, pitch, _, rows = struct.unpack("4Q", pointer)
    return fill(Side(address, pitch, rows), value, 1, *struct.unpack("3Q", extent))


def _run(hip: Hip, transfer: Transfer, handle: int, *, synchronous: bool) -> None:
    """HIP waits for any copy of unpinned memory or within the host, and for none within one device."""
    stream = hip.stream(handle)
    transfer.check(hip, in_graph=bool(stream.capture))
    spans = transfer.spans
    if synchronous:
        hip.refuse_unsafe()
    if not prod(transfer.box):
        return
    if stream.capture:
        hip.enqueue(stream, transfer)
        return
    places = {span.ordinal for span in spans}
    # A copy of another device's memory is in order with that device's null stream, unless it is an
    # asynchronous one between two devices.
    joins = isinstance(transfer, Copy) and (synchronous or len(places - {None}) == 1)
    nulls = [other.null for other in stream.context.others if joins and other.ordinal in places]
    for null in nulls:
        stream.follow(null.context, hip.end_of(null))
    transfer.just_checked = True  # an idle stream does it at once
    hip.enqueue(stream, transfer)
    transfer.just_checked = False
    for null in nulls:
        null.follow(stream.context, hip.end_of(stream))
        hip.call.on_idle.add(null.context.wake)
    on_host = isinstance(transfer, Copy) and places == {None}
    within_device = len(places) == 1 and None not in places
    if on_host or not all(span.host for span in spans) or (synchronous and not within_device):
        hip.wait(stream.context, hip.end_of(stream))
        require(not transfer.failed)


def types_of(make: Callable[..., Operation]) -> list[Any]:
    return [hint for hint in make.__annotations__.values() if hasattr(hint, "__metadata__")]


def _define(name: str, make: Callable[..., Transfer], *types: Any) -> None:
    """The call, and its Async form, which also takes a stream."""

    def plain(hip: Hip, *values: Any) -> None:
        _run(hip, make(hip, *values), 0, synchronous=True)

    def on_stream(hip: Hip, *values: Any) -> None:
        _run(hip, make(hip, *values[:-1]), values[-1], synchronous=False)

    types = types or tuple(types_of(make))
    api.define(name, plain, *types, sited=True)
    api.define(f"{name}Async", on_stream, *types, Ptr, sited=True)


_define("hipMemcpy", copy_1d)
for _direction in ("HtoD", "DtoH", "DtoD"):
    _define(f"hipMemcpy{_direction}", _copy_directed)
_define("hipMemcpyPeer", _copy_peer)
_define("hipMemcpy2D", _copy_2d)
_define("hipMemcpy3D", copy_3d)
_define("hipMemcpy3DPeer", _copy_3d_peer)
_define("hipMemcpyParam2D", _driver_2d)
_define("hipDrvMemcpy3D", driver_3d)
_define("hipMemcpyToSymbol", to_symbol)
_define("hipMemcpyFromSymbol", from_symbol)
_define("hipMemset", partial(_fill_1d, 1), Ptr, Int, Size)
_define("hipMemset2D", partial(_fill_2d, 1), Ptr, Size, Int, Size, Size)
_define("hipMemset3D", _fill_3d)
for _unit, _type in ((1, Byte), (2, Short), (4, UInt)):
    _define(f"hipMemsetD{8 * _unit}", partial(_fill_1d, _unit), Ptr, _type, Size)
    _define(f"hipMemsetD2D{8 * _unit}", partial(_fill_2d, _unit), Ptr, Size, _type, Size, Size)


@api.function(sited=True)
def hipMemcpyWithStream(hip: Hip, to: Ptr, origin: Ptr, size: Size, kind: Int, stream: Ptr) -> None:
    _run(hip, copy_1d(hip, to, origin, size, kind), stream, synchronous=True)


@api.function(sited=True)
def hipDrvMemcpy2DUnaligned(hip: Hip, parameters: Ptr) -> None:
    _run(hip, _driver_2d(hip, parameters), 0, synchronous=True)


@api.function(sited=True)
def hipMemcpyBatchAsync(
    hip: Hip,
    targets: Ptr,
    sources: Ptr,
    sizes: Ptr,
    count: Size,
    hints: Ptr,
    starts: Ptr,
    hint_count: Size,
    failed: Ptr,
    stream: Ptr,
) -> None:
    require(0 < count < 1 << 24)
    columns = (hip.process.get(address, f"{count}Q") for address in (targets, sources, sizes))
    for index, (to, origin, size) in enumerate(zip(*columns, strict=True)):
        hip.put_any(failed, "Q", index)
        _run(hip, copy_1d(hip, to, origin, size, DEFAULT), stream, synchronous=False)
    hip.put_any(failed, "q", -1)
