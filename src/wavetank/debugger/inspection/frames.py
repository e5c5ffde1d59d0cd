"""A wave's stack of calls, and where DWARF says that their variables are."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.locationlists import LocationParser

from wavetank.debugger.execution.calls import Call
from wavetank.debugger.inspection import lds
from wavetank.debugger.inspection.symbols import VARIABLES, Scope, Symbols, reading_dwarf, symbols_of
from wavetank.debugger.inspection.threads import Address, Memory, Thread
from wavetank.debugger.inspection.types import SIZE, attribute, name_of, type_of
from wavetank.debugger.inspection.values import Value
from wavetank.findings import Source

# AMDGPUUsage's "DWARF Register Mapping": the first number, the file, the first register and how many.
_REGISTERS = (
    *((32, "s", 0, 64), (1088, "s", 64, 42)),
    *((1536, "v", 0, 512), (2560, "v", 0, 256), (3584, "v", 512, 512)),
    *((2048, "a", 0, 256), (3072, "a", 0, 256)),
)
_POINTERS = ("s32", "s33")
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "plus": operator.add,
    "minus": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: a << min(b, 64),
    "shr": operator.rshift,
}

Operation = tuple[str, list[Any]]


class _UnknownError(Exception):
    """A location cannot be worked out. The text, if any, says why."""


@dataclass(frozen=True)
class Frame:
    thread: Thread
    offset: int  # of the next instruction, in the code object
    scope: Scope
    depth: int  # real calls outside it
    nesting: int  # inlined calls outside it, in the same function
    call: Call | None  # what it is in the middle of, if that is a real call

    @property
    def function(self) -> str:
        return self.scope.name

    @property
    def source(self) -> Source | None:
        return self.scope.source

    @property
    def pc(self) -> int:
        return self.thread.dispatch.base + self.offset

    @property
    def symbols(self) -> Symbols:
        return symbols_of(self.thread.dispatch.executable.code)

    @property
    def place(self) -> int:
        """An address in the instruction that it is at."""
        return self.offset - (self.call is not None)

    def entries(self) -> list[Any]:
        return self.symbols.variables(self.scope.entry, self.place) if self.scope.entry else []

    def locals(self, lane: int = 0) -> dict[str, Value]:
        return self._values(VARIABLES[0], lane)

    def arguments(self, lane: int = 0) -> dict[str, Value]:
        return self._values(VARIABLES[1], lane)

    def _values(self, tag: str, lane: int) -> dict[str, Value]:
        memory, found = Memory(self.thread.dispatch, self.thread, lane), {}
        for entry in self.entries():
            if entry.tag == tag and name_of(entry) not in found:
                found[name_of(entry)] = variable(entry, memory, self)
        return found


def frames_of(thread: Thread) -> list[Frame]:
    """Innermost first."""
    symbols, calls = symbols_of(thread.dispatch.executable.code), thread.calls
    places: list[tuple[int, int, Call | None]] = [(call.returns_to, n, call) for n, call in enumerate(calls)]
    frames = [
        Frame(thread, offset, scope, depth, nesting, call)
        for offset, depth, call in [*places, (thread.offset, thread.depth, None)]
        for nesting, scope in enumerate(symbols.scopes(offset - (call is not None)))
    ]
    return frames[::-1]


def variable(entry: Any, memory: Memory, frame: Frame | None) -> Value:
    with reading_dwarf():
        type, constant = type_of(entry), attribute(entry, "const_value")
        if isinstance(constant, int):
            return Value(type, (constant % (1 << 8 * type.size)).to_bytes(type.size, "little"))
        if isinstance(constant, list):
            return Value(type, bytes(constant).ljust(type.size, b"\0"))
        try:
            pieces = _Machine(memory, frame).pieces(_expression(entry, "location", frame), type.size)
        except _UnknownError as error:
            dispatch = memory.dispatch
            if not (dispatch and lds.is_declared(entry, symbols := symbols_of(dispatch.executable.code))):
                return Value(type, missing=str(error))
            if (offset := lds.offset(entry, symbols, dispatch.kernel.name)) is None:
                return Value(type, missing=lds.UNPLACED)
            return Value(type, None, Address("local", offset), memory)
    if len(pieces) == 1 and isinstance(pieces[0][0], Address):
        return Value(type, None, pieces[0][0], memory)
    parts = (part if isinstance(part, bytes) else memory.read(part, size) for part, size in pieces)
    return Value(type, b"".join(parts)[: type.size].ljust(type.size, b"\0"), memory=memory)


def _expression(entry: Any, name: str, frame: Frame | None) -> list[Operation]:
    """Each entry's locations are parsed once: conditions ask for them at every hit."""
    key = f"wavetank_{name}"
    if not hasattr(entry, key):
        setattr(entry, key, list(_locations(entry, name)))
    for span, operations in getattr(entry, key):
        if span is None or (frame and frame.place in span):
            if operations is None:
                raise _UnknownError(" (its location uses an extension of DWARF that wavetank does not read)")
            return list(operations)
    raise _UnknownError


def _locations(entry: Any, name: str) -> Any:
    if (found := entry.attributes.get(f"DW_AT_{name}")) is None:
        return
    unit = entry.cu
    location: Any = LocationParser(unit.dwarfinfo.location_lists()).parse_from_attribute(
        found, unit["version"], entry
    )
    if not isinstance(location, list):
        yield None, _parse(unit, location.loc_expr)
        return
    base = attribute(unit.get_top_DIE(), "low_pc", 0)
    for each in location:
        if hasattr(each, "base_address"):
            base = each.base_address
        elif hasattr(each, "loc_expr"):
            origin = 0 if each.is_absolute else base
            yield range(origin + each.begin_offset, origin + each.end_offset), _parse(unit, each.loc_expr)


