"""How long an operation must have been in flight, for hand-scheduled code that counts on that."""

from heapq import heappop, heappush
from itertools import count

from wavetank.analysis.blocks import Exit
from wavetank.analysis.waits.effects import Effects
from wavetank.analysis.waits.pending import Conflict
from wavetank.isa.hazards.mfma import passes
from wavetank.isa.instruction import Instruction


def _beats(instruction: Instruction) -> tuple[str, int]:
    """The unit that an instruction keeps busy, and for how many of the wave's turns to issue."""
    if instruction.opcode.passes:
        return "matrix", passes(instruction)
    traits, dwords = instruction.opcode.traits, instruction.writes.bit_count()
    if "vmem" in traits:
        return "memory", dwords  # the cache returns 64 bytes a cycle
    if "ds" in traits:
        return "lds", dwords // 2  # and LDS 128
    return "", 0


def least_cycles(conflict: Conflict, effects: Effects, most: int) -> int:
    """The fewest cycles from the operation to the conflict on any path, or `most` if that is more.

    Waits and barriers are taken to cost nothing, and a call or the start of a function ends a path.
    """
    turn = 1 if effects.counters.target.has("gfx10-insts") else 4
    registers = conflict.whole_registers
    order, seen = count(), set()
    pending = [(0, next(order), conflict.block, conflict.position)]
    while pending:
        now, _, block, end = heappop(pending)
        if now >= most or (block, end) in seen:
            continue
        seen.add((block, end))
        next_start: dict[str, int] = {}  # time runs backwards, from the conflict
        for position in reversed(range(end)):
            instruction = block.instructions[position]
            unit, beats = _beats(instruction)
            now += turn
            if unit:
                now = next_start[unit] = max(now, next_start.get(unit, -most) + beats * turn)
            if instruction.writes & registers and any(
                event.queue is conflict.queue and event.registers & conflict.registers
                for event in effects.of[instruction].events
            ):
                most = min(most, now)
            if now >= most:
                break
        else:
            called = block is block.function.entry and block.function.link is not None
            if called or any(before.exit is Exit.CALL for before in block.predecessors):
                most = now
            for before in block.predecessors:
                heappush(pending, (now, next(order), before, len(before.instructions)))
    return most
