"""The files and folders that the user names: listed when first needed, then kept up to date."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from callsites.debugfiles.identity import debug_id_of
from callsites.model import limits
from callsites.model.errors import InputError
from callsites.objects.disk import Stamp, current_stamp
from callsites.objects.opening import NotABinaryError, binary_stamp, is_dsym, open_objects

T = TypeVar("T")

_DEBUG_SUFFIXES = (".dSYM", ".debug", ".dbg", ".sym", ".unstripped")
_NEVER_BINARIES = (".c", ".cc", ".cpp", ".h", ".rs", ".py", ".json", ".txt", ".md")
UNLINKED_SUFFIXES = (".o", ".a", ".dwo", ".dwp")
_COARSEST_CLOCK_SECONDS = 2
_REST_PER_WORK = 4


def _stem(name: str) -> str:
    """The name of the binary that a file of this name belongs to."""
    return os.path.splitext(name)[0] if name.endswith(_DEBUG_SUFFIXES) else name


class _Listing(NamedTuple):
    """What one folder holds, as paths."""

    stamp: Stamp | None
    """None if it changed so lately that a further change might leave its time the same."""
    files: list[str]
    subfolders: list[str]
    entries: int


class _Renewed(Generic[T]):
    """A value that is worked out again once it is stale, but not in most of the time."""

    def __init__(self, work_out: Callable[[], T]) -> None:
        self._work_out = work_out
        self._value: T | None = None
        self._rests_until = 0.0
        self._is_stale = False

    def expire(self) -> None:
        self._is_stale = self._is_stale or time.monotonic() >= self._rests_until

    def get(self) -> T:
        if self._value is None or self._is_stale:
            started, is_first = time.thread_time(), self._value is None
            self._value, self._is_stale = self._work_out(), False
            rest = _REST_PER_WORK * (time.thread_time() - started)
            if is_first:  # It opened every file, which no later pass does.
                rest = min(rest, limits.RECHECK_SECONDS)
            self._rests_until = time.monotonic() + rest
        return self._value


class SearchPaths:
    """A later look lists only the folders that changed, and opens only the files that did."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.folders = [path for path in paths if os.path.isdir(path) and not is_dsym(path)]
        self.files = [path for path in paths if path not in self.folders]
        self._listings: dict[str, _Listing] = {}
        self._paths: list[str] = []
        self._stems: dict[str, list[str]] = {}
        self._ids: dict[str, tuple[Stamp, tuple[bytes, ...]]] = {}
        self._by_stem = _Renewed(self._list)
        self._by_id = _Renewed(self._identify)

    def expire(self) -> None:
        """Says that files may have come, changed or gone."""
        self._by_stem.expire()
        self._by_id.expire()

    def nearby(self, name: str) -> Iterator[str]:
        """Paths that a file for this binary would have, without listing any folder."""
        yield from (path for path in self.files if _stem(os.path.basename(path)) == _stem(name))
        for folder in self.folders:
            yield os.path.join(folder, name)

    def named(self, name: str) -> list[str]:
        """The files for a binary of this name, at any depth."""
        return self._by_stem.get().get(_stem(name), [])

    def with_id(self, file_id: bytes) -> list[str]:
        """The files with this build id or debug id, whatever their names."""
        return self._by_id.get().get(file_id, [])

    def everything(self) -> Iterator[str]:
        for paths in self._by_stem.get().values():
            yield from (path for path in paths if not path.endswith(UNLINKED_SUFFIXES))

    def _list(self) -> dict[str, list[str]]:
        self._listings = _listings(self.folders, self._listings)
        paths = [*self.files, *(path for each in self._listings.values() for path in each.files)]
        if paths != self._paths:
            stems: dict[str, list[str]] = {}
            for path in paths:
                stems.setdefault(_stem(path.rpartition("/")[2]), []).append(path)
            self._paths, self._stems = paths, stems
        return self._stems

    def _identify(self) -> dict[bytes, list[str]]:
        ids = {}
        by_id: dict[bytes, list[str]] = {}
        for path in self.everything():
            stamp, known = binary_stamp(path), self._ids.get(path)
            ids[path] = known if known and known[0] == stamp else _read_ids(path, stamp)
            for file_id in ids[path][1]:
                by_id.setdefault(file_id, []).append(path)
        self._ids = ids
        return by_id


def _read_ids(path: str, stamp: Stamp) -> tuple[Stamp, tuple[bytes, ...]]:
    try:
        files = open_objects(path)
        return stamp, tuple({each for f in files for each in (f.build_id, debug_id_of(f))})
    except NotABinaryError:
        return stamp, ()
    except InputError:
        return (), ()  # The cause may pass, as a lack of descriptors does.


def walk(folders: Sequence[str]) -> Iterator[str]:
    """The files and dSYM bundles below some folders that could be binaries, in a stable order."""
    for listing in _listings(folders, {}).values():
        yield from listing.files


def _listings(tops: Sequence[str], earlier: dict[str, _Listing]) -> dict[str, _Listing]:
    found, pending, entries = {}, list(reversed(tops)), 0
    while pending:
        folder = pending.pop()
        listing = earlier.get(folder)
        if listing is None or listing.stamp != current_stamp(folder):
            listing = _listing(folder)
        entries += listing.entries + 1
        if entries > limits.FOLDER_ENTRIES:
            break
        found[folder] = listing
        pending += reversed(listing.subfolders)
    return found


def _listing(folder: str) -> _Listing:
    stamp, files, subfolders = current_stamp(folder), [], []
    try:
        is_settled = time.time() - os.path.getctime(folder) > _COARSEST_CLOCK_SECONDS
        entries = list(os.scandir(folder))
    except OSError:
        return _Listing(None, [], [], 0)
    for entry in entries:
        is_link = entry.is_symlink()
        is_folder = os.path.isdir(entry.path) if is_link else entry.is_dir()
        if not is_folder or entry.name.endswith(".dSYM"):
            if not entry.name.endswith(_NEVER_BINARIES):
                files.append(entry.path)
        elif not is_link and entry.name != ".git":
            subfolders.append(entry.path)
    return _Listing(stamp if is_settled else None, sorted(files), sorted(subfolders), len(entries))
