"""Flat, global and scratch instructions.

The three differ in the `Space` that they reach and in how they form an address, which `Place` works out.
"""

from collections.abc import Sequence
from functools import partial

from wavetank.isa.instruction import M0, Kind
from wavetank.lanes import I32, U32, U64, Value, constant, select, split
from wavetank.rules.memory import MEMORY_INSTRUCTION_MISUSED
from wavetank.semantics.access import Fence, Space, access
from wavetank.semantics.allocation import too_few_registers
from wavetank.semantics.execution import Execution
from wavetank.semantics.floats.formats import BFLOAT, DOUBLE, HALF, SINGLE
from wavetank.semantics.memory import apertures, atomics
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
from wavetank.semantics.registry import family
from wavetank.semantics.wave import Fault

_BLOCK = 32  # registers


class Place:
    """Where an instruction's lanes point: a uniform base, and what each lane adds to it."""

    def __init__(self, x: Execution, space: Space, size: int) -> None:
        self.x = x
        self.space = space
        self.size = size
        self.base, self.lanes = self._private() if space is Space.PRIVATE else self._global()
        if space is Space.PRIVATE:
            apertures.check_flat_scratch(x)
            return
        if space is Space.FLAT:
            if x.target.has("flat-gvs-mode"):  # earlier chips choose the aperture before adding the offset
                self.lanes = self.base + self.lanes
                self.base = constant(0, U64)
            apertures.check_flat(
                x, self.lanes, wide_atomic=size == 8 and "atomic" in x.instruction.opcode.traits
            )
        order(x)

    @property
    def _scale(self) -> int:
        return self.size if self.x.field("scale_offset") else 1

    def _optional(self, role: str) -> Value:
        return self.x.read(role, U32) if role in self.x.operands else constant(0, U32)

    def _private(self) -> tuple[Value, Value]:
        return self._optional("saddr") + self.x.field("offset"), self._optional("addr") * self._scale

    def _global(self) -> tuple[Value, Value]:
        x = self.x
        has_base = "saddr" in x.operands and x.operands["saddr"].kind is not Kind.NULL
        base = (x.read("saddr", U64) if has_base else constant(0, U64)) + x.field("offset")
        if "addr" not in x.operands:
            return base, x.wave.lane_id * 4
        if x.operands["addr"].dwords == 2:
            return base, x.read("addr", U64)
        if x.target.has("gfx1250-insts"):  # the lane's offset is signed
            return base, x.read("addr", I32).to(U64) * self._scale
        return base, x.read("addr", U32)

    def access(
        self, data: Sequence[Value] = (), update: Update | None = None, mask: Value | None = None
    ) -> list[Value]:
        wave = self.x.wave
        return access(
            wave, self.space, self.size, self.lanes, base=self.base, mask=mask, data=data, update=update
        )


