"""The formats that code objects travel in: bundles, offload binaries, host binaries and archives."""

import re
import struct
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

from wavetank.findings import InputError
from wavetank.objects import elf, identity, limits
from wavetank.objects.compression import expand
from wavetank.objects.elf import Elf
from wavetank.objects.entry import Entry, damaged, is_bitcode
from wavetank.rounding import round_up

BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED = b"CCOB"
OFFLOAD = b"\x10\xff\x10\xad"
ARCHIVE, THIN_ARCHIVE = b"!<arch>\n", b"!<thin>\n"
WINDOWS = b"MZ"

COUNT = struct.Struct("<Q")
BUNDLE_ENTRY = struct.Struct("<QQQ")  # offset, size, length of the id
COMPRESSED_START = struct.Struct("<4xHH")  # version, method
COMPRESSED_HEADERS = {1: struct.Struct("<8xI8x"), 2: struct.Struct("<8xII8x"), 3: struct.Struct("<8xQQ8x")}
OFFLOAD_HEADER = struct.Struct("<4xIQQQ")  # version, size, where the entries are, their size or count
OFFLOAD_ENTRY = struct.Struct("<8xQQQQ")  # where its strings are, their count, where its image is, its size
MEMBER = struct.Struct("16s32x10s2s")
GPU_SECTIONS = (".hip_fatbin", ".llvm.offloading")
GPU_TRIPLE = re.compile(rb"amdgcn-")  # bitcode has its triple as plain text, in its string table
WINDOW = 1 << 18

Found = Generator[Entry, None, int]  # returns how many bytes the container took


