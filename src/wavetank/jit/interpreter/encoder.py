"""Turns a traced block into the interpreter's words.

A value gets a slot of its own when a step first needs it, and keeps it to the end of the block. A register is
read at that moment too, unless a step has overwritten it since it was traced: its load is then put just
before that step.
"""

import ctypes
from array import array
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from wavetank.isa.instruction import EXEC
from wavetank.jit import records
from wavetank.jit.block import (
    START,
    Block,
    Call,
    Check,
    Key,
    LaneLoop,
    Merge,
    ReadLane,
    ReadState,
    Step,
    Temporary,
    WriteLane,
    WriteState,
)
from wavetank.jit.emit import register_offset
from wavetank.jit.host import VECTOR_WIDTHS, Host
from wavetank.jit.interpreter import handlers
from wavetank.jit.interpreter.handlers import ADDRESS, PER_LANE, Base, place
from wavetank.jit.leaves import (
    Ballot,
    ConstantRow,
    InTemporary,
    LaneBit,
    LaneId,
    Largest,
    ScalarRegister,
    VectorRegister,
)
from wavetank.jit.records import Status
from wavetank.jit.routines import Signature, Surroundings, address_of
from wavetank.jit.routines.library import for_cold_code
from wavetank.jit.states import States, element_type, field_offset
from wavetank.lanes import (
    BOOL,
    POINTER,
    U8,
    U32,
    U64,
    UNSIGNED,
    Constant,
    DotProduct,
    External,
    Lookup,
    Op,
    Type,
    Value,
    constant,
)
from wavetank.objects import Kernel
from wavetank.rounding import round_up
from wavetank.semantics.state import Field, Scope
from wavetank.semantics.wave import Registers

_ALIGNMENT = 64
_JOIN = Op.JOIN
_SAME_BITS = frozenset({Op.VIEW, Op.COPY})
_SIGN_MATTERS = frozenset(
    {
        Op.SHR,
        Op.LT,
        Op.LE,
        Op.MIN,
        Op.MAX,
        Op.ABS,
        Op.SATURATING_ADD,
        Op.SATURATING_SUB,
        Op.CONVERT,
        Op.DOT_PRODUCT,
    }
)
_RECORDS = {"": Base.WAVE, "group": Base.GROUP, "cluster": Base.CLUSTER, "dispatch": Base.DISPATCH}


class TooLargeError(Exception):
    """The block's values do not fit the frame."""


class Handlers(dict[tuple[Any, ...], int]):
    """The word for each handler. The key is its class and its fields, which are quicker to hash than it."""

    def __init__(self, wave_size: int, host: Host) -> None:
        self.wave_size = wave_size
        self.host = host  # that routines are made for
        # Slots are the handlers' own, so they can always have the widest slices, which take the fewest steps.
        self._own_host = replace(host, vector_width=max(VECTOR_WIDTHS))
        self.stride = handlers.stride(self._own_host)
        self._endings: dict[int, bytes] = {}

    @cached_property
    def loop(self) -> int:
        """The address of the code that goes from handler to handler."""
        return address_of(Signature(handlers.Interpret(), self.wave_size, (U64,), host=self.host))

    def ending(self, mode: int) -> bytes:
        """Words that send the wave back to the native loop, at their entry's own address."""
        if mode not in self._endings:
            words = self[handlers.Go,], 0, mode, Status.READY, False, 0
            self._endings.setdefault(mode, array("Q", words).tobytes())
        return self._endings[mode]

    def __missing__(self, key: tuple[Any, ...]) -> int:
        kind, *fields = key
        handler = kind(*fields)
        if isinstance(handler, handlers.Compute):
            handler = _general(handler)
        self[key] = word = ADDRESS | address_of(
            handlers.signature_of(handler, self.wave_size, self._own_host)
        )
        return word


handlers_for = cache(Handlers)


def _general(compute: handlers.Compute) -> handlers.Compute:
    """One that does the same to the bits, so that there are fewer to compile."""
    op = Op.ADD if compute.op is Op.OFFSET else compute.op

    def general(type: Type) -> Type:
        ignores_sign = type.signed and op not in _SIGN_MATTERS
        only_moved = op is Op.SELECT and type is not BOOL
        return UNSIGNED[type.bits] if type is POINTER or ignores_sign or only_moved else type

    arguments = tuple(map(general, compute.arguments))
    return handlers.Compute(op, general(compute.type), arguments, compute.field_bits, compute.table)


