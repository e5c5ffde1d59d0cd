"""`wavetank explain`: what a rule means, and which rules are behind what hardware said."""

import re
from collections.abc import Iterable

import click

from wavetank.cli import options
from wavetank.findings import RULES, Rule, reference, statuses
from wavetank.findings.selection import no_such_rule
from wavetank.findings.statuses import Status
from wavetank.rules import all_rules


def _look_up(text: str) -> tuple[list[Rule], list[Status]]:
    """By id, by what hardware said, or by an id's first words. A pasted line may hold either."""
    words = re.findall(r"[a-z0-9-]+", text.lower().replace("_", "-"))
    all_rules()
    if named := [RULES[word] for word in words if word in RULES]:
        return named[:1], []
    if said := statuses.recognise(text):
        return [rule for status in said for rule in statuses.behind(status, RULES.values())], said
    prefix = "".join(f"{word.rstrip('-')}-" for word in words)
    if family := [rule for rule in RULES.values() if rule.id.startswith(prefix) and (words or not text)]:
        return family, []
    raise no_such_rule(text, [status.name for status in statuses.STATUSES])


def _text(rules: list[Rule], said: Iterable[Status]) -> str:
    if said:
        return "\n\n".join(reference.causes(status, RULES.values()) for status in said)
    return reference.explanation(rules[0]) if len(rules) == 1 else reference.table(rules)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, metavar="[RULE | FAMILY | STATUS]")
@options.format_option("markdown")
def command(words: tuple[str, ...], output_format: str) -> None:
    """Explain a rule, or an error from hardware such as 0x1010. Alone, list the rules."""
    rules, said = _look_up(" ".join(words))
    if output_format == "json":
        options.print_json(
            {"statuses": [status._asdict() for status in said], "rules": reference.ordered(rules)}
        )
    elif output_format == "markdown":
        click.echo(reference.page(rules), nl=False)
    else:
        click.echo(_text(rules, said))
