"""Who refers to each piece of code, for the backward search.

One undecoded pass over the module gives a superset, and the few hits that a question needs are
then decoded. A spurious taken address only costs a proof; a missed one would let a false one pass.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Final, final

from librt.strings import read_i32_le, read_i64_le
from librt.vecs import vec
from mypy_extensions import i64, u8

from callsites.index.layout import Layout, Piece
from callsites.isa.scan import ONLY_PADDING, STOPS, MentionList, Mentions, Scan

_MOST_EMPTY_SLOTS: Final = 16
_DIGIT_BITS: Final = 11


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
            start, end = bounds[number] - address, bounds[number + 1] - address
            find_mentions(found, code, base, start, end)
            if number % 2 == 0:  # Between functions, assembly and some linkers keep tables.
                mention_data(found, code[start:end], address + start)


def mention_data(found: Mentions, data: bytes, address: int) -> None:
    """Note where words point, at any alignment: in full, or by a 32-bit distance from them."""
    # Comparing the low halves first keeps this loop in machine integers.
    low_half: i64 = found.low & 0xFFFFFFFF
    origin: i64 = address - found.low
    span = found.size
    size: i64 = len(data)
    for at in range(i64(0), size - 3):
        word, source = i64(read_i32_le(data, at)), origin + at
        if word == 0:
            continue
        if (word - low_half) & 0xFFFFFFFF < span:
            whole = found.offset_of(int(read_i64_le(data, at))) if at + 8 <= size else -1
            if whole >= 0 and (source + low_half) & 7 == 0:
                found.add_pointer(source, whole)
            elif whole >= 0 or found.is_fixed:
                found.add_guess(source, (word - low_half) & 0xFFFFFFFF)
        if 0 <= source + word < span + _MOST_EMPTY_SLOTS * 4:
            found.add_guess(source, source + word)
            if (source + low_half) & 3 == 0:
                _mention_table(found, data, origin, at)


def _mention_table(found: Mentions, data: bytes, origin: i64, first: i64) -> None:
    """A relative vtable's slots all count from its start, which empty slots may hide."""
    start = first
    while True:
        at = first
        while at + 4 <= len(data):
            word = i64(read_i32_le(data, at))
            if word != 0 and not found.is_start(origin + start + word):
                break
            if word != 0 and at != start:
                found.add_pointer(origin + at, origin + start + word)
            at += 4
        start -= 4
        if start < 0 or first - start > 4 * _MOST_EMPTY_SLOTS or read_i32_le(data, start) != 0:
            return


def mention_data_addresses(found: Mentions, data: bytes, first: i64, stride: i64) -> None:
    """Note which data the words at `first`, and at each `stride` after it, point to."""
    low: i64 = found.low % (1 << 62)
    for at in range(first, i64(len(data) - 7), 8):
        if (at - first) % stride == 0:
            found.add_data_address((read_i64_le(data, at) & ((1 << 62) - 1)) - low)


def build_references(found: Mentions) -> list[bytes]:
    """The lists, sorted by their targets; what is called; and a bitmap of what is addressed."""
    addressed = bitmap(found.addressed, (found.data_end - found.data_start) >> 3)
    lists = [_sorted(found.branches), _sorted(found.pointers), _sorted(found.accesses)]
    return [*lists, _distinct(found.called, 32), addressed]


def _sorted(mentions: MentionList) -> bytes:
    """Each target and source as one word, in order and without repeats."""
    count = len(mentions.targets)
    rows = vec[i64](
        [mentions.targets[n] << 32 | mentions.sources[n] & 0xFFFFFFFF for n in range(count)]
    )
    return _distinct(rows, 64)


def _distinct(rows: vec[i64], bits: int) -> bytes:
    for shift in range(0, bits, _DIGIT_BITS):  # A radix sort is ten times as fast as `sorted` here.
        rows = _by_digit(rows, shift)
    kept = vec[i64]([rows[n] for n in range(len(rows)) if n == 0 or rows[n] != rows[n - 1]])
    return bytes(memoryview(kept))


def _by_digit(rows: vec[i64], shift: i64) -> vec[i64]:
    """Those with the same digit keep their order."""
    mask: i64 = (1 << _DIGIT_BITS) - 1
    places = vec[i64]([0] * ((1 << _DIGIT_BITS) + 1))
    for row in rows:
        places[(row >> shift & mask) + 1] += 1
    for digit in range(mask):
        places[digit + 1] += places[digit]
    ordered = rows[:]
    for row in rows:
        digit = row >> shift & mask
        ordered[places[digit]] = row
        places[digit] += 1
    return ordered


