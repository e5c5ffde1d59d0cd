"""One device's access to another's memory. Any device can be given access to any other."""

from ctypes import c_int

from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.enums import PeerAttribute, is_member
from wavetank.runtime.hip.state import ordering
from wavetank.runtime.hip.state.thread import Hip
from wavetank.runtime.table import Int, Out, UInt


@api.function(asks=True)
def hipDeviceCanAccessPeer(hip: Hip, out: Out, ordinal: Int, peer: Int) -> None:
    hip.store(out, c_int(hip.runtime.context(ordinal) is not hip.runtime.context(peer)))


@api.function(asks=True)
def hipDeviceGetP2PAttribute(hip: Hip, out: Out, attribute: UInt, ordinal: Int, peer: Int) -> None:
    require(hip.runtime.context(ordinal) is not hip.runtime.context(peer), Code.InvalidDevice)
    require(is_member(attribute, PeerAttribute))
    hip.store(out, c_int(attribute in (PeerAttribute.AccessSupported, PeerAttribute.NativeAtomicSupported)))


@api.function()
def hipDeviceEnablePeerAccess(hip: Hip, peer: Int, flags: UInt) -> None:
    require(not flags)
    require(hip.runtime.context(peer) is not hip.context, Code.InvalidDevice)
    require((hip.ordinal, peer) not in hip.allocations.peers, Code.PeerAccessAlreadyEnabled)
    hip.allocations.peers.add((hip.ordinal, peer))
    hip.allocations.refresh()


@api.function()
def hipDeviceDisablePeerAccess(hip: Hip, peer: Int) -> None:
    require(hip.runtime.context(peer) is not hip.context, Code.InvalidDevice)
    require((hip.ordinal, peer) in hip.allocations.peers, Code.PeerAccessNotEnabled)
    ordering.synchronize(hip, hip.context)
    hip.allocations.peers.discard((hip.ordinal, peer))
    hip.allocations.refresh()
