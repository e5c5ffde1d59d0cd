"""Rules: each kind of finding, with its explanation and examples."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from wavetank.findings.finding import Finding, Severity

RULES: dict[str, "Rule"] = {}


@dataclass(frozen=True, slots=True)
class Example:
    """A small kernel, named k, that `explain` shows and tests build.

    Assembly is the body of an otherwise sound kernel, which ends in s_endpgm. The kernarg pointer is in
    s[0:1], and v0-v63 and s0-s95 are declared. Other languages are whole files. Indentation is removed.
    """

    code: str = ""
    target: str = "gfx942"
    language: str = "s"  # a file suffix: s, hip or cl
    args: tuple[str, ...] = ("ptr",)  # of an assembly kernel: ptr, u32, f64 and so on
    wave_size: int | None = None
    lds: int = 0
    scratch: int = 0
    directives: Mapping[str, int] = field(default_factory=dict)  # .amdhsa_ directives, without the prefix
    metadata: Mapping[str, str | None] = field(default_factory=dict)  # YAML by key; None leaves a key out
    descriptor: Mapping[str, int] = field(default_factory=dict)  # fields that no assembler would write so
    header: Mapping[str, int] = field(default_factory=dict)  # ELF header fields, such as e_phnum
    edit: str = ""  # anything else that is done to the built file, in words; tests know how to do each
    # Keywords for wavetank.check, or with `run` for Device.
    options: Mapping[str, str | int] = field(default_factory=dict)
    run: str = ""  # for a rule of runs: Python that launches `k`, with `gpu` and `np` at hand
    checks: str = "default"  # the level that `run` needs


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Rule:
    """Defining a rule registers it."""

    id: str  # family-what-is-wrong
    severity: Severity
    summary: str
    explanation: str
    hardware: str | None = None  # what the user would see on a GPU
    statuses: tuple[str, ...] = ()  # what runtimes may report, by the names in findings.statuses
    refused: bool = False  # the ROCm loader refuses the object, with the first of `statuses`
    fatal: bool = False  # hardware faults, traps or hangs, so a run cannot go on past it
    opt_in: bool = False  # reported only when selected
    whole_kernel: bool = False  # holds for every launch, not only when a wave reaches the finding's address
    faulty: Example | None = None
    sound: Example | None = None

    def __post_init__(self) -> None:
        if RULES.setdefault(self.id, self) is not self:
            raise ValueError(f"rule {self.id} is defined twice")

    @property
    def family(self) -> str:
        return self.id.partition("-")[0]

    def finding(self, message: str, help: str, **fields: Any) -> Finding:
        defaults: dict[str, Any] = {"severity": self.severity, "hardware": self.hardware}
        return Finding(rule=self.id, message=message, help=help, **(defaults | fields))
