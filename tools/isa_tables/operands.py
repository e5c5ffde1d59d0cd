"""The operands of a row, as role[@field]:accepts:type[:flags]. See wavetank/isa/slots.py for the notation."""

import re

ROLES = {
    "vaddr": "addr",
    "vaddr0": "addr",
    "data0": "data",
    "vdata": "data",
    "sdata": "data",
    "sbase": "saddr",
    "srsrc": "rsrc",
    "ssamp": "sampler",
    "samp": "sampler",
    "idx": "index",
    "vsrc": "src0",
}
VALUE_TYPES = {"i1": "mask", "i16": "b16", "i32": "b32", "i64": "b64", "v2i16": "v2b16", "v2i32": "v2b32"}
VALUE_TYPES |= {name: name for name in ("f16", "bf16", "f32", "f64", "v2f16", "v2bf16", "v2f32")}
CONSTANT_TYPES = {"FP16": "f16", "BF16": "bf16", "FP32": "f32", "FP64": "f64", "INT16": "b16"}
HALVES = ("b16", "f16", "bf16")

ACCUMULATES = re.compile(r"[sv]_(pk_)?(f?mac|dot\d+c)_|v_smfmac|v_swmmac")
# The RDNA manuals allow input modifiers on these, though LLVM has no syntax for that.
MOVES = re.compile(r"v_mov(rel\w+)?_b(16|32)")
# An inline constant fills both halves of these operations' packed sources (RDNA3 7.2.2 and 7.5.1).
REPLICATES = re.compile(r"v_dot2_(f16_f16|bf16_bf16|f32_bf16)|v_dot2c_|v_pk_fmac_f16")
# Only part of the destination changes, or only sometimes.
MERGES = re.compile(
    r"s_cmov|v_writelane|v_(mad|fma)_mix(lo|hi)|v_cvt_(pkaccum|sr_)|v_interp_p2_f32|\w+_load_block"
)


def register_class(record, name):
    """LLVM's name for the registers that an operand can be, such as VS_64 or SReg_128_XNULL, or nothing."""
    kind = record.operands[name]
    if "RegClass" in kind:
        return kind["RegClass"]["def"]
    return kind["!name"] if "HasVGPR" in kind else ""


def is_mask(registers):
    return registers in ("SReg_1", "SReg_1_XEXEC")


def is_register(record, name):
    return register_class(record, name) or record.operands[name]["!name"] == "SplitBarrier"


def is_matrix(record):
    return bool(re.match(r"v_(s?mfma(?!_ld)|s?wmm\w+?_(?!ld_)\w+x)", record.operation))


def is_mix(record):
    return bool(re.match(r"v_(mad|fma)_mix", record.operation))


def field_holding(record, name, role):
    bits = [position for index, position in sorted(record.places.get(name, {}).items()) if index < 9]
    if record["BaseOpcode"] and role.startswith("addr"):
        return role
    fields = record.layout.fields
    for key in sorted(fields, key=lambda key: key.partition(".")[0] != role):
        ours = [bit for bit in fields[key].bits if not fields[key].inverted >> bit & 1]
        if (
            re.match(r"[sv]dst|src|scale_src|s?addr|data|rsrc|sampler|soffset", key)
            and bits[: len(ours)] == ours
        ):
            return key
    raise LookupError(f"{record.family} {record.name}: no field of {record.layout.name} holds {name}")


def accepted(record, name, field):
    """v for VGPRs, a for AGPRs, s for scalar registers, c for inline constants, l for a literal."""
    registers = register_class(record, name)
    if not registers:
        return "c"
    kind = record.operands[name].get("OperandType", "")
    width = len(record.layout.fields[field].bits)
    vector = "va" if registers.startswith("AV") else registers[0].lower().replace("s", "")
    if vector == "va" and ("acc" not in record.layout.fields or 9 not in record.places[name]):
        vector = "v"
    if vector and width < 9:
        return vector
    scalar = registers.startswith(("S", "VS")) or (record["SDWA"] and width == 9)
    constant = "_IMM_" in kind or "_INLINE_" in kind
    literal = "_IMM_" in kind and not record.layout.extension and record.layout.encoding[:3] in ("sop", "vop")
    if record.layout.size > 4 and record.family in ("gfx8", "gfx9", "gfx90a", "gfx942"):
        literal = False
    if is_mask(registers) and name not in record.outputs:
        constant = True
    letters = {"s": scalar, "c": constant, "l": literal, "d": "Lds" in registers}
    return vector + "".join(letter for letter, allowed in letters.items() if allowed)


