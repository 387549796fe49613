"""An audit for people."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from callsites.model.findings import Audit, Finding
from callsites.render.palette import Palette
from callsites.render.terminal import counted, printable
from callsites.verify.known.catalogue import known_faults

_SHOWN_PER_RULE = 5
_COMMONEST_CALLEES = 4


class Style(NamedTuple):
    palette: Palette
    lists_all: bool
    lists_known: bool
    """The cases of a known fault are shown like other findings, and not only counted."""


def audit_lines(audit: Audit, style: Style) -> Iterator[str]:
    yield from findings_lines(audit.findings, style)
    yield from summary_lines(audit)


def findings_lines(findings: list[Finding], style: Style) -> Iterator[str]:
    groups: dict[tuple[str, str | None], list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: (bool(finding.known), finding.severity)):
        if style.lists_known or not finding.known:
            groups.setdefault((finding.rule, finding.known), []).append(finding)
    for (rule, _), alike in groups.items():
        shown = alike if style.lists_all or len(alike) <= 2 * _SHOWN_PER_RULE else _varied(alike)
        for finding in shown:
            yield from _finding_lines(finding, style.palette)
        if len(shown) < len(alike):
            yield style.palette.strong(printable(_rest(rule, alike, len(shown))))
        yield ""
    yield from map(style.palette.faint, known_lines(findings))


def known_lines(findings: Iterable[Finding]) -> Iterator[str]:
    """One for each known fault."""
    for name, count in Counter(each.known for each in findings if each.known).most_common():
        yield f"known[{name}] {counted(count, 'time')}: {known_faults()[name].summary}"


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
    if finding.entry or finding.code:
        yield from (f"    {printable(line)}" for line in _report_lines(finding))
        yield ""


def _report_lines(finding: Finding) -> Iterator[str]:
    yield f"producer: {finding.producer or 'not stated'}"
    if finding.known and (upstream := known_faults()[finding.known].upstream):
        yield f"reported: {upstream}"
    for heading, lines in (("entry:", finding.entry), ("code:", finding.code)):
        if lines:
            yield heading
            yield from (f"  {line}" for line in lines)


def _place(file: str, line: int | None) -> str:
    return posixpath.basename(file) + (f":{line}" if line else "")


def whereabouts(finding: Finding) -> str:
    parts = []
    if finding.file:
        parts.append(_place(finding.file, finding.line))
    if finding.inlined_at_file:
        parts.append(f"inlined at {_place(finding.inlined_at_file, finding.inlined_at_line)}")
    if finding.die_offset is not None:
        parts.append(f"DIE {finding.die_offset:#x}")
    if finding.address is not None:
        section = f"{finding.section}+" if finding.section else ""
        instruction = f": {finding.instruction}" if finding.instruction else ""
        parts.append(f"{section}{finding.address:#x}{instruction}")
    if finding.known:
        parts.append(f"known as {finding.known}")
    return ", ".join(parts)


def verdict(findings: list[Finding]) -> str:
    kinds = Counter("known" if finding.known else finding.severity for finding in findings)
    found = [counted(kinds[kind], kind) for kind in ("error", "warning") if kinds[kind]]
    text = ", ".join(found) or "no findings"
    if kinds["known"]:
        text += f", besides {kinds['known']:,} from known faults of the toolchain"
    return text


def summary_lines(audit: Audit) -> Iterator[str]:
    tally, text = audit.tally, verdict(audit.findings)
    if not tally.call_sites and not audit.findings:
        text = "no call sites, so no findings"
    if audit.in_baseline:
        is_second = any(finding.known for finding in audit.findings)
        text += f"{' and' if is_second else ', besides'} {audit.in_baseline:,} in the baseline"
    checked = f"{counted(tally.call_sites, 'call site')} in {counted(tally.functions, 'function')}"
    yield printable(f"{audit.input} ({audit.arch}): {text}")
    described = (
        "" if tally.coverage is None else f"; they describe {tally.coverage:.1f}% of the calls"
    )
    yield f"  checked {checked} against {counted(len(audit.rules), 'rule')}{described}"
    yield from (printable(f"  skipped {item}") for item in audit.skipped)
