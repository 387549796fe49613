"""GcInfo's stream of bits, which are taken from the low end of each byte."""

from typing import final

from mypy_extensions import i64

from callsites.model.errors import DamagedDataError


@final
class Bits:
    def __init__(self, data: bytes, offset: int) -> None:
        self._data = data
        self.position: i64 = 8 * min(offset, len(data))

    def bit(self) -> bool:
        at = self.position
        if at >> 3 >= len(self._data):
            raise DamagedDataError("its GC info is cut short")
        self.position = at + 1
        return (i64(self._data[at >> 3]) >> (at & 7)) & 1 != 0

    def fixed(self, width: i64) -> i64:
        at = self.position
        if width > 48 or (at + width + 7) >> 3 > len(self._data):
            raise DamagedDataError("its GC info is cut short")
        value: i64 = 0
        for byte in range(at >> 3, (at + width + 7) >> 3):
            value |= i64(self._data[byte]) << 8 * (byte - (at >> 3))
        self.position = at + width
        return (value >> (at & 7)) & ((i64(1) << width) - 1)

    def unsigned(self, base: i64) -> i64:
        """Groups of `base` bits, each followed by a bit that says whether another comes."""
        value: i64 = 0
        shift: i64 = 0
        while shift < 40:
            group = self.fixed(base + 1)
            value |= (group & ((i64(1) << base) - 1)) << shift
            shift += base
            if group >> base == 0:
                return value
        raise DamagedDataError("a number in its GC info does not end")

    def signed(self, base: i64) -> i64:
        start = self.position
        value = self.unsigned(base)
        sign = i64(1) << ((self.position - start) // (base + 1) * base - 1)
        return (value ^ sign) - sign

    def count(self, base: i64) -> i64:
        """Reads the number of some items that each take a bit at least."""
        value = self.unsigned(base)
        if value > 8 * len(self._data) - self.position:
            raise DamagedDataError("its GC info is cut short")
        return value

    def align(self) -> None:
        self.position = (self.position + 7) & ~7
