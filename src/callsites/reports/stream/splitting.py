"""The one place that decides what each portion of an input is. Chunks of any size give the same."""

from enum import Enum
from typing import Final, final

from callsites.model import limits
from callsites.reports.stream import envelopes, json_lines
from callsites.reports.stream.json_lines import FRAMES, OpenValue

_BYTE_ORDER_MARK: Final = b"\xef\xbb\xbf"


class Kind(Enum):
    TEXT = "lines of a log, which may hold stacks"
    EVENTS = "lines that are each one JSON object with frames"
    JSON = "JSON with frames, or meant as a report, in any layout and with any text beside it"
    JSON_TAIL = "the end of a JSON object whose start is missing"
    EVENT_ITEM = "an envelope's event: the item's line of headers, then its payload"
    DUMP_ITEM = "an envelope's minidump, likewise"
    OTHER_ITEM = "bytes of any other item"
    CUT_ITEM = "what there is of an item that is shorter than its length"
    OVERSIZED = "bytes of something that is over the limit for a report"


@final
class Portion:
    """Bytes of one kind. The parts of all portions add up to the input."""

    def __init__(self, kind: Kind, line: int, parts: list[bytes]) -> None:
        self.kind = kind
        self.line = line
        self.parts = parts


@final
class Splitter:
    """Takes an input chunk by chunk, and gives each portion as soon as its last byte has come."""

    def __init__(self, first_line: int) -> None:
        self._line = first_line
        self._portions: list[Portion] = []
        self._partial: list[bytes] = []
        self._partial_size = 0
        self._value: OpenValue | None = None
        self._expects_event = first_line == 1
        self._in_envelope = False
        self._item_kind: Kind | None = None
        self._item_parts: list[bytes] = []
        self._owed = 0
        """The bytes of the open item that are still to come. Zero if its line ends it."""

    def feed(self, chunk: bytes) -> list[Portion]:
        self._partial.append(chunk)
        self._partial_size += len(chunk)
        if self._owed or b"\n" in chunk:
            data = self._take_partial()
            self._split(data, data.rfind(b"\n") + 1)
        elif self._partial_size > limits.REPORT_BYTES:
            self._close_value()
            self._add(Kind.OVERSIZED, b"".join([*self._take_item(), self._take_partial()]))
        return self._take_portions()

    def finish(self) -> list[Portion]:
        data = self._take_partial()
        self._split(data, len(data))
        self._close_value()
        if self._item_kind is not None:
            kind = Kind.CUT_ITEM if self._owed else Kind.OTHER_ITEM
            self._add(kind, b"".join(self._take_item()))
        return self._take_portions()

    def _take_partial(self) -> bytes:
        data = b"".join(self._partial)
        self._partial, self._partial_size = [], 0
        return data

    def _take_portions(self) -> list[Portion]:
        portions, self._portions = self._portions, []
        return portions

    def _add(self, kind: Kind, data: bytes, lines: int = -1) -> None:
        is_run = kind is Kind.EVENTS or kind is Kind.TEXT
        if is_run and self._portions and self._portions[-1].kind is kind:
            self._portions[-1].parts.append(data)
        else:
            self._portions.append(Portion(kind, self._line, [data]))
        self._line += data.count(b"\n") if lines < 0 else lines
        self._expects_event = kind is Kind.EVENTS

    def _split(self, data: bytes, lines_end: int) -> None:
        """Takes the lines before `lines_end`, and any payload after it."""
        at = 0
        while at < len(data):
            if self._owed:
                end = min(len(data), at + self._owed)
                self._owed -= end - at
                self._take_payload(data[at:end])
            elif at >= lines_end:
                self._partial, self._partial_size = [data[at:]], len(data) - at
                return
            elif (end := self._plain_text_end(data, at, lines_end)) > at:
                self._add(Kind.TEXT, data[at:end])
            else:
                end = data.find(b"\n", at) + 1 or len(data)
                self._take_line(data[at:end])
            at = end

    def _plain_text_end(self, data: bytes, at: int, lines_end: int) -> int:
        """Lines with no brace that matters need no look of their own, unless something is open."""
        if self._expects_event or self._in_envelope or self._value is not None:
            return at
        brace = json_lines.telling_brace(data, at, lines_end)
        return lines_end if brace < 0 else data.rfind(b"\n", at, brace) + 1

    def _take_line(self, line: bytes) -> None:
        if self._item_kind is not None:
            self._take_payload(line)
        elif not (self._continues_value(line) or self._continues_envelope(line)):
            self._start(line)

    def _start(self, line: bytes) -> None:
        """Decides on a line that continues nothing."""
        content = line.removeprefix(_BYTE_ORDER_MARK) if self._line == 1 else line
        is_object = content.startswith(b"{") and content[-64:].rstrip().endswith(b"}")
        has_frames = FRAMES.search(line) is not None
        if is_object and has_frames:
            self._add(Kind.EVENTS, line, 1)
        elif self._expects_event and not content.startswith(b"{") and json_lines.is_broken(content):
            self._add(Kind.JSON_TAIL, line)
        elif not is_object and (depth := json_lines.open_braces(line)) > 0:
            self._value = OpenValue(line, depth)
        elif has_frames or (self._expects_event and self._is_broken_event(content)):
            self._add(Kind.JSON, line)
        else:
            self._add(Kind.TEXT, line, 1)
            self._in_envelope = is_object and envelopes.may_open_envelope(content)

    def _is_broken_event(self, line: bytes) -> bool:
        """For a line that stands where an event may: first in the input, or after an event."""
        opening = b'{"' if self._line == 1 else b"{"
        return line.startswith(opening) and json_lines.is_broken(line)

    def _continues_value(self, line: bytes) -> bool:
        value = self._value
        if value is None:
            return False
        is_taken = value.take(line)
        if not is_taken or value.depth <= 0 or value.size > limits.REPORT_BYTES:
            self._close_value()
        return is_taken

    def _close_value(self) -> None:
        value, self._value = self._value, None
        if value is None:
            return
        data = b"".join(value.lines)
        if value.depth <= 0:
            is_report = FRAMES.search(data) is not None
        else:
            is_report = json_lines.mentions_report(data) or (
                self._expects_event and self._is_broken_event(data)
            )
        self._add(Kind.JSON if is_report else Kind.TEXT, data)

    def _continues_envelope(self, line: bytes) -> bool:
        if not self._in_envelope:
            return False
        if line.isspace():
            self._add(Kind.TEXT, line)
            return True
        item = envelopes.read_item(line)
        if item is None:
            self._in_envelope = False
            return False
        self._owed = item.length or 0
        is_held = item.type == "event" or item.is_minidump
        if item.length == 0 or not is_held or self._owed > limits.REPORT_BYTES:
            self._item_kind = None if item.length == 0 else Kind.OTHER_ITEM
            self._add(Kind.OVERSIZED if is_held and self._owed else Kind.OTHER_ITEM, line)
        else:
            self._item_kind = Kind.DUMP_ITEM if item.is_minidump else Kind.EVENT_ITEM
            self._item_parts = [line]
        return True

    def _take_payload(self, data: bytes) -> None:
        kind = self._item_kind
        if kind is Kind.OTHER_ITEM:
            self._add(kind, data)
        else:
            self._item_parts.append(data)
        if not self._owed:
            parts = self._take_item()
            if kind is not None and parts:
                self._add(kind, b"".join(parts))

    def _take_item(self) -> list[bytes]:
        parts, self._item_parts, self._item_kind = self._item_parts, [], None
        return parts
