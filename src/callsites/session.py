"""The API: open a session once, and ask it for any number of backtraces."""

import io
import os
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, BinaryIO, Self

from callsites.backtrace.inputs import InputJob, Part, Request, merged
from callsites.backtrace.options import Inlined, Options, Starts
from callsites.backtrace.report.job import ReportJob
from callsites.catalogue.modules import Catalogue
from callsites.debugfiles.cache import Cache, default_folder
from callsites.debugfiles.finder import FileFinder
from callsites.model import limits
from callsites.model.errors import InputError, unreadable
from callsites.model.frames import Backtrace
from callsites.model.report import Module, Report, ReportedFrame, Stack
from callsites.reports.formats import FORMATS

if TYPE_CHECKING:
    import networkx

    from callsites.model.dump import Dump
    from callsites.model.findings import Audit

StrPath = str | os.PathLike[str]
Input = StrPath | bytes | bytearray | memoryview | BinaryIO


class Session:
    """Finds binaries, and keeps what it reads from them within `memory_budget` bytes.

    A session prints nothing, and uses the network only with `debuginfod`. It notices within
    seconds that files have come, changed or gone. Threads that share one take turns.

    `search_paths` are files and folders in which binaries and debug files are sought, and
    `sysroot` stands for the crashed machine's `/`. With `confine`, no other file is read.
    `arch` picks the slice of a universal binary where a report does not.
    `likely` adds frames that are probable but not proven, `explain`
    records the reasoning on each physical frame, and `inlined` selects frames. `args` and `slots`
    add a dump's arguments and stack words, and `check` names the first frame to distrust.
    `strings` adds text from the process's memory, and `source` the lines around the blamed one.
    """

    def __init__(
        self,
        search_paths: Iterable[StrPath] = (),
        *,
        sysroot: StrPath | None = None,
        arch: str | None = None,
        confine: bool = False,
        debuginfod: bool = False,
        cache: bool = True,
        likely: bool = False,
        explain: bool = False,
        inlined: Inlined = "all",
        args: bool = False,
        slots: bool = False,
        check: bool = False,
        strings: bool = False,
        source: bool = False,
        memory_budget: int = limits.SESSION_BYTES,
    ) -> None:
        if isinstance(search_paths, str | os.PathLike):
            search_paths = [search_paths]
        if inlined not in ("all", "skip", "only"):
            raise ValueError(f"inlined must be 'all', 'skip' or 'only', not {inlined!r}")
        if not isinstance(memory_budget, int) or memory_budget < 1:
            raise ValueError(f"memory_budget must be a number of bytes, not {memory_budget!r}")
        root = None if sysroot is None else os.fspath(sysroot)
        paths = [os.fspath(path) for path in search_paths]
        self._finder = FileFinder(
            paths,
            root,
            arch,
            debuginfod,
            Cache(default_folder()) if cache else None,
            confine,
        )
        self._options = Options(
            bool(likely),
            bool(explain),
            inlined,
            bool(args or strings),
            bool(slots),
            bool(check),
            bool(strings),
            tuple(paths) if source else None,
        )
        self._catalogue = Catalogue(self._finder, memory_budget)
        self._lock = threading.RLock()
        self._is_closed = False

    def close(self) -> None:
        """Finish writing to the cache, and free all that was kept. Later calls raise ValueError."""
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._catalogue.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _catalogue_for(self, named: Collection[str]) -> Catalogue:
        """`named` are the paths that come from the caller, and not from a report."""
        if self._is_closed:
            raise ValueError("the session is closed")
        self._catalogue.named_by_user = named
        return self._catalogue

    def _fresh_finder(self) -> FileFinder:
        finder = self._catalogue_for(()).finder
        finder.expire()
        return finder

    def backtrace(self, addresses: Iterable[int], modules: Iterable[Module | str]) -> Backtrace:
        """Rebuild one stack from its pc and its return addresses, innermost first."""
        stack = Stack([ReportedFrame(address) for address in addresses])
        given = [each if isinstance(each, Module) else Module(each) for each in modules]
        listed = [module.with_plain_path() for module in given]
        report = Report("addresses", [stack], listed, lists_all_modules=False)
        with self._lock:
            catalogue = self._catalogue_for({module.path for module in listed})
            backtrace = ReportJob(report, catalogue, self._options).backtrace()
            backtrace.notices.extend(self._finder.take_notices())
        return backtrace

    def backtrace_report(
        self,
        report: Input,
        *,
        executable: Module | None = None,
        input_format: str | None = None,
        registers: Mapping[str, int] | None = None,
        contexts: Iterable[str] = (),
        goroutines: bool = False,
        name: str = "-",
    ) -> Backtrace:
        """Rebuild every stack of a report or a dump, given its path, its bytes or an open file.

        `executable` is the module to which a report's bare addresses belong, or the program of a
        dump that names none. `registers`, `contexts` and `goroutines` are walked in place of
        a dump's threads. `name` is what to call an input that has no path. Raises InputError if
        it cannot be read.
        """
        starts = _starts(registers, contexts, goroutines)
        parts = self._sound(report, Request(executable, input_format, starts), name)
        return merged([part.backtrace for part in parts if part.backtrace])

    def backtrace_process(
        self,
        pid: int,
        *,
        registers: Mapping[str, int] | None = None,
        contexts: Iterable[str] = (),
        goroutines: bool = False,
    ) -> Backtrace:
        """Rebuild every stack of a running process, as of a core. It is stopped for a moment."""
        from callsites.live.snapshots import examine

        starts = _starts(registers, contexts, goroutines)
        with self._lock:
            self._fresh_finder()
            return examine(pid, lambda dump: self.backtrace_dump(dump, starts))

    def backtrace_dump(self, dump: "Dump", starts: Starts | None = None) -> Backtrace:
        """The result for a dump that is open already."""
        from callsites.backtrace.dump.job import rebuild_dump

        with self._lock:
            backtrace = rebuild_dump(
                dump, self._catalogue_for(()), self._options, starts or Starts()
            )
            backtrace.notices.extend(self._finder.take_notices())
        return backtrace

    def rewrite_report(
        self,
        report: Input,
        *,
        annotate: bool = False,
        executable: Module | None = None,
        input_format: str | None = None,
        name: str = "-",
    ) -> bytes:
        """The report in its own format, with the missing frames added or, in JSON, noted aside."""
        request = Request(executable, input_format, Starts(), True, bool(annotate))
        return b"".join(part.output for part in self._sound(report, request, name))

    def _sound(self, report: Input, request: Request, name: str) -> list[Part]:
        """The parts of an input, or else the first error among them."""
        if request.input_format is not None and request.input_format not in FORMATS:
            raise ValueError(f"input_format must be one of {', '.join(FORMATS)}")
        if isinstance(report, bytes | bytearray | memoryview):
            report = io.BytesIO(report)
        elif isinstance(report, os.PathLike) or (isinstance(report, str) and _is_path(report)):
            try:
                with open(report, "rb") as file:
                    return self._sound(file, request, os.fspath(report))
            except OSError as error:
                raise unreadable(os.fspath(report), error) from error
        elif isinstance(report, str | io.TextIOBase) or not hasattr(report, "read"):
            kind = "text" if isinstance(report, str | io.TextIOBase) else type(report).__name__
            raise TypeError(f"a report is a path, bytes or a file opened as binary, and not {kind}")
        parts = []
        with self._lock:
            for part in self.parts(name, report, request):
                if part.error is not None:
                    raise part.error
                parts.append(part)
        return parts

    def parts(
        self, name: str, stream: BinaryIO, request: Request, first_line: int = 1
    ) -> Iterator[Part]:
        """The results for an input, as it arrives. Nothing in it makes this raise."""
        if request.executable is not None:
            request = request._replace(executable=request.executable.with_plain_path())
        named = [request.executable.path] if request.executable else []
        self._catalogue_for(named)
        return InputJob(lambda: self._catalogue_for(named), self._options).parts(
            name, stream, request, first_line
        )

    def verify(
        self,
        path: StrPath,
        *,
        select: Iterable[str] = ("default",),
        ignore: Iterable[str] = (),
        min_coverage: float | None = None,
        jobs: int = 1,
        details: bool = False,
    ) -> list["Audit"]:
        """Audit a binary, or those in a folder: one result for each slice of each.

        `jobs` above 1 forks. Raises InputError if a binary cannot be checked.
        """
        from callsites.verify.auditing import audit_paths, plan_for

        select, ignore = ([each] if isinstance(each, str) else each for each in (select, ignore))
        plan = plan_for(select, ignore, min_coverage)._replace(jobs=jobs, gives_details=details)
        audits = []
        with self._lock:
            for result in audit_paths([os.fspath(path)], self._fresh_finder(), plan):
                if isinstance(result, InputError):
                    raise result
                audits.append(result)
        return audits

    def call_graph(self, *paths: StrPath) -> "networkx.MultiDiGraph[str]":
        """A node for each function of these binaries, and an edge for each call site."""
        from callsites.graph.building import open_calls

        with self._lock:
            calls = open_calls([os.fspath(path) for path in paths], self._fresh_finder())
            graph = calls.graph()
        graph.graph["notices"] = calls.notices()
        return graph


def _is_path(text: str) -> bool:
    """Otherwise it is a report's own text, which an error should not repeat."""
    return "\n" not in text and not text.startswith(('{"', '{ "', "[{"))


def _starts(
    registers: Mapping[str, int] | None, contexts: Iterable[str], goroutines: bool
) -> Starts:
    return Starts(registers, [contexts] if isinstance(contexts, str) else [*contexts], goroutines)
