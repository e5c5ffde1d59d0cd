"""The code object as a file, as the ROCm loader reads it."""

from wavetank.findings import Example, Rule, statuses
from wavetank.findings.statuses import INVALID_CODE_OBJECT, INVALID_SYMBOL_NAME
from wavetank.rules.common import HIP_REFUSES

_REFUSED = f"the loader refuses it with {INVALID_CODE_OBJECT}"

# The header.

ELF_HEADER_INVALID = Rule(
    id="elf-header-invalid",
    severity="error",
    summary="The ELF header is not that of a ROCm code object",
    explanation="The loader takes only 64-bit little-endian ELF of version 1, for the machine EM_AMDGPU "
    "(224) and the OS ABI AMDGPU_HSA (64). Objects built for amdpal, mesa3d or no OS at all are refused.",
    hardware=_REFUSED,
    statuses=(INVALID_CODE_OBJECT.name,),
    refused=True,
    whole_kernel=True,
    faulty=Example(header={"EI_OSABI": 0}),
    sound=Example(header={"EI_OSABI": 64}),
)
ELF_TYPE_NOT_SHARED = Rule(
    id="elf-type-not-shared",
    severity="warning",
    summary="The file is not marked as a shared object",
    explanation="The ABI asks for ET_DYN, since the code is loaded at an address that the runtime picks. "
    "The ROCm loader does not look at the type, but other tools do.",
    whole_kernel=True,
    faulty=Example(header={"e_type": 2}),
    sound=Example(header={"e_type": 3}),
)
ELF_VERSION_UNKNOWN = Rule(
    id="elf-version-unknown",
    severity="error",
    summary="The ELF ABI version names no code object version that the loader can read",
    explanation="EI_ABIVERSION is the code object version minus 2, so v3 to v6 are 1 to 4. Left at 0 it "
    "means v2, whose version and target are in notes that later code objects do not have.",
    hardware=_REFUSED,
    statuses=(INVALID_CODE_OBJECT.name,),
    refused=True,
    whole_kernel=True,
    faulty=Example(header={"EI_ABIVERSION": 6}),
    sound=Example(header={"EI_ABIVERSION": 4}),
)
ELF_TOO_NEW_FOR_RUNTIME = Rule(
    id="elf-too-new-for-runtime",
    severity="error",
    summary="The code object's version or target is newer than the ROCm release",
    explanation="Reported with `--rocm`. The loader reads v4 from ROCm 4.1, v5 from 5.2 and v6 from 6.2, and "
    "knows only the chips that existed when it was released. Today's compilers emit v6 by default.",
    hardware=f"{_REFUSED}, or with {statuses.INVALID_ISA_NAME}",
    statuses=(INVALID_CODE_OBJECT.name, statuses.INVALID_ISA_NAME.name),
    refused=True,
    whole_kernel=True,
    faulty=Example(header={"EI_ABIVERSION": 4}, options={"rocm": "6.0"}),
    sound=Example(header={"EI_ABIVERSION": 3}, options={"rocm": "6.0"}),
)
ELF_MACHINE_UNKNOWN = Rule(
    id="elf-machine-unknown",
    severity="error",
    summary="The ELF flags name no chip",
    explanation="The low byte of e_flags is the only place where the loader looks for the target. It is a "
    "number from LLVM's EF_AMDGPU_MACH table, not the digits of the chip's name.",
    hardware=_REFUSED,
    statuses=(INVALID_CODE_OBJECT.name,),
    refused=True,
    whole_kernel=True,
    faulty=Example(target="gfx1151", header={"e_flags": 0}),
    sound=Example(target="gfx1151", header={"e_flags": 0x4A}),
)
ELF_TARGET_SETTING_INVALID = Rule(
    id="elf-target-setting-invalid",
    severity="error",
    summary="The ELF flags turn xnack or sramecc on or off for a chip that has no such setting",
    explanation="The loader builds a target id from the flags, and looks that up among the targets that it "
    "knows. Bits 8 to 11 of e_flags must be 0 for a chip without these settings.",
    hardware=f"the loader refuses it with {statuses.INVALID_ISA_NAME}",
    statuses=(statuses.INVALID_ISA_NAME.name,),
    refused=True,
    whole_kernel=True,
    faulty=Example(target="gfx1151", header={"e_flags": 0x34A}),
    sound=Example(target="gfx1151", header={"e_flags": 0x4A}),
)
ELF_TARGET_MISMATCH = Rule(
    id="elf-target-mismatch",
    severity="error",
    summary="The code is not for this device",
    explanation="Code runs only on the chip that it was built for, or on the members of a generic target. "
    "Where it fixes xnack or sramecc, the device's setting must be the same. Code for a generic target must "
    "be v6 and carry a generic version in the top byte of e_flags. `--device` names the device.",
    hardware=f"the loader refuses it with {statuses.INCOMPATIBLE_ARGUMENTS}; HIP says {statuses.NO_BINARY}",
    statuses=(statuses.INCOMPATIBLE_ARGUMENTS.name, statuses.NO_BINARY.name),
    refused=True,
    whole_kernel=True,
    faulty=Example(target="gfx90a:xnack+", options={"device": "gfx90a:xnack-"}),
    sound=Example(target="gfx90a", options={"device": "gfx90a:xnack-"}),
)

