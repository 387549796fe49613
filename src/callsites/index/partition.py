"""Cuts a module's code into pieces, and writes them down as the tables of a layout.

Symbols come first, and unwind tables or the container's own list fill in where they were stripped.
"""

import re
from array import array
from typing import Final

from callsites.dwarf.ranges import contains, range_at
from callsites.index.layout import Piece, owner_name, symbol_flags
from callsites.model.addresses import AddressRange
from callsites.objects.symbols import Symbol

_MARKER: Final = re.compile(r"(runtime\.|_*)etext|__stop_.*|.*(__code_end|\.code_end|_text_end)")


def build_layout(
    code: list[AddressRange], symbols: list[Symbol], extents: list[AddressRange]
) -> list[bytes]:
    pieces = _pieces(code, symbols, extents)
    _close(pieces, code)
    named = [symbol for piece in pieces for symbol in piece.symbols]
    names = [symbol.name.encode() for symbol in named]
    columns = [
        [piece.start for piece in pieces],
        [min(piece.end, (1 << 64) - 1) for piece in pieces],
        _running_totals([len(piece.symbols) for piece in pieces]),
        _running_totals([len(name) for name in names]),
        _named_parts(pieces),
    ]
    flags = bytes([symbol_flags(symbol) for symbol in named])
    return [*[array("Q", column).tobytes() for column in columns], flags, b"".join(names)]


def _running_totals(counts: list[int]) -> list[int]:
    totals = [0]
    for count in counts:
        totals.append(totals[-1] + count)
    return totals


def _pieces(
    code: list[AddressRange], symbols: list[Symbol], extents: list[AddressRange]
) -> list[Piece]:
    by_start: dict[int, Piece] = {}
    low = high = 0  # The range of the symbol before, which mostly holds the next one too.
    for symbol in symbols:
        if not low <= symbol.address < high:
            low, high = range_at(code, symbol.address)
        if low < high and not _is_marker(symbol):
            piece = by_start.get(symbol.address)
            if piece is None:
                piece = by_start[symbol.address] = Piece(symbol.address, symbol.address)
            piece.end = max(piece.end, symbol.address + symbol.size)
            piece.symbols.append(symbol)
    for piece in by_start.values():
        for symbol in piece.symbols if piece.end > piece.start else ():
            symbol.is_label = symbol.is_label or not symbol.size
    sized = {start for start, piece in by_start.items() if piece.end > start}
    for start, end in extents:
        if start not in sized and contains(code, start):
            by_start.setdefault(start, Piece(start, end)).end = end
    pieces: list[Piece] = []
    sized_until = 0
    for start in sorted(by_start):
        piece = by_start[start]
        # A label or an unwind entry inside a sized symbol does not start a function.
        if start >= sized_until or any(not symbol.is_label for symbol in piece.symbols):
            if start < sized_until and piece.end == start:
                piece.end = sized_until
            pieces.append(piece)
            sized_until = piece.end if start in sized else sized_until
    return pieces


def _is_marker(symbol: Symbol) -> bool:
    """It marks where some code ends, and so names nothing: another function may start there."""
    return not symbol.size and _MARKER.fullmatch(symbol.name) is not None


def _close(pieces: list[Piece], code: list[AddressRange]) -> None:
    """End each piece by the next one, or by the end of its section."""
    limits = sorted([piece.start for piece in pieces] + [end for _, end in code])
    at = 0
    for piece in pieces:
        while limits[at] <= piece.start:
            at += 1
        piece.end = limits[at] if piece.end == piece.start else min(piece.end, limits[at])


def _named_parts(pieces: list[Piece]) -> list[int]:
    """For each piece whose symbol says that it is split off: its number, then its owner's."""
    parts: dict[str, list[tuple[Symbol, int]]] = {}
    for number, piece in enumerate(pieces):
        for symbol in piece.symbols:
            name = owner_name(symbol.name)
            if name is not None:
                parts.setdefault(name, []).append((symbol, number))
    owners: dict[Symbol, tuple[int, int]] = {}
    ranks: dict[Symbol, int] = {}
    for number, piece in enumerate(pieces if parts else []):
        for symbol in piece.symbols:
            # Static functions share names. A part is local to its owner's object file.
            for part_symbol, part in parts.get(symbol.name, ()):
                is_beside = symbol.source_file == part_symbol.source_file
                rank = 3 if is_beside else 2 if symbol.is_global else 1
                if rank > ranks.get(part_symbol, 0):
                    ranks[part_symbol], owners[part_symbol] = rank, (part, number)
    return [number for pair in owners.values() for number in pair]
