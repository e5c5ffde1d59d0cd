"""The values that a traced block starts from: what it reads from the wave, and what its steps give.

The tracer makes them, and the emitter turns each into a load or into the result of an earlier step.
"""

from wavetank.jit.block import Contents, Reduction, Temporary
from wavetank.lanes import BOOL, U32, External, Value


class ScalarRegister(External):
    """What a scalar register held at the start of the block."""

    __slots__ = ("index",)

    def __init__(self, index: int) -> None:
        super().__init__(U32)
        self.index = index


class VectorRegister(External):
    """What a vector register held when it was read."""

    __slots__ = ("contents",)

    def __init__(self, index: int, width: int) -> None:
        super().__init__(U32, width=width)
        self.contents = Contents(index)


class InTemporary(External):
    """A row of lanes, or one uniform dword, that a step left on the host's stack."""

    __slots__ = ("offset", "space")

    def __init__(self, space: Temporary, offset: int, width: int = 0) -> None:
        super().__init__(U32, width=width)
        self.space = space
        self.offset = offset


class ConstantRow(External):
    """A row in constant memory, for a routine that is given the same constant in every lane."""

    __slots__ = ("pattern",)

    def __init__(self, pattern: int, width: int) -> None:
        super().__init__(U32, width=width)
        self.pattern = pattern


class StepResult(External):
    """The uniform value that a `ReadLane` or `ReadState` step gives."""

    __slots__ = ()


class LaneId(External):
    """Each lane's number in the wave."""

    __slots__ = ()


class LaneBit(External):
    """Each lane's bit of a mask, which is the one argument."""

    __slots__ = ()

    def __init__(self, mask: Value, width: int) -> None:
        super().__init__(BOOL, (mask,), width)


class Ballot(Reduction):
    """A mask of the lanes in which a condition holds."""

    __slots__ = ()


class Largest(Reduction):
    """The greatest of the lanes' unsigned values."""

    __slots__ = ()
