"""Numbers and structs as the bytes of an argument, and whether an array suits its pointer.

A value is converted to its parameter's type where that is known. Where it is not, Python's `2` is taken for
an integer and `2.0` for a float only if nothing in the kernel's code speaks against that.
"""

import ctypes
import math
import struct
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from wavetank.api import type_names
from wavetank.api.parameters import Parameter, Takes, takes
from wavetank.api.type_names import BFLOAT, BOOL, DOUBLE, FLOAT, HALF, SIGNED, UNSIGNED, Number
from wavetank.findings import InputError

_FLOATS = {number.size: number for number in (HALF, FLOAT, DOUBLE)}
_FORMATS = {HALF: "<e", FLOAT: "<f", DOUBLE: "<d"}
_FORMATS |= zip(SIGNED.values(), ("<b", "<h", "<i", "<q"), strict=True)
_FORMATS |= zip(UNSIGNED.values(), ("<B", "<H", "<I", "<Q"), strict=True)
_ONLY_CTYPES = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_wchar_p, ctypes.c_char, ctypes.c_wchar)

# Gives the numbers in each array of a launch, by its pointer's offset. Plain bytes and records have None.
Arrays = Callable[[], dict[int, Number | None]]
# Writes a number into a block at an offset. Raises struct.error or OverflowError if it does not fit the type.
Writer = Callable[[bytearray, int, int | float], None]


def writer_for(parameter: Parameter) -> Writer | None:
    """For a parameter whose declared type `struct` knows."""
    if parameter.number in _FORMATS and parameter.takes is not Takes.POINTER:
        return struct.Struct(_FORMATS[parameter.number]).pack_into
    return None


def as_bytes(parameter: Parameter, value: Any, arrays: Arrays) -> bytes:
    if type(value) is not int and type(value) is not float:
        value = _plain(parameter, value)
        if isinstance(value, bytes):
            if len(value) != parameter.size:
                raise InputError(f"{parameter.name} takes {parameter.size} bytes, but got {len(value)}")
            return value
    wanted = parameter.number or _inferred(parameter, value, arrays)
    try:
        if wanted and wanted.kind == "f":
            return _float_bytes(wanted, float(value))
        if type(value) is float:
            raise wrong(parameter, value)
        if wanted is BOOL and value not in (0, 1):
            raise OverflowError
        signed = wanted.kind == "i" if wanted else value < 0
        return int(value).to_bytes(parameter.size, "little", signed=signed)
    except OverflowError:
        what = f"has the type {parameter.type_name}" if parameter.number else f"has {parameter.size} bytes"
        raise InputError(f"{parameter.name} {what}, which cannot hold {value}") from None


def _float_bytes(type: Number, value: float) -> bytes:
    if type is not BFLOAT:
        return struct.pack(_FORMATS[type], value)
    import ml_dtypes

    with np.errstate(over="ignore"):
        rounded = ml_dtypes.bfloat16(value)
    if math.isfinite(value) and not math.isfinite(rounded):
        raise OverflowError
    return bytes(rounded.tobytes())


def is_struct(array: np.ndarray) -> bool:
    return array.size == 1 and bool(array.dtype.names)


def _plain(parameter: Parameter, value: Any) -> int | float | bytes:
    if isinstance(value, np.ndarray) and (not value.ndim or is_struct(value)):
        value = value.reshape(())[()]
    elif isinstance(value, ctypes._SimpleCData):  # noqa: SLF001
        typed = ctypes.sizeof(value) == parameter.size and not isinstance(value, _ONLY_CTYPES)
        value = np.ctypeslib.as_array(value)[()] if typed else value.value
    if isinstance(value, np.generic) and not isinstance(value, np.character | np.object_):
        if not value.dtype.isnative:
            raise InputError(f"{parameter.name} has the dtype {value.dtype}, which a kernel cannot read")
        if _means_bits(parameter, value):
            return bytes(value.tobytes())
        value = value.item()
    if isinstance(value, bytes | bytearray | memoryview | ctypes.Structure):
        return bytes(value)
    if not isinstance(value, Real):
        raise wrong(parameter, value)
    return int(value) if isinstance(value, Integral) else float(value)


