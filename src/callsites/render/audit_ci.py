"""Audits for CI services: SARIF 2.1.0, and GitHub's workflow commands."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from callsites.model.errors import InputError
from callsites.model.findings import Audit, Finding
from callsites.render.audit_text import known_lines, summary_lines, whereabouts
from callsites.render.terminal import printable
from callsites.verify.baseline import fingerprint
from callsites.verify.known.catalogue import known_faults
from callsites.verify.rule import Rule


def _workspace_path(path: str) -> str:
    """Services attach a finding to a file by its path from the checkout, where CI runs."""
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative


def _sentence(finding: Finding) -> str:
    subject = f"{finding.function}: " if finding.function else ""
    details = whereabouts(finding)
    return printable(subject + finding.message + (f" ({details})" if details else ""))


def to_sarif(
    audits: Sequence[Audit],
    failures: Sequence[InputError],
    rules: Sequence[Rule],
    version: str,
    known_fails: bool,
) -> dict[str, object]:
    notes = [("error", str(error)) for error in failures]
    notes += [("note", "; ".join(map(str.strip, summary_lines(audit)))) for audit in audits]
    invocation = {
        "executionSuccessful": not failures,
        "toolExecutionNotifications": [
            {"level": level, "message": _message(text)} for level, text in notes
        ],
    }
    driver = {"name": "callsites", "version": version, "rules": [_rule(r) for r in rules]}
    results = [result for audit in audits for result in _results(audit, known_fails)]
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "invocations": [invocation], "results": results}],
    }


def _message(text: str) -> dict[str, str]:
    """Even plain text has links in square brackets, and placeholders in braces."""
    escapes = {"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"}
    return {"text": text.translate(str.maketrans(escapes))}


def _rule(rule: Rule) -> dict[str, object]:
    description = rule.reason + (f" See DWARF 5, section {rule.clause}." if rule.clause else "")
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": description},
        "help": {
            "text": f"{rule.summary} {description}\n\n{rule.example}",
            "markdown": f"{rule.summary} {description}\n\n```\n{rule.example}\n```",
        },
        "defaultConfiguration": {"level": rule.severity},
    }


def _own_place(finding: Finding) -> tuple[str | None, int | None, int | None]:
    """The file, line and column to point at. A system header is not in the user's checkout."""
    if finding.inlined_at_file:
        return finding.inlined_at_file, finding.inlined_at_line, None
    return finding.file, finding.line, finding.column


def _location(path: str, line: int | None, column: int | None) -> dict[str, object]:
    path = _workspace_path(path)
    uri = ("file://" if os.path.isabs(path) else "") + quote(path, errors="replace")
    place: dict[str, object] = {"artifactLocation": {"uri": uri}}
    if line:
        place["region"] = {"startLine": line, **({"startColumn": column} if column else {})}
    return {"physicalLocation": place}


def _results(audit: Audit, known_fails: bool) -> Iterator[dict[str, object]]:
    seen: Counter[tuple[str, ...]] = Counter()
    for finding in audit.findings:
        file, line, column = _own_place(finding)
        location = _location(file, line, column) if file else _location(audit.input, None, None)
        if finding.function:
            location["logicalLocations"] = [{"name": finding.function, "kind": "function"}]
        key = fingerprint(finding)
        seen[key] += 1
        digest = hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
        facts = {name: getattr(finding, name) for name in ("known", "producer", "entry", "code")}
        facts = {name: value for name, value in facts.items() if value}
        result: dict[str, object] = {
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": _message(_sentence(finding)),
            "locations": [location],
            "partialFingerprints": {"callsites/v1": f"{digest}:{seen[key]}"},
            "properties": {"input": audit.input, "arch": audit.arch, **facts},
        }
        if finding.inlined_at_file and finding.file:
            result["relatedLocations"] = [_location(finding.file, finding.line, finding.column)]
        if finding.known and not known_fails:
            # Not every service heeds a suppression, and an error would fail its check.
            reason = known_faults()[finding.known].summary
            result["level"] = "note"
            result["suppressions"] = [{"kind": "external", "justification": reason}]
        yield result


def github_lines(audit: Audit, known_fails: bool) -> Iterator[str]:
    for finding in sorted(audit.findings, key=lambda finding: finding.severity):
        if finding.known and not known_fails:
            continue
        file, line, column = _own_place(finding)
        properties = {
            "file": file and _workspace_path(file),
            "line": line,
            "col": column,
            "title": finding.rule,
        }
        listed = ",".join(f"{k}={_escaped(str(v), ':,')}" for k, v in properties.items() if v)
        yield f"::{finding.severity} {listed}::{_escaped(_sentence(finding))}"
    for text in [*known_lines(audit.findings), "; ".join(map(str.strip, summary_lines(audit)))]:
        yield f"::notice title=callsites::{_escaped(text)}"


def github_failure(error: InputError) -> str:
    return f"::error title=callsites::{_escaped(str(error))}"


def _escaped(text: str, separators: str = "") -> str:
    return printable(text).translate({ord(c): f"%{ord(c):02X}" for c in "%" + separators})
