"""The API: open a session once, and ask it for any number of backtraces."""

import io
import os
from collections.abc import Iterable
from typing import BinaryIO

from callsites.backtrace.options import Inlined, Options
from callsites.backtrace.rebuilding import rebuild
from callsites.backtrace.store import Store
from callsites.debugfiles.finder import FileFinder
from callsites.model.errors import InputError, unreadable
from callsites.model.findings import Audit
from callsites.model.frames import Backtrace
from callsites.model.report import Module, Report, ReportedFrame, Stack
from callsites.reports.reading import read_report

StrPath = str | os.PathLike[str]


class Session:
    """Finds binaries, and keeps what it reads from them for as long as it lives.

    A session prints nothing and uses no network. It is not safe to share between threads.

    `search_paths` are files and folders in which binaries and debug files are sought, and
    `sysroot` stands for the crashed machine's `/`. `arch` picks the slice of a universal binary
    where a report does not. `likely` adds frames that are probable but not proven, `explain`
    records the reasoning on each physical frame, and `inlined` selects frames.
    """

    def __init__(
        self,
        search_paths: Iterable[StrPath] = (),
        *,
        sysroot: StrPath | None = None,
        arch: str | None = None,
        likely: bool = False,
        explain: bool = False,
        inlined: Inlined = "all",
    ) -> None:
        if isinstance(search_paths, str | os.PathLike):
            search_paths = [search_paths]
        if inlined not in ("all", "skip", "only"):
            raise ValueError(f"inlined must be 'all', 'skip' or 'only', not {inlined!r}")
        root = None if sysroot is None else os.fspath(sysroot)
        self._finder = FileFinder([os.fspath(path) for path in search_paths], root, arch)
        self._store = Store(self._finder)
        self._options = Options(likely, explain, inlined)

    def backtrace(self, addresses: Iterable[int], modules: Iterable[Module]) -> Backtrace:
        """Rebuild one stack from its pc and its return addresses, innermost first."""
        stack = Stack([ReportedFrame(address) for address in addresses])
        listed = [module._replace(path=os.fspath(module.path)) for module in modules]
        report = Report("addresses", [stack], listed, lists_all_modules=False)
        return rebuild(report, self._store, self._options)

    def backtrace_report(
        self,
        report: StrPath | bytes | BinaryIO,
        *,
        executable: Module | None = None,
        name: str = "-",
    ) -> Backtrace:
        """Rebuild every stack of a report, given its path, its bytes or an open binary file.

        `executable` is the module to which a report's bare addresses belong, and `name` is what
        to call a report that has no path. Raises InputError if the report cannot be read.
        """
        try:
            if isinstance(report, str | os.PathLike):
                name = os.fspath(report)
                with open(name, "rb") as file:
                    parsed = read_report(name, file, executable)
            else:
                stream = io.BytesIO(report) if isinstance(report, bytes) else report
                parsed = read_report(name, stream, executable)
        except OSError as error:
            raise unreadable(name, error) from error
        return rebuild(parsed, self._store, self._options)

    def verify(
        self,
        path: StrPath,
        *,
        select: Iterable[str] = ("default",),
        ignore: Iterable[str] = (),
        min_coverage: float | None = None,
        jobs: int = 1,
    ) -> list[Audit]:
        """Audit a binary, or those in a folder: one result for each slice of each.

        `jobs` above 1 forks. Raises InputError if a binary cannot be checked.
        """
        from callsites.verify.auditing import audit_paths, plan_for

        plan = plan_for(select, ignore, min_coverage)._replace(jobs=jobs)
        audits = []
        for result in audit_paths([os.fspath(path)], self._finder, plan):
            if isinstance(result, InputError):
                raise result
            audits.append(result)
        return audits
