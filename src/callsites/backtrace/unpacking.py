"""Reading an input through its compression, and telling a dump from text by its first bytes."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

from callsites.backtrace.sources import CHUNK_BYTES, Arrivals, arrivals_of
from callsites.dumps.opening import HEAD_BYTES, is_dump
from callsites.model import limits
from callsites.model.errors import GIVE_A_REPORT, InputError, unreadable
from callsites.objects.opening import is_binary

_UNDECIDED_SECONDS = 0.2
_ZSTD_STEP = 1 << 10  # Its library gives all that it can, and these bytes give at most 32 MB.


def _new_gzip() -> Any:
    import zlib

    return zlib.decompressobj(wbits=31)


def _new_xz() -> Any:
    import lzma

    return lzma.LZMADecompressor()


def _new_bzip2() -> Any:
    import bz2

    return bz2.BZ2Decompressor()


def _new_lz4() -> Any:
    import lz4.frame

    return lz4.frame.LZ4FrameDecompressor()


def _new_zstd() -> Any:
    import zstandard

    return zstandard.ZstdDecompressor().decompressobj()


class Packing(NamedTuple):
    """A format of compression."""

    name: str
    suffix: str
    magics: tuple[bytes, ...]
    new_decompressor: Callable[[], Any]


_ZSTD = Packing("zstd", ".zst", (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"), _new_zstd)
_PACKINGS = (
    Packing("gzip", ".gz", (b"\x1f\x8b",), _new_gzip),
    Packing("xz", ".xz", (b"\xfd7zXZ\0",), _new_xz),
    Packing("bzip2", ".bz2", tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)), _new_bzip2),
    Packing("lz4", ".lz4", (b"\x04\x22\x4d\x18",), _new_lz4),
    _ZSTD,
)
_MAGICS = (b"\x7fELF", b"MDMP", *(magic for each in _PACKINGS for magic in each.magics))


class Content:
    """What an input holds, once unpacked. Only its first bytes are read to begin with.

    Reading it never raises: it ends early, and `error` then says why.
    """

    def __init__(self, name: str, stream: BinaryIO) -> None:
        self._name = name
        self.error: InputError | None = None
        self.is_over_limit = False
        self.is_dump = False
        self._raw = self._guarded(arrivals_of(stream))
        self.head = _head(self._raw)
        self.packing = _packing_of(self.head)
        self._rest = self._raw
        self._raw_start = [self.head]
        self._is_peeking = True
        if self.packing is not None:
            self._rest = self._unpacked(self.packing, chain([self.head], self._noted(self._raw)))
            self.head = _head(self._rest)
        self._is_peeking = False
        self.is_dump = is_dump(self.head)
        self.refusal = None if self.is_dump else _refusal(name, self.head, bool(self.packing))

    @staticmethod
    def peek(name: str, file: BinaryIO) -> "Content":
        """Tells what a file holds, but gives none of it. The file is left at its start."""
        content = Content(name, file)
        # Its generators refer to it, and in that cycle a batch would keep each file's first chunk.
        content._raw = content._rest = iter(())
        file.seek(0)
        return content

    @property
    def is_text(self) -> bool:
        return not self.is_dump and self.refusal is None

    def arrivals(self) -> Arrivals:
        return chain([self.head] if self.head else [], self._rest)

    def chunks(self) -> Iterator[bytes]:
        return (each for each in self.arrivals() if isinstance(each, bytes))

    def original_chunks(self) -> Iterator[bytes]:
        """The input as it came, packed or not. Use this or the others, not both."""
        return (each for each in chain(self._raw_start, self._raw) if isinstance(each, bytes))

    def _noted(self, raw: Arrivals) -> Arrivals:
        for each in raw:
            if self._is_peeking and isinstance(each, bytes):
                self._raw_start.append(each)
            yield each

    def _guarded(self, raw: Arrivals) -> Arrivals:
        try:
            yield from raw
        except OSError as error:
            self.error = unreadable(self._name, error)

    def _unpacked(self, packing: Packing, raw: Arrivals) -> Arrivals:
        unpacker = _Unpacker(packing)
        packed = unpacked = 0
        try:
            for each in raw:
                if not isinstance(each, bytes):
                    yield each
                    continue
                packed += len(each)
                for chunk in unpacker.feed(each):
                    # Most of a core is zeros, which will take no room.
                    if not self.is_dump or chunk != bytes(len(chunk)):
                        unpacked += len(chunk)
                    least = limits.UNPACKED_DUMP_BYTES if self.is_dump else limits.REPORT_BYTES
                    if unpacked > max(least, packed * limits.INFLATION_RATIO):
                        cause = f"it unpacks to over {limits.INFLATION_RATIO:,} times its size"
                        remedy = f"if you trust it, unpack it with `{packing.name} -d`"
                        self.error = InputError(self._name, cause, remedy)
                        self.is_over_limit = True
                        return
                    yield chunk
            fault = None if unpacker.is_between_frames else "cut short"
        except Exception:  # Each library has its own class for damage, and lz4 has RuntimeError.
            fault = "damaged"
        if fault is not None and self.error is None:
            cause = f"its {packing.name} data is {fault}"
            self.error = InputError(self._name, cause, "copy it again")


class _Unpacker:
    """Decompresses one frame after another, in steps whose size is bounded."""

    def __init__(self, packing: Packing) -> None:
        self._packing = packing
        self._frame: Any = None

    @property
    def is_between_frames(self) -> bool:
        return self._frame is None

    def feed(self, data: bytes) -> Iterator[bytes]:
        step = _ZSTD_STEP if self._packing is _ZSTD else len(data)
        for start in range(0, len(data), step):
            yield from filter(None, self._feed(data[start : start + step]))

    def _feed(self, data: bytes) -> Iterator[bytes]:
        has_more = True
        while has_more:
            if self._frame is None:
                data = data.lstrip(b"\0")  # xz and tapes pad between frames.
                if not data:
                    return
                self._frame = self._packing.new_decompressor()
            frame = self._frame
            if self._packing is _ZSTD:
                yield frame.decompress(data)
                has_more = False
            else:
                yield (chunk := frame.decompress(data, CHUNK_BYTES))
                has_more = bool(chunk)
            data = getattr(frame, "unconsumed_tail", b"")
            if frame.eof:
                self._frame, data, has_more = None, frame.unused_data or b"", True


def _head(arrivals: Arrivals) -> bytes:
    """Enough bytes to tell the format. It waits for more only while they may be a magic number."""
    head, waited = b"", 0.0
    for each in arrivals:
        if isinstance(each, bytes):
            head += each
            if len(head) >= HEAD_BYTES or not _may_be_magic(head):
                break
        elif head.isalpha() and len(head) < 4:  # A log may start so too, and is not held back.
            waited += each
            if waited > _UNDECIDED_SECONDS:
                break
    return head


def _may_be_magic(head: bytes) -> bool:
    return any(head[: len(magic)] == magic[: len(head)] for magic in _MAGICS)


def _refusal(name: str, head: bytes, is_packed: bool) -> InputError | None:
    """The error for an input whose first bytes show that it is neither a dump nor text."""
    if is_binary(head):
        remedy = f"{GIVE_A_REPORT}, and binaries with -d"
        return InputError(name, "it is a binary, not a report", remedy)
    if head.startswith(b"PERFILE2"):
        return InputError(name, "it is perf's raw data", "give the output of `perf script`")
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return InputError(name, "it is UTF-16 text", "save it as UTF-8")
    if head.startswith(b"PK\3\4") or (head[257:262] == b"ustar" and b"\0" in head[:257]):
        return InputError(name, "it is an archive", "unpack it, and give the folder")
    if is_packed and (b"\0" in head[:HEAD_BYTES] or _packing_of(head)):
        return InputError(name, "once unpacked, it is neither a dump nor text", GIVE_A_REPORT)
    return None


def _packing_of(head: bytes) -> Packing | None:
    if not head.startswith(_MAGICS):
        return None
    return next((packing for packing in _PACKINGS if head.startswith(packing.magics)), None)
