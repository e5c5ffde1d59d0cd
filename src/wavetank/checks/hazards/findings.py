"""Turns the violations of the hazard tables into findings."""

from collections.abc import Iterator
from typing import NamedTuple, cast

from wavetank.analysis import Graph
from wavetank.checks.hazards.search import Search
from wavetank.checks.hazards.walk import Violation
from wavetank.checks.naming import first_run
from wavetank.checks.subject import Subject
from wavetank.findings import Finding
from wavetank.isa.hazards import Cure, Doubt, Hazard, doubts
from wavetank.rules.hazard import HAZARD_TOLERATED, RULE_OF_ROW, sequence
from wavetank.wording import counted

_MAX_CONTEXT = 24  # instructions of a path that a finding shows


def _blame(found: Violation, compiled: bool) -> str:
    """Who is at fault, or why it is less than an error."""
    if found.doubt:
        return found.doubt.reason
    if compiled and found.row.blame:
        return found.row.blame
    if found.severity == "warning":
        return doubts.OLD_COMPILER if compiled else "LLVM pads this, though no manual asks for it"
    return ""


def _quoted(lines: list[str]) -> str:
    if len(lines) > 1 and len(set(lines)) == 1:
        return f"{len(lines)} times `{lines[0]}`"
    return f"`{'; '.join(lines)}`"


def _finding(subject: Subject, found: Violation, count: int, compiled: bool) -> Finding:
    row = found.row
    chip = subject.target
    rule = RULE_OF_ROW[row]
    message = sequence(row)
    details: dict[str, object] = {"cure": found.cure.assembly(chip), "path": [at for at, _ in found.path]}
    if found.registers:
        details["registers"] = names = first_run(found.registers, chip)
        message = f"{names}: {message}"
    if found.cure.is_padding:
        details |= {"needed": found.needed, "elapsed": found.elapsed}
        message += f" after {counted(found.elapsed, row.clock.value)} of the {found.needed} needed"
    help = f"insert {_quoted(found.cure.assembly(chip))} {'after' if found.cure.after else 'before'} it"
    if blame := _blame(found, compiled):
        help += f". {blame}"
    if found.doubt and found.severity == "note":
        details["rule"] = rule.id
        message += f" ({rule.id})"
        rule = HAZARD_TOLERATED
    related = [(found.trigger_address, row.trigger.text)]
    if found.primer and row.primer and found.primer[0] != found.trigger_address:
        related.append((found.primer[0], row.primer.text))
    between = found.path[1:-1]
    related += [
        (at, "the path goes through here") for at, i in between if i.opcode.traits & {"branch", "call"}
    ]
    return subject.finding(
        rule,
        message,
        help,
        found.address,
        related=related[:_MAX_CONTEXT],
        context=[at for at, _ in between[-_MAX_CONTEXT:]],
        label=row.victim.text,
        severity=found.severity,
        count=count,
        details=details,
    )


class Group(NamedTuple):
    """A finding, and the violations that it stands for."""

    finding: Finding
    members: list[Violation]


class Review:
    """A kernel's hazards. A launch keeps it with the graph, to find the paths to watch."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        settings = subject.settings
        xnack = settings.device.target.xnack if settings.device else None
        if settings.launching:  # a device that does not say runs with it off
            xnack = bool(xnack)
        self.search = Search(subject.graph, settings.opted_in, xnack)
        self.groups = self._grouped()
        if settings.launching:
            subject.graph.root.facts[Review] = self

    @staticmethod
    def of_launch(graph: Graph) -> "Review":
        return cast("Review", graph.root.facts[Review])

    def finding(self, found: Violation, count: int = 1) -> Finding:
        return _finding(self._subject, found, count, self.search.compiled)

    def _grouped(self) -> list[Group]:
        """An error is reported at each victim. Warnings come in thousands, so one stands for a kind."""
        at_victim: dict[tuple[Hazard, int], list[Violation]] = {}  # the worst comes first
        for found in self.search.violations():
            at_victim.setdefault((found.row, found.address), []).append(found)

        errors = []
        cured: set[tuple[Cure, int]] = set()
        lesser: dict[tuple[Hazard, Doubt | None], list[Violation]] = {}
        for members in at_victim.values():
            worst = members[0]
            if worst.severity == "error":
                cured.add((worst.cure, worst.address))
                errors.append(Group(self.finding(worst), members))
            elif (worst.cure, worst.address) not in cured:
                lesser.setdefault((worst.row, worst.doubt), []).extend(members)
        return errors + [
            Group(self.finding(members[0], len({each.address for each in members})), members)
            for members in lesser.values()
        ]


def check_kernel(subject: Subject) -> Iterator[Finding]:
    return (group.finding for group in Review(subject).groups)
