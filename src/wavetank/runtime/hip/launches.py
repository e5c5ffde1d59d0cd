"""Launches, and what a kernel allows of them."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from math import prod
from typing import Annotated

from wavetank import devices
from wavetank.engine import Launch
from wavetank.findings import KernelError
from wavetank.machine.arguments import Arguments
from wavetank.machine.plan import Plan
from wavetank.rounding import divide_up
from wavetank.rules.launch import LAUNCH_REFUSED
from wavetank.runtime.client.process import BadAddress
from wavetank.runtime.client.sites import Site
from wavetank.runtime.hip import codes, modules, properties
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.modules import Function
from wavetank.runtime.hip.refusals import unless_handled
from wavetank.runtime.hip.state import Hip, Operation, Stream
from wavetank.runtime.hip.streams import hipEventRecordWithFlags
from wavetank.runtime.memory.arena import Block
from wavetank.runtime.probes import Probe
from wavetank.runtime.session import Origin
from wavetank.runtime.table import Int, Ptr, Size, Status, UInt, by_value

Dim3 = Annotated[bytes, by_value(12)]

_MOST_ARGUMENTS, _MOST_BYTES = 48, 4096  # that a permit can hold; see native.c
_BACKLOG = 16384  # packets in a stream, beyond which a launch waits, as it would for a full hardware queue
_BUFFER, _BUFFER_SIZE, _END = 1, 2, 3  # the keys of `extra`
_COOPERATIVE, _CLUSTER = 2, 4  # hipLaunchAttributeID
_NODE = struct.Struct("3I2Q3IQI")  # hipKernelNodeParams
_dim3 = struct.Struct("3I").unpack
# What HIP itself refuses, so that a program can go on to try something else.
_REFUSALS = {
    "launch-block-invalid": Code.InvalidConfiguration,
    "launch-block-over-bound": Code.LaunchFailure,
    "launch-grid-invalid": Code.InvalidConfiguration,
    "launch-cluster-invalid": Code.InvalidConfiguration,
    "launch-lds-exceeded": Code.InvalidValue,
    "launch-cooperative-too-large": Code.CooperativeLaunchTooLarge,
}
# HIP lets these through, and the queue aborts.
_OUT_OF_RESOURCES = ("launch-registers-exceeded", "launch-scratch-exceeded")


@dataclass(eq=False)
class KernelLaunch(Operation):
    node_type = 0
    address: int  # how the client named the function
    function: Function
    config: Launch
    plan: Plan
    values: bytes
    site: Site
    _shown: Block | None = field(default=None, init=False)

    @property
    def label(self) -> str:
        return self.function.kernel.name

    def start(self, hip: Hip, stream: Stream) -> None:
        device, plan = stream.context.device, self.plan
        require(self.function.context is stream.context, Code.InvalidDevice, "the kernel is another device's")
        block = bytearray(self.values) + plan.hidden[len(self.values) :]
        job = device.engine.job(plan, Arguments(block, [], []))
        job.origin = Origin(self.site, stream.track)
        stream.submit(job)
        if stream.engine_stream.unfinished >= _BACKLOG:
            hip.session.invalidate()  # so that the next launch is not posted, and can be made to wait

    def parameters(self, hip: Hip) -> bytes:
        layout, config = self.function.layout, self.config
        table = 8 * len(layout) + 8
        block = self._shown = self._shown or hip.session.arena.allocate(table + len(self.values))
        pointers = [block.address + table + offset for offset, _ in layout]
        block.view()[:] = struct.pack(f"{len(layout)}Q8x", *pointers) + self.values
        return _NODE.pack(*config.block, 0, self.address, *config.grid, block.address, config.shared_mem)


def _values(hip: Hip, function: Function, arguments: int, extra: int) -> bytes:
    """The explicit part of the kernarg block."""
    process = hip.process
    if extra:
        keys = process.get(extra, "5Q")
        require(not arguments and keys[::2] == (_BUFFER, _BUFFER_SIZE, _END))
        (size,) = process.get(keys[3], "Q")
        if not function.kernel.info.arguments:  # written in assembly, with no layout to go by
            return process.read(keys[1], size)
        function.kernel.raw_arguments(
            bytearray(min(size, function.size))
        )  # reports a block that is too short
        return process.read(keys[1], function.size)
    require(arguments or not function.layout)
    values = bytearray(function.size)
    for (offset, size), pointer in zip(
        function.layout, process.get(arguments, f"{len(function.layout)}Q"), strict=True
    ):
        values[offset : offset + size] = process.read(pointer, size)
    return bytes(values)


def _prepare(
    hip: Hip, address: int, function: Function, config: Launch, arguments: int, extra: int = 0
) -> KernelLaunch:
    plan = function.kernel.engine.plan(function.kernel.loaded, config)
    return KernelLaunch(
        address, function, config, plan, _values(hip, function, arguments, extra), hip.call.site
    )


@contextmanager
def _launching(hip: Hip) -> Iterator[None]:
    """Turns whatever keeps a kernel from running into HIP's status, and a finding if that is due."""
    try:
        yield
    except KernelError as error:
        rules = [finding.rule for finding in error.findings]
        if refused := [rule for rule in rules if rule in _REFUSALS]:
            raise unless_handled(hip, error.findings, _REFUSALS[refused[0]]) from None
        hip.session.report_error(error, hip.call.site)
        code = Code.LaunchOutOfResources if rules[0] in _OUT_OF_RESOURCES else Code.LaunchFailure
        raise Status(code) from None
    except Status as status:
        if status.code == Code.NoBinaryForGpu:  # it is wavetank's --target that is wrong, as has been said
            raise
        reason = status.hint if isinstance(status, Probe) else status.reason
        raise _refused(hip, status.code, reason or codes.text(status.code)) from None
    except BadAddress as error:
        raise _refused(hip, Code.InvalidValue, str(error)) from None