def value_type(record, name, role):
    """Such as f32, or raw4 for a tuple; after a slash, how constants expand if the type does not say."""
    registers = register_class(record, name)
    if is_mask(registers):
        return "mask"
    dwords = max(1, int(re.search(r"\d+", registers)[0]) // 32) if registers else 1
    source = record.base if name in record.base.operands else record
    declared = source.operands[name].get("OperandType", "").rpartition("_")[2]
    profile = record.base["Pfl"] or record.pseudo.get("Pfl")
    key = "DstVT" if role in ("vdst", "sdst") else f"Src{role[-1]}VT"
    plain = {1: "b32", 2: "b64"}.get(dwords, f"raw{dwords}")
    if is_matrix(record) and not role.startswith("scale"):
        style = {"FP16": "/f16x2", "BF16": "/bf16x2", "FP64": "/f64"}.get(declared, "")
        return "b32" if role == "index" and dwords == 1 else f"raw{dwords}{style}"
    if is_mix(record) and role != "vdst":
        return "b32/bf16" if record.operation.endswith("bf16") else "b32/f16"
    if record["VALU"] and profile and key in record.dump[profile] and re.fullmatch(r"[sv]dst|src\d", role):
        found = VALUE_TYPES.get(record.dump[profile][key]["def"], plain)
        if re.search(r"mix(lo|hi)", record.operation):
            found = record.operation.rpartition("_")[2]
        if dwords != (2 if re.search(r"64|v2\w32", found) else 1) or found == "mask":
            found = plain
        if found == "f16" and role == "src0" and record.operation.endswith("8"):
            found = "b16"
        if "_class_" in record.operation and role == "src1":
            found = "b16" if "_16" in registers else "b32"
    elif record["SALU"] and role != "sdst" and re.search(r"(?<!_hi_f32)_f(16|32)$", record.operation):
        found = record.operation[-3:]
    else:
        found = CONSTANT_TYPES.get(declared, plain)
    if record.operation == "s_cvt_hi_f32_f16" and role == "src0":
        found = "v2f16"
    if found == "b64" and "_i64" in record.operation and role.startswith("src"):
        return "b64/i64"
    replicates = REPLICATES.match(record.operation) and record.family in ("gfx11", "gfx12", "gfx1250")
    if replicates and role in ("src0", "src1"):
        return found + ("/bf16x2" if "bf16" in record.operation else "/f16x2")
    return found


def takes_float_modifiers(record, name):
    modifiers = f"{name}_modifiers"
    return modifiers in record.assembly and "FPInputMods" in record.operands[modifiers]["PrintMethod"]


def modifier_flags(record, name, role, field, kind):
    fields = record.layout.fields
    index = 3 if field == "vdst" else int(field[-1]) if field[-1].isdigit() else None
    live = record.bits_of("src0_modifiers" if field == "vdst" else f"{name}_modifiers")

    def has(key):
        return key in fields and index is not None and set(fields[key].bits[index : index + 1]) & set(live)

    keys = {"n": "neg", "a": "abs"} if takes_float_modifiers(record, name) else {"x": "sext"}
    flags = "".join(flag for flag, key in keys.items() if has(key))
    if record.layout.encoding == "vop3" and role == "src0" and MOVES.fullmatch(record.operation):
        flags = "na"
    registers = register_class(record, name)
    if kind in HALVES and record.layout.encoding != "vop3p" and has("op_sel"):
        flags += "h"
    if registers.endswith("_Lo128"):
        flags += "7"
    if re.search(r"(VGPR|VS)_16", registers):
        flags += "t"
    if is_mix(record) and role != "vdst":
        flags += "m"
    if "NOINLINE" in record.operands[name].get("OperandType", ""):
        flags += "p"
    if record["SDWA"] and role == "sdst":
        flags += "z"
    return flags


def zeroes_high(record):
    """Whether a 16-bit result clears the rest of its register (GCNSubtarget::zeroesHigh16BitsOfDest)."""
    if record.family not in ("gfx8", "gfx9", "gfx90a", "gfx942") or is_mix(record):
        return False
    selects = 3 in record.base.places.get("src0_modifiers", {})
    return record.family == "gfx8" or not (selects or re.match(r"v_ma(c|dak|dmk)_", record.operation))


def role_of(record, name, position):
    """`position` counts the sources before this one."""
    output = name in record.outputs
    if name in ("vdst", "sdst", "vdata") and (output or "movrel" in record.operation):
        return "sdst" if register_class(record, name).startswith("S") else "vdst"
    if record["TENSOR_CNT"] and name.startswith("vaddr"):
        return "group" + name[-1]
    if record["FLAT"] and record["ASYNC_CNT"] and name in ("vdst", "vdata"):
        return "lds_addr"
    if record["IsSWMMAC"] and name == "src2":
        return "index"
    if re.fullmatch(r"src\d|sdst|imm", name):
        return f"src{position}"
    return ROLES.get(name) or name.replace("vaddr", "addr")


class Slot:
    def __init__(self, role, accepts, kind, field=None, flags="", hidden=False):
        self.role = role
        self.accepts = accepts
        self.kind = kind
        self.field = field
        self.flags = flags
        self.hidden = hidden

    def __str__(self):
        place = f"@{self.field}" if self.field not in (None, self.role) else ""
        prefix = "-" if self.hidden else ""
        return f"{prefix}{self.role}{place}:{self.accepts}:{self.kind}:{self.flags}".rstrip(":")

    def as_source(self, role):
        flags = "".join(flag for flag in self.flags if flag in "h7")
        return Slot(role, self.accepts, self.kind, self.field, flags, hidden=True)


def assembler_type(record, name):
    declared = record.operands[name]["OperandType"].removesuffix("_SPLAT").rpartition("_")[2]
    return narrow(declared.lower().replace("fp", "f").replace("int", "b"))


def narrow(kind):
    """Literals of all the 32-bit and wider types are written alike."""
    return kind.partition("/")[0] if "16" in kind.partition("/")[0] else "b32"


def register_slot(record, name, position):
    role = role_of(record, name, position)
    field = field_holding(record, name, role)
    kind = value_type(record, name, role)
    slot = Slot(
        role, accepted(record, name, field), kind, field, modifier_flags(record, name, role, field, kind)
    )
    tied = record.base.ties.get(name, "")
    if role not in ("vdst", "sdst"):
        if (tied in record.base.outputs and role != "data") or "subvector" in record.operation:
            slot.flags += "w"
    elif re.match(r"v_(permlane\d+_)?swap|s_bitset", record.operation):
        slot.flags += "r"
    elif (
        (f"{name}_in" in record.base.operands and "atomic" not in record.operation)
        or MERGES.match(record.operation)
        or (re.search(r"format_d16_(hi_x|x|xyz)$", record.operation) and record.family != "gfx8")
        or (record["VALU"] and role == "vdst" and kind in HALVES and not zeroes_high(record))
    ):
        slot.flags += "k"
    if "l" in slot.accepts and (read := assembler_type(record, name)) != narrow(kind):
        slot.flags += "=" + read
    return slot


def literal_slot(record, position):
    kind = re.search(r"f\d\d$|$", record.operation)[0] or "b32"
    return Slot(f"src{position}", "literal", kind, flags="p" if record["SOPK"] else "")


def add_implied(record, slots):
    """Adds what the encoding leaves unsaid: VCC, accumulators, and the data of atomics that return."""
    roles = {slot.role: slot for slot in slots if isinstance(slot, Slot)}
    result = roles.get("vdst") or roles.get("sdst")
    if record.layout.encoding in ("vop2", "vopc", "vopd"):
        writes_vcc = "VCC" in record.implicit("Defs")
        if writes_vcc and "sdst" not in roles:
            slots.insert(1 if "vdst" in roles else 0, Slot("sdst", "vcc", "mask"))
        reads_vcc = record.operation.startswith("v_cndmask") or "VCC" in record.implicit("Uses")
        if reads_vcc and "src2" not in roles:
            slots.append(Slot("src2", "vcc", "mask", hidden=record.layout.encoding == "vopd"))
    if ACCUMULATES.match(record.operation):
        slots.append(result.as_source("src2"))
    elif record.operation == "v_bitop3_b32" and "src2" not in roles:
        slots.append(Slot("src2", "zero", "b32", hidden=True))
    elif record["SOPK"] and record.ties.get("sdst") == "src0":
        slots.append(result.as_source("src0"))
    elif "atomic" in record.operation and record["BaseOpcode"]:
        slots.append(roles["data"].as_source("vdst"))
    elif "atomic" in record.operation and result and "data" not in roles:
        # The old value replaces the data, or just its first half in a compare-and-swap.
        returned = result.as_source(result.role)
        if "cmpswap" in record.operation:
            returned.kind = {"b64": "b32", "raw4": "b64"}.get(result.kind, result.kind)
        result.role = "data"
        slots.append(returned)
