"""A wave as the user sees it: where it is in the grid, its registers, and the memory that it can reach.

As in ROCgdb, a wave is called a thread. A `Thread` holds only its dispatch and number, and looks up the rest
in the engine's records each time. Registers are treated as one more address space, the wave's record, so a
variable is read and written in the same way wherever it lives.
"""

import ctypes
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from wavetank.debugger.execution.calls import CALLS, MOST_CALLS, NOTES, Call
from wavetank.debugger.execution.dispatches import Dispatch, Write, is_blocked
from wavetank.devices import Shape
from wavetank.findings import InputError
from wavetank.isa.instruction import EXEC, FLAT_SCRATCH, M0, SCC, TTMP, VCC
from wavetank.jit import records
from wavetank.jit.emit import register_offset
from wavetank.machine.cluster import ClusterState
from wavetank.machine.coordinates import unravel, workgroup_id
from wavetank.semantics.addresses import PRIVATE_BASE, SHARED_BASE
from wavetank.semantics.wave import AGPR

SPACES = ("global", "generic", "local", "private_lane", "private_wave")
REGISTERS = "registers"  # a further space: the wave's record
AGENT = 1
FIRST_QUEUE = 2  # on hardware the runtime keeps queue 1 for itself
AGENT_ID = f"AMDGPU Agent (GPUID {AGENT})"
_SCALARS = records.Wave.scalars.offset
_ADDRESSABLE_SGPRS = VCC
_TRAP_TEMPORARIES = 16
STACK_POINTER, FRAME_POINTER = 32, 33  # the SGPRs that the calling convention gives them


class Address(NamedTuple):
    space: str
    offset: int

    def __str__(self) -> str:
        prefix = "" if self.space in ("global", "generic") else f"{self.space}#"
        return f"{prefix}{self.offset:#x}"

    def plus(self, distance: int) -> "Address":
        return Address(self.space, (self.offset + distance) % (1 << 64))

    def resolved(self) -> "Address":
        """A generic address, in the space that its aperture stands for."""
        if self.space != "generic":
            return self
        if self.offset >> 32 == SHARED_BASE >> 32:
            return Address("local", self.offset % (1 << 32))
        if self.offset >> 58 == PRIVATE_BASE >> 58:  # the bits between may hold a lane's number
            return Address("private_lane", self.offset % (1 << 32))
        return Address("global", self.offset)


def triple(values: Shape, brackets: str = "()") -> str:
    return f"{brackets[0]}{values[0]},{values[1]},{values[2]}{brackets[1]}"


def dispatch_tag(dispatch: Dispatch) -> str:
    return f"{AGENT}:{FIRST_QUEUE + dispatch.queue}:{dispatch.number}"


def dispatch_id(dispatch: Dispatch) -> str:
    return f"AMDGPU Dispatch {dispatch_tag(dispatch)} (PKID {dispatch.number})"


def queue_id(number: int) -> str:
    return f"AMDGPU Queue {AGENT}:{FIRST_QUEUE + number} (QID {number + 1})"


class _Place(NamedTuple):
    cluster: int  # in the grid
    workgroup: int  # in the cluster
    wave: int  # in the workgroup


