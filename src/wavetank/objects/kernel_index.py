"""Finds a code object's kernels among its symbols, and pairs each with its descriptor and metadata."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Protocol

from wavetank.isa.targets import Target
from wavetank.objects import descriptor, image, names
from wavetank.objects.descriptor import Descriptor
from wavetank.objects.elf import Elf
from wavetank.objects.kernel import Kernel
from wavetank.objects.metadata import Metadata
from wavetank.objects.symbols import Relocation, Symbol


class Contents(Protocol):
    """What the index needs of its `CodeObject`."""

    @property
    def elf(self) -> Elf: ...
    @property
    def target(self) -> Target: ...
    @property
    def metadata(self) -> Metadata: ...
    @property
    def symbols(self) -> list[Symbol]: ...
    @property
    def relocations(self) -> list[Relocation]: ...
    def read(self, address: int, size: int) -> bytes: ...


class Kernels(Mapping[str, Kernel]):
    """By mangled name, in address order. A kernel whose descriptor is unreadable is a defect instead."""

    def __init__(self, code: Contents) -> None:
        self._code = code
        self._made: dict[str, Kernel] = {}
        self._descriptors: dict[str, tuple[Symbol, bytes]] = {}
        described = code.metadata.names
        for symbol in sorted(code.symbols, key=lambda symbol: symbol.address):
            is_descriptor = symbol.kind == "kernel" or symbol.name.endswith(".kd") or symbol.name in described
            if is_descriptor and symbol.defined:
                self._add(symbol)

    def _add(self, symbol: Symbol) -> None:
        defects = self._code.elf.defects
        name = symbol.name.removesuffix(".kd")
        size = descriptor.SIZE_V2 if symbol.kind == "kernel" else descriptor.SIZE
        data = self._code.read(symbol.address, size)
        if symbol.kind == "function" and name == symbol.name:
            defects.add("metadata", f"the .symbol of {name} is its code, not its descriptor", name)
        elif len(data) < size:
            message = f"only {len(data)} of the {size} bytes of {name}'s descriptor are in the file"
            defects.add("descriptor", message, name)
        else:
            self._descriptors[name] = symbol, data

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._made:
            symbol, data = self._descriptors[name]
            entry, size = self._extent(name)
            metadata = self._code.metadata.kernel(symbol.name) or self._code.metadata.kernel(name)
            fields = Descriptor(data, self._code.target)
            self._made[name] = Kernel(name, fields, symbol.address, entry, size or None, metadata)
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._descriptors

    def __iter__(self) -> Iterator[str]:
        return iter(self._descriptors)

    def __len__(self) -> int:
        return len(self._descriptors)

    def resolve(self, name: str) -> Kernel:
        """The kernel that a user means by `name`."""
        return self[names.resolve(self._aliases.get(name, name), self)]

    def matching(self, name: str) -> list[str]:
        """The names of all the kernels that a user could mean by `name`."""
        return names.matching(self._aliases.get(name, name), self)

    def entries(self) -> Iterator[tuple[int, Symbol]]:
        """Each kernel's entry, with a function symbol for it: small compilers often emit none."""
        for name, (symbol, _) in self._descriptors.items():
            entry, size = self._extent(name)
            function = self._functions.get(name, symbol)
            yield entry, function._replace(name=name, address=entry, size=size, kind="function")

    @cached_property
    def _aliases(self) -> dict[str, str]:
        """HIP looks a kernel up by its name in the metadata, which need not match its symbol."""
        pairs = self._code.metadata.names.items()
        return {name: symbol.removesuffix(".kd") for symbol, name in pairs if name not in self}

    @cached_property
    def _functions(self) -> dict[str, Symbol]:
        return {symbol.name: symbol for symbol in self._code.symbols if symbol.kind == "function"}

    @cached_property
    def _linked_later(self) -> dict[int, Relocation]:
        return {entry.address: entry for entry in self._code.relocations if entry.type == image.R_REL64}

    def _extent(self, name: str) -> tuple[int, int]:
        """A kernel's entry, and the size of its code from there, or 0 if no symbol says."""
        symbol, data = self._descriptors[name]
        offset = descriptor.ENTRY_OFFSET.read(int.from_bytes(data, "little"))
        place = symbol.address + descriptor.ENTRY_OFFSET.bit // 8
        relocation = self._linked_later.get(place)
        if relocation and relocation.symbol:  # in an unlinked object, the offset is not filled in yet
            addend = offset if relocation.addend is None else relocation.addend
            offset = relocation.symbol.address + addend - place
        entry = symbol.address + offset
        code = symbol if symbol.kind == "kernel" else self._functions.get(name)
        if code and code.address <= entry < code.address + code.size:
            return entry, code.address + code.size - entry
        return entry, 0
