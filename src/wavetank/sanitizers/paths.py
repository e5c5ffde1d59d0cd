"""Reports a finding when a wave runs a given instruction, or a given sequence of them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from wavetank.analysis import VSKIP, modes
from wavetank.findings import Finding
from wavetank.isa.instruction import Instruction
from wavetank.lanes import TRUE, U32, Value, constant, select
from wavetank.sanitizers.slots import Slots, fault_of
from wavetank.semantics.wave import Wave

_STAGE_BITS = 8
_MOST_STAGES = (1 << _STAGE_BITS) - 1


class _Report(NamedTuple):
    finding: Finding
    done: str | None  # a slot that says that the wave has made a report of this kind


class _Checkpoint(NamedTuple):
    slot: str
    stage: int  # how many of the path's checkpoints come before it
    distance: int  # in instructions from the start of the path
    report: _Report | None  # at the last
    armed: str | None  # at the first: a slot that must have been set


class PathWatch:
    """A path's slot says when the wave last set out on it, and how many checkpoints it passed on time."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._places: dict[int, list[_Report]] = defaultdict(list)
        self._arming: dict[int, set[str]] = defaultdict(set)
        self._checkpoints: dict[int, list[_Checkpoint]] = defaultdict(list)
        self.unwatched: list[Finding] = []  # for want of slots

    def __bool__(self) -> bool:
        return bool(self._places or self._checkpoints)

    def add_place(self, address: int, finding: Finding, once: object = None) -> None:
        """Of the findings that have the same `once`, a wave reports only the first."""
        report = self._report(finding, once)
        if report not in self._places[address]:
            self._places[address].append(report)

    def add_path(
        self,
        checkpoints: Sequence[tuple[int, int]],
        finding: Finding,
        after: frozenset[int] = frozenset(),
        once: object = None,
    ) -> None:
        """Each checkpoint is an address and its distance. Every place where a branch may lead needs one.

        With `after`, the path counts only in a wave that has run the instruction at one of those addresses.
        """
        key = tuple(checkpoints), after, finding.rule
        if key in self._slots.names:
            return
        if len(checkpoints) > _MOST_STAGES or not self._slots.reserve(key, after or key):
            self.unwatched.append(finding)
            return
        armed = self._slots.names[after] if after else None
        for address in after:
            self._arming[address].add(self._slots.names[after])
        # Last first, since a path round a loop can end where it starts.
        for stage, (address, distance) in reversed(list(enumerate(checkpoints))):
            report = self._report(finding, once) if stage == len(checkpoints) - 1 else None
            self._checkpoints[address].append(
                _Checkpoint(self._slots.names[key], stage, distance, report, None if stage else armed)
            )

    def _report(self, finding: Finding, once: object) -> _Report:
        counted = once is not None and self._slots.reserve(("reported", once))
        return _Report(finding, self._slots.names["reported", once] if counted else None)

    def __call__(self, wave: Wave, instruction: Instruction) -> None:
        if wave.address in self._places or wave.address in self._checkpoints:
            effective = modes.effective(modes.tracked(wave.mode, wave.target) & VSKIP)[instruction]
            skipped = "skipped" in effective.opcode.traits
            if not skipped:
                for report in self._places.get(wave.address, ()):
                    _make(report, wave, TRUE)
            for checkpoint in self._checkpoints.get(wave.address, ()):
                at_either_end = checkpoint.report or not checkpoint.stage
                if not (skipped and at_either_end):
                    _pass(checkpoint, wave)
        for slot in sorted(self._arming.get(wave.address, ())):
            wave.set_state(slot, constant(1, U32))


def _pass(checkpoint: _Checkpoint, wave: Wave) -> None:
    slot, stage, distance, report, armed = checkpoint
    expected = (wave.state("instructions").to(U32) - distance << _STAGE_BITS) + stage
    on_time = wave.state(slot) == expected
    if report:
        _make(report, wave, on_time)
    elif stage:
        wave.set_state(slot, select(on_time, expected + 1, wave.state(slot)))
    elif armed:
        wave.set_state(slot, select(wave.state(armed) != 0, expected + 1, wave.state(slot)))
    else:
        wave.set_state(slot, expected + 1)


def _make(report: _Report, wave: Wave, when: Value) -> None:
    if report.done:
        done = wave.state(report.done)
        wave.set_state(report.done, select(when, constant(1, U32), done))
        when = when & (done == 0)
    wave.fail(fault_of(report.finding), when)
