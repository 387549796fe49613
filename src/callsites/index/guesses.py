"""Functions that have no symbol, unwind entry or DWARF, found from the branches of the code.

Their bounds are guesses. So only listings and graphs use them: no proof ever sees one.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from itertools import pairwise
from typing import TYPE_CHECKING

from callsites.index.boundaries import call_targets, function_starts, jump_targets
from callsites.index.functions import Function
from callsites.isa.scan import ONLY_PADDING, Scan
from callsites.model.addresses import AddressRange

if TYPE_CHECKING:
    from callsites.index.module import ModuleIndex
    from callsites.index.transfers import Body

_WINDOW_BYTES = 1 << 16  # Bounds the work that bytes which do not decode can waste.
_LONGEST_INSTRUCTION = 15
_FILL = b"\0\xcc\xd4"  # What linkers put between sections.


class GuessedFunctions:
    def __init__(self, index: ModuleIndex, known: list[Function]) -> None:
        self._binary = binary = index.binary
        self._sections = [
            (each.address, each.address + each.size)
            for each in binary.main.sections
            if each.executable
        ]
        self.functions: list[Function] = []
        """In address order."""
        self.unread_bytes = 0
        """How much code was not recognised as instructions."""
        described = sorted(each for function in known for each in function.ranges)
        can_guess = binary.isa is not None and binary.main.is_native_module
        # Apple's linker lists every function, and what lies between them is tables.
        can_guess = can_guess and binary.main.format != "macho"
        gaps = [gap for gap in self._gaps(described) if self._has_code(*gap)] if can_guess else []
        if gaps:
            self._divide(gaps, described)
        self._starts = [function.entry for function in self.functions]

    def note_unread(self, body: Body) -> None:
        """Counts what did not decode in a function that is listed."""
        for (_, end), scan in zip(body.function.ranges, body.scans, strict=True):
            if scan.undecoded is not None and self._binary.isa is not None:
                self.unread_bytes += end - scan.undecoded

    def at(self, address: int) -> Function | None:
        number = bisect_right(self._starts, address) - 1
        return self.functions[number] if number >= 0 and address in self.functions[number] else None

    def _gaps(self, described: list[AddressRange]) -> list[AddressRange]:
        """The code that lies in no piece of the layout, and in no function of the DWARF."""
        pieces = [(piece.start, piece.end) for piece in self._binary.layout.pieces]
        covered = sorted({*described, *pieces})
        gaps = []
        for position, limit in sorted(self._binary.code_ranges):
            first, last = bisect_left(covered, (position,)), bisect_left(covered, (limit,))
            for start, end in [*covered[first:last], (limit, limit)]:
                if position < start:
                    gaps.append((position, start))
                position = max(position, end)
        return gaps

    def _has_code(self, start: int, end: int) -> bool:
        if not self._binary.read(start, end - start).strip(_FILL):
            return False
        scan = self._binary.scan(start, min(end, start + _WINDOW_BYTES))
        return (
            scan.ending != ONLY_PADDING or scan.undecoded is not None or end - start > _WINDOW_BYTES
        )

    def _divide(self, gaps: list[AddressRange], described: list[AddressRange]) -> None:
        entered = {at for each in described for at in _targets(self._binary.scan(*each))}
        for start, end in gaps:
            entered.update(self._calls_in(start, end))
        starts = sorted(entered)
        stretches = [
            stretch
            for start, end in gaps
            for stretch in pairwise(
                [start, *starts[bisect_right(starts, start) : bisect_left(starts, end)], end]
            )
        ]
        for start, end in stretches:
            while start < end:
                start = self._add_functions(start, end, start in entered)

    def _calls_in(self, start: int, end: int) -> list[int]:
        """The targets of the calls in a stretch of any length. Data there may pass for a call."""
        targets = []
        while start < end:
            stop = min(end, start + _WINDOW_BYTES)
            scan = self._binary.scan(start, stop)
            targets += call_targets(scan)
            is_cut = stop < end and scan.undecoded is not None
            if is_cut and stop - (scan.undecoded or 0) <= _LONGEST_INSTRUCTION:
                start = scan.undecoded or stop
            else:
                start = stop if scan.undecoded is None else scan.undecoded + 1
        return targets

    def _add_functions(self, start: int, end: int, is_entered: bool) -> int:
        """Adds those up to the first bytes that do not decode, and says where to go on."""
        binary, reach = self._binary, _WINDOW_BYTES
        scan = binary.scan(start, min(end, start + reach))
        while (
            start + reach < end and (scan.undecoded or end) > start + reach - _LONGEST_INSTRUCTION
        ):
            reach *= 4
            scan = binary.scan(start, min(end, start + reach))
        stop = end if scan.undecoded is None else scan.undecoded
        starts = function_starts(scan, start, is_strict=False) if stop > start else []
        for low, high in pairwise([*starts, stop]):
            own = scan if (low, high) == (start, end) else binary.scan(low, high)
            if own.ending == ONLY_PADDING or not self._has_code(low, high):
                continue
            if (is_entered and low == start) or all(map(self._is_code, _targets(own))):
                self.functions.append(Function(binary, low, [(low, high)], None))
            else:
                self.unread_bytes += high - low
        if stop < end:
            self.unread_bytes += 1
        return stop + 1

    def _is_code(self, address: int) -> bool:
        return any(start <= address < end for start, end in self._sections)


def _targets(scan: Scan) -> list[int]:
    return call_targets(scan) + jump_targets(scan)
