"""Transfers between memory and LDS that pass through no register. Asynchronous ones finish at once."""

from wavetank.isa.instruction import M0
from wavetank.lanes import U32, Value, select
from wavetank.semantics.access import Space, access, lds_on_chip
from wavetank.semantics.execution import Execution
from wavetank.semantics.memory.data import Data, extended
from wavetank.semantics.memory.flat import Place, check_multicast
from wavetank.semantics.memory.lds import read_m0
from wavetank.semantics.registry import family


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
        wave = self._wave
        values = [extended(value, data) for value in values]
        places = wave.lane_id * (4 if len(values) == 1 else 16)
        access(wave, Space.LDS, 4 * len(values), places, base=self._base, mask=self.mask, data=values)

    def read(self) -> list[Value]:
        return access(self._wave, Space.LDS, 4, self._wave.lane_id * 4, base=self._base, mask=self.mask)


@family(
    Space.GLOBAL,
    global_load_lds_dword=Data(4),
    global_load_lds_dwordx3=Data(12),
    global_load_lds_dwordx4=Data(16),
    global_load_lds_ubyte=Data(1),
    global_load_lds_sbyte=Data(1, signed=True),
    global_load_lds_ushort=Data(2),
    global_load_lds_sshort=Data(2, signed=True),
)
@family(
    Space.PRIVATE,
    scratch_load_lds_dword=Data(4),
    scratch_load_lds_ubyte=Data(1),
    scratch_load_lds_sbyte=Data(1, signed=True),
    scratch_load_lds_ushort=Data(2),
    scratch_load_lds_sshort=Data(2, signed=True),
)
def load(space: Space, data: Data, x: Execution) -> None:
    slots = Slots(x)
    slots.fill(data, Place(x, space, data.size).access(mask=slots.mask))


@family(
    global_load_async_to_lds_b8=1,
    global_load_async_to_lds_b32=4,
    global_load_async_to_lds_b64=8,
    global_load_async_to_lds_b128=16,
)
def load_async(size: int, x: Execution) -> None:
    places = x.read("lds_addr", U32) + x.field("offset")
    mask = x.mask_of(_on_chip(x, places, 1))
    values = Place(x, Space.GLOBAL, size).access(mask=mask)
    access(x.wave, Space.LDS, size, places, mask=mask, data=values)


@family(
    cluster_load_async_to_lds_b8=1,
    cluster_load_async_to_lds_b32=4,
    cluster_load_async_to_lds_b64=8,
    cluster_load_async_to_lds_b128=16,
)
def load_async_multicast(size: int, x: Execution) -> None:
    check_multicast(x, x.wave.scalar(M0) & 0xFFFF)
    load_async(size, x)


@family(
    global_store_async_from_lds_b8=1,
    global_store_async_from_lds_b32=4,
    global_store_async_from_lds_b64=8,
    global_store_async_from_lds_b128=16,
)
def store_async(size: int, x: Execution) -> None:
    values = access(x.wave, Space.LDS, size, x.read("lds_addr", U32), base=x.field("offset"))
    Place(x, Space.GLOBAL, size).access(values)
