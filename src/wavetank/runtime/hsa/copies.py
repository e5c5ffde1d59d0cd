"""Copies and fills.

The server does them. Each side is either memory that it has mapped too, or the program's ordinary memory,
which it reaches through `Process`.
"""

import ctypes

import numpy as np

from wavetank.findings import Error
from wavetank.runtime.call import Call
from wavetank.runtime.client.process import BadAddress
from wavetank.runtime.client.sites import Site
from wavetank.runtime.hsa.base import api, load_handles, require, timestamp
from wavetank.runtime.hsa.enums import Code, CopyEngine
from wavetank.runtime.hsa.processor import Step
from wavetank.runtime.hsa.state import Runtime, runtime
from wavetank.runtime.memory import arena
from wavetank.runtime.memory.pinning import Window
from wavetank.runtime.session import misuse
from wavetank.runtime.session.misuse import Access, Frees, Misuse
from wavetank.runtime.table import Byte, Ptr, Size, Status, UInt


def _locate(state: Runtime, access: Access) -> int | None:
    """Where this process sees it, or None for the program's own memory."""
    address = access.address
    found = state.memory.buffers.find(address) or state.memory.mapping(address)
    if found is None:
        if arena.at(address):
            raise misuse.stray(access, state.session.state(Frees), state.memory.buffers)
        return None
    if address + access.size > found.start + found.size:
        raise misuse.overrun(access, found)
    return found.host + address - found.start


def _locate_for_host(state: Runtime, access: Access) -> int | None:
    """The host does some copies itself, and to it locked memory is ordinary memory."""
    buffer = state.memory.buffers.find(access.address)
    return None if buffer and isinstance(buffer.owner, Window) else _locate(state, access)


def _copy(state: Runtime, to: int, source: int, size: int, site: Site, *, by_host: bool) -> bool:
    """Says whether it could be done, and reports why not."""
    process = state.session.process
    locate = _locate_for_host if by_host else _locate
    try:
        into = locate(state, Access(to, size, writes=True))
        out_of = locate(state, Access(source, size, writes=False))
        with state.session.traced("copies", "copy", bytes=size):
            if into and out_of:
                ctypes.memmove(into, out_of, size)
            elif into:
                process.read_into(into, source, size)
            elif out_of:
                process.write_from(out_of, to, size)
            else:
                process.write(to, process.read(source, size))
    except Misuse as mistake:
        misuse.report(state.session, mistake.finding, site)
    except BadAddress as error:
        misuse.report(state.session, misuse.unreachable(error).finding, site)
    except Error as error:
        state.session.report_error(error, site)
    else:
        state.memory.define(to, size)
        return True
    return False


@api.function(sited=True)
def hsa_memory_copy(call: Call, to: Ptr, source: Ptr, size: Size) -> None:
    state = runtime(call)
    require(to, source)
    if size:
        require(_copy(state, to, source, size, call.site, by_host=True), otherwise=Code.ERROR)


@api.function(sited=True)
def hsa_amd_memory_fill(call: Call, address: Ptr, value: UInt, count: Size) -> None:
    state = runtime(call)
    word_size = ctypes.sizeof(ctypes.c_uint32)
    access = Access(address, word_size * count, writes=True)
    require(address, not address % word_size)
    if not count:
        return
    try:
        host = _locate(state, access)
        if host is None:
            raise misuse.stray(access, call.session.state(Frees), ())
    except Misuse as mistake:
        misuse.report(call.session, mistake.finding, call.site)
        raise Status(Code.INVALID_ALLOCATION) from None
    np.frombuffer(arena.view(host, access.size), np.uint32)[:] = value
    state.memory.define(address, access.size)


@api.function(sited=True)
def hsa_amd_memory_async_copy(
    call: Call,
    to: Ptr,
    to_agent: Ptr,
    source: Ptr,
    source_agent: Ptr,
    size: Size,
    count: UInt,
    dependencies: Ptr,
    completion: Ptr,
) -> None:
    state = runtime(call)
    site = call.site
    require(to, source, bool(count) == bool(dependencies))
    state.agent(to_agent)
    state.agent(source_agent)
    signals = state.processor.signals
    awaited = [signals.get(handle) for handle in load_handles(call, dependencies, count)]
    done = signals.get(completion)

    def copy() -> None:
        start = timestamp()
        _copy(state, to, source, size, site, by_host=False)
        done.complete(start)

    if size:  # with nothing to copy, ROCr leaves the signal alone too
        state.processor.add(Step(lambda: not any(signal.watch() for signal in awaited), copy))


@api.function(sited=True)
def hsa_amd_memory_async_copy_on_engine(
    call: Call,
    to: Ptr,
    to_agent: Ptr,
    source: Ptr,
    source_agent: Ptr,
    size: Size,
    count: UInt,
    dependencies: Ptr,
    completion: Ptr,
    _engine: UInt,
    _forced: Byte,
) -> None:
    hsa_amd_memory_async_copy(call, to, to_agent, source, source_agent, size, count, dependencies, completion)


@api.function()
def hsa_amd_memory_copy_engine_status(call: Call, to_agent: Ptr, source_agent: Ptr, out: Ptr) -> None:
    runtime(call).agent(to_agent)
    runtime(call).agent(source_agent)
    call.store(out, ctypes.c_uint32(CopyEngine.FIRST))
