"""C expressions, with gdb's `@` and `$` and ROCgdb's address spaces."""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, Protocol

from wavetank.debugger.inspection import types
from wavetank.debugger.inspection.threads import REGISTERS, SPACES, Address, Memory
from wavetank.debugger.inspection.types import DOUBLE, FLOAT, INT, LONG, SIZE, WHOLE, Kind, Type, integer
from wavetank.debugger.inspection.values import Value
from wavetank.findings import InputError
from wavetank.semantics.addresses import PRIVATE_BASE, SHARED_BASE

Node = Any  # of pycparser's tree
_LONGEST = 10_000  # characters
_SPACE, _REPEAT = "__space_", "__repeat"
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(\w+)\s*#|(?:\w*::)+|@|(?<![\w$.])[A-Za-z_]\w*""")
_KEYWORDS = {"void", "char", "short", "int", "long", "float", "double", "signed", "unsigned"}
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS |= {"==": operator.eq, "!=": operator.ne}
ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
BITWISE: dict[str, Callable[[Any, Any], Any]] = {"&": operator.and_, "|": operator.or_, "^": operator.xor}


class Names(Protocol):
    memory: Memory

    def value(self, name: str) -> Value: ...

    def type(self, name: str) -> Type | None:
        """None unless the name is a type's."""

    def assign(self, name: str, value: Value) -> bool:
        """Sets a `$` name that has no address. False if it has one."""


def parse(text: str, names: Names) -> Node:
    if len(text) > _LONGEST:
        raise InputError(f"The expression has over {_LONGEST:,} characters.")
    typedefs: set[str] = set()

    def rewritten(match: re.Match[str]) -> str:
        token = match[0]
        if space := match[1]:
            if space not in SPACES:
                raise InputError(f"Address space {space} not recognized. There are {', '.join(SPACES)}.")
            typedefs.add(_SPACE + space)
            return f"({_SPACE}{space})"
        if token.isidentifier() and token not in _KEYWORDS and names.type(token):
            typedefs.add(token)
        return f"<<{_REPEAT}<<" if token == "@" else "" if token.endswith("::") else token

    source = _TOKEN.sub(rewritten, text)
    if (tree := _tree(source, frozenset(typedefs))) is None:
        raise InputError(f"A syntax error in expression `{text}'.")
    return tree


