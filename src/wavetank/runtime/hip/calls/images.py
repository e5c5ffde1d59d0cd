"""Reads a code object or a bundle from the program's memory.

HIP takes an image's address without its size, so the size is worked out from the image's own headers.
"""

import struct
from ctypes import c_uint
from typing import Any

from wavetank.findings import InputError
from wavetank.objects import containers, elf
from wavetank.runtime.client.process import BadAddress
from wavetank.runtime.declarations import Struct
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.hip.structs import Pointer
from wavetank.runtime.probes import Probe

_MAGIC_SIZE = 4
_WRAPPER_MAGIC = b"FPIH"  # "HIPF" as a number
_MOST_ENTRIES = 4096
_LONGEST_HEADER = max(layout.size for layout in containers.COMPRESSED_HEADERS.values())


class _Wrapper(Struct):
    """Clang's record that points to a program's bundle."""

    _fields_ = (("magic", c_uint), ("version", c_uint), ("binary", Pointer))


def read_image(hip: Hip, address: int) -> bytes:
    require(address)
    try:
        if hip.process.read(address, _MAGIC_SIZE) == _WRAPPER_MAGIC:
            address = hip.load(_Wrapper, address).binary
        return hip.process.read(address, _size(hip, address))
    except BadAddress:
        raise Probe(Code.InvalidImage, "the image's headers point outside it") from None


def _size(hip: Hip, address: int) -> int:
    magic = hip.process.read(address, _MAGIC_SIZE)
    if magic == elf.MAGIC:
        return _elf_size(hip, address)
    if containers.BUNDLE.startswith(magic):
        return _bundle_size(hip, address)
    if magic == containers.COMPRESSED:
        return _compressed_size(hip, address)
    if magic == containers.OFFLOAD:
        return containers.OffloadHeader(*_unpack(hip, containers.OFFLOAD_HEADER, address)).size
    raise Probe(Code.InvalidImage, "the image is not a code object or a bundle")


def _unpack(hip: Hip, layout: struct.Struct, address: int) -> tuple[Any, ...]:
    return layout.unpack(hip.process.read(address, layout.size))


def _elf_size(hip: Hip, address: int) -> int:
    """Up to the end of whichever table, segment or section comes last."""
    header = elf.Header(*_unpack(hip, elf.HEADER, address))
    segments = hip.process.read(address + header.segments_offset, header.segment_count * elf.SEGMENT.size)
    sections = hip.process.read(address + header.sections_offset, header.section_count * elf.SECTION.size)
    ends = [elf.HEADER.size, header.segments_offset + len(segments), header.sections_offset + len(sections)]
    for row in elf.SEGMENT.iter_unpack(segments):
        segment = elf.ProgramHeader(*row)
        ends.append(segment.offset + segment.file_size)
    for _name, kind, _flags, _address, offset, size, *_ in elf.SECTION.iter_unpack(sections):
        if kind != elf.SHT_NOBITS:
            ends.append(offset + size)
    return max(ends)


def _bundle_size(hip: Hip, address: int) -> int:
    def unpack(layout: struct.Struct, offset: int) -> tuple[Any, ...]:
        return _unpack(hip, layout, address + offset)

    count = min(containers.bundle_count(unpack), _MOST_ENTRIES)
    end = len(containers.BUNDLE) + containers.COUNT.size
    for entry, id_span in containers.bundle_entries(unpack, count):
        end = max(end, id_span.stop, entry.offset + entry.size)
    return end


def _compressed_size(hip: Hip, address: int) -> int:
    try:
        header = containers.compressed_header(memoryview(hip.process.read(address, _LONGEST_HEADER)))
    except InputError as error:
        raise Probe(Code.InvalidImage, str(error)) from None
    if header.total_size is not None:
        return header.total_size
    if region := hip.session.sites.region(address):  # it cannot go beyond the memory that it is in
        return region.end - address
    raise BadAddress(address, "read")
