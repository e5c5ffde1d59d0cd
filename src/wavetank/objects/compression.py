"""Decompression that stops at a stated size."""

import zlib
from typing import NamedTuple

from wavetank.findings import InputError
from wavetank.objects import limits

ZLIB = 0
ZSTD = 1
STEP = 256  # zstd expands this much input to 8 MiB at most, which bounds any overshoot


class Expanded(NamedTuple):
    data: bytearray
    consumed: int


def expand(method: int, data: memoryview, size: int, *, prefix: int | None = None) -> Expanded:
    """The `size` bytes that the stream at the start of `data` holds, or at least the first `prefix`."""
    import zstandard

    if method not in (ZLIB, ZSTD):
        raise InputError(f"unknown compression method {method}")
    limit = min(limits.decompressed(len(data)), limits.DECOMPRESSED)
    if size > limit:
        raise InputError(f"{len(data):,} compressed bytes claim to hold {size:,}; the limit is {limit:,}")
    stream = zlib.decompressobj() if method == ZLIB else zstandard.ZstdDecompressor().decompressobj()
    output = bytearray()
    position = 0
    try:
        while not stream.eof and position < len(data) and len(output) <= size:
            if prefix is not None and len(output) >= prefix:
                return Expanded(output, position)
            chunk = data[position : position + STEP]
            output += stream.decompress(chunk)
            position += len(chunk)
    except (zlib.error, zstandard.ZstdError) as error:
        raise InputError(f"the compressed data is damaged ({error})") from None
    except MemoryError:
        raise InputError(f"not enough memory to decompress {size:,} bytes") from None
    if len(output) != size or not stream.eof:
        raise InputError(f"the compressed data does not hold the {size:,} bytes that its header states")
    return Expanded(output, position - len(stream.unused_data))
