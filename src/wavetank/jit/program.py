"""A kernel's translated code. Functions are traced when first reached, and compiled a piece at a time."""

import threading
import zlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush

from wavetank.findings import UnsupportedError
from wavetank.findings.policy import Policy
from wavetank.isa.decoder import decoder
from wavetank.isa.instruction import Instruction
from wavetank.jit import liveness, native
from wavetank.jit.block import Block, Key
from wavetank.jit.emit import Emitter
from wavetank.jit.instrumentation import Instrumentation
from wavetank.jit.native import Effort
from wavetank.jit.records import Failure
from wavetank.jit.routines import address_of
from wavetank.jit.runner import START
from wavetank.jit.table import EntryTable
from wavetank.jit.trace import Tracer
from wavetank.lanes import U32, constant
from wavetank.objects import Kernel
from wavetank.semantics import rules
from wavetank.semantics.execute import execute
from wavetank.semantics.start import start
from wavetank.semantics.wave import Fault

LONGEST_BLOCK = 400  # instructions
PIECE = 1200  # instructions compiled together, unless that would cut a loop of up to four times as many
QUICK_ABOVE = 2500  # a function with more instructions is compiled quickly first, and well where it is hot


@dataclass(eq=False)
class Piece:
    blocks: list[Block]
    effort: Effort
    function: Emitter | None = None


class Program:
    prunes = True  # if not, every register holds its true value between blocks

    def __init__(
        self,
        kernel: Kernel,
        image: bytearray,
        code: Sequence[range],
        *,
        strict: bool,
        instrumentation: Instrumentation,
        policy: Policy,
    ) -> None:
        self.kernel = kernel
        self.target = kernel.target
        self.strict = strict
        self.policy = policy
        self.instrumentation = instrumentation
        self.table = EntryTable()
        self.faults: dict[int, Fault | str] = {}
        self.marks: dict[str, int] = {}
        self._image = memoryview(image)
        self._code = code
        self._decoder = decoder(kernel.target, kernel.wave_size)
        self._pieces: dict[Key, Piece] = {}
        self._loaded: list[native.Code] = []  # replaced code too: another thread may still be in it
        self._lock = threading.Lock()

    def fault_number(self, fault: Fault | str) -> int:
        # From the text alone, so that the same code has the same cache key in every run.
        text = fault if isinstance(fault, str) else fault.rule.id + fault.message + fault.help
        if not isinstance(fault, str) and fault.finding:
            text += repr((fault.finding.address, fault.finding.related))
        number = max(zlib.crc32(text.encode()), len(Failure) + 1)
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

    def translate(self, key: Key) -> None:
        """Puts code for this place in the table."""
        with self._lock:
            if key.number not in self.table:
                if key not in self._pieces:
                    self._divide(self._trace_function(key))
                self._compile(self._pieces[key])

    def improve(self, key: Key) -> None:
        """Recompiles a place where a wave was found to be spending time."""
        piece = self._pieces.get(key)
        if piece and piece.function and self._lock.acquire(blocking=False):
            try:
                piece.effort = Effort.GOOD
                self._compile(piece)
            finally:
                self._lock.release()

    def _compile(self, piece: Piece) -> None:
        function = piece.function or self._emit(piece.blocks)
        code = native.load(function, piece.effort, address_of)
        self._loaded.append(code)
        for number, key in enumerate(function.keys):
            self.table.add(key.number, code.address, number)
        piece.function, piece.blocks = function if piece.effort is Effort.QUICK else None, []

    def _emit(self, blocks: Sequence[Block]) -> Emitter:
        return Emitter(self.kernel, blocks, self.instrumentation.observer)

    def _trace_function(self, root: Key) -> dict[Key, Block]:
        """Every block that direct branches and returns from calls lead to."""
        blocks: dict[Key, Block] = {}
        owners: dict[Key, Key] = {}
        leaders, queue = {root}, [root]
        while queue:
            block = self._trace(heappop(queue), leaders)
            blocks[block.key] = block
            owners.update(dict.fromkeys(block.keys, block.key))
            for target in (*block.exit.targets, block.exit.returns_to):
                if target is not None and target not in leaders:
                    leaders.add(target)
                    heappush(queue, target)
                    if target in owners and owners[target] not in queue:
                        heappush(queue, owners[target])  # it ran over the head of a loop
        if self.prunes:
            liveness.prune(blocks)
        return blocks

    def _trace(self, key: Key, leaders: set[Key]) -> Block:
        wave = self.instrumentation.tracer(self, key)
        if key.address == START:
            start(wave)
            for slot in self.instrumentation.slots:
                wave.set_state(slot, constant(0, U32))
        while not wave.ended:
            wave.address = wave.next_address
            wave.block.keys.append(Key(wave.address, wave.mode))
            self._trace_instruction(wave)
            wave.between_instructions()
            if self._is_full(wave.block) or (wave.next_address, wave.mode) in leaders:
                break
        return wave.finish()

    def _is_full(self, block: Block) -> bool:
        return len(block.keys) == LONGEST_BLOCK

    def _trace_instruction(self, wave: Tracer) -> None:
        instruction = self.decode(wave.address)
        if instruction is None:
            wave.fail(self._not_code(wave.address))
            return
        wave.next_address = wave.address + instruction.size
        for hook in self.instrumentation.hooks:
            hook(wave, instruction)
        try:
            execute(wave, instruction)
        except UnsupportedError as error:
            wave.fail(str(error))

    def _not_code(self, address: int) -> Fault:
        if not self._span(address):
            help = "check the branch or call that leads here, and end every path with s_endpgm"
            return Fault(rules.OUTSIDE_CODE, "the wave reached an address that holds no code", help)
        word = int.from_bytes(self._image[address : address + 4], "little")
        help = f"build the code for {self.target.name}, and keep data off the paths that waves take"
        return Fault(rules.ILLEGAL, f"{word:#010x} is not an instruction on {self.target.name}", help)

    def _divide(self, blocks: dict[Key, Block]) -> None:
        ordered = [blocks[key] for key in sorted(blocks)]
        effort = Effort.QUICK if sum(len(block.keys) for block in ordered) > QUICK_ABOVE else Effort.GOOD
        loop_ends = {t: block.key for block in ordered for t in block.exit.targets if t <= block.key}
        piece, length, in_loop_until = Piece([], effort), 0, ordered[0].key
        for block in ordered:
            if length >= (PIECE if block.key > in_loop_until else 4 * PIECE):
                piece, length = Piece([], effort), 0
            piece.blocks.append(block)
            self._pieces[block.key] = piece
            length += len(block.keys)
            in_loop_until = max(in_loop_until, loop_ends.get(block.key, in_loop_until))
