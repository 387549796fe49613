"""Text for a terminal."""

from collections.abc import Sequence
from typing import Final

from callsites.model.escaping import printable as printable

DEFAULT_WIDTH: Final = 160
_WIDEST_COLUMN: Final = 48


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def table(
    rows: Sequence[Sequence[str]], alignments: str, widest: int = _WIDEST_COLUMN
) -> list[str]:
    """`alignments` has a `<` or a `>` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [0] * len(alignments)
    for row in cells:
        for column, cell in enumerate(row):
            # One long C++ name must not push every other row's columns off the screen.
            if widths[column] < len(cell) <= widest:
                widths[column] = len(cell)
    return [_aligned(row, alignments, widths) for row in cells]


def _aligned(row: list[str], alignments: str, widths: list[int]) -> str:
    padded: list[str] = []
    for column, cell in enumerate(row):
        if widths[column] or cell:
            padding = " " * (widths[column] - len(cell))
            padded.append(cell + padding if alignments[column] == "<" else padding + cell)
    return "  ".join(padded).rstrip()
