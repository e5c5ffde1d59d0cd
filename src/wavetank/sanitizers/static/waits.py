"""Reports a missing wait only when a wave really uses a register that is still in flight.

Analysis has found the conflicts that some path could have. For each queue that they involve, the probe makes
a wave count the operations that it has issued, and how many of the latest may be in flight. For each set of
registers in a conflict, the wave notes the number of the last operation that involved them. They are unsafe
while that operation is among those in flight.
"""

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
    in_flight: Slot  # how many of the last may be in flight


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
        queue = case.conflict.queue
        registers = case.conflict.registers
        by_lane = self._review.judge.depends_on_lanes(case.conflict)
        if known := self._watched.get(queue, {}).get((registers, by_lane)):
            return known

        number = self._share_slot(queue, self._review.waits.in_flight(queue, registers))
        exec_words = self._review.waits.graph.program.wave_size // 32 if by_lane else 0
        last = self._slots[queue, number]
        watched = _Watched(last, tuple(self._slots[queue, number, word] for word in range(exec_words)))
        self._counts[queue] = _Counts(self._slots[queue, "issued"], self._slots[queue, "in_flight"])
        self._watched[queue][registers, by_lane] = watched
        return watched

    def _share_slot(self, queue: Queue, blocks: set[Block]) -> int:
        """Takes the first of a queue's slots that is free in all these blocks, and gives its number."""
        in_use = self._in_use[queue]
        for number, taken in enumerate(in_use):
            if taken.isdisjoint(blocks):
                taken.update(blocks)
                return number
        in_use.append(set(blocks))
        return len(in_use) - 1

    def before(self, wave: Wave, instruction: Instruction) -> None:
        instruction = modes.effective(modes.tracked(wave.mode, wave.target))[instruction]
        if "skipped" in instruction.opcode.traits:
            return
        effect = self._review.waits.effect(wave.address, instruction)
        for queue, count in effect.keeps:
            if queue in self._watched:
                self._wait(wave, queue, count, TRUE)
        for report in self._reports.get(wave.address, ()):
            self._check(wave, report, _takes_effect(wave, instruction))
        for queue, registers in effect.events:
            if queue in self._watched:
                self._issue(wave, queue, registers, _takes_effect(wave, instruction))

    def _wait(self, wave: Wave, queue: Queue, count: int, when: Value) -> None:
        slot = self._counts[queue].in_flight
        in_flight = slot.read(wave)
        slot.write(wave, select(when, minimum(in_flight, count), in_flight))

    def _check(self, wave: Wave, report: _Report, takes_effect: Value) -> None:
        conflict = report.case.conflict
        watched = report.watched
        met = takes_effect & self._is_pending(wave, conflict.queue, watched)
        if watched.lanes:  # it matters only if the two instructions have a lane in common
            shared = constant(0, U32)
            for word, slot in enumerate(watched.lanes):
                shared |= slot.read(wave) & wave.scalar(EXEC + word)
            met &= shared != 0
        if report.finding.severity == "error":  # go on as if cured, so that one missing wait is one finding
            self._wait(wave, conflict.queue, conflict.wait, met)
        wave.fail(fault_of(report.finding), met)

    def _issue(self, wave: Wave, queue: Queue, registers: int, takes_effect: Value) -> None:
        issued = self._counts[queue].issued.read(wave) + 1
        for (its_registers, _), watched in self._watched[queue].items():
            if its_registers & registers:
                pending = self._is_pending(wave, queue, watched)
                for word, slot in enumerate(watched.lanes):
                    earlier = select(pending, slot.read(wave), constant(0, U32))
                    slot.write(wave, earlier | wave.scalar(EXEC + word))
                watched.last.write(wave, select(takes_effect, issued, watched.last.read(wave)))
        in_flight = self._counts[queue].in_flight.read(wave) + 1
        self._counts[queue].issued.write(wave, issued)
        self._counts[queue].in_flight.write(
            wave, minimum(in_flight, queue.limit) if queue.ordered else in_flight
        )

    def _is_pending(self, wave: Wave, queue: Queue, watched: _Watched) -> Value:
        younger = self._counts[queue].issued.read(wave) - watched.last.read(wave)
        return younger < self._counts[queue].in_flight.read(wave)


def _takes_effect(wave: Wave, instruction: Instruction) -> Value:
    return wave.mask(EXEC) != 0 if is_masked(instruction) else TRUE
