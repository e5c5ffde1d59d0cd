"""How long an operation must have been in flight, for hand-scheduled code that counts on that.

This is a shortest-path search backwards from the conflict, with the times of `isa.timing`.
"""

from heapq import heappop, heappush
from itertools import count

from wavetank.analysis.blocks import Exit
from wavetank.analysis.waits.effects import Effects
from wavetank.analysis.waits.pending import Conflict
from wavetank.isa import timing


def least_cycles(conflict: Conflict, effects: Effects, most: int) -> int:
    """The fewest cycles from the operation to the conflict on any path, or `most` if that is more.

    Waits, barriers and nops are taken to cost only their turn to issue. A call or the start of a function
    ends a path.
    """
    turn = timing.cycles_per_wait_state(effects.counters.target)
    registers = conflict.whole_registers
    order = count()  # breaks ties, since blocks cannot be compared
    seen = set()
    pending = [(0, next(order), conflict.block, conflict.position)]
    while pending:
        now, _, block, end = heappop(pending)
        if now >= most or (block, end) in seen:
            continue
        seen.add((block, end))
        next_start: dict[timing.Unit, int] = {}  # time runs backwards, from the conflict
        for position in reversed(range(end)):
            instruction = block.instructions[position]
            unit, turns = timing.occupies(instruction)
            now += turn
            if unit:
                now = next_start[unit] = max(now, next_start.get(unit, -most) + turns * turn)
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
