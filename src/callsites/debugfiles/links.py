"""How one file of a build names another."""

import os
import zlib

from callsites.model.errors import DamagedDataError
from callsites.objects.base import ObjectFile
from callsites.objects.cursor import Cursor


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
    return link is not None and link[1] == zlib.crc32(debug.image)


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
