"""A rule for each row of the hazard tables, and the findings of those rules."""

import re
from collections.abc import Iterator
from typing import NamedTuple, cast

from wavetank.analysis import Graph
from wavetank.checks.hazards_search import Search, violations
from wavetank.checks.hazards_walk import Violation
from wavetank.checks.naming import first_run
from wavetank.checks.subject import Subject
from wavetank.findings import Finding, Rule
from wavetank.findings.rule import Example
from wavetank.isa.hazards import HAZARDS, Clock, Cure, Doubt, Hazard, doubts
from wavetank.isa.targets import target

__all__ = ["RULES", "TOLERATED", "Review", "check_kernel", "violations"]

_MAX_CONTEXT = 24  # instructions of a path that a finding shows


def _count(number: int, unit: str) -> str:
    return f"{number} {unit}{'s' * (number != 1)}"


def sequence(row: Hazard) -> str:
    """A row's parties, in the order that they run."""
    return ", then ".join(side.text for side in (row.primer, row.trigger, row.victim) if side)


def requirement(row: Hazard) -> str:
    """What must come between the last two of them."""
    amount = row.amount
    if not amount and row.clock is not Clock.NONE and isinstance(row.waits, int):
        amount = _count(row.waits, row.clock.value)
    cure = (
        ""
        if row.cure.instruction.split()[0] in ("s_nop", "v_nop")
        else row.cure.assembly(target(row.example[0]))[0]
    )
    return ", or ".join(filter(None, (amount, cure and f"`{cure}`", row.expiry)))


def _example(row: Hazard, sound: bool) -> Example:
    def chosen(match: re.Match[str]) -> str:
        cure, _, fault = match[1].partition("|")
        return cure if sound else fault

    name, text = row.example
    lines = re.sub(r"(?<=; )\[([sv]_.*?)\](?=;)", chosen, text).split("; ")
    wave_size = 64 if "wave64" in row.on.split() else None
    directives = {"next_free_sgpr": 104} if "s102" in text else {}
    metadata = {".sgpr_spill_count": "0"} if row.compiled_example else {}
    code = "\n".join(filter(None, lines))
    return Example(code, name, wave_size=wave_size, directives=directives, metadata=metadata)


def _rule(row: Hazard) -> Rule:
    summary = sequence(row)
    summary = summary if re.match(r"[a-z]+_", summary) else summary[0].upper() + summary[1:]
    return Rule(
        id=f"hazard-{row.name}",
        severity=row.severity,
        summary=summary,
        explanation=f"{summary}. The hardware does not keep these apart by itself. Needed: "
        f"{requirement(row)}. "
        f"{row.remark}{' ' * bool(row.remark)}Source: {row.source}.",
        hardware="wrong values that depend on timing" if row.severity == "error" else None,
        opt_in=row.severity == "note",
        faulty=_example(row, sound=False),
        sound=_example(row, sound=True),
    )


RULES = {row: _rule(row) for row in HAZARDS.values()}

_IDIOM = "s_mov_b32 m0, 0\n{}buffer_load_dword v0, s[0:3], 0 offen lds\ns_waitcnt vmcnt(0)"
TOLERATED = Rule(
    id="hazard-tolerated",
    severity="note",
    summary="A sequence has less padding than a hazard rule asks for, in a form that working code depends on",
    explanation="The manuals and LLVM count wait states with some to spare. AMD's own assembly and "
    "widely used libraries depend on a few closer forms, so those are not reported by default. "
    "Each finding names the rule, and the reason to think that hardware tolerates this form.",
    opt_in=True,
    faulty=Example(_IDIOM.format(""), "gfx942", lds=256),
    sound=Example(_IDIOM.format("s_nop 0\n"), "gfx942", lds=256),
)


def _blame(found: Violation, compiled: bool) -> str:
    """Who is at fault, or why it is less than an error."""
    if found.doubt:
        return found.doubt.reason
    if compiled and found.row.blame:
        return found.row.blame
    if found.severity == "warning":
        return doubts.OLD_COMPILER if compiled else "LLVM pads this, though no manual asks for it"
    return ""


def _finding(subject: Subject, found: Violation, count: int, compiled: bool) -> Finding:
    row, chip = found.row, subject.target
    rule = RULES[row]
    message = sequence(row)
    details: dict[str, object] = {"cure": found.cure.assembly(chip), "path": [at for at, _ in found.path]}
    if found.registers:
        details["registers"] = names = first_run(found.registers, chip)
        message = f"{names}: {message}"
    if found.cure.instruction in ("s_nop", "v_nop"):
        details |= {"needed": found.needed, "elapsed": found.elapsed}
        message += f" after {_count(found.elapsed, row.clock.value)} of the {found.needed} needed"
    lines = found.cure.assembly(chip)
    text = (
        f"{len(lines)} times `{lines[0]}`"
        if len(lines) > 1 and len(set(lines)) == 1
        else f"`{'; '.join(lines)}`"
    )
    help = f"insert {text} {'after' if found.cure.after else 'before'} it"
    if blame := _blame(found, compiled):
        help += f". {blame}"
    if found.doubt and found.severity == "note":
        details["rule"] = rule.id
        message += f" ({rule.id})"
        rule = TOLERATED
    related = [(found.path[0][0], row.trigger.text)]
    if found.primer and row.primer and found.primer[0] != found.path[0][0]:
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
