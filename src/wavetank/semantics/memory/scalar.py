"""Scalar memory instructions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from wavetank.lanes import TRUE, U32, U64, Value, constant, saturating_sub, select
from wavetank.rules.memory import MEMORY_INSTRUCTION_MISUSED
from wavetank.semantics.access import Space, access, scalar_load
from wavetank.semantics.execution import Execution
from wavetank.semantics.memory.atomics import INTEGER, Atomic, Update
from wavetank.semantics.memory.data import Data, extended, order, write_old
from wavetank.semantics.memory.resources import Dialect, Resource
from wavetank.semantics.registry import defines
from wavetank.semantics.wave import Fault, Routine

_NEGATIVE = Fault(
    MEMORY_INSTRUCTION_MISUSED,
    "a scalar buffer instruction has a negative offset",
    "move the descriptor's base",
)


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
    aligned, base = -min(size, 4), x.operands["saddr"]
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


def load(data: Data, scale: int, x: Execution) -> None:
    address, room = _locate(x, data.size, scale)
    if room is None:
        values = scalar_load(x.wave, address, data.size)
    else:
        values = x.wave.call(BoundedLoad(data.size), address, room, scalars=-(-data.size // 4))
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


def store(scale: int, x: Execution) -> None:
    values = x.dwords("data")
    address, room = _locate(x, 4 * len(values), scale)
    if room is None:
        _as_one_lane(x, address, TRUE, 4 * len(values), values)
        return
    for n, value in enumerate(values):
        _as_one_lane(x, address + 4 * n, room > 4 * n, 4, [value])


def atomic(kind: Atomic, x: Execution) -> None:
    address, room = _locate(x, kind.size, 1)
    wanted = TRUE if room is None else room >= kind.size
    write_old(x, _as_one_lane(x, address, wanted, kind.size, x.dwords("data"), kind.update(x, Space.GLOBAL)))


_LOADS = {
    "dword": Data(4),
    **{f"dwordx{count}": Data(4 * count) for count in (2, 3, 4, 8, 16)},
    **{f"{kind}{8 * size}": Data(size, signed=kind == "i") for kind in "iu" for size in (1, 2)},
}
for _prefix, _scale in (("s", 1), ("s_buffer", 1), ("s_scratch", 64)):
    for _name, _data in _LOADS.items():
        defines(f"{_prefix}_load_{_name}")(partial(load, _data, _scale))
    defines(*(f"{_prefix}_store_dword{count}" for count in ("", "x2", "x4")))(partial(store, _scale))
for _name, _atomic in INTEGER.items():
    defines(f"s_atomic_{_name}", f"s_buffer_atomic_{_name}")(partial(atomic, _atomic))
