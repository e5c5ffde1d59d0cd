"""Fails a wave when it runs a given instruction, or a given sequence of them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from wavetank.analysis import VSKIP, modes
from wavetank.findings import Finding
from wavetank.isa.instruction import Instruction
from wavetank.lanes import U32, constant, select
from wavetank.sanitizers.slots import Slots, fault_of
from wavetank.semantics.wave import Wave

_STAGE_BITS = 8
_MOST_STAGES = (1 << _STAGE_BITS) - 1


class _Checkpoint(NamedTuple):
    slot: str
    stage: int  # how many of the path's checkpoints come before it
    distance: int  # in instructions from the start of the path
    finding: Finding | None  # at the last
    armed: str | None  # a slot that must have been set


class PathWatch:
    """A path's slot says when the wave last set out on it, and how many checkpoints it passed on time."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._places: dict[int, list[Finding]] = {}
        self._checkpoints: dict[int, list[_Checkpoint]] = defaultdict(list)
        self.unwatched: list[Finding] = []  # for want of slots

    def __bool__(self) -> bool:
        return bool(self._places or self._checkpoints)

    def add_place(self, address: int, finding: Finding) -> None:
        self._places.setdefault(address, []).append(finding)

    def add_path(
        self, checkpoints: Sequence[tuple[int, int]], finding: Finding, after: int | None = None
    ) -> None:
        """Each checkpoint is an address and its distance. Every place where a branch may lead needs one.

        With `after`, the path counts only in a wave that has run the instruction there.
        """
        key = tuple(checkpoints), after
        if key in self._slots.names:
            return
        if len(checkpoints) > _MOST_STAGES or not self._slots.reserve(key, key if after is None else after):
            self.unwatched.append(finding)
            return
        armed = None if after is None else self._slots.names[after]
        # Last first, since a path round a loop can end where it starts.
        for stage, (address, distance) in reversed(list(enumerate(checkpoints))):
            last = finding if stage == len(checkpoints) - 1 else None
            self._checkpoints[address].append(
                _Checkpoint(self._slots.names[key], stage, distance, last, armed)
            )

    def __call__(self, wave: Wave, instruction: Instruction) -> None:
        if wave.address in self._slots.names:
            wave.set_state(self._slots.names[wave.address], constant(1, U32))
        if wave.address not in self._places and wave.address not in self._checkpoints:
            return
        effective = modes.effective(modes.tracked(wave.mode, wave.target) & VSKIP)[instruction]
        skipped = "skipped" in effective.opcode.traits
        if wave.address in self._places and not skipped:
            for found in self._places[wave.address]:
                wave.fail(fault_of(found))
        for slot, stage, distance, finding, armed in self._checkpoints.get(wave.address, ()):
            if skipped and (finding or not stage):
                continue
            expected = (wave.state("instructions").to(U32) - distance << _STAGE_BITS) + stage
            on_time = wave.state(slot) == expected
            if finding:
                wave.fail(fault_of(finding), on_time & (wave.state(armed) != 0) if armed else on_time)
            else:
                wave.set_state(
                    slot, select(on_time, expected + 1, wave.state(slot)) if stage else expected + 1
                )
