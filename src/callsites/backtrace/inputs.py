"""From the bytes of one input, whatever they hold, to its results."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from callsites.backtrace.options import Options, Starts
from callsites.backtrace.report.job import ReportJob
from callsites.catalogue.modules import Catalogue
from callsites.dumps.opening import HEAD_BYTES, is_dump, open_dump
from callsites.model.errors import InputError
from callsites.model.frames import Backtrace
from callsites.model.report import Module

if TYPE_CHECKING:
    from callsites.reports.reading import Stretch


class Request(NamedTuple):
    """How to read an input, and what to make of it."""

    executable: Module | None = None
    input_format: str | None = None
    starts: Starts = Starts()
    rewrite: bool = False
    annotate: bool = False
    passes_dumps: bool = True
    """When rewriting: a dump comes out unchanged, as any bad report does."""


class Part(NamedTuple):
    """The result for a stretch of an input: a report, a bad one, or the text between reports."""

    backtrace: Backtrace | None = None
    """When rewriting, it has only the notices."""
    error: InputError | None = None
    output: bytes = b""
    is_separate: bool = False
    """It is an input in its own right, as a line of JSON Lines is."""


class InputJob:
    def __init__(self, catalogue: Callable[[], Catalogue], options: Options) -> None:
        """`catalogue` is called once for each report, so that it can tidy up between them."""
        self._catalogue = catalogue
        self._options = options

    def parts(
        self, name: str, stream: BinaryIO, request: Request, first_line: int = 1
    ) -> Iterator[Part]:
        """The results for an input, as it arrives. Nothing in it makes this raise."""
        head = stream.read(HEAD_BYTES)
        if is_dump(head):
            yield from self._dump_parts(name, head, stream, request)
            return
        from callsites.reports import reading

        hints = reading.Hints(request.input_format, request.executable, first_line)
        has_report = has_json = False
        for piece in reading.read_pieces(name, reading.whole_lines(head, stream), hints):
            has_report = has_report or piece.is_separate or piece.document is not None
            has_json = has_json or (not has_report and piece.text.lstrip(" \t[").startswith("{"))
            yield self._part(piece, request)
        # A filter in a pipe mostly sees logs of runs that did not crash.
        if not has_report and first_line == 1 and not (request.rewrite and name == "-"):
            hint = "JSON is not read inside an array or after other text, so give one report a line"
            remedy = hint if has_json else reading.REMEDY
            yield Part(error=InputError(name, "no stack was found in it", remedy))

    def _part(self, piece: "Stretch", request: Request) -> Part:
        text, document, error, is_separate = piece
        backtrace = None
        try:
            if document is not None and request.starts.is_given:
                cause = "it has no memory to walk"
                raise InputError(document.report.name, cause, "give a core or a minidump")
            if document is not None:
                job = ReportJob(document.report, self._catalogue(), self._options)
                if not request.rewrite:
                    backtrace = job.backtrace()
                else:
                    additions = job.additions()
                    text = document.rewrite(additions, request.annotate) if any(additions) else text
                    backtrace = Backtrace(document.report.name, [], job.notices())
                backtrace.notices.extend(self._catalogue().finder.take_notices())
        except InputError as refusal:
            error = refusal
        output = text.encode("utf-8", "surrogateescape") if request.rewrite else b""
        return Part(backtrace, error, output, is_separate)

    def _dump_parts(
        self, name: str, head: bytes, stream: BinaryIO, request: Request
    ) -> Iterator[Part]:
        from callsites.backtrace.dump.job import rebuild_dump

        if request.rewrite:
            cause = "frames cannot be written into a dump"
            yield Part(error=InputError(name, cause, "use --format text or json"))
            chunks = chain([head], iter(lambda: stream.read(1 << 20), b""))
            yield from (Part(output=chunk) for chunk in chunks if request.passes_dumps)
            return
        catalogue, named = (
            self._catalogue(),
            [request.executable.path] if request.executable else [],
        )
        try:
            dump = open_dump(
                name, head, stream, lambda paths, arch: catalogue.find_program(named + paths, arch)
            )
            backtrace = rebuild_dump(dump, catalogue, self._options, request.starts)
            backtrace.notices.extend(self._catalogue().finder.take_notices())
            ids, given = {each.module.build_id for each in dump.modules}, request.executable
            if given and given.build_id and given.build_id not in ids and any(ids):
                backtrace.notices.append(f"{given.path}: no module of {name} has its build id")
            yield Part(backtrace)
        except InputError as error:
            yield Part(error=error)


def merged(backtraces: list[Backtrace]) -> Backtrace:
    """One backtrace with the threads and notices of all the reports in a log."""
    if len(backtraces) == 1:
        return backtraces[0]
    threads = [thread for each in backtraces for thread in each.threads]
    notices = dict.fromkeys(notice for each in backtraces for notice in each.notices)
    return Backtrace(backtraces[0].input, threads, list(notices))
