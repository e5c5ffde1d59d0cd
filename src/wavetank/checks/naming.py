"""Names for register sets in messages."""

from wavetank.analysis.register_sets import lowest
from wavetank.isa.instruction import AGPR_BIT, SCC, VGPR_BIT, Kind
from wavetank.isa.printer import register_name
from wavetank.isa.targets import Target


def first_run(registers: int, target: Target) -> str:
    """The lowest run of neighbouring registers in a set, such as v[4:7]."""
    first = lowest(registers)
    if first == SCC:
        return "scc"
    run = registers >> first
    length = lowest(~run)
    if first >= AGPR_BIT:
        return register_name(Kind.AGPR, first - AGPR_BIT, length, target)
    if first >= VGPR_BIT:
        return register_name(Kind.VGPR, first - VGPR_BIT, length, target)
    return register_name(Kind.SCALAR, first, length, target)
