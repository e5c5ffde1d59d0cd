"""Reports a finding when a wave runs a given instruction, or a given sequence of them.

A sequence is followed by checkpoints along it. Its slot holds the wave's instruction count as it last set
out on the path, and below that the number of checkpoints that it has passed since. A checkpoint counts only
if the wave comes to it after exactly the right number of instructions, which shows that it took no detour.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from wavetank.analysis import VSKIP, modes
from wavetank.findings import Finding
from wavetank.isa.instruction import Instruction
from wavetank.jit.probe import Probe
from wavetank.lanes import TRUE, U32, Value, constant, select
from wavetank.sanitizers.static.slots import Slot, Slots, fault_of
from wavetank.semantics.state import State
from wavetank.semantics.wave import Wave

_NOT_FOLLOWED = "a wave got here, but the path that it took is too long to follow"
_STAGE_BITS = 8
_MOST_STAGES = (1 << _STAGE_BITS) - 1


class _Report(NamedTuple):
    finding: Finding
    done: Slot | None  # a slot that says that the wave has made a report of this kind


class _Checkpoint(NamedTuple):
    slot: Slot
    stage: int  # how many of the path's checkpoints come before it
    distance: int  # in instructions from the start of the path
    report: _Report | None  # at the last
    armed: Slot | None  # at the first: a slot that must have been set


class PathProbe(Probe):
    def __init__(self) -> None:
        self._slots = Slots()
        self._places: dict[int, list[_Report]] = defaultdict(list)
        self._arming: dict[int, dict[Slot, None]] = defaultdict(dict)  # the slots that each address sets
        self._checkpoints: dict[int, list[_Checkpoint]] = defaultdict(list)

    def states(self) -> list[State]:
        return [self._slots.state]

    def add_place(self, address: int, finding: Finding, once: Hashable = None) -> None:
        """Of the findings that have the same `once`, a wave reports only the first."""
        report = self._report(finding, once)
        if report not in self._places[address]:
            self._places[address].append(report)

    def add_path(
        self,
        checkpoints: Sequence[tuple[int, int]],
        finding: Finding,
        after: frozenset[int] = frozenset(),
        once: Hashable = None,
    ) -> None:
        """Each checkpoint is an address and its distance. Every place where a branch may lead needs one.

        With `after`, the path counts only in a wave that has run the instruction at one of those addresses.
        """
        key = tuple(checkpoints), after, finding.rule
        if key in self._slots:
            return
        if len(checkpoints) > _MOST_STAGES:
            if finding.severity == "error":
                self.add_place(checkpoints[-1][0], replace(finding, notes=(*finding.notes, _NOT_FOLLOWED)))
            return
        armed = self._slots[after] if after else None
        for address in after:
            self._arming[address][self._slots[after]] = None
        # Last first, since a path round a loop can end where it starts.
        for stage, (address, distance) in reversed(list(enumerate(checkpoints))):
            report = self._report(finding, once) if stage == len(checkpoints) - 1 else None
            checkpoint = _Checkpoint(self._slots[key], stage, distance, report, armed if stage == 0 else None)
            self._checkpoints[address].append(checkpoint)

    def _report(self, finding: Finding, once: Hashable) -> _Report:
        return _Report(finding, None if once is None else self._slots["reported", once])

    def before(self, wave: Wave, instruction: Instruction) -> None:
        if wave.address in self._places or wave.address in self._checkpoints:
            effective = modes.effective(modes.tracked(wave.mode, wave.target) & VSKIP)[instruction]
            skipped = "skipped" in effective.opcode.traits
            if not skipped:
                for report in self._places.get(wave.address, ()):
                    _report_if(report, wave, TRUE)
            for checkpoint in self._checkpoints.get(wave.address, ()):
                at_either_end = checkpoint.report or checkpoint.stage == 0
                if not (skipped and at_either_end):
                    _pass(checkpoint, wave)
        for slot in self._arming.get(wave.address, ()):
            slot.write(wave, constant(1, U32))


def _pass(checkpoint: _Checkpoint, wave: Wave) -> None:
    slot, stage, distance, report, armed = checkpoint
    set_out_at = wave.state("instructions").to(U32) - distance
    expected = (set_out_at << _STAGE_BITS) + stage
    on_time = slot.read(wave) == expected
    if report:
        _report_if(report, wave, on_time)
    elif stage > 0:
        slot.write(wave, select(on_time, expected + 1, slot.read(wave)))
    elif armed:
        slot.write(wave, select(armed.read(wave) != 0, expected + 1, slot.read(wave)))
    else:
        slot.write(wave, expected + 1)


def _report_if(report: _Report, wave: Wave, when: Value) -> None:
    if report.done:
        done = report.done.read(wave)
        report.done.write(wave, select(when, constant(1, U32), done))
        when = when & (done == 0)
    wave.fail(fault_of(report.finding), when)
