"""Files inside zip archives, such as an .apk or an .ipa. They are read in place, never extracted.

A member's path is its archive's, then `!/` and its name there, as Android's loader writes it.
"""

import io
import os
import stat
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from callsites.model import limits
from callsites.model.errors import DamagedDataError, InputError, unreadable
from callsites.model.image import Image
from callsites.objects.compression import inflate_raw, largest_inflated
from callsites.objects.disk import INSIDE, Stamp, current_stamp, file_image, file_on_disk
from callsites.objects.paged import PagedImage

MAGIC = b"PK\3\4"
SUFFIXES = (".zip", ".apk", ".apks", ".xapk", ".aab", ".aar", ".ipa")
_STORED, _DEFLATED = 0, 8
_ENCRYPTED = 1
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # The magic, and the lengths of two fields that follow.
_ENOUGH_FOR_HEAD = 2048
_RECENT_ARCHIVES = 4
_UNPACK = "unpack it, and give the folder"


class _DirectoryRecord(NamedTuple):
    header: int
    stored_size: int
    size: int
    checksum: int
    is_deflated: bool


class ZipMember:
    """One file of an archive."""

    def __init__(self, archive: Image, entry: _DirectoryRecord) -> None:
        self._archive = archive
        self._entry = entry
        self.is_deflated = entry.is_deflated
        header = archive[entry.header : entry.header + _LOCAL_HEADER.size]
        if len(header) < _LOCAL_HEADER.size or not header.startswith(MAGIC):
            raise DamagedDataError("its header in the archive is damaged")
        self.offset: int = entry.header + len(header) + sum(_LOCAL_HEADER.unpack(header)[1:])
        """Where its bytes start in the archive."""
        if self.offset + entry.stored_size > len(archive):
            raise DamagedDataError("it is cut short")

    def _stored(self, start: int, end: int) -> bytes:
        return self._archive[self.offset + start : self.offset + min(end, self._entry.stored_size)]

    def head(self, size: int) -> bytes:
        """Its first few bytes, which tell whether the rest is worth inflating."""
        if not self.is_deflated:
            return self._stored(0, size)
        try:
            return zlib.decompressobj(wbits=-15).decompress(self._stored(0, _ENOUGH_FOR_HEAD), size)
        except zlib.error as error:
            raise DamagedDataError("its data in the archive does not inflate") from error

    def image(self) -> Image:
        if self.is_deflated:
            return self.inflated()
        return PagedImage(self._entry.stored_size, self._stored)

    def inflated(self) -> bytes:
        entry = self._entry
        return inflate_raw(self._stored(0, entry.stored_size), entry.size, entry.checksum)


class _Archive(NamedTuple):
    image: Callable[[], Image]
    """Each use has its own, so that the pages which it reads go with it."""
    entries: dict[str, _DirectoryRecord]


class _Stream(io.RawIOBase):
    """An image as the file that `zipfile` wants."""

    def __init__(self, image: Image) -> None:
        self._image, self._position = image, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._image))[whence]
        if position < 0:
            raise OSError("before the start")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        end = len(self._image) if size is None or size < 0 else self._position + size
        data = self._image[self._position : end]
        self._position += len(data)
        return data


def is_archive(path: str) -> bool:
    """Whether a file on disk, or a member of an archive, is a zip archive."""
    try:
        if member := member_at(path):
            return member.head(len(MAGIC)) == MAGIC
        status = os.stat(path)
        return stat.S_ISREG(status.st_mode) and file_image(path, status)[: len(MAGIC)] == MAGIC
    except (OSError, InputError, DamagedDataError):
        return False


def member_at(path: str) -> ZipMember | None:
    """The member that a path names. None if it leads into no archive, or to nothing in one."""
    if file_on_disk(path) == path:
        return None
    outer, _, name = path.rpartition(INSIDE)
    archive = _archive(outer, current_stamp(outer))
    return ZipMember(archive.image(), archive.entries[name]) if name in archive.entries else None


def has_member(path: str) -> bool:
    """True too if it cannot be read, so that to open it tells why."""
    outer, _, name = path.rpartition(INSIDE)
    return is_archive(outer) and (
        refusal(outer) is not None or name in _archive(outer, current_stamp(outer)).entries
    )


def member_paths(path: str) -> list[str]:
    """The files in an archive, and in the archives that it holds, in a stable order.

    An inner archive that cannot be listed stands for itself, so that opening it tells why.
    """
    paths, room = [], largest_inflated(len(_archive(path, current_stamp(path)).image()))
    for count, (member, size) in enumerate(_members(path)):
        room -= size
        if room < 0:
            cause = f"it unpacks to over {limits.INFLATION_RATIO:,} times its size"
            raise InputError(path, cause, f"if you trust it, {_UNPACK}")
        if count >= limits.FOLDER_ENTRIES:
            raise InputError(path, f"it holds over {limits.FOLDER_ENTRIES:,} files", _UNPACK)
        if size:
            paths.append(member)
    listed = {each.rpartition(INSIDE)[0] for each in paths}
    return [each for each in paths if each not in listed]


def _members(path: str) -> Iterator[tuple[str, int]]:
    """Each path and size. An inner archive comes first, so it is not inflated if it is too big."""
    for name, entry in sorted(_archive(path, current_stamp(path)).entries.items()):
        member = f"{path}{INSIDE}{name}"
        yield member, entry.size
        if name.endswith(SUFFIXES) and is_archive(member) and refusal(member) is None:
            yield from _members(member)


def refusal(path: str) -> InputError | None:
    """Why an archive's own list of files cannot be read."""
    try:
        _archive(path, current_stamp(path))
    except InputError as error:
        return error
    return None


@lru_cache(_RECENT_ARCHIVES)
def _archive(path: str, stamp: Stamp) -> _Archive:
    """Remembered by the stamp, since each member that is opened needs it."""
    if path.count(INSIDE, len(file_on_disk(path))) >= limits.ZIP_DEPTH:
        raise InputError(path, f"it is an archive within {limits.ZIP_DEPTH} others", _UNPACK)
    try:
        member = member_at(path)
        image: Callable[[], Image]
        if member is None:
            image = partial(file_image, path, os.stat(path))
        else:
            image = partial(bytes, member.inflated()) if member.is_deflated else member.image
        return _Archive(image, _entries(path, image()))
    except OSError as error:
        raise unreadable(path, error) from error
    except DamagedDataError as error:
        raise InputError(path, str(error), "copy or build the file again") from error


def _entries(path: str, image: Image) -> dict[str, _DirectoryRecord]:
    import zipfile

    try:
        rows = zipfile.ZipFile(_Stream(image)).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, struct.error) as error:
        raise DamagedDataError("the zip archive is cut short or damaged") from error
    if any(row.flag_bits & _ENCRYPTED for row in rows):
        raise InputError(path, "the archive has a password", _UNPACK)
    if any(row.compress_type not in (_STORED, _DEFLATED) for row in rows):
        raise InputError(path, "the archive is packed with another method than deflate", _UNPACK)
    if sum(row.compress_size for row in rows) > len(image):
        raise DamagedDataError("the files in the zip archive overlap")
    return {
        row.filename: _DirectoryRecord(
            row.header_offset, row.compress_size, row.file_size, row.CRC, bool(row.compress_type)
        )
        for row in rows
        if row.header_offset >= 0 and INSIDE not in row.filename
    }
