"""What a session has learnt about binaries, for use by every later report."""

import posixpath
from collections.abc import Hashable, Iterable, Sequence
from typing import final

from callsites.debugfiles.finder import FileFinder, ModuleFiles
from callsites.index.module import ModuleIndex
from callsites.model import limits
from callsites.model.errors import DamagedDataError
from callsites.model.report import Module
from callsites.objects.base import ObjectFile
from callsites.objects.elf import ElfFile
from callsites.process.address_space import LoadedModule
from callsites.tailcall.linker import Member
from callsites.tailcall.program import Program


@final
class Found:
    def __init__(self, member: Member, notices: tuple[str, ...]) -> None:
        self.member = member
        self.notices = notices

    def loaded_as(self, module: Module) -> LoadedModule:
        return LoadedModule(module, self.member.name, self.member.module, self.notices)


@final
class Catalogue:
    def __init__(self, finder: FileFinder) -> None:
        self.finder = finder
        self._found: dict[tuple[str, Hashable, tuple[str, ...]], Found] = {}
        self._in_memory: dict[bytes, Found] = {}
        self._indexes: dict[tuple[ObjectFile | None, ObjectFile | None], ModuleIndex] = {}
        self._programs: dict[tuple[tuple[Member, ...], bool], Program] = {}
        self._libraries: dict[tuple[Member, ...], tuple[Member, ...]] = {}
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        count = max(len(self._found), len(self._programs), len(self._in_memory))
        return count > limits.REMEMBERED_MODULES or self._bytes > limits.REMEMBERED_BYTES

    def find(self, module: Module, also_at: tuple[str, ...] = ()) -> Found:
        key = (module.path, module[3:], also_at)  # Where it was loaded makes no difference.
        found = self._found.get(key)
        if found is None:
            files = self.finder.find(module, also_at)
            found = self._found[key] = Found(Member(module.name, self._index(files)), files.notices)
        return found

    @property
    def may_fetch(self) -> bool:
        return self.finder.servers is not None

    def fetch(self, modules: Iterable[Module]) -> bool:
        """Asks the servers, if the user allows that, for what is lacking. True if any came."""
        has_come = False
        for module in modules if self.may_fetch else ():
            index = self.find(module).member.module
            if self.finder.fetch(module, index.binary.files if index else None):
                self._found = {k: v for k, v in self._found.items() if k[0] != module.path}
                has_come = True
        return has_come

    def likely_modules(self, listed: Sequence[Module]) -> list[Module]:
        """What a report may have left out: the user's binaries, and everyone's libraries."""
        own = self.finder.named_binaries
        return own + self.libraries_of([*listed, *own])

    def libraries_of(self, modules: Sequence[Module]) -> list[Module]:
        found = [self.find(module).member for module in modules]
        members = tuple(member for member in found if member.module)
        if members not in self._libraries:
            self._libraries[members] = self._with_libraries(members)[len(members) :]
        libraries = self._libraries[members]
        return [Module(m.module.binary.main.path) for m in libraries if m.module]

    def find_in_memory(self, module: Module, image: bytes) -> Found:
        if image not in self._in_memory:
            try:
                file = ElfFile(module.path, image)
                index = ModuleIndex(file, self.finder.complete(file))
            except DamagedDataError:
                index = None
            self._in_memory[image] = Found(Member(module.name, index), ())
        return self._in_memory[image]

    def find_program(self, paths: list[str], arch: str) -> ObjectFile | None:
        """The first of these that can be found, for a dump that names no files."""
        for path in paths:
            if index := self.find(Module(path, arch=arch)).member.module:
                return index.binary.main
        return None

    def _index(self, files: ModuleFiles) -> ModuleIndex | None:
        key = (files.code, files.debug)
        if files.main is not None and key not in self._indexes:
            self._indexes[key] = ModuleIndex(files.main, files)
            self._bytes += sum(len(file.image) for file in set(key) if file)
        return self._indexes.get(key)

    def program(self, members: tuple[Member, ...], is_whole_process: bool) -> Program:
        key = (members, is_whole_process)
        program = self._programs.get(key)
        if program is None:
            everything = members if is_whole_process else self._with_libraries(members)
            program = self._programs[key] = Program(everything)
        return program

    def _with_libraries(self, listed: tuple[Member, ...]) -> tuple[Member, ...]:
        """A chain may pass through a library in which it leaves no physical frame."""
        members = list(listed)
        for member in members:
            if member.module is None or len(members) > limits.LINKED_MODULES:
                continue
            binary = member.module.binary
            for name in binary.dependencies.needed:
                if not any(other.is_called(name) for other in members):
                    run_paths = binary.dependencies.run_paths
                    paths = self.finder.library_paths(name, run_paths, binary.main)
                    library = Module(posixpath.basename(name), arch=binary.main.arch)
                    members.append(self.find(library, tuple(paths)).member)
        return tuple(members)