@lru_cache(maxsize=256)
def _tree(source: str, typedefs: frozenset[str]) -> Node:
    from pycparser import c_parser

    if re.search(r"[;{}#\n]", re.sub(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", "", source)):
        return None
    declarations = "".join(f"typedef int {name};" for name in typedefs)
    try:
        return (
            c_parser.CParser()
            .parse(f"{declarations}int f(){{return {source};}}")
            .ext[-1]
            .body.block_items[0]
            .expr
        )
    except (c_parser.ParseError, RecursionError, ValueError, AssertionError):
        return None


def parse_type(text: str, names: Names) -> Type | None:
    try:
        tree = parse(f"sizeof({text})", names)
        return Evaluator(names).type(tree.expr) if type(tree.expr).__name__ == "Typename" else None
    except (InputError, AttributeError):
        return None


def string(text: str | bytes) -> Value:
    data = (text.encode() if isinstance(text, str) else text) + b"\0"
    return Value(types.CHAR.array(len(data)), data)


def _is_string(value: Value) -> bool:
    """A literal or a convenience variable: it has no address to compare."""
    return value.type.element is types.CHAR and value.type.kind is Kind.ARRAY and value.address is None


def promoted(*operands: Type) -> Type:
    """C's usual arithmetic conversions."""
    if floats := [each.size for each in operands if each.kind is Kind.FLOAT]:
        return DOUBLE if max(floats) > 4 else FLOAT
    size = max(4, *(each.size for each in operands))
    return integer(size, all(each.signed or each.size < size for each in operands))


def constant(node: Node) -> Value:
    text = node.value
    try:
        if node.type in ("string", "char"):
            data = text[text.index(text[-1]) + 1 : -1].encode().decode("unicode_escape").encode("latin-1")
            return string(data) if node.type == "string" else Value(types.CHAR, data[:1])
        if "int" not in node.type:
            digits = text.rstrip("fFlL")
            number = float.fromhex(digits) if digits[:2].lower() == "0x" else float(digits)
            return Value.of(FLOAT if node.type == "float" else DOUBLE, number)
        digits = text.rstrip("uUlL")
        whole = int(digits, 8 if re.fullmatch(r"0\d+", digits) else 0)
    except (ValueError, OverflowError):
        raise InputError(f'Invalid number "{text}".') from None
    for size, signed in ((4, True), (4, False), (8, True), (8, False)):
        allowed = (
            "unsigned" not in node.type if signed else "unsigned" in node.type or text[0] == "0" or size == 8
        )
        if allowed and (size == 8 or "long" not in node.type) and whole < 1 << 8 * size - signed:
            return Value.of(integer(size, signed), whole)
    raise InputError("Numeric constant too large.")


class Evaluator:
    def __init__(self, names: Names) -> None:
        self.names, self.memory = names, names.memory

    def evaluate(self, tree: Node) -> Value:
        try:
            return self._value(tree)
        except RecursionError:
            raise InputError("The expression is nested too deeply.") from None

    def holds(self, tree: Node) -> bool:
        return bool(self._scalar(self.evaluate(tree)).number)

    def _value(self, node: Node) -> Value:
        method = getattr(self, f"_{type(node).__name__.lower()}_node", None)
        if method is None:
            raise InputError("That kind of expression cannot be evaluated.")
        value: Value = method(node)
        return value

    def _operand(self, node: Node) -> Value:
        value = self._value(node)
        return value.pointed_to(self.memory) if value.type.kind is Kind.REFERENCE else value

    def _scalar(self, value: Value) -> Value:
        if value.type.kind is Kind.ARRAY:
            return self._address_of(value.part(value.type.target, 0))
        return self._address_of(value) if value.type.kind is Kind.FUNCTION else value

    def _address_of(self, value: Value) -> Value:
        if value.missing is not None:
            _ = value.data
        if value.address is None or value.field or value.address.space == REGISTERS:
            raise InputError("Attempt to take address of value not located in memory.")
        return Value.of(value.type.pointer(value.address.space), value.address.offset)

    def _constant_node(self, node: Node) -> Value:
        return constant(node)

    def _id_node(self, node: Node) -> Value:
        return self.names.value(node.name)

    def _exprlist_node(self, node: Node) -> Value:
        return [self._value(each) for each in node.exprs][-1]

    def _ternaryop_node(self, node: Node) -> Value:
        return self._value(node.iftrue if self.holds(node.cond) else node.iffalse)

    def _arrayref_node(self, node: Node) -> Value:
        array, index = self._operand(node.name), self._whole(self._operand(node.subscript))
        element = array.type.target
        if array.type.kind is Kind.ARRAY:
            if array.address and array.address.space == REGISTERS and not 0 <= index < array.type.count:
                raise InputError("no such vector element")
            return array.part(element, index * element.size)
        if array.type.kind is not Kind.POINTER or element.kind is Kind.VOID:
            raise InputError(f"cannot subscript something of type `{array.type.name}'")
        return array.pointed_to(self.memory).part(element, index * element.size)

    def _structref_node(self, node: Node) -> Value:
        value, name = self._operand(node.name), node.field.name
        if value.type.kind is Kind.POINTER:
            value = value.pointed_to(self.memory)
        if value.type.kind is Kind.ARRAY and name in ("x", "y", "z", "w")[: value.type.count]:
            return value.part(value.type.target, "xyzw".index(name) * value.type.target.size)
        if value.type.kind is not Kind.STRUCT:
            raise InputError("Attempt to extract a component of a value that is not a structure.")
        if found := value.named(name):
            return found
        raise InputError(f"There is no member named {name}.")

    def _funccall_node(self, node: Node) -> Value:
        name = getattr(node.name, "name", None)
        texts = [
            self._value(each).data.partition(b"\0")[0] for each in (node.args.exprs if node.args else ())
        ]
        match name, texts:
            case "$_streq", [one, other]:
                return Value.of(INT, one == other)
            case "$_strlen", [text]:
                return Value.of(INT, len(text))
        raise InputError("Only $_streq and $_strlen can be called; functions on the device cannot.")

    def _unaryop_node(self, node: Node) -> Value:
        if node.op == "sizeof":
            named = type(node.expr).__name__ == "Typename"
            return Value.of(SIZE, (self.type(node.expr) if named else self._operand(node.expr).type).size)
        value = self._operand(node.expr)
        if node.op == "&":
            return self._address_of(value)
        if node.op[-2:] in ("++", "--"):
            before = Value(value.type, value.data)
            after = self._store(node.expr, value, self.binary(node.op[-1], before, Value.of(INT, 1)))
            return before if node.op[0] == "p" else after
        if node.op == "*" and value.type.kind is Kind.ARRAY:
            return value.part(value.type.target, 0)
        value = self._scalar(value)
        if node.op == "*":
            if value.type.kind in WHOLE or (
                value.type.kind is Kind.POINTER and value.type.target.kind is Kind.VOID
            ):
                value = self.cast(value, INT.pointer())
            if value.type.kind is not Kind.POINTER:
                raise InputError("Attempt to take contents of a non-pointer value.")
            return value.pointed_to(self.memory)
        if node.op == "!":
            return Value.of(INT, not value.number)
        number = ~self._whole(value) if node.op == "~" else -value.number if node.op == "-" else value.number
        return Value.of(promoted(value.type), number)

    def _binaryop_node(self, node: Node) -> Value:
        if node.op == "&&":
            return Value.of(INT, self.holds(node.left) and self.holds(node.right))
        if node.op == "||":
            return Value.of(INT, self.holds(node.left) or self.holds(node.right))
        if node.op == "<<" and getattr(getattr(node.left, "right", None), "name", None) == _REPEAT:
            first, count = self._operand(node.left.left), self._whole(self._operand(node.right))
            self._address_of(first)
            if count < 1:
                raise InputError(f"Invalid number {count} of repetitions.")
            return Value(first.type.array(count), None, first.address, self.memory)
        return self.binary(node.op, self._operand(node.left), self._operand(node.right))

    def binary(self, op: str, left: Value, right: Value) -> Value:
        if op in ("==", "!=") and _is_string(left):
            if right.type.kind is Kind.INTEGER:  # as in $_thread_workgroup_pos == 3
                right = string(str(int(right)))
            if _is_string(right):
                return Value.of(INT, COMPARISONS[op](left.data, right.data))
        left, right = self._scalar(left), self._scalar(right)
        if Kind.POINTER in (left.type.kind, right.type.kind) and op in "+-":
            return self._offset(op, left, right)
        type = promoted(left.type) if op in ("<<", ">>") else promoted(left.type, right.type)
        a, b = Value.of(type, left.number).number, Value.of(type, right.number).number
        if op in COMPARISONS:
            return Value.of(INT, COMPARISONS[op](a, b))
        if op in ARITHMETIC:
            return Value.of(type, ARITHMETIC[op](a, b))
        if op == "/" and type.kind is Kind.FLOAT:
            return Value.of(type, a / b if b else a * math.copysign(math.inf, b))
        a, b = self._whole(Value.of(type, a)), self._whole(right) if op in ("<<", ">>") else int(b)
        if op in BITWISE:
            return Value.of(type, BITWISE[op](a, b))
        if op in ("<<", ">>"):
            return Value.of(type, 0 if not 0 <= b < 8 * type.size else a << b if op == "<<" else a >> b)
        if not b:
            raise InputError("Division by zero")
        quotient = abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)
        return Value.of(type, quotient if op == "/" else a - quotient * b)

    def _offset(self, op: str, left: Value, right: Value) -> Value:
        if left.type.kind is not Kind.POINTER:
            left, right = right, left
        size = left.type.target.size or 1
        if right.type.kind is Kind.POINTER and op == "-":
            return Value.of(LONG, (int(left) - int(right)) // size)
        return Value.of(left.type, ARITHMETIC[op](int(left), self._whole(right) * size))

    @staticmethod
    def _whole(value: Value) -> int:
        if value.type.kind not in WHOLE and value.type.kind is not Kind.POINTER:
            raise InputError(f"An integer is needed, not a value of type {value.type.name}.")
        return int(value)

    def _cast_node(self, node: Node) -> Value:
        value, name = self._operand(node.expr), getattr(node.to_type.type.type, "names", [""])[0]
        if name.startswith(_SPACE):
            return Value.of(types.VOID.pointer(name.removeprefix(_SPACE)), self._whole(self._scalar(value)))
        return self.cast(value, self.type(node.to_type))

    def cast(self, value: Value, type: Type) -> Value:
        """A pointer keeps its address space."""
        if type.kind in (Kind.ARRAY, Kind.STRUCT):
            if value.type.size != type.size:
                raise InputError("Invalid cast.")
            return replace(value, type=type)
        value = self._scalar(value)
        if type.kind is Kind.POINTER and value.type.kind is Kind.POINTER:
            type = replace(type, space=value.type.space, size=value.type.size)
        return Value.of(type, value.number)

    def type(self, node: Node) -> Type:
        match type(node).__name__:
            case "Typename" | "TypeDecl":
                return self.type(node.type)
            case "PtrDecl":
                return self.type(node.type).pointer()
            case "ArrayDecl" if node.dim:
                return self.type(node.type).array(max(self._whole(self._value(node.dim)), 0))
            case "FuncDecl":
                return types.CODE
        words = getattr(node, "names", None) or [getattr(node, "name", "")]
        if found := self.names.type(words[-1]):
            return found
        if not _KEYWORDS.issuperset(words):
            raise InputError(f"No type named {words[-1]}.")
        size = 1 if "char" in words else 2 if "short" in words else 8 if "long" in words else 4
        return integer(size, "unsigned" not in words)

    def _assignment_node(self, node: Node) -> Value:
        new = self._operand(node.rvalue)
        target = self._operand(node.lvalue)
        return self._store(
            node.lvalue, target, new if node.op == "=" else self.binary(node.op[:-1], target, new)
        )

    def _store(self, node: Node, target: Value, new: Value) -> Value:
        name = getattr(node, "name", None)
        if isinstance(name, str) and name[0] == "$" and self.names.assign(name, new):
            return new
        if target.address is None:
            _ = target.data
            raise InputError("Left operand of assignment is not an lvalue.")
        stored = self._converted(new, target)
        data = stored.data
        if field := target.field:
            shift, size = field.offset % 8, -(-(field.offset % 8 + field.bits) // 8)
            mask, old = (
                (1 << field.bits) - 1 << shift,
                int.from_bytes(self.memory.read(target.address, size), "little"),
            )
            data = (old & ~mask | int(stored) << shift & mask).to_bytes(size, "little")
        self.memory.write(target.address, data)
        return stored

    def _converted(self, new: Value, target: Value) -> Value:
        type = target.type
        if target.address and target.address.space == REGISTERS and type.name.startswith("int32_t"):
            # A bare register has no type: it takes a float's bits, and one number fills every lane.
            if new.type.kind is Kind.FLOAT:
                new = Value(INT, Value.of(FLOAT, new.number).data)
            if type.kind is Kind.ARRAY and new.type.kind is not Kind.ARRAY:
                return Value(type, Value.of(INT, new.number).data * type.count)
        if type.kind is Kind.POINTER and (new := self._scalar(new)).type.kind is Kind.POINTER:
            address = Address(new.type.space, int(new))
            apertures = {"local": SHARED_BASE, "private_lane": PRIVATE_BASE}
            return Value.of(type, address.offset + apertures.get(address.space, 0))
        return self.cast(new, type)
