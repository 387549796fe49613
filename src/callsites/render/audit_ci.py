"""Audits for CI services: SARIF 2.1.0, and GitHub's workflow commands."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from callsites.model.errors import InputError
from callsites.model.findings import Audit, Finding
from callsites.render.audit_text import summary_lines, whereabouts
from callsites.render.terminal import printable
from callsites.verify.baseline import fingerprint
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
    audits: Sequence[Audit], failures: Sequence[InputError], rules: Sequence[Rule], version: str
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
    results = [result for audit in audits for result in _results(audit)]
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
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {
            "text": rule.reason + f" See DWARF 5, section {rule.clause}." * bool(rule.clause)
        },
        "defaultConfiguration": {"level": rule.severity},
    }


def _results(audit: Audit) -> Iterator[dict[str, object]]:
    seen: Counter[tuple[str, ...]] = Counter()
    for finding in audit.findings:
        path = _workspace_path(finding.file or audit.input)
        uri = "file://" * os.path.isabs(path) + quote(path, errors="replace")
        place: dict[str, object] = {"artifactLocation": {"uri": uri}}
        if finding.file and finding.line:
            column = {"startColumn": finding.column} if finding.column else {}
            place["region"] = {"startLine": finding.line, **column}
        location: dict[str, object] = {"physicalLocation": place}
        if finding.function:
            location["logicalLocations"] = [{"name": finding.function, "kind": "function"}]
        key = fingerprint(finding)
        seen[key] += 1
        digest = hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
        yield {
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": _message(_sentence(finding)),
            "locations": [location],
            "partialFingerprints": {"callsites/v1": f"{digest}:{seen[key]}"},
            "properties": {"input": audit.input, "arch": audit.arch},
        }


def github_lines(audit: Audit) -> Iterator[str]:
    for finding in sorted(audit.findings, key=lambda finding: finding.severity):
        properties = {
            "file": finding.file and _workspace_path(finding.file),
            "line": finding.line,
            "col": finding.column,
            "title": finding.rule,
        }
        listed = ",".join(f"{k}={_escaped(str(v), ':,')}" for k, v in properties.items() if v)
        yield f"::{finding.severity} {listed}::{_escaped(_sentence(finding))}"
    yield f"::notice title=callsites::{_escaped('; '.join(map(str.strip, summary_lines(audit))))}"


def github_failure(error: InputError) -> str:
    return f"::error title=callsites::{_escaped(str(error))}"


def _escaped(text: str, separators: str = "") -> str:
    return printable(text).translate({ord(c): f"%{ord(c):02X}" for c in "%" + separators})
