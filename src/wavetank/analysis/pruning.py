"""Makes a kernel's graph without the ways that no wave can go, so that no rule finds fault with them.

Functions are shared between kernels, so they are copied, with only the blocks that can still be reached.
"""

from collections.abc import Iterable, Iterator

from wavetank.analysis.blocks import Block, Exit, Function, Gap, GapKind
from wavetank.analysis.graphs import Graph
from wavetank.analysis.reach import Answer, Reach

Way = tuple[Block, int]  # a block, and an address at which a wave might go on from it


def _ways(block: Block) -> Iterator[Way]:
    """The two of a conditional branch, whether or not there is code at their ends."""
    if "conditional" in block.instructions[-1].opcode.traits:
        for address in (block.end, block.branch_target):
            if address is not None:
                yield block, address


def pruned(graph: Graph, suspects: Iterable[int]) -> Graph | None:
    """None if nothing can be ruled out on the way to any of the addresses in `suspects`.

    Searching from every branch is slow, so that is done only once a suspect proves to be out of reach.
    """
    reach = Reach(graph)
    ways = [way for block in graph.blocks for way in _ways(block)]
    dead = {
        (block, address) for block, address in ways if not reach.known(block.function).leads(block, address)
    }

    # The ways into the suspects' blocks, and those that start or end at a suspect.
    wanted = set(suspects)
    homes = [block for block in graph.blocks if not wanted.isdisjoint(block.addresses)]
    near = {(before, home.address) for home in homes for before in home.predecessors}
    near |= {
        (block, address) for block, address in ways if address in wanted or block.addresses[-1] in wanted
    }
    if any(reach.leaves(*way) is Answer.NO for way in sorted(near - dead, key=_order)):
        dead |= {way for way in ways if reach.leaves(*way) is Answer.NO}
    return _Copier(dead).graph(graph) if dead else None


def _order(way: Way) -> tuple[int, int, int]:
    block, address = way
    return block.address, block.mode, address


class _Copier:
    """Copies a graph without its dead ways."""

    def __init__(self, dead: set[Way]) -> None:
        self._dead = dead
        self._functions: dict[Function, Function] = {}
        self._pending: list[Function] = []

    def graph(self, graph: Graph) -> Graph:
        root = self._copy_of(graph.root)
        for function in self._pending:
            self._fill(function, self._functions[function])
        return Graph(graph.program, graph.kernel, root)

    def _copy_of(self, function: Function) -> Function:
        if function not in self._functions:
            self._functions[function] = Function(function.address, function.mode, function.link)
            self._pending.append(function)
        return self._functions[function]

    def _successors(self, block: Block) -> list[Block]:
        return [each for each in block.successors if (block, each.address) not in self._dead]

    def _live_blocks(self, function: Function, copy: Function) -> dict[Block, Block]:
        """A copy, with no edges yet, of each block that can still be reached."""
        pending = [function.entry] if function.entry else []
        blocks: dict[Block, Block] = {}
        for block in pending:
            if block not in blocks:
                blocks[block] = Block(
                    block.address, block.mode, block.addresses, block.instructions, copy, block.exit
                )
                pending += self._successors(block)
        return blocks

    def _fill(self, function: Function, copy: Function) -> None:
        blocks = self._live_blocks(function, copy)
        for block in filter(blocks.__contains__, function.blocks):
            made = blocks[block]
            made.callee = self._copy_of(block.callee) if block.callee else None
            made.choices = block.choices
            made.successors = [blocks[each] for each in self._successors(block)]
            for successor in made.successors:
                successor.predecessors.append(made)
            if made.exit is Exit.FLOW and not made.successors:
                made.exit = Exit.LOST
            copy.blocks.append(made)
        copy.entry = blocks[function.entry] if function.entry else None
        copy.gaps = [
            gap for gap in function.gaps if not blocks or any(self._leads_into(b, gap) for b in blocks)
        ]

    def _leads_into(self, block: Block, gap: Gap) -> bool:
        """Whether a wave that runs the block can get into the gap."""
        if gap.kind is GapKind.UNDECODABLE:
            last = block.instructions[-1].opcode.traits
            ends = (block.end, block.branch_target)
            return (gap.address in ends or "indirect" in last) and (block, gap.address) not in self._dead
        return block.addresses[-1] == gap.address and (block, gap.target) not in self._dead
