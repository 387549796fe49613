"""The tables that tell which method a runtime function or an import cell stands for."""

from collections.abc import Iterator
from typing import Final, final

from callsites.model import limits
from callsites.model.errors import DamagedDataError

_MEMBER_REF: Final = 0x10
_SLOT: Final = 0x08
_OTHER_MODULE: Final = 0x80
METHOD_DEF: Final = 0x06000000
MEMBER_REF: Final = 0x0A000000


@final
class Reader:
    def __init__(self, data: bytes, position: int) -> None:
        self.data = data
        self.position = position

    def fixed(self, size: int) -> int:
        start = self.position
        self.position += size
        if start < 0 or self.position > len(self.data):
            raise DamagedDataError("a ReadyToRun table is cut short")
        return (
            self.data[start]
            if size == 1
            else int.from_bytes(self.data[start : self.position], "little")
        )

    def compact(self, is_signed: bool = False) -> int:
        """The low bits of the first byte that are set count the bytes that follow."""
        first, extra = self.fixed(1), 0
        while extra < 4 and first >> extra & 1:
            extra += 1
        value = self.fixed(4) if extra == 4 else (first | self.fixed(extra) << 8) >> (extra + 1)
        sign = int(is_signed) << (31 if extra == 4 else 7 * extra + 6)
        return (value ^ sign) - sign

    def compressed(self) -> int:
        """ECMA-335's form, which is big-endian."""
        value = self.fixed(1)
        extra = 0 if value < 0x80 else 1 if value < 0xC0 else 3
        value &= 0x3F if extra else 0x7F
        for _ in range(extra):
            value = value << 8 | self.fixed(1)
        return value

    def entry(self) -> int:
        """The index of a runtime function."""
        value = self.compact()
        return value >> 2 if value & 1 else value >> 1

    def method(self) -> int | None:
        """The token in a method's signature. None if it counts in another module's tables."""
        flags = self.compressed()
        if flags & _OTHER_MODULE:
            self.compressed()
        owner_at = self.position
        if flags & 0x40:
            self._skip_type(0)
        is_foreign = flags & (_OTHER_MODULE | _SLOT) or (
            flags & 0x40 and self.data[owner_at] == 0x3F
        )
        row = self.compressed()
        for _ in range((self.compressed() if flags & 0x04 else 0) + (flags >> 5 & 1)):
            self._skip_type(0)
        return None if is_foreign else (MEMBER_REF if flags & _MEMBER_REF else METHOD_DEF) + row

    def _skip_type(self, depth: int) -> None:
        if depth > limits.REFERENCE_DEPTH:
            raise DamagedDataError("a type in a signature is nested too deeply")
        code = self.fixed(1)
        if code in (0x11, 0x12, 0x13, 0x1E, 0x3B, 0x1F, 0x20, 0x3F):
            self.compressed()
        if code in (0x0F, 0x10, 0x1D, 0x45, 0x3D, 0x1F, 0x20, 0x3F, 0x15, 0x14):
            self._skip_type(depth + 1)
        if code == 0x1B:  # A function pointer: its convention, then its result and parameters.
            self.fixed(1)
        if code in (0x15, 0x1B):
            for _ in range(self.compressed() + (code == 0x1B)):
                self._skip_type(depth + 1)
        if code == 0x14 and self.compressed():
            for _ in range(2):
                for _ in range(self.compressed()):
                    self.compressed()


def plain_methods(table: bytes) -> Iterator[tuple[int, int]]:
    """Each token, with its runtime function. The table is a sparse array of small trees."""
    reader = Reader(table, 0)
    header = reader.compact() if table else 0
    base, width = reader.position, 1 << (header & 3)
    for row in range(header >> 2):
        reader.position = base + row // 16 * width
        reader.position = base + reader.fixed(width)
        if _descend(reader, row % 16):
            yield METHOD_DEF + row + 1, reader.entry()


def _descend(reader: Reader, index: int) -> bool:
    for mask in (8, 4, 2, 1):
        node = reader.position
        value = reader.compact()
        if index & mask and value & 2:
            reader.position = node + (value >> 2)
        elif index & mask or not value & 1:
            return value == index << 2
    return True


def generic_methods(data: bytes, start: int) -> Iterator[tuple[int | None, bytes, int]]:
    """Each instance's token, its signature and its runtime function. The table is hashed."""
    reader = Reader(data, start)
    header = reader.fixed(1)
    base, width = start + 1, 1 << (header & 3)
    first = reader.fixed(width)
    reader.position = base + (width << (header >> 2))
    end, reader.position = base + reader.fixed(width), base + first
    while reader.position < end:
        reader.fixed(1)
        here = reader.position
        begin = here + reader.compact(True)
        signature = Reader(data, begin)
        token = signature.method()
        yield token, data[begin : signature.position], signature.entry()
