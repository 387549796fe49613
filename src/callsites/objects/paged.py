"""An image whose bytes are fetched as they are asked for."""

from collections.abc import Callable
from typing import Final, final

PAGE_BYTES: Final = 1 << 14
_MOST_PAGES: Final = 8192


@final
class PagedImage:
    """Bytes that are fetched on demand. Only the pages of small reads, which repeat, are kept."""

    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        """`fetch` is given a start and an end, both within `size`."""
        self._size = size
        self._fetch = fetch
        self._pages: dict[int, bytes] = {}

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice, /) -> bytes:
        start, end, _ = part.indices(self._size)
        return self.read(start, end)

    def read(self, start: int, end: int) -> bytes:
        """The same as a slice, for bounds that are known to lie within the image."""
        if end <= start:
            return b""
        if end - start > PAGE_BYTES:
            return self._fetch(start, end)
        first = start - start % PAGE_BYTES
        data = self._page(first)[start - first : end - first]
        second = first + PAGE_BYTES
        return data if end <= second else data + self._page(second)[: end - second]

    def _page(self, start: int) -> bytes:
        page = self._pages.get(start)
        if page is None:
            if len(self._pages) >= _MOST_PAGES:
                self._pages.clear()
            page = self._pages[start] = self._fetch(start, min(start + PAGE_BYTES, self._size))
        return page
