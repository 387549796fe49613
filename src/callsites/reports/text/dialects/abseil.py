"""What Abseil's handler of failure signals prints: the pc, then a walk of frame pointers."""

import re

from callsites.model.report import Addition, FoundBy
from callsites.reports.text.dialect import (
    ADDRESS,
    FATAL_SIGNAL,
    Context,
    Dialect,
    Role,
    Row,
    Sign,
    mark_of,
    named,
    returning,
    role_of,
)

_SMALLEST_SIGNAL_FRAME = 512


class Abseil(Dialect):
    SIGNS = (Sign("@ ", " *+0x"),)
    START = "(?:PC: )?@ "
    ROW = (
        rf"(?<!\S)(?P<first>PC: )?@(?P<address> +{ADDRESS}) +(?:(?P<size>\d{{1,9}})|\(unknown\))"
        r"  (?P<function>\S.*)"
    )
    NOTE = rf"(?P<begins>\*\*\* (?:(?P<fatal>{FATAL_SIGNAL})|SIG))"
    STARTS_AT_PC = False
    PATIENCE = 0

    def note(self, line: re.Match[str], context: Context) -> None:
        context.crashed = bool(line["fatal"])

    def read(self, row: re.Match[str]) -> Row:
        found = Row(int(row["address"], 16), named(row["function"]), role_of(row))
        return found._replace(found_by=FoundBy.FRAME_POINTER, is_pc=bool(row["first"]))

    def revise(self, rows: list[Row], matches: list[re.Match[str]]) -> list[Row]:
        """The walk starts in the handler, so the pc's caller comes only after the trampoline."""
        if not rows[0].is_pc or len(rows) == 1:
            return rows
        at = next((n for n in range(1, len(rows)) if not _is_handler(rows[n])), len(rows) - 1)
        is_large = int(matches[at]["size"] or _SMALLEST_SIGNAL_FRAME) >= _SMALLEST_SIGNAL_FRAME
        if rows[at].role is not Role.SIGNAL and (rows[at].source.function or not is_large):
            return [rows[0], rows[1]._replace(follows_omission=True), *rows[2:]]
        if rows[at + 1 :] and rows[at + 1].address == rows[0].address:  # The pc once more.
            at += 1
        handlers = [row._replace(role=Role.IGNORED) for row in rows[1 : at + 1]]
        return [rows[0], *handlers, *rows[at + 1 :]]

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        address = f"{returning(frame):#{len(beside['address'])}x}"
        return [f"@{address}  (unknown)  {frame.name}(){mark_of(frame)}"]


def _is_handler(row: Row) -> bool:
    return (row.source.function or "").startswith("absl::")
