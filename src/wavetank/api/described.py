"""The types of a kernel's parameters, from its debug information."""

from collections.abc import Callable
from typing import Any, TypeVar

from wavetank.api.type_names import number
from wavetank.objects import CodeObject, Kernel, elf

_ALIASES = tuple(f"DW_TAG_{name}" for name in ("typedef", "const_type", "volatile_type", "restrict_type"))
_POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type")
_STRUCTS = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
_PARTS = ("DW_TAG_member", "DW_TAG_inheritance")

_Description = TypeVar("_Description")


def type_names(code: CodeObject, kernel: Kernel) -> dict[int, str]:
    """By kernarg offset, with typedefs resolved. Empty if the debug information has only lines."""
    return _describe(code, kernel, _name_of_type)


def member_names(code: CodeObject, kernel: Kernel) -> dict[int, list[str]]:
    """By kernarg offset, the plain types that make up a parameter, or what it points to."""
    return _describe(code, kernel, _members_of_parameter)


def _describe(
    code: CodeObject, kernel: Kernel, describe: Callable[[Any], _Description]
) -> dict[int, _Description]:
    explicit = [argument.offset for argument in kernel.arguments if not argument.hidden]
    scopes = code.debug.scopes() if code.debug else []
    function = next((entry for start, _, entry in scopes if start == kernel.entry), None)
    if function is None:
        return {}
    try:
        if "DW_AT_abstract_origin" in function.attributes:
            function = function.get_DIE_from_attribute("DW_AT_abstract_origin")
        declared = [child for child in function.iter_children() if child.tag == "DW_TAG_formal_parameter"]
        found = [describe(parameter) for parameter in declared]
    except Exception:  # pyelftools meets damage with whatever exception comes first
        return {}
    return dict(zip(explicit, found, strict=True)) if len(found) == len(explicit) else {}


def _value(entry: Any, attribute: str, default: object) -> Any:
    found = entry.attributes.get(f"DW_AT_{attribute}")
    return found.value if found else default


def _name_of_type(owner: Any) -> str:
    if "DW_AT_type" not in owner.attributes:
        return "void"
    entry = owner.get_DIE_from_attribute("DW_AT_type")
    name = elf.text(_value(entry, "name", b""))
    if entry.tag in _POINTERS:
        return f"{_name_of_type(entry)}*"
    if entry.tag in _ALIASES:
        return _name_of_type(entry) or name
    if entry.tag == "DW_TAG_enumeration_type":
        return "std::byte" if name == "byte" else _name_of_type(entry)
    if "DW_AT_GNU_vector" in entry.attributes:
        count = _value(next(entry.iter_children()), "count", 0)
        return f"{_name_of_type(entry)} vector[{count}]"
    if entry.tag == "DW_TAG_array_type":  # only a pointer leads to one, and so to its elements
        return _name_of_type(entry)
    return name


def _type_of(owner: Any) -> Any:
    """With typedefs and qualifiers taken off. None for void."""
    if "DW_AT_type" not in owner.attributes:
        return None
    entry = owner.get_DIE_from_attribute("DW_AT_type")
    return _type_of(entry) if entry.tag in _ALIASES else entry


def _members_of_parameter(parameter: Any) -> list[str]:
    entry = _type_of(parameter)
    return sorted(_members(entry if entry and entry.tag in _POINTERS else parameter))


def _members(owner: Any) -> set[str]:
    """The names of the types in something's type, through all its structs and arrays."""
    entry = _type_of(owner)
    name = _name_of_type(owner)
    if entry and entry.tag == "DW_TAG_array_type":
        return _members(entry)
    if not entry or entry.tag not in _STRUCTS or number(name):
        return {name}
    if _value(entry, "declaration", False):  # its members are not described
        return {name}
    parts = (child for child in entry.iter_children() if child.tag in _PARTS)
    return {member for part in parts if not _value(part, "declaration", False) for member in _members(part)}
