"""gfx90a's 64-bit shifts go wrong when the amount is in the wave's last VGPR."""

from collections.abc import Iterator

from wavetank.checks.subject import Subject
from wavetank.findings import Finding, Rule
from wavetank.findings.rule import Example
from wavetank.isa.instruction import Instruction, Kind

_SHIFTS = ("v_lshlrev_b64", "v_lshrrev_b64", "v_ashrrev_i64")
_CODE = "v_mov_b32 v1, 0\nv_mov_b32 v7, 1\nv_lshlrev_b64 v[2:3], v7, v[0:1]"

LAST_VGPR = Rule(
    id="register-shift-amount-last",
    severity="error",
    summary="On gfx90a, a 64-bit shift takes its amount from the last VGPR that is allocated",
    explanation="This is a hardware bug, which no wait cures. LLVM works around it by moving the amount. "
    "Source: LLVM, fixShift64HighRegBug.",
    hardware="a wrong result of the shift",
    faulty=Example(_CODE, "gfx90a", directives={"next_free_vgpr": 8, "accum_offset": 8}),
    sound=Example(_CODE, "gfx90a", directives={"next_free_vgpr": 16, "accum_offset": 16}),
)


def check_kernel(subject: Subject) -> Iterator[Finding]:
    target = subject.target
    if not target.has("gfx90a-insts") or target.has("gfx940-insts"):
        return
    last = subject.kernel.total_vgprs - 1

    def shifts_by_last(instruction: Instruction) -> bool:
        if instruction.opcode.operation not in _SHIFTS:
            return False
        amount = instruction.operands["src0"]
        return amount.kind is Kind.VGPR and amount.index == last

    for address in subject.places(shifts_by_last):
        yield subject.finding(
            LAST_VGPR,
            f"the shift amount is in v{last}, the last VGPR that the descriptor allocates",
            f"move the amount to another register, or raise .amdhsa_next_free_vgpr to {last + 2}",
            address,
        )
