"""Buffer instructions.

They only collect their operands here. A descriptor is not known until the kernel runs, so a routine decodes
it (see `resources`), checks each lane's range, and for the format instructions converts (see `components`).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wavetank.lanes import U32, U64, Value, constant
from wavetank.semantics.access import Access, Space
from wavetank.semantics.execution import Execution
from wavetank.semantics.floats.formats import BFLOAT, DOUBLE, HALF, SINGLE
from wavetank.semantics.memory import atomics
from wavetank.semantics.memory.atomics import (
    Atomic,
    Update,
    float_add,
    float_compare_swap,
    float_max,
    float_min,
    integer,
)
from wavetank.semantics.memory.data import (
    HIGH,
    LOW,
    Data,
    order,
    to_store,
    write_loaded,
    write_old,
)
from wavetank.semantics.memory.direct import Slots
from wavetank.semantics.memory.resources import Dialect
from wavetank.semantics.registry import defines, family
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
    wave = x.wave
    first = x.operands["rsrc"].index
    lanes = x.dwords("addr") if "addr" in x.operands else []
    offset = lanes.pop() if x.field("offen") else constant(0, U32)
    return [
        wave.pair(first),
        wave.pair(first + 2),
        x.read("soffset", U32),
        constant(x.field("offset"), U32),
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


@family(
    buffer_load_dword=Data(4),
    buffer_load_dwordx2=Data(8),
    buffer_load_dwordx3=Data(12),
    buffer_load_dwordx4=Data(16),
    buffer_load_ubyte=Data(1),
    buffer_load_sbyte=Data(1, signed=True),
    buffer_load_ushort=Data(2),
    buffer_load_sshort=Data(2, signed=True),
    buffer_load_ubyte_d16=Data(1, half=LOW),
    buffer_load_sbyte_d16=Data(1, signed=True, half=LOW),
    buffer_load_short_d16=Data(2, half=LOW),
    buffer_load_ubyte_d16_hi=Data(1, half=HIGH),
    buffer_load_sbyte_d16_hi=Data(1, signed=True, half=HIGH),
    buffer_load_short_d16_hi=Data(2, half=HIGH),
)
def load(data: Data, x: Execution) -> None:
    if x.field("lds"):
        slots = Slots(x)
        slots.fill(data, _access(x, data.size, mask=slots.mask))
    else:
        write_loaded(x, data, _access(x, data.size))


@family(
    buffer_store_dword=Data(4),
    buffer_store_dwordx2=Data(8),
    buffer_store_dwordx3=Data(12),
    buffer_store_dwordx4=Data(16),
    buffer_store_byte=Data(1),
    buffer_store_short=Data(2),
    buffer_store_byte_d16_hi=Data(1, half=HIGH),
    buffer_store_short_d16_hi=Data(2, half=HIGH),
)
def store(data: Data, x: Execution) -> None:
    _access(x, data.size, to_store(x, data))


@defines("buffer_store_lds_dword")
def store_from_lds(x: Execution) -> None:
    slots = Slots(x)
    _access(x, 4, slots.read(), mask=slots.mask)


@family(
    buffer_atomic_swap=integer(32, atomics.swap),
    buffer_atomic_cmpswap=integer(32, atomics.compare_swap),
    buffer_atomic_add=integer(32, atomics.add),
    buffer_atomic_sub=integer(32, atomics.subtract),
    buffer_atomic_smin=integer(32, atomics.signed_min),
    buffer_atomic_smax=integer(32, atomics.signed_max),
    buffer_atomic_umin=integer(32, atomics.unsigned_min),
    buffer_atomic_umax=integer(32, atomics.unsigned_max),
    buffer_atomic_and=integer(32, atomics.bit_and),
    buffer_atomic_or=integer(32, atomics.bit_or),
    buffer_atomic_xor=integer(32, atomics.bit_xor),
    buffer_atomic_inc=integer(32, atomics.increment),
    buffer_atomic_dec=integer(32, atomics.decrement),
    buffer_atomic_swap_x2=integer(64, atomics.swap),
    buffer_atomic_cmpswap_x2=integer(64, atomics.compare_swap),
    buffer_atomic_add_x2=integer(64, atomics.add),
    buffer_atomic_sub_x2=integer(64, atomics.subtract),
    buffer_atomic_smin_x2=integer(64, atomics.signed_min),
    buffer_atomic_smax_x2=integer(64, atomics.signed_max),
    buffer_atomic_umin_x2=integer(64, atomics.unsigned_min),
    buffer_atomic_umax_x2=integer(64, atomics.unsigned_max),
    buffer_atomic_and_x2=integer(64, atomics.bit_and),
    buffer_atomic_or_x2=integer(64, atomics.bit_or),
    buffer_atomic_xor_x2=integer(64, atomics.bit_xor),
    buffer_atomic_inc_x2=integer(64, atomics.increment),
    buffer_atomic_dec_x2=integer(64, atomics.decrement),
    buffer_atomic_csub=integer(32, atomics.subtract_clamped),
    buffer_atomic_cond_sub_u32=integer(32, atomics.subtract_if_enough),
    buffer_atomic_add_f32=float_add(SINGLE),
    buffer_atomic_add_f64=float_add(DOUBLE),
    buffer_atomic_pk_add_f16=float_add(HALF),
    buffer_atomic_pk_add_bf16=float_add(BFLOAT),
    buffer_atomic_fmin=float_min(SINGLE),
    buffer_atomic_fmax=float_max(SINGLE),
    buffer_atomic_min_f64=float_min(DOUBLE),
    buffer_atomic_max_f64=float_max(DOUBLE),
    buffer_atomic_fcmpswap=float_compare_swap(SINGLE),
    buffer_atomic_fcmpswap_x2=float_compare_swap(DOUBLE),
)
def atomic(kind: Atomic, x: Execution) -> None:
    write_old(x, _access(x, kind.size, x.dwords("data"), kind.update(x, Space.GLOBAL)))


class Components(NamedTuple):
    """What a format instruction moves."""

    number: int  # of x, y, z and w
    half: int | None = None  # as in `Data`
    typed: bool = False  # the instruction gives the format, in place of the descriptor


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


@family(
    buffer_load_format_x=Components(1),
    buffer_load_format_xy=Components(2),
    buffer_load_format_xyz=Components(3),
    buffer_load_format_xyzw=Components(4),
    buffer_load_format_d16_x=Components(1, half=LOW),
    buffer_load_format_d16_xy=Components(2, half=LOW),
    buffer_load_format_d16_xyz=Components(3, half=LOW),
    buffer_load_format_d16_xyzw=Components(4, half=LOW),
    buffer_load_format_d16_hi_x=Components(1, half=HIGH),
    tbuffer_load_format_x=Components(1, typed=True),
    tbuffer_load_format_xy=Components(2, typed=True),
    tbuffer_load_format_xyz=Components(3, typed=True),
    tbuffer_load_format_xyzw=Components(4, typed=True),
    tbuffer_load_format_d16_x=Components(1, half=LOW, typed=True),
    tbuffer_load_format_d16_xy=Components(2, half=LOW, typed=True),
    tbuffer_load_format_d16_xyz=Components(3, half=LOW, typed=True),
    tbuffer_load_format_d16_xyzw=Components(4, half=LOW, typed=True),
)
def load_format(components: Components, x: Execution) -> None:
    count, half, typed = components
    if x.field("lds"):
        slots = Slots(x)
        slots.fill(Data(4), _convert(x, typed, halves=False, mask=slots.mask)[:1])
        return
    values = _convert(x, typed, half is not None)[:count]
    if _is_packed(x, half):
        pairs = [values[n] | values[n + 1] << 16 for n in range(0, count - 1, 2)]
        write_loaded(x, Data(2, half=half if count % 2 else None), pairs + values[2 * len(pairs) :])
    else:
        write_loaded(x, Data(4), values)


@family(
    buffer_store_format_x=Components(1),
    buffer_store_format_xy=Components(2),
    buffer_store_format_xyz=Components(3),
    buffer_store_format_xyzw=Components(4),
    buffer_store_format_d16_x=Components(1, half=LOW),
    buffer_store_format_d16_xy=Components(2, half=LOW),
    buffer_store_format_d16_xyz=Components(3, half=LOW),
    buffer_store_format_d16_xyzw=Components(4, half=LOW),
    buffer_store_format_d16_hi_x=Components(1, half=HIGH),
    tbuffer_store_format_x=Components(1, typed=True),
    tbuffer_store_format_xy=Components(2, typed=True),
    tbuffer_store_format_xyz=Components(3, typed=True),
    tbuffer_store_format_xyzw=Components(4, typed=True),
    tbuffer_store_format_d16_x=Components(1, half=LOW, typed=True),
    tbuffer_store_format_d16_xy=Components(2, half=LOW, typed=True),
    tbuffer_store_format_d16_xyz=Components(3, half=LOW, typed=True),
    tbuffer_store_format_d16_xyzw=Components(4, half=LOW, typed=True),
)
def store_format(components: Components, x: Execution) -> None:
    count, half, typed = components
    values = x.dwords("data")
    if _is_packed(x, half):
        values = [value >> shift for value in values for shift in (half or LOW, HIGH)]
    missing = values[0] if x.target.has("default-component-broadcast") else constant(0, U32)
    _convert(x, typed, half is not None, values[:count] + [missing] * (4 - count))
