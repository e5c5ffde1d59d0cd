"""Dispatch packets that a program wrote itself, as HSA has it do."""

from dataclasses import replace
from typing import NamedTuple

from wavetank.devices import Shape
from wavetank.engine.engine import Engine
from wavetank.engine.launch import Launch, Segments
from wavetank.findings import Finding, KernelError, Rule
from wavetank.machine import abi
from wavetank.machine.arguments import Arguments, Written
from wavetank.machine.job import Job
from wavetank.machine.memory import Mapping
from wavetank.machine.plan import LoadedKernel
from wavetank.rounding import divide_up
from wavetank.rules.launch import LAUNCH_PACKET_INVALID
from wavetank.rules.stack import STACK_DYNAMIC_NOT_GIVEN

_ALIGNMENT = 16


class Packet(NamedTuple):
    """An hsa_kernel_dispatch_packet_t."""

    dimensions: int
    block: Shape
    size: Shape  # work-items
    scratch: int
    lds: int
    kernel_object: int
    kernarg: int

    @classmethod
    def read(cls, data: bytes) -> "Packet":
        _, setup, x, y, z, width, height, depth, *rest = abi.PACKET.unpack(data)
        # Launchers leave the sizes of unused dimensions at 0, which the specification does not allow.
        count = setup & 3
        block, size = (
            (a, b or int(count < 2), c or int(count < 3)) for a, b, c in ((x, y, z), (width, height, depth))
        )
        return cls(count, block, size, *rest)


def job_of(engine: Engine, kernel: LoadedKernel, data: bytes, queue: int) -> Job:
    """Call it when the packet is about to start, since earlier work may still write its arguments."""
    packet = Packet.read(data)
    info = kernel.info
    memory = engine.memory

    def finding(rule: Rule, message: str, help: str) -> Finding:
        return rule.finding(
            message, help, file=kernel.executable.file, target=info.target.id, kernel=info.name
        )

    if not packet.dimensions:
        message, cure = "the packet's setup field gives 0 dimensions", "set it to 1, 2 or 3"
        raise KernelError([finding(LAUNCH_PACKET_INVALID, message, cure)])
    owner, needed = memory.at(packet.kernarg), abi.kernarg_size(info)
    if owner is None and any(not argument.hidden for argument in info.arguments):
        freed = next((each for each in memory.freed if not each.distance(packet.kernarg)), None)
        place = f"in {freed.name}, which was freed" if freed else "not in memory that the device can reach"
        message = f"the packet's kernarg_address, {packet.kernarg:#x}, is {place}"
        cure = "allocate the block from the kernarg region, and keep it until the dispatch is complete"
        details: dict[str, object] = {"memory": [freed.name]} if freed else {}
        raise KernelError([replace(finding(LAUNCH_PACKET_INVALID, message, cure), details=details)])
    kernarg = Mapping(packet.kernarg, 0, 0, False, "the kernarg block", None)
    if owner:
        skip = packet.kernarg - owner.start
        kernarg = replace(
            owner, start=packet.kernarg, size=owner.size - skip, host=owner.host + skip, name=kernarg.name
        )

    x, y, z = (divide_up(size, block or 1) for size, block in zip(packet.size, packet.block, strict=True))
    launch = Launch(
        (x, y, z), packet.block, global_size=packet.size, segments=Segments(packet.lds, packet.scratch)
    )
    plan = engine.plan(kernel, launch)
    warnings: list[Finding] = []
    if kernel.strict and info.dynamic_stack and packet.scratch <= info.scratch_size:
        message = (
            f"the kernel asks for a dynamic stack, but the packet's private_segment_size is "
            f"{packet.scratch:,}, and its own frame takes {info.scratch_size:,}"
        )
        cure = f"add room for its deepest calls; HIP gives {engine.model.stack_size:,} bytes"
        warnings.append(finding(STACK_DYNAMIC_NOT_GIVEN, message, cure))
    if kernel.strict and needed and packet.kernarg % _ALIGNMENT:
        message = f"the packet's kernarg_address, {packet.kernarg:#x}, is not a multiple of {_ALIGNMENT}"
        warnings.append(
            replace(
                finding(LAUNCH_PACKET_INVALID, message, "align the block"), severity="warning", hardware=None
            )
        )
    block = bytearray(kernarg.contents()[:needed]) if owner else bytearray()
    job = engine.job(plan, Arguments(block, [], [], as_written=True, written=Written(data, kernarg, queue)))
    job.report(warnings)
    return job
