"""The ELF header: what the file says it is, against what the loader and the device accept."""

from collections.abc import Iterator

from wavetank.checks.subject import ObjectSubject
from wavetank.findings import Finding, Unanalysed
from wavetank.isa.targets import Target, target_for_mach
from wavetank.objects import CodeObject, elf, identity
from wavetank.rules.elf import (
    ELF_HEADER_INVALID,
    ELF_MACHINE_UNKNOWN,
    ELF_TARGET_MISMATCH,
    ELF_TARGET_SETTING_INVALID,
    ELF_TOO_NEW_FOR_RUNTIME,
    ELF_VERSION_UNKNOWN,
)

VERSION_NOTE = ("AMD", 1)
_OS_NAMES = {0: "no OS", 65: "amdpal", 66: "mesa3d"}
# Real chips that wavetank does not know: gfx6, gfx7, and the two that came before gfx942.
_RETIRED_MACHINES = frozenset({*range(0x20, 0x27), 0x3A, 0x3B, 0x40, 0x4B})
_FIRST_READER = {4: (4, 1), 5: (5, 2), 6: (6, 2)}  # by code object version, the first ROCm to load it
# The release whose loader first lists each chip. The lists up to 6.2 have none of the rest.
_FIRST_RELEASE = {
    (0, 0): "gfx801 gfx802 gfx803 gfx810 gfx900 gfx902 gfx904 gfx906 gfx908 gfx1010 gfx1011 gfx1012 gfx1030 "
    "gfx1031",
    (4, 1): "gfx805 gfx1032",
    (4, 2): "gfx1033",
    (4, 3): "gfx909 gfx90a gfx90c",
    (4, 5): "gfx1034 gfx1035",
    (5, 0): "gfx1013",
    (5, 3): "gfx1036 gfx1100 gfx1102 gfx1103",
    (5, 5): "gfx1101",
    (5, 7): "gfx942",
    (6, 1): "gfx1150 gfx1151",
    (6, 2): "gfx1200 gfx1201",
}
_LATER = (6, 3)


def check_object(subject: ObjectSubject) -> Iterator[Finding]:
    code = subject.code
    settings = subject.settings
    yield from _identity(code)
    yield from _version(code)
    yield from _machine(subject)
    if (target := subject.target) is None:
        return
    yield from _settings(code, target)
    if settings.device and not target.runs_on(settings.device.target):
        yield mismatch([target], settings.device.target)
    if settings.rocm:
        yield from _release(code, target, settings.rocm)


def noted_version(code: CodeObject) -> int | None:
    """The version in the note that code objects had up to v2."""
    for note in code.elf.notes:
        if (note.owner, note.type) == VERSION_NOTE and len(note.data) >= 8:
            return int.from_bytes(note.data[:4], "little")  # the major version; the minor one follows
    return None


def mismatch(built: list[Target], device: Target) -> Finding:
    names = ", ".join(dict.fromkeys(map(str, built))) or "an unknown target"
    cure = f"rebuild it with --offload-arch={device} or -mcpu={device}"
    if any(target.name == device.name for target in built):
        cure += f", or for plain {device.name}, which suits either setting"
    return ELF_TARGET_MISMATCH.finding(f"the code is built for {names}, and the device is {device}", cure)


def _identity(code: CodeObject) -> Iterator[Finding]:
    header = code.elf.header
    required = {
        "EI_CLASS": (header.elf_class, 2, "ELFCLASS64"),
        "EI_DATA": (header.encoding, 1, "ELFDATA2LSB"),
        "EI_VERSION": (header.ident_version, 1, "EV_CURRENT"),
        "e_version": (header.version, 1, "EV_CURRENT"),
        "e_machine": (header.machine, elf.EM_AMDGPU, "EM_AMDGPU"),
    }
    for field, (value, wanted, name) in required.items():
        if value != wanted:
            details = {"field": field, "wanted": wanted}
            yield ELF_HEADER_INVALID.finding(
                f"the header's {field} is {value}", f"set it to {name} ({wanted})", details=details
            )
    if header.os_abi != identity.OS_ABI_HSA and noted_version(code) is None:
        yield ELF_HEADER_INVALID.finding(
            f"the header's EI_OSABI is {header.os_abi} ({_OS_NAMES.get(header.os_abi, 'unknown')}), not HSA",
            "build for amdgcn-amd-amdhsa, which sets it to ELFOSABI_AMDGPU_HSA (64)",
            details={"field": "EI_OSABI", "wanted": identity.OS_ABI_HSA},
        )


