"""Counts a wave's memory operations, to fail it just when it runs into a conflict that analysis found."""

from collections import defaultdict
from collections.abc import Container

from wavetank.analysis import modes
from wavetank.checks.waits import Case, Review
from wavetank.findings import Finding
from wavetank.isa.instruction import Instruction
from wavetank.isa.waits import Queue
from wavetank.lanes import Value, minimum
from wavetank.sanitizers.slots import Slots, fault_of
from wavetank.semantics.wave import Wave


class WaitWatch:
    """A queue has two slots: how many operations it has issued, and how many of the last may be in flight.

    A set of registers has one: the number of the last operation that involved them.
    """

    def __init__(self, review: Review, slots: Slots, rules: Container[str]) -> None:
        self._review, self._slots = review, slots.names
        self._cases: dict[int, list[Case]] = defaultdict(list)
        self._watched: dict[Queue, dict[int, None]] = defaultdict(dict)
        self.unwatched: list[Finding] = []  # for want of slots
        cases = [case for case in review.cases(review.waits.conflicts()) if case.harmful]
        cases = [case for case in cases if review.finding(case).rule in rules]
        first = {case.conflict.address for case in review.reported}
        for case in sorted(cases, key=lambda case: case.conflict.address not in first):
            queue, registers = case.conflict.queue, case.conflict.registers
            if not _inevitable(case):
                if not slots.reserve((queue, "issued"), (queue, "flying"), (queue, registers)):
                    self.unwatched.append(review.finding(case))
                    continue
                self._watched[queue][registers] = None
            self._cases[case.conflict.address].append(case)

    def __bool__(self) -> bool:
        return bool(self._cases)

    def __call__(self, wave: Wave, instruction: Instruction) -> None:
        instruction = modes.effective(modes.tracked(wave.mode, wave.target))[instruction]
        if "skipped" in instruction.opcode.traits:
            return
        slots, effect = self._slots, self._review.waits.effect(wave.address, instruction)
        for queue, count in effect.keeps:
            if queue in self._watched:
                wave.set_state(slots[queue, "flying"], minimum(wave.state(slots[queue, "flying"]), count))
        for case in self._cases.get(wave.address, ()):
            finding = self._review.finding(case, executed=True)
            wave.fail(fault_of(finding), None if _inevitable(case) else self._pending(wave, case))
        for queue, registers in effect.events:
            if queue in self._watched:
                issued, flying = (wave.state(slots[queue, name]) + 1 for name in ("issued", "flying"))
                wave.set_state(slots[queue, "issued"], issued)
                wave.set_state(
                    slots[queue, "flying"], minimum(flying, queue.limit) if queue.ordered else flying
                )
                for watched in self._watched[queue]:
                    if watched & registers:
                        wave.set_state(slots[queue, watched], issued)

    def _pending(self, wave: Wave, case: Case) -> Value:
        queue = case.conflict.queue
        issued, last, flying = (
            wave.state(self._slots[queue, name]) for name in ("issued", case.conflict.registers, "flying")
        )
        return issued - last < flying


def _inevitable(case: Case) -> bool:
    """Whether the operation comes before the conflict in its own block, so that there is only one path."""
    conflict, origin = case.conflict, case.witness.origin
    return origin is not None and conflict.block.address <= origin < conflict.address