def _means_bits(parameter: Parameter, value: np.generic) -> bool:
    """Whether a NumPy scalar is passed as it is, or else converted like a Python number."""
    if isinstance(value, np.void | np.complexfloating):
        if parameter.number:
            raise wrong(parameter, value)
        return True
    if type_names.component(parameter.type_name) and not isinstance(value, np.unsignedinteger):
        return False  # one number is no vector, though it may have the size of one
    if not _suits_members(parameter, type_names.held_by(value.dtype)):
        raise _needs_struct(parameter)
    if value.nbytes != parameter.size:
        # NumPy's default types were hardly chosen. Any other is, and so its size is an error.
        return parameter.number is None and not isinstance(value, np.int64 | np.float64)
    if parameter.number is None:
        return not (isinstance(value, np.signedinteger) and parameter.used_as_float)
    if parameter.number.kind == "f":
        return parameter.described and isinstance(value, np.unsignedinteger)
    return parameter.number is not BOOL and isinstance(value, np.integer) and not isinstance(value, np.int64)


def _suits_members(parameter: Parameter, given: Number | None) -> bool:
    """Whether a struct may be made of such numbers. Unsigned integers may be any type's bits."""
    if given is None or given.kind == "u" or not parameter.members:
        return True
    # Libraries keep their own narrow floats in unsigned members.
    return any(
        type_names.can_stand_for(given, member) or (member.kind == "u" and member.size == given.size <= 2)
        for member in parameter.members
    )


def _needs_struct(parameter: Parameter) -> InputError:
    return InputError(f"{parameter.name} is a {parameter.type_name}; pass its bytes, or a NumPy record")


def _inferred(parameter: Parameter, value: int | float, arrays: Arrays) -> Number | None:
    """The float type to give a Python number whose parameter has no known type. None for an integer."""
    if type(value) is int and value == 0:  # the same bits in every type
        return None
    if type_names.component(parameter.type_name):
        raise _needs_struct(parameter)
    if type(value) is float:
        if parameter.members and _FLOATS.get(parameter.size) not in parameter.members:
            raise _needs_struct(parameter)
        return _inferred_for_float(parameter, value, arrays)
    if parameter.size not in _FLOATS:
        return None
    use = parameter.use
    if parameter.used_as_float:
        # A number this large is as likely to be the bits of an ordinary float.
        if abs(value) >= 1 << 8 * parameter.size - 4:
            raise _unclear(parameter, value, "is used as a float")
        return _FLOATS[parameter.size]
    if use.floats or (use.altered_floats and not use.integer):
        raise _unclear(parameter, value, "may be used as a float")
    if use.integer or not (use.stored_through or use.lost):
        return None
    held = arrays()
    destinations = [held.get(offset) for offset in use.stored_through]
    if _has_floats(destinations):
        raise _unclear(parameter, value, "is stored in an array of floats")
    # Whoever writes assembly knows the types, and the bits of an int are then what is meant.
    if parameter.compiled and (None in destinations or (use.lost and _among_floats(parameter, held))):
        raise _unclear(parameter, value, "is only copied, which does not show its type")
    return None


def _inferred_for_float(parameter: Parameter, value: float, arrays: Arrays) -> Number:
    guess = _FLOATS.get(parameter.size)
    use = parameter.use
    if guess is None:
        raise wrong(parameter, value)
    seen = use.floats | use.altered_floats
    if guess in seen:
        return guess
    # A number with a fraction was hardly meant for an integer, so it takes more to refuse one.
    is_whole = value.is_integer()
    as_integer = use.integer if is_whole else use.surely_integer
    # A dword that holds a 16-bit argument may hold another too, whose uses cannot be told from its own.
    if as_integer and (parameter.size > 2 or not parameter.shares_a_dword):
        cure = f"pass an int, or np.{guess.name}({value}) if it wants those bits"
        raise InputError(f"the kernel uses {parameter.name} as an integer, but got {value}; {cure}")
    if seen:
        raise _unclear(parameter, value, f"is not used as a {guess.name}")
    held = arrays()
    for stored_as in filter(None, map(held.get, use.stored_through)):
        if stored_as != guess and (stored_as.kind == "f" or parameter.compiled):
            raise _unclear(parameter, value, f"is stored in an array of {stored_as.name}")
    if is_whole and use.lost and parameter.compiled and not _among_floats(parameter, held):
        raise _unclear(parameter, value, "goes into code that has no floats")
    return guess


