"""An audit for people."""

import posixpath
from collections import Counter
from collections.abc import Iterator

from callsites.model.findings import Audit, Finding
from callsites.render.palette import Palette
from callsites.render.terminal import counted, printable

_SHOWN_PER_RULE = 5
_COMMONEST_CALLEES = 4


def audit_lines(audit: Audit, palette: Palette, show_all: bool) -> Iterator[str]:
    by_rule: dict[str, list[Finding]] = {}
    for finding in sorted(audit.findings, key=lambda finding: finding.severity):
        by_rule.setdefault(finding.rule, []).append(finding)
    for rule, findings in by_rule.items():
        shown = findings if show_all or len(findings) <= 2 * _SHOWN_PER_RULE else _varied(findings)
        for finding in shown:
            yield from _finding_lines(finding, palette)
        if len(shown) < len(findings):
            yield palette.strong(printable(_rest(rule, findings, len(shown))))
        yield ""
    yield from summary_lines(audit)


def _varied(findings: list[Finding]) -> list[Finding]:
    """A few, from different functions if there are that many."""
    firsts = {finding.function: finding for finding in reversed(findings)}
    wanted = set(list(firsts.values())[-_SHOWN_PER_RULE:])
    return [finding for finding in findings if finding in wanted][:_SHOWN_PER_RULE]


def _rest(rule: str, findings: list[Finding], shown: int) -> str:
    functions = counted(len({finding.function for finding in findings}), "function")
    text = f"... and {len(findings) - shown:,} more of {rule} (--all lists them), in {functions}"
    callees = Counter(finding.callee for finding in findings if finding.callee)
    commonest = [
        f"{name[:60]} ({n:,})" for name, n in callees.most_common(_COMMONEST_CALLEES) if n > 1
    ]
    return text + (f"; most often to {', '.join(commonest)}" if commonest else "")


def _finding_lines(finding: Finding, palette: Palette) -> Iterator[str]:
    style = palette.wrong if finding.severity == "error" else palette.doubtful
    subject = f"{finding.function}: " if finding.function else ""
    yield f"{style(finding.severity)}[{finding.rule}] {printable(subject + finding.message)}"
    if details := whereabouts(finding):
        yield palette.faint(f"    {printable(details)}")


def whereabouts(finding: Finding) -> str:
    parts = []
    if finding.file:
        parts.append(
            posixpath.basename(finding.file) + (f":{finding.line}" if finding.line else "")
        )
    if finding.die_offset is not None:
        parts.append(f"DIE {finding.die_offset:#x}")
    if finding.address is not None:
        parts.append(
            f"{finding.section}+" * bool(finding.section)
            + f"{finding.address:#x}"
            + (f": {finding.instruction}" * bool(finding.instruction))
        )
    return ", ".join(parts)


def summary_lines(audit: Audit) -> Iterator[str]:
    tally, severities = audit.tally, Counter(finding.severity for finding in audit.findings)
    found = [counted(severities[kind], kind) for kind in ("error", "warning") if severities[kind]]
    verdict = ", ".join(found) or "no findings"
    verdict += f", besides {audit.in_baseline:,} in the baseline" * bool(audit.in_baseline)
    checked = f"{counted(tally.call_sites, 'call site')} in {counted(tally.functions, 'function')}"
    yield printable(f"{audit.input} ({audit.arch}): {verdict}")
    described = (
        "" if tally.coverage is None else f"; they describe {tally.coverage:.1f}% of the calls"
    )
    yield f"  checked {checked} against {counted(len(audit.rules), 'rule')}{described}"
    yield from (printable(f"  skipped {item}") for item in audit.skipped)
