"""The files and folders that the user names: listed when first needed, then kept up to date.

A zip archive counts as a folder, so all that searches or audits folders serves it too.
"""

import contextlib
import marshal
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from callsites.debugfiles.cache import Cache
from callsites.debugfiles.identity import debug_id_of, elf_debug_id
from callsites.model import limits
from callsites.model.errors import DamagedDataError, InputError
from callsites.objects import elf_headers, zips
from callsites.objects.disk import INSIDE, Stamp, current_stamp
from callsites.objects.opening import (
    NotABinaryError,
    binary_image,
    binary_stamp,
    is_dsym,
    open_objects,
)

T = TypeVar("T")

_DEBUG_SUFFIXES = (".dSYM", ".debug", ".dbg", ".sym", ".unstripped")
_NEVER_BINARIES = (".c", ".cc", ".cpp", ".h", ".rs", ".py", ".json", ".txt", ".md")
UNLINKED_SUFFIXES = (".o", ".a", ".dwo", ".dwp")
_KERNEL_MODULE_SUFFIXES = (".ko", ".ko.xz", ".ko.zst", ".ko.gz", ".ko.debug")
_COARSEST_CLOCK_SECONDS = 2
_REST_PER_WORK = 4
_WORTH_KEEPING_SECONDS = 0.02

_Ids = dict[str, tuple[Stamp, tuple[bytes, ...]]]
"""By path, the stamp that a file had and the ids that it held then."""


def is_folder(path: str) -> bool:
    """Whether a path stands for the binaries in it, as a folder or a zip archive does."""
    return not is_dsym(path) if os.path.isdir(path) else zips.is_archive(path)


def _stem(name: str) -> str:
    """The name of the binary that a file of this name belongs to."""
    return os.path.splitext(name)[0] if name.endswith(_DEBUG_SUFFIXES) else name


class _FolderContents(NamedTuple):
    """What one folder holds, as paths."""

    stamp: Stamp | None
    """None if it changed so lately that a further change might leave its time the same."""
    files: list[str]
    subfolders: list[str]
    entries: int
    refusal: InputError | None = None
    """Why it could not be listed, if it is an archive."""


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

    def __init__(self, paths: Sequence[str], cache: Cache | None = None) -> None:
        self._cache = cache
        self.folders = list(filter(is_folder, paths))
        self._name_in_cache = ascii(
            ("ids", [(each, os.path.abspath(each)) for each in self.folders])
        )
        self.files = [path for path in paths if path not in self.folders]
        self._listings: dict[str, _FolderContents] = {}
        self._paths: list[str] = []
        self._stems: dict[str, list[str]] = {}
        self._ids: _Ids | None = None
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

    def stored_at(self, offset: int) -> Iterator[str]:
        """The files that start at this offset in an archive, from which Android maps them."""
        for path in self.everything():
            with contextlib.suppress(InputError, DamagedDataError):
                member = zips.member_at(path) if path.endswith(".so") else None
                if member and not member.is_deflated and member.offset == offset:
                    yield path

    def refusals(self) -> list[InputError]:
        """Why some of the archives that have been met could not be searched."""
        return [listing.refusal for listing in self._listings.values() if listing.refusal]

    def everything(self) -> Iterator[str]:
        """All that a process may have loaded. A kernel has thousands of modules, slow to open."""
        skipped = UNLINKED_SUFFIXES + _KERNEL_MODULE_SUFFIXES
        for paths in self._by_stem.get().values():
            yield from (path for path in paths if not path.endswith(skipped))

    def kernel_modules(self) -> Iterator[str]:
        for paths in self._by_stem.get().values():
            yield from (path for path in paths if path.endswith(_KERNEL_MODULE_SUFFIXES))

    def _list(self) -> dict[str, list[str]]:
        self._listings = _listings(self.folders, self._listings)
        listed = [path for each in self._listings.values() for path in each.files]
        paths = [*self.files, *_loose_first(listed)]
        if paths != self._paths:
            stems: dict[str, list[str]] = {}
            for path in paths:
                stems.setdefault(_stem(path.rpartition("/")[2]), []).append(path)
            self._paths, self._stems = paths, stems
        return self._stems

    def _identify(self) -> dict[bytes, list[str]]:
        earlier = self._recall_ids() if self._ids is None else self._ids
        ids: _Ids = {}
        by_id: dict[bytes, list[str]] = {}
        seconds = 0.0
        for path in self.everything():
            stamp, known = binary_stamp(path), earlier.get(path)
            if known is None or known[0] != stamp:
                started = time.thread_time()
                known = _read_ids(path, stamp)
                seconds += time.thread_time() - started
            ids[path] = known
            for file_id in known[1]:
                by_id.setdefault(file_id, []).append(path)
        self._ids = ids
        if self._cache is not None and seconds >= _WORTH_KEEPING_SECONDS and ids != earlier:
            self._cache.remember(self._name_in_cache, marshal.dumps(ids))
        return by_id

    def _recall_ids(self) -> _Ids:
        data = self._cache and self._cache.recall(self._name_in_cache)
        return marshal.loads(data) if data else {}


