"""The one way that wavetank writes a file: whole, in one step, and never over something else.

The new contents go to a draft beside the file, which then takes its name. A failure or Ctrl-C at any point
leaves the old file as it was.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from wavetank.findings import InputError

_HEAD = 4096  # bytes that are enough to tell what a file is
_ZEROS = 1 << 20  # bytes of a hole that go to a pipe at a time


class Kind(NamedTuple):
    """A sort of output. It may replace only an empty file or one of its own sort."""

    name: str  # with its article, as in "a capture"
    recognises: Callable[[bytes], bool]  # given the start of a file
    private: bool = False  # only its owner may read it


class Hole(NamedTuple):
    """Zeros, which need take no room on the disk."""

    size: int


Part = bytes | memoryview | Hole


def check(path: Path, kind: Kind, inputs: Iterable[str | os.PathLike[str]] = ()) -> None:
    """Refuses what `write` would. Call it early, so that a long run does not end in a refusal."""
    try:
        if not path.exists():
            _check_folder(path)
        elif path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        elif path.is_file():
            _check_replaceable(path, kind, inputs)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _check_folder(path: Path) -> None:
    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {folder}")
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only")


def _check_replaceable(path: Path, kind: Kind, inputs: Iterable[str | os.PathLike[str]]) -> None:
    if any(Path(each).exists() and path.samefile(each) for each in inputs):
        raise InputError(f"the output, {path}, would replace the input")
    with path.open("rb") as file:
        head = file.read(_HEAD)
    if head and not kind.recognises(head):
        raise InputError(f"{path} exists and is not {kind.name}; choose another name, or delete it")
    if not os.access(path, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only")
    _check_folder(path)


def write(
    path: Path,
    data: bytes | Iterable[Part],
    kind: Kind,
    inputs: Iterable[str | os.PathLike[str]] = (),
    *,
    durable: bool = True,
) -> None:
    """`data` may come in parts. A cache entry can be made again, so it need not be `durable`."""
    check(path, kind, inputs)
    parts = [data] if isinstance(data, bytes) else data
    try:
        if path.exists() and not path.is_file():  # a pipe or a device is written to, never replaced
            with path.open("wb") as file:
                file.writelines(_spelt_out(parts))
        else:
            _replace(path.resolve(), parts, kind, durable)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _spelt_out(parts: Iterable[Part]) -> Iterator[bytes | memoryview]:
    for part in parts:
        if isinstance(part, Hole):
            yield from (bytes(min(left, _ZEROS)) for left in range(part.size, 0, -_ZEROS))
        else:
            yield part


def _replace(path: Path, parts: Iterable[Part], kind: Kind, durable: bool) -> None:
    draft = path.with_name(f".wavetank-{os.urandom(8).hex()}")
    mode = 0o600 if kind.private else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            for part in parts:
                if isinstance(part, Hole):
                    file.truncate(file.seek(part.size, os.SEEK_CUR))
                else:
                    file.write(part)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if path.exists() and not kind.private:
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
