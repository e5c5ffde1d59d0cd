"""C's printf as glibc formats it, with OpenCL's vectors.

`parse` splits a format into text and conversions. Each conversion takes its argument as raw bytes, since only
the conversion says what type they are. Python's own formatting differs from C's in too many corners to use.
"""

import math
import re
import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, Protocol

from wavetank.findings import UnsupportedError
from wavetank.rounding import round_up

_CONVERSION = re.compile(
    rb"%([-+ #0']*+)(\*|\d*+)(?:\.(\*|\d*+))?(?:v(2|3|4|8|16))?(hh|hl|h|ll|[lLjzt]|)([diouxXfFeEgGaAcspn%])"
)
_BITS = {b"hh": 8, b"h": 16, b"hl": 32, b"": 32}  # of an integer; every other length has 64
_BASES = {"d": "d", "i": "d", "u": "d", "o": "o", "x": "x", "X": "x", "p": "x"}  # as `format` has them
_FLOATS = {2: "<e", 4: "<f", 8: "<d"}
_WIDEST = 1 << 24
_NO_PRECISION = -1
_FROM_ARGUMENT = -2  # a width or a precision of `*`
_USUAL_PRECISION = 6
_FRACTION_DIGITS = 13  # of a double, in hexadecimal
_NULL_POINTER = "(nil)"
WORD = 8  # bytes


class Conversion(NamedTuple):
    source: bytes
    flags: str
    width: int
    precision: int  # or _NO_PRECISION
    elements: int
    bits: int
    letter: str


class Arguments(Protocol):
    """A call's arguments in order. Past the last, each method gives None."""

    def number(self) -> bytes | None: ...

    def string(self) -> bytes | None: ...


