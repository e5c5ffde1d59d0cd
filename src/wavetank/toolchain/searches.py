"""Where a compiler may have looked for headers.

A build goes stale when a file appears where the compiler found none: a header that hides another further
along the path, or one that `__has_include` asked for. Clang does not list the places that it tried. So this
takes every name that it may have looked up, in every folder where it may have looked, and lists the files
that exist there. While that list stays the same, every search ends as it did.

Paths are bytes here, which is quick, and keeps names that are not UTF-8.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

_PROBE = rb"__has_(?:include(?:_next)?|embed)\b"
_CALL = re.compile(_PROBE + rb'\s*\(\s*(?:"([^"\n]+)"|<([^>\n]+)>)?')
# In a macro with parameters, a name in brackets may be one of them. A macro may also be an alias.
_IN_MACRO = re.compile(rb"#[ \t]*define[ \t]+\w+(?:\(.*%b|[ \t].*%b(?!\s*\())" % (_PROBE, _PROBE))
_STAND_IN = re.compile(rb"#[ \t]*define[ \t]+" + _PROBE)  # for compilers that lack the real one
_SEPARATOR = re.compile(rb"[/\\]")

_Tree = dict[bytes, "_Tree"]  # names, a part at each level


class Search(msgspec.Struct, array_like=True):
    folders: list[bytes]
    names: list[bytes]


def probed_names(text: bytes) -> set[bytes] | None:
    """What a source asks `__has_include` and `__has_embed` about. None if only its macros could tell."""
    if b"__has_include" not in text and b"__has_embed" not in text:
        return set()
    text = _STAND_IN.sub(b"", re.sub(rb"\\\r?\n", b"", text))
    names = {quoted or bracketed for quoted, bracketed in _CALL.findall(text)}
    return None if b"" in names or _IN_MACRO.search(text) else names


def covering(read: Iterable[Path], search_path: Iterable[Path], probed: Iterable[bytes]) -> Search:
    """A search that covers those of a compiler which `read` these files. All paths are absolute."""
    paths = list(read)
    # A name in quotes is looked up beside the file that has it, and that of -include in the working folder.
    places = {*search_path, *(path.parent for path in paths), Path.cwd()}
    folders = set(map(os.fsencode, places))
    names = set(probed)
    for path in map(os.fsencode, paths):  # each may have been named from any of the folders that it is under
        names.update(path[cut.end() :] for cut in _SEPARATOR.finditer(path) if path[: cut.start()] in folders)
    if any(name.startswith(b"/") for name in probed):
        folders.add(b"/")
    return Search(sorted(folders), sorted(names))


def found(search: Search) -> list[bytes]:
    """The files that have one of the names in one of the folders."""
    tree: _Tree = {}
    for name in search.names:
        level = tree
        for part in _SEPARATOR.split(name.lower()):  # some file systems ignore case
            if part not in (b"", b"."):
                level = level.setdefault(part, {})
    return sorted({path for folder in search.folders for path in _matches(folder, tree)})


def _matches(folder: bytes, tree: _Tree) -> Iterator[bytes]:
    try:
        entries = os.listdir(folder)  # noqa: PTH208
    except OSError:
        return
    for entry in [*entries, b".."]:
        below = tree.get(entry.lower())
        if below is None:
            continue
        path = folder + b"/" + entry
        if os.path.isfile(path):  # noqa: PTH113
            yield path
        elif below:
            yield from _matches(path, below)
