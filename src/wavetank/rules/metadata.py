"""The metadata note, against the header and the descriptors."""

from wavetank.findings import Example, Rule, statuses
from wavetank.rules.common import HIP_REFUSES

_GROUP_SIZE = "[{ .offset: 0, .size: 2, .value_kind: hidden_group_size_x }]"

METADATA_MALFORMED = Rule(
    id="metadata-malformed",
    severity="error",
    summary="The metadata cannot be read, or a value in it is impossible",
    explanation="The note is one MessagePack map. Each key has a type, each argument has an offset, a size "
    "and a kind that runtimes know, and workgroups have at most 1,024 work-items.",
    hardware=f"HIP refuses it with {statuses.NO_BINARY}, or lays its launches out wrongly",
    statuses=(statuses.NO_BINARY.name,),
    whole_kernel=True,
    faulty=Example(metadata={".reqd_workgroup_size": "[64, 64, 1]"}),
    sound=Example(metadata={".reqd_workgroup_size": "[32, 32, 1]"}),
)
METADATA_KEY_MISSING = Rule(
    id="metadata-key-missing",
    severity="error",
    summary="The metadata leaves out a key that the ABI requires",
    explanation="HIP cannot load a kernel without `amdhsa.version`, `.name`, `.symbol` and "
    "`.max_flat_workgroup_size`, and treats a missing size as 0. If HIP can do without the missing keys, "
    "this is only a warning.",
    hardware=HIP_REFUSES,
    statuses=(statuses.NO_BINARY.name,),
    whole_kernel=True,
    faulty=Example(metadata={".max_flat_workgroup_size": None}),
    sound=Example(metadata={".max_flat_workgroup_size": "256"}),
)
METADATA_VERSION_MISMATCH = Rule(
    id="metadata-version-mismatch",
    severity="warning",
    summary="The ELF header and the notes give different code object versions",
    explanation="`amdhsa.version` is [1, 0] for v3, [1, 1] for v4, and [1, 2] for both v5 and v6. The loader "
    "reads only the header and HIP only the note, so the file still loads.",
    whole_kernel=True,
    faulty=Example(header={"EI_ABIVERSION": 4}, metadata={"amdhsa.version": "[1, 1]"}),
    sound=Example(header={"EI_ABIVERSION": 4}, metadata={"amdhsa.version": "[1, 2]"}),
)
METADATA_TARGET_MISMATCH = Rule(
    id="metadata-target-mismatch",
    severity="warning",
    summary="The ELF flags and the metadata name different targets",
    explanation="Runtimes go by the flags, and so does `check`. If the code was built for the target in the "
    "metadata, it will be loaded on the wrong chip. This is an error if the two targets encode instructions "
    "differently.",
    whole_kernel=True,
    faulty=Example(target="gfx1151", metadata={"amdhsa.target": "amdgcn-amd-amdhsa--gfx1100"}),
    sound=Example(target="gfx1151", metadata={"amdhsa.target": "amdgcn-amd-amdhsa--gfx1151"}),
)
METADATA_KERNEL_MISSING = Rule(
    id="metadata-kernel-missing",
    severity="error",
    summary="The metadata describes a kernel that the file does not have",
    explanation="HIP looks up every kernel's `.symbol` as it loads a module, and one failure fails them all. "
    "`.symbol` names the descriptor, and so ends in `.kd`.",
    hardware=f"HIP refuses it with {statuses.NO_BINARY}, after {statuses.INVALID_SYMBOL_NAME}",
    statuses=(statuses.INVALID_SYMBOL_NAME.name, statuses.NO_BINARY.name),
    whole_kernel=True,
    faulty=Example(metadata={".symbol": "kernel.kd"}),
    sound=Example(metadata={".symbol": "k.kd"}),
)
METADATA_KERNEL_NOT_DESCRIBED = Rule(
    id="metadata-kernel-not-described",
    severity="warning",
    summary="A kernel has no entry in the metadata",
    explanation="HIP and OpenCL see only the kernels in `amdhsa.kernels`. HSA can launch the others.",
    hardware="hipModuleGetFunction does not find it",
    whole_kernel=True,
    faulty=Example(edit="with an empty amdhsa.kernels"),
    sound=Example(),
)
METADATA_SIZE_MISMATCH = Rule(
    id="metadata-size-mismatch",
    severity="error",
    summary="The metadata and the descriptor give different LDS, scratch or kernarg sizes",
    explanation="HIP sizes a launch by the metadata, and HSA programs by the descriptor, so one of them "
    "gives the kernel less than the other says it needs. A kernarg size of 0 in the descriptor is allowed, "
    "and a size that is only rounded up to the arguments' alignment is a warning.",
    hardware="LDS writes are dropped, stacks overlap or arguments are cut off, with no error",
    whole_kernel=True,
    faulty=Example(lds=1024, metadata={".group_segment_fixed_size": "0"}),
    sound=Example(lds=1024, metadata={".group_segment_fixed_size": "1024"}),
)
METADATA_REGISTER_COUNT_MISMATCH = Rule(
    id="metadata-register-count-mismatch",
    severity="warning",
    summary="The metadata counts more registers than the descriptor allocates",
    explanation="Hardware goes by the descriptor. The counts in the metadata serve only occupancy queries, "
    "but a larger one suggests that the descriptor was encoded with the wrong granule.",
    whole_kernel=True,
    faulty=Example(target="gfx1100", directives={"next_free_vgpr": 8}, metadata={".vgpr_count": "40"}),
    sound=Example(target="gfx1100", directives={"next_free_vgpr": 40}, metadata={".vgpr_count": "40"}),
)
METADATA_HIDDEN_ARGUMENT_TOO_NEW = Rule(
    id="metadata-hidden-argument-too-new",
    severity="error",
    summary="A kernel has hidden arguments that its code object version does not",
    explanation="The hidden arguments for block counts, group sizes and remainders, among others, came with "
    "v5. Up to v4, kernels read them from the dispatch packet. A runtime or launcher that believes the "
    "header does not fill them in.",
    hardware="sizes of zero or garbage, so every workgroup may do the same work",
    whole_kernel=True,
    faulty=Example(header={"EI_ABIVERSION": 1}, metadata={"amdhsa.version": "[1, 0]", ".args": _GROUP_SIZE}),
    sound=Example(header={"EI_ABIVERSION": 3}, metadata={"amdhsa.version": "[1, 2]", ".args": _GROUP_SIZE}),
)
