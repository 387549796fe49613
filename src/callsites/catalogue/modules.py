"""The catalogue: what a session has learnt about binaries, for use by every later report.

An answer never depends on the reports before it. Where a module's files are is looked up again
every few seconds, and a module is read anew if that lookup ends at other files than before.
"""

import os
import posixpath
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence, Sized
from typing import Final, TypeVar, cast, final

from callsites.catalogue.budget import Budget, Kept
from callsites.catalogue.weighing import Scales
from callsites.debugfiles.finder import FileFinder
from callsites.debugfiles.module_files import ModuleFiles, lacking
from callsites.index.module import ModuleIndex
from callsites.model import limits
from callsites.model.errors import DamagedDataError
from callsites.model.report import Module
from callsites.objects.base import ObjectFile
from callsites.objects.disk import FileChangedError
from callsites.objects.elf import ElfFile
from callsites.objects.prefetch import finish_prefetching
from callsites.process.address_space import LoadedModule
from callsites.tailcall.linker import Member
from callsites.tailcall.program import Program

T = TypeVar("T")

_ATTEMPTS: Final = 3
_MODULE_SCALES: Final = Scales(
    ("callsites.debugfiles.finder.FileFinder", "callsites.tailcall.program", "callsites.catalogue")
)
_PROGRAM_SCALES: Final = Scales(
    ("callsites.index", "callsites.dwarf", "callsites.objects", "callsites.debugfiles")
)


@final
class _Open:
    """The catalogue's notes on a module that it keeps."""

    def __init__(self, index: ModuleIndex, period: int) -> None:
        self.index = index
        self.kept = Kept(index.binary.files.key, self, _MODULE_SCALES, [])
        self.checked_in = period
        self.standing_faults: int | None = 0
        """How many of its faults every report is told of. None until they have been counted."""
        self.fault_records: list[Sized] = index.binary.fault_records
        main = index.binary.main
        self.build: Hashable = (main.build_id or main.stamp, main.arch, main.end_address)


@final
class Found:
    """The outcome of looking for one module."""

    def __init__(self, member: Member, notices: Sequence[str], opened: _Open | None = None) -> None:
        self.member = member
        self.notices = notices
        self.opened = opened

    def loaded_as(self, module: Module) -> LoadedModule:
        return LoadedModule(module, self.member.name, self.member.module, self.notices)


