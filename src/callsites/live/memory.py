"""The memory of a running process, as an image that is sliced by address."""

from collections.abc import Callable

from callsites.live.procfs import ADDRESS_SPACE

PAGE = 4096


class PagedMemory:
    """Fetches each page once. A slice ends where a page cannot be had."""

    def __init__(self, fetch: Callable[[int], bytes], pages: dict[int, bytes]) -> None:
        """`fetch` is given the address of a page that is not among `pages` yet."""
        self._fetch = fetch
        self._pages = pages

    def __len__(self) -> int:
        return ADDRESS_SPACE

    def __getitem__(self, part: slice, /) -> bytes:
        first, found = part.start & -PAGE, []
        for page in range(first, part.stop, PAGE):
            if page not in self._pages:
                self._pages[page] = self._fetch(page)
            found.append(self._pages[page])
            if len(found[-1]) < PAGE:
                break
        return b"".join(found)[part.start - first : part.stop - first]
