"""Statistics and comparisons for people."""

from collections import Counter
from collections.abc import Iterator

from callsites.model.findings import Audit, BuildDiff, Tally
from callsites.render.audit_text import Style, findings_lines, verdict
from callsites.render.palette import Palette
from callsites.render.terminal import counted, printable, table


def _figures(tally: Tally, audit: Audit) -> list[tuple[str, int, int | None]]:
    """Each has a label, a count, and what it is a share of."""
    sites = tally.call_sites
    rows = [
        ("functions", tally.functions, None),
        ("  flagged complete", tally.flagged_complete, tally.functions),
        ("call sites", sites, None),
        ("  tail calls", tally.tail_call_sites, sites),
        ("  with an origin", tally.with_origin, sites),
        ("  with only a target", tally.with_target, sites),
        ("  with neither", sites - tally.with_origin - tally.with_target, sites),
        ("parameters", tally.parameters, None),
        ("bytes of .debug_info", tally.entry_bytes, audit.debug_info_bytes),
    ]
    of_code = [
        ("calls in the code", tally.calls_in_code, None),
        ("  described", tally.calls_described, tally.calls_in_code),
        ("tail calls in the code", tally.tail_calls_in_code, None),
        ("  described", tally.tail_calls_described, tally.tail_calls_in_code),
    ]
    return rows + (of_code if audit.tally.coverage is not None else [])


def _cells(count: int, whole: int | None) -> list[str]:
    return [f"{count:,}", f"{count / whole:.1%}" if whole else ""]


def statistics_lines(audit: Audit, palette: Palette) -> Iterator[str]:
    yield palette.strong(printable(f"{audit.input} ({audit.arch})"))
    figures = _figures(audit.tally, audit)
    yield from table([[f"  {label}", *_cells(n, whole)] for label, n, whole in figures], "<>>")
    yield ""
    rows = [["  producer", "functions", "complete", "call sites", "tail calls", "described"]]
    for name, tally in audit.by_producer.items():
        complete = _cells(tally.flagged_complete, tally.functions)[1]
        described = "" if tally.coverage is None else f"{tally.coverage:.1f}%"
        counts = [f"{n:,}" for n in (tally.functions, tally.call_sites, tally.tail_call_sites)]
        rows.append([f"  {name}", counts[0], complete, *counts[1:], described])
    yield from table(rows, "<>>>>>")
    yield from (printable(f"  skipped {item}") for item in audit.skipped)


def comparison_lines(comparison: BuildDiff, style: Style) -> Iterator[str]:
    old, new, palette = comparison.old, comparison.new, style.palette
    yield palette.strong(printable(f"{old.input} -> {new.input} ({new.arch})"))
    rows = [["", "old", "", "new", "", "change"]]
    for before, after in zip(_figures(old.tally, old), _figures(new.tally, new), strict=False):
        change = f"{after[1] - before[1]:+,}" if after[1] != before[1] else ""
        rows.append([f"  {before[0]}", *_cells(*before[1:]), *_cells(*after[1:]), change])
    yield from table(rows, "<>>>>>")
    yield ""
    for each in comparison.changes:
        name = each.function + (f" ({each.defined_in})" if each.defined_in else "")
        if each.gained:
            yield palette.added(printable(f"+ {name} now tail-calls {', '.join(each.gained)}"))
        if each.lost:
            yield palette.doubtful(
                printable(f"- {name} no longer tail-calls {', '.join(each.lost)}")
            )
    yield (
        f"{counted(len(comparison.changes), 'function')} gained or lost tail calls; "
        f"the new build adds {counted(comparison.added_functions, 'function')}, "
        f"and drops {comparison.removed_functions:,}"
    )
    yield ""
    yield from findings_lines(comparison.new_findings, style)
    yield f"only in the new build: {verdict(comparison.new_findings)}"
    fixed = Counter(finding.known or finding.rule for finding in comparison.fixed_findings)
    kinds = ", ".join(f"{name} ({count:,})" for name, count in fixed.most_common())
    yield f"only in the old build: {verdict(comparison.fixed_findings)}" + (kinds and f": {kinds}")
    for audit in (old, new):
        yield from (printable(f"{audit.input}: skipped {item}") for item in audit.skipped)
