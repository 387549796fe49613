"""How one file of a build names another."""

import os
import zlib
from functools import lru_cache

from callsites.model.errors import DamagedDataError, unreadable
from callsites.objects.base import ObjectFile
from callsites.objects.cursor import Cursor
from callsites.objects.disk import Stamp
from callsites.objects.zips import member_at


def debug_link(code: ObjectFile) -> tuple[str, int] | None:
    """The name and CRC-32 of the debug file, as `.gnu_debuglink` gives them."""
    try:
        cursor = Cursor(code.section_data(".gnu_debuglink"), 0, code.big_endian)
        name = cursor.string()
        cursor.skip(-cursor.position % 4)
        return os.path.basename(name), cursor.u32()
    except DamagedDataError:
        return None


def links_to(code: ObjectFile, debug: ObjectFile) -> bool:
    link = debug_link(code)
    return link is not None and link[1] == _checksum(debug.path, debug.stamp)


@lru_cache(maxsize=1024)
def _checksum(path: str, stamp: Stamp | None) -> int:
    """Remembered by the stamp, since the same file is tried again every few seconds."""
    checksum = 0
    try:
        if member := member_at(path):
            return zlib.crc32(member.image()[:])
        with open(path, "rb") as file:
            while chunk := file.read(1 << 20):
                checksum = zlib.crc32(chunk, checksum)
    except OSError as error:
        raise unreadable(path, error) from error
    return checksum


def supplement_link(debug: ObjectFile) -> tuple[str, bytes] | None:
    """The path and id of the dwz file, in the GNU form or in DWARF 5's."""
    try:
        if debug.has_section(".gnu_debugaltlink"):
            cursor = Cursor(debug.section_data(".gnu_debugaltlink"), 0, debug.big_endian)
            return cursor.string(), cursor.data[cursor.position :]
        cursor = Cursor(debug.section_data(".debug_sup"), 3, debug.big_endian)
        return cursor.string(), cursor.take(cursor.uleb())
    except DamagedDataError:
        return None
