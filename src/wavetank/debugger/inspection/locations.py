"""Works out where a variable is from its DWARF location, for the expressions that LLVM emits for AMDGPU.

A location is a program for a stack machine, or a list of them for different ranges of code. It may describe
the variable in pieces. Each piece ends up as an address, which may be of a register, or as its own contents.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.locationlists import LocationParser

from wavetank.debugger.execution.calls import Call
from wavetank.debugger.inspection.symbols import FUNCTION, Scope
from wavetank.debugger.inspection.threads import FRAME_POINTER, STACK_POINTER, Address, Memory, Thread
from wavetank.debugger.inspection.types import SIZE, attribute
from wavetank.rounding import divide_up


class _Numbering(NamedTuple):
    """A range of DWARF's register numbers, from AMDGPUUsage's "DWARF Register Mapping"."""

    numbers: range
    file: str
    first: int = 0  # the register that the range starts with


_REGISTERS = (
    _Numbering(range(32, 96), "s"),
    _Numbering(range(1088, 1130), "s", 64),
    _Numbering(range(1536, 2048), "v"),  # in waves of 32
    _Numbering(range(2048, 2304), "a"),
    _Numbering(range(2560, 2816), "v"),  # in waves of 64
    _Numbering(range(3072, 3328), "a"),
    _Numbering(range(3584, 4096), "v", 512),
)
_STACK_POINTER = f"s{STACK_POINTER}"
_FRAME_POINTER = f"s{FRAME_POINTER}"
_POINTERS = (_STACK_POINTER, _FRAME_POINTER)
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
# Clang ends every location with these, whatever space it is really in. They are parsed as one operation.
_ADDRESS_SPACE_ENDING = ["constu", "swap", "xderef"]
_IN_SPACE = "in_space"


class NoLocationError(Exception):
    """A location cannot be worked out. The text, if any, says why."""


class Activation(Protocol):
    """What a location needs of a `Frame`."""

    @property
    def thread(self) -> Thread: ...

    @property
    def scope(self) -> Scope: ...

    @property
    def call(self) -> Call | None: ...

    @property
    def place(self) -> int: ...


class Piece(NamedTuple):
    where: Address | bytes  # its address, or else its contents
    size: int


class _Operation(NamedTuple):
    name: str  # without DW_OP_
    args: list[Any]


def locate(entry: Any, size: int, memory: Memory, frame: Activation | None) -> list[Piece]:
    return _Machine(memory, frame).pieces(_expression(entry, "location", frame), size)


def _expression(entry: Any, name: str, frame: Activation | None) -> list[_Operation]:
    """The expression that one of an entry's attributes has for the place where a frame is."""
    # The parsed form is kept on the entry, since a breakpoint's condition asks for it at every hit.
    key = f"wavetank_{name}"
    if not hasattr(entry, key):
        setattr(entry, key, list(_expressions(entry, name)))
    for span, operations in getattr(entry, key):
        if span is None or (frame and frame.place in span):
            if operations is None:
                raise NoLocationError(
                    " (its location uses an extension of DWARF that wavetank does not read)"
                )
            return list(operations)
    raise NoLocationError


def _expressions(entry: Any, name: str) -> Iterator[tuple[range | None, list[_Operation] | None]]:
    """Each of an attribute's expressions, after the range of code for which it holds, if it has one."""
    if (found := entry.attributes.get(f"DW_AT_{name}")) is None:
        return
    unit = entry.cu
    parser = LocationParser(unit.dwarfinfo.location_lists())
    location: Any = parser.parse_from_attribute(found, unit["version"], entry)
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


def _parse(unit: Any, code: Any) -> list[_Operation] | None:
    """None if pyelftools does not know one of the operations."""
    try:
        parsed = DWARFExprParser(unit.structs).parse_expr(code)
    except KeyError:
        return None
    operations = []
    for each in parsed:
        name = each.op_name.removeprefix("DW_OP_")
        if name in ("addrx", "GNU_addr_index"):
            operations.append(_Operation("addr", [unit.dwarfinfo.get_addr(unit, each.args[0])]))
        elif name.startswith("lit"):
            operations.append(_Operation("constu", [int(name.removeprefix("lit"))]))
        else:
            operations.append(_Operation(name, each.args))
        if [operation.name for operation in operations[-3:]] == _ADDRESS_SPACE_ENDING:
            operations[-3:] = [_Operation(_IN_SPACE, [])]
    return operations


def _register_name(number: int) -> str:
    for numbers, file, first in _REGISTERS:
        if number in numbers:
            return f"{file}{first + number - numbers.start}"
    raise NoLocationError


