"""From JSON text to the reports in it, each read by the format that recognises it."""

import json
import re
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Final, final

from callsites.model import limits
from callsites.model.errors import GIVE_A_REPORT, DamagedDataError, InputError
from callsites.model.report import Additions
from callsites.reports import apple_json, metrickit, sentry, stackwalk
from callsites.reports.document import Document
from callsites.reports.json_fields import Json
from callsites.reports.stream import envelopes
from callsites.reports.stream.json_lines import FRAMES
from callsites.reports.stream.stretches import Hints, Stretch, decoded, encoded

_FORMATS: Final[dict[str, tuple[ModuleType, Callable[[str, str, Json], Document]]]] = {
    "apple": (apple_json, apple_json.IpsReport),
    "stackwalk": (stackwalk, stackwalk.StackwalkReport),
    "metrickit": (metrickit, metrickit.Diagnostic),
    "sentry": (sentry, sentry.SentryEvent),
}
_REPORT_KEYS: Final = frozenset({"event_id", "platform", "debug_meta", "crash_info", "usedImages"})
_DECODER: Final = json.JSONDecoder()
_OPENING: Final = re.compile(r'\{\s*(?:"|$)')
_DEEPEST_NESTING: Final = 1400
_REMEDY: Final = "give the whole report, as it was written"


def too_large(name: str) -> InputError:
    return InputError(name, f"it is over the limit of {limits.REPORT_BYTES:,} bytes", "split it")


def no_report(name: str) -> InputError:
    return InputError(name, "it is JSON, but not a crash report with a stack trace", GIVE_A_REPORT)


def read_json(name: str, data: bytes, line: int, hints: Hints) -> list[Stretch]:
    """A stretch for each object in some lines, such as those of an array. `line` is their first."""
    if len(data) > limits.REPORT_BYTES:
        return [Stretch(data, None, too_large(name), True)]
    text = decoded(data)
    stretches: list[Stretch] = []
    done, start = 0, _next_object(text, 0)
    while start >= 0 or not stretches:
        try:
            root, end = _parse(name, text, max(start, 0), line)
        except InputError as error:
            rest = encoded(text[done:])
            is_prose = bool(stretches) and FRAMES.search(rest) is None
            stretches.append(Stretch(rest) if is_prose else Stretch(rest, None, error, True))
            break
        if metrickit.is_payload(root) and start < (first := _next_object(text, start + 1)) < end:
            start = first  # What stands around its diagnostics passes through as text.
            continue
        following = _next_object(text, end)
        if done < start:  # The readers take the first brace for the report's.
            stretches.append(Stretch(encoded(text[done:start])))
        stop = len(text) if following < 0 else following
        is_all = start == 0 and following < 0
        source = text if is_all else text[start:stop]
        stretches.append(_read(name, data if is_all else encoded(source), source, root, hints))
        done = start = following
    return stretches


def _next_object(text: str, position: int) -> int:
    if text.startswith("{", position):
        return position
    opening = _OPENING.search(text, position) if text.find("{", position) >= 0 else None
    return -1 if opening is None else opening.start()


def _decode(text: str, start: int) -> tuple[object, int]:
    """MetricKit nests two levels for each frame, so an overflowed stack needs a higher limit."""
    try:
        return _DECODER.raw_decode(text, start)
    except RecursionError:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _DEEPEST_NESTING))
        try:
            return _DECODER.raw_decode(text, start)
        finally:
            sys.setrecursionlimit(limit)


def _parse(name: str, text: str, start: int, line: int) -> tuple[Json, int]:
    try:
        root, end = _decode(text, start)
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        fault = "is cut short" if is_cut else f"is not valid ({error.msg.lower()})"
        line += min(error.lineno, len(text.splitlines())) - 1
        raise InputError(name, f"its JSON {fault} at line {line}", _REMEDY) from error
    except (RecursionError, ValueError) as error:
        raise InputError(name, "its JSON is too deep, or a number too long", _REMEDY) from error
    if not isinstance(root, dict):
        raise no_report(name)
    return root, end


def _read(name: str, data: bytes, source: str, root: Json, hints: Hints) -> Stretch:
    for key, (reader, document_type) in _FORMATS.items():
        if key == hints.format or (hints.format is None and reader.recognises(root)):
            try:
                document: Document = document_type(name, source, root)
            except DamagedDataError as damage:
                if hints.format is None and _is_log_record(data, root):
                    return Stretch(data)
                error = InputError(name, f"not a valid {reader.TITLE}: {damage}", _REMEDY)
                return Stretch(data, None, error, True)
            if any(stack.frames for stack in document.report.stacks):
                return Stretch(data, document, None, True)
    if hints.is_filter or FRAMES.search(data) is None or _is_log_record(data, root):
        return Stretch(data)
    return Stretch(data, None, no_report(name), True)


def _is_log_record(data: bytes, root: Json) -> bool:
    """Whether an object has frames for a reason of its own, such as a Python traceback."""
    has_addresses = b'"instruction_addr"' in data or b'"offsetIntoBinaryTextSegment"' in data
    is_meant_as_report = has_addresses or not _REPORT_KEYS.isdisjoint(root)
    return not is_meant_as_report and FRAMES.search(data) is not None


def read_event_item(name: str, data: bytes, line: int, hints: Hints) -> Stretch:
    """An envelope's event, with its line of headers. One without a stack is no error."""
    payload_at = data.index(b"\n") + 1
    header, payload = data[:payload_at], data[payload_at:]
    found = read_json(name, payload, line + 1, hints._replace(is_filter=True))
    errors = [stretch.error for stretch in found if stretch.error is not None]
    document = found[0].document
    if errors or document is None or len(found) > 1:
        return Stretch(data, None, errors[0] if errors else None, bool(errors))
    return Stretch(data, _EventItem(header, document), None, True)


@final
class _EventItem:
    """An event as an item of an envelope, whose `length` is kept true."""

    def __init__(self, header: bytes, event: Document) -> None:
        self.report = event.report
        self._header = header
        self._event = event

    def rewrite(self, additions: Sequence[Additions], annotate: bool) -> str:
        payload, header = self._event.rewrite(additions, annotate), self._header
        item = envelopes.read_item(header)
        if item is not None and item.length is not None:
            header = envelopes.with_length(header, len(encoded(payload)))
        return decoded(header) + payload
