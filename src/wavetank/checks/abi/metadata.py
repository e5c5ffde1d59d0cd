"""The metadata note, against the header and the descriptors.

The ROCm loader never reads it. HIP and OpenCL do, and lay out each launch by it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from weakref import WeakKeyDictionary

from wavetank.checks.abi.elf_header import noted_version
from wavetank.checks.subject import ObjectSubject, Subject, warning_if
from wavetank.findings import Finding
from wavetank.objects import CodeObject, KernelMetadata, identity
from wavetank.objects.descriptor import SIZE
from wavetank.objects.kernel import MAX_BLOCK
from wavetank.rounding import round_up
from wavetank.rules.elf import ELF_NO_METADATA
from wavetank.rules.metadata import (
    METADATA_HIDDEN_ARGUMENT_TOO_NEW,
    METADATA_KERNEL_MISSING,
    METADATA_KERNEL_NOT_DESCRIBED,
    METADATA_KEY_MISSING,
    METADATA_MALFORMED,
    METADATA_REGISTER_COUNT_MISMATCH,
    METADATA_SIZE_MISMATCH,
    METADATA_TARGET_MISMATCH,
    METADATA_VERSION_MISMATCH,
)

NOTE_VERSIONS = {3: (1, 0), 4: (1, 1), 5: (1, 2), 6: (1, 2)}  # amdhsa.version, by code object version
_OLD_KINDS = frozenset(
    {"by_value", "global_buffer", "dynamic_shared_pointer", "sampler", "image", "pipe", "queue"}
    | {f"hidden_global_offset_{axis}" for axis in "xyz"}
    | {f"hidden_{name}" for name in ("none", "printf_buffer", "hostcall_buffer", "default_queue")}
    | {"hidden_completion_action", "hidden_multigrid_sync_arg"}
)
V5_KINDS = frozenset(
    {f"hidden_{name}_{axis}" for name in ("block_count", "group_size", "remainder") for axis in "xyz"}
    | {f"hidden_{name}" for name in ("grid_dims", "heap_v1", "dynamic_lds_size", "queue_ptr")}
    | {"hidden_private_base", "hidden_shared_base"}
)
_ESSENTIAL = ("name", "symbol", "max_flat_workgroup_size")
_COUNTS = ("kernarg_segment_align", "wavefront_size", "sgpr_count", "vgpr_count")
# Each size's descriptor field, and what it measures.
_SIZES = {
    "group_segment_fixed_size": ("group_segment_fixed_size", "LDS"),
    "private_segment_fixed_size": ("private_segment_fixed_size", "scratch"),
    "kernarg_segment_size": ("kernarg_size", "arguments"),
}
_FIX_WRITER = "correct what writes the note; `llvm-readelf --notes` shows it"


def check_object(subject: ObjectSubject) -> Iterator[Finding]:
    code = subject.code
    metadata = subject.code.metadata
    if not metadata.notes:
        if code.kernels:
            yield ELF_NO_METADATA.finding(
                "the file has no metadata note", "describe the kernels in .amdgpu_metadata"
            )
        return
    yield from _versions(code)
    target = subject.target
    stated = identity.from_id(metadata.target or "")
    if target and stated and not (stated.runs_on(target) or target.runs_on(stated)):
        yield METADATA_TARGET_MISMATCH.finding(
            f"e_flags says {target}, and amdhsa.target says {stated}",
            "make both name the target that the code was built for",
            severity="warning" if stated.family == target.family else "error",
            details={"key": "amdhsa.target"},
        )
    present = {symbol.name for symbol in code.symbols if symbol.defined}
    for symbol, name in metadata.names.items():
        if symbol not in present:
            message = f"the metadata describes {name}, but there is no symbol {symbol}"
            cure = "make .symbol the name of the kernel's descriptor, or remove the entry"
            yield METADATA_KERNEL_MISSING.finding(message, cure, kernel=name, details={"key": ".symbol"})
    _ = metadata.printf, code.kernels  # defects show as these are read
    for part, message, kernel in code.elf.defects:
        if part == "metadata" and kernel not in code.kernels:
            yield METADATA_MALFORMED.finding(message, _FIX_WRITER, kernel=kernel)


def _versions(code: CodeObject) -> Iterator[Finding]:
    stated = code.metadata.version
    wanted = NOTE_VERSIONS.get(code.version)
    if wanted is None:
        return
    details = {"key": "amdhsa.version", "wanted": wanted}
    if stated is None and code.metadata.names:
        yield METADATA_KEY_MISSING.finding(
            "the metadata has no amdhsa.version", f"add amdhsa.version: {list(wanted)}"
        )
    elif stated and stated != wanted:
        meant = next((f" (v{version})" for version, pair in NOTE_VERSIONS.items() if pair == stated), "")
        yield METADATA_VERSION_MISMATCH.finding(
            f"the ELF header says code object v{code.version}, and amdhsa.version is {list(stated)}{meant}",
            f"write amdhsa.version: {list(wanted)}, or build with the matching -mcode-object-version",
            details=details,
        )
    if (noted := noted_version(code)) not in (None, code.version):
        message = f"the ELF header says code object v{code.version}, and the version note says v{noted}"
        yield METADATA_VERSION_MISMATCH.finding(
            message, "remove the note, which code objects have not had since v2"
        )


def check_kernel(subject: Subject) -> Iterator[Finding]:
    kernel = subject.kernel
    metadata = subject.kernel.metadata
    defects = _defects(subject.code).get(kernel.name, [])
    for message in defects:
        yield subject.finding(METADATA_MALFORMED, message, _FIX_WRITER)
    if metadata is None:
        if subject.code.metadata.version and not defects:
            cure = f"add an entry with .symbol: {kernel.name}.kd"
            yield subject.finding(
                METADATA_KERNEL_NOT_DESCRIBED, "amdhsa.kernels has no entry for this kernel", cure
            )
        return
    yield from _values(subject, metadata)
    if kernel.descriptor.size == SIZE:
        if not defects:
            yield from _required(subject, metadata)
        yield from _sizes(subject, metadata)


_indexed: WeakKeyDictionary[CodeObject, tuple[int, dict[str | None, list[str]]]] = WeakKeyDictionary()


def _defects(code: CodeObject) -> dict[str | None, list[str]]:
    """By kernel. They appear as kernels are read, so only those since the last call are sorted in."""
    seen, by_kernel = _indexed.get(code) or (0, defaultdict(list))
    for part, message, kernel in islice(code.elf.defects, seen, None):
        seen += 1
        if part == "metadata":
            by_kernel[kernel].append(message)
    _indexed[code] = seen, by_kernel
    return by_kernel


def _required(subject: Subject, metadata: KernelMetadata) -> Iterator[Finding]:
    missing = [key for key in (*_ESSENTIAL, *_SIZES, *_COUNTS) if getattr(metadata, key) is None]
    if missing:
        needed = {key for key, (field, _) in _SIZES.items() if subject.kernel.descriptor[field]}
        needed.update(_ESSENTIAL)
        if metadata.args:
            needed.add("kernarg_segment_size")
        harmless = warning_if(needed.isdisjoint(missing))
        keys = [f".{key}" for key in missing]
        message = f"the kernel's metadata has no {', '.join(keys)}"
        yield subject.finding(
            METADATA_KEY_MISSING, message, "add what is missing", details={"keys": keys}, **harmless
        )


def _values(subject: Subject, metadata: KernelMetadata) -> Iterator[Finding]:
    most = metadata.max_flat_workgroup_size
    required = subject.kernel.required_block
    if most is not None and not 0 < most <= MAX_BLOCK:
        yield subject.finding(
            METADATA_MALFORMED,
            f".max_flat_workgroup_size is {most}",
            f"give the most work-items that a workgroup may have, from 1 to {MAX_BLOCK}",
            details={"key": ".max_flat_workgroup_size"},
            **warning_if(most),
        )
    if required and not 0 < math.prod(required) <= min(subject.kernel.max_block, MAX_BLOCK):
        yield subject.finding(
            METADATA_MALFORMED,
            f".reqd_workgroup_size is {list(required)}, and the limit is {subject.kernel.max_block}",
            "make each dimension at least 1, and their product at most .max_flat_workgroup_size",
            details={"key": ".reqd_workgroup_size"},
        )
    kinds = {argument.kind for argument in metadata.args} - _OLD_KINDS
    for kind in sorted(kinds - V5_KINDS):
        yield subject.finding(
            METADATA_MALFORMED,
            f"an argument has the unknown .value_kind {kind}",
            "use global_buffer for a pointer and by_value for a number or a struct",
            severity="warning" if kind.startswith("hidden_") else "error",  # later runtimes may add more
            details={"key": ".value_kind"},
        )
    if subject.code.version < 5 and (newer := [each.kind for each in metadata.args if each.kind in V5_KINDS]):
        yield subject.finding(
            METADATA_HIDDEN_ARGUMENT_TOO_NEW,
            f"{newer[0]} needs code object v5, and the ELF header says v{subject.code.version}",
            "make it v5: EI_ABIVERSION 3 and amdhsa.version [1, 2]",
            details={"key": newer[0]},
        )


def _sizes(subject: Subject, metadata: KernelMetadata) -> Iterator[Finding]:
    kernel = subject.kernel
    for key, (field, what) in _SIZES.items():
        stated = getattr(metadata, key)
        encoded = kernel.descriptor[field]
        if stated is None or stated == encoded or (field == "kernarg_size" and not encoded):
            continue
        end = max((argument.offset + argument.size for argument in metadata.args), default=0)
        less, more = sorted((stated, encoded))
        rounded = round_up(less, max(metadata.kernarg_segment_align or 0, 8))
        padding = field == "kernarg_size" and 0 < end <= less and more <= rounded
        yield subject.finding(
            METADATA_SIZE_MISMATCH,
            f"the metadata gives {stated:,} bytes of {what}, and the descriptor {encoded:,}",
            f"make .{key} and .amdhsa_{field} both what the code needs",
            details={"key": f".{key}", "field": field, "metadata": stated, "descriptor": encoded},
            **warning_if(padding),
        )
    if (metadata.vgpr_count or 0) > kernel.total_vgprs + 8 * kernel.descriptor["shared_vgpr_count"]:
        yield subject.finding(
            METADATA_REGISTER_COUNT_MISMATCH,
            f".vgpr_count is {metadata.vgpr_count}, but the descriptor allocates {kernel.total_vgprs} VGPRs",
            "make .vgpr_count and .amdhsa_next_free_vgpr agree",
            details={"key": ".vgpr_count"},
        )
