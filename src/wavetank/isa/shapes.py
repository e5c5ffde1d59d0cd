"""Instructions whose fields decide which operands they have, and how long those are."""

from collections.abc import Mapping

from msgspec.structs import replace

from wavetank.isa.instruction import Kind, Operand
from wavetank.isa.layouts import Layout
from wavetank.isa.targets import Target

# Bits in an element of each matrix format: fp8, bf8, fp6, bf6, fp4.
_FORMAT_BITS = (8, 8, 6, 6, 4)
# Coordinates and gradients of each image dimension: 1D, 2D, 3D, cube, two arrays, two multisampled.
_DIMENSIONS = ((1, 2), (2, 4), (3, 6), (3, 4), (2, 2), (3, 4), (3, 4), (4, 4))


def _sized(operand: Operand, dwords: int) -> Operand:
    return replace(operand, dwords=dwords, type={1: "b32", 2: "b64"}.get(dwords, "raw"))


def size_matrices(operands: dict[str, Operand], fields: Mapping[str, int]) -> None:
    """Shortens the inputs of an f8f6f4 instruction to suit their formats, if both are known ones."""
    names = ("cbsz", "blgp") if "cbsz" in fields else ("matrix_a_fmt", "matrix_b_fmt")
    if all(fields[name] < len(_FORMAT_BITS) for name in names):
        for role, name in zip(("src0", "src1"), names, strict=True):
            operands[role] = _sized(operands[role], operands[role].dwords * _FORMAT_BITS[fields[name]] // 8)


def select_exports(operands: dict[str, Operand], fields: Mapping[str, int]) -> None:
    """Drops the channels that are off. A compressed export takes two channels from each register."""
    sources = [operands.pop(f"src{n}") for n in range(4)]
    for n in range(4):
        if fields["en"] >> n & 1:
            operands[f"src{n}"] = sources[n // 2 if fields.get("compr") else n]


def size_image_data(
    operands: dict[str, Operand], fields: Mapping[str, int], traits: frozenset[str], target: Target
) -> None:
    dwords = max(1, fields["dmask"].bit_count())
    if "gather4" in traits or ("msaa" in traits and target.has("gfx11-insts")):
        dwords = 4
    if fields.get("d16") and not target.has("unpacked-d16-vmem"):
        dwords = (dwords + 1) // 2
    for role in {"vdst", "data"} & operands.keys():
        operands[role] = _sized(operands[role], dwords + fields.get("tfe", 0))
    if "atomic" in traits and not fields.get("glc", fields.get("th", 0)) & 1:
        del operands["vdst"]


def _has_gradients(parts: str) -> bool:
    return "g" in parts or "h" in parts


def _address_dwords(parts: str, fields: Mapping[str, int], target: Target) -> int:
    """In `parts`, x is an extra dword, g and h gradients of 32 and 16 bits, c coordinates and l a level."""
    coordinates, gradients = _DIMENSIONS[fields["dim"]]
    count = coordinates if "c" in parts else 0
    if "l" in parts:
        count += 1
    if fields["a16"]:
        count = (count + 1) // 2
    if not _has_gradients(parts):
        gradients = 0
    elif "h" in parts or (fields["a16"] and not target.has("g16")):
        gradients = gradients // 2 + gradients // 2 % 2  # two to a dword, and each direction starts a new one
    return parts.count("x") + count + gradients


def size_image_address(
    operands: dict[str, Operand],
    fields: Mapping[str, int],
    parts: str,
    word: int,
    layout: Layout,
    target: Target,
) -> bool:
    """Spreads the address over addr, addr1, addr2... False if the encoding is the wrong length for it.

    Before gfx10 only the image's descriptor knows how long the address is, and addr is its least length.
    """
    if "dim" not in fields:
        least = parts.count("x") + (2 if _has_gradients(parts) else 1)
        operands["addr"] = _sized(operands["addr"], least)
        return True
    dwords = _address_dwords(parts, fields, target)
    if "nsa" in layout.fields:
        room = 1 + 4 * fields["nsa"]
        if room - dwords >= 4:  # a whole dword of addresses too many
            return False
        if room == 1 and dwords > 12:
            dwords = 16
    else:
        room = 5 if "addr4" in layout.fields else 4
    if dwords > room > 1 and not target.has("partial-nsa-encoding"):
        return False
    roles = ["addr", *(f"addr{n}" for n in range(1, min(room, dwords)))]
    for n in range(1, room):
        operands.pop(f"addr{n}", None)
    for role in roles:
        operands[role] = Operand(Kind.VGPR, "b32", 1, layout.fields[role].read(word))
    operands[roles[-1]] = _sized(operands[roles[-1]], dwords - len(roles) + 1)
    return True
