"""Kernel arguments as they are typed on a command line."""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from wavetank.cli import npy
from wavetank.findings import InputError

_TYPES = {
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "u8": np.uint8,
    "u16": np.uint16,
    "u32": np.uint32,
    "u64": np.uint64,
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
}
_ARRAY = re.compile(r"(\w+)\[([^\]]*)\](?:=(.*))?")
FORMS = "a number, i32:7, f32[1024], f32[1024]=iota, =rand or =1.5, @file.npy, or null"


def file_of(text: str) -> Path | None:
    """The file that an argument reads."""
    # Path.expanduser raises for a user who does not exist.
    return Path(os.path.expanduser(text[1:])) if text.startswith("@") else None  # noqa: PTH111


def parse(text: str, random: np.random.Generator) -> Any:
    try:
        if text == "null":
            return None
        if path := file_of(text):
            return npy.load(path)
        if match := _ARRAY.fullmatch(text):
            return _array(match[1], match[2], match[3], random)
        if ":" in text:
            name, number = text.split(":", 1)
            return _scalar(_dtype(name), number)
        return _number(text)
    except (ValueError, OverflowError, MemoryError) as error:
        raise InputError(f"cannot use the argument {text!r}: {error}. An argument is {FORMS}") from None


def _dtype(name: str) -> np.dtype:
    if name in npy.SMALL_FLOATS:
        return npy.small_float(npy.SMALL_FLOATS[name])
    if name not in _TYPES:
        raise ValueError(f"the types are {', '.join([*_TYPES, *npy.SMALL_FLOATS])}")
    return np.dtype(_TYPES[name])


def _number(text: str) -> int | float:
    if re.fullmatch(r"[-+]?(0x[\da-f_]+|[\d_]+)", text, re.IGNORECASE):
        return int(text, 16 if "x" in text.lower() else 10)
    number = float(text)
    if math.isinf(number) and "inf" not in text.lower():
        raise ValueError(f"{text} is too large for any type")
    return number


def _scalar(dtype: np.dtype, text: str) -> Any:
    number = _number(text)
    if dtype.kind in "iu" and isinstance(number, float):
        raise ValueError(f"{text} is not an integer")
    with np.errstate(over="ignore"):
        value = dtype.type(number)
    if math.isfinite(number) and not math.isfinite(value):
        raise ValueError(f"{text} is too large for {dtype}")
    return value


def _array(name: str, sizes: str, fill: str | None, random: np.random.Generator) -> np.ndarray:
    dtype = _dtype(name)
    shape = [int(size) for size in re.split("[,x]", sizes)]
    array = np.zeros(shape, dtype)
    if fill == "iota":
        array[...] = np.arange(math.prod(shape)).reshape(shape)
    elif fill == "rand":
        array[...] = random.integers(0, 100, shape) if dtype.kind in "iu" else random.random(shape)
    elif fill is not None:
        array[...] = _scalar(dtype, fill)
    return array
