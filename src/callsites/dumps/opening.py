"""From a file or a stream to a dump, whatever its format."""

import io
import mmap
import os
import stat
import struct
from collections.abc import Iterable
from typing import BinaryIO

from callsites.dumps.core import KERNEL_DUMP_READER, OtherKindOfDump, ProgramFinder, read_core
from callsites.model import limits
from callsites.model.dump import Dump
from callsites.model.errors import DamagedDataError, InputError, unwritable
from callsites.objects.disk import open_file_image
from callsites.objects.elf_headers import ET_CORE, MAGIC, ElfHeaders

HEAD_BYTES = 18
MINIDUMP_MAGIC = b"MDMP"
# The packed dumps of a kernel: for a disk, and for a pipe.
_KDUMP_MAGICS = (b"KDUMP   ", b"makedumpfile\0")
# By then even a core with half a million segments has given all their headers.
_HEADERS_BYTES = 32 << 20


def is_dump(head: bytes) -> bool:
    is_core = head.startswith(MAGIC) and head[16:18] in (bytes([ET_CORE, 0]), bytes([0, ET_CORE]))
    return is_core or head.startswith((MINIDUMP_MAGIC, *_KDUMP_MAGICS))


def open_dump(
    name: str, chunks: Iterable[bytes], file: BinaryIO | None, find_program: ProgramFinder
) -> Dump:
    """Reads `file` if there is one, which holds just the dump. Else it stores the chunks first."""
    try:
        image = _stored(chunks) if file is None else open_file_image(name, file.fileno())
        if image[:4] == MINIDUMP_MAGIC:
            from callsites.dumps.minidump import read_minidump

            return read_minidump(name, image)
        if image[:HEAD_BYTES].startswith(_KDUMP_MAGICS):
            raise OtherKindOfDump(KERNEL_DUMP_READER)
        return read_core(name, image, find_program)
    except (DamagedDataError, struct.error) as error:
        cause = str(error) if isinstance(error, DamagedDataError) else "it is cut short or damaged"
        raise InputError(name, cause, "copy it again, or raise the limit on its size") from error


def is_whole_file(stream: BinaryIO) -> bool:
    """Whether a stream reads a regular file from its start, so that it can be mapped."""
    try:
        is_plain = isinstance(getattr(stream, "raw", stream), io.FileIO)  # Not so a GzipFile.
        return is_plain and stat.S_ISREG(os.fstat(stream.fileno()).st_mode) and stream.tell() == 0
    except OSError:
        return False


def _mapped(file: BinaryIO) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _stored(chunks: Iterable[bytes]) -> mmap.mmap:
    import tempfile

    try:
        with tempfile.TemporaryFile() as copy:
            extent = None
            for chunk in chunks:
                if chunk == bytes(len(chunk)):  # Most of a core is zeros, which need no disk.
                    copy.seek(len(chunk), os.SEEK_CUR)
                else:
                    copy.write(chunk)
                if extent is None and copy.tell() > _HEADERS_BYTES:
                    copy.truncate()
                    extent = _extent(_mapped(copy))
                if extent is not None and copy.tell() > extent + _HEADERS_BYTES:
                    break
                if copy.tell() > limits.DUMP_BYTES:
                    raise DamagedDataError(f"it is over the limit of {limits.DUMP_BYTES:,} bytes")
            copy.truncate()
            return _mapped(copy)
    except OSError as error:
        raise unwritable(tempfile.gettempdir(), error) from error


def _extent(start: mmap.mmap) -> int:
    """How far a dump's own headers say that it reaches. Nothing after that is worth storing."""
    if start[:4] == MINIDUMP_MAGIC:
        from callsites.dumps.minidump import minidump_extent

        return minidump_extent(start)
    if start[:4] != MAGIC:
        return 0
    count_at = 44 if start[4] == 1 else 56
    if start[count_at : count_at + 2] == b"\xff\xff":  # The true count of segments comes last.
        return limits.DUMP_BYTES
    segments = ElfHeaders(start, with_sections=False).segments
    return max((segment.offset + segment.file_size for segment in segments), default=0)
