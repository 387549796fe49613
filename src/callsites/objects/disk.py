"""Reading files that others may overwrite, cut short or delete at any moment.

A mapping of such a file would kill the process with SIGBUS, and would hold a descriptor. So each
read opens the file, copies from it, and checks that it is still the file that was first seen.
"""

import os
from functools import partial
from zlib import crc32

from callsites.model.errors import InputError, unreadable
from callsites.objects.paged import PagedImage

Stamp = tuple[int, ...]
"""A file's identity, size and times, which differ once it has been replaced or written to."""

INSIDE = "!/"
"""In a path, it separates a zip archive from the name of a file in it."""

# Should a pipe have taken the file's place, opening it must not block.
_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY


class FileChangedError(InputError):
    """A file is no longer what it was when it was first read."""


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def current_stamp(path: str) -> Stamp:
    """The stamp of the file that is at `path` now. Empty if there is none."""
    try:
        return stamp_of(os.stat(path))
    except OSError:
        outer = file_on_disk(path)
        inner = ascii(path.removeprefix(outer)).encode()
        return () if outer == path else (*current_stamp(outer), crc32(inner))


def file_on_disk(path: str) -> str:
    """The outermost archive that a path leads into, or else the path itself."""
    end = path.find(INSIDE)
    while end >= 0 and not os.path.isfile(path[:end]):
        end = path.find(INSIDE, end + 1)
    return path if end < 0 else path[:end]


def read_range(path: str, start: int, end: int) -> tuple[bytes, Stamp]:
    """Some bytes of a file, and its stamp after they were read."""
    descriptor = os.open(path, _FLAGS)
    try:
        data = os.pread(descriptor, end - start, start)
        # One call gives at most 2 GiB.
        while more := end - start - len(data):
            rest = os.pread(descriptor, more, start + len(data))
            if not rest:
                break
            data += rest
        return data, stamp_of(os.fstat(descriptor))
    finally:
        os.close(descriptor)


def file_image(path: str, status: os.stat_result) -> PagedImage:
    """The file as it was at `status`. A read raises FileChangedError if that is gone."""
    absolute = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    return PagedImage(status.st_size, partial(_read_unchanged, absolute, stamp_of(status)))


def open_file_image(name: str, descriptor: int) -> PagedImage:
    """A file that the caller keeps open. A read raises FileChangedError if it has been cut."""

    def fetch(start: int, end: int) -> bytes:
        data = os.pread(descriptor, end - start, start)
        if len(data) < end - start:
            raise FileChangedError(name, "it was cut short while it was being read", "try again")
        return data

    return PagedImage(os.fstat(descriptor).st_size, fetch)


def _read_unchanged(path: str, stamp: Stamp, start: int, end: int) -> bytes:
    try:
        data, found = read_range(path, start, end)
        # Some network file systems describe an open file and its path differently.
        if (found == stamp or current_stamp(path) == stamp) and len(data) == end - start:
            return data
    except OSError as error:
        if current_stamp(path) == stamp:
            raise unreadable(path, error) from error
    raise FileChangedError(path, "it changed while it was being read", "try again")
