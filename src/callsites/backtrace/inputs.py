"""From the bytes of one input, whatever they hold, to its results."""

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, final

from callsites.backtrace.options import Options, Starts
from callsites.backtrace.report.job import ReportJob
from callsites.backtrace.unpacking import Content
from callsites.catalogue.modules import Catalogue
from callsites.dumps.core import OtherKindOfDump
from callsites.dumps.opening import is_dump, is_whole_file, open_dump
from callsites.model.errors import InputError, as_input_error
from callsites.model.frames import Backtrace
from callsites.model.records import make_record
from callsites.model.report import Module

if TYPE_CHECKING:
    from callsites.reports.document import Document
    from callsites.reports.stream.stretches import Pause, Stretch


class Request(NamedTuple):
    """How to read an input, and what to make of it."""

    executable: Module | None = None
    input_format: str | None = None
    starts: Starts = Starts()
    rewrite: bool = False
    annotate: bool = False
    passes_binary: bool = True
    """When rewriting: a dump or a binary comes out unchanged, as any bad report does."""
    heeds_pauses: bool = True
    """False if nothing is written before the input's end, so that a pause need end no report."""
    defers: bool = False
    """Runs of JSON Lines are handed back unread, for the caller to share among processes."""
    shows_gaps: bool = True
    """False if only the frames of the results will be used."""


class Part(NamedTuple):
    """The result for a stretch of an input: a report, a bad one, or the text between reports."""

    backtrace: Backtrace | None = None
    """When rewriting, it has only the notices."""
    error: InputError | None = None
    output: bytes = b""
    is_separate: bool = False
    """It is an input in its own right, as a line of JSON Lines is."""
    deferred: tuple[bytes, int] | None = None
    """Lines that have not been read, and the number of the first."""
    pause: "Pause | None" = None


@final
class InputJob:
    def __init__(self, catalogue: Callable[[], Catalogue], options: Options) -> None:
        """`catalogue` is called once for each report, so that it can tidy up between them."""
        self._catalogue = catalogue
        self._options = options

    def parts(
        self, name: str, stream: BinaryIO, request: Request, first_line: int = 1
    ) -> Iterator[Part]:
        """The results for an input, as it arrives. Nothing in it makes this raise."""
        is_mappable = is_whole_file(stream)
        content = Content(name, stream)
        if content.is_text:
            yield from self._text_parts(name, content, request, first_line)
        elif content.is_dump and not request.rewrite:
            file = stream if is_mappable and content.packing is None else None
            part = self._dump_part(name, content.chunks(), file, request)
            if content.error is None:
                yield part
            elif part.backtrace is None or content.is_over_limit:
                yield Part(error=content.error)
            else:  # A core that was cut short still has its threads.
                part.backtrace.notices.append(f"{name}: {content.error.cause}")
                yield part
        else:
            cause = "frames cannot be written into a dump"
            yield Part(
                error=content.refusal or InputError(name, cause, "use --format text or json")
            )
            if request.rewrite and request.passes_binary:
                for chunk in content.original_chunks():
                    yield Part(output=chunk)

    def _text_parts(
        self, name: str, content: Content, request: Request, first_line: int
    ) -> Iterator[Part]:
        from callsites.reports.reading import read_stretches
        from callsites.reports.stream.stretches import Hints, Stretch

        hints = Hints(
            request.input_format,
            request.executable,
            first_line,
            request.rewrite,
            request.defers,
            request.defers and not request.shows_gaps,
        )
        written = _Written()
        arrivals = content.arrivals() if request.heeds_pauses else content.chunks()
        for each in read_stretches(name, arrivals, hints):
            if not isinstance(each, Stretch):
                output = each.unfinished if request.rewrite else b""
                written.ahead += output
                yield Part(output=output, pause=each)
                continue
            part = self._part(name, each, request)
            if each.error is not None and content.error is not None:
                part = Part(output=part.output)  # That the input broke off explains its end.
            yield written.rest_of(part, each) if request.rewrite else part
        if content.error is not None:
            yield Part(error=content.error)

    def _part(self, name: str, stretch: "Stretch", request: Request) -> Part:
        output = stretch.data if request.rewrite else b""
        document = stretch.document
        if document is not None:
            try:
                return self._report_part(document, output, stretch.is_separate, request)
            except Exception as error:
                failure = as_input_error(document.report.name, error)
                return Part(None, failure, output, stretch.is_separate)
        if stretch.deferred_line is not None:
            return Part(deferred=(stretch.data, stretch.deferred_line))
        if stretch.attached_dump is not None:
            name, dump = stretch.attached_dump
            if is_dump(dump):
                return self._dump_part(name, [dump], None, request)._replace(is_separate=True)
            cause = "the attachment is not the minidump that its headers announce"
            return Part(error=InputError(name, cause, "give the envelope as it was written"))
        noticed = None if stretch.notice is None else Backtrace(name, [], [stretch.notice])
        return Part(noticed, stretch.error, output, stretch.is_separate)

    def _report_part(
        self, document: "Document", output: bytes, is_separate: bool, request: Request
    ) -> Part:
        if request.starts.is_given:
            cause = "it has no memory to walk"
            raise InputError(document.report.name, cause, "give a core or a minidump")
        options = self._options
        if request.rewrite or not request.shows_gaps:
            options = options._replace(shows_gaps=False)
        job = ReportJob(document.report, self._catalogue(), options)
        if not request.rewrite:
            backtrace = job.backtrace()
        else:
            additions = job.additions()
            if any(additions):
                text = document.rewrite(additions, request.annotate)
                output = text.encode("utf-8", "surrogateescape")
            backtrace = Backtrace(document.report.name, [], job.notices())
        backtrace.notices.extend(self._catalogue().finder.take_notices())
        part: Part = make_record(Part, (backtrace, None, output, is_separate, None, None))
        return part

    def _dump_part(
        self,
        name: str,
        chunks: Iterable[bytes],
        file: BinaryIO | None,
        request: Request,
    ) -> Part:
        from callsites.backtrace.dump.job import rebuild_dump

        catalogue, given = self._catalogue(), request.executable
        named = [given.path] if given else []
        try:
            dump = open_dump(
                name, chunks, file, lambda paths, arch: catalogue.find_program(named + paths, arch)
            )
            backtrace = rebuild_dump(dump, catalogue, self._options, request.starts)
        except OtherKindOfDump as other:
            return self._plug_in_part(other.plug_in, name, file)
        except Exception as error:
            return Part(error=as_input_error(name, error))
        backtrace.notices.extend(self._catalogue().finder.take_notices())
        ids = {each.module.build_id for each in dump.modules}
        if given and given.build_id and given.build_id not in ids and any(ids):
            backtrace.notices.append(f"{given.path}: no module of {name} has its build id")
        return Part(backtrace)

    def _plug_in_part(self, plug_in: str, name: str, file: BinaryIO | None) -> Part:
        catalogue = self._catalogue()
        try:
            report = import_module(plug_in).read_report(name, file, catalogue)
            return Part(ReportJob(report, catalogue, self._options).backtrace())
        except Exception as error:
            return Part(error=as_input_error(name, error))


