"""The disk cache survives damage, sharing and being unwritable."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support.build import compile_text
from support.disk import file_size_limit
from support.tools import ROOT

from wavetank import cache


def test_damaged_entries_are_misses(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVETANK_CACHE", str(tmp_path))
    random = np.random.default_rng(0)
    cache.put(b"other", b"wrong")
    (other,) = tmp_path.rglob("*.entry")
    for damage in (
        lambda data: data[:-1],
        lambda data: b"",
        lambda data: random.bytes(len(data)),
        lambda _: other.read_bytes(),
    ):
        cache.put(b"key", b"value")
        assert cache.get(b"key") == b"value"
        (entry,) = set(tmp_path.rglob("*.entry")) - {other}
        entry.write_bytes(damage(entry.read_bytes()))
        assert cache.get(b"key") is None


def test_an_unusable_folder_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WAVETANK_CACHE", str(tmp_path / "file"))
    cache.put(b"key", b"value")
    assert cache.get(b"key") is None


@pytest.mark.parametrize("replace", [os.mkdir, os.mkfifo, lambda path: path.symlink_to("../precious")])
def test_something_else_in_place_of_an_entry_is_a_miss(tmp_path, monkeypatch, replace):
    monkeypatch.setenv("WAVETANK_CACHE", str(tmp_path))
    (tmp_path / "precious").write_text("kept")
    cache.put(b"key", b"value")
    (entry,) = tmp_path.rglob("*.entry")
    entry.unlink()
    replace(entry)
    assert cache.get(b"key") is None
    cache.put(b"key", b"value")
    assert cache.get(b"key") == (None if entry.is_dir() else b"value")
    assert (tmp_path / "precious").read_text() == "kept"


def test_an_entry_that_does_not_fit_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVETANK_CACHE", str(tmp_path))
    with file_size_limit(1000):
        cache.put(b"key", bytes(2000))
    assert cache.get(b"key") is None
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_it_stays_within_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVETANK_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "LIMIT", 256 * 200)
    for number in range(2000):
        cache.put(b"%d" % number, bytes(100))
    assert len(list(tmp_path.rglob("*.entry"))) <= 2 * 256
    assert cache.get(b"1999") == bytes(100)


def test_processes_share_an_empty_cache_and_then_a_damaged_one(tmp_path):
    (tmp_path / "k.hsaco").write_bytes(
        compile_text((ROOT / "examples/saxpy.cu").read_text(), ".cu", "gfx942")
    )
    command = [
        sys.executable,
        "-m",
        "wavetank",
        *["run", "k.hsaco", "--block", "64", "2.0", "f32[64]=2", "f32[64]=1", "64"],
    ]
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"WAVETANK_CACHE": str(tmp_path)},
        "stdout": subprocess.PIPE,
    }
    for count in (3, 1):
        for process in [subprocess.Popen(command, **options) for _ in range(count)]:
            assert b"min 5  max 5" in process.communicate()[0]
        for entry in tmp_path.rglob("*.entry"):
            entry.write_bytes(entry.read_bytes()[:-50] + bytes(50))


def test_keys_follow_the_source_but_not_an_editor_s_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "cache.py"))
    monkeypatch.setattr(cache, "_source_digest", cache._source_digest.__wrapped__)
    (tmp_path / "cache.py").write_text("one")
    key = cache.key_of()
    (tmp_path / ".#cache.py").symlink_to("nothing")
    assert cache.key_of() == key
    (tmp_path / "cache.py").write_text("two")
    assert cache.key_of() != key
