"""A module's code as pieces, each a function or a split-off part of one, made when first used."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import Final, final

from callsites.dwarf.ranges import range_at
from callsites.model.addresses import AddressRange
from callsites.model.image import Image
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


# The C library still exports these for `free` and `raise`, and they would sort first.
_OBSOLETE_ALIASES = ("cfree", "gsignal")


def _obscurity(symbol: Symbol) -> tuple[bool, bool, bool, int, bool, str]:
    name = symbol.name
    underscores = len(name) - len(name.lstrip("_"))
    is_obsolete = name in _OBSOLETE_ALIASES
    return symbol.is_resolver, symbol.is_label, not symbol.is_global, underscores, is_obsolete, name


def symbol_flags(symbol: Symbol) -> int:
    return (
        symbol.is_global + 2 * symbol.is_interposable + 4 * symbol.is_resolver + 8 * symbol.is_label
    )


@final
class Layout:
    def __init__(
        self,
        code: list[AddressRange],
        tables: Sequence[bytes | bytearray | memoryview],
        names: Image,
    ) -> None:
        """The tables are those of `build_layout`, whose last is `names`."""
        self._code = code
        self._starts = _numbers(tables[0])
        self._ends = memoryview(tables[1]).cast("Q")
        self._first_symbols = memoryview(tables[2]).cast("Q")
        self._name_offsets = memoryview(tables[3]).cast("Q")
        self._owners: dict[int, int] = {}
        self._parts: dict[int, list[int]] = {}
        pairs = _numbers(tables[4])
        for at in range(0, len(pairs), 2):
            self._owners[pairs[at]] = pairs[at + 1]
        for part, owner in self._owners.items():
            self._parts.setdefault(owner, []).append(part)
        self._flags = bytes(tables[5])
        self._has_local_symbols: bool | None = None
        self._names = names
        self._made: list[Piece | None] = [None] * len(self._starts)

    @property
    def has_symbols(self) -> bool:
        return len(self._flags) > 0

    @property
    def has_local_symbols(self) -> bool:
        if self._has_local_symbols is None:
            self._has_local_symbols = any(not flags & 1 for flags in self._flags)
        return self._has_local_symbols

    @property
    def starts(self) -> list[int]:
        return self._starts

    @property
    def pieces(self) -> list[Piece]:
        return [self._piece(number) for number in range(len(self._starts))]

    def _piece(self, number: int) -> Piece:
        piece = self._made[number]
        if piece is None:
            piece = self._made[number] = Piece(self._starts[number], self._ends[number])
            first: int = self._first_symbols[number]
            last: int = self._first_symbols[number + 1]
            for row in range(first, last):
                name = self._names[self._name_offsets[row] : self._name_offsets[row + 1]]
                flags = self._flags[row]
                symbol = Symbol(name.decode(), piece.start, piece.end - piece.start, flags & 1 != 0)
                symbol.is_interposable, symbol.is_resolver = flags & 2 != 0, flags & 4 != 0
                symbol.is_label = flags & 8 != 0
                piece.symbols.append(symbol)
        return piece

    def names_containing(self, text: str) -> list[tuple[str, int]]:
        """The symbols that hold some text, and their addresses, found without making pieces."""
        self._names = names = self._names[:]
        offsets, wanted = self._name_offsets, text.encode()
        found: list[tuple[str, int]] = []
        at = names.find(wanted)
        while 0 <= at < len(names):
            row = bisect_right(offsets, at) - 1
            start = self._starts[bisect_right(self._first_symbols, row) - 1]
            found.append((names[offsets[row] : offsets[row + 1]].decode(), start))
            at = names.find(wanted, offsets[row + 1])
        return found

    def piece_at(self, address: int) -> Piece | None:
        number = bisect_right(self._starts, address) - 1
        return self._piece(number) if number >= 0 and address < self._ends[number] else None

    def pieces_in(self, start: int, end: int) -> list[Piece]:
        """Those that start in the range."""
        numbers = range(bisect_right(self._starts, start - 1), bisect_right(self._starts, end - 1))
        return [self._piece(number) for number in numbers]

    def bounds_in(self, start: int, end: int) -> list[int]:
        """Where pieces start and end within a range, and its own bounds, in order."""
        bounds = [start]
        for number in range(
            bisect_right(self._starts, start - 1), bisect_right(self._starts, end - 1)
        ):
            bounds.append(self._starts[number])
            bounds.append(min(end, self._ends[number]))
        bounds.append(end)
        return bounds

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
        start, end = range_at(self._code, address)
        index = bisect_right(self._starts, address)
        start = max(start, self._ends[index - 1]) if index else start
        return start, min(end, self._starts[index]) if index < len(self._starts) else end, None

    def named_owner(self, part: Piece) -> Piece | None:
        """The piece from which this one's symbol says that it was split off."""
        owner = self._owners.get(bisect_right(self._starts, part.start) - 1)
        return None if owner is None else self._piece(owner)

    def named_parts(self, owner: Piece) -> list[Piece]:
        numbers = self._parts.get(bisect_right(self._starts, owner.start) - 1, [])
        return [self._piece(number) for number in numbers]


def _numbers(table: bytes | bytearray | memoryview) -> list[int]:
    return memoryview(table).cast("Q").tolist()
