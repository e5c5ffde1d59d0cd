"""The executable bytes of a code object, and where its functions end.

The graph decodes from stretches: the bytes of a code section, and the next address at which a function may
end. Decoding mostly goes forwards, so the last stretch is kept.
"""

from bisect import bisect_right
from contextlib import suppress
from functools import cached_property

from wavetank.findings import InputError
from wavetank.isa.decoder import Decoder
from wavetank.isa.instruction import Instruction
from wavetank.objects import CodeObject

_LOAD_ADDRESS = 1 << 40  # any will do; it tells relocated addresses from plain numbers
_MAX_SKIPPED = 256  # bytes of unreachable code that are searched for the instruction around a target


class Text:
    def __init__(self, code: CodeObject, decoder: Decoder) -> None:
        self.code = code
        self.decoder = decoder
        self._bytes: dict[int, bytes] = {}
        self.kernel_entries = {entry for entry, _ in code.kernels.entries()}
        functions = [symbol for symbol in code.symbols if symbol.kind == "function" and symbol.defined]
        self._function_starts = {symbol.address for symbol in functions}
        self._function_ends = {symbol.address + symbol.size for symbol in functions if symbol.size}
        self._limits = sorted(
            self._function_ends | self.kernel_entries | {span.stop for span in code.code_ranges}
        )
        self._limit_set = set(self._limits)
        self._recent = 0, (b"", 0, 0)  # the last address whose stretch was looked up, and that stretch

    def holds(self, address: int) -> bool:
        return self.code.code_range_at(address) is not None

    def stretch(self, address: int) -> tuple[bytes, int, int]:
        """The bytes around an address that `holds`, their first address, and the next function end."""
        first, stretch = self._recent
        _, _, limit = stretch
        if first <= address < limit:
            return stretch
        span = self.code.code_range_at(address)
        assert span is not None
        if span.start not in self._bytes:
            self._bytes[span.start] = self._as_loaded(span)
        stretch = self._bytes[span.start], span.start, self._limits[bisect_right(self._limits, address)]
        self._recent = address, stretch
        return stretch

    def _as_loaded(self, span: range) -> bytes:
        """With any relocations applied."""
        if any(relocation.address in span for relocation in self.code.relocations) and self._image:
            return bytes(self._image[span.start : span.stop])
        return self.code.read(span.start, len(span))

    def instruction(self, address: int) -> Instruction | None:
        if not self.holds(address):
            return None
        data, origin, _ = self.stretch(address)
        return self.decoder.decode(data, address - origin)

    def is_function_end(self, address: int) -> bool:
        return address in self._function_ends

    def ends_at(self, address: int) -> bool:
        """Whether to get here is to leave one's function. A size that cuts code short is ignored."""
        first, (_, _, limit) = self._recent
        if first < address < limit:
            return False
        if address not in self._limit_set:
            return not self.holds(address)
        if address in self.kernel_entries or address in self._function_starts:
            return True
        instruction = self.instruction(address)
        if instruction is None or instruction.opcode.traits & {"nop", "illegal"}:
            return True
        return not any(self.code.read(address, 4))  # linkers pad with zeros, which decode

    def straddles(self, address: int, target: int) -> bool:
        """Whether decoding on from `address` gives an instruction with `target` in its middle."""
        if target - address > _MAX_SKIPPED or target in self._function_starts:
            return False
        while address < target and (instruction := self.instruction(address)):
            address += instruction.size
        return address > target

    def stored_address(self, address: int) -> int | None:
        """The address that the loader puts at `address`, such as a slot of the global offset table."""
        image = self._image
        if image is None or address < 0 or any(address in span for span in self._variables):
            return None
        value = int.from_bytes(image[address : address + 8], "little") - _LOAD_ADDRESS
        return value if 0 <= value < len(image) else None

    @cached_property
    def _variables(self) -> list[range]:
        """What the program itself may overwrite."""
        spans = [s for s in self.code.elf.sections if s.name in (".data", ".bss")]
        return [range(section.address, section.address + section.size) for section in spans]

    @cached_property
    def _image(self) -> bytearray | None:
        with suppress(InputError):  # the loader's rules report it
            return self.code.image(_LOAD_ADDRESS).data
        return None
