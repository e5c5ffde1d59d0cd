"""Metadata notes: MessagePack since code object v3, YAML before.

A library can describe thousands of kernels, so a note is first decoded only as far as each kernel's raw
bytes. A kernel's fields are decoded when it is asked for, and one at a time if that fails, to save the sound
ones.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from wavetank.objects import metadata_v2
from wavetank.objects.elf import Defects, Note

NOTE = ("AMDGPU", 32)
NOTE_V2 = ("AMD", 10)
# msgspec raises these for malformed input.
MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, MemoryError)

Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]
Dimensions = tuple[Count, Count, Count]
Decoded = TypeVar("Decoded")


class Argument(
    msgspec.Struct, frozen=True, gc=False, rename=lambda name: ".value_kind" if name == "kind" else f".{name}"
):
    """One slot of the kernarg block."""

    offset: Count
    size: Count
    kind: str  # such as by_value, global_buffer, dynamic_shared_pointer or hidden_block_count_x
    name: str | None = None
    type_name: str | None = None
    address_space: str | None = None
    access: str | None = None
    actual_access: str | None = None
    pointee_align: Count | None = None
    is_const: bool = False
    is_restrict: bool = False
    is_volatile: bool = False

    @property
    def hidden(self) -> bool:
        """Filled in by the runtime rather than passed by the caller."""
        return self.kind.startswith("hidden_")


class KernelMetadata(msgspec.Struct, frozen=True, gc=False, rename=lambda name: f".{name}"):
    """Named as in the note. What the note leaves out is None, even where the specification requires it."""

    name: str | None = None
    symbol: str | None = None
    args: tuple[Argument, ...] = ()
    kind: str = "normal"  # or init or fini
    language: str | None = None
    kernarg_segment_size: Count | None = None
    kernarg_segment_align: Count | None = None
    group_segment_fixed_size: Count | None = None
    private_segment_fixed_size: Count | None = None
    wavefront_size: Count | None = None
    sgpr_count: Count | None = None
    vgpr_count: Count | None = None
    agpr_count: Count | None = None
    sgpr_spill_count: Count | None = None
    vgpr_spill_count: Count | None = None
    max_flat_workgroup_size: Count | None = None
    reqd_workgroup_size: Dimensions | None = None
    cluster_dims: Dimensions | None = None
    uses_dynamic_stack: bool | None = None
    uniform_work_group_size: bool | None = None
    workgroup_processor_mode: bool | None = None


class Format(NamedTuple):
    """A printf call: the sizes of its arguments in the printf buffer, and its format string."""

    sizes: tuple[int, ...]
    text: str  # as stored: LLVM writes control characters and colons as C escapes


class _Document(msgspec.Struct, rename=lambda name: f"amdhsa.{name}"):
    kernels: list[msgspec.Raw] = []
    version: tuple[int, ...] | None = None
    target: str | None = None
    printf: list[str] = []


class _Names(msgspec.Struct, gc=False, rename=lambda name: f".{name}"):
    name: str = ""
    symbol: str = ""


_document = msgspec.msgpack.Decoder(_Document, strict=False)
_names = msgspec.msgpack.Decoder(_Names)
_kernel = msgspec.msgpack.Decoder(KernelMetadata, strict=False)
_fields = msgspec.msgpack.Decoder(dict[str, msgspec.Raw])


class Metadata:
    """All of an object's metadata notes, merged. A kernel's entry is decoded when it is asked for."""

    def __init__(self, notes: Iterable[Note], defects: Defects) -> None:
        self._defects = defects
        self.notes = [note for note in notes if (note.owner, note.type) in (NOTE, NOTE_V2)]
        self._documents: list[_Document] = []
        for note in self.notes:
            try:
                data = note.data if (note.owner, note.type) == NOTE else metadata_v2.converted(note.data)
                self._documents.append(self._first_document(data))
            except MALFORMED as error:
                defects.add("metadata", f"the metadata note at offset {note.offset:#x} is malformed: {error}")
        self.version = next((document.version for document in self._documents if document.version), None)
        self.target = next((document.target for document in self._documents if document.target), None)

    def _first_document(self, data: bytes | memoryview) -> _Document:
        try:
            return _document.decode(data)
        except msgspec.DecodeError as error:
            # Some writers count the note's padding in its size. msgspec tells of the end only in its message.
            end = re.search(r"trailing characters \(byte (\d+)\)", str(error))
            if end is None:
                raise
            length = int(end[1])
            if any(data[length:]):
                self._defects.add("metadata", "a metadata note has stray bytes after its end")
            return _document.decode(data[:length])

    @cached_property
    def printf(self) -> dict[int, Format]:
        """By the id that a kernel writes to its printf buffer."""
        formats = {}
        for entry in (entry for document in self._documents for entry in document.printf):
            try:
                number, count, rest = entry.split(":", 2)
                *sizes, text = rest.split(":", int(count))
                # HIP's buffered printf gives every format the id 0, and goes by a hash before the text.
                if hashed := re.fullmatch(r"0:0:([0-9a-f]+),(.*)", entry, re.DOTALL):
                    formats[int(hashed[1], 16)] = Format((), hashed[2])
                else:
                    formats[int(number)] = Format(tuple(map(int, sizes)), text)
            except (ValueError, OverflowError):
                self._defects.add("metadata", f"the printf entry {entry!r} is malformed")
        return formats

    @property
    def names(self) -> dict[str, str]:
        """Each described kernel's name, by its descriptor's symbol."""
        return {symbol: name for symbol, (name, _) in self._index.items()}

    def kernel(self, symbol: str) -> KernelMetadata | None:
        """The entry for a descriptor's symbol. Malformed fields are left out, unless arguments are."""
        if symbol not in self._index:
            return None
        name, raw = self._index[symbol]
        try:
            return _kernel.decode(raw)
        except MALFORMED:
            return self._salvaged(name, raw)

    def _salvaged(self, name: str, raw: msgspec.Raw) -> KernelMetadata | None:
        def attempt(decoder: msgspec.msgpack.Decoder[Decoded], value: object) -> Decoded | None:
            try:
                return decoder.decode(msgspec.msgpack.encode(value))
            except MALFORMED as error:
                self._defects.add("metadata", f"the metadata of {name} is malformed: {error}", name)
                return None

        fields = attempt(_fields, raw) or {}
        sound = {key: value for key, value in fields.items() if attempt(_kernel, {key: value})}
        lost_arguments = ".args" in fields and ".args" not in sound
        return attempt(_kernel, sound) if sound and not lost_arguments else None

    @cached_property
    def _index(self) -> dict[str, tuple[str, msgspec.Raw]]:
        """Each kernel's name and undecoded entry, by its descriptor's symbol."""
        index: dict[str, tuple[str, msgspec.Raw]] = {}
        for raw in (raw for document in self._documents for raw in document.kernels):
            try:
                names = _names.decode(raw)
            except MALFORMED as error:
                self._defects.add("metadata", f"a kernel's metadata is malformed: {error}")
                continue
            symbol = names.symbol or f"{names.name}.kd"
            if symbol in index:
                self._defects.add("metadata", f"the metadata describes {symbol} twice", names.name)
            index.setdefault(symbol, (names.name or symbol.removesuffix(".kd"), raw))
        return index