def _refused(hip: Hip, code: int, reason: str) -> Status:
    message = f"the launch was refused with {codes.NAMES[code]}: {reason}"
    finding = LAUNCH_REFUSED.finding(message, "check the status of each launch, as with hipGetLastError")
    return unless_handled(hip, [finding], code)


def _launch(
    hip: Hip, address: int, config: Launch, handle: int, arguments: int, extra: int = 0
) -> tuple[Stream, KernelLaunch]:
    with _launching(hip):
        stream = hip.stream(handle)
        function = modules.function(hip, address, stream.context, needed=True)
        launch = _prepare(hip, address, function, config, arguments, extra)
        if stream.engine_stream.unfinished >= _BACKLOG:
            hip.call.wait(stream.context.device, lambda: stream.engine_stream.unfinished < _BACKLOG // 2)
        hip.enqueue(stream, launch)
    return stream, launch


def kernel_node(hip: Hip, parameters: Ptr) -> KernelLaunch:
    fields = hip.process.get(parameters, _NODE.format)
    (extra, address), (arguments, shared) = fields[3:5], fields[8:]
    with _launching(hip):
        function = modules.function(hip, address, hip.context, needed=True)
        return _prepare(hip, address, function, Launch(fields[5:8], fields[:3], shared), arguments, extra)


@api.function(sited=True, exported=False)
def launch_first(
    hip: Hip,
    address: Ptr,
    in_module: Int,
    grid: Dim3,
    block: Dim3,
    shared: Size,
    handle: Ptr,
    arguments: Ptr,
    extra: Ptr,
    slot: UInt,
    permit: Ptr,
) -> None:
    name = hip.call.name = "hipModuleLaunchKernel" if in_module else "hipLaunchKernel"
    if in_module:
        with _launching(hip):
            hip.get(Function, address)
    stream, launch = _launch(
        hip, address, Launch(_dim3(grid), _dim3(block), shared), handle, arguments, extra
    )
    layout, size = launch.function.layout, launch.function.size
    needs_answer = hip.runtime.captures or hip.runtime.launches_block
    if len(layout) <= _MOST_ARGUMENTS and size <= _MOST_BYTES and not needs_answer:
        hip.permits[slot] = name, stream, launch
        hip.put(permit, f"Q2I{2 * len(layout)}H", hip.session.epoch, size, len(layout), *chain(*layout))


@api.function(sited=True, posted=True, exported=False)
def launch_again(hip: Hip, slot: Size) -> None:
    call = hip.call
    call.name, stream, like = hip.permits[slot]
    hip.enqueue(
        stream, KernelLaunch(like.address, like.function, like.config, like.plan, call.rest, call.site)
    )


@api.function(sited=True)
def hipLaunchCooperativeKernel(
    hip: Hip, address: Ptr, grid: Dim3, block: Dim3, arguments: Ptr, shared: UInt, stream: Ptr
) -> None:
    _launch(hip, address, Launch(_dim3(grid), _dim3(block), shared, cooperative=True), stream, arguments)


def _module_cooperative(hip: Hip, address: int, *values: int) -> None:
    x, y, z, width, height, depth, shared, stream, arguments = values
    _launch(
        hip, address, Launch((x, y, z), (width, height, depth), shared, cooperative=True), stream, arguments
    )


def _timed(
    hip: Hip, address: int, config: Launch, stream: int, arguments: int, extra: int, start: int, stop: int
) -> None:
    if start:
        hipEventRecordWithFlags(hip, start, stream)
    _launch(hip, address, config, stream, arguments, extra)
    if stop:
        hipEventRecordWithFlags(hip, stop, stream)


@api.function(sited=True)
def hipExtLaunchKernel(
    hip: Hip,
    address: Ptr,
    grid: Dim3,
    block: Dim3,
    arguments: Ptr,
    shared: Size,
    stream: Ptr,
    start: Ptr,
    stop: Ptr,
) -> None:
    _timed(hip, address, Launch(_dim3(grid), _dim3(block), shared), stream, arguments, 0, start, stop)


def _module_in_work_items(hip: Hip, address: int, x: int, y: int, z: int, *values: int) -> None:
    hip.call.name = "hipExtModuleLaunchKernel"
    with _launching(hip):
        require(all(values[:3]) and x and y and z, Code.InvalidConfiguration)
    block = min(x, values[0]), min(y, values[1]), min(z, values[2])
    grid = divide_up(x, block[0]), divide_up(y, block[1]), divide_up(z, block[2])
    _timed(hip, address, Launch(grid, block, values[3], global_size=(x, y, z)), *values[4:])


api.define("hipModuleLaunchCooperativeKernel", _module_cooperative, Ptr, *[UInt] * 7, Ptr, Ptr, sited=True)
for _name in ("hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel"):
    for _symbol in sorted(
        {_name, *(name for name in api.names if _name in name)}
    ):  # HIP 5's are C++ functions
        api.define(_symbol, _module_in_work_items, Ptr, *[UInt] * 6, Size, *[Ptr] * 5, sited=True)


def _configured(hip: Hip, layout: str, address: int, function: int, arguments: int, extra: int = 0) -> None:
    fields = hip.process.get(address, layout)
    shared, stream, attributes, count = fields[6:]
    config = Launch(fields[:3], fields[3:6], shared)
    for index in range(count):
        kind, *words = hip.process.get(attributes + 72 * index, "i4x3I")
        if kind == _COOPERATIVE:
            config = config._replace(cooperative=bool(words[0]))
        elif kind == _CLUSTER and prod(words) != 1:
            config = config._replace(cluster=(words[0], words[1], words[2]))
    _launch(hip, function, config, stream, arguments, extra)


@api.function(sited=True)
def hipLaunchKernelExC(hip: Hip, config: Ptr, function: Ptr, arguments: Ptr) -> None:
    _configured(hip, "6I3QI", config, function, arguments)


@api.function(sited=True)
def hipDrvLaunchKernelEx(hip: Hip, config: Ptr, function: Ptr, arguments: Ptr, extra: Ptr) -> None:
    _configured(hip, "7I2QI", config, function, arguments, extra)


def _fit(hip: Hip, address: int, block: int, shared: int) -> devices.Fit:
    function = modules.function(hip, address, hip.context)
    return devices.occupancy(function.context.device.model, function.resources, block, min(shared, 1 << 31))


def _attributes(hip: Hip, address: int) -> list[int]:
    """By hipFunction_attribute."""
    fit = _fit(hip, address, 1, 0)
    used, (major, minor) = fit.resources, properties.version(fit.device)
    vgprs, version = used.vgprs_used or used.vgprs, 10 * major + minor
    return [
        fit.max_block,
        used.lds,
        0,
        used.scratch,
        vgprs,
        version,
        version,
        0,
        fit.device.max_lds - used.lds,
        0,
    ]


@api.function(sited=True)
def hipFuncGetAttribute(hip: Hip, out: Ptr, attribute: UInt, address: Ptr) -> None:
    values = _attributes(hip, address)
    require(attribute < len(values))
    hip.put(out, "i", values[attribute])


@api.function(sited=True)
def hipFuncGetAttributes(hip: Hip, out: Ptr, address: Ptr) -> None:
    values = _attributes(hip, address)
    hip.put(out, "2i2Q5iQ", *(values[index] for index in (6, 7, 2, 3, 8, 0, 4, 9, 5, 1)))


@api.function(sited=True)
def hipFuncSetAttribute(hip: Hip, address: Ptr, attribute: Int, value: Int) -> None:
    """Neither changes anything: a launch may have all the LDS without asking."""
    room = _attributes(hip, address)[8]
    require((attribute == 8 and 0 <= value <= room) or (attribute == 9 and -1 <= value <= 100))


@api.function("hipFuncSetSharedMemConfig")
def hipFuncSetCacheConfig(hip: Hip, address: Ptr, preference: UInt) -> None:
    require(address, Code.InvalidDeviceFunction)
    require(preference <= 3)


def _active_blocks(hip: Hip, out: int, address: int, block: int, shared: int) -> None:
    require(block > 0)
    fit = _fit(hip, address, block, shared)
    hip.put(out, "i", fit.resident_groups // properties.multiprocessors(fit.device))


def _best_block(hip: Hip, grid: int, block: int, address: int, shared: int, limit: int) -> None:
    first = _fit(hip, address, 1, shared)
    most, wave = min(first.max_block, limit if limit > 0 else first.max_block), first.resources.wave_size
    fits = [_fit(hip, address, size, shared) for size in {most or 1, *range(wave, most, wave)}]
    best = max(fits, key=lambda fit: (fit.resident_groups * fit.block[0], fit.block[0]))
    hip.put(grid, "i", best.resident_groups)
    hip.put(block, "i", best.block[0] if best.fits else 0)


for _name in ("hipOccupancy", "hipModuleOccupancy"):
    for _flags in ("", "WithFlags"):
        api.define(f"{_name}MaxActiveBlocksPerMultiprocessor{_flags}", _active_blocks, Ptr, Ptr, Int, Size)
        if f"{_name}MaxPotentialBlockSize{_flags}" in api.names:
            api.define(f"{_name}MaxPotentialBlockSize{_flags}", _best_block, Ptr, Ptr, Ptr, Size, Int)
