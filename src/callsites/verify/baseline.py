"""Known findings, kept in a file, so that only new ones fail.

A finding is known by its rule, function, defining file and callee. None of those changes when the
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
_NEVER_KNOWN = ("damaged-dwarf", "low-coverage")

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
        return Counter({tuple(str(row[key]) for key in _KEYS): int(row["count"]) for row in rows})
    except FileNotFoundError as error:
        raise InputError(path, "no such baseline", "create it with --update-baseline") from error
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise InputError(path, "it is not a baseline, or is damaged", remedy) from error


def known_findings(audits: Iterable[Audit]) -> Counter[Fingerprint]:
    """A function that several binaries share counts once, so each binary is held to its own."""
    known: Counter[Fingerprint] = Counter()
    for audit in audits:
        known |= Counter(fingerprint(f) for f in audit.findings if f.rule not in _NEVER_KNOWN)
    return known


def write_baseline(path: str, known: Counter[Fingerprint]) -> None:
    rows = [dict(zip(_KEYS, key, strict=True), count=n) for key, n in sorted(known.items())]
    lines = ",".join(f"\n  {json.dumps(row)}" for row in rows)  # One a line, for version control.
    save_atomically(path, f'{{"version": {VERSION}, "findings": [{lines}\n]}}\n'.encode())


def without_known(audit: Audit, known: Counter[Fingerprint]) -> Audit:
    left, new = known.copy(), []
    for finding in audit.findings:
        left[fingerprint(finding)] -= 1
        if left[fingerprint(finding)] < 0:
            new.append(finding)
    return audit._replace(findings=new, in_baseline=len(audit.findings) - len(new))