def _version(code: CodeObject) -> Iterator[Finding]:
    number = code.elf.header.abi_version
    noted = noted_version(code)
    cure = "set EI_ABIVERSION to the code object version minus 2: 2 for v4, 3 for v5, 4 for v6"
    if code.version not in identity.VERSIONS:
        yield ELF_VERSION_UNKNOWN.finding(
            f"EI_ABIVERSION is {number}, which would be code object v{code.version}", cure
        )
    elif code.version == 2 and (noted is None or noted > 2):
        lack = "has no v2 version note" if noted is None else f"has a version note that says v{noted}"
        yield ELF_VERSION_UNKNOWN.finding(
            f"EI_ABIVERSION is 0, which means code object v2, but the file {lack}", cure
        )


def _machine(subject: ObjectSubject) -> Iterator[Finding]:
    code = subject.code
    mach = identity.mach(code.elf.header)
    if identity.identify(code.elf):
        return
    stated = code.metadata.target
    if subject.target:
        cure = f"set it to {subject.target.mach:#x}, for the {subject.target.name} that the metadata names"
    elif mach and (stated or mach in _RETIRED_MACHINES or code.version == 2):
        name = (stated or "").rpartition("--")[2] or f"machine {mach:#x}"
        subject.unanalysed.append(Unanalysed(f"the code is for {name}, which wavetank does not know"))
        return
    else:
        cure = "set it to the chip's EF_AMDGPU_MACH number, or build with -mcpu"
        subject.unanalysed.append(
            Unanalysed("the code object names no target, so its code cannot be decoded")
        )
    yield ELF_MACHINE_UNKNOWN.finding(f"the machine number in e_flags is {mach:#x}, which is no chip", cure)


def _settings(code: CodeObject, target: Target) -> Iterator[Finding]:
    flags = code.elf.header.flags
    if (
        code.version == 2
        or code.version not in identity.VERSIONS
        or not target_for_mach(identity.mach(code.elf.header))
    ):
        return
    for name in identity.SETTINGS:
        value = identity.setting(code.elf.header, name)
        is_fixed = value if code.version == 3 else value is not None  # v3 cannot tell "off" from "any"
        if is_fixed and not target.has(f"{name}-support"):
            yield ELF_TARGET_SETTING_INVALID.finding(
                f"e_flags ({flags:#x}) fixes the {name} setting, which {target.name} does not have",
                f"clear the {name} bits of e_flags",
                details={"setting": name},
            )
    if target.generic and (code.version < 6 or not flags >> identity.GENERIC_VERSION_SHIFT):
        yield ELF_TARGET_MISMATCH.finding(
            f"code for {target.name} has no generic version, so no device accepts it",
            "make it code object v6, with 1 in the top byte of e_flags",
        )


def _release(code: CodeObject, target: Target, rocm: tuple[int, int]) -> Iterator[Finding]:
    used = "ROCm {}.{}".format(*rocm)
    if rocm < (needed := _FIRST_READER.get(code.version, (0, 0))):
        newest = max([3, *(version for version, first in _FIRST_READER.items() if first <= rocm)])
        yield ELF_TOO_NEW_FOR_RUNTIME.finding(
            f"this is code object v{code.version}, and {used} reads up to v{newest}",
            f"build with -mcode-object-version={newest}, or use ROCm {needed[0]}.{needed[1]} or later",
            details={"version": code.version, "newest": newest},
        )
    first = next((first for first, names in _FIRST_RELEASE.items() if target.name in names.split()), _LATER)
    if rocm < first:
        cure = "use a later release" if first == _LATER else "use ROCm {}.{} or later".format(*first)
        yield ELF_TOO_NEW_FOR_RUNTIME.finding(f"{used} does not know {target.name}", cure)
