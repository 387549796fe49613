"""The bytes of a binary or a dump, wherever they are kept."""

from typing import Protocol


class Image(Protocol):
    """Bytes that can be sliced. Only the slices need ever be in memory."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> bytes: ...
