"""The interpreter's native code: a loop, and a small routine for each thing that the loop can be told to do.

Code is a list of 64-bit words. Each operation is its handler's address followed by its operands, and a zero
ends the list. Values live in the slots of the host thread's frame. A slot has a slice of lanes every `stride`
bytes. A uniform value has one slice, with the same value in each lane, so one handler serves both.

An operand is a number of at most 32 bits, a *slot* or a *place*:

- a slot is its offset in the frame, plus `PER_LANE` if it has a slice for each part of the wave;
- a place is a `Base` in its upper half, and a signed offset from that in its lower half.
"""

import ctypes
import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import Structure, c_uint32, c_void_p
from dataclasses import dataclass
from enum import IntEnum

from wavetank.jit.host import Host
from wavetank.jit.records import VECTORS, Record, Status
from wavetank.jit.routines.library import Body, Signature, generates
from wavetank.jit.vectors import elements, mask_of, splat
from wavetank.lanes import (
    BOOL,
    I32,
    I64,
    POINTER,
    U8,
    U32,
    U64,
    DotProduct,
    Lookup,
    Op,
    Type,
    Value,
    constant,
    join,
    maximum,
    select,
)
from wavetank.semantics.wave import Routine

ADDRESS = 1 << 63  # marks a word as the address of code, so that stored words can be relocated
PER_LANE = 1
FRAME = 1 << 24  # bytes. Only those that are used are ever touched
FIRST_SLOT = 64  # the addresses of the bases come before it
_WORD = 8  # bytes


class Base(IntEnum):
    """What a place counts from."""

    WAVE = 0
    FRAME = 1
    GROUP = 2
    CLUSTER = 3
    DISPATCH = 4
    SCALARS = 5  # the wave's registers, which have bases of their own so that their places stand out
    VECTORS = 6


class RunEntry(Structure):
    """One entry of a run: the words of an instruction, or of a block."""

    _fields_ = [
        ("words", c_void_p),
        ("address", c_uint32),  # in the code object. Addresses among the words are relative to it
        ("visits", c_uint32),
    ]


class _Frames(threading.local):
    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, FRAME, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))


THREAD_FRAME = _Frames()


def stride(host: Host) -> int:
    """Bytes from one slice of a slot to the next, with room for the widest type."""
    return 8 * host.vector_width


def place(base: Base, offset: int) -> int:
    return base << 32 | offset & U32.ones


def signature_of(handler: Routine, wave_size: int, host: Host) -> Signature:
    """A handler is given its operands, the frame and the entry's address.

    It gives the number of words to move on by, or the complement of a `Status` to leave the loop with.
    """
    return Signature(handler, wave_size, (POINTER, POINTER, U32), host=host)


@dataclass(frozen=True)
class Handler(Routine):
    is_simple = True


@dataclass(frozen=True)
class Interpret(Handler):
    """The loop. It is given the address of a run's entry, and goes on until a handler gives a status."""


@generates(Interpret)
def _interpret(f: Body, _: Interpret, first: Value) -> None:
    frame = f.wave.follow("cluster").frame
    bases = [f.wave.place, frame, f.wave.group, f.wave.cluster, f.wave.dispatch]
    bases += f.wave.address_of("scalars"), f.wave.place + VECTORS
    for base in Base:
        f.store(frame + _WORD * base, bases[base])
    next_entry = f.variable(first.to(POINTER))
    with f.loop():
        entry = Record(f, next_entry.get(), RunEntry)
        next_entry.set(entry.place + ctypes.sizeof(RunEntry))
        entry.visits = entry.visits + 1
        address = entry.address
        next_word = f.variable(entry.words)
        with f.loop() as operations:
            word = next_word.get()
            handler = f.load(word, U64)
            f.go_if(handler == 0, operations.end)
            outcome = f.call(_code(handler), f.wave.place, word + _WORD, frame, address)
            with f.when(outcome.view(I32) < 0):
                f.leave(~outcome)
            next_word.set(word + outcome * _WORD)


