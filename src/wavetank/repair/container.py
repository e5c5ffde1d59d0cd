"""Repairs to the file as a whole: its header, its versions and its tables."""

from wavetank.checks.abi import elf_header, metadata
from wavetank.findings import Error, Finding
from wavetank.isa.targets import Target
from wavetank.objects import CodeObject, descriptor, elf, identity, image
from wavetank.repair.edits import Edits
from wavetank.rules.elf import (
    ELF_DAMAGED,
    ELF_HEADER_INVALID,
    ELF_KERNEL_NOT_EXPORTED,
    ELF_MACHINE_UNKNOWN,
    ELF_NO_DYNAMIC_SYMBOLS,
    ELF_NO_PROGRAM_HEADERS,
    ELF_NOT_LINKED,
    ELF_RELOCATION_UNSUPPORTED,
    ELF_SYMBOLS_STRIPPED,
    ELF_TARGET_MISMATCH,
    ELF_TARGET_SETTING_INVALID,
    ELF_TYPE_NOT_SHARED,
    ELF_VERSION_UNKNOWN,
)
from wavetank.rules.metadata import (
    METADATA_HIDDEN_ARGUMENT_TOO_NEW,
    METADATA_KEY_MISSING,
    METADATA_VERSION_MISMATCH,
)
from wavetank.wording import plural

_FIELDS = {
    "EI_CLASS": "elf_class",
    "EI_DATA": "encoding",
    "EI_VERSION": "ident_version",
    "e_version": "version",
    "e_machine": "machine",
    "EI_OSABI": "os_abi",
}
_REBUILT_FOR = (
    ELF_NOT_LINKED,
    ELF_NO_PROGRAM_HEADERS,
    ELF_NO_DYNAMIC_SYMBOLS,
    ELF_DAMAGED,
)
_ALL_SETTINGS = 0xF00
_ABI_VERSION_OFFSET = 2  # EI_ABIVERSION is the code object version minus this


def header_edits(code: CodeObject, findings: list[Finding]) -> Edits:
    """These come first, as they decide how the rest is read."""
    edits = Edits()
    header = code.elf.header
    try:
        target = code.target
    except Error:
        return edits
    for finding in findings:
        details = finding.details
        flags = edits.header.get("flags", header.flags)
        match finding.rule:
            # Code for PAL or Mesa follows another ABI, whatever its header is made to say.
            case ELF_HEADER_INVALID.id if details["field"] != "EI_OSABI" or (
                not header.os_abi and code.kernels
            ):
                edits.header[_FIELDS[str(details["field"])]] = int(str(details["wanted"]))
                edits.say(finding, f"set {details['field']} to {details['wanted']}")
            case ELF_MACHINE_UNKNOWN.id:
                edits.header["flags"] = flags & ~identity.MACHINE_MASK | target.mach
                edits.say(finding, f"set the machine in e_flags to {target.name}, as the metadata says")
            case ELF_TARGET_SETTING_INVALID.id:
                mask = identity.setting_mask(str(details["setting"]), code.version)
                edits.header["flags"] = flags & ~mask
                edits.say(
                    finding, f"cleared the {details['setting']} {plural(mask.bit_count(), 'bit')} of e_flags"
                )
            case ELF_TARGET_MISMATCH.id if target.generic and code.version > 4:
                if not flags >> identity.GENERIC_VERSION_SHIFT:
                    flags |= 1 << identity.GENERIC_VERSION_SHIFT
                edits.header |= {"flags": flags, "abi_version": 6 - _ABI_VERSION_OFFSET}
                edits.say(finding, "made it code object v6, with a generic version")
            case ELF_TYPE_NOT_SHARED.id:
                edits.header["type"] = elf.ET_DYN
                edits.say(finding, "set e_type to ET_DYN")
    return edits


def version_edits(code: CodeObject, findings: list[Finding]) -> Edits:
    """Makes the header and the notes agree on one code object version."""
    edits = Edits()
    rules = (ELF_VERSION_UNKNOWN.id, METADATA_VERSION_MISMATCH.id, METADATA_HIDDEN_ARGUMENT_TOO_NEW.id)
    finding = next(
        (f for f in findings if f.rule in rules or (f.rule == METADATA_KEY_MISSING.id and not f.kernel)), None
    )
    version = _meant_version(code) if finding else None
    if finding is None or version is None:
        return edits
    if version != code.version:
        edits.header["abi_version"] = version - _ABI_VERSION_OFFSET
        if (version == 3) != (code.version == 3):
            edits.header["flags"] = _flags(code, version)
        edits.say(finding, f"made the header say code object v{version}")
    if code.metadata.names and code.metadata.version != (wanted := metadata.NOTE_VERSIONS[version]):
        edits.metadata[None]["amdhsa.version"] = list(wanted)
        edits.say(finding, f"set amdhsa.version to {list(wanted)}, for code object v{version}")
        if version > 3 and not code.metadata.target:
            edits.metadata[None]["amdhsa.target"] = f"amdgcn-amd-amdhsa--{code.target}"
    if elf_header.noted_version(code) is not None:
        edits.drop_version_note = True
        edits.say(finding, "removed the version note of code object v2")
    return edits


def _meant_version(code: CodeObject) -> int | None:
    """The hidden arguments tell which ABI the code follows. If there are none, the versions act alike."""
    try:
        kernels = list(code.kernels.values())
    except Error:
        return None
    if any(kernel.descriptor.size != descriptor.SIZE for kernel in kernels):
        return None
    hidden = {argument.kind for kernel in kernels for argument in kernel.arguments if argument.hidden}
    noted = next((v for v, pair in metadata.NOTE_VERSIONS.items() if pair == code.metadata.version), None)
    stated = [v for v in (code.version, noted, elf_header.noted_version(code)) if v in metadata.NOTE_VERSIONS]
    if code.target.generic:
        return 6
    if hidden & metadata.V5_KINDS:
        return next((version for version in stated if version and version > 4), 5)
    older = (version for version in stated if version and version < 5 and hidden)
    return next(older, next(iter(stated), None))


def _flags(code: CodeObject, version: int) -> int:
    """v3 has one bit for each setting, and later versions two."""
    flags = code.elf.header.flags
    stated = identity.from_id(code.metadata.target or "")
    target: Target = stated if stated and stated.name == code.target.name else code.target
    flags &= ~_ALL_SETTINGS
    for name, setting in (("xnack", target.xnack), ("sramecc", target.sramecc)):
        if version == 3 or target.has(f"{name}-support"):
            flags |= identity.setting_bits(name, version, setting)
    return flags


def table_edits(code: CodeObject, findings: list[Finding]) -> Edits:
    """The faults that laying the object out afresh cures."""
    edits = Edits()
    if not code.symbols:  # nothing says where the kernels are
        return edits
    for finding in findings:
        if finding.rule in (rule.id for rule in _REBUILT_FOR):
            edits.say(finding, "rebuilt it as a shared object, with program headers and dynamic symbols")
        elif finding.rule == ELF_SYMBOLS_STRIPPED.id:
            edits.say(finding, "made .symtab from the dynamic symbols")
        elif finding.rule == ELF_RELOCATION_UNSUPPORTED.id and all(
            row.type == image.R_NONE or row.type in image.KINDS for row in code.relocations
        ):
            edits.say(finding, "applied the relocations that are for a linker")
        elif finding.rule == ELF_KERNEL_NOT_EXPORTED.id and finding.severity == "error":
            edits.export.append(str(finding.kernel))
            edits.say(finding, "exported the descriptor's symbol")
    edits.rebuild = bool(edits.changes)
    return edits
