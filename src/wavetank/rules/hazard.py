"""A rule for each row of the hazard tables in `isa.hazards`.

The summary, the explanation and both examples are all made from the row, so that they cannot drift from it.
"""

import re

from wavetank.findings import Example, Rule
from wavetank.isa.hazards import HAZARDS, Clock, Hazard
from wavetank.isa.targets import target
from wavetank.wording import counted

_IDIOM = "s_mov_b32 m0, 0\n{}buffer_load_dword v0, s[0:3], 0 offen lds\ns_waitcnt vmcnt(0)"

HAZARD_TOLERATED = Rule(
    id="hazard-tolerated",
    severity="note",
    summary="A sequence has less padding than a hazard rule asks for, in a form that working code depends on",
    explanation="The manuals and LLVM sometimes ask for more wait states than seem to be needed. AMD's own "
    "assembly and widely used libraries depend on a few sequences that have fewer, so those are not reported "
    "by default. Each finding names the rule, and the reason to think that hardware tolerates this form.",
    opt_in=True,
    faulty=Example(_IDIOM.format(""), "gfx942", lds=256),
    sound=Example(_IDIOM.format("s_nop 0\n"), "gfx942", lds=256),
)


def sequence(row: Hazard) -> str:
    """A row's parties, in the order that they run."""
    return ", then ".join(side.text for side in (row.primer, row.trigger, row.victim) if side)


def requirement(row: Hazard) -> str:
    """What must come between the last two of them."""
    amount = row.amount
    if not amount and row.clock is not Clock.NONE and isinstance(row.waits, int):
        amount = counted(row.waits, row.clock.value)
    cure = ""
    if row.cure.instruction.split()[0] not in ("s_nop", "v_nop"):  # the amount already implies those
        chip, _ = row.example
        cure = f"`{row.cure.assembly(target(chip))[0]}`"
    return ", or ".join(filter(None, (amount, cure, row.expiry)))


def _example(row: Hazard, sound: bool) -> Example:
    """A row's example has its cure in brackets: `[cure]`, or `[cure|what the faulty one has instead]`."""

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
    if not re.match(r"[a-z]+_", summary):  # a mnemonic keeps its case
        summary = summary[0].upper() + summary[1:]
    sentences = (
        f"{summary}.",
        "The hardware does not keep these apart by itself.",
        f"Needed: {requirement(row)}.",
        row.remark,
        f"Source: {row.source}.",
    )
    return Rule(
        id=f"hazard-{row.name}",
        severity=row.severity,
        summary=summary,
        explanation=" ".join(filter(None, sentences)),
        hardware="wrong values that depend on timing" if row.severity == "error" else None,
        opt_in=row.severity == "note",
        faulty=_example(row, sound=False),
        sound=_example(row, sound=True),
    )


RULE_OF_ROW = {row: _rule(row) for row in HAZARDS.values()}
