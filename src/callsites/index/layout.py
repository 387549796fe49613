"""The partition of a module's code into pieces, each a function or a split-off part of one.

Symbols come first, and unwind tables or the container's own list fill in where they were stripped.
"""

from bisect import bisect_right
from typing import final

from callsites.dwarf.ranges import contains
from callsites.model.addresses import AddressRange
from callsites.objects.symbols import Symbol


@final
class Piece:
    def __init__(self, start: int, end: int) -> None:
        self.start = start
        self.end = end
        self.symbols: list[Symbol] = []
        """All the names of its first byte."""

    @property
    def symbol(self) -> Symbol | None:
        """The name that a programmer would know: a public one rather than an internal alias."""
        return min(self.symbols, key=_obscurity) if self.symbols else None


def _obscurity(symbol: Symbol) -> tuple[bool, bool, bool, int, str]:
    name = symbol.name
    underscores = len(name) - len(name.lstrip("_"))
    return symbol.is_resolver, symbol.is_label, not symbol.is_global, underscores, name


@final
class Layout:
    def __init__(
        self, code: list[AddressRange], symbols: list[Symbol], extents: list[AddressRange]
    ) -> None:
        by_start: dict[int, Piece] = {}
        for symbol in symbols:
            if contains(code, symbol.address):
                piece = by_start.get(symbol.address)
                if piece is None:
                    piece = by_start[symbol.address] = Piece(symbol.address, symbol.address)
                piece.end = max(piece.end, symbol.address + symbol.size)
                piece.symbols.append(symbol)
        sized = {start for start, piece in by_start.items() if piece.end > start}
        for start, end in extents:
            if start not in sized and contains(code, start):
                by_start.setdefault(start, Piece(start, end)).end = end

        self.pieces: list[Piece] = []
        sized_until = 0
        for start in sorted(by_start):
            piece = by_start[start]
            # A label or an unwind entry inside a sized symbol does not start a function.
            if start >= sized_until or any(not symbol.is_label for symbol in piece.symbols):
                if start < sized_until and piece.end == start:
                    piece.end = sized_until
                self.pieces.append(piece)
                sized_until = piece.end if start in sized else sized_until
        self._starts = [piece.start for piece in self.pieces]
        self._close_pieces(code)

    def _close_pieces(self, code: list[AddressRange]) -> None:
        """End each piece by the next one, or by the end of its section."""
        limits = sorted(self._starts + [end for _, end in code])
        at = 0
        for piece in self.pieces:
            while limits[at] <= piece.start:
                at += 1
            piece.end = limits[at] if piece.end == piece.start else min(piece.end, limits[at])

    def piece_at(self, address: int) -> Piece | None:
        index = bisect_right(self._starts, address) - 1
        return self.pieces[index] if index >= 0 and address < self.pieces[index].end else None

    def pieces_in(self, start: int, end: int) -> list[Piece]:
        """Those that start in the range."""
        first = bisect_right(self._starts, start - 1)
        return self.pieces[first : bisect_right(self._starts, end - 1)]
