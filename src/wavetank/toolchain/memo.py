"""Earlier builds, reused only where clang would make the same again.

Three things decide a build, and each is compared:

- The plan: the command that clang's driver would run, as `clang -###` prints it. Flags, environment variables
  and configuration files all end up there. The plan is the key, with the programs and files that it names.
- The contents of the files that the compiler read.
- Which files exist wherever it may have looked for a header; see `searches`.

A build that depends on anything else, such as the date, is not kept.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from wavetank import cache
from wavetank.findings import InputError
from wavetank.toolchain import searches
from wavetank.toolchain.commands import Job, compile_flags
from wavetank.toolchain.programs import run

# The clock, and files that inline assembly reads, which clang does not list. The name of a directive may
# follow a dot, start a piece of a string, or be a macro's argument.
_UNLISTED_INPUT = re.compile(rb'__(DATE|TIME|TIMESTAMP)__|(?i:incbin\b|[."(]include\b(?![/-]))')
_STRING_OR_COMMENT = re.compile(rb"""("(?:\\.|[^"\\\n])*"|'"')|//[^\n]*|/\*.*?\*/""", re.S)
# Flags under which headers are found in places that the plan does not spell out.
_INDIRECT_SEARCH = ("-iprefix", "-iwith", "-ivfsoverlay", "-fmodules", "-include-pch", "-F", "-remap-file")
_OWN_FOLDER = Path(__file__).parent
_SECOND = 10**9


class Built(msgspec.Struct, array_like=True):
    code: bytes
    warnings: str


class _Entry(msgspec.Struct, array_like=True):
    built: Built
    digests: dict[bytes, bytes]  # by path
    search: searches.Search
    found: list[bytes]


class Memo:
    """The cache's entry for one job. `started_ns` is a time before any of the job's files was read."""

    def __init__(self, job: Job, started_ns: int) -> None:
        self._job = job
        self._started_ns = started_ns
        self._plan = _plan(job)
        self._words = _words(self._plan)
        paths = {Path(_operand(word)).absolute() for word in self._words[1:]}
        # Our own modules generate a header, library settings and the link command.
        self._named = {*filter(_is_file, paths), *job.libraries, *_OWN_FOLDER.glob("*.py")}
        self._folders = paths - self._named  # any other word may name a folder, now or later
        programs = (job.compiler.clang[0], job.compiler.lld[0], *self._words[:1])
        parts = (
            self._plan,
            Path.cwd(),
            [_identity(program) for program in programs],
            [(path, _digest(path)) for path in sorted(self._named)],
        )
        self._key = b"build 2 " + ascii(parts).encode()

    def recall(self) -> Built | None:
        stored = cache.get(self._key)
        if stored is None:
            return None
        entry = msgspec.msgpack.decode(stored, type=_Entry)
        if any(_digest(Path(os.fsdecode(path))) != digest for path, digest in entry.digests.items()):
            return None
        return entry.built if searches.found(entry.search) == entry.found else None

    def remember(self, built: Built, headers: Iterable[Path]) -> None:
        """`headers` are the files that clang says it read."""
        if not self._plan_says_all():
            return
        zig_lib = self._job.compiler.zig_lib
        read = {path.absolute() for path in (self._job.source, *headers)}
        digests = {}
        probed = set[bytes]()
        for path in read:
            text = _contents(path)
            names = None if text is None else searches.probed_names(text)
            if text is None or names is None:
                return
            probed |= names
            # The wheel's own headers change only with its compiler, which is part of the key.
            if not (zig_lib and path.is_relative_to(zig_lib)):
                if _has_unlisted_input(text):
                    return
                digests[os.fsencode(path)] = _hash(text)
        search = searches.covering(read, self._folders, probed)
        found = searches.found(search)
        # What was saved during the build may not be what the compiler saw.
        involved = {*map(os.fsencode, read | self._named), *found}
        if not _changed_since(self._started_ns, involved):
            cache.put(self._key, msgspec.msgpack.encode(_Entry(built, digests, search, found)))

    def _plan_says_all(self) -> bool:
        if not self._words or any(word.startswith(_INDIRECT_SEARCH) for word in self._words):
            return False
        macros = os.fsencode(" ".join(self._words))
        return not _UNLISTED_INPUT.search(macros) and b"__has_" not in macros


def prerequisites(rule: Path) -> list[Path]:
    """The files that a Makefile rule from clang lists."""
    text = os.fsdecode(rule.read_bytes()).partition(": ")[2]
    words = [word for word in re.findall(r"(?:\\ |\S)+", text) if word != "\\"]
    return [Path(re.sub(r"\\([ #])|\$(\$)", r"\1\2", word)) for word in words]


def _has_unlisted_input(text: bytes) -> bool:
    if not _UNLISTED_INPUT.search(text):  # much quicker than taking the comments out
        return False
    return bool(_UNLISTED_INPUT.search(_STRING_OR_COMMENT.sub(rb"\1", text)))


def _plan(job: Job) -> str:
    command = [*job.compiler.clang, "-###", *compile_flags(job), str(job.source.absolute()), "-o", "-"]
    try:
        return run(command, "cannot plan the build")
    except InputError:  # the build itself will say why
        return ""


def _words(plan: str) -> list[str]:
    """Of the commands in a plan, which are indented and have every word in quotes."""
    if "\N{REPLACEMENT CHARACTER}" in plan:  # a path that is not UTF-8 cannot be followed
        return []
    commands = "".join(line for line in plan.splitlines() if line.startswith(' "'))
    return [re.sub(r"\\(.)", r"\1", word) for word in re.findall(r'"((?:\\.|[^"\\])*)"', commands)]


def _operand(word: str) -> str:
    """The part of a word that may be a path, as in -Ifolder and --embed-dir=folder."""
    if word.startswith("-I"):
        return word[2:]
    return word.partition("=")[2] if word.startswith("-") else word


def _identity(program: str) -> tuple[int, ...]:
    """A compiler is too large to read for each build."""
    try:
        status = Path(program).stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises for a word that is too long for a name)


def _contents(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if _is_file(path) else None
    except OSError:
        return None


def _hash(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def _digest(path: Path) -> bytes | None:
    contents = _contents(path)
    return None if contents is None else _hash(contents)


def _changed_since(time_ns: int, paths: set[bytes]) -> bool:
    """Whether a file was written, or a link on the way to it was made, from that time on."""
    steps = {path[: slash.start()] for path in paths for slash in re.finditer(rb"(?<=.)/", path)}
    links = filter(os.path.islink, steps | paths)
    try:
        statuses = [*map(os.stat, paths), *map(os.lstat, links)]
    except OSError:
        return True
    for status in statuses:
        # No program can set the ctime back. Some file systems round it down, by up to two seconds.
        doubt = 0 if status.st_ctime_ns % _SECOND else 2 * _SECOND
        if max(status.st_ctime_ns, status.st_mtime_ns) + doubt >= time_ns:
            return True
    return False
