"""Builds one native function: values from `lanes`, with memory and control flow around them."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from wavetank.jit import parts
from wavetank.jit.lower import literal, literals, lower, shuffle_mask, spell
from wavetank.lanes import BOOL, POINTER, U32, U64, Number, Type, Value, constant

NAME = "entry"


@dataclass(frozen=True)
class Variable:
    function: "Function"
    place: Value
    model: Value

    def get(self) -> Value:
        return self.function.load(self.place, self.model.type, self.model.width)

    def set(self, value: Number) -> None:
        self.function.store(self.place, self.model.like(value), self.model.width)


@dataclass(frozen=True)
class Loop:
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

    def __init__(self, parameters: Sequence[Type]) -> None:
        self.parameters = [Value("name", type, detail=f"%p{n}") for n, type in enumerate(parameters)]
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
        self._names += 1
        return f"%v{self._names}"

    def emit(self, text: str) -> str:
        name = self.fresh()
        self._lines.append(f"{name} = {text}")
        return name

    def instruction(self, text: str, type: Type, width: int = 0) -> Value:
        return Value("name", type, detail=self.emit(text), width=width)

    def typed(self, value: Value, width: int = 0) -> str:
        return f"{spell(value.type, width or value.width)} {self.text(value, width)}"

    def text(self, value: Value, width: int = 0) -> str:
        """The value as an operand, copied across `width` lanes if it is uniform."""
        if value.op == "constant":
            return literal(value.type, value.detail, width)
        if value not in self._known:
            self._compute(value)
        if value.width or not width:
            return self._known[value]
        if (value, width) not in self._known:
            self._known[value, width] = self._splat(value, width)
        return self._known[value, width]

    def _compute(self, root: Value) -> None:
        known, stack = self._known, [root]  # chains of values outgrow Python's own stack
        while stack:
            value = stack[-1]
            depth = len(stack)
            for arg in reversed(value.args):
                if arg not in known and arg.op != "constant":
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
        type, width, args = value.type, value.width, value.args
        match value.op:
            case "name":
                return str(value.detail)
            case "elements":
                return f"<{literals(type, value.detail)}>"
            case "view" | "copy" if spell(args[0].type) == spell(type):
                return self.text(args[0], width)
            case "recast":
                return self.emit(f"bitcast {self.typed(args[0])} to {spell(type, width)}")
            case "element":
                return self.emit(f"extractelement {self.typed(args[0])}, {self.typed(args[1])}")
            case "insert":
                vector = self.typed(args[0], width)
                return self.emit(f"insertelement {vector}, {self.typed(args[1])}, i32 {value.detail}")
            case "shuffle":
                both = ", ".join(self.typed(arg, args[0].width or 1) for arg in args)
                return self.emit(f"shufflevector {both}, {shuffle_mask(value.detail)}")
            case "join" | "low" | "high":
                return self._halves(value)
            case "dot_product":
                return self.text(parts.dot_product(value))
            case "pick_bytes":
                return self.text(parts.pick_bytes(value))
            case "intrinsic":
                return self.emit(
                    f"call {spell(type, width)} @llvm.{value.detail}({', '.join(map(self.typed, args))})"
                )
            case "lookup":
                return self._lookup(value)
        return self.emit(lower(value, [self.text(arg, width) for arg in args]))

    def _halves(self, value: Value) -> str:
        width, args = value.width, value.args
        if value.op == "join":
            if not width:
                return self.text(args[0].to(U64) | args[1].to(U64) << 32)
            order = shuffle_mask([lane + half * width for lane in range(width) for half in (0, 1)])
            both = self.emit(
                f"shufflevector {self.typed(args[0], width)}, {self.typed(args[1], width)}, {order}"
            )
            return self.emit(f"bitcast {spell(U32, 2 * width)} {both} to {spell(U64, width)}")
        upper = value.op == "high"
        if not width:
            return self.text((args[0].bits >> 32 * upper).to(U32))
        type = spell(U32, 2 * width)
        both = self.emit(f"bitcast {self.typed(args[0])} to {type}")
        return self.emit(
            f"shufflevector {type} {both}, {type} poison, {shuffle_mask(range(upper, 2 * width, 2))}"
        )

    def _lookup(self, value: Value) -> str:
        type, width, index = value.type, value.width, value.args[0]
        table = self.typed(self.table(value.detail, type))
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
        return Value("name", POINTER, detail=self._globals.setdefault(text, f"@table{len(self._globals)}"))

    def allocate(self, size: int) -> Value:
        name = self.fresh()
        self._allocations.append(f"{name} = alloca [{size} x i8], align 64")
        return Value("name", POINTER, detail=name)

    def variable(self, first: Value) -> Variable:
        name = self.fresh()
        self._allocations.append(f"{name} = alloca {spell(first.type, first.width)}")
        variable = Variable(self, Value("name", POINTER, detail=name), first)
        variable.set(first)
        return variable

    def load(self, place: Value, type: Type, width: int = 0, *, volatile: bool = False) -> Value:
        text = f"load {'volatile ' * volatile}{spell(type, width)}, {self.typed(place)}, align 1"
        return self.instruction(text, type, width)

    def store(self, place: Value, value: Value, width: int = 0, *, volatile: bool = False) -> None:
        self.statement(
            f"store {'volatile ' * volatile}{self.typed(value, width)}, {self.typed(place)}, align 1"
        )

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
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' * rare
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
        inside, after = self.fresh(), self.fresh()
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
        return Value("name", POINTER, detail=self.imports.setdefault(callee, f"@import{len(self.imports)}"))

    def call(self, callee: Hashable, *args: Value) -> Value:
        """Calls a host address, or something that whoever links this function can turn into one."""
        name = self.text(callee if isinstance(callee, Value) else self.address_of(callee))
        return self.instruction(f"call i32 {name}({', '.join(map(self.typed, args))})", U32)
