"""Finding stacks in a stream of lines, whatever stands around them and before them."""

import re
from collections.abc import Iterator

from callsites.model import limits
from callsites.reports.text.apple import Apple
from callsites.reports.text.coredumpctl import Coredumpctl
from callsites.reports.text.dialect import Context, Dialect
from callsites.reports.text.eu_stack import EuStack
from callsites.reports.text.gdb import Gdb
from callsites.reports.text.glibc import Glibc
from callsites.reports.text.lldb import Lldb
from callsites.reports.text.perf import Perf
from callsites.reports.text.report import TextReport, plain
from callsites.reports.text.sanitizer import Sanitizer
from callsites.reports.text.tombstone import Tombstone

# Where two could read a row, the earlier is the more particular.
DIALECTS: dict[str, Dialect] = {
    "tombstone": Tombstone(),
    "lldb": Lldb(),
    "coredumpctl": Coredumpctl(),
    "sanitizer": Sanitizer(),
    "gdb": Gdb(),
    "eu-stack": EuStack(),
    "glibc": Glibc(),
    "perf": Perf(),
    "apple": Apple(),
}
_HEADER_LINES = 1000
_MAY_BE_ROW = re.compile(r"#\d|0x|^\s.*\)$")


class Scanner:
    """Gives back each line as text or within a passage, in order, and as early as it can."""

    def __init__(self, name: str, only: str | None) -> None:
        self._name = name
        self._dialects = [each for key, each in DIALECTS.items() if only in (None, key)]
        self._contexts = {dialect: Context() for dialect in self._dialects}
        self._recent: list[str] = []
        self._open: TextReport | None = None

    def feed(self, line: str) -> Iterator[TextReport | str]:
        text = plain(line) if len(line) <= limits.LINE_BYTES else ""
        passage = self._open
        if _MAY_BE_ROW.search(text):
            for dialect in [passage.dialect, *self._dialects] if passage else self._dialects:
                if match := dialect.find_row(text):
                    if self._open is None or self._open.dialect is not dialect:
                        yield from self.finish()
                        self._open = self._start(dialect)
                    self._open.add_row(line, match)
                    return
        if passage is not None:
            yield from self._continue(passage, line, text)
        else:
            self._remember(text)
            yield line

    def _remember(self, text: str) -> None:
        """Headers are read once a row has told which format they belong to."""
        self._recent.append(text)
        if len(self._recent) > 2 * _HEADER_LINES:
            del self._recent[:_HEADER_LINES]

    def _start(self, dialect: Dialect) -> TextReport:
        for text in self._recent:
            if note := dialect.find_note(text):
                self._note(dialect, note)
        self._recent.clear()
        return TextReport(self._name, dialect, self._contexts[dialect])

    def _note(self, dialect: Dialect, note: re.Match[str]) -> None:
        if note.groupdict().get("begins"):
            self._contexts[dialect] = Context()
        dialect.note(note, self._contexts[dialect])

    def _continue(self, passage: TextReport, line: str, text: str) -> Iterator[TextReport | str]:
        dialect = passage.dialect
        note = dialect.find_note(text)
        groups = note.groupdict() if note else {}
        is_over = passage.lines_since_row >= (self._contexts[dialect].patience or dialect.PATIENCE)
        if (
            is_over
            or groups.get("begins")
            or groups.get("ends") is not None
            or passage.size > limits.REPORT_BYTES
        ):
            yield from self.finish()
            self._remember(text)
            yield line
        else:
            passage.add_text(line)
            if note is not None:
                self._note(dialect, note)

    def finish(self) -> Iterator[TextReport]:
        passage, self._open = self._open, None
        if passage is not None:
            if passage.lines_since_row:  # They may be the header of another format's report.
                tail = passage.lines[-min(passage.lines_since_row, _HEADER_LINES) :]
                self._recent = [plain(line[: limits.LINE_BYTES]) for line in tail]
            yield passage.close()
