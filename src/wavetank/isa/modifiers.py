"""Prints an instruction's fields: the modifiers after its operands, and immediates among them."""

from collections.abc import Callable, Iterable, Mapping

from wavetank.isa import dpp, immediates
from wavetank.isa.targets import Target

Fields = Mapping[str, int]
Printer = Callable[[Fields], str]

_SWITCHES = {
    *("clamp", "high", "offen", "idxen", "lds", "gds", "tfe", "lwe", "da", "a16", "r128", "d16", "unorm"),
    *("glc", "slc", "dlc", "scc", "sc0", "sc1", "nt", "nv", "scale_offset", "done", "compr", "vm", "row_en"),
    *("matrix_a_reuse", "matrix_b_reuse"),
}
_PARTS = ("BYTE_0", "BYTE_1", "BYTE_2", "BYTE_3", "WORD_0", "WORD_1", "DWORD")
_SLOTS = ("p10", "p20", "p0")
_DIMENSIONS = ("1D", "2D", "3D", "CUBE", "1D_ARRAY", "2D_ARRAY", "2D_MSAA", "2D_MSAA_ARRAY")
# Fields whose values have names: a prefix and the names.
_NAMED: dict[str, tuple[str, tuple[str, ...]]] = {
    **dict.fromkeys(("dst_sel", "src0_sel", "src1_sel"), ("", _PARTS)),
    **{f"matrix_{side}_fmt": ("MATRIX_FMT_", ("FP8", "BF8", "FP6", "BF6", "FP4")) for side in "ab"},
    **{f"matrix_{side}_scale": ("MATRIX_SCALE_", ("ROW0", "ROW1")) for side in "ab"},
    **{f"matrix_{side}_scale_fmt": ("MATRIX_SCALE_FMT_", ("E8", "E5M3", "E4M3")) for side in "ab"},
    "dst_unused": ("UNUSED_", ("PAD", "SEXT", "PRESERVE")),
    "scope": ("SCOPE_", ("CU", "SE", "DEV", "SYS")),
    "dim": ("SQ_RSRC_IMG_", _DIMENSIONS),
}
_EVEN_IF_ZERO = {
    *("dst_sel", "src0_sel", "src1_sel", "dst_unused", "dim", "row_mask", "bank_mask", "dpp8"),
    *("wait_exp", "wait_vdst", "wait_va_vdst", "wait_vm_vsrc"),
}
_STYLES: dict[str, Callable[[int, Target], str]] = {
    "waitcnt": immediates.waitcnt_text,
    "depctr": immediates.depctr_text,
    "delay": immediates.delay_text,
    "hwreg": immediates.hwreg_text,
    "message": immediates.message_text,
    "gpr_idx": immediates.gpr_idx_text,
    "version": immediates.version_text,
    "swizzle": immediates.swizzle_text,
    "format": immediates.format_text,
    **dict.fromkeys(("hex", "always", "row_mask", "bank_mask", "dmask"), lambda value, _: hex(value)),
    "imm": lambda value, _: str(value) if value <= 64 else hex(value),
    "bitop3": lambda value, _: str(value) if value <= 10 else hex(value),
    "dpp8": lambda value, _: _list(value >> n & 7 for n in range(0, 24, 3)),
    "slot": lambda value, _: _SLOTS[value] if value < len(_SLOTS) else f"invalid_param_{value}",
}
_DPP_NAMES = {
    dpp.WAVE_SHL: "wave_shl:1",
    dpp.WAVE_ROL: "wave_rol:1",
    dpp.WAVE_SHR: "wave_shr:1",
    dpp.WAVE_ROR: "wave_ror:1",
    dpp.ROW_MIRROR: "row_mirror",
    dpp.ROW_HALF_MIRROR: "row_half_mirror",
    dpp.ROW_BCAST_15: "row_bcast:15",
    dpp.ROW_BCAST_31: "row_bcast:31",
}
_DPP_ROWS = {
    dpp.ROW_SHL: "row_shl",
    dpp.ROW_SHR: "row_shr",
    dpp.ROW_ROR: "row_ror",
    dpp.ROW_SHARE: "row_share",
    dpp.ROW_XMASK: "row_xmask",
}
_OUTPUT_MODIFIERS = ("", "mul:2", "mul:4", "div:2")
_DEVICE_SCOPE = 2
_SYSTEM_SCOPE = 3