@final
class Catalogue:
    def __init__(self, finder: FileFinder, memory_budget: int = limits.SESSION_BYTES) -> None:
        self.finder = finder
        self.named_by_user: Collection[str] = ()
        """Paths that the caller gave with the report, and that may be followed anywhere."""
        self._budget = Budget(memory_budget)
        self._seconds = 0.0
        # These hold until the next look at the disk, which starts a new period.
        self._period = -1
        self._found: dict[Hashable, Found] = {}
        self._libraries: dict[tuple[Member, ...], list[Found]] = {}
        # These hold for one report.
        self._is_guarded = False
        self._builds: dict[Hashable, _Open] = {}
        self._vouched: set[str] = set()
        self._asked: set[tuple[bytes, str]] = set()

    def answer(self, is_remote: bool, work: Callable[[], T]) -> T:
        """Does the work for one report, from its start again if a file changes under it."""
        attempts = 0
        while True:
            self._tidy()
            self._is_guarded, started = self.finder.guards(is_remote), time.perf_counter()
            try:
                return work()
            except BaseException as error:
                for kept in list(self._budget.in_use):  # They may hold half an answer.
                    self._budget.drop(kept)
                self._builds.clear()
                self.finder.expire()
                attempts += 1
                if attempts == _ATTEMPTS or not isinstance(error, FileChangedError):
                    raise
            finally:
                self._seconds = time.perf_counter() - started

    def close(self) -> None:
        """Lets go of everything."""
        finish_prefetching()
        self._budget.clear()
        self._builds.clear()
        self._forget_lookups()
        self._budget.collect()

    def _tidy(self) -> None:
        self._release_builds()
        self._vouched.clear()
        self._asked.clear()
        self._budget.settle(self._seconds)
        self.finder.expire_if_due()
        if self._period != self.finder.period:
            self._forget_lookups()
        if self._budget.has_much_garbage:
            self._forget_lookups()
            self._budget.collect()

    def _forget_lookups(self) -> None:
        self._period = self.finder.period
        self._found.clear()
        self._libraries.clear()

    def _release_builds(self) -> None:
        """Damage that one report came upon must not be in the notices of one that does not.

        What was worked out does not record which damage it met, so all of that has to go too.
        """
        for opened in self._builds.values():
            if not any(opened.fault_records):
                continue
            binary, standing = opened.index.binary, opened.standing_faults
            if standing is not None and binary.count_faults() > standing:
                self._budget.drop(opened.kept)
                self._keep(binary.files.anew()).standing_faults = None
        self._builds.clear()

    def find(self, module: Module, also_at: tuple[str, ...] = ()) -> Found:
        """The files of a module that the report names. `also_at` are more paths for its binary."""
        is_guarded = (
            self._is_guarded
            and module.path not in self._vouched
            and not self._is_beside_named(module.path)
        )
        return self._used(self._look_up(module, also_at, is_guarded))

    def _is_beside_named(self, path: str) -> bool:
        """To name a program is to say where its own libraries are, too."""
        return any(
            os.path.dirname(os.path.abspath(path)) == os.path.dirname(os.path.abspath(named))
            for named in self.named_by_user
        )

    def _look_up(self, module: Module, also_at: tuple[str, ...], is_guarded: bool) -> Found:
        key = (module.path, module[3:], also_at, is_guarded)  # Not where it was loaded.
        found = self._found.get(key)
        if found is None or _is_dropped(found):
            files = self.finder.find(module, also_at, is_guarded)
            if isinstance(files, ModuleFiles):
                found = _found_as(module.name, self._open(files))
            else:
                found = Found(Member(module.name, None), files)
            self._found[key] = found
        return found

    def _open(self, files: ModuleFiles) -> _Open:
        kept = self._budget.get(files.key)
        if kept is not None:
            opened = cast(_Open, kept.value)
            if opened.checked_in == self._period or opened.index.binary.files.is_current():
                opened.checked_in = self._period
                return opened
            self._budget.drop(kept)
        return self._keep(files)

    def _keep(self, files: ModuleFiles) -> _Open:
        opened = _Open(ModuleIndex(files.main, files), self._period)
        self._budget.add(opened.kept)
        return opened

    def _used(self, found: Found) -> Found:
        """Within a report, one build is one module, by however many paths it is reached."""
        if found.opened is None:
            return found
        opened = self._builds.setdefault(found.opened.build, found.opened)
        self._budget.in_use[opened.kept] = None
        if opened.standing_faults is None:
            opened.index.binary.survey()
            opened.standing_faults = opened.index.binary.count_faults()
        return found if opened is found.opened else _found_as(found.member.name, opened)

    def find_in_memory(self, module: Module, image: bytes) -> Found:
        """A module that a dump holds whole, and that is in no file."""
        key = (module.path, image)
        found = self._found.get(key)
        if found is None or _is_dropped(found):
            try:
                files = self.finder.complete(ElfFile(module.path, image))
            except DamagedDataError:
                return Found(Member(module.name, None), ())
            found = self._found[key] = _found_as(module.name, self._open(files))
        return self._used(found)

    def find_program(self, paths: list[str], arch: str) -> ObjectFile | None:
        """The first of these that can be found, for a dump that names no files."""

        def first() -> ObjectFile | None:
            for path in paths:
                if index := self.find(Module(path, arch=arch)).member.module:
                    return index.binary.main
            return None

        self.finder.expire()  # The file is read before the report's work can be started again.
        return self.answer(False, first)

    def survey(self, modules: list[LoadedModule]) -> None:
        """To be called before notices are given about these modules. See `Binary.survey`."""
        for module in modules:
            if module.index is not None:
                module.index.binary.survey()

    @property
    def may_fetch(self) -> bool:
        return self.finder.servers is not None

    def fetch(self, modules: Iterable[LoadedModule], only_code: bool = False) -> bool:
        """Asks the servers, if the user allows that, for what is lacking. True if any came."""
        servers, has_come = self.finder.servers, False
        if servers is None:
            return False
        for loaded in modules:
            files = loaded.index.binary.files if loaded.index else None
            for wanted in lacking(loaded.module, files):
                if wanted not in self._asked and not (only_code and wanted[1] == "debuginfo"):
                    self._asked.add(wanted)
                    has_come = servers.fetch(wanted[0], wanted[1]) or has_come
        if has_come:
            self.finder.expire()
            self._forget_lookups()
            self._release_builds()
        return has_come

    def likely_modules(self, listed: Sequence[Module]) -> list[Module]:
        """What a report may have left out: the user's binaries, and everyone's libraries."""
        own = self.finder.named_binaries()
        self._vouched.update([module.path for module in own])
        return own + self.libraries_of([*listed, *own])

    def libraries_of(self, modules: Sequence[Module]) -> list[Module]:
        found = [self.find(module).member for module in modules]
        libraries = self._needed_by(tuple([member for member in found if member.module]))
        paths = [member.module.binary.main.path for member in libraries if member.module]
        self._vouched.update(paths)  # A binary named them, and not the report.
        return [Module(path) for path in paths]

    def program(self, members: tuple[Member, ...], is_whole_process: bool) -> Program:
        """These modules linked together, with the libraries that they need unless that is all."""
        if not is_whole_process:
            members += self._needed_by(members)
        kept = self._budget.get(members)
        if kept is None:
            indexes = {member.module for member in members}
            parts = [each.kept for each in self._builds.values() if each.index in indexes]
            kept = self._budget.add(Kept(members, Program(members), _PROGRAM_SCALES, parts))
        self._budget.in_use[kept] = None
        return cast(Program, kept.value)

    def _needed_by(self, listed: tuple[Member, ...]) -> tuple[Member, ...]:
        """A chain may pass through a library in which it leaves no physical frame."""
        libraries = self._libraries.get(listed)
        if libraries is None or any(_is_dropped(each) for each in libraries):
            libraries = self._libraries[listed] = self._look_up_libraries(listed)
        return tuple([self._used(each).member for each in libraries])

    def _look_up_libraries(self, listed: tuple[Member, ...]) -> list[Found]:
        members, libraries = list(listed), list[Found]()
        for member in members:
            if member.module is None or len(members) > limits.LINKED_MODULES:
                continue
            binary = member.module.binary
            for name in binary.dependencies.needed:
                if not any(other.is_called(name) for other in members):
                    run_paths = binary.dependencies.run_paths
                    paths = self.finder.library_paths(name, run_paths, binary.main)
                    library = Module(posixpath.basename(name), arch=binary.main.arch)
                    libraries.append(self._look_up(library, tuple(paths), False))
                    members.append(self._used(libraries[-1]).member)
        return libraries


def _found_as(name: str, opened: _Open) -> Found:
    return Found(Member(name, opened.index), opened.index.binary.files.notices_so_far, opened)


def _is_dropped(found: Found) -> bool:
    return found.opened is not None and found.opened.kept.is_dropped
