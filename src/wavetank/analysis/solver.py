"""The one dataflow solver."""

from collections.abc import Callable, Iterable, Mapping
from heapq import heappop, heappush
from typing import TypeVar

from wavetank.analysis.blocks import Block

State = TypeVar("State")


def solve(
    starts: Mapping[Block, State],
    flow: Callable[[Block, State], Iterable[tuple[Block, State]]],
    join: Callable[[State, State], State],
    *,
    backwards: bool = False,
) -> dict[Block, State]:
    """The state on entering each block that `starts` lead to, once nothing changes any more.

    `flow` says which blocks a block passes which states on to, so it decides the direction, what calls do and
    which edges can be taken. Its last call for a block has that block's final state. `join` takes the old
    state and an arriving one. States are compared with `==` and must not be changed in place.
    """
    states = dict(starts)
    sign = -1 if backwards else 1
    # Sweeps in address order: what a back edge changes waits for the next sweep, so cost is near linear.
    queue = sorted((0, sign * block.address, id(block), block) for block in states)
    queued = set(states)
    while queue:
        sweep, position, _, block = heappop(queue)
        queued.remove(block)
        for following, state in flow(block, states[block]):
            if following in states:
                old = states[following]
                if old is state or (state := join(old, state)) == old:
                    continue
            states[following] = state
            if following not in queued:
                queued.add(following)
                place = sign * following.address
                its_sweep = sweep + 1 if place < position else sweep
                heappush(queue, (its_sweep, place, id(following), following))
    return states
