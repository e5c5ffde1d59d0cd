"""One of LLVM's encoded instructions, seen through our field layouts."""

import re
from functools import cached_property

from wavetank.isa.layouts import layouts

# From SIInstrFormats.td.
FLAG_BITS = {"TRANS": 16, "VM_CNT": 32, "LGKM_CNT": 34, "TENSOR_CNT": 38, "ASYNC_CNT": 41, "VOP3_OPSEL": 42}
FLAG_BITS |= {"IsPacked": 49, "FlatGlobal": 51, "IsDOT": 55, "FlatScratch": 56, "IsAtomicRet": 58}
FLAG_BITS |= {"IsWMMA": 59, "GWS": 62, "IsSWMMAC": 63}


class Record:
    def __init__(self, dump, data, family):
        self.dump = dump
        self.data = data
        self.family = family
        self.name = data["!name"]
        self.outputs = {name: dump[kind] for kind, name in data["OutOperandList"]["args"]}
        self.operands = {name: dump[kind] for kind, name in data["InOperandList"]["args"]} | self.outputs
        self.ones = self.constant = 0
        self.places = {}  # for each operand, where each of its bits goes
        for position, bit in enumerate(data["Inst"][: data["Size"] * 8]):
            if bit in (0, 1):
                self.constant |= 1 << position
                self.ones |= bit << position
            elif bit and bit.get("var") in self.operands:
                self.places.setdefault(bit["var"], {}).setdefault(bit.get("index", 0), position)
        self.ties = {}
        for first, second in re.findall(r"\$(\w+) *= *\$(\w+)", data["Constraints"]):
            self.ties |= {first: second, second: first}
        self.assembly = data["AsmString"].replace("{", "").replace("}", "")
        self.base = self  # the same opcode with no extension; LLVM describes that one more fully

    def __getitem__(self, flag):
        """A value of the record. Some flags reach it only through the word that packs them all."""
        if flag in FLAG_BITS:
            return self.data["TSFlags"][FLAG_BITS[flag]] or self.data[flag]
        return self.data.get(flag)

    @property
    def extension(self):
        if "dpp8" in self.operands:
            return "dpp8"
        if self["DPP"]:
            return "dpp"
        return "sdwa" if self["SDWA"] else ""

    @cached_property
    def layout(self):
        leading = f"{self.ones & 0xFFFFFFFF:032b}"
        for layout in layouts(self.family).values():
            fits = layout.extension == self.extension and layout.size <= self["Size"]
            if fits and leading.startswith(layout.leading):
                return layout
        raise LookupError(f"no {self.family} layout fits {self.name}")

    @cached_property
    def op(self):
        return self.layout.fields["op"].read(self.ones)

    def bits_of(self, operand):
        return [position for _, position in sorted(self.places.get(operand, {}).items())]

    def implicit(self, kind):
        return {register["def"] for register in self.base[kind]}

    @cached_property
    def mnemonic(self):
        return re.sub(r"_e(32|64)$", "", re.match(r"\w+", self.assembly)[0])

    @cached_property
    def pseudo_name(self):
        return self.base["PseudoInstr"] or re.sub(r"_(V\d|a16|nsa|sa_|gfx).*", "", self.base.name)

    @cached_property
    def pseudo(self):
        """The family-independent record, for what LLVM does not copy to the encoded one."""
        return self.dump.pseudos.get(self.pseudo_name, self.base.data)

    @cached_property
    def operation(self):
        name = self.pseudo_name.lower().split()[0].replace("_num_", "_")
        variants = VARIANTS
        if self["MUBUF"] or self["FLAT"] or self["SMRD"]:
            variants += "|rtn|lds|tfe|imm|sgpr|opt"
        if self["EXP"]:
            variants += "|done|row"
        name = re.sub(r"_*tfe(?=[a-z])", "_", name)
        return re.sub(rf"(_({variants}))+$", "", name)


VARIANTS = (
    r"e32|e64|e96|dpp|sdwa|t16|fake16|nosdst|gfx\w+|vi|pseudo|vop3|op_?sel|inreg|vgprcd|mac|agpr|w32|w64|twoaddr"
    r"|f8_f8|saddr|svs|st|vbuffer|offset|offen|idxen|bothen|d2"
)


class Half(Record):
    """The X or the Y of a dual-issue pair, with its operands named as if it stood alone."""

    def __init__(self, dump, data, family, side):
        super().__init__(dump, data, family)
        index = "XY".index(side)
        wide = "3" if data["VOPD3"] else ""
        self.layout = layouts(family)[f"vopd.{side.lower()}{wide}"]
        own = re.fullmatch(r"V_DUAL_(.*)_X_(.*?)(_e96)?_gfx\d+", self.name)[index + 1]
        self.pseudo_name = "V_" + own.replace("BITOP2", "BITOP3")
        self.pseudo = dump[self.pseudo_name]
        self.assembly = self._rename(self.assembly.split(" :: ")[index], side)
        for table in ("outputs", "operands", "places"):
            items = getattr(self, table).items()
            kept = {name: item for name, item in items if "YX"[index] not in name or name == "immX"}
            setattr(self, table, {self._rename(name, side): item for name, item in kept.items()})
        self.ties = {}
        self.constant &= sum(
            1 << bit for bit in {bit for field in self.layout.fields.values() for bit in field.bits}
        )
        self.data = data | {key: self.pseudo[key] for key in ("Uses", "Defs", "Pfl", "IsDOT", "SchedRW")}

    @staticmethod
    def _rename(text, side):
        return re.sub(rf"v?(src\d){side}|(vdst){side}|(imm)X", lambda found: found[found.lastindex], text)
