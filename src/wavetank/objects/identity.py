"""Which target and code object version an ELF file says it is for."""

import struct

from wavetank.findings import InputError
from wavetank.isa.targets import Target, target, target_for_mach
from wavetank.objects.elf import Elf, Header

OS_ABI_HSA = 64
VERSIONS = range(2, 7)
ISA_NOTE = ("AMD", 3)
ISA_VERSION = struct.Struct("<4xIII")  # major, minor, stepping

# e_flags, as LLVM's AMDGPUUsage names its fields after EF_AMDGPU_.
_MACH = 0xFF
_FEATURE_XNACK_V3 = 0x100
_FEATURE_SRAMECC_V3 = 0x200
_FEATURE_XNACK_V4 = 0x300
_FEATURE_SRAMECC_V4 = 0xC00
# The values of those last two that state a setting. The others mean "unsupported" and "any".
_XNACK_V4 = {0x200: False, 0x300: True}
_SRAMECC_V4 = {0x800: False, 0xC00: True}

# Code object v2 numbers a chip's xnack variant as the next stepping. The others are named by their version.
V2_TARGETS = {
    (8, 0, 0): "gfx802",
    (8, 0, 1): "gfx801:xnack+",
    (8, 0, 4): "gfx803",
    (8, 1, 0): "gfx810:xnack+",
    (9, 0, 0): "gfx900:xnack-",
    (9, 0, 1): "gfx900:xnack+",
    (9, 0, 2): "gfx902:xnack-",
    (9, 0, 3): "gfx902:xnack+",
    (9, 0, 4): "gfx904:xnack-",
    (9, 0, 5): "gfx904:xnack+",
    (9, 0, 6): "gfx906:xnack-",
    (9, 0, 7): "gfx906:xnack+",
    (9, 0, 12): "gfx90c:xnack-",
}


def version(header: Header) -> int:
    """ELF's ABI version counts from code object v2."""
    return header.abi_version + VERSIONS.start


def mach(header: Header) -> int:
    """The number of its chip."""
    return header.flags & _MACH


def identify(file: Elf) -> Target | None:
    """None if the file names no target that we know."""
    flags = file.header.flags
    found = target_for_mach(mach(file.header))
    if found is None:
        return None if mach(file.header) else _from_isa_note(file)
    if version(file.header) > 3:
        xnack = _XNACK_V4.get(flags & _FEATURE_XNACK_V4)
        sramecc = _SRAMECC_V4.get(flags & _FEATURE_SRAMECC_V4)
        return found.with_settings(xnack=xnack, sramecc=sramecc)
    if file.header.os_abi != OS_ABI_HSA:
        return found
    return found.with_settings(
        xnack=bool(flags & _FEATURE_XNACK_V3), sramecc=bool(flags & _FEATURE_SRAMECC_V3)
    )


def from_id(text: str) -> Target | None:
    """The target in an id such as hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-, if we know it."""
    _, prefix, rest = text.partition("gfx")
    try:
        return target(prefix + rest)
    except InputError:
        return None


def _from_isa_note(file: Elf) -> Target | None:
    for note in file.notes:
        if (note.owner, note.type) == ISA_NOTE and len(note.data) >= ISA_VERSION.size:
            major, minor, stepping = ISA_VERSION.unpack_from(note.data)
            return from_id(V2_TARGETS.get((major, minor, stepping), f"gfx{major}{minor}{stepping:x}"))
    return None
