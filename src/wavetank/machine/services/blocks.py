"""Device memory that belongs to the services."""

from wavetank.machine.memory import Mapping, Memory
from wavetank.machine.pages import zeroed
from wavetank.rounding import round_up


def allocate(
    memory: Memory, size: int, name: str, alignment: int = 1, *, internal: bool = True, fresh: bool = False
) -> Mapping:
    """Zeroed. Untouched pages cost nothing."""
    block = zeroed(size, name)
    start = round_up(memory.reserve(size + alignment), alignment)
    mapping = Mapping(start, size, block.ctypes.data, True, name, block, fresh=fresh, internal=internal)
    memory.add(mapping)
    return mapping
