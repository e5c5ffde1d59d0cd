"""Parses expressions with pycparser, which knows only C.

What gdb adds is first rewritten as C that no user would write. `local#16` becomes a cast of 16 to a made-up
type, and `a@3` becomes two shifts around a made-up name, which have the right precedence. C++'s qualifiers
are dropped. C cannot be parsed without knowing which names are types, so those are declared first.
"""

import re
from functools import lru_cache
from typing import Any, Protocol

from wavetank.debugger.inspection import types
from wavetank.debugger.inspection.threads import SPACES
from wavetank.debugger.inspection.types import DOUBLE, FLOAT, Type, integer
from wavetank.debugger.inspection.values import Value
from wavetank.findings import InputError

Node = Any  # of pycparser's tree
TYPE_KEYWORDS = {"void", "char", "short", "int", "long", "float", "double", "signed", "unsigned"}

_LONGEST = 10_000  # characters
_SPACE_PREFIX = "__space_"
_REPEAT = "__repeat"
_QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_TOKEN = re.compile(rf"{_QUOTED}|(?P<space>\w+)\s*#|(?P<qualifier>(?:\w*::)+)|@|(?<![\w$.])[A-Za-z_]\w*")


class TypeNames(Protocol):
    def type(self, name: str) -> Type | None:
        """None unless the name is a type's."""


def parse(text: str, names: TypeNames) -> Node:
    if len(text) > _LONGEST:
        raise InputError(f"The expression has over {_LONGEST:,} characters.")
    typedefs: set[str] = set()

    def rewritten(match: re.Match[str]) -> str:
        token = match[0]
        if space := match["space"]:
            if space not in SPACES:
                raise InputError(f"Address space {space} not recognized. There are {', '.join(SPACES)}.")
            typedefs.add(_SPACE_PREFIX + space)
            return f"({_SPACE_PREFIX}{space})"
        if match["qualifier"]:
            return ""
        if token == "@":
            return f"<<{_REPEAT}<<"
        if token.isidentifier() and token not in TYPE_KEYWORDS and names.type(token):
            typedefs.add(token)
        return token

    source = _TOKEN.sub(rewritten, text)
    if (tree := _tree(source, frozenset(typedefs))) is None:
        raise InputError(f"A syntax error in expression `{text}'.")
    return tree


@lru_cache(maxsize=256)
def _tree(source: str, typedefs: frozenset[str]) -> Node:
    """Parses the expression as what a function returns. Gives None if it is not one."""
    from pycparser import c_parser

    if re.search(r"[;{}#\n]", re.sub(_QUOTED, "", source)):  # these could end the statement early
        return None
    declarations = "".join(f"typedef int {name};" for name in typedefs)
    try:
        unit = c_parser.CParser().parse(f"{declarations}int f(){{return {source};}}")
    except (c_parser.ParseError, RecursionError, ValueError, AssertionError):
        return None
    function = unit.ext[-1]
    return function.body.block_items[0].expr


def kind_of(node: Node) -> str:
    """The name of its class in pycparser, such as "BinaryOp". That module is imported only to parse."""
    return type(node).__name__


def space_of_cast(node: Node) -> str | None:
    """The address space, if a cast stands for `SPACE#ADDRESS`."""
    name: str = getattr(node.to_type.type.type, "names", [""])[0]
    return name.removeprefix(_SPACE_PREFIX) if name.startswith(_SPACE_PREFIX) else None


def repetition(node: Node) -> tuple[Node, Node] | None:
    """The first element and the count, if a binary operation stands for `FIRST@COUNT`."""
    between = getattr(node.left, "right", None)
    if node.op == "<<" and getattr(between, "name", None) == _REPEAT:
        return node.left.left, node.right
    return None


def string(text: str | bytes) -> Value:
    data = (text.encode() if isinstance(text, str) else text) + b"\0"
    return Value(types.CHAR.array(len(data)), data)


def constant(node: Node) -> Value:
    """The value of a literal."""
    try:
        if node.type == "string":
            return string(_unquoted(node.value))
        if node.type == "char":
            return Value(types.CHAR, _unquoted(node.value)[:1])
        if "int" in node.type:
            return _integer_constant(node)
        digits = node.value.rstrip("fFlL")
        number = float.fromhex(digits) if digits[:2].lower() == "0x" else float(digits)
        return Value.of(FLOAT if node.type == "float" else DOUBLE, number)
    except (ValueError, OverflowError):
        raise InputError(f'Invalid number "{node.value}".') from None


def _unquoted(text: str) -> bytes:
    opening = text.index(text[-1])  # a prefix such as L may come before it
    return text[opening + 1 : -1].encode().decode("unicode_escape").encode("latin-1")


def _integer_constant(node: Node) -> Value:
    """It has the first type that holds it, of those that its suffix and its base allow."""
    digits = node.value.rstrip("uUlL")
    number = int(digits, 8 if re.fullmatch(r"0\d+", digits) else 0)
    is_unsigned = "unsigned" in node.type
    is_decimal = not digits.startswith("0")
    for size in (8,) if "long" in node.type else (4, 8):
        if not is_unsigned and number < 1 << (8 * size - 1):
            return Value.of(integer(size, True), number)
        if (is_unsigned or not is_decimal or size == 8) and number < 1 << (8 * size):
            return Value.of(integer(size, False), number)
    raise InputError("Numeric constant too large.")