@dataclass(frozen=True)
class Thread:
    """A wave. It always shows the state as it is now."""

    dispatch: Dispatch
    id: int

    # Its place in the grid

    @cached_property
    def _place(self) -> _Place:
        cluster, position = self.dispatch.place(self.id)
        return _Place(cluster, *divmod(position, self.dispatch.geometry.layout.waves))

    @property
    def cluster(self) -> Shape:
        return unravel(self._place.cluster, self.dispatch.geometry.grid)

    @property
    def place_in_cluster(self) -> Shape:
        return unravel(self._place.workgroup, self.dispatch.geometry.layout.cluster)

    @cached_property
    def workgroup(self) -> Shape:
        """HIP's blockIdx."""
        return workgroup_id(self.dispatch.geometry, self._place.cluster, self._place.workgroup)

    @property
    def index(self) -> int:
        """In its workgroup."""
        return self._place.wave

    @cached_property
    def workgroup_size(self) -> Shape:
        geometry = self.dispatch.geometry
        axes = zip(geometry.size, geometry.block, self.workgroup, strict=True)
        x, y, z = (min(block, size - block * place) for size, block, place in axes)
        return x, y, z

    @property
    def lane_count(self) -> int:
        return self.dispatch.kernel.wave_size

    @property
    def used_lanes(self) -> range:
        return range(min(self.lane_count, prod(self.workgroup_size) - self.index * self.lane_count))

    def work_item(self, lane: int) -> Shape:
        """HIP's threadIdx."""
        return unravel(self.index * self.lane_count + lane, self.workgroup_size)

    @property
    def group_tag(self) -> str:
        if self.dispatch.geometry.clustered:
            return f"{triple(self.cluster)}/{triple(self.place_in_cluster)}"
        return triple(self.workgroup)

    @property
    def position(self) -> str:
        return f"{self.group_tag}/{self.index}"

    @property
    def target_id(self) -> str:
        return f"AMDGPU Wave {dispatch_tag(self.dispatch)}:{self.id} {self.position}"

    def lane_id(self, lane: int) -> str:
        item = triple(self.work_item(lane), "[]") if lane in self.used_lanes else "[?,?,?]"
        return f"AMDGPU Lane {dispatch_tag(self.dispatch)}:{self.id}/{lane} {self.group_tag}{item}"

    # Its state

    @property
    def started(self) -> bool:
        """If not, it is resident and at the kernel's first instruction, but has no record of its own yet."""
        return self._place.cluster in self.dispatch.records

    @property
    def exists(self) -> bool:
        if self.id not in self.dispatch.threads:
            return False
        if self.started:
            return self.dispatch.wave(self.id) is not None
        return self.dispatch.is_unstarted(self._place.cluster) and bool(self.used_lanes)

    @property
    def record(self) -> ClusterState:
        record = self.dispatch.record(self._place.cluster)
        if record is None:
            raise InputError(f"Thread {self.id} has exited.")
        return record

    @property
    def wave(self) -> records.Wave:
        return self.record.waves[self.dispatch.place(self.id)[1]]

    @property
    def offset(self) -> int:
        """Of its next instruction in the code object, as `wavetank disasm` and findings show it."""
        return int(self.wave.pc) if self.started else self.dispatch.kernel.start

    @property
    def pc(self) -> int:
        return self.dispatch.base + self.offset

    @property
    def instructions(self) -> int:
        return int(self.wave.instructions) if self.started else 0

    @property
    def blocked(self) -> bool:
        return self.started and is_blocked(self.wave)

    @property
    def exec(self) -> int:
        if not self.started:
            return (1 << len(self.used_lanes)) - 1
        scalars = self.wave.scalars
        return int(scalars[EXEC] | scalars[EXEC + 1] << 32) % (1 << self.lane_count)

    @property
    def active_lanes(self) -> list[int]:
        mask = self.exec
        return [lane for lane in self.used_lanes if mask >> lane & 1]

    @property
    def depth(self) -> int:
        """How many calls it is inside."""
        return int(self.record.state_of(self.wave, NOTES).depth) if self.started else 0

    @property
    def calls(self) -> list[Call]:
        """Outermost first. Those beyond the capacity of its record are left out."""
        if not (depth := self.depth):
            return []
        calls = self.record.state_of(self.wave, CALLS).calls
        return [
            Call(call.returns_to, call.stack_pointer, call.frame_pointer)
            for call in calls[: min(depth, MOST_CALLS)]
        ]

    def vector_register_names(self) -> list[str]:
        kernel = self.dispatch.kernel
        return [f"v{n}" for n in range(kernel.vgprs)] + [f"a{n}" for n in range(kernel.agprs)]

    def register_names(self, *, vectors: bool) -> list[str]:
        sgprs = min(self.dispatch.kernel.sgprs, _ADDRESSABLE_SGPRS)
        scalars = [*(f"s{n}" for n in range(sgprs)), "m0", "scc", "pc", "exec", "vcc"]
        return self.vector_register_names() + scalars if vectors else scalars

    def locate_register(self, name: str) -> tuple[Address, int] | None:
        """Its place and size. A vector register is a row of lanes."""
        if match := re.fullmatch(r"(s|v|a|ttmp)(\d{1,4})", name):
            return self._locate_numbered(name, match[1], int(match[2]))
        singles = {"m0": M0, "scc": SCC, "sp": STACK_POINTER, "fp": FRAME_POINTER}
        if name in singles:
            return _scalar_address(singles[name]), 4
        mask_size = self.lane_count // 8
        pairs = {"exec": (EXEC, mask_size), "vcc": (VCC, mask_size), "flat_scratch": (FLAT_SCRATCH, 8)}
        for pair, (first, size) in pairs.items():
            if name == pair:
                return _scalar_address(first), size
            if name == f"{pair}_lo":
                return _scalar_address(first), 4
            if name == f"{pair}_hi":
                return _scalar_address(first + 1), 4
        return None

    def _locate_numbered(self, name: str, file: str, number: int) -> tuple[Address, int]:
        kernel = self.dispatch.kernel
        first, count = {
            "s": (0, _ADDRESSABLE_SGPRS),
            "ttmp": (TTMP, _TRAP_TEMPORARIES),
            "v": (0, kernel.vgprs),
            "a": (AGPR, kernel.agprs),
        }[file]
        if number >= count:
            raise InputError(f"The kernel has no register ${name}.")
        if file in ("v", "a"):
            return Address(REGISTERS, register_offset(kernel, first + number)), 4 * self.lane_count
        return _scalar_address(first + number), 4

    def register(self, name: str) -> "int | np.ndarray":
        """Such as "s4", "exec" or "v1". A vector register is an array of uint32."""
        if name == "pc":
            return self.pc
        if (found := self.locate_register(name)) is None:
            raise InputError(f"Invalid register `{name}'")
        data = Memory(self.dispatch, self).read(*found)
        return int.from_bytes(data, "little") if len(data) <= 8 else np.frombuffer(data, np.uint32)


