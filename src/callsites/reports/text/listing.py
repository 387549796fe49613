"""The rows of one stack in a log, as they are collected."""

import re
from typing import Final, final

from callsites.isa.abi import SIGNAL_TRAMPOLINES
from callsites.model.report import FoundBy, Stack
from callsites.reports.text.dialect import Context, Dialect, Role, Row

UNKNOWN_THREAD: Final = "?"


def read_row(dialect: Dialect, match: re.Match[str]) -> Row:
    row = dialect.read(match)
    return row._replace(role=Role.SIGNAL) if row.source.function in SIGNAL_TRAMPOLINES else row


@final
class MatchedRow:
    """What a line says as a row of some format, wherever it stands."""

    def __init__(self, dialect: Dialect, match: re.Match[str]) -> None:
        self.dialect = dialect
        self.match = match
        self.row = read_row(dialect, match)
        groups = match.re.groupindex
        self.opens_stack = "first" in groups and match["first"] is not None
        number = match["number"] if "number" in groups else None
        self.number = None if number is None else int(number)
        self.lacks_number = number is None and "number" in groups
        """Other rows of its format have one."""


@final
class ListedRow:
    """A row of a stack, and where it stands among the report's lines."""

    def __init__(self, position: int, matched: MatchedRow, row: Row, found_by: FoundBy) -> None:
        self.position = position
        self.match = matched.match
        self.row = row
        self.number = matched.number
        self.lacks_number = matched.lacks_number
        self.found_by = found_by

    @property
    def prefix(self) -> str:
        """What stands before the row on its line."""
        return self.match.string[: self.match.start()]


@final
class Listing:
    """The rows of one stack."""

    def __init__(self, stack: Stack, context: Context, follows_row: bool) -> None:
        self.stack = stack
        self.is_announcement = context.announces_frame
        self.has_heading = context.awaits_stack
        self.follows_prompt = context.follows_prompt
        self.is_of_selected_thread = context.is_thread_selected
        self.follows_row = follows_row
        """No other line stands between it and the stack before."""
        self.lines: list[ListedRow] = []
        """Once the report is closed, the innermost frame's come first."""
        self.last_number: int | None = None
        self.first_lines: list[int] = []
        """For each frame, the index of its first row."""

    def disown(self) -> None:
        """Says that it is not known whose stack this is."""
        self.stack = self.stack._replace(id=UNKNOWN_THREAD, name=None, crashed=False)

    @property
    def is_numbered(self) -> bool:
        return len(self.lines) == 1 or any(line.number for line in self.lines)
