"""Puts repaired code objects back in the offload bundle that they came from."""

import zlib
from collections.abc import Mapping
from hashlib import md5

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
    version, method = COMPRESSED_START.unpack_from(data)
    header = COMPRESSED_HEADERS[version]
    *total, size = header.unpack_from(data)  # version 1 does not give its total size
    end = total[0] if total else len(data)
    found = expand(method, memoryview(data)[header.size : end], size)
    bundle = None if any(data[header.size + found.consumed :]) else _plain(bytes(found.data), repaired)
    if bundle is None:
        return None
    if method == _ZLIB:
        packed = zlib.compress(bundle)
    else:
        import zstandard

        packed = zstandard.compress(bundle)
    sizes = (header.size + len(packed), len(bundle)) if total else (len(bundle),)
    head = bytearray(header.pack(*sizes))
    head[: COMPRESSED_START.size] = data[: COMPRESSED_START.size]  # the magic, the version and the method
    head[-_DIGEST_SIZE:] = md5(bundle, usedforsecurity=False).digest()[:_DIGEST_SIZE]
    return bytes(head) + packed


def _plain(data: bytes, repaired: Mapping[str, bytes]) -> bytes | None:
    """None if anything follows the bundle, or if two entries have one name."""
    (count,) = COUNT.unpack_from(data, len(BUNDLE))
    position = len(BUNDLE) + COUNT.size
    end = 0
    items = []
    for _ in range(count):
        entry = BundleEntry(*BUNDLE_ENTRY.unpack_from(data, position))
        position += BUNDLE_ENTRY.size + entry.id_size
        label = data[position - entry.id_size : position]
        stop = entry.offset + entry.size
        items.append((label, repaired.get(elf.text(label), data[entry.offset : stop])))
        end = max(end, stop, position)
    if any(data[end:]) or len({label for label, _ in items}) < count:
        return None
    head = bytearray(data[: len(BUNDLE) + COUNT.size])
    body = bytearray()
    for label, contents in items:
        body += bytes(-(position + len(body)) % _ALIGNMENT)
        entry = BundleEntry(offset=position + len(body), size=len(contents), id_size=len(label))
        head += BUNDLE_ENTRY.pack(*entry) + label
        body += contents
    return bytes(head + body)
