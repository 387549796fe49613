"""How the tail calls and the findings of two builds differ."""

from callsites.model.findings import Audit, BuildDiff, Finding, TailCallChange
from callsites.verify.baseline import accepted_findings, beyond


def compare(old: Audit, new: Audit) -> BuildDiff:
    before, after = old.tail_callees, new.tail_callees
    changes = [
        TailCallChange(
            *function,
            gained=[name for name in after[function] if name not in before[function]],
            lost=[name for name in before[function] if name not in after[function]],
        )
        for function in sorted(before.keys() & after.keys())
        if before[function] != after[function]
    ]
    added, removed = after.keys() - before.keys(), before.keys() - after.keys()
    return BuildDiff(
        old, new, changes, len(added), len(removed), _only_in(new, old), _only_in(old, new)
    )


def _only_in(audit: Audit, other: Audit) -> list[Finding]:
    """Findings are matched as a baseline matches them, so addresses and lines may move."""
    return beyond(audit.findings, accepted_findings([other]))
