"""The explanations of rules and known faults, for a terminal and as docs/rules.md."""

import textwrap
from collections.abc import Iterator, Sequence

from callsites.render.terminal import table
from callsites.verify.catalogue import is_default
from callsites.verify.known.catalogue import KnownFault
from callsites.verify.rule import Rule


def _facts(rule: Rule) -> str:
    facts = [rule.severity, f"group {rule.group}"]
    if rule.clause:
        facts.append(f"DWARF 5 section {rule.clause}")
    if rule.needs_code:
        facts.append("needs the code")
    if not is_default(rule):
        facts.append("off by default")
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


def _known_facts(fault: KnownFault) -> list[tuple[str, str]]:
    producers = []
    for family, bounds in (fault.producers or {}).items():
        first = f" from {bounds['first']}" if "first" in bounds else ""
        producers.append(family + first + (f" up to {bounds['last']}" if "last" in bounds else ""))
    facts = [
        ("Producers", ", ".join(producers) or "any"),
        ("Seen in", fault.seen),
        ("Found by", ", ".join(fault.rules)),
        ("Effect", fault.effect),
        ("Advice", fault.advice),
    ]
    return [*facts, ("Report", fault.upstream)] if fault.upstream else facts


def known_list(faults: Sequence[KnownFault]) -> list[str]:
    return table([[fault.id, "known", fault.summary] for fault in faults], "<<<")


def known_text(fault: KnownFault) -> str:
    facts = "\n".join(table([[f"{name}:", text] for name, text in _known_facts(fault)], "<<"))
    return f"{fault.id} (a known fault)\n\n{textwrap.fill(fault.summary, 88)}\n\n{facts}"


def rules_markdown(rules: Sequence[Rule], faults: Sequence[KnownFault]) -> Iterator[str]:
    yield "# Rules\n\n`callsites rules --format markdown` writes this page.\n"
    yield "| Rule | Severity | Finds |\n|---|---|---|"
    for rule in rules:
        level = rule.severity if is_default(rule) else "off"
        yield f"| [`{rule.name}`](#{rule.name}) | {level} | {rule.summary} |"
    for rule in rules:
        explanation = textwrap.fill(f"{rule.summary} {rule.reason}", 100)
        yield f"\n## {rule.name}\n\n*{_facts(rule)}*\n\n{explanation}\n\n```\n{rule.example}\n```"
    if faults:
        yield "\n# Known faults\n\nThese are reported, but fail a run only with `--fail-on-known`."
    for fault in faults:
        yield f"\n## {fault.id}\n\n{fault.summary}\n"
        yield from (f"- {name}: {text}" for name, text in _known_facts(fault))
