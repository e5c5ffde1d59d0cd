"""Loads that transpose a matrix tile across the lanes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from wavetank.lanes import U64, Value, constant
from wavetank.rules.memory import MEMORY_INSTRUCTION_MISUSED
from wavetank.semantics.access import Space, access
from wavetank.semantics.execution import Execution
from wavetank.semantics.memory.flat import Place
from wavetank.semantics.registry import defines
from wavetank.semantics.wave import Fault, Routine

_PARTIAL = Fault(
    MEMORY_INSTRUCTION_MISUSED, "a transposing load runs with EXEC {detail:#x}", "turn every lane on, or none"
)


@dataclass(frozen=True)
class Transpose(Routine):
    """Takes a U64 mask and what each lane loaded, as `count` elements. Lanes outside the mask give zeros.

    Element `n` of a lane's result comes from the lane `source(lane, n)`, and is element `lane % count` there.
    """

    bits: int
    count: int
    source: Callable[[int, int], int]
    results: int  # dwords

    @property
    def size(self) -> int:
        return self.bits * self.count // 8


def _in_sixteens(count: int, lane: int, n: int) -> int:
    """CDNA4: sixteen lanes load `count` rows of sixteen elements, and each gets a column."""
    return lane // 16 * 16 + n * 16 // count + lane % 16 // count


# The others are from the figure of the CDNA5 manual's section 10.9.2.


def _halves(lane: int, n: int) -> int:
    return lane // 8 * 8 + n


def _bytes(lane: int, n: int) -> int:
    return lane // 16 * 16 + lane // 8 % 2 * 4 + n // 4 * 8 + n % 4


def _sixes(lane: int, n: int) -> int:
    return lane // 16 * 16 + n // 4 % 2 * 8 + n // 8 * 4 + n % 4


def _nibbles(lane: int, n: int) -> int:
    return lane // 16 * 8 + n // 8 * 16 + n % 8


def _wide(source: Callable[[int, int], int]) -> Callable[[int, int], int]:
    """In wave64 only the first 32 lanes load, and the others take the second half of their results."""
    return lambda lane, n: source(lane % 32, n + lane // 32 * 4)


def _transposed(x: Execution, routine: Transpose, mask: Value, rows: list[Value]) -> list[Value]:
    return x.wave.call(routine, mask.to(U64), *rows, vectors=routine.results)


def _need_every_lane(x: Execution) -> None:
    if x.wave.strict:
        x.wave.fail(_PARTIAL, (x.wave.exec != 0) & (x.wave.exec != -1), x.wave.exec)


def load_global(narrow: Transpose, wide: Transpose, x: Execution) -> None:
    _need_every_lane(x)
    routine, mask = wide if x.wave.size == 64 else narrow, x.wave.exec & 0xFFFF_FFFF
    rows = Place(x, Space.GLOBAL, routine.size).access(mask=mask)
    x.write_dwords("vdst", _transposed(x, routine, mask, rows))


def read_lds(routine: Transpose, x: Execution) -> None:
    _need_every_lane(x)
    rows = access(x.wave, Space.LDS, routine.size, x.dwords("addr")[0], base=x.field("offset"))
    x.write_dwords("vdst", _transposed(x, routine, x.wave.exec, rows))


def load_lds(routine: Transpose, x: Execution) -> None:
    """CDNA5 ignores EXEC."""
    wave, mask = x.wave, constant(-1, x.wave.mask_type)
    (address,) = x.dwords("addr", all_lanes=True)
    rows = access(wave, Space.LDS, routine.size, address, base=x.field("offset"), mask=mask)
    for n, value in enumerate(_transposed(x, routine, mask, rows)):
        wave.set_vector(x.register("vdst") + n, value, all_lanes=True)


for _bits, _count in ((16, 4), (8, 8), (6, 16), (4, 16)):
    _size = _bits * _count
    _routine = Transpose(_bits, _count, partial(_in_sixteens, _count), _size // 32)
    defines(f"ds_read_b{_size}_tr_b{_bits}")(partial(read_lds, _routine))
for _bits, _count, _source in ((16, 8, _halves), (8, 8, _bytes), (6, 16, _sixes), (4, 16, _nibbles)):
    _size = _bits * _count
    _routine = Transpose(_bits, _count, _source, _size // 32)
    defines(f"ds_load_tr{_bits}_b{_size}")(partial(load_lds, _routine))
    _in_wave64 = Transpose(_bits, _count, _wide(_source), _size // 64)
    defines(f"global_load_tr{_bits if _bits < 8 else ''}_b{_size}")(
        partial(load_global, _routine, _in_wave64)
    )
