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
    scalars: int = 0
    active: int = 0
    inactive: int = 0


EVERYTHING = Live(-1, -1, -1)


def _before(block: Block, after: Live, *, prune: bool = False) -> Live:
    scalars, active, inactive = after
    for stretch in reversed(block.stretches):
        either = active | inactive
        if stretch.change in (ExecChange.NARROWS, ExecChange.ANY):
            active = either
        if stretch.change in (ExecChange.WIDENS, ExecChange.ANY):
            inactive = either
        if prune:
            if loop := stretch.loop:
                loop.writes = [write for write in loop.writes if either >> write[0] & 1]
            for merge in stretch.merges:
                if not (inactive | stretch.reads_all) >> merge.register & 1:
                    merge.drop_inactive_lanes()
        active = (active | stretch.reads_all) & ~stretch.writes | stretch.reads | stretch.reads_all
        inactive = inactive & ~stretch.writes_all | stretch.reads_all
    written = sum(1 << index for index in block.scalar_writes)
    if prune:
        block.scalar_writes = {n: value for n, value in block.scalar_writes.items() if scalars >> n & 1}
    return Live(scalars & ~written | block.scalar_reads, active, inactive)


def prune(blocks: Mapping[Key, Block]) -> None:
    """Wherever control leaves these blocks, every register is taken to be live."""
    live_in = dict.fromkeys(blocks, Live())

    def live_out(block: Block) -> Live:
        if block.exit.address is not None:
            return EVERYTHING
        scalars = active = inactive = 0
        for target in block.exit.targets:
            live = live_in.get(target, EVERYTHING)
            scalars, active, inactive = scalars | live.scalars, active | live.active, inactive | live.inactive
        return Live(scalars, active, inactive)

    sources = defaultdict(list)
    for key, block in blocks.items():
        for target in block.exit.targets:
            sources[target].append(key)
    order, stale = sorted(blocks, reverse=True), set(blocks)
    while stale:
        for key in order:
            if key in stale:
                stale.remove(key)
                live = _before(blocks[key], live_out(blocks[key]))
                if live != live_in[key]:
                    live_in[key] = live
                    stale.update(sources[key])
    for block in blocks.values():
        _before(block, live_out(block), prune=True)
