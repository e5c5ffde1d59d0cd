"""Typed values, and how gdb prints them.

As in gdb, a value that has an address is lazy: it is read from memory only when its contents are first
wanted, so taking a member or an element of something large reads only that part.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavetank.debugger.inspection.threads import Address, Memory
from wavetank.debugger.inspection.types import WHOLE, Kind, Member, Type
from wavetank.findings import InputError

OPTIMIZED_OUT = "<optimized out>"
LARGEST = 1 << 24  # bytes in one value
FORMATS = "xduotzacfs"
_REPEATS = 10  # equal elements beyond which an array shows one, and a count
_FLOAT_DIGITS = {8: 17, 4: 9}  # by size: enough to tell any two values apart
_HALF_DIGITS = 5
_ESCAPES = {"\a": r"\a", "\b": r"\b", "\t": r"\t", "\n": r"\n", "\r": r"\r", "\\": r"\\"}


def float_dtype(type: Type) -> np.dtype:
    if type.size == 2 and "bf" in type.name:
        import ml_dtypes

        bfloat: np.dtype = np.dtype(ml_dtypes.bfloat16)
        return bfloat
    if type.size not in (2, 4, 8):
        raise InputError(f"Cannot work with values of type {type.name}.")
    return np.dtype(f"<f{type.size}")


@dataclass(eq=False)
class Value:
    """`int`, `float` and `str` convert it. One that has an address is read when it is first wanted."""

    type: Type
    contents: bytes | None = None
    address: Address | None = None
    memory: Memory | None = None
    missing: str | None = None  # why it has no contents
    field: Member | None = None  # for a bit field, whose address is that of its first byte

    @classmethod
    def of(cls, type: Type, number: float) -> "Value":
        if type.kind is Kind.FLOAT:
            with np.errstate(all="ignore"):
                return cls(type, np.array(float(number)).astype(float_dtype(type)).tobytes())
        if isinstance(number, float) and not math.isfinite(number):
            raise InputError(f"Cannot convert {number} to {type.name}.")
        whole = int(bool(number) if type.kind is Kind.BOOLEAN else number)
        return cls(type, (whole % (1 << 8 * type.size)).to_bytes(type.size, "little"))

    @property
    def optimized_out(self) -> bool:
        return self.missing is not None

    @property
    def data(self) -> bytes:
        return self.fetch()

    def fetch(self) -> bytes:
        """Reads the value now, unless that has been done. Raises InputError if it cannot be read."""
        if self.contents is None:
            if self.missing is not None or self.address is None or self.memory is None:
                raise InputError(f"value has been optimized out{self.missing or ''}")
            if self.type.size > LARGEST:
                raise InputError(f"value requires {self.type.size} bytes; the limit is {LARGEST}")
            self.contents = self.memory.read(self.address, self.type.size)
        return self.contents

    @property
    def number(self) -> int | float:
        if self.type.kind is Kind.FLOAT:
            return float(np.frombuffer(self.data, float_dtype(self.type))[0])
        if self.type.kind not in WHOLE and self.type.kind not in (Kind.POINTER, Kind.REFERENCE):
            raise InputError(f"A value of type {self.type.name} is not a number.")
        return int.from_bytes(self.data, "little", signed=self.type.signed)

    def __int__(self) -> int:
        if not math.isfinite(number := self.number):
            raise InputError(f"Cannot convert {number} to an integer.")
        return int(number)

    def __float__(self) -> float:
        return float(self.number)

    def __str__(self) -> str:
        return Printer().safely(self)

    def part(self, type: Type, offset: int) -> "Value":
        """What lies at a byte offset. If this value is in memory, that may be beyond its end, as in C."""
        inside = self.contents is not None and 0 <= offset <= len(self.contents) - type.size
        contents = self.contents[offset : offset + type.size] if self.contents and inside else None
        if not inside and self.address is None and self.missing is None:
            raise InputError("no such vector element")
        return Value(type, contents, self.address and self.address.plus(offset), self.memory, self.missing)

    def member(self, member: Member) -> "Value":
        if not member.bits or self.missing is not None:
            return self.part(member.type, member.offset // 8)
        bits = int.from_bytes(self.data, "little") >> member.offset & (1 << member.bits) - 1
        if member.type.signed and bits >> (member.bits - 1):
            bits -= 1 << member.bits
        value = Value.of(member.type, bits)
        value.address = self.address and self.address.plus(member.offset // 8)
        value.memory = self.memory
        value.field = member
        return value

    def named(self, name: str) -> "Value | None":
        """A member, which may be in a base class or an anonymous union."""
        pending = [self]
        for whole in pending:
            for member in whole.type.members():
                if member.name == name:
                    return whole.member(member)
                if not member.name:
                    pending.append(whole.member(member))
        return None

    def children(self) -> Iterator[tuple[str, "Value"]]:
        if self.type.kind is Kind.ARRAY:
            element = self.type.target
            yield from ((f"[{n}]", self.part(element, n * element.size)) for n in range(self.type.count))
        for member in self.type.members():
            yield member.name, self.member(member)

    def python(self) -> Any:
        """A number, a list or a dict. None if it has been optimised out."""
        if self.missing is not None:
            return None
        if self.type.kind is Kind.ARRAY:
            return [child.python() for _, child in self.children()]
        if self.type.kind is Kind.STRUCT:
            return {name or child.type.name: child.python() for name, child in self.children()}
        return self.number

    def pointed_to(self, memory: Memory) -> "Value":
        return Value(self.type.target, None, Address(self.type.space, int(self)), memory)


def unreadable(error: InputError) -> str:
    return f"<error: {error}>"


def quoted(data: bytes, quote: str) -> str:
    def spelled(byte: int) -> str:
        character = chr(byte)
        if character == quote:
            return f"\\{quote}"
        if character in _ESCAPES:
            return _ESCAPES[character]
        return character if " " <= character <= "~" else f"\\{byte:03o}"

    return quote + "".join(map(spelled, data)) + quote


@dataclass
class Printer:
    format: str = ""
    elements: int = 200  # the most that an array shows
    symbol: Callable[[int], str] = lambda address: ""  # such as " <k+16>"

    def top(self, value: Value) -> str:
        """As `print` shows it."""
        text = self.text(value)
        is_pointer = value.type.kind in (Kind.POINTER, Kind.REFERENCE)
        typed = is_pointer and not (self.format or value.optimized_out)
        return f"({value.type.name}) {text}" if typed else text

    def safely(self, value: Value) -> str:
        try:
            return self.text(value)
        except InputError as error:
            return unreadable(error)

    def text(self, value: Value) -> str:
        type = value.type
        if value.missing is not None:
            return OPTIMIZED_OUT
        if type.kind is Kind.VOID:
            return "void"
        if type.kind is Kind.FUNCTION:
            offset = value.address.offset if value.address else 0
            return f"{{{type.name}}} {offset:#x}{self.symbol(offset)}"
        if type.kind is Kind.ARRAY:
            return self._array(value)
        if type.kind is Kind.STRUCT:
            return self._struct(value)
        if type.kind is Kind.REFERENCE and value.memory:
            return f"@{int(value):#x}: {self.safely(value.pointed_to(value.memory))}"
        return self._formatted(value) if self.format not in ("", "s") else self._natural(value)

    def _natural(self, value: Value) -> str:
        type = value.type
        number = value.number
        if isinstance(number, float):
            digits = _FLOAT_DIGITS.get(type.size, _HALF_DIGITS)
            return f"{number:.{digits}g}"
        if type.kind is Kind.POINTER:
            return f"{Address(type.space, number)}{self.symbol(number)}"
        if type.kind is Kind.CHARACTER:
            return f"{number} " + quoted(value.data[:1], "'")
        if type.kind is Kind.BOOLEAN and number in (0, 1):
            return "true" if number else "false"
        return type.enumerators.get(number, str(number))

    def _formatted(self, value: Value) -> str:
        data = value.data
        bits = int.from_bytes(data, "little")
        match self.format:
            case "f" if value.type.kind is not Kind.FLOAT and len(data) in (2, 4, 8):
                # Registers have no type, so this takes the bits for a float's.
                return self._natural(Value(Type(Kind.FLOAT, "", len(data)), data))
            case "f":
                return self._natural(value)
            case "d":
                return str(int.from_bytes(data, "little", signed=True))
            case "c":
                return f"{int.from_bytes(data[:1], 'little', signed=True)} " + quoted(data[:1], "'")
            case "a":
                return f"{bits:#x}{self.symbol(bits)}"
            case "o":
                return f"0{bits:o}" if bits else "0"
        return format(bits, {"x": "#x", "u": "d", "t": "b", "z": f"#0{2 + 2 * len(data)}x"}[self.format])

    def _struct(self, value: Value) -> str:
        value.fetch()  # in one piece, rather than a member at a time
        members = []
        for name, child in value.children():
            label = name or f"<{child.type.name}>"
            members.append(f"{label} = {self.text(child)}")
        return "{" + (", ".join(members) or "<No data fields>") + "}"

    def _array(self, value: Value) -> str:
        element = value.type.target
        data = value.data
        if not value.type.count or not element.size:
            return str(value.address or "{}")
        if element.kind is Kind.CHARACTER and element.signed and self.format in ("", "s"):
            used = data.rstrip(b"\0")
            text = quoted(used[: self.elements], '"')
            return f"{text}..." if len(used) > self.elements else text

        starts = range(0, element.size * value.type.count, element.size)
        parts: list[str] = []
        shown = 0
        for contents, equal in itertools.groupby(data[start : start + element.size] for start in starts):
            if shown >= self.elements:
                return "{" + ", ".join(parts) + "...}"
            text = self.text(Value(element, contents, memory=value.memory))
            count = sum(1 for _ in equal)
            if count > _REPEATS:
                parts.append(f"{text} <repeats {count} times>")
            else:
                parts.extend(itertools.repeat(text, count))
            shown += min(count, _REPEATS)
        return "{" + ", ".join(parts) + "}"
