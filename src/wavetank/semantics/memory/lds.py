"""LDS instructions."""

from collections.abc import Sequence
from functools import partial

from wavetank.findings import UnsupportedError
from wavetank.isa.instruction import M0
from wavetank.lanes import I32, U32, U64, Value, constant, count_ones, join, select, split, trailing_zeros
from wavetank.rules.memory import MEMORY_LDS_M0, MEMORY_LDS_MISALIGNED
from wavetank.semantics.access import Space, access
from wavetank.semantics.execution import Execution
from wavetank.semantics.memory.atomics import ATOMICS, Atomic, Update, fixed
from wavetank.semantics.memory.data import LOADS, STORES, Data, to_store, write_loaded, write_old
from wavetank.semantics.registry import defines
from wavetank.semantics.wave import Fault

_PENDING_BITS = 29  # of a barrier in LDS. The chip can be configured otherwise; Triton assumes this.

_M0_UNSET = Fault(
    MEMORY_LDS_M0, "M0 has not been set", "set M0 first: to -1 as a limit, or to the LDS address"
)
_M0_SMALL = Fault(
    MEMORY_LDS_M0, "the LDS access is beyond the {detail:,} bytes that M0 allows", "set M0 to -1"
)


def read_m0(x: Execution) -> Value:
    wave, m0 = x.wave, x.wave.scalar(M0)
    if wave.strict and m0.known is None:
        wave.fail(_M0_UNSET, (m0 == wave.state("dispatch.pattern")) & (wave.exec != 0))
    return m0


def _access(
    x: Execution,
    size: int,
    offset: Value | int,
    data: Sequence[Value] = (),
    update: Update | None = None,
    *,
    address: Value | None = None,
    mask: Value | None = None,
) -> list[Value]:
    if x.field("gds"):
        raise UnsupportedError("GDS is not emulated")
    wave = x.wave
    address = x.read("addr", U32) if address is None else address
    if x.target.has("unaligned-ds-access") or mask is not None:
        return access(wave, Space.LDS, size, address, base=offset, mask=mask, data=data, update=update)

    # gfx8 aligns every address, and takes a limit from M0.
    address, alignment, limit = address + offset, 1 << (size - 1).bit_length(), read_m0(x).field(0, 17)
    if wave.strict and alignment > 1:
        message = f"an LDS access of {size} bytes is not aligned to {alignment}"
        fault = Fault(MEMORY_LDS_MISALIGNED, message, "align the address, or use narrower accesses")
        wave.fail(fault, x.mask_of(address & alignment - 1 != 0) != 0)
    address &= -alignment
    barred = (limit < 1 << 16) & (address + (size - 1) >= limit)  # a larger limit is left to the allocation
    if wave.strict:
        wave.fail(_M0_SMALL, x.mask_of(barred) != 0, limit)
    values = access(wave, Space.LDS, size, address, mask=x.mask_of(~barred), data=data, update=update)
    return [select(barred, 0, value) for value in values]


def read(data: Data, x: Execution) -> None:
    write_loaded(x, data, _access(x, data.size, x.field("offset")))


def write(data: Data, x: Execution) -> None:
    _access(x, data.size, x.field("offset"), to_store(x, data))


def _two_offsets(x: Execution, stride: int) -> tuple[int, int]:
    return x.field("offset0") * stride, x.field("offset1") * stride


def read_two(size: int, stride: int, x: Execution) -> None:
    first, second = _two_offsets(x, stride)
    if second == first + size and x.target.has("unaligned-ds-access"):
        x.write_dwords("vdst", _access(x, 2 * size, first))
    else:
        x.write_dwords("vdst", _access(x, size, first) + _access(x, size, second))


def write_two(size: int, stride: int, x: Execution) -> None:
    """With equal offsets there is one access, which uses the first data."""
    first, second = _two_offsets(x, stride)
    _access(x, size, first, x.dwords("data"))
    if second != first:
        _access(x, size, second, x.dwords("data1"))


def exchange_two(size: int, stride: int, x: Execution) -> None:
    (first, second), swap = _two_offsets(x, stride), ATOMICS["swap"].update(x, Space.LDS)
    old = _access(x, size, first, x.dwords("data"), swap)
    write_old(x, old + (old if second == first else _access(x, size, second, x.dwords("data1"), swap)))


def atomic(kind: Atomic, x: Execution, roles: Sequence[str] = ("data", "data1")) -> None:
    data = [value for role in roles if role in x.operands for value in x.dwords(role)]
    write_old(x, _access(x, kind.size, x.field("offset"), data, kind.update(x, Space.LDS)))


def atomic_from_lds(kind: Atomic, x: Execution) -> None:
    """The data is some dwords away in LDS. The offset says how many, or that the address's top bits do."""
    address, offset = x.read("addr", U32), constant(x.field("offset"), I32)
    distance = offset.field(0, 15)
    if x.field("offset") >> 15:
        address, distance = address.field(0, 17), address.view(I32) >> 17
    data = _access(x, kind.size, 0, address=address + (distance.bits << 2))
    _access(x, kind.size, 0, data, kind.update(x, Space.LDS), address=address)


def _from_m0(x: Execution) -> Value:
    return read_m0(x).field(0, 20 if x.target.has("gfx1250-insts") else 16) + x.field("offset")


@defines("ds_read_addtid_b32")
def read_by_lane(x: Execution) -> None:
    x.write_dwords("vdst", _access(x, 4, _from_m0(x), address=x.wave.lane_id * 4))


@defines("ds_write_addtid_b32")
def write_by_lane(x: Execution) -> None:
    _access(x, 4, _from_m0(x), x.dwords("data"), address=x.wave.lane_id * 4)


