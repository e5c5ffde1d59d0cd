"""Builds one native function: values from `lanes`, with memory and control flow around them.

The function is kept as lines of LLVM IR. Loads, stores and branches add their lines at once. A value adds its
own when a statement first uses it, and is remembered until the end of the branch or loop that it was used in.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from wavetank.jit import parts
from wavetank.jit.host import Host
from wavetank.jit.lower import (
    COMPOUND,
    FLOAT_ARITHMETIC,
    invites_folding,
    literal,
    literals,
    lower,
    shuffle_mask,
    spell,
)
from wavetank.jit.vectors import Elements, Extract, Insert, Intrinsic, Recast, Shuffled
from wavetank.lanes import (
    BOOL,
    POINTER,
    U32,
    U64,
    Constant,
    DotProduct,
    External,
    Lookup,
    Number,
    Op,
    Type,
    Value,
    constant,
)

NAME = "entry"
_RARELY_TAKEN = ', !prof !{!"branch_weights", i32 1, i32 2000}'


class Named(External):
    """A value that the function's text already defines, such as a parameter or the result of a load."""

    __slots__ = ("name",)

    def __init__(self, name: str, type: Type, width: int = 0) -> None:
        super().__init__(type, width=width)
        self.name = name


@dataclass(frozen=True)
class Variable:
    """A place on the host's stack, which LLVM turns into a register. `model` has its type and width."""

    function: "Function"
    place: Value
    model: Value

    def get(self) -> Value:
        return self.function.load(self.place, self.model.type, self.model.width)

    def set(self, value: Number) -> None:
        self.function.store(self.place, self.model.like(value), self.model.width)


@dataclass(frozen=True)
class Loop:
    """The labels at the top of a loop and just after it."""

    function: "Function"
    start: str
    end: str

    def repeat(self) -> None:
        self.function.go(self.start)

    def leave(self) -> None:
        self.function.go(self.end)


