"""Flat, global and scratch instructions."""

from collections.abc import Sequence
from functools import partial

from wavetank.isa.instruction import M0, Kind
from wavetank.lanes import I32, U32, U64, Value, constant, select, split
from wavetank.rules.memory import MEMORY_INSTRUCTION_MISUSED
from wavetank.semantics.access import Fence, Space, access
from wavetank.semantics.allocation import too_few_registers
from wavetank.semantics.execution import Execution
from wavetank.semantics.memory import apertures
from wavetank.semantics.memory.atomics import ATOMICS, Atomic, Update
from wavetank.semantics.memory.data import LOADS, STORES, Data, order, to_store, write_loaded, write_old
from wavetank.semantics.registry import defines
from wavetank.semantics.wave import Fault

SPACES = {"flat": Space.FLAT, "global": Space.GLOBAL, "scratch": Space.PRIVATE}
_BLOCK = 32  # registers


class Place:
    """Where an instruction's lanes point: a uniform base, and what each lane adds to it."""

    def __init__(self, x: Execution, space: Space, size: int) -> None:
        self.x, self.space, self.size = x, space, size
        self.base, self.lanes = self._private() if space is Space.PRIVATE else self._global()
        if space is Space.PRIVATE:
            apertures.check_flat_scratch(x)
            return
        if space is Space.FLAT:
            if x.target.has("flat-gvs-mode"):  # earlier chips choose the aperture before adding the offset
                self.base, self.lanes = constant(0, U64), self.base + self.lanes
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


def load(space: Space, data: Data, x: Execution) -> None:
    write_loaded(x, data, Place(x, space, data.size).access())


def store(space: Space, data: Data, x: Execution) -> None:
    Place(x, space, data.size).access(to_store(x, data))


def atomic(space: Space, kind: Atomic, x: Execution) -> None:
    place, data = Place(x, space, kind.size), x.dwords("data")
    update, lds_update = kind.update(x, Space.GLOBAL), kind.update(x, Space.LDS)
    if space is not Space.FLAT or update == lds_update:
        write_old(x, place.access(data, update))
        return
    in_lds = apertures.in_lds(place.lanes)
    shared = x.mask_of(in_lds)
    olds = place.access(data, lds_update, shared), place.access(data, update, x.wave.exec ^ shared)
    write_old(x, [select(in_lds, *pair) for pair in zip(*olds, strict=True)])


def load_monitored(space: Space, size: int, x: Execution) -> None:
    """A sleep never outlasts the monitor, since sleeps only yield."""
    place = Place(x, space, size)
    if x.wave.strict:
        fault = Fault(
            MEMORY_INSTRUCTION_MISUSED,
            "a monitored load is not aligned",
            f"align the address to {size} bytes",
        )
        x.wave.fail(fault, x.mask_of(split(place.base + place.lanes.to(U64))[0] & size - 1 != 0) != 0)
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


def load_multicast(size: int, x: Execution) -> None:
    check_multicast(x, x.wave.scalar(M0) & 0xFFFF)
    load(Space.GLOBAL, Data(size), x)


def block(space: Space, role: str, x: Execution) -> None:
    """M0 says which of the 32 registers take part, and only those need exist."""
    wave, place, first = x.wave, Place(x, space, 4 * _BLOCK), x.register(role)
    chosen, count = wave.scalar(M0), min(max(wave.kernel.vgprs - first, 0), _BLOCK)
    if wave.strict:
        for n in range(count, _BLOCK):
            wave.fail(too_few_registers(False, first + n, wave.kernel.vgprs), chosen.bit(n))
    for n in range(_BLOCK if role == "data" else count):
        if chosen.bit(n).known == 0:
            continue
        held, mask = wave.vector(first + n if n < count else 0), select(chosen.bit(n), wave.exec, 0)
        data = [held] * (role == "data")
        for value in access(wave, space, 4, place.lanes, base=place.base + 4 * n, mask=mask, data=data):
            x.later(partial(wave.set_vector, first + n, select(chosen.bit(n), value, held)))


for _prefix, _space in SPACES.items():
    for _name, _data in LOADS.items():
        defines(f"{_prefix}_load_{_name}")(partial(load, _space, _data))
    for _name, _data in STORES.items():
        defines(f"{_prefix}_store_{_name}")(partial(store, _space, _data))
    if _space is not Space.FLAT:
        defines(f"{_prefix}_load_block")(partial(block, _space, "vdst"))
        defines(f"{_prefix}_store_block")(partial(block, _space, "data"))
    if _space is not Space.PRIVATE:
        for _name, _atomic in ATOMICS.items():
            defines(f"{_prefix}_atomic_{_name}")(partial(atomic, _space, _atomic))
        for _size in (4, 8, 16):
            defines(f"{_prefix}_load_monitor_b{8 * _size}")(partial(load_monitored, _space, _size))
for _size in (4, 8, 16):
    defines(f"cluster_load_b{8 * _size}")(partial(load_multicast, _size))
defines("global_load_dword_addtid")(partial(load, Space.GLOBAL, Data(4)))
defines("global_store_dword_addtid")(partial(store, Space.GLOBAL, Data(4)))
