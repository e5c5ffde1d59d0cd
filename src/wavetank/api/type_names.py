"""The number types that C++, OpenCL and signatures name, and which arrays hold them."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Number(NamedTuple):
    name: str  # NumPy's
    kind: str  # i, u, f or b, as in NumPy
    size: int
    short: str  # as the command line and signatures spell it


BOOL = Number("bool", "b", 1, "u8")
HALF = Number("float16", "f", 2, "f16")
BFLOAT = Number("bfloat16", "f", 2, "bf16")
FLOAT = Number("float32", "f", 4, "f32")
DOUBLE = Number("float64", "f", 8, "f64")
SIGNED = {size: Number(f"int{8 * size}", "i", size, f"i{8 * size}") for size in (1, 2, 4, 8)}
UNSIGNED = {size: Number(f"uint{8 * size}", "u", size, f"u{8 * size}") for size in (1, 2, 4, 8)}
BY_SHORT_NAME = {
    number.short: number for number in (*SIGNED.values(), *UNSIGNED.values(), HALF, BFLOAT, FLOAT, DOUBLE)
}

_C_INTEGERS = {"char": 1, "short": 2, "int": 4, "long": 8, "long long": 8, "longlong": 8}
_NAMED = {
    **BY_SHORT_NAME,
    **{name: SIGNED[size] for name, size in _C_INTEGERS.items()},
    **{sign + name: UNSIGNED[size] for name, size in _C_INTEGERS.items() for sign in ("u", "unsigned ")},
    **{f"{number.name}_t": number for number in (*SIGNED.values(), *UNSIGNED.values())},
    **dict.fromkeys(("half", "_Float16", "__half", "__fp16"), HALF),
    **dict.fromkeys(("__bf16", "std::bfloat16_t", "__hip_bfloat16", "hip_bfloat16", "__nv_bfloat16"), BFLOAT),
    "signed char": SIGNED[1],
    "unsigned": UNSIGNED[4],
    "size_t": UNSIGNED[8],
    "bool": BOOL,
    "float": FLOAT,
    "double": DOUBLE,
}
_VECTORS = (
    re.compile(r"(.+?)(?:2|3|4|8|16|1)"),  # float4 and __half2
    re.compile(r"HIP_vector_type<(.+), \d+u?>"),
    re.compile(r"(.+) vector\[\d+\]"),
    re.compile(r"(.+) __attribute__\(\(ext_vector_type\(\d+\)\)\)"),
)
# C lets these point to anything.
_ANY_MEMORY = ("void", "char", "std::byte")
# What an array holds, by the name of its type in NumPy or PyTorch.
_HELD = {number.name: number for number in (*BY_SHORT_NAME.values(), BOOL)}
_HELD |= {"complex64": FLOAT, "complex128": DOUBLE}


def number(type_name: str) -> Number | None:
    return _NAMED.get(type_name)


def component(type_name: str) -> Number | None:
    """What a vector type is made of."""
    if type_name in _NAMED:
        return None
    matches = (pattern.fullmatch(type_name) for pattern in _VECTORS)
    return next((_NAMED[match[1]] for match in matches if match and match[1] in _NAMED), None)


def _pointee(type_name: str) -> str:
    """A pointer to rows, such as `float (*) [4]`, points to their elements."""
    return re.sub(r"( AS\d+)? ?([*&]|\([*&]\) ?(\[\d+\])+)$", "", type_name)


def points_to_anything(type_name: str) -> bool:
    return _pointee(type_name) in _ANY_MEMORY


def element(type_name: str) -> Number | None:
    """The numbers that a pointer type points to, if its name tells."""
    pointee = _pointee(type_name)
    if pointee == type_name or pointee in _ANY_MEMORY:
        return None
    return UNSIGNED[8] if pointee.endswith("*") else number(pointee) or component(pointee)


def member(type_name: str) -> Number | None:
    """The number that a struct's member holds. None if it may hold anything, as an array of bytes may."""
    if type_name.endswith("*"):
        return UNSIGNED[8]
    return None if type_name in (*_ANY_MEMORY, "unsigned char") else number(type_name)


@lru_cache(maxsize=256)
def held_by(dtype: object) -> Number | None:
    """The numbers in an array of a NumPy or PyTorch type. None for plain bytes and for records."""
    name = dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")
    if name.startswith("float8"):
        return Number(name, "f", 1, "fp8")
    return None if name == "uint8" else _HELD.get(name)


def can_stand_for(given: Number, wanted: Number) -> bool:
    """Whether an array of one type may be given for a pointer to another."""
    if given.size != wanted.size:
        return False
    if given.kind != "f" and wanted.kind != "f":  # the values that both have are stored alike
        return True
    # C lacks the 8-bit floats, and C and NumPy lack bfloat16, so programs keep those in unsigned integers.
    floating, other = (given, wanted) if given.kind == "f" else (wanted, given)
    return given == wanted or (other.kind == "u" and (floating == BFLOAT or floating.size == 1))
