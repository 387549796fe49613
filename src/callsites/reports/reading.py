"""From the bytes of an input to the reports in it, and the text around them, as a stream."""

import json
import re
from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import chain
from operator import itemgetter
from typing import BinaryIO, NamedTuple

from callsites.model import limits
from callsites.model.errors import DamagedDataError, InputError
from callsites.model.report import Module
from callsites.objects.opening import is_binary
from callsites.reports import addresses, apple_json, sentry, stackwalk
from callsites.reports.document import Document

REMEDY = "give a core, a minidump or a report that docs/formats.md lists"

_JSON_FORMATS = {"apple": apple_json, "stackwalk": stackwalk, "sentry": sentry}
# The headers of an .ips file, of a Sentry envelope and of its items.
_HEADER_KEYS = {"bug_type", "dsn", "sent_at", "length", "content_type"}
_CHUNK = 1 << 18
_DECODER = json.JSONDecoder()
_CONTENT = re.compile(r"[^\s\x00\x1a]")
_BLANK = "\ufeff \t\r\n"


class Stretch(NamedTuple):
    """A stretch of an input. Their texts add up to the input, byte for byte."""

    text: str
    document: Document | None = None
    error: InputError | None = None
    is_separate: bool = False
    """It is an input in its own right, as a line of JSON Lines is."""


class Hints(NamedTuple):
    format: str | None = None
    executable: Module | None = None
    """The module to which addresses belong that name none."""
    first_line: int = 1


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def whole_lines(start: bytes, stream: BinaryIO) -> Iterator[bytes]:
    """Stretches of whole lines, as soon as they have arrived."""
    read = getattr(stream, "read1", stream.read)
    pending, size = [start], len(start)
    while chunk := read(_CHUNK):
        end = chunk.rfind(b"\n") + 1
        size += len(chunk)
        if not end and size > limits.REPORT_BYTES:
            end = chunk.rfind(b"\r") + 1 or len(chunk)
        if end:
            yield b"".join([*pending, chunk[:end]])
            pending, size = [], len(chunk) - end
        pending.append(chunk[end:])
    if size:
        yield b"".join(pending)


def _lines_of(stretch: bytes) -> list[str]:
    # `readlines` is several times as fast, and knows only one kind of line end.
    lines = stretch.splitlines(True) if b"\r" in stretch else BytesIO(stretch).readlines()
    return [line.decode("utf-8", "surrogateescape") for line in lines]


def read_pieces(name: str, stretches: Iterator[bytes], hints: Hints) -> Iterator[Stretch]:
    first = _lines_of(next(stretches, b""))
    lines = chain(first, chain.from_iterable(map(_lines_of, stretches)))
    start = encoded("".join([line[:16] for line in first[:2]])[:16])
    if is_binary(start):
        error = InputError(name, "it is a binary, not a report", f"{REMEDY}, and binaries with -d")
    elif start.startswith(b"PERFILE2"):
        error = InputError(name, "it is perf's raw data", "give the output of `perf script`")
    elif start.startswith((b"\xff\xfe", b"\xfe\xff")):
        error = InputError(name, "it is UTF-16 text", "save it as UTF-8")
    elif hints.format == "addresses" or (hints.format is None and addresses.recognises(first[:50])):
        yield from _addresses(name, lines, hints)
        return
    else:
        yield from _mixed(name, lines, hints)
        return
    yield Stretch("", error=error, is_separate=True)
    yield from map(Stretch, lines)


def _too_large(name: str) -> InputError:
    return InputError(name, f"it is over the limit of {limits.REPORT_BYTES:,} bytes", "split it")


def _addresses(name: str, lines: Iterator[str], hints: Hints) -> Iterator[Stretch]:
    kept, size = [], 0
    for line in lines:
        kept.append(line)
        size += len(line)
        if size > limits.REPORT_BYTES or len(kept) > 2 * limits.STACK_FRAMES:
            yield Stretch("".join(kept), error=_too_large(name), is_separate=True)
            yield from map(Stretch, lines)
            return
    text = "".join(kept)
    try:
        yield Stretch(text, addresses.Reader(name, text, hints.executable))
    except InputError as error:
        yield Stretch(text, error=error, is_separate=True)


def _mixed(name: str, lines: Iterable[str], hints: Hints) -> Iterator[Stretch]:
    """JSON values for as long as they last, and from the first other line on, a log."""
    held: list[str] = []
    size, start, is_first = 0, 0, hints.first_line == 1
    numbered = enumerate(lines, hints.first_line)
    for number, line in chain(numbered, [(0, "")]):
        opens = line.startswith(("{", "```"))
        is_inside = (
            line.strip() == "{" and bool(held) and held[-1].rstrip().endswith(("[", ",", ":"))
        )
        is_whole = len(held) == 1 and held[0].rstrip().endswith("}")
        if held and (
            not line or is_whole or (opens and not is_inside) or size > limits.REPORT_BYTES
        ):
            piece = _json(name if is_first else f"{name}:{start}", "".join(held), start, hints)
            is_first = is_first and not piece.is_separate
            yield piece
            held, size = [], 0
        content = line.lstrip(_BLANK)
        if held or content.startswith("{"):
            start = start if held else number
            held.append(line)
            size += len(line)
        elif not content or content.startswith("```"):
            yield Stretch(line)
        elif not is_first:
            error = InputError(f"{name}:{number}", "it is not JSON", "give one report a line")
            yield Stretch(line, error=error, is_separate=True)
        else:
            yield from _log(name, chain([line], map(itemgetter(1), numbered)), hints)
            return


def _log(name: str, lines: Iterable[str], hints: Hints) -> Iterator[Stretch]:
    from callsites.reports.text.scanning import Scanner  # Its patterns take long to compile.

    scanner = Scanner(name, hints.format)
    for part in chain(chain.from_iterable(map(scanner.feed, lines)), scanner.finish()):
        if isinstance(part, str):
            yield Stretch(part)
        else:
            part.report.modules.extend(filter(None, [hints.executable]))
            yield Stretch("".join(part.lines), part)


def _json(name: str, text: str, line: int, hints: Hints) -> Stretch:
    try:
        document = _json_document(name, text, line, hints)
    except InputError as error:
        return Stretch(text, error=error, is_separate=True)
    return Stretch(text, document, is_separate=document is not None)


def _json_document(name: str, text: str, line: int, hints: Hints) -> Document | None:
    if len(text) > limits.REPORT_BYTES:
        raise _too_large(name)
    remedy = "give the whole report, as it was written"
    try:
        root, end = _DECODER.raw_decode(text, text.index("{"))
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        fault = "is cut short" if is_cut else f"is not valid ({error.msg.lower()})"
        line += min(error.lineno, len(text.splitlines())) - 1
        raise InputError(name, f"its JSON {fault} at line {line}", remedy) from error
    except (RecursionError, ValueError) as error:
        raise InputError(name, "its JSON is too deep, or a number too long", remedy) from error
    if _CONTENT.search(text, end):
        raise InputError(name, "other text follows its JSON", "give one report a line")
    for key, reader in _JSON_FORMATS.items():
        if key == hints.format or (hints.format is None and reader.recognises(root)):
            try:
                document: Document = reader.Reader(name, text, root)
            except DamagedDataError as error:
                raise InputError(name, f"not a valid {reader.TITLE}: {error}", remedy) from error
            if any(stack.frames for stack in document.report.stacks):
                return document
    if _HEADER_KEYS & root.keys() and "threads" not in root:
        return None
    if root and root.keys() <= {"event_id", "sdk", "type"}:
        return None
    raise InputError(name, "it is JSON, but not a crash report with a stack trace", REMEDY)
