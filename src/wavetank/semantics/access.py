"""Memory accesses, as instructions ask the translator for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum

from wavetank.isa.targets import Target
from wavetank.lanes import U32, U64, Value, constant, split
from wavetank.semantics.wave import Routine, Wave

_LDS_SIZES = (65536, 163840, 327680)


def dwords_for(size: int) -> int:
    """How many registers hold this many bytes."""
    return (size + 3) // 4


class Space(Enum):
    GLOBAL = "global"
    LDS = "LDS"
    PRIVATE = "private"
    FLAT = "flat"  # each lane's address picks one of the others


@dataclass(frozen=True)
class Access(Routine):
    """A load, a store or an atomic by the lanes of a mask.

    Its arguments are a U64 base, the U64 mask, each lane's 32-bit offset, the upper half of that if `wide`,
    and the data. LDS and private addresses wrap at 32 bits.
    """

    space: Space
    size: int  # bytes a lane
    wide: bool = False
    data: int = 0  # dwords a lane sends; none for a load
    # For an atomic: the new contents, from the old ones and each operand, all as wide as `size`.
    update: Callable[..., Value] | None = None
    whole: bool = False  # a load that is partly beyond the LDS gives zero in every dword
    dynamic_stack: bool = False  # it may reach private memory, in a kernel that has such a stack
    # For a sanitizer that moves its marks with a copy of an LDS or private access: the dword that memory out
    # of bounds holds. Such a copy reports nothing.
    shadow: int | None = None

    @property
    def dwords(self) -> int:
        return dwords_for(self.size)

    @property
    def results(self) -> int:
        return self.dwords if self.update or not self.data else 0


@dataclass(frozen=True)
class ScalarLoad(Routine):
    """Loads from one U64 address."""

    size: int


@dataclass(frozen=True)
class Fence(Routine):
    """Orders this wave's accesses for other host threads. `polls` says that it may be waiting for one."""

    polls: bool = False


def lds_on_chip(target: Target) -> int:
    """The most bytes of LDS that any workgroup can address."""
    return next(size for size in _LDS_SIZES if target.has(f"addressablelocalmemorysize{size}"))


def access(
    wave: Wave,
    space: Space,
    size: int,
    address: Value,
    *,
    base: Value | int = 0,
    mask: Value | None = None,
    data: Sequence[Value] = (),
    update: Callable[..., Value] | None = None,
) -> list[Value]:
    """Accesses `base + address` in the lanes of `mask`, or of EXEC.

    Gives the dwords loaded, or those that an atomic replaced. Bytes and shorts are extended with zeros.
    """
    wide = address.type.bits == 64
    target = wave.kernel.target
    may_straddle = not (wave.strict or data) and size > 4 and space in (Space.LDS, Space.FLAT)
    whole = may_straddle and target.has("gfx11-insts") and not target.has("gfx12-insts")
    dynamic_stack = space in (Space.PRIVATE, Space.FLAT) and wave.kernel.dynamic_stack
    routine = Access(space, size, wide, len(data), update, whole, dynamic_stack)
    base = base.to(U64) if isinstance(base, Value) else constant(base, U64)
    lanes = [*(split(address) if wide else [address.view(U32)]), *data]
    mask = wave.exec if mask is None else mask
    return wave.call(routine, base, mask.to(U64), *map(wave.per_lane, lanes), vectors=routine.results)


def scalar_load(wave: Wave, address: Value, size: int) -> list[Value]:
    return wave.call(ScalarLoad(size), address, scalars=dwords_for(size))
