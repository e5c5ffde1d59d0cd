"""HIP is given an image's address without its size, and must find its end."""

from types import SimpleNamespace

import pytest
from support.containers import bundle, compressed, offload_binary

from wavetank.runtime.hip.calls.images import read_image
from wavetank.runtime.probes import Probe

START = 0x1000
BUNDLE = bundle({"gfx942": b"first", "gfx1100": b"second"})


def read(image, following=b"\xff" * 64):
    memory = bytes(START) + image + following
    process = SimpleNamespace(read=lambda address, size: memory[address : address + size])
    sites = SimpleNamespace(region=lambda address: SimpleNamespace(end=len(memory)))
    return read_image(SimpleNamespace(process=process, session=SimpleNamespace(sites=sites)), START)


@pytest.mark.parametrize(
    "image",
    [BUNDLE, compressed(BUNDLE, 2), compressed(BUNDLE, 3), offload_binary(b"code")],
    ids=["bundle", "compressed v2", "compressed v3", "offload binary"],
)
def test_an_image_ends_where_its_headers_say(image):
    assert read(image) == image


def test_a_first_version_bundle_is_read_to_the_end_of_its_memory():
    image = compressed(BUNDLE, 1)
    assert read(image, b"more") == image + b"more"


def test_an_unknown_version_is_refused():
    with pytest.raises(Probe):
        read(b"CCOB\x09\x00\x01\x00")
