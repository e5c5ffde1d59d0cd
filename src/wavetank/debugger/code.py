"""A kernel translated for debugging: in blocks that can refuse to start, and one instruction at a time."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from wavetank.debugger.native import REFUSED, SIGNALS, YIELDED, Recorder, control_of
from wavetank.jit.block import Block, Key
from wavetank.jit.emit import Emitter
from wavetank.jit.instrumentation import Instrumentation
from wavetank.jit.native import Effort
from wavetank.jit.program import Piece, Program
from wavetank.jit.records import SLOTS, Status
from wavetank.jit.runner import START
from wavetank.lanes import U32, Value, constant, minimum
from wavetank.sanitizers.monitor import Sanitized
from wavetank.semantics.mode import Mode

STACK_POINTER, FRAME_POINTER = 32, 33  # scalar registers
DEPTH = SIGNALS - 4  # of a wave's calls. Each has three words, in the slots below this.
CALL = 12  # bytes: the return address, and the caller's stack and frame pointers
_STEPS_TOGETHER = 16
_LONGEST_BLOCK = (
    96  # instructions: a stop inside a block has to wait for those before it to be compiled singly
)
_MEMORY = frozenset({"vmem", "ds", "smem", "tensor"})


def call_capacity(program: Program) -> int:
    """Code objects have no rules for unwinding, so waves note their calls, in the slots that checks leave."""
    return max(len(SLOTS) - len(program.instrumentation.slots) - 4, 0) // 3


class _Exact(Program):
    """It numbers its faults and marks with the original, so that the machine can explain them."""

    prunes = False

    def __init__(self, original: Program, instrumentation: Instrumentation, watches: bool) -> None:
        image = original._image.obj
        assert isinstance(image, bytearray)
        self.capacity = call_capacity(original)
        watched = replace(
            instrumentation, observer=Recorder(instrumentation.observer, watches, self.capacity > 0)
        )
        policy = replace(original.policy, stop_at_first_error=True)
        super().__init__(
            original.kernel,
            image,
            original._code,
            strict=original.strict,
            instrumentation=watched,
            policy=policy,
        )
        self.faults, self.marks = original.faults, original.marks
        self.watches = watches
        self.words = len(image) // 4

    def traits(self, address: int) -> frozenset[str]:
        instruction = self.decode(address)
        return instruction.opcode.traits if instruction else frozenset()


class _Blocks(_Exact):
    def __init__(self, original: Program, instrumentation: Instrumentation, watches: bool) -> None:
        super().__init__(original, instrumentation, watches)
        self.covered: set[Key] = set()

    def starts_block(self, key: Key) -> bool:
        return key in self._pieces

    def _is_full(self, block: Block) -> bool:
        accesses = self.watches and not _MEMORY.isdisjoint(self.traits(block.keys[-1].address))
        return accesses or len(block.keys) == _LONGEST_BLOCK

    def _divide(self, blocks: dict[Key, Block]) -> None:
        self.covered.update(key for block in blocks.values() for key in block.keys)
        super()._divide(blocks)

    def _emit(self, blocks: Sequence[Block]) -> Emitter:
        return _BlockEmitter(self, blocks)


class _Steps(_Exact):
    def add(self, key: Key, blocks: _Blocks) -> None:
        """Compiles the instruction at a key, and a few of those that follow it in its block."""
        traced = [self._trace(key, set())]
        while len(traced) < _STEPS_TOGETHER:
            exit = traced[-1].exit
            if exit.taken or not exit.onward or blocks.starts_block(exit.onward):
                break
            if exit.onward.number in self.table or exit.onward not in blocks.covered:
                break
            traced.append(self._trace(exit.onward, set()))
        self._compile(Piece(traced, Effort.QUICK))

    def _is_full(self, block: Block) -> bool:
        return True

    def _emit(self, blocks: Sequence[Block]) -> Emitter:
        return _StepEmitter(self, blocks)


class _StepEmitter(Emitter):
    def __init__(self, program: _Exact, blocks: Sequence[Block]) -> None:
        self._program = program
        super().__init__(program.kernel, blocks, program.instrumentation.observer)

    def _depart(self, block: Block, count: Value) -> None:
        exit, wave = block.exit, self._wave
        last = block.keys[-1].address if block.keys else START
        if self._program.capacity:
            self._note_call(block, last)
        if exit.condition is not None and exit.taken:
            with self.when(exit.condition):
                self._move(exit.taken, last, count, exit.yields)
        if exit.address is not None and exit.mode is not None:
            with self.when((exit.address <= last) & (count >= wave.limit)):
                self._return(exit.address, exit.mode, YIELDED)
            self._return(exit.address, exit.mode, Status.READY)
        elif exit.onward is None:
            self.leave(Status.ENDED)
        elif exit.waits:
            self._return(*exit.onward, Status.WAITING)
        else:
            self._move(exit.onward, last, count, exit.yields)

    def _move(self, key: Key, last: int, count: Value, yields: bool) -> None:
        if yields or key.address <= last:
            with self.when(count >= self._wave.limit, rare=True):
                self._return(*key, YIELDED)
        self._proceed(key)

    def _proceed(self, key: Key) -> None:
        self._return(*key, Status.READY)

    def _return(self, address: Value | int, mode: Value | int, status: int) -> None:
        self._wave.pc, self._wave.mode = address, mode
        self.leave(status)

    def _note_call(self, block: Block, last: int) -> None:
        place, capacity = self._wave.place + DEPTH, self._program.capacity
        if not block.keys:
            self.store(place, constant(0, U32), 4)  # and the signals
        elif "call" in self._program.traits(last) and (call := self._program.decode(last)):
            depth = self.load(place, U32)
            self.store(place, depth + 1)
            with self.when(depth < capacity):
                entry = self._wave.place + (DEPTH - CALL - depth * CALL)
                self.store(entry, constant(last + call.size, U32))
                pointers = self.load(self._wave.address_of("scalars") + 4 * STACK_POINTER, U32, 2)
                self.store(entry + 4, pointers)
        elif block.exit.address is not None and "branch" in self._program.traits(last):
            depth = self.load(place, U32)
            expected = self.load(self._wave.place + (DEPTH - minimum(depth, capacity) * CALL), U32)
            with self.when((depth != 0) & ((depth > capacity) | (expected == block.exit.address))):
                self.store(place, depth - 1)


class _BlockEmitter(_StepEmitter):
    def _enter(self, block: Block) -> None:
        if not block.keys:
            return
        control, words = control_of(self._wave), self._program.words
        first, last = (min(key.address // 4, words) for key in (block.keys[0], block.keys[-1]))
        marks = control.marks
        late = self._wave.instructions + len(block.keys) > control.horizon
        marked = self.load(marks + 4 * first, U32) != self.load(marks + 4 * (last + 1), U32)
        with self.when(late | marked, rare=True):
            others = (control.marked != 0) & (control.marked != control.running)
            # The loop has already looked at the first instruction of the block that it enters.
            seen = self._wave.instructions == control.entered
            clear = self.load(marks + 4 * (first + 1), U32) == self.load(marks + 4 * (last + 1), U32)
            with self.when(late | ~(others | (seen & clear))):
                self._return(*block.key, REFUSED)

    def _proceed(self, key: Key) -> None:
        if key in self._labels:
            self.go(self._labels[key])
        else:
            super()._proceed(key)


class Code:
    """With `sanitizes` off it runs just as it does with it on, but leaves the sanitizers' state alone."""

    def __init__(self, original: Program, *, sanitizes: bool, watches: bool, mode: int) -> None:
        instrumentation = original.instrumentation
        if isinstance(instrumentation, Sanitized) and not sanitizes:
            sites = instrumentation.sites
            hooks = [sites.take_turns if hook is sites else hook for hook in instrumentation.hooks]
            instrumentation = Instrumentation(hooks, instrumentation.slots)
        self.blocks = _Blocks(original, instrumentation, watches)
        self.steps = _Steps(original, instrumentation, watches)
        self.blocks.translate(key_of(START, mode))

    def translate(self, key: Key) -> None:
        blocks = self.blocks
        if key.number not in blocks.table and (blocks.starts_block(key) or key not in blocks.covered):
            blocks.translate(key)
        else:
            self.steps.add(key, blocks)


def key_of(address: int, mode: int) -> Key:
    return Key(address, Mode(mode))


_codes: WeakKeyDictionary[Program, dict[tuple[bool, bool], Code]] = WeakKeyDictionary()


def code_for(original: Program, mode: int, *, sanitizes: bool, watches: bool) -> Code:
    known = _codes.setdefault(original, {})
    if (sanitizes, watches) not in known:
        known[sanitizes, watches] = Code(original, sanitizes=sanitizes, watches=watches, mode=mode)
    return known[sanitizes, watches]


def covered(original: Program) -> set[Key]:
    return set().union(*(code.blocks.covered for code in _codes.get(original, {}).values()))
