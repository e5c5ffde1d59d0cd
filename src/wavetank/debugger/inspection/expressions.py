"""Evaluates C expressions, with gdb's `@` and `$` and ROCgdb's address spaces.

`Evaluator` walks the tree that `syntax` made, with a method for each kind of node. It does arithmetic on
Python's numbers, and wraps each result to its C type. What names mean is left to a `Names`.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from wavetank.debugger.inspection import syntax, types
from wavetank.debugger.inspection.syntax import TYPE_KEYWORDS, Node, TypeNames, kind_of, parse, string
from wavetank.debugger.inspection.threads import REGISTERS, Memory
from wavetank.debugger.inspection.types import DOUBLE, FLOAT, INT, LONG, SIZE, WHOLE, Kind, Type, integer
from wavetank.debugger.inspection.values import Value
from wavetank.findings import InputError
from wavetank.rounding import divide_up
from wavetank.semantics.addresses import PRIVATE_BASE, SHARED_BASE

Operators = dict[str, Callable[[Any, Any], Any]]
COMPARISONS: Operators = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
ARITHMETIC: Operators = {"+": operator.add, "-": operator.sub, "*": operator.mul}
BITWISE: Operators = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_SHIFTS: Operators = {"<<": operator.lshift, ">>": operator.rshift}
_STEPS = {"++": "+", "--": "-", "p++": "+", "p--": "-"}  # pycparser marks the postfix ones with p
_COMPONENTS = ("x", "y", "z", "w")  # of a vector type
_INTEGER_SIZES = {"char": 1, "short": 2, "long": 8}
_APERTURES = {"local": SHARED_BASE, "private_lane": PRIVATE_BASE}  # where each is among generic addresses


class Names(TypeNames, Protocol):
    memory: Memory

    def value(self, name: str) -> Value: ...

    def assign(self, name: str, value: Value) -> bool:
        """Sets a `$` name that has no address. False if it has one."""


def parse_type(text: str, names: Names) -> Type | None:
    """None unless the text is the name of a type."""
    try:
        tree = parse(f"sizeof({text})", names)
        return Evaluator(names).type(tree.expr) if kind_of(tree.expr) == "Typename" else None
    except (InputError, AttributeError):
        return None


def _is_string(value: Value) -> bool:
    """A literal or a convenience variable: it has no address to compare."""
    return value.type.element is types.CHAR and value.type.kind is Kind.ARRAY and value.address is None


def promoted(*operands: Type) -> Type:
    """C's usual arithmetic conversions."""
    if floats := [each.size for each in operands if each.kind is Kind.FLOAT]:
        return DOUBLE if max(floats) > FLOAT.size else FLOAT
    size = max(INT.size, *(each.size for each in operands))
    return integer(size, all(each.signed or each.size < size for each in operands))


def _truncated_quotient(a: int, b: int) -> int:
    """C's division rounds towards zero, where Python's rounds down."""
    if not b:
        raise InputError("Division by zero")
    magnitude = abs(a) // abs(b)
    return magnitude if (a < 0) == (b < 0) else -magnitude


