"""Turns the options that choose findings, and the [tool.wavetank] table, into a `Policy`."""

import os
import tomllib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from wavetank.findings import InputError
from wavetank.findings.baseline import Baseline
from wavetank.findings.policy import Policy
from wavetank.findings.selection import Selection, no_such_rule
from wavetank.rules import all_rules

Texts = str | Iterable[str]
_Saved = tuple[str, ...] | str


def chosen(select: Texts, ignore: Texts, deny: Texts) -> Selection:
    """Refuses a selector that names no rule."""
    selection = Selection.of(select, ignore, deny)
    if selection.unknown() and all_rules() and (unknown := selection.unknown()):
        raise no_such_rule(unknown[0], ("errors", "warnings", "notes", "all", "default"))
    return selection


def policy_of(
    select: Texts = (),
    ignore: Texts = (),
    deny: Texts = (),
    baseline: str | os.PathLike[str] | None = None,
    stop_at_first_error: bool = False,
) -> Policy:
    if not isinstance(baseline, str | os.PathLike | None):
        raise InputError(f"baseline must be a path, not a {type(baseline).__name__}")
    accepted = None if baseline is None else Baseline(Path(baseline))
    return Policy(chosen(select or (), ignore or (), deny or ()), accepted, bool(stop_at_first_error))


class Table(msgspec.Struct, forbid_unknown_fields=True):
    """[tool.wavetank]. Paths are relative to the file."""

    select: _Saved = ()
    ignore: _Saved = ()
    deny: _Saved = ()
    target: _Saved = ()
    exclude: _Saved = ()
    include: _Saved = ()
    define: _Saved = ()
    device: str | None = None
    rocm: str | float | None = None
    baseline: str | None = None


def listed(value: _Saved) -> tuple[str, ...]:
    """A setting may be one text or a list of them."""
    return (value,) if isinstance(value, str) else value


class Config:
    """The table of the file given, or of the nearest pyproject.toml that has one."""

    def __init__(self, given: Path | None = None, start: Path | None = None) -> None:
        self.table = Table()
        self.folder = Path()
        start = start or Path.cwd()
        nearby = (folder / "pyproject.toml" for folder in (start, *start.parents))
        for path in [given] if given else filter(Path.is_file, nearby):
            if (table := _read(path)) is not None:
                self.table = table
                self.folder = path.parent
                return
        if given:
            raise InputError(f"{given} has no [tool.wavetank] table")

    def selection(self, select: Iterable[str], ignore: Iterable[str], deny: Iterable[str]) -> Selection:
        """`select` replaces the table's. The others add to it."""
        select = tuple(select)
        saved_ignore = (each for each in listed(self.table.ignore) if each not in select)
        return chosen(
            select or self.table.select, (*ignore, *saved_ignore), (*deny, *listed(self.table.deny))
        )

    def baseline(self, given: Path | None) -> Baseline | None:
        if given:
            return Baseline(given)
        return Baseline(self.folder / self.table.baseline) if self.table.baseline else None


def _read(path: Path) -> Table | None:
    try:
        tools = tomllib.loads(path.read_text("utf-8-sig"), parse_float=str).get("tool")
        if isinstance(tools, dict) and "wavetank" in tools:
            return msgspec.convert(tools["wavetank"], Table)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except msgspec.ValidationError as error:
        keys = ", ".join(Table.__struct_fields__)
        raise InputError(f"{path}: [tool.wavetank]: {error}; its keys are {keys}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    return None
