"""Immediates that pack several values: wait counts, hardware registers, messages, swizzles and formats."""

from functools import cache
from typing import NamedTuple

from wavetank.isa.layouts import Field, includes, parse_field
from wavetank.isa.targets import Target

# Families, then each number with its name. A later line overrides an earlier one.
_HARDWARE_REGISTERS = """
    gfx8-gfx11 1=MODE 2=STATUS 3=TRAPSTS 5=GPR_ALLOC 6=LDS_ALLOC 7=IB_STS
    gfx8-gfx942 4=HW_ID
    gfx9-gfx11 15=SH_MEM_BASES
    gfx9-gfx10 16=TBA_LO 17=TBA_HI 18=TMA_LO 19=TMA_HI
    gfx942 20=XCC_ID 21=SQ_PERF_SNAPSHOT_DATA 22=SQ_PERF_SNAPSHOT_DATA1
    gfx942 23=SQ_PERF_SNAPSHOT_PC_LO 24=SQ_PERF_SNAPSHOT_PC_HI
    gfx10-gfx11 20=FLAT_SCR_LO 21=FLAT_SCR_HI 23=HW_ID1 24=HW_ID2 29=SHADER_CYCLES
    gfx10 22=XNACK_MASK 25=POPS_PACKER
    gfx11 18=PERF_SNAPSHOT_PC_LO 19=PERF_SNAPSHOT_PC_HI 27=PERF_SNAPSHOT_DATA
    gfx12-gfx1250 1=WAVE_MODE 2=WAVE_STATUS 4=WAVE_STATE_PRIV 5=WAVE_GPR_ALLOC 6=WAVE_LDS_ALLOC 7=IB_STS
    gfx12-gfx1250 10=PERF_SNAPSHOT_DATA 11=PERF_SNAPSHOT_PC_LO 12=PERF_SNAPSHOT_PC_HI 15=PERF_SNAPSHOT_DATA1
    gfx12-gfx1250 16=PERF_SNAPSHOT_DATA2 17=WAVE_EXCP_FLAG_PRIV 18=WAVE_EXCP_FLAG_USER 19=WAVE_TRAP_CTRL
    gfx12-gfx1250 20=WAVE_SCRATCH_BASE_LO 21=WAVE_SCRATCH_BASE_HI 23=WAVE_HW_ID1 24=WAVE_HW_ID2
    gfx12-gfx1250 26=WAVE_SCHED_MODE 29=SHADER_CYCLES_LO 30=SHADER_CYCLES_HI
    gfx12-gfx1250 31=WAVE_DVGPR_ALLOC_LO 32=WAVE_DVGPR_ALLOC_HI
    gfx1250 28=IB_STS2 33=XNACK_STATE_PRIV 34=XNACK_MASK
"""
_XNACK_MASK = 22
_SHADER_CYCLES = 29
_MESSAGES = """
    gfx8-gfx1250 1=INTERRUPT
    gfx8-gfx10 2=GS 3=GS_DONE 4=SAVEWAVE 15=SYSMSG
    gfx9-gfx11 5=STALL_WAVE_GEN 6=HALT_WAVES
    gfx9-gfx10 7=ORDERED_PS_DONE 8=EARLY_PRIM_DEALLOC 10=GET_DOORBELL
    gfx9-gfx1250 9=GS_ALLOC_REQ
    gfx10 11=GET_DDID
    gfx11-gfx1250 2=HS_TESSFACTOR 3=DEALLOC_VGPRS 128=RTN_GET_DOORBELL 129=RTN_GET_DDID 130=RTN_GET_TMA
    gfx11-gfx1250 131=RTN_GET_REALTIME 132=RTN_SAVE_WAVE 133=RTN_GET_TBA 134=RTN_GET_TBA_TO_PC
    gfx12-gfx1250 135=RTN_GET_SE_AID_ID
    gfx1250 10=SAVEWAVE_HAS_TDM 136=RTN_GET_CLUSTER_BARRIER_STATE
"""
_SYSTEM_OPERATIONS = "gfx8-gfx10 1=ECC_ERR_INTERRUPT 2=REG_RD 4=TTRACE_PC\ngfx8 3=HOST_TRAP_ACK"
_GS_OPERATIONS = ("NOP", "CUT", "EMIT", "EMIT_CUT")
_WAIT_COUNTS = """
    gfx8-gfx10 vmcnt=3:0 expcnt=6:4 lgkmcnt=11:8
    gfx9-gfx10 vmcnt=3:0,15:14
    gfx10 lgkmcnt=13:8
    gfx11-gfx1250 vmcnt=15:10 expcnt=2:0 lgkmcnt=9:4
"""
_DEPENDENCY_COUNTS = (
    "gfx10-gfx1250 hold_cnt=7 sa_sdst=0 va_vdst=15:12 va_sdst=11:9 va_ssrc=8 va_vcc=1 vm_vsrc=4:2"
)
_DELAYS = (
    *("NO_DEP", "VALU_DEP_1", "VALU_DEP_2", "VALU_DEP_3", "VALU_DEP_4"),
    *("TRANS32_DEP_1", "TRANS32_DEP_2", "TRANS32_DEP_3", "FMA_ACCUM_CYCLE_1"),
    *("SALU_CYCLE_1", "SALU_CYCLE_2", "SALU_CYCLE_3"),
)
_SKIPS = ("SAME", "NEXT", "SKIP_1", "SKIP_2", "SKIP_3", "SKIP_4")

