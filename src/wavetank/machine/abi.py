"""What a runtime lays out in memory for a kernel: the dispatch packet, the queue and the hidden arguments.

The structs and their fields have the names of hsa.h and amd_hsa_queue.h. A field whose name starts with `_`
stands for bytes that we leave alone.
"""

import struct
from ctypes import Structure, c_uint8, c_uint16, c_uint32, c_uint64
from enum import IntEnum

from wavetank.machine.geometry import Geometry
from wavetank.objects import Kernel
from wavetank.semantics.addresses import PRIVATE_BASE, SHARED_BASE

POINTER_SIZE = 8
KERNARG_ALIGNMENT = 16


class PacketType(IntEnum):
    VENDOR_SPECIFIC = 0
    INVALID = 1
    KERNEL_DISPATCH = 2
    BARRIER_AND = 3
    BARRIER_OR = 5


class HeaderBit(IntEnum):
    """Where each field of a packet's header starts."""

    TYPE = 0
    BARRIER = 8
    SCACQUIRE_FENCE_SCOPE = 9
    SCRELEASE_FENCE_SCOPE = 11


class FenceScope(IntEnum):
    SYSTEM = 2


class hsa_kernel_dispatch_packet_t(Structure):
    _fields_ = (
        ("header", c_uint16),
        ("setup", c_uint16),  # its low two bits count the dimensions
        ("workgroup_size_x", c_uint16),
        ("workgroup_size_y", c_uint16),
        ("workgroup_size_z", c_uint16),
        ("_reserved0", c_uint16),
        ("grid_size_x", c_uint32),  # in work-items
        ("grid_size_y", c_uint32),
        ("grid_size_z", c_uint32),
        ("private_segment_size", c_uint32),
        ("group_segment_size", c_uint32),
        ("kernel_object", c_uint64),
        ("kernarg_address", c_uint64),
        ("_reserved2", c_uint64),
        ("completion_signal", c_uint64),
    )


class hsa_queue_t(Structure):
    _fields_ = (
        ("type", c_uint32),
        ("features", c_uint32),
        ("base_address", c_uint64),
        ("doorbell_signal", c_uint64),
        ("size", c_uint32),  # in packets
        ("_reserved1", c_uint32),
        ("id", c_uint64),
    )


class amd_queue_t(Structure):
    _fields_ = (
        ("hsa_queue", hsa_queue_t),
        ("_reserved1", c_uint8 * 16),
        ("write_dispatch_id", c_uint64),
        ("group_segment_aperture_base_hi", c_uint32),
        ("private_segment_aperture_base_hi", c_uint32),
        ("_limits_and_legacy_doorbell", c_uint8 * 56),
        ("read_dispatch_id", c_uint64),
        ("_scratch_and_properties", c_uint8 * 120),
    )


_POINTER = struct.Struct("<Q")
_KERNARG_ADDRESS = hsa_kernel_dispatch_packet_t.kernarg_address.offset

# A kernel dispatch that waits for earlier packets, and acquires and releases at system scope.
_HEADER = (
    PacketType.KERNEL_DISPATCH << HeaderBit.TYPE
    | 1 << HeaderBit.BARRIER
    | FenceScope.SYSTEM << HeaderBit.SCACQUIRE_FENCE_SCOPE
    | FenceScope.SYSTEM << HeaderBit.SCRELEASE_FENCE_SCOPE
)


def packet(geometry: Geometry, descriptor: int) -> bytes:
    """The dispatch packet that a runtime would write for a launch, but for its kernarg address."""
    fields = hsa_kernel_dispatch_packet_t()
    fields.header = _HEADER
    fields.setup = geometry.dimensions
    fields.workgroup_size_x, fields.workgroup_size_y, fields.workgroup_size_z = geometry.block
    fields.grid_size_x, fields.grid_size_y, fields.grid_size_z = geometry.size
    fields.private_segment_size = geometry.layout.scratch
    fields.group_segment_size = geometry.layout.lds
    fields.kernel_object = descriptor
    return bytes(fields)


def set_kernarg(packet: bytearray, address: int) -> None:
    _POINTER.pack_into(packet, _KERNARG_ADDRESS, address)


def queue() -> bytearray:
    """An amd_queue_t. Kernels read it for the apertures, where no register has them."""
    fields = amd_queue_t(
        group_segment_aperture_base_hi=SHARED_BASE >> 32, private_segment_aperture_base_hi=PRIVATE_BASE >> 32
    )
    return bytearray(fields)


def hidden_arguments(kernel: Kernel, geometry: Geometry, queue_address: int) -> bytes:
    """A kernarg block with only those filled in that are the same for every launch of this geometry."""
    values = {
        "hidden_grid_dims": geometry.dimensions,
        "hidden_dynamic_lds_size": geometry.fit.shared_mem,
        "hidden_shared_base": SHARED_BASE >> 32,
        "hidden_private_base": PRIVATE_BASE >> 32,
        "hidden_queue_ptr": queue_address,
    }
    for axis, size, block in zip("xyz", geometry.size, geometry.block, strict=True):
        values[f"hidden_block_count_{axis}"], values[f"hidden_remainder_{axis}"] = divmod(size, block)
        values[f"hidden_group_size_{axis}"] = block
    contents = bytearray(kernarg_size(kernel))
    for argument in kernel.arguments:
        if argument.kind in values:
            field = values[argument.kind].to_bytes(8, "little")[: argument.size]
            contents[argument.offset : argument.offset + len(field)] = field
    return bytes(contents)


def kernarg_size(kernel: Kernel) -> int:
    """The stated size, or more if the metadata lists arguments beyond it."""
    return max([kernel.kernarg_size, *(argument.offset + argument.size for argument in kernel.arguments)])
