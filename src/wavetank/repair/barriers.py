"""Waits that belong before a barrier, because other waves depend on them.

The wait model follows one wave. A wait just before that wave's own use would content it, and leave a race.
"""

from wavetank.analysis import Block, Graph
from wavetank.analysis.waits import LDS_STORE, Conflict, Waits
from wavetank.checks.waits.cases import runs_alone
from wavetank.isa.instruction import Instruction
from wavetank.isa.waits import counters

_NEAR = 8  # instructions before a barrier in which a wait is taken to be for it
_FENCE_REACH = 256  # instructions before a use in which a fence is looked for


def _uses_lds(instruction: Instruction) -> bool:
    traits = instruction.opcode.traits
    return "lds_dma" in traits or ("ds" in traits and "load" in traits)


def _pending(graph: Graph, mended: set[int]) -> list[Conflict]:
    """The LDS reads and copies that are in flight at barriers, once `mended` have their own waits."""
    if runs_alone(graph.kernel):
        return []
    waits = Waits(graph, before_barriers=_uses_lds)
    return [each for each in waits.conflicts(mended) if each.registers == LDS_STORE and waits.witness(each)]


def unguarded(graph: Graph) -> set[str]:
    """The counters that no barrier has a wait for. With others, what is left in flight may be meant."""
    model = counters(graph.target)
    guarded: set[str] = set()
    for block in graph.blocks:
        for index, instruction in enumerate(block.instructions):
            if "barrier" in instruction.opcode.traits:
                for earlier in block.instructions[max(index - _NEAR, 0) : index]:
                    guarded.update(model.waits(earlier))
    return set(model.limits) - guarded


def drains(graph: Graph, names: set[str], copies: list[Conflict], mended: set[int]) -> list[Conflict]:
    """What to wait for: all that is on the counters `names`, and copies on their way to these accesses."""
    if not any("barrier" in opcode.traits for function in graph.functions for opcode in function.opcodes):
        return []
    pending = _pending(graph, mended)
    arrivals = {each.address for each in pending}
    crossed = {(at, copy.queue) for copy in copies for at in _last_before(graph, copy, arrivals)}
    return [each for each in pending if each.queue.counter in names or (each.address, each.queue) in crossed]


def _last_before(graph: Graph, conflict: Conflict, addresses: set[int]) -> set[int]:
    """The last of `addresses` on each path to a conflict."""
    found: set[int] = set()
    stack = [(conflict.block, conflict.position)]
    seen = set[Block]()
    if not addresses:
        return found
    for block, stop in stack:
        last = next((at for at in reversed(block.addresses[:stop]) if at in addresses), None)
        if last is not None:
            found.add(last)
        else:
            stack += [(each, len(each.addresses)) for each in graph.predecessors(block) if each not in seen]
            seen.update(graph.predecessors(block))
    return found


def fence(conflict: Conflict) -> int | None:
    """The barrier and cache invalidation that a load crosses on its way to a use, if it crosses such a pair.

    The memory model has loads finish before those, so one wait there stands for one at each use.
    """
    block = conflict.block
    invalidates = False
    start = None
    for index in range(conflict.position - 1, max(conflict.position - _FENCE_REACH, 0) - 1, -1):
        traits = block.instructions[index].opcode.traits
        if "cache" in traits and "vmem" in traits:
            invalidates = True
        elif invalidates and "barrier" in traits:
            start = block.addresses[index]
        elif start is not None or conflict.queue.counter in traits:
            break
    return start
