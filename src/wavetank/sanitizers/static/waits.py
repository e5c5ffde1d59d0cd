"""Counts a wave's memory operations, to report just those conflicts of the analysis that it runs into."""

from collections import defaultdict
from typing import NamedTuple

from wavetank.analysis import Block, modes
from wavetank.analysis.waits.effects import is_masked
from wavetank.checks.waits.cases import Case
from wavetank.checks.waits.findings import Review
from wavetank.findings import Finding
from wavetank.isa.instruction import EXEC, Instruction
from wavetank.isa.waits import Queue
from wavetank.jit.probe import Probe
from wavetank.lanes import TRUE, U32, Value, constant, minimum, select
from wavetank.sanitizers.static.slots import Slot, Slots, fault_of
from wavetank.semantics.state import State
from wavetank.semantics.wave import Wave


class _Watched(NamedTuple):
    """Registers that a queue's operations leave unsafe, and where a wave keeps track of them."""

    last: Slot  # the number of the last operation that involved them
    lanes: tuple[Slot, ...]  # if it matters, the lanes that are on in the operations in flight


class _Report(NamedTuple):
    case: Case
    finding: Finding
    watched: _Watched


class _Counts(NamedTuple):
    """Of one queue's operations."""

    issued: Slot
    flying: Slot  # how many of the last may be in flight


class WaitProbe(Probe):
    """Sets of registers that are never in flight in the same block share their slots."""

    def __init__(self, review: Review) -> None:
        self._review = review
        self._slots = Slots()
        self._counts: dict[Queue, _Counts] = {}
        self._reports: dict[int, list[_Report]] = defaultdict(list)
        self._watched: dict[Queue, dict[tuple[int, bool], _Watched]] = defaultdict(dict)
        self._in_use: dict[Queue, list[set[Block]]] = defaultdict(list)  # where each shared slot is taken

    def states(self) -> list[State]:
        return [self._slots.state]

    def add(self, case: Case, finding: Finding) -> None:
        """Has the finding reported when a wave meets its case."""
        self._reports[case.conflict.address].append(_Report(case, finding, self._watch(case)))

    def _watch(self, case: Case) -> _Watched:
        queue, registers = case.conflict.queue, case.conflict.registers
        by_lane = self._review.judge.depends_on_lanes(case.conflict)
        if known := self._watched.get(queue, {}).get((registers, by_lane)):
            return known

        blocks, in_use = self._review.waits.in_flight(queue, registers), self._in_use[queue]
        number = next((n for n, taken in enumerate(in_use) if taken.isdisjoint(blocks)), len(in_use))
        words = range(self._review.waits.graph.program.wave_size // 32 if by_lane else 0)
        if number == len(in_use):
            in_use.append(set())
        in_use[number] |= blocks
        watched = _Watched(
            self._slots[queue, number], tuple(self._slots[queue, number, word] for word in words)
        )
        self._counts[queue] = _Counts(self._slots[queue, "issued"], self._slots[queue, "flying"])
        self._watched[queue][registers, by_lane] = watched
        return watched

    def before(self, wave: Wave, instruction: Instruction) -> None:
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
        slot = self._counts[queue].flying
        flying = slot.read(wave)
        slot.write(wave, select(when, minimum(flying, count), flying))

    def _check(self, wave: Wave, report: _Report, acts: Value) -> None:
        conflict, watched = report.case.conflict, report.watched
        met = acts & self._is_pending(wave, conflict.queue, watched)
        if watched.lanes:
            shared = constant(0, U32)
            for word, slot in enumerate(watched.lanes):
                shared |= slot.read(wave) & wave.scalar(EXEC + word)
            met &= shared != 0
        if report.finding.severity == "error":  # go on as if cured, so that one missing wait is one finding
            self._wait(wave, conflict.queue, conflict.wait, met)
        wave.fail(fault_of(report.finding), met)

    def _issue(self, wave: Wave, queue: Queue, registers: int, acts: Value) -> None:
        issued = self._counts[queue].issued.read(wave) + 1
        for (its_registers, _), watched in self._watched[queue].items():
            if its_registers & registers:
                pending = self._is_pending(wave, queue, watched)
                for word, slot in enumerate(watched.lanes):
                    earlier = select(pending, slot.read(wave), constant(0, U32))
                    slot.write(wave, earlier | wave.scalar(EXEC + word))
                watched.last.write(wave, select(acts, issued, watched.last.read(wave)))
        flying = self._counts[queue].flying.read(wave) + 1
        self._counts[queue].issued.write(wave, issued)
        self._counts[queue].flying.write(wave, minimum(flying, queue.limit) if queue.ordered else flying)

    def _is_pending(self, wave: Wave, queue: Queue, watched: _Watched) -> Value:
        younger = self._counts[queue].issued.read(wave) - watched.last.read(wave)
        return younger < self._counts[queue].flying.read(wave)


def _acts(wave: Wave, instruction: Instruction) -> Value:
    return wave.mask(EXEC) != 0 if is_masked(instruction) else TRUE