def _list(values: Iterable[int]) -> str:
    return f"[{','.join(map(str, values))}]"


def _dpp_control(value: int, target: Target) -> str:
    if value in dpp.QUAD_PERMUTATIONS:
        return "quad_perm:" + _list(value >> n & 3 for n in (0, 2, 4, 6))
    if value & ~15 == dpp.ROW_SHARE and target.has("gfx90a-insts"):
        return f"row_newbcast:{value & 15}"
    return _DPP_NAMES.get(value) or f"{_DPP_ROWS[value & ~15]}:{value & 15}"


def _temporal_hint(fields: Fields, traits: frozenset[str]) -> str:
    hint = fields["th"]
    scope = fields.get("scope", 0)
    if not hint:
        return ""
    if "atomic" in traits:
        names = ["", "RETURN", "NT", "NT_RETURN", "CASCADE_RT", "CASCADE_RT", "CASCADE_NT", "CASCADE_NT"]
        return "th:TH_ATOMIC_" + (hex(hint) if hint > 3 and scope < _DEVICE_SCOPE else names[hint])
    storing = "store" in traits
    if hint == 7 and not storing:
        return "th:0x7"
    third = "WB" if storing else "LU"
    if scope == _SYSTEM_SCOPE:
        third = "BYPASS"
    names = ["", "NT", "HT", third, "NT_RT", "RT_NT", "NT_HT", "NT_WB"]
    return f"th:TH_{'STORE' if storing else 'LOAD'}_{names[hint]}"


def _export_target(value: int, target: Target) -> str:
    names = {8: "mrtz"} | {n: f"mrt{n}" for n in range(8)} | {12 + n: f"pos{n}" for n in range(4)}
    if target.has("gfx10-insts"):
        names |= {16: "pos4", 20: "prim"}
    if target.has("gfx11-insts"):
        names |= {21: "dual_src_blend0", 22: "dual_src_blend1"}
    else:
        names |= {9: "null"} | {32 + n: f"param{n}" for n in range(32)}
    return names.get(value, f"invalid_target_{value}")


def _bit_list(name: str, style: str) -> Printer:
    """For a style such as zeros=013: the usual value, then which bits to show; _ and ^ show 0 and 1."""
    usual, shown = style.split("=")
    usual_bit = 1 if usual == "ones" else 0

    def show(fields: Fields) -> str:
        bits = ["_^".index(bit) if bit in "_^" else fields[name] >> int(bit) & 1 for bit in shown]
        return "" if set(bits) == {usual_bit} else f"{name}:{_list(bits)}"

    return show


def immediate_printer(item: str, target: Target) -> Printer:
    """Prints just the value of the field that an item of `Syntax` names."""
    key, _, style = item.partition(":")
    name = key.partition(".")[0]
    if name == "attr":
        return lambda fields: f"attr{fields['attr']}.{'xyzw'[fields['attr_chan']]}"
    if name == "target":
        return lambda fields: _export_target(fields[name], target)
    if name in _NAMED:
        prefix, names = _NAMED[name]
        return lambda fields: prefix + names[fields[name]] if fields[name] < len(names) else str(fields[name])
    styled = _STYLES.get(style or name, lambda value, _: str(value))
    return lambda fields: styled(fields[name], target)


def modifier_printer(item: str, traits: frozenset[str], target: Target) -> Printer:
    """Prints a modifier with its name, or nothing if it has its usual value."""
    key, _, style = item.partition(":")
    name = key.partition(".")[0]
    if "=" in style:
        return _bit_list(name, style)
    if name in _SWITCHES:
        return lambda fields: name if fields[name] else ""
    if name == "omod":
        return lambda fields: _OUTPUT_MODIFIERS[fields[name]]
    if name == "dpp_ctrl":
        return lambda fields: _dpp_control(fields[name], target)
    if name == "th":
        return lambda fields: _temporal_hint(fields, traits)
    if style == "neg":
        return lambda fields: f"neg:{_list(fields[name] >> n & 1 for n in range(3))}" if fields[name] else ""
    value = immediate_printer(item, target)
    label = "" if style == "optional" else name + ":"
    if name in _EVEN_IF_ZERO or style == "always":
        return lambda fields: label + value(fields)
    usual = 1 if name == "format" else 0
    return lambda fields: "" if fields[name] == usual else label + value(fields)
