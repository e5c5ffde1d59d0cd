"""Damaged files end in findings or a clear error. tools/fuzz_check.py runs many more, and times them."""

import random
import struct

import pytest
from support.build import assemble_kernel
from support.containers import bundle, compressed
from support.damage import damage
from support.damaged_checks import check_everything, samples

import wavetank
from wavetank.objects import CodeObject

pytestmark = pytest.mark.filterwarnings("ignore:not checked")


def test_damaged_files():
    files = samples()
    assert [check_everything(data) for data in files] == [[]] * len(files)
    results = [check_everything(damage(files[seed % len(files)], random.Random(seed))) for seed in range(300)]
    families = {finding.rule.split("-")[0] for found in results for finding in found or ()}
    assert families >= {"elf", "metadata"}


@pytest.mark.parametrize("sample", range(7))
def test_damaged_instructions_and_descriptors(sample):
    data, rng = samples()[sample], random.Random(sample)
    code = CodeObject(data)
    kernel = code.kernels["sum"]
    places = [
        *range(kernel.entry, kernel.entry + kernel.size),
        *range(kernel.descriptor_address, kernel.descriptor_address + 64),
    ]
    caught = 0
    for _ in range(25):
        changed = bytearray(data)
        for address in rng.sample(places, 4):
            changed[code.file_offset(address)] = rng.randrange(256)
        caught += bool(check_everything(bytes(changed)))
    assert caught > 5


def test_bombs_and_absurd_counts_are_refused():
    small = bundle({"gfx942": assemble_kernel("", "gfx942")})
    with pytest.raises(wavetank.InputError, match="the limit"):
        wavetank.check(compressed(small, size=1 << 40))
    (refused,) = wavetank.check(small[:24] + struct.pack("<Q", 1 << 60) + small[32:]).unanalysed
    assert "the limit" in refused.reason
