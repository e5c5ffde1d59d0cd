"""A load races only if its value is used: if it reaches a store, an address, a branch or a matrix product.

Most loads are sure to be used, and are checked at once. `plan` finds the others, and gives each dword that
they load a bit. `tracker` carries those bits beside the registers, lane by lane. `deferred` keeps such a load
in a list until a use has its bit, and only then hands it to the race checker.

Checking late gives the same answer as long as nothing has ordered the wave with another meanwhile. So at a
barrier, an atomic or a flag, each load whose value is still in a live register counts as used.
"""

# A value's sources are a U32.
BITS = 30  # one for each dword of the latest loads
RECENT = (1 << BITS) - 1
OLDER = 1 << BITS  # any load whose own bit has been given to another since
CROSSED = 1 << 31  # the value may have come from other lanes
