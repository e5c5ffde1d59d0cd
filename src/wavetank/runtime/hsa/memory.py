"""Regions and pools, which are the same things under two names, and what is allocated from them."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from wavetank.runtime.call import Call
from wavetank.runtime.client.process import BadAddress
from wavetank.runtime.hsa.base import CPU, Answers, Code, answer, api, look_up, require, visit
from wavetank.runtime.hsa.state import Runtime, runtime
from wavetank.runtime.linux import PAGE
from wavetank.runtime.memory.arena import Block
from wavetank.runtime.memory.pinning import Window
from wavetank.runtime.probes import Probe
from wavetank.runtime.session import misuse
from wavetank.runtime.session.misuse import Frees
from wavetank.runtime.table import Int, Ptr, Size, Status, UInt
from wavetank.sanitizers.kernargs import UNWRITTEN

_KERNARG, _FINE, _COARSE = 1, 2, 4
_GLOBAL, _GROUP = 0, 3
_PATTERNED = 1 << 16  # bytes; a larger allocation holds more than arguments
_NEVER, _BY_DEFAULT, _ON_REQUEST = range(3)
_POINTER_INFO = struct.Struct("=2I5QI?3x")


class Pool(NamedTuple):
    agent: int
    flags: int  # 0 for LDS

    @property
    def handle(self) -> int:
        return self.agent << 8 | self.flags


@dataclass(eq=False)
class Buffer:
    start: int
    size: int
    host: int  # where this process sees it
    name: str
    pool: Pool
    owner: Block | Window
    agents: set[int] = field(default_factory=set)  # that may access it
    fresh: bool = False  # nothing has written it yet
    patterned: bool = False
    locks: int = 1
    user_data: int = 0


def _pools(state: Runtime, agent: int) -> list[Pool]:
    kinds = (_COARSE, _FINE, 0) if state.agent(agent) else (_FINE, _FINE | _KERNARG, _COARSE)
    return [Pool(agent, flags) for flags in kinds]


def _pool(call: Call, handle: int, otherwise: Code) -> Pool:
    state = runtime(call)
    known = {pool.handle: pool for agent in (CPU, *state.devices) for pool in _pools(state, agent)}
    return look_up(known, handle, otherwise)


@api.function()
def hsa_agent_iterate_regions(call: Call, agent: Ptr, callback: Ptr, data: Ptr) -> int:
    """A GPU's regions include the host's."""
    state = runtime(call)
    own = [pool for pool in _pools(state, agent) if agent != CPU and pool.flags != _FINE]
    return visit(call, callback, [pool.handle for pool in own + _pools(state, CPU)], data)


@api.function()
def hsa_amd_agent_iterate_memory_pools(call: Call, agent: Ptr, callback: Ptr, data: Ptr) -> int:
    return visit(call, callback, [pool.handle for pool in _pools(runtime(call), agent)], data)


def _answers(call: Call, pool: Pool) -> dict[int, tuple[str, int]]:
    device, allocates = runtime(call).agent(pool.agent), bool(pool.flags)
    size = device.model.max_lds if device and not allocates else call.session.settings.capacity
    return {
        0: ("I", _GLOBAL if allocates else _GROUP),
        1: ("I", pool.flags),
        2: ("Q", size),
        4: ("Q", size * allocates),  # ALLOC_MAX_SIZE
        5: ("?", allocates),
        6: ("Q", PAGE * allocates),  # the granule
        7: ("Q", PAGE * allocates),  # the alignment
    }


@api.function()
def hsa_region_get_info(call: Call, region: Ptr, attribute: Int, out: Ptr) -> None:
    pool = _pool(call, region, Code.INVALID_REGION)
    more: Answers = {0xA000: ("?", pool.agent == CPU), 0xA001: ("Q", 0), 0xA002: ("I", 0), 0xA003: ("I", 0)}
    answer(call, {**_answers(call, pool), **more}, attribute, out)


@api.function()
def hsa_amd_memory_pool_get_info(call: Call, handle: Ptr, attribute: Int, out: Ptr) -> None:
    pool = _pool(call, handle, Code.INVALID_MEMORY_POOL)
    known = _answers(call, pool)
    known |= {15: ("?", pool.agent == CPU), 16: known[4], 17: ("I", pool.agent != CPU), 18: known[6]}
    answer(call, known, attribute, out)


@api.function()
def hsa_amd_agent_memory_pool_get_info(call: Call, agent: Ptr, handle: Ptr, attribute: Int, out: Ptr) -> None:
    runtime(call).agent(agent)
    pool = _pool(call, handle, Code.INVALID_MEMORY_POOL)
    access = _BY_DEFAULT if agent == pool.agent else _ON_REQUEST if pool.flags else _NEVER
    link = ("4I3?xII", 0, 0, 0, 0, True, True, True, 2, 20) if access == _ON_REQUEST else ("",)  # PCIe
    answer(call, {0: ("I", access), 1: ("I", access == _ON_REQUEST), 2: link}, attribute, out)


def _allocate(call: Call, pool: Pool, size: int, out: int, agents: set[int]) -> None:
    state, session = runtime(call), call.session
    require(pool.flags, size <= session.settings.capacity, otherwise=Code.INVALID_ALLOCATION)
    require(state.used[pool.agent] + size <= session.settings.capacity, otherwise=Code.OUT_OF_RESOURCES)
    # Only one device's sanitizer sees each write, so with several, memory cannot be known to be unset.
    fresh = session.settings.checks == "all" and pool.agent != CPU and len(state.devices) == 1
    try:
        block = session.arena.allocate(size, guarded=fresh)
    except MemoryError:
        raise Status(Code.OUT_OF_RESOURCES) from None
    call.process.put(out, "Q", block.address)
    buffer = Buffer(
        block.address, size, block.address, session.allocated(call.site, size), pool, block, fresh=fresh
    )
    state.used[pool.agent] += size
    # A kernel that is not checked would run on the pattern, with nothing to say why it went wrong.
    all_checked = session.settings.checks != "bounds" and not session.settings.kernels
    if pool.flags & _KERNARG and size <= _PATTERNED and all_checked:
        block.view()[:] = (UNWRITTEN * (size // 4 + 1))[:size]
        buffer.patterned = True
    state.buffers.add(buffer)
    state.allow(buffer, agents)


@api.function(sited=True)
def hsa_memory_allocate(call: Call, region: Ptr, size: Size, out: Ptr) -> None:
    state = runtime(call)
    require(size, out)
    _allocate(call, _pool(call, region, Code.INVALID_REGION), size, out, {CPU, *state.devices})


@api.function(sited=True)
def hsa_amd_memory_pool_allocate(call: Call, handle: Ptr, size: Size, _flags: UInt, out: Ptr) -> None:
    runtime(call)
    require(size, out)
    pool = _pool(call, handle, Code.INVALID_MEMORY_POOL)
    _allocate(call, pool, size, out, {pool.agent})


def release(call: Call, buffer: Buffer) -> None:
    state = runtime(call)
    state.buffers.remove(buffer)
    state.unmap(buffer.start)
    call.session.state(Frees).add(buffer, call.site)
    call.session.freed(buffer.name)
    if isinstance(buffer.owner, Window):
        call.session.pins.unpin(call, buffer.owner)
    else:
        state.used[buffer.pool.agent] -= buffer.size


@api.function("hsa_amd_memory_pool_free", sited=True)
def hsa_memory_free(call: Call, address: Ptr) -> None:
    buffer = runtime(call).buffers.find(address)
    if not address:
        return
    if buffer is None or buffer.start != address:
        mistake = misuse.bad_free(address, buffer, call.session.state(Frees))
    elif isinstance(buffer.owner, Window):
        mistake = misuse.wrong_kind(buffer, "locked host memory")
    else:
        release(call, buffer)
        return
    misuse.report(call.session, mistake.finding, call.site)
    raise Status(Code.INVALID_ALLOCATION)


@api.function()
def hsa_amd_agents_allow_access(call: Call, count: UInt, agents: Ptr, flags: Ptr, address: Ptr) -> None:
    state = runtime(call)
    require(count, agents, not flags, address)
    handles = call.process.get(agents, f"{count}Q")
    for handle in handles:
        state.agent(handle)
    if (buffer := state.buffers.find(address)) is None:
        raise Status(Code.ERROR, f"{address:#x} is not in an allocation")
    state.allow(buffer, handles)


@api.function()
def hsa_memory_assign_agent(call: Call, address: Ptr, agent: Ptr, access: UInt) -> None:
    """Like ROCr's, it only checks its arguments."""
    runtime(call).agent(agent)
    require(address, 1 <= access <= 3)


