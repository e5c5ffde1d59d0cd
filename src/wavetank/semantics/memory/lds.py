"""LDS instructions. All go through `_access`, which adds gfx8's rules for alignment and for M0."""

from collections.abc import Sequence

from wavetank.findings import UnsupportedError
from wavetank.isa.instruction import M0
from wavetank.lanes import I32, U32, U64, Value, constant, count_ones, join, select, split, trailing_zeros
from wavetank.rules.memory import MEMORY_LDS_M0, MEMORY_LDS_MISALIGNED
from wavetank.semantics.access import Space, access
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
from wavetank.semantics.memory.data import HIGH, LOW, Data, to_store, write_loaded, write_old
from wavetank.semantics.registry import defines, family
from wavetank.semantics.wave import Fault

_PENDING_BITS = 29  # of a barrier in LDS. The chip can be configured otherwise; Triton assumes this.

_M0_UNSET = Fault(
    MEMORY_LDS_M0, "M0 has not been set", "set M0 first: to -1 as a limit, or to the LDS address"
)
_M0_SMALL = Fault(
    MEMORY_LDS_M0, "the LDS access is beyond the {detail:,} bytes that M0 allows", "set M0 to -1"
)


def read_m0(x: Execution) -> Value:
    wave = x.wave
    m0 = wave.scalar(M0)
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
    address += offset
    alignment = 1 << (size - 1).bit_length()
    limit = read_m0(x).field(0, 17)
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


@family(
    ds_read_b32=Data(4),
    ds_read_b64=Data(8),
    ds_read_b96=Data(12),
    ds_read_b128=Data(16),
    ds_read_u8=Data(1),
    ds_read_i8=Data(1, signed=True),
    ds_read_u16=Data(2),
    ds_read_i16=Data(2, signed=True),
    ds_read_u8_d16=Data(1, half=LOW),
    ds_read_i8_d16=Data(1, signed=True, half=LOW),
    ds_read_u16_d16=Data(2, half=LOW),
    ds_read_u8_d16_hi=Data(1, half=HIGH),
    ds_read_i8_d16_hi=Data(1, signed=True, half=HIGH),
    ds_read_u16_d16_hi=Data(2, half=HIGH),
)
def read(data: Data, x: Execution) -> None:
    write_loaded(x, data, _access(x, data.size, x.field("offset")))


@family(
    ds_write_b32=Data(4),
    ds_write_b64=Data(8),
    ds_write_b96=Data(12),
    ds_write_b128=Data(16),
    ds_write_b8=Data(1),
    ds_write_b16=Data(2),
    ds_write_b8_d16_hi=Data(1, half=HIGH),
    ds_write_b16_d16_hi=Data(2, half=HIGH),
)
def write(data: Data, x: Execution) -> None:
    _access(x, data.size, x.field("offset"), to_store(x, data))


def _two_offsets(x: Execution, stride: int) -> tuple[int, int]:
    """In bytes, for the forms that make two accesses. Their offsets count in units of `stride` bytes."""
    return x.field("offset0") * stride, x.field("offset1") * stride


@family(ds_read2_b32=(4, 4), ds_read2_b64=(8, 8), ds_read2st64_b32=(4, 64 * 4), ds_read2st64_b64=(8, 64 * 8))
def read_two(size: int, stride: int, x: Execution) -> None:
    first, second = _two_offsets(x, stride)
    if second == first + size and x.target.has("unaligned-ds-access"):
        x.write_dwords("vdst", _access(x, 2 * size, first))
    else:
        x.write_dwords("vdst", _access(x, size, first) + _access(x, size, second))


@family(
    ds_write2_b32=(4, 4), ds_write2_b64=(8, 8), ds_write2st64_b32=(4, 64 * 4), ds_write2st64_b64=(8, 64 * 8)
)
def write_two(size: int, stride: int, x: Execution) -> None:
    """With equal offsets there is one access, which uses the first data."""
    first, second = _two_offsets(x, stride)
    _access(x, size, first, x.dwords("data"))
    if second != first:
        _access(x, size, second, x.dwords("data1"))


@family(
    ds_wrxchg2_rtn_b32=(4, 4),
    ds_wrxchg2_rtn_b64=(8, 8),
    ds_wrxchg2st64_rtn_b32=(4, 64 * 4),
    ds_wrxchg2st64_rtn_b64=(8, 64 * 8),
)
def exchange_two(size: int, stride: int, x: Execution) -> None:
    first, second = _two_offsets(x, stride)
    old = _access(x, size, first, x.dwords("data"), atomics.swap)
    other = old if second == first else _access(x, size, second, x.dwords("data1"), atomics.swap)
    write_old(x, old + other)