def _code(word: Value) -> Value:
    return (word ^ ADDRESS).to(POINTER)


def _stored_as(type: Type) -> Type:
    return U8 if type is BOOL else type


class _Operands:
    """What a handler reads its operands through, in their order."""

    def __init__(self, f: Body, words: Value, frame: Value, address: Value) -> None:
        self._f = f
        self._words = words
        self._frame = frame
        self._address = address
        self._taken = 0
        self._stride = stride(f.host)

    def word(self) -> Value:
        self._taken += 1
        return self._f.load(self._words + _WORD * (self._taken - 1), U64)

    def number(self) -> Value:
        return self.word().to(U32)

    def address(self) -> Value:
        """In the code object."""
        return self._address + self.number()

    def place(self) -> Value:
        word = self.word()
        base = self._f.load(self._frame + (word >> 32) * _WORD, POINTER)
        return base + word.to(I32).to(I64)

    def uniform(self, type: Type) -> Value:
        value = self._f.load(self._frame + self.word(), _stored_as(type))
        return value != 0 if type is BOOL else value

    def _slice(self, slot: Value, lane: Value | int) -> Value:
        distance = constant(lane, U32) if isinstance(lane, int) else lane
        step = (slot & PER_LANE) * (self._stride // self._f.width)
        return self._frame + (slot & ~PER_LANE) + distance.to(U64) * step

    def read(self, slot: Value, lane: Value | int, type: Type) -> Value:
        """The slice that starts at a lane."""
        lanes = self._f.load(self._slice(slot, lane), _stored_as(type), self._f.width)
        return lanes != 0 if type is BOOL else lanes

    def write(self, slot: Value, lane: Value | int, value: Value) -> None:
        self._f.store(self._slice(slot, lane), value.to(_stored_as(value.type)), self._f.width)

    @contextmanager
    def slices(self, slot: Value | None = None) -> Iterator[Value]:
        """Gives the first lane of each slice of a slot, or of the wave."""
        f = self._f
        end = f.size if slot is None else select(slot.bit(0), constant(f.size, U32), 1)
        with f.count(end, f.width) as lane:
            yield lane

    def length(self) -> int:
        """Words in this operation, once all of its operands have been taken."""
        return 1 + self._taken

    def done(self) -> None:
        self._f.leave(self.length())

    def leave(self, status: Value | Status) -> None:
        self._f.leave(~status)


# Values. The first operand is the slot for the result.


@dataclass(frozen=True)
class Compute(Handler):
    """One operation of the IR, on slots."""

    op: Op
    type: Type
    arguments: tuple[Type, ...]
    field_bits: int = 0  # of a dot product
    table: tuple[int, ...] = ()  # of a look-up


@generates(Compute)
def _compute(f: Body, compute: Compute, *given: Value) -> None:
    operands = _Operands(f, *given)
    result = operands.word()
    slots = [operands.word() for _ in compute.arguments]
    with operands.slices(result) as lane:
        args = [operands.read(slot, lane, type) for slot, type in zip(slots, compute.arguments, strict=True)]
        value: Value
        if compute.op is Op.DOT_PRODUCT:
            value = DotProduct(args[0], args[1], compute.field_bits)
        elif compute.op is Op.LOOKUP:
            value = Lookup(compute.type, args[0], compute.table)
        else:
            value = Value(compute.op, compute.type, tuple(args))
        operands.write(result, lane, value)
    operands.done()


@dataclass(frozen=True)
class Fill(Handler):
    """A constant, from the two halves of 64 bits in which it repeats."""


@generates(Fill)
def _fill(f: Body, _: Fill, *given: Value) -> None:
    operands = _Operands(f, *given)
    result = operands.word()
    operands.write(result, 0, join(operands.number(), operands.number()))
    operands.done()


@dataclass(frozen=True)
class Literal(Handler):
    """A constant dword, in as many words as a `Load` has."""


@generates(Literal)
def _literal(f: Body, _: Literal, *given: Value) -> None:
    operands = _Operands(f, *given)
    result = operands.word()
    operands.write(result, 0, operands.number())
    operands.done()


@dataclass(frozen=True)
class LaneNumbers(Handler):
    pass


@generates(LaneNumbers)
def _lane_numbers(f: Body, _: LaneNumbers, *given: Value) -> None:
    operands = _Operands(f, *given)
    result = operands.word()
    with operands.slices() as lane:
        operands.write(result, lane, elements(range(f.width)) + lane)
    operands.done()


@dataclass(frozen=True)
class LaneBits(Handler):
    """Each lane's bit of a mask."""

    type: Type


@generates(LaneBits)
def _lane_bits(f: Body, bits: LaneBits, *given: Value) -> None:
    operands = _Operands(f, *given)
    result = operands.word()
    mask = operands.uniform(bits.type)
    with operands.slices() as lane:
        operands.write(result, lane, _bits_of_slice(f, mask, lane))
    operands.done()


def _bits_of_slice(f: Body, mask: Value, lane: Value) -> Value:
    own = elements([1 << each for each in range(f.width)])
    return (own & (mask >> lane).to(U32)) != 0


@dataclass(frozen=True)
class CountBallot(Handler):
    type: Type


@generates(CountBallot)
def _count_ballot(f: Body, ballot: CountBallot, *given: Value) -> None:
    operands = _Operands(f, *given)
    result = operands.word()
    source = operands.word()
    mask = f.variable(constant(0, U64))
    with operands.slices() as lane:
        mask.set(mask.get() | mask_of(operands.read(source, lane, BOOL)) << lane)
    operands.write(result, 0, mask.get().to(ballot.type))
    operands.done()


@dataclass(frozen=True)
class FindLargest(Handler):
    pass


@generates(FindLargest)
def _find_largest(f: Body, _: FindLargest, *given: Value) -> None:
    operands = _Operands(f, *given)
    result = operands.word()
    source = operands.word()
    largest = f.variable(splat(constant(0, U32), f.width))
    with operands.slices() as lane:
        largest.set(maximum(largest.get(), operands.read(source, lane, U32)))
    operands.write(result, 0, f.largest(largest.get()))
    operands.done()


# Between slots and places. The operands are the slot and then the place.


@dataclass(frozen=True)
class Load(Handler):
    """With `indexed`, a third operand is the slot of a number of dwords to add to the place."""

    type: Type
    indexed: bool = False


@generates(Load)
def _load(f: Body, load: Load, *given: Value) -> None:
    operands = _Operands(f, *given)
    result = operands.word()
    source = operands.place()
    if load.indexed:
        source += operands.uniform(U32) * 4
    operands.write(result, 0, f.load(source, load.type))
    operands.done()


@dataclass(frozen=True)
class Store(Handler):
    type: Type
    indexed: bool = False


@generates(Store)
def _store(f: Body, store: Store, *given: Value) -> None:
    operands = _Operands(f, *given)
    value = operands.uniform(store.type)
    destination = operands.place()
    if store.indexed:
        destination += operands.uniform(U32) * 4
    f.store(destination, value)
    operands.done()


@dataclass(frozen=True)
class LoadRow(Handler):
    """A dword for each lane."""


@generates(LoadRow)
def _load_row(f: Body, _: LoadRow, *given: Value) -> None:
    operands = _Operands(f, *given)
    result = operands.word()
    row = operands.place()
    with operands.slices() as lane:
        operands.write(result, lane, f.load(row + lane * 4, U32, f.width))
    operands.done()


@dataclass(frozen=True)
class StoreRow(Handler):
    pass


@generates(StoreRow)
def _store_row(f: Body, _: StoreRow, *given: Value) -> None:
    operands = _Operands(f, *given)
    source = operands.word()
    row = operands.place()
    with operands.slices() as lane:
        f.store(row + lane * 4, operands.read(source, lane, U32))
    operands.done()


@dataclass(frozen=True)
class MergeRow(Handler):
    """Stores only the lanes of a mask, whose slot is a third operand."""

    type: Type  # of the mask


@generates(MergeRow)
def _merge_row(f: Body, merge: MergeRow, *given: Value) -> None:
    operands = _Operands(f, *given)
    source = operands.word()
    row = operands.place()
    mask = operands.uniform(merge.type)
    with operands.slices() as lane:
        old = f.load(row + lane * 4, U32, f.width)
        merged = select(_bits_of_slice(f, mask, lane), operands.read(source, lane, U32), old)
        f.store(row + lane * 4, merged, volatile=True)  # or LLVM makes it a masked store, which is slower
    operands.done()


@dataclass(frozen=True)
class Clear(Handler):
    """The operands are a place and a number of bytes."""


@generates(Clear)
def _clear(f: Body, _: Clear, *given: Value) -> None:
    operands = _Operands(f, *given)
    f.clear(operands.place(), operands.word())
    operands.done()


# Control


@dataclass(frozen=True)
class Invoke(Handler):
    """Calls a routine. The operands are its code, the instruction's address, and then the arguments."""

    arguments: tuple[Type | None, ...]  # of each uniform value, or None for a place


@generates(Invoke)
def _invoke(f: Body, invoke: Invoke, *given: Value) -> None:
    operands = _Operands(f, *given)
    code = _code(operands.word())
    f.wave.pc = operands.address()
    args = [operands.uniform(type) if type else operands.place() for type in invoke.arguments]
    with f.when(f.call(code, f.wave.place, *args) != 0, rare=True):
        operands.leave(Status.FAULTED)
    operands.done()


@dataclass(frozen=True)
class SkipUnless(Handler):
    """The operands are a condition's slot, and how many words to pass over if it does not hold."""


@generates(SkipUnless)
def _skip_unless(f: Body, _: SkipUnless, *given: Value) -> None:
    operands = _Operands(f, *given)
    holds = operands.uniform(BOOL)
    skipped = operands.number()
    f.leave(select(holds, 0, skipped) + operands.length())


@dataclass(frozen=True)
class Fail(Handler):
    """The operands are the instruction's address, the fault's number and the slot of its detail."""


@generates(Fail)
def _fail(f: Body, _: Fail, *given: Value) -> None:
    operands = _Operands(f, *given)
    f.wave.pc = operands.address()
    f.wave.fault = operands.number()
    f.wave.fault_detail = operands.uniform(U64)
    operands.leave(Status.FAULTED)


@dataclass(frozen=True)
class Count(Handler):
    """Adds to the wave's count of instructions."""


@generates(Count)
def _count(f: Body, _: Count, *given: Value) -> None:
    operands = _Operands(f, *given)
    f.wave.instructions = f.wave.instructions + operands.word()
    operands.done()


@dataclass(frozen=True)
class Go(Handler):
    """The operands are an address, a mode, a status, and whether the wave's turn may end here."""


@generates(Go)
def _go(f: Body, _: Go, *given: Value) -> None:
    operands = _Operands(f, *given)
    f.wave.pc = operands.address()
    f.wave.mode = operands.number()
    status = operands.number()
    operands.leave(_unless_yielding(f, status, operands.number() != 0))


@dataclass(frozen=True)
class Jump(Handler):
    """The operands are the slots of an address and a mode, and the address of the jump itself."""


@generates(Jump)
def _jump(f: Body, _: Jump, *given: Value) -> None:
    operands = _Operands(f, *given)
    target = operands.uniform(U32)
    f.wave.pc = target
    f.wave.mode = operands.uniform(U32)
    operands.leave(_unless_yielding(f, constant(Status.READY, U32), target <= operands.address()))


def _unless_yielding(f: Body, status: Value, may_yield: Value) -> Value:
    return select(may_yield & (f.wave.instructions >= f.wave.limit), Status.YIELDED, status)