@api.function("hsa_memory_deregister")
def hsa_memory_register(call: Call, address: Ptr, size: Size) -> None:
    """Only a hint, in ROCr too: hsa_amd_memory_lock is what lets a GPU reach the memory."""
    runtime(call)
    require(size or not address or call.name == "hsa_memory_deregister")


@api.function(sited=True)
def hsa_amd_memory_lock(call: Call, address: Ptr, size: Size, agents: Ptr, count: Int, out: Ptr) -> None:
    state, session = runtime(call), call.session
    require(address, size, out, bool(agents) == (count > 0))
    allowed = {CPU, *(call.process.get(agents, f"{count}Q") if agents else state.devices)}
    for handle in allowed:
        state.agent(handle)
    buffer = state.buffers.find(address, size)
    if buffer is None:
        try:
            window = session.pins.pin(call, address, size)
        except BadAddress as error:  # programs fall back on copying
            raise Probe(Code.INVALID_ARGUMENT, str(error)) from None
        name = session.allocated(call.site, size, may_leak=False)
        buffer = Buffer(address, size, window.host, name, Pool(CPU, _COARSE), window)
        state.buffers.add(buffer)
    elif buffer.start <= address and address + size <= buffer.start + buffer.size:
        buffer.locks += 1
    else:
        raise Status(Code.NOT_SUPPORTED, "locking a range that partly overlaps a locked one is not supported")
    state.allow(buffer, allowed)
    call.process.put(out, "Q", address)


