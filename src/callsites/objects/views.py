"""A section's bytes where they lie, from which only the parts that are needed are copied."""

from __future__ import annotations

from collections.abc import Callable
from mmap import mmap
from typing import Final, final

from callsites.model.errors import DamagedDataError

BLOCK_BITS: Final = 14


@final
class View:
    def __init__(
        self, image: mmap | bytes | bytearray, start: int = 0, size: int | None = None
    ) -> None:
        self.image = image
        self.start = start
        self.size = len(image) - start if size is None else size
        self._check: Callable[[View, int], None] | None = None
        self._checked = bytearray()

    def guard(self, check: Callable[[View, int], None] | None) -> None:
        """`check` sees each block before its first use, and may give the view another image."""
        self._check, self._checked = check, bytearray((self.size >> BLOCK_BITS) + 1)

    def read(self, start: int, end: int) -> bytes:
        """Fewer bytes than asked for where the section ends."""
        if not 0 <= start <= self.size:
            raise DamagedDataError(f"offset {start:#x} lies outside its section")
        end = min(end, self.size)
        if self._check is not None:
            for block in range(start >> BLOCK_BITS, ((end - 1) >> BLOCK_BITS) + 1):
                if self._check is not None and not self._checked[block]:
                    self._checked[block] = 1
                    self._check(self, block)
        part = self.image[self.start + start : self.start + end]
        return part if isinstance(part, bytes) else bytes(part)

    def whole(self) -> bytes:
        return self.read(0, self.size)

    def string(self, offset: int) -> str:
        length = 96
        while 0 <= offset < self.size:
            data = self.read(offset, offset + length)
            end = data.find(b"\0")
            if end >= 0:
                return data[:end].decode("utf-8", "replace")
            if len(data) < length:
                break
            length *= 8
        raise DamagedDataError(f"the string at {offset:#x} lies outside its table")
