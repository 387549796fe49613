"""Text for a terminal."""

from collections.abc import Sequence
from typing import Final

_WIDEST_COLUMN: Final = 48


def printable(text: str) -> str:
    """Names come from strangers' files, so they must not move the cursor or start a line."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def table(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    """`alignments` has a `<` or a `>` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [0] * len(alignments)
    for row in cells:
        for column, cell in enumerate(row):
            # One long C++ name must not push every other row's columns off the screen.
            if widths[column] < len(cell) <= _WIDEST_COLUMN:
                widths[column] = len(cell)
    return [_aligned(row, alignments, widths) for row in cells]


def _aligned(row: list[str], alignments: str, widths: list[int]) -> str:
    padded: list[str] = []
    for column, cell in enumerate(row):
        if widths[column] or cell:
            padding = " " * (widths[column] - len(cell))
            padded.append(cell + padding if alignments[column] == "<" else padding + cell)
    return "  ".join(padded).rstrip()