def _scalar_address(number: int) -> Address:
    return Address(REGISTERS, _SCALARS + 4 * number)


@dataclass
class Memory:
    """Every address space, as one lane sees it."""

    dispatch: Dispatch | None
    thread: Thread | None = None
    chosen_lane: int = 0  # read it through `lane`
    varies: bool = False  # whether anything has depended on the lane

    @property
    def lane(self) -> int:
        self.varies = True
        return self.chosen_lane

    def read(self, address: Address, size: int) -> bytes:
        spans = self._spans(address.resolved(), size, writes=False)
        return b"".join(ctypes.string_at(host, length) for host, length in spans)

    def write(self, address: Address, data: bytes) -> None:
        address = address.resolved()
        self._spans(address, len(data), writes=True)  # to refuse a bad address before anything changes
        assert self.dispatch
        editor = self.dispatch.editor
        record = None
        if self.thread and address.space != "global":
            record = editor.start(self.dispatch, self.thread.id)  # which may move the wave to its own record
        for host, size in self._spans(address, len(data), writes=True):
            editor.write(Write(record, host, data[:size]))
            data = data[size:]

    def _spans(self, address: Address, size: int, *, writes: bool) -> list[tuple[int, int]]:
        """The host address and length of each piece of a range."""
        if self.dispatch is None:
            raise _inaccessible(address)
        if address.space == "global":
            return [(_host_address(self.dispatch, address, size, writes=writes), size)]
        if self.thread is None:
            raise InputError(f"Cannot access {address} with no thread selected.")
        space, offset = address
        wave = self.thread.wave
        lanes = self.thread.lane_count
        start, length = {
            REGISTERS: (ctypes.addressof(wave), records.VECTORS + self.thread.record.register_bytes),
            "local": (wave.lds, wave.lds_size),
            "private_wave": (wave.scratch, wave.scratch_size * lanes),
            "private_lane": (wave.scratch, wave.scratch_size),
        }[space]
        if offset + size > length:
            raise _inaccessible(address)
        if space != "private_lane":
            return [(start + offset, size)]
        return [(start + place, count) for place, count in swizzled(offset, size, self.lane, lanes)]


def _inaccessible(address: Address) -> InputError:
    return InputError(f"Cannot access memory at address {address}")


def _host_address(dispatch: Dispatch, address: Address, size: int, *, writes: bool) -> int:
    """For a range of global memory, in the dispatch's own mappings or else the device's."""
    offset = address.offset
    for mapping in (*dispatch.job.table.around(offset), *dispatch.engine.memory.table.around(offset)):
        if mapping.start <= offset <= mapping.end - size:
            if writes and not mapping.writable:
                raise InputError(f"Cannot write at address {address}: {mapping.name} is read-only")
            return mapping.host + offset - mapping.start
    raise _inaccessible(address)


def swizzled(offset: int, size: int, lane: int, lanes: int) -> list[tuple[int, int]]:
    """Where a lane's private bytes are in its wave's scratch, in which the lanes' dwords alternate."""
    next_dword = offset - offset % 4 + 4
    edges = [offset, *range(next_dword, offset + size, 4), offset + size]
    return [(4 * (start // 4 * lanes + lane) + start % 4, stop - start) for start, stop in pairwise(edges)]