class Search:
    """One walk through a file."""

    def __init__(self, size: int) -> None:
        self._limit = limits.decompressed(size)
        self._claimed = 0  # by all the compressed bundles so far, since many small bombs make a large one
        self.bitcode: list[str] = []  # where there is GPU code that is not yet machine code

    def file(self, data: memoryview, name: str = "", depth: int = 0) -> Iterator[Entry]:
        """A whole file or archive member. What is in no format that we know yields nothing."""
        start = bytes(data[: len(BUNDLE)])
        if depth > limits.NESTING:
            yield damaged(name, InputError(f"containers are nested more than {limits.NESTING} deep"))
        elif start.startswith((ARCHIVE, THIN_ARCHIVE)):
            yield from _guarded(name, self._archive(data, name, depth))
        elif start.startswith((BUNDLE, COMPRESSED, OFFLOAD)):
            yield from self._scan(data, 0, len(data), name, depth, expected=True)
        elif elf.is_amdgpu(data):
            yield from _guarded(name, self._code(data, name))
        elif start.startswith(elf.IDENT):
            yield from _guarded(name, self._host(data, name, depth))
        elif start.startswith((elf.MAGIC, WINDOWS)):
            yield from self._scan(data, 0, len(data), name, depth, expected=False)
        elif is_bitcode(data) and GPU_TRIPLE.search(data):
            self.bitcode.append(name)

    def _code(self, data: memoryview, name: str) -> Iterator[Entry]:
        yield Entry(name, identity.identify(Elf(data)), lambda: data)

    def _host(self, data: memoryview, name: str, depth: int) -> Iterator[Entry]:
        host = Elf(data)
        if not host.sections or any(host.defects):
            yield from self._scan(data, 0, len(data), name, depth, expected=False)
            if defect := next(iter(host.defects), None):
                raise InputError(f"the host binary is damaged, so GPU code may be missing: {defect.message}")
            return
        # GCC, and programs that embed their kernels as arrays, put code objects among ordinary data.
        for section in host.disjoint("section", host.sections):
            expected = section.name in GPU_SECTIONS
            if section.name.startswith(BUNDLE.decode()) and is_bitcode(host.contents(section)):
                self.bitcode.append(name)
            elif expected or not (section.flags & elf.SHF_EXECINSTR or section.name.startswith(".debug")):
                yield from self._scan(
                    data, section.offset, section.offset + section.size, name, depth, expected
                )

    def _scan(
        self, data: memoryview, position: int, end: int, name: str, depth: int, expected: bool
    ) -> Iterator[Entry]:
        """Steps from container to container. Unless they are `expected`, a magic number may be chance."""
        readers: dict[bytes, Callable[[memoryview, str, int], Found]] = {
            BUNDLE: self._bundle,
            COMPRESSED: self._compressed,
            OFFLOAD: self._offload,
            elf.IDENT: self._embedded,
        }
        data, failures = data[:end], 0
        while position < end:
            # Windows keep the search from reading through the containers that it is about to step over.
            base = position
            window = bytes(data[base : base + WINDOW + len(BUNDLE)])
            for start, magic in sorted(_occurrences(window, readers)):
                start += base
                if start >= position:
                    place = name if (start, expected) == (0, True) else _join(name, f"{start:#x}")
                    try:
                        position = start + max((yield from readers[magic](data[start:], place, depth + 1)), 1)
                    except InputError as error:
                        failures += 1
                        if expected:
                            yield damaged(place, error)
                        if failures > limits.FALSE_STARTS:
                            yield damaged(
                                name, InputError(f"more than {limits.FALSE_STARTS} damaged containers")
                            )
                            return
            position = max(position, base + WINDOW)

    def _embedded(self, data: memoryview, name: str, depth: int) -> Found:
        if not elf.is_amdgpu(data):
            return 0
        file = Elf(data)
        extent = file.extent
        if file.header.size != elf.HEADER.size or extent == elf.HEADER.size:
            raise InputError("an ELF header with nothing behind it")
        yield from self._code(data[:extent], name)
        return extent

    def _bundle(self, data: memoryview, name: str, depth: int) -> Found:
        items, extent = _bundle_items(data, len(data))
        bundle = object()
        for label, offset, size in items:
            part = data[offset : offset + size]
            if is_bitcode(part):
                self.bitcode.append(_join(name, label))
            else:
                yield Entry(
                    _join(name, label), identity.from_id(label), partial(_slice, data, offset, size), bundle
                )
        return extent

    def _compressed(self, data: memoryview, name: str, depth: int) -> Found:
        version, method = _unpack(COMPRESSED_START, data, 0, "compressed bundle")
        if version not in COMPRESSED_HEADERS:
            raise InputError(f"compressed bundle version {version} is unknown")
        header = COMPRESSED_HEADERS[version]
        *total, size = _unpack(header, data, 0, "compressed bundle")
        if self._claimed + size > self._limit:
            raise InputError(
                f"the compressed bundle claims {size:,} bytes; the limit for this file is {self._limit:,}"
            )
        self._claimed += size
        # Version 1 does not state its length, so only decompressing it finds the end.
        extent: int = total[0] if total else header.size + expand(method, data[header.size :], size).consumed
        if extent > len(data):
            raise InputError(f"the compressed bundle is cut short at {len(data):,} of {extent:,} bytes")
        contents = _Contents(method, data[header.size : extent], size)
        start = expand(method, contents.data, size, prefix=min(size, limits.BUNDLE_HEADER)).data
        if not start.startswith(BUNDLE):
            raise InputError("the compressed bundle does not hold a bundle")
        for label, offset, length in _bundle_items(memoryview(start), size)[0]:
            yield Entry(
                _join(name, label), identity.from_id(label), partial(contents.read, offset, length), contents
            )
        return extent

    def _offload(self, data: memoryview, name: str, depth: int) -> Found:
        version, size, offset, count = _unpack(OFFLOAD_HEADER, data, 0, "offload binary")
        if version not in (1, 2):
            raise InputError(f"offload binary version {version} is unknown")
        data = _slice(data, 0, size)
        end = OFFLOAD_HEADER.size
        for index in range(count if version > 1 else 1):
            *_, start, length = _unpack(
                OFFLOAD_ENTRY, data, offset + index * OFFLOAD_ENTRY.size, "offload binary"
            )
            if start < end:
                raise InputError("the parts of the offload binary overlap")
            end = start + length
            image = _slice(data, start, length)
            if is_bitcode(image):
                self.bitcode.append(name)
            else:
                yield from self.file(image, name, depth)
        return len(data)

    def _archive(self, data: memoryview, name: str, depth: int) -> Iterator[Entry]:
        if data[: len(THIN_ARCHIVE)] == THIN_ARCHIVE:
            raise InputError("a thin archive holds only the names of other files; give those instead")
        position, long_names = len(ARCHIVE), data[:0]
        while position + 1 < len(data):
            label, size, mark = _unpack(MEMBER, data, position, "archive")
            if mark != b"`\n" or not size.strip().isdigit():
                raise InputError(f"the archive member at {position:#x} has a damaged header")
            member = _slice(data, position + MEMBER.size, int(size))
            position = round_up(position + MEMBER.size + len(member), 2)
            label = label.rstrip()
            if label == b"//":
                long_names = member
                continue
            if label[:1] == b"/" and label[1:].isdigit():  # GNU keeps long names in a table
                label = bytes(long_names[int(label[1:]) :][: limits.NAME]).partition(b"\n")[0]
            elif label[:3] == b"#1/" and label[3:].isdigit():  # BSD puts them before the contents
                label, member = bytes(member[: int(label[3:])]), member[int(label[3:]) :]
            yield from self.file(member, _join(name, elf.text(label.rstrip(b"/\0"))), depth + 1)