class Words:
    """HIP's layout: each argument is padded to a multiple of eight bytes."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def number(self) -> bytes | None:
        self._at += WORD
        return self._data[self._at - WORD : self._at] if self._at <= len(self._data) else None

    def string(self) -> bytes | None:
        if self._at >= len(self._data):
            return None
        end = self._data.find(0, self._at)
        text = self._data[self._at : end if end >= 0 else None]
        self._at += round_up(len(text) + 1, WORD)
        return text


class Fields:
    """OpenCL's layout: the metadata gives each argument's size."""

    def __init__(self, fields: Iterable[bytes]) -> None:
        self._fields = iter(fields)

    def number(self) -> bytes | None:
        return next(self._fields, None)

    def string(self) -> bytes | None:
        field = self.number()
        return field and field.partition(b"\0")[0]


def _amount(digits: bytes) -> int:
    """Ten digits are more than is allowed, and Python refuses to convert thousands."""
    return _FROM_ARGUMENT if digits == b"*" else int(digits.lstrip(b"0")[:10] or 0)


def _conversion(match: re.Match[bytes]) -> bytes | Conversion:
    flags, width, precision, elements, length, letter = match.groups()
    if letter == b"%":
        return b"%"
    return Conversion(
        source=match[0],
        flags=flags.decode(),
        width=_amount(width),
        precision=_NO_PRECISION if precision is None else _amount(precision),
        elements=int(elements or 1),
        bits=_BITS.get(length, 64),
        letter=letter.decode(),
    )


@lru_cache(maxsize=1024)
def parse(text: bytes) -> tuple[bytes | Conversion, ...]:
    pieces: list[bytes | Conversion] = []
    end = 0
    for match in _CONVERSION.finditer(text):
        pieces += [text[end : match.start()], _conversion(match)]
        end = match.end()
    pieces.append(text[end:])
    return tuple(filter(None, pieces))


def formatted(text: bytes, arguments: Arguments) -> bytes:
    """A conversion that is malformed, or that has no argument, is printed as it stands."""
    return b"".join([p if isinstance(p, bytes) else _converted(p, arguments) for p in parse(text)])


def _next_int(arguments: Arguments) -> int:
    return int.from_bytes((arguments.number() or b"")[:4], "little", signed=True)


def _converted(conversion: Conversion, arguments: Arguments) -> bytes:
    source, flags, width, precision, elements, bits, letter = conversion
    if width == _FROM_ARGUMENT:
        width = _next_int(arguments)
        if width < 0:
            flags += "-"
            width = -width
    if precision == _FROM_ARGUMENT:
        precision = max(_next_int(arguments), _NO_PRECISION)
    if width > _WIDEST or (precision > _WIDEST and letter != "s"):
        raise UnsupportedError(f"printf's {source.decode()} asks for more than {_WIDEST:,} characters")
    data = arguments.string() if letter == "s" else arguments.number()
    if data is None:
        return source
    if letter in "scn":
        text = _text(data, precision, letter)
        return text.ljust(width) if "-" in flags else text.rjust(width)
    if elements == 1:
        return _number(data, flags, width, precision, bits, letter)
    size = len(data) // (4 if elements == 3 else elements)  # three elements take the room of four
    parts = (data[n * size : (n + 1) * size] for n in range(elements))
    return b",".join(_number(part, flags, width, precision, bits, letter) for part in parts)


def _text(data: bytes, precision: int, letter: str) -> bytes:
    if letter == "c":
        return data[:1]
    if letter == "n":  # it takes its argument, and does nothing
        return b""
    return data if precision == _NO_PRECISION else data[:precision]


def _sign(negative: bool, flags: str) -> str:
    if negative:
        return "-"
    if "+" in flags:
        return "+"
    return " " if " " in flags else ""


def _number(data: bytes, flags: str, width: int, precision: int, bits: int, letter: str) -> bytes:
    if letter in "diouxXp":
        data = data if letter == "p" else data[: bits // 8]
        value = int.from_bytes(data, "little", signed=letter in "di")
        prefix, digits = _integer(abs(value), "#" in flags, precision, letter)
        if letter in "di" or (letter == "p" and value):
            prefix = _sign(value < 0, flags) + prefix
        takes_zeros = precision == _NO_PRECISION and digits != _NULL_POINTER
    else:
        real = struct.unpack(_FLOATS[len(data)], data)[0] if len(data) in _FLOATS else math.nan
        prefix, digits = _real(abs(real), "#" in flags, precision, letter.lower())
        prefix = _sign(math.copysign(1, real) < 0, flags) + prefix
        takes_zeros = math.isfinite(real)
    if "-" in flags:
        text = (prefix + digits).ljust(width)
    elif takes_zeros and "0" in flags:
        text = prefix + digits.rjust(width - len(prefix), "0")
    else:
        text = (prefix + digits).rjust(width)
    return (text.upper() if letter.isupper() else text).encode()


def _integer(value: int, alternate: bool, precision: int, letter: str) -> tuple[str, str]:
    """The prefix and the digits. Padding with zeros goes between them."""
    if letter == "p" and not value:
        return "", _NULL_POINTER
    base = _BASES[letter]
    digits = format(value, base).zfill(precision) if value or precision else ""
    if alternate and base == "o" and not digits.startswith("0"):
        digits = "0" + digits
    has_prefix = value and base == "x" and (alternate or letter == "p")
    return "0x" if has_prefix else "", digits


def _real(value: float, alternate: bool, precision: int, letter: str) -> tuple[str, str]:
    """As for `_integer`."""
    if not math.isfinite(value):
        return "", str(value)
    if letter == "a":
        return "0x", _hexadecimal(value, alternate, precision)
    flag = "#" if alternate else ""
    return "", format(
        value, f"{flag}.{_USUAL_PRECISION if precision == _NO_PRECISION else precision}{letter}"
    )


def _hexadecimal(value: float, alternate: bool, precision: int) -> str:
    significand, exponent = value.hex().removeprefix("0x").split("p")
    whole, fraction = significand.split(".")
    if 0 <= precision < _FRACTION_DIGITS and value:
        kept = round(int(whole + fraction, 16) / 16 ** (_FRACTION_DIGITS - precision))
        digits = f"{kept:0{precision + 1}x}"
        whole, fraction = digits[0], digits[1:]
    else:
        fraction = fraction.rstrip("0").ljust(precision, "0")
    point = "." if alternate or fraction else ""
    return f"{whole}{point}{fraction}p{exponent}"
