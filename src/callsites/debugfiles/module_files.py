"""The files of one build, and whether a new search would still find the same ones."""

import contextlib
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from callsites.debugfiles.identity import Identity
from callsites.debugfiles.links import supplement_link
from callsites.model.errors import InputError
from callsites.model.report import Module
from callsites.objects.base import ObjectFile
from callsites.objects.disk import Stamp, current_stamp
from callsites.objects.opening import open_objects

if TYPE_CHECKING:
    from callsites.debugfiles.finder import FileFinder


class DebugFiles(NamedTuple):
    debug: ObjectFile | None
    supplement: ObjectFile | None
    notices: tuple[str, ...]

    @property
    def key(self) -> Hashable:
        return _key_of(self.debug), _key_of(self.supplement), self.notices


class ModuleFiles:
    """The files of one build. One file may have two roles.

    Debug files are sought only once they are asked for: most of a process's libraries play no
    part in its crash.
    """

    def __init__(
        self, finder: "FileFinder", first: ObjectFile, code: ObjectFile | None, notices: list[str]
    ) -> None:
        """`first` is the file that was found first, and from which the others are sought."""
        self._finder = finder
        self._first = first
        self._code_notices = notices
        self._located: dict[tuple[str, ...], list[tuple[str, Stamp]]] = {}
        self.code = code
        self.main = code or first
        self.cache = finder.cache if first.is_native_module else None
        self.key: Hashable = (_key_of(first), _key_of(code), tuple(notices))
        """Equal for the same, unchanged files."""
        self.notices_so_far = list(notices)
        """It is added to when the debug files are sought."""

    @cached_property
    def _debug_files(self) -> DebugFiles:
        found = self._finder.debug_files(self._first)
        self.notices_so_far += found.notices
        return found

    @property
    def notices(self) -> list[str]:
        return [*self._code_notices, *self._debug_files.notices]

    @property
    def debug(self) -> ObjectFile | None:
        return self._debug_files.debug

    @property
    def supplement(self) -> ObjectFile | None:
        """The file into which dwz moved part of the DWARF."""
        return self._debug_files.supplement

    def locate(self, paths: Sequence[str]) -> list[ObjectFile]:
        """Opens a further file that the DWARF names, given the paths at which it may be."""
        found = self._located[tuple(paths)] = self._stamped(paths)
        files = []
        for path, _ in found:
            with contextlib.suppress(InputError):
                files += open_objects(path)
        return files

    def _stamped(self, paths: Sequence[str]) -> list[tuple[str, Stamp]]:
        return [(path, current_stamp(path)) for path in self._finder.existing(paths)]

    def is_current(self) -> bool:
        """Whether each search that it has made would end as it did then."""
        if "_debug_files" not in vars(self):
            return True
        return self._debug_files.key == self._finder.debug_files(self._first).key and all(
            self._stamped(paths) == found for paths, found in self._located.items()
        )

    def anew(self) -> "ModuleFiles":
        """The same build, with no search made yet."""
        return ModuleFiles(self._finder, self._first, self.code, self._code_notices)


def _key_of(file: ObjectFile | None) -> object:
    return None if file is None else (file.path, file.stamp or file.image, file.arch, file.build_id)


def lacking(module: Module, files: ModuleFiles | None) -> list[tuple[bytes, str]]:
    """The build id and debuginfod's name for each file of a module that was not found."""
    build_id = files.main.build_id if files else Identity.of_module(module).build_id
    wanted = []
    if files is None or files.code is None:
        wanted.append((build_id, "executable"))
    if files is None or files.debug is None:
        wanted.append((build_id, "debuginfo"))
    elif files.supplement is None and (link := supplement_link(files.debug)):
        wanted.append((link[1], "debuginfo"))
    return [each for each in wanted if each[0]]
