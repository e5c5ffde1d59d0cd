"""libamdhip64: the HIP API, on wavetank's engine.

`base` holds the table of functions, and importing `calls` enters a handler for each that we support. The
handlers work on what `state` keeps, and speak to the program in the types of `structs`, `enums` and `codes`.
"""

from wavetank.runtime.hip import calls, variants
from wavetank.runtime.hip.base import api

__all__ = ["api", "calls"]

variants.add_per_thread()
