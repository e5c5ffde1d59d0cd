"""The disk cache. It is only ever a shortcut: a damaged, missing or unwritable entry is a miss."""

import contextlib
import functools
import hashlib
import os
import sys
from pathlib import Path

import platformdirs

from wavetank import files
from wavetank.findings import InputError

LIMIT = 1 << 30  # bytes; the entries used longest ago go first
_SHARDS = 256
_DIGEST = hashlib.sha256().digest_size
_ENTRY = files.Kind("a cache entry", lambda _head: True, private=True)


def folder() -> Path:
    return Path(os.environ.get("WAVETANK_CACHE") or platformdirs.user_cache_dir("wavetank"))


@functools.cache
def _source_digest() -> bytes:
    digest = hashlib.sha256()
    for parent, folders, names in os.walk(Path(__file__).parent):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            if name.startswith("."):  # an editor's, which may be a link to nothing
                continue
            with open(f"{parent}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (Path doubles the time)
                digest.update(name.encode() + b"\0" + file.readall())
    return digest.digest()


def key_of(*parts: object) -> bytes:
    """For something that this copy of wavetank works out from `parts`, whose reprs must say all of them."""
    return _source_digest() + repr((sys.version, parts)).encode()


def _path(key: bytes) -> Path:
    name = hashlib.sha256(key).hexdigest()
    return folder() / name[:2] / f"{name[2:]}.entry"


def _seal(path: Path, value: bytes) -> bytes:
    # Covers the name too, so that one entry copied over another is not believed.
    return hashlib.sha256(path.name.encode() + value).digest()


def get(key: bytes) -> bytes | None:
    path = _path(key)
    try:
        if not path.is_file() or path.stat().st_size > LIMIT:  # reading a pipe would wait for ever
            return None
        stored = path.read_bytes()
    except OSError:
        return None
    value = stored[_DIGEST:]
    if stored[:_DIGEST] != _seal(path, value):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return value


def put(key: bytes, value: bytes) -> None:
    path = _path(key)
    with contextlib.suppress(OSError, InputError):
        # Entries are native code, so other users must not be able to write them.
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        _trim(path.parent)
        path.unlink(missing_ok=True)  # a link or a pipe in its place must not be written through
        files.write(path, [_seal(path, value), value], _ENTRY, durable=False)


def _trim(shard: Path) -> None:
    """Drafts count too, since a process that is killed leaves its draft behind."""
    entries = []
    for path in [*shard.glob("*.entry"), *shard.glob(".wavetank-*")]:
        with contextlib.suppress(OSError):  # another process may be trimming too
            entries.append((path.lstat(), path))
    room = LIMIT // _SHARDS
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        room -= status.st_size
        if room < 0:
            with contextlib.suppress(OSError):
                path.unlink()
