"""Counts a wave's memory operations, to report just those conflicts of the analysis that it runs into."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from wavetank.analysis import Block, modes
from wavetank.analysis.waits.effects import is_masked
from wavetank.checks.wait_cases import Case
from wavetank.checks.waits import Review
from wavetank.findings import Finding
from wavetank.isa.instruction import EXEC, Instruction
from wavetank.isa.waits import Queue
from wavetank.lanes import TRUE, U32, Value, constant, minimum, select
from wavetank.sanitizers.slots import Slots, fault_of
from wavetank.semantics.wave import Wave


class _Watched(NamedTuple):
    """Registers that a queue's operations leave unsafe, and where a wave keeps track of them."""

    last: str  # the slot for the number of the last operation that involved them
    lanes: tuple[str, ...]  # if it matters, those for the lanes that are on in the operations in flight


class _Report(NamedTuple):
    case: Case
    finding: Finding
    watched: _Watched | None  # None if there was no slot for it, so that getting there is enough


class WaitWatch:
    """A queue has two slots: how many operations it has issued, and how many of the last may be in flight.

    Sets of registers that are never in flight in the same block share their slots.
    """

    def __init__(self, review: Review, slots: Slots) -> None:
        self._review = review
        self._slots = slots
        self._reports: dict[int, list[_Report]] = defaultdict(list)
        self._watched: dict[Queue, dict[tuple[int, bool], _Watched]] = defaultdict(dict)
        self._in_use: dict[Queue, list[set[Block]]] = defaultdict(list)  # where each shared slot is taken

    def __bool__(self) -> bool:
        return bool(self._reports)

    def add(self, reports: Iterable[tuple[Case, Finding]]) -> list[tuple[Case, Finding]]:
        """Has each finding reported when a wave meets its case. Returns those that there are no slots for."""
        unwatched = []
        for case, finding in sorted(reports, key=lambda report: _is_inevitable(report[0])):
            watched = self._watch(case)
            if watched or _is_inevitable(case):
                self._reports[case.conflict.address].append(_Report(case, finding, watched))
            else:
                unwatched.append((case, finding))
        return unwatched

    def _watch(self, case: Case) -> _Watched | None:
        queue, registers = case.conflict.queue, case.conflict.registers
        by_lane = self._review.judge.depends_on_lanes(case.conflict)
        if known := self._watched.get(queue, {}).get((registers, by_lane)):
            return known

        blocks, in_use = self._review.waits.in_flight(queue, registers), self._in_use[queue]
        number = next((n for n, taken in enumerate(in_use) if taken.isdisjoint(blocks)), len(in_use))
        words = range(self._review.waits.graph.program.wave_size // 32 if by_lane else 0)
        last, lanes = (queue, number), [(queue, number, word) for word in words]
        if not self._slots.reserve((queue, "issued"), (queue, "flying"), last, *lanes):
            return None
        if number == len(in_use):
            in_use.append(set())
        in_use[number] |= blocks
        names = self._slots.names
        watched = _Watched(names[last], tuple(names[key] for key in lanes))
        self._watched[queue][registers, by_lane] = watched
        return watched

    def __call__(self, wave: Wave, instruction: Instruction) -> None:
        instruction = modes.effective(modes.tracked(wave.mode, wave.target))[instruction]
        if "skipped" in instruction.opcode.traits:
            return
        effect = self._review.waits.effect(wave.address, instruction)
        for queue, count in effect.keeps:
            if queue in self._watched:
                self._wait(wave, queue, count, TRUE)
        for report in self._reports.get(wave.address, ()):
            self._check(wave, report, _acts(wave, instruction))
        for queue, registers in effect.events:
            if queue in self._watched:
                self._issue(wave, queue, registers, _acts(wave, instruction))

    def _wait(self, wave: Wave, queue: Queue, count: int, when: Value) -> None:
        slot = self._slots.names[queue, "flying"]
        flying = wave.state(slot)
        wave.set_state(slot, select(when, minimum(flying, count), flying))

    def _check(self, wave: Wave, report: _Report, acts: Value) -> None:
        conflict, watched = report.case.conflict, report.watched
        if watched is None:
            wave.fail(fault_of(report.finding), acts)
            return
        met = acts & self._is_pending(wave, conflict.queue, watched)
        if watched.lanes:
            shared = constant(0, U32)
            for word, slot in enumerate(watched.lanes):
                shared |= wave.state(slot) & wave.scalar(EXEC + word)
            met &= shared != 0
        if report.finding.severity == "error":  # go on as if cured, so that one missing wait is one finding
            self._wait(wave, conflict.queue, conflict.wait, met)
        wave.fail(fault_of(report.finding), met)

    def _issue(self, wave: Wave, queue: Queue, registers: int, acts: Value) -> None:
        names = self._slots.names
        issued = wave.state(names[queue, "issued"]) + 1
        for (its_registers, _), watched in self._watched[queue].items():
            if its_registers & registers:
                pending = self._is_pending(wave, queue, watched)
                for word, slot in enumerate(watched.lanes):
                    earlier = select(pending, wave.state(slot), constant(0, U32))
                    wave.set_state(slot, earlier | wave.scalar(EXEC + word))
                wave.set_state(watched.last, select(acts, issued, wave.state(watched.last)))
        flying = wave.state(names[queue, "flying"]) + 1
        wave.set_state(names[queue, "issued"], issued)
        wave.set_state(names[queue, "flying"], minimum(flying, queue.limit) if queue.ordered else flying)

    def _is_pending(self, wave: Wave, queue: Queue, watched: _Watched) -> Value:
        names = self._slots.names
        younger = wave.state(names[queue, "issued"]) - wave.state(watched.last)
        return younger < wave.state(names[queue, "flying"])


def _acts(wave: Wave, instruction: Instruction) -> Value:
    return wave.mask(EXEC) != 0 if is_masked(instruction) else TRUE


def _is_inevitable(case: Case) -> bool:
    """Whether the operation comes before the conflict in its own block, and under the same EXEC."""
    conflict, witness = case.conflict, case.witness
    if witness.origin is None or witness.lanes_change:
        return False
    return conflict.block.address <= witness.origin < conflict.address
