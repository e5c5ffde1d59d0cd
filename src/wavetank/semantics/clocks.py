"""Reading the shader clock and the real-time clock.

Both count instructions, so that runs repeat. While waves only wait for time to pass, the machine makes both
skip ahead, each at its nominal rate.
"""

from dataclasses import dataclass

from wavetank.lanes import Value, join
from wavetank.semantics.wave import Routine, Wave

TICKS_PER_SECOND = 100_000_000  # of the real-time clock
CYCLES_PER_TICK = 20  # a shader clock of 2 GHz


@dataclass(frozen=True)
class ReadClock(Routine):
    """Takes the wave's count of instructions, and gives two dwords."""

    real_time: bool


def shader_cycles(wave: Wave) -> Value:
    return _read(wave, ReadClock(real_time=False))


def real_time(wave: Wave) -> Value:
    return _read(wave, ReadClock(real_time=True))


def _read(wave: Wave, clock: ReadClock) -> Value:
    low, high = wave.call(clock, wave.state("instructions"), scalars=2)
    return join(low, high)