@final
class _Written:
    """What a filter has let out early, during pauses, and so must not write again."""

    def __init__(self) -> None:
        self.ahead = b""
        """The unchanged start of the next stretches."""
        self._last_report = b""

    def rest_of(self, part: Part, stretch: "Stretch") -> Part:
        if not self.ahead and not stretch.resumes:
            if stretch.document is not None:
                self._last_report = part.output
            return part
        original = stretch.data
        sent, self.ahead = self.ahead[: len(original)], self.ahead[len(original) :]
        earlier = self._last_report if stretch.resumes else b""
        rest = original[len(sent) :]
        if part.output is not original and part.backtrace is not None:
            if rest and part.output.startswith(earlier + sent):
                rest = part.output[len(earlier + sent) :]
            else:
                notice = "its writer paused inside a report, so the rest of that passed unchanged"
                part.backtrace.notices.append(f"{part.backtrace.input}: {notice}")
        if stretch.document is not None:
            self._last_report = earlier + sent + rest
        return part._replace(output=rest)


def merged(backtraces: list[Backtrace]) -> Backtrace:
    """One backtrace with the threads and notices of all the reports in a log."""
    if len(backtraces) == 1:
        return backtraces[0]
    threads = [thread for each in backtraces for thread in each.threads]
    notices = dict.fromkeys(notice for each in backtraces for notice in each.notices)
    modules = dict.fromkeys(module for each in backtraces for module in each.modules)
    stacked = [each for each in backtraces if each.threads] or backtraces
    caused = [each for each in stacked if each.crash]
    first = min(caused, key=_rank) if caused else stacked[0]
    crash = first.crash
    if crash and first.threads and first.threads[0].crashed:  # Listings of tasks may precede it.
        threads = [first.threads[0], *(each for each in threads if each is not first.threads[0])]
    # The threads of different reports may share an id, and then that names none of them.
    named = next((each for each in threads if crash and each.id == crash.thread), None)
    if crash and not any(each is named for each in first.threads):
        crash = crash._replace(thread=None, frame=None)
    name = backtraces[0].input
    kinds = dict.fromkeys(each.crash.kind for each in stacked if each.crash and each.crash.kind)
    if others := [kind for kind in kinds if crash and kind != crash.kind]:
        further = f"further reports have other causes ({', '.join(others)})"
        notices[f"{name}: {further}; `callsites group` explains each"] = None
    return Backtrace(name, threads, list(notices), crash, first.signature, tuple(modules))


def _rank(backtrace: Backtrace) -> int:
    """A crash counts most, and then an error that the program outlived.

    A debugger also stops at a harmless signal, which shows no kind of crash.
    """
    if any(thread.crashed for thread in backtrace.threads):
        return 0
    return 1 if backtrace.crash and backtrace.crash.kind else 2
