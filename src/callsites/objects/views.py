"""A section's bytes where they lie, from which only the parts that are needed are copied."""

from __future__ import annotations

from typing import final

from callsites.model.errors import DamagedDataError
from callsites.model.image import Image
from callsites.objects.paged import PagedImage


@final
class View:
    def __init__(self, image: Image | bytearray, start: int = 0, size: int | None = None) -> None:
        self.image = image
        self.start = start
        self.size = len(image) - start if size is None else size
        self._paged = image if isinstance(image, PagedImage) else None

    def read(self, start: int, end: int) -> bytes:
        """Fewer bytes than asked for where the section ends."""
        if not 0 <= start <= self.size:
            raise DamagedDataError(f"offset {start:#x} lies outside its section")
        end = min(end, self.size)
        if self._paged is not None:
            return self._paged.read(self.start + start, self.start + end)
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