# The top bits of ds_swizzle_b32's offset choose its mode. Below these it holds three masks of five bits.
SWIZZLE_QUAD = 0x8000
SWIZZLE_ROTATE = 0xC000
SWIZZLE_FFT = 0xE000

DATA_FORMATS = (
    *("INVALID", "8", "16", "8_8", "32", "16_16", "10_11_11", "11_11_10", "10_10_10_2", "2_10_10_10"),
    *("8_8_8_8", "32_32", "16_16_16_16", "32_32_32", "32_32_32_32", "RESERVED_15"),
)
NUMBER_FORMATS = ("UNORM", "SNORM", "USCALED", "SSCALED", "UINT", "SINT", "RESERVED_6", "FLOAT")


@cache
def _table(text: str, family: str) -> dict[str, str]:
    table = {}
    for families, *items in map(str.split, text.strip().splitlines()):
        if includes(families, family):
            for item in items:
                key, value = item.split("=")
                table[key] = value
    return table


def wait_count_fields(target: Target) -> dict[str, Field]:
    """Where s_waitcnt's immediate keeps each counter. All ones means no wait."""
    return {name: parse_field(bits) for name, bits in _table(_WAIT_COUNTS, target.family).items()}


def dependency_count_fields(target: Target) -> dict[str, Field]:
    """The same for s_waitcnt_depctr, which gfx12 calls s_wait_alu."""
    found = _table(_DEPENDENCY_COUNTS, target.family).items()
    return {
        name: parse_field(bits)
        for name, bits in found
        if name != "hold_cnt" or target.has("gfx10_b-encoding")
    }


class HardwareField(NamedTuple):
    """The bits that s_getreg or s_setreg names."""

    register: int
    first: int
    width: int


def hardware_field(immediate: int) -> HardwareField:
    return HardwareField(immediate & 63, immediate >> 6 & 31, (immediate >> 11 & 31) + 1)


def hardware_register_name(number: int, target: Target) -> str | None:
    """Such as MODE, for the low six bits of the immediate of s_getreg and s_setreg."""
    absent = _XNACK_MASK if target.has("gfx10-3-insts") else _SHADER_CYCLES
    if target.family == "gfx10" and number == absent:
        return None
    return _table(_HARDWARE_REGISTERS, target.family).get(str(number))


def message_name(number: int, target: Target) -> str | None:
    return _table(_MESSAGES, target.family).get(str(number))


@cache
def unified_formats(family: str) -> tuple[tuple[str, str], ...]:
    """The data and number format that each buffer format number stands for, from gfx10 on."""
    found = [("INVALID", "")]
    for data in DATA_FORMATS[1:-1]:
        numbers = ["UINT", "SINT"]
        if not data.startswith("32"):
            numbers = ["UNORM", "SNORM", "USCALED", "SSCALED", *numbers]
        if data.startswith(("16", "32")) or "11" in data:
            numbers.append("FLOAT")
        if family != "gfx10" and "11" in data:
            numbers = ["FLOAT"]
        elif family != "gfx10" and data == "10_10_10_2":
            numbers = ["UNORM", "SNORM", "UINT", "SINT"]
        found += [(data, number) for number in numbers]
    return tuple(found)


def _counts(value: int, fields: dict[str, Field], prefix: str = "") -> str:
    waiting = {name: field for name, field in fields.items() if field.mask & ~value}
    return " ".join(f"{prefix}{name}({field.read(value)})" for name, field in (waiting or fields).items())


def waitcnt_text(value: int, target: Target) -> str:
    return _counts(value, wait_count_fields(target))


def depctr_text(value: int, target: Target) -> str:
    fields = dependency_count_fields(target)
    if value & ~sum(field.mask for field in fields.values()):
        return hex(value)
    return _counts(value, fields, "depctr_")