class _Contents:
    """What a compressed bundle holds."""

    def __init__(self, method: int, data: memoryview, size: int) -> None:
        self.method, self.data, self.size = method, data, size

    def read(self, offset: int, size: int) -> memoryview:
        return _slice(_expanded(self), offset, size)


@lru_cache(maxsize=1)  # a bundle's entries are opened in turn, and a library's bundles would not all fit
def _expanded(contents: _Contents) -> memoryview:
    return memoryview(expand(contents.method, contents.data, contents.size).data)


def _bundle_items(header: memoryview, size: int) -> tuple[list[tuple[str, int, int]], int]:
    """The id, offset and size of each entry for an AMD GPU, and where the bundle ends."""
    header = header[: limits.BUNDLE_HEADER]
    (count,) = _unpack(COUNT, header, len(BUNDLE), "bundle")
    if not 0 < count <= limits.BUNDLE_ENTRIES:
        raise InputError(f"the bundle claims {count:,} entries; the limit is {limits.BUNDLE_ENTRIES:,}")
    position = len(BUNDLE) + COUNT.size
    items, extent = [], 0
    for _ in range(count):
        offset, length, label_size = _unpack(BUNDLE_ENTRY, header, position, "bundle")
        position += BUNDLE_ENTRY.size + label_size
        if position > len(header) or label_size > limits.NAME:
            raise InputError("the bundle's header is damaged or cut short")
        label = elf.text(header[position - label_size : position])
        if length and "amdgcn" in label and "spirv" not in label:
            items.append((label, offset, length))
        if offset + length <= size:
            extent = max(extent, offset + length)
    if sum(length for _, offset, length in items if offset + length <= size) > size:
        raise InputError("the bundle's entries overlap")
    return items, max(extent, position)


def _occurrences(data: bytes, magics: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    for magic in magics:
        position = -1
        while 0 <= (position := data.find(magic, position + 1)) < WINDOW:
            yield position, magic


def _guarded(name: str, entries: Iterator[Entry]) -> Iterator[Entry]:
    try:
        yield from entries
    except InputError as error:
        yield damaged(name, error)


def _join(outer: str, inner: str) -> str:
    return f"{outer}/{inner}" if outer else inner


def _slice(data: memoryview, offset: int, size: int) -> memoryview:
    if offset + size > len(data):
        raise InputError(f"the file is cut short: {max(len(data) - offset, 0):,} of {size:,} bytes are there")
    return data[offset : offset + size]


def _unpack(layout: struct.Struct, data: memoryview, offset: int, what: str) -> tuple[Any, ...]:
    if offset + layout.size > len(data):
        raise InputError(f"the {what}'s header is damaged or cut short")
    return layout.unpack_from(data, offset)