def count_lanes(kind: Atomic, x: Execution) -> None:
    """One lane makes the update, and all get its result."""
    wave, active = x.wave, x.wave.exec
    offset = x.field("offset") if x.target.has("gfx12-insts") else _from_m0(x)
    count, update = count_ones(active).to(U32), kind.update(x, Space.LDS)
    (old,) = _access(x, 4, offset, [count], update, address=constant(0, U32), mask=active & -active)
    x.write("vdst", wave.read_lane(old, trailing_zeros(active)))


def _exchange_if_marked(old: Value, data: Value) -> Value:
    halves = zip(split(old), split(data), strict=True)
    return join(*(select(new.bit(31), new.field(0, 31), held) for held, new in halves))


@defines("ds_condxchg32_rtn_b64")
def exchange_if_marked(x: Execution) -> None:
    address = x.read("addr", U32) + x.field("offset") & (-8 if x.target.has("gfx1250-insts") else 0xFFF8)
    write_old(x, _access(x, 8, 0, x.dwords("data"), _exchange_if_marked, address=address))


def completes_phase(state: Value, count: Value) -> Value:
    """Whether an arrival takes the pending count in a barrier object's lower dword below zero."""
    return (state - count).bit(_PENDING_BITS - 1)


def arrive(barrier: Value, count: Value) -> Value:
    """When the pending count goes below zero it borrows from the phase, and starts again."""
    state, start = split(barrier)
    completes = completes_phase(state, count.to(U32))
    state -= count.to(U32)
    restarted = state >> _PENDING_BITS << _PENDING_BITS | start & 0xFFFF
    return join(select(completes, restarted, state), start)


@defines("ds_atomic_async_barrier_arrive_b64")
def arrive_async(x: Execution) -> None:
    _access(x, 8, x.field("offset"), split(constant(1, U64)), arrive)


def _define_atomic(stem: str, type: str, kind: Atomic) -> None:
    defines(f"ds_{stem}_{type}", f"ds_{stem}_rtn_{type}")(partial(atomic, kind))
    defines(f"ds_{'write' if stem == 'wrxchg' else stem}_src2_{type}")(partial(atomic_from_lds, kind))


def _define_sized(size: int, suffix: str) -> None:
    bits = 8 * size
    for form, stride in (("2", size), ("2st64", 64 * size)):
        defines(f"ds_read{form}_b{bits}")(partial(read_two, size, stride))
        defines(f"ds_write{form}_b{bits}")(partial(write_two, size, stride))
        defines(f"ds_wrxchg{form}_rtn_b{bits}")(partial(exchange_two, size, stride))
    for stem in ("add", "sub", "inc", "dec", "and", "or", "xor"):
        _define_atomic(stem, f"{'b' if stem in ('and', 'or', 'xor') else 'u'}{bits}", ATOMICS[stem + suffix])
    for stem in ("min", "max"):
        _define_atomic(stem, f"i{bits}", ATOMICS[f"s{stem}{suffix}"])
        _define_atomic(stem, f"u{bits}", ATOMICS[f"u{stem}{suffix}"])
        _define_atomic(stem, f"f{bits}", ATOMICS[f"{stem}_f64" if suffix else f"f{stem}"])
    _define_atomic("add", f"f{bits}", ATOMICS[f"add_f{bits}"])
    _define_atomic("wrxchg", f"b{bits}", ATOMICS[f"swap{suffix}"])
    _define_atomic("rsub", f"u{bits}", fixed(size, lambda old, data: data - old))
    _define_atomic("mskor", f"b{bits}", fixed(size, lambda old, mask, data: old & ~mask | data))
    for type, kind in ((f"b{bits}", ATOMICS[f"cmpswap{suffix}"]), (f"f{bits}", ATOMICS[f"fcmpswap{suffix}"])):
        _define_atomic("cmpstore", type, kind)
        defines(f"ds_cmpst_{type}", f"ds_cmpst_rtn_{type}")(partial(atomic, kind, roles=("data1", "data")))


_WIDE = {"b32": "dword", "b64": "dwordx2", "b96": "dwordx3", "b128": "dwordx4"}
_READS = _WIDE | {"u8": "ubyte", "i8": "sbyte", "u16": "ushort", "i16": "sshort"}
for _half in ("d16", "d16_hi"):
    for _name, _flat_name in (("u8", "ubyte"), ("i8", "sbyte"), ("u16", "short")):
        _READS[f"{_name}_{_half}"] = f"{_flat_name}_{_half}"
_WRITES = _WIDE | {"b8": "byte", "b16": "short", "b8_d16_hi": "byte_d16_hi", "b16_d16_hi": "short_d16_hi"}
for _name, _flat_name in _READS.items():
    defines(f"ds_read_{_name}")(partial(read, LOADS[_flat_name]))
for _name, _flat_name in _WRITES.items():
    defines(f"ds_write_{_name}")(partial(write, STORES[_flat_name]))
_define_sized(4, "")
_define_sized(8, "_x2")
_define_atomic("cond_sub", "u32", ATOMICS["cond_sub_u32"])
_define_atomic("sub_clamp", "u32", ATOMICS["csub"])
_define_atomic("pk_add", "f16", ATOMICS["pk_add_f16"])
_define_atomic("pk_add", "bf16", ATOMICS["pk_add_bf16"])
_define_atomic("wrap", "b32", fixed(4, lambda old, less, more: select(old >= less, old - less, old + more)))
defines("ds_atomic_barrier_arrive_rtn_b64")(partial(atomic, fixed(8, arrive)))
defines("ds_append")(partial(count_lanes, ATOMICS["add"]))
defines("ds_consume")(partial(count_lanes, ATOMICS["sub"]))