# Segments and tables.

ELF_NOT_LINKED = Rule(
    id="elf-not-linked",
    severity="error",
    summary="The file is a relocatable object, not a linked one",
    explanation="An assembler, `llc` and `clang -c` write sections that have no addresses yet. The loader "
    "copies segments, which only the linker makes.",
    hardware=_REFUSED,
    statuses=(INVALID_CODE_OBJECT.name,),
    refused=True,
    whole_kernel=True,
    faulty=Example(edit="assembled but not linked"),
    sound=Example(),
)
ELF_NO_PROGRAM_HEADERS = Rule(
    id="elf-no-program-headers",
    severity="error",
    summary="The file has no loadable segment",
    explanation="The loader copies the PT_LOAD segments to the device, and refuses a file that has none. "
    "They must cover the code and the descriptors.",
    hardware=_REFUSED,
    statuses=(INVALID_CODE_OBJECT.name,),
    refused=True,
    whole_kernel=True,
    faulty=Example(header={"e_phnum": 0}),
    sound=Example(),
)
ELF_DAMAGED = Rule(
    id="elf-damaged",
    severity="error",
    summary="The file's headers do not describe its contents",
    explanation="The loader needs whole section and program header tables, and segments that lie inside the "
    "file, in order of address. A download or a copy that was cut short looks like this.",
    hardware=f"{_REFUSED}; older releases may crash instead",
    statuses=(INVALID_CODE_OBJECT.name,),
    refused=True,
    whole_kernel=True,
    faulty=Example(header={"e_shnum": 0x100}),
    sound=Example(),
)
ELF_TABLE_DAMAGED = Rule(
    id="elf-table-damaged",
    severity="error",
    summary="A note, symbol table or relocation table cannot be read in full",
    explanation="The loader trusts the sizes and indices in these tables, so it misreads a damaged one.",
    hardware="kernels are not found, or the loader fails or crashes",
    statuses=(INVALID_CODE_OBJECT.name, INVALID_SYMBOL_NAME.name),
    whole_kernel=True,
    faulty=Example(edit="the note's size is larger than its section"),
    sound=Example(),
)
ELF_NO_METADATA = Rule(
    id="elf-no-metadata",
    severity="error",
    summary="The file has kernels but no metadata note",
    explanation="HIP and OpenCL find kernels and their arguments in the NT_AMDGPU_METADATA note. Without it, "
    "only a launcher that builds its own dispatch packets can run the code.",
    hardware=HIP_REFUSES,
    statuses=(statuses.NO_BINARY.name,),
    whole_kernel=True,
    faulty=Example(edit="without the metadata"),
    sound=Example(),
)

# Symbols and relocations.

