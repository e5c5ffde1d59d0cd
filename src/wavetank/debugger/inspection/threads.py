"""A wave as the user sees it: where it is in the grid, its registers, and the memory that it can reach."""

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
from wavetank.semantics.addresses import PRIVATE_BASE, SHARED_BASE
from wavetank.semantics.wave import AGPR

SPACES = ("global", "generic", "local", "private_lane", "private_wave")
REGISTERS = "registers"  # a further space: the wave's record
AGENT, FIRST_QUEUE = 1, 2  # on hardware the runtime keeps queue 1 for itself
AGENT_ID = f"AMDGPU Agent (GPUID {AGENT})"
_SCALARS = records.Wave.scalars.offset
_ADDRESSABLE_SGPRS = VCC


class Address(NamedTuple):
    space: str
    offset: int

    def __str__(self) -> str:
        return (
            f"{self.offset:#x}" if self.space in ("global", "generic") else f"{self.space}#{self.offset:#x}"
        )

    def plus(self, distance: int) -> "Address":
        return Address(self.space, (self.offset + distance) % (1 << 64))

    def resolved(self) -> "Address":
        """A generic address, in the space that its aperture stands for."""
        if self.space != "generic":
            return self
        if self.offset >> 32 == SHARED_BASE >> 32:
            return Address("local", self.offset % (1 << 32))
        if self.offset >> 58 == PRIVATE_BASE >> 58:
            return Address("private_lane", self.offset % (1 << 32))
        return Address("global", self.offset)


def unravel(index: int, shape: Shape) -> Shape:
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])


def triple(values: Shape, brackets: str = "()") -> str:
    return f"{brackets[0]}{values[0]},{values[1]},{values[2]}{brackets[1]}"


def dispatch_tag(dispatch: Dispatch) -> str:
    return f"{AGENT}:{FIRST_QUEUE + dispatch.queue}:{dispatch.number}"


def dispatch_id(dispatch: Dispatch) -> str:
    return f"AMDGPU Dispatch {dispatch_tag(dispatch)} (PKID {dispatch.number})"


def queue_id(number: int) -> str:
    return f"AMDGPU Queue {AGENT}:{FIRST_QUEUE + number} (QID {number + 1})"