@family(
    Space.FLAT,
    flat_load_dword=Data(4),
    flat_load_dwordx2=Data(8),
    flat_load_dwordx3=Data(12),
    flat_load_dwordx4=Data(16),
    flat_load_ubyte=Data(1),
    flat_load_sbyte=Data(1, signed=True),
    flat_load_ushort=Data(2),
    flat_load_sshort=Data(2, signed=True),
    flat_load_ubyte_d16=Data(1, half=LOW),
    flat_load_sbyte_d16=Data(1, signed=True, half=LOW),
    flat_load_short_d16=Data(2, half=LOW),
    flat_load_ubyte_d16_hi=Data(1, half=HIGH),
    flat_load_sbyte_d16_hi=Data(1, signed=True, half=HIGH),
    flat_load_short_d16_hi=Data(2, half=HIGH),
)
@family(
    Space.GLOBAL,
    global_load_dword=Data(4),
    global_load_dwordx2=Data(8),
    global_load_dwordx3=Data(12),
    global_load_dwordx4=Data(16),
    global_load_ubyte=Data(1),
    global_load_sbyte=Data(1, signed=True),
    global_load_ushort=Data(2),
    global_load_sshort=Data(2, signed=True),
    global_load_ubyte_d16=Data(1, half=LOW),
    global_load_sbyte_d16=Data(1, signed=True, half=LOW),
    global_load_short_d16=Data(2, half=LOW),
    global_load_ubyte_d16_hi=Data(1, half=HIGH),
    global_load_sbyte_d16_hi=Data(1, signed=True, half=HIGH),
    global_load_short_d16_hi=Data(2, half=HIGH),
    global_load_dword_addtid=Data(4),
)
@family(
    Space.PRIVATE,
    scratch_load_dword=Data(4),
    scratch_load_dwordx2=Data(8),
    scratch_load_dwordx3=Data(12),
    scratch_load_dwordx4=Data(16),
    scratch_load_ubyte=Data(1),
    scratch_load_sbyte=Data(1, signed=True),
    scratch_load_ushort=Data(2),
    scratch_load_sshort=Data(2, signed=True),
    scratch_load_ubyte_d16=Data(1, half=LOW),
    scratch_load_sbyte_d16=Data(1, signed=True, half=LOW),
    scratch_load_short_d16=Data(2, half=LOW),
    scratch_load_ubyte_d16_hi=Data(1, half=HIGH),
    scratch_load_sbyte_d16_hi=Data(1, signed=True, half=HIGH),
    scratch_load_short_d16_hi=Data(2, half=HIGH),
)
def load(space: Space, data: Data, x: Execution) -> None:
    write_loaded(x, data, Place(x, space, data.size).access())


@family(
    Space.FLAT,
    flat_store_dword=Data(4),
    flat_store_dwordx2=Data(8),
    flat_store_dwordx3=Data(12),
    flat_store_dwordx4=Data(16),
    flat_store_byte=Data(1),
    flat_store_short=Data(2),
    flat_store_byte_d16_hi=Data(1, half=HIGH),
    flat_store_short_d16_hi=Data(2, half=HIGH),
)
@family(
    Space.GLOBAL,
    global_store_dword=Data(4),
    global_store_dwordx2=Data(8),
    global_store_dwordx3=Data(12),
    global_store_dwordx4=Data(16),
    global_store_byte=Data(1),
    global_store_short=Data(2),
    global_store_byte_d16_hi=Data(1, half=HIGH),
    global_store_short_d16_hi=Data(2, half=HIGH),
    global_store_dword_addtid=Data(4),
)
@family(
    Space.PRIVATE,
    scratch_store_dword=Data(4),
    scratch_store_dwordx2=Data(8),
    scratch_store_dwordx3=Data(12),
    scratch_store_dwordx4=Data(16),
    scratch_store_byte=Data(1),
    scratch_store_short=Data(2),
    scratch_store_byte_d16_hi=Data(1, half=HIGH),
    scratch_store_short_d16_hi=Data(2, half=HIGH),
)
def store(space: Space, data: Data, x: Execution) -> None:
    Place(x, space, data.size).access(to_store(x, data))


