"""Rules that more than one part reports, so that a fault has one id however it is found."""

from wavetank.findings import statuses
from wavetank.findings.rule import Example, Rule

ILLEGAL = Rule(
    id="isa-illegal-instruction",
    severity="error",
    fatal=True,
    summary="A wave can reach something that is not an instruction",
    explanation="The word is no instruction on this target, or is one that exists only to be illegal. "
    "Usually the code was built for another target, or control ran into data or padding. Words that no path "
    "reaches are not checked.",
    hardware=f"the queue aborts with {statuses.ILLEGAL_INSTRUCTION}",
    faulty=Example(".long 0xffffffff"),
    sound=Example("s_branch over\n.long 0xffffffff\nover:"),
)
OUTSIDE_CODE = Rule(
    id="isa-jump-outside-code",
    severity="error",
    fatal=True,
    summary="A wave can leave the code",
    explanation="A branch, call or return goes to an address that holds no code, or the wave runs past the "
    "last instruction. A null function pointer, an undefined function, a clobbered return address and a "
    "missing `s_endpgm` all do this.",
    hardware="a memory access fault or an illegal instruction",
    statuses=(statuses.ILLEGAL_INSTRUCTION.name,),
    faulty=Example("s_branch 1000"),
    sound=Example("s_branch done\ndone:"),
)
UNDECLARED = Rule(
    id="register-not-allocated",
    severity="error",
    summary="The code uses a register that the descriptor does not allocate",
    explanation="A wave gets only the registers that its descriptor asks for, and those must cover tuples, "
    "AGPRs and every function that the kernel calls. Beyond them, reads give the first register and writes "
    "are dropped. Before gfx10 that holds for SGPRs too, whose count must also cover VCC and FLAT_SCRATCH.",
    hardware="wrong results, with no error",
    faulty=Example("v_mov_b32 v40, 0", "gfx1100", directives={"next_free_vgpr": 8}),
    sound=Example("v_mov_b32 v40, 0", "gfx1100", directives={"next_free_vgpr": 41}),
)
KERNARG_OVERRUN = Rule(
    id="kernarg-read-past-block",
    severity="error",
    summary="A kernel reads past the end of its kernarg block",
    explanation="The code expects more arguments than the metadata declares or the launch gave, or expects "
    "them at other offsets. A scalar load that starts inside the block may run over its end, since compilers "
    "widen loads.",
    hardware="garbage arguments, and a memory access fault if one is a pointer",
    faulty=Example("s_load_dword s4, s[0:1], 0x40", args=("ptr", "u32")),
    sound=Example("s_load_dword s4, s[0:1], 0x8", args=("ptr", "u32")),
)
LEAK = Rule(
    id="memory-leak",
    severity="note",
    summary="A program exits without freeing memory that it allocated",
    explanation="`wavetank exec` lists these at exit, by the call that allocated them. The driver takes the "
    "memory back when the process ends, so a leak matters only if it grows.",
    hardware="nothing, until the device runs out of memory",
)
COPY_OUT_OF_BOUNDS = Rule(
    id="memory-copy-out-of-bounds",
    severity="error",
    summary="A copy or fill goes outside its memory",
    explanation="The host asked to copy or fill more than an allocation or a variable holds, or named memory "
    "that does not exist. Sizes are in bytes, and the pitch counts for each row of a 2D or 3D copy.",
    hardware="HIP refuses the whole call, so the data is not there; HSA overwrites a neighbour, or faults",
)
COPY_AFTER_FREE = Rule(
    id="memory-copy-after-free",
    severity="error",
    summary="A copy or fill uses memory that has been freed",
    explanation="The memory was freed or unmapped before the call, or before its stream or graph came to the "
    "copy.",
    hardware="an error status, a crash, or the bytes of whatever has the address by then",
)
COPY_PROTECTED = Rule(
    id="memory-copy-protected",
    severity="error",
    summary="A copy or fill writes read-only memory, or uses memory that no device may access",
    explanation="Memory from `hipMemMap` cannot be used until `hipMemSetAccess` allows it, and that may "
    "allow only reads. Host memory that was registered as read-only cannot be written either.",
    hardware='"Memory access fault by GPU node"',
)
DOUBLE_FREE = Rule(
    id="memory-double-free",
    severity="error",
    summary="The host frees memory twice",
    explanation="This covers every call that frees, releases, unmaps or unregisters memory. Resetting a "
    "device frees all of its memory.",
    hardware="an error status, or the loss of a later allocation that has the same address",
)
BAD_FREE = Rule(
    id="memory-bad-free",
    severity="error",
    summary="The host frees something that the matching call did not allocate",
    explanation="A free takes exactly the pointer that was returned, and each kind of memory has its own "
    "call: `hipHostUnregister` for registered memory, `hipMemUnmap` for mapped memory, and so on.",
    hardware="an error status and a leak, or the loss of the whole allocation around the pointer",
)
LAUNCH_REFUSED = Rule(
    id="launch-refused",
    severity="error",
    summary="HIP refuses a launch, and the program never looks at the status",
    explanation="The kernel did not run, because its function, stream or arguments are not valid. "
    "`<<<...>>>` returns nothing, so only `hipGetLastError` tells of that.",
    hardware="the program goes on without the kernel's results",
)
