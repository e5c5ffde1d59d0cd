"""Compares a kernarg block that a program wrote itself with the packet and the kernel's metadata."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import NamedTuple
from weakref import WeakKeyDictionary

from wavetank.analysis.liveness import live_before, live_in, live_out
from wavetank.checks import Subject
from wavetank.checks.abi.arguments import argument_name, kernarg_loads
from wavetank.findings import Finding, Rule
from wavetank.jit.probe import Probe
from wavetank.machine.geometry import Geometry
from wavetank.machine.job import Job
from wavetank.machine.memory import Memory
from wavetank.machine.plan import LoadedKernel
from wavetank.machine.plugin import Plugin
from wavetank.objects import Argument, CodeObject, Kernel, entry_registers
from wavetank.rounding import divide_up
from wavetank.rules.kernarg import (
    KERNARG_ARGUMENT_MISPLACED,
    KERNARG_ARGUMENT_NOT_WRITTEN,
    KERNARG_HIDDEN_NOT_FILLED,
)
from wavetank.sanitizers.static.paths import PathProbe

UNWRITTEN = bytes.fromhex("5bad7ee1")  # what fresh kernarg memory holds; no count, size or address


_LAYOUT = "write each argument at the offset that `wavetank info` lists"
_FROM_PACKET = ("hidden_block_count", "hidden_group_size", "hidden_remainder")
_OTHERS_KNOWN = ("hidden_grid_dims", "hidden_dynamic_lds_size", "hidden_shared_base", "hidden_private_base")
_SERVICES = ("hidden_printf_buffer", "hidden_hostcall_buffer", "hidden_heap_v1", "hidden_queue_ptr")


class _Doubt(NamedTuple):
    argument: Argument
    rule: Rule
    message: str
    help: str
    proven: bool = True


class Block:
    """`data` may stop short of the kernel's arguments. `skew` is its address modulo 4."""

    def __init__(self, data: memoryview, skew: int) -> None:
        self.data = data
        self._fresh = (UNWRITTEN * (len(data) // 4 + 2))[skew:]

    def number(self, offset: int, size: int) -> int:
        return int.from_bytes(self.data[max(offset, 0) : max(offset + size, 0)], "little")

    def unwritten(self, offset: int, size: int) -> bool:
        end = offset + size
        return end > len(self.data) or self.data[offset:end] == self._fresh[offset:end]

    def has_pattern(self, offset: int, size: int) -> bool:
        return self.unwritten(offset, size) or UNWRITTEN in bytes(self.data[offset : offset + size])

    def clear(self, offset: int, size: int) -> None:
        """Gives what was not written the zeros of a fresh page."""
        step = min(size, 4) or 1
        for at in range(offset, min(offset + size, len(self.data)) - step + 1, step):
            if self.unwritten(at, step):
                self.data[at : at + step] = bytes(step)


class Audit:
    def __init__(self, code: CodeObject, kernel: Kernel) -> None:
        self._subject = Subject(code, kernel)
        self._kernel = kernel
        self._probes: dict[tuple[Finding, ...], PathProbe] = {}

    def probe_for(self, errors: tuple[Finding, ...]) -> Probe:
        """Reports each when a wave reaches its address."""
        if errors not in self._probes:
            watch = self._probes[errors] = PathProbe()
            for finding in errors:
                watch.add_place(finding.address or 0, finding)
        return self._probes[errors]

    @cached_property
    def _reads(self) -> dict[int, list[int]]:
        """By dword, the loads whose result may be used. Compilers load far more than they use."""
        subject, reads = self._subject, defaultdict(list)
        graph = subject.graph
        if graph.entry is None:
            return {}
        loads = {address: (offset, size) for address, offset, size in kernarg_loads(subject, lambda *_: True)}
        after = live_out(graph)
        for block in graph.root.blocks:
            live = after[block]
            for address, instruction in reversed(list(block)) if loads.keys() & block.addresses else ():
                if address in loads:
                    (offset, size), first = loads[address], instruction.operands["sdst"].index
                    for dword in range(size // 4):
                        if live >> first + dword & 1:
                            reads[offset // 4 + dword].append(address)
                live = live_before(instruction, block.mode, live)
        for register in entry_registers(self._kernel):
            if register.name == "kernarg_preload":
                live = live_in(graph, {graph.entry: after[graph.entry]})[graph.entry]
                first = self._kernel.descriptor["user_sgpr_kernarg_preload_offset"]
                for dword in range(register.dwords):
                    if live >> register.first + dword & 1:
                        reads[first + dword].append(self._kernel.start)
        return dict(reads)

    def _loads_of(self, argument: Argument) -> list[int]:
        dwords = range(argument.offset // 4, (argument.offset + argument.size + 3) // 4)
        return sorted({address for dword in dwords for address in self._reads.get(dword, ())})

    def review(
        self, block: Block, expected: bytes, geometry: Geometry, memory: Memory
    ) -> tuple[tuple[Finding, ...], list[Finding]]:
        """Errors, each for a wave that reaches its address, and warnings. `expected` has the hidden ones."""
        doubts = [
            doubt
            for argument in self._kernel.arguments
            for doubt in (
                self._hidden(argument, block, expected, geometry)
                if argument.hidden
                else self._explicit(argument, block, geometry, memory)
            )
        ]
        # One wrong offset moves all the later arguments, so the first stands for them.
        cause = next(
            (doubt for doubt in doubts if doubt.rule is KERNARG_ARGUMENT_MISPLACED and doubt.proven), None
        )
        if cause and self._loads_of(cause.argument):
            later = (a for a in self._kernel.arguments if not a.hidden and a.offset > cause.argument.offset)
            doubts += [cause._replace(argument=argument) for argument in later]
        stops, warnings = [], []
        for doubt in doubts:
            loads, told = self._loads_of(doubt.argument), cause if cause and doubt.proven else doubt
            if not (loads or (doubt.proven and self._may_read_unseen(doubt.argument))):
                continue
            details = {"argument": argument_name(self._kernel, told.argument), "offset": told.argument.offset}
            places: list[int | None] = [*loads] or [None]
            for address in places:
                finding = self._subject.finding(told.rule, told.message, told.help, address, details=details)
                if not (doubt.proven and loads):
                    warnings.append(replace(finding, severity="warning"))
                    break
                stops.append(finding)
        spared = {doubt.argument for doubt in doubts if doubt.proven and self._loads_of(doubt.argument)}
        for argument in self._kernel.arguments:
            if argument in spared or not block.has_pattern(argument.offset, argument.size):
                continue
            # Where hidden arguments are never read, the program may be using their place for something else.
            read = argument.hidden and (self._loads_of(argument) or self._subject.graph.root.calls)
            if read or (not argument.hidden and argument.size >= 4):
                block.clear(argument.offset, argument.size)
        return tuple(stops), warnings

    def _may_read_unseen(self, argument: Argument) -> bool:
        """In a callee, or at an offset that the block count selects."""
        count = f"hidden_block_count_{argument.kind[-1]}"
        return argument.kind.startswith(_FROM_PACKET) and (
            bool(self._subject.graph.root.calls)
            or any(self._loads_of(other) for other in self._kernel.arguments if other.kind == count)
        )

    def _hidden(self, argument: Argument, block: Block, expected: bytes, shape: Geometry) -> Iterator[_Doubt]:
        kind, offset, size = argument.kind, argument.offset, argument.size
        value, unwritten = block.number(offset, size), block.unwritten(offset, size)
        wanted = int.from_bytes(expected[offset : offset + size], "little")
        if value == wanted and not unwritten and kind not in _SERVICES:
            return
        missing = offset + size > len(block.data)
        state = "was never written" if unwritten else f"holds {value:,}"
        if missing:
            state = f"is beyond the block's {len(block.data):,} bytes"
        message = f"the kernel reads the hidden argument {kind} at kernarg offset {offset}, which {state}"
        help = "fill in the hidden arguments too, at the offsets that `wavetank info` lists"
        if kind.startswith(_FROM_PACKET):
            axis = "xyz".find(kind[-1])
            items, group = shape.size[axis], shape.block[axis]
            # Two share a dword, so that one is loaded does not show that it is used.
            if size < 4 and axis and items == 1:
                return
            whole_groups = {"hidden_block_count": divide_up(items, group), "hidden_remainder": 0}
            if not unwritten and value == whole_groups.get(kind[:-2]):
                return
            # A count that differs may be meant: a launcher can split one grid into several dispatches.
            meant = kind.startswith("hidden_block_count") and value and not unwritten
            harmless = unwritten and not wanted and not missing
            if not (harmless and size < 4):
                message += f"; the packet makes it {wanted:,}"
                yield _Doubt(argument, KERNARG_HIDDEN_NOT_FILLED, message, help, not (meant or harmless))
        elif kind in _OTHERS_KNOWN and wanted:
            if unwritten or not value:
                yield _Doubt(argument, KERNARG_HIDDEN_NOT_FILLED, f"{message}; it should be {wanted:,}", help)
        elif unwritten or (kind in _SERVICES and not value):
            yield _Doubt(
                argument, KERNARG_HIDDEN_NOT_FILLED, message, help, missing and kind not in _SERVICES
            )

    def _explicit(
        self, argument: Argument, block: Block, shape: Geometry, memory: Memory
    ) -> Iterator[_Doubt]:
        offset, size = argument.offset, argument.size
        parts = [(offset, 4), (offset + 4, 4)] if size == 8 else [(offset, size)]
        if size < 4 and offset + size <= len(block.data):  # a byte or two could match the pattern by chance
            parts = [(offset & ~3, min(4, len(block.data) - (offset & ~3)))]
        unwritten = [part for part in parts if size and block.unwritten(*part)]
        value = block.number(offset, size) if size <= 8 else 1
        is_pointer = argument.kind == "global_buffer" and size == 8
        if not unwritten and value and not (is_pointer and not memory.at(value)):
            return
        reads = f"the kernel reads {argument_name(self._kernel, argument)} at kernarg offset {offset}"
        for at in (offset - 4, offset + 4):
            if is_pointer and at >= 0 and (found := memory.at(block.number(at, 8))):
                message = f"{reads}, but the pointer to {found.name} is at offset {at}"
                yield _Doubt(argument, KERNARG_ARGUMENT_MISPLACED, message, _LAYOUT)
                return
            if size == 4 and (stray := self._stray(block, at, memory)):
                number, certain = stray
                state = "was never written" if unwritten else "is 0"
                message = f"{reads}, which {state}, but the program wrote {number:,} at offset {at}"
                certain = certain or bool(unwritten) or self._is_length(number, block, shape, memory)
                yield _Doubt(argument, KERNARG_ARGUMENT_MISPLACED, message, _LAYOUT, certain)
                return
        if offset + size > len(block.data):
            message = f"{reads}, but the block has {len(block.data):,} bytes"
            yield _Doubt(
                argument,
                KERNARG_ARGUMENT_NOT_WRITTEN,
                message,
                f"allocate {self._kernel.kernarg_size:,} bytes",
            )
        elif len(unwritten) == len(parts):
            yield _Doubt(argument, KERNARG_ARGUMENT_NOT_WRITTEN, f"{reads}, which was never written", _LAYOUT)
        elif unwritten and any(at // 4 in self._reads for at, _ in unwritten):
            yield _Doubt(
                argument,
                KERNARG_ARGUMENT_NOT_WRITTEN,
                f"{reads}, but only 4 of its 8 bytes were written",
                _LAYOUT,
            )

    def _stray(self, block: Block, at: int, memory: Memory) -> tuple[int, bool] | None:
        """A number where none belongs, and whether it has broken a pointer, as no padding could."""
        if at < 0 or block.unwritten(at, 4) or not (number := block.number(at, 4)):
            return None
        owner = next(
            (a for a in self._kernel.arguments if a.offset < at + 4 and at < a.offset + a.size), None
        )
        if owner is None:
            # The upper half of an x86-64 address is what an uninitialised struct's padding usually holds.
            leftover = at % 8 and (number >> 8 in (0x55, 0x56) or number >> 12 == 7)
            return None if leftover else (number, False)
        if owner.kind == "global_buffer" and not memory.at(block.number(owner.offset, 8)):
            half = 32 * (at == owner.offset)
            kept = block.number(owner.offset, 8) >> half & 0xFFFF_FFFF
            if kept and any(each.start >> half & 0xFFFF_FFFF == kept for each in memory.table.mappings):
                return number, True
        return None

    def _is_length(self, number: int, block: Block, shape: Geometry, memory: Memory) -> bool:
        """Whether it is the length that the grid covers, or that of an array which the kernel is given."""
        spans = [*zip(shape.size, shape.block, strict=True), (prod(shape.size), prod(shape.block))]
        pointers = (a.offset for a in self._kernel.arguments if a.kind == "global_buffer")
        sizes = {found.size for offset in pointers if (found := memory.at(block.number(offset, 8)))}
        return number > 1 and (
            any(items - group < number <= items for items, group in spans)
            or not sizes.isdisjoint(number << shift for shift in range(4))
        )


class KernargChecks(Plugin):
    """For dispatches whose packets the program wrote."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._audits: WeakKeyDictionary[LoadedKernel, Audit] = WeakKeyDictionary()

    def probes(self, job: Job) -> list[Probe]:
        kernel, written = job.plan.loaded, job.arguments.written
        if not (written and written.kernarg.host and kernel.strict):
            return []
        if kernel not in self._audits:
            self._audits[kernel] = Audit(kernel.executable.code, kernel.info)
        audit = self._audits[kernel]
        size = len(job.arguments.block)
        data = written.kernarg.contents()[: size + 4]  # the last argument may be 4 bytes late
        block = Block(
            data if written.kernarg.writable else memoryview(bytearray(data)), job.kernarg.start % 4
        )
        errors, warnings = audit.review(block, job.plan.hidden, job.plan.geometry, self._memory)
        job.arguments.block[:] = data[:size]  # the review has cleared what was never written
        job.report(replace(finding, file=kernel.executable.file) for finding in warnings)
        reviewed = job.policy.review(replace(finding, file=kernel.executable.file) for finding in errors)
        return [audit.probe_for(tuple(reviewed))] if reviewed else []