ELF_NO_DYNAMIC_SYMBOLS = Rule(
    id="elf-no-dynamic-symbols",
    severity="error",
    summary="The file has no dynamic symbol table",
    explanation="The ABI puts kernels and variables in .dynsym, and the ROCm loader looks there if the "
    "environment has LOADER_USE_DYNSYM=1. Otherwise it reads .symtab, so the file works until it is "
    "stripped, and a launch here only warns.",
    hardware=f"with LOADER_USE_DYNSYM=1, or once stripped, looking a kernel up gives {INVALID_SYMBOL_NAME}",
    statuses=(INVALID_SYMBOL_NAME.name,),
    whole_kernel=True,
    faulty=Example(edit="without .dynsym"),
    sound=Example(),
)
ELF_SYMBOLS_STRIPPED = Rule(
    id="elf-symbols-stripped",
    severity="warning",
    summary="The file has dynamic symbols only",
    explanation="The ROCm loader finds kernels in .symtab, which `strip` and `ld.lld -s` remove. It reads "
    ".dynsym only if the environment has LOADER_USE_DYNSYM=1.",
    hardware=f"it loads, but by default looking a kernel up gives {INVALID_SYMBOL_NAME}",
    statuses=(INVALID_SYMBOL_NAME.name,),
    whole_kernel=True,
    faulty=Example(edit="without .symtab"),
    sound=Example(),
)
ELF_NO_KERNELS = Rule(
    id="elf-no-kernels",
    severity="warning",
    summary="The file has no kernel descriptor",
    explanation="A runtime launches a kernel through its descriptor, whose symbol is the kernel's name with "
    "`.kd` added. Code that no descriptor leads to cannot be launched, and is not checked.",
    hardware=f"looking a kernel up gives {INVALID_SYMBOL_NAME}",
    statuses=(INVALID_SYMBOL_NAME.name,),
    whole_kernel=True,
    faulty=Example(edit="without the .amdhsa_kernel block and the metadata"),
    sound=Example(),
)
ELF_KERNEL_NOT_EXPORTED = Rule(
    id="elf-kernel-not-exported",
    severity="error",
    summary="The loader passes over a kernel's descriptor symbol",
    explanation="The loader takes only symbols of type STT_OBJECT that are not local. The assembler gives "
    "`NAME.kd` the binding and visibility of `NAME`, and the linker makes hidden symbols local.",
    hardware=f"looking the kernel up gives {INVALID_SYMBOL_NAME}; HIP says {statuses.NO_BINARY}",
    statuses=(INVALID_SYMBOL_NAME.name, statuses.NO_BINARY.name),
    whole_kernel=True,
    faulty=Example(".hidden k"),
    sound=Example(".protected k"),
)
ELF_SYMBOL_DUPLICATE = Rule(
    id="elf-symbol-duplicate",
    severity="error",
    summary="Two kernels or variables have one name",
    explanation="The loader enters each exported symbol in one table, and fails if the name is already in "
    "it.",
    hardware=f"the loader refuses it with {statuses.ALREADY_DEFINED}",
    statuses=(statuses.ALREADY_DEFINED.name,),
    refused=True,
    whole_kernel=True,
    faulty=Example(edit="the symbol k is renamed k.kd, and made an object"),
    sound=Example(),
)
ELF_SYMBOL_UNDEFINED = Rule(
    id="elf-symbol-undefined",
    severity="warning",
    summary="A relocation needs a symbol that the file does not define",
    explanation="`ld.lld -shared` leaves undefined symbols for the loader, which fails unless the program "
    "has defined each one first, by hand or in an earlier code object. Usually a device library was not "
    "linked. It is an error where a kernel uses the symbol.",
    hardware=f"unless the program defines it, the loader refuses the file with {statuses.UNDEFINED}",
    statuses=(statuses.UNDEFINED.name,),
    faulty=Example(".pushsection .data\n.quad table\n.popsection"),
    sound=Example(".pushsection .data\ntable: .quad table\n.popsection"),
)
ELF_RELOCATION_UNSUPPORTED = Rule(
    id="elf-relocation-unsupported",
    severity="error",
    summary="The loader cannot apply a relocation",
    explanation="The loader applies R_AMDGPU_ABS32, ABS32_LO, ABS32_HI, ABS64 and RELATIVE64, inside the "
    "loaded segments. All others, such as the REL64 in a descriptor, are for the linker to resolve.",
    hardware=_REFUSED,
    statuses=(INVALID_CODE_OBJECT.name,),
    refused=True,
    whole_kernel=True,
    faulty=Example(".pushsection .data\n.quad k\n.popsection", edit="the relocation's type is REL64"),
    sound=Example(".pushsection .data\n.quad k\n.popsection"),
)