def _read_ids(path: str, stamp: Stamp) -> tuple[Stamp, tuple[bytes, ...]]:
    if ids := _noted_ids(path):
        return stamp, ids
    try:
        files = open_objects(path)
        return stamp, tuple({each for f in files for each in (f.build_id, debug_id_of(f))})
    except NotABinaryError:
        return stamp, ()
    except InputError:
        return (), ()  # The cause may pass, as a lack of descriptors does.


def _noted_ids(path: str) -> tuple[bytes, ...]:
    """Those of an ELF file whose segments give its build id. To open it in full is slow."""
    with contextlib.suppress(OSError, InputError, DamagedDataError):
        image = binary_image(path, os.stat(path))
        if image[:4] == elf_headers.MAGIC:
            headers = elf_headers.ElfHeaders(image, with_sections=False)
            if headers.type != elf_headers.ET_CORE and (build_id := headers.build_id()):
                return tuple({build_id, elf_debug_id(build_id, headers.big_endian)})
    return ()


class Contents(NamedTuple):
    """What lies below some folders."""

    paths: list[str]
    """The files and dSYM bundles that could be binaries, in a stable order."""
    refusals: list[InputError]
    """Why some archives could not be listed."""


def walk(folders: Sequence[str]) -> Contents:
    listings = _listings(folders, {}).values()
    paths = [path for listing in listings for path in listing.files]
    return Contents(_loose_first(paths), [each.refusal for each in listings if each.refusal])


def _loose_first(paths: list[str]) -> list[str]:
    """What an archive holds is slower to read, and often a stripped copy of a loose file."""
    return sorted(paths, key=lambda path: INSIDE in path)


def _listings(
    tops: Sequence[str], earlier: dict[str, _FolderContents]
) -> dict[str, _FolderContents]:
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


def _listing(folder: str) -> _FolderContents:
    stamp, files, subfolders = current_stamp(folder), [], []
    try:
        is_settled = time.time() - os.path.getctime(folder) > _COARSEST_CLOCK_SECONDS
        if not os.path.isdir(folder):
            return _archive_listing(folder, stamp if is_settled else None)
        entries = list(os.scandir(folder))
    except OSError:
        return _FolderContents(None, [], [], 0)
    for entry in entries:
        is_link = entry.is_symlink()
        is_directory = os.path.isdir(entry.path) if is_link else entry.is_dir()
        if not is_directory and entry.name.endswith(zips.SUFFIXES):
            subfolders.append(entry.path)
        elif not is_directory or entry.name.endswith(".dSYM"):
            if not entry.name.endswith(_NEVER_BINARIES):
                files.append(entry.path)
        elif not is_link and entry.name != ".git":
            subfolders.append(entry.path)
    return _FolderContents(
        stamp if is_settled else None, sorted(files), sorted(subfolders), len(entries)
    )


def _archive_listing(path: str, stamp: Stamp | None) -> _FolderContents:
    if not zips.is_archive(path):
        return _FolderContents(stamp, [path], [], 0)
    try:
        members = zips.member_paths(path)
    except InputError as error:
        return _FolderContents(None, [], [], 0, InputError(error.path, error.cause, error.remedy))
    files = [member for member in members if not member.endswith(_NEVER_BINARIES)]
    return _FolderContents(stamp, files, [], len(members))
