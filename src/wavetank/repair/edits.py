"""Changes to an object's header, descriptors and metadata, apart from how they get written."""

from collections import defaultdict
from dataclasses import dataclass, field

from wavetank.findings import Finding
from wavetank.repair.changes import Change

_RECENT = 8  # changes among which a repeat is looked for; repeats come close together


@dataclass(slots=True)
class Edits:
    header: dict[str, int] = field(default_factory=dict)  # by the fields of `elf.Header`
    descriptors: dict[str, bytes] = field(default_factory=dict)
    # The same for assembly, by kernel and then by directive.
    directives: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    # By kernel, or None for the document's own keys.
    metadata: dict[str | None, dict[str, object]] = field(default_factory=lambda: defaultdict(dict))
    drop_version_note: bool = False
    rebuild: bool = False
    export: list[str] = field(default_factory=list)
    move_descriptors: dict[str, None] = field(default_factory=dict)  # a set that keeps its order
    align_entries: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)

    def say(self, finding: Finding, message: str) -> None:
        change = Change(finding.rule, message, finding.kernel)
        if change not in self.changes[-_RECENT:]:
            self.changes.append(change)
