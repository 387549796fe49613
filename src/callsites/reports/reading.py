"""From the bytes of an input to the reports in it, and the text around them, as a stream."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Final, final

from callsites.model.errors import GIVE_A_REPORT, InputError, as_input_error
from callsites.reports.stream.bad_records import BadRecords
from callsites.reports.stream.json_reports import no_report, read_event_item, read_json, too_large
from callsites.reports.stream.splitting import Kind, Portion, Splitter
from callsites.reports.stream.stretches import Hints, Pause, Stretch

if TYPE_CHECKING:
    from callsites.reports.stream.address_lists import AddressList
    from callsites.reports.stream.logs import Log

QUIET_SECONDS: Final = 0.6
_JSON_FORMATS: Final = (None, "sentry", "stackwalk", "apple", "metrickit")
_OPENING_BYTES: Final = 1 << 18
# Brackets, blank lines, and the line of headers that opens an envelope or an .ips file.
_BETWEEN_JSON: Final = rb'[\[\],\s]*+|\{(?=[^\n]*"(?:sent_at|dsn|bug_type)")[^\n#]*+\s*+'


def read_stretches(
    name: str, arrivals: Iterable[bytes | float], hints: Hints
) -> Iterator[Stretch | Pause]:
    """`arrivals` are chunks, and the seconds waited between them. No fault loses a byte of them."""
    reader, backlog = _PortionRouter(name, hints), _Backlog()
    for arrival in chain(arrivals, [None]):
        try:
            if arrival is None:
                stretches = reader.finish()
            elif isinstance(arrival, bytes):
                backlog.add(arrival)
                stretches = reader.feed(arrival, may_defer=not backlog.shown)
            else:
                backlog.wait(arrival)
                stretches = reader.wait(arrival)
            for stretch in stretches:
                backlog.settle(len(stretch.data))
                yield stretch
        except Exception as error:
            rest = backlog.data()
            backlog.settle(len(rest))
            yield Stretch(rest, None, as_input_error(name, error), True)
            reader.restart()
        if isinstance(arrival, float):
            yield Pause(reader.is_quiet, backlog.overdue() if reader.is_stale else b"")


@final
class _Backlog:
    """The bytes that have arrived and are in no stretch yet."""

    def __init__(self) -> None:
        self._chunks: deque[bytes] = deque()
        self._settled = 0
        """Of the first chunk."""
        self.shown = 0
        """How many of them have been given as unfinished."""
        self._idle_seconds = 0.0

    def add(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._idle_seconds = 0.0

    def settle(self, size: int) -> None:
        self._settled += size
        self.shown = max(0, self.shown - size)
        while self._chunks and self._settled >= len(self._chunks[0]):
            self._settled -= len(self._chunks.popleft())

    def data(self) -> bytes:
        return b"".join(self._chunks)[self._settled :]

    def wait(self, seconds: float) -> None:
        self._idle_seconds += seconds

    def overdue(self) -> bytes:
        """Those not shown yet. JSON may need changes, so it waits while it keeps coming."""
        if sum([len(chunk) for chunk in self._chunks]) - self._settled == self.shown:
            return b""
        if self._idle_seconds < QUIET_SECONDS and any(b"{" in chunk for chunk in self._chunks):
            return b""
        data = self.data()[self.shown :]
        self.shown += len(data)
        return data


@final
class _PortionRouter:
    """Gives each portion of one input to the code that reads its kind."""

    def __init__(self, name: str, hints: Hints) -> None:
        self._name = name
        self._hints = hints
        self._line = hints.first_line
        self._splitter = Splitter(hints.first_line)
        self._bad_records = BadRecords(name, hints.is_filter)
        self._log: Log | None = None
        self._listed: AddressList | None = None
        self._stale_seconds = 0.0
        self._has_result = hints.first_line > 1
        self._has_items = False
        self._doubt: InputError | None = None
        self._opening = b""

    def restart(self) -> None:
        """Forgets what was open when a fault struck."""
        self._splitter, self._log, self._listed = Splitter(max(self._line, 2)), None, None
        self._has_result = True

    def feed(self, chunk: bytes, may_defer: bool) -> Iterator[Stretch]:
        if len(self._opening) <= _OPENING_BYTES and not self._has_result:
            self._opening += chunk
        for portion in self._splitter.feed(chunk):
            self._stale_seconds = 0.0
            yield from self._noting(self._read(portion, may_defer and self._hints.defers))

    @property
    def is_quiet(self) -> bool:
        """Whether no report in the log has grown for a while."""
        waited = self._stale_seconds if self._log is None else self._log.quiet_seconds
        return waited >= QUIET_SECONDS

    @property
    def is_stale(self) -> bool:
        """Whether no line has ended for a while."""
        return self._stale_seconds >= QUIET_SECONDS

    def wait(self, seconds: float) -> Iterator[Stretch]:
        if self._log is not None:
            self._log.wait(seconds)
        if self._opening or self._has_result:  # The wait for the first byte ends nothing.
            self._stale_seconds += seconds
        if self.is_quiet:
            yield from self._noting(self._end_text(is_whole=True))

    def finish(self) -> Iterator[Stretch]:
        for portion in self._splitter.finish():
            yield from self._noting(self._read(portion, False))
        yield from self._noting(self._end_text(is_whole=True))
        if (error := self._bad_records.at_end()) is not None:
            yield Stretch(b"", None, error, True)
        if self._has_result or (self._hints.is_filter and self._has_items):
            return
        if self._has_items:
            yield Stretch(b"", notice=f"{self._name}: no item of the envelope has a stack")
        # A filter in a pipe mostly sees logs of runs that did not crash.
        elif not (self._hints.is_filter and self._name == "-"):
            yield Stretch(b"", None, self._doubt or self._why_nothing(), True)

    def _why_nothing(self) -> InputError:
        opening = self._opening.lstrip(b"\xef\xbb\xbf \t\r\n[")
        if opening.startswith(b'{"') or opening.split(None, 1)[:1] == [b"{"]:
            found = read_json(self._name, opening, 1, self._hints)
            if len(found) == 1 and len(self._opening) <= _OPENING_BYTES:
                return found[0].error or no_report(self._name)
        return InputError(self._name, "no stack was found in it", GIVE_A_REPORT)

    def _noting(self, stretches: Iterable[Stretch]) -> Iterator[Stretch]:
        for stretch in stretches:
            if stretch.is_separate or stretch.document is not None:
                self._has_result = True
            yield stretch

    def _name_at(self, line: int) -> str:
        """An input with a single report needs no line in its name."""
        return f"{self._name}:{line}" if self._has_result else self._name

    def _read(self, portion: Portion, defers: bool) -> Iterator[Stretch]:
        self._line, hints = portion.line, self._hints
        if (error := self._bad_records.before(portion)) is not None:
            yield Stretch(b"", None, error, True)
        is_json = portion.kind in (Kind.EVENTS, Kind.JSON, Kind.JSON_TAIL)
        if portion.kind is Kind.TEXT or (is_json and hints.format not in _JSON_FORMATS):
            yield from self._read_text(b"".join(portion.parts))
            return
        yield from self._end_text(is_whole=False)
        if portion.kind is not Kind.EVENTS:
            yield from self._read_one(portion.kind, portion.parts[0], portion.line)
            return
        for index, data in enumerate(portion.parts):
            line = portion.line + index
            # Whoever reads them names all but an input's first line by their numbers.
            if defers and (self._has_result or (line == 1 and len(portion.parts) > 1)):
                yield Stretch(b"".join(portion.parts[index:]), is_separate=True, deferred_line=line)
                return
            yield from self._read_one(Kind.JSON, data, line)

    def _read_one(self, kind: Kind, data: bytes, line: int) -> list[Stretch]:
        name = self._name_at(line)
        if kind is Kind.JSON:
            try:
                return read_json(name, data, line, self._hints)
            except Exception as error:
                return [Stretch(data, None, as_input_error(name, error), True)]
        if kind is Kind.JSON_TAIL:
            cause = f"line {line} starts in the middle of a JSON object"
            return [Stretch(data, None, InputError(name, cause, "give whole reports"), True)]
        if kind is Kind.OVERSIZED:
            return [Stretch(data, None, too_large(name), True)]
        self._has_items = True
        if kind is Kind.EVENT_ITEM:
            return [read_event_item(name, data, line, self._hints)]
        if kind is Kind.DUMP_ITEM and not self._hints.is_filter:
            return [Stretch(data, is_separate=True, attached_dump=(name, data.partition(b"\n")[2]))]
        if kind is Kind.CUT_ITEM:
            cause = "the envelope ends before its last item has the `length` that it states"
            return [Stretch(data, None, InputError(name, cause, "give the whole envelope"), True)]
        return [Stretch(data)]

    def _read_text(self, data: bytes) -> list[Stretch]:
        if self._line == 1 and self._hints.format in (None, "addresses"):
            from callsites.reports.stream import address_lists

            self._listed = address_lists.AddressList(self._name, self._hints)
        if self._listed is None:
            return self._feed_log(data)
        if self._listed.take(data):
            return []
        return self._end_list(is_whole=False) + self._feed_log(data)

    def _feed_log(self, data: bytes) -> list[Stretch]:
        # Its patterns take long to compile, and what stands between JSON reports needs none.
        if self._log is None and re.fullmatch(_BETWEEN_JSON, data):
            return [Stretch(data)] if data else []
        if self._log is None:
            from callsites.reports.stream import logs

            self._log = logs.Log(self._name, self._hints)
        return self._log.feed(data, self._line)

    def _end_list(self, is_whole: bool) -> list[Stretch]:
        listed, self._listed = self._listed, None
        if listed is None:
            return []
        stretches = listed.finish() if is_whole else []
        self._doubt = listed.doubt
        return stretches or self._feed_log(listed.data)

    def _end_text(self, is_whole: bool) -> list[Stretch]:
        """`is_whole` says that nothing but a pause or the input's end follows the text."""
        stretches = self._end_list(is_whole)
        return stretches if self._log is None else stretches + self._log.finish(is_pause=is_whole)
