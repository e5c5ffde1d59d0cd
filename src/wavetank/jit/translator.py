"""Turns a kernel's instructions into blocks, by running their definitions and its probes on a tracer."""

import zlib
from bisect import bisect_right
from collections.abc import Container, Sequence
from heapq import heappop, heappush

from wavetank.findings import UnsupportedError
from wavetank.findings.policy import Policy
from wavetank.isa.decoder import decoder
from wavetank.isa.instruction import Instruction
from wavetank.jit.block import START, Block, Key
from wavetank.jit.host import current_host
from wavetank.jit.probe import Probe
from wavetank.jit.records import Failure
from wavetank.jit.trace import Tracer
from wavetank.objects import Kernel
from wavetank.rules.isa import ISA_ILLEGAL_INSTRUCTION, ISA_JUMP_OUTSIDE_CODE
from wavetank.semantics.execute import execute
from wavetank.semantics.start import start
from wavetank.semantics.wave import Fault, Wave


class Translator:
    """It also numbers the faults and the approximate operations that native code reports."""

    def __init__(
        self, kernel: Kernel, image: bytearray, code: Sequence[range], *, strict: bool, policy: Policy
    ) -> None:
        self.kernel = kernel
        self.target = kernel.target
        self.host = current_host()
        self.strict = strict
        self.policy = policy
        self.faults: dict[int, Fault | str] = {}
        self.marks: dict[str, int] = {}
        self._image = memoryview(image)
        self._code = code
        self._decoder = decoder(kernel.target, kernel.wave_size)

    def fault_number(self, fault: Fault | str) -> int:
        # From the text alone, so that the same code has the same cache key in every run.
        text = fault if isinstance(fault, str) else fault.rule.id + fault.message + fault.help
        if not isinstance(fault, str) and fault.finding:
            text += repr((fault.finding.address, fault.finding.related))
        number = max(zlib.crc32(text.encode()), max(Failure) + 1)
        self.faults[number] = fault
        return number

    def stops_at(self, fault: Fault | str) -> bool:
        if isinstance(fault, str) or fault.rule.fatal:
            return True
        if fault.finding:  # the policy has seen it already, and wants it
            return self.policy.stop_at_first_error and fault.finding.severity == "error"
        return self.policy.stops_at(fault.rule, self.kernel.name)

    def mark_number(self, operation: str) -> int:
        return self.marks.setdefault(operation, len(self.marks))

    def decode(self, address: int) -> Instruction | None:
        span = self._span(address)
        return self._decoder.decode(self._image[: span.stop], address) if span else None

    def _span(self, address: int) -> range | None:
        index = bisect_right(self._code, address, key=lambda span: span.start) - 1
        return self._code[index] if index >= 0 and address in self._code[index] else None

    def function(self, root: Key, probes: Sequence[Probe], longest: int) -> dict[Key, Block]:
        """Every block that direct branches and returns from calls lead to."""
        blocks: dict[Key, Block] = {}
        owners: dict[Key, Key] = {}  # for each instruction, its block
        leaders = {root}  # where blocks start
        queue = [root]
        while queue:
            block = self.block(heappop(queue), probes, longest, leaders)
            blocks[block.key] = block
            owners.update(dict.fromkeys(block.keys, block.key))
            for target in (*block.exit.targets, block.exit.returns_to):
                if target is not None and target not in leaders:
                    leaders.add(target)
                    heappush(queue, target)
                    if target in owners and owners[target] not in queue:
                        heappush(
                            queue, owners[target]
                        )  # that block must now end at the target: trace it again
        return blocks

    def block(
        self, key: Key, probes: Sequence[Probe], longest: int, leaders: Container[object] = ()
    ) -> Block:
        """Of at most `longest` instructions. It ends before any of the `leaders`."""
        tracer = Tracer(self, key)
        cursor = tracer.cursor
        keys = tracer.block.keys
        wave = _viewed(tracer, probes)
        if key.address == START:
            for probe in probes:
                probe.at_start(tracer)
            start(wave)
        while not tracer.ended:
            cursor.address = cursor.next_address
            keys.append(Key(cursor.address, cursor.mode))
            self._instruction(tracer, wave, probes)
            if tracer.is_full or len(keys) == longest or (cursor.next_address, cursor.mode) in leaders:
                break
        return tracer.finish()

    def _instruction(self, tracer: Tracer, wave: Wave, probes: Sequence[Probe]) -> None:
        cursor = tracer.cursor
        instruction = self.decode(cursor.address)
        if instruction is None:
            tracer.fail(self._not_code(cursor.address))
            return
        cursor.next_address = cursor.address + instruction.size
        wave.begin_instruction()
        for probe in probes:
            probe.before(tracer, instruction)
        try:
            execute(wave, instruction)
        except UnsupportedError as error:
            tracer.fail(str(error))

    def _not_code(self, address: int) -> Fault:
        if not self._span(address):
            help = "check the branch or call that leads here, and end every path with s_endpgm"
            return Fault(ISA_JUMP_OUTSIDE_CODE, "the wave reached an address that holds no code", help)
        word = int.from_bytes(self._image[address : address + 4], "little")
        help = f"build the code for {self.target.name}, and keep data off the paths that waves take"
        return Fault(
            ISA_ILLEGAL_INSTRUCTION, f"{word:#010x} is not an instruction on {self.target.name}", help
        )


def _viewed(wave: Wave, probes: Sequence[Probe]) -> Wave:
    """The wave inside each probe's view of it. Register copies are given out in order, from 1."""
    next_copy = 1 + sum(probe.register_copies for probe in probes)
    for probe in reversed(probes):
        next_copy -= probe.register_copies
        wave = probe.view(wave, next_copy)
    return wave
