"""What is slow to work out from a file, kept on disk as flat tables that need no parsing.

An entry is a header, the lengths of its tables, a checksum for each page, and the tables. Nothing
in it is trusted before its page has been checked, and any failure only costs the time to rebuild.
"""

import contextlib
import os
import struct
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple
from zlib import adler32, crc32

from callsites.model import limits
from callsites.model.errors import InputError
from callsites.model.image import Image
from callsites.model.saving import saving
from callsites.objects.base import ObjectFile
from callsites.objects.disk import Stamp, read_range
from callsites.objects.paged import PAGE_BYTES, PagedImage
from callsites.objects.prefetch import Afterwards
from callsites.objects.views import View

Table = bytes | bytearray | memoryview

_FORMAT = 5  # Raise it when a table changes: some installers give every file the same time.
_INSTALLED = os.stat(__file__).st_mtime_ns
_SUFFIX = ".tables"
_HEADER = struct.Struct("<IIQ")  # A checksum of all up to the tables; the key's and tables' counts.
_LOOKS_PER_BUDGET = 128


def default_folder() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("CALLSITES_CACHE_DIR") or os.path.join(caches, "callsites")


class _CacheEntry(NamedTuple):
    """A file of the cache whose header is sound."""

    path: str
    start: int
    lengths: "array[int]"
    checksums: "array[int]"

    def read(self, start: int, end: int) -> bytes | None:
        """A part of its tables. None if that is damaged, or has gone since."""
        first, last = start // PAGE_BYTES, -(-end // PAGE_BYTES)
        low, high = first * PAGE_BYTES, min(last * PAGE_BYTES, sum(self.lengths))
        # The rest of the first and last page is read apart, which spares a large part a copy.
        bounds = [self.start + each for each in (low, start, end, high)]
        try:
            parts = [read_range(self.path, a, b)[0] if a < b else b"" for a, b in pairwise(bounds)]
        except OSError:
            return None
        return parts[1] if _checksums(*parts) == self.checksums[first:last] else None

    def tables(self, count: int) -> list[Table] | None:
        """The first so many."""
        data = self.read(0, sum(self.lengths[:count]))
        bounds = pairwise(accumulate([0, *self.lengths[:count]]))
        return None if data is None else [memoryview(data)[start:end] for start, end in bounds]


