"""A kernel's translated code. Functions are traced when first reached, and compiled a piece at a time.

The native loop comes back to Python when it finds no code for a place, and `translate` then adds some to the
tables that it searches. A long function is compiled quickly at first, and `improve` redoes its hot pieces.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

from wavetank.findings import UnsupportedError
from wavetank.jit import liveness, native
from wavetank.jit.block import Block, Key
from wavetank.jit.emit import Chaining, Emitter
from wavetank.jit.native import Effort
from wavetank.jit.probe import Probe
from wavetank.jit.records import PLANES
from wavetank.jit.routines import Surroundings, address_of
from wavetank.jit.states import States
from wavetank.jit.table import EntryTable
from wavetank.jit.translator import Translator

LONGEST_BLOCK = 400  # instructions
PIECE = 1200  # instructions that are compiled together
_LONGEST_PIECE = 4 * PIECE  # a piece grows up to this rather than end inside a loop
QUICK_ABOVE = 2500  # a function with more instructions is compiled quickly first, and well where it is hot
# A stop inside a block has to wait for the instructions before it to be compiled singly.
_LONGEST_STOPPABLE_BLOCK = 96
_STEPS_TOGETHER = 16  # single instructions that are compiled at one time


@dataclass(eq=False)
class Piece:
    """Neighbouring blocks that become one native function."""

    blocks: list[Block]  # empty once they have been emitted
    effort: Effort
    function: Emitter | None = None  # kept while a better translation may be wanted


def _loop_ends(ordered: Sequence[Block]) -> dict[Key, Key]:
    """For the head of each loop, the last block that branches back to it."""
    ends = {}
    for block in ordered:
        for target in block.exit.targets:
            if target <= block.key:
                ends[target] = block.key
    return ends


class Program:
    """A `stoppable` one obeys stop conditions, and every register holds its true value between its blocks.

    One that is `like` another has the same states and register copies, so both can run the same records.
    """

    def __init__(
        self,
        translator: Translator,
        probes: Sequence[Probe],
        *,
        stoppable: bool = False,
        like: "Program | None" = None,
    ) -> None:
        self.translator = translator
        self.kernel = translator.kernel
        self.host = translator.host
        self.probes = probes
        self.stoppable = stoppable
        if like:
            self.states: States = like.states
            self.planes: int = like.planes
        else:
            self.states = States.of(state for probe in probes for state in probe.states())
            self.planes = 1 + sum(probe.register_copies for probe in probes)
        if self.planes > PLANES:
            raise UnsupportedError(f"the plugins ask for more than {PLANES - 1} copies of the registers")
        self.yields_at_polls = any(probe.yields_at_polls for probe in (like or self).probes)
        self.blocks = EntryTable()
        self.steps = EntryTable()  # single instructions
        self.covered: set[Key] = set()  # if it is stoppable: every instruction that has been traced
        wrappers = tuple(probe.wrapper for probe in probes if probe.wrapper)
        self._surroundings = Surroundings(wrappers, self.states.for_routines)
        self._pieces: dict[Key, Piece] = {}
        self._loaded: list[native.Code] = []  # replaced code too: another thread may still be in it
        self._lock = threading.Lock()

    def translate(self, key: Key) -> None:
        """Puts code for this place in the tables."""
        with self._lock:
            inside_block = key in self.covered and key not in self._pieces
            if key.number not in self.blocks and not inside_block:
                if key not in self._pieces:
                    self._divide(self._trace_function(key))
                self._compile(self._pieces[key])
            elif self.stoppable:
                self._add_steps(key)

    def improve(self, key: Key) -> None:
        """Recompiles a place where a wave was found to be spending time."""
        piece = self._pieces.get(key)
        if piece and piece.function and self._lock.acquire(blocking=False):
            try:
                piece.effort = Effort.GOOD
                self._compile(piece)
            finally:
                self._lock.release()

    def _trace_function(self, root: Key) -> dict[Key, Block]:
        if self.stoppable:
            blocks = self.translator.function(root, self.probes, _LONGEST_STOPPABLE_BLOCK)
            self.covered.update(key for block in blocks.values() for key in block.keys)
        else:
            blocks = self.translator.function(root, self.probes, LONGEST_BLOCK)
            liveness.prune(blocks)
        return blocks

    def _divide(self, blocks: dict[Key, Block]) -> None:
        """Puts a function's blocks into pieces, in the order of their addresses."""
        ordered = [blocks[key] for key in sorted(blocks)]
        effort = Effort.QUICK if sum(len(block.keys) for block in ordered) > QUICK_ABOVE else Effort.GOOD
        loop_ends = _loop_ends(ordered)
        piece = Piece([], effort)
        length = 0
        in_loop_until = ordered[0].key
        for block in ordered:
            if length >= (PIECE if block.key > in_loop_until else _LONGEST_PIECE):
                piece = Piece([], effort)
                length = 0
            piece.blocks.append(block)
            self._pieces[block.key] = piece
            length += len(block.keys)
            in_loop_until = max(in_loop_until, loop_ends.get(block.key, in_loop_until))

    def _compile(self, piece: Piece) -> None:
        chaining = Chaining.CHECKED if self.stoppable else Chaining.DIRECT
        function = piece.function or self._emit(piece.blocks, chaining)
        self._load(function, piece.effort, self.blocks)
        piece.function = function if piece.effort is Effort.QUICK else None
        piece.blocks = []

    def _add_steps(self, key: Key) -> None:
        """Compiles the instruction at a key, and a few of those that follow it in its block."""
        traced = [self.translator.block(key, self.probes, 1)]
        while len(traced) < _STEPS_TOGETHER:
            exit = traced[-1].exit
            following = None if exit.taken else exit.onward
            if following not in self.covered or following in self._pieces or following.number in self.steps:
                break
            traced.append(self.translator.block(following, self.probes, 1))
        self._load(self._emit(traced, Chaining.NONE), Effort.QUICK, self.steps)

    def _emit(self, blocks: Sequence[Block], chaining: Chaining) -> Emitter:
        return Emitter(self.host, self.kernel, blocks, self.states, self._surroundings, chaining)

    def _load(self, function: Emitter, effort: Effort, table: EntryTable) -> None:
        code = native.load(function, effort, address_of)
        self._loaded.append(code)
        for number, key in enumerate(function.keys):
            table.add(key.number, code.address, number)
