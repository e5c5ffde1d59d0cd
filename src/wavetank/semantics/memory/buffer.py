"""Buffer instructions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from wavetank.lanes import U32, U64, Value, constant
from wavetank.semantics.access import Access, Space
from wavetank.semantics.execution import Execution
from wavetank.semantics.memory.atomics import ATOMICS, Atomic, Update
from wavetank.semantics.memory.data import (
    HIGH,
    LOADS,
    LOW,
    STORES,
    Data,
    order,
    to_store,
    write_loaded,
    write_old,
)
from wavetank.semantics.memory.direct import Slots
from wavetank.semantics.memory.resources import Dialect
from wavetank.semantics.registry import defines
from wavetank.semantics.wave import Routine


@dataclass(frozen=True)
class BufferAccess(Routine):
    """Makes a global `Access` in the lanes that are in a descriptor's range. The others get zeros.

    It takes the descriptor's halves, the two uniform offsets, the mask, each lane's offset, each lane's index
    if `indexed`, and the data.
    """

    access: Access
    dialect: Dialect
    indexed: bool
    dynamic_stack: bool = False  # the kernel has one, which the scratch descriptor reaches


@dataclass(frozen=True)
class FormatAccess(Routine):
    """Loads or stores four components, converting them as a format says.

    It takes the format's number, or -1 to use the descriptor's, and then what `BufferAccess` does.
    """

    dialect: Dialect
    indexed: bool
    stores: bool
    halves: bool  # the components have 16 bits, at the bottom of a dword each


def _addressing(x: Execution, mask: Value | None) -> list[Value]:
    wave, first = x.wave, x.operands["rsrc"].index
    lanes = x.dwords("addr") if "addr" in x.operands else []
    offset = lanes.pop() if x.field("offen") else constant(0, U32)
    return [
        *(wave.pair(first), wave.pair(first + 2)),
        *(x.read("soffset", U32), constant(x.field("offset"), U32)),
        (wave.exec if mask is None else mask).to(U64),
        *map(wave.per_lane, [offset, *lanes]),
    ]


def _access(
    x: Execution,
    size: int,
    data: Sequence[Value] = (),
    update: Update | None = None,
    mask: Value | None = None,
) -> list[Value]:
    order(x)
    access = Access(Space.GLOBAL, size, data=len(data), update=update)
    routine = BufferAccess(access, Dialect.of(x.target), bool(x.field("idxen")), x.wave.kernel.dynamic_stack)
    return x.wave.call(routine, *_addressing(x, mask), *map(x.wave.per_lane, data), vectors=access.results)


def load(data: Data, x: Execution) -> None:
    if x.field("lds"):
        slots = Slots(x)
        slots.fill(data, _access(x, data.size, mask=slots.mask))
    else:
        write_loaded(x, data, _access(x, data.size))


def store(data: Data, x: Execution) -> None:
    _access(x, data.size, to_store(x, data))


@defines("buffer_store_lds_dword")
def store_from_lds(x: Execution) -> None:
    slots = Slots(x)
    _access(x, 4, slots.read(), mask=slots.mask)


def atomic(kind: Atomic, x: Execution) -> None:
    write_old(x, _access(x, kind.size, x.dwords("data"), kind.update(x, Space.GLOBAL)))


def _convert(
    x: Execution, typed: bool, halves: bool, data: Sequence[Value] = (), mask: Value | None = None
) -> list[Value]:
    order(x)
    routine = FormatAccess(Dialect.of(x.target), bool(x.field("idxen")), bool(data), halves)
    format = constant(x.field("format") if typed else -1, U32)
    lanes = map(x.wave.per_lane, data)
    return x.wave.call(routine, format, *_addressing(x, mask), *lanes, vectors=0 if data else 4)


def _is_packed(x: Execution, half: int | None) -> bool:
    return half is not None and not x.target.has("unpacked-d16-vmem")


def load_format(typed: bool, count: int, half: int | None, x: Execution) -> None:
    if x.field("lds"):
        slots = Slots(x)
        slots.fill(Data(4), _convert(x, typed, False, mask=slots.mask)[:1])
        return
    values = _convert(x, typed, half is not None)[:count]
    if _is_packed(x, half):
        pairs = [values[n] | values[n + 1] << 16 for n in range(0, count - 1, 2)]
        write_loaded(x, Data(2, half=half if count % 2 else None), pairs + values[2 * len(pairs) :])
    else:
        write_loaded(x, Data(4), values)


def store_format(typed: bool, count: int, half: int | None, x: Execution) -> None:
    values = x.dwords("data")
    if _is_packed(x, half):
        values = [value >> shift for value in values for shift in (half or LOW, HIGH)]
    missing = values[0] if x.target.has("default-component-broadcast") else constant(0, U32)
    _convert(x, typed, half is not None, values[:count] + [missing] * (4 - count))


for _name, _data in LOADS.items():
    defines(f"buffer_load_{_name}")(partial(load, _data))
for _name, _data in STORES.items():
    defines(f"buffer_store_{_name}")(partial(store, _data))
for _name, _atomic in ATOMICS.items():
    defines(f"buffer_atomic_{_name}")(partial(atomic, _atomic))
for _verb, _define in (("load", load_format), ("store", store_format)):
    defines(f"buffer_{_verb}_format_d16_hi_x")(partial(_define, False, 1, HIGH))
    for _prefix, _typed in (("buffer", False), ("tbuffer", True)):
        for _count in range(1, 5):
            _stem, _components = f"{_prefix}_{_verb}_format", "xyzw"[:_count]
            defines(f"{_stem}_{_components}")(partial(_define, _typed, _count, None))
            defines(f"{_stem}_d16_{_components}")(partial(_define, _typed, _count, LOW))
