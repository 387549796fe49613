"""The stacks that glog prints for a signal or a failed CHECK, and Abseil for a failed CHECK."""

import re

from callsites.model.report import Addition, FoundBy
from callsites.reports.text.dialect import (
    ADDRESS,
    FATAL_SIGNAL,
    Context,
    Dialect,
    Row,
    Sign,
    mark_of,
    named,
    returning,
    role_of,
)

_OTHER_THREADS_LINES = 8
_WIDTH_OF_32_BITS = len(" 0x12345678")


class Glog(Dialect):
    SIGNS = (Sign("@ ", " *+0x"),)
    LOOSENESS = 1
    START = "@ "
    # The line with `PC:` only announces a frame, and a column of sizes makes a row Abseil's.
    ROW = (
        rf"(?<!\S)(?<!PC: )@(?P<address> +{ADDRESS})(?! +(?:\d+|\(unknown\))  \S)"
        r"(?! .{0,60}\]: [-r][-w][-x][ps] )"  # perf's record of a mapping.
        r"(?P<space>  ?)(?P<function>\S.*)"
    )
    NOTE = rf"(?P<begins>\*\*\* (?:(?P<fatal>{FATAL_SIGNAL}|Check failure)|SIG))"
    STARTS_AT_PC = False
    PATIENCE = 0

    def note(self, line: re.Match[str], context: Context) -> None:
        context.crashed = bool(line["fatal"])
        # Rows have no numbers, so only a heading tells that two runs of them are one stack.
        context.patience = _OTHER_THREADS_LINES

    def read(self, row: re.Match[str]) -> Row:
        return Row(int(row["address"], 16), named(row["function"]), role_of(row))

    def revise(self, rows: list[Row], matches: list[re.Match[str]]) -> list[Row]:
        """Abseil follows frame pointers, and so does glog on 32-bit machines."""
        is_glog = matches[0]["space"] == " " or any(
            (row.source.function or "").startswith("google::LogMessage") for row in rows
        )
        if is_glog and len(matches[0]["address"]) > _WIDTH_OF_32_BITS:
            return rows
        return [row._replace(found_by=FoundBy.FRAME_POINTER) for row in rows]

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        address = f"{returning(frame):#{len(beside['address'])}x}"
        return [f"@{address}{self.before_name(beside)}{frame.name}(){mark_of(frame)}"]

    def before_name(self, beside: re.Match[str]) -> str:
        return beside["space"]
