"""Text for a terminal."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

_WIDEST_COLUMN = 48


def printable(text: str) -> str:
    """Names come from strangers' files, so they must not move the cursor or start a line."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def table(rows: Sequence[Sequence[str]], alignments: str) -> Iterator[str]:
    """`alignments` has a `<` or a `>` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    # One long C++ name must not push every other row's columns off the screen.
    widths = [
        max((len(cell) for cell in column if len(cell) <= _WIDEST_COLUMN), default=0)
        for column in zip(*cells, strict=True)
    ]
    for row in cells:
        columns = zip(row, alignments, widths, strict=True)
        yield "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in columns if width or cell
        ).rstrip()


class Palette(NamedTuple):
    enabled: bool

    def _styled(self, code: str, text: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.enabled and text else text

    def strong(self, text: str) -> str:
        return self._styled("1", text)

    def faint(self, text: str) -> str:
        return self._styled("2", text)

    def added(self, text: str) -> str:
        return self._styled("36", text)

    def doubtful(self, text: str) -> str:
        return self._styled("33", text)

    def wrong(self, text: str) -> str:
        return self._styled("1;31", text)
