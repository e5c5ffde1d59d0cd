"""Sharing device memory between the processes of a run.

Every process sees the arena at the same address, so a handle need only hold that address.
"""

from ctypes import c_uint8, c_uint64, sizeof
from dataclasses import dataclass

from wavetank.runtime.declarations import Struct
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.calls.memory import exported, owned, wait_and_release
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.state.allocations import Allocation, Kind
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.hip.structs import IpcHandleBytes, Pointer, hipIpcMemHandle_t
from wavetank.runtime.memory.arena import Block
from wavetank.runtime.probes import Probe
from wavetank.runtime.table import Ptr, UInt

_MARK = b"wavetank"


class _IpcHandle(Struct):
    """What we keep in the bytes of a hipIpcMemHandle_t."""

    _fields_ = (("mark", c_uint8 * len(_MARK)), ("address", Pointer), ("pid", c_uint64))


@dataclass(eq=False)
class _Imported(Allocation):
    opened: int = 0  # it is closed as often as it was opened


@api.function(sited=True)
def hipIpcGetMemHandle(hip: Hip, out: Ptr, address: Ptr) -> None:
    allocation = hip.allocations.find(address)
    if allocation is None or allocation.start != address or allocation.kind is not Kind.DEVICE:
        raise Probe(Code.InvalidValue, "the pointer is not the start of an allocation on a device")
    exported[address] = allocation
    hip.session.on_end.append(lambda: exported.pop(address, None))
    allocation.define()
    hip.session.waiting.shares_memory = True
    handle = _IpcHandle(mark=tuple(_MARK), address=address, pid=hip.process.pid)
    hip.process.write(out, bytes(handle).ljust(sizeof(hipIpcMemHandle_t), b"\0"))


@api.function(sited=True)
def hipIpcOpenMemHandle(hip: Hip, out: Ptr, handle_bytes: IpcHandleBytes, flags: UInt) -> None:
    handle = _IpcHandle.from_buffer_copy(handle_bytes)
    address = handle.address
    require(bytes(handle.mark) == _MARK and address in exported, reason="the handle's memory is gone")
    hip.session.waiting.shares_memory = True
    require(handle.pid != hip.process.pid, Code.InvalidContext)
    hip.store(out, Pointer(address))
    imported = hip.allocations.find(address)
    if not isinstance(imported, _Imported):
        block: Block = exported[address].owner
        name = hip.session.allocated(hip.call.site, block.size, may_leak=False)
        imported = _Imported(Kind.IMPORTED, address, block.size, address, block, name, hip.context.ordinal)
        hip.allocations.add(imported)
    imported.opened += 1


@api.function(sited=True)
def hipIpcCloseMemHandle(hip: Hip, address: Ptr) -> None:
    require(address)
    imported = owned(hip, address, Kind.IMPORTED)
    assert isinstance(imported, _Imported)
    imported.opened -= 1
    if not imported.opened:
        wait_and_release(hip, imported)