@family(
    ds_add_u32=integer(32, atomics.add),
    ds_add_rtn_u32=integer(32, atomics.add),
    ds_sub_u32=integer(32, atomics.subtract),
    ds_sub_rtn_u32=integer(32, atomics.subtract),
    ds_rsub_u32=integer(32, atomics.subtract_reversed),
    ds_rsub_rtn_u32=integer(32, atomics.subtract_reversed),
    ds_inc_u32=integer(32, atomics.increment),
    ds_inc_rtn_u32=integer(32, atomics.increment),
    ds_dec_u32=integer(32, atomics.decrement),
    ds_dec_rtn_u32=integer(32, atomics.decrement),
    ds_min_i32=integer(32, atomics.signed_min),
    ds_min_rtn_i32=integer(32, atomics.signed_min),
    ds_max_i32=integer(32, atomics.signed_max),
    ds_max_rtn_i32=integer(32, atomics.signed_max),
    ds_min_u32=integer(32, atomics.unsigned_min),
    ds_min_rtn_u32=integer(32, atomics.unsigned_min),
    ds_max_u32=integer(32, atomics.unsigned_max),
    ds_max_rtn_u32=integer(32, atomics.unsigned_max),
    ds_and_b32=integer(32, atomics.bit_and),
    ds_and_rtn_b32=integer(32, atomics.bit_and),
    ds_or_b32=integer(32, atomics.bit_or),
    ds_or_rtn_b32=integer(32, atomics.bit_or),
    ds_xor_b32=integer(32, atomics.bit_xor),
    ds_xor_rtn_b32=integer(32, atomics.bit_xor),
    ds_mskor_b32=integer(32, atomics.mask_or),
    ds_mskor_rtn_b32=integer(32, atomics.mask_or),
    ds_wrxchg_rtn_b32=integer(32, atomics.swap),
    ds_cmpstore_b32=integer(32, atomics.compare_swap),
    ds_cmpstore_rtn_b32=integer(32, atomics.compare_swap),
    ds_cond_sub_u32=integer(32, atomics.subtract_if_enough),
    ds_cond_sub_rtn_u32=integer(32, atomics.subtract_if_enough),
    ds_sub_clamp_u32=integer(32, atomics.subtract_clamped),
    ds_sub_clamp_rtn_u32=integer(32, atomics.subtract_clamped),
    ds_wrap_rtn_b32=integer(32, atomics.subtract_or_add),
    ds_add_f32=float_add(SINGLE),
    ds_add_rtn_f32=float_add(SINGLE),
    ds_min_f32=float_min(SINGLE),
    ds_min_rtn_f32=float_min(SINGLE),
    ds_max_f32=float_max(SINGLE),
    ds_max_rtn_f32=float_max(SINGLE),
    ds_cmpstore_f32=float_compare_swap(SINGLE),
    ds_cmpstore_rtn_f32=float_compare_swap(SINGLE),
    ds_add_u64=integer(64, atomics.add),
    ds_add_rtn_u64=integer(64, atomics.add),
    ds_sub_u64=integer(64, atomics.subtract),
    ds_sub_rtn_u64=integer(64, atomics.subtract),
    ds_rsub_u64=integer(64, atomics.subtract_reversed),
    ds_rsub_rtn_u64=integer(64, atomics.subtract_reversed),
    ds_inc_u64=integer(64, atomics.increment),
    ds_inc_rtn_u64=integer(64, atomics.increment),
    ds_dec_u64=integer(64, atomics.decrement),
    ds_dec_rtn_u64=integer(64, atomics.decrement),
    ds_min_i64=integer(64, atomics.signed_min),
    ds_min_rtn_i64=integer(64, atomics.signed_min),
    ds_max_i64=integer(64, atomics.signed_max),
    ds_max_rtn_i64=integer(64, atomics.signed_max),
    ds_min_u64=integer(64, atomics.unsigned_min),
    ds_min_rtn_u64=integer(64, atomics.unsigned_min),
    ds_max_u64=integer(64, atomics.unsigned_max),
    ds_max_rtn_u64=integer(64, atomics.unsigned_max),
    ds_and_b64=integer(64, atomics.bit_and),
    ds_and_rtn_b64=integer(64, atomics.bit_and),
    ds_or_b64=integer(64, atomics.bit_or),
    ds_or_rtn_b64=integer(64, atomics.bit_or),
    ds_xor_b64=integer(64, atomics.bit_xor),
    ds_xor_rtn_b64=integer(64, atomics.bit_xor),
    ds_mskor_b64=integer(64, atomics.mask_or),
    ds_mskor_rtn_b64=integer(64, atomics.mask_or),
    ds_wrxchg_rtn_b64=integer(64, atomics.swap),
    ds_cmpstore_b64=integer(64, atomics.compare_swap),
    ds_cmpstore_rtn_b64=integer(64, atomics.compare_swap),
    ds_add_f64=float_add(DOUBLE),
    ds_add_rtn_f64=float_add(DOUBLE),
    ds_min_f64=float_min(DOUBLE),
    ds_min_rtn_f64=float_min(DOUBLE),
    ds_max_f64=float_max(DOUBLE),
    ds_max_rtn_f64=float_max(DOUBLE),
    ds_cmpstore_f64=float_compare_swap(DOUBLE),
    ds_cmpstore_rtn_f64=float_compare_swap(DOUBLE),
    ds_pk_add_f16=float_add(HALF),
    ds_pk_add_rtn_f16=float_add(HALF),
    ds_pk_add_bf16=float_add(BFLOAT),
    ds_pk_add_rtn_bf16=float_add(BFLOAT),
)
def atomic(kind: Atomic, x: Execution, roles: Sequence[str] = ("data", "data1")) -> None:
    data = [value for role in roles if role in x.operands for value in x.dwords(role)]
    write_old(x, _access(x, kind.size, x.field("offset"), data, kind.update(x, Space.LDS)))


