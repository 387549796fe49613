"""Telling a bad record in JSON Lines from a line of a log that also holds events."""

from typing import final

from callsites.model.errors import InputError
from callsites.reports.stream.json_reports import no_report
from callsites.reports.stream.splitting import Kind, Portion


@final
class BadRecords:
    """Follows an input that has been nothing but events, one a line.

    A single other line between two of them is a bad record. Anything more makes the input a log,
    in which any text may stand. Either way the same bytes are written.
    """

    def __init__(self, name: str, is_filter: bool) -> None:
        self._name = name
        self._is_filter = is_filter
        self._is_log = False
        self._events_in_a_row = 0
        self._events_needed = 1
        self._stray: tuple[int, bytes] | None = None

    def before(self, portion: Portion) -> InputError | None:
        """The error for an earlier line that this portion shows to be a bad record."""
        if self._is_log:
            return None
        if portion.kind is Kind.EVENTS:
            self._events_in_a_row += len(portion.parts)
            return self._take_error()
        if portion.kind is Kind.TEXT:
            self._note_text(b"".join(portion.parts), portion.line)
        elif portion.kind is not Kind.JSON and portion.kind is not Kind.JSON_TAIL:
            self._is_log = True
        return None

    def at_end(self) -> InputError | None:
        """A last line of prose is taken for a program's farewell."""
        is_json = self._stray is not None and self._stray[1].startswith(b"{")
        return self._take_error() if is_json and not self._is_log else None

    def _note_text(self, data: bytes, first_line: int) -> None:
        for number, line in enumerate(data.split(b"\n"), first_line):
            if line.strip():
                if self._events_in_a_row < self._events_needed:
                    self._is_log = True
                    return
                self._stray = number, line
                self._events_in_a_row, self._events_needed = 0, 2

    def _take_error(self) -> InputError | None:
        stray, self._stray = self._stray, None
        if stray is None or stray[1].strip() in (b"]", b"[", b",", b"```"):
            return None
        name = f"{self._name}:{stray[0]}"
        if not stray[1].startswith(b"{"):
            return InputError(name, "it is not JSON", "give one report a line")
        return None if self._is_filter else no_report(name)
