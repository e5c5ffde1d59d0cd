"""Lists the files under a folder, through links too, and says what it could not follow."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple


class Obstacle(NamedTuple):
    """Something in a folder that may hide GPU code."""

    path: str
    reason: str
    unreadable: bool = False  # it is there, but the system will not let us read it


class Walk:
    """Links come last, so that what has a name of its own is met under that name first."""

    def __init__(self, folder: str, exclude: Sequence[str]) -> None:
        self.obstacles: list[Obstacle] = []
        self._top = Path(folder)
        self._exclude = [pattern.rstrip("/") for pattern in exclude]
        self._links: deque[Path] = deque()
        self._entered: set[Path] = set()

    def __iter__(self) -> Iterator[str]:
        yield from self._tree(self._top)
        while self._links:
            yield from self._follow(self._links.popleft())

    def _tree(self, top: Path) -> Iterator[str]:
        pending = [top]
        while pending:
            folder = pending.pop()
            real = Path(os.path.realpath(folder))
            if real in self._entered:
                continue
            self._entered.add(real)
            inner = []
            for entry in self._entries(folder):
                path = folder / entry.name
                if entry.is_symlink():
                    self._links.append(path)
                elif entry.is_dir():
                    inner.append(path)
                elif entry.is_file():
                    yield str(path)
            pending += reversed(inner)

    def _entries(self, folder: Path) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                wanted = [entry for entry in entries if self._wanted(folder / entry.name)]
        except OSError as error:
            self._unreadable(folder, error)
            return []
        return sorted(wanted, key=lambda entry: entry.name)

    def _wanted(self, path: Path) -> bool:
        if path.name == ".git":
            return False
        names = path.name, path.relative_to(self._top).as_posix()
        return not any(fnmatch(name, pattern) for pattern in self._exclude for name in names)

    def _follow(self, link: Path) -> Iterator[str]:
        try:
            real = Path(os.path.realpath(link, strict=True))
        except PermissionError as error:
            self._unreadable(link, error)
            return
        except OSError as error:
            self.obstacles.append(Obstacle(str(link), f"the link leads nowhere: {error.strerror}"))
            return
        if real.is_file():
            yield str(link)
        elif not real.is_dir():
            self.obstacles.append(Obstacle(str(link), "the link leads to a device or a pipe"))
        elif real in Path(os.path.realpath(self._top)).parents:  # which could be the whole disk
            self.obstacles.append(Obstacle(str(link), "the link leads to a folder above the one given"))
        else:
            yield from self._tree(link)

    def _unreadable(self, path: Path, error: OSError) -> None:
        self.obstacles.append(Obstacle(str(path), f"cannot read {path}: {error.strerror}", unreadable=True))
