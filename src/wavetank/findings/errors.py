"""The exceptions that wavetank raises. Nothing else escapes."""

from collections.abc import Iterable

from wavetank.findings.finding import Finding
from wavetank.findings.text import printable


def installing(extra: str) -> str:
    """Advice for a message. wavetank is not on PyPI, where its name would fetch another package."""
    return f"run `pip install '.[{extra}]'` in a clone of wavetank"


class Error(Exception):
    """Base of everything that wavetank raises."""

    def __str__(self) -> str:
        """Messages quote names and compilers, and may end up in a traceback, so they are made safe here."""
        return printable(Exception.__str__(self))


class InputError(Error):
    """A file, argument or option cannot be used as given."""


class UnsupportedError(Error):
    """The input is valid, but wavetank cannot handle it."""


class KernelError(Error):
    """A kernel cannot load or launch, or went wrong while running."""

    output = ""  # what it had printed
    ran_to_end = False  # whether the launch finished, since hardware would have gone on from these errors

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.findings))
