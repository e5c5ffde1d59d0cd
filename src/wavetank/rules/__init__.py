"""Every rule, in a module for each family: its id, its explanation, and a faulty and a sound example.

A rule's constant is its id in capitals, so a search for either finds the code that reports it. Defining a
rule registers it in `findings.RULES`.
"""

import importlib
import pkgutil

from wavetank.findings import RULES, Rule


def rule(id: str) -> Rule:
    importlib.import_module(f"{__name__}.{id.partition('-')[0]}")
    return RULES[id]


def all_rules() -> dict[str, Rule]:
    """By id, a family at a time. A process that never lists them imports only those that it can report."""
    for family in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{family.name}")
    return dict(sorted(RULES.items(), key=lambda item: item[1].family))
