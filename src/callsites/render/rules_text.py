"""The rules' explanations, for a terminal and as docs/rules.md."""

import textwrap
from collections.abc import Iterator, Sequence

from callsites.render.terminal import table
from callsites.verify.catalogue import is_default
from callsites.verify.rule import Rule


def _facts(rule: Rule) -> str:
    facts = [rule.severity, f"group {rule.group}"]
    facts += [f"DWARF 5 section {rule.clause}"] * bool(rule.clause)
    facts += ["needs the code"] * rule.needs_code + ["off by default"] * (not is_default(rule))
    return ", ".join(facts)


def rule_list(rules: Sequence[Rule]) -> list[str]:
    levels = [rule.severity if is_default(rule) else "off" for rule in rules]
    return table(
        [[r.name, level, r.summary] for r, level in zip(rules, levels, strict=True)], "<<<"
    )


def rule_text(rule: Rule) -> str:
    explanation = textwrap.fill(f"{rule.summary} {rule.reason}", 88)
    return (
        f"{rule.name} ({_facts(rule)})\n\n{explanation}\n\n{textwrap.indent(rule.example, '    ')}"
    )


def rules_markdown(rules: Sequence[Rule]) -> Iterator[str]:
    yield "# Rules\n\n`callsites rules --format markdown` writes this page.\n"
    yield "| Rule | Severity | Finds |\n|---|---|---|"
    for rule in rules:
        level = rule.severity if is_default(rule) else "off"
        yield f"| [`{rule.name}`](#{rule.name}) | {level} | {rule.summary} |"
    for rule in rules:
        explanation = textwrap.fill(f"{rule.summary} {rule.reason}", 100)
        yield f"\n## {rule.name}\n\n*{_facts(rule)}*\n\n{explanation}\n\n```\n{rule.example}\n```"
