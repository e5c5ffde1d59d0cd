"""What a seed other than 0 does to the schedule, beyond what the native loop does with it."""

from wavetank.isa.instruction import Instruction
from wavetank.jit.probe import Probe
from wavetank.semantics.wave import Wave

CLUSTERS = 4  # that take turns at the start of a dispatch
_TURNS = 200


def short_turns(seed: int) -> list[int]:
    """Budgets for a dispatch's first turns, so that clusters interleave even on one thread."""
    import random

    chance = random.Random(seed)
    return [1 << chance.randrange(7) for _ in range(_TURNS)]


class PauseAtWaits(Probe):
    """Hardware runs other waves while one waits for memory, which is where an update can be lost."""

    def before(self, wave: Wave, instruction: Instruction) -> None:
        if "wait" in instruction.opcode.traits:
            wave.pause()
