"""Who refers to each piece of code, for the backward search.

One undecoded pass over the module gives a superset, and the few hits that a question needs are
then decoded. A spurious taken address only costs a proof; a missed one would let a false one pass.
"""

from collections.abc import Callable
from typing import final

from librt.strings import read_i32_le, read_i64_le
from mypy_extensions import i64

from callsites.index.layout import Layout, Piece
from callsites.isa.scan import ONLY_PADDING, STOPS, Mentions, Scan


def mention_code(
    found: Mentions,
    code: bytes,
    address: int,
    layout: Layout,
    find_mentions: Callable[[Mentions, bytes, int, int, int], None],
) -> None:
    for start, end, _ in layout.runs(address, address + len(code)):
        find_mentions(found, code, address - found.low, start - address, end - address)


def mention_data(found: Mentions, data: bytes, address: int) -> None:
    """Note where words point: in full, at any alignment, or by a 32-bit distance from them."""
    # Comparing the low halves first keeps this loop in machine integers.
    low_half: i64 = found.low & 0xFFFFFFFF
    origin: i64 = (address - found.low) & 0xFFFFFFFF
    misalignment: i64 = address & 3
    span = found.size
    size: i64 = len(data)
    for at in range(i64(0), size - 3):
        word = i64(read_i32_le(data, at))
        if (word - low_half) & 0xFFFFFFFF < span and at + 8 <= size and word != 0:
            found.add_address(int(read_i64_le(data, at)))
        if (misalignment + at) & 3 == 0:
            found.add_computed((origin + at + word) & 0xFFFFFFFF)


@final
class References:
    def __init__(
        self, found: Mentions, layout: Layout, scan: Callable[[int, int], Scan], short_reach: int
    ) -> None:
        self._found = found
        self._layout = layout
        self._scan = scan
        self._short_reach = short_reach
        self._is_taken = bytearray(int(found.size) // 8 + 1)
        for target in found.computed:
            self._is_taken[target >> 3] |= 1 << (target & 7)
        self._called: set[int] | None = None
        self._jump_sources: dict[Piece, list[int]] = {}
        for index in range(len(found.jump_targets)):
            piece = layout.piece_at(found.low + int(found.jump_targets[index]))
            if piece is not None:
                source = found.low + int(found.jump_sources[index])
                self._jump_sources.setdefault(piece, []).append(source)

    def is_taken(self, piece: Piece) -> bool:
        offset = piece.start - self._found.low
        return bool(self._is_taken[offset >> 3] >> (offset & 7) & 1)

    def is_called(self, piece: Piece) -> bool:
        if self._called is None:
            self._called = {int(target) for target in self._found.called}
        return piece.start - self._found.low in self._called

    def jumpers(self, piece: Piece, falling_through: bool = True) -> list[Piece] | None:
        """The pieces that jump or may fall into this one. None if code that is in none may."""
        layout, reach = self._layout, self._short_reach
        suspects = [layout.run_at(source) for source in self._jump_sources.get(piece, [])]
        for start, end, _ in layout.runs(piece.start - reach, piece.end + reach):
            suspects += [layout.run_at(start), layout.run_at(end - 1)]
        jumpers: dict[Piece, None] = {}
        for start, end, source in dict.fromkeys(suspects):
            if source is piece or start == end:
                continue
            scan = self._scan(start, end)
            if scan.undecoded is not None or _jumps_into(scan, piece):
                if source is None or scan.undecoded is not None:
                    return None
                jumpers[source] = None
        before = layout.run_at(piece.start - 1)
        if falling_through and before[2] is None and before[0] < before[1]:
            ending = self._scan(before[0], before[1]).ending
            if ending not in (STOPS, ONLY_PADDING):
                return None
            before = layout.run_at(before[0] - 1) if ending == ONLY_PADDING else before
        start, end, source = before
        if falling_through and source is not None and self._scan(start, end).ending != STOPS:
            jumpers[source] = None
        return list(jumpers)


def _jumps_into(scan: Scan, piece: Piece) -> bool:
    for branch in scan.branches:
        target = branch.target
        if not branch.is_call and target is not None and piece.start <= target < piece.end:
            return True
    return False
