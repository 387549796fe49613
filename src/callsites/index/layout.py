"""The partition of a module's code into pieces, each a function or a split-off part of one.

Symbols come first, and unwind tables or the container's own list fill in where they were stripped.
"""

import re
from bisect import bisect_right
from typing import Final, final

from callsites.dwarf.ranges import contains
from callsites.model.addresses import AddressRange
from callsites.objects.symbols import Symbol

# GCC's and LLVM's cold parts, BOLT's fragments, and LLVM's basic-block sections.
_PART_NAME: Final = re.compile(r"(.+)\.(?:cold|warm|eh|cold\.\d+|__part\.\d+)")


def owner_name(symbol: str) -> str | None:
    """The symbol of the function that was split, if this one names a part of it."""
    if ".cold" not in symbol and not symbol.endswith((".warm", ".eh")) and ".__part" not in symbol:
        return None
    match = _PART_NAME.fullmatch(symbol)
    return None if match is None else str(match[1])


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
        self._code = code
        self._close_pieces()

    def _close_pieces(self) -> None:
        """End each piece by the next one, or by the end of its section."""
        limits = sorted(self._starts + [end for _, end in self._code])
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

    def runs(self, start: int, end: int) -> list[tuple[int, int, Piece | None]]:
        """The pieces that overlap a range, and the stretches within it that are in none."""
        runs: list[tuple[int, int, Piece | None]] = []
        first = self.piece_at(start)
        position = start if first is None else first.start
        for piece in self.pieces_in(position, end):
            if position < piece.start:
                runs.append((position, piece.start, None))
            runs.append((piece.start, piece.end, piece))
            position = piece.end
        if position < end:
            runs.append((position, end, None))
        return runs

    def run_at(self, address: int) -> tuple[int, int, Piece | None]:
        """The piece at an address in the code, or the whole stretch between two pieces."""
        piece = self.piece_at(address)
        if piece is not None:
            return piece.start, piece.end, piece
        start, end = next((r for r in self._code if r[0] <= address < r[1]), (address, address))
        index = bisect_right(self._starts, address)
        start = max(start, self.pieces[index - 1].end) if index else start
        return start, min(end, self._starts[index]) if index < len(self._starts) else end, None

    def named_parts(self) -> list[tuple[Piece, str, Piece]]:
        """Each piece whose symbol says that it is split off: it, that symbol, and its owner."""
        parts: dict[str, list[tuple[Symbol, Piece]]] = {}
        for piece in self.pieces:
            for symbol in piece.symbols:
                name = owner_name(symbol.name)
                if name is not None:
                    parts.setdefault(name, []).append((symbol, piece))
        owners: dict[Symbol, tuple[Piece, str, Piece]] = {}
        ranks: dict[Symbol, int] = {}
        for piece in self.pieces:
            for symbol in piece.symbols:
                # Static functions share names. A part is local to its owner's object file.
                for part_symbol, part in parts.get(symbol.name, []):
                    is_beside = symbol.source_file == part_symbol.source_file
                    rank = 3 if is_beside else 2 if symbol.is_global else 1
                    if rank > ranks.get(part_symbol, 0):
                        ranks[part_symbol] = rank
                        owners[part_symbol] = (part, part_symbol.name, piece)
        return list(owners.values())
