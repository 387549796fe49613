"""The files and folders that the user names, listed once and only when needed."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property

from callsites.model import limits
from callsites.objects.opening import is_dsym

_DEBUG_SUFFIXES = (".dSYM", ".debug", ".dbg", ".sym", ".unstripped")
_NEVER_BINARIES = (".c", ".cc", ".cpp", ".h", ".rs", ".py", ".json", ".txt", ".md")
UNLINKED_SUFFIXES = (".o", ".a", ".dwo", ".dwp")


def _stem(name: str) -> str:
    """The name of the binary that a file of this name belongs to."""
    return os.path.splitext(name)[0] if name.endswith(_DEBUG_SUFFIXES) else name


class SearchPaths:
    def __init__(self, paths: Sequence[str]) -> None:
        self.folders = [path for path in paths if os.path.isdir(path) and not is_dsym(path)]
        self.files = [path for path in paths if path not in self.folders]

    def nearby(self, name: str) -> Iterator[str]:
        """Paths that a file for this binary would have, without listing any folder."""
        yield from (path for path in self.files if _stem(os.path.basename(path)) == _stem(name))
        for folder in self.folders:
            yield os.path.join(folder, name)

    def named(self, name: str) -> list[str]:
        """The files for a binary of this name, at any depth."""
        return self._by_stem.get(_stem(name), [])

    def everything(self) -> Iterator[str]:
        for paths in self._by_stem.values():
            yield from (path for path in paths if not path.endswith(UNLINKED_SUFFIXES))

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        by_stem: dict[str, list[str]] = {}
        for path in [*self.files, *walk(self.folders)]:
            by_stem.setdefault(_stem(os.path.basename(path)), []).append(path)
        return by_stem


def walk(folders: Sequence[str]) -> Iterator[str]:
    """The files and dSYM bundles below some folders that could be binaries, in a stable order."""
    seen = 0
    for top in folders:
        for folder, subfolders, names in os.walk(top):
            bundles = [name for name in subfolders if name.endswith(".dSYM")]
            subfolders[:] = sorted(set(subfolders) - {".git", *bundles})
            seen += len(names) + 1
            if seen > limits.FOLDER_ENTRIES:
                return
            for name in sorted(names + bundles):
                if not name.endswith(_NEVER_BINARIES):
                    yield os.path.join(folder, name)
