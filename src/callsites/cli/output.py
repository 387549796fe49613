"""Where the results for an input go: standard output, or a file of their own."""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator

from callsites.model.errors import unreadable
from callsites.model.saving import saving

Write = Callable[[bytes], object]

_SUFFIXES = {"same": "", "text": ".txt", "json": ".json", "folded": ".folded"}


class Output:
    def __init__(self, folder: str | None, output_format: str) -> None:
        self._folder = folder
        self._format = output_format
        self._written: set[str] = set()

    def claim(self, name: str) -> str | None:
        """The path for an input's results. Two inputs of one name must not overwrite each other."""
        if self._folder is None:
            return None
        stem, extension = os.path.splitext(
            os.path.join(self._folder, name + _SUFFIXES[self._format])
        )
        path, count = stem + extension, 1
        while path in self._written:
            count += 1
            path = f"{stem}-{count}{extension}"
        self._written.add(path)
        return path

    @contextlib.contextmanager
    def writing(self, path: str | None) -> Iterator[Write]:
        with contextlib.ExitStack() as stack:
            write = self._lazily(path, stack) if path else _to_standard_output()
            if self._format != "folded":
                yield write
                return
            counts: Counter[bytes] = Counter()
            yield lambda data: counts.update(data.splitlines())
            write(b"".join(b"%s %d\n" % pair for pair in sorted(counts.items())))

    def _lazily(self, path: str, stack: contextlib.ExitStack) -> Write:
        """An input that gives nothing leaves no file."""
        writers: list[Write] = []

        def write(data: bytes) -> None:
            if data and not writers:
                try:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                except OSError as error:
                    raise unreadable(path, error) from error
                writers.append(stack.enter_context(saving(path)).write)
            if data:
                writers[0](data)

        return write


def _to_standard_output() -> Write:
    sys.stdout.flush()
    return sys.stdout.buffer.write
