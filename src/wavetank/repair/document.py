"""Assembly text as lines that can be edited, leaving every other byte as it was."""

import re
from collections import defaultdict

from wavetank.toolchain.assembly import Assembly


class Document:
    """Edits go by the numbers of the lines as they were read, from 0."""

    def __init__(self, data: bytes) -> None:
        self.assembly = Assembly(data.decode("utf-8", "surrogateescape"))
        self.lines = self.assembly.lines
        self._newline = next((line.ending for line in self.lines if line.ending), "\n")
        self.above: dict[int, list[str]] = defaultdict(list)  # whole lines, ahead of any label
        self.before: dict[int, list[str]] = defaultdict(list)  # statements, past any label
        self.after: dict[int, list[str]] = defaultdict(list)
        self.replaced: dict[int, str] = {}

    def encode(self) -> bytes:
        edited = self.above.keys() | self.before.keys() | self.after.keys() | self.replaced.keys()
        parts = (self.edited(n) if n in edited else line.text for n, line in enumerate(self.lines))
        return (self.assembly.bom + "".join(parts)).encode("utf-8", "surrogateescape")

    def edited(self, number: int, marks: tuple[str, str] | None = None) -> str:
        """`marks` are lines to put ahead of what is added before the statement, and ahead of itself."""
        line = self.lines[number]
        newline = line.ending or self._newline
        head = line.text[: line.start]
        indent = re.sub(r"\S", " ", head)
        before = self.before.get(number, [])
        after = self.after.get(number, [])
        statement = self.replaced.get(number, line.statement)
        if marks:
            before = [marks[0], *before, marks[1]]
        tail = line.text[line.stop : len(line.text) - len(line.ending)]  # spaces and any comment
        # Comments that are lined up stay in their column.
        if tail.strip() and tail.startswith("  "):
            room = len(line.statement) + len(tail) - len(tail.lstrip(" ")) - len(statement)
            tail = " " * max(room, 1) + tail.lstrip(" ")
        if after and tail.count("/*") > tail.count("*/"):  # the comment goes on, so they must precede it
            after = [*after[:-1], after[-1] + tail]
            tail = ""
        rows = [
            *self.above.get(number, ()),
            head + (newline + indent).join([*before, statement + tail, *after]),
        ]
        return newline.join(rows) + line.ending
