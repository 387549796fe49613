"""Seastar's lists of addresses. They count as in each module's file; the program has no name."""

import re

from callsites.model.report import Addition, Callers
from callsites.reports.text.dialect import (
    ADDRESS,
    Context,
    Dialect,
    Row,
    Sign,
    mark_of,
    named,
    role_of,
)


class Seastar(Dialect):
    SIGNS = (Sign("Backtrace:"),)
    HEADING = "Backtrace:$"
    START = r"(?<!\S)\S"
    ROW = rf"(?:(?P<module>\S+)\+)?(?P<address>{ADDRESS})(?: \[(?:likely )?tail call\])?$"
    NOTE = (
        r"(?P<begins>(?P<fatal>Segmentation fault|Aborting)|stalled for \d+ ms)"
        r" on shard (?P<thread>\d+)"
    )
    CALLERS = Callers.INSIDE_CALLS
    STARTS_AT_PC = False
    PATIENCE = 0
    MAY_NAME_PROGRAM_BY_TITLE = True

    def note(self, line: re.Match[str], context: Context) -> None:
        super().note(line, context)
        context.crashed = bool(line["fatal"])

    def read(self, row: re.Match[str]) -> Row:
        label = row["module"] or "?"
        found = Row(None, named(None), role_of(row), label, module_label=label)
        return found._replace(file_address=int(row["address"], 16))

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        module = "" if frame.module.path == "?" else f"{frame.module.path}+"
        digits = len(beside["address"]) if beside["address"].startswith("0x0") else 0
        return [f"{module}{frame.file_address:#0{digits}x}{mark_of(frame)}"]
