"""Which target and code object version an ELF file says it is for."""

import struct

from wavetank.findings import InputError
from wavetank.isa.targets import Target, target, target_for_mach
from wavetank.objects.elf import Elf, Header

OS_ABI_HSA = 64
VERSIONS = range(2, 7)
ISA_NOTE = ("AMD", 3)
ISA_VERSION = struct.Struct("<4xIII")  # major, minor, stepping

# The parts of e_flags, which LLVM's AMDGPUUsage calls EF_AMDGPU_*.
MACHINE_MASK = 0xFF
GENERIC_VERSION_SHIFT = 24
SETTINGS = ("xnack", "sramecc")
_V3_SETTING_SHIFTS = {"xnack": 8, "sramecc": 9}  # one bit each, for "on"
_SETTING_SHIFTS = {"xnack": 8, "sramecc": 10}  # from v4, two bits each
_SETTING_CODES = {None: 1, False: 2, True: 3}  # any, off and on; 0 means that the chip lacks the setting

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
    return header.flags & MACHINE_MASK


def setting_mask(name: str, version: int) -> int:
    """The bits of e_flags that hold one of `SETTINGS`."""
    return 0b11 << _SETTING_SHIFTS[name] if version > 3 else 1 << _V3_SETTING_SHIFTS[name]


def setting_bits(name: str, version: int, value: bool | None) -> int:
    """What those bits are for on, off or any. Before v4, any is written as off."""
    if version > 3:
        return _SETTING_CODES[value] << _SETTING_SHIFTS[name]
    return setting_mask(name, version) if value else 0


def setting(header: Header, name: str) -> bool | None:
    """None if the code suits either value, or the chip has no such setting."""
    number = version(header)
    bits = header.flags & setting_mask(name, number)
    return next((value for value in (True, False) if bits == setting_bits(name, number, value)), None)


def identify(file: Elf) -> Target | None:
    """None if the file names no target that we know."""
    found = target_for_mach(mach(file.header))
    if found is None:
        return None if mach(file.header) else _from_isa_note(file)
    if version(file.header) <= 3 and file.header.os_abi != OS_ABI_HSA:
        return found
    return found.with_settings(xnack=setting(file.header, "xnack"), sramecc=setting(file.header, "sramecc"))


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
