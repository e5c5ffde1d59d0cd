"""Repairs assembly source, by editing its lines and assembling it again until `check` is content.

Waits and nops are planned by address, and must be written by line. To match the two, a draft of the source
gets a mark before each statement, which makes the assembler record the line and the address in a section of
their own. That works through macros too, where one line makes instructions at several addresses.
"""

import re
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from wavetank import checks, toolchain
from wavetank.findings import Error, Finding
from wavetank.isa.targets import Target
from wavetank.objects import CodeObject, elf
from wavetank.repair import abi, container, planning
from wavetank.repair.changes import MAX_ROUNDS, Change, Options, RefusedError, kernel_report, unsettled
from wavetank.repair.document import Document
from wavetank.repair.patches import Patches, Sites
from wavetank.repair.references import Reference, References, describe
from wavetank.repair.settings import write_settings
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


class _Build(Sites):
    """The code that a document makes, with the address of each statement each time that it is expanded."""

    def __init__(self, document: Document, repair: "Repair") -> None:
        self.document = document
        try:
            self.code = repair.build(_marked(document))
        except Error as error:
            raise RefusedError(
                f"the lines of {repair.path} cannot be matched with its code: {error}"
            ) from None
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
        """Whether it is a scalar instruction whose line makes nothing else."""
        lines = self._lines.get(address, [])[-1:]
        return any(
            len(self._addresses[n]) == 1 and self.document.lines[n].statement[:2].lower() == "s_"
            for n in lines
        )


class _Moves:
    """From one build to another of the same lines."""

    def __init__(self, old: _Build, new: _Build) -> None:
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


class Repair:
    def __init__(self, path: Path, folder: Path, target: Target, flags: Sequence[str]) -> None:
        """Drafts are written in `folder`."""
        self.path = path
        self.draft = folder / path.name
        self.target = target
        self.flags = [f"-I{path.absolute().parent}", *flags]

    def build(self, data: bytes) -> CodeObject:
        self.draft.write_bytes(data)
        return CodeObject(toolchain.build(self.draft, self.target, flags=self.flags))

    def run(self, data: bytes, options: Options) -> tuple[bytes, list[Change]]:
        changes: list[Change] = []
        code = CodeObject(toolchain.build(self.path, self.target, flags=self.flags))
        for _ in range(MAX_ROUNDS):
            findings = checks.check_object(code).findings + kernel_report(code).findings
            document = Document(data)
            made = self._settings(document, code, findings) or self._code(document, findings, options)
            if not made:
                return data, changes
            changes += made
            try:
                code = self.build(data := document.encode())
            except Error as error:
                raise RefusedError(f"the repaired source does not assemble: {error}") from None
        raise unsettled(findings)

    def _settings(self, document: Document, code: CodeObject, findings: list[Finding]) -> list[Change]:
        for choose in (container.version_edits, abi.kernel_edits):
            edits = choose(code, findings)
            if not edits.header and (changes := write_settings(document, edits)):
                return changes
        return []

    def _code(self, document: Document, findings: list[Finding], options: Options) -> list[Change]:
        if not planning.has_work(findings, options):
            return []
        old = _Build(document, self)
        if not (patches := planning.plan(old.code, findings, options, old)):
            return []
        for groups, lines, own in (
            (patches.before, document.before, False),
            (patches.after, document.after, True),
        ):
            # A group stands at each address that its line makes, and is written once.
            first_addresses = {group: address for address, group in reversed(groups.items())}
            for group, address in first_addresses.items():
                lines[old.line(address, own=own)] += [word.text for word in patches.words(group)]
        for address, (word, _) in patches.replaced.items():
            document.replaced[old.line(address, own=True)] = word.text
        if patches.before or patches.after:
            self._correct_distances(document, old, patches)
        return patches.changes()

    def _correct_distances(self, document: Document, old: _Build, patches: Patches) -> None:
        """The assembler follows labels. It does not follow numbers, such as the 4 in `f@rel32@lo+4`."""
        references = References(old.code)
        named = {origin for origin, each in references.found.items() if old.names_data(each, references)}
        references.require_movable([*patches.before, *patches.after], named)
        new = _Build(document, self)
        moves = _Moves(old, new)
        errors = defaultdict(set)
        unslotted = []
        for reference in references.found.values():
            if (slot := reference.slot) is None:
                unslotted.append(reference)
                continue
            place = moves.moved(slot.address, Rank.ITSELF)
            if reference.origin in named:
                # The linker follows the symbol, wherever an offset from it lands.
                error = place - moves.moved(reference.origin, Rank.ITSELF) - (slot.address - reference.origin)
            else:
                actual = int.from_bytes(new.code.read(place, slot.size), "little", signed=True)
                error = reference.value(old.code, moves) - actual
                if error and reference.origin in references.to_data:
                    _require_plain_label(references, reference)
            if error and not old.editable(slot.instruction):
                where = describe(old.code, slot.instruction)
                raise RefusedError(f"the distance at {where} is a number that must change; use a label there")
            if error:
                errors[old.line(slot.instruction, own=True)].add(error)
        if unslotted:
            _require_followed(old, new, moves, unslotted)
        for number, (error, *_) in errors.items():
            document.replaced[number] = _plus(document.lines[number].statement, error)


def _require_followed(old: _Build, new: _Build, moves: _Moves, references: list[Reference]) -> None:
    """No literal holds these distances, so they are right only if the assembler has followed them."""
    now = References(new.code).found
    for reference in references:
        moved = now.get(moves.moved(reference.origin, Rank.ITSELF))
        if moved is None or moved.target != moves.moved(reference.target):
            where = describe(old.code, reference.origin)
            raise RefusedError(f"the distance from {where} is a number that must change; use labels there")


def _require_plain_label(references: References, reference: Reference) -> None:
    """A distance to data can be corrected only if it is clear which data is meant."""
    in_code = any(reference.target in piece for piece in references.pieces)
    if not (in_code and references.is_named(reference.target)):
        where = describe(references.code, reference.origin)
        raise RefusedError(f"it is not clear which data the address at {where} is for; write it with @rel32")


def _plus(statement: str, amount: int) -> str:
    """Adds to the operand that holds a distance: the last one that is not a register."""
    head, *operands = re.split(r"((?<=\w)\s+|\s*,\s*)", statement, maxsplit=1)
    pieces = re.split(r"(\s*,\s*)", operands[1])
    index = next(n for n in range(len(pieces) - 1, -1, -2) if not re.fullmatch(r"s\d+|s\[.*\]", pieces[n]))
    match = re.fullmatch(r"(.*\+\s*)?(-?(?:0x[0-9a-f]+|[1-9]\d*|0))", pieces[index], re.I)
    if match:
        value = int(match[2], 0) + amount
        pieces[index] = (match[1] or "") + (f"{value:#x}" if "x" in match[2].lower() else str(value))
    else:
        pieces[index] = f"({pieces[index]}){amount:+}"
    return head + operands[0] + "".join(pieces)