class Evaluator:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.memory = names.memory

    def evaluate(self, tree: Node) -> Value:
        try:
            return self._value(tree)
        except RecursionError:
            raise InputError("The expression is nested too deeply.") from None

    def holds(self, tree: Node) -> bool:
        return bool(self._scalar(self.evaluate(tree)).number)

    def _value(self, node: Node) -> Value:
        match kind_of(node):
            case "Constant":
                return syntax.constant(node)
            case "ID":
                return self.names.value(node.name)
            case "ExprList":
                return [self._value(each) for each in node.exprs][-1]
            case "TernaryOp":
                return self._value(node.iftrue if self.holds(node.cond) else node.iffalse)
            case "ArrayRef":
                return self._subscript(node)
            case "StructRef":
                return self._member(node)
            case "FuncCall":
                return self._call(node)
            case "UnaryOp":
                return self._unary(node)
            case "BinaryOp":
                return self._binary(node)
            case "Cast":
                return self._cast(node)
            case "Assignment":
                return self._assignment(node)
        raise InputError("That kind of expression cannot be evaluated.")

    def _operand(self, node: Node) -> Value:
        """A node's value, seen through any C++ reference."""
        value = self._value(node)
        return value.pointed_to(self.memory) if value.type.kind is Kind.REFERENCE else value

    def _scalar(self, value: Value) -> Value:
        """Arrays and functions decay to pointers."""
        if value.type.kind is Kind.ARRAY:
            return self._address_of(value.part(value.type.target, 0))
        return self._address_of(value) if value.type.kind is Kind.FUNCTION else value

    def _address_of(self, value: Value) -> Value:
        if value.missing is not None:
            value.fetch()  # which says why it is missing
        if value.address is None or value.field or value.address.space == REGISTERS:
            raise InputError("Attempt to take address of value not located in memory.")
        return Value.of(value.type.pointer(value.address.space), value.address.offset)

    def _subscript(self, node: Node) -> Value:
        array = self._operand(node.name)
        index = self._whole(self._operand(node.subscript))
        element = array.type.target
        if array.type.kind is Kind.ARRAY:
            if array.address and array.address.space == REGISTERS and not 0 <= index < array.type.count:
                raise InputError("no such vector element")
            return array.part(element, index * element.size)
        if array.type.kind is not Kind.POINTER or element.kind is Kind.VOID:
            raise InputError(f"cannot subscript something of type `{array.type.name}'")
        return array.pointed_to(self.memory).part(element, index * element.size)

    def _member(self, node: Node) -> Value:
        value = self._operand(node.name)
        name = node.field.name
        if value.type.kind is Kind.POINTER:
            value = value.pointed_to(self.memory)
        if value.type.kind is Kind.ARRAY and name in _COMPONENTS[: value.type.count]:
            return value.part(value.type.target, _COMPONENTS.index(name) * value.type.target.size)
        if value.type.kind is not Kind.STRUCT:
            raise InputError("Attempt to extract a component of a value that is not a structure.")
        if found := value.named(name):
            return found
        raise InputError(f"There is no member named {name}.")

    def _call(self, node: Node) -> Value:
        name = getattr(node.name, "name", None)
        arguments = node.args.exprs if node.args else ()
        texts = [self._value(each).data.partition(b"\0")[0] for each in arguments]
        match name, texts:
            case "$_streq", [one, other]:
                return Value.of(INT, one == other)
            case "$_strlen", [text]:
                return Value.of(INT, len(text))
        raise InputError("Only $_streq and $_strlen can be called; functions on the device cannot.")

    def _unary(self, node: Node) -> Value:
        if node.op == "sizeof":
            type = self.type(node.expr) if kind_of(node.expr) == "Typename" else self._operand(node.expr).type
            return Value.of(SIZE, type.size)
        value = self._operand(node.expr)
        if node.op == "&":
            return self._address_of(value)
        if node.op == "*":
            return self._dereference(value)
        if node.op in _STEPS:
            before = Value(value.type, value.data)
            after = self._store(node.expr, value, self.binary(_STEPS[node.op], before, Value.of(INT, 1)))
            return before if node.op.startswith("p") else after
        value = self._scalar(value)
        if node.op == "!":
            return Value.of(INT, not value.number)
        if node.op == "~":
            return Value.of(promoted(value.type), ~self._whole(value))
        return Value.of(promoted(value.type), -value.number if node.op == "-" else value.number)

    def _dereference(self, value: Value) -> Value:
        """As in gdb, a number or a pointer to void counts as a pointer to an int."""
        if value.type.kind is Kind.ARRAY:
            return value.part(value.type.target, 0)
        value = self._scalar(value)
        points_to_void = value.type.kind is Kind.POINTER and value.type.target.kind is Kind.VOID
        if value.type.kind in WHOLE or points_to_void:
            value = self.cast(value, INT.pointer())
        if value.type.kind is not Kind.POINTER:
            raise InputError("Attempt to take contents of a non-pointer value.")
        return value.pointed_to(self.memory)

    def _binary(self, node: Node) -> Value:
        if node.op == "&&":
            return Value.of(INT, self.holds(node.left) and self.holds(node.right))
        if node.op == "||":
            return Value.of(INT, self.holds(node.left) or self.holds(node.right))
        if operands := syntax.repetition(node):
            return self._repeated(*map(self._operand, operands))
        return self.binary(node.op, self._operand(node.left), self._operand(node.right))

    def _repeated(self, first: Value, repetitions: Value) -> Value:
        count = self._whole(repetitions)
        self._address_of(first)  # which refuses one that is not in memory
        if count < 1:
            raise InputError(f"Invalid number {count} of repetitions.")
        return Value(first.type.array(count), None, first.address, self.memory)

    def binary(self, op: str, left: Value, right: Value) -> Value:
        if op in ("==", "!=") and _is_string(left):
            if right.type.kind is Kind.INTEGER:  # as in $_thread_workgroup_pos == 3
                right = string(str(int(right)))
            if _is_string(right):
                return Value.of(INT, COMPARISONS[op](left.data, right.data))
        left = self._scalar(left)
        right = self._scalar(right)
        if Kind.POINTER in (left.type.kind, right.type.kind) and op in ("+", "-"):
            return self._offset(op, left, right)

        type = promoted(left.type) if op in _SHIFTS else promoted(left.type, right.type)
        a = Value.of(type, left.number).number
        b = Value.of(type, right.number).number
        if op in COMPARISONS:
            return Value.of(INT, COMPARISONS[op](a, b))
        if op in ARITHMETIC:
            return Value.of(type, ARITHMETIC[op](a, b))
        if op == "/" and type.kind is Kind.FLOAT:
            return Value.of(type, a / b if b else a * math.copysign(math.inf, b))

        # The rest are for integers only.
        a = self._whole(Value.of(type, a))
        if op in _SHIFTS:
            count = self._whole(right)
            return Value.of(type, _SHIFTS[op](a, count) if 0 <= count < 8 * type.size else 0)
        if op in BITWISE:
            return Value.of(type, BITWISE[op](a, int(b)))
        quotient = _truncated_quotient(a, int(b))
        return Value.of(type, quotient if op == "/" else a - quotient * int(b))

    def _offset(self, op: str, left: Value, right: Value) -> Value:
        """Pointer arithmetic."""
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

    def _cast(self, node: Node) -> Value:
        value = self._operand(node.expr)
        if space := syntax.space_of_cast(node):
            return Value.of(types.VOID.pointer(space), self._whole(self._scalar(value)))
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
        match kind_of(node):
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
        if not TYPE_KEYWORDS.issuperset(words):
            raise InputError(f"No type named {words[-1]}.")
        size = next((size for word, size in _INTEGER_SIZES.items() if word in words), INT.size)
        return integer(size, "unsigned" not in words)

    def _assignment(self, node: Node) -> Value:
        new = self._operand(node.rvalue)
        target = self._operand(node.lvalue)
        if node.op != "=":
            new = self.binary(node.op.removesuffix("="), target, new)
        return self._store(node.lvalue, target, new)

    def _store(self, node: Node, target: Value, new: Value) -> Value:
        name = getattr(node, "name", None)
        if isinstance(name, str) and name[0] == "$" and self.names.assign(name, new):
            return new
        if target.address is None:
            target.fetch()  # which has the better message for one that is optimised out
            raise InputError("Left operand of assignment is not an lvalue.")
        stored = self._converted(new, target)
        data = stored.data
        if field := target.field:  # the other bits of a bit field's bytes stay
            shift = field.offset % 8
            size = divide_up(shift + field.bits, 8)
            mask = ((1 << field.bits) - 1) << shift
            old = int.from_bytes(self.memory.read(target.address, size), "little")
            data = ((old & ~mask) | (int(stored) << shift & mask)).to_bytes(size, "little")
        self.memory.write(target.address, data)
        return stored

    def _converted(self, new: Value, target: Value) -> Value:
        """A value as an assignment would store it."""
        type = target.type
        if target.address and target.address.space == REGISTERS and type.name.startswith("int32_t"):
            # A bare register has no type: it takes a float's bits, and one number fills every lane.
            if new.type.kind is Kind.FLOAT:
                new = Value(INT, Value.of(FLOAT, new.number).data)
            if type.kind is Kind.ARRAY and new.type.kind is not Kind.ARRAY:
                return Value(type, Value.of(INT, new.number).data * type.count)
        if type.kind is Kind.POINTER and (new := self._scalar(new)).type.kind is Kind.POINTER:
            return Value.of(type, int(new) + _APERTURES.get(new.type.space, 0))
        return self.cast(new, type)
