"""Drops the register writes that nothing reads, and the merges that keep lanes nothing reads.

A write under EXEC leaves the inactive lanes alone, so it does not end the life of the register's old value.
Active and inactive lanes are therefore followed apart. A register that is dead in the inactive lanes can be
written whole, which is what makes most masked code as fast as unmasked code.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from wavetank.jit.block import Block, ExecChange, Key


class Live(NamedTuple):
    """Sets of registers, a bit for each. Vector registers have one set for each side of EXEC."""

    scalars: int = 0
    active: int = 0
    inactive: int = 0

    def union(self, other: "Live") -> "Live":
        return Live(self.scalars | other.scalars, self.active | other.active, self.inactive | other.inactive)


EVERYTHING = Live(-1, -1, -1)


def _before(block: Block, after: Live, *, prune: bool = False) -> Live:
    """What is live at the start of a block. With `prune`, it also drops what is dead from the block."""
    scalars, active, inactive = after
    for stretch in reversed(block.stretches):
        # A change of EXEC moves lanes from one side to the other, and their live registers with them.
        either = active | inactive
        if stretch.change in (ExecChange.NARROWS, ExecChange.ANY):
            active = either
        if stretch.change in (ExecChange.WIDENS, ExecChange.ANY):
            inactive = either
        if prune:
            if loop := stretch.loop:
                loop.writes = [(index, value) for index, value in loop.writes if either >> index & 1]
            for merge in stretch.merges:
                if not (inactive | stretch.reads_all) >> merge.register & 1:
                    merge.drop_inactive_lanes()
        active = (active | stretch.reads_all) & ~stretch.writes | stretch.reads | stretch.reads_all
        inactive = inactive & ~stretch.writes_all | stretch.reads_all
    written = sum(1 << index for index in block.scalar_writes)
    if prune:
        block.scalar_writes = {n: value for n, value in block.scalar_writes.items() if scalars >> n & 1}
    return Live(scalars & ~written | block.scalar_reads, active, inactive)


def _after(block: Block, live_in: Mapping[Key, Live]) -> Live:
    """Wherever control leaves the blocks of `live_in`, every register is taken to be live."""
    if block.exit.address is not None:
        return EVERYTHING
    live = Live()
    for target in block.exit.targets:
        live = live.union(live_in.get(target, EVERYTHING))
    return live


def _solve(blocks: Mapping[Key, Block]) -> dict[Key, Live]:
    """What is live at the start of each block. It sweeps backwards until nothing changes."""
    predecessors = defaultdict(list)
    for key, block in blocks.items():
        for target in block.exit.targets:
            predecessors[target].append(key)
    live_in = dict.fromkeys(blocks, Live())
    last_first = sorted(blocks, reverse=True)
    stale = set(blocks)
    while stale:
        for key in last_first:
            if key in stale:
                stale.remove(key)
                live = _before(blocks[key], _after(blocks[key], live_in))
                if live != live_in[key]:
                    live_in[key] = live
                    stale.update(predecessors[key])
    return live_in


def prune(blocks: Mapping[Key, Block]) -> None:
    live_in = _solve(blocks)
    for block in blocks.values():
        _before(block, _after(block, live_in), prune=True)
