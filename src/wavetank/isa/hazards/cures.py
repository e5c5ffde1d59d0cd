"""What to insert to end a hazard."""

from dataclasses import dataclass, replace
from functools import lru_cache

from wavetank.isa.immediates import dependency_count_fields
from wavetank.isa.targets import Target

LONGEST_NOP = 16  # wait states; every family honours at least four bits of the immediate


@dataclass(frozen=True, slots=True)
class Cure:
    """Instructions that go just before the victim."""

    instruction: str  # s_nop, s_waitcnt_depctr, or a whole line of assembly
    count: int = 1  # wait states of s_nop, or copies of anything else
    counters: tuple[tuple[str, int], ...] = ()  # what s_waitcnt_depctr waits for; the rest are left alone
    after: bool = False  # they go just after the victim instead

    @property
    def is_padding(self) -> bool:
        """Whether it only lets time pass, so that any instruction that counts would do as well."""
        return self.instruction in ("s_nop", "v_nop")

    def sized(self, missing: int) -> "Cure":
        """The least of it that makes up a shortfall. Only nops come in amounts."""
        return replace(self, count=missing) if self.is_padding else self

    def assembly(self, target: Target) -> list[str]:
        if self.instruction == "s_nop":
            return [f"s_nop {min(left, LONGEST_NOP) - 1}" for left in range(self.count, 0, -LONGEST_NOP)]
        if not self.counters:
            return [self.instruction] * self.count
        name = "s_wait_alu" if target.has("gfx12-insts") else self.instruction
        return [" ".join([name, *(f"depctr_{counter}({count})" for counter, count in self.counters)])]


S_NOP = Cure("s_nop")
V_NOP = Cure("v_nop")


def wait_alu(*counters: str) -> Cure:
    return Cure("s_waitcnt_depctr", counters=tuple((counter, 0) for counter in counters))


@lru_cache(1 << 10)
def alu_count(imm: int, counter: str, target: Target) -> int | None:
    """What an immediate of s_waitcnt_depctr lets a counter fall to, or None if it does not wait for it."""
    field = dependency_count_fields(target)[counter]
    return field.read(imm) if field.mask & ~imm else None