def _parse(unit: Any, code: Any) -> list[Operation] | None:
    try:
        parsed = DWARFExprParser(unit.structs).parse_expr(code)
    except KeyError:
        return None
    operations: list[Operation] = []
    for each in parsed:
        name, args = each.op_name.removeprefix("DW_OP_"), each.args
        if name in ("addrx", "GNU_addr_index"):
            name, args = "addr", [unit.dwarfinfo.get_addr(unit, args[0])]
        elif name.startswith("lit"):
            name, args = "constu", [int(name[3:])]
        operations.append((name, args))
        # Clang ends every location with "constant, swap, xderef", whatever space it is really in.
        if [name for name, _ in operations[-3:]] == ["constu", "swap", "xderef"]:
            operations[-3:] = [("in_space", [])]
    return operations


class _Machine:
    """DWARF's stack machine, for what LLVM emits."""

    def __init__(self, memory: Memory, frame: Frame | None) -> None:
        self.memory, self.frame = memory, frame

    def pieces(self, operations: list[Operation], size: int) -> list[tuple[Address | bytes, int]]:
        pieces, start = [], 0
        for end, (name, args) in enumerate(operations):
            if name in ("piece", "bit_piece"):
                length = args[0] if name == "piece" else -(-args[0] // 8)
                pieces.append((self._location(operations[start:end], length), length))
                start = end + 1
        if pieces and sum(length for _, length in pieces) < size:
            raise _UnknownError
        return pieces or [(self._location(operations, size), size)]

    def _location(self, operations: list[Operation], size: int) -> Address | bytes:
        names = [name for name, _ in operations]
        if not names:
            raise _UnknownError
        first = operations[0][1]
        # That ending stays on a variable that has moved to a register, and makes it look like a pointer.
        moved = names[0] == "bregx" and "in_space" in names and self._name(first[0]) not in _POINTERS
        if names == ["regx"] or (moved and names == ["bregx", "in_space"] and not first[1]):
            return self._register(self._name(first[0]), size)
        if names[0] == "implicit_value":
            return bytes(first[0])
        stack: list[int] = []
        space = "generic"
        for name, args in operations:
            if name == "fbreg":
                stack, space = [*stack, self._frame_base() + args[0]], "private_lane"
            elif name == "bregx" and self._name(args[0]) in _POINTERS and "stack_value" not in names:
                stack, space = [*stack, self._stack_offset(self._name(args[0])) + args[1]], "private_lane"
            elif name == "bregx":
                stack.append(self._number(self._name(args[0])) + args[1])
            elif name == "addr" and self.memory.dispatch and args[0]:
                stack.append(self.memory.dispatch.base + args[0])
            elif name.startswith("const") and name != "const_type":
                stack.append(args[0])
            elif name == "plus_uconst":
                stack[-1] += args[0]
            elif name in _ARITHMETIC:
                stack[-2:] = [_ARITHMETIC[name](*stack[-2:]) % (1 << 64)]
            elif name in ("deref", "deref_size"):
                data = self.memory.read(Address(space, stack.pop()), args[0] if args else SIZE.size)
                stack, space = [*stack, int.from_bytes(data, "little")], "generic"
            elif name not in ("in_space", "stack_value"):
                raise _UnknownError(f" (its location uses DW_OP_{name})")
        if "stack_value" in names or (moved and "deref" not in names):
            return int(stack[-1] % (1 << 8 * size)).to_bytes(size, "little")
        return Address(space, stack[-1] % (1 << 64))

    @staticmethod
    def _name(number: int) -> str:
        for first, file, index, count in _REGISTERS:
            if first <= number < first + count:
                return f"{file}{index + number - first}"
        raise _UnknownError

    def _register(self, name: str, size: int) -> Address:
        # A callee may have overwritten it, and nothing says where that saved it.
        found = self.frame and not self.frame.call and self.frame.thread.locate_register(name)
        if not found or size > 4:
            raise _UnknownError
        return found[0] if name[0] == "s" else found[0].plus(4 * self.memory.lane)

    def _number(self, name: str) -> int:
        if self.frame and self.frame.call and name in _POINTERS:
            return self.frame.call[1 + _POINTERS.index(name)]
        return int.from_bytes(self.memory.read(self._register(name, 4), 4), "little")

    def _stack_offset(self, name: str) -> int:
        """Where buffer instructions reach the stack, its pointers count the bytes of a whole wave."""
        assert self.frame
        kernel = self.frame.thread.dispatch.kernel
        return self._number(name) // (
            kernel.wave_size if kernel.descriptor["user_sgpr_private_segment_buffer"] else 1
        )

    def _frame_base(self) -> int:
        if self.frame is None:
            raise _UnknownError
        function = self.frame.scope.entry
        while function.tag != "DW_TAG_subprogram":
            function = function.get_parent()
        if "DW_AT_frame_base" not in function.attributes:
            return 0  # a kernel's frame starts the stack
        name, args = _expression(function, "frame_base", self.frame)[0]
        return self._stack_offset(self._name(args[0])) if name == "regx" else int(args[0])
