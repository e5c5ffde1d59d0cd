"""The bit fields of each encoding, from data/layouts.txt. An instruction is one little-endian integer."""

from dataclasses import dataclass
from functools import cache, cached_property

from wavetank.isa.tables import table_lines

FAMILIES = ("gfx8", "gfx9", "gfx90a", "gfx942", "gfx10", "gfx11", "gfx12", "gfx1250")

# What src0 holds to announce an extension, and the encodings that can have one.
_EXTENSIONS = {"dpp": (0xFA,), "dpp8": (0xE9, 0xEA), "sdwa": (0xF9,)}
_EXTENSIBLE = ("vop1", "vop2", "vopc", "vop3", "vop3p")


@dataclass(frozen=True)
class Field:
    pieces: tuple[tuple[int, int], ...]  # lowest bit and width, least significant piece first
    inverted: int = 0  # bits of the instruction
    signed: bool = False
    scale: int = 1

    @cached_property
    def bits(self) -> list[int]:
        return [low + n for low, width in self.pieces for n in range(width)]

    @cached_property
    def mask(self) -> int:
        return sum(1 << bit for bit in set(self.bits))

    def read(self, word: int) -> int:
        word ^= self.inverted
        value = at = 0
        for low, width in self.pieces:
            value |= (word >> low & ~(-1 << width)) << at
            at += width
        if self.signed and value >> at - 1:
            value -= 1 << at
        return value * self.scale

    def place(self, value: int) -> int:
        """The bits of an instruction whose field reads as `value`."""
        value //= self.scale
        return sum((value >> n & 1) << bit for n, bit in enumerate(self.bits)) ^ self.inverted


@cache
def parse_field(text: str, base: int = 0) -> Field:
    """From text such as `3:0,15:14`. A leading - makes it signed, ~ inverts a bit, and *n scales it."""
    text, _, scale = text.partition("*")
    pieces = []
    inverted = 0
    for piece in text.lstrip("-").split(","):
        ends = [base + int(end) for end in piece.lstrip("~").split(":")]
        pieces.append((ends[-1], ends[0] - ends[-1] + 1))
        if piece.startswith("~"):
            inverted |= 1 << ends[-1]
    return Field(tuple(pieces), inverted, text.startswith("-"), int(scale or 1))


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    name: str
    encoding: str
    size: int  # bytes, without any literal
    leading: str  # the top bits of the first dword
    fields: dict[str, Field]
    extension: str = ""
    # The extension applies when these bits hold one of `escapes`.
    escape: Field | None = None
    escapes: tuple[int, ...] = ()


def _extended(base: Layout, extension: str, texts: dict[str, str]) -> Layout:
    added = {name: parse_field(text, base.size * 8) for name, text in texts.items()}
    # VOP3 keeps its own input modifiers.
    fields = added | base.fields | {"src0": added["src0"]}
    escape = base.fields["src0"]
    if extension == "dpp8":  # which of its two escapes is used says whether to fetch inactive lanes
        fields["fi"] = Field(((escape.bits[1], 1),))
    if "scalar" in fields:  # an inverted ninth bit for each source
        for name, bit in zip(("src0", "src1"), fields.pop("scalar").bits, strict=True):
            if name in fields:
                fields[name] = Field((*fields[name].pieces, (bit, 1)), inverted=1 << bit)
    name = f"{base.name}+{extension}"
    escapes = _EXTENSIONS[extension]
    return Layout(name, base.encoding, base.size + 4, base.leading, fields, extension, escape, escapes)


def includes(families: str, family: str) -> bool:
    """Whether a list of families and ranges of them, such as `gfx8,gfx10-gfx12`, has this one."""
    spans = [[FAMILIES.index(end) for end in span.split("-")] for span in families.split(",")]
    return any(span[0] <= FAMILIES.index(family) <= span[-1] for span in spans)


def _read_table(family: str) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
    """Each layout's `size:leading bits`, and the text of its fields. Later lines amend earlier ones."""
    heads: dict[str, str] = {}
    texts: dict[str, dict[str, str]] = {}
    for name, families, *items in map(str.split, table_lines("layouts")):
        if not includes(families, family):
            continue
        for item in items:
            if item[0].isdigit():  # starts the layout afresh
                heads[name] = item
                texts[name] = {}
            elif item[0] == "-":
                del texts[name][item[1:]]
            else:
                key, text = item.split("=")
                texts.setdefault(name, {})[key] = text
    return heads, texts


@cache
def layouts(family: str) -> dict[str, Layout]:
    """A family's layouts by name, those that are hardest to match first."""
    heads, texts = _read_table(family)
    found = []
    for name, head in heads.items():
        size, leading = head.split(":")
        fields = {key: parse_field(text) for key, text in texts[name].items()}
        base = Layout(name, name.partition(".")[0], int(size), leading, fields)
        found.append(base)
        if name in _EXTENSIBLE:
            found += [_extended(base, kind, texts["+" + kind]) for kind in _EXTENSIONS if "+" + kind in texts]
    found.sort(key=lambda layout: (-len(layout.leading), -layout.size))
    return {layout.name: layout for layout in found}
