"""Repairs assembly source, by editing its lines and assembling it again until `check` finds nothing more.

Waits and nops are planned by address, as for a binary. `marks` says which line to write each one at.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from wavetank import checks, toolchain
from wavetank.findings import Error, Finding
from wavetank.isa.targets import Target
from wavetank.objects import CodeObject
from wavetank.repair import abi, container, planning
from wavetank.repair.changes import MAX_ROUNDS, Change, Options, RefusedError, kernel_report, unsettled
from wavetank.repair.document import Document
from wavetank.repair.marks import Build, BuildMoves
from wavetank.repair.patches import Patches
from wavetank.repair.references import Reference, References, describe
from wavetank.repair.settings import write_settings
from wavetank.repair.splice import Rank

_ENDS_IN_A_NUMBER = re.compile(r"(?P<sum>.*\+\s*)?(?P<number>-?(?:0x[0-9a-f]+|[1-9]\d*|0))", re.I)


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
        old = Build(document, self.build, self.path)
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

    def _correct_distances(self, document: Document, old: Build, patches: Patches) -> None:
        """The assembler follows labels. It does not follow numbers, such as the 4 in `f@rel32@lo+4`."""
        references = References(old.code)
        named = {origin for origin, each in references.found.items() if old.names_data(each, references)}
        references.require_movable([*patches.before, *patches.after], named)
        new = Build(document, self.build, self.path)
        moves = BuildMoves(old, new)
        errors = defaultdict(set)  # by line, what must be added to its number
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


def _require_followed(old: Build, new: Build, moves: BuildMoves, references: list[Reference]) -> None:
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
    mnemonic, space, rest = re.split(r"((?<=\w)\s+|\s*,\s*)", statement, maxsplit=1)
    pieces = re.split(r"(\s*,\s*)", rest)  # the operands, with the commas between them
    operands = reversed(range(0, len(pieces), 2))
    index = next(n for n in operands if not re.fullmatch(r"s\d+|s\[.*\]", pieces[n]))
    if match := _ENDS_IN_A_NUMBER.fullmatch(pieces[index]):
        value = int(match["number"], 0) + amount
        spelled = f"{value:#x}" if "x" in match["number"].lower() else str(value)
        pieces[index] = (match["sum"] or "") + spelled
    else:
        pieces[index] = f"({pieces[index]}){amount:+}"
    return mnemonic + space + "".join(pieces)