@family(
    Space.FLAT,
    flat_atomic_swap=integer(32, atomics.swap),
    flat_atomic_cmpswap=integer(32, atomics.compare_swap),
    flat_atomic_add=integer(32, atomics.add),
    flat_atomic_sub=integer(32, atomics.subtract),
    flat_atomic_smin=integer(32, atomics.signed_min),
    flat_atomic_smax=integer(32, atomics.signed_max),
    flat_atomic_umin=integer(32, atomics.unsigned_min),
    flat_atomic_umax=integer(32, atomics.unsigned_max),
    flat_atomic_and=integer(32, atomics.bit_and),
    flat_atomic_or=integer(32, atomics.bit_or),
    flat_atomic_xor=integer(32, atomics.bit_xor),
    flat_atomic_inc=integer(32, atomics.increment),
    flat_atomic_dec=integer(32, atomics.decrement),
    flat_atomic_swap_x2=integer(64, atomics.swap),
    flat_atomic_cmpswap_x2=integer(64, atomics.compare_swap),
    flat_atomic_add_x2=integer(64, atomics.add),
    flat_atomic_sub_x2=integer(64, atomics.subtract),
    flat_atomic_smin_x2=integer(64, atomics.signed_min),
    flat_atomic_smax_x2=integer(64, atomics.signed_max),
    flat_atomic_umin_x2=integer(64, atomics.unsigned_min),
    flat_atomic_umax_x2=integer(64, atomics.unsigned_max),
    flat_atomic_and_x2=integer(64, atomics.bit_and),
    flat_atomic_or_x2=integer(64, atomics.bit_or),
    flat_atomic_xor_x2=integer(64, atomics.bit_xor),
    flat_atomic_inc_x2=integer(64, atomics.increment),
    flat_atomic_dec_x2=integer(64, atomics.decrement),
    flat_atomic_csub_u32=integer(32, atomics.subtract_clamped),
    flat_atomic_cond_sub_u32=integer(32, atomics.subtract_if_enough),
    flat_atomic_add_f32=float_add(SINGLE),
    flat_atomic_add_f64=float_add(DOUBLE),
    flat_atomic_pk_add_f16=float_add(HALF),
    flat_atomic_pk_add_bf16=float_add(BFLOAT),
    flat_atomic_fmin=float_min(SINGLE),
    flat_atomic_fmax=float_max(SINGLE),
    flat_atomic_min_f64=float_min(DOUBLE),
    flat_atomic_max_f64=float_max(DOUBLE),
    flat_atomic_fcmpswap=float_compare_swap(SINGLE),
    flat_atomic_fcmpswap_x2=float_compare_swap(DOUBLE),
)
@family(
    Space.GLOBAL,
    global_atomic_swap=integer(32, atomics.swap),
    global_atomic_cmpswap=integer(32, atomics.compare_swap),
    global_atomic_add=integer(32, atomics.add),
    global_atomic_sub=integer(32, atomics.subtract),
    global_atomic_smin=integer(32, atomics.signed_min),
    global_atomic_smax=integer(32, atomics.signed_max),
    global_atomic_umin=integer(32, atomics.unsigned_min),
    global_atomic_umax=integer(32, atomics.unsigned_max),
    global_atomic_and=integer(32, atomics.bit_and),
    global_atomic_or=integer(32, atomics.bit_or),
    global_atomic_xor=integer(32, atomics.bit_xor),
    global_atomic_inc=integer(32, atomics.increment),
    global_atomic_dec=integer(32, atomics.decrement),
    global_atomic_swap_x2=integer(64, atomics.swap),
    global_atomic_cmpswap_x2=integer(64, atomics.compare_swap),
    global_atomic_add_x2=integer(64, atomics.add),
    global_atomic_sub_x2=integer(64, atomics.subtract),
    global_atomic_smin_x2=integer(64, atomics.signed_min),
    global_atomic_smax_x2=integer(64, atomics.signed_max),
    global_atomic_umin_x2=integer(64, atomics.unsigned_min),
    global_atomic_umax_x2=integer(64, atomics.unsigned_max),
    global_atomic_and_x2=integer(64, atomics.bit_and),
    global_atomic_or_x2=integer(64, atomics.bit_or),
    global_atomic_xor_x2=integer(64, atomics.bit_xor),
    global_atomic_inc_x2=integer(64, atomics.increment),
    global_atomic_dec_x2=integer(64, atomics.decrement),
    global_atomic_csub=integer(32, atomics.subtract_clamped),
    global_atomic_cond_sub_u32=integer(32, atomics.subtract_if_enough),
    global_atomic_ordered_add_b64=integer(64, atomics.ordered_add),
    global_atomic_add_f32=float_add(SINGLE),
    global_atomic_add_f64=float_add(DOUBLE),
    global_atomic_pk_add_f16=float_add(HALF),
    global_atomic_pk_add_bf16=float_add(BFLOAT),
    global_atomic_fmin=float_min(SINGLE),
    global_atomic_fmax=float_max(SINGLE),
    global_atomic_min_f64=float_min(DOUBLE),
    global_atomic_max_f64=float_max(DOUBLE),
    global_atomic_fcmpswap=float_compare_swap(SINGLE),
    global_atomic_fcmpswap_x2=float_compare_swap(DOUBLE),
)
def atomic(space: Space, kind: Atomic, x: Execution) -> None:
    place = Place(x, space, kind.size)
    data = x.dwords("data")
    update = kind.update(x, Space.GLOBAL)
    lds_update = kind.update(x, Space.LDS)
    if space is not Space.FLAT or update == lds_update:
        write_old(x, place.access(data, update))
        return
    # Floats can follow other rules in LDS, so the lanes that point there make an access of their own.
    in_lds = apertures.in_lds(place.lanes)
    shared = x.mask_of(in_lds)
    from_lds = place.access(data, lds_update, shared)
    from_memory = place.access(data, update, x.wave.exec ^ shared)
    write_old(x, [select(in_lds, *pair) for pair in zip(from_lds, from_memory, strict=True)])


