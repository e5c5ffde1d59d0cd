"""Turns one of LLVM's records into a row of an opcode table. wavetank/isa/forms.py reads the result."""

import re

from operands import (
    Slot,
    add_implied,
    is_mix,
    is_register,
    literal_slot,
    register_slot,
    takes_float_modifiers,
)
from traits import implicit_registers, traits_of

FIELD_NAMES = {
    "simm16": "imm",
    "sdata": "imm",
    "src0": "imm",
    "src1": "imm",
    "tgt": "target",
    "attrchan": "attr_chan",
    "waitexp": "wait_exp",
    "waitvsrc": "wait_vm_vsrc",
}
# How to print a field whose name does not say, by the type that LLVM gives it.
STYLES = {
    "s16imm": "hex",
    "u16imm": "hex",
    "VersionImm": "version",
    "SOPPBrTarget": "branch",
    "hwreg": "hwreg",
    "SendMsg": "message",
    "GPRIdxMode": "gpr_idx",
    "DepCtr": "depctr",
    "SWaitCnt": "waitcnt",
    "SDelayALU": "delay",
    "Endpgm": "optional",
    "Swizzle": "swizzle",
    "SMEMOffset": "hex",
    "SMEMOffsetMod": "always",
    "OptSMEMOffsetMod": "always",
}
CACHE_FIELDS = ("glc", "sc0", "slc", "nt", "dlc", "scc", "sc1", "scale_offset", "th", "scope", "nv")
# The bit of LLVM's per-source modifiers that each list gathers.
LISTS = {"op_sel": 2, "op_sel_hi": 3, "neg_lo": 0, "neg_hi": 1}
# Fields that a family lacks, though it shares LLVM's records with one that has them.
ABSENT = {("gfx8", "offset"), ("gfx90a", "tfe")}
WITHOUT_GDS = ("gfx90a", "gfx942", "gfx12", "gfx1250")
# Hardware ignores these fields when an instruction has no use for them.
IGNORED = re.compile(r"[sv]dst|src\d|data1?|addr\d*|imm.*|rsrc|sampler|attr.*")


