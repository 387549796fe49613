"""Finding stacks in a stream of lines, whatever stands around them and before them."""

import copy
import re
from collections import deque
from collections.abc import Container
from importlib import import_module
from typing import Final, NamedTuple, final

from callsites.model import limits
from callsites.reports.formats import TEXT_FORMATS
from callsites.reports.line_ends import LINE, LINE_END
from callsites.reports.text.dialect import Context, Dialect, Sign, joined_signs
from callsites.reports.text.listing import MatchedRow
from callsites.reports.text.report import TextReport, plain
from callsites.reports.text.stated_fault import stated_fault


def _dialect_named(name: str) -> Dialect:
    module = import_module(f"callsites.reports.text.dialects.{name.replace('-', '_')}")
    (dialect,) = (
        each()
        for each in vars(module).values()
        if isinstance(each, type)
        and issubclass(each, Dialect)
        and each.__module__ == module.__name__
    )
    return dialect


_DIALECTS: Final = {name: _dialect_named(name) for name in TEXT_FORMATS}
_ROW_SIGNS: Final = list(dict.fromkeys(sign for each in _DIALECTS.values() for sign in each.SIGNS))
_JOINED_SIGNS: Final = joined_signs(_ROW_SIGNS)
_MOST_REMEMBERED: Final = 20_000
_LONGEST_REMEMBERED: Final = 400
_HEADER_LINES: Final = 2000
_HEADER_CHARACTERS: Final = 4 << 20
_MOST_PATIENCE: Final = 1000  # Lines that say nothing, after which no format's report can go on.
# These can hide a sign, so a line with one gets a closer look.
_DISGUISES: Final = (
    Sign("\x1b"),
    Sign("\xa0"),
    Sign("\ufeff"),
    Sign("```"),
    Sign("\r", r"(?![\r\n])"),
)
SIGN_TEXTS: Final = [sign.text for sign in (*_JOINED_SIGNS, *_DISGUISES)]


def _readable(line: str) -> str:
    """A line as the formats see it. A Markdown fence may share it with a row."""
    return plain(line.replace("```", "   ")) if len(line) <= limits.LINE_BYTES else ""


def signs_in(text: str, shown: Container[str]) -> list[int]:
    """A position in each line that may start a stack, the last one first.

    `shown` holds those of `SIGN_TEXTS` that occur in the text.
    """
    found = []
    for sign in (*_JOINED_SIGNS, *_DISGUISES):
        if sign.text in shown:
            after_break = sign.text[0] in "\r\n"
            found += [position + after_break for position in sign.positions(text)]
    return sorted(found, reverse=True)


def first_sign(text: str) -> int | None:
    """Where a text first shows that it may hold a stack."""
    shown = [sign for sign in _JOINED_SIGNS if sign.text in text]
    return min((at for sign in shown for at in sign.positions(text)), default=None)


class Repeat(NamedTuple):
    """The next report starts with the lines of the last one, which a pause had ended too soon."""


Found = TextReport | Repeat | str


