"""All the rules, and the user's choice among them."""

import os
from collections.abc import Iterable
from functools import cache
from importlib import import_module

from callsites.model.errors import InputError, suggestion
from callsites.verify import rules
from callsites.verify.rule import Rule

PLUG_IN_GROUPS = ("readytorun",)
GROUPS = (
    "structure",
    "addresses",
    "code",
    "values",
    "completeness",
    "portability",
    *PLUG_IN_GROUPS,
)


@cache
def all_rules() -> list[Rule]:
    files = [name for name in os.listdir(rules.__path__[0]) if name.endswith(".py")]
    modules = [name.removesuffix(".py") for name in files if name[0] != "_"]
    found: list[Rule] = [import_module(f"{rules.__name__}.{name}").RULE for name in modules]
    return sorted(found, key=lambda rule: (GROUPS.index(rule.group), rule.name))


def is_default(rule: Rule) -> bool:
    return rule.group != "portability"


def rules_named(name: str) -> list[Rule]:
    """One rule, a group, `default` or `all`."""
    found = [
        rule
        for rule in all_rules()
        if name in (rule.name, rule.group, "all") or (name == "default" and is_default(rule))
    ]
    if not found:
        known = [*GROUPS, *(rule.name for rule in all_rules())]
        remedy = suggestion(name, known) or "`callsites rules` lists them"
        raise InputError(name, "no rule has this name", remedy)
    return found


def chosen_rules(select: Iterable[str], ignore: Iterable[str]) -> list[Rule]:
    selected = {rule for name in select for rule in rules_named(name)}
    selected -= {rule for name in ignore for rule in rules_named(name)}
    return [rule for rule in all_rules() if rule in selected]
