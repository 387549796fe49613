"""Who refers to each piece of code, for the backward search.

One undecoded pass over the module gives a superset, and the few hits that a question needs are
then decoded. A spurious taken address only costs a proof; a missed one would let a false one pass.
"""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import final

from librt.strings import read_i32_le, read_i64_le
from librt.vecs import vec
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
    bounds, base = layout.bounds_in(address, address + len(code)), address - found.low
    for number in range(len(bounds) - 1):
        if bounds[number] < bounds[number + 1]:
            find_mentions(found, code, base, bounds[number] - address, bounds[number + 1] - address)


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


def build_references(found: Mentions) -> list[bytes]:
    """Bitmaps of what is taken and what is called, and the jumps, sorted by their targets."""
    count = len(found.jump_targets)
    jumps = sorted(
        [int(found.jump_targets[n]) << 32 | int(found.jump_sources[n]) for n in range(count)]
    )
    bitmaps = [_bitmap(found.computed, found.size), _bitmap(found.called, found.size)]
    return [array("Q", jumps).tobytes(), *bitmaps]


def _bitmap(offsets: vec[i64], size: i64) -> bytes:
    bits = bytearray(int(size) // 8 + 1)
    for offset in offsets:
        bits[offset >> 3] |= 1 << (offset & 7)
    return bytes(bits)


@final
class References:
    def __init__(
        self,
        low: int,
        tables: Sequence[bytes | bytearray | memoryview],
        layout: Layout,
        scan: Callable[[int, int], Scan],
        short_reach: int,
    ) -> None:
        self._low = low
        self._jumps = memoryview(tables[0]).cast("Q")
        self._taken = tables[1]
        self._called = tables[2]
        self._layout = layout
        self._scan = scan
        self._short_reach = short_reach

    def is_taken(self, piece: Piece) -> bool:
        offset = piece.start - self._low
        return bool(self._taken[offset >> 3] >> (offset & 7) & 1)

    def is_called(self, piece: Piece) -> bool:
        offset = piece.start - self._low
        return bool(self._called[offset >> 3] >> (offset & 7) & 1)

    def _jump_sources(self, piece: Piece) -> list[int]:
        first = bisect_left(self._jumps, (piece.start - self._low) << 32)
        last = bisect_left(self._jumps, (piece.end - self._low) << 32)
        return sorted([self._low + (jump & 0xFFFFFFFF) for jump in self._jumps[first:last]])

    def jumpers(self, piece: Piece, falling_through: bool = True) -> list[Piece] | None:
        """The pieces that jump or may fall into this one. None if code that is in none may."""
        layout, reach = self._layout, self._short_reach
        suspects = [layout.run_at(source) for source in self._jump_sources(piece)]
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
