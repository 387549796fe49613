"""The one checked reader of integers and strings."""

from typing import final

from librt.strings import (
    read_u16_be,
    read_u16_le,
    read_u32_be,
    read_u32_le,
    read_u64_be,
    read_u64_le,
)
from mypy_extensions import i64

from callsites.model.errors import DamagedDataError


def string_at(data: bytes, offset: int) -> str:
    """The NUL-terminated string that starts at `offset`."""
    end = data.find(b"\0", offset) if 0 <= offset < len(data) else -1
    if end < 0:
        raise DamagedDataError(f"the string at {offset:#x} lies outside its table")
    return data[offset:end].decode("utf-8", "replace")


@final
class Cursor:
    """A position in some bytes. Leaving them raises DamagedDataError."""

    def __init__(self, data: bytes, position: int, big_endian: bool) -> None:
        self.data = data
        self.big_endian = big_endian
        self.position: i64 = 0
        self.seek(position)

    def seek(self, position: int) -> None:
        if not 0 <= position <= len(self.data):
            raise DamagedDataError(f"offset {position:#x} lies outside its section")
        self.position = position

    def skip(self, count: int) -> None:
        self.seek(int(self.position) + count)

    def _advance(self, count: i64) -> i64:
        start = self.position
        if start + count > len(self.data):
            raise DamagedDataError("the data ends too early")
        self.position = start + count
        return start

    def u8(self) -> int:
        return self.data[self._advance(1)]

    def u16(self) -> int:
        at = self._advance(2)
        return int(read_u16_be(self.data, at) if self.big_endian else read_u16_le(self.data, at))

    def u32(self) -> int:
        at = self._advance(4)
        return int(read_u32_be(self.data, at) if self.big_endian else read_u32_le(self.data, at))

    def u64(self) -> int:
        at = self._advance(8)
        return int(read_u64_be(self.data, at) if self.big_endian else read_u64_le(self.data, at))

    def unsigned(self, size: int) -> int:
        if size == 8:
            return self.u64()
        if size == 4:
            return self.u32()
        if size == 2:
            return self.u16()
        if size == 1:
            return self.u8()
        return int.from_bytes(self.take(size), "big" if self.big_endian else "little")

    def signed(self, size: int) -> int:
        value = self.unsigned(size)
        sign = 1 << (size * 8 - 1)
        return (value ^ sign) - sign

    def uleb(self) -> int:
        at = self.position
        if at < len(self.data) and self.data[at] < 0x80:  # Most numbers take one byte.
            self.position = at + 1
            return self.data[at]
        byte = self.u8()
        value = byte & 0x7F
        shift = 7
        while byte & 0x80:
            byte = self.u8()
            if shift < 70:  # Producers pad numbers, but none means more than 64 bits.
                value |= (byte & 0x7F) << shift
            shift += 7
        return value

    def sleb(self) -> int:
        start = self.position
        value = self.uleb()
        length = self.position - start
        sign = 0x40 if length == 1 else 0x2000 if length == 2 else 1 << min(int(length), 10) * 7 - 1
        return (value ^ sign) - sign

    def take(self, count: int) -> bytes:
        start = self.position
        self.skip(count)
        return self.data[start : self.position]

    def skip_string(self) -> None:
        while self.u8():
            pass

    def string(self) -> str:
        text = string_at(self.data, self.position)
        self.skip_string()
        return text
