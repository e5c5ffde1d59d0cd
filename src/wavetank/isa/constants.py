"""How hardware expands inline constants and literals to an operand's type."""

import struct
from functools import cache

from wavetank.isa.targets import Target

# Codes in a source field. Those below ZERO are scalar registers.
ZERO = 128
INVERSE_TWO_PI = 248
LITERAL_64 = 254
LITERAL = 255
FIRST_VGPR = 256

FLOAT_NAMES = dict(enumerate(("0.5", "-0.5", "1.0", "-1.0", "2.0", "-2.0", "4.0", "-4.0", "0.15915494"), 240))
INTEGERS = {ZERO + n: n for n in range(65)} | {192 + n: -n for n in range(1, 17)}
INLINE_CODES = frozenset(INTEGERS) | frozenset(FLOAT_NAMES)

_INVERSE_TWO_PI_BITS = {"e": 0x3118, "f": 0x3E22F983, "d": 0x3FC45F306DC9C882}
_DWORD = 0xFFFFFFFF


def float_bits(code: int, struct_format: str) -> int:
    if code == INVERSE_TWO_PI:
        return _INVERSE_TWO_PI_BITS[struct_format]
    return int.from_bytes(struct.pack("<" + struct_format, float(FLOAT_NAMES[code])), "little")


@cache
def inline_value(code: int, style: str, target: Target) -> int:
    """The dword, or the two, that an operand reads. `style` is its type, or i64, f16x2 or bf16x2.

    The 16-bit cases follow LLVM's getInlineEncodingV216, which corrects the manuals: integers are always
    sign-extended to 32 bits, and integer operations get single-precision floats.
    """
    paired = style in ("v2b32", "v2f32")
    if code in INTEGERS:
        value = INTEGERS[code] % 2**64 if paired or style.endswith("64") else INTEGERS[code] & _DWORD
    elif style.endswith("64"):
        value = float_bits(code, "d")
    elif style in ("f16", "v2f16", "f16x2"):
        value = float_bits(code, "e")
    else:
        value = float_bits(code, "f")
        # On gfx1250, op_sel must pick the upper half of the single-precision constant (CDNA5 manual, 7.7.2).
        if style == "bf16x2" or ("bf16" in style and not target.has("gfx1250-insts")):
            value >>= 16
    if style.endswith("x2"):
        return (value & 0xFFFF) * 0x10001
    return _pair(value, target) if paired else value


def literal_value(bits: int, size: int, style: str, target: Target) -> int:
    """The dword, or the two, that an operand reads from a literal of `size` bytes."""
    if style in ("v2b32", "v2f32"):
        return _pair(bits, target)
    if not style.endswith("64"):
        return bits & _DWORD
    if size == 4 and style == "f64":
        return bits << 32
    if size == 4 and style == "i64" and bits >> 31:
        return bits | _DWORD << 32
    return bits


def _pair(value: int, target: Target) -> int:
    """gfx1250 gives both halves of a packed 32-bit operation the same constant."""
    return (value & _DWORD) * (2**32 + 1) if target.has("gfx1250-insts") else value
