"""The types of a kernel's parameters, from its debug information."""

from typing import Any

from wavetank.objects import CodeObject, Kernel, elf

_ALIASES = tuple(f"DW_TAG_{name}" for name in ("typedef", "const_type", "volatile_type", "restrict_type"))
_POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type")


def type_names(code: CodeObject, kernel: Kernel) -> dict[int, str]:
    """By kernarg offset, with typedefs resolved. Empty if the debug information has only lines."""
    explicit = [argument.offset for argument in kernel.arguments if not argument.hidden]
    scopes = code.debug.scopes() if code.debug else []
    function = next((entry for start, _, entry in scopes if start == kernel.entry), None)
    if function is None:
        return {}
    try:
        if "DW_AT_abstract_origin" in function.attributes:
            function = function.get_DIE_from_attribute("DW_AT_abstract_origin")
        declared = [child for child in function.iter_children() if child.tag == "DW_TAG_formal_parameter"]
        names = [_name_of_type(parameter) for parameter in declared]
    except Exception:  # pyelftools meets damage with whatever exception comes first
        return {}
    return dict(zip(explicit, names, strict=True)) if len(names) == len(explicit) else {}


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
