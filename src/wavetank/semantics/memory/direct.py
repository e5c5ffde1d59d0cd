"""Transfers between memory and LDS that pass through no register. Asynchronous ones finish at once."""

from functools import partial

from wavetank.isa.instruction import M0
from wavetank.lanes import U32, Value, select
from wavetank.semantics.access import Space, access, lds_on_chip
from wavetank.semantics.execution import Execution
from wavetank.semantics.memory.data import LOADS, Data, extended
from wavetank.semantics.memory.flat import Place, check_multicast
from wavetank.semantics.memory.lds import read_m0
from wavetank.semantics.registry import defines


def _on_chip(x: Execution, address: Value, size: int) -> Value:
    """Compilers turn a load off by aiming it past all the LDS that the chip has. That is no overrun."""
    return address <= lds_on_chip(x.target) - size


class Slots:
    """Each lane has 4 or 16 bytes of LDS, from M0 plus the instruction's offset."""

    def __init__(self, x: Execution) -> None:
        self._wave = x.wave
        start = read_m0(x).field(0, 18 if x.target.has("gfx950-insts") else 16)
        self.mask = select(_on_chip(x, start, 4), x.wave.exec, 0)
        self._base = (start & ~3) + x.field("offset")

    def fill(self, data: Data, values: list[Value]) -> None:
        wave, values = self._wave, [extended(value, data) for value in values]
        places = wave.lane_id * (4 if len(values) == 1 else 16)
        access(wave, Space.LDS, 4 * len(values), places, base=self._base, mask=self.mask, data=values)

    def read(self) -> list[Value]:
        return access(self._wave, Space.LDS, 4, self._wave.lane_id * 4, base=self._base, mask=self.mask)


def load(space: Space, data: Data, x: Execution) -> None:
    slots = Slots(x)
    slots.fill(data, Place(x, space, data.size).access(mask=slots.mask))


def load_async(size: int, x: Execution) -> None:
    places = x.read("lds_addr", U32) + x.field("offset")
    mask = x.mask_of(_on_chip(x, places, 1))
    values = Place(x, Space.GLOBAL, size).access(mask=mask)
    access(x.wave, Space.LDS, size, places, mask=mask, data=values)


def load_async_multicast(size: int, x: Execution) -> None:
    check_multicast(x, x.wave.scalar(M0) & 0xFFFF)
    load_async(size, x)


def store_async(size: int, x: Execution) -> None:
    values = access(x.wave, Space.LDS, size, x.read("lds_addr", U32), base=x.field("offset"))
    Place(x, Space.GLOBAL, size).access(values)


for _name in ("ubyte", "sbyte", "ushort", "sshort", "dword", "dwordx3", "dwordx4"):
    defines(f"global_load_lds_{_name}")(partial(load, Space.GLOBAL, LOADS[_name]))
    defines(f"scratch_load_lds_{_name}")(partial(load, Space.PRIVATE, LOADS[_name]))
for _size in (1, 4, 8, 16):
    defines(f"global_load_async_to_lds_b{8 * _size}")(partial(load_async, _size))
    defines(f"cluster_load_async_to_lds_b{8 * _size}")(partial(load_async_multicast, _size))
    defines(f"global_store_async_from_lds_b{8 * _size}")(partial(store_async, _size))