@api.function(sited=True)
def hsa_amd_memory_lock_to_pool(
    call: Call, address: Ptr, size: Size, agents: Ptr, count: Int, pool: Ptr, _flags: UInt, out: Ptr
) -> None:
    require(_pool(call, pool, Code.INVALID_MEMORY_POOL).agent == CPU, otherwise=Code.INVALID_MEMORY_POOL)
    hsa_amd_memory_lock(call, address, size, agents, count, out)


@api.function(sited=True)
def hsa_amd_memory_unlock(call: Call, address: Ptr) -> None:
    if (buffer := runtime(call).buffers.find(address)) and isinstance(buffer.owner, Window):
        buffer.locks -= 1
        if not buffer.locks:
            release(call, buffer)


@api.function()
def hsa_amd_pointer_info(call: Call, address: Ptr, out: Ptr, allocate: Ptr, count: Ptr, agents: Ptr) -> None:
    buffer, process = runtime(call).buffers.find(address), call.process
    require(address, out)
    [room] = process.get(out, "I")
    require(room)
    info = bytes(_POINTER_INFO.size)
    if buffer:
        kind, start, pool = 1 + isinstance(buffer.owner, Window), buffer.start, buffer.pool
        host = start * (CPU in buffer.agents)
        info = _POINTER_INFO.pack(
            0, kind, start, host, buffer.size, buffer.user_data, pool.agent, pool.flags, True
        )
    size = min(room, len(info))
    process.write(out, (size.to_bytes(4, "little") + info[4:])[:size])
    if allocate and count and agents:
        listed = sorted(buffer.agents) if buffer else []
        array = call.invoke(allocate, 8 * len(listed))
        require(array or not listed, otherwise=Code.OUT_OF_RESOURCES)
        process.put(array, f"{len(listed)}Q", *listed)
        process.put(agents, "Q", array)
        process.put(count, "I", len(listed))


@api.function()
def hsa_amd_pointer_info_set_userdata(call: Call, address: Ptr, data: Ptr) -> None:
    buffer = runtime(call).buffers.find(address)
    if buffer is None or buffer.start != address:
        raise Status(Code.INVALID_ARGUMENT)
    buffer.user_data = data