def bitmap(offsets: vec[i64], size: i64) -> bytes:
    bits = vec[u8](bytes(int(size) // 8 + 1))
    for offset in offsets:
        bits[offset >> 3] |= u8(1 << (offset & 7))
    return bytes(memoryview(bits))


def start_bitmap(starts: list[int], low: int, high: int) -> bytes:
    return bitmap(vec[i64]([start - low for start in starts if low <= start < high]), high - low)


@final
class _Jumps:
    """What the search for jumpers keeps of a scan, since it asks of each run many times."""

    def __init__(self, scan: Scan) -> None:
        targets = [branch.target for branch in scan.branches if not branch.is_call]
        self.targets = [each for each in targets if each is not None]
        self.is_decoded = scan.undecoded is None
        self.ending = scan.ending

    def lead_into(self, piece: Piece) -> bool:
        return any(piece.start <= target < piece.end for target in self.targets)


@final
class References:
    def __init__(
        self,
        low: int,
        data_start: int,
        tables: Sequence[bytes | bytearray | memoryview],
        layout: Layout,
        scan: Callable[[int, int], Scan],
        short_reach: int,
    ) -> None:
        self._low = low
        self._branches = memoryview(tables[0]).cast("Q")
        self._pointers = memoryview(tables[1]).cast("Q")
        self._accesses = memoryview(tables[2]).cast("Q")
        self._called = memoryview(tables[3]).cast("Q")
        self._addressed = tables[4]
        self._data_start = data_start
        self._layout = layout
        self.scan = scan
        self._short_reach = short_reach
        self._jumps: dict[int, _Jumps] = {}

    def is_taken(self, address: int) -> bool:
        row = bisect_left(self._pointers, (address - self._low) << 32)
        return row < len(self._pointers) and self._pointers[row] >> 32 == address - self._low

    def is_called(self, start: int) -> bool:
        row = bisect_left(self._called, start - self._low)
        return row < len(self._called) and self._called[row] == start - self._low

    def pointers_into(self, start: int, end: int) -> list[tuple[int, int]]:
        """Each address in the range that may be taken, with the instruction or word that does."""
        return self._within(self._pointers, start, end)

    def branches_into(self, start: int, end: int) -> list[tuple[int, int]]:
        """Each address in the range to which other code jumps or, midway, calls; and from where."""
        return [
            (target, source)
            for target, source in self._within(self._branches, start, end)
            if self._is_branch(source, target)
        ]

    def is_addressed(self, word: int) -> bool:
        """Whether code or data may hold the address of a word of data."""
        number = (word - self._data_start) >> 3
        return 0 <= number < 8 * len(self._addressed) and bool(
            self._addressed[number >> 3] >> (number & 7) & 1
        )

    def accesses_to(self, start: int, end: int) -> list[tuple[int, int]]:
        """Each address in a range of data that code may write, copy or jump through; and where."""
        shift = self._data_start - self._low
        found = self._within(self._accesses, max(start, self._data_start) - shift, end - shift)
        return [(target + shift, source) for target, source in found]

    def _is_branch(self, source: int, target: int) -> bool:
        start, end, _ = self._layout.run_at(source)
        scan = self.scan(start, end)
        return scan.undecoded is not None or any(b.target == target for b in scan.branches)

    def _within(self, table: "memoryview[int]", start: int, end: int) -> list[tuple[int, int]]:
        first = bisect_left(table, (start - self._low) << 32)
        last = bisect_left(table, (end - self._low) << 32)
        return [
            (self._low + (row >> 32), self._low + ((row & 0xFFFFFFFF) ^ 1 << 31) - (1 << 31))
            for row in table[first:last]
        ]

    def jumpers(self, piece: Piece, falling_through: bool = True) -> list[Piece] | None:
        """The pieces that jump or may fall into this one. None if code that is in none may."""
        layout, reach = self._layout, self._short_reach
        jumps = self._within(self._branches, piece.start, piece.end)
        suspects = [layout.run_at(source) for _, source in jumps]
        for start, end, _ in layout.runs(piece.start - reach, piece.end + reach):
            suspects += [layout.run_at(start), layout.run_at(end - 1)]
        jumpers: dict[Piece, None] = {}
        for start, end, source in dict.fromkeys(suspects):
            if source is piece or start == end:
                continue
            known = self._jumps_in(start, end)
            if not known.is_decoded or known.lead_into(piece):
                if source is None or not known.is_decoded:
                    return None
                jumpers[source] = None
        before = layout.run_at(piece.start - 1)
        if falling_through and before[2] is None and before[0] < before[1]:
            ending = self._jumps_in(before[0], before[1]).ending
            if ending not in (STOPS, ONLY_PADDING):
                return None
            before = layout.run_at(before[0] - 1) if ending == ONLY_PADDING else before
        start, end, source = before
        if falling_through and source is not None and self._jumps_in(start, end).ending != STOPS:
            jumpers[source] = None
        return list(jumpers)

    def _jumps_in(self, start: int, end: int) -> _Jumps:
        known = self._jumps.get(start)
        if known is None:
            known = self._jumps[start] = _Jumps(self.scan(start, end))
        return known
