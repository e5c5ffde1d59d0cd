"""Loads that transpose a matrix tile across the lanes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from wavetank.lanes import U64, Value, constant
from wavetank.rules.memory import MEMORY_INSTRUCTION_MISUSED
from wavetank.semantics.access import Space, access
from wavetank.semantics.execution import Execution
from wavetank.semantics.memory.flat import Place
from wavetank.semantics.registry import family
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


def _transpose(bits: int, count: int, source: Callable[[int, int], int]) -> Transpose:
    return Transpose(bits, count, source, results=bits * count // 32)


_OF_16_BITS = _transpose(16, 8, _halves)
_OF_8_BITS = _transpose(8, 8, _bytes)
_OF_6_BITS = _transpose(6, 16, _sixes)
_OF_4_BITS = _transpose(4, 16, _nibbles)


@cache
def _in_wave64(routine: Transpose) -> Transpose:
    """Only the first 32 lanes load, and the others take the second half of their results."""

    def source(lane: int, n: int) -> int:
        return routine.source(lane % 32, n + lane // 32 * 4)

    return replace(routine, source=source, results=routine.results // 2)


def _transposed(x: Execution, routine: Transpose, mask: Value, rows: list[Value]) -> list[Value]:
    return x.wave.call(routine, mask.to(U64), *rows, vectors=routine.results)


def _need_every_lane(x: Execution) -> None:
    if x.wave.strict:
        x.wave.fail(_PARTIAL, (x.wave.exec != 0) & (x.wave.exec != -1), x.wave.exec)


@family(
    global_load_tr_b128=_OF_16_BITS,
    global_load_tr_b64=_OF_8_BITS,
    global_load_tr6_b96=_OF_6_BITS,
    global_load_tr4_b64=_OF_4_BITS,
)
def load_global(routine: Transpose, x: Execution) -> None:
    _need_every_lane(x)
    if x.wave.size == 64:
        routine = _in_wave64(routine)
    mask = x.wave.exec & 0xFFFF_FFFF
    rows = Place(x, Space.GLOBAL, routine.size).access(mask=mask)
    x.write_dwords("vdst", _transposed(x, routine, mask, rows))


@family(
    ds_read_b64_tr_b16=_transpose(16, 4, partial(_in_sixteens, 4)),
    ds_read_b64_tr_b8=_transpose(8, 8, partial(_in_sixteens, 8)),
    ds_read_b96_tr_b6=_transpose(6, 16, partial(_in_sixteens, 16)),
    ds_read_b64_tr_b4=_transpose(4, 16, partial(_in_sixteens, 16)),
)
def read_lds(routine: Transpose, x: Execution) -> None:
    _need_every_lane(x)
    rows = access(x.wave, Space.LDS, routine.size, x.dwords("addr")[0], base=x.field("offset"))
    x.write_dwords("vdst", _transposed(x, routine, x.wave.exec, rows))


@family(
    ds_load_tr16_b128=_OF_16_BITS,
    ds_load_tr8_b64=_OF_8_BITS,
    ds_load_tr6_b96=_OF_6_BITS,
    ds_load_tr4_b64=_OF_4_BITS,
)
def load_lds(routine: Transpose, x: Execution) -> None:
    """CDNA5 ignores EXEC."""
    wave = x.wave
    mask = constant(-1, wave.mask_type)
    (address,) = x.dwords("addr", all_lanes=True)
    rows = access(wave, Space.LDS, routine.size, address, base=x.field("offset"), mask=mask)
    for n, value in enumerate(_transposed(x, routine, mask, rows)):
        wave.set_vector(x.register("vdst") + n, value, all_lanes=True)
