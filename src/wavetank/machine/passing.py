"""The memory that lasts for one dispatch: its kernarg block, its packet, and its arguments' arrays."""

import ctypes
import struct
from functools import cached_property

from wavetank.machine import abi
from wavetank.machine.arguments import Arguments
from wavetank.machine.memory import REGION, Mapping, Memory, Table, address_of, pack_read_only

_PACKET_OFFSET = 1 << 32  # from the kernarg block, in device addresses
_PACKET_SIZE = ctypes.sizeof(abi.hsa_kernel_dispatch_packet_t)

# What follows the packet in its buffer: the two regions, and the table that points to them.
_KERNARG_REGION = _PACKET_SIZE
_PACKET_REGION = _KERNARG_REGION + REGION.size
_POINTERS = _PACKET_REGION + REGION.size
_TWO_POINTERS = struct.Struct("=2Q")
_ROOM = bytes(2 * REGION.size + _TWO_POINTERS.size)


class PassingMemory:
    """Most dispatches have no arrays of their own. Their mappings are then made only if someone asks."""

    regions: int  # the address of the table for native code
    region_count: int

    def __init__(self, arguments: Arguments, packet: bytes, memory: Memory) -> None:
        """`packet` lacks its kernarg address, and is not used if the program wrote its own."""
        self._arguments = arguments
        self.kernarg_size = len(arguments.block)
        self.kernarg_address = memory.passing_address(self.kernarg_size)
        self.packet_address = self.kernarg_address + _PACKET_OFFSET
        if written := arguments.written:
            self.kernarg_address, self.kernarg_size = written.kernarg.start, written.kernarg.size
            self._packet = bytearray(written.packet)
        else:
            self._packet = bytearray(packet + _ROOM)
            abi.set_kernarg(self._packet, self.kernarg_address)
        if written or arguments.mappings:
            self._list_all(memory)
        else:
            self._list_block_and_packet()

    @cached_property
    def kernarg(self) -> Mapping:
        return self._kernarg_mapping()

    @cached_property
    def table(self) -> Table:
        return self._table_with(self.kernarg)

    def _kernarg_mapping(self) -> Mapping:
        if written := self._arguments.written:
            return written.kernarg
        block = self._arguments.block
        return Mapping(self.kernarg_address, len(block), address_of(block), False, "the kernarg block", block)

    def _table_with(self, kernarg: Mapping) -> Table:
        host = address_of(self._packet)
        packet = Mapping(self.packet_address, _PACKET_SIZE, host, False, "the dispatch packet", self._packet)
        return Table.of([*self._arguments.mappings, kernarg, packet])

    def _list_all(self, memory: Memory) -> None:
        if memory.shadows:
            for mapping in self._arguments.mappings:
                memory.give_shadow(mapping)
        # Set at once, since that is quicker than through `cached_property`.
        self.kernarg = kernarg = self._kernarg_mapping()
        self.table = table = self._table_with(kernarg)
        self.regions = table.address
        self.region_count = table.length

    def _list_block_and_packet(self) -> None:
        buffer = self._packet
        host = address_of(buffer)
        block = address_of(self._arguments.block)
        pack_read_only(buffer, _KERNARG_REGION, self.kernarg_address, self.kernarg_size, block)
        pack_read_only(buffer, _PACKET_REGION, self.packet_address, _PACKET_SIZE, host)
        _TWO_POINTERS.pack_into(buffer, _POINTERS, host + _KERNARG_REGION, host + _PACKET_REGION)
        self.regions = host + _POINTERS
        self.region_count = 2
