"""One AMDGPU code object. Each part is read when it is first wanted."""

from bisect import bisect_right
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

from wavetank.findings import Error, InputError, Source, UnsupportedError
from wavetank.isa.targets import Target
from wavetank.objects import identity, image, limits
from wavetank.objects.elf import Defect, Elf
from wavetank.objects.image import Image
from wavetank.objects.kernel_index import Kernels
from wavetank.objects.layout import Layout, Segment
from wavetank.objects.metadata import Metadata
from wavetank.objects.symbols import Relocation, Symbol, Tables

if TYPE_CHECKING:
    from wavetank.objects.debug import DebugInfo, Frame

_PAST_ALL = 1 << 65  # any address plus any size


class CodeObject:
    """Addresses are the file's own, before any load address is added. `elf` has the raw headers."""

    def __init__(self, data: bytes, name: str = "") -> None:
        self.data = data
        self.name = name
        self.elf = Elf(data)
        self.version = identity.version(self.elf.header)

    def __repr__(self) -> str:
        return f"<CodeObject {self.name} of {len(self.data)} bytes>"

    @cached_property
    def target(self) -> Target:
        if found := identity.identify(self.elf):
            return found
        mach = identity.mach(self.elf.header)
        if found := identity.from_id(self.metadata.target or ""):
            self.elf.defects.add(
                "header", f"e_flags has the unknown machine {mach:#x}; metadata says {found}"
            )
            return found
        if not mach:
            raise InputError("the code object names no target: the machine number in its e_flags is 0")
        raise UnsupportedError(f"the code object is for an unknown target: machine {mach:#x} in its e_flags")

    @cached_property
    def metadata(self) -> Metadata:
        return Metadata(self.elf.notes, self.elf.defects)

    @cached_property
    def kernels(self) -> Kernels:
        return Kernels(self)

    @cached_property
    def defects(self) -> tuple[Defect, ...]:
        """All damage outside the debug information. Asking reads the whole object."""
        defects = self.elf.defects
        if self.version not in identity.VERSIONS:
            defects.add("header", f"the ELF ABI version {self.elf.header.abi_version} is unknown")
        # Each part adds its own defects as it is read.
        _ = self.elf.program_headers, self.code_ranges, self.metadata.printf
        with suppress(Error):  # an unknown target is for `target` to report
            _ = self.target, [*self.kernels.values()]
        present = {symbol.name for symbol in self.symbols if symbol.defined}
        for symbol, name in self.metadata.names.items():
            if symbol not in present:
                defects.add("metadata", f"the metadata describes {name}, but no symbol {symbol} exists", name)
        end = self.segments[-1].end if self.segments else 0
        if problem := next(filter(None, (image.fault(entry, end) for entry in self.relocations)), None):
            defects.add("relocation", problem)
        return tuple(defects)

    @property
    def segments(self) -> list[Segment]:
        return self._layout.segments

    @cached_property
    def code_ranges(self) -> list[range]:
        """The addresses of executable bytes, in order."""
        return self._layout.code_ranges()

    @cached_property
    def _code_starts(self) -> list[int]:
        return [span.start for span in self.code_ranges]

    def code_range_at(self, address: int) -> range | None:
        """The executable bytes around an address. None if it is not code."""
        index = bisect_right(self._code_starts, address) - 1
        return self.code_ranges[index] if index >= 0 and address < self.code_ranges[index].stop else None

    @property
    def symbols(self) -> list[Symbol]:
        return self._tables.symbols

    @property
    def relocations(self) -> list[Relocation]:
        return self._tables.loaded_relocations

    @cached_property
    def variables(self) -> dict[str, Symbol]:
        """Device globals by mangled name. A global symbol wins over a local one of the same name."""
        descriptors = self.metadata.names
        return {
            symbol.name: symbol
            for symbol in sorted(self.symbols, key=lambda symbol: symbol.binding != "local")
            if symbol.kind == "object" and symbol.defined and not symbol.absolute
            if not symbol.name.endswith(".kd") and symbol.name not in descriptors
        }

    @cached_property
    def functions(self) -> list[Symbol]:
        """Kernels' code and other functions, by address. One with no stated size runs up to the next."""
        found = {s.address: s for s in self.symbols if s.kind == "function" and s.defined and not s.absolute}
        for entry, symbol in self.kernels.entries():
            if entry not in found:
                found[entry] = symbol
            elif found[entry].name != symbol.name:  # the kernel's name wins
                found[entry] = symbol._replace(size=found[entry].size)
        functions = []
        for start, following in pairwise([*sorted(found), _PAST_ALL]):
            if span := self.code_range_at(start):
                size = found[start].size or following - start
                room = span.stop - start
                functions.append(found[start]._replace(size=min(size, room)))
        return functions

    def function_at(self, address: int) -> Symbol | None:
        index = bisect_right(self.functions, address, key=lambda function: function.address) - 1
        if index >= 0 and address < self.functions[index].address + self.functions[index].size:
            return self.functions[index]
        return None

    def read(self, address: int, size: int) -> bytes:
        """Bytes as the file has them, with no relocations applied. Fewer if their segment ends first."""
        segment = self._layout.segment_at(address)
        if segment is None or size <= 0:
            return b""
        data = bytes(self._layout.stored(address, size))
        if address + len(data) < segment.address + min(segment.file_size, segment.size):
            return data  # all that was asked for, or the file is cut short
        return data.ljust(min(size, segment.end - address, limits.IMAGE), b"\0")

    def file_offset(self, address: int) -> int | None:
        """Where in `data` the byte at an address is stored."""
        segment = self._layout.segment_at(address)
        stored = segment and self._layout.stored(address, 1)
        return segment.offset + address - segment.address if segment and stored else None

    def image(self, base: int, externals: Mapping[str, int] | None = None) -> Image:
        """A fresh copy as loaded at `base`. `externals` gives addresses to undefined symbols."""
        return image.load(self._layout, self.relocations, base, externals or {})

    def source(self, address: int) -> Source | None:
        """The line that an instruction came from: the innermost, if it was inlined."""
        return self.debug.source(address) if self.debug else None

    def user_source(self, address: int) -> Source | None:
        """The line to blame: a call of `atomicAdd`, say, and not the header that defines it."""
        source = self.source(address)
        if source is None or not source.is_system:
            return source
        callers = (frame.source for frame in self.frames(address))
        return next((each for each in callers if not each.is_system), source)

    def frames(self, address: int) -> "list[Frame]":
        """That line, then each call that it was inlined into, outwards."""
        return self.debug.frames(address) if self.debug else []

    @cached_property
    def debug(self) -> "DebugInfo | None":
        if not any(section.name == ".debug_line" for section in self.elf.sections):
            return None
        from wavetank.objects.debug import DebugInfo  # pyelftools is slow to import

        return DebugInfo(self.elf, self._tables)

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.elf)

    @cached_property
    def _tables(self) -> Tables:
        return Tables(self.elf, self._layout)
