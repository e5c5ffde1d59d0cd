"""Waves that stop themselves."""

from wavetank.findings import Rule, statuses
from wavetank.rules.common import HANG, ONE_WAVE, by_code, by_launch

_ASSERTS = """
    #include <assert.h>
    __kernel void k(int n) { assert(n > 0); }
"""

TRAP_REACHED = Rule(
    id="trap-reached",
    severity="error",
    fatal=True,
    summary="A wave ran a trap instruction",
    explanation="Compilers emit `s_trap 2` for `__builtin_trap`, `abort`, a failed `assert` and code that "
    "they proved unreachable. The runtime then stops the whole queue.",
    hardware="the queue aborts with HSA_STATUS_ERROR_EXCEPTION (0x1016)",
    statuses=(statuses.EXCEPTION.name,),
    **by_launch(
        "s_cmp_eq_u32 s2, 1\ns_cbranch_scc0 fine\ns_trap 2\nfine:",
        faulty="k(2, 64, [None])",
        sound="k(1, 64, [None])",
    ),
)
TRAP_ASSERTION_FAILED = Rule(
    id="trap-assertion-failed",
    severity="error",
    summary="A device-side assertion failed",
    explanation="HIP's `assert` and Triton's `device_assert` print a message and then trap. The runtime "
    "stops the whole queue.",
    hardware=TRAP_REACHED.hardware,
    statuses=(statuses.EXCEPTION.name,),
    **by_launch(_ASSERTS, faulty="k(1, 1, [0])", sound="k(1, 1, [1])", language="cl"),
)
TRAP_WAVE_HALTED = Rule(
    id="trap-wave-halted",
    severity="error",
    fatal=True,
    summary="A wave halted itself",
    explanation="`s_sethalt` and `s_sendmsghalt` stop a wave until a debugger resumes it. Some targets use "
    "that in place of a trap.",
    hardware=HANG,
    **by_code("s_sethalt {}", faulty="1", sound="0", run=ONE_WAVE),
)
