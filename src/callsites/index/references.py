"""Who refers to each piece of code: one sweep over a whole module, for the backward search.

The answers are supersets. A spurious jumper is checked against its function's real exits, and a
spurious taken address only costs a proof; a missed one would let a false proof through.
"""

from collections.abc import Callable
from typing import final

from librt.strings import read_i32_le, read_i64_le, read_u32_le
from mypy_extensions import i64

from callsites.index.layout import Layout, Piece
from callsites.isa.scan import STOPS, Scan
from callsites.model.addresses import ADDRESS_SPACE_END, AddressRange

# Bounds the memory that the bytes of an undecodable blob take as a list of possible targets.
_BLOB_STEP = 1 << 16


@final
class References:
    def __init__(self, layout: Layout, code: list[AddressRange]) -> None:
        self.jumpers: dict[Piece, list[Piece]] = {}
        """For each piece, those that jump or may fall into it."""
        self.called: set[int] = set()
        """The targets of direct calls."""
        self.taken: set[Piece] = set()
        """Pieces that can be reached without a jump that we can see."""
        self._layout = layout
        self._by_start = {piece.start: piece for piece in layout.pieces}
        self._low = min([start for start, _ in code], default=0)
        self._high = max([end for _, end in code], default=0)

    def add_code(
        self,
        code: bytes,
        address: int,
        scan: Callable[[bytes, int], Scan],
        possible_targets: Callable[[bytes, int], list[int]],
        offset_table: int,
    ) -> None:
        """Sweep one section, starting afresh at each piece and at each stretch between two."""
        runs: list[tuple[int, int, Piece | None]] = []
        position, section_end = address, address + len(code)
        for piece in self._layout.pieces_in(address, section_end):
            if position < piece.start:
                runs.append((position, piece.start, None))
            runs.append((piece.start, piece.end, piece))
            position = piece.end
        runs.append((position, section_end, None))

        runs_on: Piece | None = None
        for start, end, source in runs:
            found = scan(code[start - address : end - address], start)
            self._add_run(found, source, offset_table)
            if found.undecoded is not None:
                for blob in range(found.undecoded, end, _BLOB_STEP):
                    stop = min(blob + _BLOB_STEP + 4, end)
                    self.add_pointers(possible_targets(code[blob - address : stop - address], blob))
            if source is not None:
                if runs_on is not None:
                    self.jumpers.setdefault(source, []).append(runs_on)
                runs_on = None if found.ending == STOPS else source

    def _add_run(self, found: Scan, source: Piece | None, offset_table: int) -> None:
        for branch in found.branches:
            if branch.target is None:
                continue
            if branch.is_call:
                self.called.add(branch.target)
                continue
            piece = self._layout.piece_at(branch.target)
            if piece is not None and source is None:
                self.taken.add(piece)
            elif piece is not None and source is not None and piece is not source:
                self.jumpers.setdefault(piece, []).append(source)
        self.add_pointers(found.references)
        for constant in found.constants:
            self._take(constant if constant >= 0 else constant + ADDRESS_SPACE_END)
            self._take(constant + offset_table)

    def add_pointers(self, addresses: list[int]) -> None:
        for address in addresses:
            self._take(address)

    def _take(self, address: int) -> None:
        if self._low <= address < self._high:
            piece = self._by_start.get(address)
            if piece is not None:
                self.taken.add(piece)

    def add_data(self, data: bytes, address: int) -> None:
        """Take the functions that a word points to: in full, or by a 32-bit distance from it."""
        if self._high - self._low > 0xFFFFFFFF:
            self.taken.update(self._layout.pieces)
            return
        # Comparing the low halves first keeps this loop in machine integers.
        low: i64 = self._low & 0xFFFFFFFF
        span: i64 = self._high - self._low
        base: i64 = address & 0xFFFFFFFF
        size: i64 = len(data)
        at: i64 = 0
        while at + 4 <= size:
            word = i64(read_u32_le(data, at))
            if (word - low) & 0xFFFFFFFF < span and at + 8 <= size:
                self._take(int(read_i64_le(data, at)) % ADDRESS_SPACE_END)
            if (base + at) & 3 == 0 and (base + at + word - low) & 0xFFFFFFFF < span:
                self._take(address + int(at) + int(read_i32_le(data, at)))
            at += 1
