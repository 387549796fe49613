"""Static archives, in the GNU, BSD and thin forms."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from callsites.model.errors import DamagedDataError
from callsites.model.image import Image

MAGIC, THIN_MAGIC = b"!<arch>\n", b"!<thin>\n"
_HEADER_BYTES = 60


class ArchiveMember(NamedTuple):
    name: str
    modified: int
    data: bytes | None
    """None in a thin archive, where the name is a path from the archive's folder."""


def _number(field: bytes) -> int:
    if field.strip() and not field.strip().isdigit():
        raise DamagedDataError("a member's header is damaged")
    return int(field.strip() or 0)


def members(image: Image) -> Iterator[ArchiveMember]:
    position, long_names, is_thin = len(MAGIC), b"", image[: len(MAGIC)] == THIN_MAGIC
    while position + _HEADER_BYTES <= len(image):
        header, start = image[position : position + _HEADER_BYTES], position + _HEADER_BYTES
        name, size = header[:16].rstrip(), _number(header[48:58])
        is_table = name in (b"/", b"//", b"/SYM64/")
        end = start + size if is_table or not is_thin else start
        if end > len(image):
            raise DamagedDataError("it is cut short")
        position = end + end % 2
        if name == b"//":
            long_names = image[start:end]
        elif not is_table:
            if name.startswith(b"#1/"):
                name, start = image[start : start + _number(name[3:])], start + _number(name[3:])
            elif name.startswith(b"/"):
                name = long_names[_number(name[1:]) :][:4096].partition(b"\n")[0]
            text = os.fsdecode(name.rstrip(b"\0").removesuffix(b"/"))
            yield ArchiveMember(text, _number(header[16:28]), None if is_thin else image[start:end])
