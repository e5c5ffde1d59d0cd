"""Rules that an instruction can break just by being reached."""

from wavetank.findings import Example, Rule
from wavetank.findings.shared_rules import ILLEGAL as ILLEGAL
from wavetank.findings.shared_rules import OUTSIDE_CODE as OUTSIDE_CODE
from wavetank.findings.shared_rules import UNDECLARED
from wavetank.semantics.wave import Fault

TRAP = Rule(
    id="trap-reached",
    severity="error",
    fatal=True,
    summary="A wave ran a trap instruction",
    explanation="Compilers emit `s_trap 2` for `__builtin_trap`, `abort`, a failed `assert` and code that "
    "they proved unreachable. The runtime then stops the whole queue.",
    hardware="the queue aborts with HSA_STATUS_ERROR_EXCEPTION (0x1016)",
    faulty=Example("s_cmp_eq_u32 s2, 1\ns_cbranch_scc0 fine\ns_trap 2\nfine:", run="k(2, 64, [None])"),
    sound=Example("s_cmp_eq_u32 s2, 1\ns_cbranch_scc0 fine\ns_trap 2\nfine:", run="k(1, 64, [None])"),
)
HALT = Rule(
    id="trap-wave-halted",
    severity="error",
    fatal=True,
    summary="A wave halted itself",
    explanation="`s_sethalt` and `s_sendmsghalt` stop a wave until a debugger resumes it. Some targets use "
    "that in place of a trap.",
    hardware="the kernel never finishes",
    faulty=Example("s_sethalt 1", run="k(1, 64, [None])"),
    sound=Example("s_sethalt 0", run="k(1, 64, [None])"),
)


def too_few_registers(accumulator: bool, last: int, allocated: int) -> Fault:
    name, kind = ("a", "AGPRs") if accumulator else ("v", "VGPRs")
    return Fault(
        UNDECLARED,
        f"{name}{last} is used, but the descriptor allocates {allocated} {kind}",
        f"raise .amdhsa_next_free_vgpr so that it covers {name}{last}",
    )