class Row:
    def __init__(self, record):
        self.record = record
        self.fields = record.layout.fields
        self.live = 0  # the bits that operands and modifiers account for
        self.operands = []
        self.modifiers = []
        self._read_syntax()
        add_implied(record, self.operands)
        slots = [slot for slot in self.operands if isinstance(slot, Slot)]
        self.traits = traits_of(record, slots)
        self.implicit = implicit_registers(record, slots, self.traits)
        wide = {slot.role for slot in slots if re.match(r"[bf]64|v2\w32", slot.kind)}
        if record["DPP"] and (wide - {"vdst"} or (wide and record.family in ("gfx90a", "gfx942", "gfx1250"))):
            self.traits.add("wide_dpp")
        self._sort_constant_bits()

    def _read_syntax(self):
        record = self.record
        sources = 0
        words = re.findall(
            r"(, *\[?|\$?)(\$?)(\w+)", record.assembly[re.match(r"\w+", record.assembly).end() :]
        )
        for index, (before, dollar, name) in enumerate(words):
            positional = index == 0 or before.startswith(",")
            variable = dollar or before == "$"
            if (
                variable
                and name.endswith("_modifiers")
                and record.operands[name]["!name"].startswith("op_sel")
            ):
                self._list(record.operands[name]["!name"].rstrip("0"))
                continue
            name = name.removesuffix("_modifiers")
            if not variable:
                self._word(name)
            elif name == "imm":
                self.operands.append(literal_slot(record, sources))
            elif is_register(record, name) and not (
                record["SOPC"] and "GPRIdx" in record.operands[name]["!name"]
            ):
                self.operands.append(register_slot(record, name, sources))
                self._claim(self.operands[-1].field, name)
            elif name == "cpol":
                self._cache_policy()
            elif name in LISTS:
                self._list(name)
            else:
                self._field(name, positional)
            sources = sum(isinstance(slot, Slot) and slot.role.startswith("src") for slot in self.operands)
        self._add_unwritten_fields()
        if record["MTBUF"]:
            self.modifiers.sort(key=lambda name: name != "format")

    def _add_unwritten_fields(self):
        """Fields that matter, though the assembly has no word for them."""
        record = self.record
        if is_mix(record):
            self.modifiers += ["-neg_lo", "-neg_hi"]
        if record["EXP"]:
            self.modifiers.append("-en")
            self.live |= self.fields["en"].mask
        if record["BaseOpcode"] and "BVH" not in record.name:
            # The fields decide how many addresses there are. On gfx12, only ray tracing has a fifth.
            for key, field in self.fields.items():
                if key.startswith(("nsa", "addr")) and not (record["VIMAGE"] and key == "addr4"):
                    self.live |= field.mask

    def _claim(self, field, name):
        self.live |= self.fields[field].mask
        extra = self.record.bits_of(f"{name}_modifiers")
        if not takes_float_modifiers(self.record, name):
            floating = [bit for key in ("neg", "abs") if key in self.fields for bit in self.fields[key].bits]
            extra = [bit for bit in extra if bit not in floating]
        if "acc" in self.fields and 9 in self.record.places.get(name, {}):
            extra.append(self.record.places[name][9])
        self.live |= sum(1 << bit for bit in set(extra))

    def _word(self, name):
        if name == "off":
            self.operands.append("off")
        elif name == "m0":
            self.operands.append(Slot("src0", "m0", "b32"))
        elif not name.startswith("vcc"):
            self.modifiers.append(name)

    def _cache_policy(self):
        record = self.record
        variable = sum(1 << bit for bit in record.bits_of("cpol"))
        for name in CACHE_FIELDS:
            if name in self.fields and self.fields[name].mask & (variable | record.ones):
                self.modifiers.append(name)
                self.live |= self.fields[name].mask & variable

    def _list(self, name):
        """Such as op_sel:zeros=013: the usual value, then the field's bits to show; _ and ^ show 0 and 1."""
        record = self.record
        bit = LISTS[name]
        sources = [n for n in range(3) if f"src{n}" in record.operands]
        scaled = "scale_src0" in record.operands
        if record["IsWMMA"] or record["IsSWMMAC"] or sources == [0, 2]:
            sources = [0, 1, 2]
        wanted = [(n, bit) for n in sources]
        if re.match(r"v_permlanex?16(_var)?_b32", record.operation):
            wanted = wanted[:2]
        elif record.family != "gfx942" and re.match(r"v_cvt_(pk_)?f32_[bf]p?f?8$", record.operation):
            wanted = [(0, 2), (0, 3)]
        elif name == "op_sel" and record["VOP3_OPSEL"] and record.outputs:
            wanted.append((0, 3))
        shown = ""
        for n, index in wanted:
            place = record.places.get(f"src{n}_modifiers", {}).get(index)
            if place in self.fields[name].bits:
                shown += str(self.fields[name].bits.index(place))
                self.live |= 1 << place
            else:
                shown += (
                    "^"
                    if name == "op_sel_hi" and f"src{n}_modifiers" not in record.operands and not scaled
                    else "_"
                )
        usual = "ones" if name == "op_sel_hi" and record["IsPacked"] else "zeros"
        self.modifiers.append(f"{name}:{usual}={shown}")

    def _field(self, name, positional):
        record = self.record
        bits = record.bits_of(name)
        ours = FIELD_NAMES.get(name) or re.sub(r"_\d+bit", "", name)
        if record.operands[name]["!name"] == "InterpSlot":
            ours = "slot"
        if name == "gds" and record.family in WITHOUT_GDS:
            record.constant |= self.fields["gds"].mask
            return
        if name == "waitvdst":
            ours = "wait_vdst" if "wait_vdst" in self.fields else "wait_va_vdst"
        if name == "r128" and "r128" not in self.fields:
            ours = "a16"
        keys = [key for key in self.fields if key.partition(".")[0] == ours]
        if not bits and not (keys and self.fields[keys[0]].mask & record.ones):
            return
        if ours == "offset" and keys and record.layout.encoding in ("flat", "mubuf", "smem"):
            generic = record["FLAT"] and not (record["FlatGlobal"] or record["FlatScratch"])
            key = "offset.flat" if generic and "offset.flat" in keys else "offset"
        elif not bits or (name == "fi" and record.layout.extension == "dpp8"):
            key = ours
        else:
            key = next((key for key in keys if self.fields[key].bits == bits), None)
        if key is None:
            if keys or (record.family, name) not in ABSENT:
                raise LookupError(f"{record.family} {record.name}: {name} is at bits {bits}")
            return
        self.live |= self.fields[key].mask if bits else 0
        style = STYLES.get(record.operands[name]["!name"])
        if name == "blgp" and record.family == "gfx942" and record.pseudo.get("is_dgemm"):
            style = "neg"
        token = f"{key}:{style}" if style else key
        positional = (positional and ours in ("imm", "attr", "slot", "target")) or style == "hex"
        if ours == "attr_chan":
            token = "-" + token
        if positional and style != "optional":
            self.operands.append(token)
        else:
            self.modifiers.append(token)

    def _sort_constant_bits(self):
        """Splits what LLVM fixes into bits that choose this row and bits that hardware has no use for."""
        record = self.record
        layout = record.layout
        known = self.fields["op"].mask | ~(-1 << len(layout.leading)) << 32 - len(layout.leading)
        known |= layout.escape.mask if layout.escape else 0
        constant = record.constant & ~(-1 << layout.size * 8)
        ones = record.ones
        variable = sum(1 << bit for bit in {bit for name in record.places for bit in record.bits_of(name)})
        if "has_soffset" in self.fields and not constant & self.fields["has_soffset"].mask:
            constant |= self.fields["has_soffset"].mask
            ones |= self.fields["has_soffset"].place({"offset", "soffset"} <= set(record.operands))
        if record["MUBUF"] and "format" in self.fields:
            constant &= ~self.fields["format"].mask
        if layout.encoding == "vopd":
            variable = 0
        left = (constant | variable) & ~known & ~self.live & ~(-1 << layout.size * 8)
        self.selectors = []
        self.mask = 0
        self.value = 0
        for name, field in self.fields.items():
            mask = field.mask & constant & (left | known if name == "done" else left)
            if "valu" in self.traits:
                chooses = name == "second" or (name == "acc_cd" and "mfma" in self.traits)
            else:
                chooses = not IGNORED.fullmatch(name) or ones & mask
            if mask and chooses:
                part = f"&{field.read(mask) & ~(-1 << len(field.bits))}" if mask != field.mask else ""
                self.selectors.append(f"{name}{part}={field.read(ones & mask)}")
                self.mask |= mask
                self.value |= ones & mask
                left &= ~mask
        if left:
            filler = f"/{ones & left:#x}" if ones & left else ""
            self.selectors.append(f"unused={left:#x}{filler}")

    def spelling(self):
        record = self.record
        layout = record.layout
        name = re.match(r"\w+", record.assembly)[0]
        first = next(iter((record.outputs or record.operands).values()), {})
        if first.get("PrintMethod") == "printVINTRPDst":
            return name + "_e32"
        if first.get("PrintMethod") != "printVOPDst" or not re.match(r"\w+\$[sv]dst", record.assembly):
            return name
        if record["VOP3"]:
            if record["DPP"]:
                return name + "_e64_dpp"
            return name if record["IsSingle"] else name + "_e64"
        if layout.extension:
            return name + "_" + layout.extension.rstrip("8")
        has_longer_form = (record["VOP1"] or record["VOP2"]) and not record["IsSingle"]
        return name + "_e32" if has_longer_form else name

    def columns(self):
        record = self.record
        traits = sorted(self.traits)
        if "image" in self.traits and "bvh" not in self.traits:
            traits.append("address=" + image_address(record))
        return (
            f"{record.layout.name} {record.op}",
            self.spelling(),
            record.operation,
            " ".join(map(str, self.operands)),
            " ".join(self.modifiers),
            " ".join(self.selectors),
            " ".join(self.implicit),
            " ".join(traits),
        )


def image_address(record):
    """The parts of an image's address: x for each extra dword, then gradients, coordinates and a level."""
    base = record.dump[record["BaseOpcode"]]
    extra = sum(bit << n for n, bit in enumerate(base["NumExtraArgs"]))
    parts = "x" * extra
    if base["Gradients"]:
        parts += "h" if base["G16"] else "g"
    if base["Coordinates"]:
        parts += "c"
    if base["LodOrClampOrMip"]:
        parts += "l"
    return parts
