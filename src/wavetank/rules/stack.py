"""The private segment, and the stack in it."""

from wavetank.findings import Example, Rule, statuses
from wavetank.rules.common import ONE_WAVE, by_code

STACK_OVERFLOW = Rule(
    id="stack-overflow",
    severity="error",
    summary="A private access is beyond the work-item's stack",
    explanation="A work-item has the scratch that the descriptor states, and more only if the kernel "
    "declares a dynamic stack. Deep recursion and an index outside a private array both go past it.",
    hardware="another wave's stack is overwritten, or a memory access fault",
    statuses=statuses.PAGE_FAULTS,
    **by_code(
        "s_mov_b32 s4, {}\nscratch_store_dword off, v0, s4",
        faulty="4096",
        sound="12",
        scratch=16,
        run=ONE_WAVE,
    ),
)
STACK_DYNAMIC_NOT_GIVEN = Rule(
    id="stack-dynamic-not-given",
    severity="warning",
    summary="A kernel asks for a dynamic stack, and its dispatch packet gives it none",
    explanation="With recursion or calls through pointers, the compiler cannot size the stack. The symbol's "
    "private segment size then covers only the kernel's own frame, and whoever writes the packet must add "
    "the rest. A wave that needs more fails with `stack-overflow`.",
    hardware="another wave's stack is overwritten, or a memory access fault",
    statuses=statuses.PAGE_FAULTS,
)
STACK_FLAT_SCRATCH_NOT_SET = Rule(
    id="stack-flat-scratch-not-set",
    severity="error",
    fatal=True,
    summary="A flat or scratch instruction reached private memory before FLAT_SCRATCH was set up",
    explanation="Before gfx942 and gfx11, a kernel must add its wave's offset to the flat scratch init "
    "registers and put the sum in FLAT_SCRATCH. Without the offset, every wave shares one stack.",
    hardware="a memory access fault, or waves that overwrite each other's stacks",
    statuses=statuses.PAGE_FAULTS,
    faulty=Example(
        "s_mov_b64 flat_scratch, 0\ns_mov_b32 s4, 0\nscratch_store_dword off, v0, s4",
        target="gfx900",
        scratch=16,
        run=ONE_WAVE,
    ),
    sound=Example(
        "s_add_u32 flat_scratch_lo, s6, s9\ns_addc_u32 flat_scratch_hi, s7, 0\n"
        "s_mov_b32 s4, 0\nscratch_store_dword off, v0, s4",
        target="gfx900",
        scratch=16,
        run=ONE_WAVE,
    ),
)