@family(Space.FLAT, flat_load_monitor_b32=4, flat_load_monitor_b64=8, flat_load_monitor_b128=16)
@family(Space.GLOBAL, global_load_monitor_b32=4, global_load_monitor_b64=8, global_load_monitor_b128=16)
def load_monitored(space: Space, size: int, x: Execution) -> None:
    """A sleep never outlasts the monitor, since sleeps only yield."""
    place = Place(x, space, size)
    if x.wave.strict:
        fault = Fault(
            MEMORY_INSTRUCTION_MISUSED,
            "a monitored load is not aligned",
            f"align the address to {size} bytes",
        )
        low, _ = split(place.base + place.lanes.to(U64))
        x.wave.fail(fault, x.mask_of(low & size - 1 != 0) != 0)
    x.wave.call(Fence(polls=True))
    x.write_dwords("vdst", place.access())


def check_multicast(x: Execution, groups: Value) -> None:
    """A multicast only merges the requests of the workgroups that make one, so each is a plain load."""
    wave = x.wave
    if wave.strict:
        left_out = (groups != 0) & (wave.state("group.cluster_id") != 0)
        left_out &= ~groups.bit(wave.state("group.in_cluster"))
        message = "the multicast mask {detail:#x} leaves out the workgroup that asks for the data"
        wave.fail(
            Fault(MEMORY_INSTRUCTION_MISUSED, message, "set the workgroup's own bit, or pass a mask of 0"),
            left_out,
            groups,
        )


@family(cluster_load_b32=4, cluster_load_b64=8, cluster_load_b128=16)
def load_multicast(size: int, x: Execution) -> None:
    check_multicast(x, x.wave.scalar(M0) & 0xFFFF)
    load(Space.GLOBAL, Data(size), x)


@family(Space.GLOBAL, global_load_block="vdst", global_store_block="data")
@family(Space.PRIVATE, scratch_load_block="vdst", scratch_store_block="data")
def block(space: Space, role: str, x: Execution) -> None:
    """M0 says which of the 32 registers take part, and only those need exist."""
    stores = role == "data"
    wave = x.wave
    place = Place(x, space, 4 * _BLOCK)
    first = x.register(role)
    chosen = wave.scalar(M0)
    count = min(max(wave.kernel.vgprs - first, 0), _BLOCK)
    if wave.strict:
        for n in range(count, _BLOCK):
            wave.fail(too_few_registers(False, first + n, wave.kernel.vgprs), chosen.bit(n))
    for n in range(_BLOCK if stores else count):
        if chosen.bit(n).known == 0:
            continue
        held = wave.vector(first + n if n < count else 0)
        mask = select(chosen.bit(n), wave.exec, 0)
        data = [held] if stores else []
        for value in access(wave, space, 4, place.lanes, base=place.base + 4 * n, mask=mask, data=data):
            x.later(partial(wave.set_vector, first + n, select(chosen.bit(n), value, held)))
