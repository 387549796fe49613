"""The table that ends the audit of several binaries."""

from collections import Counter
from collections.abc import Iterator

from callsites.model.findings import Audit
from callsites.render.terminal import counted, printable, table
from callsites.verify.producers import producer_name

_NAMED_FILES = 3


class Summary:
    """Counts by rule and producer, kept up as each audit is printed and dropped."""

    def __init__(self) -> None:
        self.binaries = 0
        self.without_dwarf: list[str] = []
        self._call_sites = self._without_sites = 0
        self._findings: Counter[tuple[str, str, str, str]] = Counter()
        self._affected: Counter[tuple[str, str, str, str]] = Counter()

    def add(self, audit: Audit) -> None:
        self.binaries += 1
        self._call_sites += audit.tally.call_sites
        self._without_sites += not audit.tally.call_sites
        found = Counter(
            (f.known or "", f.severity, f.rule, producer_name(f.producer or "").partition(" (")[0])
            for f in audit.findings
        )
        self._findings.update(found)
        self._affected.update(found.keys())

    def skipped(self, names_all: bool) -> str:
        files = list(dict.fromkeys(self.without_dwarf))
        named = files if names_all else files[:_NAMED_FILES]
        more = f" and {len(files) - len(named):,} more" if len(named) < len(files) else ""
        return f"skipped {counted(len(files), 'file')} with no DWARF: {', '.join(named)}{more}"

    def lines(self, failures: int, names_all: bool) -> Iterator[str]:
        binaries = f"{self.binaries:,} {'binary' if self.binaries == 1 else 'binaries'}"
        yield ""
        yield f"Summary: checked {counted(self._call_sites, 'call site')} in {binaries}"
        if self._without_sites:
            yield f"  found no call sites in {self._without_sites:,} of them"
        if self.without_dwarf:
            yield printable(f"  {self.skipped(names_all)}")
        if failures:
            yield f"  could not check {counted(failures, 'file')}"
        rows = [["  rule", "producer", "findings", "binaries", "kind"]]
        for key, count in sorted(self._findings.items()):
            known, severity, rule, producer = key
            kind = f"known: {known}" if known else severity
            rows.append([f"  {rule}", producer, f"{count:,}", f"{self._affected[key]:,}", kind])
        yield from table(rows, "<<>><") if self._findings else ()