@family(
    ds_cmpst_b32=integer(32, atomics.compare_swap),
    ds_cmpst_rtn_b32=integer(32, atomics.compare_swap),
    ds_cmpst_f32=float_compare_swap(SINGLE),
    ds_cmpst_rtn_f32=float_compare_swap(SINGLE),
    ds_cmpst_b64=integer(64, atomics.compare_swap),
    ds_cmpst_rtn_b64=integer(64, atomics.compare_swap),
    ds_cmpst_f64=float_compare_swap(DOUBLE),
    ds_cmpst_rtn_f64=float_compare_swap(DOUBLE),
)
def compare_store(kind: Atomic, x: Execution) -> None:
    """Before gfx11 the value to compare with comes first."""
    atomic(kind, x, roles=("data1", "data"))


@family(
    ds_add_src2_u32=integer(32, atomics.add),
    ds_sub_src2_u32=integer(32, atomics.subtract),
    ds_rsub_src2_u32=integer(32, atomics.subtract_reversed),
    ds_inc_src2_u32=integer(32, atomics.increment),
    ds_dec_src2_u32=integer(32, atomics.decrement),
    ds_min_src2_i32=integer(32, atomics.signed_min),
    ds_max_src2_i32=integer(32, atomics.signed_max),
    ds_min_src2_u32=integer(32, atomics.unsigned_min),
    ds_max_src2_u32=integer(32, atomics.unsigned_max),
    ds_and_src2_b32=integer(32, atomics.bit_and),
    ds_or_src2_b32=integer(32, atomics.bit_or),
    ds_xor_src2_b32=integer(32, atomics.bit_xor),
    ds_write_src2_b32=integer(32, atomics.swap),
    ds_add_src2_f32=float_add(SINGLE),
    ds_min_src2_f32=float_min(SINGLE),
    ds_max_src2_f32=float_max(SINGLE),
    ds_add_src2_u64=integer(64, atomics.add),
    ds_sub_src2_u64=integer(64, atomics.subtract),
    ds_rsub_src2_u64=integer(64, atomics.subtract_reversed),
    ds_inc_src2_u64=integer(64, atomics.increment),
    ds_dec_src2_u64=integer(64, atomics.decrement),
    ds_min_src2_i64=integer(64, atomics.signed_min),
    ds_max_src2_i64=integer(64, atomics.signed_max),
    ds_min_src2_u64=integer(64, atomics.unsigned_min),
    ds_max_src2_u64=integer(64, atomics.unsigned_max),
    ds_and_src2_b64=integer(64, atomics.bit_and),
    ds_or_src2_b64=integer(64, atomics.bit_or),
    ds_xor_src2_b64=integer(64, atomics.bit_xor),
    ds_write_src2_b64=integer(64, atomics.swap),
    ds_min_src2_f64=float_min(DOUBLE),
    ds_max_src2_f64=float_max(DOUBLE),
)
def atomic_from_lds(kind: Atomic, x: Execution) -> None:
    """The data is some dwords away in LDS. The offset says how many, or that the address's top bits do."""
    address = x.read("addr", U32)
    offset = constant(x.field("offset"), I32)
    distance = offset.field(0, 15)
    if x.field("offset") >> 15:
        distance = address.view(I32) >> 17
        address = address.field(0, 17)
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


@family(ds_append=atomics.add, ds_consume=atomics.subtract)
def count_lanes(update: Update, x: Execution) -> None:
    """One lane makes the update, and all get its result."""
    wave = x.wave
    active = wave.exec
    offset = x.field("offset") if x.target.has("gfx12-insts") else _from_m0(x)
    count = count_ones(active).to(U32)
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


@defines("ds_atomic_barrier_arrive_rtn_b64")
def arrive_and_return(x: Execution) -> None:
    atomic(integer(64, arrive), x)
