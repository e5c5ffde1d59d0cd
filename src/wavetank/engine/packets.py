"""Dispatch packets that a program wrote itself, as HSA has it do.

`job_of` turns one into a `Launch`, which the engine plans like any other. The job's kernarg block and packet
are the program's own bytes, so that a kernel sees whatever mistakes are in them.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from wavetank.devices import Shape
from wavetank.engine.engine import Engine
from wavetank.engine.launch import Launch, Segments
from wavetank.findings import Finding, KernelError, Rule
from wavetank.machine import abi
from wavetank.machine.abi import hsa_kernel_dispatch_packet_t
from wavetank.machine.arguments import Arguments, Written
from wavetank.machine.job import Job
from wavetank.machine.memory import Mapping, Memory
from wavetank.machine.plan import LoadedKernel
from wavetank.rounding import divide_up
from wavetank.rules.launch import LAUNCH_PACKET_INVALID
from wavetank.rules.stack import STACK_DYNAMIC_NOT_GIVEN

_DIMENSIONS = 0b11  # of a packet's setup field
_KERNARG_NAME = "the kernarg block"


def job_of(engine: Engine, kernel: LoadedKernel, data: bytes, queue: int) -> Job:
    """Call it when the packet is about to start, since earlier work may still write its arguments."""
    packet = hsa_kernel_dispatch_packet_t.from_buffer_copy(data)
    launch = _launch(kernel, packet)
    kernarg = _kernarg(engine.memory, kernel, packet.kernarg_address)
    plan = engine.plan(kernel, launch)
    block = bytearray(kernarg.contents()[: abi.kernarg_size(kernel.info)])
    job = engine.job(plan, Arguments(block, [], [], as_written=True, written=Written(data, kernarg, queue)))
    if kernel.strict:
        job.report(list(_warnings(engine, kernel, packet)))
    return job


def _launch(kernel: LoadedKernel, packet: hsa_kernel_dispatch_packet_t) -> Launch:
    dimensions = packet.setup & _DIMENSIONS
    if not dimensions:
        raise _invalid(kernel, "the packet's setup field gives 0 dimensions", "set it to 1, 2 or 3")
    block = _shape(dimensions, packet.workgroup_size_x, packet.workgroup_size_y, packet.workgroup_size_z)
    size = _shape(dimensions, packet.grid_size_x, packet.grid_size_y, packet.grid_size_z)
    x, y, z = (divide_up(items, per_group or 1) for items, per_group in zip(size, block, strict=True))
    segments = Segments(packet.group_segment_size, packet.private_segment_size)
    return Launch((x, y, z), block, global_size=size, segments=segments)


def _shape(dimensions: int, x: int, y: int, z: int) -> Shape:
    """Launchers leave the sizes of unused dimensions at 0, which the specification does not allow."""
    if dimensions < 2:
        y = y or 1
    if dimensions < 3:
        z = z or 1
    return x, y, z


def _kernarg(memory: Memory, kernel: LoadedKernel, address: int) -> Mapping:
    """All from `address` to the end of its allocation. A kernel that takes no arguments needs none."""
    if owner := memory.at(address):
        skip = address - owner.start
        return replace(
            owner, start=address, size=owner.size - skip, host=owner.host + skip, name=_KERNARG_NAME
        )
    if all(argument.hidden for argument in kernel.info.arguments):
        return Mapping(address, 0, 0, False, _KERNARG_NAME, None)
    freed = next((each for each in memory.freed if not each.distance(address)), None)
    place = f"in {freed.name}, which was freed" if freed else "not in memory that the device can reach"
    raise _invalid(
        kernel,
        f"the packet's kernarg_address, {address:#x}, is {place}",
        "allocate the block from the kernarg region, and keep it until the dispatch is complete",
        details={"memory_names": [freed.name]} if freed else {},
    )


def _warnings(
    engine: Engine, kernel: LoadedKernel, packet: hsa_kernel_dispatch_packet_t
) -> Iterator[Finding]:
    info = kernel.info
    if info.dynamic_stack and packet.private_segment_size <= info.scratch_size:
        message = (
            f"the kernel asks for a dynamic stack, but the packet's private_segment_size is "
            f"{packet.private_segment_size:,}, and its own frame takes {info.scratch_size:,}"
        )
        cure = f"add room for its deepest calls; HIP gives {engine.model.stack_size:,} bytes"
        yield _finding(kernel, STACK_DYNAMIC_NOT_GIVEN, message, cure)
    address = packet.kernarg_address
    if address % abi.KERNARG_ALIGNMENT and abi.kernarg_size(info):
        message = f"the packet's kernarg_address, {address:#x}, is not a multiple of {abi.KERNARG_ALIGNMENT}"
        yield _finding(
            kernel, LAUNCH_PACKET_INVALID, message, "align the block", severity="warning", hardware=None
        )


def _finding(kernel: LoadedKernel, rule: Rule, message: str, help: str, **fields: Any) -> Finding:
    info = kernel.info
    return rule.finding(
        message, help, file=kernel.executable.file, target=info.target.id, kernel=info.name, **fields
    )


def _invalid(kernel: LoadedKernel, message: str, help: str, **fields: Any) -> KernelError:
    return KernelError([_finding(kernel, LAUNCH_PACKET_INVALID, message, help, **fields)])
