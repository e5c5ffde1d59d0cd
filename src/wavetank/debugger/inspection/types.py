"""C's types, built in or from DWARF, and helpers that read DWARF's entries (DIEs) through pyelftools.

A `Type` is made from its entry on first use, and then kept on the entry. Typedefs and qualifiers change only
its name.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cache
from math import prod
from typing import Any, NamedTuple

from elftools.dwarf.enums import ENUM_DW_ATE

from wavetank.objects.elf import text


class Kind(Enum):
    VOID = "void"
    INTEGER = "integer"
    CHARACTER = "character"
    BOOLEAN = "boolean"
    FLOAT = "float"
    ENUM = "enum"
    POINTER = "pointer"
    REFERENCE = "reference"
    ARRAY = "array"
    STRUCT = "struct"
    FUNCTION = "function"


WHOLE = frozenset({Kind.INTEGER, Kind.CHARACTER, Kind.BOOLEAN, Kind.ENUM})
_INTEGER_NAMES = {1: "char", 2: "short", 4: "int", 8: "long"}  # by size
_ENCODINGS = {
    ENUM_DW_ATE["DW_ATE_boolean"]: Kind.BOOLEAN,
    ENUM_DW_ATE["DW_ATE_float"]: Kind.FLOAT,
    ENUM_DW_ATE["DW_ATE_signed_char"]: Kind.CHARACTER,
    ENUM_DW_ATE["DW_ATE_unsigned_char"]: Kind.CHARACTER,
}
_SIGNED = (ENUM_DW_ATE["DW_ATE_signed"], ENUM_DW_ATE["DW_ATE_signed_char"])
_ADDRESS_CLASSES = {3: "local", 5: "private_lane"}  # pointers to these have 32 bits
_AGGREGATES = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
_BY_REFERENCE = 4  # DW_CC_pass_by_reference
_RESULT_REGISTERS = 16
_MOST_LINKS = 8  # from an entry to its declaration; damaged DWARF may have a cycle
_QUALIFIERS = {"DW_TAG_const_type": "const", "DW_TAG_volatile_type": "volatile"}


class Member(NamedTuple):
    name: str  # empty for a base class, or an anonymous union or struct
    type: "Type"
    offset: int  # in bits
    bits: int = 0  # for a bit field


@dataclass(frozen=True, eq=False)
class Type:
    kind: Kind
    name: str
    size: int
    signed: bool = False
    element: "Type | None" = None
    count: int = 0
    space: str = "generic"  # what a pointer points into
    members: Callable[[], list[Member]] = list  # read on demand, since types can refer to themselves
    enumerators: Mapping[int, str] = field(default_factory=dict)

    @property
    def target(self) -> "Type":
        return self.element or VOID

    def pointer(self, space: str = "generic") -> "Type":
        name = self.name + ("*" if self.name.endswith("*") else " *")
        if self.kind is Kind.ARRAY and "[" in self.name:
            name = self.name.replace("[", "(*)[", 1)
        elif self.kind is Kind.FUNCTION:
            name = "void (*)()"
        size = 8 if space in ("generic", "global") else 4
        return Type(Kind.POINTER, name, size, element=self, space=space)

    def array(self, count: int) -> "Type":
        base, bracket, rest = self.name.partition(" [")
        name = f"{base} [{count}]{bracket.strip()}{rest}"
        return Type(Kind.ARRAY, name, self.size * count, element=self, count=count)


@cache
def integer(size: int, signed: bool) -> Type:
    kind = Kind.CHARACTER if size == 1 else Kind.INTEGER
    name = _INTEGER_NAMES.get(size, "__int128")
    return Type(kind, name if signed else f"unsigned {name}", size, signed)


VOID = Type(Kind.VOID, "void", 1)
CODE = Type(Kind.FUNCTION, "void ()", 1)
BOOL = Type(Kind.BOOLEAN, "bool", 1)
CHAR = integer(1, True)
BYTE = integer(1, False)
INT = integer(4, True)
UNSIGNED = integer(4, False)
LONG = integer(8, True)
SIZE = integer(8, False)
HALF = Type(Kind.FLOAT, "_Float16", 2)
BFLOAT = Type(Kind.FLOAT, "__bf16", 2)
FLOAT = Type(Kind.FLOAT, "float", 4)
DOUBLE = Type(Kind.FLOAT, "double", 8)
FLOATS = {each.size: each for each in (HALF, FLOAT, DOUBLE)}
DIM3 = Type(
    Kind.STRUCT, "dim3", 12, members=lambda: [Member(axis, UNSIGNED, 32 * n) for n, axis in enumerate("xyz")]
)

# Names that casts can use with no debug information.
NAMED = {
    "void": VOID,
    "bool": BOOL,
    "size_t": SIZE,
    "uintptr_t": SIZE,
    "half": HALF,
    "__half": HALF,
    "_Float16": HALF,
    "__bf16": BFLOAT,
    "__hip_bfloat16": BFLOAT,
    "float": FLOAT,
    "double": DOUBLE,
}
for _size, _name in _INTEGER_NAMES.items():
    NAMED[f"u{_name}"] = integer(_size, False)  # OpenCL's uchar and so on
    for _exact, _signed in ((f"int{8 * _size}_t", True), (f"uint{8 * _size}_t", False)):
        NAMED[_exact] = Type(Kind.INTEGER, _exact, _size, _signed)


def attribute(die: Any, name: str, default: Any = None) -> Any:
    """Of an entry, or of the declaration or abstract instance that it stands for."""
    owner = holder(die, name)
    return owner.attributes[f"DW_AT_{name}"].value if owner else default


def holder(die: Any, name: str) -> Any:
    """The entry that has an attribute: this one, or one that it stands for. None if there is none."""
    for _ in range(_MOST_LINKS):
        if f"DW_AT_{name}" in die.attributes:
            return die
        links = [key for key in ("DW_AT_abstract_origin", "DW_AT_specification") if key in die.attributes]
        if not links:
            break
        die = die.get_DIE_from_attribute(links[0])
    return None


def name_of(die: Any) -> str:
    return text(attribute(die, "name", b""))


def type_of(die: Any) -> Type:
    owner = holder(die, "type")
    return described(owner.get_DIE_from_attribute("DW_AT_type")) if owner else VOID


def returns_in_registers(function: Any) -> bool:
    """Whether a function's result is in v0, v1 and so on, as it would be in memory."""
    type = type_of(function)
    if type.kind is Kind.STRUCT:
        die = function
        while die.tag not in _AGGREGATES:
            die = holder(die, "type").get_DIE_from_attribute("DW_AT_type")
        if attribute(die, "calling_convention") == _BY_REFERENCE:
            return False
    if type.kind is Kind.VOID or type.size > 4 * _RESULT_REGISTERS:
        return False
    if type.size <= 8 and (type.kind is not Kind.ARRAY or type.target.size > 1):
        return True
    # Larger results go field by field. Narrow fields, unions and padding have further rules.
    return _is_whole_words(type)


