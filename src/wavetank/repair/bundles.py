"""Puts repaired code objects back in the offload bundle that they came from."""

import struct
import zlib
from collections.abc import Mapping
from hashlib import md5
from typing import Any

from wavetank.objects import elf
from wavetank.objects.compression import expand
from wavetank.objects.containers import (
    BUNDLE,
    BUNDLE_ENTRY,
    COMPRESSED,
    COMPRESSED_HEADERS,
    COMPRESSED_START,
    COUNT,
    BundleEntry,
    bundle_count,
    bundle_entries,
    compressed_header,
)

_ALIGNMENT = 4096  # as HIP's compiler driver asks of the bundler
_ZLIB = 0
_DIGEST_SIZE = 8  # a compressed bundle's header ends with the first half of the contents' MD5 sum


def rebundled(data: bytes, repaired: Mapping[str, bytes]) -> bytes | None:
    """`repaired` has code objects by entry name. None unless the file is one bundle and nothing more."""
    if data.startswith(BUNDLE):
        return _plain(data, repaired)
    if not data.startswith(COMPRESSED):
        return None
    header = compressed_header(memoryview(data))
    body = memoryview(data)[header.header_size : header.total_size]
    found = expand(header.method, body, header.expanded_size)
    if any(data[header.header_size + found.consumed :]):
        return None
    bundle = _plain(bytes(found.data), repaired)
    if bundle is None:
        return None
    if header.method == _ZLIB:
        packed = zlib.compress(bundle)
    else:
        import zstandard

        packed = zstandard.compress(bundle)
    layout = COMPRESSED_HEADERS[header.version]
    if header.total_size is None:
        head = bytearray(layout.pack(len(bundle)))
    else:
        head = bytearray(layout.pack(layout.size + len(packed), len(bundle)))
    head[: COMPRESSED_START.size] = data[: COMPRESSED_START.size]  # the magic, the version and the method
    head[-_DIGEST_SIZE:] = md5(bundle, usedforsecurity=False).digest()[:_DIGEST_SIZE]
    return bytes(head) + packed


def _plain(data: bytes, repaired: Mapping[str, bytes]) -> bytes | None:
    """None if anything follows the bundle, or if two entries have one name."""

    def unpack(layout: struct.Struct, offset: int) -> tuple[Any, ...]:
        return layout.unpack_from(data, offset)

    count = bundle_count(unpack)
    header_size = end = 0
    items = []
    for entry, id_span in bundle_entries(unpack, count):
        label = data[id_span]
        stop = entry.offset + entry.size
        items.append((label, repaired.get(elf.text(label), data[entry.offset : stop])))
        header_size = id_span.stop
        end = max(end, stop, header_size)
    if any(data[end:]) or len({label for label, _ in items}) < count:
        return None
    head = bytearray(data[: len(BUNDLE) + COUNT.size])
    body = bytearray()
    for label, contents in items:
        body += bytes(-(header_size + len(body)) % _ALIGNMENT)
        entry = BundleEntry(offset=header_size + len(body), size=len(contents), id_size=len(label))
        head += BUNDLE_ENTRY.pack(*entry) + label
        body += contents
    return bytes(head + body)
