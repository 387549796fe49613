"""What a session has learnt about binaries, for use by every later report."""

import posixpath
from typing import NamedTuple

from callsites.backtrace.bridging import Bridges
from callsites.debugfiles.finder import FileFinder, ModuleFiles
from callsites.index.module import ModuleIndex
from callsites.model import limits
from callsites.model.errors import DamagedDataError
from callsites.model.report import Module
from callsites.objects.base import ObjectFile
from callsites.objects.elf import ElfFile
from callsites.tailcall.linking import Member
from callsites.tailcall.program import Program


class Found(NamedTuple):
    member: Member
    notices: tuple[str, ...]


class Store:
    def __init__(self, finder: FileFinder) -> None:
        self._finder = finder
        self._found: dict[tuple[Module, tuple[str, ...]], Found] = {}
        self._in_memory: dict[bytes, Found] = {}
        self._indexes: dict[tuple[ObjectFile | None, ObjectFile | None], ModuleIndex] = {}
        self._bridges: dict[tuple[tuple[Member, ...], bool], Bridges] = {}

    def find(self, module: Module, also_at: tuple[str, ...] = ()) -> Found:
        key = (module._replace(load_address=None, size=None), also_at)
        if key not in self._found:
            files = self._finder.find(module, also_at)
            self._found[key] = Found(Member(module.name, self._index(files)), files.notices)
        return self._found[key]

    def find_in_memory(self, module: Module, image: bytes) -> Found:
        if image not in self._in_memory:
            try:
                file = ElfFile(module.path, image)
                index = ModuleIndex(file, self._finder.complete(file))
            except DamagedDataError:
                index = None
            self._in_memory[image] = Found(Member(module.name, index), ())
        return self._in_memory[image]

    def find_program(self, paths: list[str], arch: str) -> ObjectFile | None:
        """The first of these that can be found, for a dump that names no files."""
        indexes = (self.find(Module(path, arch=arch)).member.module for path in paths)
        return next((index.binary.main for index in indexes if index), None)

    def _index(self, files: ModuleFiles) -> ModuleIndex | None:
        key = (files.code, files.debug)
        if files.main is not None and key not in self._indexes:
            self._indexes[key] = ModuleIndex(files.main, files)
        return self._indexes.get(key)

    def bridges(self, members: tuple[Member, ...], is_whole_process: bool) -> Bridges:
        key = (members, is_whole_process)
        if key not in self._bridges:
            everything = members if is_whole_process else self._with_libraries(members)
            self._bridges[key] = Bridges(Program(everything))
        return self._bridges[key]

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
                    paths = self._finder.library_paths(name, run_paths, binary.main)
                    library = Module(posixpath.basename(name), arch=binary.main.arch)
                    members.append(self.find(library, tuple(paths)).member)
        return tuple(members)
