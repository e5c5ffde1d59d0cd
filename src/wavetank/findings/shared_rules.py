"""Rules that both `check` and a run report, so that a fault has one id however it is found."""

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
