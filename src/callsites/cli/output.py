"""Where the results for an input go: standard output, or a file of their own."""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

from callsites.model.errors import InputError, unwritable
from callsites.model.saving import saving

_SUFFIXES = {"same": "", "text": ".txt", "json": ".json", "folded": ".folded"}
_LONGEST_NAME = 255


class Destination(NamedTuple):
    """The file for one input's results."""

    path: str
    mode: int


class OutputFolder:
    """Names a file for each input, such that none takes the place of another's or of an input."""

    def __init__(
        self, folder: str, output_format: str, inputs: Iterable[os.stat_result | None]
    ) -> None:
        self._folder = folder
        self._suffix = _SUFFIXES[output_format]
        self._inputs = Counter(_identity(status) for status in inputs if status is not None)
        self._claimed: set[str] = set()
        self._repeats: Counter[str] = Counter()

    def claim(self, name: str, source: os.stat_result | None, may_replace: bool) -> Destination:
        """With `may_replace`, the result holds all that its input does, and may take its place."""
        own = _identity(source) if source and may_replace else None
        folder, name = os.path.split(os.path.join(self._folder, name + self._suffix))
        stem, extension = os.path.splitext(name)
        path = wanted = os.path.join(folder, _shortened(stem, extension))
        while path in self._claimed or self._is_input(path, own):
            self._repeats[wanted] += 1
            ending = f"-{self._repeats[wanted] + 1}{extension}"
            path = os.path.join(folder, _shortened(stem, ending))
        self._claimed.add(path)
        return Destination(path, source.st_mode if source else 0o666)

    def _is_input(self, path: str, own: tuple[int, int] | None) -> bool:
        try:
            identity = _identity(os.stat(path))
        except OSError:
            return False
        return self._inputs[identity] > (1 if identity == own else 0)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _shortened(stem: str, ending: str) -> str:
    """A file name that a file system takes, with as much of the ending as can be kept."""
    ending = ending if len(os.fsencode(ending)) < _LONGEST_NAME else ending[:50]
    while len(os.fsencode(stem + ending)) > _LONGEST_NAME:
        stem = stem[:-1]
    return stem + ending


def _folded_text(counts: Counter[bytes]) -> bytes:
    """The weights of different events do not add up, so each of several gets a root of its own."""
    is_mixed = len({key.partition(b"\t")[0] for key in counts}) > 1
    lines = []
    for key, weight in sorted(counts.items()):
        event, _, stack = key.partition(b"\t")
        root = (event or b"[no event]") + b";" if is_mixed else b""
        lines.append(b"%s%s %d\n" % (root, stack, weight))
    return b"".join(lines)


class Output:
    """Standard output, or a file that takes its name once it is whole.

    A file that cannot be written raises InputError. An input that gives nothing leaves no file.
    """

    def __init__(self, destination: Destination | None, output_format: str) -> None:
        self._destination = destination
        self._folded: Counter[bytes] | None = Counter() if output_format == "folded" else None
        self._exits = contextlib.ExitStack()
        self._file: BinaryIO | None = None

    def write(self, data: bytes) -> None:
        if self._folded is not None:
            for line in data.splitlines():
                stack, _, weight = line.rpartition(b" ")
                self._folded[stack] += int(weight)
        elif data and self._destination is None:
            sys.stdout.buffer.write(data)
        elif data and self._destination is not None:
            try:
                if self._file is None:
                    os.makedirs(os.path.dirname(self._destination.path) or ".", exist_ok=True)
                    self._file = self._exits.enter_context(saving(*self._destination))
                self._file.write(data)
            except OSError as error:
                raise unwritable(self._destination.path, error) from error

    def finish(self) -> None:
        counts, self._folded = self._folded, None
        if counts:
            self.write(_folded_text(counts))
        self._exits.close()

    def abandon(self, reason: BaseException) -> None:
        """Removes the unfinished file, and leaves whatever had its name."""
        with contextlib.suppress(type(reason), InputError):
            self._exits.__exit__(type(reason), reason, None)