@final
class Scanner:
    """Gives back each line as text or within a report, in order, and as early as it can."""

    def __init__(self, name: str, only: str | None) -> None:
        self._name = name
        self._dialects = sorted(
            (each for key, each in _DIALECTS.items() if only in (None, key)),
            key=lambda each: each.LOOSENESS,
        )
        self._contexts = {dialect: Context() for dialect in self._dialects}
        self._recent: deque[str] = deque()
        self._recent_size = 0
        self._open: TextReport | None = None
        self._first_context = Context()
        """As it was when the latest report began."""
        self._paused: TextReport | None = None
        self._preamble = ""
        """The text before the latest report's first row."""
        self._announced: Dialect | None = None
        """The format whose heading was the last line."""
        self._known_rows: dict[str, MatchedRow] = {}
        """By their lines. A profile repeats few of them very often."""
        self._silent_lines = 0
        self._found: list[Found] = []
        self.quiet_seconds = 0.0
        """How long the caller has waited for input since a line last added to a report."""

    def feed(self, text: str, signs: list[int] | None = None) -> list[Found]:
        """Takes any number of whole lines, and the `signs_in` them if those are known."""
        signs = [*(signs_in(text, text) if signs is None else signs), 0]
        has_returns, at = "\r" in text, 0
        while at < len(text):
            while signs and signs[-1] < at:
                signs.pop()
            if self._open or self._announced:
                end = at
            else:
                end = _line_start(text, at, signs[-1]) if signs else len(text)
            if end > at:
                self._pass(text[at:end])
            else:
                line = LINE.match(text, at) if has_returns else None
                end = line.end() if line else text.find("\n", at) + 1 or len(text)
                self._take(text[at:end])
            at = end
        found, self._found = self._found, []
        return found

    def finish(self, is_pause: bool = False) -> list[Found]:
        """Ends the open report. After a pause, the next line may still take up its stack."""
        self._paused = (self._open or self._paused) if is_pause else None
        self._close()
        found, self._found = self._found, []
        return found

    def _take(self, line: str) -> None:
        if self._paused is not None:
            self._resume(self._paused, _readable(line))
        announced, self._announced = self._announced, None
        expected = self._open.dialect if self._open and self._open.takes_rows else None
        known = self._known_rows.get(line)
        if known is not None and known.dialect is expected:
            self._add_row(line, known)
            return
        text = _readable(line)
        if expected is not None and self._takes_as(expected, line, text):
            return
        signalled = self._signalled(text) if text else []
        candidates = [each for each in signalled if each.HEADING is None and each is not expected]
        for dialect in [*candidates, announced] if announced else candidates:
            if self._takes_as(dialect, line, text):
                return
        if self._open is None:
            self._pass(line)
        elif not self._open.add_place(line, text):
            self._continue(self._open, line, text)
        self._announced = next((each for each in signalled if each.is_heading(text)), None)

    def _signalled(self, text: str) -> list[Dialect]:
        """The formats of which a line shows a sign."""
        text = f"\n{text}"
        shown = {sign for sign in _ROW_SIGNS if sign.text in text and sign.positions(text)}
        return (
            [each for each in self._dialects if not shown.isdisjoint(each.SIGNS)] if shown else []
        )

    def _takes_as(self, dialect: Dialect, line: str, text: str) -> bool:
        """Adds a line to a report if it is a row of that format."""
        match = dialect.find_row(text)
        if match is None:
            return False
        known = MatchedRow(dialect, match)
        if len(line) <= _LONGEST_REMEMBERED:
            if len(self._known_rows) > _MOST_REMEMBERED:
                self._known_rows.clear()
            self._known_rows[line] = known
        self._add_row(line, known)
        return True

    def _add_row(self, line: str, matched: MatchedRow) -> None:
        dialect = matched.dialect
        note = dialect.find_note(matched.match.string) if matched.opens_stack else None
        if note and note.groupdict().get("begins"):
            self._close()
        if self._open is None or self._open.dialect is not dialect:
            self._close()
            self._open = self._start(dialect, note)
        self._open.add_row(line, matched)
        self._silent_lines, self.quiet_seconds = 0, 0.0

    def _resume(self, paused: TextReport, text: str) -> None:
        """Opens a report again if a line goes on with its stack, so that no stack is split."""
        self._paused, dialect = None, paused.dialect
        if paused.is_continued_by(text):
            self._found.append(Repeat())
            self._take_recent()
            self._contexts[dialect] = self._first_context
            self._open = self._start(dialect)
            for line in paused.lines:
                self._take(line)

    def _pass(self, lines: str) -> None:
        self._remember(lines)
        self._found.append(lines)

    def _remember(self, lines: str) -> None:
        """Headers are read once a row has told which format they belong to."""
        self._recent.append(lines)
        self._recent_size += len(lines)
        while self._recent_size - len(self._recent[0]) > _HEADER_CHARACTERS:
            self._recent_size -= len(self._recent.popleft())

    def _take_recent(self) -> str:
        recent = "".join(self._recent)[-_HEADER_CHARACTERS:]
        self._recent.clear()
        self._recent_size = 0
        return recent

    def _start(self, dialect: Dialect, own_note: re.Match[str] | None = None) -> TextReport:
        """`own_note` is what the line of the first row says besides."""
        recent = self._take_recent()
        if "\r" in recent:
            recent = LINE_END.sub("\n", recent)
        for line in recent.removesuffix("\n").rsplit("\n", _HEADER_LINES)[-_HEADER_LINES:]:
            if recent and (note := dialect.find_note(_readable(line))):
                self._note(dialect, note)
        if own_note is not None:
            self._note(dialect, own_note)
        context = self._contexts[dialect]
        self._first_context = copy.copy(context)
        self._first_context.modules = dict(context.modules)
        self._preamble = recent
        return TextReport(self._name, dialect, context)

    def _note(self, dialect: Dialect, note: re.Match[str]) -> None:
        if note.groupdict().get("begins"):
            self._contexts[dialect] = Context()
        dialect.note(note, self._contexts[dialect])

    def _continue(self, report: TextReport, line: str, text: str) -> None:
        dialect = report.dialect
        note = dialect.find_note(text)
        groups = note.groupdict() if note else {}
        context = self._contexts[dialect]
        patience = context.patience
        if (
            report.lines_since_row >= (patience or dialect.PATIENCE)
            or self._silent_lines >= (patience or _MOST_PATIENCE)
            or groups.get("begins")
            or groups.get("ends") is not None
            or (groups.get("may_end") is not None and not context.is_unfinished)
            or report.size > limits.REPORT_BYTES
        ):
            self._close()
            self._pass(line)
            return
        report.add_text(line)
        self._silent_lines += 1
        if note is not None:
            self._note(dialect, note)
            self._silent_lines, self.quiet_seconds = 0, 0.0

    def _close(self) -> None:
        report, self._open = self._open, None
        if report is not None:
            if report.lines_since_row:  # They may be the header of another format's report.
                self._remember("".join(report.lines[-report.lines_since_row :]))
            within = report.lines[: len(report.lines) - report.lines_since_row]
            own = report.dialect.stated_fault(self._preamble, within)
            fault = stated_fault(self._preamble, within) if own is None else own
            report.report = report.report._replace(fault=fault)
            is_mixed = report.dialect.is_mixed(self._preamble, report.lines)
            self._found.append(report.close(is_mixed))


def _line_start(text: str, earliest: int, position: int) -> int:
    after_line_feed = max(earliest, text.rfind("\n", earliest, position) + 1)
    return max(after_line_feed, text.rfind("\r", after_line_feed, position) + 1)
