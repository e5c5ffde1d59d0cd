"""A host TensorDescriptor, as the descriptor that gfx1250's tensor loads and stores read."""

from collections.abc import Mapping, Sequence
from typing import Any

# The first bit of each field, over the four register groups laid end to end, innermost axis first.
_COUNT = 0
_ADDRESS = 64
_TYPE = 126
_ELEMENT = 144
_PADS = 148
_PAD_INTERVAL = 150
_PAD_AMOUNT = 153
_SIZES = (176, 208, 384, 416, 560)
_TILES = (240, 256, 272, 496, 592)
_STRIDES = (288, 336, 448, 512)  # the innermost axis has none


def _share(block: Sequence[int], waves: int) -> list[int]:
    """One wave's part of a block. Triton divides the outermost axes first."""
    parts = []
    for length in block:
        ways = min(waves, 1 << length.bit_length() - 1)
        parts.append(-(-length // ways))
        waves //= ways
    return parts


def encode(descriptor: Any, address: int, layout: Mapping[str, Any], waves: int) -> int:
    """`layout` is what the compiler recorded about the block in LDS."""
    bits = layout["elem_bits"]
    fields = {_COUNT: 1, _ADDRESS: address, _TYPE: 2, _ELEMENT: (bits // 8).bit_length() - 1}
    for elements in layout.get("interval_padding_pairs", ()):
        interval, amount = (count * bits // 32 for count in elements)
        if interval and amount:
            fields |= {_PADS: 1, _PAD_INTERVAL: interval.bit_length() - 2, _PAD_AMOUNT: amount - 1}
    axes = descriptor.shape, _share(layout["block_size"], waves), descriptor.strides[:-1]
    for places, values in zip((_SIZES, _TILES, _STRIDES), axes, strict=True):
        fields.update(zip(places, reversed(values), strict=False))
    return sum(int(value) << place for place, value in fields.items())
