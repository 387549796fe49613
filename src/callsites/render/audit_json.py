"""Audits, statistics and comparisons for programs."""

from callsites.model.errors import InputError
from callsites.model.findings import Audit, BuildDiff, Finding, Tally

VERSION = 1


def audit_to_json(audit: Audit) -> dict[str, object]:
    """The object that `callsites verify --format json` prints."""
    tally = audit.tally
    checked: dict[str, object] = {"functions": tally.functions, "call_sites": tally.call_sites}
    if tally.coverage is not None:
        checked["coverage"] = round(tally.coverage, 2)
    return {
        **_heading(audit),
        "checked": checked | {"rules": audit.rules},
        "skipped": audit.skipped,
        "in_baseline": audit.in_baseline,
        "findings": [_finding(finding) for finding in audit.findings],
    }


def failure_to_json(name: str, error: InputError) -> dict[str, object]:
    """Stands in for an input that could not be read, so that lines and inputs stay paired."""
    nothing = {"checked": {"functions": 0, "call_sites": 0}, "skipped": [], "findings": []}
    return {"version": VERSION, "input": name, "error": str(error), **nothing}


def _heading(audit: Audit) -> dict[str, object]:
    return {"version": VERSION, "input": audit.input, "arch": audit.arch}


def _finding(finding: Finding) -> dict[str, object]:
    fields = {key: value for key, value in finding._asdict().items() if value is not None}
    for key in fields.keys() & {"address", "die_offset"}:
        fields[key] = hex(fields[key])
    for key in fields.keys() & {"entry", "code"}:
        fields[key] = list(fields[key])
    return fields


def statistics_to_json(audit: Audit) -> dict[str, object]:
    return {
        **_heading(audit),
        "debug_info_bytes": audit.debug_info_bytes,
        "skipped": audit.skipped,
        "total": _tally(audit.tally),
        "by_producer": {name: _tally(tally) for name, tally in audit.by_producer.items()},
    }


def _tally(tally: Tally) -> dict[str, object]:
    return tally._asdict() | {"coverage": tally.coverage and round(tally.coverage, 2)}


def comparison_to_json(comparison: BuildDiff) -> dict[str, object]:
    return {
        "version": VERSION,
        "old": statistics_to_json(comparison.old),
        "new": statistics_to_json(comparison.new),
        "added_functions": comparison.added_functions,
        "removed_functions": comparison.removed_functions,
        "changes": [change._asdict() for change in comparison.changes],
        "new_findings": [_finding(finding) for finding in comparison.new_findings],
        "fixed_findings": [_finding(finding) for finding in comparison.fixed_findings],
    }