class Function:
    """Statements take effect in the order they are written. A value is computed where it is first needed.

    Every function returns a U32.
    """

    def __init__(self, host: Host, parameters: Sequence[Type]) -> None:
        self.host = host
        self.width = host.vector_width  # lanes in a slice
        self.parameters = [Named(f"%p{n}", type) for n, type in enumerate(parameters)]
        self.imports: dict[Hashable, str] = {}
        self._globals: dict[str, str] = {}
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._names = 0
        # What has been computed on every path to here. Dicts keep order, so leaving a branch pops its own.
        self._known: dict[Value | tuple[Value, int], str] = {}

    def module(self) -> str:
        parameters = ", ".join(map(self.typed, self.parameters))
        return "\n".join(
            [
                *(f"{name} = {text}" for text, name in self._globals.items()),
                *(f"declare i32 {name}(...)" for name in self.imports.values()),
                f"define i32 @{NAME}({parameters}) nounwind {{",
                *self._allocations,
                *self._lines,
                "unreachable\n}",
            ]
        )

    # Values

    def fresh(self) -> str:
        """A new name for a value or a label."""
        self._names += 1
        return f"%v{self._names}"

    def emit(self, text: str) -> str:
        """Adds an instruction, and gives the name of its result."""
        name = self.fresh()
        self._lines.append(f"{name} = {text}")
        return name

    def instruction(self, text: str, type: Type, width: int = 0) -> Named:
        return Named(self.emit(text), type, width)

    def typed(self, value: Value, width: int = 0) -> str:
        """`text`, with the type before it."""
        return f"{spell(value.type, width or value.width)} {self.text(value, width)}"

    def text(self, value: Value, width: int = 0) -> str:
        """The value as an operand, copied across `width` lanes if it is uniform."""
        if type(value) is Constant:
            return literal(value.type, value.pattern, width)
        if value not in self._known:
            self._compute(value)
        if value.width or not width:
            return self._known[value]
        if (value, width) not in self._known:
            self._known[value, width] = self._splat(value, width)
        return self._known[value, width]

    def _compute(self, root: Value) -> None:
        """Defines a value and all that it needs, arguments first."""
        known = self._known
        stack = [root]  # chains of values outgrow Python's own stack
        while stack:
            value = stack[-1]
            depth = len(stack)
            for arg in reversed(value.args):
                if arg not in known and type(arg) is not Constant:
                    stack.append(arg)
            if len(stack) == depth:
                stack.pop()
                if value not in known:
                    known[value] = self._define(value)

    def _splat(self, value: Value, width: int) -> str:
        type = spell(value.type, width)
        one = self.emit(f"insertelement {type} poison, {self.typed(value)}, i64 0")
        return self.emit(f"shufflevector {type} {one}, {type} poison, <{width} x i32> zeroinitializer")

    def _define(self, value: Value) -> str:
        """Writes the code for a value whose arguments are known, and gives it as an operand."""
        if value.op in COMPOUND:
            return self._external(value) if isinstance(value, External) else self._compound(value)
        operands = [self.text(arg, value.width) for arg in value.args]
        if value.type.is_float and value.op in FLOAT_ARITHMETIC:
            for position, arg in enumerate(value.args):
                if invites_folding(arg):
                    type = spell(arg.type, value.width)
                    operands[position] = self.emit(
                        f"call {type} @llvm.arithmetic.fence({type} {operands[position]})"
                    )
        return self.emit(lower(value, operands))

    def _compound(self, value: Value) -> str:
        match value.op:
            case Op.VIEW | Op.COPY:
                operand = self.text(value.args[0], value.width)
                same_type = spell(value.args[0].type) == spell(value.type)  # LLVM's integers have no sign
                return operand if same_type else self.emit(lower(value, [operand]))
            case Op.JOIN:
                return self._join(value)
            case Op.LOW | Op.HIGH:
                return self._half(value)
            case Op.PICK_BYTES:
                return self.text(parts.pick_bytes(value, self.host))
            case Op.DOT_PRODUCT if isinstance(value, DotProduct):
                return self.text(parts.dot_product(value))
            case Op.LOOKUP if isinstance(value, Lookup):
                return self._lookup(value)
        raise TypeError(f"there is no native code for {value}")

    def _external(self, value: External) -> str:
        args = value.args
        match value:
            case Named():
                return value.name
            case Elements():
                return f"<{literals(value.type, value.numbers)}>"
            case Recast():
                return self.emit(f"bitcast {self.typed(args[0])} to {spell(value.type, value.width)}")
            case Extract():
                return self.emit(f"extractelement {self.typed(args[0])}, {self.typed(args[1])}")
            case Insert():
                vector = self.typed(args[0], value.width)
                return self.emit(f"insertelement {vector}, {self.typed(args[1])}, i32 {value.index}")
            case Shuffled():
                both = ", ".join(self.typed(arg, args[0].width or 1) for arg in args)
                return self.emit(f"shufflevector {both}, {shuffle_mask(value.indices)}")
            case Intrinsic():
                result = spell(value.type, value.width)
                return self.emit(f"call {result} @llvm.{value.name}({', '.join(map(self.typed, args))})")
        raise TypeError(f"there is no native code for {value}")

    def _join(self, value: Value) -> str:
        low, high = value.args
        width = value.width
        if not width:
            return self.text(low.to(U64) | high.to(U64) << 32)
        interleaved = shuffle_mask([lane + half * width for lane in range(width) for half in (0, 1)])
        both = self.emit(f"shufflevector {self.typed(low, width)}, {self.typed(high, width)}, {interleaved}")
        return self.emit(f"bitcast {spell(U32, 2 * width)} {both} to {spell(U64, width)}")

    def _half(self, value: Value) -> str:
        (whole,) = value.args
        half = 1 if value.op is Op.HIGH else 0
        if not value.width:
            return self.text((whole.bits >> 32 * half).to(U32))
        dwords = spell(U32, 2 * value.width)
        both = self.emit(f"bitcast {self.typed(whole)} to {dwords}")
        every_other = shuffle_mask(range(half, 2 * value.width, 2))
        return self.emit(f"shufflevector {dwords} {both}, {dwords} poison, {every_other}")

    def _lookup(self, value: Lookup) -> str:
        type = value.type
        width = value.width
        (index,) = value.args
        table = self.typed(self.table(value.table, type))
        places = self.emit(f"getelementptr {spell(type)}, {table}, {self.typed(index.to(U64))}")
        if not width:
            return self.emit(f"load {spell(type)}, ptr {places}")
        result = spell(type, width)
        return self.emit(
            f"call {result} @llvm.masked.gather({spell(POINTER, width)} {places}, "
            f"{spell(BOOL, width)} splat (i1 true), {result} poison)"
        )

    # Memory

    def table(self, elements: Sequence[int], type: Type) -> Value:
        """A pointer to constant data."""
        text = f"private constant [{len(elements)} x {spell(type)}] [{literals(type, elements)}], align 32"
        return Named(self._globals.setdefault(text, f"@table{len(self._globals)}"), POINTER)

    def allocate(self, size: int) -> Named:
        name = self.fresh()
        self._allocations.append(f"{name} = alloca [{size} x i8], align 64")
        return Named(name, POINTER)

    def variable(self, first: Value) -> Variable:
        name = self.fresh()
        self._allocations.append(f"{name} = alloca {spell(first.type, first.width)}")
        variable = Variable(self, Named(name, POINTER), first)
        variable.set(first)
        return variable

    def load(self, place: Value, type: Type, width: int = 0, *, volatile: bool = False) -> Value:
        load = "load volatile" if volatile else "load"
        return self.instruction(f"{load} {spell(type, width)}, {self.typed(place)}, align 1", type, width)

    def store(self, place: Value, value: Value, width: int = 0, *, volatile: bool = False) -> None:
        """A uniform value is stored `width` times over, if that is given."""
        store = "store volatile" if volatile else "store"
        self.statement(f"{store} {self.typed(value, width)}, {self.typed(place)}, align 1")

    def clear(self, place: Value, size: Value) -> None:
        self.statement(
            f"call void @llvm.memset.p0.i64({self.typed(place)}, i8 0, {self.typed(size)}, i1 false)"
        )

    def largest(self, lanes: Value) -> Value:
        """Of a vector's U32 elements."""
        return self.instruction(f"call i32 @llvm.vector.reduce.umax({self.typed(lanes)})", U32)

    def fetch_add(self, place: Value, amount: Value) -> Value:
        return self.instruction(
            f"atomicrmw add {self.typed(place)}, {self.typed(amount)} seq_cst", amount.type
        )

    def compare_and_swap(self, place: Value, expected: Value, new: Value) -> Value:
        """Gives what the place held."""
        operands = ", ".join(map(self.typed, (place, expected, new)))
        both = self.emit(f"cmpxchg {operands} seq_cst seq_cst")
        return self.instruction(f"extractvalue {{{spell(new.type)}, i1}} {both}, 0", new.type)

    def statement(self, text: str) -> None:
        self._lines.append(text)

    # Control flow

    def label(self, name: str) -> None:
        self._lines.append(f"{name[1:]}:")

    def terminate(self, text: str) -> None:
        self._lines.append(text)
        self.label(self.fresh())  # so that whatever follows, though dead, is well formed

    def go(self, label: str) -> None:
        self.terminate(f"br label {label}")

    def leave(self, result: Value | int = 0) -> None:
        self.terminate(f"ret {self.typed(result if isinstance(result, Value) else constant(result, U32))}")

    def go_if(self, condition: Value, label: str, *, rare: bool = False) -> None:
        onward = self.fresh()
        weights = _RARELY_TAKEN if rare else ""
        self._lines.append(f"br {self.typed(condition)}, label {label}, label {onward}{weights}")
        self.label(onward)

    def continue_at(self, label: str) -> None:
        self._lines.append(f"br label {label}")
        self.label(label)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed inside is not available afterwards."""
        count = len(self._known)
        yield
        while len(self._known) > count:
            self._known.popitem()

    @contextmanager
    def when(self, condition: Value, *, rare: bool = False) -> Iterator[None]:
        inside = self.fresh()
        after = self.fresh()
        self.go_if(condition, inside, rare=rare)
        self._lines.append(f"br label {after}")
        self.label(inside)
        with self.scope():
            yield
        self.continue_at(after)

    @contextmanager
    def loop(self) -> Iterator[Loop]:
        """Repeats until left."""
        loop = Loop(self, self.fresh(), self.fresh())
        self.continue_at(loop.start)
        with self.scope():
            yield loop
        self._lines.append(f"br label {loop.start}")
        self.label(loop.end)

    @contextmanager
    def block(self) -> Iterator[Loop]:
        """Runs once, unless left early."""
        with self.loop() as once:
            yield once
            once.leave()

    @contextmanager
    def count(self, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Gives 0, `step` and so on below `stop`, as U32."""
        counter = self.variable(constant(0, U32))
        with self.loop() as loop:
            index = counter.get()
            self.go_if(index >= stop, loop.end)
            counter.set(index + step)
            yield index

    def address_of(self, callee: Hashable) -> Value:
        """The address of something that whoever links this function can turn into code."""
        return Named(self.imports.setdefault(callee, f"@import{len(self.imports)}"), POINTER)

    def call(self, callee: Hashable, *args: Value) -> Value:
        """Calls a host address, or something that whoever links this function can turn into one."""
        name = self.text(callee if isinstance(callee, Value) else self.address_of(callee))
        return self.instruction(f"call i32 {name}({', '.join(map(self.typed, args))})", U32)
