"""Native code that works on a whole wave, shared by every kernel. Each module here generates one kind."""

from wavetank.jit.routines import (  # noqa: F401  they register themselves
    barriers,
    buffers,
    clocks,
    formats,
    global_sync,
    incidents,
    lanes,
    matrix,
    memory,
    private,
    regions,
    tensors,
    transposes,
)
from wavetank.jit.routines.library import Signature, Surroundings, address_of, code_of

__all__ = ["Signature", "Surroundings", "address_of", "code_of"]