def _among_floats(parameter: Parameter, held: dict[int, Number | None]) -> bool:
    """Whether the launch has anything to do with floats."""
    return _has_floats(held.values()) or bool(parameter.evidence and parameter.evidence.uses.computes_floats)


def _has_floats(types: Iterable[Number | None]) -> bool:
    return any(type and type.kind == "f" for type in types)


def _unclear(parameter: Parameter, value: int | float, reason: str) -> InputError:
    size = parameter.size
    types = [_FLOATS[size]]
    if size == BFLOAT.size:
        types.append(BFLOAT)
    ways = dict.fromkeys(types, value)
    if type(value) is int or float(value).is_integer():
        ways[(UNSIGNED if value >= 0 and parameter.used_as_float else SIGNED)[size]] = int(value)
    typed = " or ".join(f"{each.short}:{number}" for each, number in ways.items())
    in_python = " or ".join(
        f"np.{each.name}({number})" for each, number in ways.items() if each is not BFLOAT
    )
    return InputError(
        f"{parameter.name} has no stated type and {reason}, so {value} could be meant in several ways; "
        f"say which, as in {typed} (from Python, {in_python})"
    )


def check_array(parameter: Parameter, held: Number) -> None:
    """Refuses an array whose numbers the kernel would take for another type."""
    if wanted := parameter.element:
        if type_names.can_stand_for(held, wanted):
            return
        problem = f"{parameter.name} is a {parameter.type_name}"
    elif takes(parameter.type_name) is Takes.POINTER and not _suits_members(parameter, held):
        wanted = parameter.members[0]
        problem = f"{parameter.name} is a {parameter.type_name}, whose struct has no {held.name} in it"
    elif wanted := _read_as(parameter, held):
        problem = f"the kernel reads {parameter.name} as {wanted.name}"
    else:
        return
    raise InputError(
        f"{problem}, but got an array of {held.name}; use {wanted.name}, "
        "or pass its bytes, as .view('u1'), if they are meant as they are"
    )


def _read_as(parameter: Parameter, held: Number) -> Number | None:
    """Another type that the code takes an array's numbers for. Unsigned integers may be any type's bits."""
    if held.size < 4 or held.kind == "u" or type_names.points_to_anything(parameter.type_name):
        return None
    if held.kind != "f" and parameter.type_name:  # a struct may mix integers and floats
        return None
    use = parameter.element_use
    if held in use.floats:
        return None
    if held.kind == "f" and use.converted and not use.floats and not parameter.type_name:
        return SIGNED[4]
    if held.kind == "f":
        return next((type for type in (FLOAT, DOUBLE) if type in use.floats), None)
    # Kernels do cast an int* to a double*, to use it as working memory.
    suspects = [type for type in (FLOAT, DOUBLE) if type in use.floats and type.size <= held.size]
    return suspects[0] if suspects and not use.integer else None


def wrong(parameter: Parameter, value: Any) -> InputError:
    declared = f" ({parameter.type_name})" if parameter.type_name else ""
    given = f"the number {value}" if isinstance(value, Real) else f"a {type(value).__name__}"
    is_by_value = parameter.takes is Takes.ANY_VALUE and isinstance(value, np.ndarray)
    cure = "; pass its .tobytes() for its contents" if is_by_value else ""
    return InputError(f"{parameter.name} takes {parameter.takes.value}{declared}, but got {given}{cure}")