def next_entry(kernel: Kernel, key: Key, size: int) -> int:
    """The address that a run has after the entry for `size` bytes of machine code."""
    return kernel.start if key.address == START else key.address + size


class Encoder:
    """For one block. If that goes straight on, its words just end, and the run's next entry follows."""

    def __init__(
        self, words_of: Handlers, kernel: Kernel, block: Block, states: States, surroundings: Surroundings
    ) -> None:
        self._handlers = words_of
        self._kernel = kernel
        self._block = block
        self._states = states
        self._surroundings = surroundings
        self._uniform_size = words_of.stride
        self._per_lane_size = 8 * words_of.wave_size
        self._frame_used = handlers.FIRST_SLOT
        self._slots: dict[Value, int] = {}
        self._constants: dict[int, int] = {}
        self._temporaries: dict[Temporary, int] = {}
        self._steps: list[list[int]] = []  # the words of each step so far
        self._words: list[int] = []  # of the last
        self.goes_on = False  # whether a wave can run past its last word
        self.targets: list[Key] = []  # where else it can send a wave, if that is known

    def encode(self) -> bytes:
        block = self._block
        for step in block.steps:
            self._begin_step()
            if len(self._steps) == 1 and block.key.address == START:
                self._clear_states()
            self._step(step)
        self._begin_step()
        self._finish()
        if self._frame_used > handlers.FRAME:
            raise TooLargeError
        words = array("Q")
        for step_words in self._steps:
            words.extend(step_words)
        words.append(0)
        return words.tobytes()

    def _begin_step(self) -> None:
        self._words = []
        self._steps.append(self._words)

    def _allocate(self, size: int) -> int:
        self._frame_used += size
        return self._frame_used - size

    def _new_slot(self, per_lane: int) -> int:
        return (
            self._allocate(self._per_lane_size) | PER_LANE if per_lane else self._allocate(self._uniform_size)
        )

    # Values

    def _slot(self, root: Value) -> int:
        """Computes a value and all that it needs, arguments first."""
        slots = self._slots
        stack = [root]  # chains of values outgrow Python's own stack
        while stack:
            value = stack[-1]
            if value in slots:
                stack.pop()
                continue
            if value.op is _JOIN and _is_exec(value):  # which nearly every instruction reads
                slot = slots[stack.pop()] = self._new_slot(False)
                self._words += self._handlers[handlers.Load, U64], slot, _scalar_place(EXEC)
                continue
            needed = (value.source,) if isinstance(value, (Ballot, Largest)) else value.args
            missing = [arg for arg in needed if arg not in slots]
            if missing:
                stack += missing
            else:
                slots[stack.pop()] = self._define(value)
        return slots[root]

    def _define(self, value: Value) -> int:
        if isinstance(value, Constant):
            return self._constant(value.pattern, value.type)
        if isinstance(value, External):
            return self._external(value)
        args = value.args
        op = value.op
        if op in _SAME_BITS:
            return self._slots[args[0]]
        key: tuple[Any, ...] = handlers.Compute, op, value.type, tuple([arg.type for arg in args])
        if isinstance(value, DotProduct):
            key += (value.field_bits,)
        elif isinstance(value, Lookup):
            key += 0, value.table
        elif (
            POINTER in (value.type, args[0].type) and value.type.bits == args[0].type.bits and len(args) == 1
        ):
            return self._slots[args[0]]
        slot = self._new_slot(value.width)
        self._words += self._handlers[key], slot, *[self._slots[arg] for arg in args]
        return slot

    def _constant(self, pattern: int, type: Type) -> int:
        repeated = pattern * (U64.ones // max(type.ones, U8.ones))
        if repeated not in self._constants:
            slot = self._constants[repeated] = self._new_slot(False)
            self._words += self._handlers[handlers.Fill,], slot, repeated & U32.ones, repeated >> 32
        return self._constants[repeated]

    def _external(self, value: External) -> int:
        if isinstance(value, ConstantRow):
            return self._constant(value.pattern, U32)
        words_of = self._handlers
        slot = self._new_slot(value.width)
        match value:
            case ScalarRegister():
                self._words += words_of[handlers.Load, U32], slot, _scalar_place(value.index)
            case VectorRegister():
                load = words_of[handlers.LoadRow,], slot, self._register_place(value.contents.register)
                overwritten_at = value.contents.overwritten_at
                if overwritten_at is not None and overwritten_at < len(self._steps) - 1:
                    self._steps[overwritten_at][:0] = load
                else:
                    self._words += load
            case LaneBit():
                mask = value.args[0]
                self._words += words_of[handlers.LaneBits, mask.type], slot, self._slots[mask]
            case InTemporary():
                handler = words_of[handlers.LoadRow,] if value.width else words_of[handlers.Load, U32]
                self._words += handler, slot, self._temporary_place(value.space, value.offset)
            case Ballot():
                self._words += words_of[handlers.CountBallot, value.type], slot, self._slots[value.source]
            case Largest():
                self._words += words_of[handlers.FindLargest,], slot, self._slots[value.source]
            case LaneId():
                self._words += words_of[handlers.LaneNumbers,], slot
            case _:
                raise TypeError(f"the interpreter cannot compute {value}")
        return slot

    # Places

    def _register_place(self, index: int) -> int:
        offset = register_offset(self._kernel, index)
        if offset < records.VECTORS:  # the work-item ids
            return place(Base.WAVE, offset)
        return place(Base.VECTORS, offset - records.VECTORS)

    def _temporary_place(self, space: Temporary, offset: int = 0) -> int:
        if space not in self._temporaries:
            self._temporaries[space] = self._allocate(round_up(space.size, _ALIGNMENT))
        return place(Base.FRAME, self._temporaries[space] + offset)

    def _row_place(self, value: Value) -> int:
        """Somewhere that holds a dword for each lane, at this step."""
        if isinstance(value, InTemporary):
            return self._temporary_place(value.space, value.offset)
        if isinstance(value, VectorRegister):
            overwritten_at = value.contents.overwritten_at
            if overwritten_at is None or overwritten_at >= len(self._steps) - 1:
                return self._register_place(value.contents.register)
        copy = self._temporary_place(Temporary(4 * self._handlers.wave_size))
        words = self._row_store(value, copy)
        self._words += words
        return copy

    def _state_place(self, path: str | Field) -> tuple[int, Type]:
        if isinstance(path, Field):
            state = path.state
            base = Base.WAVE if state.scope is Scope.WAVE else Base.DISPATCH
            return place(base, self._states.offset(state) + field_offset(path)), element_type(path)
        link, _, name = path.rpartition(".")
        layout = records.LINKS[link] if link else records.Wave
        return place(_RECORDS[link], getattr(layout, name).offset), records.lane_type(records.Wave, path)

    # Steps

    def _row_store(self, value: Value, row: int) -> tuple[int, ...]:
        """Computes the value, and gives the words that would store it."""
        return self._handlers[handlers.StoreRow,], self._slot(value), row

    def _register_write(self, index: int, value: Value) -> tuple[int, ...]:
        """Likewise. Most writes keep the lanes that a mask turns off, and one handler does all of that."""
        row = self._register_place(index)
        if isinstance(value, Merge):
            active, new, old = value.args
            is_there = isinstance(old, VectorRegister) and old.contents.overwritten_at == len(self._steps) - 1
            if is_there and isinstance(active, LaneBit):
                mask = active.args[0]
                return self._handlers[handlers.MergeRow, mask.type], self._slot(new), row, self._slot(mask)
        return self._row_store(value, row)

    def _store(self, value: Value, destination: int) -> None:
        slot = self._slot(value)
        self._words += self._handlers[handlers.Store, UNSIGNED[value.type.bits]], slot, destination

    def _add_if(self, condition: Value | None, *words: int) -> None:
        if condition is not None:
            slot = self._slot(condition)
            self._words += self._handlers[handlers.SkipUnless,], slot, len(words)
        self._words += words

    def _relative(self, address: int) -> int:
        return address - self._block.key.address & U32.ones

    def _clear_states(self) -> None:
        for state in self._states.cleared_for_each_wave:
            start = place(Base.WAVE, self._states.offset(state))
            self._words += self._handlers[handlers.Clear,], start, ctypes.sizeof(state.layout)

    def _step(self, step: Step) -> None:
        words_of = self._handlers
        match step:
            case LaneLoop():
                # Every value first: the stores replace what they are computed from.
                stores = [
                    self._row_store(value, self._temporary_place(space)) for space, value in step.outputs
                ]
                stores += [self._register_write(index, value) for index, value in step.writes]
                for words in stores:
                    self._words += words
            case Call():
                self._call(step)
            case ReadState():
                source, type = self._state_place(step.path)
                slot = self._slots[step.result] = self._new_slot(False)
                self._words += words_of[handlers.Load, UNSIGNED[type.bits]], slot, source
            case WriteState():
                destination, type = self._state_place(step.name)
                self._store(step.value.to(type), destination)
            case Check():
                failure = self._relative(step.address), step.fault, self._slot(step.detail)
                self._add_if(step.failed, words_of[handlers.Fail,], *failure)
            case ReadLane():
                operands = self._row_place(step.source), self._slot(step.lane)
                slot = self._slots[step.result] = self._new_slot(False)
                self._words += words_of[handlers.Load, U32, True], slot, *operands
            case WriteLane():
                value = self._slot(step.value)
                lane = self._slot(step.lane)
                self._words += (
                    words_of[handlers.Store, U32, True],
                    value,
                    self._register_place(step.register),
                    lane,
                )

    def _call(self, call: Call) -> None:
        types: list[Type | None] = []
        operands = []
        for arg in call.args:
            if isinstance(arg, Registers):
                types.append(None)
                operands.append(self._register_place(arg.first))
            elif arg.width:
                types.append(None)
                operands.append(self._row_place(arg))
            else:
                types.append(arg.type)
                operands.append(self._slot(arg))
        if call.results:
            types.append(None)
            operands.append(self._temporary_place(call.results))
        words_of = self._handlers
        parameters = tuple([type or POINTER for type in types])
        code = for_cold_code(
            Signature(call.routine, words_of.wave_size, parameters, self._surroundings, words_of.host)
        )
        handler = words_of[handlers.Invoke, tuple(types)]
        self._add_if(call.when, handler, ADDRESS | code, self._relative(call.address), *operands)

    # Leaving

    def _finish(self) -> None:
        block = self._block
        exit = block.exit
        # Every value first: the stores replace what they are computed from.
        for value in (exit.condition, exit.address, exit.mode, *block.scalar_writes.values()):
            if value is not None:
                self._slot(value)
        for index, value in block.scalar_writes.items():
            self._store(value, _scalar_place(index))
        for mark in block.marks:
            self._store(constant(1, U8), place(Base.CLUSTER, records.Cluster.marks.offset + mark))
        self._words += self._handlers[handlers.Count,], len(block.keys)

        following = next_entry(self._kernel, block.key, block.end - block.key.address)
        if exit.condition is not None and exit.taken:
            self._go(exit.taken, Status.READY, exit.condition, may_yield=block.goes_back_to(exit.taken))
        if exit.address is not None and exit.mode is not None:
            operands = self._slot(exit.address), self._slot(exit.mode), self._relative(block.last_address)
            self._words += self._handlers[handlers.Jump,], *operands
        elif exit.onward is None:
            self._words += self._handlers[handlers.Go,], 0, block.key.mode, Status.ENDED, False
        elif exit.waits:
            self._go(exit.onward, Status.WAITING, may_yield=False)
        elif exit.yields or exit.onward != (following, block.key.mode):
            self._go(exit.onward, Status.READY, may_yield=block.may_yield_onward(exit.onward))
        else:
            self.goes_on = True

    def _go(self, key: Key, status: Status, when: Value | None = None, *, may_yield: bool) -> None:
        self.targets.append(key)
        self._add_if(
            when, self._handlers[handlers.Go,], self._relative(key.address), key.mode, status, may_yield
        )


def _is_exec(pair: Value) -> bool:
    return [half.index for half in pair.args if isinstance(half, ScalarRegister)] == [EXEC, EXEC + 1]


def _scalar_place(index: int) -> int:
    return place(Base.SCALARS, 4 * index)
