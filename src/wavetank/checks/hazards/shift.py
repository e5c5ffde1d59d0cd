"""gfx90a's 64-bit shifts go wrong when the amount is in the wave's last VGPR."""

from collections.abc import Iterator

from wavetank.checks.code.operands import WIDE_SHIFTS
from wavetank.checks.subject import Subject
from wavetank.findings import Finding
from wavetank.isa.instruction import Instruction, Kind
from wavetank.rules.register import REGISTER_SHIFT_AMOUNT_LAST


def check_kernel(subject: Subject) -> Iterator[Finding]:
    target = subject.target
    if not target.has("gfx90a-insts") or target.has("gfx940-insts"):
        return
    last = subject.kernel.total_vgprs - 1

    def shifts_by_last(instruction: Instruction) -> bool:
        if instruction.opcode.operation not in WIDE_SHIFTS:
            return False
        amount = instruction.operands["src0"]
        return amount.kind is Kind.VGPR and amount.index == last

    for address in subject.places(shifts_by_last):
        yield subject.finding(
            REGISTER_SHIFT_AMOUNT_LAST,
            f"the shift amount is in v{last}, the last VGPR that the descriptor allocates",
            f"move the amount to another register, or raise .amdhsa_next_free_vgpr to {last + 2}",
            address,
        )
