"""The clock that a dispatch's waves share."""

from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import Value, select
from wavetank.semantics.access import Fence
from wavetank.semantics.clocks import CYCLES_PER_TICK, ReadClock


@generates(ReadClock)
def _read_clock(f: Body, clock: ReadClock, instructions: Value, out: Value) -> None:
    """Moves the clock on by what the wave has run since its last reading, so it never goes back."""
    wave = f.wave
    dispatch = wave.follow("dispatch")
    count = instructions + 1  # so that 0 can mean that there has been no reading
    elapsed = select(wave.last_clock_reading == 0, 1, count - wave.last_clock_reading)
    wave.last_clock_reading = count
    now = f.fetch_add(dispatch.address_of("time"), elapsed) + elapsed
    skipped = dispatch.time_skipped
    f.store(out, now + (skipped if clock.real_time else skipped * CYCLES_PER_TICK))
    cluster = wave.follow("cluster")
    cluster.clock_readings = cluster.clock_readings + 1
    f.run_unobserved(Fence(polls=True))