class _Machine:
    """DWARF's stack machine, in one lane of one frame."""

    def __init__(self, memory: Memory, frame: Activation | None) -> None:
        self._memory = memory
        self._frame = frame

    def pieces(self, operations: list[_Operation], size: int) -> list[Piece]:
        pieces = []
        start = 0
        for end, (name, args) in enumerate(operations):
            if name in ("piece", "bit_piece"):
                length = args[0] if name == "piece" else divide_up(args[0], 8)
                pieces.append(Piece(self._location(operations[start:end], length), length))
                start = end + 1
        if pieces and sum(piece.size for piece in pieces) < size:
            raise NoLocationError
        return pieces or [Piece(self._location(operations, size), size)]

    def _location(self, operations: list[_Operation], size: int) -> Address | bytes:
        if not operations:
            raise NoLocationError
        names = [operation.name for operation in operations]
        first = operations[0]
        # Clang's ending stays on a variable that has moved to a register, and makes it look like a pointer.
        moved = (
            first.name == "bregx" and _IN_SPACE in names and _register_name(first.args[0]) not in _POINTERS
        )
        if names == ["regx"] or (moved and names == ["bregx", _IN_SPACE] and first.args[1] == 0):
            return self._register_address(_register_name(first.args[0]), size)
        if first.name == "implicit_value":
            return bytes(first.args[0])
        is_value = "stack_value" in names
        space, result = self._run(operations, is_value=is_value)
        if is_value or (moved and "deref" not in names):
            return (result % (1 << 8 * size)).to_bytes(size, "little")
        return Address(space, result % (1 << 64))

    def _run(self, operations: list[_Operation], *, is_value: bool) -> tuple[str, int]:
        """Gives the address space that the top of the stack would point into, and that number."""
        stack: list[int] = []
        space = "generic"
        dispatch = self._memory.dispatch
        for name, args in operations:
            if name == "fbreg":
                stack.append(self._frame_base() + args[0])
                space = "private_lane"
            elif name == "bregx":
                register = _register_name(args[0])
                if register in _POINTERS and not is_value:
                    stack.append(self._stack_offset(register) + args[1])
                    space = "private_lane"
                else:
                    stack.append(self._register_value(register) + args[1])
            elif name == "addr" and dispatch and args[0]:
                stack.append(dispatch.base + args[0])
            elif name.startswith("const") and name != "const_type":
                stack.append(args[0])
            elif name == "plus_uconst":
                stack[-1] += args[0]
            elif name in _ARITHMETIC:
                stack[-2:] = [_ARITHMETIC[name](*stack[-2:]) % (1 << 64)]
            elif name in ("deref", "deref_size"):
                data = self._memory.read(Address(space, stack.pop()), args[0] if args else SIZE.size)
                stack.append(int.from_bytes(data, "little"))
                space = "generic"
            elif name not in (_IN_SPACE, "stack_value"):
                raise NoLocationError(f" (its location uses DW_OP_{name})")
        return space, stack[-1]

    def _register_address(self, name: str, size: int) -> Address:
        # In a caller's frame, the callee may have overwritten it, and nothing says where that saved it.
        found = self._frame and not self._frame.call and self._frame.thread.locate_register(name)
        if not found or size > 4:
            raise NoLocationError
        address, _ = found
        return address if name.startswith("s") else address.plus(4 * self._memory.lane)

    def _register_value(self, name: str) -> int:
        call = self._frame.call if self._frame else None
        if call and name in _POINTERS:
            return call.stack_pointer if name == _STACK_POINTER else call.frame_pointer
        return int.from_bytes(self._memory.read(self._register_address(name, 4), 4), "little")

    def _stack_offset(self, name: str) -> int:
        """Where buffer instructions reach the stack, its pointers count the bytes of a whole wave."""
        assert self._frame
        kernel = self._frame.thread.dispatch.kernel
        pointer = self._register_value(name)
        return (
            pointer // kernel.wave_size if kernel.descriptor["user_sgpr_private_segment_buffer"] else pointer
        )

    def _frame_base(self) -> int:
        if self._frame is None:
            raise NoLocationError
        function = self._frame.scope.entry
        while function.tag != FUNCTION:
            function = function.get_parent()
        if "DW_AT_frame_base" not in function.attributes:
            return 0  # a kernel's frame starts the stack
        name, args = _expression(function, "frame_base", self._frame)[0]
        return self._stack_offset(_register_name(args[0])) if name == "regx" else int(args[0])
