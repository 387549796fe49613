"""From a file or a stream to a dump, whatever its format and compression."""

import mmap
import os
import stat
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO

from callsites.dumps.core import ProgramFinder, read_core
from callsites.model import limits
from callsites.model.dump import Dump
from callsites.model.errors import DamagedDataError, InputError
from callsites.objects.elf_headers import ET_CORE, MAGIC

HEAD_BYTES = 18
_MINIDUMP, _ZSTD = b"MDMP", b"\x28\xb5\x2f\xfd"
_OTHER_PACKERS = {b"\x04\x22\x4d\x18": "lz4", b"\xfd7zXZ": "xz", b"\x1f\x8b": "gzip"}
_CHUNK = 1 << 20


def is_dump(head: bytes) -> bool:
    """Anything compressed is taken for one."""
    is_core = head.startswith(MAGIC) and head[16:18] in (bytes([ET_CORE, 0]), bytes([0, ET_CORE]))
    return is_core or head.startswith((_MINIDUMP, _ZSTD, *_OTHER_PACKERS))


def open_dump(name: str, head: bytes, rest: BinaryIO, find_program: ProgramFinder) -> Dump:
    """`head` has been read from the stream already."""
    for magic, packer in _OTHER_PACKERS.items():
        if head.startswith(magic):
            raise InputError(
                name, f"it is compressed with {packer}", f"unpack it with `{packer} -d`"
            )
    try:
        image = _mapped(head, rest)
        if image[:4] == _MINIDUMP:
            from callsites.dumps.minidump import read_minidump

            return read_minidump(name, image)
        if image[:4] != MAGIC or not is_dump(image[:HEAD_BYTES]):
            raise InputError(name, "it is compressed, and not a core or a minidump", "unpack it")
        return read_core(name, image, find_program)
    except (DamagedDataError, struct.error) as error:
        cause = str(error) if isinstance(error, DamagedDataError) else "it is cut short or damaged"
        raise InputError(name, cause, "copy it again, or raise the limit on its size") from error


def _mapped(head: bytes, rest: BinaryIO) -> mmap.mmap:
    if _is_whole_file(head, rest) and not head.startswith(_ZSTD):
        return mmap.mmap(rest.fileno(), 0, access=mmap.ACCESS_READ)
    import tempfile

    with tempfile.TemporaryFile() as copy:
        chunks = _chunks(head, rest.read)
        for chunk in _inflated(chunks) if head.startswith(_ZSTD) else chunks:
            if chunk.count(0) == len(chunk):  # Most of a core is zeros, which need no disk.
                copy.seek(len(chunk), os.SEEK_CUR)
            else:
                copy.write(chunk)
            if copy.tell() > limits.DUMP_BYTES:
                raise DamagedDataError(f"it is over the limit of {limits.DUMP_BYTES:,} bytes")
        if not copy.truncate():
            raise DamagedDataError("it is cut short")
        copy.flush()
        return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)


def _is_whole_file(head: bytes, stream: BinaryIO) -> bool:
    try:
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode) and stream.tell() == len(head)
    except OSError:
        return False


def _chunks(head: bytes, read: Callable[[int], bytes]) -> Iterator[bytes]:
    yield head
    yield from iter(lambda: read(_CHUNK), b"")


class _ChunkReader:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks

    def read(self, size: int) -> bytes:
        return next(self._chunks, b"")


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Up to any damage: a core that was cut short still has its threads."""
    import zstandard

    unpacker = zstandard.ZstdDecompressor()
    reader = unpacker.stream_reader(_ChunkReader(chunks), _CHUNK, read_across_frames=True)  # type: ignore[arg-type]
    try:
        yield from iter(lambda: reader.read1(_CHUNK), b"")
    except zstandard.ZstdError:
        return
