"""Matches the lines of assembly source with the addresses of the instructions that they make.

A draft of the source gets a mark before each statement, which makes the assembler record the line and the
address in a section of their own. That works through macros too, where one line makes code at many addresses.
"""

import re
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from wavetank.findings import Error
from wavetank.objects import CodeObject, elf
from wavetank.repair.changes import RefusedError
from wavetank.repair.document import Document
from wavetank.repair.patches import Sites
from wavetank.repair.references import Reference, References, describe
from wavetank.repair.splice import Rank

_SECTION = ".wavetank.lines"
_MARK = struct.Struct("<QII")  # the fields of `_Mark`
_MARK_LABEL = 918273645  # a numeric label can be defined many times, as it is in a macro


class _Kind(IntEnum):
    LABEL = 0  # just after a label that has a line to itself
    LANDING = 1  # ahead of what is added before a statement, which is where a branch to it lands
    STATEMENT = 2


class _Mark(NamedTuple):
    address: int
    line: int
    kind: int


def _mark(number: int, kind: _Kind) -> str:
    """The directives that record a `_Mark`."""
    record = f".quad {_MARK_LABEL}b\n.long {number}, {kind:d}"
    return f'{_MARK_LABEL}:\n.pushsection {_SECTION},"",@progbits\n{record}\n.popsection'


def _marked(document: Document) -> bytes:
    parts = []
    for number, line in enumerate(document.lines):
        if line.makes_code:
            marks = _mark(number, _Kind.LANDING), _mark(number, _Kind.STATEMENT)
            parts.append(document.edited(number, marks))
            continue
        parts.append(line.text)
        if line.labels and not line.statement and "/*" not in line.text:
            parts.append(f"\n{_mark(number, _Kind.LABEL)}\n")
    return "".join(parts).encode("utf-8", "surrogateescape")


class Build(Sites):
    """The code that a document makes, with the address of each statement each time that it is expanded."""

    def __init__(self, document: Document, assemble: Callable[[bytes], CodeObject], path: Path) -> None:
        self.document = document
        try:
            self.code = assemble(_marked(document))
        except Error as error:
            raise RefusedError(f"the lines of {path} cannot be matched with its code: {error}") from None
        table = [self.code.elf.contents(s) for s in self.code.elf.sections if s.name == _SECTION]
        self.marks = [_Mark(*row) for row in _MARK.iter_unpack(b"".join(table))]
        self._lines: dict[int, list[int]] = defaultdict(list)  # that start at an address, outermost first
        self._addresses: dict[int, list[int]] = defaultdict(list)
        for mark in self.marks:
            if self.is_at_label(mark):  # a branch to the label would miss what is put before earlier lines
                self._lines[mark.address].clear()
            if mark.kind == _Kind.STATEMENT:
                self._lines[mark.address].append(mark.line)
                self._addresses[mark.line].append(mark.address)

    def is_at_label(self, mark: _Mark) -> bool:
        if mark.kind == _Kind.LANDING:
            return bool(self.document.lines[mark.line].labels)
        return mark.kind == _Kind.LABEL

    def line(self, address: int, *, own: bool) -> int:
        """The instruction's `own` line, or else the one where an insertion affects the least."""
        lines = self._lines.get(address)
        if not lines or (own and not self._is_own(lines[-1])):
            where = describe(self.code, address)
            raise RefusedError(
                f"the instruction at {where} has no line of its own in the file; fix the built object"
            )
        return lines[-1] if own else min(reversed(lines), key=lambda number: len(self._addresses[number]))

    def _is_own(self, number: int) -> bool:
        """Not so for a macro that another file defines."""
        return bool(re.match(r"[a-z]+_\w+(?![\w(])|\\", self.document.lines[number].statement, re.I))

    def names_data(self, reference: Reference, references: References) -> bool:
        """Whether it is written like `table@rel32@lo+4`, with a symbol of data."""
        if reference.slot is None:
            return False
        lines = self._lines.get(reference.slot.instruction)
        if not lines:
            return not any(reference.target in span for span in self.code.code_ranges)
        written = re.search(r"([\w.$]*)\)?@", self.document.lines[lines[-1]].statement)
        if written is None:
            return False
        # Local labels, and names that a macro builds, are not among the symbols.
        return references.is_data(self._symbols.get(written[1], reference.target))

    @cached_property
    def _symbols(self) -> dict[str, int]:
        return {symbol.name: symbol.address for symbol in self.code.symbols if symbol.defined}

    def sharing(self, address: int, after: bool) -> Sequence[int]:
        return self._addresses[self.line(address, own=after)]

    def editable(self, address: int) -> bool:
        """Whether it is written as a scalar instruction, on a line that makes nothing else."""
        if not (lines := self._lines.get(address)):
            return False
        own = lines[-1]
        return len(self._addresses[own]) == 1 and self.document.lines[own].statement.lower().startswith("s_")


class BuildMoves:
    """From one build to another of the same lines."""

    def __init__(self, old: Build, new: Build) -> None:
        if [(mark.line, mark.kind) for mark in old.marks] != [(mark.line, mark.kind) for mark in new.marks]:
            raise RefusedError("the source assembles other lines once instructions are added")
        now = {section.name: section.address for section in new.code.elf.sections}
        loaded = [section for section in old.code.elf.sections if section.flags & elf.SHF_ALLOC]
        self._shifts = {section.address: now[section.name] - section.address for section in loaded}
        landings: dict[int, int] = {}
        for before, after in zip(old.marks, new.marks, strict=True):
            shift = after.address - before.address
            if before.kind == _Kind.STATEMENT:
                self._shifts[before.address] = shift
            if old.is_at_label(before) or before.address not in landings:
                landings[before.address] = shift
        self._landings = landings
        self._starts = sorted(self._shifts | landings)

    def moved(self, address: int, rank: Rank = Rank.BEFORE) -> int:
        start = self._starts[max(bisect_right(self._starts, address) - 1, 0)]
        own = self._shifts.get(start, self._landings.get(start, 0))
        return address + (self._landings.get(address, own) if rank is Rank.BEFORE else own)