def delay_text(value: int, target: Target) -> str:
    parts = (
        ("instid0", value & 15, _DELAYS),
        ("instskip", value >> 4 & 7, _SKIPS),
        ("instid1", value >> 7, _DELAYS),
    )
    if any(index >= len(names) for _, index, names in parts):
        return hex(value)
    return " | ".join(f"{key}({names[index]})" for key, index, names in parts if index) or "0"


def hwreg_text(value: int, target: Target) -> str:
    number, first, width = hardware_field(value)
    name = hardware_register_name(number, target)
    register = f"HW_REG_{name}" if name else str(number)
    if (first, width) == (0, 32):
        return f"hwreg({register})"
    return f"hwreg({register}, {first}, {width})"


def message_text(value: int, target: Target) -> str:
    number = value & 15
    operation = value >> 4 & 7
    stream = value >> 8 & 3
    if target.has("gfx11-insts"):
        number = value & 255
        operation = stream = 0
    if number | operation << 4 | stream << 8 != value:
        return str(value)
    name = message_name(number, target)
    if name == "SYSMSG":
        if (known := _table(_SYSTEM_OPERATIONS, target.family).get(str(operation))) and not stream:
            return f"sendmsg(MSG_SYSMSG, SYSMSG_OP_{known})"
    elif name in ("GS", "GS_DONE"):
        if 0 < operation < len(_GS_OPERATIONS):
            return f"sendmsg(MSG_{name}, GS_OP_{_GS_OPERATIONS[operation]}, {stream})"
        if name == "GS_DONE" and value == number:
            return "sendmsg(MSG_GS_DONE, GS_OP_NOP)"
    elif name and value == number:
        return f"sendmsg(MSG_{name})"
    return f"sendmsg({number}, {operation}, {stream})"


def gpr_idx_text(value: int, target: Target) -> str:
    names = (name for n, name in enumerate(("SRC0", "SRC1", "SRC2", "DST")) if value >> n & 1)
    return hex(value) if value > 15 else f"gpr_idx({','.join(names)})"


def version_text(value: int, target: Target) -> str:
    if value & 0x1F00:
        return hex(value)
    known = {0: "GFX7", 4: "GFX10", 6: "GFX11", 9: "GFX12"}.get(value & 255)
    parts = [f"UC_VERSION_{known}" if known else str(value & 255)]
    parts += [f"UC_VERSION_{name}_BIT" for n, name in enumerate(("W64", "W32", "MDP"), 13) if value >> n & 1]
    text = "|".join(parts[:2])
    for part in parts[2:]:
        text = f"({text})|{part}"
    return text


def swizzle_text(value: int, target: Target) -> str:
    """A number where the symbolic form would assemble to other bits."""
    if value >= SWIZZLE_ROTATE and target.has("gfx9-insts"):
        if not value & 0x1FE0 and value >= SWIZZLE_FFT:
            return f"swizzle(FFT,{value & 31})"
        return str(value) if value & 0x381F else f"swizzle(ROTATE,{value >> 10 & 1},{value >> 5 & 31})"
    if value & ~0xFF == SWIZZLE_QUAD:
        return f"swizzle(QUAD_PERM,{','.join(str(value >> n & 3) for n in (0, 2, 4, 6))})"
    keep = value & 31
    force = value >> 5 & 31
    flip = value >> 10
    group = 32 - keep
    if value >= SWIZZLE_QUAD or keep & force or flip & ~keep:
        return str(value)
    if keep == 31 and flip.bit_count() == 1:
        return f"swizzle(SWAP,{flip})"
    if keep == 31 and flip and (flip + 1).bit_count() == 1:
        return f"swizzle(REVERSE,{flip + 1})"
    if group > 1 and group.bit_count() == 1 and not flip:
        return f"swizzle(BROADCAST,{group},{force})"
    letters = ""
    for n in reversed(range(5)):
        if keep >> n & 1:
            letters += "i" if flip >> n & 1 else "p"  # inverted or preserved
        else:
            letters += str(force >> n & 1)
    return f'swizzle(BITMASK_PERM,"{letters}")'


def format_text(value: int, target: Target) -> str:
    if target.has("gfx10-insts"):
        known = unified_formats(target.family)
        return f"[BUF_FMT_{'_'.join(filter(None, known[value]))}]" if value < len(known) else str(value)
    data = value & 15
    number = value >> 4
    parts = []
    if DATA_FORMATS[data] != "8":  # the defaults are left out
        parts.append(f"BUF_DATA_FORMAT_{DATA_FORMATS[data]}")
    if NUMBER_FORMATS[number] != "UNORM":
        parts.append(f"BUF_NUM_FORMAT_{NUMBER_FORMATS[number]}")
    return f"[{','.join(parts)}]"