@dataclass(frozen=True)
class Thread:
    """A wave. It always shows the state as it is now."""

    dispatch: Dispatch
    id: int

    # Its place in the grid

    @cached_property
    def _place(self) -> tuple[int, int, int]:
        cluster, position = self.dispatch.place(self.id)
        return cluster, *divmod(position, self.dispatch.geometry.layout.waves)

    @property
    def cluster(self) -> Shape:
        return unravel(self._place[0], self.dispatch.geometry.grid)

    @property
    def place_in_cluster(self) -> Shape:
        return unravel(self._place[1], self.dispatch.geometry.layout.cluster)

    @cached_property
    def workgroup(self) -> Shape:
        """HIP's blockIdx."""
        (a, b, c), (x, y, z) = self.cluster, self.place_in_cluster
        shape = self.dispatch.geometry.layout.cluster
        return a * shape[0] + x, b * shape[1] + y, c * shape[2] + z

    @property
    def index(self) -> int:
        """In its workgroup."""
        return self._place[2]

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
    def _group_tag(self) -> str:
        clustered = self.dispatch.geometry.clustered
        return (
            f"{triple(self.cluster)}/{triple(self.place_in_cluster)}" if clustered else triple(self.workgroup)
        )

    @property
    def position(self) -> str:
        return f"{self._group_tag}/{self.index}"

    @property
    def target_id(self) -> str:
        return f"AMDGPU Wave {dispatch_tag(self.dispatch)}:{self.id} {self.position}"

    def lane_id(self, lane: int) -> str:
        item = triple(self.work_item(lane), "[]") if lane in self.used_lanes else "[?,?,?]"
        return f"AMDGPU Lane {dispatch_tag(self.dispatch)}:{self.id}/{lane} {self._group_tag}{item}"

    # Its state

    @property
    def started(self) -> bool:
        """If not, it is resident and at the kernel's first instruction, but has no record of its own yet."""
        return self._place[0] in self.dispatch.records

    @property
    def exists(self) -> bool:
        if self.id not in self.dispatch.threads:
            return False
        if self.started:
            return self.dispatch.wave(self.id) is not None
        return self.dispatch.is_unstarted(self._place[0]) and bool(self.used_lanes)

    @property
    def record(self) -> ClusterState:
        record = self.dispatch.record(self._place[0])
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

    def register_names(self, *, vectors: bool) -> list[str]:
        kernel = self.dispatch.kernel
        rows = [f"v{n}" for n in range(kernel.vgprs)] + [f"a{n}" for n in range(kernel.agprs)]
        scalars = [f"s{n}" for n in range(min(kernel.sgprs, _ADDRESSABLE_SGPRS))]
        return [*rows * vectors, *scalars, "m0", "scc", "pc", "exec", "vcc"]

    def locate_register(self, name: str) -> tuple[Address, int] | None:
        """Its place and size. A vector register is a row of lanes."""
        kernel, mask = self.dispatch.kernel, self.lane_count // 8
        if match := re.fullmatch(r"(s|v|a|ttmp)(\d{1,4})", name):
            file, number = match[1], int(match[2])
            if number >= {"s": _ADDRESSABLE_SGPRS, "v": kernel.vgprs, "a": kernel.agprs, "ttmp": 16}[file]:
                raise InputError(f"The kernel has no register ${name}.")
            if file in "va":
                offset = register_offset(kernel, number + AGPR * (file == "a"))
                return Address(REGISTERS, offset), 4 * self.lane_count
            return Address(REGISTERS, _SCALARS + 4 * (number + TTMP * (file == "ttmp"))), 4
        named = {"m0": (M0, 4), "scc": (SCC, 4), "sp": (32, 4), "fp": (33, 4)}
        for pair, first, size in (
            ("exec", EXEC, mask),
            ("vcc", VCC, mask),
            ("flat_scratch", FLAT_SCRATCH, 8),
        ):
            named |= {pair: (first, size), f"{pair}_lo": (first, 4), f"{pair}_hi": (first + 1, 4)}
        return (Address(REGISTERS, _SCALARS + 4 * named[name][0]), named[name][1]) if name in named else None

    def register(self, name: str) -> "int | np.ndarray":
        """Such as "s4", "exec" or "v1". A vector register is an array of uint32."""
        if name == "pc":
            return self.pc
        if (found := self.locate_register(name)) is None:
            raise InputError(f"Invalid register `{name}'")
        data = Memory(self.dispatch, self).read(*found)
        return int.from_bytes(data, "little") if len(data) <= 8 else np.frombuffer(data, np.uint32)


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
        return b"".join(ctypes.string_at(*span) for span in self._spans(address.resolved(), size, False))

    def write(self, address: Address, data: bytes) -> None:
        address = address.resolved()
        self._spans(address, len(data), True)
        assert self.dispatch
        editor = self.dispatch.editor
        record = (
            editor.start(self.dispatch, self.thread.id) if self.thread and address.space != "global" else None
        )
        for host, size in self._spans(address, len(data), True):
            editor.write(Write(record, host, data[:size]))
            data = data[size:]

    def _spans(self, address: Address, size: int, writes: bool) -> list[tuple[int, int]]:
        space, offset = address
        refusal = InputError(f"Cannot access memory at address {address}")
        if self.dispatch is None:
            raise refusal
        if space == "global":
            for mapping in (
                *self.dispatch.job.table.around(offset),
                *self.dispatch.engine.memory.table.around(offset),
            ):
                if mapping.start <= offset <= mapping.end - size:
                    if writes and not mapping.writable:
                        raise InputError(f"Cannot write at address {address}: {mapping.name} is read-only")
                    return [(mapping.host + offset - mapping.start, size)]
            raise refusal
        if self.thread is None:
            raise InputError(f"Cannot access {address} with no thread selected.")
        wave, lanes = self.thread.wave, self.thread.lane_count
        start, length = {
            REGISTERS: (ctypes.addressof(wave), records.VECTORS + self.thread.record.register_bytes),
            "local": (wave.lds, wave.lds_size),
            "private_wave": (wave.scratch, wave.scratch_size * lanes),
            "private_lane": (wave.scratch, wave.scratch_size),
        }[space]
        if offset + size > length:
            raise refusal
        if space != "private_lane":
            return [(start + offset, size)]
        return [(start + place, count) for place, count in swizzled(offset, size, self.lane, lanes)]


def swizzled(offset: int, size: int, lane: int, lanes: int) -> list[tuple[int, int]]:
    """Where a lane's private bytes are in its wave's scratch, in which the lanes' dwords alternate."""
    edges = [offset, *range((offset | 3) + 1, offset + size, 4), offset + size]
    return [((a & ~3) * lanes + 4 * lane + (a & 3), b - a) for a, b in pairwise(edges)]
