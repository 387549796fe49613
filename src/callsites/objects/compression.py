"""Inflating compressed sections, within the limits."""

import zlib

from callsites.model import limits
from callsites.model.errors import DamagedDataError

# Small sections of zeros and repeats honestly inflate by more than any sensible ratio.
_ALWAYS_ALLOWED_BYTES = 16 << 20


def inflate_zlib(data: memoryview, size: int) -> bytes | bytearray:
    import deflate

    _check_size(len(data), size)
    try:
        inflated: bytearray = deflate.zlib_decompress(data, size) if size else bytearray()
    except deflate.DeflateError as error:
        raise DamagedDataError("its zlib data does not inflate") from error
    return inflated


def inflate_raw(data: bytes, size: int, checksum: int) -> bytes:
    """A member of a zip archive."""
    import deflate

    if size > limits.ZIP_MEMBER_BYTES:
        raise DamagedDataError(f"it inflates to {size:,} bytes, over the limit; unpack the archive")
    _check_size(len(data), size)
    try:
        inflated = deflate.deflate_decompress(data, size) if size else b""
    except deflate.DeflateError as error:
        raise DamagedDataError("its data in the archive does not inflate") from error
    if deflate.crc32(inflated) != checksum:
        raise DamagedDataError("its data in the archive fails its checksum")
    return bytes(inflated)


def inflate_zstd(data: memoryview, size: int) -> bytes:
    import zstandard

    _check_size(len(data), size)
    try:
        # Linkers compress shards in parallel, and each becomes a frame.
        reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
        return reader.read(size)
    except zstandard.ZstdError as error:
        raise DamagedDataError("its zstd data does not inflate") from error


def inflate_xz(data: bytes) -> bytes:
    import lzma

    try:
        unpacker = lzma.LZMADecompressor()
        inflated = unpacker.decompress(data, largest_inflated(len(data)))
    except lzma.LZMAError as error:
        raise DamagedDataError("its xz data does not inflate") from error
    if not unpacker.eof:
        raise DamagedDataError("its xz data is cut short, or inflates to over the limit")
    return inflated


def inflate_file(data: bytes) -> bytes:
    """A kernel module, packed in any of the ways that the kernel's build offers."""
    if data.startswith(b"\xfd7zXZ"):
        return inflate_xz(data)
    if not data.startswith(b"\x1f\x8b"):
        return inflate_zstd(memoryview(data), largest_inflated(len(data)))
    try:
        return zlib.decompressobj(wbits=31).decompress(data, largest_inflated(len(data)))
    except zlib.error as error:
        raise DamagedDataError("its gzip data does not inflate") from error


def largest_inflated(stored: int) -> int:
    return min(max(stored * limits.INFLATION_RATIO, _ALWAYS_ALLOWED_BYTES), limits.SECTION_BYTES)


def _check_size(stored: int, inflated: int) -> None:
    if inflated > largest_inflated(stored):
        raise DamagedDataError(f"{stored:,} bytes claim to inflate to {inflated:,}, over the limit")
