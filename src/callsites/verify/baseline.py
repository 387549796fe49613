"""Accepted findings, kept in a file, so that only new ones fail.

A finding is told by its rule, function, defining file and callee. None of those changes when the
program is linked again or lines move. Like findings are counted, so one more of them is new.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable

from callsites.model.errors import InputError, unreadable
from callsites.model.findings import Audit, Finding
from callsites.model.saving import save_atomically

VERSION = 1
_KEYS = ("rule", "function", "defined_in", "callee")
# These are about the whole binary. To let one pass for good would switch its rule off.
_NEVER_ACCEPTED = ("damaged-dwarf", "low-coverage")
_CLOSURE_NUMBER = r"(?:(?<=\$_)|(?<='lambda)|(?<=\)#)|(?<=closure#)|(?<=closure_env#))\d+"

Fingerprint = tuple[str, ...]


def fingerprint(finding: Finding) -> Fingerprint:
    return tuple(_unnumbered(getattr(finding, key) or "") for key in _KEYS)


def _unnumbered(name: str) -> str:
    """Compilers number the closures of a function, so a new one renames those after it."""
    return re.sub(_CLOSURE_NUMBER, "", name)


def read_baseline(path: str) -> Counter[Fingerprint]:
    remedy = "write it again with --update-baseline"
    try:
        with open(path, "rb") as file:
            content = json.load(file)
        if content["version"] != VERSION:
            cause = f"it has version {content['version']!r:.20}, and this release reads {VERSION}"
            raise InputError(path, cause, f"upgrade callsites, or {remedy}")
        accepted: Counter[Fingerprint] = Counter()
        for row in content["findings"]:
            key = (*(_unnumbered(str(row[key])) for key in _KEYS), str(row.get("known", "")))
            accepted[key] += int(row["count"])
        return accepted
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


def of_other_rules(path: str, rules: Collection[str]) -> Counter[Fingerprint]:
    """What a baseline has accepted of the rules that are not run now, if there is a sound one."""
    try:
        return Counter({key: n for key, n in read_baseline(path).items() if key[0] not in rules})
    except InputError:
        return Counter()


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