class Cache:
    def __init__(self, folder: str, may_write: bool = True) -> None:
        self._folder = os.path.abspath(folder)
        self._may_write = may_write
        self.write_error: OSError | None = None
        """Why the latest entry that could not be written was not."""

    def tables(
        self,
        files: Sequence[ObjectFile],
        name: str,
        build: Callable[[], tuple[Sequence[Table], bool]],
    ) -> Sequence[Table]:
        """The tables of this name, saved or built. `build` also says whether they may be kept."""
        key = _key(files, name)
        entry = key and self._open(key)
        if entry and (saved := entry.tables(len(entry.lengths))) is not None:
            return saved
        tables, is_sound = build()
        if key and is_sound and self._may_write:
            self._save(key, [len(table) for table in tables], b"".join(tables))
        return tables

    def tables_and_image(
        self,
        files: Sequence[ObjectFile],
        name: str,
        build: Callable[[], tuple[Sequence[Table], bool]],
    ) -> tuple[Sequence[Table], Image]:
        """The same, but of the last table only those parts are read that are asked for."""
        key = _key(files, name)
        entry = key and self._open(key)
        if entry and (saved := entry.tables(len(entry.lengths) - 1)) is not None:
            return saved, _paged(entry, lambda: bytes(self.tables(files, name, build)[-1]))
        *tables, last = self.tables(files, name, build)
        return tables, bytes(last)

    def has(self, file: ObjectFile, name: str) -> bool:
        key = _key([file], name)
        return key is not None and os.path.exists(self._path(key))

    def section(self, file: ObjectFile, name: str) -> tuple[View, Afterwards]:
        """A section's inflated bytes, and what saves them if they are not in the cache yet."""
        key = _key([file], name) if file.is_compressed(name) else None
        entry = key and self._open(key)
        if not key or not entry:
            view = file.section_view(name)
            return view, partial(self._save_section, key, view)
        return View(self._paged_section(key, entry, partial(file.section_view, name))), lambda: None

    def inflated_file(self, stamp: Stamp, inflate: Callable[[], bytes]) -> Image:
        """The bytes of a file in a zip archive. Once they are kept, they take no memory."""
        key = _key_of("member", stamp)
        entry = self._open(key)
        if entry is None:
            data = inflate()
            self._save_section(key, View(data))
            if (entry := self._open(key)) is None:
                return data
        return self._paged_section(key, entry, lambda: View(inflate()))

    def _paged_section(self, key: bytes, entry: _CacheEntry, inflate: Callable[[], View]) -> Image:
        def inflate_and_save() -> bytes:
            view = inflate()
            self._save_section(key, view)
            return view.whole()

        return _paged(entry, inflate_and_save)

    def recall(self, name: str) -> bytes | None:
        """What was last remembered under this name. The caller checks that it still holds."""
        entry = self._open(_key_of(name, None))
        return entry and entry.read(0, sum(entry.lengths))

    def remember(self, name: str, data: bytes) -> None:
        self._save_section(_key_of(name, None), View(data))

    def _save_section(self, key: bytes | None, view: View) -> None:
        if key and self._may_write and isinstance(view.image, bytes | bytearray):
            self._save(key, [view.size], view.image)

    def _path(self, key: bytes) -> str:
        return os.path.join(self._folder, f"{crc32(key):08x}{adler32(key):08x}{_SUFFIX}")

    def _open(self, key: bytes) -> _CacheEntry | None:
        path = self._path(key)
        try:
            with open(path, "rb") as file:
                size = os.fstat(file.fileno()).st_size
                header = file.read(_HEADER.size)
                checksum, key_size, count = _HEADER.unpack(header)
                if key_size != len(key) or file.read(key_size) != key:
                    return None
                lengths = array("Q", file.read(min(8 * count, size)))
                checksums = array("I", file.read(min(4 * -(-sum(lengths) // PAGE_BYTES), size)))
                start = file.tell()
        except (OSError, ValueError, struct.error):
            return None
        front = header[4:] + key + lengths.tobytes() + checksums.tobytes()
        if crc32(front) != checksum or start + sum(lengths) != size:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return _CacheEntry(path, start, lengths, checksums)

    def _save(self, key: bytes, lengths: list[int], data: Table) -> None:
        budget = _budget()
        if len(data) > budget:
            return
        front = _HEADER.pack(0, len(key), len(lengths))[4:] + key + array("Q", lengths).tobytes()
        front += _checksums(data).tobytes()
        size = 4 + len(front) + len(data)
        try:
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            # To measure the folder is slow, and many processes write to it. So a write does that
            # by lot, with a chance in proportion to its size, and leaves room for those to come.
            if crc32(key) * budget < size * _LOOKS_PER_BUDGET << 32:
                self._trim(budget - budget // 8 - size)
            with saving(self._path(key)) as file:
                file.write(crc32(front).to_bytes(4, "little") + front)
                file.write(data)
        except OSError as error:
            self.write_error = error
        except InputError as error:
            self.write_error = OSError(error.cause)

    def _trim(self, room: int) -> None:
        """Deletes the least recently used files, and with them any that were left half written."""
        entries = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                if _SUFFIX in entry.name:
                    entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)


def _paged(entry: _CacheEntry, make_again: Callable[[], bytes]) -> Image:
    """An entry's last table, which is made again should the entry be damaged or deleted."""
    offset, made = sum(entry.lengths[:-1]), list[bytes]()

    def fetch(start: int, end: int) -> bytes:
        if not made:
            if (data := entry.read(offset + start, offset + end)) is not None:
                return data
            made.append(make_again())
        return made[0][start:end]

    return PagedImage(entry.lengths[-1], fetch)


def _budget() -> int:
    text = os.environ.get("CALLSITES_CACHE_BYTES", "")
    return int(text) if text.isdecimal() else limits.CACHE_BYTES


def _checksums(*parts: Table) -> "array[int]":
    """One for each page of the parts, as if they were joined."""
    from deflate import crc32 as fast_crc32

    sums, room = array("I"), 0
    for part in [memoryview(each) for each in parts]:
        if room and part:
            sums[-1] = fast_crc32(part[:room], sums[-1])
        starts = range(room, len(part), PAGE_BYTES)
        sums.extend([fast_crc32(part[at : at + PAGE_BYTES]) for at in starts])
        room = (room - len(part)) % PAGE_BYTES
    return sums


def _key(files: Sequence[ObjectFile], name: str) -> bytes | None:
    """The very files, as they were when opened, and the very code that read them."""
    if any(file.stamp is None or file.is_relocatable for file in files):
        return None
    return _key_of(name, [(file.stamp, file.arch, file.build_id) for file in files])


def _key_of(name: str, origin: object) -> bytes:
    return ascii((_FORMAT, _INSTALLED, name, origin)).encode()
