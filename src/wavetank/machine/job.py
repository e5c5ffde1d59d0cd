"""One dispatch, from its launch to its end."""

import ctypes
import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from wavetank.findings import Error, Finding, KernelError
from wavetank.jit import records
from wavetank.jit.program import Program
from wavetank.machine import abi, jostling
from wavetank.machine.cluster import ClusterState
from wavetank.machine.geometry import Geometry
from wavetank.machine.loader import Executable
from wavetank.machine.memory import Mapping, Memory, Table, address_of
from wavetank.machine.services import Session, as_text
from wavetank.semantics.mode import Mode

_LARGEST_BATCH = 32
_SPARE_RECORDS = 8
_SHUFFLED = 64  # with a seed, clusters start out of order within runs of this many
_PACKET_OFFSET = 1 << 32  # from the kernarg block


@dataclass(eq=False)
class Plan:
    """All of a launch but its arguments, worked out once for launches that repeat."""

    executable: Executable
    program: Program
    geometry: Geometry
    findings: list[Finding]  # those that hold for every such launch, as the policy wants them
    queue: int
    seed: int
    threads: int
    spare: list[ClusterState]  # records left by earlier launches of the kernel
    service_slots: dict[str, int]  # see services.slots_of
    halts: int  # see records.Dispatch
    pattern: int = field(init=False)
    hidden: bytes = field(init=False)
    template: records.Dispatch = field(init=False)

    def __post_init__(self) -> None:
        geometry, kernel = self.geometry, self.program.kernel
        # An ordinary float of about 1e20 or -1e20, as an address far from any, and never a small number.
        self.pattern = (0xE0DE_AD5B + self.seed * 0x9E37_79B1) & 0x80FF_FFFF | 0x6040_0101
        self.hidden = abi.hidden_arguments(kernel, geometry, self.queue)
        self.template = template = records.Dispatch()
        template.clusters, template.clustered = geometry.clusters, geometry.clustered
        template.batch = max(1, min(geometry.clusters // (64 * self.threads), _LARGEST_BATCH))
        template.queue, template.pattern = self.queue, self.pattern
        if self.seed:
            template.seed, template.batch = self.seed % 0xFFFF_FFFF or 1, 1
            template.shuffle = (1 << max(min(geometry.resident // 2, _SHUFFLED), 1).bit_length() - 1) - 1
        template.code_base, template.code_size = self.executable.base, len(self.executable.image.data)
        template.mode, template.strict = Mode.at_start(kernel.descriptor), self.program.strict
        template.halts = self.halts
        sizes = {
            "grid": geometry.grid,
            "cluster": geometry.layout.cluster,
            "block": geometry.block,
            "size": geometry.size,
        }
        for name, dimensions in sizes.items():
            for axis, size in zip("xyz", dimensions, strict=True):
                setattr(template, f"{name}_{axis}", size)


class Written(NamedTuple):
    """A dispatch packet that a program wrote itself. Its kernarg block is used where it lies."""

    packet: bytes
    kernarg: Mapping  # from the block's start to the end of its allocation
    queue: int


@dataclass(eq=False, slots=True)
class Arguments:
    block: bytearray
    mappings: list[Mapping]  # those that last for this dispatch only
    named: list[tuple[int, int, str]]  # each pointer argument's start, size and name, for messages
    complete: bool = True  # False for a raw block that stops short of the kernel's kernarg size
    as_written: bool = False  # a raw block, which gets no pointers to the host's services
    written: Written | None = None


@dataclass(eq=False, slots=True)
class Outcome:
    """What is kept of a dispatch. It holds none of the caller's memory."""

    findings: list[Finding]  # once it has ended, only those that are not errors
    approximate: set[str] = field(default_factory=set)
    instructions: int = 0
    output: list[bytes] = field(default_factory=list)

    @property
    def text(self) -> str:
        return as_text(b"".join(self.output))


class Job:
    def __init__(self, plan: Plan, arguments: Arguments, memory: Memory, number: int) -> None:
        self.plan = plan
        self.arguments = arguments
        self.error: Error | None = None  # what stopped it, whether or not the user wants to be told
        self.failure: Error | None = None  # once it has ended: all the errors that the user is told of
        self.outcome = Outcome(list(plan.findings))
        # By fault and address: the errors that its waves went on from, and how often.
        self.incidents: dict[tuple[int, int], Finding] = {}
        self.occurrences: Counter[tuple[int, int]] = Counter()
        self.done = False
        self.origin: object = None  # for the scheduler's observers: what launched it
        self.session: Session | None = None  # while it runs, if it uses the host's services
        self.resident = 0  # records in use
        self.running = 0  # those that a thread is in
        self.short_turns = jostling.short_turns(plan.seed)
        self.output_seen = 0  # how many pieces of its output there were after its last turn
        self.stalled_turns = 0  # since a cluster last finished
        self._handed_back: list[tuple[int, int]] = []

        block, kernel = arguments.block, plan.program.kernel
        start = memory.passing_address(len(block))
        self.kernarg = Mapping(start, len(block), address_of(block), False, "the kernarg block", block)
        contents = abi.packet(plan.geometry, plan.executable.base + kernel.descriptor_address, start)
        if written := arguments.written:
            self.kernarg, contents = written.kernarg, bytearray(written.packet)
        packet = Mapping(
            start + _PACKET_OFFSET, 64, address_of(contents), False, "the dispatch packet", contents
        )
        if memory.monitor:
            for mapping in arguments.mappings:
                mapping.shadow = memory.monitor.shadow(mapping)
        self.table = table = Table.of([*arguments.mappings, self.kernarg, packet])
        self.dispatch = dispatch = records.Dispatch.from_buffer_copy(plan.template)
        dispatch.id, dispatch.packet, dispatch.kernarg = number, packet.start, start
        dispatch.kernarg_end = start + len(block) + (64 if arguments.complete else -len(block) % 4)
        dispatch.regions, dispatch.region_count = table.address, len(table.mappings)
        if written:
            dispatch.kernarg, dispatch.kernarg_end = self.kernarg.start, self.kernarg.end + 64
            dispatch.queue = written.queue

    def report(self, findings: Iterable[Finding]) -> None:
        """Adds findings that do not stop it."""
        self.outcome.findings += self.plan.program.policy.review(findings)

    def has_errors(self) -> bool:
        """Whether it has gone on from an error that the user wants to be told of."""
        found = self.outcome.findings + self._reviewed(list(self.incidents.values()))
        return any(finding.severity == "error" for finding in found)

    def conclude(self) -> None:
        """Sorts all that it met into its `failure` and the findings of its outcome."""
        outcome = self.outcome
        if not (self.error or self.incidents or outcome.findings):
            return
        met = [replace(first, count=self.occurrences[place]) for place, first in self.incidents.items()]
        if isinstance(self.error, KernelError):
            met += self.error.findings
        found = outcome.findings + self._reviewed(met)
        errors = [finding for finding in found if finding.severity == "error"]
        outcome.findings = [finding for finding in found if finding.severity != "error"]
        if self.error and not isinstance(self.error, KernelError):
            self.failure = self.error
            outcome.findings += errors  # so that they are still shown
        elif errors:
            self.failure = KernelError(errors)
            self.failure.output = outcome.text
            self.failure.ran_to_end = self.error is None

    def _reviewed(self, met: list[Finding]) -> list[Finding]:
        """A static finding was reviewed before the launch. An instruction may find the same as it runs."""
        faults = self.plan.program.faults.values()
        static = {
            (fault.finding.rule, fault.finding.address, fault.finding.message)
            for fault in list(faults)
            if not isinstance(fault, str) and fault.finding
        }
        known = [each for each in met if (each.rule, each.address, each.message) in static]
        places = {(each.rule, each.address) for each in known}
        others = [each for each in met if (each.rule, each.address) not in places]
        return known + self.plan.program.policy.review(others)

    @property
    def unstarted(self) -> int:
        """Clusters that no record has claimed."""
        unclaimed: int = max(self.dispatch.clusters - self.dispatch.next, 0)
        return (
            unclaimed + sum(last - first for first, last in self._handed_back)
            if self.overtaken
            else unclaimed
        )

    @property
    def overtaken(self) -> bool:
        """Whether a cluster is still to start that hardware would have started before one that has."""
        return bool(self._handed_back)

    def take_record(self) -> ClusterState:
        plan = self.plan
        while plan.spare:
            record = plan.spare.pop()
            if record.layout == plan.geometry.layout and record.program is plan.program:
                break
        else:
            record = ClusterState(plan.program, plan.geometry.layout, plan.pattern)
        header = record.header
        header.dispatch = ctypes.addressof(self.dispatch)
        header.next = header.last = header.alone = header.live = header.instructions = 0
        header.incident_count = 0
        if self._handed_back:
            first, last = heapq.heappop(self._handed_back)
            header.next, header.last = first, first + 1
            if first + 1 < last:
                heapq.heappush(self._handed_back, (first + 1, last))
        self.resident += 1
        return record

    def hand_back_batch(self, record: ClusterState) -> None:
        """A cluster that waits must not hold up those claimed with it."""
        header = record.header
        self.dispatch.batch = 1
        if header.next < header.last:
            heapq.heappush(self._handed_back, (header.next, header.last))
            header.last = header.next
        header.alone = 1

    def release(self, record: ClusterState) -> None:
        self.resident -= 1
        if record.program.marks:
            marks = record.header.marks
            self.outcome.approximate.update(
                name for name, number in list(record.program.marks.items()) if marks[number]
            )
            ctypes.memset(marks, 0, len(marks))
        if len(self.plan.spare) < _SPARE_RECORDS:
            self.plan.spare.append(record)
