"""A finished audit."""

from typing import Literal, NamedTuple

Severity = Literal["error", "warning"]


class Finding(NamedTuple):
    """One fault. What is not known, or does not apply, is None."""

    rule: str
    severity: Severity
    message: str
    function: str | None = None
    address: int | None = None
    """The instruction's file address, or else the one that the entry states."""
    file: str | None = None
    line: int | None = None
    column: int | None = None
    die_offset: int | None = None
    """Of the call site, or of the function if the fault is a missing entry."""
    instruction: str | None = None
    callee: str | None = None
    defined_in: str | None = None
    """The name of the file that defines the function, which tells static namesakes apart."""
    section: str | None = None
    """In an object file: the section from whose start `address` counts."""
    known: str | None = None
    """The id of the toolchain's known fault that this is a case of."""
    producer: str | None = None
    """The unit's DW_AT_producer, in full."""
    inlined_at_file: str | None = None
    """If `file` is a system header: the user's own source, into which its code was inlined."""
    inlined_at_line: int | None = None
    entry: tuple[str, ...] | None = None
    """On request: the entry, its attributes and its parameters, as lines of text."""
    code: tuple[str, ...] | None = None
    """On request: the instructions that lead to the call."""


class Tally(NamedTuple):
    """Counts over some functions that have DWARF. They add up."""

    functions: int = 0
    flagged_complete: int = 0
    call_sites: int = 0
    tail_call_sites: int = 0
    with_origin: int = 0
    with_target: int = 0
    """Those without an origin that have a target expression."""
    parameters: int = 0
    entry_bytes: int = 0
    calls_in_code: int = 0
    calls_described: int = 0
    tail_calls_in_code: int = 0
    tail_calls_described: int = 0

    @staticmethod
    def total(tallies: "list[Tally]") -> "Tally":
        return Tally(*map(sum, zip(*tallies, strict=True)))

    @property
    def coverage(self) -> float | None:
        """The percentage of the calls and tail calls in the code that have an entry."""
        in_code = self.calls_in_code + self.tail_calls_in_code
        return (
            100 * (self.calls_described + self.tail_calls_described) / in_code if in_code else None
        )


class Audit(NamedTuple):
    """What was found in one binary, or in one slice of a universal binary."""

    input: str
    arch: str
    findings: list[Finding]
    by_producer: dict[str, Tally]
    rules: list[str]
    """The rules that ran."""
    skipped: list[str]
    """What could not be checked, and why."""
    debug_info_bytes: int
    tail_callees: dict[tuple[str, str], list[str]]
    """On request: for each function, by name and defining file, where its tail calls lead."""
    in_baseline: int = 0
    """How many findings were left out because the baseline has them."""

    @property
    def tally(self) -> Tally:
        return Tally.total(list(self.by_producer.values()))


class WithoutDwarf(NamedTuple):
    """A binary in a folder that was passed over."""

    input: str


class TailCallChange(NamedTuple):
    function: str
    defined_in: str
    gained: list[str]
    lost: list[str]


class BuildDiff(NamedTuple):
    """Two builds of one program."""

    old: Audit
    new: Audit
    changes: list[TailCallChange]
    """For the functions that both builds have."""
    added_functions: int
    removed_functions: int
    new_findings: list[Finding]
    """Those of the new build for which the old one has no like finding."""
    fixed_findings: list[Finding]
