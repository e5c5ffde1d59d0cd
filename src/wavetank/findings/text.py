"""Names, paths and counts, made fit to show.

Names, source lines, compilers' messages and printf output are other people's text. It must not control a
terminal, or pass for one of our findings or for a command to a CI runner.

| Text | Goes through |
|---|---|
| Part of a line of ours | `one_line` |
| A whole line, which may begin with a name | `own_line` |
| A message that may have several lines | `printable`, as every `Error` does |
| A kernel's or a script's own lines | `inert` |
"""

import os
import re
import textwrap
from pathlib import Path

WIDTH = 110
LONGEST = 160  # characters of a source line or a name

# The head of a finding, though not printf's "error[3]", and GitHub's commands, which may be indented.
_FORGED_START = re.compile(r"^[ \t]*(?:(?:error|warning|note)\[(?!\d)|::)", re.M)
# GitHub's older commands, and Azure's, count anywhere in a line.
LOG_COMMAND = re.compile(r"##(?:vso)?\[")
# A compiler's own heading stays at the margin, where editors look for it.
_DIAGNOSTIC = re.compile(r"[^\s:][^:]*:\d+:\d+: (fatal error|error|warning|note): ")
_GUTTER = "  | "


def escaped(text: str) -> str:
    """Control codes and invisible characters are spelled as in Python. Newlines and tabs stay."""
    if text.replace("\n", "").replace("\t", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def _defused(match: re.Match[str]) -> str:
    return f"{match[0][:-1]}\\{match[0][-1]}"


def inert(text: str) -> str:
    """Escaped, and with a backslash put into whatever would pass for a finding or a command."""
    return _FORGED_START.sub(_defused, LOG_COMMAND.sub(_defused, escaped(text)))


def printable(text: str) -> str:
    """Inert, and with the lines after the first marked as part of it. A second pass changes nothing."""
    first, *others = inert(text).split("\n")
    loose = [number for number, line in enumerate(others) if line and not _DIAGNOSTIC.match(line)]
    if not all(others[number].startswith("  ") for number in loose):
        for number in loose:
            others[number] = _GUTTER + others[number]
    return "\n".join([first, *others])


def unwrapped(message: str) -> str:
    """The start of a `printable` message: its first line, and the next, where a compiler names the cause."""
    return " ".join(line.removeprefix(_GUTTER) for line in message.split("\n")[:2])


def one_line(text: str) -> str:
    return LOG_COMMAND.sub(_defused, escaped(text)).replace("\n", "\\n")


def own_line(text: str) -> str:
    return _FORGED_START.sub(_defused, one_line(text))


def encodable(text: str) -> str:
    """A file's name need not be UTF-8, but JSON must."""
    return text.encode(errors="backslashreplace").decode()


def shortened(text: str) -> str:
    return text if len(text) <= LONGEST else text[: LONGEST - 3] + "..."


def near(file: str) -> str:
    """A path as one would type it here."""
    path = Path(os.path.normpath(file))
    here = Path.cwd()
    return path.relative_to(here).as_posix() if path.is_relative_to(here) else str(path)


def paragraphs(text: str, indent: str = "") -> str:
    wrapper = textwrap.TextWrapper(WIDTH - 10, indent, indent, break_on_hyphens=False, break_long_words=False)
    return "\n\n".join(wrapper.fill(" ".join(part.split())) for part in text.split("\n\n"))
