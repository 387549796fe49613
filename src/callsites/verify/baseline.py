"""Accepted findings, kept in a file, so that only new ones fail.

A finding is told by its rule, function, defining file and callee. None of those changes when the
program is linked again or lines move. Like findings are counted, so one more of them is new.
"""

import json
from collections import Counter
from collections.abc import Iterable

from callsites.model.errors import InputError, unreadable
from callsites.model.findings import Audit, Finding
from callsites.model.saving import save_atomically

VERSION = 1
_KEYS = ("rule", "function", "defined_in", "callee")
# These are about the whole binary. To let one pass for good would switch its rule off.
_NEVER_ACCEPTED = ("damaged-dwarf", "low-coverage")

Fingerprint = tuple[str, ...]


def fingerprint(finding: Finding) -> Fingerprint:
    return tuple(getattr(finding, key) or "" for key in _KEYS)


def read_baseline(path: str) -> Counter[Fingerprint]:
    remedy = "write it again with --update-baseline"
    try:
        with open(path, "rb") as file:
            content = json.load(file)
        if content["version"] != VERSION:
            cause = f"it has version {content['version']!r:.20}, and this release reads {VERSION}"
            raise InputError(path, cause, f"upgrade callsites, or {remedy}")
        rows = content["findings"]
        keys = [(*(str(row[key]) for key in _KEYS), str(row.get("known", ""))) for row in rows]
        return Counter({key: int(row["count"]) for key, row in zip(keys, rows, strict=True)})
    except FileNotFoundError as error:
        raise InputError(path, "no such baseline", "create it with --update-baseline") from error
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise InputError(path, "it is not a baseline, or is damaged", remedy) from error


def _row_key(finding: Finding) -> Fingerprint:
    return (*fingerprint(finding), finding.known or "")


def accepted_findings(audits: Iterable[Audit]) -> Counter[Fingerprint]:
    """A function that several binaries share counts once, so each binary is held to its own."""
    accepted: Counter[Fingerprint] = Counter()
    for audit in audits:
        accepted |= Counter(_row_key(f) for f in audit.findings if f.rule not in _NEVER_ACCEPTED)
    return accepted


def write_baseline(path: str, accepted: Counter[Fingerprint]) -> None:
    rows = []
    for (*key, known), count in sorted(accepted.items()):
        row = dict(zip(_KEYS, key, strict=True), count=count)
        rows.append(row | {"known": known} if known else row)
    lines = ",".join(f"\n  {json.dumps(row)}" for row in rows)  # One a line, for version control.
    save_atomically(path, f'{{"version": {VERSION}, "findings": [{lines}\n]}}\n'.encode())


def beyond(findings: list[Finding], accepted: Counter[Fingerprint]) -> list[Finding]:
    """The findings that are left once the accepted ones are taken away.

    A row that names no known fault stands for any like finding. Those that would fail go first.
    """
    left, hidden = accepted.copy(), set()
    for number, finding in sorted(enumerate(findings), key=lambda pair: bool(pair[1].known)):
        for key in (_row_key(finding), (*fingerprint(finding), "")):
            if left[key] > 0:
                left[key] -= 1
                hidden.add(number)
                break
    return [finding for number, finding in enumerate(findings) if number not in hidden]


def without_accepted(audit: Audit, accepted: Counter[Fingerprint]) -> Audit:
    new = beyond(audit.findings, accepted)
    return audit._replace(findings=new, in_baseline=len(audit.findings) - len(new))
