"""What is slow to work out from a file, kept as flat tables that are mapped, not parsed.

An entry is a header, the lengths of its tables, a checksum for each block, and the tables. Nothing
in it is trusted before its block has been checked, and any failure only costs the time to rebuild.
"""

import contextlib
import mmap
import os
import struct
import threading
from array import array
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from zlib import adler32, crc32

from callsites.model import limits
from callsites.model.errors import InputError
from callsites.model.saving import saving
from callsites.objects.base import ObjectFile
from callsites.objects.views import BLOCK_BITS, View

Table = bytes | bytearray | memoryview

_FORMAT = 1  # Raise it when a table changes: some installers give every file the same time.
_SUFFIX = ".tables"
_HEADER = struct.Struct("<IIQ")  # A checksum of all up to the tables; the key's and tables' counts.
_BLOCK = 1 << BLOCK_BITS


def default_folder() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("CALLSITES_CACHE_DIR") or os.path.join(caches, "callsites")


def _checksum(data: Table) -> int:
    from deflate import crc32 as fast_crc32

    checksum: int = fast_crc32(data)
    return checksum


class Cache:
    def __init__(self, folder: str, may_write: bool = True) -> None:
        self._folder = folder
        self._may_write = may_write
        self.write_error: OSError | None = None
        """Why the latest entry that could not be written was not."""

    def tables(
        self,
        files: Sequence[ObjectFile],
        name: str,
        build: Callable[[], tuple[Sequence[Table], bool]],
    ) -> Sequence[Table]:
        """`build` also says whether its result may be kept."""
        key = _key(files, name)
        found = key and self._open(key)
        if found:
            view, lengths, checksums = found
            data = memoryview(view.image)[view.start :]
            if _checksums(data) == checksums:
                return [data[start:end] for start, end in pairwise(accumulate([0, *lengths]))]
        tables, is_sound = build()
        if key and is_sound and self._may_write:
            self._save(key, [len(table) for table in tables], b"".join(tables))
        return tables

    def has(self, file: ObjectFile, name: str) -> bool:
        key = _key([file], name)
        return key is not None and os.path.exists(self._path(key))

    def section(self, file: ObjectFile, name: str) -> View:
        key = _key([file], name) if file.is_compressed(name) else None
        found = key and self._open(key)
        if not found:
            return self._inflated(file, name, key)
        view, _, checksums = found

        def check(view: View, block: int) -> None:
            start = view.start + block * _BLOCK
            if _checksum(memoryview(view.image)[start : start + _BLOCK]) != checksums[block]:
                view.image, view.start = self._inflated(file, name, key).image, 0
                view.guard(None)

        view.guard(check)
        return view

    def _inflated(self, file: ObjectFile, name: str, key: bytes | None) -> View:
        view = file.section_view(name)
        if key and self._may_write:  # The answer need not wait for the disk.
            threading.Thread(
                target=self._save, args=[key, [view.size], view.image], daemon=False
            ).start()
        return view

    def _path(self, key: bytes) -> str:
        return os.path.join(self._folder, f"{crc32(key):08x}{adler32(key):08x}{_SUFFIX}")

    def _open(self, key: bytes) -> tuple[View, "array[int]", "array[int]"] | None:
        try:
            with open(self._path(key), "rb") as file:
                image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            checksum, key_size, count = _HEADER.unpack_from(image)
            lengths_at = _HEADER.size + key_size
            lengths = array("Q", image[lengths_at : lengths_at + 8 * count])
            size, checksums_at = sum(lengths), lengths_at + 8 * count
            start = len(image) - size
            checksums = array("I", image[checksums_at : checksums_at + 4 * -(-size // _BLOCK)])
        except (OSError, ValueError, struct.error):
            return None
        is_whole = start == checksums_at + 4 * len(checksums) and crc32(image[4:start]) == checksum
        if not is_whole or image[_HEADER.size : lengths_at] != key:
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path(key))
        return View(image, start), lengths, checksums

    def _save(self, key: bytes, lengths: list[int], data: Table) -> None:
        if len(data) > _budget():
            return
        front = _HEADER.pack(0, len(key), len(lengths))[4:] + key + array("Q", lengths).tobytes()
        front += _checksums(memoryview(data)).tobytes()
        try:
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            self._make_room(len(front) + len(data))
            with saving(self._path(key)) as file:
                file.write(crc32(front).to_bytes(4, "little") + front)
                file.write(data)
        except OSError as error:
            self.write_error = error
        except InputError as error:
            self.write_error = OSError(error.cause)

    def _make_room(self, size: int) -> None:
        """What a killed process left half written goes in its turn."""
        entries = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                if _SUFFIX in entry.name:
                    entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        for _, entry_size, path in sorted(entries, reverse=True):
            size += entry_size
            if size > _budget():
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)


def _budget() -> int:
    text = os.environ.get("CALLSITES_CACHE_BYTES", "")
    return int(text) if text.isdecimal() else limits.CACHE_BYTES


def _checksums(data: memoryview) -> "array[int]":
    return array("I", [_checksum(data[at : at + _BLOCK]) for at in range(0, len(data), _BLOCK)])


def _key(files: Sequence[ObjectFile], name: str) -> bytes | None:
    """The very files, as they were when opened, and the very code that read them."""
    if any(file.stamp is None or file.is_relocatable for file in files):
        return None
    installed = os.stat(__file__).st_mtime_ns
    return ascii(
        (_FORMAT, installed, name, [(f.stamp, f.arch, f.build_id) for f in files])
    ).encode()
