"""The YAML note of code object v2, turned into the MessagePack of later versions."""

import re
from typing import Any

import msgspec

from wavetank.objects import limits
from wavetank.rounding import round_up

NAMES = {
    "AddrSpaceQual": ".address_space",
    "AccQual": ".access",
    "ActualAccQual": ".actual_access",
    "NumSGPRs": ".sgpr_count",
    "NumVGPRs": ".vgpr_count",
    "NumSpilledSGPRs": ".sgpr_spill_count",
    "NumSpilledVGPRs": ".vgpr_spill_count",
    "MaxFlatWorkGroupSize": ".max_flat_workgroup_size",
    "ReqdWorkGroupSize": ".reqd_workgroup_size",
    "IsDynamicCallStack": ".uses_dynamic_stack",
}
ENUMERATIONS = (".value_kind", ".address_space", ".access", ".actual_access")
UNSTATED = ((".access", "Default"), (".actual_access", "Default"))


def converted(note: memoryview) -> bytes:
    """A v2 note, in the form of a later one."""
    import yaml  # slow to import, and seldom needed

    text = bytes(note).rstrip(b"\0")
    try:
        _refuse_costly(text)
        document = yaml.load(text, yaml.CBaseLoader)
        return msgspec.msgpack.encode(
            {
                "amdhsa.version": document.get("Version"),
                "amdhsa.printf": document.get("Printf", []),
                "amdhsa.kernels": [_kernel(fields) for fields in document.get("Kernels", [])],
            }
        )
    except (yaml.YAMLError, ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise msgspec.DecodeError(" ".join(f"{type(error).__name__}: {error}".split())) from None


def _refuse_costly(text: bytes) -> None:
    """Aliases expand without limit, and libyaml recurses for each level of nesting."""
    import yaml

    depth = 0
    for event in yaml.parse(text, yaml.CBaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if isinstance(event, yaml.AliasEvent) or depth > limits.YAML_NESTING:
            raise ValueError(f"it has aliases, or is nested more than {limits.YAML_NESTING} deep")


def _kernel(fields: dict[str, Any]) -> dict[str, Any]:
    arguments = [_renamed(argument) for argument in fields.get("Args", [])]
    end = 0
    for argument in arguments:  # v2 gives alignments, and leaves the offsets to follow from them
        argument[".offset"] = round_up(end, int(argument[".align"]))
        end = argument[".offset"] + int(argument[".size"])
    flat = fields | fields.get("Attrs", {}) | fields.get("CodeProps", {})
    return _renamed(flat) | {".args": arguments, ".symbol": fields["Name"]}


def _renamed(fields: dict[str, Any]) -> dict[str, Any]:
    renamed = {}
    for old, value in fields.items():
        key = NAMES.get(old, f".{_snake_case(old)}")
        if (key, value) not in UNSTATED:
            renamed[key] = _snake_case(value) if key in ENUMERATIONS else value
    return renamed


def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower().replace("multi_grid", "multigrid")
