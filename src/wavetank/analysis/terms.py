"""Symbolic 32-bit values, for reasoning about which way branches go.

A term is a number or a `Node`. `make` folds what it can, and equal nodes are one object, so terms are cheap
to compare and to hash. As a condition, a term holds if it is not zero.
"""

import operator
from collections.abc import Callable, Hashable, Mapping
from enum import Enum, auto
from weakref import WeakValueDictionary

WORD = 0xFFFF_FFFF
SIGN = 1 << 31


class Op(Enum):
    REGISTER = auto()  # what the register in the label holds now
    INPUT = auto()  # a value that depends on nothing else, such as a loaded one
    UNKNOWN = auto()  # some function of the arguments; the label says which
    LANES = auto()  # a mask of the lanes in which the first argument's condition holds
    APERTURE = auto()  # the private aperture of a kernel without scratch, in which no pointer lies
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    EQUAL = auto()
    BELOW = auto()  # unsigned
    SELECT = auto()  # the second argument if the first holds, and otherwise the third

    # Ops are looked up for every node that is made, and an enum's own hash is a call of Python code.
    __hash__ = object.__hash__


class Node:
    """Made only by this module's functions, which keep one object for each distinct term."""

    __slots__ = ("__weakref__", "args", "label", "leaves", "op", "registers", "size")

    def __init__(self, op: Op, args: tuple["Term", ...], label: Hashable) -> None:
        self.op = op
        self.args = args
        self.label = label
        self.size = 1  # in nodes, with a shared one counted each time that it appears
        self.registers = 0  # the set of those that it mentions
        self.leaves: frozenset[Hashable] = frozenset()  # the labels of its registers and inputs
        if op in (Op.REGISTER, Op.INPUT):
            self.leaves = frozenset({label})
        if op is Op.REGISTER and isinstance(label, int):
            self.registers = 1 << label
        for arg in args:
            if isinstance(arg, Node):
                self.size += arg.size
                self.registers |= arg.registers
                self.leaves |= arg.leaves

    def __repr__(self) -> str:
        parts = self.args if self.label is None else (self.label, *self.args)
        return f"{self.op.name.lower()}({', '.join(map(repr, parts))})"


Term = int | Node

_nodes: WeakValueDictionary[tuple[Op, tuple[Term, ...], Hashable], Node] = WeakValueDictionary()

_ON_NUMBERS: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.SHIFT_LEFT: lambda value, count: value << (count & 31),
    Op.SHIFT_RIGHT: lambda value, count: value >> (count & 31),
    Op.EQUAL: operator.eq,
    Op.BELOW: operator.lt,
}
_ASSOCIATIVE = frozenset({Op.ADD, Op.MULTIPLY, Op.AND, Op.OR, Op.XOR})
# The second operand that leaves the first as it is, and the one that decides the result alone.
_NEUTRAL = {Op.ADD: 0, Op.MULTIPLY: 1, Op.AND: WORD, Op.OR: 0, Op.XOR: 0, Op.SHIFT_LEFT: 0, Op.SHIFT_RIGHT: 0}
_ABSORBING = {Op.MULTIPLY: 0, Op.AND: 0, Op.OR: WORD}
_WITH_ITSELF = {Op.SUBTRACT: 0, Op.XOR: 0, Op.EQUAL: 1, Op.BELOW: 0}


def _node(op: Op, args: tuple[Term, ...] = (), label: Hashable = None) -> Node:
    found = _nodes.get((op, args, label))
    if found is None:
        found = _nodes[op, args, label] = Node(op, args, label)
    return found


APERTURE = _node(Op.APERTURE)


def register(index: int) -> Node:
    return _node(Op.REGISTER, label=index)


def free(label: tuple[Hashable, ...]) -> Node:
    """An input. Equal labels give the same one."""
    return _node(Op.INPUT, label=label)


def invert(term: Term) -> Term:
    return make(Op.XOR, term, WORD)


def negate(condition: Term) -> Term:
    return make(Op.EQUAL, condition, 0)


def make(op: Op, *args: Term, label: Hashable = None) -> Term:
    """The term, in its simplest form."""
    if op in _ON_NUMBERS:
        return _binary(op, *args)
    if op is Op.SELECT and isinstance(args[0], int):
        return args[1] if args[0] else args[2]
    if op is Op.LANES and isinstance(args[0], int):
        return WORD if args[0] else 0
    return _node(op, args, label)


def _binary(op: Op, first: Term, second: Term) -> Term:
    if isinstance(first, int):
        if isinstance(second, int):
            return int(_ON_NUMBERS[op](first, second)) & WORD
        if op in _ASSOCIATIVE or op is Op.EQUAL:
            return _binary(op, second, first)
    if (first is APERTURE) != (second is APERTURE):
        # Compilers compare a pointer's high half with the aperture, or on gfx1250 their xor with a bound.
        # No pointer lies in it, so such an xor is as far from zero as the aperture itself.
        if op is Op.XOR:
            return APERTURE
        if op is Op.EQUAL:
            return 0
        if op is Op.BELOW:
            return 1 if second is APERTURE else 0
    if isinstance(first, Node) and isinstance(second, int):
        return _with_number(op, first, second)
    if first is second and op in _WITH_ITSELF:
        return _WITH_ITSELF[op]
    if first is second and op in (Op.AND, Op.OR):
        return first
    return _node(op, (first, second))


def _with_number(op: Op, term: Node, number: int) -> Term:
    """Gives loop counters one form however often they have been stepped."""
    if op is Op.SUBTRACT:
        return _with_number(Op.ADD, term, -number & WORD)
    if _NEUTRAL.get(op) == number:
        return term
    if _ABSORBING.get(op) == number:
        return number
    if len(term.args) == 2 and isinstance(inner := term.args[1], int):
        rest = term.args[0]
        if op is term.op and op in _ASSOCIATIVE:  # (x + 1) + 2 is x + 3
            return _binary(op, rest, _binary(op, inner, number))
        if op is Op.EQUAL and term.op is Op.ADD:  # x + 1 == 3 is x == 2
            return _binary(op, rest, number - inner & WORD)
        if op is Op.EQUAL and term.op is Op.XOR:
            return _binary(op, rest, number ^ inner)
        if op is Op.AND and number == 1 and term.op is Op.ADD:  # the parity of a sum
            return _binary(Op.XOR, _binary(op, rest, 1), inner & 1)
        if op is term.op is Op.EQUAL and number == inner == 0 and _is_truth(rest):  # not not x
            return rest
    return _node(op, (term, number))


def _is_truth(term: Term) -> bool:
    return isinstance(term, Node) and term.op in (Op.EQUAL, Op.BELOW)


def substitute(term: Term, values: Mapping[int, Term], registers: int) -> Term:
    """`term` with each register in the set `registers` replaced by its value."""
    if isinstance(term, int) or not term.registers & registers:
        return term
    if term.op is Op.REGISTER:
        return values[term.registers.bit_length() - 1]
    return make(term.op, *[substitute(arg, values, registers) for arg in term.args], label=term.label)