def _is_whole_words(type: Type) -> bool:
    if type.kind is Kind.ARRAY:
        return _is_whole_words(type.target) and type.size == type.count * type.target.size
    if type.kind is not Kind.STRUCT:
        return type.size in (4, 8)
    members = type.members()
    plain = all(not each.bits and _is_whole_words(each.type) for each in members)
    return plain and sum(each.type.size for each in members) == type.size


def described(die: Any) -> Type:
    """The type that an entry describes."""
    if not hasattr(die, "wavetank_type"):
        die.wavetank_type = _read(die)
    found: Type = die.wavetank_type
    return found


def _read(die: Any) -> Type:
    name = name_of(die)
    size = attribute(die, "byte_size", 0)
    match die.tag.removeprefix("DW_TAG_"):
        case "base_type":
            encoding = attribute(die, "encoding")
            return Type(_ENCODINGS.get(encoding, Kind.INTEGER), name, size, encoding in _SIGNED)
        case "typedef":
            return replace(type_of(die), name=name)
        case "pointer_type":
            return type_of(die).pointer(_ADDRESS_CLASSES.get(attribute(die, "address_class"), "generic"))
        case "reference_type" | "rvalue_reference_type":
            target = type_of(die)
            return replace(target.pointer(), kind=Kind.REFERENCE, name=f"{target.name} &")
        case "array_type":
            counts = [_count(child) for child in die.iter_children() if child.tag == "DW_TAG_subrange_type"]
            array = type_of(die)
            for count in reversed(counts):
                array = array.array(count)
            return replace(array, size=size or array.size) if prod(counts) else array
        case "structure_type" | "class_type" | "union_type":
            return Type(Kind.STRUCT, name or "{...}", size, members=cache(lambda: _members(die)))
        case "enumeration_type":
            names = {attribute(child, "const_value"): name_of(child) for child in die.iter_children()}
            return Type(Kind.ENUM, name, size, any(n < 0 for n in names), enumerators=names)
        case "subroutine_type":
            return CODE
    inner = type_of(die)
    if qualifier := _QUALIFIERS.get(die.tag):
        after = inner.kind is Kind.POINTER
        return replace(inner, name=f"{inner.name} {qualifier}" if after else f"{qualifier} {inner.name}")
    return inner


def _count(die: Any) -> int:
    bound = die.attributes.get("DW_AT_count") or die.attributes.get("DW_AT_upper_bound")
    if bound is None or not isinstance(bound.value, int) or "ref" in bound.form:
        return 0
    return bound.value + 1 if bound.name == "DW_AT_upper_bound" else bound.value


def _members(die: Any) -> list[Member]:
    members = []
    for child in die.iter_children():
        if child.tag in ("DW_TAG_member", "DW_TAG_inheritance") and not attribute(child, "declaration"):
            place = attribute(child, "data_member_location", 0)
            bits = attribute(child, "bit_size", 0)
            if not isinstance(place, int):  # a virtual base
                continue
            offset = attribute(child, "data_bit_offset", 8 * place)
            # Before DWARF 4, a bit field's offset counts down from the top of its storage unit.
            if (from_top := attribute(child, "bit_offset")) is not None:
                offset += 8 * attribute(child, "byte_size", type_of(child).size) - from_top - bits
            members.append(Member(name_of(child), type_of(child), offset, bits))
    return members
