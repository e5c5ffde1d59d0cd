"""What the sanitizers add to one kernel's native code."""

from wavetank.analysis import graph
from wavetank.isa.instruction import Instruction
from wavetank.jit.probe import Probe
from wavetank.objects import CodeObject, Kernel
from wavetank.sanitizers.races.instrumenter import Sites
from wavetank.sanitizers.start import Begin
from wavetank.sanitizers.state import DISPATCH_STATE, WAVE_STATE
from wavetank.sanitizers.undefined.marks import Origins
from wavetank.sanitizers.undefined.tracker import Tracker, Tracking
from wavetank.sanitizers.uses.plan import make_plan
from wavetank.sanitizers.uses.tracker import UseTracker
from wavetank.sanitizers.wrapper import Checks
from wavetank.semantics.state import State
from wavetank.semantics.wave import Wave


class SanitizerProbe(Probe):
    yields_at_polls = True

    def __init__(self, code: CodeObject, kernel: Kernel, *, finds_wraps: bool) -> None:
        flow = graph(code, kernel)
        self.sites = sites = Sites(kernel, flow)
        self.origins = Origins()
        self.wrapper = Checks(finds_wraps, sites.model.has_engines)
        self._tracking = Tracking(self.origins, finds_wraps, sites.retry_tests)
        self._uses = make_plan(
            flow,
            {address for address, instruction in flow if sites.may_defer(address, instruction)},
            {address for address, instruction in flow if sites.synchronises(address, instruction)},
        )
        self._defers_loads = bool(self._uses.first_bits)
        self.register_copies = self._tracking.planes + self._defers_loads

    def states(self) -> list[State]:
        return [WAVE_STATE, DISPATCH_STATE]

    def at_start(self, wave: Wave) -> None:
        wave.call(Begin())

    def before(self, wave: Wave, instruction: Instruction) -> None:
        self.sites.before(wave, instruction)

    def view(self, wave: Wave, first_copy: int) -> Wave:
        tracker = Tracker(self._tracking, wave, first_copy)
        if not self._defers_loads:
            return tracker
        return UseTracker(self._uses, tracker, wave, first_copy + self._tracking.planes)

    def for_replay(self) -> Probe:
        return _ScheduleOnly(self.sites)


class _ScheduleOnly(Probe):
    def __init__(self, sites: Sites) -> None:
        self._sites = sites

    def before(self, wave: Wave, instruction: Instruction) -> None:
        self._sites.take_turns(wave, instruction)
