"""Reading the text of a log, also where a logger has wrapped the lines in records of its own."""

import re
from collections import deque
from collections.abc import Sequence

from callsites.model.errors import InputError
from callsites.model.report import Additions
from callsites.reports.document import Document
from callsites.reports.stream.json_lines import FRAMES
from callsites.reports.stream.json_reports import read_json
from callsites.reports.stream.stretches import Hints, Stretch, decoded, encoded, lines_of
from callsites.reports.stream.wrappers import WRAPPER_SIGNS, WrappedLine, may_hold_wrappers, unwrap
from callsites.reports.text.needles import Needles
from callsites.reports.text.report import TextReport
from callsites.reports.text.scanning import SIGN_TEXTS, Found, Repeat, Scanner, signs_in

_NEEDLES = Needles([*SIGN_TEXTS, *WRAPPER_SIGNS])
_NUMBERING = r"[\d ]+"


class Log:
    """Takes whole lines, and gives them back as stretches, in order and as early as it can."""

    def __init__(self, name: str, hints: Hints) -> None:
        self._name = name
        self._hints = hints
        self._scanner = Scanner(name, hints.format)
        self._origins: deque[WrappedLine | int] = deque()
        """For the text that the scanner holds: a wrapped line, or a count of plain characters."""
        self._last_report: list[WrappedLine | str] = []
        self._repeated: list[WrappedLine | str] = []
        self._is_profile = False
        self._held = b""
        """The start of a sample, which will be deferred along with its rest."""

    @property
    def quiet_seconds(self) -> float:
        return self._scanner.quiet_seconds

    def wait(self, seconds: float) -> None:
        self._scanner.quiet_seconds += seconds

    def feed(self, data: bytes, line: int) -> list[Stretch]:
        if not (self._is_profile and self._hints.defers_samples):
            return self._feed(data, line)
        held, self._held = self._held, b""
        end = data.rfind(b"\n\n") + 2
        if end < 2:
            return self._feed(held + data, line)
        # Unless its start was held back, the first sample is partly in the scanner.
        start = 0 if held else data.find(b"\n\n") + 2
        stretches = self._feed(data[:start], line) + self.finish()
        if samples := held + data[start:end]:
            stretches.append(Stretch(samples, is_separate=True, deferred_line=line))
        self._held = data[end:]
        return stretches

    def _feed(self, data: bytes, line: int) -> list[Stretch]:
        if not data:
            return []
        text = decoded(data)
        shown = _NEEDLES.found_in(text, data)
        signs = signs_in(text, shown)
        if not may_hold_wrappers(text, shown, bool(signs)):
            self._origins.append(len(text))
            found = self._scanner.feed(text, signs)
            if found == [text]:  # Most of a log has no stack, and need not be encoded again.
                self._origins.pop()
                return [Stretch(data)]
            return self._stretches(found)
        stretches: list[Stretch] = []
        inner: list[str] = []
        for number, record in enumerate(lines_of(data), line):
            lines = unwrap(record)
            if lines is None:
                self._origins.append(len(record))
                inner.append(record)
            elif len(lines) == 1 and FRAMES.search(encoded(lines[0].text)):
                stretches += self._stretches(self._scanner.feed("".join(inner))) + self.finish()
                stretches.append(self._wrapped_json(lines[0], number))
                inner.clear()
            else:
                self._origins.extend(lines)
                inner += [each.text for each in lines]
        return stretches + self._stretches(self._scanner.feed("".join(inner)))

    def finish(self, is_pause: bool = False) -> list[Stretch]:
        """Ends the open report. More lines may follow."""
        held, self._held = self._held, b""
        return self._feed(held, 0) + self._stretches(self._scanner.finish(is_pause))

    def _wrapped_json(self, line: WrappedLine, number: int) -> Stretch:
        name, data = f"{self._name}:{number}", encoded(line.original)
        found = read_json(name, encoded(line.text), number, self._hints._replace(is_filter=True))
        if len(found) == 1 and found[0].document is not None:
            return Stretch(data, _Rewrapped(found[0].document, [line]), None, True)
        if not any(stretch.document or stretch.error for stretch in found):
            return Stretch(data)
        cause = "its JSON report is split over several records, or shares one with other text"
        error = InputError(name, cause, "take the text out of them first, as with `jq -j .log`")
        return Stretch(data, None, error, True)

    def _stretches(self, found: list[Found]) -> list[Stretch]:
        stretches = []
        for each in found:
            if isinstance(each, str):
                stretches.append(Stretch(_original(self._take_origins(each))))
            elif isinstance(each, Repeat):
                self._repeated = self._last_report
            else:
                stretches.append(self._report_stretch(each))
        return stretches

    def _report_stretch(self, report: TextReport) -> Stretch:
        self._is_profile = report.dialect.IS_PROFILE
        if self._hints.executable is not None:
            report.report.modules.append(self._hints.executable)
        repeated, self._repeated = self._repeated, []
        new = [each for line in report.lines[len(repeated) :] for each in self._take_origins(line)]
        lines = self._last_report = repeated + new
        is_plain = all(isinstance(line, str) for line in lines)
        document = report if is_plain else _Rewrapped(report, lines)
        return Stretch(_original(new), document, resumes=bool(repeated))

    def _take_origins(self, text: str) -> list[WrappedLine | str]:
        """What the text that the scanner has given back was in the input."""
        taken: list[WrappedLine | str] = []
        at = 0
        while at < len(text):
            origin = self._origins.popleft()
            if isinstance(origin, int):
                size = min(origin, len(text) - at)
                if size < origin:
                    self._origins.appendleft(origin - size)
                taken.append(text[at : at + size])
                at += size
            else:
                taken.append(origin)
                at += len(origin.text)
        return taken


def _original(lines: Sequence[WrappedLine | str]) -> bytes:
    return encoded("".join([line if isinstance(line, str) else line.original for line in lines]))


class _Rewrapped:
    """A report whose lines were unwrapped. Those that change or are added get wrapped likewise."""

    def __init__(self, inner: Document, lines: Sequence[WrappedLine | str]) -> None:
        self.report = inner.report
        self._inner = inner
        self._lines = lines

    def rewrite(self, additions: Sequence[Additions], annotate: bool) -> str:
        rows = lines_of(encoded(self._inner.rewrite(additions, annotate)))
        output, done = [], 0
        for index, row in enumerate(rows):
            line = self._lines[min(done, len(self._lines) - 1)]
            text = line if isinstance(line, str) else line.text
            # A row that was there before may have a new number, and differs in nothing else.
            is_added = len(rows) - index > len(self._lines) - done and (
                re.sub(_NUMBERING, "", row) != re.sub(_NUMBERING, "", text)
            )
            if isinstance(line, str):
                output.append(row)
            else:
                output.append(line.beside(row) if is_added else line.changed_to(row))
            if not is_added:
                done += 1
        return "".join(output)
