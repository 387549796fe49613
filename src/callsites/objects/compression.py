"""Inflating compressed sections, within the limits."""

from callsites.model import limits
from callsites.model.errors import DamagedDataError

# Small sections of zeros and repeats honestly inflate by more than any sensible ratio.
_ALWAYS_ALLOWED_BYTES = 16 << 20


def inflate_zlib(data: memoryview, size: int) -> bytes:
    import deflate

    _check_size(len(data), size)
    try:
        return bytes(deflate.zlib_decompress(data, size)) if size else b""
    except deflate.DeflateError as error:
        raise DamagedDataError("its zlib data does not inflate") from error


def inflate_zstd(data: memoryview, size: int) -> bytes:
    import zstandard

    _check_size(len(data), size)
    try:
        # Linkers compress shards in parallel, and each becomes a frame.
        reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
        return reader.read(size)
    except zstandard.ZstdError as error:
        raise DamagedDataError("its zstd data does not inflate") from error


def _check_size(stored: int, inflated: int) -> None:
    allowed = max(stored * limits.INFLATION_RATIO, _ALWAYS_ALLOWED_BYTES)
    if inflated > min(allowed, limits.SECTION_BYTES):
        raise DamagedDataError(f"{stored:,} bytes claim to inflate to {inflated:,}, over the limit")
