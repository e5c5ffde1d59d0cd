"""The fault of using a register that the descriptor does not allocate."""

from wavetank.rules.register import REGISTER_NOT_ALLOCATED
from wavetank.semantics.wave import Fault


def too_few_registers(accumulator: bool, last: int, allocated: int) -> Fault:
    name, kind = ("a", "AGPRs") if accumulator else ("v", "VGPRs")
    return Fault(
        REGISTER_NOT_ALLOCATED,
        f"{name}{last} is used, but the descriptor allocates {allocated} {kind}",
        f"raise .amdhsa_next_free_vgpr so that it covers {name}{last}",
    )
