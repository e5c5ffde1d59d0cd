"""Scalar memory instructions.

The base is an address in two registers, or a buffer descriptor in four. Stores and atomics are made as a
vector access by one lane.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wavetank.lanes import TRUE, U32, U64, Value, constant, saturating_sub, select
from wavetank.rules.memory import MEMORY_INSTRUCTION_MISUSED
from wavetank.semantics.access import Space, access, scalar_load
from wavetank.semantics.execution import Execution
from wavetank.semantics.memory import atomics
from wavetank.semantics.memory.atomics import Atomic, Update, integer
from wavetank.semantics.memory.data import Data, extended, order, write_old
from wavetank.semantics.memory.resources import Dialect, Resource
from wavetank.semantics.registry import family
from wavetank.semantics.wave import Fault, Routine

_NEGATIVE = Fault(
    MEMORY_INSTRUCTION_MISUSED,
    "a scalar buffer instruction has a negative offset",
    "move the descriptor's base",
)


# The bytes that one unit of soffset stands for.
_BYTES = 1
_SCRATCH_UNITS = 64


@dataclass(frozen=True)
class BoundedLoad(Routine):
    """A `ScalarLoad` that also takes how many bytes are in range. Dwords that start beyond them are zero."""

    size: int


class _Place(NamedTuple):
    address: Value
    room: Value | None = None  # bytes to the end of a buffer


def _locate(x: Execution, size: int, scale: int) -> _Place:
    """Each part of the address is aligned on its own."""
    order(x)
    aligned = -min(size, 4)
    base = x.operands["saddr"]
    offset = constant(x.field("offset") & aligned, U64)
    if "soffset" in x.operands:
        offset += x.read("soffset", U32).to(U64) * (size if x.field("scale_offset") else scale) & aligned
    if base.dwords == 2:
        return _Place((x.read("saddr", U64) & aligned) + offset)
    if x.field("offset") < 0:
        x.wave.fail(_NEGATIVE)
    resource = Resource(Dialect.of(x.target), x.wave.pair(base.index), x.wave.pair(base.index + 2))
    limit = resource.scalar_size & (aligned if resource.dialect is Dialect.CDNA5 else -1)
    return _Place((resource.base & aligned) + offset, saturating_sub(limit, offset))


@family(
    _BYTES,
    s_load_dword=Data(4),
    s_load_dwordx2=Data(8),
    s_load_dwordx3=Data(12),
    s_load_dwordx4=Data(16),
    s_load_dwordx8=Data(32),
    s_load_dwordx16=Data(64),
    s_load_i8=Data(1, signed=True),
    s_load_i16=Data(2, signed=True),
    s_load_u8=Data(1),
    s_load_u16=Data(2),
)
@family(
    _BYTES,
    s_buffer_load_dword=Data(4),
    s_buffer_load_dwordx2=Data(8),
    s_buffer_load_dwordx3=Data(12),
    s_buffer_load_dwordx4=Data(16),
    s_buffer_load_dwordx8=Data(32),
    s_buffer_load_dwordx16=Data(64),
    s_buffer_load_i8=Data(1, signed=True),
    s_buffer_load_i16=Data(2, signed=True),
    s_buffer_load_u8=Data(1),
    s_buffer_load_u16=Data(2),
)
@family(
    _SCRATCH_UNITS,
    s_scratch_load_dword=Data(4),
    s_scratch_load_dwordx2=Data(8),
    s_scratch_load_dwordx4=Data(16),
)
def load(scale: int, data: Data, x: Execution) -> None:
    address, room = _locate(x, data.size, scale)
    if room is None:
        values = scalar_load(x.wave, address, data.size)
    else:
        values = x.wave.call(BoundedLoad(data.size), address, room, scalars=data.dwords)
    x.write_dwords("sdst", [extended(value, data) for value in values])


def _as_one_lane(
    x: Execution,
    address: Value,
    wanted: Value,
    size: int,
    data: Sequence[Value],
    update: Update | None = None,
) -> list[Value]:
    zero = constant(0, U32)
    values = access(
        x.wave, Space.GLOBAL, size, zero, base=address, mask=wanted.to(U64), data=data, update=update
    )
    return [select(wanted, x.wave.read_lane(value, zero), 0) for value in values]


@family(
    s_store_dword=_BYTES,
    s_store_dwordx2=_BYTES,
    s_store_dwordx4=_BYTES,
    s_buffer_store_dword=_BYTES,
    s_buffer_store_dwordx2=_BYTES,
    s_buffer_store_dwordx4=_BYTES,
    s_scratch_store_dword=_SCRATCH_UNITS,
    s_scratch_store_dwordx2=_SCRATCH_UNITS,
    s_scratch_store_dwordx4=_SCRATCH_UNITS,
)
def store(scale: int, x: Execution) -> None:
    values = x.dwords("data")
    address, room = _locate(x, 4 * len(values), scale)
    if room is None:
        _as_one_lane(x, address, TRUE, 4 * len(values), values)
        return
    for n, value in enumerate(values):
        _as_one_lane(x, address + 4 * n, room > 4 * n, 4, [value])


@family(
    s_atomic_swap=integer(32, atomics.swap),
    s_atomic_cmpswap=integer(32, atomics.compare_swap),
    s_atomic_add=integer(32, atomics.add),
    s_atomic_sub=integer(32, atomics.subtract),
    s_atomic_smin=integer(32, atomics.signed_min),
    s_atomic_smax=integer(32, atomics.signed_max),
    s_atomic_umin=integer(32, atomics.unsigned_min),
    s_atomic_umax=integer(32, atomics.unsigned_max),
    s_atomic_and=integer(32, atomics.bit_and),
    s_atomic_or=integer(32, atomics.bit_or),
    s_atomic_xor=integer(32, atomics.bit_xor),
    s_atomic_inc=integer(32, atomics.increment),
    s_atomic_dec=integer(32, atomics.decrement),
    s_atomic_swap_x2=integer(64, atomics.swap),
    s_atomic_cmpswap_x2=integer(64, atomics.compare_swap),
    s_atomic_add_x2=integer(64, atomics.add),
    s_atomic_sub_x2=integer(64, atomics.subtract),
    s_atomic_smin_x2=integer(64, atomics.signed_min),
    s_atomic_smax_x2=integer(64, atomics.signed_max),
    s_atomic_umin_x2=integer(64, atomics.unsigned_min),
    s_atomic_umax_x2=integer(64, atomics.unsigned_max),
    s_atomic_and_x2=integer(64, atomics.bit_and),
    s_atomic_or_x2=integer(64, atomics.bit_or),
    s_atomic_xor_x2=integer(64, atomics.bit_xor),
    s_atomic_inc_x2=integer(64, atomics.increment),
    s_atomic_dec_x2=integer(64, atomics.decrement),
)
@family(
    s_buffer_atomic_swap=integer(32, atomics.swap),
    s_buffer_atomic_cmpswap=integer(32, atomics.compare_swap),
    s_buffer_atomic_add=integer(32, atomics.add),
    s_buffer_atomic_sub=integer(32, atomics.subtract),
    s_buffer_atomic_smin=integer(32, atomics.signed_min),
    s_buffer_atomic_smax=integer(32, atomics.signed_max),
    s_buffer_atomic_umin=integer(32, atomics.unsigned_min),
    s_buffer_atomic_umax=integer(32, atomics.unsigned_max),
    s_buffer_atomic_and=integer(32, atomics.bit_and),
    s_buffer_atomic_or=integer(32, atomics.bit_or),
    s_buffer_atomic_xor=integer(32, atomics.bit_xor),
    s_buffer_atomic_inc=integer(32, atomics.increment),
    s_buffer_atomic_dec=integer(32, atomics.decrement),
    s_buffer_atomic_swap_x2=integer(64, atomics.swap),
    s_buffer_atomic_cmpswap_x2=integer(64, atomics.compare_swap),
    s_buffer_atomic_add_x2=integer(64, atomics.add),
    s_buffer_atomic_sub_x2=integer(64, atomics.subtract),
    s_buffer_atomic_smin_x2=integer(64, atomics.signed_min),
    s_buffer_atomic_smax_x2=integer(64, atomics.signed_max),
    s_buffer_atomic_umin_x2=integer(64, atomics.unsigned_min),
    s_buffer_atomic_umax_x2=integer(64, atomics.unsigned_max),
    s_buffer_atomic_and_x2=integer(64, atomics.bit_and),
    s_buffer_atomic_or_x2=integer(64, atomics.bit_or),
    s_buffer_atomic_xor_x2=integer(64, atomics.bit_xor),
    s_buffer_atomic_inc_x2=integer(64, atomics.increment),
    s_buffer_atomic_dec_x2=integer(64, atomics.decrement),
)
def atomic(kind: Atomic, x: Execution) -> None:
    address, room = _locate(x, kind.size, _BYTES)
    wanted = TRUE if room is None else room >= kind.size
    write_old(x, _as_one_lane(x, address, wanted, kind.size, x.dwords("data"), kind.update(x, Space.GLOBAL)))
