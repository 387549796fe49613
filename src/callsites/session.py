"""The API: open a session once, and ask it for any number of backtraces."""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, BinaryIO

from callsites.backtrace.inputs import InputJob, Part, Request, merged
from callsites.backtrace.options import Inlined, Options, Starts
from callsites.backtrace.report.job import ReportJob
from callsites.catalogue.modules import Catalogue
from callsites.debugfiles.cache import Cache, default_folder
from callsites.debugfiles.finder import FileFinder
from callsites.model.errors import InputError, unreadable
from callsites.model.frames import Backtrace
from callsites.model.report import FORMATS, Module, Report, ReportedFrame, Stack

if TYPE_CHECKING:
    import networkx

    from callsites.model.findings import Audit

StrPath = str | os.PathLike[str]
Input = StrPath | bytes | BinaryIO


class Session:
    """Finds binaries, and keeps what it reads from them, up to a limit.

    A session prints nothing, and uses the network only with `debuginfod`. It is not safe to share
    between threads.

    `search_paths` are files and folders in which binaries and debug files are sought, and
    `sysroot` stands for the crashed machine's `/`. With `confine`, no other file is read.
    `arch` picks the slice of a universal binary where a report does not.
    `likely` adds frames that are probable but not proven, `explain`
    records the reasoning on each physical frame, and `inlined` selects frames. `args` and `slots`
    add a dump's arguments and stack words, and `check` names the first frame to distrust.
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
    ) -> None:
        if isinstance(search_paths, str | os.PathLike):
            search_paths = [search_paths]
        if inlined not in ("all", "skip", "only"):
            raise ValueError(f"inlined must be 'all', 'skip' or 'only', not {inlined!r}")
        root = None if sysroot is None else os.fspath(sysroot)
        self._finder = FileFinder(
            [os.fspath(path) for path in search_paths],
            root,
            arch,
            debuginfod,
            Cache(default_folder()) if cache else None,
            confine,
        )
        self._options = Options(
            bool(likely), bool(explain), inlined, bool(args), bool(slots), bool(check)
        )
        self._kept = Catalogue(self._finder)

    @property
    def _catalogue(self) -> Catalogue:
        if self._kept.is_full:
            self._finder.close_all()
            self._kept = Catalogue(self._finder)
        return self._kept

    def backtrace(self, addresses: Iterable[int], modules: Iterable[Module | str]) -> Backtrace:
        """Rebuild one stack from its pc and its return addresses, innermost first."""
        stack = Stack([ReportedFrame(address) for address in addresses])
        given = [each if isinstance(each, Module) else Module(each) for each in modules]
        listed = [module._replace(path=os.fspath(module.path)) for module in given]
        report = Report("addresses", [stack], listed, lists_all_modules=False)
        return ReportJob(report, self._catalogue, self._options).backtrace()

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
        starts = Starts(
            registers, [contexts] if isinstance(contexts, str) else [*contexts], goroutines
        )
        parts = self._sound(report, Request(executable, input_format, starts), name)
        return merged([part.backtrace for part in parts if part.backtrace])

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

    def _sound(self, report: Input, request: Request, name: str) -> Iterator[Part]:
        if request.input_format not in (None, *FORMATS):
            raise ValueError(f"input_format must be one of {', '.join(FORMATS)}")
        with opened(report, name) as (name, stream):
            for part in self.parts(name, stream, request):
                if part.error is not None:
                    raise part.error
                yield part

    def parts(
        self, name: str, stream: BinaryIO, request: Request, first_line: int = 1
    ) -> Iterator[Part]:
        """The results for an input, as it arrives. Nothing in it makes this raise."""
        return InputJob(lambda: self._catalogue, self._options).parts(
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
    ) -> list["Audit"]:
        """Audit a binary, or those in a folder: one result for each slice of each.

        `jobs` above 1 forks. Raises InputError if a binary cannot be checked.
        """
        from callsites.verify.auditing import audit_paths, plan_for

        select, ignore = ([each] if isinstance(each, str) else each for each in (select, ignore))
        plan = plan_for(select, ignore, min_coverage)._replace(jobs=jobs)
        audits = []
        for result in audit_paths([os.fspath(path)], self._finder, plan):
            if isinstance(result, InputError):
                raise result
            audits.append(result)
        return audits

    def call_graph(self, *paths: StrPath) -> "networkx.MultiDiGraph[str]":
        """A node for each function of these binaries, and an edge for each call site."""
        from callsites.graph.building import open_calls

        calls = open_calls([os.fspath(path) for path in paths], self._finder)
        graph = calls.graph()
        graph.graph["notices"] = calls.notices()
        return graph


@contextlib.contextmanager
def opened(source: Input, name: str) -> Iterator[tuple[str, BinaryIO]]:
    if isinstance(source, io.TextIOBase) or (isinstance(source, str) and "\n" in source):
        raise TypeError("a report is a path, bytes or a file opened as binary, and not text")
    try:
        if isinstance(source, str | os.PathLike):
            name = os.fspath(source)
            with open(name, "rb") as file:
                yield name, file
        else:
            yield name, io.BytesIO(source) if isinstance(source, bytes) else source
    except OSError as error:
        raise unreadable(name, error) from error
