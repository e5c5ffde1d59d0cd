"""Chooses the records that each target decodes, and writes a family's opcode table."""

from collections import defaultdict
from itertools import combinations

from dump import BANNER
from record import Half, Record
from row import Row
from targets import canonical, family_of
from traits import passes

HEADING = (
    "# layout and opcode | spelling | operation | operands | modifiers | fixed bits | implicit registers"
)
HEADING += " | traits | only on\n"

WAVE_SIZES = {"gfx10": (32, 64), "gfx11": (32, 64), "gfx12": (32, 64), "gfx1250": (32,)}

# LLVM's decoder tables in the order it tries them, each with the features that switch it on.
TABLES = {
    "GFX10_B": "gfx10_b-encoding gfx10",
    "GFX80_UNPACKED": "unpacked-d16-vmem",
    "GFX950": "gfx950-insts",
    "GFX9_DL": "fma-mix-insts gfx9",
    "GFX940": "gfx940-insts",
    "GFX90A": "gfx90a-insts",
    "GFX8": "gcn3-encoding",
    "AMDGPU": "",
    "GFX9": "gfx9",
    "GFX10": "gfx10",
    "GFX1250": "gfx1250-insts",
    "GFX1250_FAKE16": "gfx1250-insts",
    "GFX12": "gfx12",
    "GFX12_FAKE16": "gfx12",
    "GFX12W64": "gfx12",
    "GFX11": "gfx11",
    "GFX11_FAKE16": "gfx11",
    "GFX11W64": "gfx11",
}


def decodable(dump):
    for data in dump.instances("InstSI"):
        encoded = "Inst" in data and not (
            data["isPseudo"] or data["isCodeGenOnly"] or data["isAsmParserOnly"]
        )
        # The *_format twins only let a buffer instruction's unused format field be anything.
        if encoded and data["DecoderNamespace"] in TABLES and not data["!name"].endswith("_format"):
            yield data


def available(dump, records, features):
    tables = {name for name, needs in TABLES.items() if features.issuperset(needs.split())}
    failing = {
        predicate["!name"]
        for predicate in dump.instances("Predicate")
        if predicate["AssemblerMatcherPredicate"] and not dump.holds(predicate["AssemblerCondDag"], features)
    }
    return [
        data
        for data in records
        if data["DecoderNamespace"] in tables
        and not any(item["def"] in failing for item in data["Predicates"])
    ]


def rank(row):
    record = row.record
    return list(TABLES).index(record["DecoderNamespace"]), "fake16" in record.name, -row.mask.bit_count()


def unambiguous(rows):
    """One opcode's rows without those that an earlier one hides. Any overlap left must mean the same."""
    kept = []
    for row in sorted(rows, key=rank):
        hiding = [
            other for other in kept if not other.mask & ~row.mask and row.value & other.mask == other.value
        ]
        if hiding and rank(hiding[0]) == rank(row) and hiding[0].columns() != row.columns():
            raise ValueError(f"{row.record.name} and {hiding[0].record.name} have the same encoding")
        if not hiding:
            kept.append(row)
    for one, other in combinations(kept, 2):
        overlap = not (one.value ^ other.value) & one.mask & other.mask
        if overlap and one.record.operation != other.record.operation:
            raise ValueError(f"{one.record.name} overlaps {other.record.name}")
    return kept


class Family:
    def __init__(self, dump, name):
        self.dump = dump
        self.name = name
        self.targets = {key: has for key, has in canonical(dump).items() if family_of(has) == name}
        self.wave_sizes = WAVE_SIZES.get(name, (64,))
        self._decodable = list(decodable(dump))
        self._records = {}
        self._rows = {}

    def _records_of(self, data):
        name = data["!name"]
        if name not in self._records:
            if name.startswith("V_DUAL_"):
                self._records[name] = [Half(self.dump, data, self.name, side) for side in "XY"]
            else:
                self._records[name] = [Record(self.dump, data, self.name)]
        return self._records[name]

    def rows(self, features):
        by_opcode = defaultdict(list)
        for data in available(self.dump, self._decodable, features):
            for record in self._records_of(data):
                if "_agpr" not in record.name or "acc" in record.layout.fields:
                    by_opcode[record.layout.name, record.op].append(record)
        for records in by_opcode.values():
            records.sort(
                key=lambda record: (list(TABLES).index(record["DecoderNamespace"]), "fake16" in record.name)
            )
        for (layout, op), records in by_opcode.items():
            if layout.startswith("vopd"):
                records = records[:1]  # each pair that it is part of says the same
            elif records[0]["BaseOpcode"] and "BVH" not in records[0].name:
                records = [min(records, key=lambda record: ("NORTN" in record.name, len(record.operands)))]
            for record in records:
                if record not in self._rows:
                    if "+" in layout:
                        record.base = by_opcode.get((layout.partition("+")[0], op), [record])[0]
                    self._rows[record] = Row(record)
            rows = [self._rows[record] for record in records]
            yield from unambiguous(
                row for row in rows if "wide_dpp" not in row.traits or "dpp-64bit" in features
            )

    def table(self):
        users = defaultdict(set)
        order = {}
        columns = {}
        for target, features in self.targets.items():
            for wave_size in self.wave_sizes:
                true16 = {"real-true16"} if "true16" in features else set()
                for row in self.rows(features | true16 | {f"wavefrontsize{wave_size}"}):
                    if row not in columns:
                        columns[row] = row.columns()
                    count = passes(row.record, target)
                    text = " | ".join(columns[row])
                    if count:
                        text += f" passes={count}"
                    users[text].add((target, wave_size))
                    order.setdefault(text, (row.record.layout.name, row.record.op, rank(row), text))
        lines = [
            f"{text} | {self._only(users[text])}".rstrip() + "\n" for text in sorted(users, key=order.get)
        ]
        return "".join([BANNER, HEADING, *lines])

    def _only(self, users):
        """The last column: the targets and the wave size that a row is limited to, if any."""
        targets = {target for target, _ in users}
        sizes = {size for _, size in users}
        assert len(users) == len(targets) * len(sizes)
        names = sorted(targets) if len(targets) < len(self.targets) else []
        return " ".join(names + [f"wave{size}" for size in sizes if len(sizes) < len(self.wave_sizes)])
