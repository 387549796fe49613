"""The API: open a session once, and ask it for any number of backtraces."""

import io
import os
from collections.abc import Iterable, Mapping
from typing import BinaryIO

from callsites.backtrace.from_dumps import rebuild_dump
from callsites.backtrace.options import Inlined, Options
from callsites.backtrace.rebuilding import rebuild
from callsites.backtrace.store import Store
from callsites.debugfiles.finder import FileFinder
from callsites.dumps.opening import HEAD_BYTES, is_dump, open_dump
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
    records the reasoning on each physical frame, and `inlined` selects frames. `args` and `slots`
    add a dump's arguments and stack words, and `check` names the first frame to distrust.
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
        args: bool = False,
        slots: bool = False,
        check: bool = False,
    ) -> None:
        if isinstance(search_paths, str | os.PathLike):
            search_paths = [search_paths]
        if inlined not in ("all", "skip", "only"):
            raise ValueError(f"inlined must be 'all', 'skip' or 'only', not {inlined!r}")
        root = None if sysroot is None else os.fspath(sysroot)
        self._finder = FileFinder([os.fspath(path) for path in search_paths], root, arch)
        self._store = Store(self._finder)
        self._options = Options(likely, explain, inlined, args, slots, check)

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
        registers: Mapping[str, int] | None = None,
        name: str = "-",
    ) -> Backtrace:
        """Rebuild every stack of a report or a dump, given its path, its bytes or an open file.

        `executable` is the module to which a report's bare addresses belong, or the program of a
        dump that names none. `registers` start a walk in a dump, in place of its threads. `name`
        is what to call an input that has no path. Raises InputError if it cannot be read.
        """
        try:
            if isinstance(report, str | os.PathLike):
                name = os.fspath(report)
                with open(name, "rb") as file:
                    return self._rebuild(name, file, executable, registers)
            stream = io.BytesIO(report) if isinstance(report, bytes) else report
            return self._rebuild(name, stream, executable, registers)
        except OSError as error:
            raise unreadable(name, error) from error

    def _rebuild(
        self,
        name: str,
        stream: BinaryIO,
        executable: Module | None,
        registers: Mapping[str, int] | None,
    ) -> Backtrace:
        head = stream.read(HEAD_BYTES)
        if is_dump(head):
            named = [executable.path] if executable else []
            dump = open_dump(
                name,
                head,
                stream,
                lambda paths, arch: self._store.find_program(named + paths, arch),
            )
            return rebuild_dump(dump, self._store, self._options, registers)
        if registers is not None:
            raise InputError(name, "it has no memory to walk", "give a core or a minidump")
        return rebuild(read_report(name, head, stream, executable), self._store, self._options)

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
