"""The options that choose findings, which `check` and every way of running share."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from wavetank import files
from wavetank.api.policy import Config
from wavetank.findings import KernelError, baseline
from wavetank.findings.policy import Policy
from wavetank.findings.text import printable

BASELINE = files.Kind("a wavetank baseline", baseline.is_baseline)
NAMES = ("select", "ignore", "deny", "baseline", "write_baseline", "config", "stop_at_first_error")
EPILOG = "RULES are separated by commas: ids, families (wait), severities (warnings), default or all."


def _rules_option(name: str, help: str) -> Callable[[Any], Any]:
    return click.option(name, multiple=True, metavar="RULES", help=help)


_OPTIONS = (
    _rules_option("--select", "Report only these.  [default: all but opt-in rules]"),
    _rules_option("--ignore", "Do not report these."),
    _rules_option("--deny", "Make errors of these. `unanalysed` fails on what could not be analysed."),
    click.option("--baseline", type=Path, metavar="FILE", help="Report only what this file does not list."),
    click.option("--write-baseline", type=Path, metavar="FILE", help="Accept today's findings."),
    click.option(
        "--config", type=Path, metavar="FILE", help="Settings.  [default: the nearest pyproject.toml]"
    ),
)


def selection_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def policy_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """For a command that runs kernels. It gets all of these options as one argument, `policy`."""

    @selection_options
    @click.option(
        "--stop-at-first-error", is_flag=True, help="Stop a launch where hardware would go on, too."
    )
    @functools.wraps(command)
    def with_policy(**params: Any) -> Any:
        path = params["write_baseline"]
        policy = take_policy(params)
        if path:
            return _accepting(path, policy, functools.partial(command, **params))
        return command(policy=policy, **params)

    return with_policy


def take_policy(params: dict[str, Any]) -> Policy:
    """Removes these options from a command's parameters."""
    select, ignore, deny, known, to_write, config, stop = (params.pop(name) for name in NAMES)
    saved = Config(config)
    accepted = None if to_write else saved.baseline(known)
    return Policy(saved.selection(select, ignore, deny), accepted, stop)


def _accepting(path: Path, policy: Policy, command: Callable[..., Any]) -> None:
    """Runs the command with a baseline that accepts everything, and then saves what it accepted."""
    files.check(path, BASELINE)
    draft = baseline.Draft(path)

    def save() -> None:
        files.write(path, draft.encoded(), BASELINE)
        click.echo(printable(f"{draft.known.total():,} accepted into {path}"), err=True)

    try:
        command(policy=replace(policy, baseline=draft))
    except (click.exceptions.Exit, KernelError):  # the run is over, although it may have failed
        save()
        raise
    save()
