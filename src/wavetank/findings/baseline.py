"""Known findings, kept in a file so that only new ones fail a build.

An entry has no address, line or message, so it outlasts recompiling. It has a count instead.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from wavetank.findings.errors import InputError
from wavetank.findings.finding import Finding
from wavetank.findings.text import escaped

VERSION = 1

Key = tuple[str, str, str, str, str]  # the first five fields of an entry


class _Entry(msgspec.Struct):
    file: str
    target: str
    kernel: str
    rule: str
    severity: str
    count: Annotated[int, msgspec.Meta(ge=1)] = 1


class _Versioned(msgspec.Struct):
    wavetank_baseline: int


class _Document(_Versioned):
    findings: list[_Entry]


def _key(finding: Finding, path: Path) -> Key:
    file = os.path.relpath(finding.file, path.parent).replace(os.sep, "/") if finding.file else ""
    return escaped(file), finding.target or "", finding.kernel or "", finding.rule, finding.severity


def _counts(findings: Iterable[Finding], path: Path) -> Counter[Key]:
    counts: Counter[Key] = Counter()
    for finding in findings:
        counts[_key(finding, path)] += finding.count
    return counts


def _encoded(counts: Counter[Key]) -> bytes:
    entries = [_Entry(*key, count) for key, count in sorted(counts.items())]
    return msgspec.json.format(msgspec.json.encode(_Document(VERSION, entries))) + b"\n"


def encode(findings: Iterable[Finding], path: Path) -> bytes:
    """The contents for a baseline at `path`. Files are named from its folder."""
    return _encoded(_counts(findings, path))


def is_baseline(head: bytes) -> bool:
    return re.search(rb'"wavetank_baseline"\s*:', head) is not None


class Baseline:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.known: Counter[Key] = Counter()
        try:
            data = path.read_text("utf-8-sig")
            version = msgspec.json.decode(data, type=_Versioned).wavetank_baseline
            if version != VERSION:
                raise InputError(f"{path} is a baseline of version {version}; this wavetank reads {VERSION}")
            entries = msgspec.json.decode(data, type=_Document).findings
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}; --write-baseline makes one") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"{path} is not a wavetank baseline: {error}") from None
        for entry in entries:
            self.known[entry.file, entry.target, entry.kernel, entry.rule, entry.severity] += entry.count

    def new(self, findings: list[Finding]) -> list[Finding]:
        """Where a kernel has more of a rule's findings than it had, all are kept: any may be the new one."""
        excess = _counts(findings, self.path) - self.known
        return [finding for finding in findings if _key(finding, self.path) in excess]

    def may_accept(self, rule: str, kernel: str) -> bool:
        return any((kernel, rule) == (its_kernel, its_rule) for _, _, its_kernel, its_rule, _ in self.known)


class Draft(Baseline):
    """A baseline being written by a run. It accepts every finding, and keeps the most that one launch had."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.known = Counter()

    def new(self, findings: list[Finding]) -> list[Finding]:
        self.known |= _counts(findings, self.path)
        return []

    def may_accept(self, rule: str, kernel: str) -> bool:
        return True

    def encoded(self) -> bytes:
        return _encoded(self.known)
